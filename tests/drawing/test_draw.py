import itertools

import pytest

import graphlab as gl
from graphlab.drawing import colouring, svg
from graphlab.drawing.map import Map
from graphlab.drawing.outline import Outline
from graphlab.drawing.scene import Scene
from graphlab.drawing.selection import Highlight
from tests import corpus, graphs, hostile
from tests.drawing.pictures import Picture
from tests.oracle import tf

DENSE = "x = Placeholder(shape=(None, 8)); w = Const(); r = Identity(w); y = MatMul(x, r)"


def drawn(subject, around=None):
    model = graphs.model(subject) if isinstance(subject, str) else subject
    return Picture(gl.draw(model, around)).check()


def layers(count, name="layer_{}"):
    lines, value = ["x = Placeholder()"], "x"
    for scope in map(name.format, range(count)):
        lines += [f"{scope}/a = MatMul({value}, {value})", f"{scope}/b = Relu({scope}/a)"]
        value = f"{scope}/b"
    return ";".join(lines)


def test_weights_fold_into_their_reader_and_can_be_seen_there():
    picture = drawn(DENSE)
    assert picture.titles() == ["x", "y"]
    assert picture["y"].note == "MatMul +2"
    assert picture.texts("shape") == ["?\N{MULTIPLICATION SIGN}8"]
    assert drawn(DENSE, around="w").titles("selected") == ["w"]


def test_repeated_blocks_fold_with_their_count():
    picture = drawn(layers(12))
    assert picture.titles() == ["x", "layer_* x 12"]
    assert picture["layer_* x 12"].note == "24 nodes"


def test_arithmetic_on_weights_stays_in_order_with_its_layer():
    early = [f"norm_{n}/w = Const(); norm_{n}/s = Add(norm_{n}/w, norm_{n}/w)" for n in range(8)]
    late = ["x = Placeholder()"]
    for n in range(8):
        late += [f"dense_{n}/a = Neg({f'norm_{n - 1}/y' if n else 'x'})"]
        late += [f"dense_{n}/b = Relu(dense_{n}/a); norm_{n}/y = Mul(dense_{n}/b, norm_{n}/s)"]
    outline = Outline(gl.run(graphs.model(";".join(early + late)), []))
    assert [box.name for box in outline.children(outline.root)] == ["x", "dense_*, norm_*"]


def test_an_inlined_network_is_opened_down_to_its_layers():
    names = ["".join(letters) * 4 for letters in itertools.permutations("abcd")]
    dense = [tf.keras.layers.Dense(2, "relu", name=name) for name in names]
    net = tf.keras.Sequential([tf.keras.Input((2,)), *dense])
    picture = drawn(gl.run(gl.load(net), "inference"))
    assert names[0] in " ".join(picture.titles())


def test_an_inlined_layer_shows_what_it_lost_and_the_network_shows_once():
    names = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh"]
    # Equal biases would be merged.
    dense = [tf.keras.layers.Dense(2, "relu", bias_initializer="normal", name=n) for n in names]
    model = gl.load(tf.keras.Sequential([tf.keras.Input((2,)), *dense], name="net"))
    trace = gl.run(model, "inference")
    picture = drawn(trace)
    # MatMul, BiasAdd, Relu and two weights stay, and the reads of those go.
    assert (picture["first"].note, picture["first"].badges) == ("5 nodes", {"nodes": "-2"})
    assert picture["StatefulPartitionedCall"].note == "call"  # That of the second signature.
    assert not {"NoOp", "Identity"} & set(picture.titles())

    explorer = gl.explore(model)
    explorer.apply("inference")
    live = Picture(explorer._views["Graph"]._canvas.picture["svg"])
    assert live.titles() == picture.titles()
    explorer.step = next(step.index for step in trace if step.name == "inline_functions")
    assert Picture(explorer._views["Graph"]._canvas.picture["svg"])["first"].badges == {}
    explorer.step = 0
    assert "coming" in Picture(explorer._views["Graph"]._canvas.picture["svg"])["first"].classes


def test_an_inlined_weight_that_nothing_reads_is_in_the_scope_of_its_call():
    trace = gl.run(gl.load(corpus.path("onnx/silero-vad-nested-if.onnx")), "inference,simplify")
    picture = drawn(trace)
    assert "decoder" in picture.titles()
    assert picture.titles("gone") == []


def test_layers_are_grouped_into_the_blocks_that_their_names_tell_of():
    names = ["stem_conv", "stem_bn", "stem_relu"]
    for stage, blocks in {2: "ab", 3: "abcdefghi", 10: "abc"}.items():
        for block in blocks:
            names += [f"stage{stage}{block}_{layer}" for layer in ("conv", "bn", "se", "add")]
            names.insert(-1, f"activation_{len(names)}")
    names.append("head")
    text = "x = Placeholder();" + ";".join(
        f"{name} = Neg({before})" for before, name in itertools.pairwise(["x", *names])
    )
    outline = Outline(gl.run(graphs.model(text), []))
    boxes = outline.children(outline.root)
    assert [box.name for box in boxes] == ["x", "stem", "stage2", "stage3", "stage10", "head"]
    assert [box.name for box in outline.children(boxes[3])] == [f"stage3{b}" for b in "abcdefghi"]


