"""Chains of matrix products in each format, whose work is proportional to their length."""

from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np

import graphlab as gl
from graphlab.backends.running.program import Lap
from graphlab.backends.tensorflow.values import dtype_code
from tests import graphs

FORMATS = ("onnx", "tflite", "tensorflow")


def chain(format_, length, size=128, rows=128, feed="x"):
    """All products share one weight, so a longer chain does more work in the same memory."""
    weight = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0].astype("float32")
    names = [feed, *(f"t{n}" for n in range(length - 1)), "y"]
    links = list(zip(names, names[1:], strict=False))  # noqa: RUF007
    if format_ == "onnx":
        from tests.backends.onnx.models import parse

        body = "\n".join(f"{out} = MatMul({in_}, w)" for in_, out in links)
        shape = f"float[{rows or 'n'}, {size}]"
        return gl.load(parse(f"g ({shape} {feed}) => ({shape} y) {{ {body} }}", w=weight))
    if format_ == "tflite":
        from tests.backends.tflite.models import File, schema

        file, shape = File(), (rows or 1, size)
        main = file.main
        last, stored = main.input(feed, shape), main.weight("w", weight)
        for _, out in links:
            options = schema.FullyConnectedOptionsT()
            last = main.op("FULLY_CONNECTED", [last, stored, -1], main.tensor(out, shape), options)
        main.returns(last)
        return gl.load(file.bytes())
    lines = [f"{feed} = Placeholder(shape=({rows}, {size}))", "w = Const()"]
    graph = graphs.graph_def("\n".join(lines + [f"{out} = MatMul({in_}, w)" for in_, out in links]))
    tensor = graph.node[1].attr["value"].tensor
    tensor.Clear()
    tensor.dtype, tensor.tensor_content = graph.node[1].attr["dtype"].type, weight.tobytes()
    for _ in range(2):
        tensor.tensor_shape.dim.add(size=size)
    return gl.load(graph, fetch="y")


def writer(path):
    """A graph that fetches `y`, and `write`, which makes this file."""
    graph = graphs.graph_def(
        "x = Placeholder(); y = Neg(x); name = Const(); write = WriteFile(name, name)"
    )
    name = graph.node[2].attr
    name["value"].tensor.Clear()
    name["dtype"].type = name["value"].tensor.dtype = dtype_code("string")
    name["value"].tensor.string_val.append(bytes(path))
    return gl.load(graph, fetch=["y", "write"])


def working_threads(program):
    """In the child: count the threads that do a fair part of a program's work."""

    def busy():
        tasks = Path("/proc/self/task").iterdir()
        return Counter({t.name: int((t / "schedstat").read_text().split()[0]) for t in tasks})

    with program.load() as run:
        run()
        before = busy()
        for _ in range(5):
            run()
        work = busy() - before
    return sum(spent > work.total() / 20 for spent in work.values())


def loop(trips):
    """An ONNX loop that negates its input so many times."""
    from tests.backends.onnx.models import parse

    text = """g (float[2] x) => (float[2] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
            on = Identity(go)
            w = Neg(v)
        }>
    }"""
    return gl.load(parse(text, trips=np.array(trips, "int64")))


def steady_times(monkeypatch, loads):
    """Make the first model of a race take 1 ms, and the others these multiples, load by load."""

    def call(library, timeout, race, programs, seconds, seed):
        factors = [1] + [loads[seed % len(loads)]] * (len(programs) - 1)
        return [Lap(0.1, 1000, [0.001 * factor] * 3) for factor in factors]

    monkeypatch.setattr(import_module("graphlab.measuring.benchmark"), "call", call)
