"""Looking where the change is, since an output may not show what went wrong there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphlab.backends.running.base import Call, Inlet, Observations, Value
from graphlab.backends.running.samples import is_empty, tells_something
from graphlab.core.columns import NONE, Mask, pair_keys
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.reasons import Action
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array
from graphlab.core.walks import fan_in, fan_out, reach
from graphlab.support.notes import Note
from graphlab.verification import ordering
from graphlab.verification.change import Change, Crossing
from graphlab.verification.comparison import Gap, Tolerance, compare, is_flat, worst
from graphlab.verification.experiment import Experiment, has_state
from graphlab.verification.pieces import PieceTrials
from graphlab.verification.sides import Side
from graphlab.workloads.critical_values import follows_from_inputs

REPEATS = 5  # A random output, such as a sampled class, can come out the same by chance.
NUDGES = 4  # So can a nudged one.
_INNER_FACTOR = 10  # There are thousands of inner values, and no activation has damped them yet.
_VALUES_MATCHED = 64  # Of those that a loop gave one inlet.

_DOUBTS = {
    "inner_difference": "Inside the model, what {reader!r} reads in place of {name!r} {why}",
    "piece_difference": "Run alone on made-up values, what stands in place of {name!r} {why}",
    "unreached": "No input reaches the change before {reader!r}, and it cannot run alone: {why}",
    "unreached_body": "No input reaches the new node {name!r}",
    "flat_output": "{name!r} is the same number on every input, so its change shows nowhere",
    "partly_nan": "Some elements of {name!r} are NaN on every input, so a change may hide there",
    "dropped_branch": "The change dropped a side of {name!r} that no input took, but one might",
    "unreached_write": "No input reaches the changed write {name!r}, and it cannot run alone",
    "lost_write": "The fetches no longer cause the write {name!r}",
    "lost_order": "{name!r} no longer waits for {first!r}, though they use the same state",
}


class Doubt(NamedTuple):
    name: str
    note: Note


@dataclass
class Findings:
    """Counts are of the changed nodes that the compared fetches depend on."""

    changes: int = 0
    ran: int = 0
    ran_alone: int = 0
    doubts: list[Doubt] = field(default_factory=list)
    inner: str | None = None  # The first tensor that differs.
    culprit: str | None = None  # The changed weight or node just before it.
    race: ordering.Race | None = None


class Inspection:
    """Each crossing is settled by the graph, else by watching it, else by running its piece."""

    def __init__(
        self,
        change: Change,
        experiment: Experiment,
        tolerance: float,
        epsilons: Array,
        batch_size: int,
    ) -> None:
        self._change, self._experiment, self._batch_size = change, experiment, batch_size
        self._tolerance = Tolerance(tolerance * _INNER_FACTOR, quantile=0.75)
        self._epsilons = epsilons
        self._old, self._new = change.before.graph, change.after.graph
        self._calls, self._later_calls = experiment.calls, experiment.later_calls()
        self._needed_before = self._needed(experiment.earlier, self._calls)
        self._needed_after = self._needed(experiment.later, self._later_calls)
        self._changed = change.nodes & self._needed_after
        self._crossings = change.unproven(
            [each for each in change.crossings if self._needed_after[_inlets(each)[1].node]]
        )

    def first_difference(self) -> Findings:
        """Only say where it begins, for outputs that are known to differ."""
        found = Findings()
        self._note_differences(found, dict(self._watched.gaps), {})
        return found

    def magnified(self) -> Mask:
        """Select the earlier nodes in which rounding may have grown to any size."""
        return self._watched.magnified

    def origin_of_output(self, name: str) -> str | None:
        """Name the change that an output comes straight from, if there is one."""
        crossing = self._output(name)
        if crossing is None or not self._change.unproven([crossing]):
            return None
        return self._change.origin_of(crossing)

    def findings(self) -> Findings:
        seen, gaps, flat, _ = self._watched
        ran = self._changed & (~self._conditional | seen.ran)
        ran[[_inlets(c)[1].node for c in self._crossings if self._is_idle_side(c, seen)]] = False
        unseen = [crossing for crossing in self._crossings if crossing not in gaps]
        flat_outputs = self._flat_outputs()
        alone: dict[Crossing, Gap | str] = {}
        if unseen or flat or flat_outputs or not self._change.is_routine:
            tolerance = self._tolerance._replace(epsilon=self._epsilons.max())
            pieces = PieceTrials(self._change, self._experiment, tolerance, self._batch_size)
            alone = pieces.unseen(
                sorted(unseen, key=lambda c: ran[_inlets(c)[1].node])
            ) | pieces.masked([*flat_outputs, *flat])
            if not self._change.is_routine:
                agreeing = [each for each, gap in gaps.items() if not gap.complaint]
                alone |= pieces.limited([c for c in (*self._anew, *agreeing) if c not in alone])

        found = Findings(int(self._changed.sum()), int(ran.sum()))
        tried = [crossing for crossing in unseen if isinstance(alone[crossing], Gap)]
        found.ran_alone = int((self._behind(tried) & self._changed & ~ran).sum())
        self._note_differences(found, gaps, alone)
        for crossing in unseen:
            if isinstance(why := alone[crossing], str) and not ran[_inlets(crossing)[1].node]:
                found.doubts.append(self._doubt_at("unreached", crossing, why))
        for crossing, name in flat_outputs.items():
            if not isinstance(gap := alone.get(crossing), Gap) or gap.is_flat:
                found.doubts.append(_doubt("flat_output", name))
        found.doubts += self._partly_nan_outputs()
        found.doubts += self._unreached_bodies(ran)
        found.doubts += self._dropped_branches()
        self._note_state(found, self._changed & ~ran)
        return found

    def _note_differences(
        self, found: Findings, gaps: dict[Crossing, Gap], alone: dict[Crossing, Gap | str]
    ) -> None:
        for code, outcomes in (("inner_difference", gaps), ("piece_difference", alone)):
            for crossing, gap in outcomes.items():
                # Another optimizer may keep a node's name while it changes the layout around it.
                if not isinstance(gap, Gap) or (gap.is_of_kind and self._change.is_by_another_tool):
                    continue
                if gap.complaint:
                    found.doubts.append(self._doubt_at(code, crossing, gap.complaint))
                    if found.inner is None:
                        found.inner = found.doubts[-1].name
                        found.culprit = self._change.origin_of(crossing)

    @cached_property
    def _watched(self) -> "_Watched":
        """Compare the crossings at which both models showed values."""
        earlier, later = self._experiment.earlier, self._experiment.later
        inlets = [_inlets(each)[1] for each in self._crossings]
        seen = later.watch(self._later_calls, inlets, self._changed & self._conditional)
        shown = {inlet for values in seen.values for inlet in values}
        crossings = [each for each in self._crossings if each.new_inlet in shown]

        def watch_earlier(side: Side, calls: Sequence[Call], some: Sequence[Crossing]) -> _Values:
            return _by_crossing(side.watch(calls, [_inlets(each)[0] for each in some]), some, 0)

        expected = watch_earlier(earlier, self._calls, crossings)
        actual = _by_crossing(seen, crossings, 1)
        gaps = {
            crossing: gap
            for crossing in crossings
            if (gap := self._compare(crossing, expected[crossing], actual[crossing])) is not None
        }
        gaps |= {each: worst([gap, self._compare_weights(each)]) for each, gap in gaps.items()}
        # A fault starts abruptly, but layer by layer a deep model can magnify rounding to any size.
        old = self._old
        off = old.mask([each.old.node for each, gap in gaps.items() if gap.may_be_rounding])
        magnified = fan_out(old, old.consumers(off[old.edges.src]))
        for each, gap in gaps.items():
            if gap.complaint and not gap.may_be_rounding and magnified[each.old.node]:
                gaps[each] = self._compare(each, expected[each], actual[each], magnified) or gap
        nudged: list[_Values] = []
        for seed in range(NUDGES):
            if not (close := [each for each, gap in gaps.items() if gap.may_be_rounding]):
                break
            epsilon = max(self._epsilons[each.old.node] for each in close)
            nudged.append(watch_earlier(*earlier.nudged(self._calls, epsilon, seed), close))
            for each in close:
                moved = [values[each] for values in nudged]
                gap = self._compare(each, expected[each], actual[each], magnified, moved)
                gaps[each] = gap or gaps[each]
            if any(gap.complaint and not gap.may_be_rounding for gap in gaps.values()):
                break  # The verdict is settled.
        # What the earlier model itself does not repeat is no evidence, and is tried alone.
        for _ in range(REPEATS if has_state(earlier.model) else 0):
            suspects = [each for each, gap in gaps.items() if gap.complaint]
            for each, again in watch_earlier(earlier, self._calls, suspects).items():
                if (own := self._compare(each, expected[each], again, magnified)) and own.complaint:
                    del gaps[each]
        flat = [
            each
            for each, gap in gaps.items()
            if not gap.complaint
            and self._varies[each.old.node]
            and is_flat([value for values in expected[each] for value in values])
        ]
        return _Watched(seen, gaps, flat, magnified)

    def _compare_weights(self, crossing: Crossing) -> Gap:
        """A large value is watched in sums, in which one element of a table is lost."""
        sides = (self._change.before, crossing.old.node), (self._change.after, crossing.new.node)
        if not all(model.graph.node_has(node, Trait.CONSTANT) for model, node in sides):
            return Gap(None)
        old, new = (model.source.constant(model.graph, node) for model, node in sides)
        if old is None or new is None:
            return Gap(None)
        tolerance = self._tolerance._replace(epsilon=self._epsilons[crossing.old.node])
        return compare(old, new, tolerance)._replace(may_be_rounding=False)

    def _compare(
        self,
        crossing: Crossing,
        expected: list[list[Value]],
        actual: list[list[Value]],
        magnified: Mask | None = None,
        nudged: Sequence[list[list[Value]]] = (),
    ) -> Gap | None:
        """Each list has the values of each call. Returns None if no call had any that tell."""
        node = crossing.old.node
        tolerance = self._tolerance._replace(
            epsilon=self._epsilons[node], is_magnified=magnified is not None and magnified[node]
        )
        gaps = [
            _compare_sets(old, new, tolerance, moved)
            for old, new, *moved in zip(expected, actual, *nudged, strict=True)
            if new and any(is_empty(value) or tells_something(value) for value in old)
        ]
        return worst(gaps) if gaps else None

    def _flat_outputs(self) -> dict[Crossing, str]:
        """Return the outputs that are computed anew, and were the same number on all inputs."""
        if is_flat([value for call in self._calls for value in call.feeds.values()]):
            return {}  # The user asked for just that.
        flat = {name for name, seen in self._results.items() if is_flat(seen)}
        return {each: name for each, name in self._anew.items() if name in flat} if flat else {}

    def _partly_nan_outputs(self) -> Iterator[Doubt]:
        """The user's own values are taken as they are."""
        for name, seen in () if self._experiment.inputs.given else self._results.items():
            if _has_lasting_nan(seen) and (output := self._output(name)):
                starts = [each.old.node for each in (*self._crossings, *self._anew)]
                if fan_out(self._old, self._old.mask(starts))[output.old.node]:
                    yield _doubt("partly_nan", name)

    @cached_property
    def _results(self) -> dict[str, list[Value]]:
        values: dict[str, list[Value]] = {}
        for call, name in self._experiment.slots:
            values.setdefault(name, []).append(self._experiment.expected[call][name])
        return values

    @cached_property
    def _anew(self) -> dict[Crossing, str]:
        """The outputs that follow from an input, and come straight from a change."""
        found = {
            crossing: name
            for name in self._results
            if (crossing := self._output(name)) and self._varies[crossing.old.node]
        }
        return {crossing: found[crossing] for crossing in self._change.unproven(list(found))}

    def _output(self, name: str) -> Crossing | None:
        """Return the tensors that an output of the main graph is, in the two models."""
        tensors = []
        for graph, ends in zip((self._old, self._new), self._fetches, strict=True):
            if (end := ends.get(name)) is None or graph.kind[end.node] == Kind.FUNCTION:
                return None
            tensors.append(
                graph.inputs(end.node)[0] if graph.kind[end.node] == Kind.RESULT else end
            )
        return Crossing(tensors[0], tensors[1])

    @cached_property
    def _fetches(self) -> list[dict[str, Tensor]]:
        models = self._change.before, self._experiment.later.renamed
        return [model.tensors_in("fetch") for model in models]

    def _unreached_bodies(self, ran: Mask) -> Iterator[Doubt]:
        """A body or result that another tool wrote anew has no boundary of its own to compare."""
        if self._change.is_by_another_tool:
            graph, rebuilt = self._new, self._change.rebuilt
            is_new = self._change.difference.added & graph.of_kind(Kind.FUNCTION)
            results = rebuilt & graph.of_kind(Kind.RESULT) & (graph.scope != MAIN)
            edges = graph.edges[rebuilt[graph.edges.src]]
            unbounded = graph.inside(is_new) | reach(results, edges.dst, edges.src)
            # Those that a pass made are for a size of 0, which is tried wherever it is allowed.
            unbounded &= ~graph.inside(is_new & (graph.origin == NONE))
            unreached = unbounded & self._changed & ~ran & graph.ops
            for node in np.flatnonzero(unreached)[:1].tolist():
                yield _doubt("unreached_body", self._new.label(node))

    def _dropped_branches(self) -> Iterator[Doubt]:
        """If the inputs took both sides, the results have already put the decision to the test."""
        change, old, new = self._change, self._old, self._new
        chooses = Trait.BRANCH | Trait.SWITCH
        merged = change.decided(Action.MERGED)[: old.size] if change.decisions else False
        gone = old.has(chooses) & ~change.in_earlier(new.has(chooses)) & ~np.asarray(merged)
        gone &= self._needed_before & (old.scope == MAIN)
        is_new = change.redefined & new.has(chooses)
        if not gone.any() or (change.is_by_another_tool and is_new.any()):  # Renamed, or lowered.
            return
        still_reads = change.in_earlier(self._needed_after & new.consumers(new.edges.data))
        is_used = old.producers(old.edges.data & still_reads[old.edges.dst]) | still_reads
        is_used |= change.before.in_role("fetch")
        switches = old.has(Trait.SWITCH)
        nodes = np.flatnonzero(gone & is_used).tolist()
        predicates = [Inlet(node, 1 if switches[node] else 0) for node in nodes]
        predicates = [each for each in predicates if self._varies[each.source(old).node]]
        watched = old.mask([each.node for each in predicates]) & switches
        seen = self._experiment.earlier.watch(self._calls, predicates, watched)
        for inlet in predicates:
            sides = {str(value) for values in seen.values for value in values.get(inlet, [])}
            if len(sides) == 1 and (seen.ran[inlet.node] or not switches[inlet.node]):
                yield _doubt("dropped_branch", old.label(inlet.node))

    def _note_state(self, found: Findings, unreached: Mask) -> None:
        change, old, new = self._change, self._old, self._new
        writes = ordering.writers(new) | change.in_later(ordering.writers(old))
        for node in np.flatnonzero(unreached & change.rebuilt & writes)[:1].tolist():
            found.doubts.append(_doubt("unreached_write", new.label(node)))
        if not change.before.source.has_control_edges:
            return
        needed = (self._needed_before, self._needed_after)
        for node in ordering.lost_writes(change, *needed)[:1].tolist():
            found.doubts.append(_doubt("lost_write", old.label(node)))
        found.race = next(ordering.lost_orders(change, *needed), None)
        if found.race is not None:
            first, second = map(new.label, found.race)
            found.doubts.append(_doubt("lost_order", second, first=first))

    def _needed(self, side: Side, calls: Sequence[Call]) -> Mask:
        """Select what the compared fetches depend on, short of the tensors that are fed."""
        graph, edges, roots = side.model.graph, side.model.graph.edges, side.renamed.root_table
        by_feeds: dict[frozenset[str], set[str]] = {}
        for call in calls:
            if not call.reads_state:
                feeds = frozenset(call.feeds if side.runtime.feeds_any_tensor else ())
                by_feeds.setdefault(feeds, set()).update(call.fetches)
        needed = graph.mask([])
        for feeds, fetches in by_feeds.items():
            fed = np.array(list(map(side.tensor, feeds))).reshape(-1, 2)
            live = edges[~np.isin(pair_keys(edges.src, edges.src_port), pair_keys(*fed.T))]
            wanted = roots["name"].isin((fetches & self._experiment.fetches.keys()) - feeds)
            needed |= fan_in(graph, graph.mask(roots["id"][wanted]), live)
        return needed

    @cached_property
    def _varies(self) -> Mask:
        return follows_from_inputs(self._change.before)

    @cached_property
    def _conditional(self) -> Mask:
        """The later model's nodes that need not run when something depends on them."""
        graph = self._new
        after_switch = reach(graph.has(Trait.SWITCH), graph.edges.src, graph.edges.dst)
        return np.asarray(after_switch | (graph.scope != MAIN))

    def _is_idle_side(self, crossing: Crossing, seen: Observations) -> bool:
        """A Merge runs even if nothing arrives at the inlet that changed."""
        inlet = _inlets(crossing)[1]
        if not self._new.node_has(inlet.node, Trait.MERGE):
            return False
        unwatched = Trait.ENTER | Trait.NEXT_ITERATION | Trait.REF_OUTPUT
        is_seen = any(inlet in values for values in seen.values)
        return not (is_seen or self._new.node_has(crossing.new.node, unwatched))

    def _behind(self, crossings: Sequence[Crossing]) -> Mask:
        """Select the readers of crossings, and the rebuilt nodes that lead to them."""
        edges = self._new.edges[self._change.rebuilt[self._new.edges.src]]
        readers = self._new.mask([_inlets(each)[1].node for each in crossings])
        return reach(readers, edges.dst, edges.src)

    def _doubt_at(self, code: str, crossing: Crossing, why: str) -> Doubt:
        name = self._old.label(crossing.old.node)
        if self._old.scope[crossing.old.node] == MAIN:
            name = self._change.before.source.tensor_name(self._old, crossing.old)
        reader = crossing.new_inlet.node if crossing.new_inlet else NONE
        return _doubt(code, name, reader="" if reader == NONE else self._new.label(reader), why=why)


