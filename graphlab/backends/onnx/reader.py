"""From a ModelProto to rows, edges, traits and roots."""

from collections import ChainMap, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from graphlab.backends.onnx import ops, quantization
from graphlab.backends.onnx.external_data import ExternalData
from graphlab.backends.onnx.naming import FreshNames
from graphlab.backends.onnx.payload import OnnxPayload
from graphlab.backends.onnx.protos import (
    MAX_BODY_DEPTH,
    Weight,
    domain_of,
    graphs_in,
    lists_weights_as_inputs,
    nodes_within,
    training_graphs,
    values_of,
    weights_of,
)
from graphlab.backends.onnx.values import type_string
from graphlab.backends.onnx.writer import TRAINING_INFO
from graphlab.core.columns import Edges, Mask
from graphlab.core.editing.apply import check_node_count
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.roots import Root
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import reach_along, with_callers
from graphlab.support.errors import FormatError, LimitError

_Values = ChainMap[str, tuple[int, int]]  # By tensor name: its row and port.
_FunctionKey = tuple[str, str, str]

_CALL_OR_BRANCH = (Trait.CALL | Trait.BRANCH).value


class _Op(NamedTuple):
    label: str
    traits: int
    is_portable: bool  # It means the same under the model's opsets as under its function's.


class _Namespace(NamedTuple):
    """The main graph or a local function, with all the bodies inside it."""

    row: int
    opsets: dict[str, int]
    ops: dict[_FunctionKey, _Op]  # Those met so far.


def read_graph(
    message: ModelProto, raw_data: Mapping[int, memoryview], label: str, external: ExternalData
) -> OnnxPayload:
    """`raw_data` has what was split off the main graph's initializers, by their position."""
    reader = _GraphReader(message, label)
    graph = reader.read()
    payload = OnnxPayload(
        message,
        label,
        external,
        graph,
        reader.records,
        reader.outputs,
        reader.defaults,
        reader.opsets,
        reader.positions,
        raw_data,
    )
    return protected(payload)


def function_key(function: FunctionProto) -> _FunctionKey:
    return domain_of(function.domain), function.name, function.overload


