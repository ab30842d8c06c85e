import sys

import pandas as pd
import pytest

import graphlab as gl
from tests import corpus, formats_alike, graphs
from tests.backends.onnx import models as onnx_models
from tests.benchmarks import shapes_corpus

FLATTEN = """g (float[N,6,4] x) => (float[N,24] y) <int64[1] zero = {0}, int64[1] rest = {-1}> {
    s = Shape(x) n = Gather(s, zero) t = Concat<axis=0>(n, rest) r = Reshape(x, t) y = Relu(r) }"""


def shapes_of(model, **options):
    table = gl.tensors(model, **options)
    return dict(zip(table["name"], table["shape"], strict=True))


def test_symbols_follow_shape_arithmetic():
    table = gl.tensors(gl.load(onnx_models.parse(FLATTEN))).set_index("name")
    assert table.loc["r", ["dtype", "shape", "basis"]].tolist() == [
        "float32",
        ("N", 24),
        "inferred",
    ]
    assert table.loc["r", "bytes"] is pd.NA
    assert table.loc["x", "basis"] == "declared"


def test_given_shapes_give_bytes():
    table = gl.tensors(gl.load(onnx_models.parse(FLATTEN)), shapes={"x": (8, 6, 4)})
    assert table.set_index("name").loc["r", ["shape", "bytes"]].tolist() == [(8, 24), 768]


@pytest.mark.parametrize("format", formats_alike.FORMATS)
def test_bodies_are_included(format):
    table = gl.tensors(formats_alike.build(format, "a = Neg(x); y = Abs(a)", in_body=True))
    [inner] = table.query("name == 'a'").itertuples()
    assert (inner.function != "", inner.dtype, inner.shape, inner.bytes) == (
        True,
        "float32",
        (2,),
        8,
    )


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ({"z": (1, 6, 4)}, "no input.*'x'"),
        ({"x": (1, 6)}, "rank 3"),
        ({"x": (1, 6, 5)}, "fixes 'x'"),
        ({"x": (-1, 6, 4)}, "list of sizes"),
        ({"x": "1,6,4"}, "list of sizes"),
        ((1, 6, 4), "takes a dict"),
    ],
)
def test_wrong_shapes_get_a_message(shapes, complaint):
    with pytest.raises(gl.UsageError, match=complaint):
        gl.tensors(gl.load(onnx_models.parse(FLATTEN)), shapes=shapes)


def test_a_size_that_depends_on_the_data_is_only_known_by_a_run():
    text = "g (float[4] x) => (int64[1,?] y) { n = NonZero(x) y = Neg(n) }"
    model = gl.load(onnx_models.parse(text))
    assert shapes_of(model)["n"] == (1, None)
    measured = gl.tensors(model, inputs={"x": [0, 1, 2, 0]}).set_index("name")
    assert measured.loc["n", ["shape", "basis"]].tolist() == [(1, 2), "measured"]


def test_a_loop_variable_that_grows_is_left_open():
    text = """g (float[1,3] x, int64 n) => (float[?,3] y) <bool go = {1}> {
        z = Loop(n, go, x) <body = b (int64 i, bool c, float[1,3] v) => (bool d, float[2,3] w) {
            d = Identity(c) w = Concat<axis=0>(v, x) }> y = Neg(z) }"""
    found = shapes_of(gl.load(onnx_models.parse(text)))
    assert found["v"] == found["w"] == found["z"] == (None, 3)


def test_tensorflow_shapes_pass_through_calls_and_loops():
    tf = pytest.importorskip("tensorflow")
    inner = tf.function(lambda v: tf.concat([v, v], 1, name="wide"), autograph=False)

    def outer(x):
        _, v = tf.while_loop(lambda i, _: i < 2, lambda i, v: (i + 1, -v), [0, inner(x)])
        return tf.transpose(v, name="turned")

    function = tf.function(outer, autograph=False)
    model = gl.load(function.get_concrete_function(tf.TensorSpec([None, 3], name="x")))
    found = shapes_of(model, shapes={"x": (5, 3)})
    assert (found["wide"], found["turned"]) == ((5, 6), (6, 5))


def test_without_tensorflow_it_follows_the_ops_that_it_knows_and_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.warns(UserWarning, match="'tensorflow' extra"):
        table = gl.tensors(graphs.model("x = Placeholder(shape=(2, 3)); y = Neg(x)"))
    assert table[["shape", "basis"]].values.tolist() == [[(2, 3), "declared"], [(2, 3), "inferred"]]


def test_a_cut_gets_the_inferred_type():
    pytest.importorskip("tensorflow")
    text = "x = Placeholder(shape=(None, 3)); a = Neg(x); y = Abs(a)"
    cropped = gl.run(graphs.model(text, feed="a", fetch="y"), "remove_unused_ops").model
    assert cropped.attributes("a")["shape"] == (None, 3)


