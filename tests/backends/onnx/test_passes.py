"""The passes on ONNX models, checked by running the saved result."""

import numpy as np
import onnx
import pytest
from onnx import helper

import graphlab as gl
from tests.backends.onnx.models import (
    X,
    assert_same,
    floats,
    model_of,
    names,
    ops,
    optimize,
    parse,
    reasons,
    run,
)

FLAGS = [{"x": X, "p": flag} for flag in (True, False)]


def unary(nodes, outputs="float[2] y", rest="", **weights):
    return parse(f"g (float[2] x) => ({outputs}) {{ {nodes} }} {rest}", **weights)


@pytest.mark.parametrize(
    ("nodes", "outputs", "left"),
    [
        ("s = Mul(x, x) y = Identity(s)", "y", ["Mul"]),
        ("y = Identity(x)", "y", ["Identity"]),
        ("y = Identity(w)", "y", ["Identity"]),
        ("y = Neg(x) z = Identity(y)", "y z", ["Identity", "Neg"]),
        ("a = Neg(x) y = Identity(a) z = Identity(y)", "z y", ["Identity", "Neg"]),
        ("y = Neg(x) z = Neg(x)", "y z", ["Neg", "Neg"]),
        ("a = Neg(x) y = Neg(x) z = Abs(a)", "y z", ["Abs", "Neg"]),
    ],
)
def test_outputs_keep_their_names_and_order(nodes, outputs, left, tmp_path):
    proto = unary(nodes, ", ".join(f"float[2] {name}" for name in outputs.split()), w=X)
    trace, saved = optimize(proto, "cleanup", tmp_path)
    assert ops(saved) == left
    assert trace.steps["nodes"].iloc[-1] == len(left)
    assert_same(proto, saved, {"x": X})


@pytest.mark.parametrize("pipeline", ["cleanup", "inference", "remove_unused_ops", "onnx_runtime"])
def test_an_input_with_a_default_that_only_a_dead_node_reads(pipeline, tmp_path):
    proto = parse("g (float[2] x, float[2] k) => (float[2] y) { y = Neg(x) dead = Abs(k) }", k=X)
    _, saved = optimize(proto, pipeline, tmp_path)
    assert_same(proto, saved, {"x": X})


def test_an_input_with_a_default_is_not_a_constant(tmp_path):
    proto = parse(
        "g (float[2] x, float[2] k) => (float[2] y) { a = Mul(x, k) b = Mul(x, w) y = Sub(a, b) }",
        k=X,
        w=X,
    )
    _, saved = optimize(proto, "inference", tmp_path)
    assert_same(proto, saved, {"x": X}, {"x": X, "k": X + 1})


def test_before_ir_4_an_unused_weight_leaves_the_inputs_too(tmp_path):
    proto = parse(
        """<ir_version: 3, opset_import: ["": 9]>
        g (float[2] x, float[2] w, float[2] unused) => (float[2] y) { y = Add(x, w) }""",
        w=X,
        unused=X,
    )
    _, saved = optimize(proto, "cleanup", tmp_path)
    assert (names(saved.graph.input), names(saved.graph.initializer)) == (["x", "w"], ["w"])


def test_branches_still_find_a_value_that_they_capture(tmp_path):
    proto = parse("""g (float[2] x, bool p) => (float[2] y) {
        i = Identity(x)
        only_captured = Exp(x)
        y = If(p) <
            then_branch = t () => (float[2] a) { a = Add(i, only_captured) },
            else_branch = e () => (float[2] b) { b = Neg(i) }
        >
    }""")
    _, saved = optimize(proto, "cleanup", tmp_path)
    assert ops(saved) == ["Add", "Exp", "If", "Neg"]
    assert_same(proto, saved, *FLAGS)


def test_a_scan_body_is_cleaned_and_keeps_its_interface(tmp_path):
    proto = parse("""g (float[2] x, float[3, 2] rows) => (float[2] y, float[3, 2] all) {
        i = Identity(x)
        y, all = Scan(x, rows) <num_scan_inputs = 1, body =
            b (float[2] state, float[2] row) => (float[2] next, float[2] out) {
                copy = Identity(row)
                dead = Sin(state)
                next = Sum(state, copy, i)
                out = Identity(next)
            }>
    }""")
    _, saved = optimize(proto, "cleanup", tmp_path)
    assert ops(saved) == ["Identity", "Scan", "Sum"]
    assert_same(proto, saved, {"x": X, "rows": np.float32([X, X * 2, X * 5])})


