"""From the piece of each block to models that run by themselves."""

from dataclasses import replace
from functools import cached_property
from itertools import count, groupby, islice
from typing import NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.editing.apply import apply
from graphlab.core.editing.cropping import Crops
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.retyping import stale_nodes
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Reason
from graphlab.core.roots import INFERRED, USER, Root, root_table
from graphlab.core.state import holders
from graphlab.core.traits import Trait
from graphlab.core.types import TensorType
from graphlab.core.walks import fan_in, fan_out, reach
from graphlab.splitting.blocks import Blocks
from graphlab.support.errors import UsageError

_ELSEWHERE = Reason("in_another_piece", "Another piece computes it.")
_SETTING_UP = ("init", "restore", "save", "queue")


class Contents(NamedTuple):
    piece: int
    nodes: Mask  # Of the main graph, with those that it repeats.
    received: list[Tensor]
    sent: list[Tensor]
    measured: dict[int, Tensor]  # By node: what it takes a size from, in place of its own input.


class PieceBuilder:
    def __init__(self, blocks: Blocks, pieces: Ids) -> None:
        self.blocks, self.model, self.graph = blocks, blocks.run.model, blocks.graph
        self.count = int(pieces.max()) + 1
        # By node. NONE for one that is repeated.
        self.piece: Ids = np.where(blocks.is_placed, pieces[blocks.of_node], NONE)
        self.assumed: dict[Tensor, Tensor] = {}  # By cache: one that is taken to be as long.

    def contents(self) -> list[Contents]:
        """Work from the last piece to the first, since each computes what the later ones need."""
        blocks, graph, wanted, found = self.blocks, self.graph, set[Tensor](), []
        loose = blocks.run.fetched & blocks.nodes & ~blocks.is_placed
        for piece in reversed(range(self.count)):
            sent = sorted(tensor for tensor in wanted if self.piece[tensor.node] == piece)
            ends = (blocks.targets & (self.piece == piece)) | graph.mask([t.node for t in sent])
            ends |= loose & (piece == self.count - 1)
            is_foreign = blocks.is_placed & (self.piece != piece)
            edges = blocks.edges[~is_foreign[blocks.edges.src]]
            nodes = reach(ends, edges.dst, edges.src)
            arriving = blocks.edges[is_foreign[blocks.edges.src] & nodes[blocks.edges.dst]]
            received = sorted({*map(Tensor, arriving.src.tolist(), arriving.src_port.tolist())})
            measured = self._measured_here(piece, received, nodes)
            received = [tensor for tensor in received if tensor.node not in measured]
            edges = edges[~graph.mask([*measured])[edges.dst]]
            nodes = reach(ends | graph.mask([*measured]), edges.dst, edges.src)
            found.append(Contents(piece, nodes, received, sent, measured))
            wanted.update(received)
        return found[::-1]

    def build(self, contents: Contents, name: str) -> Model:
        model, graph, source = self.model, self.graph, self.model.source
        is_cut = graph.mask([tensor.node for tensor in contents.received])
        remeasures = graph.mask([*contents.measured])
        edges = graph.edges[~is_cut[graph.edges.src] & ~remeasures[graph.edges.dst]]
        stays = fan_in(graph, contents.nodes | self._setting_up(contents.nodes), edges)

        edit = Edit(model)
        edit.proposal.roots = root_table(self._roots(contents, stays))
        edit.disconnect(remeasures[graph.edges.dst])
        for node, tensor in contents.measured.items():
            edit.connect(*tensor, node, 0)
        for _, tensors in groupby(contents.received, lambda tensor: tensor.node):
            if not isinstance(source, Crops):
                raise UsageError(f"A {source.container} cannot start at an inner tensor.")
            source.crop(edit, list(tensors), _ELSEWHERE, self._type_of_input)
        # A format either redirects the readers to a new input, or makes an input of the node.
        stays |= is_cut & ~graph.mask([tensor.node for tensor in edit.proposal.redirects])
        edit.remove(graph.alive & ~stays, _ELSEWHERE)
        return replace(apply(edit).model, name=name, warnings=(), digest=None)

    def _roots(self, contents: Contents, stays: Mask) -> list[Root]:
        graph, source, run = self.graph, self.model.source, self.blocks.run

        def new(role: str, tensors: list[Tensor]) -> list[Root]:
            names = (source.tensor_name(graph, tensor) for tensor in tensors)
            return [
                Root(name, role, USER, *tensor, fed=role == "feed")
                for name, tensor in zip(names, tensors, strict=True)
            ]

        is_output = (
            run.fetched & contents.nodes & ~(self.blocks.is_placed & (self.piece != contents.piece))
        )
        own = [
            root._replace(source=USER) if (root.role, root.source) == ("fetch", INFERRED) else root
            for root in self.model.root_rows
            if (is_output if root.role == "fetch" else stays)[root.id]
        ]
        outputs = {root.name for root in own if root.role == "fetch"}
        sent = [root for root in new("fetch", contents.sent) if root.name not in outputs]
        return [*new("feed", contents.received), *own, *sent]

    def _setting_up(self, nodes: Mask) -> Mask:
        """Select the ops that fill a piece's state: if they suffice, those that fill no other."""
        model, graph, state = self.model, self.graph, self.blocks.is_state
        if not (state & nodes).any():
            return graph.mask([])
        runners = {root.source for root in model.root_rows if root.role == "queue"}
        fillers = graph.mask([root.id for root in model.root_rows if root.source in runners])
        fillers |= model.in_role(*_SETTING_UP)
        has_variables = (nodes & graph.has(Trait.VARIABLE)).any()
        is_restored = has_variables and model.source.variables(model, None) is not None
        exclusive = fillers & ~fan_out(graph, state & ~nodes)
        if not is_restored and (exclusive & fan_out(graph, state & nodes)).any():
            fillers = exclusive
        held, before = state & nodes, graph.mask([])
        while (held != before).any():  # What fills a queue may read from another.
            chosen = fillers & fan_out(graph, held)
            held, before = held | (holders(graph) & fan_in(graph, chosen)), held
        return chosen

    def _measured_here(self, piece: int, received: list[Tensor], nodes: Mask) -> dict[int, Tensor]:
        """A piece takes a size from a tensor that it has anyway, rather than ask for another.

        The two must be proved alike, or else an earlier piece sends the size. That cannot be done
        for the cache of a later piece, whose length exporters often read for all layers. There the
        file's own claim that two caches are equally long is taken, and listed in `assumed`.
        """
        blocks, edges = self.blocks, self.blocks.edges
        is_measure, is_input = blocks.is_measure, blocks.is_input
        is_read = self.graph.mask(edges.src[(nodes & ~is_measure)[edges.dst]])
        looks = edges.dst[(nodes & is_measure)[edges.dst] & (is_input & ~is_read)[edges.src]]
        inputs = map(Tensor, np.flatnonzero(is_input & is_read).tolist())
        at_hand = [*(tensor for tensor in received if not is_measure[tensor.node]), *inputs]
        found = {}
        for node in {*looks.tolist(), *(t.node for t in received if is_measure[t.node])}:
            op, rows = blocks.run.draft.op(node), self.graph.edges.into(node)
            if not isinstance(op, ops.Shape) or len(self.graph.edges[rows]) != 1:
                continue
            (own,) = self.graph.inputs(node)
            if own in at_hand:
                found[node] = own
            elif proved := [tensor for tensor in at_hand if self._shows_same(op, own, tensor)]:
                found[node] = proved[0]
            elif self._owner_of_cache[own.node] > piece:
                caches = (tensor for tensor in at_hand if self._owner_of_cache[tensor.node] != NONE)
                for tensor in islice(
                    (t for t in caches if self._shows_same(op, own, t, stated=True)), 1
                ):
                    found[node], self.assumed[own] = tensor, tensor
        return found

    def _shows_same(
        self, op: ops.Shape, own: Tensor, other: Tensor, *, stated: bool = False
    ) -> bool:
        """An op that takes a whole shape may name its input's dtype in an attribute."""
        first, second = map(self.model.types.proved_here, (own, other))
        if first.shape is None or second.shape is None:
            return False
        axes, is_whole = slice(op.start, op.stop), not op.start and op.stop is None
        is_same = None not in first.shape[axes] and first.shape[axes] == second.shape[axes]
        if stated:
            is_same = self._tied_sizes[own][axes] == self._tied_sizes[other][axes]
        return is_same and (not is_whole or first.dtype == second.dtype)

    @cached_property
    def _owner_of_cache(self) -> Ids:
        """By input that the model only appends to: the first piece that does. Else NONE."""
        graph, edges = self.graph, self.blocks.edges
        joins = self.model.source.dialect.select(graph, ops.Concat)
        is_used = graph.mask(edges.src[(graph.ops & ~joins & ~self.blocks.is_measure)[edges.dst]])
        edges = edges[joins[edges.dst] & (self.model.fed & ~is_used)[edges.src]]
        owner = np.where(graph.mask(edges.src), self.count, NONE)
        np.minimum.at(owner, edges.src, self.piece[edges.dst])
        return owner

    @cached_property
    def _tied_sizes(self) -> dict[Tensor, list[object]]:
        """By input: a key for each axis. Axes share one if named alike and tied by ops."""
        types, numbers = self.model.types, count(1 << 20, 1 << 10)
        known = {tensor: types.proved_here(tensor) for tensor in self.model.fed_tensors}
        apart = {t: [n or next(numbers) for n in k.numbers or ()] for t, k in known.items()}
        return {
            tensor: [*zip(sizes, known[tensor].for_people().shape or (), strict=True)]
            for tensor, sizes in types.sizes_that_run(apart).items()
        }

    def _type_of_input(self, tensor: Tensor) -> TensorType:
        """It is for any sizes that the whole takes, and not for those of the workload."""
        types = self.model.types
        stated = types.stated(tensor)
        if stated.shape is None:
            return stated.completed_by(types.expected().of(tensor))
        return (
            stated.with_shape(types.proved.of(tensor).shape) if self._stale[tensor.node] else stated
        )

    @cached_property
    def _stale(self) -> Mask:
        return stale_nodes(self.model)
