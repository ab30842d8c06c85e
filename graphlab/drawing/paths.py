"""Names as paths of numbered parts, so that grouping by scope compares no strings."""

import numpy as np
import pyarrow.compute as pc

from graphlab.core.columns import Ids, Mask
from graphlab.core.graph import Graph
from graphlab.core.traits import Kind
from graphlab.core.walks import follow

_MOST_PARTS = 24


class Paths:
    """`a/b/c` is three parts. Node n's are `parts[start[n] : start[n] + length[n]]`."""

    def __init__(self, graph: Graph) -> None:
        split = pc.split_pattern(pc.utf8_ltrim(graph.name, "/"), "/", max_splits=_MOST_PARTS)
        encoded = split.values.dictionary_encode()
        offsets = np.asarray(split.offsets)
        self.words = encoded.dictionary
        self.parts: Ids = np.asarray(encoded.indices)
        self.start: Ids = offsets[:-1].copy()
        self.length: Ids = np.diff(offsets)
        stems = pc.replace_substring_regex(self.words, r"_?[0-9]+", "").dictionary_encode()
        self.stem_of_word: Ids = np.asarray(stems.indices)
        self.stem_of_node: Ids = self.stem_of_word[self.parts[offsets[1:] - 1]]
        self._stems = stems.dictionary
        self._offsets = offsets[:-1]
        # Inlining names the ends of a call `Func/call/…`. They belong with its body, in `call`.
        is_end = np.asarray(pc.starts_with(graph.name, "Func/")) & (self.length > 2)
        self.start += is_end
        self.length -= is_end

    def word(self, part: int) -> str:
        return str(self.words[int(part)].as_py())

    def having(self, pattern: str) -> Mask:
        """Select the nodes with a part that, less its numbers, is all matched by the pattern."""
        stems = np.asarray(pc.match_substring_regex(self._stems, f"^({pattern})$"))
        found: Mask = np.logical_or.reduceat(stems[self.stem_of_word][self.parts], self._offsets)
        return found

    def borrow_scopes(self, graph: Graph, host: Ids, is_weight: Mask) -> None:
        """Where nodes have flat names and their weights do not, put them in their weights' scopes.

        A node without weights joins the scope of its latest input.
        """
        nodes = np.arange(graph.size)
        is_folded = host != nodes
        shown = graph.ops & ~is_folded
        flat = shown & (self.length == 1)
        # A pass names what it adds after a node, as in `n5/constant`, and that is no scope.
        is_named = is_folded & ~((self.length == 2) & self.having("constant"))
        lenders = np.flatnonzero(is_named & is_weight & (self.length > 1) & flat[host])
        if flat.sum() < 0.9 * shown.sum() or not len(lenders):
            return
        edges = graph.edges
        weighted = graph.mask(host[is_named & (graph.kind == Kind.WEIGHT)])
        weighted[host[lenders]] = True
        joins = flat & ~weighted
        rows = edges.data & joins[edges.dst] & flat[edges.src] & (edges.src < edges.dst)
        latest = np.full(graph.size, -1)
        np.maximum.at(latest, edges.dst[rows], edges.src[rows])
        leader = follow(np.where(latest < 0, nodes, latest))
        lender = np.full(graph.size, -1)
        lender[host[lenders]] = lenders
        borrowers = np.flatnonzero(lender[leader] >= 0)
        self.start[borrowers] = self.start[lender[leader[borrowers]]]
        self.length[borrowers] = self.length[lender[leader[borrowers]]] - 1
