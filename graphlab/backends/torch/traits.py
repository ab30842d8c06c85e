"""What nodes do beside computing a value: they write in place, share storage, or draw numbers.

A program runs its nodes in the order of the file, and no edge says that a write comes before a
read. So all that touches the storage of a write is pinned, and passes leave it as it is.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt

from graphlab import ops
from graphlab.backends.torch.op_table import TABLE
from graphlab.backends.torch.schemas import base_name, schema_of, with_defaults
from graphlab.backends.torch.values import InputRef, ports_in
from graphlab.core.columns import Ids, Mask, int32
from graphlab.core.graph import MAIN, Graph
from graphlab.core.traits import UNKNOWN_OP, Kind, Trait
from graphlab.core.walks import reach, with_callers

COND, WHILE_LOOP = "higher_order.cond", "higher_order.while_loop"
NO_GRAD = "higher_order.wrap_with_set_grad_enabled"
CLONE, ALIAS, RESHAPE = "aten.clone.default", "aten.alias.default", "aten.reshape.default"
STAYS = Trait.PINNED | Trait.MUST_RUN
"""Even if nothing reads it. A node that is only PINNED stays as it is, but goes if it is unread."""

_Arguments = Mapping[str, Any]
_WRITES = STAYS | Trait.STATEFUL | Trait.EFFECT | Trait.IN_PLACE
_ON_NUMBERS = ("operator.", "math.", "torch.sym_")
_PURE_AROUND_BODIES = {
    f"higher_order.{name}"
    for name in ("cond", "while_loop", "map_impl", "scan", "associative_scan", "flex_attention")
} | {NO_GRAD, "higher_order.wrap_with_autocast"}
_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_COPIES = ("clone", "alias", "lift_fresh", "lift_fresh_copy", "alias_copy")
_DETACHES = ("detach", "detach_")
_COMMUTATIVE = ("aten.add.Tensor", "aten.mul.Tensor", "aten.eq.Tensor", "aten.logical_and.default")
_COMPUTES = (ops.Layer, ops.Normalization, ops.Reduction, ops.Softmax, ops.Elementwise, ops.Measure)
# Their signatures do not say that they may return a view.
_HIDDEN_VIEWS = {"einsum", "lift", "set_", "set_data", "_unsafe_view", "unsafe_split"}
_HIDDEN_VIEWS |= {"unsafe_split_with_sizes", "conj_physical", *_DROPOUTS}
# What they give depends on how their input lies in memory.
_READS_STRIDES = {"as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter", "resize"}
_READS_STRIDES |= {"sym_stride", "sym_storage_offset", "view_as_complex", "_reshape_alias"}
_ALWAYS_CONTIGUOUS = {
    "linear",
    "mm",
    "addmm",
    "bmm",
    "embedding",
    "arange",
    "zeros",
    "ones",
    "full",
}


@lru_cache(maxsize=4096)
def op_traits(op: str) -> Trait:
    """Return the traits of a node that has only the arguments that it must have."""
    if op.startswith(_ON_NUMBERS) or op in _PURE_AROUND_BODIES:
        return Trait(0)
    return node_traits(op, {}) if schema_of(op) else UNKNOWN_OP | STAYS


def node_traits(op: str, arguments: _Arguments) -> Trait:
    if (schema := schema_of(op)) is None:
        return op_traits(op)
    name = base_name(op)
    if name.startswith(("_assert_", "sym_constrain_range", "_print")):
        return STAYS | Trait.DEBUG_SINK | Trait.ASSERTION
    if name in _COPIES:
        is_plain = arguments.get("memory_format") in (None, "preserve")
        return Trait.IDENTITY if is_plain else Trait(0)
    if schema.is_random and not _draws(with_defaults(op, arguments)):
        if name.rstrip("_") in _DROPOUTS:
            return Trait.IDENTITY
    elif schema.is_random and not _written(op, arguments):
        return STAYS | Trait.STATEFUL  # Without it, later draws would be others.
    if _written(op, arguments):
        return _WRITES
    if not schema.returns:
        return STAYS | Trait.STATEFUL | Trait.EFFECT
    operands = [
        each for each in arguments.values() if isinstance(each, InputRef) and not each.is_scalar
    ]
    commutes = op in _COMMUTATIVE and len(operands) == len(arguments) == 2
    return Trait.COMMUTATIVE if commutes else Trait(0)


def is_idle_dropout(op: str, arguments: _Arguments) -> bool:
    """Such a dropout returns its very input."""
    return base_name(op) in _DROPOUTS and not _draws(arguments)


def _draws(arguments: _Arguments) -> bool:
    is_off = any(arguments.get(flag) is False for flag in ("train", "training"))
    rates = ("dropout_p", "dropout", *(["p"] if "train" in arguments else []))
    return not is_off and not any(arguments.get(rate) == 0 for rate in rates)


def _written(op: str, arguments: _Arguments) -> list[str]:
    """Name the arguments that a node writes to. Most batch norms do so without saying it."""
    if (schema := schema_of(op)) is None:
        return []
    if "running_mean" in schema.parameters and not base_name(op).endswith("functional"):
        is_training = arguments.get("training") or arguments.get("use_input_stats")
        if is_training and arguments.get("running_mean") is not None:
            return ["running_mean", "running_var"]
    return [name for name, each in schema.parameters.items() if each.is_written]


def aliased_ports(op: str, arguments: _Arguments) -> list[int]:
    """Return the inputs with which a node's outputs may share storage."""
    names = _aliased_parameters(op)
    return [*ports_in([v for name, v in arguments.items() if names is None or name in names])]


