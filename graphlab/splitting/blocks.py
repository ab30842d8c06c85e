"""Where a model can be cut: its nodes as blocks in one order, and the nodes that pieces repeat.

1. Inputs, weights, what follows from weights alone, and small arithmetic on shapes are repeated
   in each piece that needs them. Every other node is in one block.
2. A block is never cut. It holds a variable with its users, a loop or branch, the two ends of a
   control edge or of a tensor that cannot be an input, and whatever lies between these.
3. Blocks are in the order of a depth-first walk, so a branch stays together and comes when needed.
   Where long branches share many tensors, as towers do, they go level by level instead.
"""

import re
from functools import cache, cached_property

import numpy as np

from graphlab import ops
from graphlab.core.columns import NONE, Edges, Floats, Ids, Mask, pair_keys
from graphlab.core.editing.cropping import Crops
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.state import holders
from graphlab.core.traits import CONTROL_FLOW, Kind, Trait
from graphlab.core.types import bits_of
from graphlab.core.walks import back_edges, longest_paths, reach, topological_rank
from graphlab.costing.buffers import stored
from graphlab.costing.run import Run
from graphlab.placement.tasks import grouped

_MOST_REPEATED_BYTES = 1024
_MANY_TENSORS = 32
_NUMPY_DTYPES = re.compile(r"bool|string|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")


