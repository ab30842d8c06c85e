"""Schedules and placements of the public ONNX and TFLite models."""

import pandas as pd
import pytest

import graphlab as gl
from tests import corpus

MACHINE = gl.Machine(["/cpu:0", "/gpu:0"])


@pytest.mark.parametrize("entry", corpus.entries("onnx", "tflite"))
def test_a_placement_is_never_slower(entry):
    model = gl.load(entry["path"])
    seconds = pd.Series(1e-3, model.nodes.index)
    trace = gl.run(model, gl.passes.PlaceDevices(MACHINE, seconds, effort=0.01))
    before, after = (gl.schedule(step.model, MACHINE, seconds) for step in trace)
    assert 0 < after.lower_bound * (1 - 1e-9) <= after.seconds <= before.seconds
    assert after.devices["nodes"].sum() == len(before)


def test_partitions_keep_a_read_after_the_write_that_it_follows(tmp_path):
    tf = pytest.importorskip("tensorflow")
    interpreter = pytest.importorskip("ai_edge_litert.interpreter")
    module = tf.Module()
    module.count = tf.Variable(tf.zeros([3], tf.int32))

    @tf.function(input_signature=[tf.TensorSpec([3])], autograph=False)
    def step(x):
        module.count.assign(tf.cast(tf.square(x), tf.int32))
        return tf.sigmoid(tf.cast(module.count.read_value(), tf.float32))

    tf.saved_model.save(module, str(tmp_path), signatures=step)
    content = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    runner = interpreter.Interpreter(model_content=content)
    runner.allocate_tensors()
    delegated = [op for op in runner._get_ops_details() if op["op_name"] == "DELEGATE"]
    table = gl.analysis.partitions(gl.load(content), ["SQUARE", "LOGISTIC"]).query("function == ''")
    partition = table.set_index("op")["partition"]
    assert partition["SQUARE"] < partition["READ_VARIABLE"] < partition["LOGISTIC"]
    assert table.query("side == 'accelerator'")["partition"].nunique() == len(delegated) == 2
