from collections import Counter
from functools import partial

import numpy as np
import onnxruntime
import pytest

import graphlab as gl
from graphlab.backends.onnx import empty_attention
from tests import formats_alike as alike
from tests.backends.onnx import models
from tests.backends.tflite import models as tflite_models
from tests.passes.fuse import programs
from tests.passes.fuse.programs import Program, assert_alike, fused
from tests.widgets.test_advice import card_of
from tests.widgets.test_gestures import words as words_of

FORMULAS = {
    "gelu": (programs.gelu, "Gelu"),
    "gelu_tanh": (programs.gelu_tanh, "Gelu"),
    "layer_norm": (partial(programs.norm, centred=True), "LayerNormalization"),
    "rms_norm": (partial(programs.norm, centred=False), "RMSNormalization"),
    "rotary_embedding": (programs.rotary, "RotaryEmbedding"),
    "interleaved_rotary_embedding": (programs.interleaved_rotary, "RotaryEmbedding"),
    "attention": (programs.attention, "Attention"),
}
SPELLED_OUT = {"Erf", "Tanh", "Sqrt", "ReduceMean", "Neg", "Softmax", "MatMul"}
USUAL = {"B": 2, "S": 3, "P": 2, "T": 5}
SIZES = [
    USUAL,
    {"B": 1, "S": 1, "P": 0, "T": 1},
    {"B": 2, "S": 2, "P": 0, "T": 2},
    *(USUAL | {size: 1} for size in ("B:x", "B:other", "B:mask", "S:other")),
    USUAL | {"B:x": 1, "B:other": 1},
]
EMPTY = [USUAL | {"B": 0}, USUAL | {"S": 0}]
WHOLE_PIPELINE = "inference,simplify,set_opset(23),fuse,simplify"


def ops_of(model):
    return Counter(model.nodes.query("kind == 'op'")["op"])


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 50), marks=pytest.mark.full)])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("rule", FORMULAS)
def test_any_spelling_is_fused_and_runs_alike(rule, dtype, seeds, tmp_path):
    pytest.importorskip("onnxruntime", minversion="1.32")  # 1.30 runs some originals wrongly.
    formula, op = FORMULAS[rule]
    for seed in seeds:
        print("seed", seed)
        program = Program(seed, dtype)
        trace, before, after = fused(program, formula(program), tmp_path, f"fuse(rules=[{rule}])")
        found = ops_of(trace.model)
        assert found[op] == 1 and SPELLED_OUT.isdisjoint(found)
        for sizes in SIZES + EMPTY * (rule != "attention"):
            assert_alike(program, before, after, sizes)


@pytest.mark.parametrize("seed", range(12))
def test_a_fused_attention_can_be_made_to_run_on_empty_operands(seed, tmp_path):
    pytest.importorskip("onnxruntime", minversion="1.26")  # 1.24 refuses some masks.
    program = Program(seed, ["float32", "float16"][seed % 2])
    pipeline = "fuse,fuse(rules=[cache_in_attention]),skip_empty_attention"
    trace, before, after = fused(program, programs.attention(program), tmp_path, pipeline)
    assert [ops_of(trace.model)[op] for op in ("If", "Attention")] == [1, 1]
    assert gl.run(trace, "skip_empty_attention")[-1].status == "unchanged"
    program.inputs = {name: (*each[:2], None) for name, each in program.inputs.items()}
    needs_keys = "past_k" in program.inputs or "Reshape" in ops_of(trace[0].model)
    no_keys = [] if needs_keys else [USUAL | {"T": 0}]
    for sizes in [USUAL, USUAL | {"B": 0}, USUAL | {"S": 0, "T": 2}, *no_keys]:
        assert_alike(program, before, after, sizes)


