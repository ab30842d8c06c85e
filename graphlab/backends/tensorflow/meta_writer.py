"""Bringing a MetaGraph's collections, savers and signatures in line with its changed graph."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import count

import numpy as np
import pandas as pd

from graphlab.backends.tensorflow.meta_roots import (
    DEFAULT_SIGNATURE,
    INIT_SIGNATURE,
    VARIABLE_COLLECTIONS,
    loader_initializers,
    serving_fan_in,
    signature_names,
    tensor_names,
)
from graphlab.backends.tensorflow.schema import Message, full, shell
from graphlab.backends.tensorflow.values import dtype_code, encode_shape
from graphlab.core.columns import NONE
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.names import split_port
from graphlab.core.roots import OBJECT_GRAPH, USER
from graphlab.core.state import filled_by
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import fan_in

_MAIN_OP = "saved_model_main_op"
_LEGACY_INIT_OP = "legacy_init_op"
_ALL_VARIABLE_COLLECTIONS = (
    *VARIABLE_COLLECTIONS,
    "global_step",
    "metric_variables",
    "moving_average_variables",
    "concatenated_variables",
    "trainable_resource_variables",
)
_MESSAGE_OF_COLLECTION = {
    "queue_runners": "QueueRunnerDef",
    "savers": "SaverDef",
    "cond_context": "CondContextDef",
    "while_context": "WhileContextDef",
}


class _Losses:
    """What the file could name when it was read, and no longer can."""

    def __init__(self, graph: Graph, original: Graph) -> None:
        in_main = graph.ops & (graph.scope == MAIN)
        was_in_main = original.ops & (original.scope == MAIN)
        stored = np.flatnonzero(in_main & (graph.origin >= 0))
        removed = was_in_main & ~original.mask(graph.origin[stored])
        self.removed = set(original.names_of(np.flatnonzero(removed)))
        stored = stored[was_in_main[graph.origin[stored]]]
        changed = graph.traits[stored] ^ original.traits[graph.origin[stored]]
        replaced = stored[(changed & ~np.uint64(Trait.RETYPED)).astype(bool)]
        self.replaced = set(graph.names_of(replaced))  # Still there, but as another kind of op.
        self._graph = graph
        self.valueless = set(graph.names_of(replaced[graph.has(Trait.NO_OP)[replaced]]))

    @cached_property
    def readers(self) -> dict[str, str]:
        """For each resource variable, a tensor that reads it and waits for nothing else."""
        graph, edges = self._graph, self._graph.edges
        is_read = graph.op.where("ReadVariableOp".__eq__) & (graph.scope == MAIN)
        reads = edges[(is_read & (graph.count(edges.dst) == 1))[edges.dst]]
        pairs = zip(graph.names_of(reads.src), graph.names_of(reads.dst), strict=True)
        return {variable: f"{read}:0" for variable, read in pairs}

    def gone(self, name: str) -> bool:
        node = split_port(name)[0]
        return node in self.removed or (node != name and node in self.valueless)

    def changed(self, name: str) -> bool:
        node = split_port(name)[0]
        return node in self.removed or node in self.replaced


def repair(meta: Message, model: Model, original: Graph, chosen_signature: str | None) -> None:
    """Drop or correct every entry that names what the steps took away."""
    graph = model.graph
    losses = _Losses(graph, original)
    for key in list(meta.collection_def):
        collection = meta.collection_def[key]
        size = collection.ByteSize()
        _repair_collection(key, collection, losses)
        emptied = not getattr(collection, collection.WhichOneof("kind") or "node_list").value
        if emptied and collection.ByteSize() != size:
            del meta.collection_def[key]
    if any(map(losses.gone, _strings_in(meta.saver_def))):
        meta.ClearField("saver_def")
    _keep(meta.asset_file_def, lambda asset: not losses.gone(asset.tensor_info.name))
    _repair_signatures(meta, model, losses, chosen_signature)

    # tf.saved_model.load prefers the object graph, whose functions know nothing of frozen
    # variables or new inputs. Without it, the loader follows the signatures.
    kept = set(model.root_table["name"][model.root_table["source"] == OBJECT_GRAPH])
    functions = set(original.names_of(np.flatnonzero(original.of_kind(Kind.FUNCTION))))
    is_intact = (set(meta.object_graph_def.concrete_functions) & functions) <= kept
    interface = list(model.tensors_in("feed"))
    interface += original.names_of(
        np.flatnonzero(original.has(Trait.VARIABLE | Trait.PLACEHOLDER) & (original.scope == MAIN))
    )
    has_own_fetches = (
        (model.root_table["role"] == "fetch") & (model.root_table["source"] == USER)
    ).any()
    if not is_intact or has_own_fetches or any(map(losses.changed, interface)):
        _drop_object_graph(meta)


def _drop_object_graph(meta: Message) -> None:
    # That loader would offer the init op as a signature, and could not feed it an asset's path.
    if meta.HasField("object_graph_def") and INIT_SIGNATURE in meta.signature_def:
        init = meta.signature_def[INIT_SIGNATURE].outputs[INIT_SIGNATURE].name
        meta.collection_def[_MAIN_OP].node_list.value[:] = [init]
        del meta.signature_def[INIT_SIGNATURE]
    meta.ClearField("object_graph_def")


def _repair_collection(key: str, collection: Message, losses: _Losses) -> None:
    if collection.HasField("node_list"):
        _keep(collection.node_list.value, lambda name: not losses.gone(name))
    elif key in _ALL_VARIABLE_COLLECTIONS and collection.HasField("bytes_list"):
        repaired = [_repair_variable(entry, losses) for entry in collection.bytes_list.value]
        collection.bytes_list.value[:] = [entry for entry in repaired if entry is not None]
    elif key in _MESSAGE_OF_COLLECTION:
        # A control-flow context lists all its nodes, and only serves to build gradients.
        parse = shell(_MESSAGE_OF_COLLECTION[key]).FromString
        is_lost = losses.changed if key.endswith("_context") else losses.gone
        _keep(
            collection.bytes_list.value,
            lambda entry: not any(map(is_lost, _strings_in(parse(entry)))),
        )
    elif key == "saved_model_assets":
        parse = shell("AssetFileDef").FromString
        _keep(
            collection.any_list.value,
            lambda entry: not losses.gone(parse(entry.value).tensor_info.name),
        )


def _repair_variable(entry: bytes, losses: _Losses) -> bytes | None:
    variable = shell("VariableDef").FromString(entry)
    if losses.changed(variable.variable_name) or losses.gone(variable.initializer_name):
        return None
    lost_snapshot = losses.changed(variable.snapshot_name)
    if not (lost_snapshot or losses.gone(variable.initial_value_name)):
        return entry
    if lost_snapshot:  # TensorFlow cannot import the entry without one.
        name = variable.variable_name
        snapshot = losses.readers.get(split_port(name)[0]) if variable.is_resource else name
        if snapshot is None:
            return None
        variable.snapshot_name = snapshot
    if losses.gone(variable.initial_value_name):
        variable.initial_value_name = ""
    return bytes(variable.SerializeToString())


def _repair_signatures(meta: Message, model: Model, losses: _Losses, chosen: str | None) -> None:
    graph, roots = model.graph, model.root_table
    fed = {split_port(name) for name in roots["name"][roots["fed"]]}
    is_new = roots["name"].map(losses.changed).astype(bool) | (graph.origin[roots["id"]] == NONE)
    new_inputs = roots[(roots["role"] == "feed") & is_new]
    for key, signature in list(meta.signature_def.items()):
        _follow_roots(signature, model, roots[roots["source"] == key])
        outputs = [name for info in signature.outputs.values() for name in tensor_names(info)]
        unprotected = chosen not in (None, key) and key in signature_names(meta)
        if unprotected or any(map(losses.gone, outputs)):
            del meta.signature_def[key]
            continue
        for name, info in list(signature.inputs.items()):
            if not fed.issuperset(map(split_port, tensor_names(info))):
                del signature.inputs[name]
        if len(new_inputs):
            fetches = [model.source.find_tensor(graph, name).node for name in outputs]
            _declare(signature.inputs, _needed_inputs(model, new_inputs, fetches))


def _follow_roots(signature: Message, model: Model, roots: pd.DataFrame) -> None:
    """Point a signature at the tensors that its roots name, which may be new or another's."""
    for role, entries in (("feed", signature.inputs), ("fetch", signature.outputs)):
        rows = roots[roots["role"] == role]
        for key, name, *tensor in rows[["key", "name", "id", "port"]].to_numpy():
            if key not in entries:
                if key and (info := _tensor_info(model, Tensor(*tensor))):
                    entries[key].CopyFrom(info)
            elif entries[key].name:
                node, port = split_port(name)
                if split_port(entries[key].name) != (node, port):
                    entries[key].name = f"{node}:{port}"


