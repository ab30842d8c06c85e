"""Forwards to the new homes of these names."""

from graphlab.costing.overview import *  # noqa: F403
