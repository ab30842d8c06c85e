"""`equal` needs every output compared on values that tell something, and every change reached."""

import sys

import numpy as np
import pytest

import graphlab as gl
from graphlab.backends.onnx.runtime import OnnxRunner
from tests.backends.onnx.models import parse
from tests.backends.tflite.models import File, schema
from tests.notes import notes
from tests.verification.test_inspection import bypassing, check
from tests.verification.test_two_models import compare


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (
            "(float[B, 1] x) => (float[B] y) <int64[1] a = {1}> { e = Exp(x) y = Squeeze(e, a) }",
            "(e, a)",
            "(e)",
        ),
        (
            """(float[P] x, float[Q] z) => (float[Q] y) {
                n = Size(x) f = Cast<to = 1>(n) y = Mul(z, f) }""",
            "Size(x)",
            "Size(z)",
        ),
        (
            """(float[N] x, float[N] z) => (float[N] y) {
                n = Size(x) f = Cast<to = 1>(n) y = Mul(z, f) }""",
            "Size(x)",
            "Size(z)",
        ),
        (
            """(float[B, T] x) => (float[B, K] y) <int64[1] s = {0}, int64[1] e = {512},
                int64[1] a = {1}> { y = Slice(x, s, e, a) }""",
            "Slice(x, s, e, a)",
            "Identity(x)",
        ),
        ("(int32[3] x) => (int32[3] y) { h = Cast<to = 7>(x) y = Cast<to = 6>(h) }", "7", "5"),
        (
            "(float[2] x, float[2] k) => (float[2] y) <float[2] k = {0, 0}> { y = Add(x, k) }",
            "Add(x, k)",
            "Identity(x)",
        ),
        (
            "(float[2] x) => (float[2] a, float[2] b) { a = Sin(x) b = Cos(x) }",
            "a, float[2] b)",
            "b, float[2] a)",
        ),
        (
            """(float[N, 8] x) => (float[N, 8] y) {
                a = ThresholdedRelu<alpha = 100.0>(x) y = Add(a, x) }""",
            "100.0",
            "200.0",
        ),
        (
            "(float[N, 8] x) => (float[N, 8] y) <float half = {0.5}> { y = Round(x) }",
            "y = Round(x)",
            "a = Add(x, half) y = Floor(a)",
        ),
    ],
    ids=[
        *("size 1", "two sizes", "one name", "a bound", "a narrow cast", "a default", "order"),
        *("an attribute", "rounding"),
    ],
)
def test_a_difference_that_plain_inputs_miss(text, old, new):
    assert compare(f"g {text}", f"g {text}").verdict == "equal"
    assert compare(f"g {text}", f"g {text.replace(old, new)}").verdict == "different"


def test_each_output_that_is_left_out_has_its_own_reason():
    text = """g (float[3] x) => (float[3] fine, float[3] never, float[0] none)
        <float k = {-1e6}, int64[1] z = {0}> {
        fine = Neg(x) far = Add(x, k) never = Sqrt(far) none = Slice(x, z, z) }"""
    row = compare(text, text)
    assert (row.verdict, row.tensor) == ("inconclusive", "never")
    assert "'never', 'none'" in row.detail and "tells_nothing" in notes(row.detail)


def test_one_large_element_excuses_no_other():
    text, x = "g (float[99] x) => (float[99] y) { y = Mul(x, w) }", {"x": np.ones(99)}
    for tolerance, wrong in ((1e-4, 1.001), (1e-2, -1)):
        weights = ([500] + [1] * 98, [500 + 400 * tolerance] + [wrong] * 98)
        models = (gl.load(parse(text, w=np.float32(each))) for each in weights)
        assert compare(*models, x, tolerance=tolerance).verdict == "different"


HIDDEN = """g (float[4] x) => (float[4] y) {
    t = Tanh(x) m = Mul(t, w) s = Sub(m, far) r = Relu(s) y = Add(r, x) }"""


