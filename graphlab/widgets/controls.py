"""ipywidgets' controls, sized to their content. Their labels never hold a model's text."""

from typing import Any, TypeAlias

import ipywidgets

from graphlab.support.errors import UsageError

Widget: TypeAlias = Any  # ipywidgets ships no types.


def labelled(kind: type, label: str, width: str = "auto", **traits: Any) -> Widget:
    style = {"description_width": "initial"}
    return kind(description=label, style=style, layout={"width": width}, **traits)


def text(label: str, example: str = "", width: str = "220px", **traits: Any) -> Widget:
    return labelled(ipywidgets.Text, label, width, placeholder=example, **traits)


def dropdown(label: str, options: Any = (), width: str = "auto", **traits: Any) -> Widget:
    return labelled(ipywidgets.Dropdown, label, width, options=options, **traits)


def checkbox(label: str, value: bool = False, tooltip: str = "") -> Widget:
    return labelled(ipywidgets.Checkbox, label, value=value, tooltip=tooltip, indent=False)


def row(*children: Widget) -> Widget:
    box = ipywidgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})
    return box.add_class("gl-row")


def column(*children: Widget) -> Widget:
    return ipywidgets.VBox(children)


def show_if(condition: object, *widgets: Widget) -> None:
    for widget in widgets:
        widget.layout.display = None if condition else "none"


def whole_number(field: Widget) -> int | None:
    """Read a text field, which may be empty."""
    entered = field.value.strip()
    if entered and not entered.isdecimal():
        raise UsageError(f"{field.description} takes a whole number, not {entered!r}.")
    return int(entered) if entered else None
