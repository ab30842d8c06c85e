"""Made-up inputs that a model accepts."""

import numpy as np
import pytest

import graphlab as gl
from graphlab.backends.running.child import RunError
from graphlab.support.notes import code_of
from graphlab.workloads.calls import running
from graphlab.workloads.workload import Workload
from tests.backends.onnx.models import parse


def feeds(model, **options):
    with running(model, Workload(**options)) as (_, found):
        return found.calls[0].feeds


@pytest.mark.parametrize("shapes", [None, {"past": 7, "seq": 3}])
def test_a_decoder_gets_a_mask_and_positions_that_fit_its_cache(shapes):
    fed = feeds(gl.datasets.load("onnx_decoder"), shapes=shapes)
    past = next(value.shape[2] for value in fed.values() if value.ndim == 4)
    seq = fed["input_ids"].shape[1]
    assert (past, seq) == ((7, 3) if shapes else (1, 1))
    np.testing.assert_array_equal(fed["attention_mask"], np.ones((1, past + seq)))
    np.testing.assert_array_equal(fed["position_ids"], [past + np.arange(seq)])


def test_a_size_that_the_model_asks_for_is_found():
    text = """g (float[B, T] x) => (float[B, T] y) <int64 n = {480}, int64 one = {1},
        int64[1] a = {0}> {
        s = Shape(x) t = Gather(s, one) fits = Equal(t, n) i = Cast<to = 7>(fits)
        u = Unsqueeze(i, a) m = Mul(s, u) y = Reshape<allowzero = 1>(x, m) }"""
    assert feeds(gl.load(parse(text)))["x"].shape == (1, 480)


def test_if_nothing_runs_the_sizes_to_give_are_named():
    text = "g (float[frames] x) => (float[77] y) <int64[1] s = {77}> { y = Reshape(x, s) }"
    with pytest.raises(RunError) as refusal:
        feeds(gl.load(parse(text)))
    assert code_of(refusal.value) == "no_inputs_run"
    assert refusal.value.args[0].facts["sizes"] == "'frames' (axis 0 of 'x')"
    assert feeds(gl.load(parse(text)), shapes={"frames": 77})["x"].shape == (77,)
