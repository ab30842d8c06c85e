"""What TFLite's operators mean."""

import copy
from collections.abc import Mapping
from functools import cache

from graphlab.backends.tensorflow import registry as tensorflow_ops
from graphlab.backends.tflite.schema import Table, enum_names, items, text
from graphlab.core.traits import UNKNOWN_OP, Trait

INPUT, WEIGHT, STATE = "Input", "Weight", "State"
IDENTITY = "Identity"  # TFLite has none. Inlining adds these, and saving writes them as casts.

HANDLES = ("VAR_HANDLE", "HASHTABLE")
READERS = ("READ_VARIABLE", "HASHTABLE_FIND", "HASHTABLE_SIZE")
WRITERS = ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT")

_NEWER_BUILTIN = "BUILTIN_"
_OPS_BY_TRAIT = {
    Trait.PLACEHOLDER: (INPUT,),
    Trait.CONSTANT: (WEIGHT,),
    Trait.REF_OUTPUT: (STATE,),
    Trait.IDENTITY: (IDENTITY,),
    Trait.SUM: ("ADD_N",),
    Trait.COMMUTATIVE: ("ADD", "MUL", "EQUAL", "NOT_EQUAL", "LOGICAL_AND", "LOGICAL_OR"),
    Trait.STATEFUL: (
        *(STATE, *HANDLES, *READERS, *WRITERS, "CALL_ONCE"),
        *("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"),
        *("CUSTOM", "DELEGATE", "STABLEHLO_CUSTOM_CALL"),
    ),
    Trait.EFFECT: WRITERS,
    Trait.VARIABLE_READ: ("READ_VARIABLE",),
    Trait.CALL: ("CALL", "STABLEHLO_COMPOSITE"),
    Trait.NO_INLINE: ("STABLEHLO_COMPOSITE",),  # Delegates match it by name, to run it fused.
    Trait.BRANCH: ("IF", "STABLEHLO_CASE"),
    Trait.LOOP: ("WHILE", "STABLEHLO_WHILE"),
}

# The option fields that name subgraphs, in the order of their selectors.
_SUBGRAPH_FIELDS = {
    "IfOptionsT": ("elseSubgraphIndex", "thenSubgraphIndex"),
    "WhileOptionsT": ("condSubgraphIndex", "bodySubgraphIndex"),
    "CallOptionsT": ("subgraph",),
    "CallOnceOptionsT": ("initSubgraphIndex",),
    "StableHLOCompositeOptionsT": ("decompositionSubgraphIndex",),
    "StablehloWhileOptionsT": ("condSubgraphIndex", "bodySubgraphIndex"),
    "StablehloReduceOptionsT": ("bodySubgraphIndex",),
    "StablehloReduceWindowOptionsT": ("bodySubgraphIndex",),
    "StablehloScatterOptionsT": ("updateComputationSubgraphIndex",),
    "StablehloSortOptionsT": ("comparatorSubgraphIndex",),
}
_SUBGRAPH_VECTORS = {
    "StablehloCaseOptionsT": "branchSubgraphIndices",
    "StablehloCustomCallOptionsT": "calledComputations",
}


def op_name(code: Table) -> str:
    # Codes up to 127 may be in either field, depending on the converter's age.
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    name = enum_names("BuiltinOperator").get(number, f"{_NEWER_BUILTIN}{number}")
    if name != "CUSTOM":
        return name
    custom = text(code.customCode) or name
    is_taken = custom != name and (custom in builtin_codes() or _has_traits(custom))
    return f"CUSTOM:{custom}" if is_taken else custom


@cache
def builtin_codes() -> dict[str, int]:
    return {name: code for code, name in enum_names("BuiltinOperator").items()}


def op_traits(op: str) -> Trait:
    """A custom op is stateful, but not UNKNOWN: the file lists its outputs."""
    if op in builtin_codes() or _has_traits(op):
        return _listed_traits(op)
    if op.startswith(_NEWER_BUILTIN):
        return UNKNOWN_OP
    if op.startswith("Flex"):
        traits = tensorflow_ops.op_traits(op.removeprefix("Flex"))
        if Trait.UNKNOWN not in traits:
            return traits & (Trait.STATEFUL | Trait.EFFECT) | Trait.NEVER_FOLDED
    return Trait.STATEFUL


def is_custom(op: str) -> bool:
    """Tell whether only the op's own kernel knows what its options mean."""
    return op not in builtin_codes() and not op.startswith("Flex")


def _has_traits(op: str) -> bool:
    return any(op in ops for ops in _OPS_BY_TRAIT.values())


@cache
def _listed_traits(op: str) -> Trait:
    return Trait(sum(trait for trait, ops in _OPS_BY_TRAIT.items() if op in ops))


def options_of(operator: Table) -> Table | None:
    return operator.builtinOptions or operator.builtinOptions2


def subgraph_fields(options: Table | None) -> tuple[str, ...]:
    kind = type(options).__name__
    return (
        (_SUBGRAPH_VECTORS[kind],) if kind in _SUBGRAPH_VECTORS else _SUBGRAPH_FIELDS.get(kind, ())
    )


def called_subgraphs(operator: Table) -> dict[int, int]:
    """Return the subgraphs that an operator names, by selector."""
    options = options_of(operator)
    values = [getattr(options, name) for name in subgraph_fields(options)]
    if type(options).__name__ in _SUBGRAPH_VECTORS:
        values = items(values[0])
    return {selector: index for selector, index in enumerate(values) if index >= 0}


def with_subgraphs(options: Table, callees: Mapping[int, int | str]) -> Table:
    """Return a copy of the options that names these subgraphs."""
    options, fields = copy.copy(options), subgraph_fields(options)
    if type(options).__name__ in _SUBGRAPH_VECTORS:
        before = enumerate(items(getattr(options, fields[0])))
        setattr(options, fields[0], [callees.get(selector, index) for selector, index in before])
    else:
        for selector, name in enumerate(fields):
            setattr(options, name, callees.get(selector, getattr(options, name)))
    return options
