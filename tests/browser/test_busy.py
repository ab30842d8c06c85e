"""Typing, ticking and clicking while the kernel is busy: each gesture acts on what was shown."""

from playwright.sync_api import expect

import graphlab as gl


def test_a_file_is_saved_as_the_form_stood_at_each_click(lab):
    lab.run("ex = gl.explore('queue_training'); ex.tab = 'Export'; ex")
    mine, later = lab.folder / "mine.meta", lab.folder / "later.meta"
    for path in (mine, later):
        path.write_text("mine")
    with lab.busy():
        lab.field("Export").select_option("model")
        lab.field("to").press_sequentially("resnet.meta\n")
        lab.field("to").fill("later.meta")
        lab.field("Replace").check()
        lab.button("Save").click()
        expect(lab.field("Replace")).not_to_be_checked()  # It held for that attempt.
        lab.field("to").fill("mine.meta")
        lab.field("Replace").check()
        lab.field("Replace").uncheck()
        lab.button("Save").click()
        lab.field("to").fill("half typ")
    expect(lab.out.get_by_role("alert")).to_contain_text("mine.meta exists")
    assert mine.read_text() == "mine"
    assert gl.load(later).nodes.equals(gl.load(lab.folder / "resnet.meta").nodes)
    assert not (lab.folder / "r").exists()
    expect(lab.field("to")).to_have_value("half typ")


def test_each_apply_has_the_pass_and_the_guards_that_were_shown(lab):
    lab.run("ex = gl.explore('frozen_dropout'); ex")
    lab.field("Pass").select_option("model_pruner")
    lab.button("Options").click()
    lab.field("feeds_merge").wait_for()
    with lab.busy():
        lab.field("feeds_merge").uncheck()
        lab.field("feeds_merge").check()
        lab.field("receives_ref").uncheck()
        lab.button("Apply").click()
        lab.field("Pass").select_option("clear_devices")
        lab.field("Pass").select_option("debug_stripper")
        lab.button("Apply").click()
    lab.holds("ex.trace.pipeline", "model_pruner(disable=['receives_ref']),debug_stripper")


def test_consent_that_was_withdrawn_is_not_used(lab):
    lab.run("ex = gl.explore('onnx_branches'); ex.tab = 'Verify'; ex")
    lab.execute("asked = []; ex.verify = lambda **options: asked.append(options)")
    consent = lab.field("Allow ops that write files or call Python")
    with lab.busy():
        consent.check()
        consent.uncheck()
        lab.field("Seed").press_sequentially("123\n")
    lab.holds("[(o['allow_side_effects'], o['seed']) for o in asked]", [(False, 123)])


def test_rows_that_are_discarded_are_those_that_were_clicked(lab):
    lab.run(
        "ex = gl.explore()\n"
        "for name in ('two_towers', 'while_rnn', 'frozen_dropout', 'onnx_branches'):\n"
        "    ex.load(name); ex.apply('prune_unreachable')\n"
        "ex.tab = 'Model'; ex"
    )
    rows = lab.out.locator("tr", has=lab.page.get_by_role("button", name="Discard"))
    expect(rows).to_have_count(3)
    kept = rows.nth(2).locator("b").inner_text()
    with lab.busy():
        for at in (0, 1, 0):
            rows.nth(at).get_by_role("button", name="Discard").click()
    lab.holds("[state.branches[0].model.name for state in ex.state.set_aside]", [kept])


def test_widgets_that_start_late_miss_no_update(lab):
    lab.page.evaluate("""() => {
        window.patient = AbortSignal.timeout;
        AbortSignal.timeout = (ms) => ms !== 2000 ? patient.call(AbortSignal, ms)
            : { addEventListener: (_, giveUp) => giveUp() };
    }""")
    try:
        lab.run("ex = gl.explore('two_towers'); ex.apply('model_pruner'); ex.tab = 'Tables'; ex")
        expect(lab.out.locator(".gl-steps .current")).to_contain_text("model_pruner")
        lab.field("Filter op").fill("no such op")
        expect(lab.out.locator("output:visible")).to_contain_text("No rows")
    finally:
        lab.page.evaluate("() => { AbortSignal.timeout = patient; }")
