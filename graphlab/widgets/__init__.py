"""The explorer, and its parts.

Each part also works alone in a cell. Give it a model or a trace, or an explorer to follow.
"""

from graphlab.widgets.changes import Reductions
from graphlab.widgets.control_edges import ControlEdges
from graphlab.widgets.costs import Costs
from graphlab.widgets.explorer import Explorer, explore
from graphlab.widgets.graph_view import GraphView
from graphlab.widgets.inspector import Inspector
from graphlab.widgets.placement import Placement
from graphlab.widgets.schedule import Schedules
from graphlab.widgets.speed import Speed
from graphlab.widgets.table import Table, Tables
from graphlab.widgets.timeline import Timeline
from graphlab.widgets.verification import LayerErrors

__all__ = [
    "ControlEdges",
    "Costs",
    "Explorer",
    "GraphView",
    "Inspector",
    "LayerErrors",
    "Placement",
    "Reductions",
    "Schedules",
    "Speed",
    "Table",
    "Tables",
    "Timeline",
    "explore",
]
