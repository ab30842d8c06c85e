import numpy as np
import pytest

import graphlab as gl
from graphlab.core.provenance import source_line
from graphlab.drawing.outline import Outline
from graphlab.drawing.selection import search
from tests import corpus, graphs

onnx = pytest.importorskip("onnx")
ATTENTION = "layers.1.self_attn"


def parsed(text, names=(), **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18]>' + text)
    for node, name in zip(model.graph.node, names, strict=False):
        node.name = name
    for short, name in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, "f"), name))
        for node in model.graph.node:
            node.input[:] = [name if read == short else read for read in node.input]
    return gl.load(model)


def modules(model):
    return model.nodes.query("kind == 'op'")["module"].tolist()


@pytest.fixture(scope="module")
def decoder():
    return gl.datasets.load("onnx_decoder")


def softmax_of(model):
    nodes = model.nodes
    return nodes[(nodes["op"] == "Softmax") & nodes["module"].str.endswith(ATTENTION)].iloc[0]


def test_a_source_is_the_innermost_line_of_the_users_code_without_its_folders():
    trace = r"""File "C:\Users\ann\net.py", line 12, in forward
    return self.block(x)
  File "C:\Users\ann\block.py", line 30, in forward
    return self.linear(x)
  File "/lib/hooks.py", line 8, in wrapper
    return function(*args, **kwargs)
  File "/lib/torch/nn/modules/linear.py", line 134, in forward
    return F.linear(input, self.weight, self.bias)"""
    assert source_line(trace) == "block.py:30"
    assert source_line('File "torch/fx/passes/runtime_assert.py", line 24, in insert') == ""


@pytest.mark.parametrize("folder", ["/ann/torch", "/conda/envs/torch/lib/site-packages/timm"])
def test_a_project_or_an_environment_may_be_called_torch(folder):
    inner = 'File "/conda/envs/torch/lib/site-packages/torch/functional.py", line 7, in einsum'
    assert source_line(f'File "{folder}/net.py", line 3, in forward\n  {inner}') == "net.py:3"


def test_pytorchs_metadata_gives_modules_and_lines(decoder):
    assert softmax_of(decoder)["source"].partition(":")[2].isdigit()
    assert not decoder.nodes["source"].str.contains("/").any()


def test_the_older_exporters_names_give_dotted_modules():
    names = ["/layer1/layer1.0/conv1/Neg", "Stray_7", "/Abs"]
    model = parsed("g (float[4] x) => (float[4] y) { a = Neg(x) b = Exp(a) y = Abs(b) }", names)
    assert modules(model) == ["layer1.0.conv1", "layer1.0.conv1", ""]


def test_layers_with_flat_names_are_in_the_modules_of_their_weights():
    text = "g (float[4] x) => (float[4] y) { a=Mul(x, v) b=Relu(a) c=Add(b, w) y=Mul(c, u) }"
    model = parsed(text, v="net.fc.weight", w="net.norm.bias", u="last")
    assert modules(model) == ["net.fc", "net.fc", "net.norm", ""]


def test_a_tensorflow_node_outside_every_scope_stays_there():
    text = "x = Placeholder(); a/b/n = Neg(x); a/e = Exp(a/b/n); y = Abs(a/e)"
    assert modules(graphs.model(text)) == ["", "a/b", "a", ""]


def test_a_lone_scope_does_not_take_in_the_flat_names_after_it():
    text = "x = Placeholder(); gate/n = Abs(x); " + "; ".join(
        f"y{n} = Neg(gate/n)" for n in range(20)
    )
    assert modules(graphs.model(text)) == ["", "gate", *[""] * 20]


def test_joined_names_give_one_scope():
    model = gl.load(corpus.path("tflite/basic-pitch.tflite"))
    found = set(modules(model))
    assert "model_1/conv2d_5" in found
    assert not any(";" in module for module in found)