def declare_init_op(meta: Message, model: Model) -> list[bytes]:
    """Have a SavedModel's loader fill the state that serving reads. Return any node added."""
    graph, roots = model.graph, model.root_table
    live = serving_fan_in(graph, roots)
    inits = loader_initializers(graph, roots, live)
    declared = inits[inits["source"].isin([INIT_SIGNATURE, _MAIN_OP, _LEGACY_INIT_OP])]
    wanted, filled = (filled_by(graph, graph.mask(some["id"])) for some in (inits, declared))
    if not (live & wanted & ~filled).any():
        return []
    taken = set(graph.names_of(np.flatnonzero(graph.has(Trait.NO_OP))))
    name = next(name for n in count() if (name := f"graphlab_init_{n}") not in taken)
    meta.signature_def.pop(INIT_SIGNATURE, None)
    meta.collection_def.pop(_LEGACY_INIT_OP, None)
    meta.collection_def[_MAIN_OP].node_list.value[:] = [name]
    awaited = [f"^{node}" for node in graph.names_of(np.unique(inits["id"]))]
    return [full("NodeDef")(name=name, op="NoOp", input=awaited).SerializeToString()]


def declare_interface(meta: Message, model: Model, earlier: Message) -> None:
    """Record the fetches in a file that would otherwise name none, or not the user's.

    Tensors keep the keys that they had in the `earlier` MetaGraph's signatures.
    """
    graph, roots = model.graph, model.root_table
    fetches = roots[roots["role"] == "fetch"].drop_duplicates("name")
    declared = {
        split_port(name)
        for signature in meta.signature_def.values()
        for info in signature.outputs.values()
        for name in tensor_names(info)
    }
    if "train_op" in meta.collection_def:
        declared.update(map(split_port, meta.collection_def["train_op"].node_list.value))
    if declared.issuperset(map(split_port, fetches["name"])):
        return

    outputs = {}
    for name, node, port in zip(fetches["name"], fetches["id"], fetches["port"], strict=True):
        if info := _tensor_info(model, Tensor(node, port)):
            outputs[name] = info
        elif split_port(name) not in declared:
            meta.collection_def["train_op"].node_list.value.append(graph.name_of(node))
    if outputs:
        key = "graphlab" if DEFAULT_SIGNATURE in meta.signature_def else DEFAULT_SIGNATURE
        signature = meta.signature_def[key]
        signature.Clear()
        signature.method_name = "tensorflow/serving/predict"
        _declare(signature.outputs, outputs, _entries(earlier, "outputs"))
        fetched = fetches["id"][fetches["name"].isin(outputs)].tolist()
        inputs = _needed_inputs(model, roots[roots["role"] == "feed"], fetched)
        _declare(signature.inputs, inputs, _entries(earlier, "inputs"))


