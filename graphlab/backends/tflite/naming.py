"""Names for tensors and subgraphs, which a TFLite file may leave out or repeat."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from graphlab.backends.tflite.document import Document
from graphlab.backends.tflite.schema import items, text
from graphlab.core.provenance import Stated

# PyTorch's converter names each level by its class and attribute: torch.nn.Linear_fc1.
_CLASS = r"(?:\w+\.)+_?[A-Z][A-Za-z0-9]*"
_PYTORCH_PATH = re.compile(rf"{_CLASS}((?:/{_CLASS}_[^/;]+)*);")


def tensor_names(document: Document) -> list[str]:
    """Return a name for each tensor id, unique within its subgraph."""
    names = []
    for subgraph in document.subgraphs:
        written = [text(tensor.name) for tensor in items(subgraph.tensors)]
        names += _unique(written, "tensor", {*items(subgraph.inputs), *items(subgraph.outputs)})
    return names


def pytorch_modules(names: Sequence[str]) -> dict[int, Stated]:
    """Of the names that a fused op joins, take the first that is inside a module."""
    found = {}
    for row, name in enumerate(names):
        if paths := _PYTORCH_PATH.findall(name):
            levels = re.split(rf"/{_CLASS}_", next(filter(None, paths), ""))
            found[row] = Stated(".".join(levels[1:]))
    return found


def joined_names(name: str) -> list[str]:
    """The converter joins the names of the ops that it fuses, and numbers a name that repeats."""
    *parts, last = name.split(";")
    return [*parts, last, *([last[:-1]] if last[-1:].isdigit() and last[-2:-1] != "_" else [])]


def subgraph_names(document: Document) -> list[str]:
    return _unique([text(subgraph.name) for subgraph in document.subgraphs], "subgraph", ())


def _unique(written: Sequence[str], noun: str, boundary: Collection[int]) -> list[str]:
    """Number the unnamed and the repeated. An input or output keeps its name if it can."""
    uses = Counter(written)
    boundary_uses = Counter(written[index] for index in boundary)
    taken = set(written)
    names = []
    for index, name in enumerate(written):
        rivals = boundary_uses[name] if index in boundary else uses[name]
        if not name or rivals > 1:
            name = f"{name}#{index}" if name else f"{noun}_{index}"
            while name in taken:
                name += f"#{index}"
            taken.add(name)
        names.append(name)
    return names
