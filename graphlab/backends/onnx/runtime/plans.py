"""What ONNX Runtime made of a model, read from the optimized file that it writes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from graphlab.backends.onnx.protos import graphs_in
from graphlab.backends.running.program import Kernel, Plan
from graphlab.core.graph import Graph
from graphlab.core.traits import Kind

_HELPERS = re.compile(
    "Reorder(In|Out)put|Memcpy(From|To)Host|Reshape|Transpose|Cast|Squeeze|Unsqueeze|Identity"
)
# A kernel for the blocked layout is named after the tensor that it replaces.
_BLOCKED = re.compile(r"(.*?)(_bn|_mul)?_nchwc(_token_\d+)?")
_REPEAT = re.compile(r"_token_\d+")


def read_plan(
    given: bytes,
    optimized: bytes,
    node_named: Callable[[str], int | None],
    inputs: Mapping[str, int],
) -> Plan:
    """`node_named` finds the node that a name in either file stands for."""
    message = ModelProto.FromString(given)
    made = [
        (name, row)
        for node in _nodes(message.graph)
        if (row := node_named(node.name)) is not None
        for name in filter(None, node.output)
    ]
    uses = Counter(name for name, _ in made)  # Bodies side by side may use the same names.
    makers = {name: row for name, row in made if uses[name] == 1} | dict(inputs)
    for function in message.functions:
        for node in _nodes(function):
            if (row := node_named(node.name)) is not None:
                makers |= {f"_inlfunc_{function.name}_{name}": row for name in node.output}

    kernels, unnamed = [], Counter[str]()
    for node in _nodes(ModelProto.FromString(optimized).graph):
        op, row = node.op_type, node_named(node.name)
        if row is None and (blocked := _BLOCKED.fullmatch(node.name)):
            row = makers.get(blocked[1], makers.get(_REPEAT.sub("", blocked[1])))
        for name in node.output:  # Each further call of a function gives its tensors new names.
            if name.startswith("_inlfunc_") and (first := _REPEAT.sub("", name, 1)) in makers:
                makers.setdefault(name, makers[first])
        unnamed[op] += not node.name
        name = node.name or numbered(op, unnamed[op])
        reads, writes = (tuple(filter(None, names)) for names in (node.input, node.output))
        kernels.append(Kernel(name, op, row, reads, writes, bool(_HELPERS.fullmatch(op))))
    return Plan(kernels, makers)


def input_nodes(graph: Graph) -> dict[str, int]:
    rows = np.flatnonzero(graph.of_kind(Kind.INPUT))
    return dict(zip(graph.names_of(rows), rows.tolist(), strict=True))


def numbered(op: str, number: int) -> str:
    """Name a kernel that has no name, by its place among such kernels of its op."""
    return f"{op} number {number}"


def _nodes(graph: GraphProto | FunctionProto) -> Iterator[NodeProto]:
    for node in graph.node:
        for _, body in graphs_in(node.attribute):
            yield from _nodes(body)
        if node.op_type != "Constant":
            yield node