def test_a_rewritten_and_a_new_node_keep_their_origin_in_the_saved_file(decoder, tmp_path):
    @gl.rule("Softmax")
    def spell_out(node, match):
        """A softmax is the exponential of its logarithm."""
        return gl.ops.Node("Exp", [gl.ops.Node("LogSoftmax", node.inputs, node.attributes)])

    expected = softmax_of(decoder)[["module", "source"]].tolist()
    result = gl.run(decoder, spell_out).model
    for model in (result, gl.load(gl.save(result, tmp_path / "m.onnx"))):
        made = model.nodes.query("op in ('Exp', 'LogSoftmax')")
        made = made[made["module"].str.contains("layers.1")]
        assert made[["module", "source"]].values.tolist() == [expected] * 2


def test_stripping_leaves_a_smaller_file_with_no_source(decoder, tmp_path):
    trace = gl.run(decoder, "strip_metadata,strip_metadata")
    assert [step.status for step in trace][1:] == ["changed", "unchanged"]
    whole, bare = gl.save(decoder, tmp_path / "a.onnx"), gl.save(trace.model, tmp_path / "b.onnx")
    assert b".py" in whole.read_bytes() and b".py" not in bare.read_bytes()
    ops = [[node.op_type for node in onnx.load(path).graph.node] for path in (whole, bare)]
    assert ops[0] == ops[1]


def test_a_module_selects_itself_and_those_in_it_but_no_longer_name():
    names = ["/layers.1/Neg", "/layers.1/mlp/Exp", "/layers.10/Abs"]
    model = parsed("g (float[4] x) => (float[4] y) { a = Neg(x) b = Exp(a) y = Abs(b) }", names)
    placed = gl.run(model, gl.passes.SetDevices("/gpu:0", scope="layers.1")).model.nodes
    assert placed["op"][placed["device"] != ""].tolist() == ["Neg", "Exp"]


def test_a_list_of_modules_selects_the_nodes_of_its_members_themselves(decoder):
    placed = gl.run(decoder, gl.passes.SetDevices("/gpu:0", scope="layers")).model.nodes
    placed = placed[placed["kind"] == "op"]
    assert "layers.1" in set(placed["module"])
    assert ((placed["device"] != "") == placed["module"].str.startswith("layers.")).all()


def test_the_map_and_the_plots_go_by_module(decoder):
    assert "layers.*" in gl.draw(decoder)._repr_svg_()
    assert "self_attn" in gl.plots.name_scopes(gl.run(decoder, [])).data[0].labels
    costs = gl.costs(decoder, shapes={"batch": 1, "seq": 2, "past": 3})
    assert any("layers.1" in label for label in gl.plots.cost_by_scope(costs).layout.yaxis.ticktext)


def test_the_map_is_searched_by_module_and_by_source_line(decoder):
    outline, softmax = Outline(gl.run(decoder, [])), softmax_of(decoder)
    assert softmax.name in search(outline, ATTENTION)
    found = decoder.nodes.loc[search(outline, softmax["source"])]
    assert set(found["source"]) == {softmax["source"]} and softmax.name in found.index


def test_of_joined_names_that_of_the_layer_gives_the_scope():
    names = {
        "net/relu/Relu;net/norm/Norm;net/conv_4/BiasAdd;net/conv_2/Conv2D": "net/conv_4",
        "net/norm/mul;net/dense/MatMul;net/other/MatMul": "net/dense",
        "net/pad/Pad;net/flatten/Reshape": "net/pad",
    }
    graph = graphs.graph_def("a = NoOp(); b = NoOp(); c = NoOp()")
    for node, name in zip(graph.node, names, strict=True):
        node.name = name
    assert modules(gl.load(graph)) == list(names.values())


def test_a_call_of_a_block_is_not_in_the_module_of_its_last_weight():
    found = modules(gl.load(corpus.path("onnx/resnet18-local-functions.textproto")))
    assert "conv1" in found
    assert "layer1.1.bn2" not in found
