"""The map's colours by FLOPs, memory and time."""

from collections.abc import Callable

import pandas as pd

from graphlab.analysis.scheduling.wording import duration
from graphlab.drawing.colouring import Colouring, from_series
from graphlab.performance.totals import short_count
from graphlab.support.wording import byte_size
from graphlab.widgets.session import Session

AMOUNTS = ("FLOPs", "memory", "time")

_COLUMNS = {"FLOPs": "flops", "memory": "bytes_written"}
_WORDS: dict[str, tuple[Callable[[float], str], str]] = {
    "FLOPs": (short_count, "{} FLOPs in one run, estimated"),
    "memory": (lambda size: byte_size(int(size)), "{} of outputs written in one run, estimated"),
    "time": (duration, "{} in nodes in one run, measured"),
}


def by_amount(session: Session, name: str, size: int) -> tuple[Colouring, str]:
    """Return the colouring of a map with `size` rows, and why any of its amounts are unknown."""
    known = session._performance
    if name != "time":
        costs = known.costs(session.model)
        amounts = costs[_COLUMNS[name]].astype(float) * costs["calls"].astype(float).fillna(1)
        amounts = amounts.mask(costs["calls"].eq(0).fillna(False), 0)
        why = "unknown in part: see Analyses, Costs"
    elif (times := known.profile(session.trace, session.step)) is not None:
        amounts = times["seconds"].astype(float).mask(times["calls"].eq(0).fillna(False), 0)
        why = "unknown: the runtime gave no time"
    else:
        amounts = pd.Series(float("nan"), range(size))
        why = "unknown: press Profile under Analyses, Costs"
    describe, legend = _WORDS[name]
    is_partial = amounts.isna().any()
    label = legend.format(("≥ " if is_partial else "") + describe(amounts.sum()))
    amounts = amounts.reindex(range(size), fill_value=0).rename(label)
    return from_series(amounts, size, describe), why if is_partial else ""
