import heapq
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphlab import ops
from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Failure
from graphlab.backends.running.evaluation import evaluate
from graphlab.core.columns import Edges, Mask, each_row
from graphlab.core.dataflow import COPIES_INPUT
from graphlab.core.editing.absorption import ABSORBED, ANCHOR_ADDED
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.forwarding import data_sources
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.meaning.draft import Draft
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import CONTROL_FLOW, Trait
from graphlab.core.types import Array, TensorType, bits_of, type_of_array
from graphlab.core.walks import downstream, execution_order, reach
from graphlab.rewriting.base import GuardedPass, Stage, UntilStable
from graphlab.rewriting.rule_guards import (
    BRANCH_FAILS,
    CUSTOM_GRADIENT,
    NAMED_OUTPUTS,
    OVERWRITTEN,
    SEALED,
)
from graphlab.support.errors import MissingExtraError
from graphlab.support.limits import MAX_GROWTH
from graphlab.support.notes import Note

_ACTS = (
    CONTROL_FLOW
    | Trait.STATEFUL
    | Trait.EFFECT
    | Trait.UNKNOWN
    | Trait.NEVER_FOLDED
    | Trait.DROPOUT
    | Trait.DEBUG_SINK
    | Trait.DEBUG_TAP
    | Trait.SEND
    | Trait.OPTIONAL_INPUT
)
_UNPACKS = (ops.Quantize, ops.Dequantize, ops.FakeQuantize, ops.Densify)
_TAKES_BITS = (ops.Bitwise, ops.Remainder, ops.Bitcast)
LEAST_WEIGHTS = 65  # Fewer numbers than this are a shape or a setting.
_PLAIN_NUMBERS = re.compile(r"(u?int|float|complex)(8|16|32|64|128)")
_BATCH_BYTES = 64 << 20  # Of the tensors that one call of the runtime reads and computes.

FOLDED = Reason(
    "folded", "All its inputs are constant, so it is now the constant that it computed."
)


# Why a node whose inputs are all constant is not folded.


def _acts(model: Model) -> Mask:
    graph = model.graph
    return graph.has(_ACTS) | graph.mask(graph.calls.dst)


def _dequantizes(model: Model) -> Mask:
    graph, edges, select = model.graph, model.graph.edges, model.source.dialect.select
    found = select(graph, *_UNPACKS)
    casts = edges[select(graph, ops.Cast)[edges.dst] & (edges.dst_port == 0)]
    for cast, *weight in each_row(casts.dst, casts.src, casts.src_port):
        stored, given = map(model.types.for_checks, (Tensor(*weight), Tensor(cast)))
        is_narrow = _bits(stored) < min(32, bits_of(given.dtype) or 32)
        found[cast] |= is_narrow and (stored.elements or 0) >= LEAST_WEIGHTS
    return np.asarray(found)


def packed_weights(model: Model, edges: Edges) -> Mask:
    """Select the weights that these edges read, of at most 8 bits or taken apart by bits."""
    graph = model.graph
    on_bits = model.source.dialect.select(graph, *_TAKES_BITS) & graph.ops
    taken_apart = reach(on_bits, edges.dst, edges.src)

    def is_packed(constant: int) -> bool:
        known = model.source.output_type(graph, Tensor(constant))
        holds_bits = taken_apart[constant] and "int" in (known.dtype or "")
        return (_bits(known) <= 8 or holds_bits) and (known.elements or 0) >= LEAST_WEIGHTS

    constants = np.flatnonzero(graph.has(Trait.CONSTANT) & graph.mask(edges.src))
    return graph.mask(list(filter(is_packed, constants.tolist())))


def _bits(weight: TensorType) -> int:
    """A mask of booleans is no packed weight."""
    return 32 if weight.dtype == "bool" else bits_of(weight.dtype) or 32


def left_to_call(model: Model, among: Mask | None = None) -> Mask:
    graph, draft = model.graph, Draft(model)
    in_bodies = graph.ops & (graph.scope != MAIN) & (True if among is None else among)
    return graph.mask(list(filter(draft.is_left_to_call, np.flatnonzero(in_bodies).tolist())))


NOT_PURE = Guard(
    "not_pure",
    "It is stateful, random or unknown, or it runs a function, so it is never evaluated.",
    _acts,
    required=True,
)
FED = Guard("fed", "Callers may feed it.", lambda model: model.fed, required=True)
DEQUANTIZES = Guard(
    "dequantizes",
    "It packs or unpacks weights, which runtimes expect to find as they are.",
    _dequantizes,
)
OF_THE_OP = (NOT_PURE, FED, DEQUANTIZES, SEALED, CUSTOM_GRADIENT, BRANCH_FAILS)

