"""Running two models side by side, a stretch of layers at a time, so that few values are held.

Each stretch runs three times: in the earlier model, in the later one, and in the later one with
every layer given the earlier model's values.

A name does not prove that two tensors are a pair. The values can show that they are none:

1. The pair is a guess, and another later tensor is clearly closer to the same earlier one.
2. The pair is a guess and far apart, but its readers show no trace of that.
3. Its readers do clearly worse on the earlier model's value than on their own. So it is in
   another order or scale, which they undo.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphlab.backends.running.base import Call, Failure, Runtime, Value
from graphlab.backends.running.child import RunError
from graphlab.comparing.counterparts import Activations, Counterpart
from graphlab.comparing.distance import Distance, Values, distance
from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.pieces import Piece, cut_piece
from graphlab.core.reasons import Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array
from graphlab.core.walks import fan_in
from graphlab.support.errors import GraphlabError
from graphlab.support.notes import Note, remark_of

STRETCH_BYTES = 64 << 20  # Of one model's activations.
_LEAST_BYTES_IF_UNKNOWN = STRETCH_BYTES >> 8
_FAR_APART = 0.25
_CLEARLY, _ROUNDING = 5, 1e-5  # A factor between two errors, and an error that tells nothing.

_STANDS_IN = Reason("stands_in", "It takes the other model's value for a tensor.")

Known = dict[Tensor, list[Array]]
"""Values as a model stores them, one for each call."""


class LayerPair(NamedTuple):
    earlier: Tensor
    later: Tensor
    distance: Distance
    own_error: float | None


class _Pair(NamedTuple):
    earlier: Tensor
    expected: Values
    actual: Values
    apart: Distance


class _StandIns(NamedTuple):
    model: Model
    tensors: dict[Tensor, Tensor]  # By the tensor whose readers now read it.


class StretchRunner:
    """One model, and those of its values that the coming stretches start from."""

    def __init__(self, side: Activations, runtime: Runtime, fed: Known, calls: int) -> None:
        self.side, self.fed, self._runtime, self._calls = side, fed, runtime, calls
        self._known = dict(fed)

    def values(self, tensors: Collection[Tensor]) -> dict[Tensor, Values]:
        model, ends = self.side.model, [*map(self.side.settled, tensors)]
        try:
            self._known |= self.compute(model, self._known, ends)
        except (RunError, GraphlabError) as error:
            text = "{model} fails ({error})"
            raise RunError(Note("fails", text, model=model.name, error=error)) from error
        found = {}
        for tensor, end in zip(tensors, ends, strict=True):
            if end in self._known and (kind := self._known[end][0].dtype.kind) not in "OSU":
                meaning = model.source.quantization(model.graph, end) if kind in "iu" else None
                found[tensor] = Values(self._known[end], meaning)
        return found

    def keep_only_for(self, tensors: Collection[Tensor]) -> None:
        # A scalar zero may only order effects, as a TensorArray's flow does. Those must run again.
        known = [t for t, (first, *_) in self._known.items() if first.ndim or first != 0.0]
        piece = _cut(self.side.graph, {*self.fed, *known}, [*map(self.side.settled, tensors)])
        self._known = self.fed | {tensor: self._known[tensor] for tensor in piece.inputs}

    def compute(self, model: Model, known: Known, wanted: Collection[Tensor]) -> Known:
        """Leave out what is known already, and what is no array."""
        if not (outputs := [tensor for tensor in dict.fromkeys(wanted) if tensor not in known]):
            return {}
        piece, calls = _cut(model.graph, known, outputs), range(self._calls)
        results: list[list[Value]]
        if self._runtime.feeds_any_tensor:  # Then the model keeps its state and control edges.
            names = {
                tensor: model.source.tensor_name(model.graph, tensor)
                for tensor in (*self.fed, *piece.inputs, *outputs)
            }
            given, fetches = [*self.fed, *piece.inputs], [names[tensor] for tensor in outputs]
            made = [Call({names[t]: known[t][at] for t in given}, fetches) for at in calls]
            results = [[each[n] for n in fetches] for each in self._runtime.run(model, made)]
        else:
            trials = [[known[tensor][at] for tensor in piece.inputs] for at in calls]
            results = self._runtime.run_piece(model, _set_up(model, piece), trials, whole=True)
        for values in results:
            if all(isinstance(value, Failure) for value in values):
                raise RunError(values[0].message)
        return {
            tensor: list(arrays)
            for tensor, arrays in zip(outputs, zip(*results, strict=True), strict=True)
            if all(isinstance(array, np.ndarray) and not array.dtype.names for array in arrays)
        }


class Stretches:
    def __init__(
        self, before: StretchRunner, after: StretchRunner, counterparts: Sequence[Counterpart]
    ) -> None:
        self._before, self._after, self._counterparts = before, after, counterparts
        self._given: Known = {}  # The earlier model's values, by the later one's tensors.
        self._has_differed = False
        self.no_own_error = ""  # Why a stretch did not run on those.

    def __iter__(self) -> Iterator[LayerPair]:
        start, put_off = 0, list[Counterpart]()
        for end in self._ends():
            now, later = [*put_off, *self._counterparts[start:end]], self._counterparts[end:]
            pairs, put_off = self._pair(now, later)
            start, later = end, [*put_off, *later]
            self._before.keep_only_for([old for each in later for old in each.earlier])
            self._after.keep_only_for(coming := [each.later for each in later])
            yield from self._with_own_errors(pairs, coming)
            pairs.clear()

    def _ends(self) -> Iterator[int]:
        model, fed = self._before.side.model, self._before.fed
        largest = {
            tensor: max(arrays, key=np.size).shape for tensor, arrays in fed.items() if arrays
        }
        types = model.types.expected(
            {t: model.types.stated(t).with_shape(shape) for t, shape in largest.items()}
        )
        sizes = [types.of(each.earlier[0]).bytes for each in self._counterparts]
        unknown = max([_LEAST_BYTES_IF_UNKNOWN, *filter(None, sizes)])
        calls, held = max(map(len, fed.values()), default=1), 0
        for at, size in enumerate(sizes):
            size = calls * (unknown if size is None else size)
            if held and held + size > STRETCH_BYTES:
                yield at
                held = 0
            held += size
        yield len(sizes)

    def _pair(
        self, now: Sequence[Counterpart], later: Sequence[Counterpart]
    ) -> tuple[dict[Tensor, _Pair], list[Counterpart]]:
        """Also returns the doubtful pairs that wait for a reader or rival in a later stretch."""
        expected = self._before.values([old for each in now for old in each.earlier])
        actual = self._after.values([each.later for each in now])
        pairs = {
            each.later: pair
            for each in now
            if each.later in actual and (pair := _closest(each, expected, actual[each.later]))
        }
        side, put_off, held = self._after.side, list[Counterpart](), 0
        errors = {side.settled(new): pair.apart.error for new, pair in pairs.items()}
        least: dict[Tensor, float] = {}
        for pair in pairs.values():
            least[pair.earlier] = min(pair.apart.error, least.get(pair.earlier, np.inf))
        contested = {old for each in later for old in each.earlier}
        for each in reversed(now):
            if (pair := pairs.get(each.later)) is None or pair.apart.error <= _ROUNDING:
                continue
            error, end = pair.apart.error, side.settled(each.later)
            is_none = each.is_guess and error > _CLEARLY * least[pair.earlier]  # Rule 1.
            waits = each.is_guess and pair.earlier in contested
            if error > _FAR_APART:
                following = [errors[reader] for reader in _next_among(side.graph, end, errors)]
                is_none |= each.is_guess and max(following, default=np.inf) < error / 100  # Rule 2.
                waits |= bool(later) and not following
            if waits := waits and not is_none and held < STRETCH_BYTES / 2:
                put_off.insert(0, each)
                held += sum(array.nbytes for array in pair.expected.arrays)
            if waits or is_none:
                del pairs[each.later], errors[end]
        return pairs, put_off

    def _with_own_errors(
        self, pairs: Mapping[Tensor, _Pair], coming: Sequence[Tensor]
    ) -> Iterator[LayerPair]:
        side = self._after.side
        self._has_differed |= any(pair.apart.error for pair in pairs.values())
        given = self._given | self._as_given(pairs)
        own, stand_ins = self._own_errors(pairs, given)
        if undone := self._undone(pairs, own):
            pairs = {new: pair for new, pair in pairs.items() if new not in undone}
            given = self._given | self._as_given(pairs)
            own, stand_ins = self._own_errors(pairs, given)
        known = [*self._after.fed, *stand_ins.tensors.values()]
        needed = set(_cut(stand_ins.model.graph, known, [*map(side.settled, coming)]).inputs)
        self._given = {t: arrays for t, arrays in given.items() if stand_ins.tensors[t] in needed}
        return (LayerPair(pair.earlier, new, pair.apart, own[new]) for new, pair in pairs.items())

    def _as_given(self, pairs: Mapping[Tensor, _Pair]) -> Known:
        side, given = self._after.side, Known()
        for new, pair in pairs.items():
            stored = pair.expected.stored_like(pair.actual)
            # A scalar that agrees is computed again, as it may be a size or only order effects.
            is_data = stored[0].ndim or pair.apart.error
            if is_data and (new not in side.fed or new in side.dequantized):
                given |= dict.fromkeys(side.as_held(new), stored)
        return given

    def _own_errors(
        self, pairs: Mapping[Tensor, _Pair], given: Known
    ) -> tuple[dict[Tensor, float | None], _StandIns]:
        """Compute each tensor from the earlier model's values for those that it follows from."""
        side, found = self._after.side, dict(self._after.fed)
        model, tensors = stand_ins = _with_stand_ins(side.model, given)
        if not self._has_differed:
            return dict.fromkeys(pairs, 0.0), stand_ins
        known = self._after.fed | {tensors[t]: arrays for t, arrays in given.items()}
        try:
            found |= self._after.compute(model, known, [*map(side.settled, pairs)])
        except (RunError, GraphlabError) as error:
            self.no_own_error = self.no_own_error or remark_of(error)
        errors: dict[Tensor, float | None] = dict.fromkeys(pairs)
        for new, pair in pairs.items():
            if (arrays := found.get(side.settled(new))) is not None:
                values = pair.actual._replace(arrays=arrays)
                if values.is_like(pair.expected):
                    errors[new] = distance(pair.expected, values).error
        return errors, stand_ins

    def _undone(
        self, pairs: Mapping[Tensor, _Pair], own: Mapping[Tensor, float | None]
    ) -> set[Tensor]:
        """Rule 3. What leads to such a tensor is judged by the same readers."""
        side, undone = self._after.side, set()
        kept = {side.settled(new): new for new in pairs}
        for new, pair in reversed([*pairs.items()]):
            if pair.apart.error > _ROUNDING and not pair.apart.non_finite:
                readers = [kept[t] for t in _next_among(side.graph, side.settled(new), kept)]
                built_up = max([_ROUNDING, *(pairs[reader].apart.error for reader in readers)])
                harm = max((own[reader] or 0 for reader in readers), default=0)
                if min(harm, pair.apart.error) > _CLEARLY * built_up:
                    undone.add(kept.pop(side.settled(new)))
        return undone


