import pytest
from playwright.sync_api import expect

import graphlab as gl
from tests import corpus, graphs, hostile
from tests.browser import chromium
from tests.drawing.pictures import REPORT, SMALLEST_ON_SCREEN
from tests.pipeline.test_fusions import folded_layers
from tests.reporting.test_sweep_report import sweep_table


@pytest.fixture(scope="module")
def _browser():
    with chromium.watched_page() as watched:
        yield watched


@pytest.fixture
def opened(_browser, tmp_path):
    """Any page error, dialog or outside request fails the test."""
    page, faults = _browser

    def open_report(subject, **options):
        page.set_viewport_size({"width": 1280, "height": 720})
        page.emulate_media(media="screen")
        page.goto(gl.report(subject, tmp_path / "r.html", **options).as_uri())
        expect(page.locator(".gl-plot:not(:has(.main-svg))")).to_have_count(0)
        expect(page.locator("output")).to_contain_text("1 to")
        return page

    yield open_report
    found, faults[:] = list(faults), []
    assert found == []


def assert_is_all_text(page):
    injected = "main :is(img, script:not([type]), a[href=x], a[*|href=x])"
    assert page.evaluate("(any) => document.querySelectorAll(any).length", injected) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280


def first_row(page, query):
    page.get_by_role("searchbox").fill(query)
    return page.locator(".listing tbody tr").first.locator("td").all_text_contents()


def test_the_first_screen_has_the_verdict_the_figures_and_the_map(opened):
    trace = gl.run(gl.datasets.load("two_towers"))
    page = opened(trace)
    assert page.locator("#summary li:visible").count() == 5
    for part in (".verdict", "#summary .findings:visible", ".figures", ".map > div > svg"):
        box = page.locator(part).bounding_box()
        assert box["height"] > 40
        assert box["y"] + box["height"] <= 720
    assert page.locator(".map").evaluate(SMALLEST_ON_SCREEN) >= 10
    before, after = trace.steps["nodes"].iloc[[0, -1]]
    expect(page.locator(".figures tbody tr").first).to_contain_text(f"Nodes{before} {after}")
    links = page.locator("nav a").evaluate_all("(all) => all.map((link) => link.hash)")
    assert links == page.locator("section").evaluate_all("(all) => all.map((s) => `#${s.id}`)")
    titles = set(page.locator("figcaption b").all_text_contents())
    assert {"Nodes by step", "Control edges by step", "Nodes per device by step"} <= titles
    assert page.locator(".modebar-btn").count() == 0  # One of plotly's buttons uploads the data.

    changed = sum(step.status == "changed" for step in trace)
    expect(page.locator("#steps tbody tr:visible")).to_have_count(changed + 1)
    page.locator("#steps .fold input").check()
    expect(page.locator("#steps tbody tr:visible")).to_have_count(len(trace))

    page.set_viewport_size({"width": 390, "height": 720})
    expect(page.locator(".gl-plot").first.locator("svg").first).to_have_attribute("width", "366")
    page.wait_for_timeout(100)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    areas = page.locator(".nsewdrag").evaluate_all("(all) => all.map((a) => a.getBBox().width)")
    assert min(areas) > 240


def test_a_node_is_found_first_by_its_own_name_with_its_fate_in_words(opened):
    model = graphs.model(
        """net/x_copy = Placeholder(); x = Placeholder(); i = Identity(x); a = Neg(i); b = Neg(i)
        y = AddN(a, b, net/x_copy); unused = Abs(x)""",
        fetch="y",
    )
    page = opened([gl.run(model, "cleanup"), gl.run(model, "model_pruner")])
    assert [first_row(page, query)[0] for query in ("x", "x:0", "^x", "X")] == ["x"] * 4
    name, op, cleaned, pruned = first_row(page, "b")
    assert (name, op) == ("b", "Neg")
    assert "has the same op, device, attributes and inputs. Merged into a." in cleaned
    assert "unchanged No pass removed or rewrote it." in pruned
    page.locator(".listing .link").first.click()
    expect(page.get_by_role("searchbox")).to_have_value("a")
    assert first_row(page, "REMOVED abs")[0] == "unused"
    assert first_row(page, "typo") == []
    expect(page.locator("output")).to_have_text("No node matches, and the table has them all.")
    left, right = (found.bounding_box() for found in page.locator(".map").all())
    assert left["y"] == right["y"]
    assert left["width"] >= REPORT[0] + 2


