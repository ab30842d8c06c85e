"""From a program's JSON to rows and edges."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from graphlab.backends.torch.archive import Archive, Weight
from graphlab.backends.torch.traits import (
    COND,
    NO_GRAD,
    STAYS,
    WHILE_LOOP,
    node_traits,
    protect_storage,
)
from graphlab.backends.torch.values import SCALARS, InputRef, Json, NamedValue, decode, device_name
from graphlab.core.columns import NONE, Edges, int32
from graphlab.core.editing.apply import check_node_count
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.traits import Kind, Trait
from graphlab.support.errors import LimitError

UNTYPED = "graphlab_untyped"
"""In a node's metadata: PyTorch needs types for its outputs, but those in the file are made up."""

FIRST_CAPTURE = {COND: 3, WHILE_LOOP: 3, NO_GRAD: 2}
"""From this argument on, an op only hands values to its bodies. Here they read them directly."""

_MOST_DEPTH = 30
_BODY_TRAITS = {COND: Trait.BRANCH, WHILE_LOOP: Trait.LOOP, NO_GRAD: Trait.CALL | Trait.NO_INLINE}
_VALUE_LISTS = {
    "as_tensor": "tensor_values",
    "as_custom_obj": "custom_obj_values",
    **{kind: f"{kind.removeprefix('as_')}_values" for kind in SCALARS},
}
_LIFTED = {  # By the kind of an input: its row's op, and the field that has its name.
    "parameter": ("Parameter", "parameter_name"),
    "buffer": ("Buffer", "buffer_name"),
    "tensor_constant": ("Constant", "tensor_constant_name"),
    "custom_obj": ("Object", "custom_obj_name"),
    "token": ("Token", ""),
}


class Value(NamedTuple):
    """A tensor, number or object, as the file lists it."""

    kind: str
    name: str
    meta: Json

    @property
    def listed_in(self) -> str:
        return _VALUE_LISTS[self.kind]


@dataclass(eq=False)
class Record:
    """What the file has for a row."""

    stored: Json  # A node, a body, or the signature's entry for an input or an output.
    position: int  # Nodes run in this order.
    values: list[Value] = field(default_factory=list)  # Its outputs, or what a result reads.
    arguments: dict[str, Any] = field(default_factory=dict)
    weight: Weight | None = None
    updates: str = ""  # Of a result: the name of the input or weight whose last value it is.
    captures: bool = False


@dataclass(eq=False)
class TorchPayload:
    """`records` is by origin, which is a row's id in `graph`."""

    model: str  # The program's name in the archive.
    program: Json
    weights: Mapping[str, Weight]
    others: Mapping[str, Archive | bytes]  # The archive's other entries.
    graph: Graph
    records: list[Record]

    def renumbered(self, graph: Graph) -> Self:
        """Return the payload for the same rows under other ids. `graph.origin` has the old ones."""
        origins = int32(np.where(graph.alive, np.arange(graph.size), NONE))
        records = [self.records[old] for old in graph.origin.tolist()]
        return replace(self, graph=replace(graph, origin=origins), records=records)


def read_program(
    label: str, program: Json, weights: Mapping[str, Weight], updated: Collection[str] = ()
) -> tuple[Graph, list[Record]]:
    """`updated` names inputs and weights whose last value is a result even if nothing writes it."""
    reader = _Reader(label, weights)
    return reader.read(program, updated), reader.records


