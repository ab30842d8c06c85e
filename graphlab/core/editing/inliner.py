"""Copying a function's body to the place of a node that runs it.

A site is first opened, which makes the nodes that its consumers read and wait for, and later
filled with the body. A call inside that body is opened instead of copied. So calls of any depth
take one edit, and no new edge names a node that goes.

A call starts after all of its inputs, and its outputs follow all of its side effects. A lowered
branch is spliced in as the runtime would (rule 4 of `core.ordering`), so that the same side
effects run as before.
"""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import CONTROL, NONE, Edges, Ids, Mask, each_row, int32, spans
from graphlab.core.dataflow import Body, first_argument_port
from graphlab.core.editing.absorption import ANCHOR_ADDED
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import NewNode, join
from graphlab.core.graph import MAIN, AttributeChange, Graph, Tensor
from graphlab.core.meaning.dialect import NodeSpec
from graphlab.core.ordering import (
    Needs,
    after_effects,
    needed_arguments,
    order_matters,
    port_sensitive,
)
from graphlab.core.reasons import Reason
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import reach

UNUSED_FUNCTION = Reason("unused_function", "No node that stays calls this function.")
INLINED_COPY = Reason("inlined_copy", "It is a copy of a node of the function that was inlined.")
CALL_BOUNDARY = Reason(
    "call_boundary", "It does for the inlined nodes what entering or leaving the call did."
)

_LONGEST_PREFIX = 1024  # Names that spell out every level would grow with the square of the depth.


def inline(edit: Edit, targets: Mapping[int, int], reason: Reason) -> Edit:
    """Replace nodes by the bodies of functions, and remove the functions left unused."""
    if not targets:
        return edit
    graph, inliner = edit.model.graph, _Inliner(edit, targets, reason)
    calls, functions = graph.calls, graph.of_kind(Kind.FUNCTION)
    named: dict[int, list[int]] = defaultdict(list)  # By function: those that it goes on naming.
    remaining = calls[~graph.mask(list(targets))[calls.dst]]
    for scope, function in each_row(graph.scope[remaining.dst], remaining.src):
        named[scope].append(function)
    targets_in = defaultdict(list)
    for node in targets:
        targets_in[int(graph.scope[node])].append(node)

    # Only the bodies that stay are edited: the roots, what was unused before, and what they name.
    heads = functions & (edit.model.entry_points | ~graph.mask(calls.src))
    in_use = _functions_below(graph, heads | graph.mask(calls.src[graph.scope[calls.dst] == MAIN]))
    pending = deque([MAIN, *np.flatnonzero(heads | (functions & ~in_use)).tolist()])
    staying = set(pending)
    while pending:
        scope = pending.popleft()
        for function in named[scope] + inliner.inline(targets_in[scope]):
            if function not in staying:
                staying.add(function)
                pending.append(function)
    inliner.connect()
    kept = graph.mask(list(staying - {MAIN})) | _functions_below(
        graph, graph.mask(inliner.postponed)
    )
    return edit.remove(functions & ~kept, UNUSED_FUNCTION)


def _functions_below(graph: Graph, functions: Mask) -> Mask:
    """Select the functions, and those that their bodies name in turn."""
    nested = graph.calls[graph.scope[graph.calls.dst] != MAIN]
    return reach(functions, graph.scope[nested.dst], nested.src)


class _Place(NamedTuple):
    """Where a body goes."""

    name: str
    scope: int
    device: str


@dataclass
class _Site:
    call: int  # The row that runs the function. If that is in a body, it may have many sites.
    place: _Place
    around: "_Copy"
    cause: int  # The outermost call.
    outputs: list[Tensor | None] = field(default_factory=list)  # Identities that take the results.
    done: int = NONE  # What waiting for the call becomes, if that is needed.


@dataclass
class _Copy:
    """What the rows of a body have become, at one site."""

    outer: "_Copy | None" = None  # Has the values that the body captures.
    gate: int = NONE
    nodes: dict[int, int] = field(default_factory=dict)
    arguments: dict[int, Tensor | None] = field(default_factory=dict)
    sites: dict[int, _Site] = field(default_factory=dict)

    def tensor(self, node: int, port: int) -> Tensor | None:
        """Return what stands for a tensor, or None for an optional one that was left out."""
        if node in self.nodes:
            return Tensor(self.nodes[node], port)
        if node in self.arguments:
            given = self.arguments[node]
            return Tensor(given.node, CONTROL) if given and port == CONTROL else given
        if (site := self.sites.get(node)) is not None:
            return Tensor(site.done, CONTROL) if port == CONTROL else site.outputs[port]
        return Tensor(node, port) if self.outer is None else self.outer.tensor(node, port)


