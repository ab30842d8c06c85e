"""How much faster eight ONNX models run after `tune`, and after other optimizers.

GRAPHLAB_TRANSFORMERS names a folder with smollm2, whisper, vit, minilm and piper as .onnx files.
GRAPHLAB_TUNE_SECONDS is the budget for each model.
"""

import logging
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import graphlab as gl
from tests import corpus
from tests.benchmarks.fusion import feeds, session
from tests.benchmarks.meter import in_own_process
from tests.benchmarks.simplify_peers import ONNX, onnxsim, onnxslim

EXPORTS = ("smollm2", "piper", "whisper", "minilm", "vit")
LEAST_RUNS, SECONDS_A_LOAD = 5, 1.0


def onnxscript(source, target):
    import onnx_ir
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    logging.disable()  # It warns of each weight that is an input.
    onnx_ir.save(optimize_for_ort(onnx_ir.load(source))[0], target)


def values_for(path):
    random = np.random.default_rng(0)
    if path.stem == "piper":  # Without noise, the speech has the same length in every run.
        phonemes, scales = random.integers(1, 100, (1, 60)), np.float32([0, 1, 0])
        return {"input": phonemes, "input_lengths": np.array([60]), "scales": scales}
    if path.stem.startswith("silero"):
        sound, state = random.random((1, 576), np.float32), np.zeros((2, 1, 128), np.float32)
        return {"input": sound, "state": state, "sr": np.array(16000)}
    return feeds(session(path).get_inputs())


def tuned(source, target, values):
    seconds = float(os.environ.get("GRAPHLAB_TUNE_SECONDS", "120"))
    trace = gl.tune(gl.load(source), values, opset=23, seconds=seconds, progress=False)
    gl.save(trace.model, target)
    print(trace.tuning.drop(columns="first").to_string(), *trace[-1].notes, sep="\n", flush=True)
    taken = trace.tuning.query("outcome == 'taken'")["form"]
    return ", ".join(dict.fromkeys(taken)) or "nothing", round(trace[-1].seconds)


def speedup(paths, values):
    """Return the ratio of the least times, over both orders of loading, and the outputs' error."""
    least, outputs = [np.inf, np.inf], [None, None]
    for order in ((0, 1), (1, 0)):
        sessions = {side: session(paths[side]) for side in order}
        runs, end = 0, time.process_time() + SECONDS_A_LOAD
        while (runs := runs + 1) <= LEAST_RUNS or time.process_time() < end:
            for side in order:
                started = time.thread_time()
                outputs[side] = sessions[side].run(None, values)
                least[side] = min(least[side], time.thread_time() - started)
        del sessions
    errors = (np.abs(a - b).max() / np.abs(a).max() for a, b in zip(*outputs, strict=True))
    return least[0] / least[1], float(max(errors))


def row(path):
    values = in_own_process(values_for, path)
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "result.onnx")
        forms, seconds = in_own_process(tuned, path, target, values)
        ratio, error = in_own_process(speedup, (path, target), values)
        found = {"Model": path.stem, "graphlab": ratio}
        for peer in (onnxslim, onnxsim, onnxscript):
            try:
                in_own_process(peer, path, target)
                found[peer.__name__] = in_own_process(speedup, (path, target), values)[0]
            except Exception:
                found[peer.__name__] = "fails"
    found |= {"Taken": forms, "Seconds": seconds, "Error": error}
    print(found, flush=True)
    return found


def paths():
    if not (folder := os.environ.get("GRAPHLAB_TRANSFORMERS")):
        return []
    public = [corpus.path(f"onnx/{name}.onnx") for name in ONNX]
    return [*public, *(Path(folder, f"{name}.onnx") for name in EXPORTS)]


def rows():
    if not (table := list(map(row, paths()))):
        return []
    means = {
        name: statistics.geometric_mean(
            1 if each[name] == "fails" else each[name] for each in table
        )
        for name in ("graphlab", "onnxslim", "onnxsim", "onnxscript")
    }
    return [*table, {"Model": "Geometric mean", **means}]
