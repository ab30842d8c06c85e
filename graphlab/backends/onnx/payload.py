"""The messages behind a graph's rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, numpy_helper

from graphlab.backends.onnx.external_data import ExternalData, ScratchWeight
from graphlab.backends.onnx.ops import split_label
from graphlab.backends.onnx.protos import Weight
from graphlab.backends.onnx.values import (
    constant_weight,
    decode_tensor,
    encode_attribute,
    encode_type,
    is_external,
    type_of_weight,
    weight_key,
    with_value,
)
from graphlab.core.columns import NONE, int32
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, type_of_array
from graphlab.support.errors import PassError, quoted


@dataclass(eq=False)
class OnnxPayload:
    """Lists and keys are by origin, which is a row's id in the `original` graph."""

    message: ModelProto
    label: str
    external: ExternalData
    original: Graph
    records: list[Any]  # A node, a weight, a ValueInfoProto, a body or a function.
    outputs: list[list[str]]  # Tensor names by port. An output that is left out is "".
    defaults: dict[int, Weight]  # Of the inputs that are also initializers.
    opsets: dict[str, int]  # The model's, and for other domains the first function's.
    positions: dict[int, int]  # Of the main graph's weights, among its initializers.
    raw_data: Mapping[int, memoryview]  # By position: what `message` leaves in the file's bytes.
    scratch_weights: Sequence[ScratchWeight] = ()  # Those that `message` names, so that they last.
    _declared: dict[int, dict[str, ValueInfoProto]] = field(default_factory=dict)

    def renumbered(self, graph: Graph) -> "OnnxPayload":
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
            positions={
                new: self.positions[old] for new, old in enumerate(origins) if old in self.positions
            },
            _declared={},
        )

    def whole_message(self) -> ModelProto:
        """Return a copy of the file's message, with all its data."""
        message = ModelProto()
        message.CopyFrom(self.message)
        for position, data in self.raw_data.items():
            message.graph.initializer[position].raw_data = bytes(data)
        return message

    def is_stored(self, graph: Graph, node: int) -> bool:
        """Tell whether the row still is what the file has at its origin, attributes aside."""
        change = graph.changes.get(node)
        return graph.origin.item(node) != NONE and not (change and change.complete)

    def node(self, graph: Graph, node: int) -> NodeProto:
        """Return an op as the passes left it, apart from its inputs, outputs and bodies."""
        origin, change, label = graph.origin.item(node), graph.changes.get(node), graph.op[node]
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
            encode_attribute(name, value) for name, value in values.items() if value is not None
        )
        return proto

    def weight(self, graph: Graph, node: int) -> Weight | None:
        """Return the value of a weight or a Constant, or an input's default."""
        weight, data = self.outline(graph, node), self.data_apart(graph, node)
        if data is None:
            return weight
        assert isinstance(weight, TensorProto)
        whole = TensorProto(raw_data=bytes(data))
        whole.MergeFrom(weight)
        return whole

    def value(self, graph: Graph, node: int) -> Array | None:
        """Decode what `weight` returns, wherever its data is."""
        if (made := self.made_value(graph, node)) is not None:
            return made
        weight = self.outline(graph, node)
        if isinstance(weight, TensorProto) and is_external(weight):
            data = self.external.read(weight)
            return None if data is None else decode_tensor(weight, data)
        return None if weight is None else decode_tensor(weight, self.data_apart(graph, node))

    def key(self, weight: Weight, owner: str, apart: memoryview | None = None) -> Hashable:
        return weight_key(weight, owner, apart, self.external.read)

    def data_apart(self, graph: Graph, node: int) -> memoryview | None:
        """Return the raw data that a row's `outline` lacks, if any."""
        change = graph.changes.get(node)
        has_new_value = change and (change.value is not None or change.values)
        if has_new_value or int(graph.kind[node]) == Kind.OP:
            return None
        return self.raw_data.get(self.positions.get(int(graph.origin[node]), NONE))

    def outline(self, graph: Graph, node: int) -> Weight | None:
        """As `weight`, but a large one may have only its name and type, and so costs no copy."""
        kind = int(graph.kind[node])
        if kind == Kind.OP:
            is_constant = graph.node_has(node, Trait.CONSTANT)
            return constant_weight(self.node(graph, node)) if is_constant else None
        origin, change = int(graph.origin[node]), graph.changes.get(node)
        is_weight = kind == Kind.WEIGHT
        weight: Weight | None
        if change and isinstance(change.value, ScratchWeight):
            weight = change.value.tensor
        elif change and isinstance(change.value, np.ndarray):
            weight = numpy_helper.from_array(change.value)
        else:
            weight = self.defaults.get(origin, self.records[origin] if is_weight else None)
        if weight is None or not (change and change.values):
            return weight
        key, changed = "value" if is_weight else "default", change.values
        if changed.keys() != {key} or changed[key] is None:
            raise PassError(
                f"A pass set {quoted(changed)} of the initializer "
                f"{graph.label(node)!r}. Give it a new {key!r}, and nothing else."
            )
        return with_value(weight, changed[key])

    def stored_names(self, graph: Graph, node: int) -> list[str]:
        """Return the file's names for the tensors that a row gives. An inlined copy has none."""
        origin, scope = int(graph.origin[node]), int(graph.scope[node])
        if origin == NONE:
            return [graph.changes[node].tensor_name]
        home = MAIN if scope == MAIN else graph.origin[scope]
        return self.outputs[origin] if self.original.scope[origin] == home else []

    def own_names(self, graph: Graph, node: int) -> list[str]:
        """Return the names of a row's outputs, unless an output of the graph renames them."""
        origin, change = int(graph.origin[node]), graph.changes.get(node)
        names = [change.tensor_name] if origin == NONE and change else self.outputs[origin]
        is_made = change is not None and (change.outputs is not None or origin == NONE)
        if origin == node and not is_made:
            return names

        def numbered(port: int) -> str:
            return f"{graph.name_of(node)}:{port}" if port else graph.name_of(node)

        if origin not in (node, NONE):  # A copy, made by inlining.
            names = [stored and numbered(port) for port, stored in enumerate(names)]
        if change is None or not is_made:
            return names
        given = dict(enumerate(names))
        return [given.get(port) or numbered(port) for port in range(len(change.outputs or "1"))]

    def declared(self, graph: Graph, tensor: Tensor) -> ValueInfoProto | None:
        """Return the file's entry for a tensor, which may be under an earlier name."""
        node, port = tensor
        change = graph.changes.get(node)
        if change and graph.kind[node] == Kind.WEIGHT:
            return ValueInfoProto(type=self.declared_type(graph, tensor))
        stored = self._stored_entry(int(graph.origin[node]), port)
        if graph.node_has(node, Trait.RETYPED) and not self.steers_loop(graph, node):
            return _without_shape(stored) if stored and graph.kind[node] != Kind.OP else None
        if not (change and port < len(change.outputs or ())) or (
            stored and graph.kind[node] == Kind.OP
        ):
            return stored
        info = ValueInfoProto()
        info.CopyFrom(stored or info)
        info.type.CopyFrom(encode_type((change.outputs or ())[port].for_people()))
        return info

    def steers_loop(self, graph: Graph, node: int) -> bool:
        """Tell a body's counter and condition, which the runtime makes in the declared shape."""
        if graph.kind[node] != Kind.ARGUMENT:
            return False
        scope = int(graph.scope[node])
        if not any(
            graph.op[caller] == "Loop" for caller in graph.calls.dst[graph.calls.src == scope]
        ):
            return False
        names = [info.name for info in self.records[graph.origin[scope]].input[:2]]
        return self.records[graph.origin[node]].name in names

    def _stored_entry(self, origin: int, port: int) -> ValueInfoProto | None:
        if origin == NONE:
            return None
        if isinstance(record := self.records[origin], ValueInfoProto):
            return record
        names = self.outputs[origin]
        entries = self._entries(int(self.original.scope[origin]))
        return entries.get(names[port]) if port < len(names) else None

    def made_value(self, graph: Graph, node: int) -> Array | None:
        """Return the value of a weight that an edit made, if it is in memory."""
        change = graph.changes.get(node)
        value = change.value if change and not change.values else None
        return value if isinstance(value, np.ndarray) else None

    def declared_type(self, graph: Graph, tensor: Tensor) -> TypeProto | None:
        if (value := self.made_value(graph, tensor.node)) is not None:
            return encode_type(type_of_array(value))
        if graph.node_has(tensor.node, Trait.CONSTANT):
            if (weight := self.outline(graph, tensor.node)) is not None:
                return type_of_weight(weight)
        elif (info := self.declared(graph, tensor)) and info.type.WhichOneof("value"):
            return info.type
        return None

    def _entries(self, scope: int) -> dict[str, ValueInfoProto]:
        if scope not in self._declared:
            body = self.message.graph if scope == MAIN else self.records[scope]
            outputs = [info for info in body.output if isinstance(info, ValueInfoProto)]
            self._declared[scope] = {info.name: info for info in (*body.value_info, *outputs)}
        return self._declared[scope]


def _without_shape(stored: ValueInfoProto) -> ValueInfoProto:
    info = ValueInfoProto()
    info.CopyFrom(stored)
    if info.type.HasField("tensor_type"):
        info.type.tensor_type.ClearField("shape")
    return info
