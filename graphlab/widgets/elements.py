"""The small pieces with a script of their own: markup, plots and an upload button."""

from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any
from uuid import uuid4

import anywidget
import traitlets

from graphlab.plots.browser import PLOT_STYLE, plain_figure, plotly_script
from graphlab.plots.theme import Figure
from graphlab.reporting.markup import render
from graphlab.support.errors import LimitError
from graphlab.support.limits import MAX_FILE_BYTES
from graphlab.widgets.messages import for_explorer


def static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")


def script(*names: str) -> str:
    """Join the files of a widget's script. The last exports `initialize` with its `render`."""
    return "".join(map(static, ("start.js", *names)))


class Element(anywidget.AnyWidget):  # type: ignore[misc]
    """A widget whose script sends messages of the form `{kind, value}`."""

    _css = static("widgets.css") + PLOT_STYLE
    comm_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, on_click: Callable[[str], object] | None = None, **traits: Any) -> None:
        comm_id = uuid4().hex
        super().__init__(model_id=comm_id, comm_id=comm_id, **traits)
        self._on_click = on_click
        self.on_msg(lambda _, message, buffers: self._receive(**message, buffers=buffers))

    def _receive(self, kind: str, value: Any, buffers: Sequence[bytes]) -> None:
        if kind == "click" and self._on_click is not None:
            self._on_click(value)


class Markup(Element):
    """A filled template. A click on an element with `data-click` reports that attribute.

    The kernel may read a click long after, so it names its subject and never a row's position.
    """

    _esm = script("input.js", "markup.js")
    html = traitlets.Unicode().tag(sync=True)

    def fill(self, template: str, /, **values: object) -> None:
        self.html = render(__package__, f"{template}.html", worded=for_explorer, **values)

    def say(self, *sentences: object, lead: str = "") -> None:
        self.fill("sentences", sentences=sentences, lead=lead)


class Charts(Element):
    """Figures, one under another. A click on a point reports its `customdata`.

    plotly's own widget carries 5 MB of script in each instance. These fetch it once a page.
    """

    _esm = script("charts.js")
    figures = traitlets.List[Any]().tag(sync=True)
    marked = traitlets.Unicode().tag(sync=True)

    def draw(self, *figures: Figure) -> None:
        """Where figures say why they are empty, each reason is given once."""
        distinct: dict[object, Figure] = {}
        for figure in figures:
            distinct.setdefault(
                id(figure) if figure.data else figure.layout.meta["message"], figure
            )
        self.figures = [plain_figure(figure) for figure in distinct.values()]

    def _receive(self, kind: str, value: Any, buffers: Sequence[bytes]) -> None:
        if kind == "plotly":
            self.send({}, [plotly_script().encode()])
        super()._receive(kind, value, buffers)


class Upload(Element):
    """Sends a file in pieces, since Jupyter drops the connection on a message past 10 MB."""

    _esm = script("upload.js")
    limit = traitlets.Int(MAX_FILE_BYTES).tag(sync=True)

    def __init__(self, on_file: Callable[[str, Callable[[], bytes]], object]) -> None:
        super().__init__()
        self._on_file = on_file
        self._pieces: list[bytes] = []

    def _receive(self, kind: str, value: Any, buffers: Sequence[bytes]) -> None:
        if kind == "piece":
            self._pieces[value:] = buffers
            self.send({})
            return
        pieces, self._pieces = self._pieces, []

        def content() -> bytes:
            if kind == "too_large":
                raise LimitError(f"{value} is past the limit of {self.limit:,} bytes.")
            return b"".join(pieces)

        self._on_file(value, content)
