"""The `Source` of a TFLite model."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np

from graphlab.backends.tflite import naming, ops
from graphlab.backends.tflite.dialect import TFLiteDialect
from graphlab.backends.tflite.document import ABSENT, Extent
from graphlab.backends.tflite.inferrer import TFLiteInferrer, infer
from graphlab.backends.tflite.naming import joined_names, pytorch_modules
from graphlab.backends.tflite.payload import TFLitePayload
from graphlab.backends.tflite.saving import save_model
from graphlab.backends.tflite.schema import items, snake_case
from graphlab.backends.tflite.values import (
    decode_value,
    encode_value,
    frozen,
    plain_fields,
    tensor_meaning,
)
from graphlab.core.columns import Edges, Ids, Mask
from graphlab.core.editing.cropping import Crops
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.dialect import NodeSpec, Types
from graphlab.core.meaning.inferrer import Inferrer, Question
from graphlab.core.meaning.model_types import Typing
from graphlab.core.model import Model, ModelSource
from graphlab.core.provenance import Stated
from graphlab.core.reasons import Reason
from graphlab.core.roots import USER
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, TensorType
from graphlab.core.walks import dependencies, reach_along


class TFLiteSource(ModelSource, Crops):
    format = "tflite"
    stores_all_shapes = True
    infers_in_runtime = True
    crops_single_outputs = True
    container = "TFLite"
    suffix = ".tflite"

    def __init__(self, payload: TFLitePayload) -> None:
        self.payload, self.document, self.original = payload, payload.document, payload.original
        self.dialect = TFLiteDialect(frozenset(self.original.op.values))
        self._digests: dict[Extent, bytes] = {}

    def stated_provenance(self) -> Mapping[int, Stated]:
        return pytorch_modules(self.original.name.to_pylist())

    def chosen_options(self) -> dict[str, str]:
        opened = self.payload.signatures
        is_chosen = opened is not self.document.signatures and len(opened) == 1
        return {"signature": opened[0].signatureKey.decode()} if is_chosen else {}

    def traits(self, op: str) -> Trait:
        return ops.op_traits(op)

    def knows_op(self, op: str) -> bool:
        return not ops.is_custom(op) or op.startswith("CUSTOM:")

    def attributes(self, graph: Graph, node: int) -> dict[str, object]:
        """An operator's options, then the type and quantization of the node's first tensor."""
        payload, document = self.payload, self.document
        values: dict[str, object] = {}
        if (operator := payload.operator(graph, node)) is not None:
            values = self._options(graph, node)
            if (custom := document.custom_options(operator)).size:
                values["custom_options"] = document.read(custom).tobytes()
            values["op_version"] = document.model.operatorCodes[operator.opcodeIndex].version
        elif graph.kind[node] == Kind.OP:
            values = payload.changed(graph, node)
        if payload.has_tensor(graph, Tensor(node)):
            values["tensor_type"] = str(self.output_type(graph, Tensor(node)))
        if (tensor := payload.tensor_id(graph, Tensor(node))) != ABSENT:
            table = document.tensors[tensor]
            for name in ("quantization", "sparsity"):
                fields = plain_fields(getattr(table, name))
                if any(value for value in fields.values() if not isinstance(value, int)):
                    values[name] = fields
        return values

    def _options(self, graph: Graph, node: int) -> dict[str, object]:
        """Subgraphs appear by name, because saving renumbers them."""
        operator = self.payload.operator(graph, node)
        options = None if operator is None else ops.options_of(operator)
        values = plain_fields(options) | self.payload.changed(graph, node)
        if fields := ops.subgraph_fields(options):
            names = {key: graph.name_of(row) for key, row in graph.callees(node).items()}
            named = ops.with_subgraphs(options, names)
            values |= {snake_case(field): getattr(named, field) for field in fields}
        return {key: value for key, value in values.items() if value is not None}

    def attribute_keys(self, graph: Graph, nodes: Ids) -> list[Hashable]:
        return [self._key(graph, node) for node in nodes.tolist()]

    def _key(self, graph: Graph, node: int) -> Hashable:
        payload, document = self.payload, self.document
        site, operator = payload.site(graph, node), payload.operator(graph, node)
        tensors = list(site.tensors)
        content: Hashable = None
        if (new := payload.new_value(graph, node)) is not None:
            content = (new.shape, hashlib.sha256(self._encoded(graph, node, new).data).digest())
        elif operator is not None:
            tensors += document.ids(site.subgraph, operator.intermediates)
            content = (
                frozen(self._options(graph, node)),
                self._digest(document.custom_options(operator)),
                document.model.operatorCodes[operator.opcodeIndex].version,
            )
        elif graph.kind[node] == Kind.OP:
            content = frozen(payload.changed(graph, node))
        elif tensors:
            table = document.tensors[tensors[0]]
            content = (self._digest(document.buffers[table.buffer]), table.externalBuffer)
        # Scale tensors are known by an index, which means nothing outside their subgraph.
        present = [tensor for tensor in tensors if tensor != ABSENT]
        scales = [tuple(document.scale_tensors(tensor).values()) for tensor in present]
        meanings = [
            payload.made_type(graph, Tensor(node, port))
            if t == ABSENT
            else tensor_meaning(document, t)
            for port, t in enumerate(tensors)
        ]
        return content, *meanings, *scales

    def _encoded(self, graph: Graph, node: int, value: Array) -> Array:
        return encode_value(value, self.payload.type(graph, Tensor(node)).dtype)

    def _digest(self, extent: Extent) -> bytes:
        if extent not in self._digests:
            self._digests[extent] = hashlib.sha256(self.document.read(extent).data).digest()
        return self._digests[extent]

    def constant(self, graph: Graph, node: int) -> Array | None:
        if (new := self.payload.new_value(graph, node)) is not None:
            return new
        if (tensor := self.payload.tensor_id(graph, Tensor(node))) == ABSENT:
            return None
        table = self.document.tensors[tensor]
        return decode_value(table, self.document.read(self.document.buffers[table.buffer]))

    def output_count(self, graph: Graph, node: int) -> int | None:
        return len(self.payload.site(graph, node).tensors)

    def output_type(self, graph: Graph, tensor: Tensor) -> TensorType:
        known = self.payload.type(graph, tensor)
        if (new := self.payload.new_value(graph, tensor.node)) is not None:
            return known.with_shape(new.shape)
        is_stale = graph.node_has(tensor.node, Trait.RETYPED) and graph.kind[tensor.node] == Kind.OP
        return known.with_shape(None) if is_stale else known

    def inferrer(self, graph: Graph, question: Question) -> Inferrer:
        return TFLiteInferrer(self, graph, question, prepared={})

    def ask_runtime(self, model: Model, question: Question) -> Typing:

        return infer(model, self.payload, question)

    def weight_bytes(self, graph: Graph) -> int | None:
        """Tensors that share a buffer count once."""
        document, total, tensors = self.document, 0, set()
        for node in np.flatnonzero(graph.of_kind(Kind.WEIGHT)).tolist():
            if (new := self.payload.new_value(graph, node)) is not None:
                total += self._encoded(graph, node, new).size
            elif (tensor := self.payload.tensor_id(graph, Tensor(node))) != ABSENT:
                tensors.update([tensor, *document.scale_tensors(tensor).values()])
        tables = [document.tensors[tensor] for tensor in tensors]
        external = {table.externalBuffer for table in tables} - {0}
        if not external <= document.external.keys():
            return None
        total += sum(document.external[buffer].length for buffer in external)
        return total + sum(extent.size for extent in {document.buffers[t.buffer] for t in tables})

    def find_tensor(self, graph: Graph, name: str) -> Tensor:
        return naming.find_tensor(self.payload, graph, name)

    def tensor_name(self, graph: Graph, tensor: Tensor) -> str:
        return naming.tensor_name(self.payload, graph, tensor)

    def earlier_names(self, graph: Graph, tensor: Tensor) -> list[str]:
        return joined_names(self.tensor_name(graph, tensor))

    def selector(self, graph: Graph, branch: int, value: Array) -> int | None:
        operator = self.payload.operator(graph, branch)
        if graph.op[branch] == "IF" or operator is None:
            return super().selector(graph, branch, value)
        cases = items(getattr(ops.options_of(operator), "branchSubgraphIndices", None))
        if value.size != 1 or value.dtype.kind != "i":
            return None
        return int(value.item()) if 0 <= value.item() < len(cases) else len(cases) - 1

    def unobserved_writers(self, model: Model, roots: Mask) -> Mask:
        return unobserved_writers(model, self.payload, roots)

    def make_identity(self, graph: Graph, tensors: Sequence[Tensor]) -> NodeSpec:
        (tensor,) = tensors  # Several are only asked of formats with control edges.
        return NodeSpec(ops.IDENTITY, outputs=(self.payload.type(graph, tensor),))

    def make_constant(self, value: Array, like: TensorType) -> NodeSpec:
        encode_value(value.reshape(-1)[:0], like.dtype)  # Refuses a dtype that cannot be saved.
        outputs = (like.with_shape(value.shape),)
        return NodeSpec(ops.WEIGHT, kind=Kind.WEIGHT, outputs=outputs, value=value)

    def crop(self, edit: Edit, tensors: Sequence[Tensor], reason: Reason, type_of: Types) -> None:
        graph = edit.model.graph
        for tensor in tensors:
            spec = NodeSpec(ops.INPUT, kind=Kind.INPUT, outputs=(self.payload.type(graph, tensor),))
            fed = Tensor(edit.add_node(self.tensor_name(graph, tensor), spec, reason))
            edit.redirect(tensor, fed).move_roots(tensor, fed)

    def save(self, model: Model, path: Path) -> None:
        save_model(model, self.payload, path)


# Which writes to state still matter. No edge leads from a write to the reads that see it.


def unobserved_writers(model: Model, payload: TFLitePayload, roots: Mask) -> Mask:
    """Select the pinned nodes whose only effect is on state that nothing the roots need reads.

    The walk has three vertices for each row: "it is needed", "its effect must happen", and
    "the state that it names is read".
    """
    graph, size = model.graph, model.graph.size
    edges, calls = graph.edges, graph.calls
    effect, state = size, 2 * size
    is_handle, is_reader, is_writer, is_tensor = (
        graph.op.where(names.__contains__) & graph.alive
        for names in (ops.HANDLES, ops.READERS, ops.WRITERS, (ops.STATE,))
    )
    store = _stores(graph, payload, is_handle)
    uses = edges[is_handle[edges.src]]
    reads, writes = uses[is_reader[uses.dst]], uses[is_writer[uses.dst]]
    updates = edges[is_tensor[edges.src]]
    in_body = np.flatnonzero(graph.alive & (graph.scope != MAIN))
    in_main = np.flatnonzero(graph.alive & (graph.scope == MAIN))
    needed, needer = dependencies(graph)

    always = graph.mask(np.flatnonzero(payload.opaque)) & graph.alive
    is_cropped = (model.root_table["source"] == USER).any()
    if not is_cropped or _handles_escape(graph, uses, is_reader | is_writer):
        always |= is_writer
    seeds = np.concatenate([roots, always, np.zeros(size, bool)])
    reached = reach_along(
        seeds,
        (needer, needed),
        (reads.dst, state + store[reads.src]),
        (state + store[writes.src], effect + writes.dst),
        (updates.src, effect + updates.dst),
        (effect + in_body, effect + graph.scope[in_body]),
        (effect + calls.src, effect + calls.dst),
        (effect + in_main, in_main),
    )
    return graph.has(Trait.PINNED) & ~reached[:size]


def _stores(graph: Graph, payload: TFLitePayload, handles: Mask) -> Ids:
    """By handle: the first handle, in any subgraph, of the same variable or table."""
    store = np.arange(graph.size)
    first: dict[Hashable, int] = {}
    for node in np.flatnonzero(handles).tolist():
        options = getattr(payload.operator(graph, node), "builtinOptions", None)
        key = tuple(
            getattr(options, f, None) or None for f in ("container", "sharedName", "tableId")
        )
        store[node] = first.setdefault(key, node)
    return store


def _handles_escape(graph: Graph, uses: Edges, accesses: Mask) -> bool:
    """Tell whether a handle takes any path but the one from its own op to a read or write."""
    is_direct = accesses[uses.dst] & (uses.dst_port == 0)
    return not is_direct.all() or bool((accesses & ~graph.mask(uses.dst)).any())
