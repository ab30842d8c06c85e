"""`verify` and the `onnx_runtime` step."""

import os

import numpy as np
import onnx
import pytest

import graphlab as gl
from graphlab.backends.onnx.runtime import OnnxRunner
from graphlab.backends.running.child import call
from tests import corpus
from tests.backends.onnx.models import X, assert_same, names, ops, optimize, parse, reasons, run
from tests.backends.onnx.random_models import random_model

FOLDABLE = """g (float[2] x) => (float[2] y) {
    [copy] i = Identity(x)
    [fold] c = Mul(w, w)
    [add] s = Add(i, c)
    e = Exp(s)
    y = Identity(e)
}"""


def bypassing(name):
    def wrong(model):
        return gl.Edit(model).bypass(model.nodes.index[model.nodes["name"] == name], "a mistake")

    return wrong


def verdicts(model, pipeline="cleanup", inputs=None):
    return set(gl.verify(gl.run(model, pipeline), inputs)["verdict"])


def test_every_step_on_the_sample_is_equal():
    pipeline = [gl.passes.SetConstants({"refine": True}), "inference"]
    assert verdicts(gl.datasets.load("onnx_branches"), pipeline) == {"equal"}


def test_a_mistake_inside_one_branch_is_found_and_blamed():
    trace = gl.run(gl.datasets.load("onnx_branches"), bypassing("residual"))
    (row,) = gl.verify(trace).itertuples()
    assert (row.verdict, row.tensor) == ("different", "probabilities")
    assert row.culprit == "residual@repeat/body"


def test_a_cropped_model_is_fed_what_the_original_computed():
    model = gl.datasets.load("onnx_branches", feed="normalized", fetch="logits")
    result = gl.verify(gl.run(model))
    assert set(result["verdict"]) == {"equal"}
    assert result["detail"].str.contains("'normalized' as the earlier model computed it").any()


def test_an_input_with_a_default_gets_other_values_too():
    proto = parse(
        """g (float[2] x, int64[1] shape, float[2] k) => (float[2] y) {
            [shift] s = Add(x, k)
            y = Reshape(s, shape)
        }""",
        shape=np.array([2]),
        k=X * 0,
    )
    assert verdicts(gl.load(proto), bypassing("shift")) == {"different"}
    assert verdicts(gl.load(proto), bypassing("shift"), {"k": X * 0}) == {"equal"}


def test_a_random_output_is_equal_even_if_its_node_moves():
    proto = parse("g (float[2] x) => (float[2] y) { dead = Neg(x) y = RandomNormalLike(x) }")
    assert verdicts(gl.load(proto), "prune_unreachable") == {"equal"}


@pytest.mark.parametrize(
    ("output", "node"),
    [
        ("seq(float[1, 2])", "SequenceConstruct(n, x)"),
        ("optional(float[1, 2])", "Optional(n)"),
        ("seq(map(int64, float))", "ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(n)"),
        ("string[1, 2]", "Cast<to = 8>(n)"),
    ],
)
def test_outputs_that_are_not_numbers(output, node):
    header = '<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 3]>'
    proto = parse(
        f"{header} g (float[1, 2] x) => ({output} y) {{ i = Identity(x) n = Neg(i) y = {node} }}"
    )
    assert verdicts(gl.load(proto), "model_pruner") == {"equal"}
    assert verdicts(gl.load(proto), bypassing("n")) == {"different"}


def test_a_speech_model_with_a_state_runs_on_made_up_inputs():
    trace = gl.run(gl.load(corpus.path("onnx/silero-vad-nested-if.onnx")), "model_pruner")
    assert gl.verify(trace)["verdict"].tolist() == ["equal"]


def test_strings_are_fed_as_text():
    proto = parse("g (string[1] x) => (float[1] y) { y = Cast<to = 1>(x) }")
    assert verdicts(gl.load(proto), "model_pruner", {"x": ["1.5"]}) == {"equal"}


def test_a_model_without_outputs_is_verified_at_its_inferred_fetches():
    proto = parse("g (float[2] x) => () { [negate] n = Neg(x) [last] y = Exp(n) }")
    assert verdicts(gl.load(proto), bypassing("negate")) == {"different"}
    assert verdicts(gl.load(proto), "prune_unreachable, onnx_runtime") == {"equal"}


def test_an_op_that_the_runtime_lacks_is_named():
    model = gl.load(parse("g (float[2] x) => (float[2] y) { y = custom.Mystery(x) }"))
    (row,) = gl.verify(gl.run(model, "model_pruner")).itertuples()
    assert row.verdict == "not_run"
    assert "Mystery" in row.detail
    with pytest.raises(gl.PassError, match="Mystery"):
        gl.run(model, "onnx_runtime")


def test_the_runtime_sends_no_telemetry(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    new_child = OnnxRunner.library._replace(module="os")
    assert call(new_child, 60, os.getenv, "ORT_DISABLE_TELEMETRY") == "1"


def test_the_optimizers_decisions_are_inferred_and_ids_stay(tmp_path):
    proto = parse(FOLDABLE, w=X)
    trace, saved = optimize(proto, gl.passes.OnnxRuntime("basic"), tmp_path)
    assert ops(saved) == ["Add", "Exp"]
    assert_same(proto, saved, {"x": X})
    assert trace.why("copy")[["action", "target"]].values.tolist() == [["bypassed", "x"]]
    assert reasons(trace, "add") == {"inferred_rewired"}
    before, after = (step.model.nodes.query("op in ['Add', 'Exp']")["name"] for step in trace)
    assert before.equals(after)
    np.testing.assert_equal(trace.model.constant("c"), X * X)
    assert gl.run(trace, "onnx_runtime")[2].status == "unchanged"


def test_the_users_roots_survive_the_optimizer(tmp_path):
    proto = parse(FOLDABLE, w=X)
    trace, saved = optimize(proto, "onnx_runtime, cleanup", tmp_path, fetch=["s", "c"], feed="i")
    assert names(saved.graph.input) == ["i"]
    np.testing.assert_equal(run(saved, i=X), {"s": X + X * X, "c": X * X})
    assert set(gl.verify(trace)["verdict"]) == {"equal"}


@pytest.mark.parametrize("level", ["basic", "extended", "layout", "all"])
def test_each_level_on_the_sample(level, tmp_path):
    trace = gl.run(gl.datasets.load("onnx_branches"), f"onnx_runtime(level={level!r})")
    assert set(gl.verify(trace)["verdict"]) == {"equal"}
    saved = onnx.load(gl.save(trace.model, tmp_path / "optimized.onnx"))
    assert bool(trace[1].notes) == (level != "basic")
    if level != "basic":
        pytest.importorskip("onnxruntime", minversion="1.32")  # 1.23 fuses nothing in the sample.
    assert ("FusedGemm" in ops(saved)) == (level != "basic")


@pytest.mark.parametrize("seed", range(8))
def test_passes_go_on_from_the_optimizers_result(seed, tmp_path):
    proto = random_model(seed)
    # ONNX Runtime 1.32 can crash while it folds nested Ifs, so those go first.
    pipeline = "inline_functions, dead_branches, onnx_runtime, cleanup, onnx_runtime"
    _, saved = optimize(proto, pipeline, tmp_path)
    assert_same(proto, saved, *({"x": X, "z": X / 3, "flag": flag} for flag in (True, False)))


def test_other_formats_are_skipped_and_other_levels_refused():
    assert gl.run(gl.datasets.load("control_gates"), "onnx_runtime")[1].status == "skipped"
    with pytest.raises(gl.UsageError, match="'basic', 'extended'"):
        gl.passes.OnnxRuntime("fastest")
