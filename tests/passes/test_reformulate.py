"""Each form gives what the saved original does in ONNX Runtime, on seeded random layers."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import graphlab as gl
from graphlab.passes import Reformulate

_NAMES = {"float32": "float", "float16": "float16"}


def program(inputs, body, weights=(), opset=18, dtype="float32", outputs="y"):
    """`inputs` has the declared shapes, in which a string is an open size."""
    declared = ", ".join(
        f"{_NAMES[dtype]}[{','.join(map(str, shape))}] {name}" for name, shape in inputs.items()
    )
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    message = onnx.parser.parse_model(f"{header} g ({declared}) => ({outputs}) {{ {body} }}")
    for name, value in dict(weights).items():
        value = np.asarray(value)
        value = value.astype(dtype) if value.dtype.kind == "f" else value
        message.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return message


def answers(content, feeds, *, optimizes):
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = (
        levels.ORT_ENABLE_ALL if optimizes else levels.ORT_DISABLE_ALL
    )
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(content, options)
    return [session.run(None, each) for each in feeds]


@pytest.fixture
def check(tmp_path):
    def compare(message, rules, *shapes):
        """Return the first step's status, once the result has agreed at all the shapes."""
        pipeline = [*(Reformulate(rules=[rule]) for rule in rules.split()), "simplify"]
        trace = gl.run(gl.load(message), pipeline)
        gl.save(trace.model, tmp_path / "after.onnx")
        is_half = message.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
        dtype, rng = ("float16" if is_half else "float32"), np.random.default_rng(0)
        feeds = [{k: rng.normal(size=s).astype(dtype) for k, s in each.items()} for each in shapes]
        wanted = answers(message.SerializeToString(), feeds, optimizes=False)
        for optimizes in (False, True):
            found = answers((tmp_path / "after.onnx").read_bytes(), feeds, optimizes=optimizes)
            for right, outputs in zip(wanted, found, strict=True):
                for one, other in zip(right, outputs, strict=True):
                    limit = (0.01 if is_half else 1e-5) * (1 + np.abs(one).max(initial=0))
                    assert (other.shape, other.dtype) == (one.shape, one.dtype)
                    np.testing.assert_allclose(other, one, atol=limit, rtol=0)
        return trace[1].status

    return compare


def random_convolution(seed, op, rank, groups=1):
    """Return a model, and input shapes from the smallest that it takes to one of many columns."""
    rng = np.random.default_rng(seed)

    def some(*choices):
        return rng.choice(choices, rank)

    inputs, outputs = groups * rng.choice([1, 3, 16]), groups * rng.choice([1, 1, 2, 3, 8])
    sides, strides, pads = some(1, 2, 3, 7, 12), some(1, 1, 2, 3), [*some(0, 1, 9), *some(0, 2)]
    if op == "Conv":
        dilations, kernel = some(1, 1, 1, 2), (outputs, inputs // groups, *sides)
        settings = {"pads": pads, "dilations": dilations}
        least = np.maximum((sides - 1) * dilations + 1 - pads[:rank] - pads[rank:], 1)
        if seed % 5 == 0:
            settings = {"auto_pad": f'"{rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"'}
            least, strides = sides, some(1)
    else:
        strides, kernel = strides[[0] * rank], (inputs, outputs, *sides)
        pads = [rng.integers(side // 2 + side % 2) for side in [*sides, *sides]]
        settings, least = {"pads": pads, "output_padding": rng.integers(strides)}, some(1)
    settings |= {"strides": strides, "group": groups}
    written = ", ".join(
        f"{name} = {value if isinstance(value, str) else np.array(value).tolist()}"
        for name, value in settings.items()
    )
    shapes = [(n, inputs, *(least + more)) for n, more in ((2, 37), (1, 0), (0, 1), (1, 16))]
    declared = ("N", inputs, *"HW"[:rank])
    if seed % 2:
        declared, shapes = ("N", *shapes[0][1:]), [shapes[0], (0, *shapes[0][1:])]
    weights = {"w": rng.normal(size=kernel), "b": rng.normal(size=outputs)}
    body = f"y = {op}<{written}>(x, w{', b' if seed % 3 else ''})"
    dtype, opset = ("float16" if seed % 7 == 3 else "float32"), rng.choice([11, 13, 18])
    return program({"x": declared}, body, weights, opset, dtype), [{"x": s} for s in shapes]


@pytest.mark.parametrize(
    ("rule", "op", "rank", "groups"),
    [
        ("neighbours_as_channels", "Conv", 1, 1),
        ("neighbours_as_channels", "Conv", 2, 1),
        ("convolution_as_2d", "Conv", 1, 1),
        ("convolution_as_2d", "Conv", 1, 2),
        ("transposed_as_plain", "ConvTranspose", 1, 1),
        ("transposed_as_plain", "ConvTranspose", 2, 1),
    ],
)
@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 90), marks=pytest.mark.full)])
def test_random_convolutions_run_alike(check, rule, op, rank, groups, seeds):
    cases = (random_convolution(seed, op, rank, groups) for seed in seeds)
    statuses = [check(message, rule, *shapes) for message, shapes in cases]
    assert statuses.count("changed") >= len(statuses) / 4