class Blocks:
    """Unless it `repeats_ops`, only inputs and weights are repeated.

    `fused` has two rows of nodes, and those of one column stay together.
    """

    def __init__(self, run: Run, *, repeats_ops: bool = True, fused: Ids | None = None) -> None:
        self.run, self.repeats_ops, model = run, repeats_ops, run.model
        graph = self.graph = model.graph
        self.nodes: Mask = run.nodes & (graph.scope == MAIN)
        edges = run.edges[run.edges.dst != NONE]
        self.edges = edges[self.nodes[edges.src] & self.nodes[edges.dst]]
        self.is_input: Mask = self.nodes & (model.fed | graph.of_kind(Kind.INPUT))
        self.is_input |= self.nodes & graph.has(Trait.PLACEHOLDER)
        self.is_measure = model.source.dialect.select(graph, ops.Measure) & repeats_ops
        self.targets: Mask = model.with_pinned(run.fetched) & self.nodes
        self.is_state: Mask = self.nodes & (holders(graph) | graph.has(Trait.VARIABLE))
        self.is_state |= self.is_input & graph.of_kind(Kind.INPUT) & graph.has(Trait.PINNED)
        self._in_flow = _inside_control_flow(graph)

        self.is_placed = self._placed()
        ends = np.c_[self._ties(), self._ties_to_hidden_state()]
        if fused is not None:
            ends = np.c_[ends, fused[:, self.is_placed[fused].all(axis=0)]]
        src, dst = np.r_[self.edges.src, ends[0], ends[1]], np.r_[self.edges.dst, ends[1], ends[0]]
        # By node: a rank that grows along every edge. Those of one block share it.
        self.rank = self._in_walk_order(topological_rank(graph.size, src, dst))
        ranks, blocks = np.unique(self.rank[self.is_placed], return_inverse=True)
        self.count, self.of_node = len(ranks), np.full(graph.size, NONE)
        self.of_node[self.is_placed] = blocks

    @cached_property
    def computes(self) -> Mask:
        """By block: whether it does more than look at a shape, as a piece must."""
        working = self.is_placed & self.graph.ops & ~self.is_measure
        return np.bincount(self.of_node[working], minlength=self.count) > 0

    @cached_property
    def links(self) -> Edges:
        """The data edges between blocks."""
        edges, block = self.edges, self.of_node
        both_placed = self.is_placed[edges.src] & self.is_placed[edges.dst]
        return edges[edges.data & both_placed & (block[edges.src] != block[edges.dst])]

    @cached_property
    def tensors(self) -> tuple[Ids, Ids, Floats]:
        """By link, its tensor's number. By tensor, the block that makes it and its bytes."""
        links = self.links
        _, first, number = np.unique(
            pair_keys(links.src, links.src_port), return_index=True, return_inverse=True
        )
        made = links[first]
        return number, self.of_node[made.src], self.run.sizes(made.src, made.src_port)

    def across(self, sizes: Floats) -> Floats:
        """By place, from before the first block to after the last: the bytes that pass it."""
        number, maker, _ = self.tensors
        last_reader = np.zeros(len(maker), np.int64)
        np.maximum.at(last_reader, number, self.of_node[self.links.dst])
        changes = [np.bincount(end + 1, sizes, self.count + 1) for end in (maker, last_reader)]
        return np.cumsum(changes[0] - changes[1], dtype=float)

    @cached_property
    def live_bytes(self) -> Floats:
        """By block: the activations that are alive while it runs."""
        _, maker, sizes = self.tensors
        sizes = np.nan_to_num(sizes)
        return self.across(sizes)[:-1] + np.bincount(maker, sizes, self.count)

    @cached_property
    def is_weight(self) -> Mask:
        is_weight = stored(self.run.model) | self.graph.of_kind(Kind.WEIGHT)
        return self.nodes & is_weight & ~self.is_input

    @cached_property
    def held_bytes(self) -> Floats:
        """By node: a weight, an input or an output, which a piece holds throughout."""
        edges, results = self.run.edges, self.graph.of_kind(Kind.RESULT)
        leaving = edges[edges.data & ((edges.dst == NONE) | (results & self.nodes)[edges.dst])]
        whole = np.flatnonzero(self.is_weight | self.is_input)
        keys = np.union1d(pair_keys(leaving.src, leaving.src_port), pair_keys(whole, 0))
        sizes = np.nan_to_num(self.run.sizes(keys >> 32, keys & 0xFFFFFFFF))
        return np.bincount(keys >> 32, sizes, self.graph.size).astype(float)

    @cached_property
    def first_user(self) -> Ids:
        """By node: its own block, or else the first that needs it."""
        first = np.where(self.is_placed, self.of_node, self.count - 1).tolist()
        for src, dst in self.from_repeated():
            first[src] = min(first[src], first[dst])
        return np.array(first)

    def from_repeated(self) -> list[list[int]]:
        """Return both ends of the edges that leave repeated nodes, readers before producers."""
        edges = self.edges[~self.is_placed[self.edges.src]]
        rank = topological_rank(self.graph.size, edges.src, edges.dst)
        return list(np.c_[edges.src, edges.dst][np.argsort(-rank[edges.src])].tolist())

    def _placed(self) -> Mask:
        graph, edges = self.graph, self.edges
        is_given = graph.has(Trait.CONSTANT) & ~graph.mask(edges.dst) | self.is_input
        acts = graph.has(Trait.STATEFUL | Trait.UNKNOWN | CONTROL_FLOW) | self._in_flow
        acts |= graph.mask(graph.calls.dst) | graph.mask(edges.dst[edges.control]) | self.targets
        acts |= graph.mask(edges.src[self.targets[edges.dst] & ~graph.ops[edges.dst]])
        seeds = (graph.ops & ~is_given & (acts | (not self.repeats_ops))) | self.is_state
        values = edges[~self.is_measure[edges.src]]
        placed = reach(seeds | self.is_input, values.src, values.dst)

        sized = reach(self.is_measure & placed, edges.src, edges.dst) & ~placed
        made = edges[sized[edges.src] & edges.data]
        types, index = self.run.value_types(made.src, made.src_port)
        is_small = [
            known.rank in (0, 1) if known.bytes is None else known.bytes <= _MOST_REPEATED_BYTES
            for known in types
        ]
        bulky = graph.mask(made.src[~np.array(is_small, bool)[index]])
        placed |= reach(bulky, values.src, values.dst)
        placed &= self.nodes & (self.is_state | ~self.is_input)
        hands_out = graph.of_kind(Kind.RESULT)[edges.dst]
        placed[edges.dst[hands_out]] = placed[edges.src[hands_out]]
        return placed

    def _ties(self) -> Ids:
        """Return both ends of the edges that no cut may pass through."""
        graph, source = self.graph, self.run.model.source
        edges = self.edges[self.is_placed[self.edges.src]]
        reading = edges[graph.has(Trait.IDENTITY | Trait.VARIABLE_READ)[edges.dst] & edges.data]
        is_bound = reach(self.is_state, reading.src, reading.dst) | self._in_flow
        is_bound |= self._gives_handle
        is_bound |= graph.has(Trait.REF_OUTPUT) | graph.producers(source.handle_edges(graph))
        if isinstance(source, Crops):
            is_bound |= source.uncroppable(graph)
        can_pass = cache(self._can_pass)
        is_tie = edges.control | is_bound[edges.src] | ~graph.ops[edges.dst]
        types, index = self.run.value_types(edges.src[~is_tie], edges.src_port[~is_tie])
        is_value = [can_pass(known.dtype) for known in types]
        is_tie[~is_tie] = ~np.array(is_value, bool)[index]
        channels = graph.channels[self.nodes[graph.channels.dst]]
        ties = Edges.concat([edges[is_tie], channels])
        return np.array([ties.src, ties.dst])

    def _can_pass(self, dtype: str | None) -> bool:
        """Whoever runs the whole has a way to pass the dtypes of its own inputs and outputs."""
        if _NUMPY_DTYPES.fullmatch(dtype or ""):
            return True
        model = self.run.model
        if bits_of(dtype) is None:
            return False
        ends = (Tensor(r.id, r.port) for r in model.root_rows if r.role in ("feed", "fetch"))
        takes_any = isinstance(model.source, Crops) and model.source.passes_any_dtype
        return takes_any or any(model.types.stated(end).dtype == dtype for end in ends)

    @cached_property
    def _gives_handle(self) -> Mask:
        graph, edges, stated = self.graph, self.edges, self.run.model.types.stated
        edges = edges[(self.is_state | graph.mask(graph.calls.dst))[edges.src] & edges.data]
        tensors = set(map(Tensor, edges.src.tolist(), edges.src_port.tolist()))
        return graph.mask([tensor.node for tensor in tensors if stated(tensor).dtype == "resource"])

    def _ties_to_hidden_state(self) -> Ids:
        """No edge tells which state a body, a handle or an update means, so it may be any."""
        graph, edges = self.graph, self.edges
        hides = graph.of_kind(Kind.RESULT) & graph.has(Trait.PINNED)
        hides &= ~graph.mask(edges.dst[self.is_state[edges.src]])
        if not self.run.model.source.has_control_edges:
            hides |= (graph.mask(graph.calls.dst) & graph.has(Trait.STATEFUL)) | self._gives_handle
        hides &= self.is_placed
        nodes = np.flatnonzero((hides | self.is_state) & hides.any() & self.is_state.any())
        return np.array([nodes[:-1], nodes[1:]])

    def _in_walk_order(self, group: Ids) -> Ids:
        """Walk back from the deepest end, to the deepest input first.

        What that end does not need comes as early as it can, and so does a look at a shape: a
        tensor should not be kept, or sent, for those alone.
        """
        size, edges = self.graph.size, self.edges
        edges = edges[group[edges.src] != group[edges.dst]]
        src, dst = group[edges.src], group[edges.dst]
        depth = longest_paths(
            self.graph.mask([]), Edges.of(src, 0, dst, 0), self.is_placed[edges.src]
        )
        deepest_first = np.argsort(-depth[src], kind="stable")
        starts, producers = grouped(dst[deepest_first], src[deepest_first], size)
        ends = np.setdiff1d(group[self.nodes], src)
        ends = ends[np.argsort(-depth[ends], kind="stable")].tolist()

        order, cursor, seen = [], starts[:-1], [False] * size
        for end in ends:
            path = [end]
            while path:
                if cursor[at := path[-1]] == starts[at + 1]:
                    order.append(path.pop())
                    continue
                producer = producers[cursor[at]]
                cursor[at] += 1
                if not seen[producer]:
                    seen[producer] = True
                    path.append(producer)

        place = np.zeros(size, np.int64)
        place[order] = np.arange(len(order))
        hurries = place > (place[ends[0]] if ends else 0)
        hurries[group[self.is_measure & self.nodes]] = True
        hurries[group[self.is_input]] = False
        hurried = np.array(order, np.int64)[hurries[order]].tolist()

        def ranks(place: Ids) -> Ids:
            key = place.tolist()
            for at in hurried:
                key[at] = max(
                    (key[p] for p in producers[starts[at] : starts[at + 1]]), default=NONE
                )
            return np.argsort(np.lexsort((place, key)))

        def width(rank: Ids) -> float:
            """How many tensors pass a place, on average."""
            last, is_sent = rank.copy(), self.is_placed[edges.src]
            np.maximum.at(last, src[is_sent], rank[dst[is_sent]])
            return float((last - rank).mean())

        best = ranks(place)
        if width(best) > _MANY_TENSORS:
            back = Edges.of(dst, 0, src, 0)
            ahead = longest_paths(self.graph.mask([]), back, np.ones(len(src), bool))
            best = min(best, ranks(np.argsort(np.lexsort((place, -ahead)))), key=width)
        return best[group]


def _inside_control_flow(graph: Graph) -> Mask:
    """Select the nodes from a Switch up to its Merge, and from an Enter up to its Exit."""
    if not graph.has(Trait.SWITCH | Trait.ENTER).any():
        return graph.mask([])
    closes_loop = back_edges(graph)
    edges, heads = graph.edges[~closes_loop], graph.consumers(closes_loop)
    of_loop = heads | graph.mask(edges.dst[heads[edges.src] & (edges.dst_port == 0)])
    opens = graph.has(Trait.ENTER) | (graph.has(Trait.SWITCH) & ~of_loop)
    closes = graph.has(Trait.EXIT) | (graph.has(Trait.MERGE) & ~heads)
    return longest_paths(opens, edges, (opens.astype(np.int64) - closes)[edges.dst]) > 0
