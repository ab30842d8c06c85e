"""What each pass of `simplify` does, and what it says when it holds back."""

import numpy as np
import onnx
import pytest

import graphlab as gl
from tests import formats_alike as alike
from tests import graphs
from tests.backends.onnx import models as onnx_models
from tests.backends.tflite import models as tflite_models
from tests.formats_alike import X
from tests.notes import notes


def simplified(text, folder, pipeline="simplify", **weights):
    trace, saved = onnx_models.optimize(onnx_models.parse(text, **weights), pipeline, folder)
    return trace, onnx_models.ops(saved)


def held_by(trace, name):
    return set(trace.why(name).query("action == 'kept'")["reason"]) - {"reachable"}


@pytest.mark.parametrize("in_body", [False, True])
@pytest.mark.parametrize("format", alike.FORMATS)
def test_constants_fold_in_every_format_and_in_bodies(format, in_body, tmp_path):
    model = alike.build(format, "a = Neg(half); b = Add(a, a); y = Mul(x, b)", in_body=in_body)
    trace = gl.run(model, "fold_constants")
    assert trace.model.constant(alike.node(model, "b")).tolist() == [-1, -1]
    np.testing.assert_allclose(alike.run(trace.model, tmp_path), -X)


def test_each_output_of_a_folded_node_becomes_a_constant(tmp_path):
    text = """g (float[1] x) => (float[1] y) <float[2] w = {3, 4}>
        { a, b = Split<num_outputs=2>(w) m = Mul(x, a) y = Sub(m, b) }"""
    trace, ops = simplified(text, tmp_path, "fold_constants")
    assert ops == ["Mul", "Sub"]
    assert alike.run(trace.model, tmp_path, np.float32([2])).tolist() == [2]


def test_a_constant_in_a_loop_frame_folds_and_stays_in_it(tmp_path):
    tf = pytest.importorskip("tensorflow")
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x, outer = tf.compat.v1.placeholder(tf.float32, [2], "x"), tf.constant(3.0)
            _, y = tf.while_loop(lambda i, _: i < 2, lambda i, v: (i + 1, v * (outer - 1)), [0, x])
            tf.identity(y, "y")
    finally:
        tf.compat.v1.enable_control_flow_v2()
    trace = gl.run(gl.load(graph, fetch="y"), "fold_constants")
    assert graphs.lines(trace.model)["while/sub"].startswith("Const(^")
    assert len(gl.analysis.new_control_edges(trace))
    np.testing.assert_allclose(alike.run(gl.run(trace, "simplify").model, tmp_path), X * 4)


@pytest.mark.parametrize(
    ("line", "guard"),
    [
        ("y = RandomUniform(n, T='int32')", "not_pure"),
        ("y = StatelessRandomUniform(n, n, T='int32', Tseed='int32')", "not_pure"),
        ("y = Unheard(c)", "not_pure"),
        ("y = CheckNumerics(c)", "not_pure"),
        ("y = FakeQuantWithMinMaxArgs(c)", "dequantizes"),
        ("s = AsString(c); y = StringLength(s)", None),
    ],
)
def test_what_acts_or_is_no_number_is_never_evaluated(line, guard):
    pytest.importorskip("tensorflow")
    model = graphs.model(f"c = Const(); n = Const(value=[2, 2]); {line}", fetch="y")
    trace = gl.run(model, "fold_constants")
    assert trace[1].status == "unchanged"
    assert trace.decisions["reason"].tolist() == [guard or "no_numbers"]


def test_a_terabyte_of_zeros_is_kept(tmp_path):
    text = """g (float x) => (float y) <int64[2] s = {1000000, 250000}>
        { z = ConstantOfShape(s) t = ReduceSum<keepdims=0>(z) y = Add(x, t) }"""
    trace, ops = simplified(text, tmp_path, "fold_constants(max_growth=None),simplify")
    assert (ops, held_by(trace, "z")) == (["Add", "ConstantOfShape", "ReduceSum"], {"too_large"})


