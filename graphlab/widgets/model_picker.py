"""Opening a model, and choosing its roots."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from graphlab import datasets
from graphlab.analysis import kept_alive, likely_outputs
from graphlab.backends.loading import load
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.roots import INFERRED, USER
from graphlab.core.traits import Kind
from graphlab.pipeline.recipe import load_options, recipe
from graphlab.pipeline.trace import Trace
from graphlab.support.errors import GraphlabError, UsageError
from graphlab.support.files import write_atomically
from graphlab.support.notes import Note
from graphlab.widgets.controls import Widget, column, dropdown, form, show_if, text
from graphlab.widgets.elements import Markup, Upload
from graphlab.widgets.table import Table
from graphlab.widgets.timeline import describe_branch
from graphlab.widgets.view import View

_MOST_MATCHES = 6
_FOLDER = Path("graphlab-uploads")


class ModelPicker(View):
    _needs_model = False
    _for_any_model = ("sample", "reopen", "discard")

    def _build(self) -> Sequence[Widget]:
        self._sample = dropdown("Sample", datasets.names(), None, "170px")
        self.on_change(self._sample, self._open_sample)
        self._path = text("Path", "a file or a SavedModel folder", "240px")
        self._earlier, self._load_choices = Markup(self.handle_click), Markup(self.handle_click)
        self._facts, self._matches = Markup(self.handle_click), Markup(self.handle_click)
        self._search = text("Find a fetch or feed", "part of a name", "440px", is_live=True)
        self.on_change(self._search, self._suggest)
        self._roots, heading = Table(on_click=self.handle_click), Markup()
        heading.say("Every root. The column `alone` counts the nodes that only this root needs.")
        self._root_section = column(
            self._load_choices, self._search, self._matches, heading, self._roots
        )
        open_path = self.submit("Open", self._open_path, "Opening")
        sources = form(self._sample, self._path, open_path, Upload(self._open_upload))
        return [sources, self._messages, self._earlier, self._facts, self._root_section]

    def _draw(self) -> None:
        show_if(self.session.branches, self._root_section)
        if not self.session.branches:
            self._facts.fill("samples", samples=datasets.catalog().to_numpy().tolist())
            return
        work = [
            (state.opening, state.branches[0].model.name, map(describe_branch, state.branches))
            for state in reversed(self.session.state.set_aside)
        ]
        self._earlier.fill("earlier_work", work=work)
        self._facts.fill("facts", facts=self._input.facts())
        self._load_choices.fill("load_choices", options=_load_choices(self.session.trace))
        roots = kept_alive(self._input).sort_values("alone", ascending=False, kind="stable")
        self._roots.show(roots)
        self._likely = likely_outputs(self._input)
        self._suggest()

    def _follow(self, node: int | None) -> None:
        self._roots.mark(node)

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
        with self.session.working("Opening", place=self):
            self.session.load(open_upload(name, content()))

    def _suggest(self) -> None:
        typed, roots = self._search.value.strip(), self._input.roots
        inputs = roots["name"][roots["role"] == "feed"].head(_MOST_MATCHES // 2).tolist()
        names, more = [*self._likely[: _MOST_MATCHES - len(inputs)], *inputs], 0
        if typed:
            names, more = _matching_tensors(self._input, typed)
        named, is_found = self.session.named_roots, bool(names)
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

    def _clicked_reopen(self, opening: str) -> None:
        openings = [state.opening for state in self.session.state.set_aside]
        if int(opening) in openings:  # Or else an earlier click has reopened or discarded it.
            self.session.reopen(openings.index(int(opening)))

    def _clicked_discard(self, opening: str) -> None:
        self.session.discard(int(opening))

    def _clicked_sample(self, name: str) -> None:
        self.session.load(datasets.load(name))

    def _clicked_load(self, choice: str) -> None:
        option, _, value = choice.partition(":")
        model, named = self._input, self.session.named_roots
        options = load_options(model)
        options[option] = value
        again = load(model.path, fetch=named["fetch"] or None, feed=named["feed"], **options)
        self.session.load(replace(again, name=model.name))

    def _clicked_root(self, choice: str) -> None:
        role, _, name = choice.partition(":")
        if name not in (named := self.session.named_roots)[role]:
            named[role].append(name)
            self.session.set_roots(named["fetch"] or None, named["feed"])

    def _clicked_unroot(self, choice: str) -> None:
        role, _, name = choice.partition(":")
        if name in (named := self.session.named_roots)[role]:
            named[role].remove(name)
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


def _load_choices(trace: Trace) -> dict[str, dict[str, bool]]:
    """Return the options of `load` that leave a choice. Without a file, none does."""
    model = trace[0].model
    found = {o: values for o, values in model.source.load_choices(model).items() if len(values) > 1}
    return found if found and recipe(trace[:1]).loading is not None else {}


def open_upload(name: str, content: bytes) -> Model:
    """Store a model in a folder named for its content, where it can replace no other."""
    path = _FOLDER / hashlib.sha256(content).hexdigest()[:12] / Path(name).name
    write_atomically(path, [content])
    try:
        return replace(load(path), name=path.name)
    except GraphlabError as error:
        path.unlink()
        if not any(path.parent.iterdir()):
            os.removedirs(path.parent)
        note = Note("bad_upload", "{name} was not kept. {cause}", name=path.name, cause=error)
        raise type(error)(note) from error
