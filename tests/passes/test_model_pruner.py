import pytest

import graphlab as gl
from tests import graphs
from tests.graphs import lines, verdict
from tests.notes import notes
from tests.random_graphs import random_graph

COND = 'x = Placeholder(); p = Placeholder(dtype="bool"); s = Switch(x, p)\n'
CONTROL_GUARDS = ["drives_control", "driven_by_control", "increases_edge_count"]


def prune(text, fetch="y", feed=None, **options):
    return gl.run(graphs.model(text, fetch=fetch, feed=feed), gl.passes.ModelPruner(**options))


def test_a_chain_collapses_and_each_link_says_where_it_went():
    trace = prune(
        "x = Placeholder(); a = Identity(x); b = StopGradient(a); c = AddN(b); y = Neg(c)"
    )
    assert lines(trace.model) == {"x": "Placeholder()", "y": "Neg(x)"}
    assert trace.decisions[["action", "target"]].to_numpy().tolist() == [["bypassed", "x"]] * 3


def test_a_fetched_identity_stays():
    trace = prune("x = Placeholder(); s = Square(x); y = Identity(s)")
    assert verdict(trace, "y") == ("kept", "preserved")


def test_the_port_is_forwarded():
    trace = prune(
        "x = Placeholder(); a = Const(value=0); s = Split(a, x, num_split=2);"
        "i = Identity(s:1); y = Neg(i)"
    )
    assert lines(trace.model)["y"] == "Neg(s:1)"


def test_inherited_control_inputs_come_last():
    text = "a = Placeholder(); b = Placeholder(); c = Neg(b); i = Identity(a, ^c); y = Add(i, b)"
    trace = prune(text, disable=CONTROL_GUARDS)
    into_y = trace.model.edges.query("dst_name == 'y'")
    assert into_y["src_name"].tolist() == ["a", "b", "c"]
    assert into_y["dst_port"].tolist() == [0, 1, -1]
    assert trace.steps["safe"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("guard", "text"),
    [
        ("drives_control", "x = Placeholder(); i = Identity(x); y = Neg(x, ^i)"),
        ("driven_by_control", "x = Placeholder(); c = Neg(x); i = Identity(x, ^c); y = Neg(i)"),
        ("driven_by_another_device", "x = Placeholder(); i = Identity(x) @/cpu:1; y = Neg(i)"),
        ("receives_ref", "v = VariableV2(); i = Identity(v); y = Neg(i)"),
        ("driven_by_switch", COND + "i = Identity(s:1); y = Neg(i)"),
        ("feeds_merge", "x = Placeholder(); i = Identity(x); y = Merge(i, x)"),
        (
            "increases_edge_count",
            "x = Placeholder(); a = Neg(x); b = Neg(x); i = StopGradient(x, ^a, ^b)\n"
            "c = Neg(i); d = Neg(i); y = Add(c, d)",
        ),
    ],
)
def test_each_guard_holds_alone_and_can_be_switched_off(guard, text):
    assert verdict(prune(text), "i") == ("kept", guard)
    assert "i" not in lines(prune(text, disable=[guard]).model)


def test_a_kept_node_names_every_guard():
    trace = prune("v = VariableV2(); i = Identity(v) @/cpu:1; y = Neg(v, ^i)")
    assert verdict(trace, "i") == ("kept", "drives_control, driven_by_another_device, receives_ref")


def test_a_function_named_as_an_op_holds_its_neighbours():
    graph = graphs.graph_def("x = Placeholder(); i = Identity(x); y = f(i)")
    function = graph.library.function.add(signature={"name": "f"}, ret={"out": "a"})
    function.signature.input_arg.add(name="a", type="DT_FLOAT")
    function.signature.output_arg.add(name="out", type="DT_FLOAT")
    trace = gl.run(gl.load(graph, fetch="y"), "model_pruner")
    assert verdict(trace, "i") == ("kept", "connected_to_function")


def test_ten_by_ten_control_edges_become_a_hundred():
    text = "x = Placeholder()\n" + "".join(
        f"in{i} = Neg(x); out{i} = NoOp(^gate)\n" for i in range(10)
    )
    text += f"gate = Identity(x, {', '.join(f'^in{i}' for i in range(10))})"
    fetch = [f"out{i}" for i in range(10)]
    assert verdict(prune(text, fetch), "gate") == ("kept", ", ".join(CONTROL_GUARDS))
    edges = prune(text, fetch, disable=CONTROL_GUARDS).model.edges
    assert (edges["control"] & edges["src_name"].str.startswith("in")).sum() == 100
    with pytest.raises(gl.EdgeLimitError) as refusal:
        model = graphs.model(text, fetch=fetch)
        gl.run(model, gl.passes.ModelPruner(disable=CONTROL_GUARDS), edge_budget=50)
    assert refusal.value.predicted == 110


def test_idle_no_ops_and_constants_go():
    trace = prune("x = Placeholder(); n = NoOp(); c = Const(); y = Neg(x, ^n, ^c)")
    assert lines(trace.model) == {"x": "Placeholder()", "y": "Neg(x)"}


