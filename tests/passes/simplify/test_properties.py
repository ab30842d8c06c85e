"""`simplify` on seeded programs. GRAPHLAB_SEEDS raises their number."""

import os

import numpy as np
import onnx
import pytest

import graphlab as gl
from graphlab.passes.simplify_arithmetic import exports
from tests.backends.onnx import models as onnx_models
from tests.passes.simplify import programs

SEEDS = int(os.environ.get("GRAPHLAB_SEEDS", 60))
RULES = {
    reason.name
    for rules in (gl.passes.FoldShapes, gl.passes.FoldBatchNorms, gl.passes.SimplifyArithmetic)
    for reason in rules.reasons
} - {
    "control_anchor",
    "drops_nothing",
    "scalar_bounds",
    "moved_to_layer",
    "shapes_known",
    "folded_through_casts",
    "siblings_joined",
    "stack_restored",
    *(rule.name for rule in exports.RULES),
}  # These have tests of their own.


def inputs(seed, *, exact):
    """Batches of several sizes, an empty one, and where nothing may round, NaN and infinity."""
    random = np.random.default_rng(seed)
    batches = [random.normal(size=(size, *programs.SIZES)).astype("f") for size in (1, 3, 0)]
    odd = random.choice(np.float32([np.nan, np.inf, -np.inf, 0, 1e30]), (2, *programs.SIZES))
    return [*batches, odd] if exact else batches


def compare(trace, before, after, seed):
    exact = not any("rounding" in warning for warning in trace.warnings)
    for x in inputs(seed, exact=exact):
        try:
            expected = before(x)
        except Exception:
            assert x.size == 0, "Only the empty batch may be too much for the original."
            continue
        for theirs, ours in zip(expected, after(x), strict=True):
            assert ours.shape == theirs.shape, f"seed {seed}"
            margin = 0 if exact else 2e-3 * np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=margin, err_msg=f"seed {seed}")
    decided = trace.decisions.query("action != 'kept'")["reason"]
    return {name for reasons in decided for name in reasons.split(", ")}


def test_onnx_programs_compute_the_same_and_use_every_rule(tmp_path):
    used = set()
    for seed in range(SEEDS):
        writer = programs.OnnxWriter(opset=(11, 18)[seed % 2])
        proto = onnx.shape_inference.infer_shapes(writer.model(programs.program(writer, seed)))
        is_valid = all(end.type.tensor_type.HasField("shape") for end in proto.graph.output)
        trace, saved = onnx_models.optimize(proto, "simplify", tmp_path, check=is_valid)
        before, after = map(onnx_models.session, (proto, saved))
        used |= compare(
            trace,
            lambda x, s=before: s.run(None, {"x": x}),
            lambda x, s=after: s.run(None, {"x": x}),
            seed,
        )
    assert RULES - used == set()


def test_tensorflow_programs_compute_the_same(tmp_path):
    tf = pytest.importorskip("tensorflow")
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True

    def runner(graph_def, fetches):
        with tf.Graph().as_default():
            tf.import_graph_def(graph_def, name="")
            session = tf.compat.v1.Session(config=config)
        return lambda x: session.run(fetches, {"x:0": x})

    used = set()
    for seed in range(SEEDS // 3):
        with tf.Graph().as_default() as graph:
            fetches = [end.name for end in programs.program(programs.TensorFlowWriter(tf), seed)]
        trace = gl.run(gl.load(graph, fetch=fetches), "simplify")
        saved = tf.compat.v1.GraphDef.FromString(
            gl.save(trace.model, tmp_path / "m.pb").read_bytes()
        )
        used |= compare(trace, runner(graph.as_graph_def(), fetches), runner(saved, fetches), seed)
    assert used >= {"batch_norm_folded", "folded", "idle_slice"}
    assert used >= {"size_known", "shapes_known", "target_known"}
