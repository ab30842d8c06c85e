"""The one place for the input sizes and the machine, which every view's figures are for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from graphlab.core.model import Model
from graphlab.pipeline.text import parse_value
from graphlab.support.errors import GraphlabError, UsageError
from graphlab.support.notes import Note
from graphlab.support.wording import shorten
from graphlab.widgets.controls import Field, Widget, row, show_if, text
from graphlab.widgets.messages import DEVICES, SIZES, sizes_text
from graphlab.widgets.view import View
from graphlab.workloads.machine import Machine
from graphlab.workloads.shapes import Shapes, input_types, named_shapes, plain_shapes, size_names

_LINKS = {"bandwidth": ("Link GB/s", 1e9), "latency": ("Latency µs", 1e-6)}
_NAME = re.compile(r"[^\s=,]+")
_SIZES = re.compile(r"([^\s=,]+)\s*=\s*((?:(?:\d+|\?)(?![^\s,=]*\s*=)[\s,]*)*)")
_LOCAL_HOST = "/job:localhost/replica:0/task:0"


class Settings(View):
    """Fields for the session's `shapes` and `machine`."""

    def _build(self) -> Sequence[Widget]:
        self._is_drawing = False
        self._sizes = text(SIZES, width="240px")
        self._sizes.layout.flex = "1 1 auto"
        self._devices = text(DEVICES, "the model's, or /gpu:0, /gpu:1", "255px")
        self._links = {name: text(label, "assumed", "152px") for name, (label, _) in _LINKS.items()}
        fields = [self._sizes, self._devices, *self._links.values()]
        enter = self.gesture(self._enter, "Working")
        for field in fields:
            field.observe(lambda change: self._is_drawing or enter(change), "value")
        self.add_class("gl-settings").offer(self.follows)
        return [row(*fields), self._messages]

    def offer(self, settings: tuple[str, ...]) -> None:
        """Show the fields that bear on the view at hand."""
        self.follows = settings
        show_if(settings, self)
        show_if("machine" in settings, self._devices)
        show_if("machine" in settings and self._has_links(), *self._links.values())

    def _has_links(self) -> bool:
        session = self.session
        if not session.branches:
            return False
        return len(session.performance.machine_for(session.trace, session.step).devices) > 1

    def _draw(self) -> None:
        known, self.session.bad_entry = self.session.performance, None
        machine = known.workload.machine
        links = known.links if machine is None else machine.arguments()
        self.offer(self.follows)
        self._is_drawing = True
        self._sizes.example = _example(self.model)
        self._sizes.value = _text_of(self.session.shapes)
        devices = () if machine is None else machine.devices
        self._devices.value = ", ".join(name.removeprefix(_LOCAL_HOST) for name in devices)
        for name, field in self._links.items():
            figure: Any = links.get(name)
            field.value = "" if figure is None else f"{figure / _LINKS[name][1]:.12g}"
        self._is_drawing, self._drawn_sizes = False, self._sizes.value

    def _enter(self) -> None:
        session, known = self.session, self.session.performance
        try:
            shapes = session.shapes
            if self._sizes.value != self._drawn_sizes:  # A pass may have fixed an earlier input.
                shapes = _read_sizes(self._sizes.value.strip(), self.model, shapes)
                input_types(self.model, shapes)
            links: Any = {name: _number(self._links[name], _LINKS[name][1]) for name in _LINKS}
            devices = self._devices.value.replace(",", " ").split()
            earlier = known.workload.machine or Machine(["/cpu:0"])
            machine = replace(earlier, devices=devices or earlier.devices, **links)
        except GraphlabError as error:
            session.bad_entry = error
            raise
        workload = replace(known.workload, shapes=shapes, machine=machine if devices else None)
        given = {name: figure for name, figure in links.items() if figure is not None}
        session.performance = replace(known, workload=workload, links={} if devices else given)


class WorkloadView(View):
    """A view that follows the settings. Outside an explorer, it shows their fields itself."""

    def __init__(self, subject: Any = None, *, _is_part: bool = False) -> None:
        self._settings: list[Settings] = []
        super().__init__(subject, _is_part=_is_part)
        if not _is_part:
            self._settings = [Settings(self.session, _is_part=True)]
            self._settings[0].offer(self.follows)
            self.children = [*self._settings, *self.children]

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self.children = [*self._settings, *self.children]

    def submit(self, label: str, action: Callable[[], object], doing: str, **traits: Any) -> Widget:
        """No button goes on past a setting that is wrong."""

        def checked() -> None:
            if self.session.bad_entry is not None:
                raise self.session.bad_entry
            action()

        return super().submit(label, checked, doing, **traits)


def _example(model: Model) -> str:
    names = list(filter(_NAME.fullmatch, size_names(model)))[:4]
    return shorten(" ".join(f"{name}=…" for name in names), 60) or "x=8,224,224,3"


def _read_sizes(typed: str, model: Model, earlier: Shapes) -> Shapes:
    """Take `batch=8 x=1,224,224,3`, a dict, or one number for every open first size."""
    names = size_names(model)
    if (pairs := _SIZES.findall(typed)) and not _SIZES.sub("", typed).strip(" ,"):
        shapes: dict[str, Any] = {}
        for name, listed in pairs:
            sizes = [None if size == "?" else int(size) for size in re.findall(r"\d+|\?", listed)]
            shapes[name] = sizes[0] if name in names and len(sizes) == 1 else sizes
        return plain_shapes(shapes)
    value = parse_value(typed) if typed and (typed.isdecimal() or typed[0] == "{") else typed or {}
    firsts = [shape[0] for shape in named_shapes(model).values() if isinstance(shape[0], str)]
    if isinstance(value, int) and firsts:
        return plain_shapes({**earlier, **dict.fromkeys(firsts, value)})
    if not isinstance(value, dict):
        template = "{option:shapes} takes such as {example}, not {typed!r}."
        raise UsageError(Note("bad_sizes", template, example=_example(model), typed=typed))
    return plain_shapes(value)


def _text_of(shapes: Shapes) -> str:
    is_plain = all(map(_NAME.fullmatch, shapes))
    return sizes_text(shapes) if is_plain else repr(shapes)


def _number(field: Field, scale: float) -> float | None:
    entered = field.value.strip()
    try:
        return float(entered) * scale if entered else None
    except ValueError:
        template = "{label} takes a number, not {entered!r}."
        note = Note("not_a_number", template, label=field.description, entered=entered)
        raise UsageError(note) from None
