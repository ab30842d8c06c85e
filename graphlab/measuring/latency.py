"""From the laps of a benchmark to figures with intervals.

The runs of one load share its luck, such as where its weights lie in memory. So a load counts as
one observation, however many runs it made.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

CONFIDENCE = 0.95
MARGIN = 0.02  # A smaller difference is `same`, however sure.
_TRIMMED = 0.2  # Of the loads, at each end.


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def latency(loads: Sequence[Sequence[float]]) -> Interval:
    """Interval the time of one run, from each load's times."""
    return _estimate([float(np.median(np.log(times))) for times in loads])


def ratio(loads: Sequence[Sequence[float]], reference: Sequence[Sequence[float]]) -> Interval:
    """Compare each run with the reference's in the same turn, which met the same noise."""
    pairs = zip(loads, reference, strict=True)
    return _estimate([float(np.median(np.log(own) - np.log(other))) for own, other in pairs])


def change(relative: Interval) -> str:
    if relative.low > 1 + MARGIN:
        return "slower"
    return "faster" if relative.high < 1 / (1 + MARGIN) else "same"


def _estimate(logarithms: Sequence[float]) -> Interval:
    """Tukey and McLaughlin's interval of a trimmed mean, which one disturbed load cannot widen."""
    low, high = scipy.stats.mstats.trimmed_mean_ci(
        logarithms, (_TRIMMED, _TRIMMED), alpha=1 - CONFIDENCE
    )
    return Interval(*np.exp([(low + high) / 2, low, high]).tolist())
