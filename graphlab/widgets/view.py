"""What all views share: they follow a session, and turn gestures into its methods."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets

from graphlab.core.model import Model
from graphlab.widgets.controls import Widget, close_all, show_if
from graphlab.widgets.elements import Markup
from graphlab.widgets.session import Session, State
from graphlab.widgets.stills import is_unattended, still


class View(ipywidgets.VBox):  # type: ignore[misc]
    """Shows a model, a trace or an explorer. `session` holds the step and the selection."""

    _needs_model = True
    _speaks_for_session = False  # Whether it also shows the messages that no view caused.

    def __init__(self, subject: Any = None, *, _is_part: bool = False) -> None:
        super().__init__()
        self.session = subject if isinstance(subject, Session) else Session()
        if subject is not None and subject is not self.session:
            self.session.load(subject)
        self._speaks_for_session |= not _is_part
        self._is_visible = True
        self._shown: State | None = None
        self._messages = Markup(lambda _: self.session._clear_messages()).add_class("gl-messages")
        self._body = ipywidgets.VBox().add_class("gl-body")
        self._start_afresh()
        self.add_class("gl-view")
        self.session.observe(lambda _: self._show_messages(), ["_status", "_notice"])
        self.session.observe(lambda _: self._refresh(), "_state")
        self._show_messages()
        self._refresh()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return still(self.session) if is_unattended() else super()._repr_mimebundle_(**options)

    def _build(self) -> Sequence[Widget]:
        """Make the controls, anew for each model. Messages go on top, unless listed among them."""
        raise NotImplementedError

    def _draw(self) -> None:
        """Show the session's step."""

    def _follow(self, node: int | None) -> None:
        """Show the selection. This must be quick on any graph."""

    @property
    def _model(self) -> Model:
        return self.session.model

    def _click(self, value: str) -> None:
        """Handle a click on `kind:argument` with the method `_clicked_kind`."""
        kind, _, argument = value.partition(":")
        with self.session._working("Working", place=self):
            getattr(self, f"_clicked_{kind}")(argument)

    def _clicked_node(self, node: str) -> None:
        self.session.selection = int(node) if node else None

    def _clicked_step(self, step: str) -> None:
        self.session.step = int(step)

    def _button(
        self, label: str, action: Callable[[], object], doing: str, **traits: Any
    ) -> Widget:
        button = ipywidgets.Button(description=label, layout={"width": "auto"}, **traits)
        button.on_click(self._gesture(action, doing))
        return button

    def _submit(
        self, label: str, action: Callable[[], object], doing: str, **traits: Any
    ) -> Widget:
        """Return the button that Enter presses, in a `form`. A double click presses it once."""
        return self._button(label, action, doing, **traits).add_class("gl-submit")

    def _on_change(self, control: Widget, action: Callable[[], object]) -> Widget:
        control.observe(self._gesture(action, "Working"), "value")
        return control

    def _gesture(self, action: Callable[[], object], doing: str) -> Callable[[object], None]:
        def handle(_: object) -> None:
            with self.session._working(doing, place=self):
                action()

        return handle

    def _start_afresh(self) -> None:
        """Nothing that was ticked, typed or filtered for one model carries over to the next."""
        self._opening, self._shown = self.session._state.opening, None
        earlier, parts = self._body.children, self._build()
        self._body.children = parts
        self.children = [self._body] if self._messages in parts else [self._messages, self._body]
        close_all(widget for widget in earlier if widget is not self._messages)

    def _show_messages(self) -> None:
        places = (self, None) if self._speaks_for_session else (self,)
        status, notice = self.session._status, self.session._notice
        self._messages.fill(
            "messages",
            status=status if status.place in places else None,
            notice=notice if notice.place in places else None,
        )

    def _redraw(self) -> None:
        self._shown = None
        self._refresh()

    def _refresh(self) -> None:
        state = self.session._state
        can_draw = bool(state.branches) or not self._needs_model
        show_if(can_draw, self._body)
        if not (can_draw and self._is_visible):
            return
        if state.opening is not self._opening:
            self._start_afresh()
        shown, self._shown, is_current = self._shown, None, False
        with self.session._working(place=self, is_gesture=False):
            if shown is None or not state.shows_step_of(shown):
                with self.session._busy("Drawing", self):
                    self._draw()
            self._follow(state.node)
            self._shown, is_current = state, True
        # What a failed view still shows belongs to another step, and must not pass for this one.
        (self.remove_class if is_current else self.add_class)("gl-stale")
