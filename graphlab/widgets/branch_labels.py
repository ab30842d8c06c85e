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

    A long description loses its options. Those that then look alike get back the words that not
    all of them have, such as the one guard that is off.
    """
    texts = [describe_branch(trace) for trace in branches]
    alike = defaultdict(list)
    for text in texts:
        alike[_outline(text)].append(text)
    labels = {}
    for outline, group in alike.items():
        shared = reduce(and_, map(_words, group))
        for text, shortened in zip(group, shorten_apart(group, _LONGEST), strict=True):
            own = " ".join(_words(text) - shared)
            if len(text) <= _LONGEST:
                labels[text] = text
            elif len(group) == 1:
                labels[text] = outline
            else:
                labels[text] = f"{outline} {own}" if 0 < len(own) <= _LONGEST else shortened
    return [(labels[text], text) for text in texts]


def _outline(text: str) -> str:
    return shorten(re.sub(r"\(.*?\)", "(…)", text), _LONGEST)


def _words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text))