def test_grouped_convolutions_keep_their_channels(check):
    message, shapes = random_convolution(1, "Conv", 2, groups=2)
    assert check(message, "neighbours_as_channels", *shapes) == "unchanged"


def test_an_opset_without_computed_slices_keeps_an_open_width(check):
    message = program({"x": (1, 1, "W")}, "y = Conv(x, w)", {"w": np.ones((1, 1, 30))}, opset=9)
    assert check(message, "neighbours_as_channels", {"x": (1, 1, 77)}) == "unchanged"


def vocoder():
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(size=(16, 16, 3)) / 7 for name in "uvw"}
    weights |= {"three": 3.0, "gate": rng.normal(size=(1, 16, 1)), "row": rng.normal(size=(16, 1))}
    body = """up = ConvTranspose<strides = [2]>(x, u) a = LeakyRelu(up)
        b = Conv<pads = [1, 1]>(a, v) c = Add(b, up) d = Div(c, three)
        e = LeakyRelu<alpha = 0.3>(d) f = Conv(e, w) g = Mul(f, gate) y = Add(g, row)"""
    return program({"x": ("N", 16, "W")}, body, weights, outputs="y, c")


def test_ops_between_convolutions_stay_images(check, tmp_path):
    shapes = [{"x": shape} for shape in ((1, 16, 1), (0, 16, 4), (3, 16, 9))]
    assert check(vocoder(), "convolution_as_2d squeeze_moved_down", *shapes) == "changed"
    assert (gl.load(tmp_path / "after.onnx").nodes["op"] == "Squeeze").sum() == 2


@pytest.mark.parametrize("rule", ["activation_as_convolution", "shortcut_as_convolution"])
def test_the_blocked_layout_is_kept(check, tmp_path, rule):
    pytest.importorskip("onnxruntime", minversion="1.32")  # 1.30 fails on the empty batch.
    rules = ("transposed_as_plain", "convolution_as_2d", "squeeze_moved_down")
    images = gl.run(gl.load(vocoder()), [*(Reformulate(rules=[r]) for r in rules), "simplify"])
    gl.save(images.model, tmp_path / "images.onnx")
    shapes = [{"x": shape} for shape in ((1, 16, 1), (0, 16, 4), (3, 16, 9))]
    assert check(onnx.load(tmp_path / "images.onnx"), rule, *shapes) == "changed"


def test_an_image_that_may_be_empty_passes_no_new_convolution(check):
    weights = {"w": np.ones((16, 16, 3, 3))}
    body = "a = LeakyRelu(x) y = Conv<pads = [2, 2, 2, 2]>(a, w)"
    message = program({"x": (1, 16, 4, "W")}, body, weights)
    assert check(message, "activation_as_convolution", {"x": (1, 16, 4, 0)}) == "unchanged"
    body = "c = Conv(x, w) t = Transpose<perm = [0, 1, 3, 2]>(z) y = Add(c, t)"
    message = program({"x": (1, 16, 3, 3), "z": (1, 16, "W", 4)}, body, weights)
    shapes = {"x": (1, 16, 3, 3), "z": (1, 16, 0, 4)}
    assert check(message, "shortcut_as_convolution", shapes) == "unchanged"


def test_a_constant_takes_the_rank_of_a_column(check):
    message = program({"x": ("N", 2000, 1)}, "a = Sub(c, x) y = Div(a, c)", {"c": [3.0]})
    assert check(message, "constant_of_full_rank", {"x": (2, 2000, 1)}) == "changed"


def layer(declared, body, shape=(128, 144), **options):
    rng = np.random.default_rng(0)
    weights = {"w": rng.normal(size=shape) / 11, "b": rng.normal(size=144)}
    return program({"x": declared}, body, weights, **options)


