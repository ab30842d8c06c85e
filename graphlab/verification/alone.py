"""Running the two sides of an edit by themselves, where no input leads to it."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from graphlab.backends.running.base import Call, Failure, Inlet, Runtime, Value
from graphlab.backends.running.child import ChildLostError, RunError
from graphlab.core.columns import Mask
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.pieces import Piece, cut_piece
from graphlab.core.traits import CONTROL_FLOW, Kind, Trait
from graphlab.core.types import Array, TensorType
from graphlab.support.errors import GraphlabError
from graphlab.verification.changes import Changes
from graphlab.verification.comparison import Gap, compare, says_nothing, worst
from graphlab.workloads.inputs import ROUNDS, Guess, Inputs

_MOST_SINGLE_PIECES = 40


class Workbench:
    """Cuts the pieces that compute the old and the new value of inlets, and runs both alike.

    A wide piece reaches back to the model's inputs or the body's arguments, so that its values
    have true shapes. A narrow one is only what the step changed. A branch that the calls did not
    take may be meant for inputs of other sizes, so a wide piece also gets those.
    """

    def __init__(
        self,
        runtime: Runtime,
        inputs: Inputs,
        changes: Changes,
        calls: tuple[Sequence[Call], Sequence[Call]],
        tolerance: float,
    ) -> None:
        self._runtime, self._inputs, self._tolerance = runtime, inputs, tolerance
        self._models = (changes.before, changes.step.model)
        old, new = (model.graph for model in self._models)
        self._is_shared = new.alive & ~changes.rebuilt & new.mask(old.alive.nonzero()[0])
        self._fed = list(map(_fed_values, self._models, calls))
        names = [{name for call in some for name in call.feeds} for some in calls]
        self._resizable = {
            changes.before.source.find_tensor(old, name): name
            for name in names[0] & names[1]
            if inputs.has_open_sizes(name)
        }
        self._lost: ChildLostError | None = None

    def compare(self, inlets: Sequence[Inlet]) -> dict[Inlet, Gap | str]:
        """Return, for each inlet, how its two values differ, or why they could not be computed."""
        by_scope: dict[int, list[Inlet]] = {}
        for inlet in inlets:
            by_scope.setdefault(int(self._models[1].graph.scope[inlet.node]), []).append(inlet)
        found: dict[Inlet, Gap | str] = {}
        for scope, some in by_scope.items():
            found |= self._attempt_wide(scope, some)
        failed = [(s, i) for s, some in by_scope.items() for i in some if isinstance(found[i], str)]
        for scope, inlet in failed[:_MOST_SINGLE_PIECES]:
            found |= self._attempt(scope, [inlet], is_wide=False)
            if isinstance(found[inlet], str) and len(by_scope[scope]) > 1:
                found |= self._attempt_wide(scope, [inlet])
        return found

    def _attempt_wide(self, scope: int, inlets: Sequence[Inlet]) -> dict[Inlet, Gap | str]:
        found = self._attempt(scope, inlets, is_wide=True)
        if self._resizable and (failed := [i for i in inlets if isinstance(found[i], str)]):
            again = self._attempt(scope, failed, is_wide=True, resizes=True)
            found |= {inlet: gap for inlet, gap in again.items() if isinstance(gap, Gap)}
        return found

    def _attempt(
        self, scope: int, inlets: Sequence[Inlet], *, is_wide: bool, resizes: bool = False
    ) -> dict[Inlet, Gap | str]:
        pieces = []
        for side, model in enumerate(self._models):
            outputs = [inlet.source(model.graph) for inlet in inlets]
            pieces.append(cut_piece(model.graph, scope, outputs, self._stops(side, is_wide)))
        try:
            if self._lost is not None:
                raise self._lost
            types = self._made_up_types(pieces)
            is_guess = any(each.shape is None or None in each.shape for each in types.values())
            if is_guess and self._folds_a_shape(pieces):
                raise RunError("it depends on a shape that the model does not give")
            resized = self._resizable if resizes else {}
            if resizes and resized.keys().isdisjoint(pieces[0].inputs):
                raise RunError("it reads no input of open size")
            is_guess |= resizes
            expected, actual = (
                self._runtime.run_piece(
                    model, piece, self._trials(piece, fed, resized, types, is_guess)
                )
                for model, piece, fed in zip(self._models, pieces, self._fed, strict=True)
            )
        except (RunError, GraphlabError) as error:
            if isinstance(error, ChildLostError):  # Each further try might take as long.
                self._lost = error
            return dict.fromkeys(inlets, str(error).rstrip("."))
        return {
            inlet: self._judge(
                [(old[index], new[index]) for old, new in zip(expected, actual, strict=True)],
                is_guess,
            )
            for index, inlet in enumerate(inlets)
        }

    def _judge(self, trials: list[tuple[Value, Value]], is_guess: bool) -> Gap | str:
        """A guessed shape may suit only one side, so a trial counts if it suits both."""
        gaps, why = [], "it gives no value that can be compared"
        for old, new in trials:
            if failures := [value for value in (old, new) if isinstance(value, Failure)]:
                why = failures[0].message
            elif old is not None and not says_nothing(old):
                gap = compare(old, new, self._tolerance)
                if is_guess and gap.is_of_kind:
                    why = f"on guessed shapes its result {gap.complaint}"
                else:
                    gaps.append(gap)
        return worst(gaps) if gaps else why

    def _folds_a_shape(self, pieces: Sequence[Piece]) -> bool:
        """The step may know more about a shape than the file says."""
        counts = [
            np.count_nonzero(model.graph.has(Trait.SHAPE) & (piece.nodes | piece.bodies))
            for model, piece in zip(self._models, pieces, strict=True)
        ]
        return bool(counts[1] < counts[0])

    def _stops(self, side: int, is_wide: bool) -> Mask:
        graph = self._models[side].graph
        given = graph.of_kind(Kind.INPUT, Kind.ARGUMENT) | graph.has(Trait.PLACEHOLDER)
        given &= ~graph.has(Trait.OPTIONAL_INPUT)
        given |= graph.mask([tensor.node for tensor in self._fed[side]])
        if is_wide:
            inner = graph.has(CONTROL_FLOW | Trait.STATEFUL) & ~graph.has(Trait.UNKNOWN)
        else:
            inner = graph.consumers(graph.edges.data) | graph.has(Trait.STATEFUL)
        return given | (inner & self._is_shared[: graph.size])

    def _made_up_types(self, pieces: Sequence[Piece]) -> dict[Tensor, TensorType]:
        """Return the inputs that no call fed. ONNX need not declare a dtype; float32 is tried."""
        types: dict[Tensor, TensorType] = {}
        for model, piece, fed in zip(self._models, pieces, self._fed, strict=True):
            for tensor in (tensor for tensor in piece.inputs if tensor not in fed):
                name = model.graph.label(tensor.node)
                known = model.source.output_type(model.graph, tensor)
                if not self._is_shared[tensor.node]:
                    raise RunError(f"the step changed its input {name!r}")
                if known.dtype in ("resource", "variant"):
                    raise RunError(f"no value can be made up for {name!r}")
                types.setdefault(tensor, TensorType(known.dtype or "float32", known.shape))
        return types

    def _trials(
        self,
        piece: Piece,
        fed: Mapping[Tensor, list[Array]],
        resized: Mapping[Tensor, str],
        types: Mapping[Tensor, TensorType],
        is_guess: bool,
    ) -> list[list[Array]]:
        """An input gets what the calls fed it, else values that are the same on both sides."""

        def value(tensor: Tensor, guess: Guess, turn: int) -> Array:
            name = resized.get(tensor)
            if name and (made := self._inputs.remake(name, turn, guess)) is not None:
                return made
            if tensor in fed:
                return fed[tensor][turn % len(fed[tensor])]
            if (made := self._inputs.make(str(tensor), types[tensor], turn, guess)) is None:
                raise RunError(f"no value of type {types[tensor]} can be made up")
            return made

        guesses = self._inputs.guesses if is_guess else self._inputs.guesses[:1]
        turns = max([ROUNDS, *(len(values) for values in self._fed[0].values())])
        return [
            [value(tensor, guess, turn) for tensor in piece.inputs]
            for guess, turn in product(guesses, range(turns))
        ]


def _fed_values(model: Model, calls: Sequence[Call]) -> Mapping[Tensor, list[Array]]:
    by_name: dict[str, dict[int, Array]] = {}
    for call in calls:
        for name, value in call.feeds.items():
            by_name.setdefault(name, {})[id(value)] = value  # The calls of a round share values.
    return {
        model.source.find_tensor(model.graph, name): list(values.values())
        for name, values in by_name.items()
    }
