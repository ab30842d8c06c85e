"""Where nodes run, what crosses, and what-ifs."""

from collections.abc import Sequence
from typing import Any

import ipywidgets

from graphlab import analysis, plots
from graphlab.analysis.summaries import op_counts
from graphlab.passes import ClearDevices, SetDevices
from graphlab.pipeline.ablation import blocked_by_placement
from graphlab.support.errors import GraphlabError, UsageError
from graphlab.support.notes import join_notes
from graphlab.widgets.controls import (
    Widget,
    column,
    dropdown,
    form,
    row,
    show_if,
    text,
)
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.performance import only_places
from graphlab.widgets.pieces import Pieces
from graphlab.widgets.schedule import estimate
from graphlab.widgets.settings import WorkloadView
from graphlab.widgets.table import TableMenu
from graphlab.widgets.view import View
from graphlab.workloads.machine import Machine

_MEASURES: dict[str, Any] = {
    "Send/Recv pairs": "transfers",
    "crossing edges": "crossing_edges",
    "bytes": "bytes",
}
_SELECTORS = {"name scope": "scope", "pattern": "pattern", "op types": "ops"}
_EXAMPLES = {"scope": "tower_1", "pattern": "dense_[12]/", "ops": "MatMul, Add"}
_TIMED_AT_ONCE = 20_000
_POINTS_ON = "Schedule has the timeline and the assumptions."
_MOST_OPS = 200


class Placement(WorkloadView):
    """Pieces, and load and traffic by device. Without devices, an accelerator's partitions."""

    follows = ("sizes", "machine")

    def _build(self) -> Sequence[Widget]:
        self._charts, self._matrix = Charts(self.handle_click), Charts(self.handle_click)
        self._menu = self._build_tables()
        self._measure = dropdown("Matrix of", _MEASURES, "Send/Recv pairs")
        self._devices = column(
            self._charts, row(self.on_change(self._measure, self._redraw)), self._matrix
        )
        self._accelerator = Accelerator(self)
        self._what_if = self._build_what_if()
        self._estimate = Markup()
        self._pieces = Pieces(self, lambda: self._accelerator.supported)
        self._accelerator.outcome.children += (row(self._pieces.partitions),)
        parts = [self._estimate, self._devices, self._menu, self._accelerator]
        return [self._what_if, self._messages, self._pieces, *parts]

    def _build_what_if(self) -> Widget:
        self._by = self.on_change(dropdown("Move", _SELECTORS, "name scope"), self._show_example)
        self._which = text("", width="110px")
        self._to = text("to", "/gpu:0", "170px")
        self._show_example()
        move = self.submit("Move", self._move, "Moving")
        clear = self.submit("Clear devices", lambda: self.session.apply(ClearDevices), "Clearing")
        return form(self._by, self._which, self._to, move, clear)

    def _show_example(self) -> None:
        self._which.example = _EXAMPLES[_SELECTORS[self._by.value]]

    def _build_tables(self) -> TableMenu:
        tables = {
            "transfers": lambda: analysis.transfers(self.model, **self._workload),
            "where and why": lambda: analysis.placement(self.model, machine=self._machine),
            "conflicts": lambda: analysis.placement_conflicts(
                self.model, default_device=self._machine.devices[0]
            ),
            "best moves": lambda: analysis.best_moves(self.model, **self._workload).drop(
                columns="ids"
            ),
            "blocked removals": lambda: blocked_by_placement(self.model),
        }
        return TableMenu(self, tables)

    @property
    def _machine(self) -> Machine:
        return self.session.performance.machine_for(self.session.trace, self.session.step)

    @property
    def _workload(self) -> dict[str, Any]:
        return {"machine": self._machine, "shapes": self.session.performance.shapes_for(self.model)}

    def _draw(self) -> None:
        trace, model = self.session.so_far, self.model
        self._pieces.draw()
        show_if(model.source.has_devices, self._what_if, self._devices)
        show_if(model.source.has_devices and model.has_devices, self._menu)
        show_if(not model.source.has_devices, self._accelerator)
        if not model.source.has_devices:
            self._accelerator.draw()
            return
        self._show_estimate()
        workload = self._workload
        machine = workload["machine"]
        self._charts.draw(
            plots.device_load(trace, machine=machine),
            plots.transfers_by_step(trace, machine=machine),
        )
        self._matrix.draw(
            plots.device_matrix(model, _MEASURES[self._measure.value], **workload),
            plots.device_flow(model, machine=machine),
        )
        if model.has_devices:
            self._menu.draw()

    def _show_estimate(self) -> None:
        """After a what-if, or once sizes or a machine are given, tell the time of a run."""
        session, known = self.session, self.session.performance
        trace, since, step = session.trace, session.since, session.step
        self._estimate.say()
        is_what_if = trace[since].model is not self.model and only_places(trace, since, step)
        if not known.has_schedule(trace, step):
            if not (is_what_if or session.shapes or session.machine):
                return
            if self.model.graph.size > _TIMED_AT_ONCE:
                self._estimate.say("Schedule has the time of a run.")
                return
        try:
            run, before = known.schedule(trace, step), known.schedule_before(trace, since, step)
        except GraphlabError as error:  # The transfers below still hold.
            self._estimate.say(join_notes("The time of a run is unknown.", error))
        else:
            self._estimate.fill("estimate", **estimate(run, before), remark=_POINTS_ON)

    def _follow(self, node: int | None) -> None:
        self._menu.table.mark(node)
        self._accelerator.follow(node)

    def _move(self) -> None:
        which, device = self._which.value.strip(), self._to.value.strip()
        if not (which and device):
            raise UsageError("Say which nodes to move, and to which device.")
        selector = _SELECTORS[self._by.value]
        chosen: Any = which.replace(",", " ").split() if selector == "ops" else which
        self.session.apply(SetDevices(device, **{selector: chosen}))

    def _clicked_support(self, op: str) -> None:
        self._accelerator.set_support(op, is_supported=True)

    def _clicked_unsupport(self, op: str) -> None:
        self._accelerator.set_support(op, is_supported=False)


class Accelerator(ipywidgets.VBox):  # type: ignore[misc]
    def __init__(self, view: View) -> None:
        self._view = view
        self._unsupported: set[str] = set()
        self.supported: list[str] = []
        self._ops, self._charts = Markup(view.handle_click), Charts(view.handle_click)
        tables = {
            "unsupported ops": lambda: analysis.unsupported_costs(view.model, self.supported),
            "crossing tensors": lambda: analysis.partition_transfers(view.model, self.supported),
            "partitions": lambda: analysis.partitions(view.model, self.supported),
        }
        self._menu = TableMenu(view, tables)
        self.outcome = column(self._charts, self._menu)
        super().__init__([self._ops, self.outcome])

    def set_support(self, op: str, *, is_supported: bool) -> None:
        (self._unsupported.discard if is_supported else self._unsupported.add)(op)
        self.draw()

    def draw(self) -> None:
        model = self._view.model
        counts = op_counts(model).set_index("op")["nodes"].to_dict()
        self.supported = [str(op) for op in counts if op not in self._unsupported]
        shown = list(counts.items())[:_MOST_OPS]
        self._ops.fill("supported_ops", ops=shown, unsupported=self._unsupported)
        show_if(self._unsupported, self.outcome)
        if self._unsupported:
            self._charts.draw(plots.partitions(model, self.supported))
            self._menu.draw()

    def follow(self, node: int | None) -> None:
        self._menu.table.mark(node)
