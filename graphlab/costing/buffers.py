"""Which tensors take memory of their own and for how long, and the bytes that each node moves."""

from collections.abc import Iterable
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from graphlab import ops
from graphlab.backends.inference import outputs_by_node
from graphlab.core.columns import Mask, each_row
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.model import Model
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import downstream
from graphlab.costing.execution import Execution


def views(model: Model) -> Mask:
    """Select the nodes whose output is their input's buffer, untouched."""
    graph, table = model.graph, model.source.dialect.table
    is_view = graph.op.where(lambda op: op in table and table[op].meaning.is_view)
    is_view &= ~graph.has(RUNS_FUNCTIONS | Trait.UNKNOWN)
    is_view |= graph.has(HANDS_ON_INPUT | Trait.IDENTITY_N | Trait.MERGE | Trait.OPTIONAL_INPUT)
    is_view |= graph.of_kind(Kind.RESULT) | (graph.has(Trait.DROPOUT) & ~graph.has(Trait.STATEFUL))
    return is_view & ~model.fed & graph.consumers(graph.edges.data)


def stored(model: Model) -> Mask:
    """Select the constants and variables, which hold their memory throughout."""
    graph = model.graph
    holds_state = graph.has(Trait.REF_OUTPUT) & ~graph.consumers(graph.edges.data)
    return (graph.has(Trait.CONSTANT | Trait.VARIABLE) & ~model.fed) | holds_state


class Buffers:
    """A tensor is a view of another's buffer, or a weight, or an activation."""

    def __init__(self, draft: Draft) -> None:
        self.draft, graph, fed = draft, draft.graph, draft.model.fed
        self.size = cache(lambda tensor: draft.type(tensor).bytes)
        data = graph.edges[graph.edges.data]
        self.inputs, self.outputs = cache(graph.inputs), cache(self._outputs)
        self._all_outputs = outputs_by_node(draft.model)
        further = data[data.src_port > 0]
        self._further_read = set(each_row(further.src, further.src_port))

        self.is_input = fed | graph.has(Trait.PLACEHOLDER) | graph.of_kind(Kind.INPUT)
        self._is_stored, self._is_view = stored(draft.model), views(draft.model)
        self._in_place = graph.has(Trait.REF_OUTPUT) & graph.mask(data.dst)
        self._picks = draft.source.dialect.select(graph, ops.Lookup)
        self._reads_shapes = draft.source.dialect.select(graph, ops.Measure)
        self._moves_nothing = self._is_view | self._is_stored | self.is_input | ~graph.ops
        self._moves_nothing |= graph.has(RUNS_FUNCTIONS)
        varies = self.is_input | graph.has(Trait.STATEFUL | RUNS_FUNCTIONS)
        self._varies = downstream(graph, varies | graph.of_kind(Kind.ARGUMENT))
        self._owners: dict[Tensor, Tensor] = {}

    def _outputs(self, node: int) -> list[Tensor]:
        """A further output without a size or a reader is scratch, such as a batch norm's."""
        return [
            tensor
            for tensor in self._all_outputs(node)
            if tensor.port == 0 or tensor in self._further_read or self.size(tensor) is not None
        ]

    def owner(self, tensor: Tensor) -> Tensor:
        """Return the tensor whose buffer this one uses."""
        passed = []
        while tensor not in self._owners:
            self._owners[tensor] = tensor  # Also ends a cycle.
            passed.append(tensor)
            tensor = self._viewed(tensor)
        self._owners.update(dict.fromkeys(passed, self._owners[tensor]))
        return self._owners[tensor]

    def _viewed(self, tensor: Tensor) -> Tensor:
        node, graph = tensor.node, self.draft.graph
        if not (self._is_view[node] or self._in_place[node]):
            return tensor
        inputs = self.inputs(node)
        if graph.node_has(node, Trait.IDENTITY_N) and tensor.port < len(inputs):
            return inputs[tensor.port]
        return inputs[0] if tensor.port == 0 or graph.node_has(node, Trait.SWITCH) else tensor

    def is_activation(self, tensor: Tensor) -> bool:
        """What constants alone decide is none: a runtime can compute it once, as it loads."""
        node = tensor.node
        return (
            bool(self._varies[node] and not self._is_stored[node])
            and self.owner(tensor) == tensor
            and self.draft.type(tensor).dtype != "resource"
        )

    def is_opaque(self, tensor: Tensor) -> bool:
        return self.draft.type(tensor).dtype in ("string", "variant")

    def bytes_written(self, node: int) -> int | None:
        if self._moves_nothing[node]:
            return 0
        if not self.outputs(node) and self._takes_handle(node):
            return None
        return self._total(self.outputs(node))

    def bytes_read(self, node: int) -> int | None:
        if self._moves_nothing[node] or self._reads_shapes[node]:
            return 0
        if self._picks[node]:  # It reads only the elements that it returns.
            inputs, table = self.inputs(node), self.draft.source.dialect.table
            port = min(table[self.draft.op_name(node)].weights or [0])  # That of the table.
            return self._total([*self.outputs(node), *inputs[:port], *inputs[port + 1 :]])
        return self._total(self.inputs(node))

    def _takes_handle(self, node: int) -> bool:
        return any(self.draft.type(tensor).dtype == "resource" for tensor in self.inputs(node))

    def _total(self, tensors: Iterable[Tensor]) -> int | None:
        sizes = [self.size(tensor) for tensor in tensors]
        return None if None in sizes else sum(filter(None, sizes))


