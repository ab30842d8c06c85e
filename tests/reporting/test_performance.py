"""Costs, measured times and the schedule in reports. Verdicts are on made-up times."""

import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import graphlab as gl
from graphlab.backends.running import child
from graphlab.cli import main
from graphlab.costing import run
from graphlab.reporting.figures import PEAK
from graphlab.reporting.performance import estimated_gains
from graphlab.support.wording import duration
from tests import graphs
from tests.backends.onnx.models import parse
from tests.measuring.timed_models import steady_times

TWICE = """g (float[N, 4] x) => (float[N, 8] y) {
    a = MatMul(x, w) b = MatMul(x, w) y = Add(a, b)
}"""
SHAPES = {"x": (2, 4)}
PRODUCT, SUM = 2 * 2 * 4 * 8, 2 * 8


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    model = gl.load(parse(TWICE, w=np.ones((4, 8), np.float32)))
    path = gl.save(model, tmp_path_factory.mktemp("models") / "twice.onnx")
    return gl.run(gl.load(path), "prune_unreachable,common_subgraph_elimination")


@pytest.fixture
def run_of(tmp_path):
    def run_of(trace, **options):
        return gl.read_results(gl.report(trace, tmp_path / "r.json", **options))["runs"][0]

    return run_of


@pytest.fixture
def _no_child(monkeypatch):
    monkeypatch.setattr(child._Child, "take", lambda library: pytest.fail(f"Started {library}"))


@pytest.mark.parametrize("options", [{"shapes": SHAPES}, {"batch_size": 2}])
def test_without_times_the_headline_has_flops_and_memory(trace, run_of, options):
    run = run_of(trace, **options)
    assert [step["flops"] for step in run["steps"]] == [2 * PRODUCT + SUM] * 2 + [PRODUCT + SUM]
    assert run["headline"] == (
        "33% fewer nodes, 47% fewer FLOPs, 33% less estimated peak memory, outputs not checked"
    )
    assert "most in `MatMul` (89%)" in run["findings"][1]


def test_an_open_size_is_unknown_and_says_what_to_give(trace, run_of):
    run = run_of(trace)
    assert {(step["flops"], step["peak_bytes"]) for step in run["steps"]} == {(None, None)}
    assert run["headline"] == "33% fewer nodes, outputs not checked"
    assert "shapes={" in run["costs"]["notes"][0]


def test_a_partial_sum_says_so_and_is_not_compared(tmp_path):
    text = "g (float[4] x) => (float[4] y) { a = Neg(x) b = Neg(x) c = Add(a, b) y = own.Op(c) }"
    trace = gl.run(gl.load(parse(text)), "common_subgraph_elimination")
    summary = gl.report(trace, tmp_path / "r.md").read_text()
    assert "| FLOPs | 12 (75% known) | 8 (67% known) |" in summary
    assert "fewer FLOPs" not in summary
    assert ">67% known</small>" in gl.report(trace, tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("loads", "words"),
    [
        ([1], "the same speed"),
        ([0.5], "2.00 times as fast"),
        ([1.2], "slower (+20% time)"),
        ([0.5, 2], "no clear change in speed"),
    ],
)
def test_a_benchmark_leads_and_gives_its_sizes(trace, run_of, monkeypatch, loads, words):
    steady_times(monkeypatch, loads)
    run = run_of(trace, benchmark=gl.benchmark(trace, shapes=SHAPES, progress=False))
    assert run["headline"].lower() == f"{words}, 33% fewer nodes, outputs not checked"
    assert run["steps"][-1]["flops"] == PRODUCT + SUM


def test_a_profile_names_the_op_that_takes_most_time(trace, run_of):
    profile = gl.profile(trace.model)
    profile["seconds"] = profile["op"].map({"MatMul": 0.16, "Add": 0.84})
    assert run_of(trace, profile=profile)["findings"][0].endswith("(84%) and `MatMul` (16%).")
    with pytest.raises(gl.UsageError, match=r"gl.profile\(trace.model\)"):
        run_of(gl.run(trace[0].model, []), profile=profile)


