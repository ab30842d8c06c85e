"""The `Source` of an ONNX model."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, ValueInfoProto, numpy_helper

from graphlab.backends.onnx import ops, quantization, values
from graphlab.backends.onnx.annotations import Annotations
from graphlab.backends.onnx.containers import save_message
from graphlab.backends.onnx.dialect import OnnxDialect
from graphlab.backends.onnx.inferrer import OnnxInferrer
from graphlab.backends.onnx.naming import TensorNames
from graphlab.backends.onnx.opening import Syntax
from graphlab.backends.onnx.payload import OnnxPayload
from graphlab.backends.onnx.protos import Weight, domain_of, opset_versions
from graphlab.backends.onnx.provenance import has_provenance, stated_provenance
from graphlab.backends.onnx.reader import stored_roots
from graphlab.backends.onnx.writer import TRAINING_INFO, Interface, ModelWriter
from graphlab.core.columns import NONE, Ids, Mask, each_row
from graphlab.core.editing.cropping import Crops
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.dialect import NodeSpec, Types
from graphlab.core.meaning.inferrer import Inferrer, Memory, Question
from graphlab.core.model import Model, ModelSource
from graphlab.core.provenance import Stated, ancestors
from graphlab.core.reasons import Reason
from graphlab.core.roots import INFERRED, USER, Root
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, Array, Quantization, TensorType
from graphlab.support.errors import PassError, UsageError, listing
from graphlab.support.notes import Note

_HOLDS_WEIGHT = Trait.CONSTANT | Trait.OPTIONAL_INPUT
_UNKNOWN_SIZE = -1


class OnnxSource(ModelSource, Crops):
    format = "onnx"
    has_captures = True
    suffix = ".onnx"

    def __init__(self, payload: OnnxPayload, syntax: Syntax) -> None:
        self.payload, self.original = payload, payload.original
        self.container = syntax.value
        self.syntax = syntax
        self.stored_roots = stored_roots(payload)
        self._opsets = opset_versions(payload.message)
        self._stored_keys: dict[int, Hashable] = {}
        self._names = lru_cache(maxsize=2)(partial(TensorNames, payload=payload))
        self._inference_memory = Memory()
        opsets = {"": ops.FALLBACK_OPSET} | payload.opsets
        self.dialect = OnnxDialect(opsets, frozenset(payload.original.op.values))

    def stated_provenance(self) -> Mapping[int, Stated]:
        return stated_provenance(self.payload)

    def with_metadata(self, graph: Graph) -> Mask:
        rows = np.flatnonzero(self.original.ops).tolist()
        annotated = [row for row in rows if has_provenance(self.payload.records[row])]
        return np.isin(graph.origin[ancestors(graph)], annotated) & graph.ops

    def traits(self, op: str) -> Trait:
        if op == "Initializer":
            return Trait.CONSTANT
        domain, name = ops.split_label(op)
        newest = (1 << 31) - 1
        return ops.op_traits(domain, name, self.payload.opsets.get(domain, newest))

    def knows_op(self, op: str) -> bool:
        return op in ops.standard_domains() or ":" in op or super().knows_op(op)

    def attributes(self, graph: Graph, node: int) -> dict[str, object]:
        if graph.kind.item(node) != Kind.OP:
            known = self.output_type(graph, Tensor(node))
            found: dict[str, object] = {"dtype": known.dtype, "shape": known.shape}
            if (weight := self.payload.outline(graph, node)) is not None:
                key = "value" if graph.kind[node] == Kind.WEIGHT else "default"
                value = self.payload.value(graph, node)
                found[key] = values.plain_value(weight) if value is None else value
            return found
        proto = self.payload.node(graph, node)
        found = {"_domain": proto.domain} if domain_of(proto.domain) else {}
        if not proto.attribute:
            return found
        bodies = _nested_bodies(graph, node)
        for item in sorted(proto.attribute[:], key=lambda item: str(item.name)):
            if item.HasField("g"):
                found[str(item.name)] = graph.name_of(next(bodies))
            elif item.type == item.GRAPHS:
                found[str(item.name)] = [graph.name_of(next(bodies)) for _ in item.graphs]
            else:
                found[str(item.name)] = values.decode_attribute(item)
        return found

    def attribute_keys(self, graph: Graph, nodes: Ids) -> list[Hashable]:
        stored, keys = self._stored_keys, []
        origins = np.where(self._is_as_stored(graph, nodes), graph.origin[nodes], NONE)
        for node, origin in each_row(nodes, origins):
            if origin == NONE:
                keys.append(self._key(graph, node))
                continue
            if origin not in stored:
                stored[origin] = self._stored_key(origin)
            keys.append(stored[origin])
        return keys

    def _is_as_stored(self, graph: Graph, nodes: Ids) -> Mask:
        origins = graph.origin[nodes]
        same_op = graph.op.codes[nodes] == self.payload.original.op.codes[origins]
        is_as_stored: Mask = (origins != NONE) & same_op & ~graph.mask(list(graph.changes))[nodes]
        return is_as_stored

    def _stored_key(self, origin: int) -> Hashable:
        """As `_key`, without asking what passes changed."""
        record, outputs = self.payload.records[origin], self.payload.outputs[origin]
        if isinstance(record, NodeProto):
            is_constant = len(outputs) == 1 and self.original.node_has(origin, Trait.CONSTANT)
            if is_constant and (weight := values.constant_weight(record)) is not None:
                return self.payload.key(weight, outputs[0])
            return values.node_key(record, outputs, self._opsets)
        if isinstance(record, Weight):
            apart = self.payload.data_apart(self.original, origin)
            return self.payload.key(record, outputs[0], apart)
        return self._key(self.original, origin)

    def _key(self, graph: Graph, node: int) -> Hashable:
        outputs = self.payload.own_names(graph, node)
        weight = self.payload.outline(graph, node)
        if weight is not None and len(outputs) == 1:
            return self.payload.key(weight, outputs[0], self.payload.data_apart(graph, node))
        if graph.kind[node] == Kind.OP:
            return values.node_key(self.payload.node(graph, node), outputs, self._opsets)
        # Inside a body, the type of an argument or a result is only an annotation.
        return self.output_type(graph, Tensor(node)) if graph.scope[node] == MAIN else None

    def constant(self, graph: Graph, node: int) -> Array | None:
        return self.payload.value(graph, node)

    def output_count(self, graph: Graph, node: int) -> int | None:
        return len(self.payload.own_names(graph, node))

    def output_type(self, graph: Graph, tensor: Tensor) -> TensorType:
        if (declared := self.payload.declared_type(graph, tensor)) is not None:
            return values.decode_type(declared)
        if graph.op[tensor.node] == "Cast" and not graph.node_has(tensor.node, Trait.CALL):
            for attribute in self.payload.node(graph, tensor.node).attribute:
                if attribute.name == "to":
                    return TensorType(values.DTYPE_NAMES.get(attribute.i))
        return TensorType()

    def inferrer(self, graph: Graph, question: Question) -> Inferrer:
        return OnnxInferrer(self, self.payload, graph, question, self._inference_memory)

    def weight_bytes(self, graph: Graph) -> int | None:
        rows = np.flatnonzero(graph.has(_HOLDS_WEIGHT))
        as_stored = self._is_as_stored(graph, rows)
        sizes = self._stored_sizes[graph.origin[rows[as_stored]]].tolist()
        sizes += [self._size(graph, row) for row in rows[~as_stored].tolist()]
        return None if _UNKNOWN_SIZE in sizes else sum(sizes)

    @cached_property
    def _stored_sizes(self) -> Ids:
        original = self.payload.original
        sizes = np.zeros(original.size, np.int64)
        rows = np.flatnonzero(original.has(_HOLDS_WEIGHT))
        sizes[rows] = [self._size(original, row) for row in rows.tolist()]
        return sizes

    def _size(self, graph: Graph, node: int) -> int:
        """A Constant that takes its value from the call stores nothing itself."""
        if (made := self.payload.made_value(graph, node)) is not None and made.dtype.kind in "biuf":
            return made.nbytes
        weight = self.payload.outline(graph, node)
        size = 0 if weight is None else values.stored_bytes(weight)
        return _UNKNOWN_SIZE if size is None else size

    def find_tensor(self, graph: Graph, name: str) -> Tensor:
        return self._names(graph).find(name)

    def tensor_name(self, graph: Graph, tensor: Tensor) -> str:
        return self._names(graph).of(tensor)

    def earlier_names(self, graph: Graph, tensor: Tensor) -> list[str]:
        """ONNX Runtime's quantizer names a tensor's integers after it."""
        stem, _, ending = self.tensor_name(graph, tensor).rpartition("_")
        return [stem] if ending == "quantized" and self.quantization(graph, tensor) else []

    def quantization(self, graph: Graph, tensor: Tensor) -> Quantization | None:
        return quantization.as_read(graph, self.payload, tensor)

    def unobserved_writers(self, model: Model, roots: Mask) -> Mask:
        """A pin keeps a row as it is, but not in the graph, unless an annotation needs it."""
        graph = model.graph
        return graph.has(Trait.PINNED) & ~quantization.parameters_in_use(graph, self.payload, roots)

    def root_warnings(self, model: Model) -> list[str]:
        """Name the new inputs and outputs that cannot be saved with a dtype and a rank."""
        graph, untyped = model.graph, []
        for root in model.root_rows:
            is_new = graph.kind[root.id] not in (Kind.INPUT, Kind.RESULT)
            if root.role in ("feed", "fetch") and root.source == USER and is_new:
                found = self._type(Annotations(model, self.payload), Tensor(root.id, root.port))
                if found is None or not values.is_complete(found):
                    untyped.append(repr(root.name))
        if not untyped:
            return []
        return [
            f"Neither the file nor ONNX's shape inference gives the dtype and rank of "
            f"{listing(untyped)}, which onnx.checker requires of a saved model's inputs and "
            "outputs. Add a value_info entry, or name another tensor."
        ]

    def make_identity(self, graph: Graph, tensors: Sequence[Tensor]) -> NodeSpec:
        """The identity takes over the name of an op's output, as when a call is inlined."""
        (tensor,) = tensors
        outputs = self.payload.own_names(graph, tensor.node)
        if graph.kind[tensor.node] != Kind.OP or tensor.port >= len(outputs):
            return NodeSpec("Identity")
        declared = self.payload.declared_type(graph, tensor)
        known = UNKNOWN if declared is None else values.decode_type(declared, symbols=True)
        return NodeSpec("Identity", outputs=(known,), tensor_name=outputs[tensor.port])

    def make_weight(self, value: Array, like: TensorType) -> NodeSpec:
        if like.dtype not in values.DTYPE_CODES:
            raise PassError(f"ONNX has no constant of the dtype {like.dtype}.")
        value = value.astype(values.numpy_dtype(values.DTYPE_CODES[like.dtype]), copy=False)
        kept = self.payload.external.keep(value)
        return NodeSpec("Initializer", kind=Kind.WEIGHT, outputs=(like,), value=kept)

    def make_constant(self, value: Array, like: TensorType) -> NodeSpec:
        if like.dtype not in values.DTYPE_NAMES.values() and (like.dtype or value.dtype != bool):
            text = (
                "A tensor of type {type} cannot become a constant. If the file only lacks its "
                "type, name it with {option:feed} and run remove_unused_ops first."
            )
            raise UsageError(Note("untyped_constant", text, type=str(like)))
        return NodeSpec("Constant", {"value": numpy_helper.from_array(value)})

    def crop(self, edit: Edit, tensors: Sequence[Tensor], reason: Reason, type_of: Types) -> None:
        graph, annotations = edit.model.graph, Annotations(edit.model, self.payload)
        for tensor in tensors:
            info = self._input_info(annotations, tensor, self.tensor_name(graph, tensor))
            known = values.decode_type(info.type, symbols=True)
            spec = NodeSpec("Input", kind=Kind.INPUT, outputs=(known,), tensor_name=info.name)
            fed = Tensor(edit.add_node(info.name, spec, reason, traits=Trait.PLACEHOLDER))
            edit.redirect(tensor, fed).move_roots(tensor, fed)

    def _input_info(self, annotations: Annotations, tensor: Tensor, name: str) -> ValueInfoProto:
        graph, found = annotations.model.graph, self._type(annotations, tensor)
        if found is None or values.decode_type(found).dtype is None:
            raise PassError(
                f"{name!r} ({graph.op[tensor.node]}) cannot become an input: neither the file nor "
                "ONNX's shape inference gives its type. Add a value_info entry for it, or feed "
                "another tensor."
            )
        return ValueInfoProto(name=name, type=found)

    def _type(self, annotations: Annotations, tensor: Tensor) -> TypeProto | None:
        stored = self.payload.declared_type(annotations.model.graph, tensor)
        return annotations.boundary(tensor, stored)

    def bind(self, graph: Graph, call: int, body: Ids) -> dict[int, dict[str, object]]:
        records = self.payload.records
        defaults = {
            a.name: a for a in records[graph.origin[graph.callees(call)[0]]].attribute_proto
        }
        given = {item.name: item for item in self.payload.node(graph, call).attribute}
        for name, item in given.items():
            if item.ref_attr_name and name in defaults:
                text = (
                    "{call!r} hands on the attribute {name!r}, whose default would be lost. "
                    "Inline the function around it too, or leave it out with {option:only}."
                )
                raise PassError(Note("default_lost", text, call=graph.label(call), name=name))
        bound: dict[int, dict[str, object]] = {}
        for node in body[graph.kind[body] == Kind.OP].tolist():
            for item in self.payload.node(graph, node).attribute:
                if wanted := item.ref_attr_name:
                    value = given.get(wanted, defaults.get(wanted))
                    bound.setdefault(node, {})[str(item.name)] = value
        return bound

    def companions(self, path: Path) -> list[Path]:
        return [Path(f"{path}.data")]

    def save(self, model: Model, path: Path) -> None:
        syntax = Syntax.BINARY if self.syntax is Syntax.READABLE else self.syntax
        save_message(partial(self.message, model), self.payload, syntax, path)

    def message(self, model: Model, writer: type[ModelWriter] = ModelWriter) -> ModelProto:
        """Return the model as a new message, which is the file's own if nothing has changed."""
        return (
            self.payload.whole_message() if self.is_as_read(model) else self.rewrite(model, writer)
        )

    def is_as_read(self, model: Model) -> bool:
        stated = [root for root in model.root_rows if root.source != INFERRED]
        return model.graph is self.payload.original and stated == self.stored_roots

    def rewrite(self, model: Model, writer: type[ModelWriter]) -> ModelProto:
        roots = model.root_rows
        message = writer(model.graph, self.payload).write(
            self._interface(Annotations(model, self.payload), roots)
        )
        if _trained(roots) != _trained(self.stored_roots):
            message.ClearField("training_info")
        return message

    def _interface(self, annotations: Annotations, roots: list[Root]) -> Interface:
        """The file's inputs and outputs are the model's feeds and fetches."""
        graph, feeds, fetches, kept = annotations.model.graph, {}, {}, []
        for root in roots:
            tensor, kind = Tensor(root.id, root.port), graph.kind[root.id]
            name = self.tensor_name(graph, tensor) if root.source == INFERRED else root.name
            if kind == Kind.RESULT:
                info = ValueInfoProto()
                info.CopyFrom(self.payload.records[graph.origin[root.id]])
                read = next(iter(graph.inputs(root.id)), tensor)
                if (now := annotations.boundary(read, info.type)) is not None and now != info.type:
                    info.type.CopyFrom(now)
                fetches[name] = (info, read)
            elif not any(self.payload.own_names(graph, root.id)[root.port :][:1]):
                continue  # A function, or a node without outputs.
            elif root.role == "fetch":
                fetches[name] = (
                    ValueInfoProto(name=name, type=self._type(annotations, tensor)),
                    tensor,
                )
            elif root.role != "feed":
                kept.append((name, tensor))
            elif kind != Kind.INPUT:
                feeds[name] = (self._input_info(annotations, tensor, name), tensor)
        return Interface(
            list(feeds.values()),
            list(fetches.values()),
            kept,
            annotations.inner,
            annotations.needed,
        )


def _nested_bodies(graph: Graph, node: int) -> Iterator[int]:
    yield from (f for f in graph.callees(node).values() if graph.node_has(f, Trait.NESTED))


def _trained(roots: Sequence[Root]) -> set[str]:
    return {root.name for root in roots if root.source == TRAINING_INFO}