def _entries(meta: Message, side: str) -> list[tuple[str, Message]]:
    """Return the keyed inputs or outputs of all signatures, the default signature's first."""
    names = signature_names(meta)
    return [e for name in names for e in sorted(getattr(meta.signature_def[name], side).items())]


def _declare(
    entries: Message, tensors: Mapping[str, Message], earlier: Iterable[tuple[str, Message]] = ()
) -> None:
    """Add tensors to one side of a signature: under an earlier key, or else under their names."""
    left = {split_port(name): name for name in tensors}
    for info in entries.values():
        for name in tensor_names(info):
            left.pop(split_port(name), None)
    for key, info in earlier:
        parts = {split_port(name) for name in tensor_names(info)}
        if parts and key not in entries and parts <= left.keys():
            entries[key].CopyFrom(info)
            left = {tensor: name for tensor, name in left.items() if tensor not in parts}
    for name in left.values():
        key = name.replace(":", "_")
        while key in entries:
            key += "_"
        entries[key].CopyFrom(tensors[name])


def _needed_inputs(model: Model, feeds: pd.DataFrame, fetches: list[int]) -> dict[str, Message]:
    graph = model.graph
    is_input = graph.mask(feeds["id"])
    needed = fan_in(graph, graph.mask(fetches), graph.edges[~is_input[graph.edges.dst]])
    return {
        name: info
        for name, node, port in zip(feeds["name"], feeds["id"], feeds["port"], strict=True)
        if needed[node] and (info := _tensor_info(model, Tensor(node, port)))
    }


def _tensor_info(model: Model, tensor: Tensor) -> Message | None:
    """Describe a tensor for a signature, or return None for an op without a usable value."""
    described = model.source.output_type(model.graph, tensor)
    if described.dtype in (None, "resource", "variant"):
        return None
    shape = shell("TensorShapeProto").FromString(
        encode_shape(described.numbers).SerializeToString()
    )
    name = f"{model.graph.name_of(tensor.node)}:{tensor.port}"
    return shell("TensorInfo")(
        name=name, dtype=dtype_code(str(described.dtype)), tensor_shape=shape
    )


def _keep(entries: Message, wanted: Callable[[Message], bool]) -> None:
    kept = [entry for entry in entries if wanted(entry)]
    if len(kept) < len(entries):
        del entries[:]
        entries.extend(kept)


def _strings_in(message: Message) -> Iterator[str]:
    """Yield every string in a message, which for these messages are all names of nodes."""
    pending = [message]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif hasattr(item, "ListFields"):
            pending += [value for field, value in item.ListFields() if field.name != "context_name"]
        elif hasattr(item, "values"):
            pending += [*item, *item.values()]
        elif hasattr(item, "extend"):
            pending += item
