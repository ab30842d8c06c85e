"""From running a cell to a usable view in the browser: the explorer, and a bare FigureWidget.

Each trial has a new JupyterLab, kernel and browser, with graphlab and plotly imported. It runs the
cell twice. A time is the least of a few trials, with the two sides in turns.
"""

import tempfile
import time
from pathlib import Path

from tests.benchmarks.tiling import SAMPLE
from tests.browser import chromium, jupyter

TRIALS = 3
# A cell, and the elements that are on the page once its output can be used.
EXPLORER = f"gl.explore({SAMPLE!r})", [".gm-box", ".gl-timeline select", "[role=tab]"]
FIGURE_WIDGET = "go.FigureWidget(go.Scatter(y=[1, 3, 2]))", [".js-plotly-plot .point"]

_ALL_SHOWN = """(selectors) => selectors.every(
    (selector) => document.querySelector(`.jp-OutputArea ${selector}`)?.checkVisibility()
)"""


def rows():
    trials = [(*_trial(*EXPLORER), *_trial(*FIGURE_WIDGET)) for _ in range(TRIALS)]
    first, again, their_first, their_again = map(min, zip(*trials, strict=True))
    return [
        {
            "cell": label,
            "explorer, s": ours,
            "FigureWidget, s": theirs,
            "ratio": theirs / ours,
            "no later": "met" if ours <= theirs else "**missed**",
        }
        for label, ours, theirs in (("first", first, their_first), ("again", again, their_again))
    ]


def _trial(code, selectors):
    with (
        tempfile.TemporaryDirectory() as folder,
        chromium.watched_page(height=720) as (page, faults),
        jupyter.server(Path(folder)) as address,
    ):
        lab = jupyter.Notebook(page, address, Path(folder))
        lab.execute("import plotly.graph_objects as go")
        seconds = [_seconds(lab, code, selectors) for _ in range(2)]
        assert not faults, faults
    return seconds


def _seconds(lab, code, selectors):
    lab.run("pass")
    assert not lab.page.evaluate(_ALL_SHOWN, selectors)
    started = time.perf_counter()
    lab.run(code)
    lab.page.wait_for_function(_ALL_SHOWN, arg=selectors)
    return time.perf_counter() - started
