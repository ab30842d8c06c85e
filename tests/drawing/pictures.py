"""Reading a map's SVG back, as a viewer would see it."""

import itertools
import re
from typing import NamedTuple
from xml.etree import ElementTree

from graphlab.drawing.map import MOST_BOXES

# The frames at 1280 x 720, in pixels. Tests in the browser confirm both.
EXPLORER, REPORT = (830, 385), (568, 490)

SMALLEST_ON_SCREEN = """(map) => Math.min(...[...map.querySelectorAll("text, tspan")].map(
    (text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"""


class Seen(NamedTuple):
    key: str
    node: int | None
    title: str
    note: str
    classes: set[str]
    rect: tuple[float, float, float, float]
    badges: dict[str, str]
    tint: str | None


class Picture:
    def __init__(self, svg):
        self.root = ElementTree.fromstring(f"<all>{getattr(svg, '_svg', svg)}</all>")
        self.boxes = [_seen(group) for group in self.having("box")]

    def __getitem__(self, title):
        [box] = [box for box in self.boxes if box.title == title]
        return box

    def having(self, *names):
        return [element for element in self.root.iter() if _classes(element) >= set(names)]

    def texts(self, *names):
        return ["".join(element.itertext()).strip() for element in self.having(*names)]

    def titles(self, having=None):
        return [box.title for box in self.boxes if having is None or having in box.classes]

    def smallest_text(self, frame):
        """Return the size in pixels of the smallest text, with the whole map fitted in a frame."""
        [style] = [e.text for e in self.root.iter() if e.tag.endswith("style")]
        [inner] = [e for e in self.root.iter() if e.tag.endswith("svg") and "x" in e.attrib]
        left, top, width, height = map(float, inner.get("viewBox").split())
        for x, y, w, h in (box.rect for box in self.boxes):
            assert left < x < x + w < left + width
            assert top < y < y + h < top + height
        sizes = map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", style))
        return min(sizes) * min(frame[0] / width, frame[1] / height, 1)

    def check(self):
        """Boxes are few, each is inside its parent, and none overlaps a sibling."""
        assert len(self.boxes) <= MOST_BOXES
        rects = {box.key: box.rect for box in self.boxes}
        for parent, keys in itertools.groupby(sorted(rects, key=_parent), key=_parent):
            siblings = [rects[key] for key in keys]
            for (x1, y1, w1, h1), (x2, y2, w2, h2) in itertools.combinations(siblings, 2):
                assert x1 + w1 <= x2 or x2 + w2 <= x1 or y1 + h1 <= y2 or y2 + h2 <= y1
            if parent in rects:
                left, top, width, height = rects[parent]
                for x, y, w, h in siblings:
                    assert left < x < x + w < left + width
                    assert top < y < y + h < top + height
        return self


def _parent(key):
    return key.rpartition(".")[0]


def _classes(element):
    return {name.removeprefix("gm-") for name in element.get("class", "").split()}


def _seen(group):
    parts = {name: part for part in group for name in _classes(part)}
    x, y = map(float, re.findall(r"-?[\d.]+", group.get("transform")))
    title, face = parts["title"], parts["face"]
    times = [span.text for span in title if "times" in _classes(span)]
    return Seen(
        group.get("data-box"),
        group.get("data-node") and int(group.get("data-node")),
        "".join([title.text or "", *times]).replace("\N{MULTIPLICATION SIGN}", "x"),
        parts["note"].text if "note" in parts else "",
        _classes(group),
        (x, y, float(face.get("width")), float(face.get("height"))),
        {
            kind: "".join(parts[kind].itertext()).replace("\N{MINUS SIGN}", "-")
            for kind in ("nodes", "edges")
            if kind in parts
        },
        parts["tint"].get("fill") if "tint" in parts else None,
    )
