"""From rows and edges back to a graph's JSON."""

from __future__ import annotations

import heapq
import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphlab.backends.torch.archive import Weight, static_meta
from graphlab.backends.torch.reader import UNTYPED, Record, Value, bodies_of
from graphlab.backends.torch.schemas import schema_of
from graphlab.backends.torch.sizes import row_major_strides
from graphlab.backends.torch.storage import exposed_results, unsafe_views
from graphlab.backends.torch.traits import CLONE, NO_GRAD
from graphlab.backends.torch.values import (
    DTYPE_CODES,
    SCALARS,
    InputRef,
    Json,
    NamedValue,
    decode,
    encode,
    encode_device,
    reference,
)
from graphlab.core.columns import NONE, Mask, each_row
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.provenance import ancestors
from graphlab.core.traits import Kind, Trait
from graphlab.support.errors import FormatError

if TYPE_CHECKING:
    from graphlab.backends.torch.source import TorchSource

_POSITIONAL, _KEYWORD = 1, 2
_NO_TYPE = {  # PyTorch needs a type for each value, but a run does not look at it.
    "as_tensor": static_meta("float32", (), "cpu"),
    "as_sym_int": {"as_int": 0},
    "as_sym_bool": {"as_bool": True},
    "as_sym_float": {"as_float": 0.0},
}


class ProgramInterface(NamedTuple):
    nodes: Mask  # They form the main graph.
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]  # Results, or any tensors.


class Written(NamedTuple):
    """A main graph. Its inputs and outputs are apart, for the signature to put in order."""

    graph: Json
    lifted: list[tuple[Json, Json]]  # Each weight's argument, and its entry in the signature.
    inputs: list[Json]
    effects: list[tuple[Json, Json]]  # The same for the outputs that callers do not get.
    outputs: list[Json]
    weights: dict[str, Weight]


class _Body:
    """A graph that is being written. What it reads from outside, it adds to `captured`."""

    def __init__(self, captured: dict[Tensor, None]) -> None:
        self.captured = captured
        self.values: dict[Tensor, Value] = {}
        self.nodes: list[Json] = []
        self._listed: list[Value] = []
        self._taken: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        name = stem = re.sub(r"\W|^(?=\d)|^$", "_", wanted, flags=re.ASCII)
        while self._taken[name]:
            name = f"{stem}_{self._taken[stem]}"
            self._taken[stem] += 1
        self._taken[name] = 1
        return name

    def declare(self, value: Value) -> Value:
        self._listed.append(value := value._replace(name=self.fresh(value.name)))
        return value

    def json(self, stored: Json, inputs: list[Json], outputs: list[Json]) -> Json:
        lists: Json = {key: {} for key in stored if key.endswith("_values")}
        for value in self._listed:
            lists.setdefault(value.listed_in, {})[value.name] = value.meta
        return stored | lists | {"inputs": inputs, "outputs": outputs, "nodes": self.nodes}