class _Inliner:
    def __init__(self, edit: Edit, targets: Mapping[int, int], reason: Reason) -> None:
        self.edit, self.targets, self.reason = edit, targets, reason
        model = edit.model
        self.graph, self.source = graph, source = model.graph, model.source
        self.bodies, self.preserved = graph.bodies(), model.preserved
        self.awaited = graph.producers(graph.edges.control)
        self.effects = graph.has(Trait.MUST_RUN | Trait.EFFECT) & graph.ops
        self.sensitive, self.runners = port_sensitive(model), graph.has(RUNS_FUNCTIONS)
        self.gating = (
            _gating_edges(graph) if source.has_control_edges else np.zeros(len(graph.edges), bool)
        )
        self.in_place = _Copy()
        self.wires: list[tuple[int, ...]] = []
        self.postponed: list[int] = []  # Functions that a copied call is left to run, this round.

    def inline(self, calls: list[int]) -> list[int]:
        """Replace nodes of one body, and return the functions that the copies name."""
        pending = deque(map(self._open_in_place, calls))
        named: list[int] = []
        while pending:
            pending += self._fill(pending.popleft(), named).sites.values()
        return named

    def connect(self) -> None:
        self.edit.connect(*int32(self.wires).reshape(-1, 5).T)

    def _open_in_place(self, call: int) -> _Site:
        graph, edit = self.graph, self.edit
        place = _Place(graph.name_of(call), int(graph.scope[call]), graph.device[call])
        site = self.in_place.sites[call] = _Site(call, place, self.in_place, call)
        ports = self._ports(call)
        if self._ends_in_one_node(site):
            edit.replace_with([call], self._bundle(ports), self.reason)
            edit.disconnect(graph.edges.into(call))
            site.outputs, site.done = [*ports], call
            return site

        self._add_outputs(site)
        moved = [(old, new) for old, new in zip(ports, site.outputs, strict=True) if new]
        for old, new in moved:
            edit.redirect(old, new)
        if self.source.has_control_edges and (self.awaited[call] or self.preserved[call]):
            site.done = self._add(site, "output_control_node", self.source.make_no_op())
            edit.redirect(Tensor(call, CONTROL), Tensor(site.done, CONTROL))
        if not self.preserved[call]:
            edit.remove([call], self.reason)
        elif site.done != NONE:  # Its name stays, for those who fetch it or must run it.
            fetched = moved if place.scope == MAIN else []
            edit.replace_with([call], self._bundle([old for old, _ in fetched]), self.reason)
            edit.disconnect(graph.edges.into(call))
            self.wires += [(*new, *old, NONE) for old, new in fetched]
            self._wait(call, site.done, site)
        else:
            for old, new in moved:
                edit.move_roots(old, new)
            edit.remove([call], self.reason)
        return site

    def _open_nested(self, call: int, place: _Place, around: _Copy, cause: int) -> _Site:
        site = _Site(call, place, around, cause)
        if not self._ends_in_one_node(site):
            self._add_outputs(site)
            return site
        ports = self._ports(call)
        spec = self._bundle(ports)
        duties = Trait(self._traits_of_copy(call, place.scope)) & (Trait.MUST_RUN | Trait.PINNED)
        site.done = self.edit.add_node(
            place.name,
            spec,
            CALL_BOUNDARY,
            scope=place.scope,
            device=place.device,
            traits=self.source.traits(spec.op) | duties,
        )
        site.outputs = [Tensor(site.done, port) for _, port in ports]
        return site

    def _ends_in_one_node(self, site: _Site) -> bool:
        """Tell whether a node must stay under the call's name, and wait for the whole body."""
        graph, call = self.graph, site.call
        if not self.source.has_control_edges or graph.node_has(call, Trait.LOWERED):
            return False
        is_gated = site.around.gate != NONE or self.gating[graph.edges.into(call)].any()
        has_effects = self.effects[self.bodies[self.targets[call]]].any()
        return bool(
            is_gated
            or has_effects
            or self.effects[call]
            or self.preserved[call]
            or self.awaited[call]
        )

    def _body(self, call: int) -> Body:
        return Body.of(self.graph, self.bodies[self.targets[call]])

    def _ports(self, call: int) -> list[Tensor]:
        return [Tensor(call, port) for port in range(len(self._body(call).results))]

    def _bundle(self, ports: list[Tensor]) -> NodeSpec:
        return self.source.make_identity(self.graph, ports) if ports else self.source.make_no_op()

    def _add_outputs(self, site: _Site) -> None:
        graph = self.graph
        for port, result in enumerate(self._body(site.call).results):
            if graph.inputs(result):
                spec = self.source.make_identity(graph, [Tensor(site.call, port)])
                site.outputs.append(Tensor(self._add(site, f"output/_{port}", spec)))
            else:
                site.outputs.append(None)

    def _fill(self, site: _Site, named: list[int]) -> _Copy:
        """Copy the body and wire it up. The calls in it are left open."""
        graph, body = self.graph, self._body(site.call)
        rows = np.r_[body.inner, self._nested_rows(body.inner)]
        copy = self._enter(site, body)
        self._copy_rows(site, rows, copy)
        copied = int32(list(copy.nodes))

        inputs = _incoming(graph.edges, copied)
        for src, src_port, dst, dst_port in each_row(*inputs.columns):
            if (tensor := copy.tensor(src, src_port)) is not None:
                self.wires.append((*tensor, copy.nodes[dst], dst_port, site.cause))
        self._copy_links(copy, copied, named)
        if copy.gate != NONE:
            # These edges do not pass on that their source has waited for the gate.
            loose = np.isin(inputs.src, body.arguments)
            loose |= inputs.data & (self.runners[inputs.src] | self.runners[inputs.dst])
            for node in np.setdiff1d(copied, inputs.dst[~loose]).tolist():
                self._wait(copy.nodes[node], copy.gate, site)
        self._leave(site, body, copy)
        if graph.node_has(site.call, Trait.LOWERED):
            self._keep_effects_of_other_branches(site, body, copy)
        return copy

    def _enter(self, site: _Site, body: Body) -> _Copy:
        """Bind the arguments, and add a gate that holds the body back as the call's inputs did."""
        graph, around, copy = self.graph, site.around, _Copy(outer=self.in_place)
        rows = graph.edges.into(site.call)
        inputs, first = graph.edges[rows], first_argument_port(graph, site.call)
        awaited = [] if around.gate == NONE else [around.gate]
        given = {}
        for src, src_port, _, port, gates in each_row(*inputs.columns, self.gating[rows]):
            if (tensor := around.tensor(src, src_port)) is None:
                continue
            # The call took a variable's value on entry, and a control edge cannot name a port.
            is_ref = graph.node_has(src, Trait.REF_OUTPUT)
            needs_anchor = self.sensitive[src] and src not in around.sites
            if port != CONTROL and (is_ref or needs_anchor) and (gates or port >= first):
                is_argument = 0 <= port - first < len(body.arguments)
                like = (
                    Tensor(body.arguments[port - first]) if is_argument else Tensor(src, src_port)
                )
                spec = self.source.make_identity(graph, [like])
                node = self._add(
                    site, f"input/_{port}", spec, CALL_BOUNDARY if is_ref else ANCHOR_ADDED
                )
                self.wires.append((*tensor, node, 0, NONE))
                tensor = Tensor(node)
            given[port] = tensor
            if gates:
                awaited.append(tensor.node)
        copy.arguments = {row: given.get(port) for port, row in enumerate(body.arguments, first)}
        if awaited:
            copy.gate = self._add(site, "input_control_node", self.source.make_no_op())
            for node in awaited:
                self._wait(copy.gate, node, site)
        return copy

    def _leave(self, site: _Site, body: Body, copy: _Copy) -> None:
        graph = self.graph
        for result, output in zip(body.results, site.outputs, strict=True):
            for returned in graph.inputs(result)[:1]:
                if output and (tensor := copy.tensor(*returned)):
                    self.wires.append((*tensor, *output, NONE))
        if copy.gate != NONE:
            ends = {site.done, *(output.node for output in site.outputs if output)} - {NONE}
            for node in sorted(ends):
                self._wait(node, copy.gate, site)
        if site.done == NONE:
            return
        awaited = body.inner[self.effects[body.inner]].tolist()
        if graph.node_has(site.call, Trait.LOWERED):
            awaited = [node for node in awaited if graph.node_has(node, Trait.CONTROL_OUTPUT)]
        for node in awaited:
            self._wait(
                site.done, copy.sites[node].done if node in copy.sites else copy.nodes[node], site
            )

    def _keep_effects_of_other_branches(self, site: _Site, body: Body, copy: _Copy) -> None:
        """An input ran, with the side effects before it, even if only another branch needed it."""
        graph, inputs = self.graph, self.graph.inputs(site.call)[1:]
        with_effects = [i for i, tensor in enumerate(inputs) if self._after_effects[tensor.node]]
        if not with_effects:
            return
        taken = self._needs[self.targets[site.call]]
        others = [self._needs[function] for function in graph.callees(site.call).values()]
        ends = {port: output.node for port, output in enumerate(site.outputs) if output}
        if site.done != NONE:
            ends[CONTROL] = site.done
        for port, end in ends.items():
            for position in with_effects:
                is_lost = any((other[port] & ~taken[port]) >> position & 1 for other in others)
                if is_lost and (given := copy.arguments[body.arguments[position]]):
                    self._wait(end, given.node, site)

    @cached_property
    def _after_effects(self) -> Mask:
        return after_effects(self.graph)

    @cached_property
    def _needs(self) -> dict[int, Needs]:
        return needed_arguments(self.graph)

    def _nested_rows(self, nodes: Ids) -> Ids:
        """A body that can capture values belongs to one node, so a copy needs its own."""
        graph, nested = self.graph, []
        while self.source.has_captures and nodes.size:
            named = np.unique(_incoming(graph.calls, nodes).src).tolist()
            functions = int32([row for row in named if graph.node_has(row, Trait.NESTED)])
            nodes = join([self.bodies[function] for function in functions.tolist()])
            nested += [functions, nodes]
        return join(nested)

    def _copy_rows(self, site: _Site, rows: Ids, copy: _Copy) -> None:
        graph, edit = self.graph, self.edit
        is_call = graph.node_has(site.call, Trait.CALL)
        bound = self.source.bind(graph, site.call, rows) if is_call and rows.size else {}
        names = dict(zip(rows.tolist(), graph.names_of(rows), strict=True))
        # A call that takes attributes from this one can only be judged once it has been copied.
        calls = [row for row in names if row in self.targets and graph.node_has(row, Trait.CALL)]
        opened = dict.fromkeys(row for row in calls if row not in bound)
        first = graph.size + len(edit.proposal.added)
        copy.nodes = {
            row: node for node, row in enumerate((r for r in names if r not in opened), first)
        }
        prefix = site.place.name
        if len(prefix) > _LONGEST_PREFIX:
            prefix = f"{graph.name_of(site.cause)}/inlined_{first}"

        def place(row: int) -> _Place:
            scope = copy.nodes.get(int(graph.scope[row]), site.place.scope)
            return _Place(f"{prefix}/{names[row]}", scope, graph.device[row] or site.place.device)

        copies = []
        for row in copy.nodes:
            name, scope, device = place(row)
            change = graph.changes.get(row)
            if row in bound:
                change = (change or AttributeChange({})).then(AttributeChange(bound[row]))
            kind, traits = int(graph.kind[row]), self._traits_of_copy(row, scope)
            origin = int(graph.origin[row])
            copies.append(NewNode(name, graph.op[row], device, scope, kind, traits, origin, change))
        edit.add_rows(copies, INLINED_COPY)
        copy.sites = {row: self._open_nested(row, place(row), copy, site.cause) for row in opened}

    def _traits_of_copy(self, row: int, scope: int) -> int:
        traits = int(self.graph.traits[row]) & ~Trait.CONTROL_OUTPUT.value
        # In the main graph, what runs is up to the fetches.
        return traits & ~Trait.MUST_RUN.value if scope == MAIN else traits

    def _copy_links(self, copy: _Copy, copied: Ids, named: list[int]) -> None:
        graph, proposal = self.graph, self.edit.proposal
        calls, colocations = _incoming(graph.calls, copied), _incoming(graph.colocations, copied)
        for function, caller in each_row(calls.src, calls.dst):
            if function not in copy.nodes:
                (self.postponed if caller in self.targets else named).append(function)
        colocations = colocations[~np.isin(colocations.src, [*copy.arguments, *copy.sites])]
        for links, new in ((calls, proposal.new_calls), (colocations, proposal.new_colocations)):
            src, dst = (
                [copy.nodes.get(node, node) for node in end.tolist()]
                for end in (links.src, links.dst)
            )
            if src:
                new.append(Edges.of(src, NONE, dst, links.dst_port))

    def _add(self, site: _Site, role: str, spec: NodeSpec, reason: Reason = CALL_BOUNDARY) -> int:
        name, scope, device = site.place
        return self.edit.add_node(f"Func/{name}/{role}", spec, reason, scope=scope, device=device)

    def _wait(self, node: int, on: int, site: _Site) -> None:
        self.wires.append((on, CONTROL, node, CONTROL, site.cause))


def _gating_edges(graph: Graph) -> Mask:
    """Select the inputs that a whole body must wait for, once it stands in its caller's place."""
    edges = graph.edges
    holds_back_all: Mask = ~graph.has(Trait.LOWERED)[edges.dst] | (edges.dst_port == 0)
    return edges.control | (holds_back_all & (order_matters(graph) | graph.ref_edges()))


def _incoming(links: Edges, nodes: Ids) -> Edges:
    """Return the links that end at these nodes, in time that does not depend on the others."""
    starts, stops = (links.dst.searchsorted(int32(nodes), side) for side in ("left", "right"))
    return links[spans(starts, stops)]
