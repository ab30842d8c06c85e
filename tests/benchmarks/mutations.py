"""Plant wrong edits in public models, and count how many `verify` calls equal.

    GRAPHLAB_CORPUS=... python -m tests.benchmarks.mutations [--seed N] [part of a file name]...

Whether an edit can change a result is decided by `mutation_oracle`, which shares nothing with
`verify`. An edit after which the model no longer runs is too easy, so another is drawn. Each edit
that can change a result is verified as a step, and between two saved files. Every other one is made
in a model with two more outputs that it cannot change: an early tensor and a constant. The exit
status is 1 if 1% or more are called equal, in any of these settings.
"""

import argparse
import math
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import graphlab as gl
from graphlab.backends.registry import format_of
from graphlab.backends.running.child import RunError, call
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.reasons import Reason
from graphlab.core.traits import CONTROL_FLOW, Trait
from graphlab.core.walks import fan_in, fan_out
from tests import corpus
from tests.benchmarks import mutation_oracle

PLANTED = Reason("planted", "A mistake, made on purpose.")
TARGET = 0.01
DRAWS_A_MUTANT = 5
SECONDS = 120

# The number of edits for each model, and the shapes or values that its inputs need.
SPEECH = {"input": (1, 256), "state": (2, 1, 128), "sr": [16000, 8000]}
MODELS = {
    "onnx/silero-vad-nested-if.onnx": (100, SPEECH),
    "onnx/basic-pitch.onnx": (10, {}),
    "onnx/nested-loop.onnx": (8, {}),
    "tflite/mobilenet-uint8-metadata.tflite": (60, {}),
    "tflite/keyword-svdf.tflite": (30, {}),
    "tflite/mnist-lstm-float.tflite": (14, {}),
    "tflite/group-norm-composite.tflite": (10, {}),
    "tflite/duplicate-tensor-names.tflite": (8, {}),
    "tflite/nested-while.bin": (6, {}),
    "tflite/call-once-variables.bin": (4, {}),
    "graphdef/frozen-cifar.pb": (10, {}),
    "graphdef/frozen-fc-layers.pb": (10, {}),
    "graphdef/frozen-kws-ds-cnn.pb": (35, {}),
    "graphdef/frozen-kws-lstm-while.pb": (20, {}),
    "metagraph/linear-export-2016.meta": (16, {}),
    "metagraph/tflearn-2016.meta": (24, {}),
    "metagraph/dynamic-rnn-backprop.meta": (16, {}),
}
SWAPS = {"SAME": "VALID", "VALID": "SAME", "RELU": "NONE", "RELU6": "RELU", "NONE": "RELU"}
SWAPS |= {"TANH": "RELU", "reflect": "edge", "constant": "edge"}


def bypass_an_op(model, needed, random):
    graph = model.graph
    computes = graph.ops & graph.consumers(graph.edges.data) & ~graph.has(Trait.IDENTITY)
    node = pick(needed & computes & ~model.preserved, random)
    return node, gl.Edit(model).bypass([node], PLANTED), None


def swap_inputs(model, needed, random):
    graph, edges = model.graph, model.graph.edges
    has_two = graph.count(edges.dst[edges.data]) > 1
    node = pick(needed & graph.ops & has_two & ~graph.has(Trait.COMMUTATIVE | Trait.MERGE), random)
    rows = random.choice(np.flatnonzero((edges.dst == node) & edges.data), 2, replace=False)
    edit = gl.Edit(model).disconnect(rows, PLANTED)
    edit.connect(edges.src[rows], edges.src_port[rows], node, edges.dst_port[rows[::-1]])
    return node, edit, None


def change_an_attribute(model, needed, random):
    graph = model.graph
    for node in random.permutation(np.flatnonzero(needed & graph.ops & ~graph.has(Trait.CONSTANT))):
        options = [
            (key, other)
            for key, value in model.attributes(int(node)).items()
            if key[0] != "_" and key != "op_version" and (other := another(value)) is not None
        ]
        if options:
            key, value = options[random.integers(len(options))]
            return node, gl.Edit(model).rewrite([node], PLANTED, attributes={key: value}), None
    raise LookupError