def _closest(
    counterpart: Counterpart, expected: Mapping[Tensor, Values], actual: Values
) -> _Pair | None:
    """Choose what a tensor stands for: the likeliest, unless another is clearly closer."""
    best = None
    for old in counterpart.earlier:
        if old in expected and expected[old].is_like(actual):
            apart = distance(expected[old], actual)
            if best is None or apart.error < best.apart.error / 2:
                best = _Pair(old, expected[old], actual, apart)
    return best


def _next_among(graph: Graph, tensor: Tensor, tensors: Collection[Tensor]) -> list[Tensor]:
    """Return the nearest of the tensors that follow from this one."""
    pending, found = graph.readers(tensor.node), []
    seen = set(pending)
    for node in pending:  # It grows.
        if Tensor(node) in tensors:
            found.append(Tensor(node))
        else:
            pending += (further := [each for each in graph.readers(node) if each not in seen])
            seen.update(further)
    return found


def _cut(graph: Graph, known: Collection[Tensor], outputs: Sequence[Tensor]) -> Piece:
    """A node of which only some outputs are known must run again."""
    stops = graph.mask([tensor.node for tensor in known])
    edges = graph.edges[graph.edges.data & stops[graph.edges.src]]
    read = {*map(Tensor, edges.src.tolist(), edges.src_port.tolist()), *outputs}
    stops[[tensor.node for tensor in read if tensor not in known]] = False
    return cut_piece(graph, MAIN, outputs, stops)


