import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import dask
import distributed
import pandas as pd
import pytest
from click.testing import CliRunner

import graphlab as gl
from graphlab.cli import main
from graphlab.core.columns import TEXT
from tests import corpus
from tests.measuring.timed_models import chain

SAMPLES = ["control_gates", "two_towers", "keras_classifier", "onnx_branches", "tflite_classifier"]
GATES, TOWERS = map(gl.datasets.path, SAMPLES[:2])
PIPELINES = ["cleanup", "model_pruner(disable=['drives_control'])"]
WAITING_PASS = """
import pathlib, time
import graphlab as gl

class Waits(gl.Pass):
    def propose(self, model):
        while pathlib.Path(f"{model.name}.hold").exists():
            time.sleep(0.1)
        return gl.Edit(model)
"""


def sweep(*arguments, **options):
    return gl.sweep(*arguments, **{"workers": 1, "progress": False} | options)


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.drop(columns="seconds"), second.drop(columns="seconds"))


def mishaps():
    """Nested functions go to a worker by value, as those of a notebook do."""

    def dies(model):
        os._exit(1)

    def raises(model):
        raise ValueError("my mistake")

    def exits(model):
        sys.exit(3)

    return {"dies": dies, "raises": raises, "exits": exits, "fine": "model_pruner"}


def assert_only_the_mishaps_failed(table):
    rows = table.set_index("pipeline")
    assert list(rows["status"]) == ["error", "error", "error", "ok"]
    assert "worker died" in rows["error"]["dies"]
    assert "raises, failed: ValueError: my mistake" in rows["error"]["raises"]
    assert "SystemExit: 3" in rows["error"]["exits"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for path in map(gl.datasets.path, SAMPLES):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
    (folder / "cut.pb").write_bytes(GATES.read_bytes()[:501])
    (folder / "notes.txt").write_text("Not a model.")
    return folder


@pytest.fixture(scope="module")
def table(folder):
    return sweep([folder, folder / "missing.pb"], PIPELINES, workers=2)


@pytest.fixture(scope="module")
def client():
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):  # Retries are slow.
        cluster = distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        )
        with cluster, distributed.Client(cluster, set_as_default=False) as client:
            yield client


def test_each_row_has_the_figures_of_its_own_run(table):
    ran = table[table["status"] == "ok"]
    assert len(ran) == len(SAMPLES) * len(PIPELINES)
    for row in ran.to_dict("records"):
        trace = gl.run(gl.load(row["model"]), row["pipeline"])
        assert (row["format"], row["steps"]) == (trace.model.format, len(trace) - 1)
        assert row["safe"] == (row["pipeline"] == "cleanup")
        for figure in ("nodes", "data_edges", "control_edges", "transfers", "weight_bytes"):
            ends = [row[f"{figure}_before"], row[f"{figure}_after"]]
            assert ends == list(trace.steps[figure].iloc[[0, -1]])


def test_a_bad_file_is_an_error_row_whose_figures_are_unknown(table):
    failed = table[table["status"] == "error"]
    assert [Path(model).name for model in failed["model"]] == ["cut.pb"] * 2 + ["missing.pb"] * 2
    assert "cut short" in failed["error"].iloc[0]
    assert "There is no file" in failed["error"].iloc[-1]
    assert failed.loc[:, "format":].isna().all(axis=None)


def test_a_dead_worker_or_a_failing_pass_costs_no_other_row():
    assert_only_the_mishaps_failed(sweep(GATES, mishaps()))


def test_a_dask_client_gives_the_same_table_and_stays_open(client, folder, table):
    assert_same(sweep([folder, folder / "missing.pb"], PIPELINES, client=client), table)
    assert client.submit(abs, -1).result() == 1


def test_the_command_takes_a_scheduler_address(client, folder, table, tmp_path):
    arguments = [str(folder), str(folder / "missing.pb"), *(f"--passes={p}" for p in PIPELINES)]
    arguments += ["--scheduler", client.scheduler.address, "-o", str(tmp_path / "t.parquet")]
    result = CliRunner().invoke(main, ["sweep", *arguments, "--report", str(tmp_path / "r.html")])
    assert result.exit_code == 0, result.output
    assert result.stdout.startswith("14 runs, 4 failed.")
    stored = pd.read_parquet(tmp_path / "t.parquet")  # pandas 2 reads text as another dtype.
    assert_same(stored.astype(dict.fromkeys(stored.select_dtypes("string"), TEXT)), table)
    assert {path.name for path in tmp_path.iterdir()} == {"t.parquet", "r.html"}


@pytest.mark.full
def test_the_corpus_gives_the_same_table_on_the_pool_and_on_dask(client):
    on_pool = sweep(corpus.path(""), "prune_unreachable,model_pruner", workers=2)
    assert len(on_pool) == len(corpus.path("manifest.tsv").read_text().splitlines()) - 1
    assert set(on_pool["status"]) == {"ok"}
    assert_same(sweep(corpus.path(""), "prune_unreachable,model_pruner", client=client), on_pool)


