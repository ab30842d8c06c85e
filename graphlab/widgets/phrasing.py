"""Tables and notes that were made for Python, as the explorer shows them."""

import pandas as pd

from graphlab.placement.scheduling.wording import time_unit

_TIMES = {
    "seconds": "time",
    "start": "start",
    "end": "end",
    "waited": "waited",
    "seconds_saved": "saved without it",
    "busy_seconds": "busy",
    "load_seconds": "load time",
}
_ADVICE = {
    "Give the sizes of your inputs, as in shapes=": "Under Input sizes, type a batch size, or ",
    "Give shapes=, or seconds=gl.profile(model)": "Give Input sizes, or Profile under Costs",
    "Choose fetches to": "Choose fetches under Model to",
    "With measure=True,": "With `gl.costs(model, measure=True)`,",
}


def with_time_units(table: pd.DataFrame) -> pd.DataFrame:
    """Give each column of seconds the unit that suits it, and name the unit in its heading."""
    table = pd.DataFrame(table).copy()
    headings = {}
    for column in _TIMES.keys() & set(table.columns):
        seconds = table[column].astype(float)
        unit, scale = time_unit(seconds.abs().max())
        table[column], headings[column] = (seconds / scale).round(3), f"{_TIMES[column]}, {unit}"
    return table.rename(columns=headings)


def for_explorer(note: str) -> str:
    """Where a note names an argument, name the control instead."""
    for argument, control in _ADVICE.items():
        note = note.replace(argument, control)
    return note