@pytest.mark.parametrize(
    "body",
    [
        "y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k)",
        """c = Constant<value=bool {0}>()
        y = If(c) <then_branch = a () => (float[B,4,3,8] a) { a = Neg(q) },
                   else_branch = b () => (float[B,4,3,8] b) { b = Attention(q, k, k) }>""",
    ],
    ids=["needless head counts", "alone in a branch"],
)
def test_a_files_own_attention_can_be_made_to_run_without_keys(body, tmp_path):
    proto = models.parse(f"""<ir_version: 10, opset_import: ["": 23]>
        g (float[B,4,3,8] q, float[B,2,T,8] k) => (float[B,4,3,8] y) {{ {body} }}""")
    trace = gl.run(gl.load(proto), "skip_empty_attention,skip_empty_attention")
    assert [step.status for step in trace][1:] == ["changed", "unchanged"]
    gl.save(trace.model, path := tmp_path / "guarded.onnx")
    feeds = {"q": np.ones((2, 4, 3, 8), "f"), "k": np.ones((2, 2, 0, 8), "f")}
    (found,) = onnxruntime.InferenceSession(path).run(None, feeds)
    np.testing.assert_array_equal(found, np.zeros((2, 4, 3, 8)))


def test_heads_are_not_repeated_for_keys_that_an_exporter_transposed_as_a_stack(tmp_path):
    program = Program(0)
    q, k, v = (program.input(name, [2, 4 if name == "q" else 2, 3, 8]) for name in "qkv")
    k, v = (programs.repeated(program, each, 2) for each in (k, v))
    k = program.op("Transpose", program.op("Reshape", k, [8, 3, 8]), perm=[0, 2, 1])
    weights = program.op("Softmax", program.op("MatMul", q, program.op("Reshape", k, [2, 4, 8, 3])))
    result = program.op("MatMul", weights, v)
    trace, before, after = fused(program, [result], tmp_path, "simplify,fuse,simplify")
    assert ops_of(trace.model) == {"Attention": 1}
    assert_alike(program, before, after, {})


def test_the_branch_for_empty_operands_is_verified(monkeypatch):
    model = gl.load(
        models.parse("""<ir_version: 10, opset_import: ["": 23]>
        g (float[2,3,4] q, float[2,4,T] k, float[2,T,4] v) => (float[2,3,4] y)
        { s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }""")
    )
    pipeline = "fuse,skip_empty_attention"
    assert set(gl.verify(gl.run(model, pipeline))["verdict"]) == {"equal"}
    zeros = empty_attention._empty_results
    monkeypatch.setattr(empty_attention, "_empty_results", lambda *a: [zeros(*a)[0] + 1])
    assert "different" in set(gl.verify(gl.run(model, pipeline))["verdict"])


@pytest.mark.parametrize(
    ("formula", "change", "code", "words"),
    [
        ("gelu", {"root": 1.5}, "other_number", ["1.5, not 1.414", "0.6667, not 0.7071"]),
        ("gelu", {"one": 2.0}, "other_number", ["adds 2, not 1"]),
        ("gelu", {"half": 0.6}, "other_number", ["0.6, not 0.5", "1.667, not 2"]),
        ("gelu", {"erf": "Sigmoid"}, "other_op", ["Sigmoid stands where Erf"]),
        ("gelu_tanh", {"cubic": 0.05}, "other_number", ["0.05, not 0.04471", "20, not 22.36"]),
        ("rms_norm", {"mean": "ReduceSum"}, "other_op", ["ReduceSum stands where ReduceMean"]),
        ("rms_norm", {"power": 4.0}, "other_number", ["4, not 2"]),
        ("rms_norm", {"axes": [2]}, "inner_axes", [""]),
        ("layer_norm", {"power": 4.0}, "other_number", ["4, not 2"]),
        ("rotary_embedding", {"halves": ([1], [5], [4], [8])}, "not_halves", [""]),
        ("rotary_embedding", {"paired": False}, "unpaired_angles", [""]),
        ("interleaved_rotary_embedding", {"starts": (1, 0)}, "not_halves", [""]),
        ("interleaved_rotary_embedding", {"paired": False}, "unpaired_angles", [""]),
        ("attention", {"axis": -2}, "other_field", ["axis is -2, not -1"]),
        ("attention", {"between": "Relu"}, "extra_op", ["Relu"]),
        ("attention", {"fill": -100.0}, "weak_mask", [""]),
    ],
)
def test_a_broken_formula_stays_and_its_last_node_says_why(formula, change, code, words):
    for seed in range(6):
        program = Program(seed)
        outputs = FORMULAS[formula][0](program, **change)
        if change == {"axes": [2]} and len(program.weights[-1].dims) > 1:
            continue
        trace = gl.run(gl.load(program.proto(*outputs)), "fuse")
        assert trace[1].status == "unchanged", seed
        assert len(trace[1].decided) == 1, seed
        (reason,) = trace[1].decided[0].reasons
        assert getattr(reason.sentence, "code", reason.name) == code, (seed, reason)
        (explanation,) = trace.why(outputs[0])["explanation"]
        assert any(each in explanation for each in words), (seed, explanation)