@pytest.mark.parametrize(("far", "verdict"), [(0, "different"), (50, "inconclusive")])
def test_two_files_are_told_apart_at_the_weight_that_differs(far, verdict):
    before, after = (
        gl.load(parse(HIDDEN, w=np.float32([1, 2, 3, last]), far=np.float32(far)))
        for last in (4, 5)
    )
    row = compare(before, after)
    assert (row.verdict, row.culprit, row.inner) == (verdict, "w", "w")


def test_a_weight_that_only_a_dead_channel_meets_is_a_doubt():
    text = """g (float[2] x) => (float[2] y) <float[2] far = {0, 50}> {
        t = Tanh(x) s = Sub(t, far) r = Relu(s) y = MatMul(r, w) }"""
    models = (gl.load(parse(text, w=np.float32([[1, 2], [3, last]]))) for last in (4, 5))
    row = compare(*models)
    assert (row.verdict, row.culprit) == ("inconclusive", "w")


def test_a_scale_that_another_tool_folded_through_a_reshape_is_no_doubt():
    text = """g (float[2, 2] x) => (float[4] y) <int64[1] flat = {4}, float k = {3}> {
        p = MatMul(x, w) r = Reshape(p, flat) s = Mul(r, k) y = Sin(s) }"""
    folded, w = text.replace("s = Mul(r, k) y = Sin(s)", "y = Sin(r)"), np.eye(2, dtype=np.float32)
    assert compare(gl.load(parse(text, w=w)), gl.load(parse(folded, w=3 * w))).verdict == "equal"


def test_a_change_whose_result_is_flat_runs_alone():
    before, after = (
        gl.load(parse(text, w=np.ones(4, np.float32), far=np.float32(50)))
        for text in (HIDDEN, HIDDEN.replace("Relu(s)", "ThresholdedRelu(s)"))
    )
    row = compare(before, after)
    assert (row.verdict, row.detail.code) == ("inconclusive", "piece_difference")


def test_an_output_that_stays_flat_confirms_no_change():
    text = """g (float[4] x) => (bool[4] y) { t = Tanh(x) y = IsNaN(t) }"""
    row = compare(text, text.replace("IsNaN", "IsInf"))
    assert (row.verdict, row.detail.code) == ("inconclusive", "flat_output")


def test_noise_is_drawn_alike_even_under_another_name():
    text = "g (float[9] x) => (float[9] y) { n = RandomUniformLike(x) s = Add(x, n) y = Sin(s) }"
    assert compare(text, text.replace("n = R", "u = R").replace("x, n", "u, x")).verdict == "equal"
    assert check(text, bypassing("Sin"))["verdict"] == "different"
    two = text.replace("s = Add(x, n)", "m = RandomUniformLike(x) s = Add(m, n)")
    assert (
        check(two, lambda model: gl.Edit(model).merge("m", "n", "alike"))["verdict"] == "different"
    )


@pytest.mark.parametrize(("scale", "verdict"), [(1, "equal"), (1.2, "different")])
def test_float16_inside_is_judged_as_such(scale, verdict):
    text = """g (float[5, 32] x) => (float[5, 6] y) {
        h = Cast<to = 10>(x) p = MatMul(h, w) q = Mul(p, k) y = Cast<to = 1>(q) }"""
    w, k = np.random.default_rng(1).normal(size=(32, 6)).astype(np.float16), np.float16(0.37)
    folded = parse(text.replace("Mul(p, k)", "Identity(p)"), w=w * k * np.float16(scale))
    row = compare(gl.load(parse(text, w=w, k=k)), gl.load(folded))
    assert row.verdict == verdict
    assert row.max_error > 1e-4


def test_bfloat16_goes_in_and_comes_out():
    text = """g (bfloat16[6] x) => (bfloat16[6] y) {
        f = Cast<to = 1>(x) a = Abs(f) y = Cast<to = 16>(a) }"""
    assert compare(text, text).verdict == "equal"
    row = compare(text, text.replace("Abs", "Identity"), {"x": [-1.5, 1, 2, 3, 4, 5]})
    assert (row.verdict, row.max_error) == ("different", 3)


