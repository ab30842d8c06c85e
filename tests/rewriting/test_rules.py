import json

import numpy as np
import pytest

import graphlab as gl
from graphlab import ops
from tests import formats_alike as alike
from tests import graphs
from tests.backends.onnx import models as onnx_models
from tests.formats_alike import X
from tests.notes import notes

NOT_TODAY = gl.Reason("not_today", "The test says no.")


@gl.rule(ops.Add, exact=False)
def factor_out(add, match):
    """a*c + b*c is now (a+b)*c."""
    first, second = match.absorb(add.a, ops.Mul), match.absorb(add.b, ops.Mul)
    return ops.Mul(ops.Add(first.a, second.a), first.b) if first.b == second.b else None


@gl.rule(ops.Neg)
def negated_twice(outer, match):
    return match.absorb(outer.x, ops.Neg).x


@gl.rule(ops.Add)
def join_constants(add, match):
    inner = match.absorb(add.a, ops.Add)
    return ops.Add(inner.a, sum(match.constants(inner.b, add.b)))


@pytest.mark.parametrize("in_body", [False, True])
@pytest.mark.parametrize("format", alike.FORMATS)
def test_one_rule_serves_every_format(format, in_body, tmp_path):
    text = "n = Abs(x); a = Mul(x, half); b = Mul(n, half); y = Add(a, b)"
    trace = gl.run(alike.build(format, text, in_body=in_body), factor_out)
    decided = trace.decisions.set_index("name")[["action", "target"]]
    assert sorted(map(tuple, decided.values)) == [
        ("added", ""),
        *[("removed", "y")] * 2,
        ("rewritten", ""),
    ]
    assert "rounding" in trace.warnings[-1]
    assert "(a+b)*c" in trace.why(alike.node(trace[0].model, "a"))["explanation"].iloc[0]
    np.testing.assert_allclose(alike.run(trace.model, tmp_path), (X + abs(X)) / 2)


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_commutative_op_is_tried_both_ways(format, tmp_path):
    trace = gl.run(alike.build(format, "a = Add(x, half); y = Add(half, a)"), join_constants)
    assert trace[1].status == "changed"
    np.testing.assert_allclose(alike.run(trace.model, tmp_path), X + 1)


def test_a_rule_on_a_native_name(tmp_path):
    @gl.rule("Abs")
    def spell_out(node, match):
        return ops.Node("Max", [node.inputs[0], ops.Mul(node.inputs[0], -1)])

    trace = gl.run(alike.build("onnx", "y = Abs(x)"), spell_out)
    assert sorted(trace.model.nodes.query("kind == 'op'")["op"]) == ["Max", "Mul"]
    np.testing.assert_allclose(alike.run(trace.model, tmp_path), abs(X))


@pytest.mark.parametrize(
    ("guard", "more", "roots"),
    [
        ("shared", "; z = Abs(a)", {"fetch": ["y", "z"]}),
        ("root", "", {"fetch": ["y", "a"]}),
        ("fed", "", {"fetch": "y", "feed": ["a"]}),
        ("awaited", "; z = NoOp(^a)", {"fetch": ["y", "z"]}),
        ("other_device", " @/cpu:1", {"fetch": "y"}),
    ],
)
def test_a_refused_match_names_its_guard_and_the_node_that_blocked_it(guard, more, roots):
    model = graphs.model("x = Placeholder(); a = Neg(x); y = Neg(a)" + more, **roots)
    [kept] = gl.run(model, negated_twice).decisions.itertuples()
    assert (kept.name, kept.action, kept.reason, kept.target) == ("y", "kept", guard, "a")
    unguarded = gl.run(model, negated_twice(disable=[guard, "root"]))[1]
    assert (unguarded.status, unguarded.safe) == ("changed", False)


def test_an_input_that_is_no_constant_is_named():
    model = graphs.model("x = Placeholder(); c = Const(); a = AddV2(x, x); y = AddV2(a, c)")
    [kept] = gl.run(model, join_constants).decisions.itertuples()
    assert (kept.reason, kept.target) == ("not_constant", "x")


