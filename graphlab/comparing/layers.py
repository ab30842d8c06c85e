"""From two models and a workload to a row for each tensor that both compute."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from graphlab import ops
from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Runtime
from graphlab.backends.running.child import RunError
from graphlab.comparing.counterparts import (
    Activations,
    find_counterparts,
    no_counterpart,
    pair_ends,
)
from graphlab.comparing.distance import Values, stored_as
from graphlab.comparing.stretches import Known, Stretches, StretchRunner
from graphlab.core.columns import NONE, int32
from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.roots import Root
from graphlab.core.traits import Trait
from graphlab.core.types import Array, TensorType, type_of_array
from graphlab.core.walks import fan_in
from graphlab.passes import Functionalize
from graphlab.pipeline.runner import run
from graphlab.support.errors import UsageError
from graphlab.support.notes import Note
from graphlab.workloads.calls import feed_names, find_calls
from graphlab.workloads.inputs import stored_dtype
from graphlab.workloads.signatures import repeated_signatures
from graphlab.workloads.workload import Workload, optional_inputs, user_values

_OPEN_SIZE = 2  # With one token, attention would ignore its queries and keys.


class LayerRow(NamedTuple):
    name: str
    module: str
    op: str
    error: float
    own_error: float | None
    cosine: float | None
    max_error: float
    non_finite: str
    is_output: bool
    name_after: str
    source: str
    id: int | None  # Of the node in the earlier model.


class Layers(NamedTuple):
    rows: list[LayerRow]
    tensors: int  # How many the earlier model computes.
    fed: tuple[Mapping[str, Array], Mapping[str, Array]]  # To each model, in the first call.
    no_own_error: str  # Why some rows have none.
    lost_outputs: list[str]  # Those of the later model that have no row.
    in_bodies: int  # The nodes in branches and loops, whose tensors are not looked at.


def compare_layers(before: Model, after: Model, workload: Workload) -> Layers:
    """Raises `RunError` if one of the models does not run."""
    old, new = _opened(before), _opened(after)
    workload = replace(workload, inputs=_for_first_signatures(before, workload))
    with _runtimes(old, new, workload) as (old_runtime, new_runtime):
        partners = _input_partners(old, new, old_runtime, new_runtime)
        old_calls, fetched = _earlier_calls(old, new, old_runtime, workload, partners)
        new_calls = [_handed_on(old, new, call, partners) for call in old_calls]
        wanted = set(new.root_table["name"]) - set(new_runtime.obstacles(new, new_calls[0]))
        old, new = _seeded([old, new], [old_runtime, new_runtime])
        earlier = _runner(old, old_runtime, old_calls, fetched)
        later = _runner(new, new_runtime, new_calls, wanted)
        stretches = Stretches(earlier, later, find_counterparts(earlier.side, later.side))
        rows: dict[Tensor, LayerRow] = {}
        compared = set(later.fed)
        describe, outputs = _Describer(before, earlier.side), set(earlier.side.outputs.values())
        for layer in stretches:
            tensor, apart, own_error = layer.earlier, layer.distance, layer.own_error
            is_converted = apart.error or layer.later in later.side.dequantized
            if tensor in earlier.fed and not (is_converted or apart.non_finite):
                continue
            if tensor in rows:  # The later model holds it twice, as integers and as floats.
                own_error = max(own_error or 0, rows[tensor].own_error or 0) or own_error
            compared.update([layer.later, *later.side.dequantized.get(layer.later, ())])
            is_output = not outputs.isdisjoint(earlier.side.dequantized.get(tensor, [tensor]))
            rows[tensor] = LayerRow(
                own_error=own_error,
                is_output=is_output or layer.later in later.side.outputs.values(),
                name_after=new.source.tensor_name(new.graph, layer.later),
                **apart._asdict(),
                **describe(tensor),
            )
    graph = old.graph
    computed = {tensor for tensor in earlier.side.layers if tensor not in earlier.fed}
    needed = fan_in(graph, graph.mask([tensor.node for tensor in outputs]))
    return Layers(
        [rows[tensor] for tensor in sorted(rows, key=earlier.side.order_of)],
        len(computed | rows.keys()),
        (old_calls[0], new_calls[0]),
        stretches.no_own_error,
        [root.key or root.name for root, end in later.side.outputs.items() if end not in compared],
        int((needed & graph.ops & ((graph.scope != MAIN) | earlier.side.in_frames)).sum()),
    )


def _opened(model: Model) -> Model:
    """Bring the layers of functions into the main graph, and make edges of hidden writes."""
    if repeats := list(repeated_signatures(model)):  # Once inlined, they cannot be told.
        roots = model.root_table
        model = model.with_same_types(root_table=roots[~roots["source"].isin(repeats)])
    graph, edges = model.graph, model.graph.edges
    passes = ["inline_functions"] if graph.has(Trait.CALL).any() else []
    # A write to a value that only the writer reads shows in the edges, as after ReLU(inplace=True).
    written = edges.src[graph.has(Trait.IN_PLACE)[edges.dst] & (edges.dst_port == 0)]
    is_shared = (graph.count(edges.src) > 1) | model.source.dialect.select(graph, ops.Movement)
    if is_shared[written].any() and Functionalize().is_called_for(model):
        passes.insert(0, "functionalize")
    return run(model, passes).model if passes else model


def _for_first_signatures(model: Model, workload: Workload) -> list[dict[str, Array]]:
    """What the user gave to a signature that repeats another is for that one."""
    repeats, feeds = repeated_signatures(model), [r for r in model.root_rows if r.role == "feed"]
    names = {(root.source, root.key): root.name for root in feeds}
    first = {r.name: names[repeats[r.source], r.key] for r in feeds if r.source in repeats}
    calls = user_values([model], workload.inputs)
    return [{first.get(name, name): value for name, value in call.items()} for call in calls]


@contextmanager
def _runtimes(old: Model, new: Model, workload: Workload) -> Iterator[tuple[Runtime, Runtime]]:
    for model in (old, new):
        format_of(model).runtime.library.require(f"Running {model.name}")
    with (
        TemporaryDirectory(prefix="graphlab-") as one,
        TemporaryDirectory(prefix="graphlab-") as two,
    ):
        first = format_of(old).runtime(old, workload.settings(Path(one)))
        if not isinstance(first, kind := format_of(new).runtime):
            device = workload.device if kind.uses_gpus else "cpu"
            yield first, kind(new, replace(workload, device=device).settings(Path(two)))
        else:
            yield first, first.for_other(new, workload.settings(Path(two)))


def _input_partners(
    old: Model, new: Model, old_runtime: Runtime, new_runtime: Runtime
) -> dict[str, str]:
    """Return, for each input of the later model, the earlier one's."""

    def inputs(model: Model, runtime: Runtime) -> list[Root]:
        names = set(feed_names(model, runtime))
        return [root for root in model.root_rows if root.role == "feed" and root.name in names]

    needed, graph = inputs(new, new_runtime), new.graph
    pairs = pair_ends(inputs(old, old_runtime), needed, by_place=old.format != new.format)
    partners = {now.name: was.name for was, now in pairs}
    partners |= {name: name for name in optional_inputs(new).keys() & optional_inputs(old)}
    is_needed = fan_in(graph, new.in_role("fetch")) & ~graph.has(Trait.OPTIONAL_INPUT)
    if lost := {r.name: None for r in needed if r.name not in partners and is_needed[r.id]}:
        raise no_counterpart(old, new, list(lost))
    return partners


