"""The command and the Python are taken from the page and run, and must give its figures."""

import html
import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pandas as pd
import pytest
from click.testing import CliRunner

import graphlab as gl
from graphlab.cli import main
from tests import graphs
from tests.backends.onnx.models import parse
from tests.measuring.timed_models import steady_times


def block(page, kind):
    [text] = re.findall(rf'<pre class="{kind}">(.*?)</pre>', page.read_text(), re.DOTALL)
    return html.unescape(text)


def figures(page):
    """The page's opening table, and its tables of ops and reasons where it has them."""
    found = re.findall(
        r'<section id="(?:summary|ops|reasons|pipelines)">.*?</table>', page.read_text(), re.S
    )
    tables = [text[text.rindex("<table") :] for text in found]
    assert tables
    return tables


def assert_both_reproduce(subject, folder, monkeypatch, **options):
    page = gl.report(subject, folder / "first.html", **options)
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir(folder / "elsewhere")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    subprocess.run(["sh", "-c", block(page, "command")], check=True, capture_output=True)
    assert figures(Path("reproduced.html")) == figures(page)
    Path("reproduced.html").unlink()
    exec(block(page, "python"), {})
    assert figures(Path("reproduced.html")) == figures(page)
    assert [path.name for path in Path().iterdir()] == ["reproduced.html"]


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Each of its options changes the figures, and a shell would act on its names."""
    graph = graphs.graph_def(
        """x = Placeholder(); a = Abs(x); s = StopGradient(a); n = Neg(s); i = Identity(n, ^s)
        y = Neg(i); z = Neg(y)"""
    )
    graph.node[-2].name = graph.node[-1].input[0] = 'y $(touch a) "`touch b`"; it\'s'
    monkeypatch.chdir(tmp_path)
    Path("-my model.pb").write_bytes(graph.SerializeToString())
    fetch = graph.node[-2].name
    return gl.load("-my model.pb", fetch=fetch, feed="a", non_differentiable_rewrites=False)


def test_a_comparison(model, tmp_path, monkeypatch):
    pipelines = ["cleanup", "model_pruner(disable=['driven_by_control'])", ""]
    traces = [gl.run(model, pipeline) for pipeline in pipelines]
    assert_both_reproduce(traces, tmp_path, monkeypatch, batch_size=8)


def test_a_verified_run(tmp_path, monkeypatch):
    trace = gl.run(gl.load(gl.datasets.path("onnx_branches")), "model_pruner")
    assert_both_reproduce(trace, tmp_path, monkeypatch, verification=gl.verify(trace))
    assert "outputs equal" in Path("reproduced.html").read_text()


PLUGIN = """import graphlab as gl
@gl.rule(gl.ops.Relu)
def no_relu(op, match):
    "It is wrong."
    return op.x
"""


def test_a_plugin_a_fixed_input_and_a_tolerance_are_repeated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[N] x, float s) => (float[N] y) { a = Relu(x) y = Mul(a, s) }"
    onnx.save(parse(text), "m.onnx")
    Path("mine.py").write_text(PLUGIN)
    line = "report m.onnx --plugin mine.py --passes no_relu --passes cleanup --set s=2 "
    line += "--tolerance 0 --benchmark -o first.json"
    steady_times(monkeypatch, [1])
    CliRunner().invoke(main, line.split(), catch_exceptions=False)
    first = gl.read_results("first.json")
    exec(first["reproduce"]["code"].replace(".html", ".json"), {})
    [command] = first["reproduce"]["command"].splitlines()
    assert "--tolerance 0" in command
    assert "tolerance=0" in first["reproduce"]["code"]
    assert gl.read_results("reproduced.json")["comparison"] == first["comparison"]
    assert first["comparison"][0].startswith("Pipeline 2 is the best")
    assert not [sentence for sentence in first["comparison"] if "1 leaves" in sentence]


def test_a_sweep(tmp_path, monkeypatch):
    path = gl.datasets.path("control_gates")
    monkeypatch.chdir(path.parent)
    table = gl.sweep(path.name, "model_pruner(disable=['drives_control'])")
    assert_both_reproduce(table, tmp_path, monkeypatch)
    twice = pd.concat([table, table.assign(model="other")])
    assert "does not say what made it" in gl.report(twice, tmp_path / "twice.html").read_text()


def test_runs_with_other_roots_take_a_command_each(model, tmp_path):
    traces = [gl.run(model), gl.run(model.with_roots(fetch="z"))]
    results = gl.read_results(gl.report(traces, tmp_path / "r.json"))
    first, second = results["reproduce"]["command"].splitlines()
    assert ("--fetch z" in first, "--fetch z" in second) == (False, True)
    assert results["reproduce"]["code"].count("gl.load(") == 2
    assert "different roots" in results["comparison"][-1]


def test_a_page_says_why_there_is_no_command(tmp_path):
    page = gl.report(gl.run(gl.datasets.gates()), tmp_path / "r.html").read_text()
    assert "No command can repeat this work" in page
    assert "The model came from memory" in page
    assert 'class="command"' not in page
