"""The oracle is the saved pieces, run in turn in their own runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphlab as gl
from graphlab.support.notes import code_of

SIZES = {"batch": 1, "seq": 4, "past": 8}


def onnx_model(nodes, inputs, outputs, weights=None):
    def declared(shapes):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]

    stored = [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "g", declared(inputs), declared(outputs), stored)
    opsets = [helper.make_opsetid("", 18)]
    return gl.load(helper.make_model(graph, opset_imports=opsets, ir_version=9))


def node(op, inputs, name):
    return helper.make_node(op, inputs, [name], name=name)


def layers(widths):
    rng, nodes, weights = np.random.default_rng(0), [], {}
    for at, shape in enumerate(itertools.pairwise(widths)):
        weights[f"w{at}"] = rng.normal(size=shape).astype("f")
        nodes.append(node("MatMul", [f"t{at}", f"w{at}"], f"t{at + 1}"))
    last = {f"t{len(nodes)}": ["n", widths[-1]]}
    return onnx_model(nodes, {"t0": ["n", widths[0]]}, last, weights)


def in_turn(paths, feeds):
    values = dict(feeds)
    for path in paths:
        session = onnxruntime.InferenceSession(path)
        results = session.run(None, {each.name: values[each.name] for each in session.get_inputs()})
        values |= zip((each.name for each in session.get_outputs()), results, strict=True)
    return values


def ends(piece, role):
    return set(piece.roots.query("role == @role")["name"])


def decoder_inputs(batch, seq, past):
    rng = np.random.default_rng(0)
    names = [f"past_key_values.{layer}.{part}" for layer in (0, 1) for part in ("key", "value")]
    return {
        "input_ids": rng.integers(8, size=(batch, seq)),
        "attention_mask": np.ones((batch, past + seq), np.int64),
        "position_ids": np.tile(np.arange(past, past + seq), (batch, 1)),
    } | {name: rng.normal(size=(batch, 2, past, 8)).astype("f") for name in names}


@pytest.mark.parametrize("count", [1, 2, 5])
def test_pieces_give_the_wholes_outputs_at_other_sizes(count, tmp_path):
    paths = gl.split(gl.datasets.load("onnx_decoder"), count, SIZES).save(tmp_path)
    assert len(paths) == count
    for path in paths:
        onnx.checker.check_model(path, full_check=True)
    for sizes in [(3, 2, 5), (1, 1, 0)]:
        feeds = decoder_inputs(*sizes)
        found = in_turn(paths, feeds)
        for name, value in in_turn([gl.datasets.path("onnx_decoder")], feeds).items():
            np.testing.assert_allclose(found[name], value, atol=1e-5)


@pytest.mark.parametrize("ending", ["", ",skip_empty_attention"])
def test_a_layer_does_not_start_at_the_mask_that_it_shares_with_earlier_ones(ending, tmp_path):
    pipeline = "inference,simplify,set_opset(23),fuse,simplify" + ending
    gl.save(gl.run(gl.datasets.load("onnx_decoder"), pipeline).model, tmp_path / "fused.onnx")
    pieces = gl.split(gl.load(tmp_path / "fused.onnx"), at="layers.1", shapes=SIZES)
    assert [list(piece.nodes["op"]).count("Attention") for piece in pieces] == [1, 1]


@pytest.mark.parametrize("name", ["onnx_decoder", "torch_decoder"])
def test_a_piece_has_only_its_own_cache_and_weights_and_gets_no_shape(name):
    model = gl.datasets.load(name)
    pieces = gl.split(model, at="layers.1")
    caches = [name for name in model.roots["name"] if name.startswith("past")]
    assert [ends(piece, "feed") & set(caches) for piece in pieces] == [
        set(caches[:2]),
        set(caches[2:]),
    ]
    assert not pieces.crossings["type"].str.startswith("int").any()
    assert ("equal_caches" in map(code_of, pieces.notes)) == (name == "onnx_decoder")
    first, second = (piece.nodes["name"] for piece in pieces)
    assert first.str.contains("layers.0").any()
    assert not first.str.contains("layers.1").any()
    assert not second.str.contains("layers.0").any()


def test_two_caches_with_one_size_name_may_differ_in_length(tmp_path):
    nodes = [
        helper.make_node("Concat", ["first", "x"], ["a"], axis=0),
        node("Tanh", ["a"], "b"),
        helper.make_node("Concat", ["second", "x"], ["c"], axis=0),
        node("Add", ["b", "c"], "d"),
        node("Shape", ["first"], "shape"),
        helper.make_node("Cast", ["shape"], ["sizes"], to=TensorProto.FLOAT),
        node("Add", ["d", "sizes"], "y"),
    ]
    inputs = {"first": ["past", 2], "second": ["past", 2], "x": [1, 2]}
    pieces = gl.split(
        onnx_model(nodes, inputs, {"y": None}), 2, {"past": 1}, seconds={"b": 9, "c": 1, "d": 8}
    )
    assert "first" not in ends(pieces[1], "feed")
    rows = {"first": 0, "second": 3, "x": 1}
    found = in_turn(pieces.save(tmp_path), {k: np.zeros((n, 2), "f") for k, n in rows.items()})
    assert found["y"].tolist() == [[0, 2]] * 4


def test_no_cut_falls_on_a_dtype_that_the_runtime_cannot_hand_over(tmp_path):
    nodes = [
        node("Neg", ["x"], "a"),
        helper.make_node("Cast", ["a"], ["narrow"], "narrow", to=TensorProto.BFLOAT16),
        helper.make_node("Cast", ["narrow"], ["b"], "b", to=TensorProto.FLOAT),
        node("Abs", ["b"], "y"),
    ]
    model = onnx_model(nodes, {"x": [3]}, {"y": [3]})
    pieces = gl.split(model, 2, seconds=dict.fromkeys(["a", "narrow", "b", "y"], 1))
    assert in_turn(pieces.save(tmp_path), {"x": np.array([1, -2, 3], "f")})["y"].tolist() == [
        1,
        2,
        3,
    ]


def test_verification_gives_a_random_op_the_same_draws_in_its_piece():
    nodes = [
        node("Neg", ["x"], "a"),
        node("RandomNormalLike", ["a"], "b"),
        node("Add", ["a", "b"], "y"),
    ]
    pieces = gl.split(
        onnx_model(nodes, {"x": [3]}, {"y": [3]}), 3, seconds={"a": 1, "b": 1, "y": 1}
    )
    assert pieces.verify()["verdict"].tolist() == ["equal"]


@pytest.mark.parametrize("rows", [(3, 1), (1, 3)])
def test_an_input_that_is_joined_and_also_broadcast_is_no_cache(rows, tmp_path):
    nodes = [
        helper.make_node("Concat", ["z", "z"], ["joined"], axis=1),
        node("Add", ["x", "z"], "a"),
        node("Tanh", ["a"], "b"),
        node("Mul", ["b", "x"], "c"),
        node("Shape", ["z"], "shape"),
        helper.make_node("Cast", ["shape"], ["sizes"], to=TensorProto.FLOAT),
        node("ReduceSum", ["sizes"], "sum"),
        node("Add", ["c", "sum"], "y"),
    ]
    model = onnx_model(nodes, {"x": ["n", 4], "z": ["n", 4]}, {"y": None, "joined": None})
    x, z = (np.ones((count, 4), "f") for count in rows)
    pieces = gl.split(model, 2, seconds=dict.fromkeys(model.nodes.index, 1.0))
    found = in_turn(pieces.save(tmp_path), {"x": x, "z": z})
    np.testing.assert_allclose(found["y"], np.tanh(x + z) * x + sum(z.shape), rtol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_cuts_equal_those_of_an_exhaustive_search(seed):
    rng, count, size = np.random.default_rng(seed), 2 + seed % 2, 7
    reads = [rng.integers(max(at - 2, 0), at + 1, 2).tolist() for at in range(size)]
    nodes = [node("Add", [f"t{a}", f"t{b}"], f"t{at + 1}") for at, (a, b) in enumerate(reads)]
    unread = set(range(1, size + 1)) - set(itertools.chain(*reads))
    model = onnx_model(nodes, {"t0": [4]}, {f"t{at}": [4] for at in unread})
    seconds = rng.integers(1, 9, size).astype(float)
    edges = [(src - 1, dst) for dst, both in enumerate(reads) for src in both if src]

    def judge(piece):
        passes = {(src, cut) for src, dst in edges for cut in range(piece[src], piece[dst])}
        return np.bincount(piece, seconds).max(), len(passes)

    every = [
        judge(piece)
        for piece in itertools.product(range(count), repeat=size)
        if len(set(piece)) == count and all(piece[src] <= piece[dst] for src, dst in edges)
    ]
    names = [f"t{at + 1}" for at in range(size)]
    found = gl.split(model, count, seconds=dict(zip(names, seconds, strict=True)))
    assert judge(found.piece_of[list(map(model.find, names))].tolist()) == min(every)
    assert found.throughput == pytest.approx(1 / min(every)[0])
    assert found.latency == pytest.approx(seconds.sum(), abs=1e-3)


def test_a_long_model_is_balanced_and_cut_where_it_is_narrow():
    pieces = gl.split(layers([16, 16, 16, 1] * 300 + [16]), 3, {"n": 8})
    assert pieces.crossings["bytes"].tolist() == [32, 32]
    assert pieces.speedup > 2.85


def test_towers_that_share_weights_are_cut_across_without_a_runtime(monkeypatch):
    model = gl.datasets.towers(2, depth=300)
    monkeypatch.setattr(type(model.source), "ask_runtime", lambda *_: pytest.fail("It asked."))
    pieces = gl.split(model, 2, {"x": (5, 8)})
    assert 2 <= len(pieces.crossings) <= 4
    assert set(pieces.crossings["bytes"]) == {160}
    assert pieces.speedup > 1.9


def test_no_cut_parts_a_kernel_of_the_profile_unless_it_must():
    model = layers([8, 8, 2, 8, 8])  # The narrowest place is inside the kernel.
    ids = model.nodes.query("op == 'MatMul'").index
    times = {"seconds": [1, 1, None, 2], "calls": [1, 1, 0, 1], "kernel": ids[[0, 1, 1, 3]]}
    profile = model.nodes.loc[ids, ["name"]].assign(**times)
    assert gl.split(model, 2, {"n": 1}, seconds=profile).piece_of[ids].tolist() == [0, 0, 0, 1]
    assert len(gl.split(model, 4, {"n": 1}, seconds=profile)) == 4


def test_a_profile_also_gives_the_sizes():
    model = layers([4] * 4)
    pieces = gl.split(model, 2, seconds=gl.profile(model, shapes={"n": 5}))
    assert pieces.crossings["bytes"].tolist() == [80]


def test_memory_limits_and_speeds_move_the_cut():
    model, shapes, devices = layers([100] * 9), {"n": 1}, ["/cpu:0", "/cpu:1"]
    assert gl.split(model, 2, shapes).table["nodes"].tolist() == [4, 4]
    faster = gl.Machine(devices, speed={"/cpu:0": 3})
    assert gl.split(model, faster, shapes).table["nodes"].tolist() == [6, 2]
    small = gl.split(model, gl.Machine(devices, memory={"/cpu:0": 90_000}), shapes).table
    assert small["weight_bytes"].tolist() == [80_000, 240_000]
    assert small["memory_bytes"][0] <= 90_000
    with pytest.raises(gl.UsageError) as refusal:
        gl.split(model, gl.Machine(devices, memory=150_000), shapes)
    assert code_of(refusal.value) == "nothing_fits"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"into": 2}, "times_unknown"),
        ({"into": 9, "shapes": {"n": 1}}, "too_few_places"),
        ({"supported": ["Matmul"]}, "unknown_op"),
        ({"at": "nowhere"}, ""),
        ({"into": 0}, ""),
        ({"into": "two"}, ""),
        ({}, ""),
    ],
)
def test_refusals(arguments, code):
    with pytest.raises(gl.UsageError) as refusal:
        gl.split(layers([4] * 4), **arguments)
    assert code_of(refusal.value) == code


def test_no_cut_parts_a_variable_from_its_users_or_goes_through_a_loop():
    model = gl.datasets.load("while_rnn")
    pieces = gl.split(model, 2, seconds=dict.fromkeys(model.nodes.index, 1.0))
    piece, nodes, edges = pieces.piece_of, model.nodes, model.edges
    in_loop = nodes.index[nodes["op"].isin(["Enter", "Merge", "Switch", "NextIteration", "Exit"])]
    assert piece[piece.index.intersection(in_loop)].nunique() == 1
    variables = nodes.index[nodes["op"].isin(["VariableV2", "VarHandleOp"])]
    uses = edges[edges["src"].isin(variables) & edges["dst"].isin(piece.index)]
    assert len(uses)
    assert piece[uses["src"]].tolist() == piece[uses["dst"]].tolist()
    assert "held_by_state" in map(code_of, pieces.notes)


def test_an_accelerators_partitions_are_pieces(tmp_path):
    ops = ["Neg", "Erf", "Neg", "Abs"]
    nodes = [node(op, [f"t{at}"], f"t{at + 1}") for at, op in enumerate(ops)]
    pieces = gl.split(onnx_model(nodes, {"t0": [3]}, {"t4": [3]}), supported=["Neg", "Abs", "Conv"])
    assert pieces.table["device"].tolist() == ["GPU:0", "CPU:0", "GPU:0"]
    found = in_turn(pieces.save(tmp_path), {"t0": np.array([0, 9, -9], "f")})
    np.testing.assert_allclose(found["t4"], [0, 1, 1])


def test_saving_writes_every_file_or_none(tmp_path):
    pieces = gl.split(layers([4] * 4), 2, {"n": 1})
    first, second = pieces.save(tmp_path)
    first.write_bytes(b"earlier")
    second.unlink()
    second.mkdir()
    with pytest.raises(gl.FormatError):
        pieces.save(tmp_path)
    assert first.read_bytes() == b"earlier"
    assert sorted(tmp_path.iterdir()) == [first, second]


def test_verification_runs_the_saved_pieces(monkeypatch):
    pieces = gl.split(layers([4] * 4), 2, {"n": 2})
    assert pieces.verify()["verdict"].tolist() == ["equal"]
    wrong = gl.Edit(pieces[0]).rewrite("w0", "test", attributes={"value": np.ones((4, 4), "f")})
    monkeypatch.setattr(pieces, "_models", [gl.run(pieces[0], lambda _: wrong).model, pieces[1]])
    assert pieces.verify()["verdict"].tolist() == ["different"]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("tflite_classifier", None),
        ("onnx_branches", {"x": (2, 16)}),
        pytest.param("frozen_dropout", {"x": (2, 16)}, marks=pytest.mark.full),
    ],
)
def test_other_formats_and_bodies(name, shapes):
    pieces = gl.split(gl.datasets.load(name), 3, shapes)
    assert pieces.verify()["verdict"].tolist() == ["equal"]


@pytest.mark.full
def test_saved_programs_run_in_pytorch_at_other_sizes(tmp_path):
    torch = pytest.importorskip("torch")
    model = gl.datasets.load("torch_decoder")
    names = model.roots.query("role == 'feed'")["name"]

    def feeds(*sizes):
        return dict(zip(names, decoder_inputs(*sizes).values(), strict=True))

    def run(path, values):
        program = torch.export.load(path)
        signature = program.graph_signature
        given = [values[name] for name in signature.user_inputs]
        arguments, keywords = program.call_spec.in_spec.unflatten(given)
        results = torch.utils._pytree.tree_leaves(program.module()(*arguments, **keywords))
        return dict(zip(signature.user_outputs, results, strict=True))

    shapes = {name: value.shape for name, value in feeds(2, 3, 5).items()}
    values = {name: torch.from_numpy(value) for name, value in feeds(3, 4, 7).items()}
    expected = run(gl.datasets.path("torch_decoder"), values)
    for path in gl.split(model, 7, shapes).save(tmp_path):
        values |= run(path, values)
    for name, value in expected.items():
        torch.testing.assert_close(values[name], value)
