"""Which tensor of one model stands for which of another: by name, by origin, or by its readers."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.columns import NONE, Mask
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.roots import Root
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import back_edges, execution_order, longest_paths, reach
from graphlab.support.errors import UsageError, listing
from graphlab.support.notes import Note

_NO_NUMBERS = ("string", "resource", "variant")
_NUMBERING = re.compile(r"_+\d+$|_+$")


class Counterpart(NamedTuple):
    later: Tensor
    earlier: Sequence[Tensor]  # What it may stand for, the likeliest first.
    is_guess: bool  # No name of one format says so.


class Activations:
    """The tensors of a main graph that lie between the given inputs and outputs.

    One that is only quantized and dequantized again counts as the result of that, which is what
    the next layers get.
    """

    def __init__(self, model: Model, fed: Collection[Tensor], outputs: Sequence[Root]) -> None:
        self.model, self.graph, self.fed = model, model.graph, fed
        graph = model.graph
        self.outputs = {
            root: graph.inputs(root.id)[0] if kind == Kind.RESULT else Tensor(root.id, root.port)
            for root in outputs
            if (kind := graph.kind[root.id]) != Kind.FUNCTION
            if kind == Kind.RESULT or model.source.output_count(graph, root.id) != 0
        }
        given = graph.mask([tensor.node for tensor in fed])
        edges = graph.edges[graph.edges.data & ~given[graph.edges.dst]]
        src, dst = edges.src, edges.dst
        ends = graph.mask([tensor.node for tensor in self.outputs.values()])
        if graph.has(Trait.NESTED).any():  # A branch or loop reads what its bodies capture.
            inner = np.flatnonzero(graph.alive & (graph.scope != MAIN))
            owned = graph.calls[graph.has(Trait.NESTED)[graph.calls.src]]
            src, dst = np.r_[src, inner, owned.src], np.r_[dst, graph.scope[inner], owned.dst]
        needed = reach(ends, dst, src)
        is_source = graph.has(Trait.STATEFUL) & graph.ops & ~graph.has(Trait.VARIABLE)
        varies = reach(given | (is_source & ~graph.consumers(graph.edges.data)), src, dst)
        self.in_frames = self._in_branch_or_loop()
        shown = varies & (graph.scope == MAIN) & ~self.in_frames
        read = edges[needed[edges.dst] & shown[edges.src]]
        found = {*map(Tensor, read.src.tolist(), read.src_port.tolist()), *self.outputs.values()}
        self._place, order = np.zeros(graph.size, int), execution_order(graph)
        self._place[order] = np.arange(len(order))
        self.tensors = [
            tensor
            for tensor in sorted(found, key=self.order_of)
            if model.source.output_type(graph, tensor).dtype not in _NO_NUMBERS
        ]
        self._known = set(self.tensors)
        self.dequantized = self._find_round_trips()
        """By tensor: all the results of quantizing and dequantizing it."""

    def order_of(self, tensor: Tensor) -> tuple[int, int]:
        return int(self._place[tensor.node]), tensor.port

    def settled(self, tensor: Tensor) -> Tensor:
        return self.as_held(tensor)[0]

    def as_held(self, tensor: Tensor) -> list[Tensor]:
        """Return where the next layers get it: as integers if the file tells what those mean."""
        if (ends := self.dequantized.get(tensor)) is None:
            return [tensor]
        integers = list(dict.fromkeys(self.graph.inputs(end.node)[0] for end in ends))
        meanings = {self.model.source.quantization(self.graph, each) for each in integers}
        return ends if None in meanings or len(meanings) > 1 else integers

    @cached_property
    def layers(self) -> list[Tensor]:
        """The tensors that are no step of a round trip."""
        steps = {end for ends in self.dequantized.values() for end in ends}
        steps |= {self.graph.inputs(end.node)[0] for end in steps}
        return [tensor for tensor in self.tensors if tensor not in steps]

    def names(self, tensor: Tensor) -> Iterator[list[str]]:
        """Give its name, and then the names that it may have in a model that this was made from."""
        graph, source, origin = self.graph, self.model.source, self.graph.origin[tensor.node]
        yield [
            source.tensor_name(graph, end) for end in (tensor, *self.dequantized.get(tensor, ()))
        ]
        yield source.earlier_names(graph, tensor)
        if origin not in (NONE, tensor.node) and source.original.scope[origin] != MAIN:
            yield [source.tensor_name(source.original, Tensor(origin, tensor.port))]

    @cached_property
    def origins(self) -> list[tuple[str, str]]:
        """By node: its module and source line."""
        found = self.model.provenance
        return list(zip(found.module.to_pylist(), found.source.to_pylist(), strict=True))

    def varying_inputs(self, tensor: Tensor) -> list[Tensor]:
        return [each for each in self.graph.inputs(tensor.node) if each in self._known]

    def _in_branch_or_loop(self) -> Mask:
        """Select what lies between a Switch and its Merge, or in a loop's frame."""
        graph = self.graph
        if not graph.has(Trait.SWITCH | Trait.ENTER).any():
            return graph.mask([])
        closes_loop = back_edges(graph)
        joins = graph.has(Trait.MERGE) & ~graph.consumers(closes_loop)
        step = graph.has(Trait.SWITCH | Trait.ENTER) * 1 - joins - 2 * graph.has(Trait.EXIT)
        edges = graph.edges[~closes_loop]
        return np.asarray(longest_paths(graph.mask([]), edges, step[edges.dst]) > 0)

    def _find_round_trips(self) -> dict[Tensor, list[Tensor]]:
        graph, select = self.graph, self.model.source.dialect.select
        quantizes, restores = select(graph, ops.Quantize), select(graph, ops.Dequantize)
        if not restores.any():
            return {}
        readers, measures = defaultdict(list), select(graph, ops.Measure)
        for src, port, dst, _ in zip(*(c.tolist() for c in graph.edges.columns), strict=True):
            if not measures[dst]:
                readers[Tensor(src, port)].append(dst)
        found = {}
        for tensor in self.tensors:
            if quantizes[readers[tensor]].all():
                ends = [end for node in readers[tensor] for end in readers[Tensor(node)]]
                if ends and restores[ends].all():
                    found[tensor] = [Tensor(end) for end in ends if Tensor(end) in self._known]
        return {tensor: ends for tensor, ends in found.items() if ends}


