"""What counts as a parameter, for a run's costs and for a model's summary alike."""

from graphlab.core.columns import Mask
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import TensorType

DEQUANTIZES = {"DequantizeLinear", "DEQUANTIZE", "Dequantize"}
_NOT_FOR_WEIGHTS = {"int32", "int64", "uint32", "uint64", "bool", "string", "resource", "variant"}


def variable_type(model: Model, handle: int) -> TensorType:
    """Return the type of the value behind a resource variable's handle."""
    stated = model.source.attributes(model.graph, handle)
    shape = stated.get("shape")
    sizes = tuple(shape) if isinstance(shape, tuple | list) else None
    return TensorType(str(stated.get("dtype")), sizes)


def frozen_weights(graph: Graph) -> Mask:
    """Select the constants, and the fills that stand for them in an ONNX file without weights."""
    constants = graph.has(Trait.CONSTANT)
    of_stored_shape = graph.consumers(graph.edges.data & constants[graph.edges.src])
    return constants | (graph.op.where("ConstantOfShape".__eq__) & of_stored_shape)


def parameters_in(
    model: Model, weight: Tensor, known: TensorType, is_quantized: bool
) -> int | None:
    """Shapes, axes, indices, counters and single constants are settings, and no parameters."""
    is_variable = model.graph.node_has(weight.node, Trait.VARIABLE)
    if is_variable and known.dtype == "resource":
        known = variable_type(model, weight.node)
    if known.dtype in _NOT_FOR_WEIGHTS and not (is_quantized or known.is_quantized):
        return 0
    return 0 if known.rank == 0 and not is_variable else known.elements
