"""The signatures of PyTorch's ops, as `scripts/dump_torch_schemas.py` wrote them."""

import gzip
import json
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple


class Parameter(NamedTuple):
    type: str  # Such as "Tensor", "Optional[ScalarType]" or "List[int]".
    default: Any
    is_aliased: bool  # An output may share its storage.
    is_written: bool
    is_keyword: bool
    is_optional: bool

    @property
    def takes_tensors(self) -> bool:
        return "Tensor" in self.type


class Schema(NamedTuple):
    parameters: Mapping[str, Parameter]
    returns: list[str]
    is_pointwise: bool
    is_random: bool
    is_composite: bool  # It calls other ops, and so may hand on an input without saying so.


@cache
def _lines() -> dict[str, str]:
    text = gzip.decompress(Path(__file__).with_name("schemas.txt.gz").read_bytes()).decode()
    return dict(line.split("\t") for line in text.splitlines())


def known_ops() -> Iterable[str]:
    return _lines()


@lru_cache(maxsize=4096)
def schema_of(op: str) -> Schema | None:
    if op not in _lines():
        return None
    listed, returns, tags = json.loads(_lines()[op])
    kinds = ("aliased", "written", "keyword", "optional")
    parameters = {
        name: Parameter(type_, default, *(kind in flags for kind in kinds))
        for name, type_, default, flags in listed
    }
    return Schema(parameters, returns, "pointwise" in tags, "random" in tags, "composite" in tags)


def with_defaults(op: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return all of an op's arguments, in the order of its signature."""
    if (schema := schema_of(op)) is None:
        return dict(arguments)
    return {name: arguments.get(name, each.default) for name, each in schema.parameters.items()}


def base_name(op: str) -> str:
    """Return "add_" for "aten.add_.Tensor", and "" for an op outside ATen."""
    namespace, _, rest = op.partition(".")
    return rest.partition(".")[0] if namespace == "aten" else ""
