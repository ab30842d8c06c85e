"""Tables, plots and the inspector, the selection that they share, and the room that they take."""

import re

import pandas as pd
from playwright.sync_api import expect

import graphlab as gl
from graphlab.support.wording import duration
from tests import graphs, hostile

MARKUP = hostile.NAMES[:5]


def inspected(lab):
    return lab.out.locator(".gl-inspector h4")


def test_tables_filter_sort_and_page_in_the_kernel(lab):
    lab.run("ex = gl.explore('two_towers'); ex.apply('cleanup'); ex.step = 0; ex")
    lab.tab("Tables")
    nodes = gl.datasets.load("two_towers").nodes
    first_cells = lab.rows().locator("td:first-child")
    lab.button("Next").click()
    expect(first_cells).to_have_text(nodes["name"][12:24].tolist())

    lab.field("Filter op").fill('"MatMul"')
    lab.field("Filter device").fill("gpu:1")
    found = nodes[(nodes["op"] == "MatMul") & nodes["device"].str.contains("gpu:1", case=False)]
    expect(first_cells).to_have_text(found["name"][:12].tolist())
    lab.button("name").click()
    expect(first_cells).to_have_text(sorted(found["name"])[:12])
    lab.rows().first.click()
    lab.holds("ex.selection", min(found["name"]))
    expect(inspected(lab)).to_have_text(min(found["name"]))

    lab.button("edges").click()
    expect(lab.out.locator("tr.current").first).to_contain_text(min(found["name"]))
    lab.field("Filter dst_name").wait_for()
    lab.execute("ex.step = len(ex.trace) - 1")
    lab.button("decisions").click()
    lab.field("Filter action").fill("kept")
    lab.field("Filter reason").fill("receives_ref")
    query = "action == 'kept' and reason.str.contains('receives_ref')"
    count = lab.value(f"len(ex.trace.decisions.query({query!r}))")
    expect(lab.out.locator("output:visible")).to_contain_text(f"of {count:,}, filtered")


def test_a_plot_point_selects_and_the_inspector_frees_the_node(lab):
    lab.run("ex = gl.explore(gl.datasets.gates(3, 3)); ex.apply('model_pruner'); ex")
    lab.tab("Control edges")
    lab.click_on(lab.plot("Fan-in").locator(".scatterlayer .point"))
    lab.holds("ex.selection", "gate_0/gate")
    expect(lab.out.locator("tr.current")).to_contain_text("gate_0/gate")
    card = lab.out.locator(".gl-inspector")
    for fact in ("Control inputs 3", "float32", "model_pruner: kept", "increases_edge_count"):
        expect(card).to_contain_text(fact)
    card.locator("p", has_text="model_pruner with").get_by_text("Try it").click()
    lab.holds("ex.trace.why('gate_0/gate')['action'].tolist()", ["kept", "bypassed"])
    expect(card).to_contain_text("Removed.")
    lab.button("gate_0/in_0").click()
    lab.holds("ex.selection", "gate_0/in_0")
    lab.button("Deselect").click()
    lab.holds("ex.selection", None)


def test_placement_what_ifs_become_steps(lab):
    lab.run("ex = gl.explore(gl.datasets.towers(2, 3)); ex")
    lab.tab("Placement")
    lab.field("Matrix of").select_option("bytes")
    expect(lab.plot("Bytes from")).to_contain_text("unknown")
    lab.field("Input sizes").press_sequentially("10\n")
    expect(lab.plot("Bytes from")).to_contain_text("320 B")

    lab.out.get_by_placeholder("tower_1").fill("tower_1")
    lab.field("to").fill("/gpu:0")
    lab.button("Move").click()
    lab.holds("ex.trace.steps['transfers'].tolist()", [10, 6])
    expect(lab.plot("What crosses")).to_contain_text("6 (\N{MINUS SIGN}4)")
    lab.button("Clear devices").click()
    lab.holds("ex.trace.steps['transfers'].tolist()", [10, 6, 0])


def test_placement_schedule_and_python_follow_the_same_sizes_and_machine(lab):
    lab.run("ex = gl.explore(gl.datasets.towers(2, 3)); ex")
    seen = set()
    for tab, batch, devices, speed in (
        ("Placement", 8, "/cpu:0, /gpu:0, /gpu:1", 10),
        ("Schedule", 50_000, "/gpu:1, /gpu:0", 1),
    ):
        lab.tab(tab)
        typed = {"Input sizes": f"batch={batch}", "Devices": devices, "Link GB/s": str(speed)}
        with lab.busy():
            for label, text in typed.items():
                lab.field(label).fill(text)
            lab.page.keyboard.press("Enter")
        machine = f"gl.Machine({devices.split(', ')}, {speed}e9)"
        workload = f"ex.model, machine={machine}, shapes={{'batch': {batch}}}"
        seconds, sent = lab.execute(
            f"run, sent = gl.schedule({workload}), gl.analysis.transfers({workload})",
            "float(run.seconds), sent['bytes'].tolist()",
        )
        line = f"Estimated run: {duration(seconds)}, with {len(sent)} transfers"
        seen.add((seconds, len(sent)))
        for title in ("Schedule", "Placement"):
            lab.tab(title)
            expect(lab.out.get_by_text("Estimated run").filter(visible=True)).to_contain_text(line)
        assert lab.value("ex._views['Placement']._menu.table.rows['bytes'].tolist()") == sent
    assert len({seconds for seconds, _ in seen}) == len({count for _, count in seen}) == 2


