"""Wrong models whose outputs agree on plain random inputs of one size."""

import numpy as np
import pytest

import graphlab as gl
from tests.backends.onnx.models import parse
from tests.notes import notes
from tests.oracle import tf, v1
from tests.verification.test_inspection import WHY, bypassing, check, tensorflow
from tests.verification.test_two_models import BASE, compare


def replacing(name, value):
    def replace(model):
        edit = gl.Edit(model)
        return edit.replace(name, edit.constant(value, WHY, near=name), WHY)

    return replace


@pytest.mark.parametrize("wrong", [2e-8, 0])
def test_a_tiny_element_beside_exact_ones_is_judged_by_its_own_size(wrong):
    text = "g (float[4] x) => (float[4] y) { y = Mul(x, w) }"
    old, new = np.float32([1, 2, 3, 1e-8]), np.float32([1, 2, 3, wrong])
    before, after = (gl.load(parse(text, w=weights)) for weights in (old, new))
    assert check(before, replacing("w", new))["verdict"] == "different"
    assert compare(before, after).verdict == "different"


def test_a_rounded_remainder_beside_exact_values_is_no_difference():
    text = """g (float[9] x) => (float[18] y) <float a = {0.3}, float b = {0.7}, float c = {0.21}> {
        p = Mul(x, a) q = Mul(p, b) r = Mul(x, c) d = Sub(q, r) y = Concat<axis = 0>(x, d) }"""
    row = compare(text, text.replace("(x, a)", "(x, b)").replace("(p, b)", "(p, a)"))
    assert row.verdict == "equal"
    assert row.max_error > 0


def test_a_batch_size_that_is_baked_in_shows():
    later = """g (float[N, 3] x) => (float[N, 3] y) <int64[2] s = {2, 3}> {
        r = Reshape(x, s) y = Abs(r) }"""
    assert compare(BASE, later).verdict == "different"


@pytest.mark.parametrize("axis", [0, 1])
def test_a_size_from_the_wrong_axis_shows(axis):
    text = """g (float[N, H, W] x) => (float[N, H, W] y) <int64 i = {2}> {
        s = Shape(x) n = Gather(s, i) c = Cast<to = 1>(n) y = Div(x, c) }"""
    assert compare(text, text.replace("{2}", f"{{{axis}}}")).verdict == "different"


def test_made_up_inputs_take_the_sizes_of_given_ones():
    text = "g (float[N, L] x, float[N, L] z) => (float[M, L] y) { y = Concat<axis = 0>(x, z) }"
    assert compare(text, text, {"x": np.ones((5, 7))}).verdict == "equal"


def test_a_made_up_state_takes_the_batch_size_of_a_given_input():
    text = """g (float[N, L] x, float[1, N, 7] state) => (float[2, N, 7] y) <int64[1] a = {0}> {
        u = Unsqueeze(x, a) y = Concat<axis = 0>(u, state) }"""
    assert compare(text, text, {"x": np.ones((5, 7))}).verdict == "equal"
    row = compare(text, text, {"x": np.ones((5, 7)), "state": np.ones((1, 4, 7))})
    assert row.verdict == "not_run"
    assert "'x' is float32[5, 7], 'state' is float32[1, 4, 7]" in row.detail


def test_a_step_may_not_narrow_an_input_unasked():
    with tf.Graph().as_default() as graph:
        tf.abs(v1.placeholder(tf.float32, [None, 3], name="x"), name="y")
    model = gl.load(graph, fetch="y")
    row = check(model, lambda m: gl.Edit(m).rewrite(["x"], WHY, attributes={"shape": (1, 3)}))
    assert row["verdict"] == "different"
    assert row["detail"] == "The input 'x' is float32[1, 3] instead of float32[?, 3]."
    assert check(model, gl.passes.SetShapes({"x": (1, 3)}))["verdict"] == "equal"


@pytest.mark.parametrize("value", [np.ones((0, 3)), np.full((2, 3), np.inf)], ids=["empty", "inf"])
def test_results_without_a_number_confirm_nothing(value):
    row = compare(BASE, BASE.replace("Abs(a)", "Mul(a, a)"), {"x": value})
    assert row.verdict == "inconclusive"
    assert "tells_nothing" in notes(row.detail)


def test_a_write_to_a_variable_that_the_later_model_lacks_is_not_vouched_for():
    def training(name):
        return tensorflow(lambda x: v1.Variable(tf.ones(3), name=name).assign_add(x).op)

    assert compare(training("v"), training("v")).verdict == "equal"
    row = compare(training("v"), training("w"))
    assert (row.verdict, row.tensor) == ("inconclusive", "v")


def test_a_table_is_compared_though_no_input_is_one_of_its_keys(tmp_path):
    def saved(name, numbers):
        module, words = tf.Module(), tf.constant(["apple", "pear"])
        entries = tf.lookup.KeyValueTensorInitializer(words, tf.constant(numbers, tf.int64))
        module.table = tf.lookup.StaticHashTable(entries, -1)
        serve = tf.function(lambda x: module.table.lookup(x), [tf.TensorSpec([2], tf.string)])
        tf.saved_model.save(module, str(tmp_path / name), signatures=serve)
        return gl.load(tmp_path / name)

    model = saved("base", [1, 2])
    assert compare(model, model).verdict == "equal"
    assert compare(model, saved("swapped", [2, 1])).verdict == "different"
    constants = model.nodes.query("op == 'Const'").index
    [numbers] = [node for node in constants if model.constant(node).tolist() == [1, 2]]
    assert check(model, replacing(numbers, np.array([2, 1])))["verdict"] == "different"


@pytest.mark.parametrize(("op", "verdict"), [("Abs", "inconclusive"), ("Relu", "equal")])
def test_a_branch_for_inputs_of_another_size_runs_alone_on_those(op, verdict):
    text = """g (float[N] x, bool p) => (float[M] y) <int64[1] two = {2}> {
        y = If(p) <
            then_branch = pair () => (float[2] a) {
                s = Reshape(x, two) u = Abs(s) t = Relu(u) a = Exp(t) },
            else_branch = usual () => (float[N] b) { b = Tanh(x) }>
    }"""

    def edit(model):
        reshape = model.nodes.query("op == 'Reshape'").index[0]
        return bypassing(op)(model).rewrite([reshape], WHY, attributes={"allowzero": 1})

    row = check(text, edit, {"x": np.ones(5), "p": False})
    assert row["verdict"] == verdict
    assert not {"unreached", "unreached_write"} & notes(row["detail"]).keys()


def test_what_a_refused_call_wrote_before_it_failed_is_no_difference():
    def counting(writes_first):
        with tf.Graph().as_default() as graph:
            x, calls = v1.placeholder(tf.float32, [None], name="x"), v1.Variable(0, name="calls")
            steps = [lambda: calls.assign_add(1), lambda: tf.reshape(x, [2])]
            first, second = steps if writes_first else steps[::-1]
            with tf.control_dependencies([first()]), tf.control_dependencies([second()]):
                tf.identity(x, name="y")
        return gl.load(graph, fetch="y")

    row = compare(counting(True), counting(False))
    assert row.verdict == "equal"
    assert "refused 2 more" in row.detail