@pytest.mark.parametrize("outer", [("N",), ("N", "S"), (2, "S"), ("N", 1, "S"), (1, 1), (3,), (0,)])
@pytest.mark.parametrize("body", ["y = MatMul(x, w)", "h = MatMul(x, w) y = Add(h, b)"])
def test_a_product_is_a_convolution_for_any_number_of_rows(check, outer, body):
    choices = [{"N": n, "S": s} for n in (0, 1, 2) for s in (0, 1, 5)]
    shapes = [{"x": (*(each.get(size, size) for size in outer), 128)} for each in choices]
    assert check(layer((*outer, 128), body), "product_as_convolution", *shapes) == "changed"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("y = Gemm<transB = 1>(x, w, b)", "changed"),
        ("t = Transpose(w) y = MatMul(x, t)", "changed"),
        ("t = Transpose(w) h = MatMul(x, t) y = MatMul(h, w)", "changed"),
        ("y = Gemm<transB = 1, alpha = 2.0>(x, w, b)", "unchanged"),
        ("y = Gemm<transB = 1, beta = 2.0>(x, w, b)", "unchanged"),
        ("y = Gemm<transB = 1, transA = 1>(x, w)", "unchanged"),
        ("y = MatMul(w, x)", "unchanged"),
    ],
)
def test_only_a_plain_product_by_weights_is_a_convolution(check, body, status):
    message = layer((128, 128), body, (144, 128))
    assert check(message, "product_as_convolution", {"x": (128, 128)}) == status


@pytest.mark.parametrize("options", [{"dtype": "float16"}, {"opset": 13}, {"shape": (128, 150)}])
def test_a_product_that_would_gain_nothing_or_lose_its_empty_sizes_stays(check, options):
    message = layer(("N", "S", 128), "y = MatMul(x, w)", **options)
    assert check(message, "product_as_convolution", {"x": (2, 0, 128)}) == "unchanged"


@pytest.mark.parametrize("between", ["Identity(d)", "Transpose<perm = [1, 0, 2]>(d)"])
@pytest.mark.parametrize("domain", ["", "com.microsoft."])
def test_a_product_that_was_left_in_float_keeps_its_weights_unrounded(check, between, domain):
    body = f"""s = Constant<value = float {{0.03}}>() z = Constant<value = int8 {{0}}>()
        q = {domain}QuantizeLinear(x, s, z) d = {domain}DequantizeLinear(q, s, z)
        a = {between} h = MatMul(a, w)
        r = {domain}QuantizeLinear(h, s, z) y = {domain}DequantizeLinear(r, s, z)"""
    message = layer(("N", "S", 128), body)
    message.opset_import.add(domain="com.microsoft", version=1)
    assert check(message, "product_as_convolution", {"x": (2, 3, 128)}) == "unchanged"


@pytest.mark.parametrize(
    ("body", "count"),
    [
        (
            " ".join(
                f"{y} = MatMul({x}, w)" for x, y in zip("xabcdefgh", "abcdefghy", strict=True)
            ),
            9,
        ),
        ("h = MatMul(x, w) y = Gemm<transB = 1>(h, w)", 2),
        ("h = MatMul(x, w) i = ArgMax<axis = 1>(x) g = Gather(w, i) y = Add(g, h)", 1),
    ],
)
def test_shared_weights_are_stored_once_for_all_convolutions(check, tmp_path, body, count):
    weights = np.random.default_rng(0).normal(size=(768, 768)) / 28
    message = program({"x": ("N", 768)}, body, {"w": weights})
    assert check(message, "product_as_convolution", {"x": (2, 768)}) == "changed"
    saved = onnx.load(tmp_path / "after.onnx")
    assert [node.op_type for node in saved.graph.node].count("Conv") == count
    assert saved.ByteSize() < 1.01 * message.ByteSize()
    assert gl.costs(gl.load(saved), {"N": 2})["parameters"].sum() == weights.size


def test_a_product_costs_the_same_as_a_convolution():
    model = gl.load(layer(("N", "S", 128), "y = MatMul(x, w)"))
    result = gl.run(model, [Reformulate(rules=["product_as_convolution"]), "simplify"]).model
    table = gl.costs(result, {"N": 2, "S": 3})
    assert table.loc[result.nodes["op"] == "Conv", "flops"].tolist() == [2 * 6 * 128 * 144]


