"""Writing a model as a TFLite file."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.backends.tflite import metadata
from graphlab.backends.tflite.document import DISPATCH, Extent, TFLiteDocument, with_bytecode_at
from graphlab.backends.tflite.naming import find_tensor
from graphlab.backends.tflite.ops import op_name
from graphlab.backends.tflite.payload import TFLitePayload
from graphlab.backends.tflite.schema import IDENTIFIER, Table, items, schema
from graphlab.backends.tflite.subgraph_writer import Pools, SubgraphWriter, operator_order
from graphlab.core.columns import NONE, Ids
from graphlab.core.editing.retyping import stale_nodes
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.pieces import Piece
from graphlab.core.roots import INFERRED, USER
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, Shape
from graphlab.core.walks import reach
from graphlab.support.errors import FormatError, LimitError, import_extra, listing
from graphlab.support.files import staged, stamp_of, write_atomically, write_chunks

PROFILED = "graphlab/main"
_BYTES_PER_TENSOR = 256  # A guess that saves the builder from doubling its memory.
_OVERREAD_BYTES = 16
_LARGEST_FLATBUFFER = (2 << 30) - 1


_Pointer = Callable[[int], None]  # Writes an offset into the table that locates some data.


def save_model(model: Model, payload: TFLitePayload, path: Path) -> None:
    document = payload.document
    for file, stamp in payload.stamps.items():
        if stamp is not None and stamp_of(file) != stamp:
            raise FormatError(
                f"Cannot write {path}: {file}, which holds weights, went or changed after the "
                "model was loaded. Put it back, and load the model again."
            )
    writer = _ModelWriter(model, payload)
    if writer.is_unchanged:
        write_atomically(path, [document.data])
        return
    if document.newer:
        raise FormatError(
            f"Cannot write {path}: {document.label} has fields that the installed schema lacks, "
            f"in {listing(sorted(document.newer))}, and they would be lost. Upgrade ai-edge-litert."
        )
    table = writer.write(_in_place_of_stale_shapes(model))
    with staged(path) as draft:
        writer.store(table, draft)
        metadata.append_unexplained(document, draft)
        metadata.append_files(document, draft)


def _in_place_of_stale_shapes(model: Model) -> dict[Tensor, Shape | None]:
    graph, types = model.graph, model.types
    proved = types.proved.of if graph.has(Trait.RETYPED).any() else types.proved_here
    stale = np.flatnonzero(stale_nodes(model) & graph.of_kind(Kind.OP, Kind.ARGUMENT)).tolist()
    return {
        tensor: proved(tensor).numbers
        for node in stale
        for tensor in (Tensor(node, p) for p in range(model.source.output_count(graph, node) or 0))
    }


def save_to_run(
    model: Model, payload: TFLitePayload, path: Path, names: Iterable[str]
) -> dict[str, int]:
    """Write what the installed LiteRT reads, and return the new index of each named tensor.

    Names cannot find them there, because the file may leave names out or repeat them.
    """
    writer = _ModelWriter(model, payload)
    table = writer.write()
    indices = {name: writer.index(name) for name in names}
    writer.store(table, path)
    return indices


def save_to_profile(model: Model, payload: TFLitePayload, path: Path) -> None:
    """Write the model without outputs, and with the signature `PROFILED` for its main graph.

    LiteRT's profiler wants a buffer for each output, and refuses one where the data decides a size.
    A RANK, which takes no time, reads each in the caller's place. An input's key is its index.
    """
    writer, own = _ModelWriter(model, payload), schema()
    table = writer.write()
    buffers, rank = writer.pools.compact(table), own.BuiltinOperator.RANK
    inputs = [own.TensorMapT(b"%d" % index, index) for index in items(table.subgraphs[0].inputs)]
    table.signatureDefs = [own.SignatureDefT(inputs, [], PROFILED.encode(), 0)] + [
        own.SignatureDefT(signature.inputs, [], signature.signatureKey, signature.subgraphIndex)
        for signature in items(table.signatureDefs)
        if signature.subgraphIndex
    ]
    code = len(items(table.operatorCodes))
    table.operatorCodes = [
        *items(table.operatorCodes),
        own.OperatorCodeT(deprecatedBuiltinCode=rank, builtinCode=rank),
    ]
    for signature in table.signatureDefs:
        subgraph = table.subgraphs[signature.subgraphIndex]
        for output in items(subgraph.outputs):
            subgraph.operators.append(own.OperatorT(code, [output], [len(subgraph.tensors)]))
            subgraph.tensors.append(own.TensorT([], own.TensorType.INT32, name=b"rank"))
        subgraph.outputs = []
    write_chunks(path, pack(table, buffers, payload.document))


def save_with_indices(
    model: Model, payload: TFLitePayload, path: Path, tensors: Iterable[Tensor]
) -> dict[Tensor, int]:
    """Write what the installed LiteRT reads, and return the index of each main-graph tensor."""
    writer = _ModelWriter(model, payload)
    table = writer.write()
    present = (tensor for tensor in tensors if payload.has_tensor(model.graph, tensor))
    indices = {tensor: writer.main.index(tensor) for tensor in present}
    writer.store(table, path)
    return indices


def save_piece(model: Model, payload: TFLitePayload, piece: Piece, path: Path) -> list[int]:
    """Put the piece in the main graph's place. Returns the indices of its inputs, then outputs."""
    graph, whole = model.graph, _ModelWriter(model, payload)
    table = whole.write()

    number = payload.main if piece.scope == MAIN else payload.site(graph, piece.scope).subgraph
    with_inputs = piece.nodes | graph.mask([node for node, _ in piece.inputs])
    writer = SubgraphWriter(graph, payload, whole.pools, number, np.flatnonzero(with_inputs))
    writer.rows = np.flatnonzero(piece.nodes)  # The others only lend their tensors.
    writer.write_operators()
    inputs, outputs = (list(map(writer.index, ends)) for ends in (piece.inputs, piece.outputs))
    table.subgraphs[0] = writer.finish(inputs, list(dict.fromkeys(outputs)))
    table.signatureDefs = table.metadata = None
    whole.store(table, path)
    return inputs + outputs


