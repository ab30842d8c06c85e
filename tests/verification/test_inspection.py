"""`verify` at the edit: inner values, branches that no input takes, state, and aimed inputs."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

import graphlab as gl
from graphlab.core.graph import Tensor
from graphlab.core.source import NodeSpec
from tests import graphs
from tests.backends.onnx.models import parse
from tests.backends.onnx.random_models import random_model
from tests.backends.tflite import programs
from tests.notes import notes
from tests.oracle import tf, v1

WHY = gl.Reason("on_purpose")


def bypassing(*ops):
    return lambda model: gl.Edit(model).bypass(model.nodes["op"].isin(ops), WHY)


def unlinking(first, second):
    """Drop the control edge between two nodes."""

    def careless(model):
        edges = model.graph.edges
        link = (edges.src == model.find(first)) & (edges.dst == model.find(second))
        return gl.Edit(model).disconnect(link & edges.control, WHY)

    return careless


def check(model, edit, *arguments, **options):
    model = gl.load(parse(model)) if isinstance(model, str) else model
    return gl.verify(gl.run(model, edit), *arguments, **options).iloc[-1]


def tensorflow(build, fetch="y"):
    with tf.Graph().as_default() as graph:
        result = build(v1.placeholder(tf.float32, [3], name="x"))
        (tf.identity if tf.is_tensor(result) else tf.group)(result, name="y")
    return gl.load(graph.as_graph_def(), fetch=fetch)


def test_a_flat_softmax_hides_nothing():
    text = """g (float[6] x) => (float[6] y) <float k = {1e-15}> {
        t = Tanh(x) [scale] s = Mul(t, k) y = Softmax(s) }"""
    row = check(text, bypassing("Tanh"))
    assert row[["verdict", "inner", "changes", "share_run"]].tolist() == ["inconclusive", "t", 1, 1]
    facts = notes(row["detail"])["inner_difference"].facts
    assert (facts["reader"], facts["name"]) == ("scale", "t")
    assert notes(row["detail"])["share_run"].facts["not_run"] == 0


def test_a_dead_relu_hides_nothing_in_tflite():
    file = programs.chain("ABS", "SIN", "ZEROS_LIKE")
    row = check(gl.load(file.bytes()), bypassing("SIN"))
    assert row[["verdict", "inner"]].tolist() == ["inconclusive", "sin"]


def dead(x):
    return tf.nn.relu(tf.tanh(tf.sin(x)) - 5)


def in_loop(x):
    return tf.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v + dead(v) + 1), (0, x))[1]


@pytest.fixture(params=["v1", "v2"])
def control_flow(request):
    v1.disable_control_flow_v2() if request.param == "v1" else v1.enable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


@pytest.mark.parametrize("build", [dead, in_loop, lambda x: tf.function(dead)(x)])
def test_a_dead_relu_hides_nothing_in_tensorflow(build, control_flow):
    row = check(tensorflow(build), bypassing("Sin"))
    assert (row["verdict"], row["share_run"]) == ("inconclusive", 1)
    assert "Sin" in row["inner"]
    assert row["detail"].code == "inner_difference"


RARE = """g (float[3] x) => (float[3] y) {
    s = ReduceSum<keepdims = 0>(x) far = IsNaN(s)
    y = If(far) <
        then_branch = rare () => (float[3] a) { p = Abs(x) q = Relu(p) i = Identity(q) a = Exp(i) },
        else_branch = usual () => (float[3] b) { b = Tanh(x) }>
}"""


@pytest.mark.parametrize(
    ("op", "verdict", "alone"),
    [("Abs", "inconclusive", 1), ("Relu", "equal", 1), ("Identity", "equal", 0)],
)
def test_a_rare_branch_runs_alone_in_onnx(op, verdict, alone):
    row = check(RARE, bypassing(op))
    assert (row["verdict"], row["share_run"]) == (verdict, 0)
    said = notes(row["detail"])
    assert ("piece_difference" in said) == (verdict == "inconclusive")
    assert (said["share_run"].facts["alone"], said["share_run"].facts["not_run"]) == (
        alone,
        1 - alone,
    )


@pytest.mark.parametrize(("op", "verdict"), [("Abs", "inconclusive"), ("Relu", "equal")])
def test_a_rare_branch_runs_alone_in_tensorflow(op, verdict, control_flow):
    def build(x):
        return tf.cond(tf.math.is_nan(x[0]), lambda: tf.exp(tf.nn.relu(abs(x))), lambda: x + 1)

    row = check(tensorflow(build), bypassing(op))
    assert (row["verdict"], row["share_run"]) == (verdict, 0)
    assert "alone" in row["detail"]


def test_a_rare_branch_runs_alone_in_tflite():
    model = gl.load(programs.branches().bytes())
    row = check(model, lambda m: gl.Edit(m).bypass([m.find("out@then")], WHY), {"p": False})
    assert row[["verdict", "inner", "share_run"]].tolist() == ["inconclusive", "out@then", 0]


def test_a_branch_that_is_only_rare_may_not_be_dropped():
    def assume_the_usual_side(model):
        edit, node = gl.Edit(model), model.nodes.query("op == 'If'").index[0]
        edit.replace_with([node], NodeSpec("Tanh"), WHY).disconnect(model.graph.edges.into(node))
        return edit.connect(model.find("x"), 0, node, 0)

    row = check(RARE, assume_the_usual_side)
    assert row["verdict"] == "inconclusive"
    assert "dropped_branch" in notes(row["detail"])


@pytest.mark.parametrize("seed", range(3))
def test_sound_passes_raise_no_doubt_on_random_models(seed):
    verdicts = gl.verify(gl.run(gl.load(random_model(seed)), "inference"))
    assert set(verdicts["verdict"]) == {"equal"}


def test_a_branch_that_cannot_run_alone_says_why():
    text = RARE.replace("p = Abs(x)", "k = Constant<value = int64[1] {99}>() p = Gather(x, k)")
    text = text.replace("a = Exp(i)", "a = Add(i, x)")  # The index is past the end.
    row = check(
        text, lambda m: gl.Edit(m).rewrite(m.nodes["op"] == "Gather", WHY, op="GatherElements")
    )
    assert row["verdict"] == "inconclusive"
    assert "unreached" in notes(row["detail"])


def test_a_write_in_a_rare_branch_is_not_vouched_for():
    def build(x):
        v = v1.Variable(tf.ones(3), use_resource=True, name="v")
        return tf.cond(tf.math.is_nan(x[0]), lambda: v.assign_add(x) + 0, lambda: x)

    def subtract(model):
        adds = model.nodes["op"] == "AssignAddVariableOp"
        return gl.Edit(model).rewrite(adds, WHY, op="AssignSubVariableOp")

    row = check(tensorflow(build), subtract)
    assert row["verdict"] == "inconclusive"
    assert "unreached_write" in notes(row["detail"])


def test_a_lost_order_is_forced_the_other_way():
    def build(x):
        v = v1.Variable(tf.ones(3), use_resource=True, name="v")
        first = tf.raw_ops.AssignVariableOp(resource=v.handle, value=x, name="first")
        slow = tf.linalg.expm(tf.linalg.diag(tf.tanh(x)))[0]  # So the race tends to go well.
        with tf.control_dependencies([first]):
            second = tf.raw_ops.AssignAddVariableOp(resource=v.handle, value=slow, name="second")
        return [first, second]

    row = check(tensorflow(build), unlinking("first", "second"))
    assert row["verdict"] in ("different", "inconclusive")
    assert row["verdict"] == "different" or "'first'" in notes(row["detail"])["lost_order"]
    assert check(tensorflow(build), "dependency_optimizer")["verdict"] == "equal"


def ones(count):
    return v1.Variable(tf.ones(count), use_resource=True, name="v")


def table(x):
    stored = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
    return stored.insert(tf.constant(["a", "b", "c"]), -x)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: v1.scatter_add(ones(300_000), [7, 8, 9], -x).op,
        lambda x: ones(3).assign_add(1e-6 * -tf.tanh(x)).op,
        table,
    ],
    ids=["a few of many elements", "a small step", "a table"],
)
def test_state_is_judged_whole_and_by_its_change(build):
    row = check(tensorflow(build), bypassing("Neg"))
    assert row["verdict"] == "different"
    assert "the state of" in row["detail"]


def test_state_is_read_before_another_fetch_resets_it():
    model = tensorflow(lambda x: ones(3).assign_add(-x).op, fetch=["y", "v/Assign"])
    assert check(model, bypassing("Neg"))[["verdict", "tensor"]].tolist() == ["different", "v"]


@pytest.mark.parametrize("dtype", ["float32", "variant"], ids=["runs", "cannot be fed"])
def test_a_model_that_no_longer_loads_is_different(dtype):
    text = f"""p = Placeholder(dtype="{dtype}"); i = Identity(p, T="{dtype}")
        x = Placeholder(shape=(2, 3)); k = Const(value=[1, 0]); t = Transpose(x, k)
        y = MatMul(x, t, ^i)"""
    row = check(graphs.model(text, fetch="y"), bypassing("Transpose"))
    assert row["verdict"] == "different"
    assert "Dimensions must be equal" in row["detail"]


def test_an_op_that_tensorflow_lacks_is_different_even_beside_the_fetches():
    text = "x = Placeholder(); unread = Abs(x); y = Neg(x)"
    models = [graphs.model(each, fetch="y") for each in (text, text.replace("Abs", "Abss"))]
    (row,) = gl.verify(*models).itertuples()
    assert row.verdict == "different"
    assert "Abss" in notes(row.detail)["unloadable"].facts["why"]


@pytest.mark.parametrize(
    ("signature", "nodes"),
    [
        ("int64[5] x) => (int64[5] y) <int64 c = {30000}>", "a = Min(x, c) y = Abs(a)"),
        ("float[5] x) => (float[5] y) <float c = {255}>", "a = Min(x, c) y = Abs(a)"),
        (
            "int64 x) => (int64 y) <int64 c = {44100}>",
            "p = Equal(x, c) a = Neg(x) y = Where(p, a, x)",
        ),
        (
            "float[2] x, bool a, bool b, bool c, bool d, bool e) => (float[2] y)",
            "p = Xor(a, d) q = And(p, e) n = Neg(x) y = Where(q, n, x)",
        ),
    ],
    ids=["a clipped token", "a clipped float", "a sample rate", "five flags"],
)
def test_inputs_reach_the_models_own_numbers(signature, nodes):
    assert check(f"g ({signature} {{ {nodes} }}", bypassing("Min", "Neg"))["verdict"] == "different"


def test_a_lost_epsilon_shows_near_zero():
    text = """g (float[50] x) => (float[50] y) <float e = {1e-6}> {
        q = Mul(x, x) m = ReduceMean(q) a = Add(m, e) r = Sqrt(a) y = Div(x, r) }"""
    assert check(text, bypassing("Add"))["verdict"] == "different"


@pytest.mark.parametrize("seed", range(6))
def test_a_scalar_takes_both_signs(seed):
    text = "g (float x) => (float y) { r = Relu(x) y = Neg(r) }"
    assert check(text, bypassing("Relu"), seed=seed)["verdict"] == "different"


def test_tokens_span_their_table():
    rows = np.ones(5000, np.float32)
    rows[100:] = -1
    proto = parse(
        "g (int64[4] x) => (float[4] y) { e = Gather(w, x) a = Abs(e) y = Exp(a) }", w=rows
    )
    assert check(gl.load(proto), bypassing("Abs"))["verdict"] == "different"


@dataclass(frozen=True)
class FoldScale(gl.Pass):
    """(x @ w) * k becomes x @ (w * k), at the Mul's id."""

    exact: ClassVar[bool] = False

    def propose(self, model):
        source, graph, edit = model.source, model.graph, gl.Edit(model)
        product, scaled, x = map(model.find, ("product", "scaled", "x"))
        value = model.constant("w") * model.constant("k")
        spec = source.make_constant(value, source.output_type(graph, graph.inputs(product)[1]))
        folded = edit.add_node("folded", spec, WHY)
        edit.rewrite([scaled], WHY, op="MatMul").disconnect(graph.edges.into(scaled))
        return edit.connect([x, folded], 0, scaled, [0, 1]).remove([product], WHY)