def find_counterparts(before: Activations, after: Activations) -> list[Counterpart]:
    """Return one for each later tensor that may have one, in the order in which they are made."""
    is_one_format = before.model.format == after.model.format
    named = _by_name(before, after, is_one_format)
    found: dict[Tensor, list[Tensor]] = defaultdict(list)
    for old_root, new_root in pair_ends(list(before.outputs), list(after.outputs), by_place=True):
        tensor = before.outputs[old_root]
        while not is_one_format and before.graph.node_has(tensor.node, Trait.IDENTITY):
            tensor = before.graph.inputs(tensor.node)[0]
        found[after.outputs[new_root]].append(tensor)
    for old_end, new_end in _pair_inputs(before, after):
        found[new_end].append(old_end)
    sure = set(found) | (named.keys() if is_one_format else set())
    for new, olds in named.items():
        found[new] += olds
    _add_by_origin(before, after, found)
    if is_one_format:
        _add_by_readers(before, after, found)
    _add_activations(before, found)
    raw = {end: tensor for tensor, ends in before.dequantized.items() for end in ends}
    counterparts: dict[Tensor, Counterpart] = {}
    for new in sorted(filter(found.get, found), key=after.order_of):
        olds = list(dict.fromkeys(raw.get(old, old) for old in found[new]))
        counterparts.setdefault(after.settled(new), Counterpart(new, olds, new not in sure))
    return list(counterparts.values())


def _pair_inputs(before: Activations, after: Activations) -> list[tuple[Tensor, Tensor]]:
    old, new = (
        [root for root in side.model.root_rows if Tensor(root.id, root.port) in side.fed]
        for side in (before, after)
    )
    pairs = pair_ends(old, new, by_place=before.model.format != after.model.format)
    return [(Tensor(was.id, was.port), Tensor(now.id, now.port)) for was, now in pairs]


def pair_ends(
    old: Sequence[Root], new: Sequence[Root], *, by_place: bool
) -> list[tuple[Root, Root]]:
    """Pair inputs, or outputs: by a signature's key, by name, and perhaps the rest in order."""
    pairs: dict[Root, Root] = {}
    labels: Sequence[Callable[[Root], Hashable]] = (
        lambda root: root.key and (root.source, root.key),
        lambda root: root.name.removesuffix(":0"),
        lambda root: root.key or root.name.removesuffix(":0"),
    )
    for label in labels:
        labelled = {label(root): root for root in reversed(old) if label(root)}
        for root in new:
            if root not in pairs and label(root) in labelled:
                pairs[root] = labelled[label(root)]
    left, right = [r for r in old if r not in pairs.values()], [r for r in new if r not in pairs]
    if by_place and len(left) == len(right):
        pairs |= dict(zip(right, left, strict=True))
    return [(was, now) for now, was in pairs.items()]


