"""Forwards to the new homes of these names."""

from graphlab.placement.schedule import Schedule, schedule  # noqa: F401
from graphlab.workloads.machine import Machine  # noqa: F401
