"""Verify `cleanup` and `inference` on the corpus, less its huge training graphs.

    GRAPHLAB_CORPUS=... python -m tests.benchmarks.verify_corpus [part of a file name]...

Prints one line for each model and preset, and exits with 1 if any step is `different`.
"""

import sys
import time
from collections import Counter

import graphlab as gl
from tests import corpus

FOLDERS = ("onnx", "tflite", "graphdef", "savedmodel", "metagraph", "events")
HUGE = ("bert-train", "inception-v3", "nmt-train", "resnet101", "resnet18-train", "vdcnn")
WORST_FIRST = ("different", "inconclusive", "not_run", "equal")


def trace_of(path, preset):
    """Run a preset. A graph that only trains is asked for its likely outputs."""
    model = gl.load(path)
    try:
        return gl.run(model, preset)
    except gl.UsageError:
        return gl.run(model.with_roots(fetch=gl.analysis.likely_outputs(model)[:3]), preset)


def worst_step(trace):
    """Return the last row that has the worst verdict, among the steps that changed the model."""
    verdicts = gl.verify(trace)
    changed = (trace.steps["status"][verdicts["step"]] == "changed").to_numpy()
    verdicts = verdicts[changed] if changed.any() else verdicts
    worst = min(verdicts["verdict"], key=WORST_FIRST.index)
    return verdicts[verdicts["verdict"] == worst].iloc[-1]


def main(wanted):
    totals = Counter()
    for folder in FOLDERS:
        for entry in (parameter.values[0] for parameter in corpus.entries(folder)):
            is_named = any(part in entry["file"] for part in wanted or HUGE)
            if is_named != bool(wanted):
                continue
            for preset in ("cleanup", "inference"):
                started = time.perf_counter()
                try:
                    trace = trace_of(entry["path"], preset)
                except gl.GraphlabError as error:
                    print(f"{entry['file']} {preset}: refused. {error}", flush=True)
                    continue
                row = worst_step(trace)
                totals[folder, preset, row["verdict"]] += 1
                first, last = trace.steps["nodes"].iloc[[0, -1]]
                print(
                    f"{entry['file']} {preset}: {row['verdict']}, {first:,} to {last:,} nodes, "
                    f"{time.perf_counter() - started:.0f} s. {row['pass']}: {row['detail']}",
                    flush=True,
                )
    for key, count in sorted(totals.items()):
        print(*key, count)
    return any(verdict == "different" for _, _, verdict in totals)


if __name__ == "__main__":
    if not corpus.IS_PRESENT:
        sys.exit("Set GRAPHLAB_CORPUS to the folder that holds manifest.tsv.")
    sys.exit(main(sys.argv[1:]))
