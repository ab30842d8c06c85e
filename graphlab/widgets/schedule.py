"""One run in simulated time, and the search for a placement that shortens it."""

from collections.abc import Sequence

import pandas as pd

from graphlab import plots
from graphlab.core.devices import short_device
from graphlab.costing.run import unnamed_fetches
from graphlab.passes import PlaceDevices
from graphlab.placement.schedule import Schedule
from graphlab.support.errors import UsageError
from graphlab.support.notes import Note, join_notes
from graphlab.support.wording import counted, duration, time_change
from graphlab.widgets.controls import Widget, checkbox, row
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.export import Target
from graphlab.widgets.messages import FREE
from graphlab.widgets.settings import WorkloadView
from graphlab.widgets.table import TableMenu, with_time_units


class Schedules(WorkloadView):
    """A simulated run by device, beside the run before the last steps."""

    follows = ("sizes", "machine")

    def _build(self) -> Sequence[Widget]:
        self._free = checkbox(FREE, tooltip="Let variables and other state move")
        self._outcome, self._charts, self._assumed = Markup(), Charts(self.handle_click), Markup()
        self._target = Target("Chrome trace", "schedule.json", "240px")
        tables = {
            "critical path": self._critical_path,
            "devices": lambda: with_time_units(self._schedule.devices),
            "transfers": self._transfers,
            "control edges": lambda: control_edges_in_time(self._schedule),
        }
        self._menu = TableMenu(
            self, tables, {"control edges": lambda: in_time_caption(self._schedule)}
        )
        place = self.submit("Place devices", self._place, "Searching for a placement")
        return [
            row(place, self._free),
            self._messages,
            self._outcome,
            self._charts,
            self._target.form(self.submit("Save", self._save, "Saving")),
            self._assumed,
            self._menu,
        ]

    def _draw(self) -> None:
        session = self.session
        run = self._schedule
        before = session.performance.schedule_before(session.trace, session.since, session.step)
        bound = f"No placement beats {duration(run.lower_bound)}."
        remark = bound if len(run.machine.devices) > 1 else "List more devices to share the work."
        caveats = unnamed_fetches(self.model)  # It changes what the figure means, so it is on top.
        remark = join_notes(remark, *caveats)
        self._outcome.fill("estimate", **estimate(run, before), remark=remark)
        self._charts.draw(plots.timeline(run, before=before))
        self._assumed.say(*(note for note in run.notes if note not in caveats))
        self._menu.draw()

    def _follow(self, node: int | None) -> None:
        self._charts.marked = f"node:{node}"
        self._menu.table.mark(node)

    @property
    def _schedule(self) -> Schedule:
        return self.session.performance.schedule(self.session.trace, self.session.step)

    def _critical_path(self) -> pd.DataFrame:
        run = self._schedule
        sent = run.transfers
        sent["op"] = [f"transfer to {short_device(device)}" for device in sent["dst_device"]]
        jobs = pd.concat([run.reset_index(), sent], ignore_index=True)
        path = jobs[jobs["critical"]].sort_values(["start", "end"], kind="stable")
        path = path.assign(seconds=path["end"] - path["start"])
        return with_time_units(path[["name", "op", "start", "seconds", "basis", "id"]])

    def _transfers(self) -> pd.DataFrame:
        sent = self._schedule.transfers
        ends = zip(sent["src_device"], sent["dst_device"], strict=True)
        sent["route"] = [f"{short_device(src)} → {short_device(dst)}" for src, dst in ends]
        return with_time_units(sent[["name", "route", "bytes", "start", "end", "critical", "id"]])

    def _place(self) -> None:
        session = self.session
        known, trace, step = session.performance, session.trace, session.step
        machine = known.machine_for(trace, step)
        if len(machine.devices) == 1 and not self.model.has_devices:
            text = "There is only one device. List more in {option:machine}, as /gpu:0, /gpu:1."
            raise UsageError(Note("one_device", text))
        times, shapes = known.profile(trace, step), known.shapes_for(self.model)
        session.apply(PlaceDevices(machine, times, shapes=shapes, free=self._free.value))
        placed = session.trace[session.step]
        if placed.status == "changed":  # The view gives the outcome and the run's own notes.
            session.tell("", *(n for n in placed.notes[1:] if n not in self._schedule.notes))

    def _save(self) -> None:
        path = self._target.take()
        self._schedule.save_trace(path)
        self.session.tell(f"Saved {path.resolve()}, which Perfetto opens.")


def estimate(run: Schedule, before: Schedule | None) -> dict[str, object]:
    """Return the values for the template `estimate`, but for its remark."""
    runs = [run] if before is None else [before, run]
    return {
        "before": before is not None and duration(before.seconds),
        "now": duration(run.seconds),
        "change": before is not None and time_change(before.seconds, run.seconds),
        "transfers": [len(each.simulated.pairs.link) for each in runs],
        "unknown": max(each.attrs["basis"]["unknown"] for each in runs),
        "is_measured": bool(run.attrs["basis"]["measured"]),
    }


def in_time_caption(run: Schedule) -> str:
    unknown = run.attrs["basis"]["unknown"]
    gap = f", in which the time of {counted(unknown, 'node')} is unknown" if unknown else ""
    return (
        f"These times are from the simulated run under Schedule{gap}. An edge that a node waited "
        "for saves nothing if another chain of nodes takes as long."
    )


def control_edges_in_time(run: Schedule) -> pd.DataFrame:
    return with_time_units(run.control_edges())
