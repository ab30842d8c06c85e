"""Looking where the edit was, since an output may not show what went wrong there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from graphlab.backends.running.base import Call, Inlet, Runtime, Sightings, Value
from graphlab.backends.running.child import RunError
from graphlab.core.columns import Mask, pair_keys
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.walks import fan_in, reach
from graphlab.rewriting.external import ExternalPass
from graphlab.support.errors import GraphlabError
from graphlab.verification import ordering, rounding
from graphlab.verification.alone import Workbench
from graphlab.verification.branches import decided_predicates
from graphlab.verification.changes import Changes
from graphlab.verification.comparison import Gap, compare, says_nothing, worst
from graphlab.verification.numbering import self_evident
from graphlab.workloads.inputs import Inputs

REPEATS = 5  # A random output, such as a sampled class, can come out the same by chance.
_INEXACT_FACTOR = 10  # Inner values have no activation yet to damp what a fusion rounds.
_VALUES_MATCHED = 64  # Of those that a loop gave one inlet.


@dataclass
class Findings:
    """Counts are of the changed nodes that the compared fetches depend on."""

    changes: int = 0
    ran: int = 0
    ran_alone: int = 0
    doubts: list[tuple[str, str]] = field(default_factory=list)  # A name, and a sentence about it.
    inner: str | None = None  # The first tensor that differs.
    race: ordering.Race | None = None


class Inspection:
    def __init__(
        self,
        runtime: Runtime,
        inputs: Inputs,
        changes: Changes,
        calls: tuple[Sequence[Call], Sequence[Call]],
        compared: set[str],
        tolerance: float,
    ) -> None:
        """`calls` are those of the earlier and the later model, and `compared` their fetches."""
        self._runtime, self._inputs, self._changes = runtime, inputs, changes
        self._before, self._after = changes.before, changes.step.model
        self._calls, self._compared = calls, compared
        self._is_external = isinstance(changes.step.pass_, ExternalPass)
        self._may_round = rounding.may_round(changes.step)
        self._tolerance = tolerance * _INEXACT_FACTOR if self._may_round else tolerance

    def findings(self) -> Findings:
        changes = self._changes
        needed = self._needed(self._after, self._calls[1])
        changed = changes.nodes & needed
        inlets = [inlet for inlet in changes.inlets if needed[inlet.node]]
        evident = self_evident(changes, inlets) if inlets else set()
        inlets = [inlet for inlet in inlets if inlet not in evident]

        seen = self._watch(self._after, changed & self._conditional, inlets)
        ran = changed & (~self._conditional | seen.ran)
        ran[[inlet.node for inlet in inlets if self._is_idle_side(inlet, seen)]] = False
        gaps = self._gaps(inlets, seen)
        unseen = [inlet for inlet in inlets if inlet not in gaps]
        bench = Workbench(self._runtime, self._inputs, changes, self._calls, self._tolerance)
        alone = bench.compare(unseen) if unseen else {}

        found = Findings(int(changed.sum()), int(ran.sum()))
        tried = [inlet for inlet, result in alone.items() if isinstance(result, Gap)]
        found.ran_alone = int((self._behind(tried) & changed & ~ran).sum())
        self._note_differences(found, gaps | alone, alone, ran)
        self._note_decided_branches(found, needed)
        self._note_state(found, needed, changed & ~ran)
        return found

    def _note_differences(
        self,
        found: Findings,
        results: dict[Inlet, Gap | str],
        alone: dict[Inlet, Gap | str],
        ran: Mask,
    ) -> None:
        unreached = []
        for inlet, result in sorted(results.items()):
            name, reader = self._name(inlet), self._after.graph.label(inlet.node)
            if isinstance(result, str):
                if not ran[inlet.node]:
                    why = f"No input reaches the change before {reader!r}, and it cannot run alone"
                    unreached.append((name, f"{why}: {result}"))
            # Another optimizer may keep a node's name while it changes the layout around it.
            elif result.complaint and not (self._is_external and result.is_of_kind):
                where = "Run alone on made-up values" if inlet in alone else "Inside the model"
                text = f"{where}, what {reader!r} reads in place of {name!r} {result.complaint}"
                found.doubts.append((name, text))
                found.inner = found.inner or name
        found.doubts += unreached

    def _note_decided_branches(self, found: Findings, needed: Mask) -> None:
        """If the inputs took both sides, the results have already put the decision to the test."""
        if self._is_external:  # It may have renamed the node, or lowered it.
            return
        graph = self._before.graph
        predicates = decided_predicates(self._changes, self._needed_before, needed)
        switches = graph.mask([inlet.node for inlet in predicates]) & graph.has(Trait.SWITCH)
        seen = self._watch(self._before, switches, predicates)
        for inlet in predicates:
            sides = {str(value) for values in seen.values for value in values.get(inlet, [])}
            if len(sides) == 1 and (seen.ran[inlet.node] or not switches[inlet.node]):
                name = graph.label(inlet.node)
                text = f"The step dropped a side of {name!r} that no input took, but one might"
                found.doubts.append((name, text))

    def _note_state(self, found: Findings, needed: Mask, unreached: Mask) -> None:
        changes, old, new = self._changes, self._before.graph, self._after.graph
        writes = ordering.writers(new) | new.mask(np.flatnonzero(ordering.writers(old)))
        for node in np.flatnonzero(unreached & changes.rebuilt & writes)[:1]:
            name = new.label(node)
            text = f"No input reaches the changed write {name!r}, and it cannot run alone"
            found.doubts.append((name, text))
        if not self._before.source.has_control_edges:
            return
        needed_before = self._needed_before
        for node in ordering.lost_writes(changes, needed_before, needed)[:1]:
            name = old.label(node)
            found.doubts.append((name, f"The fetches no longer cause the write {name!r}"))
        found.race = next(ordering.lost_orders(changes, needed_before, needed), None)
        if found.race is not None:
            first, second = map(new.label, found.race)
            text = f"{second!r} no longer waits for {first!r}, though they use the same state"
            found.doubts.append((second, text))

    def _needed(self, model: Model, calls: Sequence[Call]) -> Mask:
        """Select what the compared fetches depend on, short of the tensors that are fed."""
        graph, edges, roots = model.graph, model.graph.edges, model.root_table
        by_feeds: dict[frozenset[str], set[str]] = {}
        for call in calls:
            if not call.reads_state:
                by_feeds.setdefault(frozenset(call.feeds), set()).update(call.fetches)
        needed = graph.mask([])
        for feeds, fetches in by_feeds.items():
            fed = np.array([model.source.find_tensor(graph, n) for n in feeds]).reshape(-1, 2)
            live = edges[~np.isin(pair_keys(edges.src, edges.src_port), pair_keys(*fed.T))]
            wanted = roots["name"].isin((fetches & self._compared) - feeds)
            needed |= fan_in(graph, graph.mask(roots["id"][wanted]), live)
        return needed

    @cached_property
    def _needed_before(self) -> Mask:
        return self._needed(self._before, self._calls[0])

    @cached_property
    def _conditional(self) -> Mask:
        """The later model's nodes that need not run when something depends on them."""
        graph = self._after.graph
        after_switch = reach(graph.has(Trait.SWITCH), graph.edges.src, graph.edges.dst)
        return np.asarray(after_switch | (graph.scope != MAIN))

    def _is_idle_side(self, inlet: Inlet, seen: Sightings) -> bool:
        """A Merge runs even if nothing arrives at the inlet that changed."""
        graph = self._after.graph
        if not graph.node_has(inlet.node, Trait.MERGE):
            return False
        unwatched = Trait.ENTER | Trait.NEXT_ITERATION | Trait.REF_OUTPUT
        is_seen = any(inlet in values for values in seen.values)
        return not (is_seen or graph.node_has(inlet.source(graph).node, unwatched))

    def _behind(self, inlets: Sequence[Inlet]) -> Mask:
        """Select the inlets' nodes, and the rebuilt nodes that lead to them."""
        graph = self._after.graph
        edges = graph.edges[self._changes.rebuilt[graph.edges.src]]
        return reach(graph.mask([inlet.node for inlet in inlets]), edges.dst, edges.src)

    def _watch(
        self, model: Model, nodes: Mask | None, inlets: Sequence[Inlet], *, nudges: bool = False
    ) -> Sightings:
        calls = self._calls[1] if model is self._after else self._calls[0]
        calls = rounding.nudged(calls) if nudges else calls
        nodes = model.graph.mask([]) if nodes is None else nodes
        nothing = Sightings(model.graph.mask([]), [{} for _ in calls])
        try:
            return (
                self._runtime.watch(model, calls, nodes, inlets)
                if nodes.any() or inlets
                else nothing
            )
        except (RunError, GraphlabError):  # What was not seen is then tried alone.
            return nothing

    def _gaps(self, inlets: Sequence[Inlet], seen: Sightings) -> dict[Inlet, Gap]:
        """Compare the inlets at which both models showed values, and the earlier no random ones."""
        inlets = [inlet for inlet in inlets if any(inlet in values for values in seen.values)]
        expected = self._watch(self._before, None, inlets)
        gaps = self._between(inlets, expected, seen)
        suspects = [inlet for inlet, gap in gaps.items() if gap.complaint]
        for _ in range(REPEATS if self._before.graph.has(Trait.STATEFUL).any() else 0):
            again = self._between(suspects, expected, self._watch(self._before, None, suspects))
            for inlet, gap in again.items():
                if gap.complaint:
                    suspects.remove(inlet)
                    del gaps[inlet]
        if self._may_round:
            nudged = self._watch(self._before, None, suspects, nudges=True)
            for inlet, own in self._between(suspects, expected, nudged).items():
                if rounding.is_explained(gaps[inlet], own):
                    gaps[inlet] = Gap(gaps[inlet].error)
        return gaps

    def _between(
        self, inlets: Sequence[Inlet], expected: Sightings, actual: Sightings
    ) -> dict[Inlet, Gap]:
        gaps: dict[Inlet, Gap] = {}
        for old, new in zip(expected.values, actual.values, strict=True):
            for inlet in inlets:
                if inlet in new and not all(map(says_nothing, old.get(inlet, []))):
                    gap = _compare_sets(old[inlet], new[inlet], self._tolerance)
                    gaps[inlet] = worst([gap, gaps.get(inlet, gap)])
        return gaps

    def _name(self, inlet: Inlet) -> str:
        graph = self._before.graph
        tensor = inlet.source(graph)
        if graph.scope[tensor.node] == MAIN:
            return self._before.source.tensor_name(graph, tensor)
        return graph.label(tensor.node)


def _compare_sets(expected: list[Value], actual: list[Value], tolerance: float) -> Gap:
    """A body's values come in no set order, and a step may merge or drop some of its calls."""

    def first_stray(values: list[Value], others: list[Value]) -> int | None:
        for index, value in enumerate(values[:_VALUES_MATCHED]):
            nearest_first = others[index:] + others[:index]
            if all(compare(other, value, tolerance).complaint for other in nearest_first):
                return index
        return None

    if len(expected) == len(actual) == 1:
        return compare(expected[0], actual[0], tolerance)
    new = first_stray(actual, expected)
    old = None if new is None else first_stray(expected, actual)
    return (
        Gap(None) if new is None or old is None else compare(expected[old], actual[new], tolerance)
    )