def test_tflite_gets_its_own_gelu(tmp_path):
    file = tflite_models.File()
    graph, x = file.main, file.main.input("x")

    def op(name, a, b):
        b = graph.weight(f"{name}{b}", np.float32(b), "float32") if isinstance(b, float) else b
        return graph.op(name, [a, b], f"{name}{a}{b}")

    inner = op("MUL", op("ADD", x, op("MUL", op("POW", x, 3.0), 0.044715)), 0.7978846)
    graph.returns(op("MUL", op("MUL", x, 0.5), op("ADD", graph.op("TANH", [inner], "tanh"), 1.0)))
    model = gl.load(file.bytes())
    after = gl.run(model, "fuse").model
    assert ops_of(after) == {"GELU": 1}
    np.testing.assert_allclose(alike.run(after, tmp_path), alike.run(model, tmp_path), atol=1e-5)


def test_the_decision_names_the_opset_that_has_the_op():
    program = Program(0)
    proto = program.proto(*(outputs := programs.attention(program)))
    proto.opset_import[0].version = 18
    trace = gl.run(gl.load(proto), "fuse")
    ((reason,),) = (decision.reasons for decision in trace[1].decided)
    assert (reason.sentence.code, reason.sentence.facts["first"]) == ("later_opset", 23)
    assert "set_opset(23)" in trace.why(outputs[0])["explanation"].iloc[0]


def test_weights_that_others_read_are_not_computed_twice():
    program = Program(0)
    outputs = programs.attention(program)
    softmax = next(node.name for node in program.nodes if node.op_type == "Softmax")
    trace = gl.run(gl.load(program.proto(*outputs, softmax)), "fuse")
    assert trace.why(outputs[0])[["reason", "target"]].values.tolist() == [["shared", softmax]]


@pytest.mark.parametrize(("keys", "reason"), [(0, "empty"), (1, "attention")])
def test_an_attention_that_is_always_empty_stays(keys, reason):
    proto = models.parse(f"""<ir_version: 10, opset_import: ["": 23]>
        g (float[1,2,4] q, float[1,4,{keys}] k, float[1,{keys},4] v) => (float[1,2,4] y)
        {{ s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }}""")
    assert reason in set(gl.run(gl.load(proto), "fuse").decisions["reason"])


def decoder_feeds(model, batch, steps, past, padding):
    random, feeds = np.random.default_rng(0), {}
    for given in model.get_inputs():
        if "past" in given.name:
            shape = (batch, given.shape[1], past, given.shape[3])
            feeds[given.name] = random.normal(size=shape).astype(np.float32)
    mask = np.ones((batch, past + steps), np.int64)
    mask[0, :padding] = 0
    positions = np.arange(past, past + steps)[None]  # One row serves the whole batch.
    ids = random.integers(0, 10, (batch, steps))
    return feeds | {"input_ids": ids, "attention_mask": mask, "position_ids": positions}


