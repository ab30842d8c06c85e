"""The usual sets of pipelines for a sweep, by name."""

from collections import Counter
from collections.abc import Iterable
from itertools import permutations
from typing import TypeVar

from graphlab.passes import Pass
from graphlab.pipeline.ablation import guard_variants
from graphlab.pipeline.presets import Preset
from graphlab.pipeline.runner import Pipeline, resolve
from graphlab.support.errors import LimitError

Named = TypeVar("Named")

_MOST_PERMUTED = 7  # 5,040 orders.


def every_order(passes: Pipeline) -> dict[str, Pipeline]:
    """Return every order of up to seven passes, by its pipeline text."""
    entries = resolve(passes)
    if len(entries) > _MOST_PERMUTED:
        raise LimitError(
            f"{len(entries)} passes have too many orders to run. Give at most {_MOST_PERMUTED}."
        )
    return dict(by_text(map(list, permutations(entries))))


def every_ablation(pass_: Pass | str = "model_pruner") -> dict[str, Pipeline]:
    """Return the pass as it is, with each guard off, and with all off, by its pipeline text."""
    return {repr(variant): variant for variant in guard_variants(pass_).values()}


def by_text(pipelines: Iterable[list[Pass | Preset]]) -> dict[str, list[Pass | Preset]]:
    """Name pipelines by their text. A repeat is dropped; one that only prints alike is numbered."""
    alike: dict[str, list[list[Pass | Preset]]] = {}
    distinct = []
    for entries in pipelines:
        text = ",".join(map(repr, entries))
        if not any(_same(earlier, entries) for earlier in alike.setdefault(text, [])):
            alike[text].append(entries)
            distinct.append((text, entries))
    return numbered(distinct)


def numbered(by_pipeline: Iterable[tuple[str, Named]]) -> dict[str, Named]:
    """Key values by their pipeline text. Text that comes again gets (2), (3) and so on."""
    named: dict[str, Named] = {}
    seen: Counter[str] = Counter()
    for text, value in by_pipeline:
        seen[text] += 1
        name = text or "no passes"
        named[name if seen[text] == 1 else f"{name} ({seen[text]})"] = value
    return named


def _same(first: list[Pass | Preset], second: list[Pass | Preset]) -> bool:
    try:
        return first == second
    except ValueError:  # An option is an array.
        return False
