import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import graphlab as gl
from graphlab.cli import main
from graphlab.pipeline.catalog import built_in_passes
from tests import hostile
from tests.graphs import graph_def

GATES, TOWERS, DROPOUT, ONNX, KERAS = map(
    gl.datasets.path,
    ["control_gates", "two_towers", "frozen_dropout", "onnx_branches", "keras_classifier"],
)
COMMAND = [sys.executable, "-m", "graphlab"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def graphlab(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout if status < 2 else result.output


def ops(path):
    nodes = gl.load(path).nodes
    return nodes[nodes["kind"] == "op"].set_index("name")["op"]


class DropActivations(gl.Pass):
    """A wrong pass, for verification to catch."""

    def propose(self, model):
        edit = gl.Edit(model)
        edit.bypass(model.nodes.index[model.nodes["op"] == "Tanh"], "wrong")
        return edit


def test_summary_gives_the_same_counts_as_text_and_json():
    found = json.loads(graphlab("summary", TOWERS, "--json"))
    assert found["nodes"] == len(ops(TOWERS)) == sum(row["nodes"] for row in found["ops"])
    assert f"nodes: {found['nodes']}\n" in graphlab("summary", TOWERS)


def test_optimize_saves_what_python_would():
    passes = "prune_unreachable,model_pruner(disable=[feeds_merge])"
    text = graphlab("optimize", DROPOUT, "-o", "a.pb", "--fetch=probabilities", "--passes", passes)
    gl.save(gl.run(gl.load(DROPOUT, fetch="probabilities"), passes).model, "b.pb")
    assert Path("a.pb").read_bytes() == Path("b.pb").read_bytes()
    assert "(unsafe)" in text
    assert text.endswith("Wrote a.pb\n")


def test_optimize_chains_repeated_passes_and_crops_at_feeds():
    Path("m.pb").write_bytes(
        graph_def("x = Placeholder(); a = Neg(x); i = Identity(a); y = Abs(i)").SerializeToString()
    )
    passes = ["--passes", "remove_unused_ops", "--passes", "", "--passes", "model_pruner"]
    graphlab("optimize", "m.pb", "-o", "m.pb", "--feed", "a", *passes)
    assert ops("m.pb").to_dict() == {"a": "Placeholder", "y": "Abs"}


def test_set_fixes_a_placeholder_and_the_printed_pipeline_repeats_the_run():
    common = ["optimize", DROPOUT, "--fetch", "probabilities", "--json"]
    printed = graphlab(*common, "-o", "a.pb", "--set", "training=false", "--passes", "inference")
    [run] = json.loads(printed)["runs"]
    assert run["pipeline"] == "set_constants(values={'training': False}),inference"
    assert not {"Switch", "RandomUniform"} & set(ops("a.pb"))
    assert run["steps"][-1]["nodes"] == len(ops("a.pb"))
    graphlab(*common, "-o", "b.pb", "--passes", run["pipeline"])
    assert Path("a.pb").read_bytes() == Path("b.pb").read_bytes()


def test_a_signature_and_tags_choose_the_roots():
    choice = ["--tags", "serve", "--signature", "serving_default"]
    outputs = json.loads(graphlab("summary", KERAS, "--json", *choice))["outputs"]
    assert len(outputs) == 1 < len(json.loads(graphlab("summary", KERAS, "--json"))["outputs"])


def test_verify_passes_a_sound_pipeline():
    text = graphlab("optimize", ONNX, "-o", "out.onnx", "--verify", "--passes", "model_pruner")
    assert "Outputs were equal after the step" in text
    assert Path("out.onnx").is_file()


def test_a_difference_is_status_1_and_leaves_the_earlier_output():
    Path("out.onnx").write_text("earlier")
    wrong = ["--verify", "--passes", "drop_activations"]
    text = graphlab("optimize", ONNX, "-o", "out.onnx", *wrong, status=1)
    assert "Outputs differ after step 1 (`drop_activations`)" in text
    assert text.endswith("Nothing was written.\n")
    assert Path("out.onnx").read_text() == "earlier"


def test_report_compares_pipelines_and_is_written_despite_a_difference():
    passes = ["--passes", "prune_unreachable", "--passes", "drop_activations"]
    printed = graphlab("report", ONNX, "-o", "r.json", "--verify", "--json", *passes, status=1)
    assert json.loads(printed) == gl.read_results("r.json")
    verdicts = [run["verification"][0]["verdict"] for run in json.loads(printed)["runs"]]
    assert verdicts == ["equal", "different"]


def test_report_expands_a_tilde_and_makes_the_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    graphlab("report", GATES, "--output=~/new/r.html", "--passes", "model_pruner")
    assert "Findings</h2>" in (tmp_path / "home/new/r.html").read_text()


def test_a_file_name_may_start_with_a_tilde():
    shutil.copy(GATES, "~draft.pb")
    graphlab("optimize", "~draft.pb", "-o", "~result.pb", "--passes", "")
    assert ops("./~result.pb").equals(ops(GATES))


def test_diff_prints_the_first_changes_and_writes_them_all():
    graphlab("optimize", DROPOUT, "-o", "small.pb", "--fetch", "probabilities")
    text = graphlab("diff", DROPOUT, "small.pb", "-o", "changes.csv")
    changes = pd.read_csv("changes.csv")
    gone = set(ops(DROPOUT).index) - set(ops("small.pb").index)
    assert set(changes["name"][changes["change"] == "removed"]) == gone
    assert text.startswith(f"{len(gone)} removed")
    assert text.endswith(f"and {len(changes) - 40} more. -o writes them all.\n")
    assert len(json.loads(graphlab("diff", DROPOUT, "small.pb", "--json"))) == len(changes)
    assert graphlab("diff", GATES, GATES) == "No differences.\n"


def test_passes_describes_every_pass_preset_and_guard():
    listed, reference = graphlab("passes"), graphlab("passes", "--markdown")
    for name, pass_type in built_in_passes().items():
        assert f"\n  {name} " in listed
        section = graphlab("passes", name)
        assert section.strip() in reference
        assert all(guard.sentence in section for guard in pass_type.guards)
    assert graphlab("passes", "cleanup").strip() in listed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("summary missing.pb", "There is no file or folder missing.pb"),
        ("summary empty.pb", "is empty"),
        ("summary cut.pb", "cut short or damaged"),
        ("summary folder", "folder"),
        (f"summary {'n' * 300}", "too long"),
        ("summary m.pb --fetch yy", "yy"),
        ("summary m.pb --bogus", "No such option"),
        ("optimize m.pb", "Missing option"),
        ("optimize missing.pb -o out.pb --passes model_prunr", "Did you mean 'model_pruner'"),
        ("optimize m.pb -o out.pb --passes model_pruner(disable=[no])", "has no guard 'no'"),
        ("optimize m.pb -o out.pb --passes __import__('os').mkdir('out')", "names no pass"),
        ("optimize m.pb -o out.pb --set x", "NAME=VALUE"),
        ("optimize m.pb -o out.pb --set x=words", "cannot hold"),
        ("optimize m.pb -o out.pb --set nobody=1", "nobody"),
        ("optimize m.pb -o out.onnx", "does not convert"),
        ("optimize m.pb -o m.pb/out.pb", "Cannot write"),
        ("report m.pb -o out.pdf", "end its name in .html"),
        ("report m.pb -o out.html --batch-size 0", "--batch-size"),
        ("diff m.pb cut.pb", "cut.pb"),
        ("diff m.pb m.pb -o out.xlsx", "end its name in .csv"),
        ("sweep folder", "nothing that is named like a model"),
        ("sweep m.pb --workers 0", "--workers"),
        ("sweep m.pb -o out.txt", "end its name in .csv"),
        ("sweep m.pb --report out.md", "end its name in .html"),
        ("sweep m.pb --ablate cleanup", "one pass that has guards"),
        ("sweep m.pb -o out.csv --passes clenup", "Did you mean 'cleanup'"),
        ("passes pruner", "Did you mean 'model_pruner'"),
    ],
    ids=lambda value: value[:60],
)
def test_bad_input_is_status_2_with_a_message(arguments, message):
    shutil.copy(GATES, "m.pb")
    Path("cut.pb").write_bytes(GATES.read_bytes()[:501])
    Path("empty.pb").touch()
    Path("folder").mkdir()
    text = graphlab(*arguments.split(), status=2)
    assert message in text
    assert "Traceback" not in text
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt, 130), (MemoryError, 2), (ZeroDivisionError, 70)]
)
def test_no_other_failure_looks_like_a_difference(monkeypatch, error, status):
    def load(*_, **__):
        raise error

    monkeypatch.setattr(gl, "load", load)
    assert ("Traceback" in graphlab("summary", GATES, status=status)) is (status == 70)