@pytest.mark.parametrize("scale", [1e-3, 0.7, 1e4])
def test_a_fusion_is_no_alarm(scale):
    weights = np.random.default_rng(0).normal(size=(64, 200)).astype(np.float32)
    text = """g (float[8, 64] x) => (float[8, 200] y) {
        [product] p = MatMul(x, w) [scaled] s = Mul(p, k) y = Neg(s) }"""
    row = check(gl.load(parse(text, w=weights, k=np.float32(scale))), FoldScale())
    assert (row["verdict"], row["share_run"]) == ("equal", 1)
    assert row["max_error"] > 0


def test_a_changed_constant_behind_a_dead_relu_is_named():
    text = """g (float[3] x) => (float[3] y) {
        [k] k = Constant<value = float {-50}>() t = Tanh(x) s = Add(t, k) y = Relu(s) }"""

    def change(model):
        node = model.graph.inputs(model.nodes.query("op == 'Add'").index[0])[1].node
        like = model.source.output_type(model.graph, Tensor(node))
        spec = model.source.make_constant(np.array(-60, np.float32), like)
        return gl.Edit(model).replace_with([node], spec, WHY)

    assert check(text, change)[["verdict", "inner"]].tolist() == ["inconclusive", "k"]


@pytest.mark.parametrize("name", ["onnx_branches", "tflite_classifier", "while_rnn"])
def test_the_runtimes_optimizer_can_be_on(name):
    model = gl.datasets.load(name)
    assert check(model, "model_pruner", runtime_optimizer=True)["verdict"] == "equal"


