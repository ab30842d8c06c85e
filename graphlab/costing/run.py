"""`Run`: the one account of a run, which costs, transfers and schedules all read."""

from collections.abc import Iterable
from functools import cached_property, partial

import numpy as np
import pandas as pd

from graphlab import ops
from graphlab.core.columns import (
    NONE,
    Edges,
    Floats,
    Ids,
    Mask,
    number_rows,
    number_sets,
    pair_keys,
    pick_examples,
)
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.meaning.model_types import Typing
from graphlab.core.meaning.sweep import Swept
from graphlab.core.model import Model
from graphlab.core.roots import INFERRED
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType, bits_of
from graphlab.core.walks import fan_in, follow
from graphlab.costing.buffers import Buffers
from graphlab.costing.counts import variable_type
from graphlab.costing.execution import (
    Execution,
    calls_by_function,
    plan_execution,
    without_mentions,
)
from graphlab.costing.tensors import measured_calls, measured_types
from graphlab.support.notes import Note
from graphlab.workloads.shapes import infer_types, input_names
from graphlab.workloads.signatures import roots_of_one_run
from graphlab.workloads.workload import Workload

MOST_NODES = 20_000  # Above, inference takes longer than loading and most passes together.
_MOST_COUNT = 2**62  # Of bytes or FLOPs.

ONLY_STATED = Note(
    "only_stated_shapes", "On a graph this large, only the shapes that its file states are used."
)
_HANDLE = TensorType("uint8", (0,))


