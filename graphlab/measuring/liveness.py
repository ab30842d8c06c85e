"""The activations that are alive at each node of a run.

One lives from the node that makes it to the last that reads it or a view of it. Inputs live from
the start, and fetches to the end. A body's activations come on top of those around its call.
"""

from itertools import accumulate
from typing import NamedTuple

from graphlab.core.graph import Tensor
from graphlab.core.traits import Kind
from graphlab.costing.buffers import Buffers
from graphlab.costing.execution import Execution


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
