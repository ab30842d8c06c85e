"""The roots that a MetaGraph names: in signatures, collections, savers and its object graph."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from graphlab.backends.tensorflow.schema import Message, shell
from graphlab.core.columns import Mask, strings
from graphlab.core.graph import MAIN, Graph
from graphlab.core.names import split_port
from graphlab.core.roots import ASSETS, INFERRED, ITERATORS, LOCAL_VARIABLES, OBJECT_GRAPH, Root
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import fan_in, fan_out
from graphlab.support.errors import UsageError, listing, quoted

INIT_SIGNATURE = "__saved_model_init_op"
DEFAULT_SIGNATURE = "serving_default"
VARIABLE_COLLECTIONS = ("variables", LOCAL_VARIABLES, "model_variables", "trainable_variables")
_TRAIN_SIGNATURE = "__saved_model_train_op"
_INIT_COLLECTIONS = ("table_initializer", "saved_model_main_op", "legacy_init_op")
_STARTS_ITERATOR = ("MakeIterator", "MultiDeviceIteratorInit")
_ASSET_COLLECTIONS = ("asset_filepaths",)


class _Named(NamedTuple):
    """A root before its name is looked up."""

    name: str
    role: str
    source: str
    key: str = ""
    fed: bool = False
    training: bool = False
    sets_variable: bool = False


def signature_names(meta: Message) -> list[str]:
    """Return the names of the signatures that callers use, the default one first."""
    names = sorted(set(meta.signature_def) - {INIT_SIGNATURE, _TRAIN_SIGNATURE})
    return sorted(names, key=DEFAULT_SIGNATURE.__ne__)


def tensor_names(info: Message) -> list[str]:
    """Return the tensors behind a signature entry. A sparse or composite one has several."""
    names, pending = [], [info]
    while pending:
        info = pending.pop()
        sparse = info.coo_sparse
        names += [info.name, sparse.values_tensor_name, sparse.indices_tensor_name]
        names.append(sparse.dense_shape_tensor_name)
        pending.extend(reversed(info.composite_tensor.components))
    return [name for name in names if name]


def read_roots(meta: Message, graph: Graph, signature: str | None) -> tuple[list[Root], list[str]]:
    """Return the roots, and a warning about those that name no node."""
    if signature is not None and signature not in meta.signature_def:
        known = quoted(signature_names(meta), most=20) or "none"
        raise UsageError(f"There is no signature {signature!r}. The model has: {known}.")
    named = [*_signatures(meta, signature), *_collections(meta), *_savers(meta), *_assets(meta)]
    named += _object_graph_constants(meta)
    named = list(dict.fromkeys(named))

    tensors = [split_port(entry.name) for entry in named]
    ids = _find(graph, graph.ops & (graph.scope == MAIN), [node for node, _ in tensors])
    roots = [
        Root(f"{node}:{port}" if port else node, entry.role, entry.source, row, port, *entry[3:])
        for entry, (node, port), row in zip(named, tensors, ids, strict=True)
        if row is not None
    ]
    absent = [repr(entry.name) for entry, row in zip(named, ids, strict=True) if row is None]
    warning = (
        f"The file names roots that are not in its graph: {listing(absent)}. They are ignored."
    )
    return roots + _functions(meta, graph), [warning] if absent else []


def inferred_initializers(graph: Graph) -> list[Root]:
    """A bare GraphDef has no collection to say that its lookup tables must be filled."""
    restores = graph.consumers(
        graph.has(Trait.EFFECT)[graph.edges.src] & (graph.edges.dst_port > 0)
    )
    nodes = np.flatnonzero(graph.has(Trait.INITIALIZER) & (graph.scope == MAIN) & ~restores)
    return [Root(graph.name_of(node), "init", INFERRED, node) for node in nodes.tolist()]


def iterator_initializers(graph: Graph, roots: pd.DataFrame) -> list[Root]:
    """Return the ops that start an iterator which the fetches read. No collection lists them.

    One is an init op if a loader should run it: it is the only one of an iterator that serving
    reads, and it needs no input.
    """
    starts = graph.op.where(_STARTS_ITERATOR.__contains__) & graph.ops & (graph.scope == MAIN)
    if not starts.any():
        return []
    edges = graph.edges
    live, served = (
        _needed(graph, roots, rows) for rows in (roots["role"] == "fetch", _served(roots))
    )
    links = edges[starts[edges.dst] & (edges.dst_port == 1)]
    is_alone = graph.count(links.src)[links.src] == 1
    is_unnamed = ~fan_in(graph, graph.mask(roots["id"]))[links.dst]
    needs_input = fan_out(graph, graph.has(Trait.PLACEHOLDER))
    return [
        Root(
            graph.name_of(node),
            "init" if alone and served[iterator] and not needs_input[node] else "keep",
            ITERATORS,
            node,
            key=graph.name_of(iterator),
            training=True,  # Unless inference turns out to read the iterator too.
        )
        for iterator, node, alone, unnamed in zip(
            links.src.tolist(), links.dst.tolist(), is_alone, is_unnamed, strict=True
        )
        if live[iterator] and unnamed
    ]


def serving_fan_in(graph: Graph, roots: pd.DataFrame) -> Mask:
    """Select what the fetches need. A train op counts only if there is no other fetch."""
    served = _served(roots)
    return _needed(graph, roots, served if served.any() else roots["role"] == "fetch")


def _served(roots: pd.DataFrame) -> "pd.Series[bool]":
    return (roots["role"] == "fetch") & ~roots["training"]


def _needed(graph: Graph, roots: pd.DataFrame, rows: "pd.Series[bool]") -> Mask:
    is_fed = graph.mask(roots["id"][roots["fed"]])
    return fan_in(graph, graph.mask(roots["id"][rows]), graph.edges[~is_fed[graph.edges.dst]])


def loader_initializers(graph: Graph, roots: pd.DataFrame, live: Mask) -> pd.DataFrame:
    """Return the init roots to run after restoring. Of local variables, only live ones count."""
    sets_live = graph.consumers(live[graph.edges.src] & (graph.edges.dst_port == 0))[roots["id"]]
    is_local = (roots["source"] == LOCAL_VARIABLES) & sets_live
    return roots[(roots["role"] == "init") & (~roots["sets_variable"] | is_local)]


def _find(graph: Graph, among: np.ndarray, names: list[str]) -> list[int | None]:
    wanted = strings(names)
    rows = np.flatnonzero(np.asarray(pc.is_in(graph.name, wanted)) & among)
    return list(pc.take(rows, pc.index_in(wanted, graph.name.take(rows))).to_pylist())


def _signatures(meta: Message, chosen: str | None) -> Iterator[_Named]:
    internal = [name for name in (INIT_SIGNATURE, _TRAIN_SIGNATURE) if name in meta.signature_def]
    for source in internal + signature_names(meta):
        signature = meta.signature_def[source]
        if chosen not in (None, source) and source != INIT_SIGNATURE:
            continue
        role = "init" if source == INIT_SIGNATURE else "fetch"
        for key, info in sorted(signature.outputs.items()):
            for name in tensor_names(info):
                yield _Named(name, role, source, key, training=source == _TRAIN_SIGNATURE)
        for key, info in sorted(signature.inputs.items()):
            for name in tensor_names(info):
                yield _Named(name, "feed", source, key, fed=True)


def _collections(meta: Message) -> Iterator[_Named]:
    for source, collection in sorted(meta.collection_def.items()):
        role = (
            "fetch" if source == "train_op" else "init" if source in _INIT_COLLECTIONS else "keep"
        )
        training = role != "init" and source not in _ASSET_COLLECTIONS
        for name in collection.node_list.value:
            yield _Named(name, role, source, training=training)
        if source in VARIABLE_COLLECTIONS:
            for variable in map(shell("VariableDef").FromString, collection.bytes_list.value):
                if variable.initializer_name:
                    yield _Named(
                        variable.initializer_name,
                        "init",
                        source,
                        variable.variable_name,
                        sets_variable=True,
                    )
        elif source == "queue_runners":
            for runner in map(shell("QueueRunnerDef").FromString, collection.bytes_list.value):
                ops = [("enqueue", name) for name in runner.enqueue_op_name]
                ops += [("close", runner.close_op_name), ("cancel", runner.cancel_op_name)]
                for duty, name in ops:
                    if name:
                        yield _Named(
                            name, "queue", source, f"{duty} {runner.queue_name}", training=True
                        )


def _savers(meta: Message) -> Iterator[_Named]:
    """Loaders use `saver_def`, and Grappler the first entry of the collection. Both stay."""
    savers = [("saver", meta.saver_def)]
    if "savers" in meta.collection_def:
        listed = map(shell("SaverDef").FromString, meta.collection_def["savers"].bytes_list.value)
        savers += [("savers", saver) for saver in listed if saver.filename_tensor_name][:1]
    for source, saver in savers:
        for entry in (
            _Named(saver.save_tensor_name, "save", source),
            _Named(saver.restore_op_name, "restore", source),
            _Named(saver.filename_tensor_name, "save", source, "filename", fed=True),
        ):
            if entry.name:
                yield entry


def _assets(meta: Message) -> Iterator[_Named]:
    """A loader feeds each asset's path to the init op."""
    assets = list(meta.asset_file_def)
    if "saved_model_assets" in meta.collection_def:
        packed = meta.collection_def["saved_model_assets"].any_list.value
        assets += [shell("AssetFileDef").FromString(asset.value) for asset in packed]
    for asset in assets:
        yield _Named(asset.tensor_info.name, "keep", ASSETS, asset.filename, fed=True)


def _object_graph_constants(meta: Message) -> list[_Named]:
    return [
        _Named(node.constant.operation, "keep", OBJECT_GRAPH, training=True)
        for node in meta.object_graph_def.nodes
        if node.HasField("constant")
    ]


def _functions(meta: Message, graph: Graph) -> list[Root]:
    """`tf.saved_model.load` restores these by name, whether or not a node calls them."""
    named = [(name, OBJECT_GRAPH) for name in sorted(meta.object_graph_def.concrete_functions)]
    gradients = meta.graph_def.library.registered_gradients
    named += [(gradient.gradient_func, "custom gradients") for gradient in gradients]
    if not named:
        return []
    ids = _find(graph, graph.of_kind(Kind.FUNCTION), [name for name, _ in named])
    return [
        Root(name, "keep", source, row, training=True)
        for (name, source), row in zip(named, ids, strict=True)
        if row is not None
    ]
