"""Looking inside a running TensorFlow graph, where a fetch cannot: in branches, loops and bodies.

A tap is a PyFunc that calls back into this module, and that the watched node has to wait for.
"""

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphlab.backends.running.base import Call, Inlet, Value
from graphlab.backends.running.samples import condensed
from graphlab.backends.tensorflow import session as sessions
from graphlab.backends.tensorflow.payload import set_attributes
from graphlab.backends.tensorflow.schema import full
from graphlab.backends.tensorflow.source import TensorFlowSource
from graphlab.core.columns import Mask
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.pieces import Piece
from graphlab.core.traits import Kind, Trait

_MOST_VALUES = 256  # Of one inlet in one call.
_OPAQUE = ("resource", "variant")


class WatchedNode(NamedTuple):
    """A node to be watched."""

    node: int
    name: str
    function: str | None
    is_result: bool
    dtypes: Mapping[int, str]  # By port, for the inputs that can be copied on their way in.
    ports: Sequence[int]  # Those whose values are wanted.


def plan(model: Model, nodes: Mask, inlets: Sequence[Inlet]) -> list[WatchedNode]:
    """A mutable buffer cannot be copied, and a Merge must read a loop's two edges directly."""
    graph, wanted = model.graph, set(inlets)
    edges = graph.edges
    is_watched = nodes | graph.mask([inlet.node for inlet in inlets])
    in_loop_head = graph.has(Trait.ENTER | Trait.NEXT_ITERATION)[edges.src]
    in_loop_head &= graph.has(Trait.MERGE)[edges.dst]
    edges = edges[is_watched[edges.dst] & edges.data & ~graph.ref_edges() & ~in_loop_head]
    sites = []
    for node in np.flatnonzero(is_watched & graph.of_kind(Kind.OP, Kind.RESULT)).tolist():
        reads = edges[edges.into(node)]
        tensors = map(Tensor, reads.src.tolist(), reads.src_port.tolist())
        dtypes = {
            port: dtype
            for port, tensor in zip(reads.dst_port.tolist(), tensors, strict=True)
            if (dtype := model.source.output_type(graph, tensor).dtype) is not None
        }
        ports = [p for p in dtypes if Inlet(node, p) in wanted]
        function = None if graph.scope[node] == MAIN else graph.name_of(graph.scope[node])
        is_result = graph.kind[node] == Kind.RESULT
        sites.append(
            WatchedNode(node, graph.name_of(node), function, bool(is_result), dtypes, ports)
        )
    return sites


def watch(
    path: Path,
    values: Path,
    setup: Sequence[Call],
    calls: Sequence[Call],
    sites: Sequence[WatchedNode],
) -> tuple[list[int], list[dict[Inlet, list[Value]]]]:
    """In the child process: return the nodes that ran, and by call the values that arrived."""
    graph_def, log = sessions.read_graph(path), _Log()
    tapper = _Tapper(graph_def, log)
    for site in sites:
        tapper.tap(site)
    with sessions.started(graph_def, values, setup) as runner:
        log.settle(False)
        runner.on_attempt = log.settle
        seen = []
        for call in calls:
            runner.call(call)
            seen.append({inlet: list(found.values()) for inlet, found in log.values.items()})
            log.values = {}
    return sorted(log.ran), seen


def run_piece(path: Path, calls: Sequence[Call]) -> list[list[Value]]:
    """In the child process: return each call's outputs, condensed."""
    results = sessions.run(path, None, [], calls, False)
    return [
        [condensed(outputs[name]) for name in call.fetches]
        for call, outputs in zip(calls, results, strict=True)
    ]


class _Log:
    """A run that fails stops at no set place, so what it showed does not count."""

    def __init__(self) -> None:
        self.ran: set[int] = set()
        self.values: dict[Inlet, dict[bytes, Value]] = {}
        self._ran_now: set[int] = set()
        self._values_now: dict[Inlet, dict[bytes, Value]] = {}

    def note_run(self, node: int) -> list[Any]:
        self._ran_now.add(node)
        return []

    def note_value(self, inlet: Inlet, value: Any = None) -> list[Any]:
        if len(found := self._values_now.setdefault(inlet, {})) < _MOST_VALUES:
            if value is not None:  # It is a view of TensorFlow's buffer, so it is copied.
                value = condensed(np.array(value, object if isinstance(value, bytes) else None))
            found[pickle.dumps(value)] = value
        return []

    def settle(self, succeeded: bool) -> None:
        if succeeded:
            self.ran |= self._ran_now
            for inlet, found in self._values_now.items():
                self.values.setdefault(inlet, {}).update(found)
        self._ran_now, self._values_now = set(), {}


