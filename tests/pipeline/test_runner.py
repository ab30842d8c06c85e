import subprocess
import sys
from dataclasses import dataclass

import pytest

import graphlab as gl
from tests import graphs
from tests.graphs import lines

SMALL = "x = Placeholder(); s = Snapshot(x); i = Identity(s); y = Neg(i); spare = Abs(x)"


@pytest.fixture
def model():
    return graphs.model(SMALL, fetch="y")


@dataclass(frozen=True)
class BypassOp(gl.Pass):
    op: str = "Snapshot"

    def propose(self, model):
        return gl.Edit(model).bypass(model.nodes["op"] == self.op, gl.Reason("copy", "It copies."))


def test_the_tables_of_a_trace(model):
    trace = gl.run(model, ["prune_unreachable", gl.passes.ModelPruner, "model_pruner"])
    steps = trace.steps
    assert steps["status"].tolist() == ["input", "changed", "changed", "unchanged"]
    assert steps["nodes"].tolist() == [5, 4, 3, 3]
    assert steps["seconds"].isna().tolist() == [True, False, False, False]
    assert trace.why("i")[["step", "action", "target"]].to_numpy().tolist() == [
        [1, "kept", ""],
        [2, "bypassed", "s"],
    ]
    assert trace[0].model is model
    assert trace.model.nodes["name"].to_dict() == {0: "x", 1: "s", 3: "y"}


def test_changing_a_table_does_not_change_the_model(model):
    nodes = model.nodes
    nodes.loc[0, "op"] = "Other"
    assert model.nodes.loc[0, "op"] == "Placeholder"


def test_a_users_pass_gets_the_same_trace(model):
    trace = gl.run(model, BypassOp())
    assert lines(trace.model)["i"] == "Identity(x)"
    assert trace.why("s")["explanation"].tolist() == ["It copies."]
    assert lines(gl.run(model, gl.run(model, BypassOp("Identity")).pipeline).model)["y"] == "Neg(s)"


def test_a_function_is_a_pass_too(model):
    def use_abs(model):
        return gl.Edit(model).rewrite("y", "experiment", op="Abs", attributes={"_note": "hi"})

    trace = gl.run(model, use_abs)
    assert (trace[1].name, lines(trace.model)["y"]) == ("use_abs", "Abs(i)")
    assert trace.model.attributes("y") == {"T": "float32", "_note": "hi"}


@pytest.mark.parametrize(
    ("propose", "message"),
    [
        (lambda model: 1 / 0, "lambda, failed: ZeroDivisionError"),
        (lambda model: None, "must return an Edit"),
        (lambda model: gl.Edit(model).remove(["s"], "r"), "removes 's', which 'i' still reads"),
        (lambda model: gl.Edit(model).bypass(["y"], "r"), "removes the root 'y'"),
        (lambda model: gl.Edit(model).bypass(["x"], "r"), "no input to stand in"),
        (lambda model: gl.Edit(model).merge(["s"], ["y"], "r"), "makes a cycle"),
        (lambda model: gl.Edit(model).remove([99], "r"), "not in the index"),
    ],
)
def test_a_failing_pass_is_an_error_that_names_it(model, propose, message):
    with pytest.raises(gl.PassError, match=message) as failure:
        gl.run(model, propose)
    assert "Step 1, lambda" in str(failure.value)


def test_a_misspelt_pass_is_refused_before_anything_runs(model):
    steps = []
    with pytest.raises(gl.UsageError, match="Did you mean 'model_pruner'"):
        gl.run(model, ["cleanup", "model_prunner"], on_step=steps.append)
    assert steps == []


def test_branching_and_replaying(model):
    trace = gl.run(model)
    assert trace.pipeline == "cleanup"
    branch = gl.run(trace[:3], "debug_stripper")
    assert branch.pipeline == "prune_unreachable,remove_unused_ops,debug_stripper"
    assert gl.run(model, branch.pipeline).decisions.equals(branch.decisions)
    with pytest.raises(gl.UsageError, match="no step 99"):
        trace[99]


def test_a_long_trace_prints_only_the_steps_that_changed_something():
    model = graphs.model("x = Placeholder(); i = Identity(x); y = Neg(i)")
    short, long = (gl.run(model, ["model_pruner"] * count) for count in (2, 12))
    for show in (repr, gl.Trace._repr_html_):
        assert "unchanged" in show(short)
        assert "unchanged" not in show(long)
        assert "11 steps that changed nothing" in show(long)
    assert [line.split()[0] for line in repr(long).splitlines()[2:-1]] == ["0", "1"]


def test_model_text_stays_text_when_printed():
    trace = gl.run(
        graphs.model(
            "<script>alert</script> = Placeholder(); y\x1b[2J = Neg(<script>alert</script>)"
        )
    )
    for shown in (trace, trace[1], trace.model, gl.analysis.summary(trace.model)):
        assert "<script>" not in shown._repr_html_()
        assert "\x1b" not in repr(shown)


def test_importing_and_optimizing_load_no_heavy_library():
    script = (
        "import sys, graphlab as gl; gl.run(gl.datasets.load('two_towers')).steps;"
        "heavy = {'tensorflow', 'plotly', 'ipywidgets', 'onnx', 'ai_edge_litert', 'dask'};"
        "print(heavy & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("sample", "pipeline"),
    [
        ("onnx_branches", "dependency_optimizer,grappler"),
        ("tflite_classifier", "dependency_optimizer,grappler,onnx_runtime"),
        ("control_gates", "onnx_runtime"),
    ],
)
def test_a_pass_for_another_format_says_why_and_is_no_warning(sample, pipeline):
    trace = gl.run(gl.datasets.load(sample), pipeline)
    assert all(step.status == "skipped" and step.notes for step in list(trace)[1:])
    assert trace.warnings == []


def test_any_other_skip_is_a_warning():
    trace = gl.run(gl.datasets.load("two_towers"), "freeze_variables(strict=False)")
    assert trace[1].status == "skipped"
    assert "The variables were not frozen" in trace.warnings[0]
