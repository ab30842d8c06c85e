"""The explorer: a session, with every view of it."""

from typing import Any

import ipywidgets

from graphlab.support.errors import UsageError
from graphlab.support.progress import showing
from graphlab.widgets.changes import Comparison, Preview, Reductions
from graphlab.widgets.control_edges import ControlEdges
from graphlab.widgets.controls import show_if
from graphlab.widgets.costs import Costs
from graphlab.widgets.elements import Markup
from graphlab.widgets.export import Export
from graphlab.widgets.graph_view import GraphView
from graphlab.widgets.inspector import Inspector
from graphlab.widgets.model_picker import ModelPicker
from graphlab.widgets.placement import Placement
from graphlab.widgets.schedule import Schedules
from graphlab.widgets.session import Session, is_unattended, still
from graphlab.widgets.settings import Settings
from graphlab.widgets.speed import Speed
from graphlab.widgets.table import Tables
from graphlab.widgets.timeline import Timeline
from graphlab.widgets.verification import Verification
from graphlab.widgets.view import View

_GROUPS: dict[str, dict[str, type[View]]] = {
    "What is in it?": {"Graph": GraphView, "Tables": Tables, "Model": ModelPicker},
    "What changed?": {
        "Reductions": Reductions,
        "Preview": Preview,
        "Compare": Comparison,
        "Control edges": ControlEdges,
    },
    "Is it right?": {"Verify": Verification},
    "How fast is it?": {"Speed": Speed, "Costs": Costs},
    "Where to run it?": {"Placement": Placement, "Schedule": Schedules},
    "Export": {"Export": Export},
}
_TABS = {title: view for views in _GROUPS.values() for title, view in views.items()}
_GROUP_OF = {title: group for group, views in _GROUPS.items() for title in views}


@showing("explore")
def explore(subject: Any = None) -> "Explorer":
    """Return the explorer, on a model, a trace, a sample's name or a path, or on nothing yet."""
    return Explorer(subject)


class Explorer(Session, ipywidgets.VBox):  # type: ignore[misc]
    """Steps through passes. What it shows is in `trace`, `step`, `model` and `selection`."""

    __all__ = (*Session.__all__, "tab")

    def __init__(self, subject: Any = None) -> None:
        super().__init__()
        if subject is not None:
            self.load(subject)
        self._views: dict[str, View] = {}
        self._tab = ""
        self._last_in_group: dict[str, str] = {}
        # ipywidgets' own Tab stops working if the page is reloaded while it is off screen.
        self._tab_bar = Markup(self._clicked_tab).add_class("gl-tab-bar")
        self._pane = ipywidgets.Box().add_class("gl-pane")
        self._settings = Settings(self, _is_part=True)
        inspector = Inspector(self, _is_part=True).add_class("gl-side")
        main = ipywidgets.VBox([self._settings, self._pane]).add_class("gl-main")
        self.children = [
            Timeline(self, _is_part=True).add_class("gl-timeline"),
            self._tab_bar,
            ipywidgets.Box([main, inspector]).add_class("gl-workspace"),
        ]
        self.add_class("gl-explorer")
        self.observe(self._follow_state, "state")
        self._open_first_tab()

    @property
    def tab(self) -> str:
        """The title of the view that is shown. Set it to change view."""
        return self._tab

    @tab.setter
    def tab(self, title: str) -> None:
        title = title if title in _TABS else self._last_in_group.get(title, title)
        if title not in _TABS:
            raise UsageError(f"There is no tab {title!r}. There are: {', '.join(_TABS)}.")
        self._tab = self._last_in_group[_GROUP_OF[title]] = title
        self._list_tabs()
        self._open_view()

    def show_tab(self, title: str) -> None:
        self.tab = title

    def __repr__(self) -> str:
        return repr(self.so_far) if self.branches else "Explorer with no model open"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return still(self) if is_unattended() else super()._repr_mimebundle_(**options)

    def _clicked_tab(self, value: str) -> None:
        with self.working():
            self.tab = value.removeprefix("tab:")

    def _follow_state(self, change: Any) -> None:
        if change.new.opening != change.old.opening:
            self._open_first_tab()
        self._list_tabs()

    def _list_tabs(self) -> None:
        """Leave out the views that have nothing to show."""
        if not self.branches:
            self._tab_bar.say()
            return
        useful = {
            "Compare": self.branches[1:],
            "Control edges": self.model.source.has_control_edges,
        }
        group = _GROUP_OF[self.tab]
        tabs = [title for title in _GROUPS[group] if useful.get(title, True) or title == self.tab]
        self._tab_bar.fill("tabs", groups=_GROUPS, group=group, tabs=tabs, tab=self.tab)

    def _open_first_tab(self) -> None:
        (self.remove_class if self.branches else self.add_class)("gl-empty")
        self._last_in_group = {group: next(iter(views)) for group, views in _GROUPS.items()}
        self.tab = "Graph" if self.branches else "Model"

    def _open_view(self) -> None:
        """Views are made when first opened, and only the open one is kept up to date."""
        self._settings.offer(_TABS[self.tab].follows)
        self._settings.is_visible = bool(self._settings.follows)
        self._settings.refresh()
        for title, view in self._views.items():
            view.is_visible = title == self.tab
            show_if(view.is_visible, view)
        if self.tab in self._views:
            self._views[self.tab].refresh()
        else:
            with self.working("Drawing", is_gesture=False):
                self._views[self.tab] = _TABS[self.tab](self, _is_part=True)
                self._pane.children = list(self._views.values())
