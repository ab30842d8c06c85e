"""What all views share: they follow a session, and turn gestures into its methods."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets

from graphlab.core.model import Model
from graphlab.support.errors import UsageError
from graphlab.support.notes import Note
from graphlab.widgets.controls import Widget, close_all, show_if
from graphlab.widgets.elements import Markup
from graphlab.widgets.session import Session, State, is_unattended, still


class View(ipywidgets.VBox):  # type: ignore[misc]
    """Shows a model, a trace or an explorer. `session` holds the step and the selection."""

    __all__ = ()

    follows: tuple[str, ...] = ()  # Which of "sizes" and "machine" its figures are for.
    _needs_model = True
    _for_any_model: tuple[str, ...] = ()  # Kinds of click that hold whichever model is open.
    _speaks_for_session = False  # Whether it also shows the messages that no view caused.

    def __init__(self, subject: Any = None, *, _is_part: bool = False) -> None:
        super().__init__()
        self.session = subject if isinstance(subject, Session) else Session()
        if subject is not None and subject is not self.session:
            self.session.load(subject)
        self._speaks_for_session |= not _is_part
        self.is_visible = True
        self._shown: State | None = None
        self._messages = Markup(lambda _: self.session.clear_messages()).add_class("gl-messages")
        self._body = ipywidgets.VBox().add_class("gl-body")
        self._start_afresh()
        self.add_class("gl-view")
        self.session.observe(lambda _: self._show_messages(), ["status", "notice"])
        self.session.observe(lambda _: self.refresh(), "state")
        self._show_messages()
        self.refresh()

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
    def model(self) -> Model:
        return self.session.model

    def handle_click(self, value: str) -> None:
        """Handle a click on `kind:argument` with the method `_clicked_kind`."""
        kind, _, argument = value.partition(":")
        with self.session.working("Working", place=self):
            if kind not in self._for_any_model:
                self._require_same_model()
            getattr(self, f"_clicked_{kind}")(argument)

    def _require_same_model(self) -> None:
        """Another model may have opened while the gesture waited for the kernel."""
        if self._opening != self.session.state.opening:
            note = Note("model_closed", "That was meant for the model before. Nothing was done.")
            raise UsageError(note)

    def _clicked_node(self, node: str) -> None:
        self.session.selection = int(node) if node else None

    def _clicked_step(self, where: str) -> None:
        step, _, branch = where.partition(":")
        if branch and int(branch) != self.session.branch:
            self.session.branch = int(branch)
        self.session.step = int(step)

    def _button(
        self, label: str, action: Callable[[], object], doing: str, **traits: Any
    ) -> Widget:
        button = ipywidgets.Button(description=label, layout={"width": "auto"}, **traits)
        button.on_click(self.gesture(action, doing))
        return button

    def submit(self, label: str, action: Callable[[], object], doing: str, **traits: Any) -> Widget:
        """Return the button that Enter presses, in a `form`. A double click presses it once."""
        return self._button(label, action, doing, **traits).add_class("gl-submit")

    def on_change(self, control: Widget, action: Callable[[], object]) -> Widget:
        control.observe(self.gesture(action, "Working"), "value")
        return control

    def gesture(self, action: Callable[[], object], doing: str) -> Callable[[object], None]:
        def handle(_: object) -> None:
            with self.session.working(doing, place=self):
                self._require_same_model()
                action()

        return handle

    def _start_afresh(self) -> None:
        """Nothing that was ticked, typed or filtered for one model carries over to the next."""
        self._opening, self._shown = self.session.state.opening, None
        earlier, parts = self._body.children, self._build()
        self._body.children = parts
        self.children = [self._body] if self._messages in parts else [self._messages, self._body]
        close_all(widget for widget in earlier if widget is not self._messages)

    def _show_messages(self) -> None:
        places = (self, None) if self._speaks_for_session else (self,)
        status, notice = self.session.status, self.session.notice
        self._messages.fill(
            "messages",
            status=status if status.place in places else None,
            notice=notice if notice.place in places else None,
        )

    def _redraw(self) -> None:
        self._shown = None
        self.refresh()

    def refresh(self) -> None:
        state = self.session.state
        can_draw = bool(state.branches) or not self._needs_model
        show_if(can_draw, self._body)
        if not (can_draw and self.is_visible):
            return
        if state.opening != self._opening:
            self._start_afresh()
        shown, self._shown, is_current = self._shown, None, False
        with self.session.working(place=self, is_gesture=False):
            if shown is None or not state.shows_step_of(shown):
                with self.session.busy("Drawing", self):
                    self._draw()
            self._follow(state.node)
            self._shown, is_current = state, True
        # What a failed view still shows belongs to another step, and must not pass for this one.
        (self.remove_class if is_current else self.add_class)("gl-stale")