class ProgramWriter:
    def __init__(self, source: TorchSource, model: Model, device: str | None = None) -> None:
        """With a `device`, the program is only to be run there, and is made to load quickly.

        It then has no types and no metadata, and output p of the node with id i is `n{i}_{p}`.
        """
        self.source, self.model, self.graph, self.device = source, model, model.graph, device
        self._ancestors = self.graph.origin[ancestors(self.graph)].tolist()
        self._bound = source.bindings(self.graph)
        self._order = self._rows_in_order()
        self._by_scope: dict[int, list[int]] = {}
        for row in self._order:
            self._by_scope.setdefault(int(self.graph.scope[row]), []).append(row)
        self._safer_ops = unsafe_views(source, self.graph, self._order)

    def write(self, interface: ProgramInterface) -> Written:
        graph, rows = self.graph, [row for row in self._order if interface.nodes[row]]
        body = _Body({Tensor(row): None for row in rows if graph.kind[row] == Kind.WEIGHT})
        inputs = [self._read(body, tensor) for tensor in interface.inputs]
        effects = [row for row in rows if self._is_effect(row)]
        outputs = self._write_rows(body, rows, [*map(Tensor, effects), *interface.outputs])

        weights, fed = dict[str, Weight](), set(interface.inputs)
        stored = sorted(body.captured.keys() - fed, key=lambda tensor: self._position(tensor.node))
        lifted = [self._lift(body, tensor, weights) for tensor in stored]
        specs = [self._effect_spec(body, *pair) for pair in zip(effects, outputs, strict=False)]
        main = body.json(self.source.payload.program["graph_module"]["graph"], [], [])
        return Written(main, lifted, inputs, specs, outputs[len(effects) :], weights)

    def _record(self, row: int) -> Record:
        origin = int(self.graph.origin[row])
        return Record({}, NONE) if origin == NONE else self.source.payload.records[origin]

    def _position(self, row: int) -> int:
        origin = self._ancestors[row]
        return self.graph.size if origin == NONE else self.source.payload.records[origin].position

    def _rows_in_order(self) -> list[int]:
        """Keep the file's order, on which writes and random numbers depend, where edges allow."""
        graph = self.graph
        inner = np.flatnonzero(graph.alive & (graph.scope != MAIN) & (graph.kind != Kind.FUNCTION))
        needed = np.r_[graph.edges.src, graph.calls.src, inner]
        needer = np.r_[graph.edges.dst, graph.calls.dst, graph.scope[inner]]
        waits, followers = graph.count(needer).tolist(), dict[int, list[int]]()
        for first, then in each_row(needed, needer):
            followers.setdefault(first, []).append(then)

        def entry(row: int) -> tuple[int, int]:
            """A row that has no place in the file must not hold back those that have."""
            return NONE if self._ancestors[row] == NONE else self._position(row), row

        ready = sorted(entry(row) for row in np.flatnonzero(graph.alive).tolist() if not waits[row])
        order = []
        while ready:
            order.append(heapq.heappop(ready)[1])
            for row in followers.get(order[-1], ()):
                waits[row] -= 1
                if not waits[row]:
                    heapq.heappush(ready, entry(row))
        return order

    # The signature

    def _is_effect(self, row: int) -> bool:
        """A result that the file does not list stands for what nodes have written in place."""
        stored = self._record(row).stored
        return self.graph.kind[row] == Kind.RESULT and bool(stored) and "user_output" not in stored

    def _effect_spec(self, body: _Body, row: int, argument: Json) -> tuple[Json, Json]:
        ((kind, facts),) = self._record(row).stored.items()
        facts = facts | {"arg": argument["as_tensor"]}
        if kind == "user_input_mutation":
            name, inputs = facts["user_input_name"], self.source.interface[0]
            target = next(t for t in inputs if self._record(t.node).values[0].name == name)
            if self.graph.kind[target.node] != Kind.INPUT:
                raise FormatError(f"Cannot write the model: it updates {name!r}, which is fixed.")
            facts["user_input_name"] = body.values[target].name
        return argument, {kind: facts}

    def _lift(self, body: _Body, tensor: Tensor, weights: dict[str, Weight]) -> tuple[Json, Json]:
        """A new weight is a buffer, which moves with the module to another device."""
        graph, row = self.graph, tensor.node
        if graph.kind[row] != Kind.WEIGHT:
            raise FormatError(f"Cannot write the model: {graph.label(row)!r} is out of reach.")
        argument, record = self._read(body, tensor), self._record(row)
        weight, name = self.source.weight(graph, row), graph.name_of(row)
        if self.source.is_stored_weight(graph, row):
            ((kind, facts),) = record.stored.items()
            if weight is not None and record.weight is not None and weight is not record.weight:
                config = weight.config | {key: record.weight.config[key] for key in _KEPT_CONFIG}
                weight = Weight(record.weight.folder, config, weight.store)
        else:
            name = f"folded_{body.values[tensor].name}"
            while name in self.source.payload.weights:
                name += "_"
            kind, facts = "buffer", {"buffer_name": name, "persistent": True}
        if weight is not None:
            weights[name] = weight if self.device is None else _on_cpu(weight)
        (named,) = argument.values()
        return argument, {kind: facts | {"arg": named}}

    # Values

    def _value(self, tensor: Tensor) -> Value:
        """Describe a tensor, under the name that it would like to have."""
        graph, (row, port) = self.graph, tensor
        stored = self.source.stored_value(graph, tensor)
        kind = "as_tensor" if stored is None else stored.kind
        if self.device is not None:
            meta = _NO_TYPE.get(kind) or (stored.meta if stored else {})
            return Value(kind, f"n{row}_{port}", meta)
        names = [value.name for value in self._record(row).values if graph.origin[row] == row]
        name = names[port] if port < len(names) else graph.name_of(row)
        if stored is None or self._has_new_type(tensor, stored):
            return Value(kind, name, self._new_meta(tensor) or _NO_TYPE[kind])
        return Value(kind, name, self._specialized(stored.meta))

    def _specialized(self, stored: Any) -> Any:
        sizes = self.source.sizes
        return stored if self._bound is sizes.ties else sizes.specialized(stored, self._bound)

    def _has_new_type(self, tensor: Tensor, stored: Value) -> bool:
        if stored.kind != "as_tensor" or not self.graph.node_has(tensor.node, Trait.RETYPED):
            return False
        return self.model.types(tensor) != self.source.read_type(stored, self._bound)

    def _new_meta(self, tensor: Tensor) -> Json | None:
        known = self.source.declared_type(self.graph, tensor)
        known = self.model.types(tensor) if known.shape is None else known
        sizes = [self.source.stored_size(size) for size in known.shape or ()]
        if known.dtype not in DTYPE_CODES or known.shape is None or None in sizes:
            return None
        listed = self._specialized(sizes)
        meta = static_meta(known.dtype, (), self.source.device_of(self._ancestors[tensor.node]))
        return meta | {"sizes": listed, "strides": row_major_strides(listed)}

    def _read(self, body: _Body, tensor: Tensor, *, is_scalar: bool = False) -> Json:
        """Return the argument that stands for a tensor. A folded size is a plain number."""
        graph = self.graph
        while self._hands_on_a_number(tensor.node):
            tensor = graph.inputs(tensor.node)[0]
        if is_scalar and graph.node_has(tensor.node, Trait.CONSTANT):
            return encode(self.source.constant(graph, tensor.node), lambda named: named.stored)
        if tensor not in body.values:
            body.captured[tensor] = None
            body.values[tensor] = body.declare(self._value(tensor))
        return reference(*body.values[tensor][:2])

    def _hands_on_a_number(self, row: int) -> bool:
        """Inlining leaves identities on numbers too, for which there is no op."""
        if not self.graph.node_has(row, Trait.IDENTITY):
            return False
        stored = self.source.stored_value(self.graph, Tensor(row))
        return stored is not None and stored.kind in SCALARS

    # Nodes

    def _write_rows(self, body: _Body, rows: list[int], ends: Sequence[Tensor]) -> list[Json]:
        """Write a graph's nodes, and return its outputs. A result lends its name to its tensor."""
        graph = self.graph
        results = {row: graph.inputs(row)[0] for row, _ in ends if graph.kind[row] == Kind.RESULT}
        exposed = exposed_results(self.source, graph, [*results])
        lent = {
            read: graph.name_of(row)
            for row, read in reversed(results.items())
            if not (self.device or row in exposed or self._record(row).updates)
        }
        nodes = [row for row in rows if graph.kind[row] == Kind.OP]
        counts = {row: self.source.output_count(graph, row) for row in nodes}
        own = [Tensor(row, port) for row in nodes for port in range(counts[row])]
        made = {}
        for tensor in sorted(own, key=lambda tensor: tensor not in lent):
            value = self._value(tensor)
            made[tensor] = body.declare(value._replace(name=lent.get(tensor, value.name)))
            body.values.setdefault(tensor, made[tensor])  # Readers of a fed tensor get the input.
        for row in nodes:
            if not self._hands_on_a_number(row):
                self._write_node(body, row, [made[Tensor(row, p)] for p in range(counts[row])])

        outputs = []
        for end in ends:
            stored = self._record(end.node).values[0] if end.node in results else None
            read = results.get(end.node, end)
            argument = self._read(body, read, is_scalar=bool(stored and stored.kind in SCALARS))
            if end.node in exposed and "as_tensor" in argument:
                copy = body.declare(body.values[read]._replace(name=self._copy_name(end.node)))
                listed = [{"name": "self", "arg": argument, "kind": _POSITIONAL}]
                argument = reference(copy.kind, copy.name)
                node = {"target": f"torch.ops.{CLONE}", "inputs": listed, "outputs": [argument]}
                body.nodes.append(node | {"metadata": {}, "name": copy.name})
            outputs.append(argument)
        return outputs

    def _copy_name(self, result: int) -> str:
        return "copy" if self.device else self.graph.name_of(result)

    def _write_node(self, body: _Body, row: int, values: list[Value]) -> None:
        graph, record = self.graph, self._record(row)
        op, origin = graph.op[row], int(graph.origin[row])
        has_own_op = origin != NONE and op == self.source.original.op[origin]
        node = dict(record.stored) if has_own_op else {"target": f"torch.ops.{op}"}
        arguments = self.source.arguments(graph, row)
        if row in self._safer_ops:
            op = self._safer_ops[row]
            node["target"] = f"torch.ops.{op}"
            arguments = {"shape" if name == "size" else name: v for name, v in arguments.items()}
        inputs = self._arguments(body, row, op, arguments)

        named = iter(reference(value.kind, value.name) for value in values)
        if has_own_op and len(values) == len(record.values):
            layout = [decode(each, lambda *_: InputRef(0)) for each in record.stored["outputs"]]
        else:
            is_list = (schema := schema_of(op)) and schema.returns == ["List[Tensor]"]
            layout = [[InputRef(0)] * len(values)] if is_list else [InputRef(0)] * len(values)
        outputs = [encode(each, lambda _: next(named), "Tensor") for each in layout]

        is_one_value = [*map(type, layout)] == [InputRef] and not graph.functions_of(row)
        own_name = f"n{row}" if self.device else graph.name_of(row)
        name = values[0].name if is_one_value else body.fresh(own_name)
        metadata = self._metadata(row, values)
        body.nodes.append(
            node | {"inputs": inputs, "outputs": outputs, "metadata": metadata, "name": name}
        )

    def _metadata(self, row: int, values: list[Value]) -> Json:
        if self.device is not None:
            return {}
        origin, metadata = self._ancestors[row], {}
        if origin != NONE and self.graph.keeps_provenance:
            metadata = dict(self.source.payload.records[origin].stored.get("metadata", {}))
        metadata.pop(UNTYPED, None)
        is_untyped = any(value.meta is _NO_TYPE["as_tensor"] for value in values)
        return metadata | {UNTYPED: "1"} if is_untyped else metadata

    def _arguments(self, body: _Body, row: int, op: str, arguments: Json) -> list[Json]:
        graph, record, schema = self.graph, self._record(row), schema_of(op)
        ports, captured, bodies = graph.ports(row), dict[Tensor, None](), dict[int, Json]()
        if named_bodies := bodies_of(op, arguments):
            bodies = self._write_bodies(body, row, named_bodies, captured)

        def resolve(value: InputRef | NamedValue) -> Json:
            if isinstance(value, InputRef):
                tensor = ports[value.number]
                assert tensor is not None
                return self._read(body, tensor, is_scalar=value.is_scalar)
            if self.device is not None and "as_device" in value.stored:
                return {"as_device": encode_device(self.device)}
            return bodies.get(id(value), value.stored)

        listed = []
        if schema is None:
            for stored, value in zip(record.stored["inputs"], arguments.values(), strict=False):
                listed.append(stored | {"arg": encode(value, resolve)})
        else:
            kind = _POSITIONAL
            for name, parameter in schema.parameters.items():
                kind = _KEYWORD if parameter.is_keyword or name not in arguments else kind
                if name in arguments:
                    argument = encode(arguments[name], resolve, parameter.type)
                    listed.append({"name": name, "arg": argument, "kind": kind})
        operands = [self._read(body, tensor) for tensor in captured]
        if record.captures and op != NO_GRAD:
            given = iter(operands)
            operands = [encode([InputRef(0)] * len(operands), lambda _: next(given), "Tensor")]
        elif operands and not record.captures:
            raise FormatError(f"Cannot write the model: {graph.label(row)!r} takes no new inputs.")
        return listed + [{"name": "", "arg": each, "kind": _POSITIONAL} for each in operands]

    def _write_bodies(
        self, around: _Body, row: int, named: dict[int, NamedValue], captured: dict[Tensor, None]
    ) -> dict[int, Json]:
        """Return arguments by the `id` of their names. Each body takes all that is captured."""
        graph, functions, parts = self.graph, self.graph.callees(row), []
        for selector, name in named.items():
            body, rows = _Body(captured), self._by_scope[functions[selector]]
            arguments, results = (
                [Tensor(each) for each in sorted(rows, key=self._position) if graph.kind[each] == k]
                for k in (Kind.ARGUMENT, Kind.RESULT)
            )
            body.values |= {tensor: body.declare(self._value(tensor)) for tensor in arguments}
            parts.append((name, body, arguments, iter(self._write_rows(body, rows, results))))
        written = {}
        for name, body, arguments, results_written in parts:
            stored = name.stored["as_graph"]["graph"]
            inputs = [self._read(body, tensor) for tensor in (*arguments, *captured)]
            if not self._record(row).captures:
                inputs = fill_in(stored["inputs"], inputs)
            inner = body.json(stored, inputs, fill_in(stored["outputs"], [*results_written]))
            written[id(name)] = {"as_graph": {"name": around.fresh(name), "graph": inner}}
        return written


_KEPT_CONFIG = ("is_param", "path_name")


def fill_in(stored: Sequence[Json], values: Sequence[Json]) -> list[Json]:
    """Put values in the places of a list's own. A plain number or None there has no row."""
    remaining = iter(values)
    is_value = [isinstance(decode(each, lambda *_: InputRef(0)), InputRef) for each in stored]
    return [
        next(remaining) if found else each for each, found in zip(stored, is_value, strict=True)
    ]


def _on_cpu(weight: Weight) -> Weight:
    if (meta := weight.config["tensor_meta"]) is None:
        return weight
    config = weight.config | {"tensor_meta": meta | {"device": encode_device("cpu")}}
    return Weight(weight.folder, config, weight.store)
