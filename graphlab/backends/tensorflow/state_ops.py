"""The ops that stand for a variable's inputs, outputs and writes once it is a plain value."""

from graphlab.backends.tensorflow.schema import full
from graphlab.backends.tensorflow.values import encode_shape
from graphlab.core.meaning.dialect import NodeSpec
from graphlab.core.types import TensorType

_OP_OF_UPDATE = {"AssignAdd": "AddV2", "AssignSub": "Sub"}


def is_assignment(op: str) -> bool:
    """Tell whether the op makes its input 1 the variable's value."""
    return op.removesuffix("VariableOp") == "Assign"


def write_by_value(op: str, state: TensorType) -> NodeSpec | None:
    """Describe the node that computes what a write leaves in the variable, if there is one."""
    if is_assignment(op):
        return NodeSpec("Identity", {"T": state.dtype})
    update = _OP_OF_UPDATE.get(op.removesuffix("VariableOp"))
    return NodeSpec(update, {"T": state.dtype}) if update else None


def state_input(state: TensorType) -> NodeSpec:
    shape = full("AttrValue")(shape=encode_shape(state.numbers))
    return NodeSpec("Placeholder", {"dtype": state.dtype, "shape": shape})


def state_output(state: TensorType) -> NodeSpec:
    shapes = full("AttrValue")(list={"shape": [encode_shape(state.numbers)]})
    return NodeSpec("Identity", {"T": state.dtype, "_output_shapes": shapes})
