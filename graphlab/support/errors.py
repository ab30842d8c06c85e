"""Every error that a user can cause. Messages name the subject, the cause and the remedy."""

import difflib
import importlib
import shlex
import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from types import ModuleType

NAMES_TO_COMPARE = 5_000  # difflib takes about a second on this many long names.


class GraphlabError(Exception):
    """Base of every error that graphlab raises for bad input."""


class FormatError(GraphlabError):
    """A file cannot be read or written."""


class UsageError(GraphlabError):
    """A name, option or pipeline is not valid."""


class MalformedGraphError(GraphlabError):
    """The graph has structural problems that make a result uncertain."""


class PassError(GraphlabError):
    """A pass failed, refused, or proposed an edit that would break the graph."""


class MissingExtraError(GraphlabError):
    """An optional dependency is not installed."""


class LimitError(GraphlabError):
    """Input or growth is past a stated limit."""


class EdgeLimitError(LimitError):
    """A step would add more control edges than its budget allows."""

    def __init__(self, predicted: int, budget: int) -> None:
        super().__init__(predicted, budget)
        self.predicted = predicted
        self.budget = budget

    def __str__(self) -> str:
        return (
            f"This step would add about {self.predicted:,} control edges, past the budget of "
            f"{self.budget:,}. Keep the guard increases_edge_count on, or raise edge_budget."
        )


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers close matches, with a leading space, or nothing."""
    by_lower = {name.lower(): name for name in islice(known, NAMES_TO_COMPARE)}
    close = difflib.get_close_matches(word.lower()[:200], by_lower, n=3)
    return f" Did you mean {' or '.join(repr(by_lower[name]) for name in close)}?" if close else ""


def listing(names: Sequence[str], most: int = 5) -> str:
    """Join the first few names, and count the rest."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def quoted(names: Iterable[object], most: int = 5) -> str:
    """Do as `listing`, with each name in quotes."""
    return listing([repr(name) for name in names], most)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        # The `pip` on the user's path may belong to another environment.
        command = f'{shlex.quote(sys.executable)} -m pip install ".[{extra}]"'
        raise MissingExtraError(
            f"{purpose} needs the {extra!r} extra ({error}). In a clone of graphlab, run: {command}"
        ) from error