class _GraphReader:
    def __init__(self, message: ModelProto, label: str) -> None:
        self.message, self.label = message, label
        self.names: list[str] = []
        self.ops: list[str] = []
        self.scopes: list[int] = []
        self.kinds: list[int] = []
        self.traits: list[int] = []
        self.records: list[Any] = []
        self.outputs: list[list[str]] = []
        self.defaults: dict[int, Weight] = {}
        self.positions: dict[int, int] = {}
        self.edges: list[int] = []  # Four numbers an edge.
        self.owned: list[tuple[int, int, int]] = []  # Body, owner, selector.
        self.called: list[tuple[_FunctionKey, int, int]] = []  # Function, call, its namespace.
        self.pending: deque[tuple[int, GraphProto, _Values, _Namespace]] = deque()
        self.body_names = FreshNames()
        self.local = {function_key(function): function for function in message.functions}
        self.opsets: dict[str, int] = {}
        for function in reversed(message.functions):
            self.opsets.update(self._opsets_of(function))
        self.opsets.update(self._opsets_of(message))
        if not message.opset_import:
            self.opsets[""] = 1

    def read(self) -> Graph:
        self._read_namespace(_Namespace(MAIN, self.opsets, {}), self.message.graph)
        row_of: dict[_FunctionKey, int] = {}
        for function in self.message.functions:
            key = function_key(function)
            self._check_text(key)
            traits = Trait.DUPLICATE_NAME if key in row_of else Trait(0)
            if graphs_in(function.attribute_proto):  # Default bodies have no rows to copy.
                traits |= Trait.NO_INLINE
            row = self._add_body(function.name, "Function", traits, function)
            row_of.setdefault(key, row)
            opsets = self.opsets | self._opsets_of(function)
            self._read_namespace(_Namespace(row, opsets, {}), function)
        for _, call, namespace in self.called:
            if namespace != MAIN:  # Copies would be read under the opsets of their new home.
                self.traits[call] |= self.traits[namespace] & Trait.NO_INLINE.value
        self._check_text(self.names)
        columns = self.names, self.ops, [""] * len(self.ops), self.scopes, self.kinds, self.traits
        calls = Edges.of_calls([*self.owned, *((row_of[k], call, 0) for k, call, _ in self.called)])
        graph = Graph.as_read(columns, Edges.of_rows(self.edges), calls)
        stateful = with_callers(graph, graph.has(Trait.STATEFUL)) & graph.mask(calls.dst)
        return graph.with_traits((stateful, Trait.STATEFUL))

    def _read_namespace(self, namespace: _Namespace, body: GraphProto | FunctionProto) -> None:
        self._read_body(namespace.row, body, ChainMap(), namespace)
        while self.pending:
            self._read_body(*self.pending.popleft())

    def _read_body(
        self, scope: int, body: GraphProto | FunctionProto, values: _Values, namespace: _Namespace
    ) -> None:
        if len(values.maps) > MAX_BODY_DEPTH + 1:
            raise LimitError(f"{self.label} nests bodies more than {MAX_BODY_DEPTH} deep.")
        check_node_count(len(self.names) + len(body.node), self.label)
        first = len(self.names)
        self._read_inputs(scope, body)
        nodes = body.node[:]
        readers = [(len(self.names) + index, node.input[:]) for index, node in enumerate(nodes)]
        self._read_nodes(scope, nodes, values, namespace)

        own = values.maps[0]
        for row in range(first, len(self.names)):
            for port, name in enumerate(self.outputs[row]):
                if name in own:
                    self.traits[row] |= Trait.DUPLICATE_NAME.value
                elif name:
                    own[name] = (row, port)
        self._check_text(own)

        op, traits = ("Output", Trait(0)) if scope == MAIN else ("Result", Trait.MUST_RUN)
        traits |= Trait.NAMED_OUTPUT
        for info in _infos(body.output):
            row = self._add(info.name, op, scope, Kind.RESULT, traits, info)
            readers.append((row, [info.name]))
        for row, names in readers:
            for port, name in enumerate(names):
                if name:
                    end = own.get(name) or values.get(name) or self._missing(name, scope, values)
                    self.edges += (*end, row, port)

    def _read_inputs(self, scope: int, body: GraphProto | FunctionProto) -> None:
        weights = weights_of(body) if isinstance(body, GraphProto) else []
        inputs: dict[str, int] = {}
        op, kind, traits = (
            ("Input", Kind.INPUT, Trait.PLACEHOLDER)
            if scope == MAIN
            else ("Argument", Kind.ARGUMENT, Trait.MUST_RUN)
        )
        for info in _infos(body.input):
            inputs[info.name] = self._add(info.name, op, scope, kind, traits, info)
        for position, weight in enumerate(weights):
            name = values_of(weight).name
            row = inputs.pop(name, None)
            if scope == MAIN:
                self.positions[len(self.names) if row is None else row] = position
            if row is None:
                self._add(name, "Initializer", scope, Kind.WEIGHT, Trait.CONSTANT, weight)
                continue
            self.defaults[row] = weight
            if scope == MAIN and lists_weights_as_inputs(self.message):
                self.ops[row], self.kinds[row] = "Initializer", Kind.WEIGHT.value
                self.traits[row] = (Trait.CONSTANT | Trait.MUST_RUN).value  # Never merged.
            elif scope == MAIN:
                self.traits[row] |= Trait.OPTIONAL_INPUT.value

    def _read_nodes(
        self, scope: int, nodes: list[NodeProto], values: _Values, namespace: _Namespace
    ) -> None:
        first = len(self.names)
        outputs = [node.output[:] for node in nodes]
        keys = [(node.domain, node.op_type, node.overload) for node in nodes]
        known = namespace.ops
        known.update({key: self._op(key, namespace) for key in set(keys) - known.keys()})
        self.names += _node_names(nodes, outputs)
        self.ops += [known[key].label for key in keys]
        self.traits += [known[key].traits for key in keys]
        self.scopes += [scope] * len(nodes)
        self.kinds += [Kind.OP.value] * len(nodes)
        self.records += nodes
        self.outputs += outputs
        if not all(op.is_portable for op in known.values()):
            self.traits[namespace.row] |= Trait.NO_INLINE.value

        for row, (node, (domain, op, overload)) in enumerate(zip(nodes, keys, strict=True), first):
            bodies = graphs_in(node.attribute)
            if op == "Dropout" and not self.traits[row] & Trait.CALL:
                self.traits[row] = ops.dropout_traits(node, self.traits[row])
            if not (bodies or self.traits[row] & _CALL_OR_BRANCH):
                continue
            if is_call := bool(self.traits[row] & Trait.CALL):
                key = (domain_of(domain), op, overload)
                self.called.append((key, row, namespace.row))
                fits = not bodies and _fits_function(node, self.local[key])
            else:
                fits = _fits_branches(node, bodies) or not self.traits[row] & Trait.BRANCH
            if not fits:
                self.traits[row] |= Trait.NO_INLINE.value
            for selector, (attribute, graph) in enumerate(bodies, start=is_call):
                name = f"{self.names[row]}/{attribute}"
                body = self._add_body(name, "Graph", Trait.NESTED, graph)
                self.owned.append((body, row, selector))
                self.pending.append((body, graph, values.new_child(), namespace))

    def _op(self, key: _FunctionKey, namespace: _Namespace) -> _Op:
        self._check_text(key)
        domain, op, overload = domain_of(key[0]), *key[1:]
        here, in_model = namespace.opsets.get(domain), self.opsets.get(domain)
        version = ops.schema_version(domain, op, here)
        label = ops.op_label(domain, op)
        if (domain, op, overload) in self.local:  # A runtime prefers its own op of that name.
            traits = Trait.CALL if version is None else Trait.CALL | Trait.NO_INLINE
            return _Op(label, traits.value, True)
        same_schema = version is not None and version == ops.schema_version(domain, op, in_model)
        return _Op(label, ops.op_traits(domain, op, here).value, here == in_model or same_schema)

    def _add(self, name: str, op: str, scope: int, kind: Kind, traits: int, record: Any) -> int:
        self.names.append(name)
        self.ops.append(op)
        self.scopes.append(scope)
        self.kinds.append(int(kind))
        self.traits.append(int(traits))
        self.records.append(record)
        self.outputs.append([] if kind in (Kind.RESULT, Kind.FUNCTION) else [name])
        return len(self.names) - 1

    def _add_body(self, name: str, op: str, traits: int, record: Any) -> int:
        name = self.body_names.take(name)
        return self._add(name, op, len(self.names), Kind.FUNCTION, traits, record)

    def _missing(self, name: str, scope: int, values: _Values) -> tuple[int, int]:
        values[name] = (self._add(name, "Missing", scope, Kind.MISSING, 0, None), 0)
        return values[name]

    def _opsets_of(self, owner: ModelProto | FunctionProto) -> dict[str, int]:
        opsets = {domain_of(entry.domain): entry.version for entry in owner.opset_import}
        self._check_text(opsets)
        return opsets

    def _check_text(self, names: Iterable[object]) -> None:
        """Protobuf hands back bytes for a string that is not UTF-8."""
        if bytes in map(type, names):
            raise FormatError(
                f"{self.label} is damaged: a name in it is not UTF-8. Copy or export it again."
            )


