"""Step through machine-learning graph optimizations, with every decision explained.

The names in `__all__`, here and in the modules that it lists, are the public interface. A class
with an `__all__` of its own shares its other members only with the rest of graphlab.
"""

from typing import TYPE_CHECKING

from graphlab.support.errors import (
    EdgeLimitError,
    FormatError,
    GraphlabError,
    LimitError,
    MalformedGraphError,
    MissingExtraError,
    PassError,
    UsageError,
)
from graphlab.support.lazy import on_first_use
from graphlab.support.version import __version__

if TYPE_CHECKING:
    from graphlab import analysis, datasets, ops, passes, plots, widgets
    from graphlab.analysis.comparison import diff, export_lineage
    from graphlab.backends.loading import load, save
    from graphlab.core.editing.edit import Edit
    from graphlab.core.graph import Tensor
    from graphlab.core.model import Model
    from graphlab.core.reasons import Guard, Reason
    from graphlab.costing.costs import costs
    from graphlab.costing.tensors import tensors
    from graphlab.drawing import draw
    from graphlab.measuring.benchmark import benchmark
    from graphlab.measuring.compare import compare
    from graphlab.measuring.profile import profile
    from graphlab.passes import Pass
    from graphlab.pipeline.ablation import ablate, blocked_by_placement, every_ablation, every_order
    from graphlab.pipeline.runner import run
    from graphlab.pipeline.step import Step
    from graphlab.pipeline.trace import Trace
    from graphlab.placement.schedule import schedule
    from graphlab.reporting import read_results, report
    from graphlab.rewriting import patterns
    from graphlab.rewriting.rules import RulePass, rule
    from graphlab.splitting import Split, split
    from graphlab.sweeping import sweep
    from graphlab.tuning import tune
    from graphlab.verification import verify
    from graphlab.widgets import explore
    from graphlab.workloads.machine import Machine

__all__ = [
    "EdgeLimitError",
    "Edit",
    "FormatError",
    "GraphlabError",
    "Guard",
    "LimitError",
    "Machine",
    "MalformedGraphError",
    "MissingExtraError",
    "Model",
    "Pass",
    "PassError",
    "Reason",
    "RulePass",
    "Split",
    "Step",
    "Tensor",
    "Trace",
    "UsageError",
    "__version__",
    "ablate",
    "analysis",
    "benchmark",
    "blocked_by_placement",
    "compare",
    "costs",
    "datasets",
    "diff",
    "draw",
    "every_ablation",
    "every_order",
    "explore",
    "export_lineage",
    "load",
    "ops",
    "passes",
    "patterns",
    "plots",
    "profile",
    "read_results",
    "report",
    "rule",
    "run",
    "save",
    "schedule",
    "split",
    "sweep",
    "tensors",
    "tune",
    "verify",
    "widgets",
]

__getattr__, __dir__ = on_first_use(__name__)
