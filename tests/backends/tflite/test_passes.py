"""The passes on TFLite models, checked by running the saved files on LiteRT."""

import numpy as np
import pytest

import graphlab as gl
from tests.backends.tflite import models, programs
from tests.backends.tflite.models import File, schema


def run(data, **feeds):
    outputs = models.invoke(models.interpreter(data), feeds)
    return {name: value.tolist() for name, value in outputs.items()}


def subgraphs(data):
    return [subgraph.name.decode() for subgraph in models.unpacked(data).subgraphs]


def test_the_sample_loses_its_unused_head_a_cast_and_a_repeated_mean(tmp_path):
    trace = gl.run(gl.datasets.load("tflite_classifier"))
    assert trace.steps["nodes"].iloc[[0, -1]].tolist() == [19, 14]
    assert trace.steps["weight_bytes"].iloc[[0, -1]].tolist() == [17_000, 15_664]
    original = gl.datasets.path("tflite_classifier").read_bytes()
    models.assert_same_behaviour(original, models.saved(trace.model, tmp_path))


def test_the_sample_splits_at_what_an_accelerator_lacks():
    model = gl.run(gl.datasets.load("tflite_classifier")).model
    supported = set(models.op_types(model)) - {"GELU", "L2_NORMALIZATION"}
    assert gl.analysis.partitions(model, supported)["partition"].nunique() == 7
    sizes = gl.analysis.partition_transfers(model, supported)["bytes"].tolist()
    assert sizes == [16 * 16 * 16 * 4] * 2 + [8 * 8 * 32 * 4] * 2 + [32 * 4] * 2
    assert gl.analysis.unsupported_costs(model, supported)["op"][0] == "GELU"


def test_orphaned_tensors_buffers_and_codes_go(tmp_path):
    file = programs.chain("NEG")
    file.main.op("MUL", [0, file.main.weight("w", [1, 2])], "unread")
    file.main.tensor("never_used")
    _, data = models.optimized(file.bytes(), tmp_path, "remove_unused_ops")
    model = models.unpacked(data)
    assert [tensor.name for tensor in model.subgraphs[0].tensors] == [b"x", b"neg"]
    assert (len(model.buffers), len(model.operatorCodes)) == (1, 1)


def test_unused_subgraphs_go_and_the_rest_are_renumbered(tmp_path):
    _, data = models.optimized(programs.branches().bytes(), tmp_path, "remove_unused_ops")
    assert subgraphs(data) == ["main", "then", "else"]
    assert [run(data, x=[2, 3], p=p)["y"] for p in (True, False)] == [[4, 9], [-2, -3]]


def test_a_loop_body_is_cleaned_and_keeps_its_arguments(tmp_path):
    model, data = models.optimized(programs.loop().bytes(), tmp_path)
    assert "COS" not in models.op_types(model)
    assert run(data, x=[1, 2]) == {"y": [8, 16]}


@pytest.mark.parametrize(("flag", "op", "y"), [(True, "SQUARE", [4, 9]), (False, "NEG", [-2, -3])])
def test_a_constant_condition_leaves_one_branch(flag, op, y, tmp_path):
    fixed = [gl.passes.SetConstants({"p": flag}), "inference"]
    for file, pipeline in ((programs.branches(flag), "inference"), (programs.branches(), fixed)):
        model, data = models.optimized(file.bytes(), tmp_path, pipeline)
        assert (models.op_types(model), subgraphs(data)) == ([op], ["main"])
        assert run(data, x=[2, 3]) == {"y": y}


@pytest.mark.parametrize(("op", "y"), [("MUL", [16, 25]), ("SHAPE", [2, 2])])
def test_a_branch_never_comes_to_return_what_litert_computes_on_loading(op, y, tmp_path):
    file = File()
    main, body = file.main, file.subgraph("body")
    x, w = body.input("in", (2, 2)), body.weight("w", [4, 5], "int32")
    inputs, options = ([x], schema.ShapeOptionsT(2)) if op == "SHAPE" else ([w, w], None)
    early = body.op(op, inputs, body.tensor("early", dtype="int32"), options)
    body.returns(body.op("CAST", [early], body.tensor("out", dtype="int32")))
    inputs = [main.input("p", (), "bool"), main.input("x", (2, 2))]
    main.returns(main.op("IF", inputs, main.tensor("y", dtype="int32"), schema.IfOptionsT(1, 1)))
    data = file.bytes()
    for _ in range(2):
        _, data = models.optimized(data, tmp_path)
        assert models.op_types(gl.load(data)) == ["IF", op, "CAST"]  # Else LiteRT crashes.
        assert run(data, p=True, x=np.ones((2, 2))) == {"y": y}


def test_cropping_keeps_each_dtype_and_drops_the_unread_input(tmp_path):
    file = File()
    main = file.main
    x = main.op("ABS", [main.input("raw")], "x")
    p = main.op("LESS", [x, main.weight("limit", [1, 1])], main.tensor("p", dtype="bool"))
    main.returns(main.op("SELECT", [p, x, main.op("NEG", [x], "negated")], "y"), signature="serve")
    _, data = models.optimized(file.bytes(), tmp_path, "remove_unused_ops", feed=["p", "x"])
    running = models.interpreter(data)
    inputs = [(detail["name"], detail["dtype"]) for detail in running.get_input_details()]
    assert inputs == [("p", np.bool_), ("x", np.float32)]
    assert running.get_signature_list() == {"serve": {"inputs": ["p", "x"], "outputs": ["out0"]}}
    assert run(data, p=[True, False], x=[5, 6]) == {"y": [5, -6]}


