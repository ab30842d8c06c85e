"""Views that show one table at a time out of several."""

from collections.abc import Callable, Mapping, Sequence

import ipywidgets
import pandas as pd

from graphlab.core.model import Model
from graphlab.core.traits import Kind
from graphlab.widgets.controls import Widget, buttons
from graphlab.widgets.elements import Markup
from graphlab.widgets.session import Session
from graphlab.widgets.table import Table
from graphlab.widgets.view import View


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
        view.on_change(self.choice, self.draw)
        super().__init__([self.choice, self.caption, self.table])

    def draw(self) -> None:
        self.caption.say()
        self.table.switch_to(self.choice.value)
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
