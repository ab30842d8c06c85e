"""Opening a model and moving through passes, by mouse and keyboard."""

import shutil

import pandas as pd
from playwright.sync_api import expect

import graphlab as gl
from graphlab.support.files import bundled
from tests import corpus, graphs
from tests.benchmarks.tiling import write_frozen

STEP_NAMES = "[step.name for step in ex.trace]"


def apply(lab, name):
    lab.field("Pass").select_option(name)
    lab.button("Apply").click()


def test_the_tour_goes_on_working_after_a_reload(lab):
    shutil.copy(bundled("notebooks") / "tour.ipynb", lab.folder)
    with lab.other_notebook("tour.ipynb"):
        lab.command("notebook:run-all-cells")
        lab.page.evaluate("jupyterapp.shell.currentWidget.content.scrollToItem(0)")
        lab.command("docmanager:save")
        lab.page.reload()
        lab.wait_for_kernel()

        explorer = lab.page.locator(".gl-explorer:visible")
        expect(explorer).not_to_be_in_viewport()
        lab.page.evaluate("jupyterapp.shell.currentWidget.content.scrollToItem(5)")
        explorer.get_by_role("tab", name="Tables").click()
        explorer.locator(".gl-table tbody tr:visible").first.click()
        name = lab.value("explorer.model.nodes['name'].iloc[0]")
        expect(explorer.locator(".gl-inspector h4")).to_have_text(name)
        explorer.locator("[data-click='step:0:0']").click()
        explorer.get_by_label("Pass", exact=True).select_option("clear_devices")
        explorer.get_by_role("button", name="Apply", exact=True).click()
        lab.holds("[trace.pipeline for trace in explorer.branches]", ["cleanup", "clear_devices"])


def test_a_sample_a_path_and_an_upload_open(lab, tmp_path):
    lab.run("ex = gl.explore(); ex")
    lab.button("while_rnn").click()
    lab.holds("ex.branches and ex.model.name", "while_rnn")
    lab.tab("Model")
    lab.field("Sample").select_option("two_towers")
    lab.holds("ex.model.name", "two_towers")

    gl.save(graphs.model("x = Placeholder(); y = Neg(x)"), lab.folder / "typed.pb")
    apply(lab, "model_pruner")
    lab.tab("Model")
    lab.field("Path").fill("typed.pb")
    lab.field("Find a fetch or feed").fill("no such name")  # Leaving the path opens nothing.
    expect(lab.out.get_by_text("No name in the main graph matches")).to_be_visible()
    assert lab.value("ex.model.name") == "two_towers"
    lab.button("Open").click()
    lab.holds("ex.model.nodes['name'].tolist()", ["x", "y"])
    lab.tab("Model")
    lab.button("Reopen").click()
    lab.holds("ex.model.name, ex.step", ("two_towers", 1))
    lab.tab("Model")

    write_frozen(tmp_path / "large.pb", 14_000_000)  # Past the size of one Jupyter message.
    with lab.page.expect_file_chooser() as chooser:
        lab.button("Upload…").click()
    chooser.value.set_files(tmp_path / "large.pb")
    lab.holds("ex.model.name", "large.pb")
    weights = gl.run(gl.load(tmp_path / "large.pb"), []).steps["weight_bytes"][0]
    assert lab.value("int(ex.trace.steps['weight_bytes'][0])") == weights


def test_roots_are_found_by_search_and_say_what_they_alone_keep(lab):
    text = "x = Placeholder(); a = Neg(x); head = Square(a); other = Neg(a); tail = Neg(other)"
    gl.save(graphs.model(text), lab.folder / "roots.pb")
    lab.run("ex = gl.explore('roots.pb'); ex")
    lab.tab("Model")
    expect(lab.rows().first.locator("td")).to_have_text(["tail", "fetch", "inferred", "2", "4"])
    lab.field("Find a fetch or feed").fill("HEA")
    lab.click("root:fetch:head")
    lab.holds("ex.model.roots.query('source == \"user\"')['name'].tolist()", ["head"])
    lab.field("Find a fetch or feed").fill("a")
    lab.click("root:feed:a")
    lab.holds("ex.model.roots.query('source == \"user\"')['name'].tolist()", ["head", "a"])
    apply(lab, "remove_unused_ops")
    lab.holds("sorted(ex.model.nodes['name'])", ["a", "head"])


