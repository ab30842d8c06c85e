"""Verdicts are tested on made-up times. tests/benchmarks/timing.py tests them on real ones."""

import os
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

import graphlab as gl
from graphlab.backends.running.child import ChildLostError, call
from graphlab.backends.running.program import Lap
from graphlab.measuring import latency
from tests import corpus
from tests.measuring.timed_models import FORMATS, chain, loop, working_threads, writer
from tests.notes import notes

module = import_module("graphlab.measuring.benchmark")


def quick(models, **options):
    return gl.benchmark(models, **{"seconds": 0.01, "progress": False} | options)


@pytest.fixture
def raced(monkeypatch):
    """Replace the races by steady times, and return the programs of each."""
    races = []

    def call(library, timeout, race, programs, seconds, seed):
        races.append(programs)
        return [Lap(0.1, 1000, [0.001] * 3) for _ in programs]

    monkeypatch.setattr(module, "call", call)
    return races


@pytest.mark.parametrize("format_", FORMATS)
def test_every_figure_is_measured(format_, tmp_path):
    model = chain(format_, 2)
    path = gl.save(model, tmp_path / f"model{model.source.suffix}")
    table = quick({"first": model, "second": path})
    assert list(table["name"]) == ["first", "second"]
    assert ((table["low"] > 0) & (table["low"] <= table["seconds"])).all()
    assert (table["seconds"] <= table["high"]).all() and (table["load_seconds"] > 0).all()
    assert list(table["file_bytes"]) == [path.stat().st_size] * 2
    assert table.loc[0, ["change", "ratio", "ratio_low", "ratio_high"]].tolist() == [
        "same",
        1,
        1,
        1,
    ]
    assert list(table["detail"]) == ["", ""]


@pytest.mark.skipif(not os.access("/proc/self/clear_refs", os.W_OK), reason="Needs Linux.")
def test_peak_memory_is_each_models_own():
    table = quick({"large": chain("onnx", 1, size=16, rows=250_000), "small": chain("onnx", 1)})
    large, small = table["peak_bytes"]
    assert large > 250_000 * 16 * 4 * 0.9 > 4 * small


@pytest.mark.skipif(not os.access("/proc/self/schedstat", os.R_OK), reason="Needs Linux.")
@pytest.mark.parametrize("format_", FORMATS)
def test_one_thread_means_one_thread(format_, raced):
    """TensorFlow would keep the threads of the first session that its process ever had."""
    counts = []

    def count(share):
        if raced and not counts:
            counts.append(call(raced[0][0].library, 60, working_threads, raced[0][0]))

    quick(chain(format_, 4, size=512, rows=512), progress=count)
    assert counts == [1]


def test_a_main_graph_runs_beside_other_signatures():
    assert quick(gl.load(corpus.path("tflite/three-signatures.tflite")))["seconds"][0] > 0


def test_a_trace_has_a_row_for_the_input_and_each_step_that_changed(raced):
    trace = gl.run(gl.datasets.load("frozen_dropout"), "cleanup")
    table = quick(trace)
    assert list(table["step"]) == [s.index for s in trace if s.status in ("input", "changed")]
    assert table["seconds"].notna().all()


def test_all_models_get_the_same_values_whatever_their_names_and_formats(raced):
    models = {"a": chain("onnx", 1, rows=None), "b": chain("onnx", 2, rows=None, feed="other")}
    table = quick(models | {"c": chain("tensorflow", 1, rows=None)}, shapes={"x": (3, 128)})
    first, *others = (next(iter(program._calls[0].feeds.values())) for program in raced[0])
    assert first.shape == (3, 128) and len(others) == 2
    assert all(np.array_equal(first, other) for other in others)
    assert set(table["detail"]) == {""}


def test_a_model_that_cannot_take_the_same_values_says_so(raced):
    table = quick({"a": chain("onnx", 1), "b": chain("onnx", 1, rows=7)})
    assert notes(table["detail"][1])["own_inputs"].facts["names"] == "x"


