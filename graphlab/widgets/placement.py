"""Where nodes run, what crosses, and what-ifs."""

from collections.abc import Sequence
from typing import Any

from graphlab import analysis, plots
from graphlab.passes import ClearDevices, SetDevices
from graphlab.pipeline.ablation import blocked_by_placement
from graphlab.support.errors import GraphlabError, UsageError
from graphlab.widgets.accelerator import Accelerator
from graphlab.widgets.controls import (
    Widget,
    column,
    dropdown,
    form,
    row,
    show_if,
    text,
    whole_number,
)
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.performance import only_places
from graphlab.widgets.schedule import estimate
from graphlab.widgets.table_menu import TableMenu
from graphlab.widgets.view import View
from graphlab.workloads.placer import DEFAULT_DEVICE

_MEASURES = {"Send/Recv pairs": "transfers", "crossing edges": "crossing_edges", "bytes": "bytes"}
_SELECTORS = {"name scope": "scope", "pattern": "pattern", "op types": "ops"}
_EXAMPLES = {"scope": "tower_1", "pattern": "dense_[12]/", "ops": "MatMul, Add"}
_TIMED_AT_ONCE = 20_000
_POINTS_ON = "Schedule has the timeline, input sizes and assumptions."


class Placement(View):
    """Load and traffic by device. For a format without devices, an accelerator's partitions."""

    def _build(self) -> Sequence[Widget]:
        self._charts = Charts(self._click)
        self._menu = self._build_tables()
        self._devices = column(self._build_settings(), self._charts)
        self._accelerator = Accelerator(self)
        self._what_if = self._build_what_if()
        self._estimate = Markup()
        parts = [self._estimate, self._devices, self._menu, self._accelerator]
        return [self._what_if, self._messages, *parts]

    def _build_what_if(self) -> Widget:
        self._by = self._on_change(dropdown("Move", _SELECTORS), self._show_example)
        self._which = text("", width="110px", continuous_update=True)
        self._to = text("to", "/gpu:0", "120px")
        self._show_example()
        move = self._submit("Move", self._move, "Moving")
        clear = self._submit("Clear devices", lambda: self.session.apply(ClearDevices), "Clearing")
        return form(self._by, self._which, self._to, move, clear)

    def _show_example(self) -> None:
        self._which.placeholder = _EXAMPLES[self._by.value]

    def _build_settings(self) -> Widget:
        self._measure = dropdown("Matrix of", _MEASURES)
        self._batch = text("Batch size", "unknown", "150px")
        self._default = text("Default device", DEFAULT_DEVICE, "225px")
        settings = (self._measure, self._batch, self._default)
        return row(*(self._on_change(setting, self._redraw) for setting in settings))

    def _build_tables(self) -> TableMenu:
        tables = {
            "transfers": lambda: analysis.transfers(self._model, **self._sizing),
            "where and why": lambda: analysis.placement(self._model, **self._placing),
            "conflicts": lambda: analysis.placement_conflicts(self._model, **self._placing),
            "best moves": lambda: analysis.best_moves(self._model, **self._placing).drop(
                columns="ids"
            ),
            "blocked removals": lambda: blocked_by_placement(self._model),
        }
        return TableMenu(self, tables)

    @property
    def _placing(self) -> dict[str, Any]:
        return {"default_device": self._default.value.strip() or DEFAULT_DEVICE}

    @property
    def _sizing(self) -> dict[str, Any]:
        return self._placing | {"batch_size": whole_number(self._batch)}

    def _draw(self) -> None:
        trace, model = self.session._so_far, self._model
        show_if(model.source.has_devices, self._what_if, self._devices)
        show_if(model.has_devices, self._menu)
        show_if(not model.source.has_devices, self._accelerator)
        if not model.source.has_devices:
            self._accelerator.draw()
            return
        self._show_estimate()
        self._charts.draw(
            plots.device_load(trace, **self._placing),
            plots.transfers_by_step(trace, **self._placing),
            plots.device_matrix(model, self._measure.value, **self._sizing),
            plots.device_flow(model, **self._placing),
        )
        if model.has_devices:
            self._menu.draw()

    def _show_estimate(self) -> None:
        """After a what-if, say what it does to the time of a run."""
        session, known = self.session, self.session._performance
        trace, since, step = session.trace, session._since, session.step
        self._estimate.say()
        if trace[since].model is self._model or not only_places(trace, since, step):
            return
        if self._model.graph.size > _TIMED_AT_ONCE and not known.has_schedule(trace, step):
            self._estimate.say("Schedule has the time before and after.")
            return
        try:
            run, before = known.schedule(trace, step), known.schedule(trace, since)
        except GraphlabError as error:  # The transfers below still hold.
            self._estimate.say(f"The time of a run is unknown. {error}")
        else:
            self._estimate.fill("estimate", **estimate(run, before), remark=_POINTS_ON)

    def _follow(self, node: int | None) -> None:
        self._menu.table._mark(node)
        self._accelerator.follow(node)

    def _move(self) -> None:
        which, device = self._which.value.strip(), self._to.value.strip()
        if not (which and device):
            raise UsageError("Say which nodes to move, and to which device.")
        selector = self._by.value
        chosen: Any = which.replace(",", " ").split() if selector == "ops" else which
        self.session.apply(SetDevices(device, **{selector: chosen}))

    def _clicked_support(self, op: str) -> None:
        self._accelerator.toggle(op)
