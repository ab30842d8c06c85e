"""Differences that a change hides from plain inputs, though it runs on them."""

import numpy as np
import pytest

import graphlab as gl
from tests.backends.onnx.models import parse
from tests.verification.test_inspection import bypassing, check
from tests.verification.test_two_models import compare

CAST = "(int64[N, T] NAME) => (int64[N, T] y) { h = Cast<to = 7>(NAME) y = Cast<to = 7>(h) }"
CUT = """(float[N, T] x) => (float[A, B] y) <int64[1] s = {0}, int64[1] e = {%d}, int64[1] a = {%d}>
    { y = Slice(x, s, e, a) }"""
UNCUT = "Slice(x, s, e, a)", "Identity(x)"
DIFFERENT = {
    "a threshold behind a scale": (
        """(float[N, 4] x) => (float[N, 4] y) <float k = {1000}, float far = {50}> {
            h = Div(x, k) d = Sub(h, far) g = Greater(d, far) n = Neg(x) y = Where(g, n, x) }""",
        "Where(g, n, x)",
        "Identity(x)",
    ),
    "a cut batch": (CUT % (16, 0), *UNCUT),
    "a long cut": (CUT % (48000, 1), *UNCUT),
    "positions in int8": (CAST.replace("NAME", "position_ids"), "7>(p", "3>(p"),
    "tokens that are no mask": (CAST.replace("NAME", "masked_ids"), "7>(m", "3>(m"),
    "integers in int32": (CAST.replace("NAME", "x"), "7>(x", "6>(x"),
    "integers in float16": (CAST.replace("NAME", "x"), "7>(x", "10>(x"),
    "a default of ones": (
        "(int64[2] x, int64[2] k) => (int64[2] y) <int64[2] k = {1, 1}> { y = Mul(x, k) }",
        "Mul(x, k)",
        "Identity(x)",
    ),
    "two lengths of one batch": (
        """(float[?, ?] x, float[?, ?] z) => (float[?, ?] y) {
            c = Concat<axis = 1>(x, z) n = Size(x) f = Cast<to = 1>(n) y = Mul(c, f) }""",
        "Size(x)",
        "Size(z)",
    ),
    "two masks": (
        "(int64[N, T] mask, int64[N, T] key_mask) => (int64[N, T] y) { y = Mul(mask, key_mask) }",
        "Mul(mask, key_mask)",
        "Identity(mask)",
    ),
    "a broadcast batch": (
        "(float[N, T] x, float[M, T] z) => (float[?, T] y) { y = Add(x, z) }",
        "y = Add(x, z)",
        "s = Shape(x) a = Add(x, z) y = Reshape(a, s)",
    ),
}


@pytest.mark.parametrize("kind", DIFFERENT)
def test_inputs_are_made_up_that_show_it(kind):
    text, old, new = DIFFERENT[kind]
    assert compare(f"g {text}", f"g {text}").verdict == "equal"
    assert compare(f"g {text}", f"g {text.replace(old, new)}").verdict == "different"


CLIPPED = """g (float[N, 2] x) => (float[N, 2] y)
    <float[2, 2] w = {0.01, 0, 0, 0.01}, float top = {6}> { p = MatMul(x, w) h = Relu(p) END }"""


@pytest.mark.parametrize("end", ["y = Min(h, top)", "c = Min(h, top) y = Sin(c)"])
def test_a_clip_that_never_bit_runs_alone(end):
    text = CLIPPED.replace("END", end)
    for row in check(text, bypassing("Min")), compare(text, text.replace("Min(h, top)", "Relu(h)")):
        assert (row.verdict, row.detail.code) == ("inconclusive", "piece_difference")


def test_a_clip_that_cannot_bite_may_go():
    text = CLIPPED.replace("Relu", "Sigmoid").replace("END", "y = Min(h, top)")
    assert check(text, bypassing("Min")).verdict == "equal"


def test_a_changed_comparison_meets_its_own_threshold():
    text = "g (float[N, 4] x) => (bool[N, 4] y) <float k = {0.5}> { y = Greater(x, k) }"
    assert compare(text, text.replace("Greater", "GreaterOrEqual")).verdict == "inconclusive"


def test_elements_that_are_always_nan_confirm_no_change():
    text = """g (float[N, 2] x) => (float[N, 4] y) <float k = {100}> {
        a = Neg(x) h = Sub(x, k) l = Log(h) y = Concat<axis = 1>(a, l) }"""
    assert compare(text, text).verdict == "equal"
    row = compare(text, text.replace("Log", "Sqrt"))
    assert (row.verdict, row.detail.code) == ("inconclusive", "partly_nan")


def test_one_element_of_a_large_table_counts():
    text = "g (int64[N] x) => (float[N, 64] y) { e = Gather(w, x) y = Tanh(e) }"
    table = np.random.default_rng(0).normal(size=(20000, 64)).astype(np.float32)
    other = table.copy()
    other[777, 5] += 0.01
    row = compare(*(gl.load(parse(text, w=each)) for each in (table, other)))
    assert (row.verdict, row.culprit) == ("inconclusive", "w")


def test_an_unreached_branch_with_a_new_result_is_a_doubt():
    text = """g (float[4] x) => (float[4] y) <float far = {2}> {
        t = Tanh(x) s = ReduceMax<keepdims = 0>(t) g = Greater(s, far)
        y = If(g) <then_branch = a () => (float[4] p) { p = Neg(x) },
                   else_branch = b () => (float[4] q) { q = Abs(x) }> }"""
    other = text.replace("a () => (float[4] p) { p = Neg", "c () => (float[4] u) { u = Sin")
    row = compare(text, other)
    assert (row.verdict, row.detail.code) == ("inconclusive", "unreached_body")


def test_an_empty_output_is_left_out_only_if_inputs_might_fill_it():
    text = """g (float[2] x) => (float[2] y, ENDS) <int64[1] z = {0}, float[2] k = {1, 2}> {
        y = Neg(x) none = Slice(k, z, z) cut = Slice(x, z, z) list = SequenceConstruct(cut) }"""
    for end, verdict in ("float[0] none", "equal"), ("seq(float[0]) list", "inconclusive"):
        assert compare(*[text.replace("ENDS", end)] * 2).verdict == verdict