NO_NUMBERS = Guard(
    "no_numbers",
    "It reads or gives something other than plain numbers: text, a handle or a quantized tensor.",
    required=True,
)
LEFT_TO_CALL = Guard(
    "left_to_call", "Each call of its function gives it an attribute.", left_to_call, required=True
)
TOO_LARGE = Guard("too_large", "Computing it would take more than max_memory.", required=True)
GROWS_MODEL = Guard("grows_model", "As a constant, it would grow the model past max_growth.")
NOT_EVALUATED = Guard(
    "not_evaluated", "The runtime could not compute it. The step's notes say why.", required=True
)
ALL = (
    *(*OF_THE_OP, LEFT_TO_CALL, OVERWRITTEN, NO_NUMBERS),
    *(TOO_LARGE, GROWS_MODEL, NAMED_OUTPUTS, NOT_EVALUATED),
)


@dataclass(frozen=True, repr=False)
class FoldConstants(GuardedPass):
    """Compute what depends on constants alone, in bodies and loops too, and store the results.

    The format's own runtime does the computing, in a child process and a few weights at a
    time. A folded node goes on waiting for whatever its inputs waited for.
    """

    max_growth: int | None = MAX_GROWTH
    """The bytes by which all folds together may grow the model. None lifts the limit.

    A higher limit also holds for the rules of later steps, such as those of `fold_batch_norms`.
    """
    max_memory: int = 1 << 30
    """The bytes that one computed tensor may have."""
    timeout: float = 30
    """The seconds that the runtime may take for one batch of constants."""

    reasons = (FOLDED, ABSORBED, ANCHOR_ADDED)
    guards = ALL

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("max_growth", "max_memory"):
            value = getattr(self, option)
            is_lifted = option == "max_growth" and value is None
            is_size = (
                isinstance(value, int | float)
                and not isinstance(value, bool)
                and 0 <= value < 2**62
            )
            self._require(option, is_lifted or is_size, "a number of bytes")
        self._check_timeout(self.timeout)

    def step_stages(self) -> Iterator[Stage]:
        yield UntilStable(self.propose)

    def propose(self, model: Model) -> Edit:
        graph, dialect, edit = model.graph, model.source.dialect, Edit(model)
        is_lifted = self.max_growth is None or not self.is_guard_on(GROWS_MODEL)
        edit.proposal.max_growth = math.inf if is_lifted else self.max_growth or 0
        hands_on = graph.has(COPIES_INPUT & ~Trait.DEBUG_TAP | Trait.ENTER) & ~model.fed
        hands_on &= graph.count(graph.edges.dst[graph.edges.data]) == 1
        constants = graph.has(Trait.CONSTANT) & ~model.fed
        # A format may give the sizes of a fill or a range as attributes, and so no inputs.
        computes = graph.consumers(graph.edges.data) | dialect.select(graph, ops.Fill, ops.Range)
        computes &= graph.ops & ~hands_on & ~constants
        computes &= _from_constants(graph, constants | hands_on | computes)
        computes &= self.chosen_nodes(model)
        if not computes.any():
            return edit
        per_call = left_to_call(model, computes | constants)
        constants &= ~per_call
        verdicts = self.judge_guards(model, *OF_THE_OP) | {LEFT_TO_CALL: per_call}
        if (computes & ~np.logical_or.reduce(list(verdicts.values()))).any():
            try:
                format_of(model).runtime.library.require("Folding constants")
            except MissingExtraError as error:
                return edit.skip(str(error))
            outputs = _output_types(model, computes | constants, model.types.proved.of)
            verdicts |= self._judge_types(graph, computes, outputs)
        allowed = computes & ~np.logical_or.reduce(list(verdicts.values()))
        known = _from_constants(graph, constants | hands_on | allowed)
        self.screen_candidates(
            edit, computes & ~graph.consumers(~known[graph.edges.src] & graph.edges.data), verdicts
        )
        if (foldable := allowed & known).any():
            _Folding(self, edit, computes, foldable, hands_on & known, outputs).run()
        return edit

    def _judge_types(
        self, graph: Graph, nodes: Mask, outputs: dict[int, list[TensorType]]
    ) -> dict[Guard, Mask]:
        odd = graph.mask(
            [
                node
                for node, types in outputs.items()
                if not all(map(_is_numbers, types)) or not types
            ]
        )
        sizes = {node: _bytes(types) for node, types in outputs.items()}
        large = graph.mask([node for node, size in sizes.items() if size > self.max_memory])
        reads = graph.edges.data
        return {
            NO_NUMBERS: nodes & (odd | graph.consumers(odd[graph.edges.src] & reads)),
            TOO_LARGE: nodes & (large | graph.consumers(large[graph.edges.src] & reads)),
        }


