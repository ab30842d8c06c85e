"""Passes that remove what no root needs: in the whole graph, or between feeds and fetches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from graphlab import ops
from graphlab.analysis.removal_cost import drives_control
from graphlab.core.columns import Mask, int32, pair_keys
from graphlab.core.editing.cropping import Crops
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.inliner import UNUSED_FUNCTION
from graphlab.core.editing.retyping import stale_nodes
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.problems import Flaw, refuse
from graphlab.core.reasons import Guard, Reason
from graphlab.core.roots import USER, Root
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.core.walks import dependencies, fan_in, on_cycle
from graphlab.rewriting.base import PRESERVED, GuardedPass, Stage, UntilStable
from graphlab.support.errors import PassError, UsageError, listing
from graphlab.support.notes import Note

UNREACHABLE = Reason("unreachable", "No root needs it.")
IS_ROOT = Reason(PRESERVED.name, PRESERVED.sentence)  # Here it is no guard that could be off.
REACHABLE = Reason("reachable", "A root needs it.")
STILL_READ = Reason("still_read", "No root needs it, but a node that was not chosen reads it.")
UNUSED = Reason("unused", "Nothing that stays reads any of its outputs.")
ORPHANED_CONSTANT = Reason("orphaned_constant", "Only nodes that were removed read this constant.")
CROPPED = Reason("cropped", "You feed this tensor, so it became an input of the model.")

_RNN_STATES = "rnn_states"


@dataclass(frozen=True, repr=False)
class PruneUnreachable(GuardedPass):
    """Remove every node and function that no root needs.

    The walk follows data edges, control edges, calls and Send/Recv pairs. It does not stop at
    feeds, because one signature may compute what another feeds.
    """

    reasons = (UNREACHABLE, UNUSED_FUNCTION, IS_ROOT, REACHABLE, STILL_READ)
    tolerated_flaws = frozenset({Flaw.MISSING_INPUT, Flaw.CYCLE})

    def propose(self, model: Model) -> Edit:
        graph, chosen = model.graph, self.chosen_nodes(model)
        needed = fan_in(graph, model.entry_points)
        missing = [p for p in model.flaws if p.flaw is Flaw.MISSING_INPUT and needed[p.node]]
        refuse(graph, missing, self.name)

        edit, stays = Edit(model), needed
        if self.only is not None:
            with_function = graph.inside(chosen & graph.of_kind(Kind.FUNCTION))
            stays = fan_in(graph, needed | (graph.alive & ~chosen & ~with_function))
            edit.keep(chosen & stays & ~needed, STILL_READ)
        considered = chosen & needed & graph.of_kind(Kind.OP, Kind.WEIGHT)
        preserved = model.preserved
        edit.keep(considered & preserved, IS_ROOT).keep(considered & ~preserved, REACHABLE)
        return remove_with_functions(edit, graph.alive & ~stays, UNREACHABLE)


def remove_with_functions(edit: Edit, nodes: Mask, reason: Reason) -> Edit:
    """Remove nodes. A function among them takes its body along, under a reason of its own."""
    graph = edit.model.graph
    functions = nodes & graph.of_kind(Kind.FUNCTION)
    if (initializers := nodes & graph.has(Trait.INITIALIZER)).any():
        edges = graph.edges
        of_tables_in_use = initializers[edges.dst] & (edges.dst_port == 0) & ~nodes[edges.src]
        if names := [repr(name) for name in graph.names_of(edges.dst[of_tables_in_use])]:
            text = (
                "Removed {names}, which filled a lookup table that is still in use. "
                "Name it with {option:fetch} to keep it."
            )
            edit.note(Note("table_unfilled", text, names=listing(names)))
    return edit.remove(functions, UNUSED_FUNCTION).remove(nodes & ~graph.inside(functions), reason)


def _is_named(root: Root) -> bool:
    return root.role == "feed" and root.source in (USER, _RNN_STATES)


def _named_feeds(model: Model) -> list[Tensor]:
    return sorted({Tensor(root.id, root.port) for root in model.root_rows if _is_named(root)})


def _still_computed(model: Model) -> Mask:
    graph, edges, roots = model.graph, model.graph.edges, model.root_table
    nodes, ports = int32(_named_feeds(model)).reshape(-1, 2).T
    fed = pair_keys(nodes, ports)
    needs_node = ~np.isin(pair_keys(edges.src, edges.src_port), fed)
    fetched = graph.mask(roots["id"][~np.isin(pair_keys(roots["id"], roots["port"]), fed)])
    if model.source.crops_single_outputs:
        needs_node[:] = fetched[:] = False
    needs_node |= graph.ref_edges() & graph.has(Trait.TAKES_REF)[edges.dst]
    return graph.mask(nodes) & (graph.producers(needs_node) | drives_control(graph) | fetched)


def _on_cycle(graph: Graph) -> Mask:
    return on_cycle(graph.size, graph.edges.src, graph.edges.dst)


UNRESOLVED = Guard(
    "unresolved_outputs",
    "Its op is unknown, so it may have outputs that matter.",
    lambda model: model.graph.has(Trait.UNKNOWN),
)
BACK_EDGE = Guard("back_edge", "Its output becomes an RNN's state on the next call.")
DEAD_CYCLE = Guard(
    "dead_cycle",
    "It is on a cycle that reads itself; prune_unreachable removes those.",
    lambda model: _on_cycle(model.graph) & ~fan_in(model.graph, model.entry_points),
    required=True,
)
STILL_COMPUTED = Guard(
    "still_computed",
    "You feed it, but something awaits it, writes through it or reads another of its outputs.",
    _still_computed,
    required=True,
)


class _State(NamedTuple):
    array: Tensor
    back_edge: Tensor
    discardable: bool


@dataclass(frozen=True, repr=False)
class RemoveUnusedOps(GuardedPass):
    """TOCO's rule, to a fixed point: remove each op whose outputs nothing reads.

    The graph is first cropped at the feeds that you named. Once you have named any, the file's
    other inputs go too if nothing reads them.
    """

    rnn_states: Sequence[Any] = ()
    """Pairs `(state, back_edge_source)` of tensors. A third item, True, marks one discardable."""

    reasons = (UNUSED, ORPHANED_CONSTANT, CROPPED, UNUSED_FUNCTION)
    guards = (PRESERVED, UNRESOLVED, BACK_EDGE, DEAD_CYCLE, STILL_COMPUTED)
    tolerated_flaws = frozenset({Flaw.CYCLE})

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("rnn_states", isinstance(self.rnn_states, list | tuple), "a list of pairs")
        states = tuple(map(_as_entry, self.rnn_states))
        shapes = {tuple(map(type, state)) for state in states}
        self._require(
            "rnn_states",
            shapes <= {(str, str), (str, str, bool)},
            "(state, back_edge_source) pairs",
        )
        object.__setattr__(self, "rnn_states", states)

    def step_stages(self) -> Iterator[Stage]:
        states: list[_State] = []
        yield lambda model: self._declare_states(model, states)
        yield UntilStable(lambda model: self._crop_or_remove(model, states))
        yield lambda model: self._keep_back_edges(model, states)

    def _declare_states(self, model: Model, states: list[_State]) -> Edit:
        """Resolve the states. Each becomes a feed: the runtime, not the graph, holds its value."""
        graph, source, edit = model.graph, model.source, Edit(model)
        can_be_state = source.dialect.select(graph, ops.Fill)
        can_be_state |= graph.has(Trait.IDENTITY | Trait.PLACEHOLDER)
        for array, back_edge, *discardable in self.rnn_states:
            state = _State(
                source.find_tensor(graph, array),
                source.find_tensor(graph, back_edge),
                any(discardable),
            )
            if not can_be_state[state.array.node]:
                raise PassError(
                    f"The state {array!r} comes from a {graph.op[state.array.node]}. Only a Fill "
                    "or an Identity that initializes a state can be replaced by an input."
                )
            states.append(state)
            name = source.tensor_name(graph, state.array)
            edit.add_root(Root(name, "feed", _RNN_STATES, *state.array, fed=True))
        return edit

    def _crop_or_remove(self, model: Model, states: list[_State]) -> Edit:
        edit = Edit(model)
        return edit if self._crop(edit) else self._remove(edit, states)

    def _crop(self, edit: Edit) -> bool:
        model, feeds = edit.model, _named_feeds(edit.model)
        candidates = model.graph.mask([feed.node for feed in feeds])
        if not (feeds and (candidates := candidates & ~_is_input(model.graph)).any()):
            return False
        untyped = [feed.node for feed in feeds if _is_untyped(model, feed)]
        verdicts = {
            UNRESOLVED: model.graph.mask(untyped),
            **self.judge_guards(model, STILL_COMPUTED),
        }
        going = self.screen_candidates(edit, candidates, verdicts)
        for node, tensors in groupby(feeds, lambda feed: feed.node):
            if going[node]:
                if not isinstance(model.source, Crops):
                    raise UsageError(f"A {model.source.container} cannot start at an inner tensor.")
                model.source.crop(edit, list(tensors), CROPPED, partial(_type_at_cut, model))
        return bool(going.any())

    def _remove(self, edit: Edit, states: list[_State]) -> Edit:
        model = edit.model
        graph, roots = model.graph, int32([root.id for root in model.root_rows])
        is_optional = _optional_feeds(model, states)
        rooted = model.with_pinned(graph.mask(roots[~is_optional]))
        needed, needer = dependencies(graph)
        is_read = graph.mask(needed)
        holds = {
            PRESERVED: rooted,
            **self.judge_guards(model, UNRESOLVED),
            BACK_EDGE: graph.mask([s.back_edge.node for s in states if _is_live(model, s)])
            & graph.alive,
            DEAD_CYCLE: _on_cycle(graph),
        }
        chosen = self.chosen_nodes(model)
        constants = graph.has(Trait.CONSTANT)
        orphanable = constants & graph.producers(chosen[graph.edges.dst])
        chosen = chosen | orphanable | graph.inside(chosen & graph.of_kind(Kind.FUNCTION))
        held = [mask for guard, mask in holds.items() if self.is_guard_on(guard)]
        stays = fan_in(graph, np.logical_or.reduce([*held, graph.alive & ~chosen]))

        if holds[DEAD_CYCLE].any():
            holds[DEAD_CYCLE] &= ~fan_in(graph, rooted)
        unread = stays & ~graph.mask(needed[stays[needer]])
        self.screen_candidates(edit, graph.ops & (unread | holds[DEAD_CYCLE]), holds)

        going = graph.alive & ~stays
        going |= graph.inside(going & graph.of_kind(Kind.FUNCTION))
        orphans = going & constants & is_read & ~graph.inside(going & graph.of_kind(Kind.FUNCTION))
        edit.drop_roots(is_optional & going[roots]).remove(orphans, ORPHANED_CONSTANT)
        return remove_with_functions(edit, going & ~orphans, UNUSED)

    def _keep_back_edges(self, model: Model, states: list[_State]) -> Edit:
        """Make roots of the back edges that stay, so that later passes leave them too."""
        edit = Edit(model)
        for state in states:
            if model.graph.alive[state.back_edge.node] and _is_live(model, state):
                name = model.source.tensor_name(model.graph, state.back_edge)
                edit.add_root(Root(name, "fetch", _RNN_STATES, *state.back_edge))
        return edit


def _as_entry(state: Any) -> tuple[Any, ...]:
    """Also take a state under the field names of TOCO's model flags."""
    if isinstance(state, Mapping):
        names = (state.get("state_array"), state.get("back_edge_source_array"))
        return (*names, state.get("discardable", False))
    return tuple(state) if isinstance(state, list | tuple) else (state,)


