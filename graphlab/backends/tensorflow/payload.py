"""The undecoded nodes of a GraphDef, and the functions around them."""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

from graphlab.backends.tensorflow.registry import has_output_lists, registry
from graphlab.backends.tensorflow.schema import Message, decoding, full, view
from graphlab.backends.tensorflow.values import encode_attribute, tensor_key
from graphlab.core.columns import NONE, Ids
from graphlab.core.graph import Graph, Tensor

_ANNOTATION_TYPES = {"_output_shapes": "list(shape)"}
_ANNOTATIONS = ("_class", "_output_shapes")  # They do not change what a node computes.
_SMALL_RECORD_BYTES = 2048


@dataclass(eq=False)
class GraphPayload:
    """Everything here is keyed by origin: a node's row in the graph as it was read."""

    label: str
    records: list[bytes]  # The ops' NodeDefs. Later rows stand for functions and boundaries.
    functions: dict[int, Message] = field(default_factory=dict)  # FunctionDefs without nodes.
    signatures: dict[str, Message] = field(default_factory=dict)  # The same functions, as ops.
    boundaries: dict[int, tuple[Message, Mapping[str, Message]]] = field(default_factory=dict)
    """The ArgDef and the attributes of each argument and result."""
    guessed_ports: dict[Tensor, str] = field(default_factory=dict)
    """How bodies spell the outputs of unknown ops, whose true port numbers cannot be known."""
    _of_wide_ops: dict[Hashable, Message] = field(default_factory=dict)

    def signature(self, op: str) -> Message | None:
        return self.signatures.get(op) or registry().get(op)

    def stored_node(self, origin: int) -> Message:
        node_def = full("NodeDef")
        if origin < len(self.records):
            with decoding(self.label):
                return node_def.FromString(self.records[origin])
        if origin in self.functions:
            return _with_attributes(node_def(), self.functions[origin].attr)
        if origin in self.boundaries:
            argument, attr = self.boundaries[origin]
            typed = node_def(attr={"T": full("AttrValue")(type=argument.type)})
            return _with_attributes(typed, attr)
        return node_def()

    def node(self, graph: Graph, node: int) -> Message:
        """Decode a node with its attributes as they are now. Its other fields may be stale."""
        origin, change = int(graph.origin[node]), graph.changes.get(node)
        is_new = origin == NONE or (change is not None and change.complete)
        node_def = full("NodeDef")() if is_new else self.stored_node(origin)
        if change is not None:
            set_attributes(node_def, self.signature(graph.op[node]), change.values)
        return node_def

    def attr(self, graph: Graph, node: int) -> Message:
        """Return a node's attributes, to read only.

        An op with any number of outputs is asked about once for each, so it is decoded only once.
        """
        op = graph.op[node]
        if not self.is_wide(op):
            return self.node(graph, node).attr
        key = op, int(graph.origin[node]), graph.changes.get(node)
        if key not in self._of_wide_ops:
            self._of_wide_ops[key] = self.node(graph, node).attr
        return self._of_wide_ops[key]

    def is_wide(self, op: str) -> bool:
        """Tell whether a known op can have any number of outputs."""
        return op in self.signatures or (op in registry() and has_output_lists(op))


def set_attributes(node: Message, signature: Message | None, values: Mapping[str, object]) -> None:
    declared = {attr.name: attr.type for attr in signature.attr} if signature else {}
    for key, value in values.items():
        if value is None:
            node.attr.pop(key, None)
        else:
            kind = declared.get(key) or _ANNOTATION_TYPES.get(key)
            node.attr[key].CopyFrom(encode_attribute(value, kind))


def _with_attributes(node: Message, attr: Mapping[str, Message]) -> Message:
    set_attributes(node, None, attr)
    return node


# Keys that are equal where the attributes of two nodes mean the same.


class AttributeKeys:
    def __init__(self, payload: GraphPayload) -> None:
        self._payload = payload
        self._of_large: dict[tuple[str, int], Hashable] = {}  # So weights are hashed only once.

    def of(self, graph: Graph, nodes: Ids) -> list[Hashable]:
        records, split = self._payload.records, view("AttrEntries").FromString
        # Small attributes repeat, alone and in combination, so each is decoded once.
        of_entry = cache(self._of_entry)

        @cache
        def of_entries(op: str, *entries: bytes) -> Hashable:
            return frozenset(filter(None, map(partial(of_entry, op), entries)))

        keys = []
        columns = (nodes.tolist(), graph.origin[nodes].tolist(), graph.op.codes[nodes].tolist())
        with decoding(self._payload.label):
            for node, origin, code in zip(*columns, strict=True):
                op = graph.op.values[code]
                if node in graph.changes or not 0 <= origin < len(records):
                    keys.append(self._of_node(op, self._payload.node(graph, node)))
                elif len(records[origin]) <= _SMALL_RECORD_BYTES:
                    keys.append(of_entries(op, *split(records[origin]).attr[:]))
                else:
                    keys.append(self._of_stored(op, origin))
        return keys

    def _of_stored(self, op: str, origin: int) -> Hashable:
        if (op, origin) not in self._of_large:
            self._of_large[op, origin] = self._of_node(op, self._payload.stored_node(origin))
        return self._of_large[op, origin]

    def _of_node(self, op: str, node: Message) -> Hashable:
        return frozenset(filter(None, (self._meaning(op, *item) for item in node.attr.items())))

    def _of_entry(self, op: str, entry: bytes) -> Hashable:
        attribute = full("NodeDef.AttrEntry").FromString(entry)
        return self._meaning(op, attribute.key, attribute.value)

    def _meaning(self, op: str, key: str, value: Message) -> Hashable:
        """Return a key for one attribute, or None if it makes no difference."""
        if key in _ANNOTATIONS:
            return None
        if value.HasField("tensor"):
            return key, tensor_key(value.tensor)
        encoded = value.SerializeToString(deterministic=True)
        signature = self._payload.signature(op)
        for declared in signature.attr if signature else ():
            if declared.name == key and declared.default_value.SerializeToString() == encoded:
                return None
        return key, hashlib.sha256(encoded).digest()
