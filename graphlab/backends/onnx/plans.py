"""What ONNX Runtime made of a model, read from the optimized file that it writes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import repeat

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from graphlab.backends.onnx.protos import graphs_in
from graphlab.backends.running.program import Kernel, Plan
from graphlab.backends.running.tracing import trace_kernels
from graphlab.core.columns import NONE, Ids
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.traits import Kind

_HELPERS = re.compile(
    "Reorder(In|Out)put|Memcpy(From|To)Host|Reshape|Transpose|Cast|Squeeze|Unsqueeze|Identity"
)
# A kernel for the blocked layout is named after the tensor that it replaces.
_BLOCKED = re.compile(r"(.*?)(_bn|_mul)?_nchwc(_token_\d+)?")
_FUSION = re.compile(r"/\w+Fusion/?(_token_\d+)?$")
_REPEAT = re.compile(r"_token_\d+")


def read_plan(
    given: bytes,
    optimized: bytes,
    node_named: Callable[[str], int | None],
    inputs: Mapping[str, int],
) -> Plan:
    """`node_named` finds the node that a name in either file stands for."""
    makers = _makers(ModelProto.FromString(given), node_named) | dict(inputs)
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


def absorbers(model: Model, after: Graph, given: bytes, optimized: bytes) -> Ids:
    """By node of the model: the node of `after` that does its work and that of others, or NONE."""
    known, made = _by_name(model.graph), _by_name(after)
    plan = read_plan(
        given,
        optimized,
        lambda name: known.get(name, known.get(_FUSION.sub("", name))),
        input_nodes(model.graph),
    )
    tracing, found = trace_kernels(model, plan), np.full(model.graph.size + 1, NONE)
    sizes = Counter(tracing.lead.tolist())
    for lead, kernel in tracing.main_kernels.items():
        if sizes[lead] > 1:
            found[lead] = made.get(kernel.name, NONE)
    return found[tracing.lead]  # The last entry stands for NONE.


def _by_name(graph: Graph) -> dict[str, int]:
    rows = np.flatnonzero(graph.ops)
    names = graph.names_of(rows)
    uses = Counter(names)
    return {name: row for name, row in zip(names, rows.tolist(), strict=True) if uses[name] == 1}


def _makers(model: ModelProto, node_named: Callable[[str], int | None]) -> dict[str, int]:
    """Return the node behind each tensor, under the name that it has once calls are inlined."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    @cache
    def results(function: tuple[str, str, str]) -> list[int | None]:
        return list(map(dict(made_in(functions[function])).get, functions[function].output))

    def made_in(body: GraphProto | FunctionProto) -> Iterator[tuple[str, int]]:
        for node in _nodes(body):
            callee = node.domain, node.op_type, node.overload
            rows = results(callee) if callee in functions else repeat(node_named(node.name))
            ends = zip(node.output, rows, strict=False)
            yield from ((name, row) for name, row in ends if name and row is not None)

    made = list(made_in(model.graph))
    for function in model.functions:
        made += [(f"_inlfunc_{function.name}_{name}", row) for name, row in made_in(function)]
    uses = Counter(name for name, _ in made)  # Bodies side by side may use the same names.
    return {name: row for name, row in made if uses[name] == 1}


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
