"""Each sentence, on a graph small enough to count by eye."""

import numpy as np
import pandas as pd
import pytest

import graphlab as gl
from tests import corpus, graphs

CHAIN = "x = Placeholder(); i = Identity(x); j = Identity(i); y = Neg(j); unused = Abs(x)"
UNGUARDED = "model_pruner(disable=[drives_control, driven_by_control, increases_edge_count])"


@pytest.fixture
def results(tmp_path):
    def written(subject, **options):
        return gl.read_results(gl.report(subject, tmp_path / "r.json", **options))

    return written


@pytest.fixture
def findings(results):
    def of(model, pipeline, **options):
        return results(gl.run(model, pipeline), **options)["runs"][0]["findings"]

    return of


def test_what_shrank_and_which_pass_did_it(findings):
    assert findings(graphs.model(CHAIN, fetch="y"), "prune_unreachable,model_pruner") == [
        "The graph shrank by 60%, from 5 to 2 nodes. "
        "The ops that lost most: `Identity` (2) and `Abs` (1).",
        "The steps that removed most nodes: `model_pruner` (2) and `prune_unreachable` (1).",
    ]


def test_nothing_shrank(findings):
    model = graphs.model("x = Placeholder(); y = Neg(x)")
    assert findings(model, "cleanup") == ["The graph still has 2 nodes."]
    assert findings(model, []) == ["The graph has 2 nodes."]


def test_weights_and_guessed_fetches(findings):
    model = graphs.model("a = Const(value=[1., 2.]); b = Const(value=[1., 2.]); y = Add(a, b)")
    assert "Constants and weights went from 16 B to 8 B." in findings(model, "cleanup")
    assert "all 2 nodes that nothing consumes" in findings(graphs.model(CHAIN), "cleanup")[1]


def test_a_change_in_weights_says_what_became_of_the_variables(findings):
    model = gl.datasets.load("dropout_checkpoint")
    constants = model.nodes.query("op == 'Const' and not name.str.contains('Initializer')")

    def enlarge_a_constant(model):
        value = np.zeros(10_000, np.float32)
        return gl.Edit(model).rewrite(constants[:1], "enlarged", attributes={"value": value})

    assert findings(model, enlarge_a_constant)[1].endswith(
        "No variable went: the change is in constants."
    )
    variables = model.nodes["op"].isin(["VariableV2", "VarHandleOp"]).sum()
    frozen = findings(
        model.with_roots("probabilities"), "set_constants({training: false}),inference"
    )[1]
    assert frozen.endswith(f"Variables went from {variables} to 0.")


@pytest.mark.parametrize(
    ("pipeline", "is_verified", "headline"),
    [
        ([], False, "Nothing changed"),
        ("cleanup", False, "30% fewer nodes, outputs not checked"),
        ("cleanup", True, "30% fewer nodes, outputs equal"),
        ("model_pruner(only=[], disable=[preserved])", False, "Nothing changed, unsafe options"),
    ],
)
def test_the_headline(results, pipeline, is_verified, headline):
    trace = gl.run(gl.datasets.load("onnx_branches"), pipeline)
    [run] = results(trace, verification=gl.verify(trace) if is_verified else None)["runs"]
    assert run["headline"] == headline


def test_equal_outputs_say_how_many_changes_ran(results, tmp_path):
    trace = gl.run(graphs.model(CHAIN, fetch="y"), "model_pruner")
    row = {"step": 1, "pass": "model_pruner", "verdict": "equal", "detail": "Compared y."}
    earlier_form = pd.DataFrame([row]).assign(tensor=None, max_error=None, culprit=None)
    table = earlier_form.assign(changes=3, share_run=1 / 3)
    [run] = results(trace, verification=earlier_form)["runs"]
    assert run["findings"][0].endswith("on the inputs that were tried.")
    [run] = results(trace, verification=table)["runs"]
    assert "1 of the 3 changes" in run["findings"][0]
    assert ">1 of 3</td>" in gl.report(trace, tmp_path / "r.html", verification=table).read_text()


def test_what_blocks_more_leaves_out_the_roots(findings):
    model = graphs.model(
        """x = Placeholder(); c = Neg(x); i = Identity(x, ^c); j = Identity(x, ^c)
        k = Identity(x, ^c); y = AddN(i, j, k, ^i)""",
        fetch=["y", "k"],
    )
    assert findings(model, "model_pruner")[-1] == (
        "The commonest reason why a node had to stay, for 2 of them: “It has a control input.” "
        "(`driven_by_control` in `model_pruner`)"
    )


