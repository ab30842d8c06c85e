"""What `fuse` finds in four ONNX transformers, and how fast they then run.

GRAPHLAB_TRANSFORMERS names their folder. A decoder computes one token after 2,048, and any other
model 128 tokens or one input.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import graphlab as gl

MODELS = ("smollm2", "whisper", "vit", "minilm")
PIPELINE = "inference,simplify,set_opset(23),fuse,simplify"
FUSED = ("Attention", "RotaryEmbedding", "LayerNormalization", "RMSNormalization", "Gelu")
PAST, TOKENS, RUNS = 2048, 128, 10


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def feeds(inputs):
    past = PAST if any("past" in given.name for given in inputs) else 0
    steps, random = 1 if past else TOKENS, np.random.default_rng(0)

    def value(given):
        if given.type != "tensor(float)":
            return np.ones((1, steps + past * ("mask" in given.name)), np.int64)
        sizes = enumerate(given.shape)
        return random.random(
            [n if isinstance(n, int) else past if axis else 1 for axis, n in sizes], np.float32
        )

    return {given.name: value(given) for given in inputs}


def row(path):
    trace = gl.run(gl.load(path), PIPELINE)
    with tempfile.TemporaryDirectory() as folder:
        sessions = session(path), session(gl.save(trace.model, Path(folder, path.name)))
    given, times = feeds(sessions[0].get_inputs()), np.zeros((RUNS, 2))
    for run, side in np.ndindex(times.shape):
        started = time.process_time()
        sessions[side].run(None, given)
        times[run, side] = time.process_time() - started
    (before, after), counts = times.min(axis=0), trace.model.nodes["op"].value_counts()
    return {
        "Model": path.stem,
        "Nodes": int(trace.steps["nodes"].iloc[0]),
        "Fused": int(trace.steps["nodes"].iloc[-1]),
        **{op: int(counts.get(op, 0)) for op in FUSED},
        "Speed": float(before / after),
    }


def rows():
    folder = os.environ.get("GRAPHLAB_TRANSFORMERS")
    return [row(Path(folder, f"{name}.onnx")) for name in MODELS] if folder else []