def test_a_closed_pipe_is_quiet_and_not_status_1():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "passes"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_without_unicode_gets_escapes():
    arguments = ["optimize", str(GATES), "-o", "out.pb"]
    result = CliRunner(charset="latin-1").invoke(main, arguments)
    assert result.exit_code == 0
    assert r"70 \u2192" in result.stdout


def test_hostile_names_reach_the_terminal_as_text():
    path = hostile.write(Path("\x1b[31mred.pb"))
    fetches = [f"--fetch={name}_out" for name in hostile.NAMES]
    printed = [
        graphlab("summary", path, *fetches),
        graphlab("optimize", path, "-o", "out.pb", *fetches),
        graphlab("diff", path, "out.pb"),
        graphlab("summary", path, "--fetch", hostile.NAMES[6] + "?", status=2),
    ]
    for text in printed:
        assert r"\x1b" in text
        assert not re.search(r"[\x00-\x09\x0b-\x1f\u202e]|^# forged", text, re.MULTILINE)
    changes = json.loads(graphlab("diff", path, "out.pb", "--json"))
    assert {f"{name}_unused" for name in hostile.NAMES} <= {row["name"] for row in changes}


@pytest.mark.filterwarnings("error")
def test_optimize_says_what_the_saved_file_still_needs():
    result = CliRunner().invoke(main, ["optimize", str(KERAS), "-o", "a.pb", "--json"])
    assert result.stderr.startswith("a.pb does not run as it is.")
    assert json.loads(result.stdout)["runs"]
