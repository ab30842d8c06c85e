"""The rules of `core.ordering`, each on a small graph that needs it, and on random programs."""

import os

import pytest

import graphlab as gl
from graphlab.core import ordering
from graphlab.core.editing import inliner as inlining
from graphlab.core.traits import Trait
from tests import graphs, oracle, programs
from tests.graphs import lines, verdict
from tests.oracle import tf, v1

COND = 'x = Placeholder(); p = Placeholder(dtype="bool"); first = Neg(x); s = Switch(first, p)\n'
WRITE = "x = Placeholder(); v = VarHandleOp(); w = AssignVariableOp(v, x)\n"
DIAMOND = COND + "a = Abs(s); b = Neg(s:1)\n"


def with_function(text, body="n = Neg(a)", result="n:y:0", **roots):
    """Load a graph in which `CALL` runs a function of the one argument `a`."""
    graph = graphs.graph_def(text.replace("CALL", "PartitionedCall"))
    for node in graph.node:
        if node.op == "PartitionedCall":
            node.attr["f"].func.name = "f"
    function = graph.library.function.add(signature={"name": "f"}, ret={"out": result})
    function.signature.input_arg.add(name="a", type="DT_FLOAT")
    function.signature.output_arg.add(name="out", type="DT_FLOAT")
    function.node_def.extend(graphs.graph_def(body).node)
    return gl.load(graph, **{"fetch": "y"} | roots)


@pytest.mark.parametrize(
    ("pipeline", "op", "guard"),
    [
        ("model_pruner", "StopGradient", "driven_by_call"),
        ("dependency_optimizer", "Identity", "anchors_control"),
    ],
)
def test_waiting_for_an_output_of_a_call_is_not_waiting_for_the_call(pipeline, op, guard):
    model = with_function(WRITE + f"k = Neg(x, ^w); c = CALL(k); i = {op}(c); y = Const(^i)")
    after = lines(gl.run(model, pipeline).model)
    assert after["y"] != "Const(^c)" and after[after["y"][7:-1]].endswith("(c)")
    alone = "dependency_optimizer(stages=bypass)" if op == "Identity" else pipeline
    assert verdict(gl.run(model, alone), "i") == ("kept", guard)


def test_a_stripped_assertion_waits_for_the_output_of_a_call():
    text = "x = Placeholder(); c = CALL(x); t = Const(value=True); y = Assert(t, c, T=['float32'])"
    assert (
        lines(gl.run(with_function(text), "debug_stripper").model)["y"] == "NoOp(^c/anchor_0, ^t)"
    )


def test_an_unread_call_that_follows_no_effect_goes():
    model = with_function("x = Placeholder(); c = CALL(x); i = Identity(c); y = Const(^i)")
    assert lines(gl.run(model, "cleanup").model) == {"x": "Placeholder()", "y": "Const(^x)"}


@pytest.mark.parametrize("pipeline", ["model_pruner", "dependency_optimizer"])
def test_the_waits_of_one_input_do_not_move_to_the_whole_call(pipeline):
    op = "StopGradient" if pipeline == "model_pruner" else "Identity"
    model = with_function(WRITE + f"i = {op}(x, ^w); y = CALL(i)")
    assert verdict(gl.run(model, pipeline), "i") == ("kept", "feeds_body")


def test_reading_a_call_implies_no_control_edge():
    model = with_function("x = Placeholder(); c = CALL(x); a = Neg(c, ^c); y = Neg(a, ^x)")
    assert gl.run(model, "dependency_optimizer(stages=reduce)")[1].status == "unchanged"


def test_an_unread_port_stays_if_a_write_must_not_overtake_its_read():
    read = "x = Placeholder(); v = VarHandleOp(); r = ReadVariableOp(v); i = IdentityN(x, r)\n"
    trace = gl.run(graphs.model(read + "y = AssignVariableOp(v, i)", fetch=["y", "r"]), "cleanup")
    assert lines(trace.model)["y"] == "AssignVariableOp(v, x, ^r)"
    assert "r" not in lines(gl.run(graphs.model(read + "y = Neg(i)", fetch="y"), "cleanup").model)


@pytest.mark.parametrize(("given", "stays"), [("Neg(x, ^w)", True), ("Neg(x)", False)])
def test_an_argument_follows_what_the_callers_input_does(given, stays):
    body = "k = Const(); i = IdentityN(k:output:0, a); n = Neg(i:output:0)"
    model = with_function(WRITE + f"g = {given}; y = CALL(g)", body)
    assert ("i" in lines(gl.run(model, "model_pruner").model, "f")) == stays


@pytest.mark.parametrize(
    ("text", "redundant"),
    [
        (DIAMOND + "y = Merge(a, b, ^first)", True),
        (DIAMOND + "m = Merge(a, b); y = Neg(m, ^first)", True),
        (DIAMOND + "m = Merge(a, b); y = Merge(m, s, ^first)", True),
        (DIAMOND + "y = Merge(a, x, ^first)", False),
        (DIAMOND + "m = Merge(a, x); y = Neg(m, ^first)", False),
        # A Merge outlives a dead control input, which `y` does not.
        (DIAMOND + "m = Merge(x, x, ^first); y = Neg(m, ^first)", False),
    ],
)
def test_a_merge_follows_what_all_of_its_inputs_follow(text, redundant):
    model = graphs.model(text, fetch="y")
    reduced = gl.run(model, "dependency_optimizer(stages=reduce)").model
    assert ("^first" not in lines(reduced)["y"]) == redundant
    if redundant:
        assert gl.analysis.implying_path(model, "first", "y")[:2] == ["first", "s"]
    else:
        with pytest.raises(gl.UsageError, match="No other path"):
            gl.analysis.implying_path(model, "first", "y")


