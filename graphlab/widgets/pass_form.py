"""A form for any pass, made from its declaration."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args, get_origin

import ipywidgets

from graphlab.passes import Pass
from graphlab.pipeline.catalog import PassOption, built_in_passes, description, options, user_passes
from graphlab.pipeline.presets import PRESETS
from graphlab.pipeline.text import parse_value
from graphlab.rewriting.base import GuardedPass
from graphlab.support.errors import UsageError
from graphlab.widgets.controls import Widget, checkbox, column, dropdown, row, show_if, text, toggle
from graphlab.widgets.elements import Markup

_TEXT = "pipeline text"
_EMPTY = object()
_SETTINGS = {"machine", "shapes", "seconds"}


class OptionField(NamedTuple):
    widget: Widget
    read: Callable[[], object]  # Returns `_EMPTY` for a field that was left so.


class PassForm(ipywidgets.VBox):  # type: ignore[misc]
    """The options of the pass in `choice`. Each pass keeps what was entered for it.

    `settings` gives the values of the `_SETTINGS` that are left empty.
    """

    def __init__(self, settings: Callable[[], Mapping[str, object]]) -> None:
        super().__init__()
        self._settings = settings
        self.choice = dropdown("Pass", (), None, "215px")
        self.toggle = toggle("Options")
        self.summary = Markup().add_class("gl-summary")
        self._text = text("Pipeline", "prune_unreachable,model_pruner(rules='2017')", "98%")
        self._fields: dict[type[Pass], dict[str, OptionField]] = {}
        self._passes: dict[str, type[Pass]] = {}
        self.add_class("gl-options")
        self.choice.observe(lambda _: self._show_choice(), "value")
        self.toggle.observe(lambda _: self._show_options(), "value")
        self.list_passes()

    @property
    def can_narrow(self) -> bool:
        return issubclass(self._passes.get(self.choice.value, Pass), GuardedPass)

    def list_passes(self) -> None:
        """Also offer the passes that the notebook has defined by now."""
        if (passes := built_in_passes() | user_passes() | built_in_passes()) != self._passes:
            chosen, self._passes = self.choice.value, passes
            self.choice.options = [*PRESETS, *passes, _TEXT]
            self.choice.value = chosen if chosen in self.choice.options else next(iter(PRESETS))

    def pipeline(self) -> Pass | str:
        name: str = self.choice.value
        if name == _TEXT and not self._text.value.strip():
            raise UsageError("Type some passes, separated by commas.")
        if name not in self._passes:
            return str(self._text.value) if name == _TEXT else name
        cls = self._passes[name]
        entered = {option: field.read() for option, field in self._fields[cls].items()}
        given = {option: value for option, value in entered.items() if value is not _EMPTY}
        if left := (entered.keys() & _SETTINGS) - given.keys():
            given |= {
                name: v for name, v in self._settings().items() if name in left and v is not None
            }
        if missing := [o.name for o in options(cls) if o.required and o.name not in given]:
            raise UsageError(f"{name} needs the option {missing[0]}. Enter it under Options.")
        return cls(**given)

    def _show_choice(self) -> None:
        name, widgets, must_open = self.choice.value, [], False
        if cls := self._passes.get(name):
            if cls not in self._fields:
                self._fields[cls] = {option.name: _field(cls, option) for option in options(cls)}
            widgets = [field.widget for field in self._fields[cls].values()]
            must_open = any(option.required for option in options(cls))
            summary = description(cls)[0]
        elif name in PRESETS:
            summary = PRESETS[name].summary
        else:
            widgets, must_open = [self._text], True
            summary = "Passes and presets with their options, separated by commas."
        self.summary.fill("summary", summary=summary)
        self.children = widgets
        show_if(widgets, self.toggle)
        self.toggle.value = bool(widgets) and (must_open or self.toggle.value)
        self._show_options()

    def _show_options(self) -> None:
        """Options that are out of sight still apply, so the button says when any is set."""
        show_if(self.toggle.value, self)
        self.toggle.description = "Options"
        if not self.toggle.value and self._has_entries():
            self.toggle.description = "Options (set)"

    def _has_entries(self) -> bool:
        try:
            return str(self.pipeline()) != str(self.choice.value)
        except UsageError:
            return True


def _field(cls: type[Pass], option: PassOption) -> OptionField:
    if option.name == "disable":
        guards = {guard.name: guard.sentence for guard in cls.guards if not guard.required}
        boxes = _checkboxes(guards)
        hint = _hint("Guards. Switching one off marks the step unsafe.")
        return OptionField(column(hint, boxes.widget), lambda: _unticked(boxes.widget))
    field = _entry(option)
    return OptionField(row(field.widget, _hint(option.help)), field.read)


def _entry(option: PassOption) -> OptionField:
    name, default = option.name, None if option.required else option.default
    types = {get_origin(part) or part for part in (option.type, *_alternatives(option.type))}
    if Literal in types:
        choices = {str(choice): choice for choice in get_args(option.type)}
        menu = dropdown(name, choices, str(default))
        return OptionField(menu, lambda: choices.get(menu.value, _EMPTY))
    if bool in types:
        box = checkbox(name, bool(default))
        return OptionField(box, lambda: box.value)
    if Sequence in types and default and all(isinstance(item, str) for item in default):
        return _checkboxes(dict.fromkeys(default, ""))

    parse: Callable[[str], object] = str if str in types else parse_value
    example = "" if default in (None, ()) else str(default)
    if Mapping in types:
        example = '{"name": value}'
    elif Sequence in types:
        parse, example = _parse_list, "a name, an id" if name == "only" else "a, b"
    line = text(name, "as under Placement" if name in _SETTINGS else example, "340px")
    return OptionField(line, lambda: parse(line.value.strip()) if line.value.strip() else _EMPTY)


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if type(None) in get_args(annotation) else ()


def _parse_list(entered: str) -> object:
    if entered.startswith("["):
        return parse_value(entered)
    return [name.strip() for name in entered.split(",") if name.strip()]


def _checkboxes(tooltips: Mapping[str, str]) -> OptionField:
    boxes = [checkbox(name, True, tooltip) for name, tooltip in tooltips.items()]
    return OptionField(row(*boxes), lambda: [box.description for box in boxes if box.value])


def _unticked(boxes: Widget) -> list[str]:
    return [box.description for box in boxes.children if not box.value]


def _hint(sentence: str) -> Widget:
    """It keeps to one line, so that the guards under the options are in sight."""
    hint = Markup().add_class("gl-summary")
    hint.fill("summary", summary=sentence)
    return hint
