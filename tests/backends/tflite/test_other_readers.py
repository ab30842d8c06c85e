"""What only a delegate, a custom kernel or another tool reads."""

import io
import zipfile

import numpy as np
import pytest
from flatbuffers import flexbuffers

import graphlab as gl
from graphlab.backends.tensorflow.schema import full
from tests import corpus
from tests.backends.tflite import models, programs
from tests.backends.tflite.models import schema
from tests.backends.tflite.test_saving import with_unread_operator


def negation(file, name):
    body = file.subgraph(name)
    return body.returns(body.op("NEG", [body.input("v")], "r"))


def subgraphs(data):
    return [each.name.decode() for each in models.unpacked(data).subgraphs]


@pytest.mark.parametrize("entry", corpus.entries("tflite"))
def test_an_unchanged_public_model_is_written_byte_for_byte(entry, tmp_path):
    model = gl.load(entry["path"])
    assert gl.save(model, tmp_path / "same.tflite").read_bytes() == entry["path"].read_bytes()
    assert not [warning for warning in model.warnings if "does not understand" in warning]


def test_a_model_that_no_pass_changed_is_written_byte_for_byte(tmp_path):
    data = programs.chain("NEG").bytes() + bytes(64)
    model = gl.run(gl.load(data), "inference").model
    assert gl.save(model, tmp_path / "same.tflite").read_bytes() == data
    assert not model.warnings


def test_a_composite_is_not_replaced_by_its_fallback(tmp_path):
    file = models.File()
    options = schema.StableHLOCompositeOptionsT("vendor.negate", negation(file, "fallback").index)
    file.main.returns(file.main.op("STABLEHLO_COMPOSITE", [file.main.input("x")], "y", options))
    _, data = models.optimized(file.bytes(), tmp_path, "inference")
    assert models.content(data) == models.content(file.bytes())


def flex_options(single, listed):
    node = full("NodeDef")(name="n", op="MapDataset")
    node.attr["f"].func.name = single
    node.attr["branches"].list.func.add(name=listed)
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String("MapDataset")
        builder.String(node.SerializeToString().decode())
    return list(builder.Finish())


def test_a_flex_op_keeps_the_subgraphs_that_it_names_while_it_stays(tmp_path):
    file = programs.chain("ABS", "FlexMapDataset")
    for name in ("unused", "single", "listed"):
        negation(file, name)
    file.main.table.operators[1].customOptions = flex_options("single", "listed")
    _, data = models.optimized(file.bytes(), tmp_path, "inference")
    assert subgraphs(data) == ["main", "single", "listed"]
    assert subgraphs(models.optimized(file.bytes(), tmp_path, fetch="abs")[1]) == ["main"]


def test_a_subgraph_that_a_custom_op_may_name_keeps_its_index(tmp_path):
    file = with_unread_operator(programs.chain("Mine"))
    negation(file, "first"), negation(file, "second")
    file.main.table.operators[1].customOptions = list(flexbuffers.Dumps({"subgraph_index": 2}))
    assert subgraphs(models.optimized(file.bytes(), tmp_path)[1]) == ["main", "first", "second"]


def compiled(**partitions):
    file, tail = models.File(), b""
    tensor = file.main.input("x")
    for name, code in partitions.items():
        where = {"bytecode_offset": 4096 + len(tail), "bytecode_size": len(code), "name": name}
        options = list(flexbuffers.Dumps(where))
        tensor = file.main.op("DISPATCH_OP", [tensor], name, customOptions=options)
        tail += code.ljust(256, b"\0")
    file.main.returns(tensor)
    return with_unread_operator(file).bytes().ljust(4096, b"\0") + tail


def bytecode(data):
    found = {}
    for operator in models.unpacked(data).subgraphs[0].operators:
        where = flexbuffers.Loads(bytes(operator.customOptions))
        assert where["bytecode_offset"] % 256 == 0
        found[where["name"]] = data[where["bytecode_offset"] :][: where["bytecode_size"]]
    return found


def test_bytecode_follows_its_operator(tmp_path):
    original = compiled(a=b"first" * 9, b=b"second" * 9)
    model, data = models.optimized(original, tmp_path)
    assert (bytecode(data), model.warnings) == ({"a": b"first" * 9, "b": b"second" * 9}, ())
    _, data = models.optimized(original, tmp_path, feed="a")
    assert bytecode(data) == {"b": b"second" * 9}
    assert b"first" not in data


def test_bytecode_that_is_cut_short_is_damage():
    with pytest.raises(gl.FormatError, match="cut short"):
        gl.load(compiled(a=b"code" * 9)[:4100])


@pytest.mark.parametrize("has_archive", [False, True])
def test_unexplained_bytes_stay_at_their_offset(has_archive, tmp_path):
    original = io.BytesIO(with_unread_operator(programs.chain("NEG")).bytes() + b"vendor's blob")
    if has_archive:
        with zipfile.ZipFile(original, "a") as archive:
            archive.writestr("labels.txt", "cat")
    model, data = models.optimized(original.getvalue(), tmp_path)
    assert "does not understand" in model.warnings[0]
    assert data.index(b"vendor's blob") == original.getvalue().index(b"vendor's blob")
    assert zipfile.is_zipfile(io.BytesIO(data)) == has_archive
    models.assert_same_behaviour(original.getvalue(), data)


@pytest.mark.parametrize("damage", ["unlink", "touch"])
def test_a_weight_file_that_went_or_changed_is_refused(damage, tmp_path):
    file = programs.chain("NEG")
    file.model.externalBufferGroups = [schema.ExternalBufferGroupT("weights.bin")]
    (tmp_path / "weights.bin").write_bytes(bytes(8))
    (tmp_path / "model.tflite").write_bytes(file.bytes())
    model = gl.load(tmp_path / "model.tflite")
    earlier = models.saved(model, tmp_path)
    getattr(tmp_path / "weights.bin", damage)()
    with pytest.raises(gl.FormatError, match=r"weights\.bin"):
        models.saved(model, tmp_path)
    assert (tmp_path / "saved.tflite").read_bytes() == earlier


def two_weights_in_one_buffer():
    file = models.File()
    main = file.main
    first = main.weight("w", [1, 2])
    second = main.tensor("twin", buffer=main.table.tensors[first].buffer)
    main.returns(main.op("ADD", [main.op("MUL", [main.input("x"), first], "m"), second], "y"))
    return file.bytes()


def rewriting(**attributes):
    return lambda model: gl.Edit(model).rewrite(["w"], "scaled", attributes=attributes)


@pytest.mark.parametrize("value", [np.float32([5, 5]), np.float64([5]), [5, 5], 5])
def test_a_rewritten_weight_is_saved_and_its_twin_is_not_touched(value, tmp_path):
    steps = [rewriting(value=value), "cleanup"]
    model, data = models.optimized(two_weights_in_one_buffer(), tmp_path, steps)
    assert set(model.constant("w")) == {5}
    assert models.invoke(models.interpreter(data), {"x": [1, 2]})["y"].tolist() == [6, 12]


@pytest.mark.parametrize("attributes", [{"shape": (1, 2)}, {"value": None}, {"value": "text"}])
def test_a_weight_refuses_what_it_cannot_hold(attributes, tmp_path):
    with pytest.raises(gl.GraphlabError, match="'w'"):
        models.optimized(two_weights_in_one_buffer(), tmp_path, rewriting(**attributes))
