"""A model in a format that graphlab does not open is named, with a remedy."""

import bz2
import io
import json
import lzma
import pickle

import numpy as np
import pytest

import graphlab as gl


def array_file():
    np.save(file := io.BytesIO(), np.ones(3))
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"\x1c\0\0\0ET12" + bytes(40), "ExecuTorch"),
        (b"GGUF\3\0\0\0" + bytes(40), "GGUF"),
        (b'\x08\0\0\0\0\0\0\0{"w":{}}', "safetensors"),
        (b'<?xml version="1.0"?>\n<net name="m" version="11"></net>', "OpenVINO"),
        (json.dumps({"format": "graph-model", "modelTopology": {}}).encode(), "TensorFlow.js"),
        (pickle.dumps({"w": [1.0]}), "pickle"),
        (array_file(), "numpy"),
        (lzma.compress(b"model"), "Decompress"),
        (bz2.compress(b"model"), "Decompress"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_format_is_named(data, named):
    with pytest.raises(gl.FormatError, match=named):
        gl.load(data)


def test_a_file_that_onnx_runtime_wrote_in_its_own_format(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.ort"), 4
    onnxruntime.InferenceSession(gl.datasets.path("onnx_branches"), options)
    with pytest.raises(gl.FormatError, match=r"ORT format\. Open the \.onnx"):
        gl.load(tmp_path / "m.ort")
