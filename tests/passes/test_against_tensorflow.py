"""Random graphs and public models, judged by real Grappler and by real execution."""

import itertools

import pytest

import graphlab as gl
from tests import corpus, graphs, oracle
from tests.benchmarks.grappler_cleanup import META_GRAPHS, sizes
from tests.random_graphs import INITIALIZE, STATE, random_graph

PRUNING = "prune_unreachable,model_pruner"


def main_ops(model):
    nodes = model.nodes
    return set(nodes["name"][(nodes["function"] == "") & (nodes["kind"] == "op")])


def behaviour(model, fetch, flags, **more):
    """Return the fetched values and the counter, over calls with each setting of the flags."""
    results = []
    with oracle.session(model) as session:
        session.run(INITIALIZE)
        for p, q in flags:
            feed = {"x": 3.0, "w": -5.0, "p": p, "q": q, **more}
            fed = model.roots["name"][model.roots["role"] == "feed"].tolist()
            feed = {f"{name}:0": value for name, value in feed.items() if name in fed}
            results.append(session.run([f"{name}:0" for name in fetch], feed))
            results.append(session.run(f"{STATE}:0"))
    return results


def pruned_by_grappler(graph):
    meta = oracle.meta_graph(graphs.graph_def(graph.text), [*graph.fetch, INITIALIZE, STATE])
    return {node.name for node in oracle.grappler(meta, "pruning").node}


@pytest.mark.parametrize("seed", range(60))
def test_pruning_keeps_the_nodes_that_grappler_keeps(seed):
    graph = random_graph(seed, hazards=False)
    assert main_ops(gl.run(graph.model(), PRUNING).model) == pruned_by_grappler(graph)


@pytest.mark.parametrize("seed", range(40))
def test_a_soundness_rule_holds_each_node_that_only_grappler_removes(seed):
    graph = random_graph(seed)
    trace, theirs = gl.run(graph.model(), PRUNING), pruned_by_grappler(graph)
    ours, decisions = main_ops(trace.model), trace[-1].decisions

    def held_by(guards):
        return ours & set(decisions["name"][decisions["reason"].str.contains(guards)])

    awaited = gl.analysis.fan_in(trace.model, held_by("awaits_unread_port"))
    assert ours - theirs <= held_by("driven_by_switch|feeds_merge") | set(awaited["name"])
    assert theirs <= ours


def test_a_port_is_in_use_even_if_it_only_leads_to_an_awaited_identity_n():
    text = """x = Placeholder(shape=()); a = Neg(x); b = Abs(x); i = IdentityN(a, b)
        c = Neg(i:1); j = IdentityN(x, c); y = Neg(i, ^j)"""
    theirs = oracle.grappler(oracle.meta_graph(graphs.graph_def(text), ["y"]), "pruning")
    assert "i" not in {node.name for node in theirs.node}
    assert gl.run(graphs.model(text, fetch="y"), PRUNING)[-1].status == "unchanged"


@pytest.mark.parametrize("name", META_GRAPHS)
def test_pruning_public_meta_graphs_matches_grappler(name):
    path = corpus.path(f"metagraph/{name}.meta")
    pruned = oracle.grappler(oracle.public_meta_graph(path), "pruning")
    expected = {node.name: sorted(i.removesuffix(":0") for i in node.input) for node in pruned.node}
    ours = oracle.saved_graph_def(gl.run(gl.load(path), PRUNING).model)
    assert {
        node.name: sorted(i.removesuffix(":0") for i in node.input) for node in ours.node
    } == expected


@pytest.mark.parametrize("name", META_GRAPHS)
def test_cleanup_leaves_no_more_than_grappler(name):
    _, (nodes, control_edges), ours = sizes(name)
    assert ours[0] <= nodes
    assert ours[1] <= control_edges


@pytest.mark.parametrize("seed", range(60))
def test_passes_keep_values_and_side_effects(seed):
    graph, flags = random_graph(seed), list(itertools.product([False, True], repeat=2))
    model = graph.model()
    expected = behaviour(model, graph.fetch, flags)
    for pipeline in (PRUNING, "dependency_optimizer", "common_subgraph_elimination", "cleanup"):
        assert behaviour(gl.run(model, pipeline).model, graph.fetch, flags) == expected, pipeline


@pytest.mark.parametrize("seed", range(40))
def test_dead_branches_keeps_values_and_side_effects(seed):
    graph, p = random_graph(seed), bool(seed % 2)
    model, flags = graph.model(), [(p, False), (p, True)]
    trace = gl.run(model, [gl.passes.SetConstants({"p": p}), "dead_branches,cleanup"])
    expected = behaviour(model, graph.fetch, flags)
    assert behaviour(trace[2].model, graph.fetch, flags) == expected
    assert behaviour(trace.model, graph.fetch, flags) == expected

    fold_all = "set_constants({q: true}),dead_branches(disable=runs_effect)"
    both = gl.run(trace, fold_all).model
    assert not {"Switch", "Merge"} & set(both.nodes["op"])


@pytest.mark.parametrize("seed", range(20))
def test_cleanup_reaches_a_fixed_point(seed):
    clean = gl.run(random_graph(seed, 80).model()).model
    assert set(gl.run(clean).steps["status"]) == {"input", "unchanged"}
