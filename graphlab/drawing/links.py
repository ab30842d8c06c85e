"""The edges between the boxes that share one box, in bundles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Mask, pair_keys, spans
from graphlab.core.graph import Graph, Tensor
from graphlab.drawing.geometry import Link
from graphlab.drawing.outline import Box, Shape

_MOST_NEIGHBOURS = 12


class Bundle(NamedTuple):
    link: Link  # The positions of two boxes.
    is_control: bool
    edges: int
    tensor: Tensor | None  # If all its edges carry the same one.


def bundles(graph: Graph, boxes: Sequence[Box], is_folded: Mask, reads_shape: Mask) -> list[Bundle]:
    """Bundle a graph's edges. Left out are those of chores, and the data edges of folded nodes."""
    box_of = np.full(len(is_folded), NONE, np.int8)
    for position, box in enumerate(boxes):
        if box.shape is not Shape.ASIDE:
            box_of[box.nodes] = position
    edges = graph.edges
    nodes = np.flatnonzero(box_of != NONE).astype(edges.dst.dtype)
    if len(nodes) < graph.size / 16:
        edges = edges[spans(edges.dst.searchsorted(nodes), edges.dst.searchsorted(nodes + 1))]
    source, target = box_of[edges.src], box_of[edges.dst]
    edges = edges[(source != target) & (source != NONE) & (target != NONE)]
    if not all(box.is_flat for box in boxes):
        gives_shape = is_folded[edges.dst] & reads_shape[edges.dst]
        edges = edges[edges.control | ~(is_folded[edges.src] | gives_shape)]

    keys = (box_of[edges.src].astype(int) * len(boxes) + box_of[edges.dst]) * 2 + edges.control
    keys, first, bundle, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    tensors = pair_keys(edges.src, edges.src_port)
    is_mixed = np.bincount(bundle, tensors != tensors[first][bundle], len(keys)) > 0
    return [
        Bundle(
            divmod(key // 2, len(boxes)),
            bool(key % 2),
            count,
            None if mixed or key % 2 else Tensor(int(edges.src[row]), int(edges.src_port[row])),
        )
        for key, row, count, mixed in zip(
            keys.tolist(), first, counts.tolist(), is_mixed, strict=True
        )
    ]


def hubs(links: set[Link]) -> dict[int, int]:
    """Return the boxes with too many neighbours to draw, each with their number."""
    around: dict[int, set[int]] = {}
    for a, b in sorted(links):
        around.setdefault(a, set()).add(b)
        around.setdefault(b, set()).add(a)
    found: dict[int, int] = {}
    for box in sorted(around, key=lambda box: -len(around[box])):
        if len(around[box] - found.keys()) > _MOST_NEIGHBOURS:
            found[box] = len(around[box])
    return found
