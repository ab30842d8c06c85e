"""The table of every node, read back from the page."""

import base64
import gzip
import json
import re
from collections import Counter
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest

import graphlab as gl
from graphlab.reporting import fates
from tests import corpus, graphs
from tests.backends.onnx.models import parse


def table_in(page):
    [packed] = re.findall(r'<script type="application/gzip">(.*?)</script>', page)
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def stories(table, run=0):
    """Return each decision as step, name, function, action and target."""
    return [
        (event["step"], table["name"][row], table["function"][row], event["action"], target)
        for event in table["events"][run]
        for row, target in zip(
            accumulate(event["gaps"]), event["targets"] or [""] * len(event["gaps"]), strict=True
        )
    ]


@pytest.mark.parametrize(
    "name",
    [
        "dropout_checkpoint",
        "keras_classifier",
        "tflite_classifier",
        "onnx_branches",
        "onnx/silero-vad-nested-if.onnx",
        "onnx/resnet18-local-functions.textproto",
    ],
)
def test_every_node_and_every_change_of_every_run_is_there(name):
    model = gl.load(corpus.path(name)) if "/" in name else gl.datasets.load(name)
    model = model.with_roots("probabilities" if name == "dropout_checkpoint" else None)
    traces = [gl.run(model, pipeline) for pipeline in ("inference", "dependency_optimizer")]
    table = fates.fates(traces).table
    for run, trace in enumerate(traces):
        rows = zip(table["name"], table["function"], table["addedBy"], strict=True)
        listed = {(name, function) for name, function, by in rows if by in (-1, run)}
        for end in (model, trace.model):
            assert set(zip(end.nodes["name"], end.nodes["function"], strict=True)) <= listed
        changes = trace.decisions.query("action != 'kept' and kind != 'function'")
        expected = changes[["step", "name", "function", "action", "target"]].itertuples(index=False)
        told = [story for story in stories(table, run) if story[3] != "kept"]
        unlinked = [(*story[:4], "") for story in told]  # An inlined node also gets a link.
        assert Counter(told) | Counter(unlinked) >= Counter(map(tuple, expected))
        went = {story[1:3] for story in told if story[3] in ("removed", "bypassed", "merged")}
        gone = model.nodes.drop(trace.model.nodes.index, errors="ignore")
        assert set(zip(gone["name"], gone["function"], strict=True)) <= went
        assert len(went) <= (~trace.model.graph.alive).sum()


def assert_adds_up(model, pipeline, tmp_path):
    trace = gl.run(model, pipeline)
    table = table_in(gl.report(trace, tmp_path / "r.html").read_text())
    nodes = [step.model.nodes.query("kind != 'function'") for step in trace]
    held = {node for of_step in nodes for node in of_step.index}
    assert len(table["name"]) == len(held)
    ends = [e for e in table["events"][0] if e["action"] in ("removed", "bypassed", "merged")]
    assert len({row for e in ends for row in accumulate(e["gaps"])}) == len(held) - len(nodes[-1])

    expected = Counter()
    for step in list(trace)[1:]:
        ops = nodes[step.index - 1].query("kind == 'op'").index  # Folding makes some weights.
        changes = step.decisions.query("action != 'kept'")
        changes = changes[changes["id"].isin(ops) | changes["kind"].eq("op")]
        for action, reasons in changes[["action", "reason"]].to_numpy():
            expected[step.name, action, reasons.split(", ")[0]] += 1
    told = Counter()
    for row in gl.read_results(gl.report(trace, tmp_path / "r.json"))["runs"][0]["reasons"]:
        told[row["pass"], row["action"], row["reason"]] += row["nodes"] * (row["action"] != "kept")
    assert +told == expected


@pytest.mark.parametrize("name", ["onnx/basic-pitch.onnx", "onnx/silero-vad-nested-if.onnx"])
def test_the_rows_and_the_reasons_add_up_to_the_traces(name, tmp_path):
    assert_adds_up(gl.load(corpus.path(name)), "inference,simplify", tmp_path)


