"""Write the pass reference, the API reference and the drawings."""

from scripts.manual import DOCS, api, concepts, gallery


def main() -> None:
    drawings = {name: gallery.draw(gallery.run(name)) for name in gallery.EXAMPLES}
    drawings |= concepts.drawings()
    for stale in (DOCS / "drawings").glob("*.svg"):
        stale.unlink()
    for name, svg in drawings.items():
        (DOCS / "drawings" / f"{name}.svg").write_text(svg, encoding="utf-8")
    (DOCS / "passes.md").write_text(gallery.reference(), encoding="utf-8")
    (DOCS / "api.md").write_text(api.reference(), encoding="utf-8")


main()
