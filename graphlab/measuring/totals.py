"""Forwards to the new homes of these names."""

from graphlab.costing.costs import Totals  # noqa: F401
from graphlab.support.wording import coverage, short_count  # noqa: F401