def another(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return (0 if value else 1) if isinstance(value, int) else value * 2 + 0.01
    return SWAPS.get(value) if isinstance(value, str) else None


def change_a_constant(model, needed, random):
    """Change one element by half of its size, or all of them by a hundredth."""
    graph, source = model.graph, model.source
    node = pick(needed & graph.has(Trait.CONSTANT), random)
    value = np.array(model.constant(node))
    if not value.size or value.dtype.kind not in "iuf":
        raise LookupError
    index = random.integers(value.size)
    if value.dtype.kind != "f":
        value.flat[index] ^= max(1, abs(int(value.flat[index])) // 2)
    elif random.random() < 0.5:
        value.flat[index] = value.flat[index] * 1.5 or 0.1
    else:
        value *= 1.01
    spec = source.make_constant(value, source.output_type(graph, Tensor(node)))
    return node, gl.Edit(model).replace_with([node], spec, PLANTED), None


def drop_a_control_edge(model, needed, random):
    """Choose one that makes a write run, or that a write has to wait for."""
    graph, edges = model.graph, model.graph.edges
    writes = graph.has(Trait.EFFECT) & needed
    orders_a_write = writes[edges.src] | fan_in(graph, writes, edges[edges.data])[edges.dst]
    row = pick(edges.control & needed[edges.dst] & orders_a_write, random)
    edit = gl.Edit(model).disconnect(np.array([row]), PLANTED)
    return edges.dst[row], edit, tuple(map(graph.name_of, (edges.src[row], edges.dst[row])))


KINDS = (bypass_an_op, swap_inputs, change_an_attribute, change_a_constant, drop_a_control_edge)


def pick(candidates, random):
    if not candidates.any():
        raise LookupError
    return int(random.choice(np.flatnonzero(candidates)))


def with_more_outputs(model, spared):
    """Add outputs that agree whatever happens to the `spared` nodes and to all behind them."""
    graph = model.graph
    safe = fan_in(graph, model.in_role("fetch")) & ~fan_out(graph, spared) & (graph.scope == MAIN)
    safe &= graph.producers(graph.edges.data) & ~graph.has(CONTROL_FLOW | Trait.STATEFUL)
    safe &= ~fan_out(graph, graph.has(Trait.SWITCH | Trait.ENTER)) & ~model.rooted
    kinds = (graph.ops & graph.consumers(graph.edges.data), graph.has(Trait.CONSTANT))
    more = [node for kind in kinds for node in np.flatnonzero(safe & kind)[:1].tolist()]
    names = [model.source.tensor_name(graph, Tensor(node)) for node in more]
    return [*model.roots.query("role == 'fetch'")["name"].unique(), *names]


def verdicts(model, edit, fetches, folder, seed):
    """Return the verdict on an edit as a step, and between two files."""
    before = model.with_roots(fetch=fetches) if fetches else model

    def planted(_):  # Other roots change no id, so the same edit applies.
        edit.model, edit.proposal.roots = before, before.root_table
        return edit

    trace = gl.run(before, planted)
    paths = [Path(folder, f"{name}{model.source.suffix}") for name in ("before", "after")]
    roots = before.roots.query("role == 'fetch'")["name"].unique().tolist()
    files = [
        gl.load(gl.save(step.model, path), fetch=roots if model.source.has_control_edges else None)
        for step, path in zip(trace, paths, strict=True)
    ]
    return {
        setting: gl.verify(*subject, seed=seed, timeout=SECONDS)["verdict"].item()
        for setting, subject in (("step", [trace]), ("files", files))
    }


def mutants(name, folder, seed, share):
    """Yield two rows for each edit that leaves the model running, and can change a result."""
    count, hints = MODELS[name]
    count = math.ceil(count * share)
    model = gl.load(corpus.path(name))
    library = format_of(model).runtime.library
    random = np.random.default_rng(zlib.crc32(name.encode()) + seed)
    ends = [
        model.roots.query(f"role == '{r}'")["name"].unique().tolist() for r in ("feed", "fetch")
    ]
    path = Path(folder, "model" + {"tensorflow": ".pb"}.get(model.format, f".{model.format}"))

    def results(model, unordered=None):
        model.source.save(model, path)
        return call(library, SECONDS, mutation_oracle.results, path, *ends, hints, unordered)

    expected = mutation_oracle.steady(results(model), results(model))
    needed, seen, made = fan_in(model.graph, model.in_role("fetch")), set(), 0
    for draw in range(count * DRAWS_A_MUTANT):
        kind = KINDS[draw % len(KINDS)]
        try:
            node, edit, unordered = kind(model, needed, random)
            if (kind, node, unordered) in seen:
                continue
            seen.add((kind, node, unordered))
            trace = gl.run(model, lambda _, edit=edit: edit)
            outcome = mutation_oracle.judge(expected, results(trace.model))
            if unordered and outcome == "same":  # The schedule that the edge had ruled out.
                forced = mutation_oracle.judge(expected, results(trace.model, unordered))
                outcome = "changes" if forced == "changes" else outcome
        except (LookupError, RunError, gl.GraphlabError):
            continue
        if outcome == "broken" or trace[1].status != "changed":
            continue
        if outcome == "changes":
            fetches = with_more_outputs(model, model.graph.mask([node])) if made % 2 else None
            for setting, verdict in verdicts(model, edit, fetches, folder, seed).items():
                yield {
                    "format": model.format,
                    "kind": kind.__name__,
                    "node": model.graph.label(node),
                    "setting": setting,
                    "outputs": "several" if len(fetches or ends[1]) > 1 else "one",
                    "verdict": verdict,
                }
        if (made := made + 1) == count:
            return


def main(wanted, seed, share):
    rows = []
    for name in MODELS:
        if not wanted or any(part in name for part in wanted):
            with tempfile.TemporaryDirectory() as folder:
                found = list(mutants(name, folder, seed, share))
            tally = Counter((row["setting"], row["outputs"], row["verdict"]) for row in found)
            print(name, dict(tally), flush=True)
            for row in found:
                if row["verdict"] == "equal":
                    print("  missed: {kind} at {node}, as {setting}".format(**row), flush=True)
            rows += found
    if not rows:
        sys.exit("No edit changed a result.")
    table = pd.DataFrame(rows)
    for columns in (["setting", "outputs"], ["format"], ["kind"]):
        print(pd.crosstab([table[column] for column in columns], table["verdict"], margins=True))
    missed = (table["verdict"] == "equal").groupby([table["setting"], table["outputs"]]).mean()
    return bool(missed.max() >= TARGET)


if __name__ == "__main__":
    if not corpus.IS_PRESENT:
        sys.exit("Set GRAPHLAB_CORPUS to the folder that holds manifest.tsv.")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="parts of file names")
    parser.add_argument("--seed", type=int, default=0, help="for the edits, and for verify")
    parser.add_argument("--share", type=float, default=1, help="of the edits, for a quick run")
    options = parser.parse_args()
    sys.exit(main(options.names, options.seed, options.share))