def test_growth_is_limited_over_all_steps_and_the_smallest_go_first(tmp_path):
    text = """g (float[1] x) => (float[100] a, float[200] b, float[300] c)
        <int64[1] i = {100}, int64[1] j = {200}, int64[1] k = {300}>
        { p = ConstantOfShape(i) q = ConstantOfShape(j) r = ConstantOfShape(k)
          a = Max(x, p) b = Max(x, q) c = Max(x, r) }"""
    twice = "fold_constants(max_growth=1300),fold_constants(max_growth=1300)"
    trace, ops = simplified(text, tmp_path, twice)
    assert (ops.count("ConstantOfShape"), held_by(trace, "r")) == (1, {"grows_model"})


def test_what_the_runtime_cannot_compute_costs_no_other_fold(tmp_path):
    text = """g (float[1] x) => (float[1] y)
        <float[2] w = {1, 2}, int64[1] i = {7}, float[1] v = {1}>
        { bad = Gather(w, i) good = Neg(v) y = Sum(x, bad, good) }"""
    trace, ops = simplified(text, tmp_path, "fold_constants")
    assert (ops, held_by(trace, "bad")) == (["Gather", "Sum"], {"not_evaluated"})
    assert notes(trace.warnings[0])["not_evaluated"].facts["name"] == "bad"


@pytest.mark.parametrize("cast", ["c = Cast<to=1>(w)", "t = Transpose(w) c = Cast<to=1>(t)"])
def test_half_precision_weights_are_not_widened(cast, tmp_path):
    text = f"g (float[100] x) => (float[100] y) {{ {cast} y = Add(x, c) }}"
    trace, ops = simplified(text, tmp_path, w=np.arange(100, dtype=np.float16))
    assert (ops, held_by(trace, "c")) == (["Add", "Cast"], {"dequantizes"})


def test_a_branch_on_a_rank_is_decided(tmp_path):
    text = """g (float[N,3] x) => (float[N,3] y) <int64 two = {2}> {
        s = Shape(x) r = Size(s) c = Equal(r, two)
        y = If(c) <then_branch = t () => (float[N,3] a) { a = Neg(x) },
                   else_branch = e () => (float[N,3] b) { b = Abs(x) }> }"""
    assert simplified(text, tmp_path)[1] == ["Neg"]


def test_a_dynamic_size_stays_dynamic_and_says_so(tmp_path):
    trace, ops = simplified("g (float[N,3] x) => (int64[2] y) { y = Shape(x) }", tmp_path)
    assert (ops, "dynamic_size" in held_by(trace, "y")) == (["Shape"], True)
    assert "Shape" not in set(gl.run(trace, "set_shapes({'x': [5, 3]}),simplify").model.nodes["op"])


def test_a_rank_is_settled_by_what_the_next_op_takes(tmp_path):
    text = """g (float[1,2,N] x) => (int64 y, float[1,1] z)
        <int64[1] last = {2}, int64[1] one = {1}, float[2,1] w = {1, 2}>
        { s = Shape(x) n = Gather(s, last) c = Equal(n, one)
        v = If(c) <then_branch = t () => (float[1,2] a) { a = Squeeze(x, last) },
                   else_branch = e () => (float[1,2,N] b) { b = Identity(x) }>
        z = Gemm(v, w) r = Shape(v) y = Size(r) }"""
    trace = gl.run(gl.load(onnx_models.parse(text)), "simplify")
    assert trace.model.constant("y") == 2
    assert "If" in set(trace.model.nodes["op"])  # A run of another size must still fail.


