"""`model.sha256` is of the bytes that were loaded, whenever it is asked for."""

import gzip
import hashlib

import numpy as np
import pytest

import graphlab as gl
from tests.backends.onnx.models import parse


def onnx_bytes(elements):
    text = "g (float[1] x) => (float[N] y) { i = Identity(w) y = Add(x, i) }"
    return parse(text, w=np.arange(elements, dtype=np.float32)).SerializeToString()


def overwrite(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


def replace(path):
    other = path.with_name("other")
    other.write_bytes(b"Another file.")
    other.replace(path)


CONTENTS = {
    "small ONNX": lambda: onnx_bytes(2),
    "ONNX that is mostly weights": lambda: onnx_bytes(1 << 19),
    "gzipped ONNX": lambda: gzip.compress(onnx_bytes(1 << 19), 0),
    "TensorFlow": lambda: gl.datasets.path("control_gates").read_bytes(),
    "TFLite": lambda: gl.datasets.path("tflite_classifier").read_bytes(),
}


@pytest.mark.parametrize("content", CONTENTS)
@pytest.mark.parametrize("change", [overwrite, replace, lambda path: path.unlink()])
def test_the_digest_outlasts_the_file(tmp_path, content, change):
    data, path = CONTENTS[content](), tmp_path / "model"
    path.write_bytes(data)
    model = gl.load(path)
    change(path)
    assert gl.run(model).model.sha256 == model.sha256 == hashlib.sha256(data).hexdigest()


def test_a_buffer_that_is_changed_after_loading_changes_nothing():
    data = onnx_bytes(1 << 19)
    model = gl.load(buffer := bytearray(data))
    buffer[:] = bytes(len(buffer))
    assert model.sha256 == hashlib.sha256(data).hexdigest()
    assert model.constant("w")[-1] == (1 << 19) - 1
