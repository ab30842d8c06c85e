"""How finely a model computes, and nudging it by that much to see what rounding does to it."""

from collections.abc import Sequence

import numpy as np

from graphlab import ops
from graphlab.backends.running.base import Call
from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import Array
from graphlab.core.walks import reach
from graphlab.workloads.critical_values import follows_from_inputs, value_flow

_EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
_LARGEST_WEIGHT, _MOST_WEIGHTS = 4096, 1000  # Biases and scales are enough to upset every sum.


def narrow_epsilons(model: Model) -> Array:
    """Return by node the epsilon of the narrowest float that its values passed through, or 0.

    A weight that is only stored narrowly, and widened before it is used, does not count.
    """
    graph, source, edges = model.graph, model.source, model.graph.edges
    varies, casts = follows_from_inputs(model), source.dialect.select(graph, ops.Cast)
    origins = model.in_role("feed") | (casts & varies)
    origins |= graph.producers(varies[edges.dst] & ~varies[edges.src])
    nodes = np.flatnonzero(origins)
    dtypes = np.array([source.output_type(graph, Tensor(n)).dtype for n in nodes.tolist()], object)
    epsilons = np.zeros(graph.size)
    for dtype, epsilon in _EPSILONS.items():
        if (narrow := nodes[dtypes == dtype]).size:
            epsilons[reach(graph.mask(narrow), *value_flow(model))] = epsilon
    return epsilons


def nudged_calls(calls: Sequence[Call], epsilon: float, seed: int) -> list[Call]:
    random = np.random.default_rng(seed)
    return [
        call._replace(feeds={name: _nudged(v, epsilon, random) for name, v in call.feeds.items()})
        for call in calls
    ]


def nudged_model(model: Model, epsilon: float, seed: int) -> Model:
    """Tokens cannot be nudged, and a deep model forgets a nudge that only its inputs got."""
    graph, source, edit = model.graph, model.source, Edit(model)
    random, count = np.random.default_rng(seed), 0
    for node in np.flatnonzero(graph.has(Trait.CONSTANT)).tolist():
        known = source.output_type(graph, Tensor(node))
        if "float" not in str(known.dtype) or not 0 < (known.elements or 0) <= _LARGEST_WEIGHT:
            continue
        if (value := source.constant(graph, node)) is not None and count < _MOST_WEIGHTS:
            edit.rewrite([node], "nudged", attributes={"value": _nudged(value, epsilon, random)})
            count += 1
    return model.with_same_types(graph=apply(edit).model.graph)


def _nudged(value: Array, epsilon: float, random: np.random.Generator) -> Array:
    """Change each float in its last bit. Round numbers stay: they may be counts or thresholds."""
    if value.dtype.kind != "f":
        return value
    step = max(epsilon, float(np.finfo(value.dtype).eps)) * random.choice([-1, 1], value.shape)
    with np.errstate(all="ignore"):
        moved = (value.astype(float) * (1 + step)).astype(value.dtype)
        return np.where((value.astype(float) * 16 % 1 == 0) | ~np.isfinite(moved), value, moved)