def test_optional_inputs_and_outputs_keep_their_places(tmp_path):
    proto = unary(
        """limit = Identity(one)
        below = Clip(x, , limit)
        above = Clip(x, limit)
        values, "", places = Unique(x)
        sum = Sum(below, above, values)
        shifts = Cast<to = 1>(places)
        y = Add(sum, shifts)""",
        one=np.array(1, "f4"),
    )
    _, saved = optimize(proto, "cleanup", tmp_path)
    assert list(saved.graph.node[0].input) == ["x", "", "one"]
    assert list(saved.graph.node[2].output) == ["values", "", "places"]
    assert_same(proto, saved, {"x": X})


def test_a_bypass_keeps_the_port(tmp_path):
    proto = unary("a, b = Split<num_outputs = 2>(x) i = Identity(b) y = Neg(i)", "float[1] y")
    _, saved = optimize(proto, "cleanup", tmp_path)
    assert list(saved.graph.node[-1].input) == ["b"]


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("[drop] d = Dropout(x) y = Neg(d)", "inference_dropout"),
        ("[drop] d, mask = Dropout(x, half, no) y = Neg(d)", "inference_dropout"),
        ("[drop] d = Dropout(x, half, yes) y = Neg(d)", "may_train"),
        ("[drop] d = Dropout(x, half, p) y = Neg(d)", "may_train"),
        ("[drop] d, mask = Dropout(x) y = Where(mask, d, x)", "mask_read"),
    ],
)
def test_dropout_goes_only_in_inference_mode(nodes, reason, tmp_path):
    weights = {"half": np.array(0.5, "f4"), "yes": np.array(True), "no": np.array(False)}
    proto = parse(f"g (float[2] x, bool p) => (float[2] y) {{ {nodes} }}", **weights)
    trace, saved = optimize(proto, "model_pruner", tmp_path)
    assert reasons(trace, "drop") == {reason}
    assert ("Dropout" in ops(saved)) == (reason != "inference_dropout")


@pytest.mark.parametrize(
    ("first", "second", "merges"),
    [
        ("Add(x, w)", "Add(w, x)", True),
        ("Add(x, w)", "Add(x, same)", True),
        ("Softmax(x)", "Softmax<axis = -1>(x)", True),
        ("Sub(x, w)", "Sub(w, x)", False),
        ("Add(x, zero)", "Add(x, minus_zero)", False),
        ("LeakyRelu<alpha = 0.1>(x)", "LeakyRelu<alpha = 0.2>(x)", False),
        ("RandomUniformLike(x)", "RandomUniformLike(x)", False),
        ("local.noise(x)", "local.noise(x)", False),
        ("local.twice(x)", "local.twice(x)", True),
        ("custom.Identity(x)", "custom.Identity(x)", False),
    ],
)
def test_common_subgraphs(first, second, merges, tmp_path):
    proto = unary(
        f"a = {first} b = {second} y = Div(a, b)",
        rest="""FUNCTION noise (v) => (r) { r = RandomNormalLike(v) }
        FUNCTION twice (v) => (r) { r = Add(v, v) }""",
        w=X,
        same=X,
        zero=np.zeros(2, "f4"),
        minus_zero=-np.zeros(2, "f4"),
    )
    _, saved = optimize(proto, "cleanup", tmp_path)
    assert len(saved.graph.node) == 3 - merges


@pytest.mark.parametrize("size", [100, 100_000])
def test_weights_merge_only_if_all_of_their_values_are_equal(size):
    value = np.arange(size, dtype="f4")
    first, last = value.copy(), value.copy()
    first[0] = last[-1] = -1
    stored = {"w": value, "same": value, "first": first, "last": last}
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in stored.items()]
    weights.append(helper.make_tensor("listed", onnx.TensorProto.FLOAT, [size], value.tolist()))
    weights += [onnx.TensorProto(name=name, data_type=1, dims=[size]) for name in ("bare", "empty")]
    total = helper.make_node("Sum", names(weights), ["y"])
    model = gl.load(model_of([total], [], [floats("y")], weights))
    decisions = gl.run(model, "common_subgraph_elimination").decisions
    assert decisions.set_index("name")["target"].to_dict() == {"same": "w", "listed": "w"}


