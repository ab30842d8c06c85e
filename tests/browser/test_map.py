from playwright.sync_api import expect

import graphlab as gl
from tests import graphs
from tests.drawing.pictures import EXPLORER, SMALLEST_ON_SCREEN
from tests.drawing.test_overview import network


def box(lab, title):
    return lab.out.locator(".gm-box").filter(has=lab.page.get_by_text(title, exact=True)).first


def settled_rect(lab, element):
    lab.page.wait_for_function(
        "!document.querySelector('.gl-map').getAnimations({subtree: true}).length"
    )
    return element.locator(".gm-face").bounding_box()


def test_the_map_opens_steps_finds_and_shares_its_selection(lab):
    text = "x = Placeholder(); c = NoOp(^x); gate/i = Identity(x); gate/n = Abs(gate/i); "
    text += "; ".join(f"y{n} = Neg(gate/n, ^c) @/gpu:0" for n in range(182))
    gl.save(graphs.model(text), lab.folder / "hub.pb")
    lab.run("ex = gl.explore('hub.pb'); ex.apply('model_pruner'); ex.tab = 'Graph'; ex")
    expect(box(lab, "gate").locator(".gm-badge")).to_have_text("\N{MINUS SIGN}1")

    box(lab, "gate").click()
    expect(box(lab, "i")).to_contain_class("gm-gone")
    place = settled_rect(lab, box(lab, "n"))
    lab.execute("ex.step = 0")
    expect(box(lab, "i")).not_to_contain_class("gm-gone")
    assert settled_rect(lab, box(lab, "n")) == place
    lab.execute("ex.step = 1")
    lab.out.get_by_role("button", name="Next change").click()
    lab.holds("ex.selection", "gate/i")

    box(lab, "n").click()
    lab.holds("ex.selection", "gate/n")
    lab.out.get_by_text("182 more consumers").click()
    lab.out.locator(".gl-map-list").get_by_title("y7", exact=True).click()
    expect(lab.out.locator(".gm-selected .gm-title")).to_have_text("y7")
    expect(lab.out.locator(".gl-inspector")).to_contain_text("y7")

    lab.field("Find a node").press_sequentially("y181\n")
    lab.holds("ex.selection", "y181")
    expect(lab.out.locator(".gm-selected")).to_be_in_viewport()

    control = lab.out.locator(".gm-control .gm-line").first
    expect(control).not_to_have_css("stroke-dasharray", "none")
    lab.out.locator(".gl-map").get_by_role("button", name="Control edges").click()
    expect(control).to_be_hidden()
    lab.field("Colour by").select_option("device")
    expect(lab.out.locator(".gl-map-legend")).to_contain_text("GPU:0", ignore_case=True)


def test_the_first_map_is_whole_and_legible_beside_the_file_browser(lab):
    text = f"x = Placeholder(); i = Identity(x); {network('net/', 46)[0]}"
    gl.save(graphs.model(text), lab.folder / "deep.pb")
    lab.run("ex = gl.explore('deep.pb'); ex.apply('model_pruner'); ex.tab = 'Graph'; ex")
    settled_rect(lab, box(lab, "x"))
    expect(lab.page.locator("#filebrowser")).to_be_visible()
    frame = lab.out.locator(".gl-map-frame")
    outer, inner = frame.bounding_box(), frame.locator("svg > g").bounding_box()
    assert outer["width"] >= EXPLORER[0]
    assert outer["height"] >= EXPLORER[1]
    for start, length in (("x", "width"), ("y", "height")):
        assert 0 <= inner[start] - outer[start] <= outer[length] - inner[length]
    assert frame.evaluate(SMALLEST_ON_SCREEN) >= 10


def test_the_map_alone_pans_zooms_and_opens_a_call(lab):
    lab.run("view = gl.widgets.GraphView(gl.datasets.load('keras_classifier')); view")
    saving = box(lab, "Saving")
    saving.wait_for()
    fitted = settled_rect(lab, saving)
    x, y = fitted["x"] + 20, fitted["y"] + 10
    lab.page.mouse.move(x, y)
    lab.page.mouse.down()
    lab.page.mouse.move(x - 80, y + 40, steps=4)
    lab.page.mouse.up()
    moved = settled_rect(lab, saving)
    assert (round(moved["x"] - fitted["x"]), round(moved["y"] - fitted["y"])) == (-80, 40)
    lab.page.mouse.wheel(0, -120)
    lab.button("Zoom in").click()
    assert settled_rect(lab, saving)["width"] > 1.4 * fitted["width"]
    lab.button("Fit").click()
    assert settled_rect(lab, saving) == fitted

    saving.click()
    expect(saving).to_contain_class("gm-open")
    call = lab.out.locator(
        f".gm-node.gm-group[data-box^='{saving.get_attribute('data-box')}.']"
    ).last
    key = call.get_attribute("data-box")
    settled_rect(lab, call)
    call.dblclick()
    expect(lab.out.locator(f"[data-box='{key}']")).to_contain_class("gm-open")
    lab.holds("view.session.selection.startswith('StatefulPartitionedCall')", True)
    lab.button("Reset").click()
    expect(saving).not_to_contain_class("gm-open")
