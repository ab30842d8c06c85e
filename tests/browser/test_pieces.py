from playwright.sync_api import expect


def test_placement_splits_verifies_and_colours_the_map(lab):
    lab.run("ex = gl.explore('onnx_decoder'); ex")
    lab.tab("Placement")
    lab.button("Split").click()
    expect(lab.out).to_contain_text("cannot be balanced")
    lab.field("Input sizes").press_sequentially("batch=1 seq=4 past=8\n")
    lab.field("Pieces").press_sequentially("3\n")
    expect(lab.out).to_contain_text("3 pieces, with")
    expect(lab.out).to_contain_text(lab.value("gl.split(ex.model, 3, ex.shapes).headline"))
    lab.button("Verify pieces").click()
    expect(lab.out).to_contain_text("equal: Ran 3 pieces")
    lab.tab("Graph")
    lab.field("Colour by").select_option("piece")
    expect(lab.out.locator(".gl-map-legend")).to_contain_text("piece 2")
