"""The HTML and Markdown forms of a report."""

from graphlab.drawing import draw
from graphlab.plots.browser import PLOT_STYLE, plotly_script
from graphlab.reporting.figures import figures_of
from graphlab.reporting.markup import render
from graphlab.reporting.results import Report, Results
from graphlab.reporting.sections import MOST_DRAWN, sections


def page(report: Report) -> str:
    return whole_page(
        "report.html",
        **report.results,
        figures=figures_of(report.runs),
        maps=[draw(trace)._repr_svg_() for trace in report.traces[:MOST_DRAWN]],
        sections=sections(report),
    )


def summary(results: Results) -> str:
    return render(__package__, "summary.md", **results, figures=figures_of(results["runs"]))


def whole_page(template: str, **values: object) -> str:
    return render(__package__, template, plotly=plotly_script(), plot_style=PLOT_STYLE, **values)
