"""The usual sets of pipelines for a sweep, by name."""

from collections.abc import Iterable
from itertools import permutations

from graphlab.passes import Pass
from graphlab.pipeline.ablation import guard_variants
from graphlab.pipeline.presets import Preset
from graphlab.pipeline.runner import Pipeline, resolve
from graphlab.support.errors import LimitError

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
    named: dict[str, list[Pass | Preset]] = {}
    for entries in pipelines:
        text = ",".join(map(repr, entries)) or "no passes"
        name, number = text, 1
        while not _same(named.setdefault(name, entries), entries):
            number += 1
            name = f"{text} ({number})"
    return named


def _same(first: list[Pass | Preset], second: list[Pass | Preset]) -> bool:
    try:
        return first == second
    except ValueError:  # An option is an array.
        return False