def operator_nodes(graph: Graph) -> list[list[int]]:
    """Return the node behind each operator of each subgraph that is written."""
    ops = graph.ops
    return [list(operator_order(graph, rows[ops[rows]])) for rows in _scopes(graph).values()]


def _scopes(graph: Graph) -> dict[int, Ids]:
    return {MAIN: np.flatnonzero(graph.alive & (graph.scope == MAIN)), **graph.bodies()}


class _ModelWriter:
    def __init__(self, model: Model, payload: TFLitePayload) -> None:
        graph, roots = model.graph, model.root_table
        self.graph, self.payload, self.document = graph, payload, payload.document
        self.feeds = roots["id"][roots["role"] == "feed"].tolist()
        self.fetches = roots[(roots["role"] == "fetch") & (roots["source"] != INFERRED)]
        self.has_user_fetches = bool((self.fetches["source"] == USER).any())
        self.is_unchanged = (
            graph is payload.original
            and not self.has_user_fetches
            and (payload.main, payload.signatures) == (0, self.document.signatures)
        )
        self.scopes = _scopes(graph)
        self.pools = Pools(self.document, {scope: i for i, scope in enumerate(self.scopes)})
        self.signatures: dict[Table, Table] = {}  # By the file's own.
        self.early = _newly_early_results(graph, payload.original)
        self.moves: list[tuple[int, dict[int, int]]] = []

    def write(self, shapes: Mapping[Tensor, Shape | None] | None = None) -> Table:
        """`shapes` take the place of those that the file states."""
        table = copy.copy(self.document.model)
        table.subgraphs = [self._subgraph(scope, shapes or {}) for scope in self.scopes]
        if table.signatureDefs is not None:
            written = map(self.signatures.get, self.payload.signatures)
            table.signatureDefs = list(filter(None, written))
        if table.metadata is not None:
            entries = map(self._metadata, table.metadata)
            table.metadata = list(filter(None, entries))
        return table

    def store(self, table: Table, path: Path) -> None:
        write_chunks(path, pack(table, self.pools.compact(table), self.document))

    def index(self, name: str) -> int:
        """Return where a tensor of the main graph was written."""
        if name in self._boundary:
            return self._boundary[name]
        tensor = find_tensor(self.payload, self.graph, name)
        return self.main.index(self.main.computed(tensor))

    def _subgraph(self, scope: int, shapes: Mapping[Tensor, Shape | None]) -> Table:
        graph, payload = self.graph, self.payload
        number = payload.main if scope == MAIN else payload.site(graph, scope).subgraph
        writer = SubgraphWriter(graph, payload, self.pools, number, self.scopes[scope])
        self.moves.append((number, writer.write_operators()))
        for tensor, shape in shapes.items():
            if graph.scope[tensor.node] == scope and payload.has_tensor(graph, tensor):
                writer.restate(tensor, shape)

        rows = writer.rows_of(Kind.INPUT, Kind.ARGUMENT)
        if scope == MAIN:  # The file's own inputs, then the new ones as the user listed them.
            rank = {row: n for n, row in enumerate(self.feeds) if not payload.is_original(row)}
            rows.sort(key=lambda row: rank.get(row, -1))
        inputs = list(map(writer.input, rows))

        results = [(Tensor(row), graph.name_of(row)) for row in writer.rows_of(Kind.RESULT)]
        wanted = self._main_outputs(results) if scope == MAIN else results
        outputs = writer.outputs(wanted, self.early)

        given = dict(zip(map(graph.name_of, rows), inputs, strict=True))
        returned = dict(zip((name for _, name in wanted), outputs, strict=True))
        if scope == MAIN:
            self.main, self._boundary = writer, returned | given
        if scope == MAIN or scope in self.fetches["id"].to_numpy():
            for stored in self.document.signatures_of(number):
                signature = self.signatures[stored] = copy.copy(stored)
                signature.subgraphIndex = self.pools.subgraphs[scope]
                signature.inputs = self._entries(stored, "inputs", given)
                signature.outputs = self._entries(stored, "outputs", returned)

        if scope == MAIN and self.has_user_fetches:
            return writer.finish(inputs, outputs)
        # Results past the subgraph's own outputs are there for a signature alone.
        unlisted = set(results[len(items(self.document.subgraphs[number].outputs)) :])
        listed = [index for end, index in zip(wanted, outputs, strict=True) if end not in unlisted]
        return writer.finish(inputs, listed)

    def _main_outputs(self, results: list[tuple[Tensor, str]]) -> list[tuple[Tensor, str]]:
        """Fetches that the user named replace the file's."""
        graph, roots = self.graph, self.fetches
        roots = roots[graph.scope[roots["id"]] == MAIN]
        ends = map(Tensor, roots["id"].tolist(), roots["port"].tolist())
        fetched = dict.fromkeys(zip(ends, roots["name"].tolist(), strict=True))
        if self.has_user_fetches:
            return list(fetched)
        return results + [fetch for fetch in fetched if graph.kind[fetch[0].node] != Kind.RESULT]

    def _entries(self, signature: Table, side: str, index_of: dict[str, int]) -> list[Table]:
        """Keep the keys of the inputs or outputs that remain. New ones go by their names."""
        number, names = signature.subgraphIndex, self.payload.names
        first = self.document.first_id[number]
        keyed = [(e.name, names[first + e.tensorIndex]) for e in items(getattr(signature, side))]
        known = {name for _, name in keyed}
        if side == "inputs" or not self.has_user_fetches:
            listed = items(getattr(self.document.subgraphs[number], side))
            known.update(names[first + index] for index in listed)
        keyed = [(key, name) for key, name in keyed if name in index_of]
        taken = {key for key, _ in keyed}
        for name in index_of:
            if name not in known:
                key = f"{name}/tensor" if name.encode() in taken else name
                keyed.append((key.encode(), name))
        return [schema().TensorMapT(key, index_of[name]) for key, name in keyed]

    def _metadata(self, entry: Table) -> Table | None:
        document = self.document
        if entry.name == metadata.MEMORY_PLAN:
            return None  # Its offsets hold only for the original's tensors and their lifetimes.
        if entry.name != metadata.OPERATOR_ORDER:
            return entry
        stored = document.read(document.buffers[entry.buffer])
        if (data := metadata.renumber_order(stored, self.moves)) is None:
            return None  # The runtime then keeps all operators with effects in order.
        return schema().MetadataT(entry.name, self.pools.new_buffer(data))


