"""Short labels that tell branches apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import and_

from graphlab.core.roots import USER
from graphlab.pipeline.trace import Trace
from graphlab.support.wording import shorten, shorten_apart

_LONGEST = 44
_WORD = re.compile(r"[^\s,='()\[\]{}]+")


def describe_branch(trace: Trace) -> str:
    roots = trace[0].model.roots
    named = roots[roots["source"] == USER]
    ends = ", ".join(named["role"] + " " + named["name"])
    pipeline = trace.pipeline or "no passes"
    return f"{pipeline} [{ends}]" if ends else pipeline


def branch_labels(branches: Sequence[Trace]) -> list[tuple[str, str]]:
    """Return each branch's label and whole description.

    Where long descriptions start alike, a label has the words that not all of them have.
    """
    texts = [describe_branch(trace) for trace in branches]
    alike = defaultdict(list)
    for text in texts:
        alike[_first_word(text)].append(_words(text))
    labels = []
    for text, shortened in zip(texts, shorten_apart(texts, _LONGEST), strict=True):
        own = " ".join(_words(text) - reduce(and_, alike[_first_word(text)]))
        is_told_by_words = len(text) > _LONGEST and 0 < len(own) <= _LONGEST
        labels.append(f"{_first_word(text)} … {own}" if is_told_by_words else shortened)
    return list(zip(labels, texts, strict=True))


def _words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text))


def _first_word(text: str) -> str:
    return shorten(next(iter(_words(text)), ""), _LONGEST)