def _set_up(model: Model, piece: Piece) -> Piece:
    """Add the calls that give variables their first values, to which no edge leads."""
    graph = model.graph
    is_main, calls = graph.scope == MAIN, graph.mask(graph.calls.dst)
    needed = fan_in(graph, calls & is_main & graph.has(Trait.PINNED) & ~graph.mask(graph.edges.dst))
    nodes, bodies = piece.nodes | (needed & is_main), piece.bodies | (needed & ~is_main)
    return piece._replace(nodes=nodes, bodies=bodies)


def _with_stand_ins(model: Model, tensors: Collection[Tensor]) -> _StandIns:
    """Put an identity after each tensor, so that it can be computed while its readers are fed."""
    graph, edit, edges = model.graph, Edit(model), model.graph.edges
    stand_ins: dict[Tensor, Tensor] = {}
    for tensor in tensors:
        name, spec = f"graphlab/given_{len(stand_ins)}", model.source.make_identity(graph, [tensor])
        spec = replace(spec, outputs=spec.outputs or (model.types.stated(tensor),))
        stand_ins[tensor] = Tensor(edit.add_node(name, spec, _STANDS_IN, inputs=[tensor]))
    sources = list(map(Tensor, edges.src.tolist(), edges.src_port.tolist()))
    is_output = graph.of_kind(Kind.RESULT) & (graph.scope == MAIN)
    moves = np.array([each in stand_ins for each in sources], bool) & ~is_output[edges.dst]
    new_sources = [stand_ins[sources[row]].node for row in np.flatnonzero(moves).tolist()]
    edit.disconnect(moves).connect(new_sources, 0, edges.dst[moves], edges.dst_port[moves])
    return _StandIns(apply(edit, protect_roots=False).model if stand_ins else model, stand_ins)
