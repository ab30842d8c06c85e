"""Opening a model, and choosing its roots."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from graphlab import datasets
from graphlab.analysis import kept_alive, likely_outputs
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind
from graphlab.formats.loading import load
from graphlab.support.errors import UsageError
from graphlab.widgets.controls import Widget, column, dropdown, row, show_if, text
from graphlab.widgets.elements import Markup, Upload
from graphlab.widgets.session import State
from graphlab.widgets.table import Table
from graphlab.widgets.view import View

_MOST_MATCHES = 6


class ModelPicker(View):
    _needs_model = False

    def _build(self) -> Sequence[Widget]:
        self._sample = dropdown("Sample", datasets.names(), value=None)
        self._on_change(self._sample, self._open_sample)
        self._path = text("Path", "a file or a SavedModel folder", "300px", continuous_update=False)
        self._on_change(self._path, lambda: self._open_path() if self._path.value else None)
        self._opened: tuple[str, State] | None = None
        self._facts, self._matches = Markup(self._click), Markup(self._click)
        self._search = text("Find a fetch or feed", "part of a name", "440px")
        self._on_change(self._search, self._suggest)
        self._roots, heading = Table(on_click=self._click), Markup()
        heading.say("Every root. The column `alone` counts the nodes that only this root needs.")
        self._root_section = column(self._search, self._matches, heading, self._roots)
        open_path = self._button("Open", self._open_path, "Opening")
        sources = row(self._sample, self._path, open_path, Upload(self._open_upload))
        return [sources, self._facts, self._root_section]

    def _draw(self) -> None:
        show_if(self.session.branches, self._root_section)
        if not self.session.branches:
            self._facts.fill("samples", samples=datasets.catalog().to_numpy().tolist())
            return
        self._facts.fill("facts", facts=self._input._facts())
        roots = kept_alive(self._input).sort_values("alone", ascending=False, kind="stable")
        self._roots.show(roots)
        self._likely = likely_outputs(self._input)
        self._suggest()

    def _follow(self, node: int | None) -> None:
        self._roots._mark(node)

    @property
    def _input(self) -> Model:
        return self.session.trace[0].model

    def _open_sample(self) -> None:
        if name := self._sample.value:
            self.session._start(datasets.load(name), f"gl.datasets.load({name!r})")

    def _open_path(self) -> None:
        if not (path := self._path.value.strip()):
            raise UsageError("Type the path of a model, on the machine that runs the kernel.")
        # A click on Open comes just after the change of the field, which has opened the path.
        if self._opened != (path, self.session._state):
            self.session.load(path)
            self._sample.value, self._opened = None, (path, self.session._state)

    def _open_upload(self, name: str, content: Callable[[], bytes]) -> None:
        with self.session._working("Opening"):
            self.session._start(replace(load(content()), name=name), f"gl.load({name!r})")
            self._sample.value = None

    def _suggest(self) -> None:
        typed, roots = self._search.value.strip(), self._input.roots
        inputs = roots["name"][roots["role"] == "feed"].head(_MOST_MATCHES // 2).tolist()
        names, more = [*self._likely[: _MOST_MATCHES - len(inputs)], *inputs], 0
        if typed:
            names, more = _matching_tensors(self._input, typed)
        self._matches.fill(
            "root_choices",
            typed=typed,
            names=list(dict.fromkeys(names)),
            more=more,
            named=self.session._named,
        )

    def _clicked_sample(self, name: str) -> None:
        self._sample.value = name

    def _clicked_root(self, choice: str) -> None:
        role, _, name = choice.partition(":")
        named = self.session._named
        named[role] = [n for n in named[role] if n != name] + [name] * (name not in named[role])
        self.session.set_roots(named["fetch"] or None, named["feed"])


def _matching_tensors(model: Model, typed: str) -> tuple[list[str], int]:
    """Return the shortest names that match, and how many more do. An exact name comes first."""
    graph, source = model._graph, model._source
    matches = np.asarray(pc.match_substring(graph.name, typed, ignore_case=True))
    nodes = np.flatnonzero(matches & (graph.scope == MAIN) & graph.of_kind(Kind.OP, Kind.INPUT))
    lengths = np.asarray(pc.binary_length(graph.name.take(nodes)))
    shortest = nodes[np.argsort(lengths, kind="stable")[:_MOST_MATCHES]]
    tensors = [Tensor(node) for node in shortest.tolist()]
    with suppress(UsageError):
        tensors.insert(0, source.find_tensor(graph, typed))
    return [source.tensor_name(graph, tensor) for tensor in tensors], len(nodes) - len(shortest)
