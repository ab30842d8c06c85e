"""Running two models side by side, a stretch of layers at a time, so that few values are held.

Each stretch runs three times: in the earlier model, in the later one, and in the later one with
every layer given the earlier model's values.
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
_UNLIKE = 0.25  # A guessed pair with such an error is none, if its readers show no trace of it.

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
        piece = _cut(self.side.graph, self._known, [*map(self.side.settled, tensors)])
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
            pairs, put_off = self._pair(now, is_last=not later)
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
        self, now: Sequence[Counterpart], *, is_last: bool
    ) -> tuple[dict[Tensor, _Pair], list[Counterpart]]:
        """Also returns the doubtful pairs that wait for their readers, in a later stretch."""
        expected = self._before.values([old for each in now for old in each.earlier])
        actual = self._after.values([each.later for each in now])
        pairs = {
            each.later: pair
            for each in now
            if each.later in actual and (pair := _closest(each, expected, actual[each.later]))
        }
        put_off: list[Counterpart] = []
        errors = {self._after.side.settled(t): p.apart.error for t, p in pairs.items()}
        for each in reversed(now):
            end = self._after.side.settled(each.later)
            if each.is_guess and errors.get(end, 0) > _UNLIKE:
                following = _next_errors(self._after.side.graph, end, errors)
                if waits := not (following or is_last):
                    put_off.insert(0, each)
                if waits or max(following, default=np.inf) < errors[end] / 100:
                    del pairs[each.later], errors[end]
        return pairs, put_off

    def _with_own_errors(
        self, pairs: Mapping[Tensor, _Pair], coming: Sequence[Tensor]
    ) -> Iterator[LayerPair]:
        side = self._after.side
        for new, pair in pairs.items():
            stored = pair.expected.stored_like(pair.actual)
            is_size = not stored[0].ndim and stored[0].dtype.kind != "f"
            if not is_size and (new not in side.fed or new in side.dequantized):
                self._given |= dict.fromkeys(side.as_held(new), stored)
        self._has_differed |= any(pair.apart.error for pair in pairs.values())
        own = self._run_alone([*pairs], coming)
        for new, pair in pairs.items():
            own_error = None if self._has_differed else 0.0
            if (arrays := own.get(side.settled(new))) is not None:
                values = pair.actual._replace(arrays=arrays)
                if values.is_like(pair.expected):
                    own_error = distance(pair.expected, values).error
            yield LayerPair(pair.earlier, new, pair.apart, own_error)

    def _run_alone(self, now: Sequence[Tensor], coming: Sequence[Tensor]) -> Known:
        """Compute each tensor from the earlier model's values for those that it follows from."""
        side, found = self._after.side, {}
        model, stand_ins = _with_stand_ins(side.model, self._given)
        known = self._after.fed | {stand_ins[t]: arrays for t, arrays in self._given.items()}
        if self._has_differed:
            try:
                found = self._after.compute(model, known, [*map(side.settled, now)])
            except (RunError, GraphlabError) as error:
                self.no_own_error = self.no_own_error or remark_of(error)
        needed = set(_cut(model.graph, known, [*map(side.settled, coming)]).inputs)
        self._given = {t: arrays for t, arrays in self._given.items() if stand_ins[t] in needed}
        return self._after.fed | found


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


def _next_errors(graph: Graph, tensor: Tensor, errors: Mapping[Tensor, float]) -> list[float]:
    """Return the errors of the nearest tensors that follow from this one."""
    pending, found = graph.readers(tensor.node), []
    seen = set(pending)
    for node in pending:  # It grows.
        if Tensor(node) in errors:
            found.append(errors[Tensor(node)])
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


def _with_stand_ins(
    model: Model, tensors: Collection[Tensor]
) -> tuple[Model, dict[Tensor, Tensor]]:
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
    return (apply(edit, protect_roots=False).model if stand_ins else model), stand_ins
