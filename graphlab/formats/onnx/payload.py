"""The messages behind a graph's rows."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, ValueInfoProto

from graphlab.core.columns import NONE, int32
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.traits import Kind, Trait
from graphlab.formats.onnx.ops import split_label
from graphlab.formats.onnx.protos import Weight
from graphlab.formats.onnx.values import (
    constant_weight,
    encode_attribute,
    type_of_weight,
    with_value,
)
from graphlab.formats.stamps import Stamp
from graphlab.support.errors import PassError, listing

STANDS_FOR = ""
"""Among the attributes of a row that a pass made: the ValueInfoProto of the tensor it replaces."""


@dataclass(eq=False)
class Payload:
    """All lists and keys are by origin, which is a row's id in the `original` graph."""

    message: ModelProto
    label: str
    folder: Path | None  # Where external data is.
    original: Graph
    records: list[Any]  # A node, a weight, a ValueInfoProto, a body or a function.
    outputs: list[list[str]]  # Tensor names by port. An output that is left out is "".
    defaults: dict[int, Weight]  # Of the inputs that are also initializers.
    opsets: dict[str, int]  # The model's, and for other domains the first function's.
    stamps: dict[Path, Stamp | None] = field(default_factory=dict)  # Of the data files, on loading.
    _declared: dict[int, dict[str, ValueInfoProto]] = field(default_factory=dict)

    def renumbered(self, graph: Graph) -> "Payload":
        """Return the payload for the same rows under other ids. `graph.origin` has the old ones."""
        origins = graph.origin.tolist()
        return replace(
            self,
            original=replace(
                graph, origin=int32(np.where(graph.alive, np.arange(graph.size), NONE))
            ),
            records=[None if old == NONE else self.records[old] for old in origins],
            outputs=[[] if old == NONE else self.outputs[old] for old in origins],
            defaults={
                new: self.defaults[old] for new, old in enumerate(origins) if old in self.defaults
            },
            _declared={},
        )

    def is_stored(self, graph: Graph, node: int) -> bool:
        """Tell whether the row still is what the file has at its origin, attributes aside."""
        change = graph.changes.get(node)
        return graph.origin[node] != NONE and not (change and change.complete)

    def node(self, graph: Graph, node: int) -> NodeProto:
        """Return an op as the passes left it, apart from its inputs, outputs and bodies."""
        origin, change, label = int(graph.origin[node]), graph.changes.get(node), graph.op[node]
        is_stored = self.is_stored(graph, node)
        same_op = is_stored and label == self.original.op[origin]
        stored: NodeProto = self.records[origin]
        if same_op and change is None:
            return stored
        proto = NodeProto()
        if is_stored:
            proto.CopyFrom(stored)
        elif origin != NONE and self.original.kind[origin] == Kind.OP:
            proto.name = stored.name
        if not same_op:
            proto.domain, proto.op_type = split_label(label)
            proto.ClearField("overload")
        values = change.values if change else {}
        if label == "Constant" and any(value is not None for value in values.values()):
            proto.ClearField("attribute")  # Each of them is another way to give its one value.
        for index in reversed(range(len(proto.attribute))):
            if (attribute := proto.attribute[index]).name in values:
                if attribute.HasField("g") or attribute.graphs:
                    raise PassError(
                        f"A pass set {attribute.name!r} of {graph.label(node)!r}, which is a body. "
                        "Edit the nodes inside it instead."
                    )
                del proto.attribute[index]
        proto.attribute.extend(
            encode_attribute(name, value)
            for name, value in values.items()
            if name != STANDS_FOR and value is not None
        )
        return proto

    def weight(self, graph: Graph, node: int) -> Weight | None:
        """Return the value of a weight or a Constant, or an input's default."""
        if graph.kind[node] == Kind.OP:
            is_constant = graph.node_has(node, Trait.CONSTANT)
            return constant_weight(self.node(graph, node)) if is_constant else None
        origin = int(graph.origin[node])
        stored = self.records[origin] if graph.kind[node] == Kind.WEIGHT else None
        weight = self.defaults.get(origin, stored)
        if weight is None or node not in graph.changes:
            return weight
        key, changed = "default" if stored is None else "value", graph.changes[node].values
        if changed.keys() != {key} or changed[key] is None:
            raise PassError(
                f"A pass set {listing(list(map(repr, changed)))} of the initializer "
                f"{graph.label(node)!r}. Give it a new {key!r}, and nothing else."
            )
        return with_value(weight, changed[key])

    def stored_names(self, graph: Graph, node: int) -> list[str]:
        """Return the file's names for the tensors that a row gives. An inlined copy has none."""
        origin, scope = int(graph.origin[node]), int(graph.scope[node])
        if origin == NONE:
            return [self._stands_for(graph, node).name]
        home = MAIN if scope == MAIN else graph.origin[scope]
        return self.outputs[origin] if self.original.scope[origin] == home else []

    def own_names(self, graph: Graph, node: int) -> list[str]:
        """Return the names of a row's outputs, unless an output of the graph renames them."""
        origin = int(graph.origin[node])
        if origin == node:
            return self.outputs[origin]
        name = graph.name_of(node)
        if origin == NONE:
            return [self._stands_for(graph, node).name or name]
        return [  # A copy, made by inlining.
            stored and (f"{name}:{port}" if port else name)
            for port, stored in enumerate(self.outputs[origin])
        ]

    def declared(self, graph: Graph, tensor: Tensor) -> ValueInfoProto | None:
        """Return the file's entry for a tensor, which may be under an earlier name."""
        origin = int(graph.origin[tensor.node])
        if graph.kind[tensor.node] == Kind.WEIGHT and tensor.node in graph.changes:
            return ValueInfoProto(type=self.declared_type(graph, tensor))
        if origin == NONE:
            info = self._stands_for(graph, tensor.node)
            return info if info.HasField("type") else None
        if isinstance(record := self.records[origin], ValueInfoProto):
            return record
        names = self.outputs[origin]
        entries = self._entries(int(self.original.scope[origin]))
        return entries.get(names[tensor.port]) if tensor.port < len(names) else None

    def declared_type(self, graph: Graph, tensor: Tensor) -> TypeProto | None:
        if graph.node_has(tensor.node, Trait.CONSTANT):
            if (weight := self.weight(graph, tensor.node)) is not None:
                return type_of_weight(weight)
        elif (info := self.declared(graph, tensor)) and info.type.WhichOneof("value"):
            return info.type
        return None

    def _stands_for(self, graph: Graph, node: int) -> ValueInfoProto:
        info = graph.changes[node].values.get(STANDS_FOR) if node in graph.changes else None
        return info if isinstance(info, ValueInfoProto) else ValueInfoProto()

    def _entries(self, scope: int) -> dict[str, ValueInfoProto]:
        if scope not in self._declared:
            body = self.message.graph if scope == MAIN else self.records[scope]
            outputs = [info for info in body.output if isinstance(info, ValueInfoProto)]
            self._declared[scope] = {info.name: info for info in (*body.value_info, *outputs)}
        return self._declared[scope]