def test_the_runtimes_optimizer_does_to_one_model_what_was_done_to_the_other():
    weights = np.random.default_rng(0).normal(size=(4, 3, 3)).astype(np.float32)
    text = (
        "g (float[1, 3, 50] x) => (float[1, 4, 48] y) { c = Conv(x, w) s = Mul(c, k) y = Neg(s) }"
    )
    model = gl.load(parse(text, w=weights, k=np.float32(0.7)))
    plain, deployed = (check(model, "onnx_runtime", runtime_optimizer=on) for on in (False, True))
    assert plain["verdict"] == deployed["verdict"] == "equal"
    assert plain["max_error"] > deployed["max_error"] == 0


def test_rounding_that_the_model_magnifies_is_no_difference():
    """The sum nearly cancels, so the order of its terms shows in the third digit."""
    head = (
        "g (float[500] x) => (float[500] y) <float a = {0.3}, float b = {0.7}, float c = {0.20999}>"
    )
    body = "{ p = Mul(x, a) q = Mul(p, b) r = Mul(x, c) d = Sub(q, r) y = Div(d, x) }"
    reordered = body.replace("(x, a)", "(x, b)").replace("(p, b)", "(p, a)")
    models = [gl.load(parse(f"{head} {text}")) for text in (body, reordered)]
    (row,) = gl.verify(*models).itertuples()
    assert row.verdict == "equal"
    assert "magnified" in notes(row.detail)


@pytest.mark.parametrize(
    ("last", "share", "verdict"),
    [
        ("Sin", 1e-9, "equal"),
        ("Sin", 1.0, "equal"),
        ("Cos", 1e-9, "inconclusive"),
        ("Cos", 1.0, "different"),
    ],
)
def test_rounding_may_grow_to_any_size_in_a_deep_model(last, share, verdict):
    """Each layer magnifies it about threefold. A fault beside those layers is still seen."""

    def model(first, second, op):
        layers = " ".join(
            f"p{n} = Mul(h{n}, {first}) q{n} = Mul(p{n}, {second}) h{n + 1} = Sin(q{n})"
            for n in range(20)
        )
        rest = f"s = {op}(h0) t = Mul(s, k) y = Add(t, c) u = Mul(h20, k) z = Add(u, c)"
        text = f"g (float[50,2] h0) => (float[50,2] y, float[50,2] z) {{ {layers} {rest} }}"
        numbers = {"a": 2.3, "b": 2.7, "c": [1, 2], "k": share}
        return gl.load(parse(text, **{name: np.float32(n) for name, n in numbers.items()}))

    (row,) = gl.verify(model("a", "b", "Sin"), model("b", "a", last)).itertuples()
    assert row.verdict == verdict