@pytest.mark.full
@pytest.mark.parametrize(
    "entry", corpus.entries("graphdef", "metagraph", "savedmodel", "onnx", "tflite")
)
def test_they_add_up_for_every_public_model(entry, tmp_path):
    model = gl.load(entry["path"])
    if model.flaws:
        pytest.skip("Passes refuse a malformed graph")
    without_tensorflow = "cleanup,inline_functions,prune_unreachable"
    assert_adds_up(model, "simplify" if model.format == "onnx" else without_tensorflow, tmp_path)


FOLDING = """g (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y)
    <float[1, 1, 1, 1] w = {2}, float[1, 1, 1, 1] b = {3}> {
    [negated] nb = Neg(b)
    [conv] c = Conv(x, w)
    [add] y = Add(c, nb)
}"""


def test_rows_are_nodes_that_a_step_held_with_their_tensors_and_last_ops():
    trace = gl.run(gl.load(parse(FOLDING)), "simplify")
    table = fates.fates([trace]).table
    held = {node for step in trace for node in step.model.nodes.index}
    assert len(table["name"]) == len(held)
    assert table["tensors"][table["name"].index("conv")] == "c"
    assert "Conv" in [op for event in table["events"][0] for op in event["ops"]]
    folded = [row["nodes"] for row in fates.reasons(trace) if row["reason"] == "folded"]
    assert folded == [1]  # It became a weight.


def test_a_node_of_a_branch_that_was_taken_links_to_its_copy():
    text = """g (float[2] x) => (float[2] y) <bool c = {1}> { y = If(c) <
        then_branch = t () => (float[2] a) { [taken] a = Neg(x) },
        else_branch = e () => (float[2] b) { [dead] b = Abs(x) }> }"""
    trace = gl.run(gl.load(parse(text)), "inference")
    links = {
        story[1]: story[4] for story in stories(fates.fates([trace]).table) if story[3] == "removed"
    }
    [copy] = trace.model.nodes.query("op == 'Neg'")["name"]
    assert (links["taken"], links["dead"]) == (copy, "")


def test_a_kept_node_shows_what_blocked_it():
    model = graphs.model("x = Placeholder(); i = Identity(x); y = Neg(i)")
    trace = gl.run(model, lambda model: gl.Edit(model).keep(["i"], "shared"))
    [decision] = trace[1].decided
    step = replace(trace[1], decided=(replace(decision, targets=np.array([2])),))
    trace = replace(trace, _steps=(trace[0], step))
    table = fates.fates([trace]).table
    assert stories(table) == [(1, "i", "", "kept", "y")]
    assert table["events"][0][0]["targetWords"] == "Blocked by"
    assert trace.why("i")["target"].tolist() == ["y"]


def many_unused(count):
    graph = graphs.graph_def("x = Placeholder(); rare = Identity(x); y = Neg(rare)")
    for number in range(count):
        graph.node.add(name=f"tower_{number % 7}/block_{number}/<é>/wait", op="NoOp")
    return gl.run(gl.load(graph, fetch="y"), "prune_unreachable,model_pruner")


def test_a_hundred_thousand_nodes_are_all_in_a_small_page(tmp_path):
    path = gl.report(many_unused(100_000), tmp_path / "r.html")
    table = table_in(path.read_text())
    assert path.stat().st_size < 6 * 10**6
    assert len(table["name"]) == 100_003
    assert table["isWhole"]
    assert (1, "tower_4/block_99999/<é>/wait", "", "removed", "") in stories(table)


def test_past_the_limit_rare_reasons_stay_and_the_page_says_what_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(fates, "MOST_ROWS", 20)
    page = gl.report(many_unused(100), tmp_path / "r.html").read_text()
    table = table_in(page)
    assert (len(table["name"]), table["isWhole"]) == (20, False)
    assert (2, "rare", "", "bypassed", "x") in stories(table)
    assert re.search(r"stops at 20 rows.* It leaves out\s+83 removed\.", page)