class Run:
    """One run of a model's fetches on a workload, wherever its nodes are.

    What it takes is found at once. Types, order and buffers are worked out when first asked for.

    Args:
        infers: Work out every type. By default a large graph has only those that its file states,
            unless the workload gives sizes.
        measures: Run the model for the shapes that inference leaves open, as given values do too.
    """

    def __init__(
        self,
        model: Model,
        workload: Workload | None = None,
        *,
        infers: bool = False,
        measures: bool = False,
    ) -> None:
        self.model, self.workload = model, workload or Workload()
        self.input_shapes = self.workload.input_shapes(model)
        self.measures = measures or self.workload.inputs is not None
        self._is_sized = self.measures or self.workload.gives_sizes
        self.infers = infers or self._is_sized or not is_large(model)
        self._value_types: dict[Tensor, TensorType] = {}

        graph, roots = model.graph, roots_of_one_run(model)
        feeds, fetches = (roots[roots["role"] == role] for role in ("feed", "fetch"))
        edges = Edges.concat([graph.edges, _edges_to_caller(model, fetches)])
        leaves = edges.dst == NONE
        is_handle = np.r_[model.source.handle_edges(graph), np.zeros(leaves.sum(), bool)]
        fed_tensors = pair_keys(feeds["id"], feeds["port"])
        is_fed = np.isin(pair_keys(edges.src, edges.src_port), fed_tensors)
        is_fed |= (graph.mask(feeds["id"]) & graph.has(Trait.PLACEHOLDER))[edges.src]

        self.fetched = graph.mask(fetches["id"])
        targets = model.with_pinned(self.fetched) & ~graph.mask(edges.src[is_fed & leaves])
        executed = fan_in(without_mentions(graph), targets, edges[~is_fed & ~leaves])
        _read_captures_at_callers(graph, edges, executed)
        called = graph.mask(graph.calls.src[executed[graph.calls.dst]])
        # The main graph, and the functions that only the outside calls, as a further signature's.
        self.is_outermost: Mask = (graph.scope == MAIN) | ~called[graph.scope]
        is_output = self.is_outermost & graph.of_kind(Kind.RESULT)
        used = leaves | (executed & (graph.ops | is_output))[edges.dst]
        # The edges that the run uses. One without a `dst` carries a fetch to the caller.
        self.edges = edges[used]
        # By edge. A handle only names its state, so it is never sent.
        self.is_fed, self.is_handle = is_fed[used], is_handle[used]
        fed = graph.mask(self.edges.src[self.is_fed])
        # What the runtime runs, in bodies too, and that with the nodes whose values are fed.
        self.executed: Mask = executed | (fed & graph.has(Trait.PLACEHOLDER))
        self.nodes: Mask = executed | fed

    @cached_property
    def typing(self) -> Typing:
        """Every tensor's type for this workload."""
        model = self.model
        if not self.infers:
            types, alike = model.types, self._alike.tolist()
            return Typing(lambda tensor: types(Tensor(alike[tensor.node], tensor.port)))
        if not self.measures:
            return self._inferred
        inferred = self._inferred.of
        measured = measured_types(model, self.workload, inferred)
        return self._inferred._replace(of=lambda tensor: measured.get(tensor) or inferred(tensor))

    @cached_property
    def draft(self) -> Draft:
        draft = Draft(self.model)
        draft.use_types(self.typing.of)
        return draft

    @cached_property
    def buffers(self) -> Buffers:
        return Buffers(self.draft)

    @cached_property
    def execution(self) -> Execution:
        plan = partial(plan_execution, self.draft, self.fetched, self.nodes, self._failing_branches)
        execution = plan()
        if self.measures and None in execution.calls:
            return plan(measured_calls(self.model, self.workload))
        return execution

    @property
    def repeats(self) -> Floats:
        """By node: how often it runs. Where the data decides, it counts once."""
        graph = self.model.graph
        if graph.has(Trait.ENTER | Trait.LOOP).any():  # Only their turns need the nodes in order.
            return np.nan_to_num(as_floats(self.execution.calls), nan=1)
        counts = calls_by_function(self.draft, self.fetched, self.nodes, self._failing_branches)
        by_function = np.zeros(graph.size + 1)  # MAIN, which is -1, has the last place.
        by_function[list(counts)] = [1 if calls is None else calls for calls in counts.values()]
        return by_function[graph.scope]

    @cached_property
    def open_inputs(self) -> dict[str, Tensor]:
        """The inputs that the run reads and whose sizes are still open, by name."""
        inputs = input_names(self.model).items()
        return {name: t for t, name in inputs if self.nodes[t.node] and self._is_open(t)}

    @cached_property
    def open_batches(self) -> dict[str, Tensor]:
        """The same for the outputs of queues and iterators."""
        graph, source = self.model.graph, self.model.source
        gives_batches = source.dialect.select(graph, ops.NextBatch) & ~self.model.fed
        read = self.edges[
            self.edges.data & gives_batches[self.edges.src] & (self.edges.dst != NONE)
        ]
        tensors = sorted(set(map(Tensor, read.src.tolist(), read.src_port.tolist())))
        return {source.tensor_name(graph, t): t for t in tensors if self._is_open(t)}

    @property
    def why_unsized(self) -> list[str]:
        """Why a size that inference could find may be unknown."""
        return [] if self.infers or not self.model.source.infers_in_runtime else [ONLY_STATED]

    def value_types(self, nodes: Ids, ports: Ids) -> tuple[list[TensorType], Ids]:
        """Return the types of what some tensors hold, and for each tensor the index of its own."""
        examples = nodes if self.infers else self._alike[nodes]
        keys, index = np.unique(pair_keys(examples, ports), return_inverse=True)
        tensors = map(Tensor, (keys >> 32).tolist(), (keys & 0xFFFFFFFF).tolist())
        types = list(map(self._value_type, tensors))
        _, first, same = np.unique(list(map(id, types)), return_index=True, return_inverse=True)
        return [types[at] for at in first.tolist()], same[index]

    def sizes(self, nodes: Ids, ports: Ids) -> Floats:
        """Return the bytes of some tensors, or NaN. Asking for few is quicker."""
        types, index = self.value_types(nodes, ports)
        return as_floats(known.bytes for known in types)[index]

    def states_most_shapes(self, nodes: Ids) -> bool:
        """An exported MetaGraph has the results of TensorFlow's inference in it already."""
        if not self.model.source.infers_in_runtime:  # Its inference needs no runtime.
            return False
        distinct, counts = np.unique(self._alike[nodes], return_counts=True)
        is_stated = [self.model.types(Tensor(node)).shape is not None for node in distinct.tolist()]
        return bool(2 * counts[is_stated].sum() > len(nodes))

    def cost_examples(self) -> Ids:
        """Return for each node one that is alike, reads like tensors and has like ones read.

        A large graph repeats its layers, steps or towers, so few nodes stand for all.
        """
        graph, kinds = self.model.graph, self._alike
        if (kinds == np.arange(graph.size)).all():
            return kinds
        data = graph.edges[graph.edges.data]
        further = data[data.src_port > 0]
        if self.infers:  # Then nodes that are alike may differ in their types.
            same_type, examples = np.arange(graph.size), dict[object, int]()
            for node in np.flatnonzero(self.nodes & graph.ops & ~graph.mask(further.src)).tolist():
                known = self.draft.type(Tensor(node))
                same_type[node] = examples.setdefault((known.dtype, known.numbers), node)
            kinds = number_rows(kinds, same_type)
        operands = number_rows(data.dst_port, kinds[data.src], data.src_port)
        inputs = number_sets(graph.size, data.dst, operands)
        outputs = number_sets(graph.size, further.src, further.src_port)
        return pick_examples(number_rows(kinds, inputs, outputs, self.model.fed))

    def _is_open(self, tensor: Tensor) -> bool:
        known = self.typing.of(tensor)
        return known.fixed_shape is None and bits_of(known.dtype) is not None

    def _value_type(self, tensor: Tensor) -> TensorType:
        if tensor not in self._value_types:
            self._value_types[tensor] = self._find_value_type(tensor)
        return self._value_types[tensor]

    def _find_value_type(self, tensor: Tensor) -> TensorType:
        """Inference may start a runtime, so it is not asked for an open batch size alone."""
        known = self.typing.of(tensor) if self._is_sized else self.model.types(tensor)
        if known.dtype == "resource":
            is_variable = self.model.graph.node_has(tensor.node, Trait.VARIABLE)
            return variable_type(self.model, tensor.node) if is_variable else _HANDLE
        if self._is_sized or not self.infers or known.dtype == "string":
            return known
        if known.numbers is None or None in known.numbers[1:]:
            return known.completed_by(self.typing.of(tensor))
        return known

    @cached_property
    def _alike(self) -> Ids:
        return self.model.source.alike(self.model.graph)

    @cached_property
    def _inferred(self) -> Typing:
        return infer_types(self.model, self.input_shapes)

    @property
    def _failing_branches(self) -> frozenset[int]:
        types = self._inferred.of if self.infers else None
        return types.failing_branches if isinstance(types, Swept) else frozenset()


