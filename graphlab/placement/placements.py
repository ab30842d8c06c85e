"""The placer's results as tables."""

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, int32, strings, text_column
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes, names_or_blank
from graphlab.support.arguments import takes
from graphlab.workloads.placer import DEFAULT_DEVICE, WHYS, place


@takes("Model")
def placement(model: Model, *, default_device: str = DEFAULT_DEVICE) -> pd.DataFrame:
    """Return the device that each node runs on, and why.

    `because` names the node that decided it. Nodes with one `group` number must share a device.
    """
    graph, placed = model.graph, place(model, default_device)
    nodes = np.flatnonzero(graph.ops)
    why = placed.why[nodes]
    return pd.DataFrame(
        {
            **describe_nodes(graph, nodes),
            "requested": text_column(graph.device.take(nodes)),
            "device": text_column(placed.device.take(nodes)),
            "why": text_column(strings([reason.name for reason in WHYS]).take(why)),
            "because": text_column(names_or_blank(graph, placed.because[nodes])),
            "group": placed.group[nodes].astype(np.int64),
        },
        index=pd.Index(nodes, name="id"),
    )


@takes("Model")
def placement_conflicts(model: Model, *, default_device: str = DEFAULT_DEVICE) -> pd.DataFrame:
    """Return the requests that cannot be met, each with the request that it contradicts.

    TensorFlow refuses those marked `error` unless soft placement is on. Across a ref or resource
    edge it silently lets the producer win.
    """
    graph, placed = model.graph, place(model, default_device)
    nodes = int32([conflict.node for conflict in placed.conflicts])
    others = int32([conflict.other for conflict in placed.conflicts])
    rival_requests = ["" if other == NONE else graph.device[other] for other in others]
    return pd.DataFrame(
        {
            **describe_nodes(graph, nodes),
            "requested": text_column(graph.device.take(nodes)),
            "other": text_column(names_or_blank(graph, others)),
            "other_requested": text_column(strings(rival_requests)),
            "device": text_column(placed.device.take(nodes)),
            "error": np.array([conflict.is_error for conflict in placed.conflicts], bool),
        },
        index=pd.Index(nodes, name="id"),
    )
