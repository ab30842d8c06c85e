"""`graphlab check`, and `--inputs` wherever it is taken."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from graphlab.cli import main
from tests import graphs
from tests.backends.onnx.models import parse
from tests.cli.test_commands import ops
from tests.measuring.timed_models import steady_times

BODIES = {
    "base": "y = Abs(x)",
    "longer": "n = Neg(x) y = Abs(n)",
    "wrong": "y = Relu(x)",
    "random": "y = RandomNormalLike(x)",
    "empty": "s = Constant<value = int64[1] {0}>() y = Slice(x, s, s)",
    "unknown": "y = custom.Mystery(x)",
    "picky": "s = Constant<value = int64[1] {7}>() y = Reshape(x, s)",
}


@pytest.fixture(autouse=True)
def _models(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, body in BODIES.items():
        onnx.save(parse(f"g (float[N] x) => (float[N] y) {{ {body} }}"), f"{name}.onnx")


def graphlab(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("base.onnx longer.onnx", 0, "| Nodes | 1 | 2 | +100.00% |"),
        ("base.onnx longer.onnx --max-growth 100", 0, "outputs are equal"),
        ("base.onnx longer.onnx --max-growth 99%", 1, "Nodes grew past the limit of 99%"),
        ("longer.onnx base.onnx --max-growth 0", 0, "-50.00%"),
        ("base.onnx wrong.onnx", 1, "'y' differs"),
        ("random.onnx random.onnx", 0, "outputs are equal"),
        ("empty.onnx empty.onnx", 3, "inconclusive"),
        ("unknown.onnx unknown.onnx", 3, "not run"),
        ("unknown.onnx longer.onnx --max-growth 0", 1, "grew past"),
        ("picky.onnx picky.onnx", 3, "'N' (axis 0 of 'x') with --shape, or values with --inputs"),
        ("picky.onnx picky.onnx --shape N=7", 0, "outputs are equal"),
        ("base.onnx missing.onnx", 2, "missing.onnx"),
        ("base.onnx base.onnx --max-growth nan", 2, "not a percentage"),
        ("base.onnx base.onnx --tolerance 2", 2, "--tolerance takes"),
        ("base.onnx base.onnx -o out.html", 2, "end its name in .md"),
    ],
)
def test_statuses(arguments, status, words):
    assert words in graphlab(f"check {arguments}", status)


def test_weights_have_a_limit_too():
    text = "g (float[N] x) => (float[N] y) { s = ReduceSum(w) y = Add(x, s) }"
    for name, count in (("small", 100), ("large", 120)):
        onnx.save(parse(text, w=np.zeros(count, np.float32)), f"{name}.onnx")
    found = json.loads(graphlab("check small.onnx large.onnx --max-growth 10 --json -o s.md", 1))
    assert found["verdict"] == "equal"
    assert found["weight_bytes"] == {"base": 400, "new": 480, "past_limit": True}
    assert "Weights grew past the limit of 10%" in Path("s.md").read_text()


def test_the_inputs_decide():
    np.savez("positive.npz", x=[1.0, 2.0])
    np.savez_compressed("negative.npz", x=[-1.0])
    np.savez("seven.npz", x=np.arange(7))
    graphlab("check base.onnx wrong.onnx --inputs positive.npz")
    graphlab("check base.onnx wrong.onnx --inputs positive.npz --inputs negative.npz", 1)
    assert "not run" in graphlab("optimize picky.onnx -o out.onnx --verify", 3)
    assert Path("out.onnx").exists()
    for command in ("optimize picky.onnx -o out.onnx", "report picky.onnx -o out.md"):
        assert "Outputs were equal" in graphlab(f"{command} --inputs seven.npz")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"X": [1.0]}, "--inputs names 'X', which is not a feed. Did you mean 'x'"),
        ({"x": [[1.0]]}, "'x' is float32[?], but its value has the shape [1, 1]"),
        ({"x": ["one"]}, "'x' is float32[?], which cannot hold"),
        ({"x": np.array([{}], object)}, "the input 'x' in in.npz: it holds Python objects"),
        ({}, "holds no arrays"),
    ],
)
@pytest.mark.parametrize("command", ["check base.onnx base.onnx", "optimize base.onnx -o out.onnx"])
def test_a_bad_input_is_named(command, arrays, words):
    np.savez("in.npz", **arrays)
    assert words in graphlab(f"{command} --inputs in.npz", 2)
    assert not Path("out.onnx").exists()


def test_a_damaged_inputs_file_is_refused():
    np.savez("in.npz", x=np.ones(1000))
    whole = Path("in.npz").read_bytes()
    for data, words in ((whole[:500], "not an .npz"), (whole[:900] + b"?" + whole[901:], "'x'")):
        Path("in.npz").write_bytes(data)
        assert words in graphlab("check base.onnx base.onnx --inputs in.npz", 2)
    assert "Cannot read gone.npz" in graphlab("check base.onnx base.onnx --inputs gone.npz", 2)


def test_keep_gradients():
    text = "x = Placeholder(); s = StopGradient(x); y = Neg(s)"
    Path("m.pb").write_bytes(graphs.graph_def(text).SerializeToString())
    for flags, is_kept in (("", False), ("--keep-gradients", True)):
        graphlab(f"optimize m.pb -o out.pb {flags}")
        assert ("s" in ops("out.pb")) is is_kept


@pytest.mark.parametrize(
    ("loads", "flags", "status", "words"),
    [
        ([1.2], "--max-slowdown 10", 1, "slowed down past the limit of 10%"),
        ([1.2], "--max-slowdown 25", 0, "| Measured time | 1 ms | 1.2 ms | +20% |"),
        ([1.2], "--benchmark", 0, "slower (+20% time)"),
        ([1.01], "--max-slowdown 0", 0, "the same speed"),
        ([0.5], "--max-slowdown 0", 0, "faster"),
        ([0.7, 3], "--max-slowdown 10", 3, "The times vary"),
    ],
)
def test_a_slowdown_fails_only_where_the_times_show_it(monkeypatch, loads, flags, status, words):
    steady_times(monkeypatch, loads)
    assert words in graphlab(f"check base.onnx longer.onnx {flags}", status)


def test_real_times_and_flops_are_in_the_json():
    found = json.loads(graphlab("check base.onnx longer.onnx --benchmark --shape x=6 --json"))
    assert [found["costs"][side]["flops"] for side in ("base", "new")] == [6, 12]
    assert found["benchmark"]["new"]["seconds"] > 0
    assert "not timed" in graphlab("check unknown.onnx unknown.onnx --max-slowdown 5", 3)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 0, "as in --shape "),
        ("--shape x=?", 0, "FLOPs: unknown"),
        ("--shape x=1500", 0, "FLOPs: 3.0 k\n"),
        ("--shape x=2,3", 2, "--shape gives it 2 sizes"),
        ("--shape z=2", 2, "--shape names 'z'"),
        ("--shape x=-1", 2, "not a name and sizes"),
        ("--shape 8", 2, "not a name and sizes"),
    ],
)
def test_a_summary_counts_with_the_shapes_that_it_is_given(flags, status, words):
    assert words in graphlab(f"summary longer.onnx {flags}", status)


@pytest.mark.parametrize("mistake", ["absent.onnx", "wrong.onnx --max-growth x", "wrong.onnx --no"])
def test_a_check_that_fails_leaves_no_earlier_verdict_and_spares_other_files(mistake):
    graphlab("check base.onnx longer.onnx -o summary.md")
    assert "are equal" in Path("summary.md").read_text()
    Path("mine.md").write_text("mine")
    for name in ("summary.md", "mine.md"):
        graphlab(f"check base.onnx {mistake} -o {name}", 2)
    assert "equal" not in Path("summary.md").read_text()
    assert Path("mine.md").read_text() == "mine"


def test_an_error_names_the_flag_of_an_option():
    assert "Leave out --saver." in graphlab("check base.onnx longer.onnx --saver save", 2)
