"""What exporters spell out becomes fewer nodes, and gives the same in ONNX Runtime."""

import numpy as np
import pytest

import graphlab as gl
from tests import formats_alike as alike
from tests import oracle
from tests.backends.onnx import models
from tests.backends.tflite import models as tflite_models

PIPELINE = "fold_batch_norms,simplify_arithmetic,model_pruner,prune_unreachable"


def left(text, feeds, folder, pipeline=PIPELINE, *, opset=18, error=0, **weights):
    """Return the ops that are left, after checking that each feed gives what it did."""
    weights = {name: np.asarray(value) for name, value in weights.items()}
    proto = models.parse(f'<ir_version: 10, opset_import: ["": {opset}]> {text}', **weights)
    _, saved = models.optimize(proto, pipeline, folder, check=False)
    before, after = models.session(proto), models.session(saved)
    for feed in feeds:
        expected, found = models.run(before, **feed), models.run(after, **feed)
        assert list(found) == list(expected)
        for name, value in expected.items():
            assert (found[name].shape, found[name].dtype) == (value.shape, value.dtype)
            np.testing.assert_allclose(found[name], value, rtol=error, atol=error)
    return models.ops(saved)


def images(random, *shapes, dtype="f"):
    return [{"x": random.normal(size=shape).astype(dtype)} for shape in shapes]


