"""Two models from different files: matching their inputs and outputs."""

from contextlib import suppress
from typing import NamedTuple

import pandas as pd

from graphlab.backends.running.base import Runtime
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.roots import INFERRED
from graphlab.core.traits import Trait
from graphlab.core.types import TensorType
from graphlab.core.walks import fan_in
from graphlab.support.errors import UsageError

_NOUNS = {"feed": "input", "fetch": "output"}


class Port(NamedTuple):
    """An input or output, as callers know it."""

    role: str
    signature: str
    name: str  # A signature's key, or else the tensor's name.
    part: int  # A sparse tensor has several under one key.

    def __str__(self) -> str:
        where = f" of the signature {self.signature!r}" if self.signature else ""
        return f"{_NOUNS[self.role]} {self.name!r}{where}"


class Pair:
    def __init__(self, before: Model, after: Model) -> None:
        if before.format != after.format:
            raise UsageError(
                f"{before.name} is {before.format} and {after.name} is {after.format}. "
                "Only models of one format can be verified. gl.compare, or graphlab compare, "
                "measures the error between any two."
            )
        if _guesses_fetches(after):
            after = _fetching_like(after, before)
        elif _guesses_fetches(before):
            before = _fetching_like(before, after)
        self.before, self.after = before, after
        self._by_key = all((_ends(model)["key"] != "").any() for model in (before, after))
        self._old, self._new = _ports(before, self._by_key), _ports(after, self._by_key)

    def interface_changes(self, runtime: Runtime) -> list[tuple[str, str]]:
        """Return each input or output that is gone, new or of another type, with a sentence."""
        old, old_optional = _interface(self.before, self._old, runtime)
        new, new_optional = _interface(self.after, self._new, runtime)
        changes = [
            (port, "is gone") for port in old if port not in new and port not in old_optional
        ]
        changes += [
            (port, "is new") for port in new if port not in old and port not in new_optional
        ]
        for port in (port for port in old if port in new):
            was, now = old[port], new[port]
            # An optimizer may work out more of an output's shape, and the run compares that.
            is_reshaped = port.role == "feed" and was.shape != now.shape
            if is_reshaped or (was.dtype and now.dtype and was.dtype != now.dtype):
                changes.append((port, f"is {now} instead of {was}"))
            elif was.quantization != now.quantization:
                changes.append((port, "has another scale or zero point"))
        found = [(port.name, f"The {port} {what}") for port, what in changes]
        if runtime.orders_outputs and not self._by_key:
            found += reordered_outputs(self.before, self.after)
        return found

    def names(self) -> dict[str, str]:
        """Return the later model's name for each of the earlier one's inputs and outputs."""
        return {self._old[port][0]: self._new[port][0] for port in self._old if port in self._new}


def reordered_outputs(before: Model, after: Model) -> list[tuple[str, str]]:
    """Return the first output, of those that both have, that is now in another place."""
    old, new = (
        list(
            dict.fromkeys(r.name for r in m.root_rows if r.role == "fetch" and r.source != INFERRED)
        )
        for m in (before, after)
    )
    both = set(old) & set(new)
    old, new = ([name for name in names if name in both] for names in (old, new))
    text = "The output {!r} comes where {!r} did, and callers may take outputs by position"
    return [(was, text.format(now, was)) for was, now in zip(old, new, strict=True) if was != now][
        :1
    ]


def _ends(model: Model) -> pd.DataFrame:
    return model.root_table[model.root_table["role"].isin(list(_NOUNS))]


def _ports(model: Model, by_key: bool) -> dict[Port, tuple[str, Tensor]]:
    ports: dict[Port, tuple[str, Tensor]] = {}
    for root in _ends(model).to_dict("records"):
        end = (root["name"], Tensor(root["id"], root["port"]))
        port = Port(root["role"], "", root["name"], 0)
        if by_key and root["key"]:
            port = Port(root["role"], root["source"], root["key"], 0)
            while port in ports:
                port = port._replace(part=port.part + 1)
        ports[port] = end
    return ports


def _interface(
    model: Model, ports: dict[Port, tuple[str, Tensor]], runtime: Runtime
) -> tuple[dict[Port, TensorType], set[Port]]:
    """Return the types, and the inputs that callers can omit: defaults and stray placeholders."""
    graph, roots = model.graph, model.root_table
    guessed = graph.mask(roots["id"][roots["source"] == INFERRED])
    omissible = graph.has(Trait.OPTIONAL_INPUT) | (guessed & ~fan_in(graph, model.in_role("fetch")))
    types = {port: model.source.output_type(graph, end) for port, (_, end) in ports.items()}
    types |= {Port("feed", *key, 0): known for key, known in runtime.other_inputs(model).items()}
    return types, {p for p, (_, end) in ports.items() if p.role == "feed" and omissible[end.node]}


def _guesses_fetches(model: Model) -> bool:
    roots = model.root_table
    return bool((roots["source"][roots["role"] == "fetch"] == INFERRED).all())


def _fetching_like(model: Model, other: Model) -> Model:
    """A bare graph names no outputs, so it is asked for those of the other that it has."""
    found = []
    for name in other.tensors_in("fetch"):
        with suppress(UsageError):
            model.source.find_tensor(model.graph, name)
            found.append(name)
    return model.with_roots(fetch=found) if found else model
