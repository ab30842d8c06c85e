"""An edit that changes types gives a model that runs, or is refused."""

import numpy as np
import pytest

import graphlab as gl
from tests import formats_alike as alike
from tests.backends.onnx import models as onnx_models
from tests.backends.tflite import models as tflite_models
from tests.formats_alike import X, native, node
from tests.notes import notes

CHAIN = "a = Neg(x); b = Mul(a, half); y = Abs(b)"


def rewritten(model, name, **change):
    return gl.run(model, lambda m: gl.Edit(m).rewrite([node(m, name)], "test", **change)).model


@pytest.mark.parametrize("in_body", [False, True])
@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_dtype_that_a_reader_cannot_take_is_refused(format, in_body):
    model = alike.build(format, CHAIN, in_body=in_body)
    with pytest.raises(gl.PassError, match=r"int\d\d.* in place of float32"):
        rewritten(model, "a", op=native(format, "Shape"))
    with pytest.raises(gl.PassError, match=r"'half.*float64.*'b.*cannot read"):
        rewritten(model, "half", attributes={"value": [1, 2], "dtype": "float64"})


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_body_keeps_the_dtype_that_it_returns(format):
    model = alike.build(format, "y = Neg(x)", in_body=True)
    with pytest.raises(gl.PassError, match=r"int\d\d.* in place of float32"):
        rewritten(model, "y", op=native(format, "Shape"))


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_weight_that_no_longer_broadcasts_is_refused(format):
    with pytest.raises(gl.PassError, match="'y' cannot read"):
        rewritten(alike.build(format, "y = Mul(x, half)"), "half", attributes={"value": [1, 2, 3]})


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_rewrite_takes_whole_numbers_for_floats(format, tmp_path):
    change = {"op": native(format, "LeakyRelu"), "attributes": {"alpha": 2}}
    result = rewritten(alike.build(format, "y = Neg(x)"), "y", **change)
    assert alike.run(result, tmp_path).tolist() == [-3, 2]


def test_a_rewrite_infers_the_attributes_that_repeat_its_inputs(tmp_path):
    result = rewritten(alike.build("tensorflow", "y = Mul(x, half)"), "y", op="AddN")
    assert alike.run(result, tmp_path).tolist() == (X + 0.5).tolist()


def test_a_misspelt_attribute_is_refused():
    with pytest.raises(gl.PassError, match="Did you mean 'alpha'"):
        rewritten(alike.build("tensorflow", "y = LeakyRelu(x)"), "y", attributes={"alfa": 2.0})


def test_a_tflite_rewrite_needs_the_options_that_a_new_node_does():
    with pytest.raises(gl.PassError, match="needs the attribute 'beta'"):
        rewritten(alike.build("tflite", "y = Neg(x)"), "y", op="SOFTMAX")


@pytest.mark.parametrize(
    ("op", "port", "expected"),
    [
        ("TOPK_V2", 1, [1, 0]),
        ("UNIQUE", 1, [0, 1]),
        ("SHAPE", 0, [1, 1]),
        ("ARG_MAX", 0, [0.5] * 2),
    ],
)
def test_new_tflite_ops_that_give_indices(op, port, expected, tmp_path):
    def propose(model):
        edit, (x, half) = gl.Edit(model), model.inputs(node(model, "y"))
        operands = {"TOPK_V2": [2], "ARG_MAX": [0]}.get(op, [])
        given = [edit.constant(np.int32(n), "test", near="y") for n in operands]
        found = gl.Tensor(edit.add(op, [x, *given], "test", near="y").node, port)
        to_float = {"out_data_type": "FLOAT32"}
        result = edit.add("CAST", [found], "test", near="y", attributes=to_float)
        if not port:
            result = edit.add("MUL", [result, half], "test", near="y")
        return edit.replace("y", result, "test")

    result = gl.run(alike.build("tflite", "y = Mul(x, half)"), propose).model
    assert alike.run(result, tmp_path).tolist() == expected


def test_an_onnx_output_is_declared_with_its_new_type(tmp_path):
    result = rewritten(alike.build("onnx", CHAIN), "y", op="IsNaN")
    assert alike.run(result, tmp_path).tolist() == [False, False]


