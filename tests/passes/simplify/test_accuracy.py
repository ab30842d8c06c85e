"""Rewrites keep each channel's accuracy, and emit only what the runtime runs."""

import numpy as np
import onnx
import pytest

import graphlab as gl
from tests import formats_alike as alike
from tests.backends.onnx import models
from tests.backends.tflite import models as tflite_models
from tests.passes.simplify.test_passes import held_by

NAMES = {"float16": "float16", "float32": "float", "float64": "double"}
OPSET_21 = '<ir_version: 10, opset_import: ["": 21]>'


def layer(lines, x, **weights):
    kind = NAMES[x.dtype.name]
    weights = {name: np.asarray(value, x.dtype) for name, value in weights.items()}
    return models.parse(f"g ({kind}{list(x.shape)} x) => (y) {{ {lines} }}", **weights)


def both_results(proto, x, folder, pipeline="simplify"):
    trace, saved = models.optimize(proto, pipeline, folder, check=False)
    return trace, saved, models.run(proto, x=x)["y"], models.run(saved, x=x)["y"]


SCALED = "h = MatMul(x, w) c = Sub(h, m) y = Mul(c, s)"
NORMALIZED = "h = MatMul(x, w) y = BatchNormalization(h, one, m0, m, v)"


@pytest.mark.parametrize(
    ("lines", "x", "weights", "guard"),
    [
        (
            SCALED,
            np.float32([[1.7e9], [1.7e9 + 256]]),
            {"w": [[1]], "m": 1.7e9, "s": 1 / 300},
            "cancels",
        ),
        (SCALED, np.float32([[1.7e9 + 256]]), {"w": [[2**-30]], "m": 1.583, "s": 3e6}, "cancels"),
        (SCALED, np.float16([[7]]), {"w": [[100, 1]], "m": [600, 0], "s": [100, 1]}, "overflows"),
        (SCALED, np.float16([[7, 7]]), {"w": [[100], [-100]], "m": 0, "s": 100}, "overflows"),
        (SCALED, np.float16([[1e4]]), {"w": [[1, 1e-4]], "m": 0, "s": [1, 1e-4]}, "underflows"),
        (SCALED, np.float32([[1e30]]), {"w": [[1, 1e-30]], "m": 0, "s": [1, 1e-20]}, "underflows"),
        (
            "h = MatMul(x, w) c = Add(h, m) y = Sub(c, m)",  # It rounds to whole numbers.
            np.float32([[2.7]]),
            {"w": [[1]], "m": 3 * 2**22},
            "cancels",
        ),
        (
            NORMALIZED,
            np.float32([[1e6 + 1]]),
            {"w": [[1]], "one": [1], "m0": [0], "m": [1e6], "v": [9]},
            "cancels",
        ),
    ],
)
def test_a_fold_that_would_cost_digits_is_held(lines, x, weights, guard, tmp_path):
    trace, _, expected, found = both_results(layer(lines, x, **weights), x, tmp_path)
    assert guard in held_by(trace, "y")
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "weights",
    [
        {"w": [[1, 2]], "one": [1, 1], "m0": [0, 5000], "m": [6000, 1], "v": [9e6, 1]},
        {"w": [[1, 1e-30]], "one": [1, 1e-20], "m0": [0, 0.5], "m": [0, 0], "v": [1, 0]},
    ],
    ids=["a wide spread", "a dead channel"],
)
def test_large_and_tiny_numbers_fold_where_nothing_is_lost(weights, tmp_path):
    x = np.float32([[3]])
    _, saved, expected, found = both_results(layer(NORMALIZED, x, **weights), x, tmp_path)
    assert models.ops(saved) == ["Gemm"]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_random_scales_and_shifts_keep_every_channel(seed, tmp_path):
    """The input is chosen so that each large shift cancels what the layer gives."""
    random = np.random.default_rng(seed)
    dtype, digits, error = [("float16", 2, 0.05), ("float32", 8, 1e-3)][seed % 2]
    sizes = lambda: 10 ** (random.uniform(-digits, digits, 3) * (random.random(3) < 0.3))  # noqa: E731
    kernel, centre = np.diag(2.0 ** random.integers(-2, 3, 3)), sizes()
    x = ((centre + random.normal(size=(4, 3))) / kernel.diagonal()).astype(dtype)
    lines, weights = "h = MatMul(x, w) t0 = Sub(h, m)", {"w": kernel, "m": centre}
    for step, op in enumerate(ops := random.choice(["Mul", "Div", "Add", "Sub"], 2)):
        lines += f" t{step + 1} = {op}(t{step}, c{step})"
        weights[f"c{step}"] = sizes() * random.uniform(0.5, 1.5, 3)
    proto = layer(f"{lines} y = Identity(t{len(ops)})", x, **weights)
    *_, expected, found = both_results(proto, x, tmp_path, "fold_batch_norms")
    np.testing.assert_allclose(found, expected, rtol=error, atol=error)


