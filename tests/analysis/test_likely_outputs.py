"""Likely outputs are tensors that can be fetched."""

import pytest

import graphlab as gl
from tests import corpus
from tests.oracle import tf, v1


def test_nothing_inside_a_loop_or_a_branch_is_suggested():
    def inner(value):
        return v1.while_loop(lambda v: v[0] < 3, lambda v: v + 1 + tf.nn.softmax(v), [value])

    was_on = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, [2], "x")
            step = lambda i, v: (i + 1, tf.nn.softmax(tf.reshape(inner(v), [2]), name="probs"))  # noqa: E731
            _, looped = v1.while_loop(lambda i, _: i < 2, step, [0, x])
            score = tf.negative(looped, "score")
            chosen = v1.cond(x[0] > 0, lambda: tf.abs(score, "logits"), lambda: score)
            tf.identity(chosen, "box")
    finally:
        if was_on:
            v1.enable_control_flow_v2()
    likely = gl.analysis.likely_outputs(gl.load(graph))
    assert set(likely[:2]) == {"box", "score"}
    with v1.Session(graph=graph) as session:
        for first in (-1, 1):
            session.run([f"{name}:0" for name in likely], {x: [first, 0]})


@pytest.mark.parametrize("entry", corpus.entries("savedmodel"))
def test_a_signatures_outputs_come_first_and_the_saver_never(entry):
    model = gl.load(entry["path"])
    roots, likely = model.roots, gl.analysis.likely_outputs(model)
    served = roots.query("role == 'fetch' and source == 'serving_default'")["name"].unique()[:10]
    assert likely[: len(served)] == list(served)
    assert not set(likely) & set(roots.query("role in ('save', 'restore')")["name"])
