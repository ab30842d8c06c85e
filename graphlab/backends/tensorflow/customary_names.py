"""What TensorFlow's own libraries call the nodes that they add around a model."""

import numpy as np
import pyarrow.compute as pc

from graphlab.core.columns import Mask
from graphlab.core.graph import Graph

DEFAULT_SIGNATURE = "serving_default"

_BOOKKEEPING = r"(^|/)(gradients|save|report_uninitialized_\w+)(_\d+)?/|/Initializer/"


def named_as_bookkeeping(graph: Graph) -> Mask:
    """Select gradients, savers, initializers and summaries."""
    in_scope = np.asarray(pc.match_substring_regex(graph.name, _BOOKKEEPING, ignore_case=True))
    named: Mask = in_scope | graph.op.where(lambda op: "Summary" in op)
    return named
