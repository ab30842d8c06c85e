"""`--plugin`. Each command has a process of its own, since a plugin's passes stay defined."""

import json
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.test_commands import COMMAND, graphlab, ops
from tests.graphs import graph_def

RULE = '''
import graphlab as gl

@gl.rule("Abs")
def abs_of_square(op, match):
    """A square is never negative."""
    return op.inputs[0]
'''
PASS = """
import graphlab as gl

GONE = "Identity"

class SkipCopies(gl.Pass):
    def propose(self, model):
        edit = gl.Edit(model)
        edit.bypass(model.nodes.index[model.nodes["op"] == GONE], "copy")
        return edit
"""
PLUGINS = ["--plugin", "rule.py", "--plugin", "pass.py"]
JOB = ["m.pb", "--passes", "abs_of_square,skip_copies", *PLUGINS]


@pytest.fixture(autouse=True)
def _files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    graph = graph_def("x = Placeholder(); s = Square(x); a = Abs(s); i = Identity(a); y = Neg(i)")
    Path("m.pb").write_bytes(graph.SerializeToString())
    Path("rule.py").write_text(RULE)
    Path("pass.py").write_text(PASS)


def run(*arguments):
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_optimize_runs_a_rule_and_a_pass_and_its_results_name_their_files():
    found = json.loads(run("optimize", *JOB, "-o", "out.pb", "--json"))
    assert ops("out.pb").tolist() == ["Placeholder", "Square", "Neg"]
    named = [word for file in PLUGINS[1::2] for word in ("--plugin", str(Path(file).absolute()))]
    assert shlex.join(named) in found["reproduce"]["command"]


def test_the_workers_of_a_sweep_get_the_passes():
    run("sweep", *JOB, "--workers", "1", "-o", "sweep.parquet")
    table = pd.read_parquet("sweep.parquet")
    assert table[["status", "nodes_after"]].to_numpy().tolist() == [["ok", 3]]
    assert f"--plugin {Path('rule.py').absolute()}" in table.attrs["graphlab"]["command"]


@pytest.mark.full
def test_passes_lists_them():
    own = run("passes", *PLUGINS).split("Your passes:")[1]
    assert "A square is never negative." in own
    assert "skip_copies" in own


@pytest.mark.parametrize(
    ("text", "words"),
    [(None, "FileNotFoundError"), ("def (", "SyntaxError"), ("x = 1", "defines no pass")],
)
def test_a_bad_plugin_is_bad_input(text, words):
    if text is not None:
        Path("bad.py").write_text(text)
    assert words in graphlab("passes", "--plugin", "bad.py", status=2)
