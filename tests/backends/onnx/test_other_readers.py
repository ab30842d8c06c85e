"""What only the checker, a quantization tool or a runtime's optimizer reads."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphlab as gl
from tests.backends.onnx.models import X, assert_same, names, ops, optimize, parse, run

SEQUENCE_IF = """<ir_version: 8, opset_import: ["": %d]> g (float[2] x) => (float[4] y) {
    s = If(yes) <
        then_branch = t () => (%s a) { a = SequenceConstruct(x, x) },
        else_branch = e () => (%s b) { b = SequenceConstruct(x, x) }
    >
    y = ConcatFromSequence<axis = 0>(s)
}"""


@pytest.mark.parametrize("declared", ["seq(float[2])", ""])
@pytest.mark.parametrize("opset", [13, 14])
def test_a_branch_of_sequences_is_inlined_once_identity_takes_them(opset, declared, tmp_path):
    proto = parse(SEQUENCE_IF % (opset, declared, declared), yes=np.array(True))
    _, saved = optimize(proto, "dead_branches", tmp_path)
    assert ("If" in ops(saved)) == (opset == 13)
    assert_same(proto, saved, {"x": X})


@pytest.mark.parametrize("pipeline", ["inline_functions", "inference"])
def test_maps_are_followed_through_nested_calls(pipeline, tmp_path):
    imports = 'opset_import: ["": 18, "ai.onnx.ml": 1, "local": 1]'
    proto = parse(f"""<ir_version: 10, {imports}> g (float[1, 2] x) => (seq(map(int64, float)) y) {{
        n = local.negate(x) y = local.outer(n)
    }}
    <domain: "local", {imports}> negate (v) => (r) {{ r = Neg(v) }}
    <domain: "local", {imports}> outer (v) => (r) {{ r = local.label(v) }}
    <domain: "local", {imports}> label (v) => (r) {{
        r = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(v)
    }}""")
    _, saved = optimize(proto, pipeline, tmp_path)
    assert names(saved.functions) == ["outer", "label"]
    assert run(saved, x=X[None]) == {"y": [{3: 1.5, 4: -2.0}]}


@pytest.mark.parametrize("version", [3, 4])
def test_an_integer_constant_before_opset_9(version, tmp_path):
    proto = parse(f"""<ir_version: {version}, opset_import: ["": 8]>
        g (float[2] x, int64[2] shape) => (float[?, ?] y) {{ y = Reshape(x, shape) }}""")
    _, saved = optimize(proto, [gl.passes.SetConstants({"shape": [2, 1]}), "cleanup"], tmp_path)
    np.testing.assert_equal(run(saved, x=X), {"y": X[:, None]})


def annotate(graph, **scales):
    for tensor, scale in scales.items():
        note = graph.quantization_annotation.add(tensor_name=tensor)
        note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=scale)


def scales(graph):
    notes = graph.quantization_annotation
    return {note.tensor_name: note.quant_parameter_tensor_names[0].value for note in notes}


def annotated_model():
    proto = parse(
        """g (float[2] x) => (float[2] y) {
            a = Relu(x) twin = Relu(x) copy = Identity(twin) dead = Abs(x) y = Add(a, copy)
        }""",
        **{f"s{n}": np.float32(n + 1) for n in range(5)},
    )
    annotate(proto.graph, a="s0", twin="s1", copy="s2", dead="s3", x="s4")
    return proto


@pytest.mark.parametrize("pipeline", ["cleanup", "inference"])
def test_annotations_stay_as_long_as_their_tensors(pipeline, tmp_path):
    _, saved = optimize(annotated_model(), pipeline, tmp_path)
    assert scales(saved.graph) == {"a": "s0", "twin": "s1", "copy": "s2", "x": "s4"}
    assert names(saved.graph.initializer) == ["s0", "s1", "s2", "s4"]


def test_annotations_that_onnx_runtime_drops_are_named(tmp_path):
    trace, saved = optimize(annotated_model(), "onnx_runtime", tmp_path)
    assert "a" not in scales(saved.graph)
    assert "quantization annotation of 'a'" in trace.warnings[0]


def test_an_annotation_follows_a_cropped_tensor(tmp_path):
    _, saved = optimize(annotated_model(), "cleanup", tmp_path, feed="twin", fetch="copy")
    assert (scales(saved.graph), ops(saved)) == ({"twin": "s1", "copy": "s2"}, ["Identity"])


def test_a_branch_keeps_an_annotation_whose_scale_is_outside(tmp_path):
    proto = parse(
        """g (float[2] x) => (float[2] y) { y = If(yes) <
            then_branch = t () => (float[2] a) { a = Relu(x) },
            else_branch = e () => (float[2] b) { b = Neg(x) }
        > }""",
        yes=np.array(True),
        scale=np.float32(2),
    )
    annotate(proto.graph.node[0].attribute[0].g, a="scale")
    _, saved = optimize(proto, "inference", tmp_path)
    assert scales(saved.graph.node[0].attribute[0].g) == {"a": "scale"}


def quantized_layers():
    rng, scale = np.random.default_rng(1), np.full((2, 32), 0.1, "f4")
    proto = parse(
        """<ir_version: 10, opset_import: ["": 21]> g (float[1, 32] x) => (float[1, 32] y) {
            a = DequantizeLinear<axis = 0, block_size = 16>(wa, sa) hidden = MatMul(x, a)
            b = DequantizeLinear<axis = 0, block_size = 16>(wb, sb) y = MatMul(hidden, b)
        }""",
        sa=scale,
        sb=scale,
    )
    for name in ("wa", "wb"):
        packed = rng.bytes(32 * 32 // 2)
        proto.graph.initializer.add(
            name=name, data_type=onnx.TensorProto.INT4, dims=[32, 32], raw_data=packed
        )
    return proto


def test_quantized_layers_with_equal_scales_still_fuse(tmp_path):
    _, saved = optimize(quantized_layers(), "inference", tmp_path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(saved.SerializeToString(), options)
    assert ops(onnx.load(tmp_path / "fused.onnx")) == ["MatMulNBits"] * 2


@pytest.mark.parametrize("roots", [{"fetch": "hidden"}, {"feed": "hidden"}])
def test_quantized_layers_can_be_cropped_away(roots, tmp_path):
    _, saved = optimize(quantized_layers(), "remove_unused_ops", tmp_path, **roots)
    assert (ops(saved), len(saved.graph.initializer)) == (["DequantizeLinear", "MatMul"], 2)


def test_a_new_output_without_a_type_is_named():
    proto = parse("g (float[2] x) => (float[2] y) { a = Neg(x) b = custom.Op(a) y = Abs(b) }")
    model = gl.load(proto, fetch=["a", "b", "y"])
    (warning,) = model.source.root_warnings(model)
    assert "rank of 'b', which" in warning


def rewriting(name, **attributes):
    return lambda model: gl.Edit(model).rewrite([name], "scaled", attributes=attributes)


@pytest.mark.parametrize("value", [np.float32([5, 5]), np.float64([5]), [5, 5], 5])
@pytest.mark.parametrize(("version", "inputs"), [(10, ""), (3, ", float[2] w")])
def test_a_rewritten_weight_is_saved(version, inputs, value, tmp_path):
    proto = parse(
        f"""<ir_version: {version}, opset_import: ["": 9]>
        g (float[2] x{inputs}) => (float[2] y) {{ y = Mul(x, w) }}""",
        w=X,
    )
    trace, saved = optimize(proto, rewriting("w", value=value), tmp_path)
    assert set(trace.model.constant("w")) == {5}
    np.testing.assert_equal(run(saved, x=X), {"y": 5 * X})


def test_a_rewritten_default_or_constant_is_saved(tmp_path):
    proto = parse(
        """g (float[2] x, float[2] k) => (float[2] y) {
            c = Constant<value_float = 1.0>() m = Mul(x, k) y = Add(m, c)
        }""",
        k=X,
    )
    steps = [rewriting("k", default=3), rewriting("c", value=np.float32([7]))]
    np.testing.assert_equal(run(optimize(proto, steps, tmp_path)[1], x=X), {"y": 3 * X + 7})


def test_a_rewritten_weight_is_no_twin_of_its_old_value(tmp_path):
    proto = parse("g (float[2] x) => (float[2] y) { y = Sum(x, v, w) }", v=X, w=X)
    _, saved = optimize(proto, [rewriting("w", value=0), "cleanup"], tmp_path)
    np.testing.assert_equal(run(saved, x=X), {"y": 2 * X})


@pytest.mark.parametrize("attributes", [{"shape": (1, 2)}, {"value": None}, {"value": "text"}])
def test_a_weight_refuses_what_it_cannot_hold(attributes, tmp_path):
    proto = parse("g (float[2] x) => (float[2] y) { y = Mul(x, w) }", w=X)
    with pytest.raises(gl.GraphlabError, match="'w'"):
        optimize(proto, rewriting("w", **attributes), tmp_path)
