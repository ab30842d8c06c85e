"""What a page needs in order to draw figures without a network."""

import json
from importlib.resources import files
from typing import Any

from plotly.offline import get_plotlyjs

from graphlab.plots import notebook, theme

PLOT_STYLE = (files(__package__) / "assets" / "plots.css").read_text("utf-8")


def plotly_script() -> str:
    return str(get_plotlyjs())


def plain_figure(figure: theme.Figure) -> dict[str, Any]:
    """Return the argument of `Plotly.react`."""
    return {**json.loads(figure.to_json()), "config": notebook.CONFIG}
