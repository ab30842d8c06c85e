"""Following a variable's handle or reference to every node that gets it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graphlab.core.columns import Mask, each_row, int32
from graphlab.core.dataflow import Body, first_argument_port
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.roots import ITERATORS
from graphlab.core.state import HANDS_ON_HANDLE, Variables
from graphlab.core.traits import CONTROL_FLOW, RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.types import TensorType
from graphlab.core.walks import downstream, fan_in, reach
from graphlab.passes.inline_functions import InlineFunctions

_OBSERVES = Trait.EFFECT | CONTROL_FLOW | RUNS_FUNCTIONS


@dataclass
class Uses:
    ports: list[Tensor] = field(default_factory=list)  # Live nodes, each with the input it gets.
    arguments: dict[int, int] = field(default_factory=dict)  # Those it reaches, with positions.
    writers: list[int] = field(default_factory=list)
    escapes: bool = False  # It goes somewhere that cannot be followed.
    others: list[int] = field(default_factory=list)  # Not live, and get it through a live node.


class VariableUses:
    def __init__(self, model: Model, live: Mask) -> None:
        self._graph = graph = model.graph
        self._named = model.in_role("fetch", "keep")
        self._live = live | (graph.scope != MAIN)
        self._bodies = {function: Body.of(graph, rows) for function, rows in graph.bodies().items()}
        self._callers: dict[int, list[int]] = defaultdict(list)
        calls = graph.calls[(live | graph.inside(live))[graph.calls.dst]]
        for function, caller in each_row(calls.src, calls.dst):
            self._callers[function].append(caller)
        data = graph.edges[graph.edges.data]
        self._by_src = data[np.argsort(data.src, kind="stable")]

    def of(self, variable: int) -> Uses:
        graph, uses = self._graph, Uses()
        is_ref = graph.node_has(variable, Trait.REF_OUTPUT)
        pending = [Tensor(variable)]
        while pending:
            tensor = pending.pop()
            for node, port in self._readers(tensor):
                if is_ref and not graph.node_has(node, Trait.TAKES_REF | Trait.UNKNOWN):
                    continue  # It reads the value, and a constant serves as well.
                if not self._live[node]:
                    if tensor.node != variable:
                        uses.others.append(node)
                    continue
                uses.ports.append(Tensor(node, port))
                if graph.node_has(node, HANDS_ON_HANDLE):
                    pending += [Tensor(node, 0), Tensor(node, 1)]
                elif graph.node_has(node, Trait.IDENTITY_N):
                    pending.append(Tensor(node, port))
                elif graph.node_has(node, RUNS_FUNCTIONS):
                    pending += self._enter(node, port, uses)
                elif graph.kind[node] == Kind.RESULT:
                    uses.escapes |= not self._returns_to_itself(node, uses)
                elif graph.node_has(node, Trait.EFFECT):
                    uses.writers.append(node)
        return uses

    def is_observed(self, variable: int, uses: Uses) -> bool:
        """Tell whether a variable's value can show anywhere but in what is written back to it."""
        graph, data = self._graph, self._by_src[self._live[self._by_src.dst]]
        carriers = graph.has(HANDS_ON_HANDLE | Trait.IDENTITY_N | RUNS_FUNCTIONS) | ~graph.ops
        readers = graph.mask([node for node, _ in uses.ports]) & ~carriers
        readers[variable] = graph.node_has(variable, Trait.REF_OUTPUT)  # Any op reads a reference.
        derived = reach(readers, data.src, data.dst)
        observers = graph.has(_OBSERVES) | graph.of_kind(Kind.RESULT)
        return bool((derived & (self._named | (observers & ~graph.mask(uses.writers)))).any())

    def sharing_a_function(
        self, uses: Mapping[int, Uses], types: Mapping[int, TensorType], staying: Mask
    ) -> Mask:
        """Select the variables that reach an argument to which some caller still hands a handle.

        An argument can take a value only if all callers give it frozen variables of one type.
        """
        graph, reaching = self._graph, defaultdict(list)
        for variable, found in uses.items():
            for argument, position in found.arguments.items():
                reaching[argument, position].append(variable)
        ports = {port for found in uses.values() for port in found.ports}
        stuck = [
            argument
            for (argument, position), variables in reaching.items()
            if len({types[variable] for variable in variables}) > 1
            or not ports.issuperset(
                Tensor(caller, position + first_argument_port(graph, caller))
                for caller in self._callers[int(graph.scope[argument])]
            )
        ]
        pairs = int32([(a, v) for (a, _), variables in reaching.items() for v in variables])
        arguments, variables = pairs.reshape(-1, 2).T
        start = graph.mask(stuck) | graph.mask(variables[staying[variables]])
        held = reach(start, np.r_[arguments, variables], np.r_[variables, arguments])
        return held & graph.has(Trait.VARIABLE) & ~staying

    def _readers(self, tensor: Tensor) -> list[Tensor]:
        edges = self._by_src
        rows = slice(
            *edges.src.searchsorted(np.array([tensor.node, tensor.node + 1], edges.src.dtype))
        )
        found = edges[rows][edges.src_port[rows] == tensor.port]
        return list(map(Tensor, found.dst.tolist(), found.dst_port.tolist()))

    def _enter(self, caller: int, port: int, uses: Uses) -> list[Tensor]:
        """Return the arguments that get the handle, and a loop's output that hands it back."""
        graph = self._graph
        position = port - first_argument_port(graph, caller)
        onward = [Tensor(caller, port)] if graph.node_has(caller, Trait.LOOP) else []
        functions = graph.functions_of(caller)
        uses.escapes |= not functions or graph.node_has(caller, Trait.FUNCTION_OP)
        for function in functions:
            arguments = self._bodies[function].arguments
            uses.escapes |= not 0 <= position < len(arguments)
            for argument in arguments[position : position + 1]:
                if argument not in uses.arguments:
                    uses.arguments[argument] = position
                    uses.ports.append(Tensor(argument))
                    onward.append(Tensor(argument))
        return onward

    def _returns_to_itself(self, result: int, uses: Uses) -> bool:
        """A loop's body hands each handle back in the position where it got it."""
        graph, function = self._graph, int(self._graph.scope[result])
        callers = graph.calls.dst[graph.calls.src == function].tolist()
        position = self._bodies[function].results.index(result)
        arguments = self._bodies[function].arguments[position : position + 1]
        is_loop = all(graph.node_has(caller, Trait.LOOP) for caller in callers)
        return is_loop and any(argument in uses.arguments for argument in arguments)


