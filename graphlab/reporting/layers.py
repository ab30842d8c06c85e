"""The report on a table of `compare`."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from graphlab.core.model import Model
from graphlab.core.tables import records
from graphlab.reporting.figures import code
from graphlab.support.errors import UsageError
from graphlab.support.version import __version__
from graphlab.support.wording import counted

_MOST_NAMED, _MOST_LISTED = 8, 100_000
_LONGEST_NOTE = 2000
_LISTED = {"name": "name", "module": "name", "op": "word"}
_LISTED |= {"error": "small", "own_error": "small", "cosine": "cosine", "non_finite": "word"}


def is_comparison(table: pd.DataFrame) -> bool:
    return "own_error" in table


def worst_layers(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["own_error"] > 0].nlargest(_MOST_NAMED, "own_error")


def headline(table: pd.DataFrame) -> str:
    outputs = table[table["is_output"]]
    if outputs.empty:
        return "No output has a counterpart."
    worst = outputs.loc[[outputs["error"].idxmax()]].to_dict("records")[0]
    if not worst["error"]:
        return f"No difference in {counted(len(outputs), 'output')}."
    if worst["error"] == float("inf"):
        return f"The output {code(worst['name'])} has a NaN or an infinity in only one model."
    return f"The output {code(worst['name'])} has an error of {error_text(worst['error'])}."


def error_text(error: float | None) -> str:
    if error is None or pd.isna(error):
        return "unknown"
    if error == float("inf"):
        return "not finite"
    return f"{error:.3g}"


def as_json(table: pd.DataFrame) -> str:
    """JSON has no infinity: `non_finite` tells such an error from an unknown one."""
    return json.dumps({"graphlab": __version__, **table.attrs, "layers": records(table)}, indent=1)


def summary(table: pd.DataFrame) -> str:
    return "\n".join(_markdown(table)) + "\n"


def page(table: pd.DataFrame, before: Model | None) -> str:
    from graphlab import plots  # The command line does without plotly.
    from graphlab.drawing import draw_for_report
    from graphlab.reporting.markup import drawable
    from graphlab.reporting.pages import whole_page

    worst, listed = worst_layers(table), table.head(_MOST_LISTED)
    kinds = {key: kind for key, kind in _LISTED.items() if listed[key].ne("").any()}
    around = None if worst.empty or pd.isna(worst["id"].iloc[0]) else int(worst["id"].iloc[0])
    return whole_page(
        "layers.html",
        graphlab=__version__,
        facts=table.attrs,
        headline=headline(table),
        tone="bad" if table.attrs["first_non_finite"] else "neutral",
        worst=worst.to_dict("records"),
        error_text=error_text,
        map=before and draw_for_report(before, around, table),
        depth=drawable([plots.error_by_depth(table)]),
        times=drawable([plots.time_by_module(table)] if "timing" in table.attrs else []),
        tensors=len(table),
        listing={
            "titles": [key.replace("_", " ") for key in kinds],
            "kinds": list(kinds.values()),
            "rows": [list(row.values()) for row in records(listed[list(kinds)])],
            "nothing": "No tensor matches.",
        },
    )


def require_whole(table: pd.DataFrame) -> None:
    if not ({*_LISTED, "is_output", "id"} <= set(table) and "share_matched" in table.attrs):
        raise UsageError("report takes the table of gl.compare with all its columns and attrs.")


def _markdown(table: pd.DataFrame) -> Iterator[str]:
    facts: dict[Any, Any] = table.attrs
    yield f"### graphlab compare: {code(facts['before'])} to {code(facts['after'])}\n"
    yield f"- **{headline(table)}**"
    yield from (f"- {code(note, _LONGEST_NOTE)}" for note in facts["notes"])
    if len(worst := worst_layers(table)):
        yield "\n| Tensor | Op | Own error | Built up |\n|---|---|--:|--:|"
    for row in worst.to_dict("records"):
        names = [code(row[key]).replace("|", "\\|") for key in ("name", "op")]
        yield f"| {' | '.join([*names, error_text(row['own_error']), error_text(row['error'])])} |"
