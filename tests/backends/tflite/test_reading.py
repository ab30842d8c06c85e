"""What the tables say about a TFLite file, and how users name its tensors."""

import subprocess
import sys

import numpy as np
import pytest

import graphlab as gl
from tests.backends.tflite import models, programs
from tests.backends.tflite.models import File, schema


def fetches(model):
    return model.roots.query("role == 'fetch'")["name"].tolist()


def test_a_misleading_ending_does_not_matter(tmp_path):
    for name in ("model.bin", "saved_model.pb", "model.onnx"):
        (tmp_path / name).write_bytes(programs.chain("NEG").bytes())
        assert gl.load(tmp_path / name).format == "tflite"


def test_boundaries_are_rows_but_not_nodes():
    model = gl.load(programs.loop().bytes())
    kinds = model.nodes.groupby("function")["kind"].agg(list)
    assert kinds[""] == ["input", "weight", "op", "result"]
    assert kinds["test"] == ["argument", "argument", "weight", "op", "result"]
    assert gl.run(model, []).steps.loc[0, ["nodes", "weight_bytes"]].tolist() == [5, 12]
    assert model.attributes("count")["body_subgraph_index"] == "body"


@pytest.mark.parametrize(
    ("given", "meant"),
    [("abs", "abs"), ("abs:0", "abs"), ("1", "abs"), ("out0", "neg"), ("in0", "x")],
)
def test_a_tensor_has_a_name_an_index_and_a_signature_key(given, meant):
    data = programs.chain("ABS", "NEG", signature="serve").bytes()
    assert fetches(gl.load(data, fetch=given)) == [meant]


@pytest.mark.parametrize("name", ["right", "left:1"])
def test_a_second_output(name):
    assert fetches(gl.load(programs.split().bytes(), fetch=name)) == ["right"]


@pytest.mark.parametrize(
    ("file", "name", "hint"),
    [
        (programs.split(), "y:7", "only port 0"),
        (programs.split(), "left:2", "ports 0 to 1"),
        (programs.split(), "Y", "'y'"),
        (programs.loop(), "doubled", "subgraph 2"),
        (programs.shared_variable(), "scaled", "signature='read'"),
    ],
)
def test_a_wrong_name_gets_a_hint(file, name, hint):
    with pytest.raises(gl.GraphlabError, match=hint):
        gl.load(file.bytes(), fetch=name)


def test_missing_and_repeated_names_are_numbered(tmp_path):
    file = File()
    tensor = file.main.input("x")
    for op, name in (("ABS", "t"), ("SQRT", "t"), ("NEG", None), ("SIN", "y")):
        tensor = file.main.op(op, [tensor], file.main.tensor(name))
    file.main.returns(tensor)
    model = gl.load(file.bytes())
    assert model.nodes["name"].tolist() == ["x", "t#1", "t#2", "tensor_3", "y", "y"]
    assert model.problems.empty
    with pytest.raises(gl.GraphlabError, match=r"'t#1'.*'t#2'"):
        model.with_roots(fetch="t")
    _, data = models.optimized(file.bytes(), tmp_path, fetch="t#2")
    assert models.invoke(models.interpreter(data), {"x": [-4, 9]})["t#2"].tolist() == [2, 3]


def test_signatures_are_roots():
    data = programs.shared_variable().bytes()
    assert gl.load(data).roots[["name", "role", "source", "key"]].to_numpy().tolist() == [
        ["echo", "fetch", "put", "out0"],
        ["x", "feed", "put", "in0"],
        ["scaled", "fetch", "read", "out0"],
    ]
    assert gl.load(data, signature="read").roots["name"].tolist() == ["scaled", "scale"]
    with pytest.raises(gl.GraphlabError, match=r"'put'.*'read'"):
        gl.load(data, signature="other")


def test_an_absent_input_leaves_its_port_empty():
    file = File()
    main = file.main
    main.returns(main.op("MyOp", [main.input("x"), -1, main.weight("w", [1, 2])], "y"))
    assert gl.load(file.bytes()).edges["dst_port"].tolist()[:2] == [0, 2]


def test_a_custom_op_is_not_the_builtin_of_its_name():
    file = programs.chain("Mine")
    file.model.operatorCodes[0].customCode = "CAST"
    assert models.op_types(gl.run(gl.load(file.bytes())).model) == ["CUSTOM:CAST"]


def test_options_and_quantization_are_attributes():
    file = File()
    main, scale = file.main, schema.QuantizationParametersT(scale=[0.5], zeroPoint=[3])
    x = main.input("x", (1, 2), "int8", quantization=scale, shapeSignature=[-1, 2])
    w = main.weight("w", [-1, 7], "int8", quantization=scale)
    main.returns(main.op("ADD", [x, w], "y", schema.AddOptionsT(fusedActivationFunction=1)))
    model = gl.load(file.bytes())
    assert model.attributes("x")["tensor_type"] == "int8[?, 2]"
    assert model.attributes("w")["quantization"]["zero_point"] == [3]
    assert model.attributes("y")["fused_activation_function"] == "RELU"
    assert model.constant("w").tolist() == [-1, 7]


@pytest.mark.parametrize(
    ("dtype", "stored", "value"),
    [
        ("int4", b"\xf1\x08", [1, -1, -8]),
        ("bfloat16", b"\x80\x3f\x00\xc0", [1, -2]),
        ("string", np.array([2, 16, 18, 18], "<i4").tobytes() + b"hi", [b"hi", b""]),
    ],
)
def test_packed_constants_are_decoded(dtype, stored, value):
    file = File()
    buffer = file.buffer(np.frombuffer(stored, np.uint8))
    file.main.returns(file.main.tensor("w", [len(value)], dtype, buffer=buffer))
    assert gl.load(file.bytes()).constant("w").tolist() == value


def test_a_tensor_that_nothing_writes_and_a_cycle_are_problems():
    file = File()
    main = file.main
    a, b = main.tensor("a"), main.tensor("b")
    main.op("ADD", [b, main.tensor("ghost")], a)
    main.returns(main.op("NEG", [a], b))
    model = gl.load(file.bytes())
    assert model.problems["problem"].nunique() == 2
    with pytest.raises(gl.GraphlabError, match="ghost"):
        gl.run(model, "model_pruner")


def test_without_the_extra_the_error_says_how_to_install_it():
    code = (
        "import sys; sys.modules['ai_edge_litert'] = None; import graphlab as gl\n"
        "try: gl.datasets.load('tflite_classifier')\n"
        "except gl.GraphlabError as error: print(error)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "install" in output and "[tflite]" in output
