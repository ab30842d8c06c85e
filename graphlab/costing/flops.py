"""Counting a node's arithmetic: by its op's own name, or else by its meaning or traits."""

from graphlab.backends.formulas import BY_MEANING, Formula, OpenShapeError, Operands, free, variadic
from graphlab.backends.onnx import flops as onnx
from graphlab.backends.tensorflow import flops as tensorflow
from graphlab.backends.tflite import flops as tflite
from graphlab.core.dataflow import COPIES_INPUT
from graphlab.core.meaning.dialect import NotPlainError
from graphlab.core.meaning.draft import Draft
from graphlab.core.traits import CONTROL_FLOW, RUNS_FUNCTIONS, Kind, Trait

_BY_NAME = {"tensorflow": tensorflow.FORMULAS, "tflite": tflite.FORMULAS, "onnx": onnx.FORMULAS}
_COMPUTES_NOTHING = (
    COPIES_INPUT
    | CONTROL_FLOW
    | Trait.IDENTITY_N
    | Trait.NO_OP
    | Trait.CONSTANT
    | Trait.PLACEHOLDER
    | Trait.OPTIONAL_INPUT
    | Trait.VARIABLE
    | Trait.VARIABLE_READ
    | Trait.SEND
    | Trait.RECEIVE
    | Trait.DEBUG_SINK
).value
_RUNS_FUNCTIONS, _SUM = RUNS_FUNCTIONS.value, Trait.SUM.value


def formula_of(draft: Draft, node: int) -> Formula | None:
    """A call is free: its function's nodes have their own counts."""
    traits = draft.traits(node)
    if draft.graph.kind[node] != Kind.OP or traits & _RUNS_FUNCTIONS:
        return free
    if named := _BY_NAME[draft.model.format].get(draft.op_name(node)):
        return named
    if traits & _COMPUTES_NOTHING:
        return free
    if traits & _SUM:
        return variadic
    meaning = draft.meaning(node) or object
    return next((BY_MEANING[kind] for kind in meaning.__mro__ if kind in BY_MEANING), None)


def count_flops(draft: Draft, node: int) -> tuple[int | None, str]:
    """Return the count, or None and what is missing: a "formula" or a "shape"."""
    if (formula := formula_of(draft, node)) is None:
        return None, "formula"
    try:
        return formula(Operands(draft, node)), ""
    except OpenShapeError:
        return None, "shape"
    except (NotPlainError, LookupError, TypeError, ValueError):  # The last three: it is broken.
        return None, "formula"
