"""Why a node whose inputs are all constant is not folded."""

import re

import numpy as np

from graphlab import ops
from graphlab.core.columns import Edges, Mask
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.model import Model
from graphlab.core.reasons import Guard
from graphlab.core.traits import CONTROL_FLOW, Trait
from graphlab.core.types import bits_of
from graphlab.core.walks import reach
from graphlab.rewriting.rule_guards import (
    BRANCH_FAILS,
    CUSTOM_GRADIENT,
    NAMED_OUTPUTS,
    OVERWRITTEN,
    SEALED,
)

_ACTS = (
    CONTROL_FLOW
    | Trait.STATEFUL
    | Trait.EFFECT
    | Trait.UNKNOWN
    | Trait.DROPOUT
    | Trait.DEBUG_SINK
    | Trait.DEBUG_TAP
    | Trait.SEND
    | Trait.OPTIONAL_INPUT
)
# Ops that their formats call pure, but that draw numbers, report, or need another library.
_ACTS_ANYWAY = re.compile(
    r"Stateless(?!If|While|Case)|Random|^Debug|^Flex|^_|^Xla|PyFunc|Collective"
)
_UNPACKS = re.compile(r"quant|^densify$", re.IGNORECASE)
_TAKES_BITS = re.compile(r"bit|shift|mod$|floor_?div", re.IGNORECASE)
LEAST_WEIGHTS = 65  # Fewer numbers than this are a shape or a setting.


def _acts(model: Model) -> Mask:
    graph = model.graph
    return graph.has(_ACTS) | graph.op.where(_ACTS_ANYWAY.search) | graph.mask(graph.calls.dst)


def _dequantizes(model: Model) -> Mask:
    graph, edges = model.graph, model.graph.edges
    found = graph.op.where(_UNPACKS.search)
    casts = edges[model.source.dialect.select(graph, ops.Cast)[edges.dst] & (edges.dst_port == 0)]
    for cast, *weight in zip(
        *(c.tolist() for c in (casts.dst, casts.src, casts.src_port)), strict=True
    ):
        stored, given = model.types(Tensor(*weight)), model.types(Tensor(cast))
        is_narrow = stored.dtype != "bool" and (bits_of(stored.dtype) or 32) < min(
            32, bits_of(given.dtype) or 32
        )
        found[cast] |= is_narrow and (stored.elements or 0) >= LEAST_WEIGHTS
    return np.asarray(found)


def packed_weights(model: Model, edges: Edges) -> Mask:
    """Select the weights that these edges read, of at most 8 bits or taken apart by bits."""
    graph = model.graph
    on_bits = graph.op.where(_TAKES_BITS.search) & graph.ops
    taken_apart = reach(on_bits, edges.dst, edges.src)

    def is_packed(constant: int) -> bool:
        known = model.source.output_type(graph, Tensor(constant))
        is_narrow = known.dtype != "bool" and (bits_of(known.dtype) or 32) <= 8
        holds_bits = taken_apart[constant] and "int" in (known.dtype or "")
        return (is_narrow or holds_bits) and (known.elements or 0) >= LEAST_WEIGHTS

    constants = np.flatnonzero(graph.has(Trait.CONSTANT) & graph.mask(edges.src))
    return graph.mask(list(filter(is_packed, constants.tolist())))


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
