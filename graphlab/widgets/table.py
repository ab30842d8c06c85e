"""Tables that sort, filter and page in the kernel, and views that offer several of them."""

import re
from collections.abc import Callable, Mapping, Sequence
from operator import eq, ge, gt, le, lt, ne
from typing import Any

import ipywidgets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import traitlets

from graphlab.core.columns import TEXT, Ids, Mask
from graphlab.core.model import Model
from graphlab.core.traits import Kind
from graphlab.support.errors import UsageError
from graphlab.support.wording import shorten, time_unit
from graphlab.widgets.controls import Widget, buttons
from graphlab.widgets.elements import Element, Markup, script
from graphlab.widgets.session import Narrowing, Session, is_unattended
from graphlab.widgets.view import View

_PAGE = 12
_LONGEST_CELL = 600
_EDGE_ENDS = ("src", "dst")
_NODE_COLUMNS = ("id", *_EDGE_ENDS)
_SUGGESTED, _MOST_SUGGESTIONS = {"function", "op", "device", "action", "reason", "pass"}, 100
_COMPARISON = re.compile(r"(<=|>=|!=|<|>|=|)\s*(-?[0-9]{1,15}(?:\.[0-9]+)?)")
_TESTS = {"<": lt, "<=": le, ">": gt, ">=": ge, "!=": ne}
_TIMES = {
    "seconds": "time",
    "start": "start",
    "end": "end",
    "waited": "waited",
    "seconds_saved": "saved without it",
    "busy_seconds": "busy",
    "load_seconds": "load time",
}


class Table(Element):
    """Shows any DataFrame. It sorts, filters and pages in the kernel."""

    __all__ = ("filter", "rows", "show", "sort", "turn")

    _esm = script("input.js", "table.js")
    _header = traitlets.List[Any]().tag(sync=True)
    _page = traitlets.Dict().tag(sync=True)

    def __init__(
        self, frame: pd.DataFrame | None = None, *, on_click: Callable[[str], object] | None = None
    ) -> None:
        super().__init__(on_click)
        self.narrowing = Narrowing()
        self._marked: int | None = None
        self.show(pd.DataFrame() if frame is None else frame)

    @property
    def rows(self) -> pd.DataFrame:
        """The rows that pass the filters, in the order shown."""
        return self._frame.iloc[self._rows]

    def show(self, frame: pd.DataFrame) -> None:
        """Show other data. Filters and the order stay, and hold where their columns exist."""
        self._frame, self._columns = frame, _columns(frame)
        header = [
            {"name": name, "number": _is_number(column), "suggestions": _suggestions(name, column)}
            for name, column in self._columns.items()
            if name in self.narrowing.filters or not (name in _EDGE_ENDS or _is_blank(column))
        ]
        self._header = sorted(header, key=lambda column: column["name"] == "id")
        self._select_rows()

    def filter(self, **texts: str) -> None:
        """Filter by column: a part of a text, a whole text in double quotes, or such as `>3`."""
        self._require(*texts)
        filters = self.narrowing.filters | texts
        self.narrowing.filters = {name: text for name, text in filters.items() if text.strip()}
        self._select_rows()

    def sort(self, column: str | None, *, descending: bool = False) -> None:
        """Order the rows by a column. None restores their own order."""
        self._require(*[] if column is None else [column])
        self.narrowing.order = None if column is None else (column, descending)
        self._select_rows()

    def turn(self, pages: int) -> None:
        """Go that many pages forward, or back if it is negative."""
        last = max(len(self._rows) - 1, 0) // _PAGE * _PAGE
        self._send_page(min(max(self._start + pages * _PAGE, 0), last))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if is_unattended():
            return {"text/html": self.rows.to_html(max_rows=_PAGE, show_dimensions=True)}
        return super()._repr_mimebundle_(**options)

    def mark(self, node: int | None) -> None:
        """Highlight a node's rows, and turn to the first of them unless one is in view."""
        self._marked, start = node, self._start
        about = np.zeros(len(self._frame), bool)
        for name in self._columns.keys() & _NODE_COLUMNS if node is not None else ():
            about |= self._columns[name].to_numpy(zero_copy_only=False) == node
        about = about[self._rows]
        if about.any() and not about[start : start + _PAGE].any():
            start = int(about.argmax()) // _PAGE * _PAGE
        self._send_page(start)

    def _receive(self, kind: str, value: Any, buffers: Sequence[bytes]) -> None:
        if kind == "filter" and value.keys() <= self._columns.keys():
            self.filter(**value)
        elif kind == "sort" and value in self._columns:
            is_last = self.narrowing.order == (value, True)
            self.sort(None if is_last else value, descending=self.narrowing.order == (value, False))
        elif kind == "turn":
            self.turn(value)
        super()._receive(kind, value, buffers)

    def _require(self, *columns: str) -> None:
        if unknown := set(columns) - self._columns.keys():
            raise UsageError(f"The table has no column {min(unknown)!r}: {list(self._columns)}.")

    def _select_rows(self) -> None:
        self._rows = _positions(self._columns, len(self._frame), self.narrowing)
        self._send_page(0)

    def _send_page(self, start: int) -> None:
        self._start, rows = start, self._rows[start : start + _PAGE]
        cells = {name: column.take(rows).to_pylist() for name, column in self._columns.items()}
        nodes = [cells[name] for name in _NODE_COLUMNS if name in cells]
        if "id" in cells:  # As one would type it, with no separators.
            cells["id"] = ["" if node is None else str(node) for node in cells["id"]]
        targets = nodes[-1] if nodes and self._on_click else [None] * len(rows)
        self._page = {
            "rows": [
                {
                    "cells": [_text(cells[c["name"]][at], c["number"]) for c in self._header],
                    "click": None if targets[at] is None else f"node:{targets[at]}",
                    "marked": self._marked is not None
                    and any(column[at] == self._marked for column in nodes),
                }
                for at in range(len(rows))
            ],
            "start": start,
            "found": len(self._rows),
            "total": len(self._frame),
            "filters": self.narrowing.filters,
            "order": self.narrowing.order,
        }