_Values = dict[Crossing, list[list[Value]]]
"""By crossing and by call: the distinct values that arrived."""


class _Watched(NamedTuple):
    later: Observations
    gaps: dict[Crossing, Gap]
    flat: list[Crossing]  # They agree, but were the same number on all inputs.
    magnified: Mask  # The earlier nodes that follow a value which is past the tolerance.


def _doubt(code: str, name: str, **facts: str) -> Doubt:
    return Doubt(name, Note(code, _DOUBTS[code], name=name, **facts))


def _inlets(crossing: Crossing) -> tuple[Inlet, Inlet]:
    assert crossing.old_inlet is not None and crossing.new_inlet is not None
    return crossing.old_inlet, crossing.new_inlet


def _by_crossing(seen: Observations, crossings: Sequence[Crossing], side: int) -> _Values:
    return {c: [values.get(_inlets(c)[side], []) for values in seen.values] for c in crossings}


def _has_lasting_nan(values: Sequence[Value]) -> bool:
    """Tell whether an element is NaN in each of the values that have the first one's shape."""
    arrays = [each for each in values if isinstance(each, np.ndarray) and each.dtype.kind in "fc"]
    places = [np.isnan(each) for each in arrays if each.shape == arrays[0].shape]
    return bool(places and np.logical_and.reduce(places).any())


def _compare_sets(
    expected: list[Value], actual: list[Value], tolerance: Tolerance, nudged: Sequence[list[Value]]
) -> Gap:
    """A body's values come in no set order, and a step may merge or drop some of its calls."""

    def gap(old: int, new: int) -> Gap:
        moved = [values[old] for values in nudged if len(values) == len(expected)]
        return compare(expected[old], actual[new], tolerance, moved)

    def nearest_first(start: int, count: int) -> Iterator[int]:
        return (at % count for at in range(start, start + count))

    if len(expected) == len(actual) == 1:
        return gap(0, 0)
    olds, news = (range(min(len(values), _VALUES_MATCHED)) for values in (expected, actual))
    new_strays = (
        n for n in news if all(gap(o, n).complaint for o in nearest_first(n, len(expected)))
    )
    old_strays = (
        o for o in olds if all(gap(o, n).complaint for n in nearest_first(o, len(actual)))
    )
    new = next(new_strays, None)
    old = None if new is None else next(old_strays, None)
    return Gap(None) if new is None or old is None else gap(old, new)