def _edges_to_caller(model: Model, fetches: pd.DataFrame) -> Edges:
    """A training op is run for its effect. The value of any other fetch goes to the caller."""
    graph = model.graph
    read = fetches[~fetches["training"] & graph.ops[fetches["id"]]].drop_duplicates(["id", "port"])
    read = read[np.array([model.source.output_count(graph, n) != 0 for n in read["id"]], bool)]
    return Edges.of(read["id"], read["port"], NONE, 0)


def _read_captures_at_callers(graph: Graph, edges: Edges, executed: Mask) -> None:
    """Lead each edge from the main graph into a body to the node that runs that body."""
    is_captured = (graph.scope[edges.src] == MAIN) & (graph.scope[edges.dst] != MAIN)
    is_captured &= executed[edges.dst] & (edges.dst != NONE)
    if is_captured.any():
        outward = np.where(graph.scope == MAIN, np.arange(graph.size), graph.scope)
        calls = graph.calls[executed[graph.calls.dst]]
        outward[calls.src] = calls.dst
        edges.dst[is_captured] = follow(outward)[edges.dst[is_captured]]
        edges.dst_port[is_captured] = NONE


def is_large(model: Model) -> bool:
    return bool(model.graph.ops.sum() > MOST_NODES)


def as_floats(counts: Iterable[int | None]) -> Floats:
    """NaN stands for a count that is unknown, or that only a damaged shape can give."""
    return np.array([None if n is None or n > _MOST_COUNT else n for n in counts], float)


def unnamed_fetches(model: Model) -> list[str]:
    """Return a note if one run takes in all that the graph can do."""
    fetches = [root for root in model.root_rows if root.role == "fetch"]
    if len(fetches) < 2 or any(root.source != INFERRED for root in fetches):
        return []
    template = (
        "The model names no fetch, so all {count:,} of its ends run together. "
        "Choose some with {option:fetch} to leave out any that save, initialize or summarize."
    )
    return [Note("unnamed_fetches", template, count=len(fetches))]
