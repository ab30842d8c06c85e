"""ipywidgets' controls, sized to their content. Their labels never hold a model's text."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import ipywidgets

from graphlab.support.errors import UsageError
from graphlab.widgets.elements import Menu

Widget: TypeAlias = Any  # ipywidgets ships no types.


def labelled(kind: type, label: str, width: str = "auto", **traits: Any) -> Widget:
    style = {"description_width": "initial"}
    return kind(description=label, style=style, layout={"width": width}, **traits)


def text(label: str, example: str = "", width: str = "220px", **traits: Any) -> Widget:
    """The kernel learns the text once it is entered, unless `continuous_update` is set.

    Set it where the kernel changes the placeholder: that wipes text which it has not heard of.
    """
    traits = {"continuous_update": False} | traits
    return labelled(ipywidgets.Text, label, width, placeholder=example, **traits)


def dropdown(label: str, options: Any = (), width: str = "auto", **traits: Any) -> Widget:
    return labelled(Menu, label, width, options=options, **traits)


def checkbox(label: str, value: bool = False, tooltip: str = "") -> Widget:
    return labelled(ipywidgets.Checkbox, label, value=value, tooltip=tooltip, indent=False)


def row(*children: Widget) -> Widget:
    box = ipywidgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})
    return box.add_class("gl-row")


def form(*children: Widget) -> Widget:
    """Return a row in whose fields Enter presses the button from `View._submit`."""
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


def whole_number(field: Widget) -> int | None:
    """Read a text field, which may be empty."""
    entered = field.value.strip()
    if entered and not entered.isdecimal():
        raise UsageError(f"{field.description} takes a whole number, not {entered!r}.")
    return int(entered) if entered else None