@pytest.mark.parametrize(
    "sample", ["frozen_dropout", "keras_classifier", "tflite_classifier", "onnx_branches"]
)
def test_set_shapes_fixes_the_sizes_in_the_saved_model(sample, tmp_path):
    model = gl.datasets.load(sample)
    feeds = gl.tensors(model).merge(model.roots.query("role == 'feed'")[["id"]])
    [first] = feeds[feeds["shape"].map(bool)].head(1).itertuples()
    shape = (5, *first.shape[1:])
    trace = gl.run(model, gl.passes.SetShapes({first.name: shape}))
    assert gl.run(model, trace.pipeline)[1].status == "changed"
    assert gl.run(trace, trace.pipeline)[2].status == "unchanged"
    saved = gl.load(gl.save(trace.model, tmp_path / f"m{model.source.suffix}"))
    assert (
        gl.tensors(saved).query("name == @first.name and function == ''")["shape"].item() == shape
    )
    assert gl.verify(trace)["verdict"].tolist() == ["equal"]


def test_a_function_takes_attributes_from_its_call():
    text = """g (float[2,3] x) => (y) { y = local.Turn<order=[1,0]>(x) }
        FUNCTION Turn<order>(a) => (b) { b = Transpose<perm: ints = @order>(a) }"""
    assert shapes_of(gl.load(onnx_models.parse(text)))["y"] == (3, 2)


@pytest.mark.parametrize(
    "name", ["graphdef/frozen-kws-ds-cnn.pb", "onnx/basic-pitch.onnx", "tflite/keyword-svdf.tflite"]
)
def test_inference_agrees_with_a_real_run_of_a_public_model(name):
    result = shapes_corpus.compare(gl.load(corpus.path(name)))
    assert (result.contradicted, result.known) == ([], result.tensors)
    assert result.compared > result.tensors / 2


def test_sizes_pass_through_a_tensor_array_and_a_broadcast_gradient():
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [None, 3], "x")
        for name, grows in (("fixed", False), ("growing", True)):
            array = tf.raw_ops.TensorArrayV3(size=tf.shape(x)[0], dtype=x.dtype, dynamic_size=grows)
            tf.range(tf.raw_ops.TensorArraySizeV3(handle=array[0], flow_in=array[1]), name=name)
        tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(x), s1=[3], name="axes")
    found = shapes_of(gl.load(graph, fetch=["fixed", "growing", "axes"]), shapes={"x": (5, 3)})
    assert [found[name] for name in ("fixed", "growing", "axes")] == [(5,), (None,), (0,)]
    assert found["axes:1"] == (1,)


@pytest.mark.parametrize(("pushes", "popped"), [(1, (5, 3)), (2, None)])
def test_a_read_has_the_shape_of_the_write_where_all_are_alike(pushes, popped):
    tf = pytest.importorskip("tensorflow")
    raw = tf.raw_ops
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [None, 3], "x")
        stack = raw.StackV2(max_size=2, elem_type=x.dtype)
        with tf.control_dependencies(
            [raw.StackPushV2(handle=stack, elem=v) for v in (x, x[0])[:pushes]]
        ):
            raw.StackPopV2(handle=stack, elem_type=x.dtype, name="popped")
        array, flow = raw.TensorArrayV3(size=5, dtype=x.dtype, identical_element_shapes=pushes == 1)
        flow = raw.TensorArrayWriteV3(handle=array, index=0, value=x, flow_in=flow)
        raw.TensorArrayReadV3(handle=array, index=0, flow_in=flow, dtype=x.dtype, name="read")
    found = shapes_of(gl.load(graph, fetch=["popped", "read"]), shapes={"x": (5, 3)})
    assert (found["popped"], found["read"]) == (popped, popped)


def test_like_ops_share_an_answer_only_if_their_inputs_are_alike():
    model = graphs.model(
        """
        x = Placeholder(shape=(600, 2)); y = Placeholder(shape=(600, 4))
        nx = Neg(x); ny = Neg(y); again = Neg(x)
        three = Const(value=[3, -1]); four = Const(value=[4, -1])
        a = Reshape(nx, three); b = Reshape(nx, four); c = Reshape(ny, four)
        d = Reshape(again, three); size = Shape(b); e = Reshape(a, size)
        """
    )
    shapes = shapes_of(model)
    assert [shapes[name] for name in "abcde"] == [(3, 400), (4, 300), (4, 600), (3, 400), (4, 300)]


def test_an_op_with_many_outputs_is_decoded_once(monkeypatch):
    inputs = ", ".join(["x"] * 50)
    model = graphs.model(
        f"x = Placeholder(shape=(2,)); n = IdentityN({inputs}, _output_shapes=[(2,)] * 50)"
    )
    payload, decoded = model.source.payload, []
    decode = payload.stored_node
    monkeypatch.setattr(payload, "stored_node", lambda node: decoded.append(node) or decode(node))
    assert gl.tensors(model)["bytes"].tolist() == [8] * 51
    assert decoded.count(1) <= 1