def no_counterpart(before: Model, after: Model, lost: Sequence[str]) -> UsageError:
    text = (
        "{after} takes {lost}, for which {before} has no counterpart: it takes {inputs}. "
        "Both must run on the same inputs, so give those the same names."
    )
    inputs = dict.fromkeys(repr(root.name) for root in before.root_rows if root.role == "feed")
    names = {"lost": listing(list(map(repr, lost))), "inputs": listing(list(inputs)) or "none"}
    return UsageError(Note("no_counterpart", text, before=before.name, after=after.name, **names))


def _by_name(
    before: Activations, after: Activations, is_one_format: bool
) -> dict[Tensor, list[Tensor]]:
    """A converter names a fused op after all that is in it, of which the last is its result."""
    named: dict[str, list[Tensor]] = defaultdict(list)
    for tensor in before.layers:
        for name in {name for names in before.names(tensor) for name in names}:
            named[name].append(tensor)

    def may_be(old: Tensor, new: Tensor) -> bool:
        """PyTorch numbers its names anew in each export, so there a name proves little."""
        was, now = before.origins[old.node], after.origins[new.node]
        return not (was[1] and now[1]) or (is_one_format and was[0] == now[0])

    found = {}
    for new in after.layers:
        for names in after.names(new):
            olds = [old for name in names for old in named.get(name, ()) if may_be(old, new)]
            if olds:
                found[new] = sorted(olds, key=before.order_of, reverse=True)
                break
    return found


def _add_by_origin(
    before: Activations, after: Activations, found: dict[Tensor, list[Tensor]]
) -> None:
    """Pair in their order the tensors of which both models have as many from one place."""
    taken = {old for olds in found.values() for old in olds}
    for grouped in (_by_line_and_stem, _leaving_modules):
        old_groups, new_groups = grouped(before), grouped(after)
        for key, news in new_groups.items():
            if len(olds := old_groups.get(key, ())) == len(news):
                for old, new in zip(olds, news, strict=True):
                    if old not in taken and not found[new]:
                        found[new].append(old)
                        taken.add(old)


def _by_line_and_stem(side: Activations) -> Mapping[Hashable, Sequence[Tensor]]:
    groups: dict[Hashable, list[Tensor]] = defaultdict(list)
    for tensor in side.layers:
        if (origin := side.origins[tensor.node])[1]:
            name = side.model.source.tensor_name(side.graph, tensor)
            groups[origin, _NUMBERING.sub("", name)].append(tensor)
    return groups


def _leaving_modules(side: Activations) -> Mapping[Hashable, Sequence[Tensor]]:
    graph = side.graph
    groups: dict[Hashable, list[Tensor]] = defaultdict(list)
    for tensor in side.layers:
        module = side.origins[tensor.node][0]
        ends = side.dequantized.get(tensor, [tensor])
        others = (side.origins[node][0] for end in ends for node in graph.readers(end.node))
        if module and any(not f"{other}.".startswith(f"{module}.") for other in others):
            groups[module].append(tensor)
    return groups


def _add_activations(before: Activations, found: Mapping[Tensor, list[Tensor]]) -> None:
    """A quantizer drops the ReLU or Clip after a layer, whose range then does that work."""
    graph, taken = before.graph, {old for olds in found.values() for old in olds}
    is_elementwise = before.model.source.dialect.select(graph, ops.Elementwise)
    following = {
        inputs[0]: tensor
        for tensor in before.layers
        if is_elementwise[tensor.node] and tensor not in taken
        if len(inputs := before.varying_inputs(tensor)) == 1
    }
    for olds in found.values():
        olds += [following[old] for old in olds if old in following]


def _add_by_readers(
    before: Activations, after: Activations, found: dict[Tensor, list[Tensor]]
) -> None:
    """Where one op makes both tensors of a pair, what it reads may be a pair too.

    So a layer that took in the next one, and kept its own name, is seen to stand for that one.
    """
    taken = {old for olds in found.values() for old in olds}
    for new in reversed(after.layers):
        for old in found[new][:1]:
            inputs = before.varying_inputs(old), after.varying_inputs(new)
            is_alike = before.graph.op[old.node] == after.graph.op[new.node]
            if is_alike and len(inputs[0]) == len(inputs[1]):
                for was, now in zip(*inputs, strict=True):
                    if was not in taken:
                        found[now].insert(0, was)
                        taken.add(was)
