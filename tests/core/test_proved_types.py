"""Rewrites rely on proved sizes only, and a saved file states true ones."""

import random

import numpy as np
import onnx
import pytest

import graphlab as gl
from graphlab.core.meaning import symbols
from tests import corpus
from tests.backends.onnx import models as onnx_models

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
NUMBERS = {"zero": [0], "one": [1], "rest": [-1], "end": -1, "yes": True, "big": np.int32(2**28)}


def parse(text):
    used = {name: np.asarray(value) for name, value in NUMBERS.items() if name in text}
    return onnx_models.parse(HEADER + text, **used)


def ones(*shape):
    return np.ones(shape, "f")


def stated(info):
    return [dim.dim_param or dim.dim_value or None for dim in info.type.tensor_type.shape.dim]


def proved(model, name):
    return model.types.proved.of(model.source.find_tensor(model.graph, name)).shape


TRAPS = {
    "einsum broadcasts": (
        """g (float[1,2,3] w, float[N,3,5] x) => (float[A,B] y) {
        e = Einsum<equation="...ij,...jk->...ik">(w, x) u = Unsqueeze(e, one) y = Flatten(u) }""",
        {"w": ones(1, 2, 3), "x": ones(2, 3, 5)},
    ),
    "einsum broadcasts a label": (
        """g (float[1,3] w, float[N,3] x) => (int64[1] y) {
        e = Einsum<equation="ij,ij->i">(w, x) y = Shape(e) }""",
        {"w": ones(1, 3), "x": ones(2, 3)},
    ),
    "-1 beside a size of 0": (
        """g (float[N,M,3] x) => (float[?,?] y) {
        n = Shape<end=1>(x) s = Concat<axis=0>(n, rest) y = Reshape<allowzero=1>(x, s) }""",
        {"x": ones(0, 2, 3)},
    ),
    "a computed 0 copies": (
        """g (float[N,6] x) => (float[?,?] y) {
        n = Shape<end=1>(x) s = Concat<axis=0>(rest, n) y = Reshape(x, s) }""",
        {"x": ones(0, 6)},
    ),
    "one name, two sizes": (
        """g (float[B,S] ids, float[B,S] mask) => (float[?,?] y) {
        all = Shape<start=1>(mask) new = Shape<start=1>(ids) past = Sub(all, new)
        tail = Slice(mask, past, all, one) y = Mul(ids, tail) }""",
        {"ids": ones(1, 1), "mask": np.float32([[0, 0, 1]])},
    ),
    "one name twice in an input": (
        "g (float[S,S] x) => (float[?,?] y) { t = Transpose(x) s = Shape(x) y = Reshape(t, s) }",
        {"x": ones(2, 3)},
    ),
    "an item that grows in a loop": (
        """g (float[1] x, int64 n) => (int64[1] y) { first = SequenceConstruct(x)
        all = Loop(n, yes, first) <body = b (int64 k, bool c, seq(float[?]) v)
            => (bool go, seq(float[?]) w) { go = Identity(c) last = SequenceAt(v, end)
            longer = Concat<axis=0>(last, x) w = SequenceInsert(v, longer) }>
        item = SequenceAt(all, end) y = Shape(item) }""",
        {"x": ones(1), "n": 3},
    ),
    "a product wraps round": (
        """g (float[N] x) => (bool[1] y) {
        s = Shape(x) n = Cast<to=6>(s) m = Mul(n, big) back = Div(m, big) y = Equal(n, back) }""",
        {"x": ones(20)},
    ),
    "a stale value_info": (
        """g (float[N,4] x) => (float[?,?] y) <float[1,4,1] a> { axis = Cast<to=6>(end)
        a = com.microsoft.ExpandDims(x, axis) s = Shape(a) n = Slice(s, zero, one)
        t = Concat<axis=0>(n, rest) y = Reshape(a, t) }""",
        {"x": ones(3, 4)},
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_simplify_relies_on_nothing_unproved(name, tmp_path):
    pytest.importorskip("onnxruntime", minversion="1.30")  # 1.28 cannot run all originals.
    text, feed = TRAPS[name]
    _, saved = onnx_models.optimize(parse(text), "simplify", tmp_path, check=False)
    onnx_models.assert_same(parse(text), saved, feed)


def test_verify_agrees_that_one_name_is_not_one_size():
    trace = gl.run(gl.load(parse(TRAPS["one name twice in an input"][0])), "simplify")
    assert set(gl.verify(trace)["verdict"]) == {"equal"}


def test_sums_and_products_of_symbols_are_those_of_their_numbers():
    draw = random.Random(0)
    operations = [(symbols.add, int.__add__), (symbols.subtract, int.__sub__)]
    operations.append((symbols.multiply, int.__mul__))
    for _ in range(100):
        numbers = {name: draw.randrange(6) for name in "abc"}
        known = [*numbers.items(), (2, 2), (-3, -3)]
        for _ in range(5):
            (a, x), (b, y), (ours, theirs) = *draw.choices(known, k=2), draw.choice(operations)
            known.append((ours(a, b), theirs(x, y)))
            assert symbols.substitute(ours(a, b), numbers) in (theirs(x, y), None)
            assert b in (0, None) or symbols.quotient(symbols.multiply(a, b), b) in (a, None)
    assert symbols.formula("seq + past") == symbols.add("past", "seq") == "past + seq"
    assert symbols.quotient("64*past + 64*seq", "past + seq") == 64


def test_a_size_that_is_squared_again_and_again_becomes_unknown():
    size = "N"
    for _ in range(20):
        size = symbols.multiply(size, size)
    assert size is None


def test_a_broadcast_is_the_same_in_any_order():
    both = symbols.broadcast_size("a", "b + c")
    assert both == symbols.broadcast_size(symbols.broadcast_size("b + c", "a"), "b + c") != "a"


def test_a_cache_proves_the_head_count_and_ties_the_mask():
    model = gl.load(
        parse(
            """g (float[B,S,8] x, float[B,2,P,4] past, float[B,1,1,T] mask) => (float[?,?,?,?] y)
            <int64[1] four = {4}> { b = Shape<end=1>(past) s = Shape<start=1, end=2>(x)
            t = Concat<axis=0>(b, s, rest, four) r = Reshape<allowzero=1>(x, t)
            k = Transpose<perm=[0,2,1,3]>(r) all = Concat<axis=2>(past, k)
            keys = Transpose<perm=[0,1,3,2]>(all) scores = MatMul(k, keys)
            y = Add(scores, mask) }"""
        )
    )
    assert proved(model, "scores") == ("B'2", 2, "S", "P + S")
    x, past, mask = map(gl.Tensor, model.roots.query("role == 'feed'")["id"])
    sizes = model.types.sizes_that_run({x: (3, 5, 8), past: (4, 2, 6, 4), mask: (7, 1, 1, 8)})
    assert sizes == {x: (3, 5, 8), past: (3, 2, 6, 4), mask: (3, 1, 1, 11)}


def test_a_saved_output_has_the_sizes_that_set_shapes_fixed(tmp_path):
    text = """g (float[N,3,H,W] x) => (float[N,3,h,w] y)
        { y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) }"""
    _, saved = onnx_models.optimize(parse(text), "set_shapes({x: [1, 3, 8, 6]})", tmp_path)
    assert stated(saved.graph.output[0]) == [1, 3, 4, 3]


def test_a_saved_file_loses_stale_sizes_and_keeps_its_own_names(tmp_path):
    text = """g (float[N,4] x) => (float[1,4] y, int64[2,found] z) <float[1,4] a>
        { i = Identity(x) a = Neg(i) y = Abs(a) z = NonZero(x) }"""
    _, saved = onnx_models.optimize(parse(text), "cleanup", tmp_path)
    infos = [*saved.graph.value_info, *saved.graph.output]
    assert list(map(stated, infos)) == [["N", 4], ["N", 4], [2, "found"]]
    onnx.checker.check_model(saved, full_check=True)


@pytest.mark.parametrize(
    ("annotations", "expected"), [("float[1,4] a", [None, None]), ("float[N,4] a", [1, 4])]
)
def test_a_file_annotated_at_fixed_sizes_is_not_believed_behind_an_unknown_op(
    annotations, expected, tmp_path
):
    text = f"""g (float[N,4] x) => (float[1,4] y) <{annotations}>
        {{ i = Identity(x) a = com.microsoft.Unheard(i) y = com.microsoft.Unheard(a) }}"""
    _, saved = onnx_models.optimize(parse(text), "cleanup", tmp_path, check=False)
    assert stated(saved.graph.output[0]) == expected


@pytest.mark.parametrize("name", ["S", "?"])
@pytest.mark.parametrize("is_annotated", [False, True])
def test_two_sizes_of_one_name_get_no_shared_buffer(name, is_annotated, tmp_path):
    proto = parse("""g (float[S] x, float[S] z) => (float[?] y) {
        a = Sin(x) b = Cos(a) top = ReduceMax(b) s = Shape(z) r = Reshape(z, s)
        c = Add(r, top) d = Sin(c) y = Cos(d) }""")
    for info in proto.graph.input:
        info.type.tensor_type.shape.dim[0].dim_param = name
    source = onnx.shape_inference.infer_shapes(proto) if is_annotated else proto
    _, saved = onnx_models.optimize(source, "simplify", tmp_path)
    assert list(map(stated, saved.graph.input)) == [[name], [name]]
    assert "Reshape" not in onnx_models.ops(saved)
    onnx_models.assert_same(proto, saved, {"x": ones(2), "z": ones(5)})


def run_graph(path, x):
    v1 = pytest.importorskip("tensorflow").compat.v1
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with v1.Graph().as_default(), v1.Session(config=config) as session:
        v1.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        return session.run("y:0", {"x:0": x})


def with_finer_pooling(model):
    pool = model.nodes.query("op == 'MaxPool'").index[0]
    return gl.Edit(model).rewrite(pool, "test", attributes={"strides": [1, 1, 1, 1]})


@pytest.mark.parametrize(("pipeline", "feed"), [("simplify", None), ("remove_unused_ops", "h")])
def test_a_batch_that_was_opened_by_hand_stays_open(pipeline, feed, tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        h = tf.nn.relu(tf.compat.v1.placeholder("float32", [1, 2, 3], "x"), "h")
        tf.reshape(h, [tf.raw_ops.Shape(input=h)[0], -1], "y")
    proto = graph.as_graph_def(add_shapes=True)
    proto.node[0].attr["shape"].shape.dim[0].size = -1
    del proto.node[0].attr["_output_shapes"]
    result = gl.run(gl.load(proto, fetch="y", feed=feed), pipeline).model
    saved = gl.load(gl.save(result, tmp_path / "m.pb"))
    assert "_output_shapes" not in saved.attributes("y")
    if feed:
        assert saved.attributes("h")["shape"] == (None, 2, 3)
    else:
        assert run_graph(saved.path, ones(4, 2, 3)).shape == (4, 6)


def test_tensorflow_states_no_fixed_batch_behind_an_op_without_a_meaning(tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        sums = tf.cumsum(tf.compat.v1.placeholder("float32", [1, 3], "x"))
        tf.reshape(tf.identity(sums), tf.raw_ops.Shape(input=sums), "y")
    proto = graph.as_graph_def(add_shapes=True)
    proto.node[0].attr["shape"].shape.dim[0].size = -1
    del proto.node[0].attr["_output_shapes"]
    result = gl.run(gl.load(proto, fetch="y"), "cleanup").model
    assert "_output_shapes" not in gl.load(gl.save(result, tmp_path / "m.pb")).attributes("y")


@pytest.mark.parametrize(("opened", "is_stale"), [([], False), ([1], True), ([1, 2], True)])
def test_only_a_file_that_was_opened_by_hand_is_searched_for_stale_shapes(
    opened, is_stale, tmp_path
):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [None, 2, 3], "x")
        tf.add(tf.identity(tf.nn.relu(x)), tf.reduce_sum(x), "y")
    proto = graph.as_graph_def(add_shapes=True)
    own = proto.node[0].attr
    for axis in opened:
        own["shape"].shape.dim[axis].size = own["_output_shapes"].list.shape[0].dim[axis].size = -1
    result = gl.run(gl.load(proto, fetch="y"), "cleanup").model
    saved = gl.load(gl.save(result, tmp_path / "m.pb"))
    assert ("_output_shapes" not in saved.attributes("y")) == is_stale
    assert ("proved_here" in vars(result.types)) == is_stale


def test_a_gradient_with_the_annotations_of_tensorflow_1_runs():
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        x, weights = tf.compat.v1.placeholder("float32", [1, 2, 2, 3], "x"), ones(3)
        spare = {"reserve_space_1": weights, "reserve_space_2": weights}
        tf.raw_ops.FusedBatchNormGrad(y_backprop=x, x=x, scale=weights, **spare, name="y")
    proto = graph.as_graph_def(add_shapes=True)
    proto.node[-1].attr["_output_shapes"].list.shape[3].dim[0].size = 3
    model = gl.load(proto, fetch="y")
    assert set(gl.verify(model, model)["verdict"]) == {"equal"}


def test_joined_reshapes_give_an_empty_tensor_its_shape(tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [None, None, 3], "x")
        tf.reshape(tf.reshape(x, [-1, 3]), [tf.shape(x)[0], -1], "y")
    path = gl.save(gl.run(gl.load(graph, fetch="y"), "simplify").model, tmp_path / "m.pb")
    assert run_graph(path, ones(0, 2, 3)).shape == (0, 3)


def test_a_loop_body_is_not_saved_with_its_arguments_old_shapes(tmp_path):
    tf = pytest.importorskip("tensorflow")
    size = tf.function(lambda h: tf.raw_ops.Size(input=h), autograph=False)
    with tf.Graph().as_default() as graph:
        h = tf.nn.max_pool2d(tf.compat.v1.placeholder("float32", [1, 4, 4, 1], "x"), 2, 2, "VALID")
        loop = tf.while_loop(lambda i, _: i < 2, lambda i, n: (i + 1, n + size(h)), (0, 0))
        tf.identity(loop[1], "y")
    model = gl.load(graph.as_graph_def(add_shapes=True), fetch="y")
    path = gl.save(gl.run(model, with_finer_pooling).model, tmp_path / "m.pb")
    assert run_graph(path, ones(1, 4, 4, 1)) == 18


@pytest.mark.parametrize("first", [[], ["inference"]])
def test_a_signature_states_the_shape_that_a_rewrite_gave(first, tmp_path):
    tf = pytest.importorskip("tensorflow")
    module, spec = tf.Module(), tf.TensorSpec([None, 4, 4, 1], name="x")
    module.f = tf.function(lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"), [spec], autograph=False)
    path = gl.save(gl.run(gl.load(module), [*first, with_finer_pooling]).model, tmp_path / "m")
    serve = tf.saved_model.load(str(path)).signatures["serving_default"]
    assert serve(x=tf.ones((2, 4, 4, 1)))["output_0"].shape == (2, 3, 3, 1)
    assert serve.structured_outputs["output_0"].shape.is_compatible_with((2, 3, 3, 1))


def test_a_predicate_that_is_squeezed_to_a_vector_is_no_scalar(tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [], "x")
        sides = [
            tf.function(side, autograph=False).get_concrete_function(tf.TensorSpec([]))
            for side in (lambda v: v + 1, lambda v: v - 1)
        ]
        for side in sides:
            side.add_to_graph(graph)
        [y] = tf.raw_ops.StatelessIf(
            cond=tf.squeeze([[False]], 0), input=[x], Tout=[x.dtype],
            then_branch=sides[0], else_branch=sides[1],
        )  # fmt: skip
        tf.identity(y, "y")
    path = gl.save(gl.run(gl.load(graph, fetch="y"), "dead_branches").model, tmp_path / "m.pb")
    assert run_graph(path, 0) == 1  # Anything but a scalar is true unless it is empty.


def test_a_tflite_tensor_without_a_rank_is_no_scalar(tmp_path):
    from tests.backends.tflite import models

    file = models.File()
    main, options = file.main, models.schema.ShapeOptionsT(models.schema.TensorType.INT32)
    x = main.input("x", (1, 1, 3), shapeSignature=[-1, 1, 3], hasRank=True)
    squeezed = main.op("SQUEEZE", [x], main.tensor("s", ()), models.schema.SqueezeOptionsT([]))
    main.returns(main.op("SHAPE", [squeezed], main.tensor("y", (1,), "int32"), options))
    assert gl.tensors(gl.load(file.bytes())).set_index("name").loc["s", "shape"] is None
    running = models.interpreter(models.optimized(file.bytes(), tmp_path, "simplify")[1])
    running.resize_tensor_input(running.get_input_details()[0]["index"], (2, 1, 3))
    running.allocate_tensors()
    assert models.invoke(running, {"x": ones(2, 1, 3)})["y"].tolist() == [2, 3]


def test_a_batch_from_an_old_queue_has_its_constant_size():
    pytest.importorskip("tensorflow")
    table = gl.tensors(gl.load(corpus.path("graphdef/tensorboard-demo.pbtxt"))).set_index("name")
    batch = "mnist_dataset_train_2/random_shuffle_queue_DequeueMany"
    assert table.loc[batch, "shape"] == (200, 28, 28, 1)
