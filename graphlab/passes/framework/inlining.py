"""Copying a function's body to the place of a node that runs it."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from graphlab.core.columns import NONE, Edges, Ids, Mask, int32, spans
from graphlab.core.editing.edit import Edit, NewNode, join
from graphlab.core.graph import MAIN, AttributeChange, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.source import NodeSpec
from graphlab.core.traits import CHANGES_FRAME, RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import on_cycle, reach
from graphlab.passes.framework.anchors import Anchors
from graphlab.passes.prune_unreachable import UNUSED_FUNCTION

INLINED_COPY = Reason("inlined_copy", "It is a copy of a node of the function that was inlined.")
CALL_BOUNDARY = Reason(
    "call_boundary", "It does for the inlined nodes what entering or leaving the call did."
)

NOT_INLINABLE = Guard(
    "not_inlinable",
    "The file marks it so, or its function is missing or has unknown ports.",
    required=True,
)
RECURSIVE = Guard(
    "recursive", "Its function calls itself, directly or through others.", required=True
)
INNER_CONTROL_FLOW = Guard(
    "inner_control_flow",
    "Its function has Switch, loop or transfer nodes, whose scope ends with the function.",
    required=True,
)
GUARDS = (NOT_INLINABLE, RECURSIVE, INNER_CONTROL_FLOW)


def obstacles(model: Model, targets: Mapping[int, int | None]) -> dict[Guard, Mask]:
    """Judge nodes, given the function that each would be replaced by."""
    graph = model._graph
    nodes = int32(list(targets))
    functions = int32([NONE if function is None else function for function in targets.values()])
    inner = graph.has(CHANGES_FRAME | Trait.SWITCH | Trait.SEND | Trait.RECEIVE) & (
        graph.scope != MAIN
    )
    runs = graph.calls[graph.has(Trait.CALL | Trait.BRANCH)[graph.calls.dst]]
    runs = runs[graph.scope[runs.dst] != MAIN]
    marked, known = graph.has(Trait.NO_INLINE), functions != NONE
    return {
        NOT_INLINABLE: graph.mask(nodes[marked[nodes] | marked[functions] | ~known]),
        RECURSIVE: graph.mask(
            nodes[known & on_cycle(graph.size, runs.src, graph.scope[runs.dst])[functions]]
        ),
        INNER_CONTROL_FLOW: graph.mask(nodes[known & graph.mask(graph.scope[inner])[functions]]),
    }


def functions_below(graph: Graph, functions: Mask, calls: Edges) -> Mask:
    """Select the functions, and those that their bodies name in turn."""
    nested = calls[graph.scope[calls.dst] != MAIN]
    return reach(functions, graph.scope[nested.dst], nested.src)


def inline(edit: Edit, targets: Mapping[int, int], reason: Reason) -> Edit:
    """Replace nodes by the bodies of functions, and remove the functions that this leaves unused.

    A node inside a function that is being copied waits for the next round.
    """
    graph = edit.model._graph
    copied = graph.inside(functions_below(graph, graph.mask(list(targets.values())), graph.calls))
    # Only gradient links can close a circle here, and then any one node may go first.
    targets = {n: f for n, f in targets.items() if not copied[n]} or dict([*targets.items()][:1])
    if not targets:
        return edit
    inliner = _Inliner(edit, reason)
    still_called = [inliner.inline(node, function) for node, function in targets.items()]

    calls, functions = graph.calls, graph.of_kind(Kind.FUNCTION)
    rooted = edit.model._entry_points & functions

    def in_use(links: Edges, also: Mask) -> Mask:
        return functions_below(
            graph, also | graph.mask(links.src[graph.scope[links.dst] == MAIN]), links
        )

    unused_before = functions & ~in_use(calls, rooted)
    remaining = calls[~graph.mask(list(targets))[calls.dst]]
    kept = in_use(remaining, rooted | unused_before | graph.mask(join(still_called)))
    return edit.remove(functions & ~kept, UNUSED_FUNCTION)


class _Inliner:
    def __init__(self, edit: Edit, reason: Reason) -> None:
        self.edit, self.reason = edit, reason
        self.graph, self.source = edit.model._graph, edit.model._source
        self.bodies = self.graph.bodies()
        self.preserved, self.sensitive = edit.model._preserved, edit.model._port_sensitive
        self.runs_functions = self.graph.has(RUNS_FUNCTIONS)
        self.awaited = self.graph.producers(self.graph.edges.control)

    @cached_property
    def anchors(self) -> Anchors:
        return Anchors(self.edit, unavailable=np.zeros(self.graph.size, bool))

    @cached_property
    def must_be_awaited(self) -> Mask:
        """The nodes that may be dead, be in a loop, or follow a side effect."""
        graph = self.graph
        return reach(
            graph.has(Trait.SWITCH | Trait.ENTER | Trait.EFFECT), graph.edges.src, graph.edges.dst
        )

    def inline(self, call: int, function: int) -> Ids:
        """Record the edit for one node, and return the functions that the copies name."""
        graph, edit = self.graph, self.edit
        body = self.bodies[function]
        body = body[np.argsort(graph.origin[body], kind="stable")]
        arguments, results = (
            body[graph.kind[body] == kind] for kind in (Kind.ARGUMENT, Kind.RESULT)
        )
        inner = np.sort(body[~np.isin(graph.kind[body], (Kind.ARGUMENT, Kind.RESULT))])
        rows = np.r_[inner, self._nested_rows(inner)]
        copy_of = dict(zip(rows.tolist(), self._copy(call, function, rows).tolist(), strict=True))
        given = self._arguments(call, arguments)

        def outside(node: int, port: int) -> Tensor | None:
            """Return a tensor of the body as the caller's graph knows it. None was left out."""
            if node not in given:
                return Tensor(copy_of.get(node, node), port)  # Not copied: a captured value.
            tensor = given[node]
            return tensor if tensor is None or port >= 0 else Tensor(tensor.node, port)

        inputs = _incoming(graph.edges, rows)
        wires = [
            (*tensor, copy_of[dst], dst_port, call)
            for src, src_port, dst, dst_port in zip(
                *(c.tolist() for c in inputs.columns), strict=True
            )
            if (tensor := outside(src, src_port)) is not None
        ]
        edit._connect(*int32(wires).reshape(-1, 5).T)
        for links, new in (
            (graph.calls, edit._proposal.new_calls),
            (graph.colocations, edit._proposal.new_colocations),
        ):
            links = _incoming(links, rows)
            links = links[~np.isin(links.src, arguments)]
            src, dst = (
                [copy_of.get(node, node) for node in end.tolist()] for end in (links.src, links.dst)
            )
            new.append(Edges.of(src, NONE, dst, links.dst_port))

        gate = self._gate(call)
        if gate:
            # A data input does not hold back the whole body of a call, branch or loop.
            held = ~np.isin(inputs.src, arguments) & ~self.runs_functions[inputs.dst]
            first = np.setdiff1d(inner, inputs.dst[held])
            edit._wait([copy_of[node] for node in first.tolist()], on=gate[0], cause=call)
        effects = [copy_of[node] for node in inner.tolist() if graph.node_has(node, Trait.MUST_RUN)]
        outputs = [
            outside(*found[0]) if (found := graph.inputs(r)) else None for r in results.tolist()
        ]
        self._leave(call, outputs, (gate + effects) * self.source.has_control_edges)
        return np.setdiff1d(_incoming(graph.calls, rows).src, rows)

    def _nested_rows(self, nodes: Ids) -> Ids:
        """A body that can capture values belongs to one node, so a copy needs its own."""
        graph, nested = self.graph, []
        while self.source.has_captures and nodes.size:
            named = np.unique(_incoming(graph.calls, nodes).src).tolist()
            functions = int32([row for row in named if graph.node_has(row, Trait.NESTED)])
            nodes = join([self.bodies[function] for function in functions.tolist()])
            nested += [functions, nodes]
        return join(nested)

    def _copy(self, call: int, function: int, rows: Ids) -> Ids:
        graph, prefix = self.graph, self.graph.name_of(call)
        first = graph.size + len(self.edit._proposal.added)
        scope_of = {row: first + index for index, row in enumerate(rows.tolist())}
        scope_of[function] = int(graph.scope[call])
        is_call = graph.node_has(call, Trait.CALL)
        bound = self.source.bind(graph, call, rows) if is_call and rows.size else {}
        copies = []
        for row, name in zip(rows.tolist(), graph.names_of(rows), strict=True):
            scope, traits, change = (
                scope_of[int(graph.scope[row])],
                int(graph.traits[row]),
                graph.changes.get(row),
            )
            if row in bound:
                change = (change or AttributeChange({})).then(AttributeChange(bound[row]))
            if scope == MAIN:  # There, what runs is up to the fetches.
                traits &= ~Trait.MUST_RUN.value
            device = graph.device[row] or graph.device[call]
            origin, kind = int(graph.origin[row]), int(graph.kind[row])
            copies.append(
                NewNode(
                    f"{prefix}/{name}", graph.op[row], device, scope, kind, traits, origin, change
                )
            )
        return self.edit._add_rows(copies, INLINED_COPY)

    def _arguments(self, call: int, arguments: Ids) -> dict[int, Tensor | None]:
        graph = self.graph
        inputs = graph.edges[graph.edges.into(call)]
        by_port = dict(
            zip(
                inputs.dst_port.tolist(),
                map(Tensor, inputs.src.tolist(), inputs.src_port.tolist()),
                strict=True,
            )
        )
        given = {}
        for port, argument in enumerate(
            arguments.tolist(), start=graph.node_has(call, Trait.BRANCH)
        ):
            tensor = by_port.get(port)
            # The call took a variable's value on entry, and a control edge cannot name a port.
            if tensor and (
                graph.node_has(tensor.node, Trait.REF_OUTPUT) or self.sensitive[tensor.node]
            ):
                spec = self.source.make_identity(graph, [Tensor(argument)])
                tensor = Tensor(self._add(call, f"input/_{port}", spec, [tensor]))
            given[argument] = tensor
        return given

    def _gate(self, call: int) -> list[int]:
        """Add a node that holds the body back as the call's inputs did, if that can matter."""
        if not self.source.has_control_edges:
            return []
        inputs = self.graph.edges[self.graph.edges.into(call)]
        is_ref = [self.graph.node_has(node, Trait.REF_OUTPUT) for node in inputs.src.tolist()]
        data = inputs[inputs.data & (self.must_be_awaited[inputs.src] | np.array(is_ref, bool))]
        awaited = inputs.src[inputs.control].tolist()
        awaited += map(self.anchors.of, map(Tensor, data.src.tolist(), data.src_port.tolist()))
        if not awaited:
            return []
        gate = self._add(call, "input_control_node", self.source.make_no_op(), [])
        self.edit._wait(gate, on=awaited, cause=call)
        return [gate]

    def _leave(self, call: int, outputs: list[Tensor | None], awaited: list[int]) -> None:
        """Give the call's consumers the body's results."""
        graph, source, edit = self.graph, self.source, self.edit
        ports = [Tensor(call, port) for port in range(len(outputs))]
        if source.has_control_edges and (awaited or self.preserved[call] or self.awaited[call]):
            # The call stays, under its name, as the node that waits for the whole body.
            spec = source.make_identity(graph, ports) if ports else source.make_no_op()
            edit._replace([call], spec, self.reason)._disconnect(graph.edges.into(call))
            for port, output in zip(ports, outputs, strict=True):
                if output is not None:
                    edit._connect(*output, *port)
            edit._wait(call, on=awaited, cause=call)
            return
        for port, output in zip(ports, outputs, strict=True):
            if output is not None:
                spec = source.make_identity(graph, [port])
                moved = Tensor(self._add(call, f"output/_{port.port}", spec, [output]))
                edit._redirect(port, moved)
                if self.preserved[call]:
                    edit._move_roots(port, moved)
        edit.remove([call], self.reason)

    def _add(self, call: int, role: str, spec: NodeSpec, inputs: list[Tensor]) -> int:
        graph = self.graph
        name, scope = f"Func/{graph.name_of(call)}/{role}", int(graph.scope[call])
        return self.edit._add(
            name, spec, CALL_BOUNDARY, inputs=inputs, scope=scope, device=graph.device[call]
        )


def _incoming(links: Edges, nodes: Ids) -> Edges:
    """Return the links that end at these nodes, in time that does not depend on the others."""
    starts, stops = (links.dst.searchsorted(int32(nodes), side) for side in ("left", "right"))
    return links[spans(starts, stops)]
