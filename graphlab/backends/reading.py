"""What a format's reader hands back."""

from dataclasses import dataclass, field

from graphlab.core.graph import Graph
from graphlab.core.roots import Root
from graphlab.core.source import Source


@dataclass(frozen=True)
class Selection:
    """Which part of a file with several graphs or entry points the user wants."""

    tags: frozenset[str] | None = None
    signature: str | None = None
    saver: str | None = None


@dataclass(eq=False)
class Reading:
    graph: Graph
    source: Source
    roots: list[Root]  # Those that the file names.
    warnings: list[str] = field(default_factory=list)
