"""Fields, and the boxes that hold them. Their labels never hold a model's text."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import ipywidgets
import traitlets

from graphlab.support.errors import UsageError
from graphlab.widgets.elements import Element, script, static

Widget: TypeAlias = Any  # ipywidgets ships no types.


class Field(Element):
    """A text, a tick or a choice. Each change reaches the kernel as a message, as a click does.

    Messages keep their order, so a button acts on what the fields showed when it was pressed.
    ipywidgets' own controls hold back a second change while the kernel is busy, and a click
    overtakes it: use none of them but the button.
    """

    _esm = script("field.js")
    _css = static("field.css")
    kind = traitlets.Unicode().tag(sync=True)  # One of those in field.js.
    description = traitlets.Unicode().tag(sync=True)
    example = traitlets.Unicode().tag(sync=True)
    options = traitlets.List[str]().tag(sync=True)
    is_live = traitlets.Bool().tag(sync=True)  # A text is sent as it is typed, not once entered.
    shown = traitlets.Dict().tag(sync=True)  # The value, and the last change that it includes.
    value: Any = traitlets.Any(None, allow_none=True)

    def __init__(self, kind: str, label: str, value: object, width: str, **traits: Any) -> None:
        self._serial = 0
        shown, layout = {"value": value, "serial": 0}, {"width": width}
        super().__init__(
            kind=kind, description=label, value=value, shown=shown, layout=layout, **traits
        )

    def _receive(self, kind: str, value: Any, buffers: Sequence[bytes]) -> None:
        self._serial = max(self._serial, value["serial"])
        if not self.options or value["value"] in self.options:
            self.value = value["value"]
        self._show()

    @traitlets.observe("value")
    def _show(self, _: object = None) -> None:
        self.shown = {"value": self.value, "serial": self._serial}


def text(label: str, example: str = "", width: str = "220px", *, is_live: bool = False) -> Field:
    return Field("text", label, "", width, example=example, is_live=is_live)


def checkbox(label: str, value: bool = False, tooltip: str = "") -> Field:
    return Field("tick", label, value, "auto", tooltip=tooltip)


def toggle(label: str) -> Field:
    return Field("toggle", label, False, "auto")


def dropdown(label: str, options: Iterable[str], value: str | None, width: str = "auto") -> Field:
    return Field("menu", label, value, width, options=list(options))


def buttons(options: Iterable[str]) -> Field:
    """Return a row of buttons of which one is pressed, at first the first."""
    listed = list(options)
    return Field("buttons", "", listed[0], "auto", options=listed)


def row(*children: Widget) -> Widget:
    box = ipywidgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})
    return box.add_class("gl-row")


def form(*children: Widget) -> Widget:
    """Return a row in whose fields Enter presses the button from `View.submit`."""
    return row(*children).add_class("gl-form")


def column(*children: Widget) -> Widget:
    return ipywidgets.VBox(children)


def show_if(condition: object, *widgets: Widget) -> None:
    for widget in widgets:
        widget.layout.display = None if condition else "none"


def close_all(widgets: Iterable[Widget]) -> None:
    """ipywidgets holds on to a widget, and to the data behind it, until it is closed."""
    for widget in widgets:
        close_all(getattr(widget, "children", ()))
        widget.close()


def whole_number(field: Field) -> int | None:
    """Read a text field, which may be empty."""
    entered = field.value.strip()
    if entered and not entered.isdecimal():
        raise UsageError(f"{field.description} takes a whole number, not {entered!r}.")
    return int(entered) if entered else None
