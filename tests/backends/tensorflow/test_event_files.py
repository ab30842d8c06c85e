"""Event files as TensorFlow itself writes them."""

import struct

import numpy as np
import pytest

import graphlab as gl
from graphlab.backends.tensorflow.containers import masked_crc
from tests.oracle import tf


@pytest.mark.parametrize("size", [0, 1, 3, 9, 10, 1000, 70_001])
def test_the_checksum_is_tensorflows(size, tmp_path):
    data = np.random.default_rng(size).bytes(size)
    with tf.io.TFRecordWriter(str(tmp_path / "records")) as writer:
        writer.write(data)
    assert struct.pack("<I", masked_crc(data)) == (tmp_path / "records").read_bytes()[-4:]


def test_a_traced_function_opens(tmp_path):
    writer = tf.summary.create_file_writer(str(tmp_path))
    tf.summary.trace_on(graph=True)
    tf.function(lambda x: tf.sin(x) + x)(tf.ones(2))
    with writer.as_default():
        tf.summary.trace_export("trace", step=0)
    writer.close()
    assert {"Sin", "AddV2"} <= set(gl.load(tmp_path).nodes["op"])


def test_a_graph_with_a_wrong_checksum_is_passed_over(tmp_path):
    writer = tf.summary.create_file_writer(str(tmp_path))
    for text in ("earlier", "later"):
        with tf.Graph().as_default() as graph:
            tf.constant(text, name="c")
        with writer.as_default():
            tf.summary.graph(graph)
    writer.close()
    data = next(tmp_path.iterdir()).read_bytes()
    assert gl.load(data).constant("c") == b"later"
    model = gl.load(data := data.replace(b"later", b"LATER"))
    assert (model.constant("c"), "damaged" in model.warnings[0]) == (b"earlier", True)
    with pytest.raises(gl.FormatError, match="before its first graph"):
        gl.load(data.replace(b"earlier", b"EARLIER"))