def test_a_block_that_differs_is_not_counted_as_a_repeat():
    text = layers(12).replace("layer_5/b = Relu", "layer_5/b = Tanh")
    assert drawn(text).titles()[-3:] == ["layer_* x 5", "layer_5", "layer_* x 6"]


def residual_network(name, depths):
    """The first block of each stage has a shortcut."""
    lines, value = ["x = Placeholder()"], "x"
    for stage, depth in enumerate(depths):
        for block in range(depth):
            scope = name.format(stage, block)
            lines += [f"{scope}/a = MatMul({value}, {value})"]
            if block == 0:
                lines += [f"{scope}/shortcut = MatMul({value}, {value})"]
                value = f"{scope}/shortcut"
            lines += [f"{scope}/b = Add({scope}/a, {value})", f"{scope}/c = Relu({scope}/b)"]
            value = f"{scope}/c"
    return ";".join(lines)


@pytest.mark.parametrize("name", ["layer{}.{}", "stages.{}/layers.{}"])
@pytest.mark.parametrize("depths", [(2, 2, 2, 2), (3, 4, 6, 3)])
def test_each_stage_of_a_residual_network_is_one_repeat(name, depths):
    stages = [f"{name.format(stage, '*')} x {depth}" for stage, depth in enumerate(depths)]
    assert drawn(residual_network(name, depths)).titles() == ["x", *stages]


def test_a_list_of_unlike_modules_is_no_repeat():
    text = residual_network("features.{1}", [3]).replace("1/c = Relu", "1/c = Tanh")
    assert {"features.0", "features.1", "features.2"} <= set(drawn(text).titles())


def test_flat_names_fold_by_their_ops():
    lines = ["n0 = Placeholder()"]
    lines += [f"n{n + 1} = {('Relu', 'Neg', 'Tanh')[n % 3]}(n{n})" for n in range(300)]
    assert drawn(";".join(lines)).titles() == ["Placeholder", "n* x 100"]


def test_constants_that_passes_name_after_a_node_lend_it_no_scope():
    text = """n0 = Placeholder(); block/w = Const(); n1 = MatMul(n0, block/w)
        n2/constant = Const(); n2 = Add(n1, n2/constant); n3 = Relu(n2)"""
    assert drawn(text).titles("scope") == ["block"]
    assert drawn(text, around="n3").titles("scope") == ["block"]


def test_chores_stand_aside_and_every_node_is_counted_once():
    model = gl.datasets.load("queue_training")
    picture = drawn(model)
    assert {"Training", "Initializers", "Saving"} <= set(picture.titles("aside"))
    outline = Outline(gl.run(model, []))
    held = [node for box in outline.children(outline.root) for node in box.nodes]
    assert sorted(held) == list(model.nodes.index)


def test_a_closed_box_shows_its_change_in_nodes_and_control_edges():
    text = layers(12) + "; layer_3/gate = NoOp(^x); y = Neg(layer_11/b)"
    trace = gl.run(graphs.model(text, fetch="y"), "prune_unreachable")
    box = drawn(trace)["layer_3"]
    assert (box.note, box.badges) == ("2 nodes", {"nodes": "-1", "edges": "-1"})
    assert box.tint == colouring.ORANGE


def test_what_went_fades_and_its_edge_passes_through_it():
    model = graphs.model("x = Placeholder(); i = Identity(x); y = Neg(i)")
    picture = drawn(gl.run(model, "model_pruner"))
    assert picture.titles("gone") == ["i"]
    assert len(picture.having("link", "data")) == 1
    assert picture.having("link", "gone") == []
    assert drawn(gl.run(model, "model_pruner").model).titles() == ["x", "y"]


def test_a_bundle_shows_its_count_and_control_edges_are_apart():
    text = "; ".join(f"a/{n} = Placeholder()" for n in "pqr")
    text += "; b/s = AddN(a/p, a/q, a/r); b/t = Neg(b/s, ^a/p, ^a/q)"
    outline = Outline(trace := gl.run(graphs.model(text), []))
    picture = Picture(svg.content(Scene(outline, trace), Map(outline).place(), Highlight())["svg"])
    assert (picture.texts("label", "data"), picture.texts("label", "control")) == (["3"], ["2"])