@pytest.mark.parametrize(
    ("text", "name", "guard"),
    [
        ("c = Conv(x, k) n = Neg(c) y = BatchNormalization(n, v, v, v, v)", "y", "no_layer"),
        ("c = Conv(x, k) b = BatchNormalization(c, v, v, v, v) y = Add(b, c)", "b", "shared"),
        ("c = Conv(x, x) y = BatchNormalization(c, v, v, v, v)", "y", "not_constant"),
        ("c = Conv(x, k) y = Mul(c, row)", "y", "not_by_channel"),
        ("c = Conv(x, k) y = Div(c, zero)", "y", "not_finite"),
    ],
)
def test_a_batch_norm_that_stays_says_why(text, name, guard):
    weights = {"k": np.ones((1, 1, 1, 1), "f"), "v": np.ones(1, "f"), "row": np.float32([2, 3])}
    proto = onnx_models.parse(
        f"g (float[1,1,2,2] x) => (y) {{ {text} }}", zero=np.zeros((), "f"), **weights
    )
    trace = gl.run(gl.load(proto), "fold_batch_norms")
    assert (trace[1].status, held_by(trace, name)) == ("unchanged", {guard})


@pytest.mark.parametrize("quantized", [False, True])
def test_a_tflite_layer_takes_a_scale_unless_it_is_quantized(quantized, tmp_path):
    file, schema = tflite_models.File(), tflite_models.schema
    main, dtype = file.main, "int8" if quantized else "float32"
    fields = (
        {"quantization": schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])}
        if quantized
        else {}
    )
    x, kernel = (
        main.input("x", (1, 2), dtype, **fields),
        main.weight("w", [[1, 2], [3, 4]], dtype, **fields),
    )
    h, y = (main.tensor(name, (1, 2), dtype, **fields) for name in "hy")
    main.op("FULLY_CONNECTED", [x, kernel, -1], h, schema.FullyConnectedOptionsT())
    main.returns(main.op("MUL", [h, main.weight("s", [2, 3], dtype, **fields)], y))
    result = gl.run(gl.load(file.bytes()), "simplify").model
    assert len(result.nodes.query("kind == 'op'")) == (2 if quantized else 1)
    assert alike.run(result, tmp_path, np.ones((1, 2), dtype)).tolist() == [[6, 21]]


@pytest.mark.parametrize("shape", [[4], [None, 3]])
@pytest.mark.parametrize("keep", [1.0, 0.5])
def test_dropout_goes_if_its_rate_is_known_to_be_zero(shape, keep):
    v1 = pytest.importorskip("tensorflow").compat.v1
    with v1.Graph().as_default() as graph:
        x, k = v1.placeholder("float32", shape, "x"), v1.placeholder("float32", [], "k")
        old = x / k * v1.floor(k + v1.random_uniform(v1.shape(x)))
        v1.add(v1.nn.dropout(x, rate=1 - k), old, "y")
    steps = [gl.passes.SetConstants({"k": keep}), "inference,simplify"]
    ops = gl.run(gl.load(graph, fetch="y"), steps).model.nodes["op"].tolist()
    assert ops.count("RandomUniform") == (0 if keep == 1 else 2)


def test_a_snapshot_of_a_variable_is_not_turned_into_an_alias():
    text = "v = VariableV2(shape=(2,)); r = Identity(v); one = Const(); y = Mul(r, one)"
    trace = gl.run(graphs.model(text, fetch="y"), "simplify_arithmetic")
    assert held_by(trace, "y") == {"receives_ref"}


def test_a_cast_that_wraps_round_stays(tmp_path):
    text = "g (int64[1] x) => (int64[1] y) { a = Cast<to=6>(x) y = Cast<to=7>(a) }"
    assert simplified(text, tmp_path)[1] == ["Cast", "Cast"]


def test_the_sample_goes_from_checkpoint_to_folded_graph():
    pytest.importorskip("tensorflow")
    model = gl.datasets.load("conv_checkpoint", fetch="probabilities")
    frozen = gl.run(model, "set_constants({training: false}),inference").model
    trace = gl.run(frozen, "simplify")
    assert not trace.model.nodes["op"].str.contains("BatchNorm|Shape$").any()
    assert set(gl.verify(trace)["verdict"]) == {"equal"}


