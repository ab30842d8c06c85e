"""A model as Grappler sees it: the `GrapplerItem`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphlab.core import walks
from graphlab.core.columns import Mask
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.problems import Flaw, refuse
from graphlab.core.traits import Kind, Trait
from graphlab.support.arguments import takes
from graphlab.support.errors import listing
from graphlab.support.terminal import printable_lines

_SECONDS_PER_TABLE = 30 * 60  # Grappler's allowance for filling a table from files.


class QueueRunner(NamedTuple):
    queue: str
    enqueue_ops: tuple[str, ...]
    close_op: str | None
    cancel_op: str | None


@dataclass(frozen=True, repr=False)
class Item:
    """A model's roots by role, and what each group of them needs."""

    id: str
    feeds: tuple[str, ...]
    fetches: tuple[str, ...]
    init_ops: tuple[str, ...]
    expected_init_time: int | None  # In seconds. Only tables give a basis for an estimate.
    save_op: str | None
    restore_op: str | None
    save_restore_tensor: str | None
    queue_runners: tuple[QueueRunner, ...]
    keep_ops: tuple[str, ...]
    non_differentiable_rewrites: bool
    _model: Model = field(compare=False)

    def main_fan_in(self) -> pd.DataFrame:
        """Return the nodes that one training or inference step runs."""
        return _fan_in(self._model, self._model.in_role("fetch"))

    def enqueue_fan_in(self) -> pd.DataFrame:
        """Return the nodes that fill the queues."""
        return fan_in(
            self._model, [op for runner in self.queue_runners for op in runner.enqueue_ops]
        )

    def init_fan_in(self) -> pd.DataFrame:
        """Return the nodes that initialization runs."""
        return _fan_in(self._model, self._model.in_role("init"))

    def main_variables(self) -> pd.DataFrame:
        """Return the variables that initialization sets, which is how Grappler finds them."""
        nodes = self.init_fan_in()
        return nodes[self._model.graph.has(Trait.VARIABLE)[nodes.index]]

    def nodes_to_preserve(self) -> set[str]:
        """Return the names in the main graph that no pass may take away."""
        graph = self._model.graph
        return set(graph.names_of(np.flatnonzero(self._model.preserved & (graph.scope == MAIN))))

    def __repr__(self) -> str:
        lines = [f"Item {self.id!r}"]
        for name in (entry.name for entry in fields(self) if entry.name not in ("id", "_model")):
            value = getattr(self, name)
            if isinstance(value, tuple):
                names = [str(getattr(part, "queue", part)) for part in value]
                value = listing(names, most=2) or None
            lines.append(f"  {name}: {value}")
        return printable_lines(lines)


@takes("Model")
def item(model: Model) -> Item:
    """Return the model's roots in the shape of Grappler's `GrapplerItem`."""
    roots = model.root_table

    def names(rows: "pd.Series[bool] | Mask") -> tuple[str, ...]:
        return tuple(roots["name"][rows].unique())

    def first(rows: "pd.Series[bool]") -> str | None:
        return next(iter(names(rows)), None)

    role, key = roots["role"], roots["key"]
    queues = key[role == "queue"].str.replace(r"^\w+ ", "", regex=True).unique()
    tables = len(names(roots["source"] == "table_initializer"))
    is_function = model.graph.kind[roots["id"]] == Kind.FUNCTION
    return Item(
        id=model.name,
        feeds=names(role == "feed"),
        fetches=names(role == "fetch"),
        init_ops=names(role == "init"),
        expected_init_time=tables * _SECONDS_PER_TABLE or None,
        save_op=first((role == "save") & ~roots["fed"]),
        restore_op=first(role == "restore"),
        save_restore_tensor=first((role == "save") & roots["fed"]),
        queue_runners=tuple(
            QueueRunner(
                queue,
                names(key == f"enqueue {queue}"),
                first(key == f"close {queue}"),
                first(key == f"cancel {queue}"),
            )
            for queue in queues
        ),
        keep_ops=names((role == "keep") & ~is_function),
        non_differentiable_rewrites=model.non_differentiable_rewrites,
        _model=model,
    )


@takes("Model")
def fan_in(model: Model, names: Sequence[str | int] | str | int) -> pd.DataFrame:
    """Return the rows of `model.nodes` that these tensors or node ids need, their own included.

    Raises `MalformedGraphError` if one of them reads a node that is not in the graph.
    """
    listed = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    find_tensor = partial(model.source.find_tensor, model.graph)
    nodes = [find_tensor(n).node if isinstance(n, str) else model.find(n) for n in listed]
    return _fan_in(model, model.graph.mask(nodes))


def _fan_in(model: Model, nodes: Mask) -> pd.DataFrame:
    needed = walks.fan_in(model.graph, nodes)
    missing = [p for p in model.flaws if p.flaw is Flaw.MISSING_INPUT and needed[p.node]]
    refuse(model.graph, missing, "fan_in")
    table = model.nodes
    return table[needed[table.index]]
