"""The `Source` of a TensorFlow model."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import pandas as pd

from graphlab.backends.tensorflow.dialect import TensorFlowDialect
from graphlab.backends.tensorflow.document import Document
from graphlab.backends.tensorflow.graph_links import colocating_edges, handle_edges
from graphlab.backends.tensorflow.inferrer import LocalInferrer, infer
from graphlab.backends.tensorflow.meta_roots import iterator_initializers
from graphlab.backends.tensorflow.needs import unmet_needs
from graphlab.backends.tensorflow.payload import AttributeKeys, GraphPayload
from graphlab.backends.tensorflow.registry import op_traits
from graphlab.backends.tensorflow.savers import savers
from graphlab.backends.tensorflow.saving import container_at, save_model
from graphlab.backends.tensorflow.schema import decoding, full
from graphlab.backends.tensorflow.stated_types import StatedTypes
from graphlab.backends.tensorflow.values import (
    decode_attribute,
    decode_tensor,
    dtype_name,
    encode_shape,
    encode_tensor,
)
from graphlab.backends.tensorflow.variables import (
    StoredVariables,
    Weights,
    has_only_local_variables,
)
from graphlab.core.columns import Ids, Mask
from graphlab.core.editing.apply import check_node_count
from graphlab.core.editing.cropping import Crops
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import AttributeChange, Graph, Tensor
from graphlab.core.meaning.dialect import NodeSpec, Types
from graphlab.core.meaning.inferrer import Question
from graphlab.core.meaning.model_types import Typing
from graphlab.core.model import Model, ModelSource
from graphlab.core.reasons import Reason
from graphlab.core.roots import Root
from graphlab.core.state import Variables
from graphlab.core.traits import Trait
from graphlab.core.types import Array, TensorType
from graphlab.support.errors import PassError


class TensorFlowSource(ModelSource, Crops):
    format = "tensorflow"
    passes_any_dtype = True
    has_control_edges = True
    has_devices = True
    infers_in_runtime = True
    scopes_are_complete = True

    def __init__(
        self, document: Document, payload: GraphPayload, original: Graph, *, from_log: bool
    ):
        self.document = document
        self.payload = payload
        self.original = original
        self._attribute_keys = AttributeKeys(payload)
        self._stated = StatedTypes(payload, original, document.meta.graph_def.versions.producer)
        self.dialect = TensorFlowDialect(payload, frozenset(original.op.values))
        self._weights = Weights(payload, original)
        self.container = f"{document.kind} in an event file" if from_log else document.kind
        self.suffix = {"GraphDef": ".pb", "MetaGraph": ".meta", "SavedModel": ""}[document.kind]

    def chosen_options(self) -> dict[str, str]:
        document = self.document
        tags = ",".join(document.meta.meta_info_def.tags) if document.index else None
        chosen = {"tags": tags, "signature": document.signature, "saver": document.saver}
        return {option: value for option, value in chosen.items() if value is not None}

    def load_choices(self, model: Model) -> dict[str, dict[str, bool]]:
        restores = model.roots.query("role == 'restore' and source == 'saver'")["id"].tolist()
        metas = getattr(self.document.message, "meta_graphs", ())
        tags = [",".join(meta.meta_info_def.tags) for meta in metas]
        return {
            "tags": {name: at == self.document.index for at, name in enumerate(tags)},
            "saver": {name: node in restores for name, node in savers(model.graph).items()},
        }

    def traits(self, op: str) -> Trait:
        return op_traits(op)

    def attributes(self, graph: Graph, node: int) -> dict[str, object]:
        attr = self.payload.node(graph, node).attr
        values = {key: decode_attribute(value) for key, value in sorted(attr.items())}
        if "_class" in values:  # The links are the truth: a step may have repaired them.
            anchors = graph.names_of(graph.colocations.src[graph.colocations.into(node)])
            values["_class"] = [f"loc:@{name}" for name in anchors]
        return values

    def attribute_keys(self, graph: Graph, nodes: Ids) -> list[Hashable]:
        return self._attribute_keys.of(graph, nodes)

    def constant(self, graph: Graph, node: int) -> Array | None:
        return decode_tensor(self.payload.node(graph, node).attr["value"].tensor)

    def output_count(self, graph: Graph, node: int) -> int | None:
        return self._stated.output_count(graph, node)

    def output_type(self, graph: Graph, tensor: Tensor) -> TensorType:
        return self._stated.output_type(graph, tensor)

    def alike(self, graph: Graph) -> Ids:
        return self._stated.alike(graph)

    def declared_type(self, graph: Graph, tensor: Tensor) -> TensorType:
        return self._stated.declared_type(graph, tensor)

    def inferrer(self, graph: Graph, question: Question) -> LocalInferrer:
        return LocalInferrer(self, graph, question)

    def ask_runtime(self, model: Model, question: Question) -> Typing:
        return infer(model, self.payload, question)

    def weight_bytes(self, graph: Graph) -> int | None:
        return self._weights.total_bytes(graph)

    def parameters_and_slots(self, graph: Graph) -> tuple[Mask, Mask]:
        return self._weights.parameters_and_slots(graph)

    def implied_roots(self, graph: Graph, roots: pd.DataFrame) -> list[Root]:
        return iterator_initializers(graph, roots)

    def selector(self, graph: Graph, branch: int, value: Array) -> int | None:
        if graph.op[branch].endswith("If"):  # Anything but a scalar is true unless it is empty.
            return int(bool(value.item() if value.ndim == 0 else value.size))
        if value.ndim or value.dtype.kind != "i":
            return None
        last = len(self.payload.node(graph, branch).attr["branches"].list.func) - 1
        return int(value) if 0 <= value <= last else last

    def colocating_edges(self, graph: Graph) -> Mask:
        return colocating_edges(graph)

    def handle_edges(self, graph: Graph) -> Mask:
        return handle_edges(graph)

    def make_identity(self, graph: Graph, tensors: Sequence[Tensor]) -> NodeSpec:
        dtypes = [self._known_dtype(graph, tensor) for tensor in tensors]
        if len(tensors) > 1:
            return NodeSpec("IdentityN", {"T": dtypes})
        node = tensors[0].node
        is_ref = graph.node_has(node, Trait.REF_OUTPUT) and graph.node_has(node, Trait.SWITCH)
        return NodeSpec("RefIdentity" if is_ref else "Identity", {"T": dtypes[0]})

    def without_inputs(self, graph: Graph, node: int, kept: Sequence[int]) -> NodeSpec:
        return NodeSpec(
            "IdentityN", {"T": [self._known_dtype(graph, Tensor(node, p)) for p in kept]}
        )

    def _known_dtype(self, graph: Graph, tensor: Tensor) -> str:
        dtype = self._stated.dtype(graph, tensor)
        if dtype is None:
            raise PassError(
                f"The file does not give the dtype of {self.tensor_name(graph, tensor)!r} "
                f"({graph.op[tensor.node]}). Choose a tensor of a known op, such as one after it."
            )
        return dtype

    def make_constant(self, value: Array, like: TensorType) -> NodeSpec:
        tensor = encode_tensor(value, like.dtype)
        encoded = full("AttrValue")(tensor=tensor)
        return NodeSpec("Const", {"dtype": dtype_name(tensor.dtype), "value": encoded})

    def make_retyped(self, outputs: Sequence[TensorType]) -> AttributeChange:
        shape = full("AttrValue")(shape=encode_shape(outputs[0].numbers))
        return AttributeChange({"shape": shape, "_output_shapes": None})

    def make_no_op(self) -> NodeSpec:
        return NodeSpec("NoOp")

    def crop(self, edit: Edit, tensors: Sequence[Tensor], reason: Reason, type_of: Types) -> None:
        """A placeholder has one output, so `node:1` keeps its name through an IdentityN."""
        graph, node = edit.model.graph, tensors[0].node

        def placeholder(tensor: Tensor) -> NodeSpec:
            shape = full("AttrValue")(shape=encode_shape(type_of(tensor).numbers))
            return NodeSpec(
                "Placeholder", {"dtype": self._known_dtype(graph, tensor), "shape": shape}
            )

        check_node_count(graph.size + max(tensors).port, "With an input for each port, the graph")
        edit.disconnect(graph.edges.into(node))
        ports = [Tensor(node, port) for port in range(max(tensors).port + 1)]
        if len(ports) == 1:
            edit.replace_with([node], placeholder(ports[0]), reason)
            return
        edit.replace_with([node], self.make_identity(graph, ports), reason)
        for tensor in ports:
            name = f"{graph.name_of(node)}/input_{tensor.port}"
            edit.connect(edit.add_node(name, placeholder(tensor), reason), 0, node, tensor.port)

    def bind(self, graph: Graph, call: int, body: Ids) -> dict[int, dict[str, object]]:
        function = self.payload.functions[int(graph.origin[graph.scope[body[0]]])]
        if not function.signature.attr:
            return {}
        attr = self.payload.node(graph, call).attr
        given = attr if graph.node_has(call, Trait.FUNCTION_OP) else attr["f"].func.attr
        values = {declared.name: declared.default_value for declared in function.signature.attr}
        values.update(given)
        bound: dict[int, dict[str, object]] = {}
        for node in body.tolist():
            for key, value in self.payload.node(graph, node).attr.items():
                if value.placeholder in values:
                    bound.setdefault(node, {})[key] = values[value.placeholder]
        return bound

    def variables(self, model: Model, checkpoint: Path | None) -> Variables | None:
        if not (checkpoint or self.document.checkpoint or has_only_local_variables(model)):
            return None
        return StoredVariables(model, self.payload, self.original, self.document, checkpoint)

    def save(self, model: Model, path: Path) -> None:
        with decoding(self.payload.label):
            save_model(model, self.document, self.payload, self.original, path)

    def unmet_needs(self, model: Model, path: Path) -> list[str]:
        kind = container_at(path, self.document)
        return list(unmet_needs(model, self.document, self.original, kind, path))
