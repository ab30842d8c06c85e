"""Graphs that are not in a file: live TensorFlow objects, and pairs of DataFrames."""

from typing import Any

import pandas as pd

from graphlab.backends.reading import Reading
from graphlab.backends.tensorflow.payload import set_attributes
from graphlab.backends.tensorflow.registry import registry
from graphlab.backends.tensorflow.schema import full
from graphlab.core.roots import Root
from graphlab.core.traits import Trait
from graphlab.support.errors import UsageError, listing

_CURRENT_PRODUCER = 1000  # Before version 22, an empty shape on a placeholder meant "unknown".


def serialize_object(source: Any) -> bytes | None:
    """Ask an object for its graph. It is recognised by its methods, to avoid the import."""
    if isinstance(source, tuple | list) and [type(part) for part in source] == [pd.DataFrame] * 2:
        return serialize_tables(*source)
    if hasattr(source, "_as_serialized_graph"):
        try:
            return bytes(source._as_serialized_graph().numpy())
        except Exception as error:  # TensorFlow's error classes are not importable here.
            raise UsageError(f"TensorFlow cannot serialize this dataset: {error}") from error
    graph = source.graph if is_concrete_function(source) else source
    if hasattr(graph, "as_graph_def"):
        return bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
    if hasattr(source, "get_concrete_function"):
        remedy = "Give it an input_signature, or pass its get_concrete_function(...) instead."
    elif hasattr(source, "layers") and not hasattr(source, "state_dict"):
        remedy = "Save it as a SavedModel, and open that folder."
    else:
        return None
    raise UsageError(f"A {type(source).__name__} has no graph to load. {remedy}")


def roots_in_memory(source: Any, reading: Reading) -> list[Root]:
    """A concrete function knows its inputs, outputs and side effects; its GraphDef does not."""
    if not is_concrete_function(source):
        return []
    roots = []
    for role, ends in (
        ("fetch", source.outputs),
        ("feed", source.inputs),
        ("keep", source.graph.control_outputs),
    ):
        for end in ends:
            tensor = reading.source.find_tensor(reading.graph, end.name)
            if role == "feed" and not reading.graph.node_has(tensor.node, Trait.PLACEHOLDER):
                continue  # A captured variable or tensor, which is now part of the graph.
            name = reading.source.tensor_name(reading.graph, tensor)
            roots.append(Root(name, role, "function", *tensor, fed=role == "feed"))
    captures = {placeholder.op.name for _, placeholder in source.graph.captures}
    if lost := [repr(root.name) for root in roots if root.fed and root.name in captures]:
        reading.warnings.append(
            f"The function captures resources that are now inputs: {listing(lost)}. To keep "
            "them, load the tf.Module that owns them."
        )
    return roots


def is_concrete_function(source: Any) -> bool:
    return hasattr(source, "function_def") and hasattr(source, "structured_outputs")


def serialize_tables(nodes: pd.DataFrame, edges: pd.DataFrame) -> bytes:
    """Build a GraphDef from tables shaped like `model.nodes` and `model.edges`."""
    if missing := sorted({"name", "op"} - set(nodes.columns)):
        raise UsageError(f"The node table needs the columns name and op. It lacks {missing}.")
    if nodes[["name", "op"]].isna().any(axis=None):
        raise UsageError("Every row of the node table needs a name and an op.")
    if (_column(nodes, "function", "") != "").any():
        raise UsageError(
            "Tables cannot describe a function's signature. Pass only the rows of both tables "
            'whose function is "".'
        )
    inputs = _inputs_by_name(nodes, edges)
    if strangers := sorted(inputs.keys() - set(nodes["name"].astype(str))):
        raise UsageError(
            f"The edge table ends at {strangers[0]!r}, which is not in the node table."
        )

    graph = full("GraphDef")(versions={"producer": _CURRENT_PRODUCER})
    columns = (
        nodes["name"],
        nodes["op"],
        _column(nodes, "device", ""),
        _column(nodes, "attributes", ""),
    )
    for name, op, device, attributes in zip(*columns, strict=True):
        node = graph.node.add(name=str(name), op=str(op), device=str(device))
        node.input.extend(inputs.get(node.name, ()))
        if isinstance(attributes, dict):
            set_attributes(node, registry().get(node.op), attributes)
    return bytes(graph.SerializeToString())


def _inputs_by_name(nodes: pd.DataFrame, edges: pd.DataFrame) -> dict[str, list[str]]:
    if edges.empty:
        return {}
    try:
        table = pd.DataFrame(
            {
                "src": _end(nodes, edges, "src"),
                "dst": _end(nodes, edges, "dst"),
                "port": _column(edges, "src_port", 0).astype(int),
                "control": _column(edges, "control", False).astype("boolean"),
                "order": _column(edges, "dst_port", 0).astype(int),
            }
        )
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"In the edge table, ports are integers and control is bool: {error}"
        ) from error
    table["control"] |= table["port"] < 0
    inputs: dict[str, list[str]] = {}
    for src, dst, port, control, _ in table.sort_values(["control", "order"]).to_numpy():
        inputs.setdefault(dst, []).append(
            f"^{src}" if control else f"{src}:{port}" if port else src
        )
    return inputs


def _end(nodes: pd.DataFrame, edges: pd.DataFrame, end: str) -> Any:
    """Return one end of each edge by name. `src` and `dst` may hold ids or names."""
    if f"{end}_name" not in edges and end not in edges:
        raise UsageError(f"The edge table needs a column {end} or {end}_name.")
    names = edges.get(f"{end}_name", edges.get(end))
    assert names is not None
    if pd.api.types.is_numeric_dtype(names):
        ids = nodes.get("id", nodes.index)
        names = names.map(dict(zip(ids, nodes["name"], strict=True)))
    if names.isna().any():
        raise UsageError(
            f"Row {names.isna().idxmax()} of the edge table has a {end} that is no node."
        )
    return names.astype(str)


def _column(table: pd.DataFrame, name: str, default: Any) -> Any:
    if name not in table:
        return pd.Series(default, index=table.index)
    return table[name].astype(object).where(table[name].notna(), default)