def test_one_output_can_be_fed_while_another_is_computed(tmp_path):
    _, data = models.optimized(programs.split().bytes(), tmp_path, feed="right")
    assert run(data, x=[1, -2, 3, 4], right=[10, 20]) == {"y": [9, 18]}


def test_feeding_every_output_removes_the_operator(tmp_path):
    model, data = models.optimized(programs.split().bytes(), tmp_path, feed=["left", "right"])
    assert models.op_types(model) == ["NEG", "ADD"]
    assert run(data, left=[1, 2], right=[10, 20]) == {"y": [9, 18]}


def test_a_weight_can_become_an_input(tmp_path):
    file = File()
    main = file.main
    main.returns(main.op("MUL", [main.input("x"), main.weight("w", [1, 1])], "y"))
    _, data = models.optimized(file.bytes(), tmp_path, feed="w")
    assert run(data, x=[2, 3], w=[5, 7]) == {"y": [10, 21]}


def test_outputs_keep_their_names(tmp_path):
    file = programs.chain("SQUARE", "CAST")
    twin = file.main.op("SQUARE", [0], "twin")
    file.main.returns(2, twin, file.main.op("CAST", [0], "copy"))
    _, data = models.optimized(file.bytes(), tmp_path)
    assert run(data, x=[2, 3]) == {"cast": [4, 9], "twin": [4, 9], "copy": [2, 3]}


def test_a_bypassed_cast_hands_on_the_right_port(tmp_path):
    file = programs.split()
    file.main.returns(file.main.op("NEG", [file.main.op("CAST", [4], "copy")], "z"))
    model, data = models.optimized(file.bytes(), tmp_path)
    assert "CAST" not in models.op_types(model)
    assert run(data, x=[1, 2, 3, 4]) == {"z": [-3, -4]}


def test_operators_that_quantize_differently_are_not_merged(tmp_path):
    file = File()
    main, restored = file.main, []
    x = main.input("x")
    for index, scale in enumerate([0.5, 0.5, 0.25]):
        parameters = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
        small = main.tensor(f"small{index}", dtype="int8", quantization=parameters)
        restored.append(main.op("DEQUANTIZE", [main.op("QUANTIZE", [x], small)], f"back{index}"))
    main.returns(main.op("ADD_N", restored, "y"))
    model, data = models.optimized(file.bytes(), tmp_path)
    assert models.op_types(model).count("QUANTIZE") == 2
    models.assert_same_behaviour(file.bytes(), data)


@pytest.mark.parametrize(
    ("op", "left"), [("FlexErf", 1), ("FlexRandomUniform", 2), ("Mine", 2), ("RANDOM_UNIFORM", 2)]
)
def test_only_pure_operators_are_merged(op, left):
    file = programs.chain(op)
    file.main.returns(file.main.op("SUB", [1, file.main.op(op, [0], "again")], "y"))
    assert models.op_types(gl.run(gl.load(file.bytes())).model).count(op) == left


def test_an_unread_custom_op_goes_unless_it_can_only_have_an_effect():
    file = programs.chain("NEG")
    file.main.op("Unread", [0], "unread")
    file.main.op("Log", [0])
    assert models.op_types(gl.run(gl.load(file.bytes())).model) == ["NEG", "Log"]


@pytest.mark.parametrize("pipeline", ["cleanup", "inference"])
@pytest.mark.parametrize("program", [programs.accumulators, programs.shared_variable])
def test_writes_stay_though_no_output_depends_on_them(program, pipeline, tmp_path):
    original = program().bytes()
    model, data = models.optimized(original, tmp_path, pipeline)
    assert models.op_types(model) == models.op_types(gl.load(original))
    models.assert_same_behaviour(original, data)


def test_cropping_keeps_the_state_that_the_fetch_reads_and_no_other(tmp_path):
    original = programs.accumulators().bytes()
    model, data = models.optimized(original, tmp_path, "remove_unused_ops", fetch="a")
    assert "next_b" not in model.nodes["name"].tolist()
    running = models.interpreter(data)
    assert [models.invoke(running, {"x": [1, 1]})["a"][0] for _ in range(3)] == [5, 6, 7]


def test_one_signature_can_be_saved_alone(tmp_path):
    file = programs.chain("NEG", signature="negate")
    other = file.subgraph("other")
    other.returns(other.op("SQUARE", [other.input("x")], "y"), signature="square")
    _, data = models.optimized(file.bytes(), tmp_path, signature="square")
    assert list(models.interpreter(data).get_signature_list()) == ["square"]
    assert (subgraphs(data), run(data, x=[2, 3])) == (["other"], {"y": [4, 9]})


def test_a_long_chain_needs_no_recursion(tmp_path):
    file = File()
    tensor = file.main.input("x")
    for index in range(3_000):
        tensor = file.main.op("CAST" if index % 3 else "NEG", [tensor], f"t{index}")
    file.main.returns(file.main.op("SQUARE", [tensor], "y"))
    model, data = models.optimized(file.bytes(), tmp_path)
    assert len(models.op_types(model)) == 1_001
    assert run(data, x=[2, 3]) == {"y": [4, 9]}
