"""Tiny graphs as text, so that a test shows its input beside its expected output.

    x = Placeholder()
    i = Identity(x, ^c) @/cpu:1
    s = Split(axis, x, num_split=2)

Types default to float32, and `Const(value=3)` takes its type from its value.
"""

import re

import numpy as np

import graphlab as gl
from graphlab.backends.tensorflow.payload import set_attributes
from graphlab.backends.tensorflow.registry import registry
from graphlab.backends.tensorflow.schema import full

_LINE = re.compile(r"(\S+) = (\w+)\((.*?)(?:(?:^|(?<=\()|, )(\w+=.*))?\)(?: @(\S+))?")


def graph_def(text):
    graph = full("GraphDef")(versions={"producer": 1000})
    for line in filter(None, map(str.strip, re.split(r"[\n;]", text))):
        name, op, inputs, options, device = _LINE.fullmatch(line).groups()
        inputs = inputs.split(", ") if inputs else []
        node = graph.node.add(name=name, op=op, input=inputs, device=device or "")
        given = eval(f"dict({options or ''})", {"np": np})
        set_attributes(node, registry().get(op), _defaults(op, inputs, given) | given)
    return graph


def _defaults(op, inputs, given):
    if op == "Const":
        value = np.asarray(given.pop("value", 1.0))
        dtype = given.get("dtype") or {"f": "float32", "i": "int32", "b": "bool"}[value.dtype.kind]
        return {"dtype": dtype, "value": value.astype(dtype)}
    count = sum(not name.startswith("^") for name in inputs)
    by_type = {"type": "float32", "list(type)": ["float32"] * count, "shape": (), "string": ""}
    declared = registry()[op].attr if op in registry() else []
    return {
        attr.name: count if attr.name == "N" else by_type.get(attr.type)
        for attr in declared
        if not attr.HasField("default_value") or attr.name == "T"
    }


def model(text, **roots):
    return gl.load(graph_def(text), **roots)


def lines(model, function=""):
    """Return `{name: "Op(inputs)"}` for one body, with control inputs sorted."""
    nodes, edges = model.nodes, model.edges
    nodes = nodes[(nodes["function"] == function) & (nodes["kind"] == "op")]
    listed = {}
    for node, name, op in zip(nodes.index, nodes["name"], nodes["op"], strict=True):
        into = list(edges[edges["dst"] == node].itertuples())
        data = [f"{e.src_name}:{e.src_port}".removesuffix(":0") for e in into if not e.control]
        control = sorted(f"^{e.src_name}" for e in into if e.control)
        listed[name] = f"{op}({', '.join(data + control)})"
    return listed


def verdict(trace, name):
    """Return the last `(action, reason)` recorded for a node."""
    last = trace.why(name).iloc[-1]
    return last["action"], last["reason"]