@pytest.mark.parametrize("variant", ["attention", "scale_in_query", "cache_in_attention"])
def test_a_decoder_is_fused_whole(variant, tmp_path):
    model = gl.datasets.load("onnx_decoder")
    trace = gl.run(model, f"{WHOLE_PIPELINE},fuse(rules=[{variant}]),cleanup")
    found, nodes = ops_of(trace.model), trace.model.nodes
    assert [found[op] for op in ("Attention", "RotaryEmbedding", "RMSNormalization")] == [2, 4, 5]
    assert not any(
        d.action == "kept" for step in trace if step.name == "fuse" for d in step.decided
    )
    for node in nodes.index[nodes["op"] == "Attention"]:
        inputs = trace.model.inputs(node)
        assert nodes["module"][node].endswith("attn")
        assert (len(inputs) == 6) == (variant == "cache_in_attention")
        assert (nodes["op"][inputs[1].node] == "Concat") == (len(inputs) == 4)  # Not repeated.
    before, after = (
        programs.session(gl.save(each, tmp_path / f"{name}.onnx"), reuses=name == "after")
        for name, each in (("before", model), ("after", trace.model))
    )
    for sizes in [(2, 4, 0, 2), (1, 1, 5, 0), (2, 3, 2, 99), (1, 1, 0, 0)]:
        feeds = decoder_feeds(before, *sizes)
        for value, expected in zip(after.run(None, feeds), before.run(None, feeds), strict=True):
            np.testing.assert_allclose(value, expected, atol=1e-5, rtol=1e-5)


def test_a_cache_whose_length_makes_the_mask_stays_outside(tmp_path):
    p = Program(0)
    q = k = v = p.input("x", [1, 2, "S", 8])
    past_k, past_v = (p.input(name, [1, 2, "P", 8]) for name in "ab")
    k, v = p.op("Concat", past_k, k, axis=2), p.op("Concat", past_v, v, axis=2)
    size = p.op(
        "Concat", p.op("Shape", q, start=2, end=3), p.op("Shape", k, start=2, end=3), axis=0
    )
    y = p.op("Attention", q, k, v, p.op("ConstantOfShape", size))
    trace, _, _ = fused(p, [y, k, v], tmp_path, "fuse(rules=[cache_in_attention])")
    assert models.reasons(trace, y) == {"needed_before"}


@pytest.mark.parametrize("variant", ["heads_in_attention", "scale_in_query", "grouped_heads"])
def test_other_forms_of_a_fused_attention_run_alike(variant, tmp_path):
    p = Program(0)
    x = p.input("x", ["B", "S", 32])
    key_heads = 2 if variant == "grouped_heads" else 4
    q, k, v = (
        p.op("Reshape", p.op("MatMul", x, p.weight(32, 8 * heads) / 6), [0, 0, heads, 8])
        for heads in (4, key_heads, key_heads)
    )
    q, k, v = (p.op("Transpose", each, perm=[0, 2, 1, 3]) for each in (q, k, v))
    k, v = (programs.repeated(p, each, 2) if key_heads == 2 else each for each in (k, v))
    y = p.op("Transpose", p.op("Attention", q, k, v, scale=0.3), perm=[0, 2, 1, 3])
    trace, before, after = fused(p, [y], tmp_path, f"fuse(rules=[{variant}])")
    assert trace[1].status == "changed" and "Expand" not in ops_of(trace.model)
    assert ("Transpose" in ops_of(trace.model)) == (variant != "heads_in_attention")
    for sizes in SIZES[:2]:
        assert_alike(p, before, after, sizes)


def test_the_inspector_shows_a_near_miss():
    program = Program(1)
    (last,) = programs.gelu(program, one=2.0)
    trace = gl.run(gl.load(program.proto(last)), "fuse")
    assert "adds 2, not 1" in words_of(card_of(trace, last)._card)