def _infos(entries: Sequence[Any]) -> list[ValueInfoProto]:
    """A function lists its inputs and outputs by name alone."""
    return [
        entry if isinstance(entry, ValueInfoProto) else ValueInfoProto(name=str(entry))
        for entry in entries[:]
    ]


def _node_names(nodes: Sequence[NodeProto], outputs: Sequence[list[str]]) -> list[str]:
    """Name an unnamed node after its first output, and number the nodes that repeat a name."""
    names = [node.name for node in nodes]
    if all(names) and len(set(names)) == len(names):
        return names
    fresh, seen = FreshNames(names), {""}
    for index, name in enumerate(names):
        if name in seen:
            wanted = name or next(filter(None, outputs[index]), nodes[index].op_type)
            names[index] = fresh.take(wanted)
        seen.add(name)
    return names


def _fits_function(call: NodeProto, function: FunctionProto) -> bool:
    return len(call.input) <= len(function.input) and len(call.output) <= len(function.output)


def _fits_branches(node: NodeProto, bodies: list[tuple[str, GraphProto]]) -> bool:
    return [name for name, _ in bodies] == ["else_branch", "then_branch"] and all(
        not graph.input and len(graph.output) == len(node.output) for _, graph in bodies
    )


# The roots that the file names.


def stored_roots(payload: OnnxPayload) -> list[Root]:
    return _interface(payload) + _trained(payload) + _called_from_outside(payload)


def _interface(payload: OnnxPayload) -> list[Root]:
    graph, roots = payload.original, []
    for role, kind in (("feed", Kind.INPUT), ("fetch", Kind.RESULT)):
        rows = np.flatnonzero(graph.of_kind(kind) & (graph.scope == MAIN)).tolist()
        roots += [Root(graph.name_of(row), role, "graph", row, fed=role == "feed") for row in rows]
    return roots


