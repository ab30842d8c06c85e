"""A whole format in one module: a JSON list of float32 steps, which numpy runs.

{"toy": {"inputs": {"x": [2]}, "weights": {"w": [1, 2]},
         "steps": [["y", "Add", ["x", "w"]]], "outputs": {"out": "y"}}}
"""

import json
import time
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from graphlab import ops
from graphlab.backends.format import Format, Job, Reading
from graphlab.backends.running.base import Runtime
from graphlab.backends.running.child import Library
from graphlab.backends.running.program import Program, Span, TimedCall, profiled_runs
from graphlab.core.columns import Edges
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.dialect import Dialect, NodeSpec, means, named_alike, op_table
from graphlab.core.meaning.shapes import plain_shape
from graphlab.core.model import ModelSource
from graphlab.core.roots import Root
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.core.walks import execution_order
from graphlab.support.errors import PassError
from graphlab.support.files import write_atomically

KERNELS = {"Add": np.add, "Mul": np.multiply, "Neg": np.negative, "Tanh": np.tanh}
KERNELS |= {"MatMul": np.matmul, "Identity": np.copy}
TRAITS = {"Identity": Trait.IDENTITY, "Weight": Trait.CONSTANT, "Input": Trait.PLACEHOLDER}
TRAITS |= {"Output": Trait.MUST_RUN}
KINDS = {"Input": Kind.INPUT, "Weight": Kind.WEIGHT, "Output": Kind.RESULT}


def read(content, selection):
    if not content.data.startswith(b'{"toy"'):
        return None
    file = json.loads(content.data)["toy"]
    rows = [(name, "Input", []) for name in file["inputs"]]
    rows += [(name, "Weight", []) for name in file["weights"]] + file["steps"]
    rows += [(name, "Output", [read]) for name, read in file["outputs"].items()]
    names, _, reads = map(list, zip(*rows, strict=True))
    edges = [
        (names.index(name), 0, row, port)
        for row, some in enumerate(reads)
        for port, name in enumerate(some)
    ]
    columns = [
        (name, op, "", MAIN, KINDS.get(op, Kind.OP), TRAITS.get(op, 0)) for name, op, _ in rows
    ]
    graph = Graph.as_read(zip(*columns, strict=True), Edges.of_rows(edges), Edges.none())
    roots = [Root(name, "feed", "file", names.index(name), fed=True) for name in file["inputs"]]
    roots += [Root(name, "fetch", "file", names.index(name)) for name in file["outputs"]]
    return Reading(graph, ToySource(file, graph), roots)


class ToyDialect(Dialect):
    table = op_table(named_alike("Add Mul Neg Tanh") | {"MatMul": means(ops.MatMul)})

    def encode(self, op, facts):
        return self.encode_plain(op)

    def describe(self, node, facts):
        if node.op not in KERNELS:
            raise PassError(f"There is no op {node.op!r}.")
        op = self.decode(node, facts)
        return NodeSpec(node.op, outputs=(TensorType("float32", op and plain_shape(op, facts)),))


class ToySource(ModelSource):
    format = container = "toy"
    suffix, dialect = ".toy", ToyDialect()

    def __init__(self, file, original):
        self.file, self.original = file, original

    def traits(self, op):
        return TRAITS.get(op, Trait(0))

    def attributes(self, graph, node):
        return {}

    def attribute_keys(self, graph, nodes):
        return [np.asarray(self.constant(graph, node)).astype(str).tobytes() for node in nodes]

    def constant(self, graph, node):
        if graph.kind[node] != Kind.WEIGHT:
            return None
        if node in graph.changes:
            return graph.changes[node].value
        return np.float32(self.file["weights"][graph.name_of(node)])

    def output_count(self, graph, node):
        return int(graph.kind[node] != Kind.RESULT)

    def output_type(self, graph, tensor):
        if (value := self.constant(graph, tensor.node)) is not None:
            return TensorType("float32", value.shape)
        shape = self.file["inputs"].get(graph.name_of(tensor.node))
        return TensorType("float32", shape and tuple(shape))

    def weight_bytes(self, graph):
        weights = np.flatnonzero(graph.of_kind(Kind.WEIGHT))
        return sum(self.constant(graph, node).nbytes for node in weights)

    def make_identity(self, graph, tensors):
        return NodeSpec("Identity")

    def make_constant(self, value, like):
        return NodeSpec("Weight", kind=Kind.WEIGHT, outputs=(like,), value=value)

    def save(self, model, path):
        write_atomically(path, [json.dumps({"toy": self.written(model.graph)}).encode()])

    def written(self, graph):
        file = {"inputs": self.file["inputs"], "weights": {}, "steps": [], "outputs": {}}
        for node in execution_order(graph).tolist():
            name, reads = graph.name_of(node), [graph.name_of(t.node) for t in graph.inputs(node)]
            if graph.ops[node]:
                file["steps"].append([name, graph.op[node], reads])
            elif graph.of_kind(Kind.WEIGHT)[node]:
                file["weights"][name] = self.constant(graph, node).tolist()
            elif graph.of_kind(Kind.RESULT)[node]:
                file["outputs"][name] = reads[0]
        return file


def run(file, calls, after_step=lambda name, op: None):
    """The runtime. It knows nothing of graphlab but that a call has feeds and fetches."""
    results = []
    for call in calls:
        known = {name: np.float32(value) for name, value in file["weights"].items()} | call.feeds
        for name, op, reads in file["steps"]:
            known[name] = KERNELS[op](*(known[read] for read in reads))
            after_step(name, op)
        results.append({name: known[file["outputs"].get(name, name)] for name in call.fetches})
    return results


class ToyRuntime(Runtime):
    library = Library("numpy", "numpy", "")

    def run(self, model, calls):
        return self._in_child(run, model.source.written(model.graph), calls)


class ToyProgram(Program):
    library = ToyRuntime.library

    def __init__(self, runtime, model, calls, engine, folder):
        self.file, self.calls, self.engine = model.source.written(model.graph), calls, engine
        self.ids = dict(zip(model.nodes["name"], model.nodes.index, strict=True))

    def load(self):
        return nullcontext(lambda: run(self.file, self.calls))

    def record(self):
        return [[self._timed(call) for call in self.calls] for _ in profiled_runs()]

    def _timed(self, call):
        start, spans = time.perf_counter(), []

        def note(name, op):
            began = spans[-1].end if spans else start
            spans.append(Span(self.ids[name], op, began, time.perf_counter()))

        run(self.file, [call], note)
        return TimedCall(start, time.perf_counter(), spans)


def constants_job(model, piece, fetch, path):
    file = model.source.written(replace(model.graph, alive=piece.nodes))
    names = [model.source.tensor_name(model.graph, Tensor(*output)) for output in piece.outputs]
    file["outputs"] = dict(zip(fetch.fetches, names, strict=True))
    return Job(json.dumps(file).encode(), run, (file, [fetch]))


FORMAT = Format(
    name="toy",
    title="toy",
    suffixes=[".toy"],
    read=read,
    runtime=ToyRuntime,
    program=ToyProgram,
    constants_job=constants_job,
)