def test_bypassing_two_transposes_drops_the_shapes_between_them(tmp_path):
    text = """g (float[2,3] x) => (float[2,3] y) <float[3,2] t, float[3,2] n, float[2,3] u>
        { t = Transpose(x) n = Neg(t) u = Transpose(n) y = Abs(u) }"""
    model = gl.load(onnx_models.parse(text))
    result = gl.run(model, lambda m: gl.Edit(m).bypass(["t", "u"], "test")).model
    assert gl.tensors(result).set_index("name").loc["n", "shape"] == (2, 3)
    assert alike.run(result, tmp_path, np.ones((2, 3), "f")).shape == (2, 3)


def test_a_replaced_node_cannot_be_rewritten_too():
    model = alike.build("onnx", CHAIN)
    edit = gl.Edit(model).replace("b", gl.Tensor(node(model, "a")), "test")
    with pytest.raises(gl.PassError, match="has replaced 'b'"):
        edit.rewrite("b", "test", op="Add")


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_rule_that_joins_to_another_shape_is_kept(format):
    doubled = gl.rule(gl.ops.Neg)(lambda neg, match: gl.ops.Concat([neg.x, neg.x], 0))
    trace = gl.run(alike.build(format, "y = Neg(x)"), doubled)
    assert trace.decisions["reason"].tolist() == ["changes_type"]


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_rule_is_told_why_its_answer_cannot_be_built(format):
    widened = gl.rule(gl.ops.Neg)(lambda neg, match: gl.ops.Mul(neg.x, -np.ones(2)))
    [warning] = gl.run(alike.build(format, "y = Neg(x)"), widened).warnings
    assert notes(warning)["cannot_replace"].facts["node"] == "y"
    assert "float64" in warning


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_cast_takes_numpys_dtypes(format, tmp_path):
    cast = gl.ops.Cast
    cut = gl.rule(gl.ops.Neg)(lambda neg, match: cast(cast(neg.x, np.int32), np.dtype("f")))
    assert alike.run(gl.run(alike.build(format, "y = Neg(x)"), cut).model, tmp_path)[0] == -1


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_later_rewrite_takes_an_earlier_one_back(format, tmp_path):
    def propose(model):
        edit = gl.Edit(model)
        for op, value in (("Abs", 3), ("Neg", 0.5)):
            edit.rewrite([node(model, "a")], "test", op=native(format, op))
            edit.rewrite([node(model, "half")], "test", attributes={"value": value})
        return edit

    result = gl.run(alike.build(format, "a = Neg(x); y = Mul(a, half)"), propose).model
    assert alike.run(result, tmp_path).tolist() == [0.75, -1]


def test_a_rewritten_node_is_not_also_replaced():
    def propose(model):
        edit = gl.Edit(model).rewrite("y", "test", op="Abs")
        return edit.replace("y", edit.add("Neg", model.inputs("y"), "test", near="y"), "test")

    with pytest.raises(gl.PassError, match="has rewritten 'y'"):
        gl.run(alike.build("tensorflow", "y = Neg(x)"), propose)


def test_a_later_rewrite_starts_from_the_earlier_ones_op_and_device(tmp_path):
    def propose(model):
        edit = gl.Edit(model).rewrite("y", "test", op="LeakyRelu", device="/gpu:7")
        return edit.rewrite("y", "test", attributes={"alpha": 2}).rewrite("y", "test", device="")

    result = gl.run(alike.build("tensorflow", "y = Neg(x)"), propose).model
    assert alike.run(result, tmp_path).tolist() == [-3, 2]


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_new_node_must_take_the_type_that_the_same_edit_gives_its_input(format):
    def propose(model):
        edit, (x, half) = gl.Edit(model), model.inputs(node(model, "y"))
        edit.rewrite("half", "test", attributes={"value": [1, 2], "dtype": "int32"})
        negated = edit.add(native(format, "Neg"), [half], "test", near="y")
        return edit.replace(
            "y", edit.add(native(format, "Add"), [x, negated], "test", near="y"), "test"
        )

    with pytest.raises(gl.PassError, match="cannot read its inputs"):
        gl.run(alike.build(format, "y = Mul(x, half)"), propose)


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_constants_new_dtype_is_saved(format, tmp_path):
    change = {"value": [0.5, 1.5], "dtype": "float32"}
    result = rewritten(alike.build(format, "y = Neg(x)"), "count", attributes=change)
    assert "count: float32[2]" in alike.save_and_reload(result, tmp_path).listing()


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_weight_does_not_become_an_op_nor_an_op_a_constant(format):
    model = alike.build(format, "y = Mul(x, half)")
    with pytest.raises(gl.PassError):
        rewritten(model, "half", op=native(format, "Neg"))
    with pytest.raises(gl.PassError):
        rewritten(model, "y", op="Constant" if format == "onnx" else "Const")


