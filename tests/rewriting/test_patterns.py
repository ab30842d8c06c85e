import itertools

import numpy as np
import pytest

import graphlab as gl
from graphlab import ops
from graphlab.rewriting.patterns import constants, either, named, near, numbers, optional, variables
from tests import formats_alike as alike
from tests.backends.onnx import models
from tests.formats_alike import X

x, y, z = variables("x y z")
(weight,) = constants("weight")
(factor,) = numbers("factor")


@gl.rule(x * z + y * z)
def factored(x, y, z):
    """The common factor is outside."""
    return ops.Add(x, y) * z


@gl.rule(x * ops.Sigmoid(x * near(1.702)) * 2, exact=False)
def marked(x):
    """Stands in for a fused op, and shows what x was."""
    return ops.Abs(x)


def model(body, dtype="float", outputs="float[2] y"):
    numbers = {"c": 1.702, "d": 1 / 1.702, "two": 2, "half": 0.5, "three": 3}
    kind = {"float": np.float32, "float16": np.float16, "int32": np.int32}[dtype]
    text = f"g ({dtype}[2] x, {dtype}[2] w) => ({outputs.replace('float', dtype)}) {{ {body} }}"
    used = {
        name: np.array(n, kind)
        for name, n in numbers.items()
        if name in body.replace(",", " ").replace("(", " ").replace(")", " ").split()
    }
    return gl.load(models.parse(text, **used))


def kept(trace):
    decisions = [d for d in trace[-1].decided if d.action == "kept"]
    table = trace.decisions.query("action == 'kept'")
    codes = [getattr(d.reasons[0].sentence, "code", d.reasons[0].name) for d in decisions]
    return list(zip(table["name"], codes, table["target"], strict=True))


@pytest.mark.parametrize("format", alike.FORMATS)
def test_one_pattern_serves_every_format(format, tmp_path):
    text = "n = Abs(x); a = Mul(half, x); b = Mul(n, half); y = Add(a, b)"
    trace = gl.run(alike.build(format, text, in_body=True), factored)
    assert (trace.decisions["action"] == "removed").sum() == 2
    np.testing.assert_allclose(alike.run(trace.model, tmp_path), (X + abs(X)) / 2)


@pytest.mark.parametrize("inner", ["Mul(c, x)", "Div(x, d)"])
def test_a_product_matches_in_any_order_and_grouping(inner):
    for a, b, last in itertools.permutations(["x", "s", "two"]):
        for outer in (f"Mul(p, {last})", f"Mul({last}, p)"):
            body = f"i = {inner} s = Sigmoid(i) p = Mul({a}, {b}) y = {outer}"
            assert list(gl.run(model(body), marked).model.nodes.query("kind == 'op'").op) == ["Abs"]


def test_a_cast_to_a_wider_float_hides_nothing_and_a_narrower_one_counts():
    body = """i = Mul(x, c) j = Cast<to={}>(i) k = Sigmoid(j) s = Cast<to={}>(k)
        p = Mul(x, s) y = Mul(p, two)"""
    assert gl.run(model(body.format(1, 10), "float16"), marked)[1].status == "changed"
    assert gl.run(model(body.format(10, 1)), marked)[1].status == "unchanged"


@pytest.mark.parametrize(
    ("body", "code", "blocker", "words"),
    [
        ("i = Div(x, three) s = Sigmoid(i)", "other_number", "i", "divides by 3, not 0.5875"),
        ("i = Mul(x, c) s = Tanh(i)", "other_op", "s", "Tanh"),
        ("i = Mul(w, c) s = Sigmoid(i)", "other_tensor", "", "x"),
        ("i = Mul(x, c) j = Sigmoid(i) s = Relu(j)", "extra_op", "s", "Relu"),
        ("i = Mul(x, c) j = Mul(i, w) s = Sigmoid(j)", "extra_term", "j", "factor"),
    ],
)
def test_a_near_miss_is_one_decision_on_the_last_node(body, code, blocker, words):
    trace = gl.run(model(f"{body} p = Mul(x, s) y = Mul(p, two)"), marked)
    assert kept(trace) == [("y", code, blocker)]
    (explanation,) = trace.why("y")["explanation"]
    assert words in explanation and "marked" in explanation
    assert "marked" not in trace.reasons["near_miss"]


def test_what_is_far_from_a_pattern_leaves_no_decision():
    assert gl.run(model("s = Tanh(x) y = Mul(w, s)"), marked).decisions.empty


def test_guards_are_asked_of_a_whole_match_only():
    body = "i = Mul(x, c) s = Sigmoid(i) p = Mul(x, s) y = Mul(p, {}) z = Neg(s)"
    outputs = "float[2] y, float[2] z"
    shared = model(body.format("two"), outputs=outputs)
    assert kept(gl.run(shared, marked)) == [("y", "shared", "s")]
    assert gl.run(shared, marked(disable=["shared"]))[1].status == "changed"
    missed = gl.run(model(body.format("three"), outputs=outputs), marked)
    assert kept(missed) == [("y", "other_number", "")]


def test_optional_parts_alternatives_and_names():
    seen = []

    @gl.rule(named("bent", either(ops.Relu(x), ops.Tanh(y))) * factor + optional(weight))
    def record(x, y, bent, factor, weight, match):
        seen.append((x is None, y is None, match.type(bent).shape, factor, weight))

    gl.run(model("a = Tanh(x) b = Div(a, two) y = Mul(b, three)"), record)
    assert seen[0] == (True, False, (2,), 1.5, None)


def test_a_quotient_of_whole_numbers_is_no_product():
    @gl.rule(x * y / z)
    def product_first(x, y, z):
        return ops.Abs(x)

    assert (
        gl.run(model("q = Div(x, w) y = Mul(q, x)", "int32"), product_first)[1].status != "changed"
    )
    assert (
        gl.run(model("q = Mul(x, x) y = Div(q, w)", "int32"), product_first)[1].status == "changed"
    )


def test_a_pattern_names_native_ops_and_counts_axes_from_either_end():
    @gl.rule(ops.Node("Elu", [ops.Softmax(x, -1)], {"alpha": 2.0}))
    def found(x):
        return x

    body = "s = Softmax<axis=0>(x) y = Elu<alpha={}>(s)"
    assert gl.run(model(body.format(2.0)), found)[1].status == "changed"
    assert kept(gl.run(model(body.format(3.0)), found)) == [("y", "other_field", "")]


def test_rules_group_into_a_pass_from_which_text_chooses():
    class Both(gl.RulePass, of=[marked], on_request=[factored]):
        """Two rules."""

    given = model("a = Mul(x, w) b = Mul(w, w) y = Add(a, b)")
    assert gl.run(given, "both")[1].status == "unchanged"
    trace = gl.run(given, "both(rules=[factored])")
    assert (trace[1].status, trace.pipeline) == ("changed", "both(rules=['factored'])")
    with pytest.raises(gl.UsageError, match="factored"):
        Both(rules="factor")


def test_a_parameter_must_be_a_variable():
    with pytest.raises(gl.UsageError, match="'w'"):
        gl.rule(ops.Relu(x))(lambda w: w)
    with pytest.raises(gl.UsageError, match="end in an op"):
        gl.rule(x)(lambda x: x)
