"""Refusing an edit after which the graph would be broken, or its runtime would not load it."""

import numpy as np

from graphlab.core.columns import NONE, Edges, Ids, Mask, each_row, int32, pair_keys
from graphlab.core.editing.proposal import Proposal, join
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.problems import illegal_cycles
from graphlab.core.reasons import Action
from graphlab.core.source import Source
from graphlab.core.traits import CHANGES_FRAME, Kind, Trait
from graphlab.core.walks import back_edges, execution_order, reach
from graphlab.support.errors import PassError

_KEEPS_ITS_TYPE = (
    Trait.IDENTITY | Trait.IDENTITY_N | Trait.STOP_GRADIENT | Trait.SUM | Trait.DROPOUT
) | (Trait.TAKE | Trait.SKIP | Trait.REPEAT | Trait.SHARD | Trait.MAP | Trait.PARALLEL_MAP)


def check_edit(before: Model, graph: Graph, proposal: Proposal) -> Ids:
    """Raise a `PassError` unless `graph`, which the proposal made, is wired soundly.

    Returns the nodes that now read a tensor of another shape.
    """
    edges, calls = graph.edges, graph.calls
    # Removing and bypassing cannot make a cycle or leave a function.
    is_rewired = proposal.new_edges or proposal.redirects or len(proposal.nodes(Action.MERGED))
    if is_rewired:
        _refuse_any(
            graph,
            _out_of_reach(graph, edges[graph.scope.take(edges.src) != graph.scope.take(edges.dst)]),
            "The edit makes {dst} read {src}, which is in another function.",
        )
    _refuse_any(
        graph,
        edges[~graph.alive.take(edges.src)],
        "The edit removes {src}, which {dst} still reads. Bypass it, or remove its readers too.",
    )
    _refuse_any(
        graph, calls[~graph.alive[calls.src]], "The edit removes {src}, which {dst} still calls."
    )
    _refuse_any(
        graph,
        edges[edges.control & graph.of_kind(Kind.RESULT).take(edges.dst)],
        "The edit makes the result {dst} wait for {src}, but a result can only name a value.",
    )
    reshaped = _check_stand_ins(before, proposal)
    if is_rewired and not before.flaws and (cyclic := illegal_cycles(graph)).any():
        raise PassError(f"The edit makes a cycle through {graph.label(int(cyclic.argmax()))!r}.")
    _check_frames(before, graph, proposal)
    return reshaped


def _refuse_any(graph: Graph, bad: Edges, complaint: str) -> None:
    if len(bad):
        src, dst = graph.label(bad.src[0]), graph.label(bad.dst[0])
        raise PassError(complaint.format(src=repr(src), dst=repr(dst)))


def _out_of_reach(graph: Graph, crossing: Edges) -> Edges:
    """Of the edges between scopes, return those that are no capture from a graph around a body."""
    owned = graph.calls[graph.has(Trait.NESTED)[graph.calls.src]]
    around = dict(each_row(owned.src, graph.scope[owned.dst]))
    outer, inner = graph.scope[crossing.src], graph.scope[crossing.dst]
    rows = []
    for row in np.unique(pair_keys(outer, inner), return_index=True)[1].tolist():
        scope = int(inner[row])
        while scope != outer[row] and scope != MAIN and scope in around:
            scope = around[scope]
        if scope != outer[row]:
            rows.append(row)
    return crossing[int32(rows)]


def _check_frames(before: Model, graph: Graph, proposal: Proposal) -> None:
    if not (before.graph.has(Trait.ENTER).any() and _may_cross_frames(before.graph, proposal)):
        return
    crossed = crossed_frames(graph, before.source)
    if crossed and not crossed_frames(before.graph, before.source):
        node, first, second = map(graph.label, crossed)
        raise PassError(
            f"After the edit, {node!r} has inputs from different loops: {first!r} and {second!r}. "
            "A value enters a loop through an Enter, and leaves it through an Exit."
        )


def _may_cross_frames(graph: Graph, proposal: Proposal) -> bool:
    """Pruning cannot, and so it does not pay for the check."""
    if _replaced(proposal).size or graph.has(CHANGES_FRAME)[proposal.nodes(Action.BYPASSED)].any():
        return True
    merges = [d for d in proposal.decisions if d.action is Action.MERGED and d.targets is not None]
    if not merges:
        return False
    edges = graph.edges[~graph.has(Trait.EXIT)[graph.edges.dst]]
    in_a_loop = reach(graph.has(Trait.ENTER), edges.src, edges.dst)
    return any((in_a_loop[merge.nodes] != in_a_loop[merge.targets]).any() for merge in merges)


def _replaced(proposal: Proposal) -> Ids:
    return join([r.nodes for r in proposal.rewrites if r.change and r.change.outputs is not None])


