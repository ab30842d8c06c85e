"""Input past a limit is refused by a process that could not afford to work through it."""

import gzip
import io
import itertools
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphlab as gl
from graphlab.backends import content
from graphlab.backends.tensorflow.schema import full
from graphlab.passes.dependency_optimizer import bypass_worklist
from tests import graphs

SPARE_BYTES = 1 << 30
SECONDS = 30  # Of processor time. Without its limit, each case needs minutes or gigabytes.
GRAPH = graphs.graph_def("x = Placeholder()").SerializeToString()
TFLITE = b"\x1c\0\0\0TFL3"
TEXT = b'node { name: "x" }\n' * 5000


def cap():
    """Allow this process only a little more than it has used so far."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    for limit, most in (
        (resource.RLIMIT_AS, used + SPARE_BYTES),
        (resource.RLIMIT_CPU, int(time.process_time()) + SECONDS),
    ):
        resource.setrlimit(limit, (most, resource.getrlimit(limit)[1]))


@pytest.fixture(scope="module")
def capped():
    """Call a function in a process with caps. Passing the cap on time kills it."""
    if sys.platform != "linux":
        pytest.skip("Only Linux enforces a cap on memory.")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def call(function, *arguments):
            pool.submit(cap).result()
            return pool.submit(function, *arguments).result()

        yield call


@pytest.mark.parametrize(
    ("head", "size", "message"),
    [
        (TFLITE, 9 << 30, "8 GiB limit of a file"),
        (GRAPH, 3 << 30, "2 GiB limit of a protobuf"),
        (TEXT, 2 << 30, "512 MiB limit of text"),
        (b"\x89HDF\r\n\x1a\n", 3 << 30, "HDF5"),
        (TFLITE, 7 << 30, "needs more memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_large_file(capped, tmp_path, head, size, message):
    with (tmp_path / "sparse").open("wb") as file:
        file.write(head)
        file.truncate(size)
    with pytest.raises(gl.LimitError, match=message):
        capped(gl.load, tmp_path / "sparse")


def test_a_stream_is_not_read_to_its_end(monkeypatch):
    monkeypatch.setattr(content, "MAX_TEXT_BYTES", 1 << 20)
    stream = io.BytesIO(TEXT * 200)
    with pytest.raises(gl.LimitError, match="1 MiB limit of text"):
        gl.load(stream)
    assert stream.read()


def test_a_gzip_bomb(capped):
    empty_nodes = gzip.compress(b"\n\0" * (1 << 22))
    with pytest.raises(gl.LimitError, match="decompresses to more than"):
        capped(gl.load, gzip.compress(GRAPH) + empty_nodes * 100)


def test_a_small_model_may_compress_by_any_factor():
    graph = graphs.graph_def("c = Const(value=np.zeros(10**6))")
    assert gl.load(gzip.compress(graph.SerializeToString())).constant("c").size == 10**6


def test_too_many_nodes(capped):
    with pytest.raises(gl.LimitError, match="10,000,001 nodes"):
        capped(gl.load, GRAPH + b"\n\0" * 10**7)


def summarize(data):
    return gl.analysis.summary(gl.load(data)).nodes


def protobuf_names_the_cause():
    """Its parser does not say that nesting was the trouble in every version."""
    return int(version("protobuf").partition(".")[0]) >= 7


@pytest.mark.parametrize("depth", [40, 5000])
def test_deep_nesting(capped, depth):
    attributes = b'attr { key: "f" value { func { name: "f" ' * depth + b"}}}" * depth
    error, message = gl.LimitError, "nests more than 100"
    if depth == 40 and not protobuf_names_the_cause():
        error, message = gl.FormatError, "damaged"
    with pytest.raises(error, match=message):
        capped(summarize, b'node { name: "a" op: "A" %b }' % attributes)


def test_a_large_weight_in_text_takes_little_memory(capped):
    literal = rb"\000\000\200?" * 10**6
    tensor = b'tensor { dtype: DT_FLOAT tensor_content: "%b" }' % literal
    text = b'node { name: "c" op: "Const" attr { key: "value" value { %b } } }' % tensor
    assert capped(summarize, text) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_long_literal_keeps_its_bytes(seed):
    value = np.random.default_rng(seed).choice(np.frombuffer(b"\\\"'#\n\0\xff7 a", "u1"), 30_000)
    graph = graphs.graph_def("c = Const(dtype='uint8')")
    graph.node[0].attr["value"].tensor.tensor_content = value.tobytes()
    graph.node[0].attr["value"].tensor.tensor_shape.dim.add(size=len(value))
    text = str(graph).replace("\n", " ") + '# "' + "\\" * 10_001
    np.testing.assert_array_equal(gl.load(text.encode()).constant("c"), value)


def test_a_tiny_constant_with_a_huge_shape_is_never_expanded():
    graph = graphs.graph_def("a = Const(); b = Const(); y = Add(a, b)")
    for node in graph.node[:2]:
        node.attr["value"].tensor.ClearField("tensor_content")
        node.attr["value"].tensor.tensor_shape.dim.add(size=1 << 40)
    model = gl.run(gl.load(graph)).model
    assert graphs.lines(model)["y"] == "Add(a, a)"
    with pytest.raises(gl.LimitError, match="constant of shape"):
        model.constant("a")


def run(source, pipeline, feed=None):
    gl.run(gl.load(source, feed=feed), pipeline)


def gates(count, width):
    """A chain of NoOps, each with `width` control inputs and consumers of its own."""
    pairs = [(f"gate{gate}", f"gate{gate + 1}") for gate in range(count - 1)]
    for gate, index in itertools.product(range(count), range(width)):
        pairs += [(f"in{gate}_{index}", f"gate{gate}"), (f"gate{gate}", f"out{gate}_{index}")]
    edges = pd.DataFrame(pairs, columns=["src", "dst"]).assign(control=True)
    names = pd.unique(edges[["src", "dst"]].to_numpy().ravel())
    ops = ["NoOp" if name.startswith("gate") else "Custom" for name in names]
    return pd.DataFrame({"name": names, "op": ops}), edges


UNGUARDED = gl.passes.DependencyOptimizer(["bypass"], disable=["increases_edge_count"])


def test_edge_growth_at_a_wide_gate(capped):
    with pytest.raises(gl.LimitError, match="400,000,000 control edges"):
        capped(run, gates(1, 20_000), UNGUARDED)


def test_edge_growth_along_a_chain_stops_the_worklist(monkeypatch):
    monkeypatch.setattr(bypass_worklist, "MAX_NEW_EDGES", 1000)
    run(gates(40, 1), UNGUARDED)
    with pytest.raises(gl.LimitError, match="budget of 1,000"):
        run(gates(60, 1), UNGUARDED)


def test_calls_that_double_at_every_level(capped):
    graph = graphs.graph_def("x = Placeholder(); y = f0(x)")
    for level in range(40):
        op = f"f{level + 1}" if level < 39 else "Neg"
        ends = {"input_arg": [{"name": "x", "type": 1}], "output_arg": [{"name": "y", "type": 1}]}
        graph.library.function.add(
            signature=full("OpDef")(name=f"f{level}", **ends),
            node_def=graphs.graph_def(f"a = {op}(x); b = {op}(a:y:0)").node,
            ret={"y": "b:y:0"},
        )
    with pytest.raises(gl.LimitError, match="With its functions inlined"):
        capped(run, graph.SerializeToString(), "inline_functions")


def test_feeding_a_very_high_port(capped):
    graph = graphs.graph_def(
        "x = Placeholder(); s = Split(x, x, num_split=2**40); y = Neg(s:999999999)"
    )
    with pytest.raises(gl.LimitError, match="an input for each port"):
        capped(run, graph.SerializeToString(), "remove_unused_ops", "s:999999999")