def encoder(last, steps="S", opset=18, dtype="float32", attention=None, outputs="y"):
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(size=(8, 8)) / 3 for name in ("wq", "wk", "wv", "wo")}
    weights |= {"heads": [0, 0, 2, 4], "joined": [0, 0, 8], "scale": rng.normal(size=8)}
    weights |= {"first": 0, "third": 2, "last": [-1], "one": [1], "end": [2**62], "two": [2]}
    split = " ".join(
        f"{n}1 = MatMul(x, w{n}) {n}2 = Reshape({n}1, heads) "
        f"{n} = Transpose<perm = [0, 2, 1, 3]>({n}2)"
        for n in "qkv"
    )
    attention = attention or (
        "kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) m = Add(s, mask) "
        "p = Softmax(m) a = MatMul(p, v)"
    )
    body = f"""{split} {attention} t = Transpose<perm = [0, 2, 1, 3]>(a) r = Reshape(t, joined)
        o = MatMul(r, wo) sum = Add(o, x) n = LayerNormalization(sum, scale)
        g = Sigmoid(n) h = Mul(n, g) {last}"""
    inputs = {"x": ("N", steps, 8), "mask": (1, 1, steps, steps)}
    return program(inputs, body, weights, opset, dtype, outputs)


def sizes(*pairs):
    return [{"x": (n, s, 8), "mask": (1, 1, s, s)} for n, s in pairs]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("last", "lengths"),
    [
        ("y = Gather<axis = 1>(h, first)", (1, 5)),
        ("y = Gather<axis = -2>(h, last)", (1, 5)),
        ("y = Gather<axis = 1>(h, third)", (3, 5)),
        ("y = Slice(h, last, end, one)", (1, 5)),
        ("y = Slice(h, one, end, one, two)", (2, 6)),
    ],
)
def test_rows_are_taken_first(check, last, lengths, dtype):
    both = sizes((2, lengths[0]), (1, lengths[1]))
    is_an_end = lengths[0] == 1  # For other rows, the mask's open size might broadcast.
    assert (check(encoder(last, dtype=dtype), "rows_taken_first", *both) == "changed") == is_an_end
    assert check(encoder(last, 5, dtype=dtype), "rows_taken_first", *sizes((2, 5))) == "changed"


@pytest.mark.parametrize("attention", [None, "a = Attention(q, k, v, mask)"])
def test_rows_reach_the_queries(check, attention):
    message = encoder("y = Gather<axis = 1>(h, first)", 50, opset=23, attention=attention)
    assert check(message, "rows_taken_first", *sizes((2, 50))) == "changed"
    trace = gl.run(gl.load(message), "reformulate")
    before, after = (gl.costs(m, {"N": 1}).attrs["flops"] for m in (trace[0].model, trace.model))
    assert after < 0.2 * before


def test_rows_stop_at_a_causal_attention(check):
    attention = "a = Attention<is_causal = 1>(q, k, v)"
    message = encoder("y = Gather<axis = 1>(h, third)", opset=23, attention=attention)
    assert check(message, "rows_taken_first", *sizes((2, 5))) == "changed"


@pytest.mark.parametrize(
    ("last", "outputs"),
    [
        ("y = Gather<axis = 2>(h, first)", "y"),  # The norm needs the whole row.
        ("z = Softmax<axis = 1>(h) y = Gather<axis = 1>(z, first)", "y"),
        ("y = Gather<axis = 1>(h, first) z = Neg(n)", "y, z"),
        ("y = Gather<axis = 1>(h, first)", "y, sum"),
    ],
)
def test_rows_that_others_need_are_computed(check, last, outputs):
    assert check(encoder(last, outputs=outputs), "rows_taken_first", *sizes((2, 5))) == "unchanged"


def test_an_open_size_may_be_broadcast(check):
    weights = {"w": np.eye(4), "third": 2}
    body = "a = MatMul(x, w) b = Add(a, z) y = Gather(b, third)"
    message = program({"x": ("A", 4), "z": ("B", 4)}, body, weights)
    assert check(message, "rows_taken_first", {"x": (1, 4), "z": (5, 4)}) == "unchanged"


@pytest.mark.parametrize("attention", [None, "a = Attention(q, k, v, mask)"])
def test_heads_run_one_by_one(check, attention):
    message = encoder("y = Neg(h)", opset=23, attention=attention)
    assert check(message, "head_by_head", *sizes((1, 1), (3, 6))) == "changed"