# Outputs of a body that LiteRT may compute once, while it loads the model.
#
# IF lends its own buffers to a branch's outputs. For such an output, LiteRT then returns garbage or
# frees the buffer twice. The output of a CAST is safe.


def _newly_early_results(graph: Graph, original: Graph) -> set[int]:
    """Return the results that passes left with such a tensor, and that need a copy of it."""
    now, before = _early_producers(graph)[: original.size], _early_producers(original)
    return set(np.flatnonzero((now != NONE) & (now != before)).tolist())


def _early_producers(graph: Graph) -> Ids:
    """By result of a called body: the operator behind it, if only constants and shapes feed it."""
    edges = graph.edges
    values = edges[~graph.op.where(lambda op: op in ("SHAPE", "RANK"))[edges.dst]]
    varies = reach(graph.of_kind(Kind.ARGUMENT) | graph.has(Trait.STATEFUL), values.src, values.dst)
    is_early = graph.ops & ~varies & ~graph.has(Trait.IDENTITY) & ~graph.op.where("CAST".__eq__)
    results = graph.of_kind(Kind.RESULT) & graph.inside(graph.mask(graph.calls.src))
    found = edges[is_early[edges.src] & results[edges.dst]]
    producers = np.full(graph.size, NONE)
    producers[found.dst] = found.src
    return producers