def test_a_relative_path_is_the_callers_and_a_changed_file_is_read_anew(
    client, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    for sample in (GATES, TOWERS):
        shutil.copy(sample, "m.pb")
        found = sweep("m.pb", gl.every_ablation(), client=client)
        assert set(found["model"]) == {"m.pb"}
        assert set(found["nodes_before"]) == {len(gl.load(sample).nodes)}


def test_a_journal_spares_only_the_rows_that_still_hold(client, tmp_path):
    model, journal, calls = tmp_path / "m.pb", tmp_path / "journal", tmp_path / "calls"

    def counted(model):
        with calls.open("a") as file:
            file.write("x")
        return gl.Edit(model)

    def calls_after_a_sweep():
        sweep(model, counted, journal=journal, client=client)
        return len(calls.read_text()) if calls.exists() else 0

    assert calls_after_a_sweep() == 0  # The model is missing, and that error is not kept.
    shutil.copy(GATES, model)
    assert calls_after_a_sweep() == calls_after_a_sweep() == 1
    journal.write_bytes(journal.read_bytes()[:-20])
    assert calls_after_a_sweep() == calls_after_a_sweep() == 2
    shutil.copy(TOWERS, model)
    assert calls_after_a_sweep() == 3


def test_a_dead_dask_worker_or_a_failing_pass_costs_no_other_row(client):
    assert_only_the_mishaps_failed(sweep(GATES, mishaps(), client=client))


def test_a_killed_command_resumes_where_it_stopped(tmp_path):
    shutil.copy(GATES, tmp_path / "a.pb")
    shutil.copy(TOWERS, tmp_path / "b.pb")
    (tmp_path / "waiting.py").write_text(WAITING_PASS)
    (tmp_path / "b.pb.hold").touch()  # So the sweep cannot end before it is killed.
    command = [sys.executable, "-m", "graphlab", "sweep", "a.pb", "b.pb", "--workers=1", "-ot.csv"]
    command += ["--plugin=waiting.py", "--passes=waits"]
    journal = tmp_path / "t.csv.journal"
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as first:
        try:
            while not (journal.exists() and journal.read_text().endswith("}}")):
                assert first.poll() is None
                time.sleep(0.1)
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    [kept] = json.loads(journal.read_text().splitlines()[-1]).values()

    (tmp_path / "b.pb.hold").unlink()
    subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    table = pd.read_csv(tmp_path / "t.csv")
    assert list(table["status"]) == ["ok", "ok"]
    assert table["seconds"][0] == pytest.approx(kept["seconds"], rel=1e-9)
    assert not journal.exists()


def test_another_file_is_never_taken_for_a_journal(tmp_path):
    (tmp_path / "thesis.txt").write_text("My work.")
    with pytest.raises(gl.FormatError, match="not the journal"):
        sweep(GATES, journal=tmp_path / "thesis.txt")
    assert (tmp_path / "thesis.txt").read_text() == "My work."


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr("graphlab.sweeping._CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(gl.UsageError, match=f"Cannot reach a Dask scheduler at {address}"):
            sweep(GATES, client=address)


def test_progress_counts_the_runs(client):
    shares = []
    sweep(GATES, PIPELINES, client=client, progress=shares.append)
    assert shares == [0.5, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paths": []}, "No path"),
        ({"paths": gl.datasets.gates()}, "takes paths"),
        ({"pipelines": []}, "at least one pipeline"),
        ({"pipelines": ["cleanup", "clenup"]}, "Did you mean"),
        ({"workers": 0}, "at least 1"),
        ({"client": 8786}, "takes a Dask client"),
    ],
)
def test_a_mistake_is_refused_before_any_work(options, message):
    with pytest.raises(gl.UsageError, match=message):
        sweep(**{"paths": GATES} | options)


def test_every_order_is_named_by_text_that_runs_it():
    orders = gl.every_order("prune_unreachable,model_pruner,cleanup")
    assert len(orders) == 6
    model = gl.datasets.gates()
    assert all(gl.run(model, order).pipeline == text for text, order in orders.items())
    assert len(gl.every_order("cleanup,cleanup,model_pruner")) == 3
    with pytest.raises(gl.LimitError):
        gl.every_order(["model_pruner"] * 8)


def test_every_ablation_switches_off_none_each_and_all():
    disabled = [variant.disable for variant in gl.every_ablation("model_pruner").values()]
    assert disabled[0] == ()
    assert disabled[1:-1] == [(guard,) for guard in disabled[-1]]
    assert "increases_edge_count" in disabled[-1]


def test_rows_carry_costs_and_on_request_times(tmp_path):
    paths = [
        gl.save(chain("onnx", 2, size=4, rows=None, feed=n), tmp_path / f"{n}.onnx") for n in "xz"
    ]
    options = {"shapes": {"x": (3, 4)}, "workers": 1, "progress": False, "journal": tmp_path / "j"}
    table = gl.sweep(paths, "prune_unreachable", **options)
    assert table["flops_after"].tolist() == [2 * 2 * 3 * 4 * 4, pd.NA]
    assert table["latency_after"].isna().all()
    timed = gl.sweep(paths[:1], "prune_unreachable", benchmark=True, **options)
    assert timed["latency_after"][0] > 0 and timed["speed"].notna().all()
    page = gl.report(timed, tmp_path / "r.html").read_text()
    assert "of 1 timed run" in page and "--shape x=3,4 --benchmark" in page
    older = table.loc[:, :"seconds"]
    assert "2 runs, and no failure" in gl.report(older, tmp_path / "r.html").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits memory.")
def test_a_worker_keeps_to_the_memory_limit(monkeypatch):
    def hoards(model):
        bytes(2 << 30)  # Its pages are never touched.
        return gl.Edit(model)

    monkeypatch.setenv("GRAPHLAB_MEMORY_GB", "0.1")
    rows = sweep(GATES, {"hoards": hoards, "fine": "model_pruner"}, workers=1)
    assert list(rows["status"]) == ["error", "ok"]
    assert "GRAPHLAB_MEMORY_GB" in rows["error"][0]
