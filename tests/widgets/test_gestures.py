"""Gestures through the views' own controls: none loses work, and each says what is so."""

import re
from pathlib import Path

import pandas as pd
import pytest

import graphlab as gl
from graphlab.support.notes import code_of
from graphlab.widgets import session
from graphlab.widgets.timeline import branch_labels
from tests import corpus, graphs
from tests.widgets.gestures import inside, opened, press, save, words

TEXT = "x = Placeholder(); a = Neg(x); b = Neg(a); i = Identity(x); y = Neg(i)"


@pytest.fixture
def ex(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return gl.explore(graphs.model(TEXT, fetch="y"))


def timeline(ex):
    return ex.children[0]


def clicks(markup, kind):
    return re.findall(f'data-click="{kind}:([^"]*?)(?::0)?"', markup.html)


def test_a_model_opens_on_its_graph_and_no_other_view_is_built(ex):
    assert list(ex._views) == [ex.tab] == ["Graph"]
    empty = gl.explore()
    empty._views["Model"].handle_click("sample:two_towers")
    assert empty.tab == "Graph"


def test_opening_a_model_sets_the_work_aside(ex):
    ex.apply("model_pruner")
    ex.set_roots("a")
    work = ex.branches
    ex.load("two_towers")
    ex.load("frozen_dropout")  # Nothing was done to two_towers, so it is not kept.
    ex.apply("cleanup")
    picker = opened(ex, "Model")
    [opening] = clicks(picker._earlier, "reopen")
    picker.handle_click(f"reopen:{opening}")
    picker.handle_click("root:fetch:y")  # It was made before the other model opened.
    assert ex.status.text.code == "model_closed"
    assert (ex.branches, ex.branch) == (work, 1)
    ex.reopen()
    assert (ex.model.name, ex.trace.pipeline) == ("frozen_dropout", "cleanup")
    picker = opened(ex, "Model")
    picker.handle_click(f"discard:{clicks(picker._earlier, 'discard')[0]}")
    with pytest.raises(gl.GraphlabError, match="no earlier work"):
        ex.reopen()


def test_another_model_starts_with_fresh_options_and_filters(ex):
    form = timeline(ex)._form
    form.choice.value, form.toggle.value = "model_pruner", True
    next(w for w in inside(form) if getattr(w, "description", "") == "feeds_merge").value = False
    form.toggle.value = False
    assert form.toggle.description == "Options (set)"
    opened(ex, "Tables")._menu.table.filter(op="Neg")

    ex.load("two_towers")
    timeline(ex)._form.choice.value = "model_pruner"
    assert timeline(ex)._form.pipeline().safe
    assert timeline(ex)._form.toggle.description == "Options"
    assert len(opened(ex, "Tables")._menu.table.rows) == len(ex.model.nodes)


def test_verdicts_list_changes_and_trouble_but_not_every_idle_step(ex, monkeypatch):
    table = pd.DataFrame(
        {
            "step": [1, 2, 3, 4],
            "verdict": ["equal", "not_run", "not_run", "not_run"],
            "detail": ["Unchanged.", *["No runtime."] * 3],
        }
    )
    monkeypatch.setattr(session, "verify", lambda *_, **__: table.assign(**{"pass": "p"}))
    ex.apply("debug_stripper,debug_stripper,debug_stripper,model_pruner")
    ex.verify()
    verdicts = opened(ex, "Verify")._verdicts
    assert clicks(verdicts, "step") == ["2", "4"]
    assert "Not listed: 2 steps that changed nothing." in words(verdicts)


def test_tabs_with_nothing_to_show_are_left_out(ex):
    ex.tab = "What changed?"
    assert clicks(ex._tab_bar, "tab")[6:] == ["Reductions", "Preview", "Control edges"]
    ex.load("tflite_classifier")
    ex.tab = "What changed?"
    ex.set_roots()
    assert clicks(ex._tab_bar, "tab")[6:] == ["Reductions", "Preview", "Compare"]


def test_each_branch_keeps_its_verdicts(ex, monkeypatch):
    def verify(trace, **_):
        return pd.DataFrame(
            {"step": range(1, len(trace)), "verdict": "equal", "detail": trace.pipeline}
        )

    monkeypatch.setattr(session, "verify", verify)
    ex.apply("model_pruner")
    first = ex.verify()
    ex.step = 0
    ex.apply("prune_unreachable")
    assert ex.verdicts(ex.trace) is None
    ex.verify()
    ex.branch = 0
    assert ex.verification is first
    ex.apply("debug_stripper")
    assert ex.verification is None
    assert ex.verdicts(ex.trace).equals(first)


def test_a_branch_with_only_new_roots_stays_listed(ex):
    ex.apply("model_pruner")
    opened(ex, "Model").handle_click("root:fetch:a")
    ex.branch = 0
    assert clicks(timeline(ex)._steps, "branch") == ["0", "1"]


def test_quiet_steps_fold_and_a_preset_shows_its_whole_effect(ex):
    ex.apply("cleanup")
    changed = [step.index for step in ex.trace if step.status == "changed"]
    steps = timeline(ex)._steps
    assert list(map(int, clicks(steps, "step"))) == [0, *changed]
    reasons = opened(ex, "Reductions")._reasons
    assert "2 removed unreachable" in words(reasons)
    assert "1 bypassed identity" in words(reasons)

    press(timeline(ex), "Back")
    assert (ex.since, ex.step) == (changed[-1] - 1, changed[-1])
    assert "unreachable" not in words(reasons)
    press(timeline(ex), "Forward")
    assert (ex.since, ex.step) == (0, len(ex.trace) - 1)
    timeline(ex).handle_click("unfold:")
    assert len(clicks(steps, "step")) == len(ex.trace)


def test_branches_that_differ_in_one_option_have_different_labels(ex):
    shared = ["drives_control", "driven_by_control"]
    traces = [
        gl.run(ex.model, [gl.passes.ModelPruner(disable=[first, *shared, last]), "cleanup"])
        for first in ("feeds_merge", "receives_ref")
        for last in ("driven_by_feed", "driven_by_switch")
    ]
    labels = [label for label, _ in branch_labels(traces)]
    assert labels[0] == "model_pruner(…),cleanup [fetch y] feeds_merge driven_by_feed"
    assert len(set(labels)) == 4


def test_the_rows_of_a_comparison_select_their_nodes(ex):
    ex.apply("model_pruner")
    ex.step = 0
    ex.apply("prune_unreachable")
    view, selected = opened(ex, "Compare"), []
    for row in view._differences._page["rows"]:
        view.handle_click(row["click"])
        selected.append(ex.selection)
    assert selected == gl.diff(*(trace.model for trace in ex.branches))["name"].tolist()
    assert "nodes 5 4 3 \N{MINUS SIGN}1" in words(view._summary)
    changes = view._differences.rows.set_index("name")["change"]
    assert (changes["i"], changes["a"]) == ("only in branch 1", "only in branch 0")


def test_an_id_from_a_table_can_be_typed_as_an_option(ex):
    table = opened(ex, "Tables")._menu.table
    table.filter(name='"i"')
    assert table._header[-1]["name"] == "id"
    typed = table._page["rows"][0]["cells"][-1]
    ex.apply(gl.passes.ModelPruner(only=[typed]))
    assert ex.model.nodes["name"].tolist() == ["x", "a", "b", "y"]


def test_digits_are_a_name_before_they_are_an_id():
    ex = gl.explore(graphs.model("x = Placeholder(); 0 = Neg(x)"))
    ex.selection = "0"
    assert ex.state.node == 1
    with pytest.raises(gl.GraphlabError, match="no node named '99'"):
        ex.selection = "99"


def test_the_node_table_accounts_for_rows_that_are_not_nodes():
    ex = gl.explore("keras_classifier")
    counts = re.findall("[0-9][0-9,]*", words(opened(ex, "Tables")._menu.caption))
    counts = [int(count.replace(",", "")) for count in counts]
    assert (counts[0], sum(counts)) == (ex.trace.steps["nodes"][0], len(ex.model.nodes))


def test_likely_outputs_say_what_they_are():
    ex = gl.explore("keras_classifier")
    root = ex.model.roots.query("role == 'fetch'").iloc[0]
    assert f"fetch {root['key']!r} of {root['source']}" in words(opened(ex, "Model")._matches)


def test_an_ablation_is_shown_only_for_its_own_pass_and_model():
    ex = gl.explore(gl.datasets.gates(3, 3))
    view = opened(ex, "Control edges")
    press(view, "Try each off")
    assert "model_pruner" in words(view._subject)
    view._pass.value = "dependency_optimizer"
    assert (view._ablation.figures, words(view._subject)) == ([], "")
    view._pass.value = "model_pruner"
    assert view._ablation.figures


def test_a_move_takes_several_ops_and_warns_beside_itself():
    ex = gl.explore("two_towers")
    view = opened(ex, "Placement")
    view._by.value, view._which.value, view._to.value = "op types", "VariableV2, MatMul", "/gpu:3"
    press(view, "Move")
    moved = ex.model.nodes.query("device.str.contains('GPU:3')")
    assert set(moved["op"]) == {"VariableV2", "MatMul"}
    assert "must share a device" in words(view._messages)
    assert words(timeline(ex)._messages) == ""


@pytest.mark.parametrize("sample", ["tflite_classifier", "onnx_branches"])
def test_formats_without_control_edges_or_devices_say_so(sample):
    ex = gl.explore(sample)
    ex.apply("cleanup")
    assert "no control edges" not in words(timeline(ex)._messages)
    view = opened(ex, "Control edges")
    assert (view._absent.layout.display, view._charts.figures) == (None, [])
    view = opened(ex, "Placement")
    [op, *_] = clicks(view._accelerator._ops, "unsupport")
    view.handle_click(f"unsupport:{op}")
    assert view._accelerator._menu.table.rows.reset_index()["op"].tolist() == [op]


def test_verifying_can_switch_the_runtimes_optimizer_on():
    ex = gl.explore("onnx_branches")
    ex.apply("model_pruner")
    view = opened(ex, "Verify")
    view._optimizer.value = True
    press(view, "Verify")
    assert ex.verification["verdict"].tolist() == ["equal"]
    assert "own optimizer on" in words(view._verdicts)


def test_a_fault_of_graphlab_is_told_in_words(ex, monkeypatch):
    monkeypatch.setattr(session.ablation, "preview", lambda *_: {}[10])
    view = opened(ex, "Preview")
    assert "KeyError" not in ex.status.text
    assert "fault of its own" in words(view._messages)
    assert "KeyError: 10" in ex.status.detail


def test_the_code_for_an_upload_repeats_the_work(ex):
    gl.save(ex.model, "mine.pb")
    content = Path("mine.pb").read_bytes()
    gl.save(graphs.model("other = NoOp()"), "mine.pb")
    opened(ex, "Model")._open_upload("mine.pb", lambda: content)
    ex.apply("model_pruner")
    replayed = {}
    exec(ex.code(), replayed)
    assert replayed["trace"].model.nodes.equals(ex.model.nodes)
    assert gl.load("mine.pb").nodes["name"].tolist() == ["other"]


def test_a_bad_upload_is_named_and_leaves_nothing(ex):
    view = opened(ex, "Model")
    view._open_upload("notes.txt", lambda: b"not a model")
    assert ex.status.text.facts["name"] == "notes.txt"
    assert list(Path().iterdir()) == []


def test_replace_applies_to_one_attempt_and_the_outcome_is_the_latest(ex):
    Path("mine.csv").write_text("mine")
    assert "Saved /" in save(ex, "model", "fine.pb")
    refusal = save(ex, "model", "mine.csv", replace=True)
    assert "another kind of file" in refusal
    assert "Saved /" not in refusal
    assert "mine.csv exists" in save(ex, "nodes", "mine.csv")
    assert Path("mine.csv").read_text() == "mine"
    assert "Saved /" in save(ex, "nodes", "mine.csv", replace=True)


def test_a_saved_model_that_cannot_run_says_what_it_needs(ex):
    ex.load("dropout_checkpoint")
    outcome = save(ex, "model", "bare.pb")
    assert "Saved /" in outcome
    assert "bare.pb does not run as it is" in outcome


def test_external_data_is_not_replaced_unasked(ex):
    ex.load(corpus.path("onnx/external-data.onnx"))
    Path("optimized.onnx.data").write_text("mine")
    assert "optimized.onnx.data exists" in save(ex, "model", "")
    assert Path("optimized.onnx.data").read_text() == "mine"


@pytest.mark.filterwarnings("ignore:two.meta does not run")
def test_another_saver_can_be_chosen_and_the_roots_stay(ex):
    text = "x = Placeholder(); v = VariableV2(); y = Mul(x, v); z = Neg(y)"
    for scope in ("save", "save_1"):
        text += f"""
            {scope}/file = Placeholder(dtype="string")
            {scope}/read = Restore({scope}/file, {scope}/file)
            {scope}/set = Assign(v, {scope}/read)
            {scope}/restore_all = NoOp(^{scope}/set)"""
    ex.load(gl.load(gl.save(graphs.model(text), "two.meta"), fetch="y"))
    view = opened(ex, "Model")
    assert clicks(view._load_choices, "load") == ["saver:save", "saver:save_1"]
    view.handle_click("load:saver:save_1")
    assert ex.status.text == ""
    assert "fetch=['y'], saver='save_1'" in ex.code()
    assert 'true" data-click="load:saver:save_1' in opened(ex, "Model")._load_choices.html


def test_odd_names_to_export_to_get_a_file_in_the_folder_or_a_message(ex):
    save(ex, "model", "outdir/")
    assert gl.load("outdir/optimized.pb").nodes.equals(gl.load(gl.save(ex.model, "m.pb")).nodes)
    for name in ("n" * 300 + ".pb", "a\0.pb"):
        save(ex, "model", name)
        assert (ex.status.kind, ex.status.detail) == ("error", "")


def test_a_saved_model_that_lost_its_python_objects_says_so(ex):
    ex.load("keras_classifier")
    ex.apply("drop_training_roots,prune_unreachable")
    save(ex, "model", "served")
    assert list(map(code_of, ex.notice.warnings)) == ["objects_dropped"]


def test_none_is_a_value_of_an_option_and_an_empty_field_is_not(ex):
    form = timeline(ex)._form
    form.choice.value = "fold_constants"
    assert form.pipeline().max_growth is not None
    next(w for w in inside(form) if getattr(w, "description", "") == "max_growth").value = "None"
    assert form.pipeline().max_growth is None


def test_the_op_chart_shows_the_steps_that_are_shown(ex):
    ex.apply("prune_unreachable,model_pruner")
    ex.step = 2
    by_op = opened(ex, "Reductions")._charts.figures[1]
    assert [sum(bars["x"]) for bars in by_op["data"] if bars.get("name") == "went"] == [1]


def test_a_filter_can_exclude_and_outlasts_another_table(ex):
    menu = opened(ex, "Tables")._menu
    menu.table.filter(data_in="!=1", op="!=Neg")
    menu.choice.value = "edges"
    menu.choice.value = "nodes"
    assert menu.table.rows["name"].tolist() == ["x"]


def test_an_exported_table_has_the_rows_and_the_order_that_are_shown(ex):
    menu = opened(ex, "Tables")._menu
    menu.table.filter(op="Neg")
    menu.table.sort("name", descending=True)
    menu.choice.value = "edges"
    assert "3 of 5 rows" in save(ex, "nodes", "nodes.csv")
    assert pd.read_csv("nodes.csv")["name"].tolist() == ["y", "b", "a"]
    save(ex, "edges", "edges.csv")
    assert len(pd.read_csv("edges.csv")) == 4


def test_a_note_names_a_control_that_chooses_among_meta_graphs(ex):
    ex.load(corpus.path("savedmodel/two-metagraphs"))
    assert "“Tags” under Model" in words(timeline(ex)._messages)
    opened(ex, "Model").handle_click("load:tags:serve")
    assert "tags='serve'" in ex.code()


def test_a_click_on_a_step_is_for_the_branch_that_was_shown(ex):
    ex.apply("prune_unreachable,model_pruner")
    ex.step = 0
    ex.apply("debug_stripper")  # It came before the click, which waited.
    timeline(ex).handle_click("step:2:0")
    assert (ex.branch, ex.step) == (0, 2)


@pytest.mark.full
def test_placing_a_parameter_server_says_what_share_its_variables_hold():
    ex = gl.explore(corpus.path("graphdef/a3c-pong-parameter-server.pbtxt"))
    ex.shapes = {"batch": 1}
    press(opened(ex, "Schedule"), "Place devices")
    [held] = [note for note in ex.notice.warnings if note.code == "held_by_state"]
    assert 0.5 < held.facts["share"] <= 1


def test_the_sizes_that_a_note_suggests_can_be_typed():
    ex = gl.explore("torch_decoder")
    view = opened(ex, "Costs")
    ex._settings._sizes.value = re.search(r"“Input sizes” \((.*?)\)", words(view._notes))[1]
    assert (ex.status.text, "unknown" in words(view._totals)) == ("", False)