def narrowed(frame: pd.DataFrame, narrowing: Narrowing | None) -> pd.DataFrame:
    """Return the rows that a table shows, in its order."""
    return frame.iloc[_positions(_columns(frame), len(frame), narrowing)] if narrowing else frame


def _positions(columns: Mapping[str, Any], length: int, narrowing: Narrowing) -> Ids:
    passes, order = np.ones(length, bool), narrowing.order
    for name in narrowing.filters.keys() & columns.keys():
        passes &= _matches(columns[name], narrowing.filters[name].strip())
    rows = np.flatnonzero(passes)
    if order is not None and order[0] in columns:
        values, direction = columns[order[0]].take(rows), "descending" if order[1] else "ascending"
        rows = rows[pc.array_sort_indices(values, order=direction).to_numpy()]
    return rows


def _columns(frame: pd.DataFrame) -> dict[str, Any]:
    is_indexed = any(frame.index.names) and not set(frame.index.names) & set(frame)
    flat = frame.reset_index(drop=not is_indexed)
    return {str(name): _arrow(column) for name, column in flat.items()}


def with_time_units(table: pd.DataFrame) -> pd.DataFrame:
    """Give each column of seconds the unit that suits it, and name the unit in its heading."""
    table = pd.DataFrame(table).copy()
    headings = {}
    for column in _TIMES.keys() & set(table.columns):
        seconds = table[column].astype(float)
        unit, scale = time_unit(seconds.abs().max())
        table[column], headings[column] = (seconds / scale).round(3), f"{_TIMES[column]}, {unit}"
    return table.rename(columns=headings)