def test_a_rule_is_a_pass_with_text_only_and_guards_of_its_own():
    @gl.rule(ops.Neg, guards=[NOT_TODAY])
    def drop_neg(neg, match):
        match.unless(True, NOT_TODAY)
        return neg.x

    model = graphs.model("x = Placeholder(); a = Neg(x); y = Neg(a)")
    assert set(gl.run(model, "drop_neg").decisions["reason"]) == {"not_today"}
    trace = gl.run(model, "drop_neg(only=['a'], disable=['not_today'])")
    assert graphs.lines(trace.model) == {"x": "Placeholder()", "a": "Identity(x)", "y": "Neg(a)"}
    assert graphs.lines(gl.run(model, trace.pipeline).model) == graphs.lines(trace.model)
    assert "not_today" in gl.ablate(model, drop_neg).to_string()


def test_a_chain_of_overlapping_matches_collapses(tmp_path):
    count = 300
    adds = [f"a{n + 1} = Add(a{n}, half)" for n in range(count)]
    model = alike.build("onnx", "; ".join(["a0 = Neg(x)", *adds, f"y = Neg(a{count})"]))
    trace = gl.run(model, join_constants)
    assert trace.steps["nodes"].tolist() == [count + 2, 3]
    assert set(trace.decisions.query("action == 'removed'")["target"]) == {f"a{count}"}
    np.testing.assert_allclose(alike.run(trace.model, tmp_path), X - count / 2)


@pytest.mark.parametrize(
    "answer", [lambda op: ops.Add(op.b, op.a), lambda op: ops.Add(ops.Add(op.a, 0), op.b)]
)
def test_a_rule_that_never_settles_is_stopped(answer):
    endless = gl.rule(ops.Add)(lambda op, match: answer(op))
    trace = gl.run(alike.build("onnx", "y = Add(x, half)"), endless)
    assert "never_settles" in notes(trace.warnings[0])


def test_a_result_of_another_type_is_kept_and_leaves_nothing_behind():
    widen = gl.rule(ops.Neg)(lambda neg, match: ops.Mul(neg.x, np.ones((3, 2), "f")))
    step = gl.run(alike.build("onnx", "y = Neg(x)"), widen)[1]
    assert (step.status, step.decisions["reason"].tolist()) == ("unchanged", ["changes_type"])


def test_a_rule_that_fails_names_the_node():
    with pytest.raises(gl.PassError, match="on 'y': ZeroDivisionError"):
        gl.run(alike.build("onnx", "y = Neg(x)"), gl.rule(ops.Neg)(lambda op, match: 1 / 0))
    with pytest.raises(gl.UsageError, match="which ops"):
        gl.rule(lambda op, match: None)


def test_lineage_and_diff_follow_a_fusion(tmp_path):
    text = "n = Abs(x); a = Mul(x, half); b = Mul(n, half); y = Add(a, b)"
    trace = gl.run(alike.build("tensorflow", text), factor_out)
    entries = json.loads(gl.export_lineage(trace, tmp_path / "l.json").read_text())[
        "mappingEntries"
    ]
    assert {"leftNodeIds": ["a", "b", "y"], "rightNodeIds": ["y"]} in entries
    changes = gl.diff(trace[0].model, trace.model)
    assert set(changes["name"]) == {"a", "b", "y", "y/AddV2"}


def test_control_inputs_of_absorbed_nodes_move():
    text = "x = Placeholder(); w = NoOp(); a = Neg(x, ^w); y = Neg(a)"
    lines = graphs.lines(gl.run(graphs.model(text, fetch="y"), negated_twice).model)
    assert lines["y"] == "Identity(x, ^w)"


def test_a_node_replaced_by_a_constant_stays_in_its_branch():
    text = "x = Placeholder(); p = Placeholder(dtype='bool'); s = Switch(x, p); y = Neg(s:1)"
    constant = gl.rule(ops.Neg)(lambda op, match: np.float32(1))
    lines = graphs.lines(gl.run(graphs.model(text, fetch="y"), constant).model)
    assert (lines["y"], lines["s/anchor_1"]) == ("Const(^s/anchor_1)", "Identity(s:1)")


