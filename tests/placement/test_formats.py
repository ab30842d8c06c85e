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