def test_steps_go_back_and_forward_and_branch(lab):
    lab.run("ex = gl.explore('frozen_dropout'); ex")
    apply(lab, "model_pruner")
    apply(lab, "common_subgraph_elimination")
    lab.holds(STEP_NAMES, ["input", "model_pruner", "common_subgraph_elimination"])
    lab.tab("Reductions")
    bars = lab.plot("Nodes by step").locator(".ytick")
    expect(bars).to_have_count(3)
    before, after = lab.value("ex.trace.steps['nodes'].tolist()[1:]")
    expect(lab.out.locator(".gl-steps .current")).to_contain_text(
        f"\N{MINUS SIGN}{before - after} "
    )

    lab.button("Back").click()
    lab.holds("ex.step", 1)
    expect(bars).to_have_count(2)
    lab.button("Forward").click()
    lab.holds("ex.step", 2)
    lab.click("step:0")
    apply(lab, "cleanup")
    lab.holds("ex.branch, len(ex.branches[0]), ex.trace.pipeline", (1, 3, "cleanup"))

    lab.tab("Compare")
    changes = lab.value("len(gl.diff(ex.branches[0].model, ex.branches[1].model))")
    expect(lab.out.locator("output:visible")).to_contain_text(f"of {changes}")
    lab.click("branch:0")
    lab.holds("ex.branch, ex.step", (0, 2))


def test_the_form_switches_guards_off_and_the_plot_shows_the_blowup(lab):
    lab.run("ex = gl.explore(gl.datasets.gates(10, 10)); ex")
    lab.field("Pass").select_option("model_pruner")
    lab.button("Options").click()
    guards = ["drives_control", "driven_by_control", "increases_edge_count"]
    for guard in guards:
        lab.field(guard).uncheck()
    lab.button("Apply").dblclick()
    lab.holds("ex.step and sorted(ex.trace[1].pass_.disable)", sorted(guards))
    expect(lab.out.locator(".gl-steps .current")).to_contain_text("unsafe")
    lab.tab("Control edges")
    assert lab.value("len(ex.trace)") == 2
    expect(lab.plot("Control edges by step")).to_contain_text("100 (+80)")

    lab.click("step:0")
    lab.button("Try each off").click()
    expect(lab.plot("Switching each guard off").locator(".ytick")).to_have_text(["all"])


def test_preview_one_node_and_the_code_that_replays_them(lab):
    text = "x = Placeholder(); a = Neg(x); b = Neg(a); i = Identity(x); y = Neg(i)"
    gl.save(graphs.model(text), lab.folder / "small.pb")
    lab.run("ex = gl.explore('small.pb'); ex.set_roots('y'); ex")
    lab.tab("Preview")
    lab.click("list:remove_unused_ops")
    expect(lab.rows().filter(has_text="removed")).to_have_count(2)
    lab.out.locator(".gl-explorer").scroll_into_view_if_needed()
    expect(lab.rows().first).to_be_in_viewport()
    assert lab.value("len(ex.trace)") == 1

    lab.field("Pass").select_option("remove_unused_ops")
    lab.button("One node").click()
    lab.holds("ex.selection, len(ex.model.nodes)", ("b", 4))
    lab.out.locator("[data-click='apply:model_pruner']").dblclick()
    lab.holds("ex.model.nodes['name'].tolist()", ["x", "a", "y"])

    lab.tab("Export")
    assert lab.value(STEP_NAMES) == ["input", "remove_unused_ops", "model_pruner"]
    lab.button("Show the code").click()
    code = lab.out.locator(".gl pre").inner_text()
    assert lab.execute(code, "trace.model.nodes.equals(ex.model.nodes)")