class _Tapper:
    def __init__(self, graph_def: Any, log: _Log) -> None:
        import tensorflow as tf

        self._log = log
        self._callbacks = tf.Graph()  # TensorFlow keeps a callback for as long as its graph.
        self._functions = {each.signature.name: each for each in graph_def.library.function}
        self._bodies = {name: each.node_def for name, each in self._functions.items()}
        self._bodies[None] = graph_def.node
        self._nodes = {
            (function, node.name): node for function, body in self._bodies.items() for node in body
        }

    def tap(self, site: WatchedNode) -> None:
        if site.is_result:
            if site.function in self._functions and site.dtypes:
                results = self._functions[site.function].ret
                results[site.name] = self._gate(site, 0, results[site.name], notes_run=True)
            return
        if (node := self._nodes.get((site.function, site.name))) is None:
            return  # It follows an unknown op, and was left out.
        is_merge = node.op.endswith("Merge")  # It runs when any one input arrives.
        awaited = [name for name in node.input if name.startswith("^")]
        for port in site.dtypes:
            node.input[port] = self._gate(site, port, node.input[port], notes_run=is_merge)
        if not is_merge:
            awaited += [f"^{name.split(':')[0]}" for name in node.input if name[0] != "^"]
            note = partial(self._log.note_run, site.node)
            node.input.append(self._call_back(site, "ran", note, awaited))

    def _gate(self, site: WatchedNode, port: int, tensor: str, *, notes_run: bool) -> str:
        """Return a copy of the tensor, which is ready once the taps on it have run."""
        import tensorflow as tf

        dtype = tf.as_dtype(site.dtypes[port]).as_datatype_enum

        def copy(role: str, inputs: Sequence[str]) -> str:
            node = self._add(site, f"{role}_{port}", "Identity", inputs)
            node.attr["T"].type = dtype
            return str(node.name)

        suffix, taps = "" if site.function is None else ":output:0", []
        arrived = [f"^{copy('arrived', [tensor])}"]  # A control edge cannot name a Switch's port.
        if port in site.ports:
            note = partial(self._log.note_value, Inlet(site.node, port))
            reads = (arrived, []) if site.dtypes[port] in _OPAQUE else ([tensor], [dtype])
            taps.append(self._call_back(site, f"value_{port}", note, *reads))
        if notes_run:
            note = partial(self._log.note_run, site.node)
            taps.append(self._call_back(site, f"ran_{port}", note, arrived))
        return copy("gate", [tensor, *taps]) + suffix

    def _call_back(
        self,
        site: WatchedNode,
        role: str,
        callback: Callable[..., object],
        inputs: Sequence[str],
        dtypes: Sequence[int] = (),
    ) -> str:
        """Add a tap, and return the control input that waits for it."""
        import tensorflow as tf

        with self._callbacks.as_default():
            token = tf.compat.v1.py_func(callback, [], []).get_attr("token")
        node = self._add(site, role, "PyFunc", inputs)
        node.attr["token"].s = token
        node.attr["Tin"].list.type.extend(dtypes)
        node.attr["Tout"].list.SetInParent()
        node.attr["Tin"].list.SetInParent()
        return f"^{node.name}"

    def _add(self, site: WatchedNode, role: str, op: str, inputs: Sequence[str]) -> Any:
        name = f"graphlab_tap/{site.node}/{role}"
        return self._bodies[site.function].add(name=name, op=op, input=inputs)


# A piece of a TensorFlow graph or function, as a GraphDef of its own.


def piece_graph(
    model: Model, piece: Piece, inputs: Sequence[str], outputs: Sequence[str], whole: bytes
) -> bytes:
    """Give the piece's inputs and outputs these names. `whole` is a GraphDef with its functions."""
    graph, source = model.graph, model.source
    assert isinstance(source, TensorFlowSource)
    graph_def = full("GraphDef").FromString(whole)
    graph_def.ClearField("node")
    graph_def.versions.producer = source.document.meta.graph_def.versions.producer
    fed = dict(zip(piece.inputs, inputs, strict=True))

    def spell(tensor: Tensor) -> str:
        return fed.get(tensor, f"node_{tensor.node}:{tensor.port}")

    def add(name: str, op: str, key: str, like: Tensor, reads: Sequence[str]) -> None:
        node = graph_def.node.add(name=name, op=op, input=reads)
        dtype = source.output_type(graph, like).dtype
        set_attributes(node, source.payload.signature(op), {key: dtype})

    for tensor, name in fed.items():
        add(name, "Placeholder", "dtype", tensor, [])
    for row in np.flatnonzero(piece.nodes).tolist():
        attributes = source.payload.node(graph, row).attr
        reads = list(map(spell, graph.inputs(row)))
        node = graph_def.node.add(name=f"node_{row}", op=graph.op[row], input=reads)
        for key in set(attributes) - {"_class", "_output_shapes"}:
            node.attr[key].CopyFrom(attributes[key])
    for tensor, name in zip(piece.outputs, outputs, strict=True):
        add(name, "Identity", "T", tensor, [spell(tensor)])
    return bytes(graph_def.SerializeToString())