def test_a_node_that_a_rewrite_added_for_every_layer_leaves_them_a_repeat():
    def share_a_mask(model):
        edit = gl.Edit(model)
        mask = edit.add("Neg", [gl.Tensor(0)], "shared", near="layer_7/b")
        for node in model.nodes.query("op == 'Relu'").index:
            masked = edit.add("Mul", [*model.inputs(node), mask], "masked", near=node)
            edit.replace(node, masked, "masked")
        return edit

    result = gl.run(graphs.model(layers(8)), share_a_mask).model
    assert drawn(result).titles() == ["x", "layer_* x 8"]


def test_a_box_with_too_many_neighbours_stands_aside():
    ops = ["Neg", "Abs", "Exp", "Log", "Sin", "Cos", "Tan", "Elu", "Erf", "Relu", "Tanh", "Sqrt"]
    text = "x = Placeholder(); y = Sign(x);" + ";".join(f"{op}_ = {op}(x)" for op in ops)
    assert drawn(text)["x"].note == "Placeholder · 13 links"
    assert len(drawn(text, around="Neg_").having("link", "chosen")) == 1


def test_a_value_that_a_branch_captures_is_an_input_of_its_caller():
    model = gl.datasets.load("onnx_branches")
    outline = Outline(gl.run(model, []))
    scopes = [
        (graph.scope[graph.edges.src] != graph.scope[graph.edges.dst]).sum()
        for graph in (outline.graph, outline.lifted(outline.graph))
    ]
    assert scopes[0] > 0 == scopes[1]


@pytest.mark.parametrize("name", ["a/" * 200 + "b", "/", "a//b/", "x" * 5000])
def test_odd_names_can_be_found(name):
    picture = drawn(f"{name} = Placeholder(); a/c = Neg({name}); a/d = Neg(a/c)", around=name)
    assert [box.node for box in picture.boxes if "selected" in box.classes] == [0]


def test_calls_nested_past_the_depth_in_sight_and_recursion_can_be_followed():
    graph = graphs.graph_def("y = f0()")
    for depth in range(60):
        function = graph.library.function.add()
        function.signature.name = f"f{depth}"
        function.node_def.add(name="call", op=f"f{(depth + 1) % 60}")
    picture = drawn(gl.load(graph), around="call@f59")
    assert picture.titles("selected") == ["call"]
    assert len(picture.boxes) < 20


def test_devices_have_the_colours_of_the_plots_and_one_name_each():
    text = """ps/v = VariableV2() @/job:ps/task:0; ps/r = Identity(ps/v) @/job:ps/task:0/cpu:0
        x = Placeholder(); ps/y = MatMul(x, ps/r) @/job:worker/task:0"""
    model = graphs.model(text)
    picture = Picture(gl.draw(model, colour="device"))
    assert sorted(picture.texts("legend")) == ["ps/0/CPU:0", "worker/0/CPU:0"]
    swatches = {text.text: mark.get("fill") for mark, text in picture.having("legend")}
    assert swatches == colouring.device_colours(gl.Machine.of(model))
    many = gl.datasets.towers(9, 1)
    legend = colouring.by_device(many, gl.Machine.of(many), many.graph.size).legend
    assert list(legend)[-1].endswith(" more")


def test_names_stay_text_and_pictures_can_share_a_page(tmp_path):
    trace = gl.run(hostile.model(tmp_path / "names.pb"), "model_pruner")
    for name in hostile.NAMES:
        elements = list(drawn(trace, around=name).root.iter())
        tags = {element.tag.rpartition("}")[2] for element in elements}
        assert tags <= {"all", "svg", "style", "g", "rect", "path", "text", "tspan", "title"}
        assert not any("id" in element.attrib for element in elements)
    assert drawn(trace, around="{{7*7}}").titles("selected") == ["{{7*7}}"]
    assert drawn("a\uffff = Placeholder()").titles() == ["a\\uffff"]


def test_save_writes_the_picture_that_a_notebook_shows(tmp_path):
    drawing = gl.draw(graphs.model(DENSE))
    assert drawing.save(tmp_path / "map.svg").read_text("utf-8") == drawing._repr_svg_()
    assert drawing._repr_svg_() == gl.draw(graphs.model(DENSE))._repr_svg_()
    with pytest.raises(gl.FormatError, match=r"end its name in \.svg"):
        drawing.save(tmp_path / "map.png")


def test_bad_arguments_are_named():
    pruned = gl.run(graphs.model(DENSE), "model_pruner").model
    with pytest.raises(gl.UsageError, match="a model or a trace"):
        gl.draw("model.pb")
    with pytest.raises(gl.UsageError, match="no node named 'z'"):
        gl.draw(pruned, around="z")
    with pytest.raises(gl.UsageError, match="was removed"):
        gl.draw(pruned, around="r")


def test_a_model_without_nodes_or_with_flaws_is_drawn():
    assert drawn("").texts("note") == ["The model has no nodes."]
    assert drawn("a = Neg(b); b = Neg(a); c = Neg(c); d = Neg(lost)")["lost"].note == "missing"
