from contextlib import nullcontext

import numpy as np
import onnx
import pytest

import graphlab as gl
from graphlab.backends.onnx.ops import has_kernel
from tests.backends.onnx import models

X = np.random.default_rng(0).random((2, 3, 4, 4), np.float32)
SCALES = "float[4] up = {1, 1, 1.5, 2.5}, float[4] down = {1, 1, 0.6, 0.8}, int64[1] one = {1}"


def model(opset, body, outputs="y", more=""):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "local": 1]>'
    results = ", ".join(f"float[?,?,?,?] {name}" for name in outputs)
    return models.parse(
        f"{header} g (float[N,3,4,4] x) => ({results}) <{SCALES}> {{{body}}} {more}"
    )


@pytest.mark.parametrize(
    ("old", "new", "body", "outputs"),
    [
        (9, 23, 'y = Upsample<mode = "linear">(x, up)', "y"),
        (10, 23, "y = Resize(x, up)", "y"),
        (11, 23, "y = Softmax(x)", "y"),
        (11, 23, "y, z = Split<axis = 1, split = [1, 2]>(x)", "yz"),
        (9, 23, "c = Clip<min = 0.3>(x) y, unread = Dropout(c)", "y"),
        (9, 23, "y = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1], value = 2.0>(x)", "y"),
        (18, 13, "y = ReduceMean(x, one)", "y"),
        (
            11,
            23,
            """yes = Constant<value = bool {1}>() y = If(yes) <
                then_branch = a () => (float[?,?,?,?] r) { r = ReduceMax<axes = [1]>(x) },
                else_branch = b () => (float[?,?,?,?] s) { s = ReduceSum<axes = [1]>(x) }>""",
            "y",
        ),
    ],
)
def test_a_converted_model_runs_alike_and_keeps_its_ids(old, new, body, outputs, tmp_path):
    if new < old:
        pytest.importorskip("onnx", minversion="1.24")  # Earlier converters refuse more.
    proto = model(old, body, outputs)
    trace, saved = models.optimize(proto, f"set_opset({new})", tmp_path)
    assert saved.opset_import[0].version == new
    before, after = trace[0].model.nodes.query("kind != 'weight'"), trace.model.nodes
    assert after["name"][before.index].equals(before["name"])
    for name, value in models.run(saved, x=X).items():
        np.testing.assert_allclose(value, models.run(proto, x=X)[name], rtol=1e-5)


def test_functions_are_converted_too(tmp_path):
    function = (
        '<domain: "local", opset_import: ["": 13]> f (a) => (b) { b = ReduceMax<axes = [1]>(a) }'
    )
    proto = model(13, "y = local.f(x)", more=function)
    _, saved = models.optimize(proto, "set_opset(21)", tmp_path)
    assert saved.functions[0].opset_import[0].version == 21
    models.assert_same(proto, saved, {"x": X})


@pytest.mark.parametrize(("opset", "runs"), [(21, True), (22, False)])
def test_a_kernel_without_a_last_version_is_for_its_first_alone(opset, runs):
    proto = model(opset, "y = GlobalLpPool(x)")
    assert has_kernel("GlobalLpPool", opset, (onnx.TensorProto.FLOAT,)) == runs
    with nullcontext() if runs else pytest.raises(Exception, match="NOT_IMPLEMENTED"):
        models.run(proto, x=X)


def test_modules_and_source_lines_stay(tmp_path):
    before = gl.datasets.load("onnx_decoder")
    after = gl.run(before, "set_opset(23)").model
    columns = ["name", "op", "module", "source"]
    assert after.nodes.loc[before.nodes.index, columns].equals(before.nodes[columns])
    saved = gl.load(gl.save(after, tmp_path / "saved.onnx"))
    assert set(saved.nodes["source"]) == set(before.nodes["source"])
    assert gl.run(after, "set_opset(23)")[1].status == "unchanged"


@pytest.mark.parametrize(
    ("old", "new", "body"),
    [
        (20, 17, "stuck = Gelu(x)"),
        (13, 11, "stuck = Softmax<axis = 1>(x)"),
        (10, 13, "stuck = Resize(x, down)"),
        (9, 13, "stuck, mask = Dropout(x) n = Neg(mask)"),
    ],
)
def test_the_error_names_the_nodes_that_prevent_it(old, new, body):
    if new < old:
        pytest.importorskip("onnx", minversion="1.24")  # Earlier converters refuse more.
    given = gl.load(model(old, f"{body} y = Relu(stuck)"))
    with pytest.raises(gl.PassError, match="'stuck'") as caught:
        gl.run(given, f"set_opset({new})")
    assert "'y'" not in str(caught.value)


def test_an_opset_must_exist_and_only_onnx_has_one():
    with pytest.raises(gl.UsageError, match="999"):
        gl.run(gl.load(model(13, "y = Relu(x)")), "set_opset(999)")
    assert gl.run(gl.datasets.load("tflite_classifier"), "set_opset(23)")[1].status == "skipped"


def test_a_rule_may_emit_an_op_of_another_domain(tmp_path):
    (x,) = gl.patterns.variables("x")

    @gl.rule(x * gl.ops.Sigmoid(x), exact=False)
    def quick_gelu(x):
        return gl.ops.Node("com.microsoft::QuickGelu", [x], {"alpha": 1.0})

    proto = model(18, "s = Sigmoid(x) y = Mul(s, x)")
    _, saved = models.optimize(proto, quick_gelu, tmp_path)
    assert onnx.helper.make_opsetid("com.microsoft", 1) in saved.opset_import
    assert models.ops(saved) == ["QuickGelu"]
    np.testing.assert_allclose(models.run(saved, x=X)["y"], X / (1 + np.exp(-X)), rtol=1e-5)


def test_an_opset_in_which_the_runtime_lacks_an_op_is_refused(tmp_path):
    noisy = model(17, "noise = RandomNormalLike(x) y = Add(x, noise)")
    with pytest.raises(gl.PassError, match=r"\(RandomNormalLike\)"):
        gl.run(gl.load(noisy), "set_opset(23)")
    _, saved = models.optimize(noisy, "set_opset(21)", tmp_path)
    assert saved.opset_import[0].version == 21
    assert gl.tune(gl.load(noisy), opset=23, seconds=1).model.source.dialect.opset == 17
