"""Large weights reach the runtime through temporary files."""

import gc
import shutil
import tempfile

import numpy as np
import onnx
import onnxruntime
import pytest

import graphlab as gl
from graphlab.backends.onnx import external_data
from graphlab.backends.onnx.exchange import export
from tests.backends.onnx import models

WEIGHTS = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)


@pytest.fixture
def path(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    message = models.parse("""<ir_version: 10, opset_import: ["": 18]>
        g (float[2,256] x) => (float[2,256] y) { t = Transpose(w) y = MatMul(x, t) }""")
    message.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(message, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("pipeline", [[], "fold_constants"])
def test_a_weight_is_written_once_and_the_saved_file_still_holds_it(path, pipeline):
    model = gl.run(gl.load(path), pipeline).model
    (content, folder), again = export(model), export(model)
    assert len(content) < 1000 and again == (content, folder) and len(list(folder.iterdir())) == 1
    (folder / "m.onnx").write_bytes(content)
    x = np.ones((2, 256), np.float32)
    for file in (folder / "m.onnx", gl.save(model, path.with_name("saved.onnx"))):
        (y,) = onnxruntime.InferenceSession(file).run(None, {"x": x})
        np.testing.assert_allclose(y, x @ WEIGHTS.T, atol=1e-4)
    assert path.with_name("saved.onnx").stat().st_size > WEIGHTS.nbytes


def test_a_model_still_runs_when_its_temporary_files_were_cleared_away(path):
    model = gl.load(path)
    shutil.rmtree(export(model)[1])
    assert gl.verify(model, path)["verdict"].item() == "equal"


def test_a_model_runs_without_room_for_temporary_weights(path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(external_data, "write_chunks", full)
    assert gl.verify(path, path)["verdict"].item() == "equal"


def test_a_long_list_of_sizes_stays_where_shape_inference_reads_it():
    text = "g (float[20000] x) => (float[20000] y) "
    text += "{ s = SplitToSequence(x, sizes) y = ConcatFromSequence<axis=0>(s) }"
    data = models.parse(text, sizes=np.ones(20000, np.int64)).SerializeToString()
    onnxruntime.InferenceSession(export(gl.load(data))[0])


def test_the_files_go_with_the_model(path):
    model = gl.load(path)
    folder = export(model)[1]
    assert folder.exists()
    del model
    gc.collect()
    assert not folder.exists()
