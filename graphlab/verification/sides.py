"""Running one of the two models: under the earlier one's names, and with the same random draws."""

import hashlib
import pickle
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphlab import ops
from graphlab.backends.running.base import Call, Failure, Inlet, Observations, Outputs, Runtime
from graphlab.backends.running.child import RunError
from graphlab.core.columns import NONE, TEXT, Mask, int32
from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import Array
from graphlab.core.walks import fan_in, fan_out, reach
from graphlab.support.errors import GraphlabError
from graphlab.support.notes import remark_of
from graphlab.verification.change import Change
from graphlab.workloads.critical_values import follows_from_inputs, value_flow

_SEEDS = 1 << 24  # ONNX stores a seed as a float.
_EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
_LARGEST_WEIGHT, _MOST_WEIGHTS = 4096, 1000  # Biases and scales are enough to upset every sum.


@dataclass(frozen=True, eq=False)
class Side:
    model: Model
    runtime: Runtime
    own_names: Mapping[str, str] = field(default_factory=dict)  # By the earlier model's.
    seeds: Mapping[int, int] = field(default_factory=dict)  # By random op.

    @cached_property
    def renamed(self) -> Model:
        """The model, with the earlier one's names for its roots. It is for reading, not running."""
        if not self.own_names:
            return self.model
        earlier, roots = {own: name for name, own in self.own_names.items()}, self.model.root_table
        names = pd.array([earlier.get(name, name) for name in roots["name"]], TEXT)
        return replace(self.model, root_table=roots.assign(name=names))

    @cached_property
    def seeded(self) -> Model:
        if not self.seeds:
            return self.model
        edit = Edit(self.model)
        for node in filter(self.model.graph.holds, self.seeds):
            attributes = self.runtime.seed_attributes(self.model, node, self.seeds[node])
            edit.set_node(int32([node]), "seeded", attributes=attributes)
        return self.model.with_same_types(graph=apply(edit).model.graph)

    def tensor(self, name: str) -> Tensor:
        return self.model.source.find_tensor(self.model.graph, self._own(name))

    def obstacles(self, fed: Collection[str]) -> dict[str, str]:
        found = self.runtime.obstacles(self.model, list(map(self._own, fed)))
        names = self.renamed.root_table["name"]
        return {name: found[self._own(name)] for name in names if self._own(name) in found}

    def run(self, calls: Sequence[Call]) -> list[Outputs]:
        """Raises `RunError` if the model cannot be written or loaded."""
        own = list(map(self._translated, calls))
        try:
            results = self.runtime.run(self.seeded, own)
        except GraphlabError as error:
            raise RunError(remark_of(error)) from error
        return [
            {name: outputs[as_own] for name, as_own in zip(call.fetches, made.fetches, strict=True)}
            for call, made, outputs in zip(calls, own, results, strict=True)
        ]

    def attempt(self, calls: Sequence[Call]) -> list[Outputs]:
        """Run the model. If it cannot be written or loaded, each of its outputs says so."""
        try:
            return self.run(calls)
        except RunError as error:
            return [dict.fromkeys(call.fetches, Failure(remark_of(error))) for call in calls]

    def watch(
        self, calls: Sequence[Call], inlets: Sequence[Inlet], nodes: Mask | None = None
    ) -> Observations:
        """Where the runtime cannot look, nothing is seen."""
        nothing = Observations(self.model.graph.mask([]), [{} for _ in calls])
        nodes = nothing.ran if nodes is None else nodes
        if not (inlets or nodes.any()):
            return nothing
        try:
            return self.runtime.watch(
                self.seeded, list(map(self._translated, calls)), nodes, inlets
            )
        except (RunError, GraphlabError):
            return nothing

    def nudged(self, calls: Sequence[Call], epsilon: float, seed: int) -> tuple["Side", list[Call]]:
        """Return the model and the calls with their floats changed in the last bit."""
        side = replace(self, model=nudged_model(self.model, epsilon, seed))
        return side, nudged_calls(calls, epsilon, seed)

    def _own(self, name: str) -> str:
        return self.own_names.get(name, name)

    def _translated(self, call: Call) -> Call:
        if call.reads_state or not self.own_names:
            return call
        feeds = {self._own(name): value for name, value in call.feeds.items()}
        return call._replace(feeds=feeds, fetches=list(map(self._own, call.fetches)))


class Draws(NamedTuple):
    earlier: dict[int, int]  # Seeds by node.
    later: dict[int, int]
    unsure: Mask  # The earlier nodes that follow from random ops whose draws may not be matched.


def match_draws(change: Change, runtime: Runtime) -> Draws:
    """Give each random op the seed of its partner. Those without one are paired in their order.

    That is a guess, and so is any pairing once a function was inlined: its calls shared one stream.
    """
    old, new = (random_ops(model, runtime) for model in (change.before, change.after))
    graph, back = change.before.graph, change.difference.back
    earlier = {
        node: zlib.crc32(f"{runtime.settings.seed} {node}".encode()) % _SEEDS + 1 for node in old
    }
    later = {node: earlier[back[node]] for node in new if back[node] in earlier}
    strays = [node for node in new if node not in later]
    lost = [node for node in old if change.difference.partner[node] not in later]
    later |= {node: earlier[partner] for node, partner in zip(strays, lost, strict=False)}
    is_rewired = (change.nodes & change.after.graph.mask(change.after.graph.calls.dst)).any()
    unsure = [
        node
        for node in old
        if (node in lost and strays) or (graph.scope[node] != MAIN and (node in lost or is_rewired))
    ]
    return Draws(earlier, later, fan_out(graph, graph.mask(unsure)))


def random_ops(model: Model, runtime: Runtime) -> list[int]:
    stateful = model.graph.has(Trait.STATEFUL) & fan_in(model.graph, model.in_role("fetch"))
    nodes = np.flatnonzero(stateful & model.graph.ops).tolist()
    return [node for node in nodes if runtime.seed_attributes(model, node, NONE) is not None]


def calls_key(calls: Sequence[Call]) -> bytes:
    digest = hashlib.sha256()
    for call in calls:
        digest.update(repr((list(call.fetches), call.signature, call.reads_state)).encode())
        for name, value in call.feeds.items():
            digest.update(repr((name, value.dtype, value.shape)).encode())
            is_text = value.dtype == object
            digest.update(pickle.dumps(value.tolist()) if is_text else value.tobytes())
    return digest.digest()


# How finely a model computes, and nudging it by that much to see what rounding does to it.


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