def counted(model, fetch, times=3):
    with oracle.session(model) as session:
        session.run("total/Assign")
        for _ in range(times):
            session.run(fetch)
        return session.run("state:0")


@pytest.mark.parametrize("pipeline", ["cleanup", "inference"])
@pytest.mark.parametrize(("output", "expected"), [(0, 3), (1, 0)])
def test_a_write_in_a_branch_runs_exactly_if_its_output_is_needed(pipeline, output, expected):
    with tf.Graph().as_default() as graph, programs.control_flow(v2=True):
        total = v1.Variable(0.0, name="total", use_resource=True)
        results = tf.cond(
            tf.constant(True), lambda: (total.assign_add(1.0) + 0, 1.0), lambda: (0.0, 0.0)
        )
        tf.group(results[output], name="step")
        tf.identity(total.read_value(), name="state")
    model = gl.load(graph, fetch=["step", "state", "total/Assign"])
    assert counted(model, "step") == counted(gl.run(model, pipeline).model, "step") == expected


@pytest.mark.parametrize("through", ["nothing", "branch", "loop"])
@pytest.mark.parametrize(("output", "expected"), [(0, 3), (1, 0)])
def test_a_write_that_only_the_untaken_branch_needs_still_runs(through, output, expected):
    with tf.Graph().as_default() as graph, programs.control_flow(v2=True):
        total = v1.Variable(0.0, name="total", use_resource=True)
        written, one = total.assign_add(1.0) + 0, tf.constant(1.0)
        untaken = {
            "nothing": lambda: (written, one),
            "branch": lambda: tf.cond(one > 0, lambda: (written, one), lambda: (one, one)),
            "loop": lambda: tf.while_loop(lambda *_: False, lambda a, b: (a, b), (written, one)),
        }[through]
        tf.group(tf.cond(tf.constant(True), lambda: (one, one), untaken)[output], name="step")
        tf.identity(total.read_value(), name="state")
    model = gl.load(graph, fetch=["step", "state", "total/Assign"])
    result = gl.run(model, "inference").model
    assert set(result.nodes["function"]) == {""}
    assert counted(model, "step") == counted(result, "step") == expected


def test_a_call_stays_if_only_running_it_ensures_a_write():
    with tf.Graph().as_default() as graph:
        total = v1.Variable(0.0, name="total", use_resource=True)

        def function(flag):
            tf.cond(flag, lambda: total.assign_add(1.0) + 0, lambda: 0.0)
            return tf.constant(1.0)

        traced = v1.wrap_function(function, [tf.TensorSpec([], tf.bool)])
        tf.identity(traced(tf.constant(True)), name="step")
        tf.identity(total.read_value(), name="state")
    model = gl.load(graph, fetch=["step", "state", "total/Assign"])
    trace = gl.run(model, "inline_functions")
    assert trace.decisions["reason"].tolist() == ["unawaited_effect"]


def test_a_call_can_feed_a_call_that_waits_for_its_argument():
    text = "x = Placeholder(shape=()); c = CALL(x); d = CALL(c); y = Neg(d)"
    model = with_function(text, "k = Const(^a); n = AddV2(k:output:0, a)", "n:z:0")
    flat = gl.run(model, "inline_functions").model
    assert set(flat.nodes["function"]) == {""}
    assert oracle.evaluate(flat, "y:0", {"x:0": 2.0}) == -4


def test_calls_of_any_depth_are_inlined_in_one_edit(monkeypatch):
    depth, graph = 600, graphs.graph_def("x = Placeholder(); y = f0(x)")
    for level in range(depth):
        inner = f"f{level + 1}" if level + 1 < depth else "Abs"
        function = graph.library.function.add(
            signature={"name": f"f{level}"}, ret={"y": "call:y:0"}
        )
        function.signature.input_arg.add(name="a", type="DT_FLOAT")
        function.signature.output_arg.add(name="y", type="DT_FLOAT")
        function.node_def.extend(graphs.graph_def(f"n = Neg(a); call = {inner}(n:y:0)").node)
    edits, inline = [], inlining.inline
    monkeypatch.setattr(inlining, "inline", lambda *given: edits.append(1) or inline(*given))
    nodes = gl.run(gl.load(graph, fetch="y"), "inline_functions").model.nodes
    assert len(edits) == 1 and set(nodes["function"]) == {""}
    assert (nodes["op"] == "Neg").sum() == depth
    assert nodes["name"].is_unique and nodes["name"].str.len().max() < 1100


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHLAB_PROGRAMS", "30"))))
def test_presets_keep_what_a_random_program_does(seed):
    assert programs.differences(seed) == []


def test_random_programs_show_a_forgotten_rule(monkeypatch):
    monkeypatch.setattr(ordering, "RUNS_FUNCTIONS", Trait(0))
    assert any(programs.differences(seed, ["cleanup"]) for seed in range(9, 40))