def test_progress_and_errors_show_in_words_and_the_work_stays(lab):
    lab.run("ex = gl.explore('onnx_branches'); ex.apply('model_pruner'); ex")
    lab.field("Pass").select_option("pipeline text")
    lab.field("Pipeline").fill("prune_unreachable,model_prunner")
    lab.field("Pipeline").press("Enter")
    expect(lab.out.locator(".gl-timeline").get_by_role("alert")).to_contain_text("model_prunner")
    lab.tab("Model")
    lab.field("Path").fill("absent.pb")
    lab.button("Open").click()
    expect(lab.out.locator(".gl-pane").get_by_role("alert")).to_contain_text("absent.pb")
    assert lab.value(STEP_NAMES) == ["input", "model_pruner"]

    lab.tab("Verify")
    lab.button("Verify").click()
    expect(lab.out.locator(".gl-pane .gl-busy")).to_be_visible()
    expect(lab.out.get_by_role("alert")).to_have_count(0)
    shown = lab.out.locator("td.gl-verdict").last.inner_text()
    assert shown == lab.value("ex.verification['verdict'].iloc[-1]")


def test_a_large_training_graph_goes_from_file_to_report(lab):
    path = gl.datasets.path("queue_training")
    if corpus.IS_PRESENT:
        path = corpus.path("metagraph/resnet101-train-12k.meta")
    passes = ["prune_unreachable", "model_pruner", "dependency_optimizer"]
    expected = gl.run(gl.load(path), passes)
    lab.run("ex = gl.explore(); ex")
    lab.field("Path").fill(str(path))
    lab.field("Path").press("Enter")
    for step, name in enumerate(passes, 1):
        apply(lab, name)
        lab.holds("ex.step", step)
    nodes = expected.steps["nodes"].iloc[-1]
    lab.tab("Reductions")
    expect(lab.plot("Nodes by step")).to_contain_text(f"{nodes:,} (")

    lab.tab("Export")
    for what, name in (("report", "report.html"), ("model", "out.meta"), ("steps", "steps.csv")):
        lab.field("Export").select_option(what)
        lab.field("to").fill(name)
        lab.button("Save").click()
        expect(lab.out).to_contain_text(f"/{name}")
    assert f"{nodes:,}" in (lab.folder / "report.html").read_text()
    assert len(gl.load(lab.folder / "out.meta").nodes) == len(expected.model.nodes)
    assert pd.read_csv(lab.folder / "steps.csv")["nodes"].equals(expected.steps["nodes"])
    lab.button("Save").click()
    expect(lab.out.get_by_role("alert")).to_contain_text("steps.csv exists")


def test_keys_go_to_the_menus_and_not_to_the_notebook(lab):
    lab.run("ex = gl.explore('two_towers'); ex.tab = 'Export'; ex")
    cells = "jupyterapp.shell.currentWidget.content.widgets.map((cell) => cell.model.type)"
    for label, keys, chosen in (("Pass", "m", "model_pruner"), ("Export", "dd", "decisions")):
        lab.field(label).focus()
        lab.page.keyboard.type(keys)
        expect(lab.field(label)).to_have_value(chosen)
    lab.button("Apply").click()
    lab.holds(STEP_NAMES, ["input", "model_pruner"])
    lab.page.keyboard.type("bmdd")  # The button has the focus.
    assert lab.page.evaluate(cells) == ["code"]
    expect(lab.field("Pass")).to_be_visible()


def test_the_next_step_leads_to_a_verified_model_and_tune_adds_its_steps(lab):
    lab.run("ex = gl.explore('onnx_branches'); ex")
    lab.field("Find a node").wait_for()
    assert lab.out.locator(":is(button, input, select):visible").count() <= 20
    lab.button("Next: Simplify").dblclick()
    lab.button("Next: Verify").click()
    expect(lab.out.locator(".gl-headline")).to_contain_text("outputs equal")
    expect(lab.button("Next: Make it faster")).to_be_visible()
    assert lab.value("ex.trace.pipeline, ex.tab") == ("simplify", "Verify")

    lab.tab("Speed")
    lab.field("Seconds").fill("1")
    lab.button("Tune").click()
    expect(lab.button("Next: Export").or_(lab.button("Next: Verify"))).to_be_visible()
    attrs = "ex.trace.tuning.attrs"
    summary = lab.execute("from graphlab.pipeline import trace", f"trace.tuning_summary({attrs})")
    expect(lab.out.locator(".gl-pane")).to_contain_text(summary)