def test_where_control_edges_rose(findings):
    found = findings(gl.datasets.gates(10, 10), f"prune_unreachable,{UNGUARDED}")
    assert found[0].startswith("Unsafe options were used in step 2 (`model_pruner`)")
    assert found[-2].endswith(
        "went from 20 to 100. They rose most at step 2 (`model_pruner`), from 20 to 100, where "
        "100 new ones stand in for removed nodes."
    )


@pytest.mark.parametrize(
    ("shapes", "batch_size", "sentence", "size"),
    [
        ([(2, 3), (1,)], None, "In all they carry 28 B.", 28),
        ([(None, 3), (1,)], 10, "In all they carry 124 B.", 124),
        ([(None, 3), (1,)], None, "In all they carry 4 B, not counting 1 of unknown size.", 4),
        ([(None, 3), (None,)], None, "Their size is unknown.", None),
    ],
)
def test_what_crosses_devices_and_unknown_is_not_zero(results, shapes, batch_size, sentence, size):
    model = graphs.model(
        f"""a = Placeholder(shape={shapes[0]}) @/cpu:0; b = Placeholder(shape={shapes[1]}) @/cpu:0
        y = AddN(a, a, b) @/gpu:0; done = NoOp(^y) @/gpu:0"""
    )
    [run] = results(gl.run(model, []), batch_size=batch_size)["runs"]
    assert run["findings"][-2] == (
        "One run makes 2 transfers between devices (2 before). Of these, 2 go from `CPU:0` to "
        f"`GPU:0`. {sentence}"
    )
    assert [link["bytes"] for link in run["traffic"]] == [size]


def test_a_format_without_control_edges_or_devices_says_so(tmp_path):
    page = gl.report(gl.run(gl.datasets.load("onnx_branches"), []), tmp_path / "r.html")
    assert "This format has no control edges and no devices." in page.read_text()


def test_pipelines_are_compared(results):
    model = gl.datasets.gates(10, 10)
    nodes = len(model.nodes)
    found = results([gl.run(model, p) for p in ("model_pruner", UNGUARDED, "model_pruner")])
    assert found["comparison"] == [
        "Pipeline 2 uses unsafe options.",
        f"Pipeline 2 leaves the fewest nodes: {nodes - 1}. The most is {nodes}.",
        "Pipelines 1 and 3 leave the fewest control edges: 20. The most is 100.",
    ]
    assert [run["name"] for run in found["runs"]][::2] == ["model_pruner", "model_pruner (2)"]
    tie = results({"a": gl.run(model, []), "b": gl.run(model, [])})
    assert tie["comparison"] == [f"Every pipeline leaves {nodes} nodes."]


def test_a_real_difference_leads_the_findings(results):
    def drop_tanh(model):
        return gl.Edit(model).bypass(model.nodes["op"] == "Tanh", "wrong")

    model = gl.datasets.load("onnx_branches")
    traces = [gl.run(model, "model_pruner"), gl.run(model, drop_tanh)]
    verdicts = list(map(gl.verify, traces))
    best, wrong, *_ = results(traces, verification=verdicts)["comparison"]
    assert best.startswith("Pipeline 1 is the best") and wrong == "Pipeline 2 changes the outputs."
    found = results(traces, verification=[None, verdicts[1]])
    assert found["comparison"][0] == wrong
    assert found["runs"][0]["verification"] is None
    assert found["runs"][1]["findings"][0].startswith("Outputs differ after step 1 (`drop_tanh`)")


@pytest.mark.parametrize(
    "name",
    [
        *gl.datasets.names(),
        "graphdef/a3c-pong-parameter-server.pbtxt",
        "savedmodel/keras-lstm",
    ],
)
def test_the_figures_agree_with_the_tables(results, name):
    trace = gl.run(gl.load(corpus.path(name)) if "/" in name else gl.datasets.load(name))
    [run] = results(trace)["runs"]
    for end, model in (("before", trace[0].model), ("after", trace.model)):
        counts = model.nodes.query("kind == 'op'")["op"].value_counts().to_dict()
        assert {row["op"]: row[end] for row in run["ops"] if row[end]} == counts
    for column in ("pass", "status", "nodes", "data_edges", "control_edges", "transfers"):
        assert [step[column] for step in run["steps"]] == list(trace.steps[column])
    changes = trace.decisions.query("kind == 'op' and action != 'kept'")
    assert {
        (row["pass"], row["action"], row["reason"]): row["nodes"]
        for row in run["reasons"]
        if row["action"] != "kept"
    } == changes.groupby(["pass", "action", "reason"]).size().to_dict()
    assert sum(link["transfers"] for link in run["traffic"]) == run["steps"][-1]["transfers"]
    assert run["warnings"] == trace.warnings
    kept = {(r["pass"], r["reason"]): r["nodes"] for r in run["reasons"] if r["action"] == "kept"}
    assert all(kept[row["pass"], row["guard"]] == row["nodes"] for row in run["blockers"])