@pytest.mark.parametrize("name", ["outer", "inner"])
@pytest.mark.parametrize("pipeline", [[], ["inline_functions"]])
def test_stored_shapes_go_on_both_sides_of_a_call(name, pipeline, tmp_path):
    tf = pytest.importorskip("tensorflow")

    class Module(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([2])], autograph=False)
        def __call__(self, x):
            return body(x * tf.constant([1.0, 1.0], name="outer")) + 1

    body = tf.function(lambda x: -x * tf.constant([1.0, 1.0], name="inner"), autograph=False)
    with tf.Graph().as_default() as graph:
        tf.identity(Module()(tf.compat.v1.placeholder(tf.float32, [2], "x")), "y")
    tf.saved_model.save(Module(), str(tmp_path / "saved"))
    stated = graph.as_graph_def(add_shapes=True)

    def widen(model):
        nodes = model.nodes.query("name == @name and op == 'Const'", local_dict={"name": name})
        return gl.Edit(model).rewrite(nodes, "test", attributes={"value": np.ones((3, 2))})

    result = gl.run(gl.load(stated, fetch="y"), [widen, *pipeline]).model
    assert alike.run(result, tmp_path).tolist() == [[2.5, -1]] * 3
    gl.save(gl.run(gl.load(tmp_path / "saved"), [widen, *pipeline]).model, tmp_path / "wide")
    signature = tf.saved_model.load(str(tmp_path / "wide")).signatures["serving_default"]
    assert signature(x=tf.constant(X))["output_0"].numpy().tolist() == [[2.5, -1]] * 3


def test_an_onnx_body_is_not_declared_with_its_old_shape(tmp_path):
    model = alike.build("onnx", "y = Mul(x, half)", in_body=True)
    result = rewritten(model, "half", attributes={"value": np.ones((3, 2))})
    assert alike.run(result, tmp_path).shape == (3, 2)


def test_an_onnx_output_is_declared_with_the_shape_that_a_bypass_hands_it(tmp_path):
    text = "g (float[2,3] x) => (float[3,2] y) { n = Neg(x) y = Transpose(n) }"
    model = gl.load(onnx_models.parse(text))
    result = gl.run(model, lambda m: gl.Edit(m).bypass([node(m, "y")], "test")).model
    assert alike.run(result, tmp_path, np.ones((2, 3), "f")).shape == (2, 3)


def test_an_onnx_node_that_takes_an_attribute_from_its_call_can_be_rewritten(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 18, "own": 1]>
        g (float[2] x) => (float[2] out) { out = own.f<slope = 2.0>(x) }
        <domain: "own", opset_import: ["": 18]>
        f <slope> (a) => (y) { y = Elu<alpha: float = @slope>(a) }"""
    model = gl.load(onnx_models.onnx.parser.parse_model(text))
    assert alike.run(rewritten(model, "y", op="LeakyRelu"), tmp_path).tolist() == [-3, 2]


def test_a_tflite_softmax_that_widens_can_be_rewritten():
    file = tflite_models.File()
    options = tflite_models.schema.SoftmaxOptionsT(1.0)
    x = file.main.input("x", dtype="int8")
    y = file.main.tensor("y", dtype="int16")
    file.main.returns(file.main.op("SOFTMAX", [x], y, options))
    result = rewritten(gl.load(file.bytes()), "y", attributes={"beta": 2.0})
    assert result.attributes(node(result, "y"))["beta"] == 2
