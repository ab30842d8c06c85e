"""What a box says, and the room that this takes."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple

from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.drawing.outline import Box, BoxKind
from graphlab.drawing.paths import short_op
from graphlab.support.wording import shorten, shorten_apart, signed, without_tracing_prefix

TITLE_SIZE, NOTE_SIZE = 12, 11  # As in map.css. No text is smaller than a note.
_LONGEST = 26
_LONGEST_RANGE = 33
_LONGEST_ABSORBED = 16
_MADE_UP_SIZE = re.compile(r"None|unk__\d+")
_ONLY_A_NUMBER = re.compile(r"(n|node)?_?\d+")


class Caption(NamedTuple):
    title: str
    note: str = ""  # Boxes of several nodes have none: they show their count at each step.


def tensor_label(model: Model, tensor: Tensor) -> str:
    """Say what an edge carries: its shape, if that is known."""
    shape = model.types.at_hand(tensor).for_people().shape
    if not shape or set(shape) == {None}:
        return ""
    sizes = ("?" if _MADE_UP_SIZE.fullmatch(str(size)) else str(size) for size in shape)
    sizes = (f"({size})" if " " in size else size for size in sizes)
    return shorten("\N{MULTIPLICATION SIGN}".join(sizes), _LONGEST)


def titles(boxes: Sequence[Box]) -> list[str]:
    labels = shorten_apart([without_tracing_prefix(box.name) for box in boxes], _LONGEST)
    return [
        shorten(box.name, _LONGEST_RANGE) if " … " in box.name else label
        for box, label in zip(boxes, labels, strict=True)
    ]


def caption(graph: Graph, box: Box, title: str) -> Caption:
    """A node shows its name and its op, whichever says more first."""
    if box.shape is not BoxKind.NODE or box.node is None:
        return Caption(title)
    kind = Kind(graph.kind[box.node])
    op = short_op(graph.op[box.node]) if kind is Kind.OP else kind.name.lower()
    if graph.node_has(box.node, Trait.FUNCTION_OP | Trait.CALL) and graph.op[box.node] in box.name:
        op = "call"
    note = "" if op == title else op
    if kind is Kind.OP and _ONLY_A_NUMBER.fullmatch(title):
        title, note = op, title
    elif kind is Kind.OP:
        title = title.removeprefix("node_")  # As PyTorch's ONNX exporter starts every name.
    fusion = graph.fusions.get(box.node)
    if not fusion or graph.node_has(box.node, Trait.CONSTANT):
        return Caption(title, note)
    is_unnamed = graph.name_of(box.node).endswith(box.name)  # No module names it.
    # An If around a fused node says less than the name does.
    if fusion.is_new_op and is_unnamed and not graph.node_has(box.node, Trait.BRANCH):
        title, note = op, ""
    if not fusion.absorbed:
        return Caption(title, note)
    ops = list(dict.fromkeys(short_op(part.op) for part in fusion.absorbed))
    count = max(sum(total <= _LONGEST_ABSORBED for total in accumulate(map(len, ops))), 1)
    absorbed = ", ".join(ops[:count] + ["…"] * (count < len(ops)))
    if fusion.is_new_op:
        return Caption(title, note or f"was {absorbed}")
    return Caption(title, f"{note} + {absorbed}".lstrip())


def fitted(note: str, width: float) -> str:
    shorter = (shorten(note, length) for length in range(len(note), 3, -1))
    return next((text for text in chain([note], shorter) if text_width(text) <= width), "")


def changed_by(count: int, noun: str) -> str:
    return f"{signed(count)} {noun}{'' if abs(count) == 1 else 's'}"


def text_width(text: str, size: float = NOTE_SIZE) -> float:
    """Estimate a width in Helvetica or Arial, since the reader's fonts cannot be measured."""
    return size * sum(map(_character_width, text))


@lru_cache(maxsize=1024)
def _character_width(character: str) -> float:
    if character in "iljtfrI/.,:;|!'()[] -":
        return 0.34
    if character in "mwMW@%" or not character.isascii():
        return 0.62 if character in "\N{MULTIPLICATION SIGN}\N{MINUS SIGN}" else 0.98
    return 0.73 if character.isupper() else 0.58