def test_a_model_that_hangs_costs_only_its_row():
    table = quick({"a": loop(1), "endless": loop(2**62), "b": loop(1)}, timeout=2)
    assert list(table["seconds"].notna()) == [True, False, True]
    assert "time_limit" in notes(table["detail"][1]) and pd.isna(table["change"][1])
    assert "did not run" in gl.plots.latency(table).data[1].text[1]


@pytest.mark.parametrize("victim", [0, 1, 2])
def test_a_crash_in_a_later_race_costs_only_its_row(victim, monkeypatch):
    seen = []

    def call(library, timeout, race, programs, seconds, seed):
        seen.append(programs)
        if seed > 2 and seen[0][victim] in programs:
            raise ChildLostError("it crashed")
        return [Lap(0.1, None, [0.001] * 3) for _ in programs]

    monkeypatch.setattr(module, "call", call)
    table = quick({name: loop(1) for name in "abc"})
    assert list(table["seconds"].isna()) == [row == victim for row in range(3)]
    assert table["change"].count() == (2 if victim else 0)
    assert table["peak_bytes"].isna().all()


@pytest.mark.parametrize(("crashes", "timed"), [(1, [True, True]), (2, [True, False])])
def test_a_crash_that_no_model_repeats_alone_is_forgiven_once(crashes, timed, monkeypatch):
    errors = [ChildLostError("it was killed")] * crashes

    def call(library, timeout, race, programs, seconds, seed):
        if errors and len(programs) > 1:
            raise errors.pop()
        return [Lap(0.1, None, [0.001] * 3) for _ in programs]

    monkeypatch.setattr(module, "call", call)
    assert list(quick({name: loop(1) for name in "ab"})["seconds"].notna()) == timed


def test_large_models_take_turns_beside_the_first(raced, monkeypatch):
    monkeypatch.setattr(module, "_MOST_BYTES_AT_ONCE", 1)
    table = quick({name: loop(1) for name in "abc"})
    assert {len(programs) for programs in raced} == {2}
    assert list(table["change"]) == ["same"] * 3


def test_side_effects_run_only_when_allowed(tmp_path):
    written = tmp_path / "written"
    model = writer(written).with_roots(fetch="write")
    assert quick(model)["seconds"].isna().all() and not written.exists()
    assert quick(model, allow_side_effects=True)["seconds"].notna().all() and written.exists()


def test_progress_rises_to_one_and_can_interrupt(raced):
    shares = []
    quick(loop(1), progress=shares.append)
    assert shares == sorted(shares) and shares[0] < shares[-1] == 1

    def interrupt(share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick(loop(1), progress=interrupt)


@pytest.mark.parametrize("subject", [{}, [], {"a": 1}, "model.onnx"])
def test_other_subjects_are_refused(subject):
    with pytest.raises(gl.UsageError, match="benchmark takes"):
        gl.benchmark(subject)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "same"), (1.2, "slower"), (0.8, "faster")])
def test_verdicts_survive_drift_spikes_and_the_luck_of_a_load(factor, verdict):
    random, right = np.random.default_rng(0), 0
    for _ in range(100):
        drift = random.lognormal(0, 0.3, (8, 15))
        luck, spikes = random.lognormal(0, 0.03, (2, 8, 1)), random.random((2, 8, 15)) < 0.1
        first, second = drift * luck * random.lognormal(0, 0.05, (2, 8, 15)) * (1 + 5 * spikes)
        right += latency.change(latency.ratio(second * factor, first)) == verdict
    assert right >= 97


def test_the_plot_shows_intervals_and_keeps_names_as_text(raced):
    table = quick({"<b>a</b>": loop(1), "b": loop(1)})
    table.loc[1, ["seconds", "low", "high", "ratio"]] = [0.002, 0.0015, 0.003, 2]
    table.loc[1, "change"] = "slower"
    figure = gl.plots.latency(table)
    assert figure.layout.yaxis.ticktext[0] == "&lt;b&gt;a&lt;/b&gt;"
    assert (figure.data[0].error_x.arrayminus[1], figure.data[0].error_x.array[1]) == (0.5, 1)
    assert figure.data[1].text[1].strip() == "2 ms, slower (+100%)"
