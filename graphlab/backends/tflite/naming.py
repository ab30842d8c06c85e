"""Names for tensors and subgraphs, which a TFLite file may leave out or repeat."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from graphlab.backends.tflite.document import ABSENT, TFLiteDocument
from graphlab.backends.tflite.payload import TFLitePayload
from graphlab.backends.tflite.schema import items, text
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.names import split_port
from graphlab.core.provenance import Stated
from graphlab.core.traits import Kind
from graphlab.support.errors import UsageError, did_you_mean, listing
from graphlab.support.notes import Note, Option, join_notes

# PyTorch's converter names each level by its class and attribute: torch.nn.Linear_fc1.
_CLASS = r"(?:\w+\.)+_?[A-Z][A-Za-z0-9]*"
_PYTORCH_PATH = re.compile(rf"{_CLASS}((?:/{_CLASS}_[^/;]+)*);")
_INDEX_DIGITS = 10


def tensor_names(document: TFLiteDocument) -> list[str]:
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


def subgraph_names(document: TFLiteDocument) -> list[str]:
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


# Finding a tensor by any name that a TFLite user may know it by.


def tensor_name(payload: TFLitePayload, graph: Graph, tensor: Tensor) -> str:
    if tensor.port <= 0:
        return graph.name_of(tensor.node)
    stored = payload.tensor_id(graph, tensor)
    if payload.is_original(tensor.node) and stored != ABSENT:
        return payload.names[stored]
    return f"{graph.name_of(tensor.node)}:{tensor.port}"


def find_tensor(payload: TFLitePayload, graph: Graph, name: str) -> Tensor:
    """Try the name itself, a signature's key, an index, and `:port` added or taken away."""
    name = name.encode(errors="replace").decode()  # Arrow refuses bytes that were not UTF-8.
    in_file = _names_in(payload, payload.main)
    for spelling in _spellings(payload, name, in_file):
        if (found := _alive(payload, graph, spelling)) is not None:
            return found
        if spelling in in_file:
            raise UsageError(
                f"Nothing computes {spelling!r}: an earlier step removed it, or the file never "
                "did. Name it as a root on loading, or choose another from model.nodes."
            )
    stem, port = split_port(name)
    if (found := _alive(payload, graph, stem)) is not None:
        if port == 0:
            return found
        if payload.has_tensor(graph, Tensor(found.node, port)):
            return Tensor(found.node, port)
        count = len(payload.site(graph, found.node).tensors)
        ports = "only port 0" if count == 1 else f"ports 0 to {count - 1}"
        raise UsageError(f"There is no tensor {name!r}: {stem!r} has {ports}.")
    raise _unknown(payload, name, in_file)


def _spellings(payload: TFLitePayload, name: str, in_file: list[str]) -> Iterator[str]:
    yield name
    for signature in payload.document.signatures_of(payload.main):
        for entry in items(signature.inputs) + items(signature.outputs):
            if text(entry.name) == name:
                yield in_file[entry.tensorIndex]
    is_index = name.isascii() and name.isdigit() and len(name) <= _INDEX_DIGITS
    if is_index and int(name) < len(in_file):
        yield in_file[int(name)]
    yield f"{name}:0"


def _alive(payload: TFLitePayload, graph: Graph, name: str) -> Tensor | None:
    """An input that took over the name comes first, and an output that only repeats it last."""
    usable = graph.alive & (graph.scope == MAIN) & (graph.kind != Kind.MISSING)
    rows = np.flatnonzero(np.asarray(pc.equal(graph.name, name)) & usable).tolist()
    found = [Tensor(row) for row in rows if payload.has_tensor(graph, Tensor(row))]
    found += [
        Tensor(row, port)
        for row, site in enumerate(payload.sites)
        if len(site.tensors) > 1 and usable[row]
        for port, tensor in enumerate(site.tensors)
        if port and tensor != ABSENT and payload.names[tensor] == name
    ]
    if rows and not found:
        raise UsageError(f"{name!r} ({graph.op[rows[0]]}) has no output. Name a tensor.")
    rank = {Kind.INPUT: -1, Kind.RESULT: 1}
    return min(found, key=lambda tensor: rank.get(graph.kind[tensor.node], 0), default=None)


def _names_in(payload: TFLitePayload, subgraph: int) -> list[str]:
    first_id = payload.document.first_id
    return payload.names[first_id[subgraph] : first_id[subgraph + 1]]


def _unknown(payload: TFLitePayload, name: str, in_file: list[str]) -> UsageError:
    document = payload.document
    written = zip(in_file, items(document.subgraphs[payload.main].tensors), strict=True)
    if name and (twins := [repr(given) for given, table in written if text(table.name) == name]):
        return UsageError(f"Several tensors are named {name!r}. Choose one of {listing(twins)}.")
    for subgraph in range(len(document.subgraphs)):
        if name in _names_in(payload, subgraph):
            remedy = "Name a tensor of the main graph."
            if signatures := document.signatures_of(subgraph):
                choice = Option("signature", text(signatures[0].signatureKey))
                remedy = Note("other_signature", "Load the model with {choice}.", choice=choice)
            where = f"{name!r} is in subgraph {subgraph}, not the main graph."
            return UsageError(join_notes(where, remedy))
    hint = did_you_mean(name, in_file)
    return UsageError(
        f"There is no tensor named {name!r}.{hint or ' model.nodes lists the names.'}"
    )
