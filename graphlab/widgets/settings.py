"""Fields for the session's input sizes and machine, which several views share."""

from dataclasses import replace
from typing import Any

import ipywidgets

from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.pipeline.text import parse_value
from graphlab.placement.scheduling import Machine
from graphlab.support.errors import UsageError
from graphlab.widgets.controls import Widget, text
from graphlab.widgets.view import View
from graphlab.workloads.types import Shapes

_EXAMPLE = "{'x': (8, 224, 224, 3)}"
_GIGA, _MICRO = 1e9, 1e-6


class Setting(ipywidgets.HBox):  # type: ignore[misc]
    """Text fields that stand for one attribute of the session."""

    def __init__(self, view: View, *fields: Widget) -> None:
        super().__init__(fields, layout={"flex_flow": "row wrap"})
        self._session = view.session
        self._shown, self._is_drawing = self._entered, False
        enter = view.gesture(self.enter, "Working")
        for field in fields:
            field.observe(lambda change: self._is_drawing or enter(change), "value")

    def enter(self) -> None:
        """Hand what was typed to the session. No button goes on past a field that is wrong."""
        if self._entered != self._shown:
            self._store(*self._entered)

    def draw(self) -> None:
        self._is_drawing = True
        self._shown = self._texts()
        for field, value in zip(self.children, self._shown, strict=True):
            field.value = value
        self._is_drawing = False

    @property
    def _entered(self) -> list[str]:
        return [field.value.strip() for field in self.children]

    def _store(self, *texts: str) -> None:
        raise NotImplementedError

    def _texts(self) -> list[str]:
        raise NotImplementedError


class InputSizes(Setting):
    def __init__(self, view: View) -> None:
        super().__init__(view, text("Input sizes", f"batch, or {_EXAMPLE}", "300px"))

    def _store(self, *texts: str) -> None:
        entered = texts[0].removeprefix("shapes=").rstrip(".")  # As pasted from a note.
        value: Any = parse_value(entered) if entered else {}
        if isinstance(value, int):
            if not (batched := _with_batch_size(self._session.model, value)):
                raise UsageError(
                    f"No input has an open batch size. Give whole shapes, as in {_EXAMPLE}."
                )
            value = {**self._session.shapes, **batched}
        if not isinstance(value, dict):
            raise UsageError(f"Input sizes takes a batch size, or such as {_EXAMPLE}.")
        self._session.shapes = value

    def _texts(self) -> list[str]:
        """A batch size stays one number, which is easier to read and to change than its dict."""
        if not (shapes := self._session.shapes):
            return [""]
        batch = next(iter(next(iter(shapes.values()))), None)
        is_batch = batch is not None and shapes == _with_batch_size(self._session.model, batch)
        return [repr(batch if is_batch else shapes)]


class MachineFields(Setting):
    def __init__(self, view: View) -> None:
        super().__init__(
            view,
            text("Devices", "the model's, or /gpu:0, /gpu:1", "250px"),
            text("Link GB/s", "assumed", "145px"),
            text("Latency µs", "assumed", "150px"),
        )

    def _store(self, *texts: str) -> None:
        session, (devices, bandwidth, latency) = self._session, texts
        if not any(texts):
            session.machine = None
            return
        own = replace(session.performance, machine=None).machine_for(session.trace, session.step)
        given: dict[str, Any] = {
            "devices": devices.replace(",", " ").split() or own.devices,
            "bandwidth": _scaled("Link GB/s", bandwidth, _GIGA),
            "latency": _scaled("Latency µs", latency, _MICRO),
        }
        session.machine = replace(session.machine or own, **given)

    def _texts(self) -> list[str]:
        machine: Machine | None = self._session.machine
        if machine is None:
            return ["", "", ""]
        return [
            ", ".join(machine.devices).replace("/job:localhost/replica:0/task:0", ""),
            "" if machine.bandwidth is None else f"{machine.bandwidth / _GIGA:.12g}",
            "" if machine.latency is None else f"{machine.latency / _MICRO:.12g}",
        ]


def _with_batch_size(model: Model, size: int) -> Shapes:
    """Give each input whose first size is open this one. Its other open sizes stay open."""
    feeds, shapes = model.root_table[model.root_table["role"] == "feed"], {}
    for name, node, port in zip(feeds["name"], feeds["id"], feeds["port"], strict=True):
        sizes = model.source.output_type(model.graph, Tensor(int(node), int(port))).numbers
        if sizes and sizes[0] is None:
            shapes[name] = (size, *sizes[1:])
    return shapes


def _scaled(label: str, entered: str, scale: float) -> float | None:
    try:
        return float(entered) * scale if entered else None
    except ValueError:
        raise UsageError(f"{label} takes a number, not {entered!r}.") from None
