from collections import Counter
from itertools import pairwise

import pytest

import graphlab as gl
from graphlab import analysis
from graphlab.core.editing.apply import apply
from tests import graphs
from tests.random_graphs import random_graph

RECKLESS = gl.passes.ModelPruner(
    disable=["drives_control", "driven_by_control", "increases_edge_count"]
)


@pytest.mark.parametrize("seed", range(15))
def test_the_predicted_cost_is_what_removal_does(seed):
    model = random_graph(seed, 30).model(feed=["one"] * (seed % 2))
    before, costs = model.graph.edges, analysis.removal_costs(model)
    assert len(costs) > 3
    for node, cost in costs.iterrows():
        edit = gl.Edit(model).bypass([node], "test")
        after = apply(edit, protect_roots=False).model.graph.edges
        assert len(after) - len(before) == cost["edge_change"], cost["name"]
        assert after.control.sum() - before.control.sum() == cost["control_change"]


def test_removals_along_a_chain_compound():
    model = gl.datasets.gates(4, 5, length=6)
    gates = analysis.removal_costs(model)
    cost = analysis.joint_cost(model, gates)
    assert cost.exact and cost.together == 4 * 5 * (6 * 7 // 2) - 6 * (4 + 5 + 1)
    assert cost.together > 2 * cost.separately
    assert not analysis.joint_cost(model, gates, edge_budget=10).exact


def test_each_new_control_edge_names_the_node_that_caused_it():
    trace = gl.run(gl.datasets.gates(10, 10), RECKLESS)
    new = analysis.new_control_edges(trace)
    assert len(new) == 100 and set(new["cause"]) == {"gate_0/gate"}
    changes = analysis.control_edge_changes(trace)
    assert changes.iloc[1].tolist() == ["model_pruner", 100, 100, 100, 20, 4]
    assert changes["longest_chain"][0] == 5


@pytest.mark.parametrize("seed", range(10))
def test_the_changes_are_the_difference_between_the_edge_tables(seed):
    trace = gl.run(random_graph(seed, 60).model(), [RECKLESS, "cleanup"])
    changes, new = analysis.control_edge_changes(trace), analysis.new_control_edges(trace)
    edges = [
        Counter(step.model.edges.query("control")[["src", "dst"]].itertuples(index=False))
        for step in trace
    ]
    for step, (before, after) in enumerate(pairwise(edges), 1):
        added, removed = (after - before).total(), (before - after).total()
        assert changes.loc[step, ["added", "removed"]].tolist() == [added, removed]
        causes = new["cause"][new["step"] == step]
        assert len(causes) == added
        assert set(causes) <= set(trace[step].decisions.query("action != 'kept'")["name"])
    assert len(new)


def test_the_plot_shows_twenty_control_edges_becoming_a_hundred():
    plot = gl.plots.control_edges_by_step(gl.run(gl.datasets.gates(10, 10), RECKLESS))
    present, inherited, totals = plot.data
    assert (present.x, inherited.x) == ((20, 0), (0, 100))
    assert [text.strip() for text in totals.text] == ["20", "100 (+80)"]


def test_a_redundant_edge_comes_with_its_path():
    model = graphs.model("a = Const(); b = Neg(a); c = Neg(b); d = NoOp(^a, ^c)")
    edges = analysis.redundant_control_edges(model)
    assert edges[["src_name", "dst_name"]].to_numpy().tolist() == [["a", "d"]]
    assert analysis.implying_path(model, "a", "d") == ["a", "b", "c", "d"]
    with pytest.raises(gl.UsageError, match="No other path"):
        analysis.implying_path(model, "c", "d")


def test_ablation_weighs_nodes_against_edges():
    table = gl.ablate(gl.datasets.gates(10, 10))
    assert table.loc["drives_control", "extra_nodes_removed"] == 0  # Two more guards hold it.
    assert table.loc["all", ["extra_nodes_removed", "edges_added"]].tolist() == [1, 79]


def test_an_ablation_past_the_budget_is_predicted_not_run():
    row = gl.ablate(gl.datasets.gates(5000, 5000)).loc["all"]
    assert row["status"] == "over_budget" and row["predicted_edges"] >= 25_000_000
    assert row[["extra_nodes_removed", "edges_added"]].isna().all()
