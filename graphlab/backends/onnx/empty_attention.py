"""Putting each Attention into an If, whose first branch has the result for empty operands."""

import numpy as np
from onnx import GraphProto

from graphlab import ops
from graphlab.core.columns import NONE, Edges, Mask
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import NewNode
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning.dialect import NodeSpec
from graphlab.core.meaning.draft import Draft
from graphlab.core.model import Model
from graphlab.core.reasons import Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.ops import Node, Operand

_BRANCHES = ("else_branch", "then_branch")  # By selector.


def branch(model: Model, reason: Reason, not_plain: Reason) -> Edit:
    """Let each Attention become an If, with a copy of it in both branches."""
    edit, graph = Edit(model), model.graph
    draft = edit.builder.draft
    draft.use_types(model.types)
    for node in np.flatnonzero(_attentions(graph) & ~_guarded(graph)).tolist():
        if not (open_operands := _open_operands(draft, node)):
            continue
        if not _is_plain(draft, node):
            edit.keep([node], not_plain)
            continue
        least = Node("Min", [Node("Size", [operand]) for operand in open_operands])
        is_empty = edit.builder.expression(ops.Equal(least, 0), reason, node)
        _copy_into_branches(edit, node, is_empty, reason)
    return edit


def answer(model: Model, reason: Reason) -> Edit:
    """Replace the copies that `branch` made for empty operands by their results."""
    edit, graph = Edit(model), model.graph
    then_branches = graph.mask(graph.calls.src[graph.calls.dst_port == 1]) & (graph.origin == NONE)
    for node in np.flatnonzero(_attentions(graph) & graph.inside(then_branches)).tolist():
        results = _empty_results(edit.builder.draft, node)
        tensors = [edit.builder.expression(each, reason, node) for each in results]
        edit.builder.replace_outputs(node, tensors, reason)
    return edit


def _attentions(graph: Graph) -> Mask:
    return graph.ops & graph.op.where("Attention".__eq__)


def _guarded(graph: Graph) -> Mask:
    """Select the ops that are all of the else branch of a test like the one `branch` makes."""
    edges, calls = graph.edges, graph.calls
    chain = graph.op.where("Size".__eq__)
    for op in ("Min", "Equal", "If"):
        chain |= graph.op.where(op.__eq__) & graph.mask(edges.dst[chain[edges.src]])
    branches = graph.mask(calls.src[chain[calls.dst] & (calls.dst_port == 0)])
    op_counts = graph.count(graph.scope[graph.ops & graph.inside(branches)])
    return graph.inside(op_counts == 1)


def _open_operands(draft: Draft, node: int) -> list[Tensor]:
    queries_and_keys = filter(None, draft.inputs(node)[:2])
    return [tensor for tensor in queries_and_keys if not draft.type(tensor).elements]


def _is_plain(draft: Draft, node: int) -> bool:
    op = draft.op(node)
    if not isinstance(op, ops.Attention) or not draft.type(op.query).dtype:
        return False
    if op.heads and draft.type(op.query).rank != 3:
        return False
    if op.past_key is None:
        return draft.output_count(node) == 1
    # Without new keys, queries would still attend to the cache.
    query, key = (draft.type(each).shape or () for each in (op.query, op.key))
    return draft.output_count(node) == 3 and len(query) == 4 and key[2:3] == query[2:3] != (None,)


def _copy_into_branches(edit: Edit, node: int, condition: Tensor, reason: Reason) -> None:
    draft, graph = edit.builder.draft, edit.model.graph
    given, name = draft.node(node), graph.name_of(node)
    types = [draft.type(Tensor(node, port)) for port in range(given.outputs)]
    outputs = tuple(TensorType(known.dtype, known.numbers) for known in types)

    def add(label: str, spec: NodeSpec, scope: int, traits: int) -> int:
        row = NewNode(label, spec.op, graph.device[node], scope, spec.kind, traits)
        return int(edit.add_rows([row._replace(change=spec.change, made_for=node)], reason)[0])

    for selector, attribute in enumerate(_BRANCHES):
        body = graph.size + len(edit.proposal.added)
        add(f"{name}/{attribute}", NodeSpec("Graph", kind=Kind.FUNCTION), body, Trait.NESTED)
        edit.proposal.new_calls.append(Edges.of([body], NONE, node, selector))
        spec = NodeSpec(given.op, given.attributes, outputs=outputs)
        copy = add(f"{name}/{given.op}", spec, body, int(graph.traits[node]))
        for port, tensor in enumerate(given.inputs):
            if isinstance(tensor, Tensor):
                edit.connect([tensor.node], tensor.port, copy, port)
        for port, known in enumerate(outputs):
            spec = NodeSpec("Result", kind=Kind.RESULT, outputs=(known,))
            result = add(f"{name}/result", spec, body, Trait.MUST_RUN | Trait.NAMED_OUTPUT)
            edit.connect([copy], port, result, 0)
    bodies = {attribute: GraphProto(name=attribute) for attribute in _BRANCHES}
    edit.replace_with([node], NodeSpec("If", bodies, outputs=outputs), reason)
    edit.disconnect(graph.edges.into(node)).connect([condition.node], 0, node, 0)


def _empty_results(draft: Draft, node: int) -> list[Operand]:
    """Without queries the result is empty, and without keys each of its rows is a sum of none."""
    op = draft.op(node)
    assert isinstance(op, ops.Attention)
    features: Operand = ops.Shape(op.value, -1, None)
    if op.heads and op.key_heads:
        features = ops.Mul(features, op.heads // op.key_heads)
    shape = ops.Concat([ops.Shape(op.query, 0, -1), features], 0)
    zeros = ops.Expand(np.zeros((), draft.type(op.query).dtype), shape)
    if op.past_key is None:
        return [zeros]
    return [zeros, ops.Concat([op.past_key, op.key], 2), ops.Concat([op.past_value, op.value], 2)]