@pytest.mark.parametrize(
    "between", ["Identity(h)", "Transpose<perm=[1,0,2]>(h)", "Flatten<axis=2>(h)"]
)
def test_a_long_chain_settles_in_one_step(between, tmp_path):
    random, count = np.random.default_rng(0), 300
    chain = " ".join(f"t{n + 1} = {['Mul', 'Add'][n % 2]}(t{n}, c{n})" for n in range(count))
    weights = {f"c{n}": random.uniform(0.99, 1.01, 3) - n % 2 for n in range(count)}
    x = random.random((2, 2, 3), "f")
    lines = f"h = MatMul(x, w) t0 = {between} {chain} y = Relu(t{count})"
    proto = layer(lines, x, w=random.random((3, 3)), **weights)
    trace, saved, expected, found = both_results(proto, x, tmp_path, "cleanup,fold_batch_norms")
    assert "Mul" not in models.ops(saved)
    assert models.ops(saved).count("Add") == 1
    assert len(trace.warnings) == 1  # That it rounds, and not that it was stopped.
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize("op", ["Add", "Sub"])
@pytest.mark.parametrize(
    ("before", "after", "is_seen"),
    [
        ("Neg(x)", "Identity(a)", True),
        ("Neg(x)", "Reciprocal(a)", True),
        ("Neg(x)", "Mul(a, x)", True),
        ("Neg(x)", "Softmax(a)", False),
        ("Abs(x)", "Reciprocal(a)", False),
        ("MatMul(x, minus)", "Reciprocal(a)", False),
    ],
)
def test_adding_zero_goes_unless_the_sign_of_zero_shows(zero, op, before, after, is_seen, tmp_path):
    x = np.float32([[[0.0], [-0.0]]])
    proto = layer(f"b = {before} a = {op}(b, zero) y = {after}", x, zero=zero, minus=[[-2]])
    _, saved, expected, found = both_results(proto, x, tmp_path, "simplify_arithmetic")
    assert found.tobytes() == expected.tobytes()
    assert (op in models.ops(saved)) == (is_seen and np.signbit(zero) == (op == "Sub"))


@pytest.mark.parametrize("format", ["tensorflow", "tflite"])
def test_adding_zero_clears_the_sign_of_zero_in_every_format(format, tmp_path):
    model = alike.build(format, "zero = Sub(half, half); y = Add(x, zero)")
    found = alike.run(gl.run(model, "simplify").model, tmp_path, np.float32([-0.0, -1]))
    assert np.signbit(found).tolist() == [False, True]


@pytest.mark.parametrize("middle", ["b = Cast<to=1>(a) c = Cast<to=19>(b)", "c = Cast<to=19>(a)"])
def test_a_cast_to_float8_still_saturates(middle, tmp_path):
    proto = models.parse(
        f"""{OPSET_21} g (float[2] x) => (float[2] y)
        {{ a = Cast<to=19, saturate=0>(x) {middle} y = Cast<to=1>(c) }}"""
    )
    _, saved = models.optimize(proto, "simplify", tmp_path)
    models.assert_same(proto, saved, {"x": np.float32([1e9, 1])})


