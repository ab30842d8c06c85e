"""From a row of the graph to the operator and tensors that it stands for."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Mask
from graphlab.core.fitting import fit
from graphlab.core.graph import Graph, Tensor
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, TensorType
from graphlab.formats.stamps import Stamp
from graphlab.formats.tflite.document import ABSENT, Document
from graphlab.formats.tflite.schema import Table, items
from graphlab.formats.tflite.values import encode_value, type_of
from graphlab.support.errors import PassError, listing

LIKE = "like"
"""The attribute of an added identity: the id of the tensor whose type its output has."""


class Site(NamedTuple):
    subgraph: int
    tensors: tuple[int, ...] = ()  # The ids of its outputs; for a result, of the tensor it returns.
    operator: Table | None = None


class NewValue(NamedTuple):
    """A constant that a pass made."""

    value: Array
    data: Array  # As a buffer holds it.


@dataclass(eq=False)
class Payload:
    """Origins are the rows as they were read, and after those one for each tensor id."""

    document: Document
    main: int  # The subgraph that is the main graph.
    signatures: list[Table]  # Those that the user opened.
    sites: list[Site]
    names: list[str]  # By tensor id.
    opaque: Mask  # By row as read: it has an effect that graphlab cannot follow.
    stamps: dict[Path, Stamp | None] = field(default_factory=dict)  # Of weight files, on loading.

    def is_original(self, node: int) -> bool:
        return node < len(self.sites)

    def origin_of(self, tensor: int) -> int:
        return len(self.sites) + tensor

    def site(self, graph: Graph, node: int) -> Site:
        origin = int(graph.origin[node])
        if 0 <= origin < len(self.sites):
            return self.sites[origin]
        like = self.changed(graph, node).get(LIKE) if origin == NONE else origin - len(self.sites)
        return (
            Site(self.document.subgraph_of(like), (like,)) if isinstance(like, int) else Site(NONE)
        )

    def operator(self, graph: Graph, node: int) -> Table | None:
        """Return the node's operator in the file, unless a pass put another node in its place."""
        is_replaced = node in graph.changes and graph.changes[node].complete
        return None if is_replaced else self.site(graph, node).operator

    def tensor_id(self, graph: Graph, tensor: Tensor) -> int:
        """Return the tensor of the file that gives this one its type, or ABSENT."""
        tensors = self.site(graph, tensor.node).tensors
        return tensors[tensor.port] if 0 <= tensor.port < len(tensors) else ABSENT

    def changed(self, graph: Graph, node: int) -> dict[str, object]:
        return dict(graph.changes[node].values) if node in graph.changes else {}

    def new_value(self, graph: Graph, node: int) -> NewValue | None:
        """Return the value that a pass gave a weight, in the weight's own dtype."""
        if node not in graph.changes or graph.kind[node] != Kind.WEIGHT:
            return None
        changed, label = self.changed(graph, node), graph.label(node)
        value = changed.get("value")
        if value is None or len(changed) > 1 or not graph.node_has(node, Trait.CONSTANT):
            raise PassError(
                f"A pass set {listing(list(map(repr, changed)))} of {label!r}. Only a constant "
                "weight can be changed, and only by a new 'value'."
            )
        if isinstance(value, NewValue):
            return value
        table = self.document.tensors[self.tensor_id(graph, Tensor(node))]
        wanted = type_of(table)
        has_channel_scales = len(items(getattr(table.quantization, "scale", None))) > 1
        if np.ndim(value) and not has_channel_scales:  # type: ignore[arg-type]
            wanted = TensorType(wanted.dtype)
        array = fit(label, value, wanted)
        return NewValue(array, encode_value(array, wanted.dtype))
