"""Large weights reach the runtime through temporary files."""

import gc
import tempfile

import numpy as np
import onnx
import onnxruntime
import pytest

import graphlab as gl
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


def test_the_files_go_with_the_model(path):
    model = gl.load(path)
    folder = export(model)[1]
    assert folder.exists()
    del model
    gc.collect()
    assert not folder.exists()