def test_an_attribute_that_the_call_gives_is_not_taken_at_its_default(tmp_path):
    proto = onnx_models.parse(
        """g (float[2] x) => (float[2] y) { a = local.f<k=0.5>(x) y = local.f<k=0.25>(a) }
        FUNCTION f<k>(p) => (q) { c = Constant<value=float[2] {-1, -2}>()
            leak = LeakyRelu<alpha: float=@k>(c) given = Constant<value_float: float=@k>()
            n = Neg(given) q = Sum(p, leak, n) }"""
    )
    scalar = onnx.helper.make_tensor_value_info("given", onnx.TensorProto.FLOAT, [])
    proto.functions[0].value_info.extend([onnx_models.floats("leak"), scalar])
    trace, saved = onnx_models.optimize(proto, "fold_constants", tmp_path)
    onnx_models.assert_same(proto, saved, {"x": X})
    assert held_by(trace, "leak") == {"left_to_call"}


def test_half_precision_weights_are_not_scaled_to_nothing(tmp_path):
    text = "g (float16[1,1] x) => (float16[1,1] y) { p = MatMul(x, w) y = Mul(p, s) }"
    trace, ops = simplified(text, tmp_path, w=np.float16([[1e-3]]), s=np.float16(1e-3))
    assert (ops, "underflows" in held_by(trace, "y")) == (["MatMul", "Mul"], True)


@pytest.mark.parametrize(
    "last", ["Mul(p, two)", "BatchNormalization(p, pair, pair, pair, three)"], ids=["empty", "odd"]
)
def test_a_layer_with_empty_or_mismatched_weights_is_left_alone(last):
    text = f"""g (float[2,2] x) => (y) <float two = {{2}}, float[2] pair = {{1, 2}},
        float[3] three = {{1, 2, 3}}> {{ p = MatMul(x, w) y = {last} }}"""
    model = gl.load(onnx_models.parse(text, w=np.ones((2, 0), "f")))
    assert gl.run(model, "fold_batch_norms")[1].status == "unchanged"


def test_a_batch_norm_without_a_scale_takes_none():
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        x, v = tf.compat.v1.placeholder("float32", [1, 1, 1, 2]), tf.constant([1.0, 2.0])
        inputs = [x, v, v, v, v]
        attributes = {
            "T": tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum),
            "variance_epsilon": tf.compat.v1.AttrValue(f=0.5),
            "scale_after_normalization": tf.compat.v1.AttrValue(b=False),
        }
        tf.multiply(tf.identity(x, "norm"), v, "y")
    graph_def = graph.as_graph_def()
    norm = next(node for node in graph_def.node if node.name == "norm")
    op, names = "BatchNormWithGlobalNormalization", [tensor.op.name for tensor in inputs]
    norm.CopyFrom(tf.compat.v1.NodeDef(name="norm", op=op, input=names, attr=attributes))
    assert gl.run(gl.load(graph_def, fetch="y"), "fold_batch_norms")[1].status == "unchanged"


def test_a_complex_transpose_does_not_become_an_adjoint():
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("complex64", [2, 2])
        tf.raw_ops.BatchMatMulV2(x=tf.transpose(x, [1, 0]), y=x, name="y")
    assert gl.run(gl.load(graph, fetch="y"), "simplify_arithmetic")[1].status == "unchanged"


@pytest.mark.parametrize("side", [1000, 1_000_000])
def test_a_constant_that_the_file_abbreviates_is_not_spelled_out(side, tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [1, None])
        first, second = (tf.constant(n, shape=[2, 2], name=f"c{n}") for n in (3.0, 4.0))
        tf.add(tf.matmul(x, first) * 2, -second, "y")
    graph_def = graph.as_graph_def()
    for node in graph_def.node:
        for dim in node.attr["value"].tensor.tensor_shape.dim if node.op == "Const" else ():
            dim.size = side
    trace = gl.run(gl.load(graph_def, fetch="y"), "simplify")
    assert gl.save(trace.model, tmp_path / "m.pb").stat().st_size < 1000


