"""Public models open with the right counts, and compute the same after passes and saving."""

import io
import zipfile

import numpy as np
import pytest

import graphlab as gl
from tests import corpus
from tests.backends.tflite import models

ENTRIES = corpus.entries("tflite")
MOBILENET = "tflite/mobilenet-uint8-metadata.tflite"


def counts(model):
    in_main = model.nodes.query("kind == 'op'")["function"] == ""
    return in_main.sum(), (~in_main).sum()


def metadata(data):
    model = models.unpacked(data)
    return {
        entry.name: models.buffer_bytes(data, model, entry.buffer) for entry in model.metadata or ()
    }


@pytest.mark.parametrize("entry", ENTRIES)
def test_opens_with_the_manifests_counts(entry):
    model = gl.load(entry["path"])
    assert model.format == "tflite"
    assert counts(model) == (int(entry["nodes"]), int(entry["function_nodes"]))
    assert model.problems.empty
    assert not model.warnings
    assert not model.edges["control"].any()
    for node in model.nodes.index:
        assert isinstance(model.attributes(node), dict)
    assert gl.analysis.summary(model) is not None


@pytest.mark.parametrize("pipeline", [[], "cleanup", "inference"], ids=str)
@pytest.mark.parametrize("entry", ENTRIES)
def test_survives_passes_and_saving(entry, pipeline, tmp_path):
    original = entry["path"].read_bytes()
    model, data = models.optimized(original, tmp_path, pipeline)
    again = gl.load(data)
    assert counts(again) == counts(model)
    assert gl.run(again, []).steps["weight_bytes"][0] == gl.run(model, []).steps["weight_bytes"][0]
    assert metadata(data) == metadata(original)
    assert {start % 16 for start in models.buffer_starts(data)} <= {0}
    if entry["reference_loads"] == "yes":
        models.assert_same_behaviour(original, data)


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_plain_round_trip_keeps_every_operator_and_tensor(entry, tmp_path):
    original = entry["path"].read_bytes()
    assert models.content(models.saved(gl.load(original), tmp_path)) == models.content(original)


def test_a_classifier_cropped_in_the_middle(tmp_path):
    original = corpus.path(MOBILENET).read_bytes()
    middle = "MobilenetV1/MobilenetV1/Conv2d_7_pointwise/Relu6"
    image = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3))
    expected = models.tensors_computed(original, {"input": image})

    _, head = models.optimized(original, tmp_path, "remove_unused_ops", fetch=middle)
    assert len(head) < len(original) / 4
    features = models.invoke(models.interpreter(head), {"input": image})
    np.testing.assert_equal(features, {middle: expected[middle]()})
    assert features[middle].std() > 0

    _, tail = models.optimized(original, tmp_path, "remove_unused_ops", feed=middle)
    assert len(tail) < len(original)
    ((name, scores),) = models.invoke(models.interpreter(tail), features).items()
    np.testing.assert_equal(scores, expected[name]())


def test_appended_files_move_with_the_end_of_the_model(tmp_path):
    original = corpus.path(MOBILENET).read_bytes()
    _, data = models.optimized(original, tmp_path, fetch="MobilenetV1/MobilenetV1/Conv2d_0/Relu6")
    before, after = (zipfile.ZipFile(io.BytesIO(each)) for each in (original, data))
    assert after.read("labels.txt") == before.read("labels.txt")
    # Python's reader forgives offsets that count from the archive's start. Others do not.
    assert int.from_bytes(data[-6:-2], "little") == data.rindex(b"PK\1\2")


def test_a_cut_archive_is_a_warning():
    (warning,) = gl.load(corpus.path(MOBILENET).read_bytes()[:-500]).warnings
    assert "appended" in warning


def test_buffers_outside_the_flatbuffer_stay_there(tmp_path):
    original = corpus.path("tflite/group-norm-composite.tflite").read_bytes()
    _, data = models.optimized(original, tmp_path)
    before, after = (
        sorted(buffer.size for buffer in models.unpacked(each).buffers if buffer.offset > 1)
        for each in (original, data)
    )
    assert after == before != []


def test_cropping_a_recurrent_model_keeps_the_state_that_is_left(tmp_path):
    original = corpus.path("tflite/keyword-svdf.tflite").read_bytes()
    model, data = models.optimized(original, tmp_path, fetch="13")
    assert models.op_types(model) == ["QUANTIZE", "SVDF", "FULLY_CONNECTED", "SVDF"]
    whole = models.interpreter(original, experimental_preserve_all_tensors=True)
    cropped, seen = models.interpreter(data), set()
    value = models.random_value(whole.get_input_details()[0], np.random.default_rng(0))
    feeds = {"": value, "tensor_52": value}  # Cropping renumbers tensors, so the input gets a name.
    for _ in range(4):
        models.invoke(whole, feeds)
        np.testing.assert_equal(models.invoke(cropped, feeds), {"tensor_13": whole.get_tensor(13)})
        seen.add(whole.get_tensor(13).tobytes())
    assert len(seen) > 1


def test_cropping_before_custom_ops_makes_a_model_that_runs(tmp_path):
    original = corpus.path("tflite/audio-preprocessor-custom-ops.tflite").read_bytes()
    ops = gl.load(original).nodes.query("kind == 'op'")
    last_custom = ops[ops["op"].str.startswith("Signal")]["name"].iloc[-1]
    model, data = models.optimized(original, tmp_path, "remove_unused_ops", feed=last_custom)
    assert not any(op.startswith("Signal") for op in models.op_types(model))
    assert models.behaviour(data)[-2] == last_custom