def test_a_bar_of_the_timeline_selects_its_node_for_the_inspector_and_the_map(lab):
    lab.run("ex = gl.explore('onnx_branches'); ex")
    lab.tab("Schedule")
    lab.click_on(lab.plot("Estimated timeline").locator(".bars .point").last)
    expect(lab.out.locator(".gl-cost")).to_contain_text("on the critical path")
    lab.tab("Graph")
    lab.field("Colour by").select_option("critical path")
    expect(lab.out.locator(".gl-map-legend")).to_contain_text("on the critical path")
    expect(lab.out.locator(".gm-selected .gm-tint")).to_have_count(1)


def test_parts_work_alone_and_follow_an_explorer(lab):
    lab.run(
        "trace = gl.run(gl.datasets.load('two_towers')); ex = gl.widgets.Tables(trace)\n"
        "display(ex, gl.widgets.Inspector(ex.session), gl.widgets.Reductions(trace), trace)"
    )
    lab.rows().nth(1).click()
    name = lab.value("trace.model.nodes['name'].iloc[1]")
    lab.holds("ex.session.selection", name)
    expect(inspected(lab)).to_have_text(name)
    plot = lab.plot("Nodes by step")
    titles = [b.get_attribute("data-title") for b in plot.locator(".modebar-btn").all()]
    assert titles
    assert not [title for title in titles if re.search("cloud|share|studio", title, re.I)]


def test_names_stay_text_in_tables_labels_and_exports(lab):
    hostile.write(lab.folder / "names.pb")
    lab.run("ex = gl.explore('names.pb'); ex.apply('model_pruner'); ex.step = 0; ex")
    lab.tab("Tables")
    for name in MARKUP:
        lab.field("Filter name").fill(f'"{name}"')
        expect(lab.rows().locator("td:first-child")).to_have_text([name])
        lab.rows().click()
        expect(inspected(lab)).to_have_text(name)

    lab.field("Filter name").fill("=1+1")
    lab.holds("ex.state.narrowings['nodes'].filters", {"name": "=1+1"})
    lab.execute("ex.step = 1")
    lab.tab("Reductions")
    expect(lab.plot("Nodes by op type")).to_contain_text("<script>alert(1)</script>")
    label = lab.point_at(
        lab.plot("Nodes by step")
        .locator(".bars", has=lab.page.locator(".point"))
        .nth(3)
        .locator(".point")
        .first
    )
    expect(label).to_contain_text("<script>alert(1)</script>")
    for tab in ("Model", "Preview", "Control edges", "Placement", "Export"):
        lab.tab(tab)
    expect(lab.out.locator("script, img, a[href], a[*|href]")).to_have_count(0)

    lab.field("Export").select_option("nodes")
    lab.button("Save").click()
    expect(lab.out).to_contain_text("/nodes.csv")
    assert "'=1+1_out" in pd.read_csv(lab.folder / "nodes.csv")["name"].tolist()


def test_the_explorer_fits_the_window_and_can_fill_it(lab):
    a, b, c = (f"{'long_scope/' * 13}{end * 7}" for end in "abc")
    text = f"{a} = NoOp() @/gpu:0; {b} = NoOp(^{a}) @/gpu:1; {c} = NoOp(^{b})"
    gl.save(graphs.model(text), lab.folder / "long.pb")
    lab.run("ex = gl.explore('long.pb'); ex.apply('cleanup'); ex.step = 0; ex")
    lab.execute(f"ex.selection = {b!r}")
    expect(inspected(lab)).to_have_text(b)
    explorer = lab.out.locator(".gl-explorer")
    overflowing = """(explorer) => [explorer, ...explorer.querySelectorAll(".gl-view")]
        .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.className)"""
    for tab in ("Model", "Tables", "Control edges", "Placement"):
        lab.tab(tab)
        lab.out.locator(".gl-table th:visible").first.wait_for()
        assert explorer.evaluate(overflowing) == [], tab

    expect(lab.page.locator(".jp-FileBrowser")).to_be_visible()
    explorer.evaluate("(explorer) => explorer.scrollIntoView({ block: 'center' })")
    for part in (".gl-timeline", ".gl-pane", ".gl-side"):
        expect(explorer.locator(part)).to_be_in_viewport(ratio=0.99)
    view = [explorer.locator(part).bounding_box() for part in (".gl-settings", ".gl-pane")]
    assert sum(part["height"] for part in view) > 360

    lab.button("Fill the window").click()
    assert explorer.bounding_box() == {"x": 0, "y": 0, **lab.page.viewport_size}
    lab.tab("Tables")
    lab.page.keyboard.press("Escape")
    expect(lab.page.locator(".gl-explorer:popover-open")).to_have_count(0)
    assert explorer.bounding_box()["x"] > 0


def test_a_layers_error_leads_to_its_node(lab):
    lab.run("ex = gl.explore('onnx_decoder'); ex.apply('simplify,set_opset(23),fuse'); ex")
    lab.tab("Verify")
    lab.button("Compare layers").click()
    expect(lab.plot("Error along the depth")).to_be_visible(timeout=120_000)
    name = lab.rows().locator("td:first-child").first.inner_text()
    lab.rows().first.click()
    expect(lab.out.locator("tr.current")).to_contain_text(name)
    lab.holds("ex.selection is None", False)