def test_a_fold_that_fails_uses_none_of_the_allowed_growth(tmp_path):
    text = """g (float[1] x) => (float[100] y) <float[2] w = {1, 2}, int64[1] i = {7},
        int64[1] n = {100}, float[1] v = {1}>
        { a = Gather(w, i) bad = Expand(a, n) good = Neg(v) y = Sum(x, bad, good) }"""
    trace, ops = simplified(text, tmp_path, "fold_constants")
    assert (ops, trace.model.growth) == (["Expand", "Gather", "Sum"], 0)


@pytest.mark.parametrize(
    "line",
    [
        "t = MaxPool<kernel_shape=[1], strides=[2], ceil_mode=1>(x)",
        't = MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">(x)',
        't = ConvTranspose<strides=[2], output_padding=[1], auto_pad="SAME_UPPER">(x, kernel)',
        "t = ConvTranspose<strides=[1], output_shape=[9]>(x, kernel)",
        "t = Resize(x, , scales)",
        "t = Slice(x, last, end, last, last)",
        "t = Range(start, stop, step)",
    ],
)
def test_a_size_that_onnx_infers_otherwise_than_its_runtime_is_not_folded(line, tmp_path):
    proto = onnx_models.parse(
        f"""g (float[1,1,10] x) => (int64[R] y) <float[3] scales = {{1, 1, 0.7}},
        int64[1] last = {{-1}}, int64[1] end = {{{2**63 - 1}}}, float[1,1,3] kernel = {{1, 1, 1}},
        float start = {{-0.2}}, float stop = {{1}}, float step = {{0.2}}>
        {{ {line} y = Shape(t) }}"""
    )
    _, saved = onnx_models.optimize(proto, "fold_shapes", tmp_path, check=False)
    onnx_models.assert_same(proto, saved, {"x": np.ones((1, 1, 10), "f")})


def test_no_size_is_worked_out_from_one_that_may_be_zero(tmp_path):
    proto = onnx_models.parse(
        """g (float[3,N] x, int64[1] rows) => (float[R,C] y) {
        n = Shape<start=1>(x) target = Concat<axis=0>(rows, n) y = Reshape(x, target) }"""
    )
    _, saved = onnx_models.optimize(proto, "simplify", tmp_path)
    onnx_models.assert_same(proto, saved, {"x": np.ones((3, 0), "f"), "rows": [5]})


def test_flattening_all_but_the_batch_needs_no_shape(tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [None, 2, 3], "x")
        tf.reshape(x, [tf.shape(x)[0], -1], "y")
    result = gl.run(gl.load(graph, fetch="y"), "simplify").model
    assert sorted(result.nodes["op"]) == ["Const", "Placeholder", "Reshape"]
    assert alike.run(result, tmp_path, np.ones((0, 2, 3), "f")).shape == (0, 6)


def test_slices_of_three_axes_become_one(tmp_path):
    text = """g (float[4,4,4] x) => (float[1,1,1] y) <int64[1] i = {0}, int64[1] j = {1},
        int64[1] k = {2}> { a = Slice(x, j, k, i) b = Slice(a, j, k, k) y = Slice(b, j, k, j) }"""
    trace, ops = simplified(text, tmp_path)
    assert ops == ["Slice"]
    assert alike.run(trace.model, tmp_path, np.arange(64, dtype="f").reshape(4, 4, 4)) == 21


def test_a_range_up_to_a_vector_of_one_still_loads(tmp_path):
    text = """g (int64[3] x) => (int64[3] y) <int64 zero = {0}, int64 one = {1}>
        { n = Shape(x) r = Range(zero, n, one) y = Add(x, r) }"""
    trace, ops = simplified(text, tmp_path)
    assert (ops, trace.model.constant("r").tolist()) == (["Add"], [0, 1, 2])


