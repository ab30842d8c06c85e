"""What quantization tools and runtimes read from a model, beyond the values that it computes."""

from collections.abc import Iterator

import numpy as np
from onnx import GraphProto, TensorAnnotation

from graphlab.backends.onnx.ops import split_label
from graphlab.backends.onnx.payload import OnnxPayload
from graphlab.core.columns import Mask
from graphlab.core.graph import Graph, Tensor
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Quantization
from graphlab.core.walks import fan_in, reach

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
_TAKES_SCALES = ("DequantizeLinear", "QLinear", "QGemm")
_KEEPS_SCALES = {"Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "MaxPool", "Pad"}
_KEEPS_SCALES |= {"Gather", "Slice", "Split", "Resize"}


def as_read(graph: Graph, payload: OnnxPayload, tensor: Tensor) -> Quantization | None:
    """Return the one scale and zero point that follow a tensor among the inputs of its reader."""
    pending = [tensor]
    for tensor in pending:  # It grows, through the ops that only move the integers.
        for reader in graph.readers(tensor.node):
            op, ports = split_label(graph.op[reader])[1], graph.ports(reader)
            if op in _KEEPS_SCALES and ports[0] == tensor:
                pending.append(Tensor(reader))
            elif op.startswith(_TAKES_SCALES) and tensor in ports:
                scale, zero_point = (
                    each and payload.value(graph, each.node)
                    for each in [*ports, None, None][ports.index(tensor) + 1 :][:2]
                )
                is_whole = zero_point is None or zero_point.dtype.kind in "iu"
                if scale is not None and scale.size == 1 and scale.dtype.kind == "f" and is_whole:
                    zero = 0 if zero_point is None else int(zero_point.item())
                    return Quantization((float(scale.item()),), (zero,))
    return None


def unshared(graph: Graph) -> Mask:
    """Select the conversions and their constants, which runtimes fuse only while unshared."""
    edges = graph.edges
    converts = graph.op.where(lambda label: split_label(label)[1] in _CONVERSIONS) & graph.ops
    if not converts.any():
        return converts
    towards = edges[(converts | graph.has(Trait.IDENTITY))[edges.dst]]
    return converts | (reach(converts, towards.dst, towards.src) & graph.has(Trait.CONSTANT))


def annotated(payload: OnnxPayload) -> Mask:
    """Select the rows that an annotation names, as its tensor or as a parameter."""
    names = {name for note in _annotations(payload) for name in names_in(note)}
    rows = enumerate(payload.outputs) if names else ()
    return payload.original.mask([row for row, outputs in rows if not names.isdisjoint(outputs)])


def annotated_bodies(payload: OnnxPayload) -> Mask:
    return payload.original.mask(
        [row for row, body in _bodies(payload) if body.quantization_annotation]
    )


def parameters_in_use(graph: Graph, payload: OnnxPayload, roots: Mask) -> Mask:
    """Select the scales and zero points of the annotated tensors that the roots need."""
    if not (notes := list(_annotations(payload))):
        return np.zeros_like(roots)
    needed = fan_in(graph, roots)
    rows = np.flatnonzero(graph.has(Trait.PINNED) | graph.of_kind(Kind.INPUT)).tolist()
    names = {row: payload.stored_names(graph, row) for row in rows}
    in_use = {name for row in rows if needed[row] for name in names[row]}
    wanted = {name for note in notes if note.tensor_name in in_use for name in names_in(note)[1:]}
    return graph.mask([row for row in rows if not wanted.isdisjoint(names[row])])


def names_in(note: TensorAnnotation) -> list[str]:
    """Return the annotated tensor, and then its parameters."""
    return [note.tensor_name, *(entry.value for entry in note.quant_parameter_tensor_names)]


def _annotations(payload: OnnxPayload) -> Iterator[TensorAnnotation]:
    yield from payload.message.graph.quantization_annotation
    for _, body in _bodies(payload):
        yield from body.quantization_annotation


def _bodies(payload: OnnxPayload) -> list[tuple[int, GraphProto]]:
    rows = np.flatnonzero(payload.original.has(Trait.NESTED)).tolist()
    return [(row, payload.records[row]) for row in rows]
