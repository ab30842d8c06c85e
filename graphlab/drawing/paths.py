"""Names as paths of numbered parts, so that grouping by scope compares no strings."""

import re

import numpy as np
import pyarrow.compute as pc

from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.graph import Graph
from graphlab.core.provenance import Provenance, paths_in_modules
from graphlab.support.wording import shorten

_MOST_PARTS = 24
_CLASS_PATH = re.compile(r"(\w+\.)+_?[A-Z]\w*")  # What PyTorch's TFLite converter calls a node.
_OP_AFFIXES = re.compile(r"^aten\.|\.(default|Tensor)$")
_LONGEST_OP = 26


def short_op(op: str) -> str:
    """Leave out what all of a model's ops have, as in `aten.conv2d.default`."""
    return shorten(_OP_AFFIXES.sub("", op), _LONGEST_OP)


class Paths:
    """`a/b/c` is three parts. Node n's are `parts[start[n] : start[n] + length[n]]`."""

    def __init__(self, graph: Graph, provenance: Provenance) -> None:
        self._graph, names = graph, paths_in_modules(graph.name, provenance.scope)
        # A name that spells its own scope goes on: `dense/kernel/read` is in `dense/kernel`'s box.
        self.is_own: Mask = np.asarray(pc.equal(names, pc.utf8_ltrim(graph.name, "/")))
        split = pc.split_pattern(names, "/", max_splits=_MOST_PARTS)
        encoded = split.values.dictionary_encode()
        offsets = np.asarray(split.offsets)
        self.words = encoded.dictionary
        self.parts: Ids = np.asarray(encoded.indices)
        self.start: Ids = offsets[:-1].copy()
        self.length: Ids = np.diff(offsets)
        stems = pc.replace_substring_regex(self.words, r"_?[0-9]+", "").dictionary_encode()
        self.stem_of_word: Ids = np.asarray(stems.indices)
        self.stem_of_node: Ids = self.stem_of_word[self.parts[offsets[1:] - 1]]
        # `layers.0` and `layers.1` are of one list.
        lists = pc.replace_substring_regex(self.words, r"\.[0-9]+$", "")
        is_member = np.asarray(pc.not_equal(lists, self.words))
        self.list_of_word: Ids = np.where(is_member, lists.dictionary_encode().indices, NONE)
        self._stems = stems.dictionary
        self._offsets = offsets[:-1]
        # Inlining names the ends of a call `Func/call/…`. They belong with its body, in `call`.
        is_end = np.asarray(pc.starts_with(graph.name, "Func/")) & (self.length > 2) & self.is_own
        self.start += is_end
        self.length -= is_end | ~self.is_own

    def word(self, part: int) -> str:
        return str(self.words[int(part)].as_py())

    def having(self, pattern: str) -> Mask:
        """Select the nodes with a part that, less its numbers, is all matched by the pattern."""
        stems = np.asarray(pc.match_substring_regex(self._stems, f"^({pattern})$"))
        found: Mask = np.logical_or.reduceat(stems[self.stem_of_word][self.parts], self._offsets)
        return found

    def rest_of_name(self, node: int, depth: int) -> str:
        """Return what is left of a node's name inside boxes that account for `depth` parts."""
        name = self._graph.name_of(node)
        if self.is_own[node]:
            return name.lstrip("/").split("/", depth)[-1] or name
        parts = self.parts[self.start[node] :][depth : self.length[node]]
        if len(parts):  # It is all that its module does.
            return "/".join(map(self.word, parts))
        leaf = name.rpartition("/")[2]
        if ";" in name or _CLASS_PATH.fullmatch(leaf):
            return self._graph.op[node]
        return leaf.removeprefix("node_").rpartition(".")[2] or name