def test_a_fused_layer_is_listed_by_its_own_name_with_what_it_absorbed(opened):
    page = opened(folded_layers())
    name, op, story = first_row(page, "conv")
    assert (name, op) == ("conv", "Conv")
    assert story.startswith("fused")
    assert "BatchNormalization norm, Add shift" in story
    assert "removed" not in story
    assert "Reshape flatten" in first_row(page, "shift")[2]


def test_the_last_node_of_a_large_model_is_in_the_page(opened):
    trace = gl.run(gl.load(corpus.path("metagraph/resnet101-train-12k.meta")))
    page = opened(trace)
    names = trace[0].model.nodes["name"]
    for name in (names.iloc[-1], "RunUpdateOps/update_ops", "input", "conv0/W"):
        found, _, story = first_row(page, f"{name}:0")
        assert found == name
        assert trace.why(name).iloc[-1]["action"] in story
        assert trace.why(name).iloc[-1]["explanation"].split(".")[0] in story


def test_the_runs_of_a_sweep_can_be_sorted_and_all_are_printed(opened):
    runs = [(f"m{number}.pb", "mild", 1000, number * 7 % 30) for number in range(30)]
    page = opened(sweep_table(("broken.pb", "mild"), *runs))
    after = page.locator(".listing tbody tr:visible td:nth-child(4)")
    page.get_by_role("button", name="nodes after").click()
    assert after.all_text_contents() == [str(number) for number in range(25)]
    page.get_by_role("button", name="nodes after").click()
    page.get_by_role("button", name="Next").click()
    assert after.all_text_contents() == ["4", "3", "2", "1", "0", ""]
    page.emulate_media(media="print")
    assert after.count() == 31
    page.emulate_media(media="screen")
    assert first_row(page, "error")[0] == "broken.pb"


def test_no_table_of_a_comparison_leaves_its_column_on_screen_or_paper(opened):
    model = gl.datasets.load("onnx_branches")
    traces = [gl.run(model, name) for name in ("cleanup", "model_pruner", "inference")]
    blank = {"verdict": "equal", "tensor": None, "max_error": None, "culprit": None}
    steps = [trace.steps.reset_index()[["step", "pass"]][1:] for trace in traces]
    verdicts = [table.assign(**blank, detail="Compared it. " * 20) for table in steps]
    page = opened(traces, verification=verdicts)
    too_wide = """(tables) => tables.filter((table) =>
        table.offsetWidth > table.closest(".columns > *").offsetWidth + 1).length"""
    for media in ("screen", "print"):
        page.emulate_media(media=media)
        assert page.locator(".columns table").count() >= 6
        assert page.locator(".columns table").evaluate_all(too_wide) == 0


def test_hostile_names_stay_text_in_a_report(opened, tmp_path):
    model = hostile.model(tmp_path / "<img src=x>.pb")
    page = opened({hostile.NAMES[1]: gl.run(model), hostile.NAMES[2]: gl.run(model, [])})
    assert_is_all_text(page)
    assert page.locator("h1").first.inner_text().startswith("<img src=x>.pb")
    assert {"<a href=x>link</a>", "{{7*7}}"} <= set(page.locator("#ops td").all_text_contents())
    for name in hostile.NAMES[:5]:
        page.get_by_role("searchbox").fill(name)
        assert f"{name}_unused" in page.locator(".listing td").all_text_contents()
        assert_is_all_text(page)


def test_hostile_names_stay_text_in_the_plots_of_a_report(opened, tmp_path):
    page = opened(gl.run(hostile.model(tmp_path / "m.pb")))
    labels = {"<a href=x>link</a>", "{{7*7}}"}
    assert labels <= set(page.locator(".ytick").all_text_contents())
    assert_is_all_text(page)
    page.set_viewport_size({"width": 390, "height": 720})
    expect(page.locator(".annotation-text", has_text="<a href=x>link</a>").first).to_be_attached()
    assert_is_all_text(page)


def test_hostile_names_stay_text_in_a_sweep_report_and_its_hover_labels(opened):
    link = hostile.NAMES[2]
    page = opened(sweep_table(*((name, link, 10, 5) for name in hostile.NAMES)))
    page.locator(".nsewdrag").first.hover(position={"x": 50, "y": 10}, force=True)
    expect(page.locator(".hovertext")).to_contain_text(hostile.NAMES[0] + link)
    assert_is_all_text(page)
    assert set(hostile.NAMES) <= set(page.locator(".listing td").all_text_contents())