def _from_constants(graph: Graph, usable: Mask) -> Mask:
    """Select the usable nodes that read only other such nodes, however far back."""
    return usable & ~downstream(graph, graph.alive & ~usable)


def _output_types(model: Model, nodes: Mask, type_of: Types) -> dict[int, list[TensorType]]:
    graph = model.graph
    needed = nodes & (graph.producers(nodes[graph.edges.dst]) | ~graph.has(Trait.CONSTANT))
    return {
        node: [
            type_of(Tensor(node, port))
            for port in range(model.source.output_count(graph, node) or 0)
        ]
        for node in np.flatnonzero(needed).tolist()
    }


def _is_numbers(known: TensorType) -> bool:
    is_plain = known.dtype in ("bool", "bfloat16") or _PLAIN_NUMBERS.fullmatch(known.dtype or "")
    return bool(is_plain) and not known.is_quantized


def _bytes(types: list[TensorType]) -> int:
    """A size that depends on the data counts as nothing, until the runtime has found it."""
    return sum(known.bytes or 0 for known in types)


class _Folding:
    """One round: choosing the nodes to store, computing them, and putting them in place."""

    def __init__(
        self,
        options: FoldConstants,
        edit: Edit,
        computes: Mask,
        foldable: Mask,
        hands_on: Mask,
        outputs: dict[int, list[TensorType]],
    ) -> None:
        self.options, self.edit, self.foldable, self.outputs = options, edit, foldable, outputs
        self.model, self.computes = edit.model, computes  # Those on constants, foldable or not.
        self.graph = graph = _without(hands_on, self.model.graph)
        self.is_wanted = graph.mask(self.model.root_table["id"]) | graph.producers(
            ~foldable[graph.edges.dst] & ~hands_on[graph.edges.dst]
        )
        self.is_wanted |= graph.producers((hands_on & self.model.preserved)[graph.edges.dst])
        self.freed = self._freed_bytes()
        self.failed: dict[int, str] = {}
        self.grown: list[int] = []  # Their size showed only once they were computed.
        self.budget = edit.proposal.max_growth - self.model.growth

    def _freed_bytes(self) -> dict[int, float]:
        """By node: its share of the stored constants that only foldable nodes read."""
        graph = self.graph
        readers = graph.count(graph.edges.src[self.foldable[graph.edges.dst]])
        constants = graph.has(Trait.CONSTANT) & (readers > 0) & ~self.is_wanted
        stored_bytes = self.edit.builder.draft.stored_bytes
        freed = {node: float(stored_bytes(node)) for node in np.flatnonzero(constants).tolist()}
        order = execution_order(graph)
        for node in order[self.foldable[order]].tolist():
            sources = [src for src, _ in graph.inputs(node) if not self.is_wanted[src]]
            freed[node] = float(sum(freed.get(src, 0) / readers[src] for src in sources))
        return freed

    def run(self) -> None:
        for batch in self._batches(self._choose()):
            self._fold(batch)
        self.edit.keep(np.array(self.grown, int), GROWS_MODEL)
        self.edit.keep(np.array(list(self.failed), int), NOT_EVALUATED)
        for node, problem in list(self.failed.items())[:3]:
            text, name = "{name!r} could not be computed: {problem}.", self.graph.label(node)
            self.edit.note(Note("not_evaluated", text, name=name, problem=problem))

    def _batches(self, nodes: list[int]) -> Iterator[list[int]]:
        """Group the nodes, so that the runtime never holds all weights at once."""
        batch: list[int] = []
        seen: set[int] = set()
        size = 0
        for node in nodes:
            batch.append(node)
            pending = [node]
            while pending:
                if (needed := pending.pop()) not in seen:
                    seen.add(needed)
                    size += _bytes(self.outputs.get(needed, []))
                    pending += [src for src, _ in self.graph.inputs(needed)]
            if size >= _BATCH_BYTES:
                yield batch
                batch, seen, size = [], set(), 0
        if batch:
            yield batch

    def _fold(self, nodes: list[int]) -> None:
        tensors = [Tensor(node, port) for node in nodes for port in range(len(self.outputs[node]))]
        piece = replace(self.model, graph=self.graph)
        found = evaluate(piece, tensors, self.options.timeout, int(2 * self.options.max_memory))
        values = dict(zip(tensors, found, strict=True))
        for node in nodes:
            arrays = [values[Tensor(node, port)] for port in range(len(self.outputs[node]))]
            if problem := _problem(arrays, self.outputs[node]):
                self.failed[node] = problem
            elif self._spend(_surplus(arrays, self.outputs[node])):
                self._store(node, arrays)
                continue
            else:
                self.grown.append(node)
            self._charge(-self._growth(node))  # It was paid for when it was chosen.

    def _choose(self) -> list[int]:
        """Take the last foldable nodes, the smallest first. If one is held, try its inputs."""
        graph, model = self.graph, self.model
        several = graph.mask([node for node, types in self.outputs.items() if len(types) > 1])
        verdicts = self.options.judge_guards(model, OVERWRITTEN, NAMED_OUTPUTS)
        verdicts[NAMED_OUTPUTS] = verdicts[NAMED_OUTPUTS] & several
        if self.options.is_guard_on(DEQUANTIZES):
            verdicts[DEQUANTIZES] = self._unpacking()
        seen = set(np.flatnonzero(self.foldable & self.is_wanted).tolist())
        queue = sorted((self._growth(node), node) for node in seen)
        chosen, held = [], {guard: [] for guard in (*verdicts, GROWS_MODEL)}  # type: ignore[var-annotated]
        while queue:
            growth, node = heapq.heappop(queue)
            guard = next((guard for guard, holds in verdicts.items() if holds[node]), None)
            if guard is None and self._spend(growth):
                chosen.append(node)
                continue
            held[guard or GROWS_MODEL].append(node)
            for src in {src for src, _ in graph.inputs(node) if self.foldable[src]} - seen:
                seen.add(src)
                heapq.heappush(queue, (self._growth(src), src))
        for guard, nodes in held.items():
            self.edit.keep(np.array(nodes, int), guard)
        return sorted(chosen)

    def _unpacking(self) -> Mask:
        """Select the nodes that help to unpack weights, and would take more room as constants."""
        edges = self.graph.edges[self.computes[self.graph.edges.dst]]
        derived = reach(packed_weights(self.model, edges), edges.src, edges.dst)
        helping = np.flatnonzero(reach(derived, edges.dst, edges.src) & self.foldable).tolist()
        return self.graph.mask([n for n in helping if self._growth(n) >= LEAST_WEIGHTS])

    def _growth(self, node: int) -> float:
        return _bytes(self.outputs[node]) - self.freed[node]

    def _spend(self, growth: float) -> bool:
        if growth > max(self.budget, 0):
            return False
        self._charge(growth)
        return True

    def _charge(self, growth: float) -> None:
        self.budget -= growth
        self.edit.proposal.growth += round(growth)

    def _store(self, node: int, arrays: list[Array]) -> None:
        builder = self.edit.builder
        builder.draft.use_types(self.model.types.proved.of)
        for array in arrays:
            array.flags.writeable = False
        typed = zip(arrays, self.outputs[node], strict=True)
        constants = [builder.constant(array, known.dtype, FOLDED, node) for array, known in typed]
        if len(constants) == 1:
            self.edit.replace(node, constants[0], FOLDED)
        else:
            builder.replace_outputs(node, constants, FOLDED)


def _without(hands_on: Mask, graph: Graph) -> Graph:
    """Return the data edges alone, each led straight from the node that makes its value."""
    data = graph.edges[graph.edges.data]
    rows = data_sources(graph, data, hands_on)
    return replace(graph, edges=Edges(data.src[rows], data.src_port[rows], data.dst, data.dst_port))


def _surplus(arrays: list[Array], expected: list[TensorType]) -> int:
    """Return the bytes of results whose size was not known before they were computed."""
    found = [known.with_shape(array.shape) for array, known in zip(arrays, expected, strict=True)]
    return _bytes(found) - _bytes(expected)


def _problem(values: list[object], expected: list[TensorType]) -> str | None:
    for value, known in zip(values, expected, strict=True):
        if isinstance(value, Failure):
            return value.message
        # numpy has no bfloat16, so a runtime may hand it over as float32.
        wanted = TensorType(None, known.shape) if known.dtype == "bfloat16" else known
        if not isinstance(value, np.ndarray) or type_of_array(value).contradicts(wanted):
            return f"the runtime's result is not of the type {known.for_people()}"
    return None