class Load(NamedTuple):
    """Some tensors: the bytes of those with a known size, and how many others there are."""

    bytes: int = 0
    unsized: int = 0
    opaque: int = 0  # Strings and variants, which no shape gives a size.

    @property
    def figure(self) -> int | None:
        """Opaque tensors are left out, or one file name would hide the memory of a whole run."""
        return None if self.unsized or (self.opaque and not self.bytes) else self.bytes

    def plus(self, other: "Load", sign: int = 1) -> "Load":
        return Load(
            self.bytes + sign * other.bytes,
            self.unsized + sign * other.unsized,
            self.opaque + sign * other.opaque,
        )

    def at_least(self, other: "Load") -> "Load":
        return Load(*map(max, self, other))


class Liveness:
    """The activations that are alive at each node of a run.

    One lives from the node that makes it to the last that reads it or a view of it. Inputs live
    from the start, and fetches to the end. A body's come on top of those around its call.
    """

    def __init__(self, buffers: Buffers, execution: Execution) -> None:
        self._buffers, self._execution = buffers, execution
        self._function: list[int] = buffers.draft.graph.scope.tolist()
        self._position = {r: at for rows in execution.rows.values() for at, r in enumerate(rows)}
        self._spans: dict[int, dict[Tensor, list[int]]] = {}  # The first and last position.
        self._site: dict[int, int] = {}  # By function: the call around which most is alive.
        self.live: dict[int, Load] = {}
        self._find_spans()
        for function in execution.rows:
            self._add_up(function)
        self.order = self._spliced_order()
        self.peak_node = max(self.order, key=lambda node: self.live[node].bytes, default=None)
        self._charge_callers()

    @property
    def activations(self) -> list[Tensor]:
        return [tensor for spans in self._spans.values() for tensor in spans]

    def alive_at(self, node: int) -> list[Tensor]:
        found: list[Tensor] = []
        at: int | None = node
        while at is not None:
            function, position = self._function[at], self._position[at]
            found += [
                tensor
                for tensor, (first, last) in self._spans[function].items()
                if first <= position <= last and (at == node or tensor.node != at)
            ]
            at = self._site.get(function)
        return found

    def _find_spans(self) -> None:
        buffers, execution, graph = self._buffers, self._execution, self._buffers.draft.graph
        is_argument = graph.of_kind(Kind.ARGUMENT)
        lasts = execution.fetched | graph.of_kind(Kind.RESULT)
        captured: dict[int, set[Tensor]] = {}  # By caller: what its bodies read from outside.
        for function, rows in reversed(execution.rows.items()):
            callers = execution.callers[function]
            spans = self._spans[function] = {}
            for position, row in enumerate(rows):
                is_given = buffers.is_input[row] or is_argument[row]
                if not (is_argument[row] and callers):  # Else the caller holds it.
                    for tensor in filter(buffers.is_activation, buffers.outputs(row)):
                        spans[tensor] = [0 if is_given else position, position]
                used = [*buffers.inputs(row), *captured.get(row, ())]
                ends = [(tensor, position) for tensor in used]
                if lasts[row]:
                    kept = buffers.outputs(row) if graph.kind[row] != Kind.RESULT else used
                    ends += [(tensor, len(rows) - 1) for tensor in kept]
                for tensor, end in ends:
                    owner = buffers.owner(tensor)
                    if owner in spans:
                        spans[owner][1] = max(spans[owner][1], end)
                    elif self._function[owner.node] != function:
                        for caller in callers:
                            captured.setdefault(caller, set()).add(owner)

    def _load(self, tensor: Tensor) -> Load:
        if (size := self._buffers.size(tensor)) is not None:
            return Load(size)
        return Load(opaque=1) if self._buffers.is_opaque(tensor) else Load(unsized=1)

    def _around(self, caller: int) -> Load:
        """What is alive while a call's body runs: its own outputs are not there yet."""
        load = self.live[caller]
        for tensor in self._buffers.outputs(caller):
            if tensor in self._spans[self._function[caller]]:
                load = load.plus(self._load(tensor), -1)
        return load

    def _add_up(self, function: int) -> None:
        rows = self._execution.rows[function]
        changes = [Load()] * (len(rows) + 1)
        callers = self._execution.callers[function]
        around = {caller: self._around(caller) for caller in callers if caller in self.live}
        if around:
            self._site[function] = max(around, key=around.__getitem__)
            changes[0] = around[self._site[function]]
        for tensor, (first, last) in self._spans[function].items():
            load = self._load(tensor)
            changes[first] = changes[first].plus(load)
            changes[last + 1] = changes[last + 1].plus(load, -1)
        self.live.update(zip(rows, accumulate(changes, Load.plus), strict=False))

    def _charge_callers(self) -> None:
        """Raise each call to the most that is alive inside it."""
        around = {
            caller: self._around(caller)
            for callers in self._execution.callers.values()
            for caller in callers
        }
        for function, rows in reversed(self._execution.rows.items()):
            if function not in self._site or not rows:
                continue
            most = Load(*map(max, zip(*(self.live[row] for row in rows), strict=True)))
            own = most.plus(around[self._site[function]], -1)
            for caller in self._execution.callers[function]:
                self.live[caller] = self.live[caller].at_least(around[caller].plus(own))

    def _spliced_order(self) -> list[int]:
        """List each body once, just before the call that it is counted under."""
        bodies: dict[int | None, list[int]] = {}
        for function, rows in self._execution.rows.items():
            bodies.setdefault(self._site.get(function), []).extend(rows)
        order, pending = [], bodies.pop(None)[::-1]
        while pending:
            if pending[-1] in bodies:
                pending += bodies.pop(pending[-1])[::-1]
            else:
                order.append(pending.pop())
        return order
