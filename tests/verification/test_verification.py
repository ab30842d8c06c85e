"""`verify`, on real TensorFlow."""

import numpy as np
import pytest

import graphlab as gl
from tests import corpus, graphs
from tests.benchmarks import verify_corpus
from tests.notes import notes
from tests.oracle import tf, v1

CHAIN = """x = Placeholder(shape=(None, 3)); a = Identity(x); r = Relu(a); b = Identity(r)
    y = Square(b)"""


def bypassing(*names):
    def careless(model):
        return gl.Edit(model).bypass(list(names), "looks idle")

    return careless


def check(model, pipeline="model_pruner", *arguments, **options):
    """Return the last step's row."""
    if isinstance(model, str):
        model = graphs.model(model, fetch="y")
    return gl.verify(gl.run(model, pipeline), *arguments, **options).iloc[-1]


def test_a_wrong_pass_is_caught_with_its_step_tensor_error_and_node():
    pipeline = ["prune_unreachable", bypassing("a", "r", "b"), "model_pruner"]
    table = gl.verify(gl.run(graphs.model(CHAIN, fetch="y"), pipeline), {"x:0": [[-3, 1, 2]]})
    assert table["verdict"].tolist() == ["equal", "different", "equal"]
    assert table.iloc[1].tolist()[:6] == [2, "careless", "different", "y", 9, "r"]


def test_the_2017_pruner_is_caught_on_a_fed_identity():
    model = graphs.model(CHAIN, fetch="y", feed=["x", "b"])
    row = check(model, ["prune_unreachable", gl.passes.ModelPruner(rules="2017")])
    assert row[["step", "pass", "verdict", "culprit"]].tolist() == [
        2,
        "model_pruner",
        "different",
        "b",
    ]
    assert check(model, "model_pruner")["verdict"] == "equal"


def test_a_result_that_tensorflow_refuses_is_different():
    text = """x = Placeholder(shape=(2, 3)); k = Const(value=[1, 0]); c = Transpose(x, k)
        y = MatMul(x, c)"""
    row = check(text, bypassing("c"))
    assert (row["verdict"], row["culprit"]) == ("different", "c")
    assert "can no longer be computed" in row["detail"]


def test_the_seed_decides_the_inputs():
    first, again, other = (check(CHAIN, bypassing("r"), seed=s)["max_error"] for s in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("side", ["on", "off"])
def test_a_flag_takes_both_values(side):
    text = """x = Placeholder(); p = Placeholder(dtype="bool"); s = Switch(x, p)
        off = Neg(s); on = Square(s:1); y = Merge(off, on)"""
    assert check(text, bypassing(side))["verdict"] == "different"
    assert check(text, bypassing(side), {"p": side == "off"})["verdict"] == "inconclusive"


@pytest.mark.parametrize(("tolerance", "verdict"), [(1e-4, "equal"), (0, "different")])
def test_rounding_is_tolerated_unless_the_user_says_otherwise(tolerance, verdict):
    text = "x = Placeholder(); k = Const(value=1.000001); m = Mul(x, k); y = Neg(m)"
    row = check(text, lambda model: gl.Edit(model).merge("m", "x", "near"), tolerance=tolerance)
    assert row["verdict"] == verdict
    assert 0 < row["max_error"] < 1e-4


def test_a_lost_update_shows_on_a_later_call():
    with tf.Graph().as_default() as graph:
        total = v1.Variable(1.0, name="total", use_resource=True)
        x = v1.placeholder(tf.float32, [], name="x")
        before = total.read_value() + 0
        with tf.control_dependencies([before]):
            update = total.assign_add(tf.square(x, name="square"))
        with tf.control_dependencies([update]):
            tf.identity(before, name="y")
    model = gl.load(graph, fetch="y")
    assert "1 fetch and 1 variable" in gl.verify(gl.run(model))["detail"].sum()
    row = check(model, bypassing("square"))
    assert row[["verdict", "tensor", "culprit"]].tolist() == ["different", "y", "square"]
    assert not row["detail"].startswith("In round 1")


def test_a_bias_that_starts_at_zero_does_not_hide_its_loss():
    with tf.Graph().as_default() as graph:
        x, bias = v1.placeholder(tf.float32, [3], name="x"), v1.Variable(tf.zeros(3))
        tf.square(tf.add(x, bias, name="add"), name="y")
    assert check(gl.load(graph, fetch="y"), bypassing("add"))["verdict"] == "different"


def test_datasets_are_compared_by_their_elements():
    with tf.Graph().as_default() as graph:
        tf.identity(tf.data.Dataset.range(9).repeat(1).take(4)._variant_tensor, name="y")
    model = gl.load(graph, fetch="y")
    assert check(model, bypassing("RepeatDataset"))["verdict"] == "equal"
    assert "9 elements instead of 4" in check(model, bypassing("TakeDataset"))["detail"]


def parse(x):
    features = {"n": tf.io.FixedLenFeature([3], tf.float32), "w": tf.io.VarLenFeature(tf.string)}
    return tf.io.parse_example([x], features)["n"]


@pytest.mark.parametrize(
    "decode",
    [lambda x: tf.audio.decode_wav(x).audio, tf.io.decode_png, parse, tf.function(parse)],
    ids=["sound", "image", "example", "example in a function"],
)
def test_a_decoder_gets_strings_that_it_accepts(decode):
    with tf.Graph().as_default() as graph:
        decoded = tf.cast(decode(v1.placeholder(tf.string, name="x")), tf.float32)
        tf.abs(tf.square(decoded, name="square"), name="y")
    assert check(gl.load(graph, fetch="y"), bypassing("square"))["verdict"] == "different"


RANDOM = 'k = Const(value=[4]); u = RandomUniform(k, T="int32"); i = Identity(u); y = Neg(i)'


def test_both_sides_get_the_same_random_draws():
    assert check(RANDOM)["verdict"] == "equal"
    assert check(RANDOM.replace("Identity", "Square"), bypassing("i"))["verdict"] == "different"


def test_an_output_that_varies_is_inconclusive_but_hides_no_other():
    clock = 't = Timestamp(); i = Identity(t, T="float64"); now = Identity(i, T="float64")'
    model = graphs.model(f"{clock}; x = Placeholder(); r = Relu(x); z = Neg(r)", fetch=["now", "z"])
    row = check(model, tolerance=0)
    assert (row["verdict"], row["tensor"], row["detail"].code) == (
        "inconclusive",
        "now",
        "earlier_varies",
    )
    row = check(model, bypassing("r"), tolerance=0)
    assert row[["verdict", "tensor"]].tolist() == ["different", "z"]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("x = Placeholder(); y = Custom(x)", "not one of TensorFlow's ops"),
        ('x = Placeholder(); y = PyFunc(x, token="f", Tout=["float32"])', "calls Python"),
        ("q = FIFOQueueV2(); y = QueueDequeueV2(q)", "a queue that nothing fills"),
        ("k = Const(value=-1.0); y = Sqrt(k)", "only NaN"),
        ("x = Placeholder(shape=(2, 3)); y = MatMul(x, x)", "Dimensions must be equal"),
        ("x = Placeholder(shape=(1000000, 1000000)); y = Neg(x)", "past the limit"),
    ],
)
def test_what_cannot_run_says_why(text, why):
    row = check(text)
    assert row["verdict"] == "not_run"
    assert why in row["detail"]