@pytest.mark.parametrize("code", [1, 2, 5, 9, 10, 16, 17, 19])
def test_two_reshapes_become_one_op_that_has_a_kernel(code, tmp_path):
    proto = models.parse(
        f"""{OPSET_21} g (float[2,3] x) => (float[1,2,3] y)
        <int64[1] a = {{6}}, int64[3] b = {{1,2,3}}>
        {{ q = Cast<to={code}>(x) r = Reshape(q, a) s = Reshape(r, b) y = Cast<to=1>(s) }}"""
    )
    _, saved = models.optimize(proto, "simplify", tmp_path)
    assert sum(op != "Cast" for op in models.ops(saved)) == 1
    models.assert_same(proto, saved, {"x": np.arange(6, dtype="f").reshape(2, 3)})


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "complex64"])
@pytest.mark.parametrize("shape", [(1, 1, 2, 3), (2, 3), (3, 2)])
def test_two_tflite_reshapes_become_one_op_that_has_a_kernel(dtype, shape, tmp_path):
    file = tflite_models.File()
    main, x = file.main, np.arange(6).astype(dtype).reshape(1, 2, 3)
    tensor = main.input("x", x.shape, dtype)
    for name, target in (("flat", (6,)), ("y", shape)):
        sizes = main.weight(f"{name}_shape", target, "int32")
        tensor = main.op("RESHAPE", [tensor, sizes], main.tensor(name, target, dtype))
    main.returns(tensor)
    result = gl.run(gl.load(file.bytes()), "simplify").model
    assert len(tflite_models.op_types(result)) == 1
    np.testing.assert_array_equal(alike.run(result, tmp_path, x), x.reshape(shape))


def test_a_rule_may_not_trade_an_op_for_one_without_a_kernel():
    @gl.rule("Max")
    def rectified(node, match):
        """A maximum with zero is a Relu."""
        return gl.ops.Relu(node.inputs[0])

    text = "g (T[2] x) => (T[2] y) <T zero = {0}> { y = Max(x, zero) }"
    narrow, wide = (gl.load(models.parse(text.replace("T", t))) for t in ("int32", "int64"))
    assert gl.run(narrow, rectified)[1].status == "changed"
    assert held_by(gl.run(wide, rectified), "y") == {"no_kernel"}
    assert gl.run(wide, rectified(disable=["no_kernel"]))[1].status == "changed"


def test_a_new_tflite_op_has_a_version_that_litert_runs(tmp_path):
    @gl.rule("TILE")
    def broadcast(node, match):
        """A tile of one row is a broadcast."""
        return gl.ops.Node("BROADCAST_TO", [node.inputs[0], np.int32([2, 2])])

    file = tflite_models.File()
    main = file.main
    inputs = [main.input("x", (1, 2)), main.weight("repeats", [2, 1], "int32")]
    main.returns(main.op("TILE", inputs, main.tensor("y", (2, 2))))
    result = gl.run(gl.load(file.bytes()), broadcast).model
    assert tflite_models.op_types(result) == ["BROADCAST_TO"]
    assert alike.run(result, tmp_path, np.float32([[1, 2]])).tolist() == [[1, 2], [1, 2]]


def test_a_bfloat16_weight_folds_and_is_not_widened(tmp_path):
    pytest.importorskip("onnx", minversion="1.19")  # 1.18 has no bfloat16 arrays.
    proto = models.parse(
        """g (float[2,16] x) => (float[2,8] y)
        { t = Transpose(w) c = Cast<to=1>(t) y = MatMul(x, c) }"""
    )
    bits = (np.arange(128, dtype="f").view("u4") >> 16).astype("u2").tobytes()
    proto.graph.initializer.append(
        onnx.TensorProto(name="w", data_type=16, dims=[8, 16], raw_data=bits)
    )
    _, saved = models.optimize(proto, "simplify", tmp_path)
    assert (models.ops(saved), saved.graph.initializer[0].data_type) == (["Cast", "MatMul"], 16)
    models.assert_same(proto, saved, {"x": np.arange(32, dtype="f").reshape(2, 16)})


def test_a_bfloat16_weight_folds_in_tensorflow(tmp_path):
    tf = pytest.importorskip("tensorflow")
    value = np.arange(200, dtype="f").reshape(100, 2)
    with tf.Graph().as_default() as graph:
        weight = tf.cast(tf.transpose(tf.constant(value, tf.bfloat16)), tf.float32)
        tf.matmul(tf.compat.v1.placeholder("float32", [1, 2], "x"), weight, name="y")
    result = gl.run(gl.load(graph, fetch="y"), "simplify").model
    assert sorted(result.nodes["op"]) == ["Cast", "Const", "MatMul", "Placeholder"]
    assert alike.run(result, tmp_path, np.float32([[0, 1]])).tolist() == [value[:, 1].tolist()]