def _earlier_calls(
    old: Model, new: Model, runtime: Runtime, workload: Workload, partners: Mapping[str, str]
) -> tuple[list[dict[str, Array]], set[str]]:
    """Return the inputs of each call, and the outputs that they give."""
    given = user_values([old], workload.inputs)
    if any(call.keys() != given[0].keys() for call in given):
        raise UsageError("Every call in inputs must give the same inputs.")
    is_complete = set(feed_names(old, runtime)) <= given[0].keys()
    has_choices = runtime.feeds_any_tensor or runtime.other_inputs(old)
    if is_complete and not (has_choices or workload.shapes or runtime.example_sizes(old)):
        return given, {root.name for root in old.root_rows if root.role == "fetch"}  # No trial.
    sized, fixed = workload.input_types(old), {}
    for new_name, name in partners.items():  # A converter may have fixed a size that was open.
        tensor, numbers = _find(old, name), _type_of(new, new_name).numbers
        known = TensorType(shape=sized.get(tensor, _type_of(old, name)).numbers)
        if (completed := known.completed_by(TensorType(shape=numbers))) != known:
            fixed[name] = completed.numbers or ()
    workload = replace(workload, shapes={**(workload.shapes or {}), **fixed})
    try:
        calls = find_calls(old, runtime, workload, batch_size=_OPEN_SIZE).calls
    except RunError as error:
        text = "{model} does not run: {error}"
        raise RunError(Note("does_not_run", text, model=old.name, error=error)) from error
    apart = {f"{signature}/{key}" for signature, key in runtime.other_inputs(old)}
    first = {n: value for call in calls for n, value in call.feeds.items() if n not in apart}
    return [first | each for each in given], {name for call in calls for name in call.fetches}