def test_rounding_that_adds_up_over_many_layers_is_no_doubt():
    random, nodes, weights = np.random.default_rng(3), "", {}
    for at in range(120):
        weights[f"w{at}"] = np.linalg.qr(random.normal(size=(3, 3)))[0].astype(np.float32)
        weights[f"k{at}"] = random.uniform(0.8, 1.2, 3).astype(np.float32)
        nodes += f"p{at} = MatMul(h{at}, w{at}) s{at} = Mul(p{at}, k{at}) h{at + 1} = Sin(s{at}) "
    model = gl.load(parse(f"g (float[N, 3] h0) => (float[N, 3] h120) {{ {nodes} }}", **weights))
    row = check(model, "fold_batch_norms")
    assert row["verdict"] == "equal"
    assert row["max_error"] > 0


def test_a_second_tflite_signature_gets_other_sizes():
    def model(forgets):
        file, options = File(), schema.CumsumOptionsT()
        for key, graph in (("first", file.main), ("second", file.subgraph("second"))):
            x = graph.input("x", (1,), shapeSignature=[-1])
            axis = graph.weight("axis", 0, "int32")
            is_wrong = key == "second" and forgets
            sums = x if is_wrong else graph.op("CUMSUM", [x, axis], "sums", options)
            graph.returns(graph.op("ABS", [sums], "y"), signature=key)
        return gl.load(file.bytes())

    assert compare(model(False), model(False)).verdict == "equal"
    assert compare(model(False), model(True)).verdict == "different"


def test_a_right_pipeline_runs_only_its_ends(monkeypatch):
    trace = gl.run(gl.datasets.load("onnx_decoder"), "inference,simplify")
    assert (trace.steps["status"] == "changed").sum() > 1
    runs, run = [], OnnxRunner.run
    monkeypatch.setattr(OnnxRunner, "run", lambda *given: runs.append(given) or run(*given))
    assert set(gl.verify(trace)["verdict"]) == {"equal"}
    assert len(runs) == 2


def test_a_wrong_built_in_step_is_found_among_right_ones(monkeypatch):
    text = """g (float[3] x) => (float[3] y) {
        dead = Exp(x) i = Identity(x) a = Relu(i) b = Relu(i) s = Add(a, b) y = Neg(s) }"""
    wrong = bypassing("Relu")
    monkeypatch.setattr(gl.passes.ModelPruner, "step_stages", lambda _: [wrong])
    trace = gl.run(
        gl.load(parse(text)), "prune_unreachable,common_subgraph_elimination,model_pruner,cleanup"
    )
    verdicts = gl.verify(trace)
    assert verdicts.query("verdict != 'equal'")[["step", "verdict"]].values.tolist() == [
        [3, "different"]
    ]


def test_a_later_step_does_not_cover_up_for_a_users_pass():
    def swap(model):
        is_sin = (model.nodes["op"] == "Sin").any()
        return gl.Edit(model).rewrite(
            model.nodes["op"].isin(["Sin", "Cos"]), "swap", op="Cos" if is_sin else "Sin"
        )

    trace = gl.run(gl.load(parse("g (float[3] x) => (float[3] y) { y = Sin(x) }")), [swap, swap])
    assert gl.verify(trace)["verdict"].tolist() == ["different", "different"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits memory.")
def test_inputs_that_blow_up_are_dropped_and_said_to_be():
    text = """g (int64 n) => (float y) <int64 k = {30000}, int64 big = {100000}, int64[1] a = {0}> {
        far = Greater(n, k) m = Mul(n, big) c = Where(far, m, k) s = Unsqueeze(c, a)
        z = ConstantOfShape<value = float[1] {1}>(s) y = ReduceSum<keepdims = 0>(z) }"""
    row = compare(text, text)
    assert row.verdict == "equal"
    assert {"blew_up", "memory_limit"} <= notes(row.detail).keys()