def test_a_remote_path_is_found_among_packed_strings():
    row = check(gl.load(tf.data.TFRecordDataset(["local.tfrecord", "nowhere://b.tfrecord"])))
    assert (row["verdict"], row["tensor"], row["detail"].code) == (
        "inconclusive",
        "dataset",
        "left_out",
    )
    assert "uses the network" in row["detail"]


def test_a_file_is_written_only_with_consent(tmp_path):
    with tf.Graph().as_default() as graph:

        @tf.function
        def write():
            tf.io.write_file(str(tmp_path / "note"), "text")
            return 1.0

        tf.identity(write(), name="y")
    model = gl.load(graph, fetch="y")
    assert "writes files" in check(model)["detail"]
    assert not (tmp_path / "note").exists()
    assert check(model, allow_side_effects=True)["verdict"] == "equal"
    assert (tmp_path / "note").read_text() == "text"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"X": 1}}, "Did you mean 'x'"),
        ({"inputs": {"x": np.zeros(3)}}, r"float32\[\?, 3\], but .* \[3\]"),
        ({"inputs": {"x": "text"}}, "cannot hold"),
        ({"inputs": [1]}, "takes a dict"),
        ({"seed": -1}, "seed= takes"),
        ({"batch_size": 0}, "batch_size= takes"),
        ({"timeout": float("nan")}, "timeout= takes"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(gl.UsageError, match=message):
        check(CHAIN, **options)


@pytest.mark.parametrize("preset", ["cleanup", "inference"])
@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("graphdef/frozen-kws-lstm-while.pb", "equal"),
        ("graphdef/frozen-lstm-unrolled.pb", "equal"),  # Its dropout is always on.
        ("savedmodel/half-plus-two-pbtxt", "equal"),
        ("savedmodel/half-plus-two-tf2", "equal"),
        ("savedmodel/decision-forest-custom-ops", "not_run"),
    ],
)
def test_public_models(name, verdict, preset):
    trace = verify_corpus.trace_of(corpus.path(name), preset)
    assert set(gl.verify(trace)["verdict"]) == {verdict}


# Last, because the next model has to wait for a new child to import TensorFlow.
def test_an_endless_loop_is_stopped_once_for_all_steps():
    with tf.Graph().as_default() as graph:
        tf.identity(tf.while_loop(lambda i: i >= 0, lambda i: (i * 1,), (0,))[0], name="y")
    table = gl.verify(gl.run(gl.load(graph, fetch="y")), timeout=1)
    assert set(table["verdict"]) == {"not_run"}
    assert all("of 1 s" in notes(detail)["time_limit"] for detail in table["detail"])