def _handed_on(
    old: Model, new: Model, call: Mapping[str, Array], partners: Mapping[str, str]
) -> dict[str, Array]:
    """Return the same values as the later model takes them."""
    values = {}
    for name, old_name in partners.items():
        if (value := call.get(old_name)) is None:
            continue
        was, now = _type_of(old, old_name), _type_of(new, name)
        dtype = stored_dtype(now) or value.dtype
        is_text = [each.kind == "O" for each in (value.dtype, dtype)]
        if TensorType(shape=now.numbers).contradicts(TensorType(shape=value.shape)) or (
            is_text[0] != is_text[1]
        ):
            text = "{old} takes {old_name!r} as {was}, and {new} takes {name!r} as {now}"
            facts = {"old_name": old_name, "name": name, "now": str(now)}
            facts |= {"old": old.name, "new": new.name, "was": str(type_of_array(value))}
            raise RunError(Note("no_counterpart", text, **facts))
        (real,) = Values([value], was.quantization).real()
        values[name] = stored_as(real, dtype, now.quantization)
    return values


def _runner(
    model: Model, runtime: Runtime, calls: Sequence[Mapping[str, Array]], fetched: set[str]
) -> StretchRunner:
    fed: Known = {_find(model, name): [call[name] for call in calls] for name in calls[0]}
    outputs = [root for root in model.root_rows if root.role == "fetch" and root.name in fetched]
    side = Activations(model, fed, outputs)
    if not side.outputs:
        text = "no fetch of {model} gives a tensor; name one with {option:fetch}"
        raise RunError(Note("no_output", text, model=model.name))
    return StretchRunner(side, runtime, fed, len(calls))


def _seeded(models: Sequence[Model], runtimes: Sequence[Runtime]) -> Iterator[Model]:
    """Give the random ops of both models the same draws: by name, and the rest in their order."""
    sides = list(zip(models, runtimes, strict=True))
    drawing = [_random_nodes(model, runtime) for model, runtime in sides]
    shared = sorted(drawing[0].keys() & drawing[1].keys())
    for (model, runtime), nodes in zip(sides, drawing, strict=True):
        edit, first = Edit(model), runtime.settings.seed % (1 << 16) + 1
        for seed, name in enumerate(dict.fromkeys([*shared, *nodes]), first):
            attributes = runtime.seed_attributes(model, nodes[name], seed)
            edit.set_node(int32([nodes[name]]), "seeded", attributes=attributes)
        yield model.with_same_types(graph=apply(edit).model.graph) if nodes else model


def _random_nodes(model: Model, runtime: Runtime) -> dict[str, int]:
    graph = model.graph
    needed = graph.has(Trait.STATEFUL) & graph.ops & fan_in(graph, model.in_role("fetch"))
    nodes = np.flatnonzero(needed).tolist()
    return {graph.label(n): n for n in nodes if runtime.seed_attributes(model, n, NONE) is not None}


class _Describer:
    """Speaks of an inlined copy as of the node in its function, which is the one users know."""

    def __init__(self, before: Model, side: Activations) -> None:
        self._before, self._opened = before, (opened := side.model)
        self._modules, self._sources = (
            column.to_pylist() for column in (opened.provenance.module, opened.provenance.source)
        )
        origins = opened.graph.origin[opened.graph.mask([t.node for t in side.tensors])]
        self._copies = np.bincount(origins[origins != NONE], minlength=opened.graph.size)

    def __call__(self, tensor: Tensor) -> dict[str, Any]:
        before, graph, node = self._before, self._opened.graph, tensor.node
        name, module = self._opened.source.tensor_name(graph, tensor), self._modules[node]
        row = node
        if not before.graph.holds(node) and before.source is self._opened.source:
            row = int(graph.origin[node])
            if row != NONE and before.graph.holds(row) and self._copies[row] == 1:
                module = before.provenance.module[row].as_py()
                if before.graph.is_op(int32([row]))[0]:
                    name = before.source.tensor_name(before.graph, Tensor(row, tensor.port))
        found = {"name": name, "module": module, "op": graph.op[node]}
        is_known = row != NONE and before.graph.holds(row)
        return found | {"source": self._sources[node], "id": row if is_known else None}


def _find(model: Model, name: str) -> Tensor:
    return model.source.find_tensor(model.graph, name)


def _type_of(model: Model, name: str) -> TensorType:
    return model.types.stated(_find(model, name))
