"""Telling rounding from a fault in a model that magnifies it, as the log of a small sum does."""

from collections.abc import Sequence

import numpy as np

from graphlab.backends.running.base import Call, Value
from graphlab.core.types import Array
from graphlab.pipeline.step import Step
from graphlab.rewriting.external import ExternalPass
from graphlab.verification.comparison import Gap

MOST_MAGNIFIED = 100  # Times the tolerance. Past it, no difference is put down to rounding.
_SPREAD = 10  # A step rounds in many places, and a nudge only in one.


def may_round(step: Step | None) -> bool:
    """Tell whether a step may round differently. Another tool's may, as may another file."""
    if step is None or isinstance(step.pass_, ExternalPass):
        return True
    return not getattr(step.pass_, "exact", True)


def nudged(calls: Sequence[Call]) -> list[Call]:
    """Return the calls with each float moved to one of its two neighbours."""
    generator = np.random.default_rng(0)

    def nudge(value: Array) -> Array:
        if value.dtype.kind != "f":
            return value
        towards = np.where(generator.random(value.shape) < 0.5, -np.inf, np.inf)
        return np.where(value == 0, value, np.nextafter(value, towards.astype(value.dtype)))

    return [
        call._replace(feeds={name: nudge(value) for name, value in call.feeds.items()})
        for call in calls
    ]


def where_differing(expected: Value, actual: Value, of_nudge: Value) -> Value:
    """Keep what a nudge did to the elements that differ. Large ones say nothing of tiny ones."""
    values = (expected, actual, of_nudge)
    if all(isinstance(value, np.ndarray) and value.shape == expected.shape for value in values):
        return np.where(expected != actual, of_nudge, expected)
    return of_nudge


def is_explained(gap: Gap, of_nudge: Gap) -> bool:
    """Tell whether nudged inputs move the earlier model about as far as the step did."""
    return gap.error is not None and gap.error <= _SPREAD * (of_nudge.error or 0)
