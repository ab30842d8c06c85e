"""A model as a tree of boxes. A box is divided only when someone looks into it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import cached_property

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, Edges, Ids, Mask, pair_keys
from graphlab.core.graph import MAIN, Graph
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import back_edges, reach, topological_rank
from graphlab.drawing import roles
from graphlab.drawing.history import Known, as_known, every_node, every_provenance
from graphlab.drawing.paths import Paths, short_op
from graphlab.drawing.repeats import (
    MOST_SIBLINGS,
    SiblingRange,
    equal_neighbours,
    even_runs,
    fold,
    range_name,
    series_name,
    with_the_rest,
)
from graphlab.ops import Family, Measure
from graphlab.pipeline.trace import Trace

_FEW_SIBLINGS = 5  # So few are shown as they are, unless they are a list of blocks.
_LEAST_BLOCK_OPS = 3


class BoxKind(StrEnum):
    MODEL = auto()
    SCOPE = auto()
    NODE = auto()  # With the weights that fold into it, and the functions that it calls.
    FUNCTION = auto()
    REPEAT = auto()
    RUN = auto()  # Neighbours that are together only because there were too many.
    ASIDE = auto()


@dataclass(eq=False)
class Box:
    shape: BoxKind
    name: str
    nodes: Ids  # In order of execution. Bodies are not listed: a function's row stands for one.
    depth: int = 0  # How many parts of their names the boxes around it account for.
    node: int | None = None  # The one that a click selects.
    period: int = 0
    repeats: int = 0
    is_flat: bool = False  # Its nodes are shown one by one, whatever their names and roles.
    members: Sequence[Box] = ()  # Those that were gathered in it, for the first map to fit.
    parent: Box | None = field(default=None, repr=False)
    position: int = 0

    @property
    def key(self) -> str:
        """Its position in each box around it, such as "0.3"."""
        return ".".join(str(box.position) for box in self.ancestry[1:])

    @property
    def ancestry(self) -> list[Box]:
        """The boxes from the model down to this one."""
        boxes = [self]
        while boxes[-1].parent is not None:
            boxes.append(boxes[-1].parent)
        return boxes[::-1]


class Outline:
    """The boxes of all steps of a trace."""

    def __init__(self, trace: Trace) -> None:
        model = trace[0].model
        self.graph = every_node(trace)
        self._known: dict[Graph, Known] = {}
        self.final, self.final_row_of, _ = self.known(trace.model.graph)
        self._outputs = roles.outputs(model, self.graph)
        self.provenance = every_provenance(trace)
        self._lifted: dict[Graph, Graph] = {}
        graph = self.lifted(self.graph)
        self.family = roles.families(model, graph)
        self.reads_shape = model.source.dialect.select(graph, Measure)
        self.is_end = graph.of_kind(Kind.INPUT, Kind.ARGUMENT, Kind.RESULT)
        self.is_end |= graph.has(Trait.PLACEHOLDER)
        self._calls = _running_calls(graph)
        self._paths = Paths(graph, self.provenance)
        is_weight = roles.weights(model, graph)
        self.chore = roles.chores(model, graph, self._paths, is_weight)
        folds = is_weight | roles.glue(model, graph, is_weight) | roles.shared_helpers(self.final)
        # An inlined call hands its weights to the layers that read them.
        old_calls = graph.mask(self._calls.dst) & ~graph.mask(self.final.calls.dst)
        self._host = roles.hosts(graph, folds, self.chore, old_calls)
        self.is_folded = self._host != np.arange(graph.size)
        # An inlined weight that nothing reads stays in the scope of its call.
        is_copy = graph.of_kind(Kind.WEIGHT) & (np.arange(graph.size) >= model.graph.size)
        self._paths.length[~(graph.ops | is_copy)] = 0
        hashes = np.random.default_rng(0).integers(1 << 30, size=len(graph.op.values))
        self._op_hash = np.where(self.is_folded, 0, hashes[graph.op.codes]).astype(np.float64)

        forward = graph.edges[~back_edges(graph)]
        rank = topological_rank(graph.size, forward.src, forward.dst)
        rows = np.flatnonzero(graph.alive & (graph.kind != Kind.FUNCTION))
        # A batch norm's arithmetic on its weights could run first, but belongs with its layer.
        use, hosts = roles.first_uses(graph, is_weight, self.chore), self._host[rows]
        rows = rows[np.lexsort((rank[hosts], rank[use[hosts]], graph.scope[rows]))]
        self._rank = np.zeros(graph.size, np.intp)
        self._rank[rows] = np.arange(len(rows))
        scopes, starts = np.unique(graph.scope[rows], return_index=True)
        self._bodies = dict(zip(scopes.tolist(), np.split(rows, starts)[1:], strict=True))
        self._children: dict[Box, list[Box]] = {}
        self._contents: dict[Box, Ids] = {}
        self._runs: dict[tuple[Box, Graph], Mask] = {}
        self.root = Box(BoxKind.MODEL, model.name, self._body(MAIN))

    @cached_property
    def runs(self) -> Mask:
        """The network and the functions that it calls: no chores, and no spare copies."""
        graph, calls = self.graph, self._calls
        in_body = np.flatnonzero(graph.scope != MAIN)
        network = graph.alive & (graph.scope == MAIN) & (self.chore == NONE)
        return reach(network, np.r_[calls.dst, graph.scope[in_body]], np.r_[calls.src, in_body])

    @cached_property
    def feeds_outputs(self) -> Mask:
        """What the fetches need, at any step. If the file names none, all that runs."""
        graph = self.graph
        if not (self._outputs & self.runs).any():
            return self.runs
        links = Edges.concat([graph.edges, self.final.edges, self._calls])
        in_body = np.flatnonzero(graph.scope != MAIN)
        src, dst = np.r_[links.dst, graph.scope[in_body]], np.r_[links.src, in_body]
        return reach(self._outputs, src, dst)

    def fits(self, trace: Trace) -> bool:
        """Tell whether a trace has just these nodes. Steps that add none share their names."""
        return trace.model.graph.name is self.graph.name

    def known(self, graph: Graph) -> Known:
        if graph not in self._known:
            self._known[graph] = as_known(graph, self.graph.size)
        return self._known[graph]

    def lifted(self, graph: Graph) -> Graph:
        if graph not in self._lifted:
            self._lifted[graph] = lift_captures(graph)
        return self._lifted[graph]

    def opens(self, box: Box) -> bool:
        if box.shape is BoxKind.NODE:
            return len(box.nodes) > 1 or bool(self.callees(box))
        return box.shape is not BoxKind.FUNCTION or bool(len(self._body(box.nodes[0])))

    def callees(self, box: Box) -> list[int]:
        if box.node is None:
            return []
        calls = self._calls
        return list(dict.fromkeys(calls.src[calls.into(box.node)].tolist()))

    def is_inlined(self, box: Box, final: Graph) -> bool:
        """Tell whether a box is a call that `final` no longer makes."""
        return bool(self.callees(box)) and box.node not in final.calls.dst

    def children(self, box: Box) -> list[Box]:
        if box not in self._children:
            self.set_children(box, self._divide(box) if self.opens(box) else [])
        return self._children[box]

    def set_children(self, box: Box, children: list[Box]) -> None:
        self._children[box] = children
        for position, child in enumerate(children):
            child.parent, child.position = box, position
            if child.members:
                self.set_children(child, list(child.members))

    def gathered(self, boxes: Sequence[Box]) -> Box:
        """Return one box that holds these siblings. Scopes name it, if it has any."""
        members = [member for box in boxes for member in box.members or [box]]
        members.sort(key=lambda box: self._rank[box.nodes[0]])
        nodes = np.concatenate([box.nodes for box in members])
        groups = [box for box in members if box.shape is not BoxKind.NODE or self.callees(box)]
        names = [box.name for box in groups if not box.name.endswith(", …")]
        if len(names) > 1:
            name = range_name(names[0].partition(" … ")[0], names[-1].rpartition(" … ")[2])
        else:
            name = f"{names[0]}, …" if names else self._main_ops(nodes)
        return Box(BoxKind.RUN, name, nodes, members=members)

    def ungathered(self, box: Box) -> list[Box]:
        return [member for child in self.children(box) for member in child.members or [child]]

    def contents(self, box: Box) -> Ids:
        """Return a box's nodes, with the bodies of all that they call."""
        if len(self._bodies) <= 1:
            return box.nodes
        if box not in self._contents:
            self._contents[box] = self._with_bodies(box, self._run_by(box, self.graph))
        return self._contents[box]

    def contents_at(self, box: Box, graph: Graph) -> Ids:
        """Return a box's contents, less the functions that only other boxes run in `graph`.

        A loop's body would otherwise count under an inlined call as well as under its copy.
        """
        if len(self._bodies) <= 1 or graph is self.graph:
            return self.contents(box)
        elsewhere = self._run_by(self.root, graph) & ~self._run_by(box, graph)
        return self._with_bodies(box, self._run_by(box, self.graph) & ~elsewhere)

    def find(self, node: int) -> Box | None:
        """Return the node's own box. A function with several callers is found under the first."""
        if not self.graph.holds(node):
            return None
        route = [node]
        while (scope := int(self.graph.scope[route[-1]])) != MAIN:
            if route[-1] != scope:
                route.append(scope)
            if (caller := self._first_callers[scope]) == NONE:
                break
            route.append(caller)
        box = self.root
        for target in reversed(route):
            while box.node != target:
                inner = next((c for c in self.children(box) if (c.nodes == target).any()), None)
                if inner is None:  # A call with one function has no box for it but its own.
                    break
                box = inner
        return box

    def _body(self, function: int) -> Ids:
        return self._bodies.get(int(function), np.array([], np.intp))

    @cached_property
    def _functions(self) -> Ids:
        return np.flatnonzero(self.graph.of_kind(Kind.FUNCTION))

    def _with_bodies(self, box: Box, functions: Mask) -> Ids:
        return np.concatenate([box.nodes, *map(self._body, self._functions[functions])])

    def _run_by(self, box: Box, graph: Graph) -> Mask:
        """Select among `_functions` a box's own, and those that it reaches by `graph`'s calls."""
        if (box, graph) not in self._runs:
            functions, scope, calls = self._functions, self.graph.scope, _running_calls(graph)
            called = np.isin(functions, np.r_[box.nodes, calls.src[np.isin(calls.dst, box.nodes)]])
            inner, position = calls[scope[calls.dst] != MAIN], functions.searchsorted
            self._runs[box, graph] = reach(called, position(scope[inner.dst]), position(inner.src))
        return self._runs[box, graph]

    @cached_property
    def _first_callers(self) -> dict[int, int]:
        """By function: the caller nearest to the network, or NONE if it must stand alone."""
        graph, calls = self.graph, self._calls
        made_in: dict[int, list[tuple[int, int]]] = {}
        for row in np.argsort(self.chore[calls.dst], kind="stable").tolist():
            caller, callee = int(calls.dst[row]), int(calls.src[row])
            made_in.setdefault(int(graph.scope[caller]), []).append((caller, callee))
        first: dict[int, int] = {}
        is_called = np.isin(self._functions, calls.src)
        for start in [MAIN, *self._functions[np.argsort(is_called, kind="stable")].tolist()]:
            if start in first:
                continue
            first[start], waiting = NONE, deque([start])
            while waiting:
                for caller, callee in made_in.get(waiting.popleft(), ()):
                    if callee not in first:
                        first[callee] = caller
                        waiting.append(callee)
        del first[MAIN]
        return first

    def _divide(self, box: Box) -> list[Box]:
        if box.shape is BoxKind.MODEL:
            network = box.nodes[self.chore[box.nodes] == NONE]
            return self._group(replace(box, nodes=network)) + self._asides()
        if box.shape is BoxKind.FUNCTION:
            return self._group(replace(box, nodes=self._body(box.nodes[0])))
        if box.shape is not BoxKind.NODE:
            return self._group(box)
        if not (callees := self.callees(box)):
            return self._group(replace(box, is_flat=True))
        inner = self._body(callees[0]) if len(callees) == 1 else np.array(callees)
        boxes = self._group(replace(box, nodes=inner, depth=0, is_flat=False))
        if len(folded := box.nodes[box.nodes != box.node]):
            boxes.append(Box(BoxKind.ASIDE, "Folded in", folded, is_flat=True))
        return boxes

    def _asides(self) -> list[Box]:
        nodes = self.root.nodes
        chore = self.chore[nodes]
        groups = {name: nodes[chore == index] for index, name in enumerate(roles.CHORES)}
        alone = [function for function, caller in self._first_callers.items() if caller == NONE]
        groups["Other functions"] = np.array(sorted(alone, key=self.graph.name_of), np.intp)
        return [Box(BoxKind.ASIDE, name, group) for name, group in groups.items() if len(group)]

    def _group(self, box: Box) -> list[Box]:
        """Make a box for each sibling in `box`, or for each span of siblings."""
        if not len(box.nodes):
            return []
        sibling, keys = pd.factorize(self._sibling_keys(box.nodes, box.depth, box.is_flat))
        nodes = box.nodes[np.argsort(sibling, kind="stable")]
        bounds = np.r_[0, np.bincount(sibling).cumsum()]

        def name_of(index: int) -> str:
            if keys[index] >= 0:
                return self._paths.word(keys[index])
            return self._paths.rest_of_name(~keys[index], box.depth)

        def box_of(span: SiblingRange) -> Box:
            inner = nodes[bounds[span.start] : bounds[span.stop]]
            count = span.stop - span.start
            if count == 1:
                return self._single(inner, box)
            name = span.prefix or range_name(name_of(span.start), name_of(span.stop - 1))
            if span.is_loose:
                name = self._main_ops(inner)
            repeats = count // span.period if count > span.period > 0 else 0
            if repeats and not box.period:
                first, last = (
                    [name_of(start + at) for at in range(span.period)]
                    for start in (span.start, span.stop - span.period)
                )
                name = series_name(first, last)
            shape = BoxKind.REPEAT if repeats else BoxKind.RUN
            return Box(shape, name, inner, box.depth, None, span.period, repeats, box.is_flat)

        return [box_of(span) for span in self._spans(box, sibling, keys, name_of)]

    def _spans(
        self, box: Box, sibling: Ids, keys: Ids, name_of: Callable[[int], str]
    ) -> list[SiblingRange]:
        """Decide which siblings share a box. `sibling` gives each node's position in `keys`."""
        if box.period:
            return even_runs(len(keys), box.period)
        paths, lists = self._paths, self._block_lists(box.nodes, sibling, keys, box.depth)
        if len(keys) <= _FEW_SIBLINGS:
            return with_the_rest(lists, len(keys))
        stems = np.where(
            keys < 0,
            paths.stem_of_node.take(~keys, mode="clip"),
            paths.stem_of_word.take(keys, mode="clip"),
        )
        ops = np.bincount(sibling, self._op_hash[box.nodes]).astype(np.int64)
        is_loose = np.bincount(sibling, ~self.is_folded[box.nodes]) == 1
        in_module = np.bincount(sibling, ~paths.is_own[self._host[box.nodes]]) > 0
        is_loose &= ~(in_module & (keys >= 0))
        spans = fold(ops + (stems.astype(np.int64) << 40), is_loose, name_of, lists)
        # One box in a box is a click for nothing, unless it tells of a long repeat.
        is_long_repeat = spans[0].period and len(keys) > MOST_SIBLINGS
        if len(spans) == 1 and box.shape is not BoxKind.MODEL and not is_long_repeat:
            return even_runs(len(keys))
        return spans

    def _block_lists(self, nodes: Ids, sibling: Ids, keys: Ids, depth: int) -> list[SiblingRange]:
        """Span the lists of modules, such as `layer1.0` to `layer1.2`, that all use the same ops.

        They count as a repeat though the first has a shortcut. A list of such lists does not.
        """
        lists = np.where(keys < 0, NONE, self._paths.list_of_word.take(keys, mode="clip"))
        found = []
        for span in equal_neighbours(lists)[:MOST_SIBLINGS]:
            is_member = (span.start <= sibling) & (sibling < span.stop)
            counted = is_member & ~self.is_folded[nodes]
            ops = np.unique(pair_keys(sibling[counted], self.graph.op.codes[nodes[counted]]))
            shared = len(np.unique(self.graph.op.codes[nodes[counted]]))
            if shared < _LEAST_BLOCK_OPS or len(ops) != shared * (span.stop - span.start):
                continue
            if not self._list_name(nodes[sibling == span.start], depth + 1)[1]:
                found.append(span)
        return found

    def _list_name(self, nodes: Ids, depth: int) -> tuple[str, int]:
        """If a scope holds only a list of blocks, return its name and its length."""
        sibling, keys = pd.factorize(self._sibling_keys(nodes, depth, is_flat=False))
        if self._block_lists(nodes, sibling, keys, depth) != [SiblingRange(0, len(keys), 1)]:
            return "", 0
        return f"{self._paths.word(keys[0]).rpartition('.')[0]}.*", len(keys)

    def _sibling_keys(self, nodes: Ids, depth: int, is_flat: bool) -> Ids:
        """By node: the part of its name at this depth, or `~host` where the name has ended."""
        if is_flat:
            return ~nodes
        paths, hosts = self._paths, self._host[nodes]
        parts = paths.parts.take(paths.start[hosts] + depth, mode="clip")
        return np.where(paths.length[hosts] > depth, parts, ~hosts)

    def _single(self, nodes: Ids, around: Box) -> Box:
        """Make the box of one sibling. A scope that holds only a scope or a list shares its box."""
        hosts = nodes if around.is_flat else self._host[nodes]
        if (hosts == hosts[0]).all():
            node = int(hosts[0])
            shape = BoxKind.FUNCTION if self.graph.kind[node] == Kind.FUNCTION else BoxKind.NODE
            name = self._paths.rest_of_name(node, 0 if around.is_flat else around.depth)
            return Box(shape, name, nodes, around.depth, node, is_flat=around.is_flat)
        words: list[str] = []
        while True:
            keys = self._sibling_keys(nodes, around.depth + len(words), is_flat=False)
            if (keys != keys[0]).any():
                break
            words.append(self._paths.word(keys[0]))
        depth = around.depth + len(words)
        name, repeats = self._list_name(nodes, depth)
        if repeats:
            return Box(BoxKind.REPEAT, "/".join([*words, name]), nodes, depth, None, 1, repeats)
        return Box(BoxKind.SCOPE, "/".join(words), nodes, depth)

    def _main_ops(self, nodes: Ids) -> str:
        """Name loose nodes by two of their ops: the most telling, and of those the commonest."""
        nodes = nodes[~self.is_folded[nodes]]
        _, first, counts = np.unique(
            self.graph.op.codes[nodes], return_index=True, return_counts=True
        )
        family = self.family[nodes[first]]
        order = np.lexsort((-counts, np.where(family == NONE, len(Family), family)))
        ops = [short_op(self.graph.op[node]) for node in nodes[first[order[:2]]]]
        return f"{ops[0] if len(', '.join(ops)) > 22 else ', '.join(ops)}, …"


def _running_calls(graph: Graph) -> Edges:
    """A function may name another, such as its gradient, without running it."""
    return graph.calls[graph.kind[graph.calls.dst] != Kind.FUNCTION]


# An ONNX body may read a value of the graph around it. On the map, its caller reads it.


def lift_captures(graph: Graph) -> Graph:
    """Return the graph with each edge into a body ending at the node, outside, that runs it."""
    edges, scope = graph.edges, graph.scope
    rows = np.flatnonzero(scope[edges.src] != scope[edges.dst])
    if not len(rows):
        return graph
    caller = np.full(graph.size, NONE)
    caller[graph.calls.src] = graph.calls.dst
    dst = edges.dst.copy()
    for _ in range(len(graph.calls)):  # Each round lifts them out of one body.
        body = scope[dst[rows]]
        rows = rows[(body != scope[edges.src[rows]]) & (body != MAIN) & (caller[body] != NONE)]
        if not len(rows):
            break
        dst[rows] = caller[scope[dst[rows]]]
    return replace(graph, edges=replace(edges, dst=dst).in_input_order())