def test_a_branch_pivot_stays_even_if_control_edges_may_move():
    text = COND + "t = Identity(s:1); y = Const(^t)"
    assert lines(prune(text, disable=CONTROL_GUARDS).model)["y"] == "Const(^t)"


@pytest.mark.parametrize(
    ("guard", "text", "feed"),
    [
        (
            "driven_by_switch",
            COND + "a = StopGradient(s:1); i = StopGradient(a); y = Const(^i)",
            None,
        ),
        (
            "feeds_merge",
            COND
            + "t = Identity(s:1); a = StopGradient(x, ^t); i = StopGradient(a); y = Merge(i, s)",
            None,
        ),
        (
            "driven_by_feed",
            "x = Placeholder(); f = Neg(x); i = StopGradient(f); y = Const(^i)",
            "f",
        ),
        (
            "awaits_unread_port",
            "v = VariableV2(); x = Placeholder(); a = Assign(v, x);i = IdentityN(x, a); y = Neg(i)",
            None,
        ),
    ],
)
def test_where_grappler_is_unsound_the_node_stays(guard, text, feed):
    assert verdict(prune(text, feed=feed), "i") == ("kept", guard)


def test_unread_ports_go_with_what_only_they_needed():
    trace = prune(
        "x = Placeholder(); a = Neg(x); b = Square(x); c = Abs(x);"
        "i = IdentityN(a, b, c); y = Sub(i:2, i:1)"
    )
    assert lines(trace.model) == {
        "x": "Placeholder()",
        "b": "Square(x)",
        "c": "Abs(x)",
        "i": "IdentityN(b, c)",
        "y": "Sub(i:1, i)",
    }
    assert trace.model.attributes("i")["T"] == ["float32"] * 2


def test_removing_a_gradient_stop_is_noted_and_can_be_forbidden():
    text = "x = Placeholder(); s = StopGradient(x); y = Mul(s, x)"
    assert "gradients_differ" in notes(prune(text).warnings[0])
    assert lines(prune(text).model)["y"] == "Mul(x, x)"
    careful = graphs.model(text, fetch="y", non_differentiable_rewrites=False)
    assert verdict(gl.run(careful, "model_pruner"), "s") == ("kept", "stops_gradient")


def test_only_limits_the_candidates():
    trace = prune("x = Placeholder(); a = Identity(x); b = Identity(a); y = Neg(b)", only=["b:0"])
    assert lines(trace.model)["y"] == "Neg(a)"
    assert trace.decisions["name"].tolist() == ["b"]


def test_the_2017_rules_leave_bypassed_nodes_and_ignore_feeds():
    trace = prune(
        "x = Placeholder(); a = Identity(x); b = StopGradient(a);"
        "d = Identity(b) @/cpu:0; y = Neg(d)",
        feed="a",
        rules="2017",
    )
    assert lines(trace.model) == {
        "x": "Placeholder()",
        "a": "Identity(x)",
        "b": "StopGradient(x)",
        "d": "Identity(x)",
        "y": "Neg(d)",
    }
    assert verdict(trace, "d") == ("kept", "explicitly_placed")
    assert not trace[1].safe


def test_switching_preserved_off_loses_the_root_with_a_warning():
    trace = prune("x = Placeholder(); y = Identity(x)", disable="preserved")
    assert "y" not in trace.model.roots["name"].tolist()
    assert any("'y'" in warning for warning in trace.warnings)


def test_a_misspelt_guard_is_refused():
    with pytest.raises(gl.UsageError, match="Did you mean 'feeds_merge'"):
        gl.passes.ModelPruner(disable=["feed_merge"])


@pytest.mark.parametrize("seed", range(20))
def test_the_2017_rules_on_random_graphs(seed):
    """The rule is short enough to state again, node by node."""
    made = random_graph(seed)
    nodes = {node.name: node for node in graphs.graph_def(made.text).node}
    inputs = [name for node in nodes.values() for name in node.input]
    bypassed = {
        name
        for name, node in nodes.items()
        if node.op in ("Identity", "StopGradient")
        and not (name in made.fetch or node.device or f"^{name}" in inputs or len(node.input) > 1)
    }

    def forwarded(name):
        return forwarded(nodes[name].input[0]) if name in bypassed else name.removesuffix(":0")

    def data_inputs(line):
        return [name for name in line.partition("(")[2][:-1].split(", ") if name[:1].isalpha()]

    after = lines(gl.run(made.model(), gl.passes.ModelPruner("2017")).model)
    assert bypassed
    assert {name: data_inputs(line) for name, line in after.items()} == {
        name: [forwarded(i) for i in node.input if i[0] != "^"] for name, node in nodes.items()
    }


def test_a_notebook_shows_the_whole_explanation_as_text():
    trace = prune("v = VariableV2(); <b> = Identity(v); y = Neg(<b>)")
    shown = trace.why("<b>")[["name", "explanation"]]._repr_html_()
    assert trace.reasons["receives_ref"] in shown
    assert "&lt;b&gt;" in shown
