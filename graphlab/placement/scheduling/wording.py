"""Forwards to the new homes of these names."""

from graphlab.costing.run import unnamed_fetches  # noqa: F401
from graphlab.support.wording import duration, time_change, time_unit  # noqa: F401
