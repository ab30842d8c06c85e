"""Tiny graphs side by side, as SVG. Unlike the map, these show every node and every edge."""

import re
from collections.abc import Mapping
from html import escape
from typing import NamedTuple

import numpy as np
import pygraphviz

import graphlab as gl

_MARGIN, _GAP, _TITLE = 12, 36, 22
_PORT_NAMES = {"Switch": ("false", "true"), "VariableV2": ("ref",), "Assign": ("ref",)}

# The colours are the map's. The paper is opaque, so a page of either shade can hold it.
_STYLE = """
svg { color: #1f2630; font-family: Helvetica, Arial, "Liberation Sans", sans-serif }
.paper { fill: #fff }
@media screen and (prefers-color-scheme: dark) { svg { color: #e3e8ee } .paper { fill: #14171c } }
text { fill: currentColor }
.title { font-size: 12px; fill-opacity: .7; text-anchor: middle }
.node polygon, .cluster polygon { fill: #7c8ba1; fill-opacity: .07; stroke: #7c8ba1 }
.cluster polygon { stroke-opacity: .4 }
.node text { font-size: 12px; font-weight: 600 }
.node text + text { font-size: 10.5px; font-weight: 400 }
.root polygon { stroke-width: 3 }
.gone polygon { fill: #f3a63c; fill-opacity: .25; stroke: #e08a14 }
.new polygon { fill: #2b8fcf; fill-opacity: .2; stroke: #2b8fcf }
.dead { opacity: .4 }
.edge path { stroke: #7c8ba1 }
.edge polygon { fill: #7c8ba1; stroke: none }
.control path { stroke: #d0605e; stroke-dasharray: 4 3 }
.control polygon { fill: #d0605e }
"""


class Panel(NamedTuple):
    title: str
    model: gl.Model
    marks: Mapping[int, str] = {}  # By id: "gone", "new" or "dead".
    devices: Mapping[int, str] | None = None  # By default, those that the nodes ask for.


def before_and_after(trace: gl.Trace, titles: tuple[str, str] = ("before", "after")) -> str:
    """Draw a trace's input and its result, coloured by its decisions."""
    before, after = trace[0].model, trace.model
    gone = dict.fromkeys(before.nodes.index.difference(after.nodes.index), "gone")
    new = dict.fromkeys(trace.decisions.query("action in ('added', 'rewritten')")["id"], "new")
    return side_by_side(Panel(titles[0], before, gone), Panel(titles[1], after, new))


def side_by_side(*panels: Panel) -> str:
    left, bottom, parts = _MARGIN, 0, []
    for panel in panels:
        width, height, elements = _rendered(_graph(panel))
        room = max(width, 6 * len(panel.title))
        parts.append(f'<text class="title" x="{left + room // 2}" y="{_TITLE}">')
        parts.append(f"{escape(panel.title)}</text>\n")
        corner = f"{left + (room - width) // 2} {_TITLE + 6}"
        parts.append(f'<g transform="translate({corner})">{elements}</g>\n')
        left, bottom = left + room + _GAP, max(bottom, _TITLE + 6 + height)
    width, height = left - _GAP + _MARGIN, bottom + _MARGIN
    size = f'width="{width}" height="{height}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}">\n'
        f'<style>{_STYLE}</style>\n<rect class="paper" {size} rx="6"/>\n{"".join(parts)}</svg>\n'
    )


def _graph(panel: Panel) -> pygraphviz.AGraph:
    model, marks = panel.model, panel.marks
    graph = pygraphviz.AGraph(directed=True, strict=False, bgcolor="transparent")
    graph.graph_attr.update(nodesep=0.2, ranksep=0.33, fontname="Helvetica", fontsize=11)
    graph.node_attr.update(shape="box", fontname="Helvetica", fontsize=11, height=0.3)
    graph.edge_attr.update(arrowsize=0.7, fontname="Helvetica", fontsize=10)

    nodes, edges = model.nodes, model.edges
    devices = nodes["device"] if panel.devices is None else panel.devices
    roots = set(model.roots.query("role != 'feed'")["id"])
    # An ONNX output is a row of its own. The node that gives it stands for it.
    outputs = edges[edges["dst"].isin(nodes.query("kind == 'result' and function == ''").index)]
    roots |= set(outputs["src"])
    nodes, edges = nodes.drop(outputs["dst"]), edges.drop(outputs.index)
    for node in nodes.itertuples():
        classes = [marks.get(node.Index), "root" if node.Index in roots else None]
        label = _label(model, node, devices[node.Index])
        graph.add_node(node.Index, label=label, **{"class": " ".join(filter(None, classes))})
    for function, body in nodes[nodes["function"] != ""].groupby("function"):
        graph.add_subgraph(body.index, name=f"cluster_{function}", label=function, labeljust="l")
    for edge in edges.itertuples():
        classes = ["control"] * edge.control
        classes += ["dead"] * ("dead" in (marks.get(edge.src), marks.get(edge.dst)))
        ports = () if edge.control else _PORT_NAMES.get(nodes.at[edge.src, "op"], ())
        label = f" {ports[edge.src_port]}" if ports else ""
        graph.add_edge(edge.src, edge.dst, label=label, **{"class": " ".join(classes)})
    return graph


def _label(model: gl.Model, node, device: str) -> str:
    """Return the node's name, over its op and whatever else tells it from others."""
    what = node.op
    if node.kind == "weight" or node.op == "Const":
        value = model.constant(node.Index)
        what = np.array2string(value, separator=", ", precision=3).replace("\n", "")
    elif node.kind == "input":
        what = model.listing(node.Index, hops=0).partition(": ")[2].partition(" = ")[0]
    place = device.replace("/device:", "").removeprefix("/").upper()
    return f"{node.name}\\n{what} on {place}" if place else f"{node.name}\\n{what}"


def _rendered(graph: pygraphviz.AGraph) -> tuple[int, int, str]:
    """Return Graphviz's picture, with its size, and without what the style sheet sets."""
    svg = graph.draw(format="svg", prog="dot").decode()
    width, height = re.search(r'<svg width="(\d+)pt" height="(\d+)pt"', svg).groups()
    elements = svg[svg.index("<g ") : svg.rindex("</svg>")]
    elements = re.sub(r"<!--.*?-->\n|<title>%\d+</title>\n", "", elements)
    elements = re.sub(r' (id|font-family|xml:space|stroke)="[^"]*"| fill="black"', "", elements)
    return int(width), int(height), elements
