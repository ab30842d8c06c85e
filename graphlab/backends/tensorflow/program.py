"""Timing a TensorFlow graph. Only the constructor runs in the parent."""

import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.backends.running.base import Call, Runtime
from graphlab.backends.running.node_times import with_handovers
from graphlab.backends.running.program import (
    WARM_UP_RUNS,
    Engine,
    Kernel,
    Plan,
    Program,
    Recording,
    Run,
    Span,
    TimedCall,
    profiled_runs,
)
from graphlab.backends.tensorflow import session as sessions
from graphlab.backends.tensorflow.runtime import TensorFlow
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.traits import Trait

_CALLING_THREAD = -1
_TAG = re.compile(r"\.graphlab(\d+)$")
_OP_IN_LABEL = re.compile(r" = (\w+)\(")
_FED = re.compile(r"_arg_(.*)_\d+_\d+")
_REWRITTEN = re.compile(r"(?:ArithmeticOptimizer|ConstantFolding)/[A-Z][A-Za-z]+_(?:\w+_\d+_)?")
_NO_WORK = ("Const", "NoOp", "_Arg", "_Retval")
_HELPERS = ("Identity", "Reshape", "Transpose", "Cast")


class TensorFlowProgram(Program):
    library = TensorFlow.library
    reports_fusions = True

    def __init__(
        self, runtime: Runtime, model: Model, calls: Sequence[Call], engine: Engine, folder: Path
    ) -> None:
        assert isinstance(runtime, TensorFlow)
        self.engine, self._calls = engine, calls
        self.library = self.library._replace(uses_onednn=engine.optimizes)
        path, self._values, self._setup = runtime.prepare(model)
        self._path = path.rename(folder / path.name)
        graph = model.graph
        nodes = np.flatnonzero(graph.ops)
        self._ids: dict[str | None, dict[str, int]] = defaultdict(dict)  # By function and name.
        for node, name in zip(nodes.tolist(), graph.names_of(nodes), strict=True):
            function = None if graph.scope[node] == MAIN else graph.name_of(graph.scope[node])
            self._ids[function][name] = node
        self._constants = set(np.flatnonzero(graph.has(Trait.CONSTANT)).tolist())

    @contextmanager
    def load(self) -> Iterator[Run]:
        graph_def = sessions.read_graph(self._path, optimizes=self.engine.optimizes)
        with self._started(graph_def, in_sequence=self.engine.threads == 1) as (session, calls):
            yield lambda: [session.run(fetches, feeds) for fetches, feeds in calls]

    def record(self) -> list[Recording]:
        import tensorflow as tf

        graph_def = sessions.read_graph(self._path, optimizes=self.engine.optimizes)
        for function in graph_def.library.function:
            _tag_body(function, self._ids[function.signature.name])
        options = tf.compat.v1.RunOptions(trace_level=tf.compat.v1.RunOptions.SOFTWARE_TRACE)
        with self._started(graph_def, in_sequence=True) as (session, calls):

            def traced() -> list[Any]:
                traces = [tf.compat.v1.RunMetadata() for _ in calls]
                for (fetches, feeds), trace in zip(calls, traces, strict=True):
                    session.run(fetches, feeds, options, trace)
                return traces

            options.output_partition_graphs = True
            self.plan = self._plan(traced())
            options.output_partition_graphs = False
            for _ in range(WARM_UP_RUNS):
                traced()
            runs = [traced() for _ in profiled_runs()]
        return list(map(self._recording, runs))

    @contextmanager
    def _started(self, graph_def: Any, *, in_sequence: bool) -> Iterator[tuple[Any, list[Any]]]:
        """Return a session in its initial state, and the fetches and feeds of each call."""
        import tensorflow as tf

        config = sessions.session_config(self.engine.optimizes)
        config.intra_op_parallelism_threads = self.engine.threads
        config.inter_op_parallelism_threads = (
            _CALLING_THREAD if in_sequence else self.engine.threads
        )
        config.use_per_session_threads = not in_sequence
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        with closing(tf.compat.v1.Session(graph=graph, config=config)) as session:
            with graph.as_default():
                if self._values.exists():
                    sessions.assign(session, pickle.loads(self._values.read_bytes()))
                runner = sessions.Runner(session)
                for call in self._setup:
                    runner.call(call)
                calls = [
                    (
                        [runner.fetchable(sessions.graph_element(graph, n)) for n in call.fetches],
                        {
                            sessions.graph_element(graph, n): value
                            for n, value in call.feeds.items()
                        },
                    )
                    for call in self._calls
                ]
            yield session, calls

    def _recording(self, traces: Sequence[Any]) -> Recording:
        """A call lasts from its first kernel's start to its last one's end."""
        first = min((stats.all_start_nanos for t in traces for stats in _kernels(t)), default=0)
        calls = ([self._span(stats, first) for stats in _kernels(trace)] for trace in traces)
        return [
            TimedCall(spans[0].start, max(span.end for span in spans), spans)
            for spans in map(with_handovers, calls)
            if spans
        ]

    def _span(self, stats: Any, origin: int) -> Span:
        name, label = stats.node_name, _OP_IN_LABEL.search(stats.timeline_label)
        node, op = self._node_named(name), label[1] if label else name
        if op == "Const" and node not in self._constants:  # What is left of a folded node.
            node = None
        start = (stats.all_start_nanos - origin) / 1e9
        end = start + stats.all_end_rel_nanos / 1e9
        return Span(node, op, start, end, name if node is None else "")

    def _plan(self, traces: Sequence[Any]) -> Plan:
        kernels, makers = {}, {}
        for node in (n for trace in traces for part in trace.partition_graphs for n in part.node):
            fed = _FED.fullmatch(node.name)
            if (row := self._node_named(fed[1] if fed else node.name)) is not None:
                makers[node.name] = row
            if node.op not in _NO_WORK:
                inputs = [name.partition(":")[0] for name in node.input if name[:1] != "^"]
                is_helper = node.op in _HELPERS
                kernels[node.name] = Kernel(node.name, node.op, row, inputs, [node.name], is_helper)
        return Plan(list(kernels.values()), makers)

    def _node_named(self, name: str) -> int | None:
        if tag := _TAG.search(name):
            return int(tag[1])
        return self._ids[None].get(name, self._ids[None].get(_REWRITTEN.sub("", name)))


def _kernels(trace: Any) -> Iterator[Any]:
    for device in trace.step_stats.dev_stats:
        yield from device.node_stats


def _tag_body(function: Any, ids: Mapping[str, int]) -> None:
    """End each node's name with its id, since the profiler does not say which body it is in."""

    def tagged(reference: str) -> str:
        control = "^" if reference.startswith("^") else ""
        name, colon, output = reference.removeprefix("^").partition(":")
        if name not in ids or not (control or colon):  # A bare name is an argument's.
            return reference
        return f"{control}{name}.graphlab{ids[name]}{colon}{output}"

    for node in function.node_def:
        node.name = tagged(f"^{node.name}")[1:]
        node.input[:] = list(map(tagged, node.input))
        node.attr.pop("_class", None)  # It names nodes, and there is only one device.
    for key, value in list(function.ret.items()):
        function.ret[key] = tagged(value)
    for key, value in list(function.control_ret.items()):
        function.control_ret[key] = tagged(f"^{value}")[1:]
