"""Live TensorFlow objects. One that owns weights is written to a folder, which is then read."""

import contextlib
import inspect
import io
from pathlib import Path
from typing import Any

import pandas as pd

from graphlab.backends.format import Reading
from graphlab.backends.tensorflow.payload import set_attributes
from graphlab.backends.tensorflow.registry import registry
from graphlab.backends.tensorflow.schema import full
from graphlab.core.roots import Root
from graphlab.core.traits import Trait
from graphlab.support.errors import GraphlabError, UsageError, import_extra, listing

# Keras records no input shapes for a subclass with a stateful layer, even once it is called.
_GIVE_INPUTS = "To give it its inputs, load keras.Model(x, model(x)), with x = keras.Input(...)."
_CURRENT_PRODUCER = 1000  # Before version 22, an empty shape on a placeholder meant "unknown".


def concrete(source: Any) -> Any:
    """Trace a `tf.function` that has an input signature. Anything else is returned as it is."""
    return source.get_concrete_function() if _has_signature(source) else source


def owns_weights(source: Any) -> bool:
    if is_concrete_function(source):
        return any(hasattr(value, "numpy") for value in source.captured_inputs)
    return _is_keras_model(source) or (
        hasattr(source, "_trackable_children")
        and not hasattr(source, "_as_serialized_graph")
        and not hasattr(source, "get_concrete_function")
    )


def export(source: Any, folder: Path) -> Path:
    """Write an object with its weights into an empty folder, and return the graph's file."""
    tf = import_extra("tensorflow", "tensorflow", "Loading a live model")
    try:
        if is_concrete_function(source):
            return _export_function(tf, source, folder)
        if _is_keras_model(source):
            with contextlib.redirect_stdout(io.StringIO()):  # Keras lists the endpoints.
                source.export(str(folder), **_export_options(tf, source))
        else:
            tf.saved_model.save(source, str(folder), signatures=_signatures(source))
    except GraphlabError:
        raise
    except Exception as error:  # Tracing runs the user's code, which may raise anything.
        message = f"TensorFlow cannot export this {type(source).__name__}: {error}"
        if _is_keras_model(source) and not getattr(source, "inputs", None):
            message += f"\n{_GIVE_INPUTS}"
        raise UsageError(message) from error
    return folder / "saved_model.pb"


def _is_keras_model(source: Any) -> bool:
    return hasattr(source, "layers") and hasattr(source, "export")


def _export_options(tf: Any, model: Any) -> dict[str, Any]:
    """Keras 3 exports an open batch size, although a stateful layer runs only with its own."""
    is_stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
    is_keras_3 = "input_signature" in inspect.signature(model.export).parameters
    if not (is_stateful and is_keras_3 and getattr(model, "inputs", None)):
        return {}
    inputs = getattr(model, "_inputs_struct", model.inputs[0])  # A Sequential has only one.
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), inputs)
    return {"input_signature": [specs]}


def _has_signature(source: Any) -> bool:
    is_function = hasattr(source, "get_concrete_function")
    return is_function and getattr(source, "input_signature", None) is not None


def _signatures(module: Any) -> dict[str, Any]:
    if loaded := dict(getattr(module, "signatures", {})):
        return loaded
    # Looked up statically, so that no property of the module runs.
    members = inspect.getmembers_static(module)
    names = [name for name, found in members if hasattr(found, "get_concrete_function")]
    # A method's signature fits it only once it is bound.
    names = [name for name in names if _has_signature(getattr(module, name))]
    if not names:
        raise UsageError(
            f"This {type(module).__name__} has no tf.function with an input_signature. Give it "
            "one, or pass a function's get_concrete_function(...) instead."
        )
    if len(names) == 1:
        return {"serving_default": getattr(module, names[0])}
    return {
        "serving_default" if name == "__call__" else name: getattr(module, name) for name in names
    }


def _export_function(tf: Any, function: Any, folder: Path) -> Path:
    """Write a checkpoint and a MetaGraph in which the function's nodes keep their names."""
    by_handle = {id(variable.handle): variable for variable in function.variables}
    variables, constants = {}, {}
    for value, placeholder in function.graph.captures:
        if id(value) in by_handle:
            variables[placeholder.op.name] = by_handle[id(value)]
        elif value.dtype not in (tf.resource, tf.variant) and hasattr(value, "numpy"):
            constants[placeholder.op.name] = value

    meta = tf.compat.v1.MetaGraphDef()
    with tf.Graph().as_default() as captured:
        for name, value in constants.items():
            tf.constant(value.numpy(), value.dtype, name=name)
        if variables:
            scope = function.graph.unique_name("save", mark_as_used=False)
            meta.saver_def.CopyFrom(_add_variables(tf, variables, scope))
    if variables:
        tf.raw_ops.SaveV2(
            prefix=str(folder / "model"),
            tensor_names=list(variables),
            shape_and_slices=[""] * len(variables),
            tensors=[variable.read_value() for variable in variables.values()],
        )
    meta.graph_def.CopyFrom(function.graph.as_graph_def(add_shapes=True))
    added = {node.name: node for node in captured.as_graph_def().node}
    for node in meta.graph_def.node:
        if node.name in added:
            node.CopyFrom(added.pop(node.name))
    meta.graph_def.node.extend(added.values())
    (path := folder / "model.meta").write_bytes(meta.SerializeToString())
    return path


def _add_variables(tf: Any, variables: dict[str, Any], scope: str) -> Any:
    """Add a handle under each name, and ops that save and restore them. Return their SaverDef."""
    ops, names, whole = tf.raw_ops, list(variables), [""] * len(variables)
    dtypes = [variable.dtype for variable in variables.values()]
    handles = [
        ops.VarHandleOp(dtype=variable.dtype, shape=variable.shape, shared_name=name, name=name)
        for name, variable in variables.items()
    ]
    with tf.name_scope(scope):
        prefix = tf.compat.v1.placeholder_with_default("model", [], name="filename")
        entries = {"prefix": prefix, "tensor_names": names, "shape_and_slices": whole}
        stored = zip(handles, ops.RestoreV2(**entries, dtypes=dtypes), strict=True)
        assignments = [ops.AssignVariableOp(resource=h, value=value) for h, value in stored]
        restore = tf.group(assignments, name="restore_all")
        typed = zip(handles, dtypes, strict=True)
        values = [ops.ReadVariableOp(resource=handle, dtype=dtype) for handle, dtype in typed]
        with tf.control_dependencies([ops.SaveV2(**entries, tensors=values)]):
            saved = tf.identity(prefix, name="control_dependency")
    return tf.compat.v1.train.SaverDef(
        filename_tensor_name=prefix.name,
        save_tensor_name=saved.name,
        restore_op_name=restore.name,
        version="V2",
    )


# Graphs that are not in a file: live TensorFlow objects, and pairs of DataFrames.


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
