"""`graphlab optimize` on ONNX models past 2 GiB, whose external weights all fold: peak memory."""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import psutil

from tests.backends.onnx import models
from tests.benchmarks.meter import in_own_process


def kernel(layer, side):
    return np.random.default_rng(layer).random((side, side), "f") - np.float32(0.5)


def scale(side):
    return np.array(3.5 / side**0.5, "f")


def run(path, x):
    (result,) = models.run(path, h0=x).values()
    return result


def build(folder, side, layers):
    """Each layer transposes its weight, and scales its product."""
    lines = " ".join(
        f"t{n} = Transpose(w{n}) p{n} = MatMul(h{n}, t{n}) h{n + 1} = Mul(p{n}, s)"
        for n in range(layers)
    )
    text = f"g (float[1,{side}] h0) => (float[1,{side}] h{layers}) {{ {lines} }}"
    proto = models.parse(text, s=scale(side))
    with (folder / "weights").open("wb") as file:
        for n in range(layers):
            weight = proto.graph.initializer.add(name=f"w{n}", data_type=1, dims=[side, side])
            weight.data_location = onnx.TensorProto.EXTERNAL
            weight.external_data.add(key="location", value="weights")
            weight.external_data.add(key="offset", value=str(file.tell()))
            kernel(n, side).tofile(file)
    onnx.save(proto, folder / "model.onnx")
    return folder / "model.onnx"


def peak_bytes(*command):
    """Return the highest sum of resident memory, over the process and all its children."""
    process, peak = psutil.Popen(command, stdout=sys.stderr), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.02)
    assert process.returncode == 0
    return peak


def rows(sizes=((4096, 36), (11_000, 5))):
    table = []
    for side, layers in sizes:
        with tempfile.TemporaryDirectory() as folder:
            source, target = build(Path(folder), side, layers), Path(folder, "out", "model.onnx")
            before = sum(os.times()[2:4])
            command = ("optimize", source, "--passes", "inference,simplify", "-o", target)
            peak = peak_bytes(sys.executable, "-m", "graphlab", *command)
            seconds = sum(os.times()[2:4]) - before
            assert set(models.ops(onnx.load(target, load_external_data=False))) == {"MatMul"}
            expected = x = np.ones((1, side), "f")
            for n in range(layers):  # The runtime would hold the original's weights three times.
                expected = expected @ kernel(n, side).T * scale(side)
            found = in_own_process(run, target, x)
            np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
        weight = side * side * 4
        table.append(
            {
                "Weights": f"{layers} of {weight >> 20} MiB",
                "Model, MiB": weight * layers >> 20,
                "Peak, MiB": peak >> 20,
                "Seconds": seconds,
            }
        )
    return table
