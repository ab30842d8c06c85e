"""`simplify` on seeded programs with open sizes. GRAPHLAB_SEEDS raises their number."""

import os
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

import graphlab as gl
from tests.passes.simplify import open_programs as programs

SEEDS = int(os.environ.get("GRAPHLAB_SEEDS", 0))
QUICK = {"onnx": 50, "tensorflow": 8, "tflite": 15}


def check(format, seed, folder):
    """Return how often the program ran, how often on an empty tensor, and whether it changed."""
    counts, outputs = Counter(), []
    with suppress(Exception):  # The runtime refuses some programs at any size.
        written = programs.FORMATS[format](seed)
        before = written.original()
        for values in map(programs.feed, programs.SIZES):
            with suppress(Exception):
                outputs.append((values, before(values)))
    if not outputs:
        return counts
    content = written.content
    if seed % 2:
        with suppress(Exception):
            content = written.annotated(programs.feed([programs.ANNOTATED_AT] * 2))
            counts["stale"] = 1
    (source := folder / f"before{written.suffix}").write_bytes(content)
    trace = gl.run(gl.load(source, **written.options), "simplify")
    if not any(step.status == "changed" for step in trace):
        return Counter()
    saved = gl.save(trace.model, folder / f"after{written.suffix}").read_bytes()
    after, (stated, inner) = written.runner(saved), written.stated_and_found(saved)
    for values, expected in outputs:
        context = f"seed {seed}, sizes {[value.shape for value in values.values()]}"
        for ours, theirs in zip(after(values), expected, strict=True):
            assert ours.shape == theirs.shape, context
            np.testing.assert_allclose(ours, theirs, rtol=2e-3, err_msg=context)
        for shape, value in zip(stated, inner(values) if stated else [], strict=True):
            assert programs.agrees(shape, np.shape(value)), context
        counts.update(runs=1, empty=any(not value.size for value in values.values()))
    return counts + Counter(programs=1)


@pytest.mark.parametrize("format", programs.FORMATS)
def test_programs_run_alike_and_state_true_shapes(format, tmp_path):
    pytest.importorskip({"tflite": "ai_edge_litert"}.get(format, format))
    if format == "onnx":
        pytest.importorskip("onnxruntime", minversion="1.28")  # 1.26 crashes on stale shapes.
    seeds = range(SEEDS or QUICK[format])
    counts = sum((check(format, seed, tmp_path) for seed in seeds), Counter())
    assert counts["programs"] >= len(seeds) / 2
    assert min(counts["empty"], counts["stale"]) > 0
