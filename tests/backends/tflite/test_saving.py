"""What a saved file keeps besides its operators."""

import io
import zipfile

import numpy as np
import pytest

import graphlab as gl
from tests.backends.tflite import models, programs
from tests.backends.tflite.models import schema


def with_unread_operator(file):
    """Put an operator that cleanup removes before the others."""
    file.main.op("ADD", [0, file.main.weight("unread_weight", [7, 8])], "unread")
    file.main.table.operators.insert(0, file.main.table.operators.pop())
    return file


def metadata(data):
    model = models.unpacked(data)
    return {entry.name: models.buffer_bytes(data, model, entry.buffer) for entry in model.metadata}


def test_metadata_follows_its_buffer(tmp_path):
    file = with_unread_operator(programs.chain("NEG"))
    file.metadata("min_runtime_version", b"1.5.0")
    assert metadata(models.optimized(file.bytes(), tmp_path)[1]) == {
        b"min_runtime_version": b"1.5.0"
    }


def test_the_order_of_effects_is_renumbered(tmp_path):
    file = with_unread_operator(programs.chain("ABS", "NEG"))
    # Version 1; one subgraph; one pair: operators 1 and 2, each doubled.
    file.metadata("model_control_dependencies", bytes([1, 1, 1, 2, 4]))
    (order,) = metadata(models.optimized(file.bytes(), tmp_path)[1]).values()
    assert list(order) == [1, 1, 1, 0, 2]


def test_a_memory_plan_stays_only_while_it_is_true(tmp_path):
    file = with_unread_operator(programs.chain("NEG"))
    file.metadata("OfflineMemoryAllocation", bytes(28))
    assert metadata(gl.save(gl.load(file.bytes()), tmp_path / "same.tflite").read_bytes())
    assert not metadata(models.optimized(file.bytes(), tmp_path)[1])


def test_appended_files_stay(tmp_path):
    original = io.BytesIO(with_unread_operator(programs.chain("NEG")).bytes())
    with zipfile.ZipFile(original, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "cat\ndog")
    _, data = models.optimized(original.getvalue(), tmp_path)
    assert zipfile.ZipFile(io.BytesIO(data)).read("labels.txt") == b"cat\ndog"
    models.assert_same_behaviour(original.getvalue(), data)


def test_outside_buffers_keep_their_alignment(tmp_path):
    file = with_unread_operator(programs.chain("NEG"))
    file.model.buffers.append(schema.BufferT(offset=4096, size=8))
    weight = file.main.tensor("w", buffer=len(file.model.buffers) - 1)
    file.main.returns(file.main.op("MUL", [1, weight], "y"))
    original = file.bytes().ljust(4096, b"\0") + np.float32([2, 3]).tobytes() + bytes(16)
    _, data = models.optimized(original, tmp_path)
    assert models.buffer_starts(data) == [4096]
    models.assert_same_behaviour(original, data)


def test_a_folded_weight_stays_outside(tmp_path):
    file = programs.chain("NEG")
    file.model.buffers.append(schema.BufferT(offset=4096, size=8))
    weight = file.main.op("NEG", [file.main.tensor("w", buffer=len(file.model.buffers) - 1)], "n")
    file.main.returns(file.main.op("MUL", [1, weight], "y"))
    original = file.bytes().ljust(4096, b"\0") + np.float32([2, 3]).tobytes() + bytes(16)
    _, data = models.optimized(original, tmp_path, "fold_constants")
    (buffer,) = models.unpacked(data).buffers[1:]
    assert (buffer.size, buffer.offset % 16) == (8, 0)
    assert np.frombuffer(data, "f", 2, buffer.offset).tolist() == [-2, -3]
    models.assert_same_behaviour(original, data)


def test_a_shared_buffer_is_counted_and_written_once(tmp_path):
    file = programs.chain("NEG")
    first = file.main.weight("first", np.arange(1000))
    file.main.returns(first, file.main.tensor("second", (10, 100), buffer=1))
    model = gl.load(file.bytes())
    assert gl.run(model, []).steps["weight_bytes"][0] == 4000
    assert len(models.saved(model, tmp_path)) < 5000


def test_custom_options_stay(tmp_path):
    file = with_unread_operator(programs.chain("Mine"))
    file.main.table.operators[1].customOptions = list(b"opaque")
    _, data = models.optimized(file.bytes(), tmp_path)
    assert gl.load(data).attributes("mine")["custom_options"] == b"opaque"


def test_a_signature_can_return_what_its_subgraph_does_not(tmp_path):
    file = programs.chain("ABS", "NEG", signature="serve")
    file.model.signatureDefs[0].outputs.append(schema.TensorMapT("inner", 1))
    assert models.content(models.optimized(file.bytes(), tmp_path)[1]) == models.content(
        file.bytes()
    )
    _, data = models.optimized(file.bytes(), tmp_path, fetch="inner")
    assert list(models.invoke(models.interpreter(data), {"x": [1, 2]})) == ["abs"]


def test_fields_of_a_newer_schema_are_never_lost(tmp_path):
    class NewerTensor(schema.TensorT):
        def Pack(self, builder):
            builder.StartObject(40)
            builder.PrependInt32Slot(39, 1, 0)
            return builder.EndObject()

    file = with_unread_operator(programs.chain("NEG"))
    file.main.table.tensors.append(NewerTensor())
    model = gl.load(file.bytes())
    assert "Upgrade ai-edge-litert" in model.warnings[0]
    assert gl.save(model, tmp_path / "saved.tflite").read_bytes() == file.bytes()
    with pytest.raises(gl.GraphlabError, match="would be lost"):
        models.saved(gl.run(model).model, tmp_path)
    assert (tmp_path / "saved.tflite").read_bytes() == file.bytes()


def test_there_is_no_conversion(tmp_path):
    with pytest.raises(gl.GraphlabError, match="does not convert"):
        gl.save(gl.load(programs.chain("NEG").bytes()), tmp_path / "model.onnx")
