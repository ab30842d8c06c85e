"""The names of a graph's tensors, as a saved file has them and as users give them."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from graphlab.backends.onnx.payload import OnnxPayload
from graphlab.core.columns import each_row
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.names import split_port
from graphlab.core.traits import Kind
from graphlab.support.errors import NAMES_TO_COMPARE, UsageError, did_you_mean, listing


class FreshNames:
    """Hands out names that are not taken, by adding `_1`, `_2` and so on."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._last_suffix: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self._last_suffix[wanted] = self._last_suffix.get(wanted, 0) + 1
            name = f"{wanted}_{self._last_suffix[wanted]}"
        self.taken.add(name)
        return name


class TensorNames:
    def __init__(self, graph: Graph, payload: OnnxPayload) -> None:
        self.graph, self._payload = graph, payload

    def of(self, tensor: Tensor) -> str:
        if tensor in self.lent:
            return self.lent[tensor]
        own = self._payload.own_names(self.graph, tensor.node)
        return own[tensor.port] if 0 <= tensor.port < len(own) else self.graph.name_of(tensor.node)

    @cached_property
    def lent(self) -> dict[tuple[int, int], str]:
        """The names that results give to the ops' outputs which they read."""
        graph, edges = self.graph, self.graph.edges
        lends = graph.of_kind(Kind.RESULT)[edges.dst] & graph.ops[edges.src]
        lenders = edges[lends & (graph.scope[edges.src] == graph.scope[edges.dst])][::-1]
        tensors = each_row(lenders.src, lenders.src_port)
        return dict(zip(tensors, graph.names_of(lenders.dst), strict=True))

    def find(self, name: str) -> Tensor:
        """Resolve a tensor's name, or failing that `node` or `node:port`."""
        graph, (stem, port) = self.graph, split_port(name)
        if name in self._in_main:
            return self._in_main[name]
        if not port and stem in self._in_main:
            return self._in_main[stem]
        for wanted, wanted_port in ((name, 0), (stem, port)):
            if (node := self._nodes.get(wanted)) is not None:
                outputs = self._payload.own_names(graph, node)
                if wanted_port < len(outputs) and outputs[wanted_port]:
                    return Tensor(node, wanted_port)
                ports = [f"{output!r} (port {i})" for i, output in enumerate(outputs) if output]
                raise UsageError(
                    f"There is no tensor {name!r}: {wanted!r} gives {listing(ports) or 'nothing'}."
                )
        if stem in self._in_main:
            raise UsageError(
                f"There is no tensor {name!r}: {stem!r} is a tensor, with only port 0."
            )
        raise self._unknown(name)

    @cached_property
    def _in_main(self) -> dict[str, Tensor]:
        graph, found = self.graph, {}
        # Later kinds win: an input takes over the name of the tensor that was cropped.
        for kind in (Kind.OP, Kind.WEIGHT, Kind.RESULT, Kind.INPUT):
            for row in np.flatnonzero(graph.of_kind(kind) & (graph.scope == MAIN))[::-1].tolist():
                names = self._payload.own_names(graph, row)
                for port, name in enumerate([graph.name_of(row)] if kind == Kind.RESULT else names):
                    found[name] = Tensor(row, port)
        found.pop("", None)
        return found

    @cached_property
    def _nodes(self) -> dict[str, int]:
        rows = np.flatnonzero(self.graph.ops & (self.graph.scope == MAIN))
        return dict(zip(self.graph.names_of(rows), rows.tolist(), strict=True))

    def _unknown(self, name: str) -> UsageError:
        original = self._payload.original
        for row, outputs in enumerate(self._payload.outputs):
            if name and name in outputs and original.kind[row] != Kind.MISSING:
                if original.scope[row] == MAIN:
                    return UsageError(
                        f"{name!r} was removed by an earlier step. Name it as a root on loading."
                    )
                return UsageError(
                    f"{name!r} is inside the body {original.name_of(original.scope[row])!r}. "
                    "Name a tensor of the main graph."
                )
        known = list(self._in_main)
        if len(known) > NAMES_TO_COMPARE:
            known = [other for other in known if name[: len(name) // 2] in other]
        hint = did_you_mean(name, known)
        return UsageError(
            f"There is no tensor or node named {name!r}.{hint or ' model.nodes lists the nodes.'}"
        )