def test_a_profile_lists_the_kernels_and_what_they_absorbed(run_of, tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y)
        { n = Sin(x) same = Identity(n) p = MatMul(same, w) y = Add(p, b) }"""
    trace = gl.run(gl.load(parse(text, w=np.ones((8, 8), "f"), b=np.ones(8, "f"))), [])
    table = gl.profile(trace.model)
    profile = run_of(trace, profile=table)["profile"]
    kernels = {row["ran_as"]: (row["kernels"], row["nodes_by_op"]) for row in profile["kernels"]}
    assert kernels == {"Sin": (1, {"Sin": 1}), "Gemm": (1, {"MatMul": 1, "Add": 1})}
    assert profile["folded"] == 1
    assert "<td>CPU</td>" in gl.report(trace, tmp_path / "r.html", profile=table).read_text()


@pytest.mark.parametrize("ending", [".html", ".md", ".json"])
def test_a_result_that_does_not_run_has_no_speed(trace, tmp_path, monkeypatch, ending):
    steady_times(monkeypatch, [1])
    table = gl.benchmark(trace, progress=False)
    table.loc[1, "seconds":"peak_bytes"], table.loc[1, "detail"] = pd.NA, "It crashed."
    text = gl.report(trace, tmp_path / f"r{ending}", benchmark=table).read_text()
    assert "Speed unknown" in text and "It crashed." in text


def test_the_benchmark_of_another_trace_is_refused(trace, run_of, monkeypatch):
    steady_times(monkeypatch, [1])
    for table in (gl.benchmark(trace.model, progress=False), trace.steps):
        with pytest.raises(gl.UsageError, match="for this trace"):
            run_of(trace, benchmark=table)


def test_the_command_and_the_code_time_it_again(trace, tmp_path, monkeypatch):
    steady_times(monkeypatch, [0.5])
    monkeypatch.chdir(tmp_path)
    table = gl.benchmark(trace, shapes=SHAPES, threads=2, progress=False)
    first = gl.read_results(gl.report(trace, "r.json", benchmark=table))
    exec(first["reproduce"]["code"].replace("reproduced.html", "code.json"), {})
    words = shlex.split(first["reproduce"]["command"].replace("reproduced.html", "command.json"))
    assert CliRunner().invoke(main, words[1:], catch_exceptions=False).exit_code == 0
    for name in ("code.json", "command.json"):
        [run] = gl.read_results(name)["runs"]
        assert run["benchmark"] == first["runs"][0]["benchmark"]
    assert set(run["profile"]["seconds_by_op"]) <= {"MatMul", "Add"} and run["profile"]["seconds"]


def test_several_devices_get_the_schedules_estimate(run_of, tmp_path):
    trace = gl.run(gl.datasets.towers(2), "clear_devices")
    shapes, machine = {"x": (64, 8)}, gl.Machine.of(trace[0].model)
    run = run_of(trace, shapes=shapes)
    ends = [gl.schedule(trace[at].model, machine, shapes=shapes).seconds for at in (0, -1)]
    assert [run["schedule"]["seconds_before"], run["schedule"]["seconds"]] == ends
    assert any("assumed machine estimates one run" in finding for finding in run["findings"])
    assert "<h2>Estimated schedule" in gl.report(trace, tmp_path / "r.html").read_text()
    assert run_of(gl.run(trace.model, []))["schedule"] is None


@pytest.mark.usefixtures("_no_child")
@pytest.mark.parametrize("name", ["frozen_dropout", "keras_classifier", "tflite_classifier"])
def test_no_runtime_starts_unasked(name, tmp_path):
    gl.report(gl.run(gl.datasets.load(name), "prune_unreachable"), tmp_path / "r.html")
    result = CliRunner().invoke(main, ["summary", str(gl.datasets.path(name))])
    assert result.exit_code == 0 and "FLOPs: " in result.output


def test_a_large_graph_is_counted_only_when_asked(run_of, monkeypatch):
    monkeypatch.setattr(run, "MOST_NODES", 1)
    trace = gl.run(gl.load(parse("g (float[4] x) => (float[4] y) { a = Neg(x) y = Abs(a) }")), [])
    assert run_of(trace, batch_size=2)["steps"][0]["flops"] is None
    assert run_of(trace, shapes={})["steps"][0]["flops"] == 8


def test_a_curve_that_lacks_the_peak_is_left_out(tmp_path):
    text = """g (float[4] x) => (float[4] y, float[4] z) {
        a = Neg(x) u = own.Op(a) b = Abs(a) c = Exp(a) y = Sum(a, b, c) z = own.Op(u)
    }"""
    for body, has_curve in ((text, False), (text.replace("own.Op", "Neg"), True)):
        page = gl.report(gl.run(gl.load(parse(body)), []), tmp_path / "r.html").read_text()
        assert "Peak activations" in page and ("<b>Live activations" in page) is has_curve


def test_absurd_sizes_are_unknown(run_of):
    tensor = f"float[{', '.join(['2000000000'] * 40)}]"
    trace = gl.run(gl.load(parse(f"g ({tensor} x) => ({tensor} y) {{ y = Neg(x) }}")), [])
    assert {run_of(trace)["steps"][0][key] for key in ("flops", "peak_bytes")} == {None}


def test_a_wrong_shape_is_refused(run_of):
    with pytest.raises(gl.UsageError, match="no input"):
        run_of(gl.run(graphs.model("x = Placeholder(); y = Neg(x)"), []), shapes={"z": ()})


def test_the_headline_names_an_output_that_did_not_run(run_of, monkeypatch):
    text = """g (float[N] x) => (float[N] copy, float[N] network) {
        i = Identity(x) copy = Neg(i) network = Neg(i) }"""
    trace = gl.run(gl.load(parse(text)), "model_pruner")
    steady_times(monkeypatch, [1])
    times = gl.benchmark(trace, progress=False)
    assert "did not run" not in run_of(trace, benchmark=times)["headline"]
    times.attrs["left_out"] = ["network"]
    headline = run_of(trace, benchmark=times)["headline"]
    assert "in the part that ran" in headline
    assert headline.endswith("`network` did not run")


def test_each_pipelines_time_is_shown_with_its_own_baseline(trace, tmp_path, monkeypatch):
    steady_times(monkeypatch, [0.5])
    times = gl.benchmark(trace, progress=False)
    page = gl.report([trace, trace[:2]], tmp_path / "r.html", benchmark=[times, None]).read_text()
    assert f"\N{MINUS SIGN}50%, from {duration(times['seconds'].iloc[0])}" in page


def test_a_slight_change_is_a_share_in_the_table_and_no_news_in_the_headline():
    steps = [
        {"flops": None, "peak_bytes": size, "peak_share": 1}
        for size in (46 * 10**8 + 576, 46 * 10**8)
    ]
    assert (PEAK.share(*steps), list(estimated_gains({"steps": steps}))) == ("≈ 0%", [])