@lru_cache(maxsize=4096)
def _aliased_parameters(op: str) -> frozenset[str] | None:
    """None means all."""
    if (schema := schema_of(op)) is None:
        return frozenset() if op.startswith(_ON_NUMBERS) else None
    tensors = frozenset(name for name, each in schema.parameters.items() if each.takes_tensors)
    if base_name(op) in _HIDDEN_VIEWS:
        return tensors
    declared = frozenset(name for name, each in schema.parameters.items() if each.is_aliased)
    computes = schema.is_pointwise or (op in TABLE and issubclass(TABLE[op].meaning, _COMPUTES))
    gives_tensors = any("Tensor" in returned for returned in schema.returns)
    return (
        tensors
        if schema.is_composite and gives_tensors and not (declared or computes)
        else declared
    )


def is_contiguous(op: str, arguments: _Arguments) -> bool:
    """Tell whether a node's output is in row-major order, however its inputs lie in memory."""
    layout = with_defaults(op, arguments).get("memory_format")
    if base_name(op) in ("clone", "contiguous"):
        return layout == "contiguous" or (base_name(op) == "contiguous" and layout == 0)
    return base_name(op) in _ALWAYS_CONTIGUOUS


def protect_storage(
    graph: Graph,
    arguments: Sequence[_Arguments],
    storages: Mapping[int, object],
    *,
    updated: Mask,
    is_functional: bool,
) -> tuple[npt.NDArray[np.uint64], Mask]:
    """Return the traits with all pinned that must stay as it is, and the rows that may be written.

    Args:
        arguments: By row.
        storages: By weight: a key that is equal for views of one stored tensor.
        updated: The inputs and weights that the signature overwrites after a run.
        is_functional: PyTorch has checked that no node writes, not even one of an unknown op.
    """
    edges, traits = graph.edges, graph.traits.copy()

    def change(nodes: Mask, *, add: int = 0, drop: int = 0) -> None:
        traits[nodes] = traits[nodes] & ~np.uint64(drop) | np.uint64(add)

    def sources(nodes: Mask, ports: Any) -> Ids:
        """Return pairs of a node and what it reads at its chosen ports."""
        pairs = [
            (row, graph.inputs(row)[port].node)
            for row in np.flatnonzero(nodes).tolist()
            for port in ports(graph.op[row], arguments[row])
        ]
        return int32(pairs).reshape(-1, 2).T

    # A detach is idle where no gradient could flow.
    has_gradient = graph.of_kind(Kind.INPUT, Kind.ARGUMENT) | graph.op.where("Parameter".__eq__)
    has_gradient = reach(has_gradient | graph.mask(graph.calls.dst), edges.src, edges.dst)
    idle = graph.op.where(lambda op: base_name(op) in _DETACHES) & ~has_gradient
    change(idle, add=Trait.IDENTITY, drop=_WRITES)

    writers = graph.has(Trait.IN_PLACE) & ~idle
    targets = sources(
        writers, lambda op, given: ports_in([given.get(n) for n in _written(op, given)])
    )
    unknown = graph.has(Trait.UNKNOWN) & (not is_functional)
    written = shared = graph.mask([])
    if writers.any() or unknown.any() or updated.any():
        links = np.c_[sources(graph.ops, aliased_ports), _through_bodies(graph), _twins(storages)]
        one, other = np.c_[links, links[::-1]]
        written = reach(graph.mask(targets[1]), one, other)
        shared = reach(written | unknown, one, other)
        updated = reach(updated, *np.c_[_twins(storages), _twins(storages)[::-1]])
    held = (shared | graph.consumers(shared[edges.src])) & graph.ops
    change(held, add=Trait.PINNED | Trait.STATEFUL, drop=Trait.IDENTITY | Trait.COMMUTATIVE)
    variables = (shared | updated) & graph.of_kind(Kind.WEIGHT)
    change(variables, add=Trait.VARIABLE, drop=Trait.CONSTANT)
    change(updated, add=STAYS)

    # Whether a reshape gives a view, and so whether a write reaches its input, depends on strides.
    may_copy = graph.op.where(
        lambda op: op not in TABLE or not issubclass(TABLE[op].meaning, _COMPUTES)
    )
    readers = graph.op.where(lambda op: base_name(op) in _READS_STRIDES or op == "aten.view.dtype")
    if (readers := readers | (shared & graph.ops & may_copy & ~graph.has(Trait.IN_PLACE))).any():
        settled = np.array([is_contiguous(graph.op[r], arguments[r]) for r in range(graph.size)])
        inherits = edges[~settled[edges.dst] | readers[edges.dst]]
        upstream = reach(readers, inherits.dst, inherits.src) & graph.ops
        change(upstream, add=Trait.PINNED, drop=Trait.IDENTITY | Trait.COMMUTATIVE)

    acts = graph.has(Trait.STATEFUL) & ~idle
    owners = graph.mask(graph.calls.dst)
    change(owners & with_callers(graph, held | acts), add=Trait.STATEFUL | Trait.NO_INLINE)
    change(owners & with_callers(graph, acts), add=STAYS)
    return traits, written


def _through_bodies(graph: Graph) -> Ids:
    """Link each node that has bodies with their arguments, and with what they return."""
    owner = np.zeros(graph.size, np.int32)
    owner[graph.calls.src] = graph.calls.dst
    ends = np.flatnonzero(graph.of_kind(Kind.ARGUMENT, Kind.RESULT) & (graph.scope != MAIN))
    returns = graph.edges[graph.mask(ends)[graph.edges.dst]]
    return np.array([np.r_[ends, returns.src], np.r_[owner[graph.scope[ends]], returns.dst]])


def _twins(storages: Mapping[int, object]) -> Ids:
    first: dict[object, int] = {}
    pairs = [(row, first.setdefault(storage, row)) for row, storage in storages.items()]
    return int32(pairs).reshape(-1, 2).T
