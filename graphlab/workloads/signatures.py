"""Finding the signatures that are one computation under two names, as in a Keras export."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from graphlab.core.columns import Ids
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Trait


def repeated_signatures(model: Model) -> dict[str, str]:
    """Return, for each signature that repeats an earlier one, that one's name."""
    roots = model.root_table
    keyed = roots[roots["role"].isin(["fetch", "feed"]) & (roots["key"] != "")]
    if keyed["source"].nunique() < 2 or not model.graph.has(Trait.CALL)[keyed["id"]].any():
        return {}
    bodies = model.graph.bodies()
    first: dict[Hashable, str] = {}
    repeats = {}
    for name, rows in keyed.groupby("source", sort=False):
        meaning = _meaning(model, rows, bodies)
        if meaning is not None and first.setdefault(meaning, str(name)) != name:
            repeats[str(name)] = first[meaning]
    return repeats


def roots_of_one_run(model: Model) -> pd.DataFrame:
    """Return the feeds and fetches to count or time. No caller runs a signature and its repeat."""
    roots = model.root_table[model.root_table["role"].isin(["fetch", "feed"])]
    return roots[~roots["source"].isin(list(repeated_signatures(model)))]


def _meaning(model: Model, signature: pd.DataFrame, bodies: dict[int, Ids]) -> Hashable:
    """Describe a signature that is a single call, with nothing that is particular to its name."""
    graph, source, roots = model.graph, model.source, model.root_table
    feeds, fetches = (signature[signature["role"] == role] for role in ("feed", "fetch"))
    if signature.duplicated(["role", "key"]).any():  # A sparse or ragged entry.
        return None
    is_its_own = roots["id"].isin(signature["id"]).sum() == len(signature)
    if fetches["id"].nunique() != 1 or not is_its_own:
        return None
    call = int(fetches["id"].iloc[0])
    function = graph.callees(call).get(0)
    waits = graph.edges.control[graph.edges.into(call)].any()
    if function is None or waits or not graph.node_has(call, Trait.CALL):
        return None
    inputs = {
        Tensor(node, port): (key, place, source.output_type(graph, Tensor(node, port)))
        for place, (key, node, port) in enumerate(feeds[["key", "id", "port"]].to_numpy())
    }
    body = bodies[function]
    edges, ops = graph.edges[graph.mask(body)[graph.edges.dst]], body[graph.is_op(body)]
    wiring = (body.searchsorted(edges.src), edges.src_port, body.searchsorted(edges.dst))
    return (
        tuple(inputs.values()),
        tuple(zip(fetches["key"], fetches["port"], strict=True)),
        tuple(inputs.get(tensor, tensor) for tensor in graph.inputs(call)),
        graph.op.codes[body].tobytes(),
        tuple(source.attribute_keys(graph, ops)),
        np.array(wiring).tobytes(),
    )