def _check_stand_ins(model: Model, proposal: Proposal) -> Ids:
    """What a reader gets in place of a bypassed or merged node must have that node's dtype.

    Returns the readers that get another shape.
    """
    graph = model.graph
    pairs = []
    bypassed = proposal.nodes(Action.BYPASSED)
    doubtful = bypassed[(graph.traits[bypassed] & np.uint64(_KEEPS_ITS_TYPE)) == 0]
    for old in _read_outputs(graph, doubtful):
        pairs += [(old, new) for new in graph.ports(old.node)[old.port : old.port + 1] if new]
    for merge in () if proposal.merges_twins else proposal.decisions:
        if merge.action is Action.MERGED and merge.targets is not None:
            differs = _differ(model, merge.nodes, merge.targets)
            into = dict(each_row(merge.nodes[differs], merge.targets[differs]))
            pairs += [
                (old, Tensor(into[old.node], old.port))
                for old in _read_outputs(graph, int32(list(into)))
            ]
    reshaped = []
    for old, new in pairs:
        _check_port(model, graph, new)
        had, has = model.types.for_checks(old).dtype, model.types.for_checks(new).dtype
        if had and has and had != has:
            raise PassError(
                f"The readers of {graph.label(old.node)!r} need {had}, and the edit gives them "
                f"{graph.label(new.node)!r}, which is {has}."
            )
        if model.types.for_checks(old).contradicts(model.types.for_checks(new)):
            reshaped.append(old.node)
    if not reshaped:
        return int32([])
    edges = graph.edges[graph.edges.data]
    handed_on = edges[graph.mask(bypassed)[edges.dst]]
    gone = reach(graph.mask(reshaped), handed_on.src, handed_on.dst)
    return np.unique(edges.dst[gone[edges.src]])


def _differ(model: Model, nodes: Ids, others: Ids) -> Mask:
    """Tell which pairs could have other dtypes: not those of one op with the same attributes."""
    graph, keys = model.graph, model.source.attribute_keys
    pairs = zip(keys(graph, nodes), keys(graph, others), strict=True)
    differs: Mask = graph.op.codes[nodes] != graph.op.codes[others]
    differs |= np.array([first != second for first, second in pairs], bool)
    return differs


def check_ports(before: Model, graph: Graph, proposal: Proposal) -> None:
    """A rewritten or replaced node must still have each output that is read."""
    if not len(nodes := join([*proposal.retyped, _replaced(proposal)])):
        return
    changed = graph.mask(nodes)
    roots = proposal.roots[changed[proposal.roots["id"]] & (proposal.roots["port"] > 0)]
    named = map(Tensor, roots["id"].tolist(), roots["port"].tolist())
    for tensor in (*_read_outputs(graph, np.flatnonzero(changed)), *named):
        _check_port(before, graph, tensor)


def _read_outputs(graph: Graph, nodes: Ids) -> list[Tensor]:
    if not len(nodes):
        return []
    read = graph.edges[graph.mask(nodes)[graph.edges.src] & graph.edges.data]
    return list(dict.fromkeys(map(Tensor, read.src.tolist(), read.src_port.tolist())))


def _check_port(model: Model, graph: Graph, tensor: Tensor) -> None:
    count = model.source.output_count(graph, tensor.node)
    if count is not None and tensor.port >= count:
        raise PassError(
            f"Output {tensor.port} of {graph.label(tensor.node)!r} would be read, but after the "
            f"edit that node ({graph.op[tensor.node]}) has {count}."
        )


# Keeping nodes inside the Enter-and-Exit loops that they are meant for.


def frame_anchors(graph: Graph) -> dict[int, int]:
    """By node in a loop: a node of its frame that runs in every turn, and that it follows.

    That is a Merge at the loop's head, or else an Enter.
    """
    if not graph.has(Trait.ENTER).any():
        return {}
    closes_loop = back_edges(graph)
    edges = graph.edges[~closes_loop]
    heads = set(graph.edges.dst[closes_loop].tolist())
    anchors: dict[int, int] = {}
    outside: dict[int, int] = {}  # By anchor: an anchor of the frame around its own.
    for node in execution_order(graph).tolist():
        found = [anchors[src] for src in edges.src[edges.into(node)].tolist() if src in anchors]
        anchor = next((each for each in found if each in heads), found[0] if found else NONE)
        if graph.node_has(node, Trait.ENTER):
            outside[node], anchor = anchor, node
        elif node in heads:
            outside[node], anchor = outside.get(anchor, NONE), node
        elif graph.node_has(node, Trait.EXIT):
            anchor = outside.get(anchor, NONE)
        if anchor != NONE:
            anchors[node] = anchor
    return anchors


def crossed_frames(graph: Graph, source: Source) -> tuple[int, int, int] | None:
    """Return a node and two of its inputs that are in different loops, if there is such a node.

    A value gets into a loop through an Enter alone, and out through an Exit.
    """
    enters, exits = graph.has(Trait.ENTER).tolist(), graph.has(Trait.EXIT).tolist()
    if not any(enters):
        return None
    edges, forward = graph.edges, graph.edges[~back_edges(graph)]
    any_input = np.full(graph.size, NONE)
    any_input[forward.dst] = forward.src
    frames: dict[int, tuple[object, ...]] = {}  # The names of the loops around a node's outputs.
    order = execution_order(graph)
    for node, src in each_row(order, any_input[order]):
        frame = frames.get(src, ())
        if enters[node]:
            frame = (*frame, source.attributes(graph, node).get("frame_name"))
        frames[node] = frame[:-1] if exits[node] else frame
    for dst, src, other in each_row(edges.dst, edges.src, any_input[edges.dst]):
        if frames.get(src, ()) != frames.get(other, ()):
            return dst, src, other
    return None