# What still runs once the variables have their values, and which of them it writes.


def inline_calls_with(model: Model, variables: Mask) -> Edit:
    """Open the calls that the fetches need, and that are handed one of these variables."""
    graph, edges = model.graph, model.graph.edges
    handles = downstream(graph, variables, graph.has(Trait.IDENTITY))
    calls = graph.has(Trait.CALL) & graph.consumers(handles[edges.src] & edges.data)
    return InlineFunctions().inline(model, calls & fan_in(graph, model.in_role("fetch")))


def init_ops(model: Model) -> Mask:
    roots = model.root_table
    return model.graph.mask(roots["id"][(roots["role"] == "init") & ~roots["sets_variable"]])


def live_nodes(model: Model, stored: Variables) -> Mask:
    """Select what still runs once the stored variables have their values."""
    graph, roots = model.graph, model.root_table
    starts = graph.mask(roots["id"][roots["source"] == ITERATORS])
    live = fan_in(graph, model.in_role("fetch", "queue") | init_ops(model) | starts)
    edges = graph.edges
    initializes = edges[graph.mask(roots["id"][roots["sets_variable"]])[edges.dst]]
    initializes = initializes[initializes.dst_port == 0]
    while True:  # A variable that has no value still needs its initializer, and all that it reads.
        unset = [
            variable
            for variable in np.flatnonzero(live & graph.has(Trait.VARIABLE)).tolist()
            if not has_value(stored, variable)
        ]
        needed = graph.mask(initializes.dst[graph.mask(unset)[initializes.src]])
        if not (needed & ~live).any():
            return live
        live |= fan_in(graph, needed)


def is_written(stored: Variables, tracer: VariableUses, variable: int, uses: Uses) -> bool:
    """Tell whether a write to the variable makes a difference to anything."""
    if not uses.writers:
        return False
    arriving = stored.type(variable)
    writes = [use for use in uses.ports if use.node in uses.writers]
    if any(stored.by_value(node, {port: arriving}) is None for node, port in writes):
        return True
    if uses.writers == [stored.constant_initializer(variable)]:
        return False
    return not stored.is_seed(variable) or tracer.is_observed(variable, uses)


def has_value(stored: Variables, variable: int) -> bool:
    return stored.is_stored(variable) or stored.constant_initializer(variable) is not None
