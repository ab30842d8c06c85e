"""Verify the presets on the corpus, less its huge training graphs.

    GRAPHLAB_CORPUS=... python -m tests.benchmarks.verify_corpus [--simplify] [part of a name]...

`cleanup` and `inference` are verified step by step. With `--simplify`, `simplify` and
`inference,simplify` are verified from end to end, at two sizes where inputs have dynamic ones.
Prints one line for each model and pipeline, and exits with 1 if any is `different`.
"""

import argparse
import sys
import time
from collections import Counter

import graphlab as gl
from tests import corpus

FOLDERS = ("onnx", "tflite", "graphdef", "savedmodel", "metagraph", "events")
HUGE = ("bert-train", "inception-v3", "nmt-train", "resnet101", "resnet18-train", "vdcnn")
WORST_FIRST = ("different", "inconclusive", "not_run", "equal")
BATCH_SIZES = (2, 3)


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


def worst_size(trace):
    """Return the worst row from comparing the last model with the first one that has its roots."""
    dropping = [step for step in trace if step.name == "drop_training_roots"]
    first = dropping[0].model if dropping else trace[0].model
    sizes = BATCH_SIZES if has_dynamic_inputs(trace.model) else BATCH_SIZES[:1]
    rows = [gl.verify(first, trace.model, batch_size=size).iloc[0] for size in sizes]
    row = min(rows, key=lambda row: WORST_FIRST.index(row["verdict"])).copy()
    row["pass"] = f"batch sizes {sizes}"
    return row


def has_dynamic_inputs(model):
    types = (model.source.output_type(model.graph, fed) for fed in model.fed_tensors)
    return any(known.fixed_shape is None for known in types)


def main(wanted, presets, worst):
    totals = Counter()
    for folder in FOLDERS:
        for entry in (parameter.values[0] for parameter in corpus.entries(folder)):
            is_named = any(part in entry["file"] for part in wanted or HUGE)
            if is_named != bool(wanted):
                continue
            for preset in presets:
                started = time.perf_counter()
                try:
                    trace = trace_of(entry["path"], preset)
                except gl.GraphlabError as error:
                    print(f"{entry['file']} {preset}: refused. {error}", flush=True)
                    continue
                row = worst(trace)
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
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="parts of file names")
    parser.add_argument("--simplify", action="store_true")
    options = parser.parse_args()
    if options.simplify:
        sys.exit(main(options.names, ("simplify", "inference,simplify"), worst_size))
    sys.exit(main(options.names, ("cleanup", "inference"), worst_step))
