"""The explorer: a session, with every view of it."""

from typing import Any

import ipywidgets

from graphlab.support.errors import UsageError
from graphlab.widgets.comparison import Comparison
from graphlab.widgets.control_edges import ControlEdges
from graphlab.widgets.export import Export
from graphlab.widgets.graph_view import GraphView
from graphlab.widgets.inspector import Inspector
from graphlab.widgets.model_picker import ModelPicker
from graphlab.widgets.placement import Placement
from graphlab.widgets.preview import Preview
from graphlab.widgets.reductions import Reductions
from graphlab.widgets.session import Session
from graphlab.widgets.tables import Tables
from graphlab.widgets.timeline import Timeline
from graphlab.widgets.verification import Verification
from graphlab.widgets.view import View, status_line

_TABS: dict[str, type[View]] = {
    "Model": ModelPicker,
    "Preview": Preview,
    "Reductions": Reductions,
    "Graph": GraphView,
    "Tables": Tables,
    "Control edges": ControlEdges,
    "Placement": Placement,
    "Compare": Comparison,
    "Verify": Verification,
    "Export": Export,
}


def explore(subject: Any = None) -> "Explorer":
    """Return the explorer, on a model, a trace, a sample's name or a path, or on nothing yet."""
    return Explorer(subject)


class Explorer(Session, ipywidgets.VBox):  # type: ignore[misc]
    """Steps through passes. What it shows is in `trace`, `step`, `model` and `selection`."""

    def __init__(self, subject: Any = None) -> None:
        super().__init__()
        if subject is not None:
            self.load(subject)
        self._views: dict[str, View] = {}
        self._tabs = ipywidgets.Tab([ipywidgets.VBox() for _ in _TABS], titles=list(_TABS))
        self.tab = "Model" if subject is None else "Reductions"
        self.children = [
            Timeline(self, _is_part=True),
            status_line(self),
            self._tabs,
            Inspector(self, _is_part=True),
        ]
        self.add_class("gl-explorer")
        self._tabs.observe(lambda _: self._open_tab(), "selected_index")
        self.observe(lambda _: self._offer_tabs(), "_state")
        self._offer_tabs()
        self._open_tab()

    @property
    def tab(self) -> str:
        """The title of the view that is shown. Set it to change view."""
        return list(_TABS)[self._tabs.selected_index or 0]

    @tab.setter
    def tab(self, title: str) -> None:
        if title not in _TABS:
            raise UsageError(f"There is no tab {title!r}. There are: {', '.join(_TABS)}.")
        self._tabs.selected_index = list(_TABS).index(title)

    def __repr__(self) -> str:
        return repr(self._so_far) if self.branches else "Explorer with no model open"

    def _offer_tabs(self) -> None:
        (self.remove_class if self.branches else self.add_class)("gl-empty")

    def _open_tab(self) -> None:
        """Views are made when first opened, and only the open one is kept up to date."""
        for title, view in self._views.items():
            view._is_visible = title == self.tab
        if self.tab in self._views:
            self._views[self.tab]._refresh()
        else:
            with self._working("Drawing", is_gesture=False):
                view = self._views[self.tab] = _TABS[self.tab](self, _is_part=True)
                self._tabs.children[self._tabs.selected_index].children = [view]
