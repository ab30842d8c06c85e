"""Keys that are equal where the attributes of two nodes mean the same."""

import hashlib
from collections.abc import Hashable
from functools import cache, partial

from graphlab.backends.tensorflow.payload import Payload
from graphlab.backends.tensorflow.schema import Message, decoding, full, view
from graphlab.backends.tensorflow.values import tensor_key
from graphlab.core.columns import Ids
from graphlab.core.graph import Graph

_ANNOTATIONS = ("_class", "_output_shapes")  # They do not change what a node computes.
_SMALL_RECORD_BYTES = 2048


class AttributeKeys:
    def __init__(self, payload: Payload) -> None:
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