class _Reader:
    def __init__(self, label: str, weights: Mapping[str, Weight]) -> None:
        self.label, self.weights = label, weights
        self.rows: list[tuple[str, str, str, int, int, int]] = []
        self.records: list[Record] = []
        self.edges: list[int] = []  # Four numbers an edge.
        self.calls: list[int] = []  # A body, its node and its selector.

    def read(self, program: Json, updated: Collection[str]) -> Graph:
        main, signature = (program["graph_module"][part] for part in ("graph", "signature"))
        known: dict[str, Tensor] = {}
        for argument, spec in zip(main["inputs"], signature["input_specs"], strict=True):
            for value in _values(main, [argument]):
                known[value.name] = Tensor(self._add_input(value, spec))
        holders = {self.rows[row][0]: row for row, _ in known.values()}
        self._read_nodes(main, MAIN, known, 0)
        self._read_results(main, signature["output_specs"], known)

        graph = self._graph()
        storages = {row: w.storage for row in holders.values() if (w := self.records[row].weight)}
        has_update = {record.updates for record in self.records} - {""}
        traits, written = protect_storage(
            graph,
            [record.arguments for record in self.records],
            storages,
            updated=graph.mask([holders[name] for name in has_update]),
            is_functional=program.get("verifiers") == ["ATEN"],
        )
        for name, row in holders.items():
            if (written[row] or name in updated) and name not in has_update:
                record = Record({}, len(self.rows), self.records[row].values, updates=name)
                self._add_result(f"{name}.updated", MAIN, STAYS, record, Tensor(row))
        if len(self.rows) > graph.size:
            graph = self._graph()
        return replace(graph, traits=np.r_[traits, graph.traits[len(traits) :]])

    def _graph(self) -> Graph:
        columns = zip(*self.rows, strict=True)
        return Graph.as_read(columns, Edges.of_rows(self.edges), Edges.of_calls(self.calls))

    def _add(self, name: str, op: str, scope: int, kind: Kind, traits: int, record: Record) -> int:
        if not (isinstance(name, str) and isinstance(op, str)):
            raise TypeError("a name is no text")
        meta = next((value.meta for value in record.values if value.kind == "as_tensor"), None)
        device = device_name(meta["device"]) if meta else ""
        self.rows.append((name, op, device, scope, int(kind), int(traits)))
        self.records.append(record)
        return len(self.rows) - 1

    def _add_input(self, value: Value, spec: Json) -> int:
        ((kind, facts),) = spec.items()
        record = Record(spec, len(self.rows), [value])
        if kind == "user_input":
            return self._add(value.name, "Input", MAIN, Kind.INPUT, Trait.PLACEHOLDER, record)
        op, name_field = _LIFTED[kind]
        if not name_field:
            return self._add(value.name, op, MAIN, Kind.WEIGHT, STAYS, record)
        weight = record.weight = self.weights[name := facts[name_field]]
        traits = Trait.CONSTANT if weight.has_value else Trait.VARIABLE
        return self._add(name, op, MAIN, Kind.WEIGHT, traits, record)

    def _read_nodes(self, body: Json, scope: int, known: dict[str, Tensor], depth: int) -> None:
        if depth > _MOST_DEPTH:
            raise LimitError(f"{self.label} nests bodies more than {_MOST_DEPTH} deep.")
        check_node_count(len(self.rows) + len(body["nodes"]), self.label)
        for node in body["nodes"]:
            op, row = node["target"].removeprefix("torch.ops.").removeprefix("_"), len(self.rows)
            record = Record(node, row, _values(body, node["outputs"]))
            captured = _captured(op, node, known)
            record.captures = captured is not None
            listed = node["inputs"][: FIRST_CAPTURE[op]] if record.captures else node["inputs"]
            record.arguments = self._read_arguments(listed, row, known)
            traits = _BODY_TRAITS[op] if record.captures else node_traits(op, record.arguments)
            name = node.get("name") or (record.values[0].name if record.values else op)
            self._add(name, op, scope, Kind.OP, traits, record)
            for selector, inner in bodies_of(op, record.arguments).items():
                self._read_body(inner, row, selector, captured, depth + 1)
            for port, value in enumerate(record.values):
                if known.setdefault(value.name, Tensor(row, port)) != (row, port):
                    raise ValueError(f"two values are named {value.name!r}")

    def _read_arguments(
        self, listed: list[Json], row: int, known: Mapping[str, Tensor]
    ) -> dict[str, Any]:
        first = len(self.edges)

        def refer(kind: str, name: str) -> InputRef:
            port = (len(self.edges) - first) // 4
            self.edges += (*known[name], row, port)
            return InputRef(port, kind in SCALARS)

        return {
            each["name"] or str(position): decode(each["arg"], refer)
            for position, each in enumerate(listed)
        }

    def _read_body(
        self,
        named: NamedValue,
        owner: int,
        selector: int,
        captured: list[Tensor] | None,
        depth: int,
    ) -> None:
        """A body whose op is not understood, such as an autocast region, is sealed."""
        body, scope, known = named.stored["as_graph"]["graph"], len(self.rows), {}
        owner_name, _, _, around, *_ = self.rows[owner]
        name = "/".join([*([] if around == MAIN else [self.rows[around][0]]), owner_name, named])
        traits = Trait.NESTED | Trait.NO_INLINE if captured is None else Trait.NESTED
        self._add(name, "Graph", scope, Kind.FUNCTION, traits, Record(body, scope))
        self.calls += (scope, owner, selector)
        values = _values(body, body["inputs"])
        own = len(values) - len(captured or ())
        for value in values[:own]:
            record = Record({}, len(self.rows), [value])
            row = self._add(value.name, "Argument", scope, Kind.ARGUMENT, Trait.MUST_RUN, record)
            known[value.name] = Tensor(row)
        known |= zip((value.name for value in values[own:]), captured or (), strict=True)
        self._read_nodes(body, scope, known, depth)
        for value in _values(body, body["outputs"]):
            record = Record({}, len(self.rows), [value])
            self._add_result(value.name, scope, Trait.MUST_RUN, record, known[value.name])

    def _read_results(self, main: Json, specs: list[Json], known: dict[str, Tensor]) -> None:
        taken: set[str] = set()
        for argument, spec in zip(main["outputs"], specs, strict=True):
            ((kind, facts),) = spec.items()
            for value in _values(main, [argument]):
                record, name = Record(spec, len(self.rows), [value]), value.name
                if kind.endswith("_mutation"):
                    record.updates = facts[kind.replace("_mutation", "_name")]
                    name = f"{record.updates}.updated"
                while name in taken:
                    name += "_"
                taken.add(name)
                traits = Trait(0) if kind == "user_output" else STAYS
                self._add_result(name, MAIN, traits, record, known[value.name])

    def _add_result(self, name: str, scope: int, traits: int, record: Record, read: Tensor) -> None:
        op, traits = "Output" if scope == MAIN else "Result", traits | Trait.NAMED_OUTPUT
        self.edges += (*read, self._add(name, op, scope, Kind.RESULT, traits, record), 0)