def _arrow(column: "pd.Series[Any]") -> Any:
    is_plain = column.dtype.kind in "biuf"
    array = pa.array(column if is_plain else column.astype(TEXT), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _is_number(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _is_blank(column: Any) -> bool:
    is_text = pa.types.is_large_string(column.type) and len(column) > 0
    return is_text and not pc.max(pc.binary_length(column)).as_py()


def _suggestions(name: str, column: Any) -> list[str]:
    if name not in _SUGGESTED or not pa.types.is_large_string(column.type):
        return []
    values = pc.unique(column).drop_null()[:_MOST_SUGGESTIONS].to_pylist()
    return [f'"{value}"' for value in sorted(values) if len(value) < _LONGEST_CELL]


def _matches(column: Any, text: str) -> Mask:
    if _is_number(column):
        if not (found := _COMPARISON.fullmatch(text.replace(",", ""))):
            return np.zeros(len(column), bool)
        test = _TESTS.get(found[1], eq)
        return np.asarray(test(column.to_numpy(zero_copy_only=False), float(found[2])))
    if text.startswith("!="):
        return ~_matches(column, text[2:].strip())
    column = column.cast(pa.large_string())
    if len(text) > 1 and text[0] == text[-1] == '"':
        return np.asarray(pc.equal(column, text[1:-1]).fill_null(False))
    return np.asarray(pc.match_substring(column, text, ignore_case=True).fill_null(False))


def _text(value: object, is_number: bool) -> str:
    if value is None:
        return "unknown" if is_number else ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else shorten(str(value), _LONGEST_CELL)


# Views that show one table at a time out of several.


class TableMenu(ipywidgets.VBox):  # type: ignore[misc]
    def __init__(
        self,
        view: View,
        tables: Mapping[str, Callable[[], pd.DataFrame]],
        captions: Mapping[str, Callable[[], str]] = {},
    ) -> None:
        self.choice, self.caption = buttons(tables), Markup()
        self.table = Table(on_click=view.handle_click)
        self._session, self._tables, self._captions = view.session, tables, captions
        self.narrowings: dict[str, Narrowing] = {}
        view.on_change(self.choice, self.draw)
        super().__init__([self.choice, self.caption, self.table])

    def draw(self) -> None:
        self.caption.say()
        self.table.narrowing = self.narrowings.setdefault(self.choice.value, Narrowing())
        try:
            self.table.show(self._tables[self.choice.value]())
        except BaseException:
            self.table.show(pd.DataFrame())  # The earlier table must not pass for this one.
            raise
        self.caption.say(self._captions.get(self.choice.value, str)())
        self.table.mark(self._session.state.node)


def tables_of(session: Session) -> dict[str, Callable[[], pd.DataFrame]]:
    return {
        "nodes": lambda: session.model.nodes,
        "edges": lambda: session.model.edges,
        "decisions": lambda: session.so_far.decisions,
        "steps": lambda: session.so_far.steps,
        "problems": lambda: session.model.problems,
    }


class Tables(View):
    """Nodes, edges and decisions at the shown step."""

    def _build(self) -> Sequence[Widget]:
        captions = {"nodes": lambda: _uncounted_rows(self.model)}
        self._menu = TableMenu(self, tables_of(self.session), captions)
        self._menu.narrowings = self.session.state.narrowings  # Export follows them.
        return [self._menu]

    def _draw(self) -> None:
        self._menu.draw()

    def _follow(self, node: int | None) -> None:
        self._menu.table.mark(node)


def _uncounted_rows(model: Model) -> str:
    """Say why the node table has more rows than the model has nodes."""
    graph = model.graph
    counts = {
        kind: graph.of_kind(kind).sum() for kind in Kind if kind not in (Kind.OP, Kind.FUNCTION)
    }
    others = ", ".join(
        f"{count:,} `{kind.name.lower()}`" for kind, count in counts.items() if count
    )
    nodes = f"{graph.ops.sum():,} rows of kind `op` count as nodes."
    return f"{nodes} The others are {others}." if others else ""