def test_a_new_constant_joins_its_loop_frame(tmp_path):
    tf = pytest.importorskip("tensorflow")
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, [2], "x")
            _, y = tf.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, -v), [0, x])
            tf.identity(y, "y")
    finally:
        tf.compat.v1.enable_control_flow_v2()
    double = gl.rule(ops.Neg)(lambda neg, match: ops.Mul(neg.x, 2))
    trace = gl.run(gl.load(graph, fetch="y"), [double, "cleanup"])
    np.testing.assert_allclose(alike.run(trace.model, tmp_path), X * 8)


def test_a_new_node_takes_device_and_colocation_from_its_neighbour():
    text = "x = Placeholder(); y = Neg(x, _class=['loc:@x']) @/cpu:1"
    result = gl.run(
        graphs.model(text), gl.rule(ops.Neg)(lambda neg, m: ops.Mul(ops.Tanh(neg.x), -1))
    ).model
    assert set(result.nodes.query("name != 'x'")["device"]) == {"/cpu:1"}
    groups = gl.analysis.placement(result).set_index("name")["group"]
    assert groups["y/Tanh"] == groups["y"] == groups["x"]


def test_a_new_onnx_constant_is_an_initializer(tmp_path):
    halve = gl.rule(ops.Neg)(lambda neg, match: ops.Mul(neg.x, -1))
    proto = onnx_models.parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    _, saved = onnx_models.optimize(proto, halve, tmp_path)
    assert (onnx_models.ops(saved), len(saved.graph.initializer)) == (["Mul"], 1)


def test_a_rewrite_drops_the_stored_types_behind_it(tmp_path):
    text = """g (float[2,3] x) => (float y) <float[3,2] t, float[3,2] n>
        { t = Transpose<perm=[1,0]>(x) n = Neg(t) y = ReduceSum<keepdims=0>(n) }"""

    def undo(model):
        return gl.Edit(model).rewrite(["t"], "test", attributes={"perm": [0, 1]})

    trace, saved = onnx_models.optimize(onnx_models.parse(text), undo, tmp_path)
    assert not saved.graph.value_info
    assert gl.tensors(trace.model).set_index("name").loc["n", "shape"] == (2, 3)


def test_a_model_prints_as_a_listing():
    model = alike.build("onnx", "a = Neg(x); b = Abs(a); y = Mul(b, half)")
    assert model.listing("y", hops=1).splitlines() == [
        "half: float32[2] = Initializer([0.5, 0.5])",
        "b: float32[2] = Abs(a)",
        "y: float32[2] = Mul(b, half)",
        "return y",
    ]
    assert model.listing(most=2).endswith("and 5 more. Raise most=, or give a node.")


@pytest.mark.parametrize("in_body", [False, True])
@pytest.mark.parametrize("format", alike.FORMATS)
def test_verify_names_the_one_wrong_fusion_among_right_ones(format, in_body):
    @gl.rule(ops.Add)
    def careless(add, match):
        first, second = match.absorb(add.a, ops.Mul), match.absorb(add.b, ops.Mul)
        return ops.Mul(ops.Add(first.a, second.a), first.b)  # Whatever second.b is.

    text = """n = Abs(x); a = Mul(x, half); b = Mul(n, half); right = Add(a, b);
        c = Mul(right, half); d = Mul(n, x); wrong = Add(c, d);
        e = Mul(wrong, half); f = Mul(x, half); y = Add(e, f)"""
    trace = gl.run(alike.build(format, " ".join(text.split()), in_body=in_body), careless)
    assert (trace.decisions["action"] == "rewritten").sum() == 3
    row = gl.verify(trace).iloc[0]
    assert row["verdict"] == "different"
    assert row["culprit"] == trace[0].model.graph.label(alike.node(trace[0].model, "wrong"))