def test_a_branch_that_cannot_run_at_these_sizes_does_not_stop_the_model_from_loading(tmp_path):
    proto = onnx_models.parse(
        """g (float[3] x, bool c) => (float[N] y) <int64[1] one = {1}> {
        y = If(c) <then_branch = t () => (float[N] a) { a = Neg(x) },
            else_branch = e () => (float[N] b) { s = Shape(x) more = Add(s, one)
                z = ConstantOfShape(more) b = Add(x, z) }> }"""
    )
    trace, saved = onnx_models.optimize(proto, "simplify", tmp_path)
    onnx_models.assert_same(proto, saved, {"x": np.ones(3, "f"), "c": True})
    assert "branch_fails" in held_by(trace, "s")


@pytest.mark.parametrize(("shape", "folds"), [([3], True), ([1, 1, 3], True), ([5, 1], False)])
def test_a_batch_norm_folds_into_a_one_dimensional_convolution(shape, folds, tmp_path):
    tf = pytest.importorskip("tensorflow")
    random = np.random.default_rng(0)
    kernel, bias, x = (random.random(size, "f") for size in ((2, 2, 3), 3, (2, 5, 2)))
    with tf.Graph().as_default() as graph:
        conv = tf.nn.conv1d(
            tf.compat.v1.placeholder("float32", [None, 5, 2], "x"), kernel, 1, "SAME"
        )
        norm = tf.nn.batch_normalization(
            tf.nn.bias_add(conv, bias), *random.random((4, *shape), "f"), 0.1
        )
        tf.identity(norm, "y")
    model = gl.load(graph, fetch="y")
    result = gl.run(model, "simplify").model
    assert {"Mul", "AddV2"}.isdisjoint(result.nodes["op"]) == folds
    expected = alike.run(model, tmp_path, x)
    np.testing.assert_allclose(alike.run(result, tmp_path, x), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("columns", "ops"), [(3, ["NEG"]), (1, ["RESHAPE", "NEG"])])
def test_a_reshape_that_can_only_keep_a_dynamic_size_goes(columns, ops):
    file = tflite_models.File()
    main, fields = file.main, {"shapeSignature": [-1, columns]}
    x = main.input("x", (1, 3), shapeSignature=[-1, 3])
    h, y = (main.tensor(name, (3 // columns, columns), **fields) for name in "hy")
    main.op("RESHAPE", [x, main.weight("target", [-1, columns], "int32")], h)
    main.returns(main.op("NEG", [h], y))
    assert tflite_models.op_types(gl.run(gl.load(file.bytes()), "simplify").model) == ops


@pytest.mark.parametrize(
    "doubled_unless_flag",
    [
        """v = If(flag) <then_branch = t () => (a) { a = Neg(x) },
            else_branch = e () => (b) { b = Concat<axis=0>(x, x) }>""",
        """go = Not(flag) v = Loop(one, go, x) <body = b (int64 i, bool c, float[?] p) => (d, q) {
            d = Identity(c) q = Concat<axis=0>(p, p) }>""",
    ],
    ids=["branch", "loop"],
)
def test_a_declared_shape_that_a_body_contradicts_is_not_folded(doubled_unless_flag, tmp_path):
    head = "g (float[2] x, bool flag) => (int64[1] y) <int64 one = {1}>"
    proto = onnx_models.parse(f"{head} {{ {doubled_unless_flag} y = Shape(v) }}")
    proto.graph.value_info.append(onnx_models.floats("v"))
    _, saved = onnx_models.optimize(proto, "simplify", tmp_path)
    for flag, size in ((True, 2), (False, 4)):
        assert onnx_models.run(onnx_models.session(saved), x=X, flag=flag)["y"].tolist() == [size]
