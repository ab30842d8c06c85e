"""Opening a model, and choosing its roots."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from graphlab import datasets
from graphlab.analysis import kept_alive, likely_outputs
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.roots import INFERRED, USER
from graphlab.core.traits import Kind
from graphlab.support.errors import UsageError
from graphlab.widgets.branch_labels import describe_branch
from graphlab.widgets.controls import Widget, column, dropdown, form, show_if, text
from graphlab.widgets.elements import Markup, Upload
from graphlab.widgets.savers import saver_choices, with_saver
from graphlab.widgets.table import Table
from graphlab.widgets.uploads import open_upload
from graphlab.widgets.view import View

_MOST_MATCHES = 6


class ModelPicker(View):
    _needs_model = False

    def _build(self) -> Sequence[Widget]:
        self._sample = dropdown("Sample", datasets.names(), "170px", value=None)
        self._on_change(self._sample, self._open_sample)
        self._path = text("Path", "a file or a SavedModel folder", "240px")
        self._earlier, self._savers = Markup(self._click), Markup(self._click)
        self._facts, self._matches = Markup(self._click), Markup(self._click)
        self._search = text(
            "Find a fetch or feed", "part of a name", "440px", continuous_update=True
        )
        self._on_change(self._search, self._suggest)
        self._roots, heading = Table(on_click=self._click), Markup()
        heading.say("Every root. The column `alone` counts the nodes that only this root needs.")
        self._root_section = column(self._savers, self._search, self._matches, heading, self._roots)
        open_path = self._submit("Open", self._open_path, "Opening")
        sources = form(self._sample, self._path, open_path, Upload(self._open_upload))
        return [sources, self._messages, self._earlier, self._facts, self._root_section]

    def _draw(self) -> None:
        show_if(self.session.branches, self._root_section)
        if not self.session.branches:
            self._facts.fill("samples", samples=datasets.catalog().to_numpy().tolist())
            return
        earlier = [state.branches for state in self.session._state.set_aside]
        work = [(traces[0].model.name, list(map(describe_branch, traces))) for traces in earlier]
        self._earlier.fill("earlier_work", work=work)
        self._facts.fill("facts", facts=self._input.facts())
        self._savers.fill("savers", savers=saver_choices(self.session.trace))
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
            self._clicked_sample(name)

    def _open_path(self) -> None:
        if not (path := self._path.value.strip()):
            raise UsageError("Type the path of a model, on the machine that runs the kernel.")
        self.session.load(path)

    def _open_upload(self, name: str, content: Callable[[], bytes]) -> None:
        with self.session._working("Opening", place=self):
            self.session.load(open_upload(name, content()))

    def _suggest(self) -> None:
        typed, roots = self._search.value.strip(), self._input.roots
        inputs = roots["name"][roots["role"] == "feed"].head(_MOST_MATCHES // 2).tolist()
        names, more = [*self._likely[: _MOST_MATCHES - len(inputs)], *inputs], 0
        if typed:
            names, more = _matching_tensors(self._input, typed)
        named, is_found = self.session._named, bool(names)
        names = list(dict.fromkeys([*named["fetch"], *named["feed"], *names]))
        self._matches.fill(
            "root_choices",
            typed=typed,
            is_found=is_found,
            choices={name: self._describe(name) for name in names},
            more=more,
            named=named,
        )

    def _describe(self, name: str) -> str:
        """Say what makes a tensor, and what the file or the search for outputs takes it for."""
        model = self._input
        node = model.source.find_tensor(model.graph, name).node
        roots = model.roots[model.roots["id"] == node].drop_duplicates(["role", "source"])
        roles = [_role(*root) for root in roots[["role", "source", "key"]].head(2).to_numpy()]
        if name in self._likely and not roles:
            roles = ["a likely output"]
        return ", ".join(filter(None, [model.graph.op[node], *roles]))

    def _clicked_reopen(self, index: str) -> None:
        self.session.reopen(int(index))

    def _clicked_discard(self, index: str) -> None:
        self.session._discard(int(index))

    def _clicked_sample(self, name: str) -> None:
        self.session.load(datasets.load(name))

    def _clicked_saver(self, name: str) -> None:
        self.session.load(with_saver(self._input, name, **self.session._named))

    def _clicked_root(self, choice: str) -> None:
        role, _, name = choice.partition(":")
        named = self.session._named
        if name in named[role]:
            named[role].remove(name)
        else:
            named[role].append(name)
        self.session.set_roots(named["fetch"] or None, named["feed"])


def _role(role: str, source: str, key: str) -> str:
    if source in (USER, INFERRED):
        return f"your {role}" if source == USER else f"inferred {role}"
    return f"{role} {key!r} of {source}" if key else f"{role} of {source}"


def _matching_tensors(model: Model, typed: str) -> tuple[list[str], int]:
    """Return the shortest names that match, and how many more do. An exact name comes first."""
    graph, source = model.graph, model.source
    matches = np.asarray(pc.match_substring(graph.name, typed, ignore_case=True))
    nodes = np.flatnonzero(matches & (graph.scope == MAIN) & graph.of_kind(Kind.OP, Kind.INPUT))
    lengths = np.asarray(pc.binary_length(graph.name.take(nodes)))
    shortest = nodes[np.argsort(lengths, kind="stable")[:_MOST_MATCHES]]
    tensors = [Tensor(node) for node in shortest.tolist()]
    with suppress(UsageError):
        tensors.insert(0, source.find_tensor(graph, typed))
    return [source.tensor_name(graph, tensor) for tensor in tensors], len(nodes) - len(shortest)
