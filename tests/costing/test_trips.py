"""How often loops run. The oracle is a counter that the loop itself returns."""

import random

import numpy as np
import pytest

import graphlab as gl
from graphlab.support.notes import code_of
from tests.backends.onnx.models import parse, run

COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def calls(model, op, **options):
    return gl.costs(model, **options).query("op == @op")["calls"].tolist()


def onnx_loop(limit, condition, start=0, step=1, stop=0):
    """Its output y counts the turns."""
    return parse(
        f"""g (float[2] x) => (float[2] y)
        <int64 limit = {{{limit}}}, bool yes = {{1}}, int64 start = {{{start}}},
         int64 step = {{{step}}}, int64 stop = {{{stop}}}, float one = {{1}}, float five = {{5}}> {{
            last, y = Loop(limit, yes, start, x) <body = b (int64 n, bool on, int64 i, float[2] a)
                => (bool more, int64 j, float[2] c) {{
                j = Add(i, step)  c = Sum(a, one)  {condition}
            }}>
        }}"""
    )


@pytest.mark.parametrize("seed", range(30))
def test_onnx_loops_with_counters(seed):
    rng = random.Random(seed)
    operands = ", ".join(rng.sample([rng.choice("ijn"), rng.choice(["stop", "n"])], 2))
    condition = f"more = {rng.choice(COMPARISONS)}({operands})" if seed else "more = Identity(on)"
    proto = onnx_loop(rng.choice([0, 7, 40]), condition, *(rng.randint(-4, 9) for _ in range(3)))
    assert calls(gl.load(proto), "Sum") == [run(proto, x=np.zeros(2, "f"))["y"][0]]


def test_a_loop_that_the_data_ends_says_so_until_it_is_measured():
    model = gl.load(onnx_loop(100, "top = ReduceMax<keepdims=0>(c)  more = Less(top, five)"))
    totals = gl.costs(model).attrs
    assert totals["counted_once"] and "counted_once" in map(code_of, totals["notes"])
    measured = gl.costs(model, inputs={"x": np.float32([0, 2])})
    assert measured.query("op == 'Sum'")["calls"].tolist() == [3]
    assert (measured.attrs["flops"], measured.attrs["counted_once"]) == (3 * totals["flops"], 0)


def nested(tf, x, bound):
    def outer(i, y):
        _, y = tf.while_loop(lambda j, _: j >= 0, lambda j, z: (j - 2, tf.sin(z)), (4, tf.cos(y)))
        return i + 1, y

    return tf.identity(tf.while_loop(lambda i, _: i < bound, outer, (1, x))[1], "y")


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("frames", [False, True])
def test_tensorflow_loops_in_loops(frames, is_fed):
    tf = pytest.importorskip("tensorflow")
    v1 = tf.compat.v1
    try:
        (v1.disable_control_flow_v2 if frames else v1.enable_control_flow_v2)()
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, [5], "x")
            nested(tf, x, v1.placeholder(tf.int32, [], "n") if is_fed else tf.shape(x)[0])
    finally:
        v1.enable_control_flow_v2()
    table = gl.costs(gl.load(graph, fetch="y"), inputs={"n": 5} if is_fed else None)
    assert [table.query("op == @op")["calls"].item() for op in ("Cos", "Sin")] == [4, 12]
    assert table.attrs["counted_once"] == 0


def test_tflite_loops_in_loops():
    tf = pytest.importorskip("tensorflow")
    function = tf.function(lambda x: nested(tf, x, 5)).get_concrete_function(tf.TensorSpec([5]))
    lite = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
    assert calls(gl.load(lite), "SIN") == [12]


def test_a_keras_lstm_has_the_flops_of_all_its_steps():
    keras = pytest.importorskip("keras")
    model = gl.load(keras.Sequential([keras.Input((20, 6)), keras.layers.LSTM(8)]))
    name = model.roots.query("role == 'feed' and source == 'serving_default'")["name"].iloc[0]
    products = gl.costs(model, {name: (1, 20, 6)}, measure=True).query("op == 'MatMul'")
    assert (products["flops"] * products["calls"]).sum() == 20 * 2 * (6 + 8) * 4 * 8
