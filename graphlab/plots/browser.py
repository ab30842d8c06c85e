"""What a page or an exported notebook needs in order to draw figures without a network."""

import json
from importlib.resources import files
from typing import Any, ClassVar

import plotly.graph_objects as go
import plotly.io as pio
from jinja2.utils import htmlsafe_json_dumps
from plotly.offline import get_plotlyjs

PLOT_STYLE = (files(__package__) / "assets" / "plots.css").read_text("utf-8")
CONFIG = {"displaylogo": False, "showSendToCloud": False, "responsive": True}

_PLOTLY_TYPE = "application/vnd.plotly.v1+json"
_DRAW = """<div style="height: {height}px"></div><script>{{
const [plot, figure] = [document.currentScript.previousElementSibling, {figure}];
addEventListener("load", () => Plotly.react(plot, figure));
}}</script>"""


def plotly_script() -> str:
    return str(get_plotlyjs())


def plain_figure(figure: go.Figure) -> dict[str, Any]:
    """Return the argument of `Plotly.react`."""
    return {**json.loads(figure.to_json()), "config": CONFIG}


class Figure(go.Figure):  # type: ignore[misc]
    """In Jupyter, plotly sends only its own output type, which nbconvert drops. This adds HTML."""

    # The cell whose output holds plotly's 5 MB script for the whole notebook, and which run of it.
    carrier: ClassVar[tuple[str | None, int] | None] = None

    def _ipython_display_(self) -> None:
        from IPython.core.getipython import get_ipython
        from IPython.display import display

        shell: Any = get_ipython()
        if pio.renderers.default != "plotly_mimetype" or not hasattr(shell, "get_parent"):
            super()._ipython_display_()  # The user, or another front end, chose a renderer.
            return
        figure = self._repr_mimebundle_()[_PLOTLY_TYPE]
        figure["config"] = figure.get("config", {}) | CONFIG
        page = _DRAW.format(height=self.layout.height or 450, figure=htmlsafe_json_dumps(figure))
        cell = shell.get_parent().get("metadata", {}).get("cellId")
        if _takes_script(cell, shell.execution_count):
            page = f"<script>{get_plotlyjs()}</script>{page}"
        display({_PLOTLY_TYPE: figure, "text/html": page}, raw=True)  # type: ignore[no-untyped-call]


def _takes_script(cell: str | None, run: int) -> bool:
    """The first figure does. Running its cell again clears that output, so the new one does too."""
    carrier = Figure.carrier
    if carrier is None or (cell is not None and cell == carrier[0] and run != carrier[1]):
        Figure.carrier = cell, run
        return True
    return False
