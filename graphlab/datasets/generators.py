"""TensorFlow graphs of any size, to study how edges and transfers grow."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from graphlab.backends import loading
from graphlab.core.editing.node_changes import check_node_count
from graphlab.core.model import Model
from graphlab.support.arguments import whole_number

_FLOAT = {"T": "float32"}


class _Builder:
    def __init__(self, name: str, nodes: int) -> None:
        check_node_count(nodes, name)
        self._name = name
        self._nodes: list[tuple[str, str, str, dict[str, object]]] = []
        self._edges: list[tuple[str, str, bool]] = []
        self.add("x", "Placeholder", attributes={"dtype": "float32", "shape": (None, 8)})

    def add(
        self,
        name: str,
        op: str,
        inputs: Sequence[str] = (),
        waits: Sequence[str] = (),
        device: str = "",
        attributes: dict[str, object] | None = None,
    ) -> str:
        given = {**_FLOAT, "N": len(inputs)} if op == "AddN" else attributes or dict(_FLOAT)
        self._nodes.append((name, op, device, given | {"_output_shapes": [(None, 8)]}))
        self._edges += [(src, name, False) for src in inputs] + [(src, name, True) for src in waits]
        return name

    def scale(self, name: str, value: str, factor: int, waits: Sequence[str] = ()) -> str:
        """Add a node that no other computes, so that none is merged."""
        return self.add(name, "LeakyRelu", [value], waits, "", {**_FLOAT, "alpha": 1 / factor})

    def model(self, terms: Sequence[str]) -> Model:
        self.add("y", "AddN", terms)
        nodes = pd.DataFrame(self._nodes, columns=["name", "op", "device", "attributes"])
        edges = pd.DataFrame(self._edges, columns=["src", "dst", "control"])
        edges["dst_port"] = edges.groupby("dst").cumcount()
        return replace(loading.load((nodes, edges), fetch="y"), name=self._name)


def gates(fan_in: int = 10, fan_out: int = 10, length: int = 1) -> Model:
    """Return a chain of Identity gates, each with its own control inputs and control consumers.

    Bypassing one gate joins `fan_in` nodes to `fan_out`. Bypassing the chain also joins each
    gate's control inputs to the consumers of every later gate.
    """
    fan_in, fan_out = whole_number("fan_in", fan_in), whole_number("fan_out", fan_out)
    length = whole_number("length", length)
    graph = _Builder(f"gates({fan_in}, {fan_out}, {length})", length * (fan_in + fan_out + 1))
    gate, terms = "x", []
    for link in range(length):
        first = link * (fan_in + fan_out) + 1
        before = [graph.scale(f"gate_{link}/in_{i}", "x", first + i) for i in range(fan_in)]
        gate = graph.add(f"gate_{link}/gate", "Identity", [gate], before)
        terms += [
            graph.scale(f"gate_{link}/out_{i}", "x", first + fan_in + i, [gate])
            for i in range(fan_out)
        ]
    return graph.model(terms)


def towers(count: int = 2, depth: int = 4) -> Model:
    """Return towers on one GPU each, whose layers read weights that are made on the CPU."""
    count, depth = whole_number("count", count), whole_number("depth", depth)
    graph = _Builder(f"towers({count}, {depth})", (2 * count + 1) * depth)
    weights = [graph.scale(f"weight_{layer}", "x", layer + 1) for layer in range(depth)]
    terms = []
    for tower in range(count):
        value, device = "x", f"/device:GPU:{tower}"
        for layer, weight in enumerate(weights):
            scope = f"tower_{tower}/layer_{layer}"
            read = graph.add(f"{scope}/read", "Identity", [weight], device=device)
            value = graph.add(f"{scope}/mul", "Mul", [value, read], device=device)
        terms.append(value)
    return graph.model(terms)
