"""Public models open, survive the presets, and run to the same outputs."""

import numpy as np
import onnx
import pytest

import graphlab as gl
from tests import corpus
from tests.backends.onnx.models import minilm, names, onnx_ir_nodes, ops, run, session

ENTRIES = corpus.entries("onnx")
SILERO = "silero-vad-nested-if.onnx"


def made_up_feed(running, seed):
    random, feed = np.random.default_rng(seed), {}
    for given in running.get_inputs():
        shape = [size if isinstance(size, int) else 1 for size in given.shape]
        if given.type == "tensor(float)":
            feed[given.name] = random.normal(size=shape).astype("f4")
        else:
            feed[given.name] = np.full(shape, 2, given.type[len("tensor(") : -1])
    return feed


def speech_probabilities(path, rate):
    """Stream a few chunks, handing each call's state to the next."""
    running, state, found = session(path), np.zeros((2, 1, 128), "f4"), []
    for chunk in np.random.default_rng(0).normal(0, 0.3, (4, 1, 576 * rate // 16000)):
        outputs = run(running, input=chunk.astype("f4"), state=state, sr=rate)
        state = outputs["stateN"]
        found.append(outputs)
    return found


def is_runnable(entry):
    """The oldest supported onnx and ONNX Runtime come before the newest files."""
    if entry["reference_loads"] != "yes":
        return False
    return onnx.load(entry["path"], load_external_data=False).ir_version <= onnx.IR_VERSION


def outputs_of(path, entry):
    if entry["path"].name == SILERO:
        return [speech_probabilities(path, rate) for rate in (8000, 16000)]
    running = session(path)
    return [run(running, **made_up_feed(running, seed)) for seed in range(2)]


@pytest.mark.parametrize("entry", ENTRIES)
def test_opens_with_the_manifests_counts(entry, tmp_path):
    model = gl.load(entry["path"])
    in_main = model.nodes.query("kind == 'op'")["function"] == ""
    assert (in_main.sum(), (~in_main).sum()) == (int(entry["nodes"]), int(entry["function_nodes"]))
    assert model.problems.empty
    assert gl.diff(model, gl.save(model, tmp_path / "copy.onnx")).empty


@pytest.mark.parametrize("entry", ENTRIES)
def test_survives_the_presets_and_saving(entry, tmp_path):
    model, original = gl.load(entry["path"]), onnx.load(entry["path"], load_external_data=False)
    runs = is_runnable(entry)
    expected = outputs_of(entry["path"], entry) if runs else None
    for preset in ("cleanup", "inference"):
        trace = gl.run(model, preset)
        path = gl.save(trace.model, tmp_path / f"{preset}.onnx")
        saved, left = onnx.load(path, load_external_data=False), trace.steps["nodes"].iloc[-1]
        assert len(ops(saved)) == left
        assert gl.load(path).problems.empty
        assert saved.graph.output == original.graph.output
        if preset == "cleanup":
            assert list(gl.load(path).roots["name"]) == list(model.roots["name"])
            assert left <= onnx_ir_nodes(original)
        if runs:
            onnx.checker.check_model(path)
            np.testing.assert_equal(outputs_of(path, entry), expected)


@pytest.mark.parametrize("entry", [e for e in ENTRIES if is_runnable(e.values[0])])
def test_verify_agrees_after_onnx_runtime(entry, tmp_path):
    trace = gl.run(gl.load(entry["path"]), ["model_pruner", gl.passes.OnnxRuntime()])
    speech = {"input": np.linspace(-1, 1, 576)[None], "state": np.zeros((2, 1, 128)), "sr": 16000}
    verdicts = gl.verify(trace, speech if entry["path"].name == SILERO else None)
    assert set(verdicts["verdict"]) == {"equal"}
    onnx.checker.check_model(gl.save(trace.model, tmp_path / "optimized.onnx"))


def test_minilm(tmp_path):
    path = minilm()
    trace = gl.run(gl.load(path))
    saved, original = gl.save(trace.model, tmp_path / "minilm.onnx"), onnx.load(path)
    nodes = trace.steps["nodes"]
    assert len(ops(onnx.load(saved))) == nodes.iloc[-1] <= onnx_ir_nodes(original) < nodes.iloc[0]
    tokens = np.array([[101, 7592, 2088, 102]])
    feed = dict(zip(names(original.graph.input), (tokens, tokens**0, tokens * 0), strict=True))
    np.testing.assert_equal(run(saved, **feed), run(path, **feed))