@pytest.mark.parametrize("seed", range(18))
def test_a_border_of_zeros_goes_into_the_convolution(seed, tmp_path):
    random = np.random.default_rng(seed)
    axes, opset = 1 + seed % 2, [10, 13, 18][seed % 3]
    widths = np.zeros((2, 2 + axes), np.int64)
    widths[:, 2:] = random.integers(2, 5, (2, axes))
    pad = {
        10: f"Pad<pads={widths.ravel().tolist()}>(x)",
        13: "Pad(x, p, zero)",
        18: "Pad(x, p, , a)",
    }
    own = [f"pads={random.integers(0, 3, 2 * axes).tolist()}", 'auto_pad="VALID"'][seed // 2 % 2]
    steps = f"strides={random.integers(1, 3, axes).tolist()}, dilations={[1 + seed // 9] * axes}"
    text = f"""g (float[N,4,{"H,W"[: 2 * axes - 1]}] x) => (y)
        {{ b = {pad[opset]} y = Conv<{own}, {steps}, group=2>(b, w) }}"""
    feeds = images(
        random, *[(n, 4, *[side] * axes) for n, side in ((2, 5), (1, 1), (0, 3), (1, 0))]
    )
    weights = {
        "p": (widths[:, :1:-1] if opset == 18 else widths).ravel(),
        "a": -1 - np.arange(axes),
        "zero": np.float32(0),
        "w": random.random((6, 2, *[2] * axes), "f"),
    }
    assert left(text, feeds, tmp_path, opset=opset, error=1e-5, **weights) == ["Conv"]


@pytest.mark.parametrize(
    ("pad", "widths", "conv"),
    [
        ('Pad<mode="reflect">(x, p)', [0, 0, 1, 0, 0, 1], "Conv"),
        ("Pad(x, p, one)", [0, 0, 1, 0, 0, 1], "Conv"),
        ("Pad(x, p)", [0, 0, -1, 0, 0, 1], "Conv"),
        ("Pad(x, p)", [1, 0, 1, 0, 0, 1], "Conv"),
        ("Pad(x, p)", [0, 0, 1, 0, 0, 1], 'Conv<auto_pad="SAME_UPPER">'),
        ("Pad(x, p)", [0, 0, 1, 0, 0, 1], "ConvTranspose"),
    ],
)
def test_any_other_border_stays(pad, widths, conv, tmp_path):
    text = f"g (float[1,1,4] x) => (y) {{ b = {pad} y = {conv}(b, w) }}"
    feeds = images(np.random.default_rng(0), (1, 1, 4))
    weights = {"p": widths, "one": np.float32(1), "w": np.ones((1, 1, 2), "f")}
    assert "Pad" in left(text, feeds, tmp_path, **weights)


@pytest.mark.parametrize("seed", range(24))
def test_parts_of_a_sequence_come_straight_from_its_tensor(seed, tmp_path):
    random = np.random.default_rng(seed)
    lengths, count = [(None, 7), (None, 7), (3, 3), ([2, 0, 1, 4], 4)][seed % 4]
    is_fixed = seed // 4 % 2
    positions = random.integers(-count if is_fixed else 0, count, random.integers(1, 6))
    picks = " ".join(f"y{n} = SequenceAt(s, i{n})" for n in range(len(positions)))
    settings = f"axis={random.choice([1, -2])}, keepdims={int(seed % 4 > 0)}"
    outputs = ", ".join(f"y{n}" for n in range(len(positions)))
    text = f"""g (float[N,{7 if is_fixed else "S"},2] x) => ({outputs})
        {{ s = SplitToSequence<{settings}>(x{", n" * (lengths is not None)}) {picks} }}"""
    weights = {f"i{n}": position for n, position in enumerate(positions)} | {"n": lengths or 0}
    feeds = images(random, (2, 7, 2), (1, 7, 2), (0, 7, 2))
    ops = left(text, feeds, tmp_path, opset=[11, 18][seed // 8 % 2], **weights)
    assert set(ops) <= {"Slice", "Split", "Gather", "Identity"}
    assert len(ops) <= len(positions)


@pytest.mark.parametrize(
    ("order", "last", "ops"),
    [
        ([0, 2, 1], [2, 3, 5, 4], ["Transpose"]),
        ([0, 2, 1], [3, 1, 2, 5, 4], ["Reshape", "Transpose"]),
        ([0, 2, 1], [2, 3, 4, 5], ["Reshape", "Reshape", "Transpose"]),
        ([1, 0, 2], [2, 2, 6, 5], ["Reshape", "Reshape", "Transpose"]),
    ],
)
def test_leading_axes_stay_apart_in_a_transpose(order, last, ops, tmp_path):
    text = f"""g (float[2,3,4,5] x) => (y)
        {{ s = Reshape(x, stack) t = Transpose<perm={order}>(s) y = Reshape(t, last) }}"""
    feeds = images(np.random.default_rng(0), (2, 3, 4, 5))
    assert sorted(left(text, feeds, tmp_path, stack=[6, 4, 5], last=last)) == ops


@pytest.mark.parametrize("leading", [2, 3, 7])
def test_a_transpose_gets_no_more_axes_than_litert_takes(leading, tmp_path):
    count, last = 2**leading, [*[2] * leading, 4, 3]
    file = tflite_models.File()
    main = file.main
    tensor = main.input("x", (count * 12,))
    for name, op, setting, shape in (
        ("s", "RESHAPE", [count, 3, 4], [count, 3, 4]),
        ("t", "TRANSPOSE", [0, 2, 1], [count, 4, 3]),
        ("y", "RESHAPE", last, last),
    ):
        inputs = [tensor, main.weight(f"{name}_setting", setting, "int32")]
        tensor = main.op(op, inputs, main.tensor(name, shape))
    main.returns(tensor)
    x = np.arange(count * 12, dtype="f")
    found = alike.run(gl.run(gl.load(file.bytes()), "simplify").model, tmp_path, x)
    np.testing.assert_array_equal(np.ravel(found), x.reshape(count, 3, 4).swapaxes(1, 2).ravel())


def padded_convolution(format, shape, widths, kernel, stride, dilation):
    if format == "tensorflow":
        tf = pytest.importorskip("tensorflow")
        with tf.Graph().as_default() as graph:
            x = tf.pad(tf.compat.v1.placeholder("float32", shape, "x"), widths)
            tf.nn.conv2d(
                x, kernel.transpose(1, 2, 3, 0), stride, "VALID", dilations=dilation, name="y"
            )
        return gl.load(graph, fetch="y")
    file, schema = tflite_models.File(), tflite_models.schema
    main = file.main
    padded = main.tensor("padded", (np.sum(widths, 1) + shape).tolist())
    main.op("PAD", [main.input("x", shape), main.weight("widths", widths, "int32")], padded)
    options = schema.Conv2DOptionsT(schema.Padding.VALID, stride, stride, 0, dilation, dilation)
    inputs = [padded, main.weight("w", kernel), main.weight("b", [1, 2])]
    main.returns(main.op("CONV_2D", inputs, main.tensor("y", (1, 1, 1, 2)), options))
    return gl.load(file.bytes())


@pytest.mark.parametrize("format", ["tensorflow", "tflite"])
@pytest.mark.parametrize(
    ("size", "border", "stride", "dilation", "folds"),
    [
        (4, (1, 1), 1, 1, True),
        (1, (2, 2), 1, 2, True),
        (4, (0, 1), 2, 1, True),
        (5, (1, 1), 2, 1, True),
        (4, (1, 1), 2, 1, False),
        (4, (1, 2), 1, 1, False),
        (4, (2, 0), 1, 1, False),
    ],
)
def test_a_border_that_is_same_padding_goes(
    format, size, border, stride, dilation, folds, tmp_path
):
    random = np.random.default_rng(0)
    x, kernel = random.random((1, size, size, 3), "f"), random.random((2, 3, 3, 3), "f")
    model = padded_convolution(
        format, x.shape, [(0, 0), border, border, (0, 0)], kernel, stride, dilation
    )
    result = gl.run(model, "simplify_arithmetic").model
    assert {"Pad", "PAD"}.isdisjoint(result.nodes["op"]) == folds
    expected, found = (alike.run(each, tmp_path, x) for each in (model, result))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_sequence_that_is_read_whole_becomes_one_split(tmp_path):
    text = """g (float[N,6] x) => (y) { s = SplitToSequence<axis=1>(x, two)
        c = SequenceAt(s, two) a = SequenceAt(s, zero) b = SequenceAt(s, one) y = Sum(a, b, c) }"""
    feeds = images(np.random.default_rng(0), (3, 6))
    assert left(text, feeds, tmp_path, zero=0, one=1, two=2) == ["Split", "Sum"]


def test_the_last_part_of_an_open_size_stays_in_its_sequence(tmp_path):
    text = "g (float[N] x) => (y) { s = SplitToSequence(x, two) y = SequenceAt(s, last) }"
    feeds = images(np.random.default_rng(0), 3, 4)
    assert "SequenceAt" in left(text, feeds, tmp_path, two=2, last=-1)


def test_parts_of_one_length_that_lose_their_axis_stay_in_their_sequence(tmp_path):
    text = """g (float[N,3] x) => (y)
        { s = SplitToSequence<axis=1, keepdims=0>(x, one) y = SequenceAt(s, one) }"""
    feeds = images(np.random.default_rng(0), (2, 3))
    assert "SequenceAt" in left(text, feeds, tmp_path, one=1)


EVERY = np.indices((2, 3)).transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("indices", "updates", "settings", "ops"),
    [
        ([[0], [1]], (2, 3, 2), "", ["Neg"]),
        ([[-2], [-1]], (2, 3, 2), "", ["Neg"]),
        (EVERY, (2, 3, 2), "", ["Neg"]),
        (EVERY.reshape(6, 2), (6, 2), "", ["Neg", "Reshape"]),
        ([[1], [0]], (2, 3, 2), "", None),
        ([[0], [0]], (2, 3, 2), "", None),
        ([[0]], (1, 3, 2), "", None),
        ([[0], [1]], (2, 3, 2), '<reduction="add">', None),
    ],
)
def test_a_scatter_over_a_whole_tensor_is_its_updates(indices, updates, settings, ops, tmp_path):
    text = f"""g (float[2,3,2] x, float{list(updates)} u) => (y)
        {{ s = ScatterND{settings}(x, i, u) y = Neg(s) }}"""
    random = np.random.default_rng(0)
    feed = {"x": random.random((2, 3, 2), "f"), "u": random.random(updates, "f")}
    assert left(text, [feed], tmp_path, i=indices) == (ops or ["Neg", "ScatterND"])


@pytest.mark.parametrize("counted", ["x", "u"])
def test_a_scatter_over_all_rows_of_an_open_size_is_its_updates(counted, tmp_path):
    """The two inputs only share the name of their size, so the updates may be fewer."""
    text = f"""g (float[N,2] x, float[N,2] u) => (y) {{ s = Shape({counted}) n = Gather(s, zero)
        r = Range(zero, n, one) i = Unsqueeze(r, last) t = ScatterND(x, i, u) y = Neg(t) }}"""
    rows = [(3, 3), (1, 1), (0, 0), *[(3, 2)] * (counted == "u")]
    feeds = [{"x": np.zeros((n, 2), "f"), "u": np.ones((m, 2), "f")} for n, m in rows]
    ops = left(text, feeds, tmp_path, "simplify", zero=0, one=1, last=[-1])
    assert ops == ["Neg"] if counted == "x" else "ScatterND" in ops


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("outputs", ["y", "y, h", ", h"])
@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_first_state_of_zeros_is_left_out(op, gates, outputs, first, tmp_path):
    random = np.random.default_rng(0)
    names = outputs.removeprefix(", ")
    text = f"""g (float[T,N,2] x) => ({names}) {{ n = Shape<start=1, end=2>(x)
        s = Concat<axis=0>(two, n, three) f = ConstantOfShape<value=float[1] {{{first}}}>(s)
        z = Slice(f, one, two)
        {outputs} = {op}<hidden_size=3>(x, w, r, , , z{", z" * (gates == 4)}) }}"""
    weights = {
        "w": random.random((1, 3 * gates, 2), "f"),
        "r": random.random((1, 3 * gates, 3), "f"),
    }
    feeds = images(random, (4, 2, 2), (1, 1, 2))
    ops = left(text, feeds, tmp_path, error=1e-6, one=[1], two=[2], three=[3], **weights)
    assert (ops == [op]) == (first == 0)


def test_zero_weights_of_a_tflite_lstm_are_no_state():
    file = tflite_models.File()
    main = file.main
    weights = [main.weight(f"w{n}", np.zeros((2, 2))) for n in range(8)]
    main.returns(main.op("LSTM", [main.input("x"), *weights], "y"))
    assert gl.run(gl.load(file.bytes()), "simplify_arithmetic")[1].status == "unchanged"


@pytest.mark.parametrize("seed", range(24))
def test_sibling_products_are_joined_where_that_leaves_fewer_nodes(seed, tmp_path):
    random = np.random.default_rng(seed)
    count, kind = 2 + seed % 3, ["vector", "matrix", "batch", "gemm"][seed // 3 % 4]
    dtype, name = [("f", "float"), ("e", "float16")][seed // 12]
    has_bias = random.random(count) < random.choice([0, 0.7, 1])
    lines, weights = [], {}
    for n, columns in enumerate(random.integers(1, 4, count)):
        kernel = random.normal(size=(4, columns)).astype(dtype)
        weights |= {f"w{n}": kernel, f"b{n}": random.random(columns).astype(dtype)}
        if kind == "gemm":
            weights[f"w{n}"] = kernel.T
            lines += [f"y{n} = Gemm<transB=1, alpha=0.5>(x, w{n}{f', b{n}' * int(has_bias[n])})"]
        elif has_bias[n]:
            lines += [f"p{n} = MatMul(x, w{n}) y{n} = Add(b{n}, p{n})"]
        else:
            lines += [f"y{n} = MatMul(x, w{n})"]
    lead = {"vector": "", "batch": "N,2,"}.get(kind, "N,")
    outputs = ", ".join(f"y{n}" for n in range(count))
    text = f"g ({name}[{lead}4] x) => ({outputs}) {{ {' '.join(lines)} }}"
    shapes = [{"": (4,), "N,": (n, 4), "N,2,": (n, 2, 4)}[lead] for n in (3, 1, 0)]
    ops = left(
        text,
        images(random, *shapes, dtype=dtype),
        tmp_path,
        error=[1e-5, 1e-2][seed // 12],
        **weights,
    )
    adds = int(has_bias.sum()) * (lead != "N,")
    assert len(ops) == min(count + adds, 2 + bool(adds))
    assert ("Split" in ops) == (len(ops) < count + adds)


def test_a_sum_behind_a_sibling_is_not_scaled_as_its_bias_would_be(tmp_path):
    text = """g (float[N,4] x) => (y, z) { a = Gemm<beta=0.5>(x, u) b = Gemm<beta=0.5>(x, v)
        y = Add(a, bias) z = Add(b, bias) }"""
    random = np.random.default_rng(0)
    weights = {name: random.random((4, 4), "f") for name in "uv"} | {"bias": np.ones(4, "f")}
    pipeline = "simplify_arithmetic(rules=['siblings_joined'])"
    left(text, images(random, (2, 4)), tmp_path, pipeline, error=1e-5, **weights)


def test_products_with_shared_weights_or_in_another_body_stay_apart(tmp_path):
    text = """g (float[2,2] x) => (a, b, c, d, e) { a = MatMul(x, u) b = MatMul(x, v)
        c = MatMul(x, shared) d = Add(x, shared)
        e = If(yes) <then_branch = t () => (f) { f = MatMul(x, w) },
            else_branch = o () => (n) { n = Neg(x) }> }"""
    random = np.random.default_rng(0)
    weights = {name: random.random((2, 2), "f") for name in ("u", "v", "w", "shared")}
    assert "Split" not in left(text, images(random, (2, 2)), tmp_path, yes=True, **weights)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("middle", "ops"),
    [
        ("n = BatchNormalization(f, s, b, m, v) y = Cast<to=10>(n)", ["Conv"]),
        ("n = BatchNormalization(f, s, b, m, v) r = Relu(n) y = Cast<to=10>(r)", ["Conv", "Relu"]),
        ("p = Mul(f, column) n = Sub(p, column) y = Cast<to=10>(n)", ["Conv"]),
        # Only float32 has room for this result.
        ("y = BatchNormalization(f, huge, b, m, v)", ["BatchNormalization", "Cast", "Conv"]),
    ],
)
def test_a_batch_norm_in_mixed_precision_folds_if_it_is_cast_back(seed, middle, ops, tmp_path):
    random = np.random.default_rng(seed)
    text = f"g (float16[N,2,4] x) => (y) {{ c = Conv(x, w) f = Cast<to=1>(c) {middle} }}"
    weights = {name: random.uniform(0.5, 1.5, 3).astype("f") for name in "sbmv"}
    weights |= {"column": weights["s"][:, None], "huge": weights["s"] * 1e5}
    feeds = images(random, (2, 2, 4), (0, 2, 4), dtype="e")
    kernel = random.normal(size=(3, 2, 2)).astype("e")
    assert left(text, feeds, tmp_path, error=1e-2, w=kernel, **weights) == ops


def test_a_batch_norm_behind_a_narrowing_cast_folds(tmp_path):
    random = np.random.default_rng(0)
    text = """g (float[N,2] x) => (y)
        { p = MatMul(x, w) h = Cast<to=10>(p) y = BatchNormalization(h, s, s, s, s) }"""
    weights = {"w": random.random((2, 3), "f"), "s": np.float16([0.5, 1, 2])}
    assert left(text, images(random, (3, 2)), tmp_path, error=1e-2, **weights) == ["Cast", "Gemm"]


@pytest.mark.full
def test_keras_in_mixed_precision_folds(tmp_path):
    keras = pytest.importorskip("keras")
    random = np.random.default_rng(0)
    layers = [
        keras.layers.Conv1D(3, 2, dtype="mixed_float16"),
        keras.layers.BatchNormalization(dtype="mixed_float16"),
    ]
    network = keras.Sequential([keras.Input((4, 2), name="x"), *layers])
    network.set_weights([random.uniform(0.5, 1, w.shape) for w in network.weights])
    model = gl.run(gl.load(network), "inference,simplify").model
    assert {"Mul", "AddV2"}.isdisjoint(model.nodes["op"])
    x = random.random((2, 4, 2), "f")
    found = oracle.serve(gl.save(model, tmp_path / "folded"), x=x)
    np.testing.assert_allclose(found, network(x), rtol=1e-2, atol=1e-2)
