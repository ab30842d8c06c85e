"""What is known about ONNX ops."""

from collections import defaultdict
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from onnx import NodeProto, TensorProto, defs

from graphlab.core.traits import UNKNOWN_OP, Trait

_NO_END = 2**31 - 1
FALLBACK_OPSET = 13  # For an Identity or a Constant in a model that has no standard op.

_PURE_DOMAINS = ("", defs.ONNX_ML_DOMAIN)
_FIRST_OPSET_WITHOUT_MODES = 7  # Before it, attributes chose broadcasting and test mode.
_TRAINING_MODE = 2
_NAMES = {
    Trait.IDENTITY: "Identity",
    Trait.SUM: "Sum",
    Trait.CONSTANT: "Constant",
    # Min and Max are left out: which NaN or zero they return depends on the order.
    Trait.COMMUTATIVE: "Add Mul Sum And Or Xor Equal BitwiseAnd BitwiseOr BitwiseXor",
    Trait.STATEFUL: "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform "
    "RandomUniformLike Dropout",
    Trait.DROPOUT: "Dropout",
    Trait.BRANCH: "If",
    Trait.LOOP: "Loop Scan",
}


@cache
def standard_domains() -> dict[str, str]:
    """Return the domain of each op that ONNX defines. The default domain wins a tie."""
    schemas = sorted(defs.get_all_schemas(), key=lambda schema: not schema.domain)
    return {schema.name: schema.domain for schema in schemas}


@lru_cache(maxsize=4096)
def schema_version(domain: str, op: str, opset: int | None) -> int | None:
    """Return the opset that gave the op its meaning, or None if ONNX does not define it."""
    if opset is None or op not in standard_domains() or not 0 < opset < 1 << 31:
        return None
    try:
        return int(defs.get_schema(op, opset, domain).since_version)
    except defs.SchemaError:
        return None


@lru_cache(maxsize=4096)
def default_attributes(domain: str, op: str, opsets: frozenset[int]) -> frozenset[bytes]:
    """Return, serialized, the attributes that say nothing under any of these opsets."""
    by_opset = []
    for opset in opsets:
        if schema_version(domain, op, opset) is None:
            return frozenset()
        declared = defs.get_schema(op, opset, domain).attributes.values()
        by_opset.append({attribute.default_value.SerializeToString() for attribute in declared})
    return frozenset(set.intersection(*by_opset) if by_opset else ())


@lru_cache(maxsize=4096)
def output_types(domain: str, op: str, opset: int | None) -> frozenset[str]:
    """Return the types that an op's first output can have, such as "seq(tensor(float))"."""
    if opset is None or schema_version(domain, op, opset) is None:
        return frozenset()
    schema = defs.get_schema(op, opset, domain)
    named = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    name = schema.outputs[0].type_str  # Its `types` cannot be read in onnx 1.20.
    return frozenset(named.get(name, [name]))


@cache
def _kernel_list() -> dict[str, list[list[str]]]:
    """`scripts/dump_onnx_runtime_kernels.py` takes the list from ONNX Runtime."""
    by_op = defaultdict(list)
    for line in files(__package__).joinpath("kernels.txt").read_text().splitlines():
        op, *kernel = line.split()
        by_op[op].append(kernel)
    return dict(by_op)


def _kernels(op: str, opset: int) -> list[list[str]]:
    """Return each type variable with its types. A range with no end is for its first version."""
    version = schema_version("", op, opset) or 0
    return [
        types
        for first, last, *types in _kernel_list().get(op, ())
        if version == int(first) or int(first) <= version <= int(last) < _NO_END
    ]


def _lacks_kernel(op: str, opset: int) -> bool:
    """Tell whether the runtime has only other versions of an op. It expands one with a function."""
    if op not in _kernel_list() or _kernels(op, opset) or schema_version("", op, opset) is None:
        return False
    schema: Any = defs.get_schema(op, opset)
    return not (schema.has_function or schema.has_context_dependent_function)


@lru_cache(maxsize=4096)
def has_kernel(op: str, opset: int, input_types: tuple[int | None, ...]) -> bool:
    """Tell whether ONNX Runtime runs a standard op on a CPU. It widens float16 where it must."""
    if schema_version("", op, opset) is None:
        return True
    allowed: dict[str, set[str]] = defaultdict(set)
    for variable, *names in _kernels(op, opset):
        allowed[variable].update(names, ["float16"] if "float" in names else [])
    return not _lacks_kernel(op, opset) and all(
        TensorProto.DataType.Name(code).lower() in allowed[declared.type_str]
        for declared, code in zip(defs.get_schema(op, opset).inputs, input_types, strict=False)
        if code is not None and declared.type_str in allowed
    )


def loses_kernel(op: str, old: int, new: int) -> bool:
    """Tell whether ONNX Runtime runs an op in one opset, and cannot in another."""
    return bool(_kernels(op, old)) and _lacks_kernel(op, new)


def op_label(domain: str, op: str) -> str:
    """Name an op by its type, with its domain only where it would pass for a standard op."""
    return op if not domain or standard_domains().get(op, domain) == domain else f"{domain}::{op}"


def split_label(label: str) -> tuple[str, str]:
    domain, _, op = label.rpartition("::")
    return domain or standard_domains().get(op, ""), op


@lru_cache(maxsize=4096)
def op_traits(domain: str, op: str, opset: int | None) -> Trait:
    version = schema_version(domain, op, opset)
    if version is None or domain not in _PURE_DOMAINS:
        return UNKNOWN_OP
    traits = Trait(sum(trait for trait, names in _NAMES.items() if op in names.split()))
    if version < _FIRST_OPSET_WITHOUT_MODES:
        traits &= ~(Trait.COMMUTATIVE | Trait.DROPOUT)
    return traits


def dropout_traits(node: NodeProto, of_op: int) -> int:
    """A Dropout draws random numbers only if it can be in training mode."""
    if of_op & Trait.DROPOUT:
        can_train = any(node.input[_TRAINING_MODE:])
    else:
        can_train = not any(item.name == "is_test" and item.i for item in node.attribute)
    return of_op if can_train or of_op & Trait.UNKNOWN else Trait.DROPOUT.value
