"""The TensorFlow ops that verification does not run, found before anything is executed."""

import re
from collections.abc import Collection, Iterator

import numpy as np
import scipy

from graphlab.core.columns import Edges, Mask, pair_keys
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.walks import adjacency, dependencies, fan_in, reach
from graphlab.support.notes import Note, Option, join_notes

CALLS_PYTHON = re.compile(r"(Eager)?PyFunc(Stateless)?")
_WRITES_FILES = re.compile(
    r"WriteFile|Save(V2|Slices)?|MergeV2Checkpoints|(Experimental)?DatasetToTFRecord"
    r"|SaveDataset(V2)?|(Legacy)?SnapshotDataset(V2)?|CreateSummary(File|Db)Writer"
    r"|Debug(Identity(V\d)?|NanCount|NumericSummary)|DistributedSave"
)
_USES_NETWORK = re.compile(
    r"DataServiceDataset(V\d)?|RegisterDataset(V2)?|Rpc.*|.*Rpc(Server|Client).*"
)
_READS_FILES = re.compile(
    r".*File.*|.*(Record|TextLine|CSV|LMDB|Sql|Load|SnapshotChunk)Dataset.*|ReaderRead.*|Restore.*"
    r"|RecordInput|ImmutableConst|LoadAndRemapMatrix|GenerateVocabRemapping|SnapshotDatasetReader"
)
_URL = re.compile(rb"(?!file:)[A-Za-z][A-Za-z0-9+.-]*://")


def live_edges(model: Model, fed: Collection[str]) -> Edges:
    """Return the edges that still carry a dependency when these tensors are fed."""
    graph, edges = model.graph, model.graph.edges
    tensors = np.array([model.source.find_tensor(graph, name) for name in fed]).reshape(-1, 2)
    return edges[~np.isin(pair_keys(edges.src, edges.src_port), pair_keys(*tensors.T))]


def blocked(model: Model, edges: Edges, *, allow_side_effects: bool) -> dict[int, str]:
    """Return, for each root that must not run, a clause that says why."""
    graph = model.graph
    needed, needer = dependencies(graph, edges)
    links = adjacency(graph.size, needed, needer)
    roots = np.unique(model.root_table["id"].to_numpy())
    reasons: dict[int, str] = {}
    for nodes, complaint in _hazards(model, edges, allow_side_effects):
        if nodes.any():
            *_, nearest = scipy.sparse.csgraph.dijkstra(
                links, indices=np.flatnonzero(nodes), min_only=True, return_predecessors=True
            )
            for root in roots[nearest[roots] >= 0].tolist():
                op = f"{graph.label(nearest[root])!r} ({graph.op[nearest[root]]})"
                reasons.setdefault(root, join_notes(f"it needs {op}, which", complaint))
    return reasons


def hazardous(model: Model, *, allow_side_effects: bool) -> Mask:
    """Select the nodes that must not run."""
    found = _hazards(model, model.graph.edges, allow_side_effects)
    return np.asarray(np.logical_or.reduce([nodes for nodes, _ in found]))


def _hazards(model: Model, edges: Edges, allow_side_effects: bool) -> Iterator[tuple[Mask, str]]:
    graph = model.graph
    yield graph.has(Trait.UNKNOWN) & graph.ops, "is not one of TensorFlow's ops"
    if not allow_side_effects:
        yield _ops(graph, CALLS_PYTHON), _unless_allowed("calls Python")
        yield _ops(graph, _WRITES_FILES) | _may_write(model), _unless_allowed("writes files")
        yield _ops(graph, _USES_NETWORK) | _reads_urls(model), _unless_allowed("uses the network")

    running = fan_in(graph, model.in_role("fetch", "init"), edges)
    if not (running & _ops(graph, re.compile("QueueEnqueue.*"))).any():
        yield (
            _ops(graph, re.compile("QueueDequeue.*|ReaderRead.*")),
            Note(
                "empty_queue",
                "would wait until the time limit on a queue that nothing fills "
                "(name its outputs with {option:feed})",
            ),
        )


def _unless_allowed(effect: str) -> Note:
    consent = Option("allow_side_effects", True)
    return Note("side_effect", "{effect} ({consent} runs it)", effect=effect, consent=consent)


def _ops(graph: Graph, pattern: re.Pattern[str]) -> Mask:
    return graph.op.where(pattern.fullmatch) & graph.ops


def _may_write(model: Model) -> Mask:
    """Select the ops that write a file only if they are given its name."""
    graph, source = model.graph, model.source
    writers = []
    for node in np.flatnonzero(_ops(graph, re.compile("PrintV2|CacheDataset(V2)?"))).tolist():
        if graph.op[node] == "PrintV2":
            writes = "://" in str(source.attributes(graph, node).get("output_stream"))
        else:
            names = [tensor.node for tensor in graph.inputs(node)[1:2]]
            writes = [_strings(model, name) for name in names] != [[b""]]
        if writes:
            writers.append(node)
    return graph.mask(writers)


def _reads_urls(model: Model) -> Mask:
    """Select the ops that read files, if a constant that they may get is a URL."""
    graph = model.graph
    readers = _ops(graph, _READS_FILES)
    if not readers.any():
        return readers
    # A reader in a function may get its path from any caller.
    upstream = graph.alive if (graph.scope[readers] >= 0).any() else fan_in(graph, readers)
    constants = np.flatnonzero(upstream & graph.has(Trait.CONSTANT)).tolist()
    urls = graph.mask([node for node in constants if any(map(_URL.match, _strings(model, node)))])
    return readers & (reach(urls, *dependencies(graph)) | (urls.any() & (graph.scope >= 0)))


def _strings(model: Model, node: int) -> list[bytes]:
    graph, source = model.graph, model.source
    if not graph.node_has(node, Trait.CONSTANT):
        return []
    if source.output_type(graph, Tensor(node)).dtype != "string":
        return []
    value = source.constant(graph, node)
    return [] if value is None else list(value.flat)