def _values(body: Json, arguments: list[Json]) -> list[Value]:
    """Return the values that arguments name, in order. A plain number or None is no value."""
    found = []
    for argument in arguments:
        decode(
            argument,
            lambda kind, name: found.append(Value(kind, name, body[_VALUE_LISTS[kind]][name])),
        )
    return found


def bodies_of(op: str, arguments: Mapping[str, Any]) -> dict[int, NamedValue]:
    """Return a node's bodies by their selectors. A cond lists the one for 1 first."""
    bodies = [v for v in arguments.values() if isinstance(v, NamedValue) and "as_graph" in v.stored]
    selectors = range(len(bodies))
    return dict(zip(selectors[::-1] if op == COND else selectors, bodies, strict=True))


def _captured(op: str, node: Json, known: Mapping[str, Tensor]) -> list[Tensor] | None:
    """Return what a node only hands to its bodies, or None if it is of no such plain kind."""
    if op not in FIRST_CAPTURE:
        return None
    given = [decode(each["arg"], lambda _, name: known[name]) for each in node["inputs"]]
    own, captured = given[: FIRST_CAPTURE[op]], given[FIRST_CAPTURE[op] :]
    if op != NO_GRAD:
        if len(captured) != 1:
            return None
        captured = [*captured[0]]
    needed = own[:1] if op == COND else own[2] if op == WHILE_LOOP else []
    return captured if all(isinstance(each, Tensor) for each in (*needed, *captured)) else None
