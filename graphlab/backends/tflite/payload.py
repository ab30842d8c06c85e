"""From a row of the graph to the operator and tensors that it stands for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from graphlab.backends.tflite.document import ABSENT, TFLiteDocument
from graphlab.backends.tflite.schema import Table
from graphlab.backends.tflite.values import type_of
from graphlab.core.columns import NONE, Mask
from graphlab.core.graph import Graph, Tensor
from graphlab.core.traits import Kind
from graphlab.core.types import Array, TensorType, in_memory
from graphlab.support.errors import PassError, quoted
from graphlab.support.files import Stamp


class Site(NamedTuple):
    subgraph: int
    tensors: tuple[int, ...] = ()  # The ids of its outputs; for a result, of the tensor it returns.
    operator: Table | None = None


@dataclass(eq=False)
class TFLitePayload:
    """Origins are the rows as they were read."""

    document: TFLiteDocument
    original: Graph
    main: int  # The subgraph that is the main graph.
    signatures: list[Table]  # Those that the user opened.
    sites: list[Site]
    names: list[str]  # By tensor id.
    opaque: Mask  # By row as read: it has an effect that graphlab cannot follow.
    stamps: dict[Path, Stamp | None] = field(default_factory=dict)  # Of weight files, on loading.

    def is_original(self, node: int) -> bool:
        return node < len(self.sites)

    def site(self, graph: Graph, node: int) -> Site:
        """An output that is like no tensor of the file is ABSENT there, and has a `made_type`."""
        origin, change = int(graph.origin[node]), graph.changes.get(node)
        outputs = change and change.outputs
        if origin == NONE:
            likes = (ABSENT if known.native is None else known.native for known in outputs or ())
            return Site(NONE, tuple(likes))
        site = self.sites[origin]
        if not outputs:
            return site
        return site._replace(tensors=(*site.tensors, *[ABSENT] * len(outputs))[: len(outputs)])

    def made_type(self, graph: Graph, tensor: Tensor) -> TensorType | None:
        """Return the type that an edit gave a tensor."""
        change = graph.changes.get(tensor.node)
        outputs = (change and change.outputs) or ()
        return outputs[tensor.port].for_people() if 0 <= tensor.port < len(outputs) else None

    def type(self, graph: Graph, tensor: Tensor) -> TensorType:
        known = self.made_type(graph, tensor)
        if known is None and (stored := self.tensor_id(graph, tensor)) != ABSENT:
            table = self.document.tensors[stored]
            known = replace(type_of(table), native=stored)
            is_open = known.shape == () and not table.hasRank and self.marks_ranks
            if is_open and graph.kind[tensor.node] != Kind.WEIGHT:
                return known.with_shape(None)
        return known or TensorType()

    @cached_property
    def marks_ranks(self) -> bool:
        """Older files write a scalar and a tensor of unknown rank alike."""
        return any(table.hasRank for table in self.document.tensors)

    def has_tensor(self, graph: Graph, tensor: Tensor) -> bool:
        return self.tensor_id(graph, tensor) != ABSENT or self.made_type(graph, tensor) is not None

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

    def new_value(self, graph: Graph, node: int) -> Array | None:
        """Return the value that a pass gave a weight."""
        change = graph.changes.get(node)
        if change is None or graph.kind[node] != Kind.WEIGHT:
            return None
        if change.values:
            raise PassError(
                f"A pass set {quoted(change.values)} of {graph.label(node)!r}. "
                "Only a constant weight can be changed, and only by a new 'value'."
            )
        return in_memory(change.value)