def _is_input(graph: Graph) -> Mask:
    """Select the model's inputs, and the nodes that only bundle several of them."""
    inputs = graph.has(Trait.PLACEHOLDER) | graph.of_kind(Kind.INPUT)
    bundles = graph.has(Trait.IDENTITY_N) & ~graph.consumers(~inputs[graph.edges.src])
    return inputs | bundles


def _is_untyped(model: Model, tensor: Tensor) -> bool:
    is_unknown = model.graph.node_has(tensor.node, Trait.UNKNOWN)
    return is_unknown and model.source.output_type(model.graph, tensor).dtype is None


def _state_roots(model: Model, state: _State) -> Mask:
    """Select a state's rows of the root table, which follow it when cropping moves it."""
    name = model.source.tensor_name(model.graph, state.array)
    return np.asarray(
        (model.root_table["source"] == _RNN_STATES) & (model.root_table["name"] == name)
    )


def _is_live(model: Model, state: _State) -> bool:
    arrays = model.root_table["id"][_state_roots(model, state)]
    return not state.discardable or bool(np.isin(model.graph.edges.src, arrays).any())


def _optional_feeds(model: Model, states: list[_State]) -> Mask:
    """Select the rows of the root table that do not keep their node alive."""
    roots = model.root_rows
    any_named = any(root.role == "feed" and root.source == USER for root in roots)
    optional: Mask = np.array(
        [any_named and root.role == "feed" and not _is_named(root) for root in roots], bool
    )
    for state in states:
        optional |= _state_roots(model, state) & state.discardable
    return optional


def _type_at_cut(model: Model, tensor: Tensor) -> TensorType:
    """A new input's sizes count as proved from then on, so a stale annotation must not give them.

    Inference may start a runtime, so it is only asked where the file does not give the rank.
    """
    stated = model.types.stated(tensor)
    if stated.shape is None:
        return stated.completed_by(model.types.expected().of(tensor))
    if stale_nodes(model)[tensor.node]:
        return stated.with_shape(model.types.proved.of(tensor).shape)
    return stated
