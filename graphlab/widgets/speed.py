"""Whether the steps made the model faster, and the search for a form that is."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from graphlab import plots
from graphlab.pipeline.trace import tuning_summary
from graphlab.support.errors import listing
from graphlab.support.wording import duration
from graphlab.widgets.controls import Widget, checkbox, form, show_if, text, whole_number
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.messages import CONSENT, for_explorer
from graphlab.widgets.session import Session
from graphlab.widgets.settings import WorkloadView
from graphlab.widgets.table import Table, with_time_units

_NOT_TIMED = "Benchmark times the input and each step that changed it, side by side."
_NOT_TUNED = "Tune times equivalent forms of this step's model, and adds the steps to the fastest."
_FUSING_OPSET = 23
_OPSET = f"With opset {_FUSING_OPSET} it can also fuse attention and norms."
_TUNING = "Tuning, {:.0%} of the time used. To keep the best so far, interrupt the kernel."
_TIMING = "Timing, {:.0%} done. To stop, interrupt the kernel."
_RATIO = "A ratio is the time of a run with a form, over the time without it."
_LAP_COLUMNS = ["step", "name", "load_seconds", "peak_bytes", "file_bytes", "detail"]


class Speed(WorkloadView):
    """Tuning, and latency by step. The model runs only on a click."""

    follows = ("sizes",)

    def _build(self) -> Sequence[Widget]:
        self._seconds, self._opset = (
            text("Seconds", "60", "120px"),
            text("Opset", "its own", "120px"),
        )
        self._consent = checkbox(CONSENT)
        tune = self.submit("Tune", self._tune, _TUNING.format(0), button_style="primary")
        benchmark = self.submit("Benchmark", self._benchmark, _TIMING.format(0))
        self._tuned, self._forms = Markup(), Table()
        self._timed, self._charts, self._laps = Markup(), Charts(self.handle_click), Table()
        controls = form(tune, self._seconds, self._opset, benchmark, self._consent)
        timing = [self._charts, self._timed, self._laps]
        return [controls, self._messages, self._tuned, self._forms, *timing]

    def _draw(self) -> None:
        session = self.session
        forms, laps = session.trace.tuning, session.latencies(session.trace)
        opset = self.model.source.dialect.opset or 0
        show_if(opset, self._opset)
        show_if(forms is not None and len(forms), self._forms)
        hint = 0 < opset < _FUSING_OPSET and not self._opset.value and _OPSET
        if forms is None:
            self._tuned.say(_NOT_TUNED, hint)
        else:
            self._tuned.say(hint, len(forms) and _RATIO, lead=tuning_summary(forms.attrs))
            self._forms.show(_worded(forms.drop(columns="step")).round(3))
        show_if(laps is not None, self._laps)
        if laps is None:
            self._timed.say(_NOT_TIMED)
            self._charts.draw()
            return
        last = int(laps["step"].max())
        is_whole = session.trace[last].model is session.trace.model
        rest = "" if is_whole else f"What follows step {last} has not been timed."
        self._timed.say(how_measured(laps), rest)
        self._charts.draw(plots.latency(laps))
        self._laps.show(with_time_units(_worded(laps[_LAP_COLUMNS])))

    def _tune(self) -> None:
        seconds = whole_number(self._seconds)
        tune_with_progress(
            self.session,
            opset=whole_number(self._opset),
            allow_side_effects=self._consent.value,
            **({} if seconds is None else {"seconds": seconds}),
        )

    def _benchmark(self) -> None:
        self.session.benchmark(
            allow_side_effects=self._consent.value,
            progress=lambda share: self.session.progress(_TIMING.format(share)),
        )


def tune_with_progress(session: Session, **options: Any) -> None:
    session.tune(progress=lambda share: session.progress(_TUNING.format(share)), **options)


def how_measured(measured: pd.DataFrame) -> str:
    inputs = [f"{name} {list(shape)}" for name, shape in measured.attrs["inputs"].items()]
    fed = f" on {listing(inputs, most=4)}" if inputs else ""
    optimizer = "on" if measured.attrs["runtime_optimizer"] else "off"
    took = duration(measured.attrs["seconds"]) if measured.attrs.get("seconds") else ""
    whole = f" A whole run took {took}." if took else ""
    return f"Measured{fed}, with the runtime's own optimizer {optimizer}.{whole}"


def _worded(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(detail=table["detail"].map(for_explorer, na_action="ignore"))