# From a model's tables to the bytes of a file.


def pack(
    model: Table, buffers: list[tuple[Array, bool]], document: TFLiteDocument
) -> Iterator[Any]:
    """Yield the flatbuffer, and then the data that the original also kept outside it."""
    model.buffers = []
    outside: list[tuple[Array, list[_Pointer]]] = []
    for data, is_outside in buffers:
        model.buffers.append(buffer := schema().BufferT())
        if is_outside:
            buffer.size = data.size
            outside.append((data, [partial(setattr, buffer, "offset")]))
        elif data.size:
            buffer.data = data
    outside += _operator_data(model, document)

    # Offsets depend on the flatbuffer's size, which depends only on whether they are set.
    for _, pointers in outside:
        for point in pointers:
            point(1)
    flatbuffer = _build(model, document)
    end, tail = len(flatbuffer), []
    for data, pointers in outside:
        padding = -end % document.alignment(document.extent_of(data))
        for point in pointers:
            point(end + padding)
        tail += [bytes(padding), data.data]
        end += padding + data.size
    yield _build(model, document) if outside else flatbuffer
    if tail:
        yield from tail
        yield bytes(_OVERREAD_BYTES)  # Kernels may read a little past the end of a weight.


def _operator_data(model: Table, document: TFLiteDocument) -> list[tuple[Array, list[_Pointer]]]:
    """Return the operators' bytecode and large options, each once."""
    users: dict[Extent, list[_Pointer]] = defaultdict(list)
    dispatch = {n for n, code in enumerate(model.operatorCodes) if op_name(code) == DISPATCH}
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            if operator.opcodeIndex in dispatch and (code := document.bytecode(operator)).size:
                options = document.options_data(operator)
                users[code].append(partial(_point_at_bytecode, operator, options))
            elif operator.largeCustomOptionsOffset > 1 and operator.largeCustomOptionsSize:
                pointer = partial(setattr, operator, "largeCustomOptionsOffset")
                users[document.custom_options(operator)].append(pointer)
    return [(document.read(extent), pointers) for extent, pointers in users.items()]


def _point_at_bytecode(operator: Table, options: Array, offset: int) -> None:
    operator.customOptions = with_bytecode_at(options, offset)
    operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0


def _build(model: Table, document: TFLiteDocument) -> memoryview:
    flatbuffers = import_extra("flatbuffers", "tflite", "Saving a TFLite model")
    written: dict[Extent, int] = {}

    class AligningBuilder(flatbuffers.Builder):  # type: ignore[misc, name-defined]
        """The generated code ignores the schema's `force_align`, and repeats shared bytes."""

        def CreateNumpyVector(self, vector: Array) -> Any:
            if vector.dtype != np.uint8 or not vector.size:
                return super().CreateNumpyVector(vector)
            if (extent := document.extent_of(vector)) in written:
                return written[extent]
            self.Prep(document.alignment(extent), vector.size)
            offset = super().CreateNumpyVector(vector)
            if extent is not None:
                written[extent] = offset
            return offset

    stored = [buffer.data for buffer in model.buffers if buffer.data is not None]
    size = sum(data.size + document.alignment(document.extent_of(data)) for data in stored)
    size += _BYTES_PER_TENSOR * sum(len(subgraph.tensors) for subgraph in model.subgraphs)
    builder = AligningBuilder(min(size, _LARGEST_FLATBUFFER))
    try:
        builder.Finish(model.Pack(builder), IDENTIFIER)
    except flatbuffers.builder.BuilderSizeError as error:
        raise LimitError(
            f"With its new constants, {document.label} is past a flatbuffer's limit of 2 GiB. "
            "Leave the largest of them as inputs."
        ) from error
    return memoryview(builder.Bytes)[builder.Head() :]
