"""Converting a model to another opset, with ONNX's own converter.

The converter is asked about one node at a time, and its answers become an edit. So ids, modules and
weights stay as they are, functions are converted too, and each refusal has a node to name.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper, numpy_helper
from onnx.version_converter import ConvertError, convert_version

from graphlab.backends.onnx.node_types import REFUSALS
from graphlab.backends.onnx.ops import FALLBACK_OPSET, loses_kernel, schema_version
from graphlab.backends.onnx.protos import domain_of, graphs_in
from graphlab.backends.onnx.source import OnnxSource
from graphlab.backends.onnx.values import decode_attribute, encode_type
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.meaning.inferrer import is_small
from graphlab.core.model import Model
from graphlab.core.reasons import Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.ops import Node
from graphlab.support.errors import PassError, UsageError, listing
from graphlab.support.notes import Note

_FIRST_WITH_ALL_BROADCASTS = 8
_FIRST_WITH_RESIZE_MODES = 11
# How a Resize sampled before then. The converter leaves these out before onnx 1.24.
_OLD_RESIZE_MODES = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def set_opset(model: Model, opset: int, reason: Reason) -> Edit:
    """Return an edit of the model under the new opset, which mends the nodes that now differ."""
    source = model.source
    assert isinstance(source, OnnxSource)
    if opset > (newest := defs.onnx_opset_version()):
        raise UsageError(f"The installed onnx knows the opsets up to {newest}, and not {opset}.")
    if (old := source.payload.opsets.get("", FALLBACK_OPSET)) == opset:
        return Edit(model)
    if source.payload.message.training_info:
        raise PassError("The converter does not convert the model's training_info.")

    before, graph = Draft(model), model.graph
    payload = replace(source.payload, opsets=source.payload.opsets | {"": opset})
    at_opset = OnnxSource(payload, source.syntax)
    # A graph that is not the file's own is written anew, and so gets the new opset.
    edit = Edit(replace(model, graph=replace(graph), source=at_opset))
    edit.builder.draft.use_types(before.type)
    convert = cache(lambda data: convert_version(ModelProto.FromString(data), opset))
    differs = graph.op.where(
        lambda op: schema_version("", op, old) != schema_version("", op, opset)
    )
    refused = _functions_apart(model, source, old)
    for node in np.flatnonzero(graph.ops & differs & ~graph.has(Trait.CALL)).tolist():
        proto = source.payload.node(graph, node)
        try:
            _refuse_known_faults(before, node, old, opset)
            if alone := _alone(proto, before, node, old, opset):
                _adopt(edit, node, alone, convert(alone.SerializeToString()), reason)
            if loses_kernel(edit.builder.draft.op_name(node), old, opset):
                raise PassError("ONNX Runtime has no kernel for that version of the op.")
        except (*REFUSALS, ConvertError, IndexError, PassError) as error:
            refused[node] = " ".join(str(error).rpartition("failed: ")[2].split())[:200]
    if refused:
        nodes = listing([f"{graph.label(node)!r} ({graph.op[node]})" for node in refused])
        text = "The model cannot go from opset {old} to {new}, because of {nodes}. {cause}"
        cause = next(iter(refused.values()))
        raise PassError(Note("not_convertible", text, old=old, new=opset, nodes=nodes, cause=cause))
    return edit


def _functions_apart(model: Model, source: OnnxSource, opset: int) -> dict[int, str]:
    """Return the functions whose ops may mean something else than they do in the main graph."""
    graph, records = model.graph, source.payload.records
    sealed = graph.of_kind(Kind.FUNCTION) & graph.has(Trait.NO_INLINE) & ~graph.has(Trait.NESTED)
    return {
        row: "A function has an opset of its own."
        for row in np.flatnonzero(sealed).tolist()
        for entry in records[graph.origin[row]].opset_import
        if not domain_of(entry.domain) and entry.version != opset
    }


def _refuse_known_faults(draft: Draft, node: int, old: int, new: int) -> None:
    """Refuse what the converter would hand on unchanged, although its meaning changes."""

    def crosses(opset: int) -> bool:
        return min(old, new) < opset <= max(old, new)

    match draft.op_name(node):
        case "Scan" if crosses(9):
            raise PassError("Before opset 9, a Scan has a batch axis.")
        case "GroupNormalization" if crosses(21):
            raise PassError("Before opset 21, its scale and bias are by group.")
        case "Softmax" | "LogSoftmax" if new < 13 <= old:
            rank = draft.type(draft.inputs(node)[0] or Tensor(node)).rank or 0
            if draft.node(node).attributes.get("axis", -1) not in (-1, rank - 1):
                raise PassError("Before opset 13, it also takes in the axes after its own.")
        case "Dropout" if (crosses(10) or crosses(12)) and _has_mask_in_use(draft, node):
            raise PassError("Its mask has other values in the new opset.")
        case "Resize" if old < 11 <= new:
            given = draft.node(node)
            scales = draft.value(given.inputs[1])
            may_shrink = scales is None or (scales < 1).any()
            if may_shrink and given.attributes.get("mode", "nearest") == "nearest":
                raise PassError("Where it shrinks its input, it would pick other neighbours.")


def _has_mask_in_use(draft: Draft, node: int) -> bool:
    roots = draft.model.root_table
    is_root = bool(((roots["id"] == node) & (roots["port"] == 1)).any())
    return is_root or any(Tensor(node, 1) in draft.inputs(r) for r in draft.graph.readers(node))


def _alone(proto: NodeProto, draft: Draft, node: int, old: int, new: int) -> ModelProto | None:
    """Return a model of this one node, or None if it needs no conversion."""
    names = [attribute.name for attribute in proto.attribute]
    if domain_of(proto.domain) or (proto.op_type, names) == ("Constant", ["value"]):
        return None
    if graphs_in(proto.attribute):  # Its bodies are converted node by node.
        return None
    if any(attribute.ref_attr_name for attribute in proto.attribute):
        raise PassError("An attribute comes with each call. Run inline_functions first.")

    def described(name: str, tensor: Tensor) -> ValueInfoProto:
        known = draft.type(tensor)
        # Only the oldest opsets need sizes. Without them, far more nodes get one answer.
        is_sized = min(old, new) < _FIRST_WITH_ALL_BROADCASTS or known.rank is None
        shape = known.numbers if is_sized else (None,) * (known.rank or 0)
        return helper.make_value_info(name, encode_type(TensorType(known.dtype, shape)))

    model = ModelProto(ir_version=4, opset_import=[helper.make_opsetid("", old)])
    alone = model.graph.node.add(op_type=proto.op_type, attribute=proto.attribute)
    for port, tensor in enumerate(draft.inputs(node)):
        alone.input.append(name := "" if tensor is None else f"in{port}")
        # The converter reads constants only to turn them into the attributes of an older opset.
        is_read = tensor and new < old and is_small(draft.type(tensor))
        if tensor and is_read and (value := draft.value(tensor)) is not None:
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        elif tensor:
            model.graph.input.append(described(name, tensor))
    for port in range(draft.output_count(node) or 1):
        alone.output.append(f"out{port}")
        model.graph.output.append(described(f"out{port}", Tensor(node, port)))
    return model


def _adopt(edit: Edit, node: int, alone: ModelProto, converted: ModelProto, reason: Reason) -> None:
    """Put the converted nodes in a node's place, unless they are that node."""
    builder, (given,), made = edit.builder, alone.graph.node, converted.graph.node
    if [_summary(each) for each in made] == [_summary(given)]:
        return
    pairs = zip(given.input, builder.draft.inputs(node), strict=True)
    tensors = {name: tensor for name, tensor in pairs if tensor}
    for weight in converted.graph.initializer:
        if weight.name not in tensors:
            tensors[weight.name] = edit.constant(numpy_helper.to_array(weight), reason, near=node)
    source, target = (each.opset_import[0].version for each in (alone, converted))
    for each in made:
        attributes = _attributes(each)
        if each.op_type == "Resize" and source < _FIRST_WITH_RESIZE_MODES <= target:
            attributes = {**_OLD_RESIZE_MODES, **attributes}
        if each.op_type == "Constant" and each is not made[-1]:
            first = edit.constant(attributes["value"], reason, near=node)  # type: ignore[arg-type]
        else:
            inputs = [tensors.get(name) for name in each.input]
            new = Node(each.op_type, inputs, attributes, outputs=len(each.output))
            first = builder.node(new, reason, node)
        tensors |= {name: Tensor(first.node, port) for port, name in enumerate(each.output)}
    results = [tensors[output.name] for output in converted.graph.output]
    if results != [Tensor(results[0].node, port) for port in range(len(results))]:
        raise PassError("Its outputs would come from different nodes.")
    builder.replace(node, results[0], reason)


def _attributes(node: NodeProto) -> Mapping[str, object]:
    return {attribute.name: decode_attribute(attribute) for attribute in node.attribute}


def _summary(node: NodeProto) -> object:
    attributes = {name: repr(value) for name, value in _attributes(node).items()}
    return node.op_type, node.input[:], attributes