def test_a_default_is_that_of_the_functions_own_opset():
    proto = unary(
        "y = local.old(x)",
        rest="""<domain: "local", opset_import: ["": 11]>
        old (v) => (r) { a = Softmax(v) b = Softmax<axis = -1>(v) r = Div(a, b) }""",
    )
    trace = gl.run(gl.load(proto), "inference")
    assert sorted(trace.model.nodes.query("kind == 'op'")["op"]) == [
        "Div",
        "Softmax",
        "Softmax",
        "old",
    ]


def test_only_the_function_that_nothing_calls_goes(tmp_path):
    proto = unary(
        "y = local.f(x)",
        rest="""FUNCTION f (v) => (r) { r = local.g(v) }
        FUNCTION g (v) => (r) { r = Neg(v) }
        FUNCTION h (v) => (r) { r = Abs(v) }""",
    )
    _, saved = optimize(proto, "cleanup", tmp_path)
    assert names(saved.functions) == ["f", "g"]


def test_inference_inlines_and_folds_the_sample(tmp_path):
    proto = onnx.load(gl.datasets.path("onnx_branches"))
    _, saved = optimize(proto, "inference", tmp_path)
    assert not saved.functions
    assert ops(saved).count("If") == 1
    assert not {"Dropout", "RandomNormalLike", "LogSoftmax"} & set(ops(saved))
    x = np.random.default_rng(0).normal(size=(3, 16)).astype("f4")
    assert_same(proto, saved, {"x": x, "refine": True}, {"x": x, "refine": False})


def test_a_flag_that_is_set_removes_its_branch(tmp_path):
    proto = onnx.load(gl.datasets.path("onnx_branches"))
    _, saved = optimize(proto, [gl.passes.SetConstants({"refine": False}), "inference"], tmp_path)
    assert not {"If", "Loop"} & set(ops(saved))
    x = np.ones((1, 16), "f4")
    np.testing.assert_equal(run(saved, x=x), run(proto, x=x, refine=False))


def test_cropping_keeps_each_dtype_and_drops_what_lies_before(tmp_path):
    proto = unary(
        "f = Mul(x, w) p = Less(x, w) n = Neg(f) y = Where(p, f, n) z = Abs(y)", "float[2] z", w=X
    )
    _, saved = optimize(proto, "cleanup", tmp_path, feed=["f", "p"], fetch="y")
    assert (ops(saved), names(saved.graph.initializer)) == (["Neg", "Where"], [])
    np.testing.assert_equal(run(saved, f=X, p=[True, False]), {"y": X * [1, -1]})


def test_cropping_at_an_untyped_tensor_does_not_guess(tmp_path):
    with pytest.raises(gl.PassError, match=r"'a'.*value_info"):
        optimize(unary("a = custom.Op(x) y = Neg(a)"), "cleanup", tmp_path, feed="a")


def test_what_the_passes_do_not_understand_is_saved(tmp_path):
    proto = unary('i = Identity(x) [mine] y = custom.Op<mode = "fast">(i)')
    proto.doc_string = proto.graph.doc_string = proto.graph.node[1].doc_string = "notes"
    helper.set_model_props(proto, {"author": "someone"})
    proto.graph.node[1].MergeFromString(b"\xf8\x07\x01")  # Field 127, of a later ONNX.
    _, saved = optimize(proto, "cleanup", tmp_path)
    del proto.graph.node[0]
    proto.graph.node[0].input[0] = "x"
    assert saved.SerializeToString() == proto.SerializeToString()


def test_a_long_chain_and_a_wide_node(tmp_path):
    chain = [f"t{index}" for index in range(20_000)]
    nodes = [helper.make_node("Identity", [a], [b]) for a, b in zip(["x", *chain], chain)]  # noqa: B905
    nodes.append(helper.make_node("Max", chain, ["y"]))
    proto = model_of(reversed(nodes), [floats("x")], [floats("y")])
    _, sorted_ = optimize(proto, [], tmp_path, check=False, fetch=["y", chain[-1]])
    assert [node.output[0] for node in sorted_.graph.node] == [*chain, "y"]
    _, saved = optimize(proto, "cleanup", tmp_path)
    assert [list(node.input) for node in saved.graph.node] == [["x"] * len(chain)]