def _trained(payload: OnnxPayload) -> list[Root]:
    """Return the tensors that the training graphs read or assign by name."""
    message, graph = payload.message, payload.original
    if not message.training_info:
        return []
    bindings = [
        binding
        for info in message.training_info
        for binding in (*info.initialization_binding, *info.update_binding)
    ]
    assigned = {binding.key for binding in bindings}
    named = assigned | {binding.value for binding in bindings}
    for outside in training_graphs(message):
        named.update(name for node in nodes_within(outside.node) for name in node.input)
    return [
        Root(name, "keep", TRAINING_INFO, row, port, fed=name in assigned, training=True)
        for row in np.flatnonzero(graph.scope == MAIN).tolist()
        for port, name in enumerate(payload.outputs[row])
        if name and name in named
    ]


def _called_from_outside(payload: OnnxPayload) -> list[Root]:
    """Return the functions that are called from graphs which have no rows."""
    message, graph = payload.message, payload.original
    outside = training_graphs(message)
    outside += [g for function in message.functions for _, g in graphs_in(function.attribute_proto)]
    called = {
        (domain_of(node.domain), node.op_type, node.overload)
        for body in outside
        for node in nodes_within(body.node)
    }
    functions = np.flatnonzero(graph.of_kind(Kind.FUNCTION) & ~graph.has(Trait.NESTED)).tolist()
    return [
        Root(graph.name_of(row), "keep", "functions", row)
        for row in functions
        if function_key(payload.records[row]) in called
    ]


# Traits that keep the passes from harming what only a checker or another tool reads.


def protected(payload: OnnxPayload) -> OnnxPayload:
    graph, annotated = payload.original, quantization.annotated(payload)
    stays_whole = cannot_be_inlined(payload) | quantization.annotated_bodies(payload)
    stays_whole |= annotated & graph.has(RUNS_FUNCTIONS)
    pinned = annotated | quantization.unshared(graph)
    graph = graph.with_traits((pinned, Trait.PINNED), (stays_whole, Trait.NO_INLINE))
    return replace(payload, original=graph)


# Values that Identity cannot hand on: sequences before opset 14, sequences of maps ever.


def cannot_be_inlined(payload: OnnxPayload) -> Mask:
    """Select the calls and branches that may return such a value.

    Inlining puts an Identity on each result. Files rarely declare the types of inner tensors, so
    the values are followed from where they are made, a node at a time and not by port.
    """
    graph, edges = payload.original, payload.original.edges
    candidates = graph.has(Trait.CALL | Trait.BRANCH)
    if not candidates.any():
        return candidates
    passes_on = graph.has(Trait.CALL | Trait.LOOP) | graph.of_kind(Kind.RESULT)
    flows = edges[passes_on[edges.dst]]
    results = np.flatnonzero(graph.of_kind(Kind.RESULT) & graph.inside(graph.alive))
    local = graph.of_kind(Kind.FUNCTION) & ~graph.has(Trait.NESTED)
    arguments = np.flatnonzero(graph.of_kind(Kind.ARGUMENT) & graph.inside(local))
    calls = graph.calls[local[graph.calls.src]]
    return candidates & reach_along(
        _makers(graph, payload),
        (flows.src, flows.dst),
        (results, graph.scope[results]),
        (graph.calls.src, graph.calls.dst),
        (calls.dst, calls.src),
        (graph.scope[arguments], arguments),
    )


def _makers(graph: Graph, payload: OnnxPayload) -> Mask:
    """Select the rows that give such a value, by their op's schema or by a declared type."""
    allowed = ops.output_types("", "Identity", payload.opsets.get("", ops.FALLBACK_OPSET))

    def never_fits(label: str) -> bool:
        domain, op = ops.split_label(label)
        types = ops.output_types(domain, op, payload.opsets.get(domain))
        return bool(types) and types.isdisjoint(allowed)

    makers: Mask = graph.op.where(never_fits) & graph.ops
    has_no_schema = graph.of_kind(Kind.INPUT, Kind.ARGUMENT, Kind.RESULT)
    has_no_schema |= graph.has(Trait.UNKNOWN | Trait.CALL | Trait.BRANCH | Trait.LOOP)
    for row in np.flatnonzero(has_no_schema).tolist():
        for port in range(len(payload.outputs[row]) or 1):
            declared = payload.declared_type(graph, Tensor(row, port))
            if declared is not None and (name := type_string(declared)):
                makers[row] |= name not in allowed
    return makers
