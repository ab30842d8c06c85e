"""One run in simulated time, and the search for a placement that shortens it."""

from collections.abc import Sequence

import pandas as pd

from graphlab import plots
from graphlab.analysis.scheduling import Schedule
from graphlab.analysis.scheduling.wording import duration
from graphlab.passes import PlaceDevices
from graphlab.support.errors import UsageError
from graphlab.support.files import user_path
from graphlab.widgets.controls import Widget, checkbox, form, row, text
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.export import require_free
from graphlab.widgets.settings import InputSizes, MachineFields
from graphlab.widgets.table_menu import TableMenu
from graphlab.widgets.view import View


class ScheduleView(View):
    def _build(self) -> Sequence[Widget]:
        self._machine, self._sizes = MachineFields(self), InputSizes(self)
        self._outcome, self._charts, self._assumed = Markup(), Charts(self._click), Markup()
        self._path = text("Chrome trace", "schedule.json", "240px")
        self._replace = checkbox("Replace", tooltip="Let the next attempt replace a file")
        tables = {
            "critical path": self._critical_path,
            "devices": lambda: self._schedule.devices,
            "transfers": lambda: self._schedule.transfers,
            "control edges": lambda: self._schedule.control_edges(),
        }
        self._menu = TableMenu(self, tables)
        place = self._submit("Place devices", self._place, "Searching for a placement")
        return [
            row(self._machine, self._sizes, place),
            self._messages,
            self._outcome,
            self._charts,
            self._assumed,
            form(self._path, self._submit("Save", self._save, "Saving"), self._replace),
            self._menu,
        ]

    def _draw(self) -> None:
        session = self.session
        self._machine.draw()
        self._sizes.draw()
        run = self._schedule
        before = session._performance.schedule_before(session.trace, session._since, session.step)
        self._outcome.fill("estimate", **estimate(run, before))
        self._charts.draw(plots.timeline(run, before=before))
        self._assumed.say(*run._notes)
        self._menu.draw()

    def _follow(self, node: int | None) -> None:
        self._charts.marked = f"node:{node}"
        self._menu.table._mark(node)

    @property
    def _schedule(self) -> Schedule:
        return self.session._performance.schedule(self.session.trace, self.session.step)

    def _critical_path(self) -> pd.DataFrame:
        run = self._schedule
        path = run[run["critical"]].sort_values(["start", "end"], kind="stable")
        path = path.assign(seconds=path["end"] - path["start"])
        return path[["name", "op", "start", "seconds", "basis"]]

    def _place(self) -> None:
        session = self.session
        self._machine.enter()
        self._sizes.enter()
        known, trace, step = session._performance, session.trace, session.step
        machine = known.machine_for(trace, step)
        if len(machine.devices) == 1 and not self._model._has_devices:
            raise UsageError("There is only one device. List more, such as /gpu:0, /gpu:1.")
        times, shapes = known.profile(trace, step), known.shapes_for(self._model)
        session.apply(PlaceDevices(machine, times, shapes=shapes))

    def _save(self) -> None:
        may_replace, self._replace.value = self._replace.value, False
        path = user_path(self._path.value.strip() or self._path.placeholder)
        if not may_replace:
            require_free([path])
        self._schedule.save_trace(path)
        self.session._tell(f"Saved {path.resolve()}")


def estimate(run: Schedule, before: Schedule | None) -> dict[str, object]:
    """Return the values for the template `estimate`."""
    runs = [run] if before is None else [before, run]
    return {
        "times": [duration(each.seconds) for each in runs],
        "unknown": max(each.attrs["basis"]["unknown"] for each in runs),
        "is_measured": bool(run.attrs["basis"]["measured"]),
        "bound": duration(run.lower_bound),
    }
