"""A whole program: its graph, the signature that says how it is called, and its archive."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphlab.backends.torch.archive import Archive, Weight, examples_entry, write_archive
from graphlab.backends.torch.values import Json, decode
from graphlab.backends.torch.writer import ProgramInterface, ProgramWriter, Written, fill_in
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind
from graphlab.support.errors import FormatError

if TYPE_CHECKING:
    from graphlab.backends.torch.source import TorchSource

_LEAF: Json = {"type": None, "context": None, "children_spec": []}
_GIVEN_BY_CALLERS = {"user_input", "constant_input"}


class Package(NamedTuple):
    """All that an archive holds."""

    model: str
    program: Json
    weights: dict[str, Weight]
    others: dict[str, Archive | bytes]

    def write(self, path: Path) -> None:
        write_archive(path, *self)

    def flattened(self) -> Package:
        """Return it with plain lists of inputs and outputs, which need no class to be loaded."""
        module = self.program["graph_module"]
        inputs, outputs = _of_callers(module)
        names = [_name_of(*each) for each in inputs]
        call: Json = {"inputs": [], "outputs": [], "forward_arg_names": names}
        call |= {"in_spec": _flat_inputs(len(inputs)), "out_spec": _flat_outputs(len(outputs))}
        module = module | {"module_call_graph": [{"fqn": "", "signature": call}]}
        program: Json = self.program | {"graph_module": module, "guards_code": []}
        return Package("model", program, self.weights, {})


def package(source: TorchSource, model: Model) -> Package:
    """Return the model as it is saved: with its feeds as inputs, and its fetches as outputs."""
    payload, graph = source.payload, model.graph
    interface = ProgramInterface(
        graph.alive & (graph.scope == MAIN), feeds(model), _fetches(source, model)
    )
    same_inputs, same_outputs = (
        [*now] == [*before] for now, before in zip(interface[1:], source.interface, strict=True)
    )
    others = dict(payload.others)
    if graph is source.original and same_inputs and same_outputs:
        return Package(payload.model, payload.program, dict(payload.weights), others)

    if refusal := source.sizes.refusal(source.given_shapes(graph)):
        raise FormatError(f"Cannot write the model at these sizes: {refusal}.")
    written = ProgramWriter(source, model).write(interface)
    program = _assemble(payload.program, written, same_inputs, same_outputs)
    fixed = {name for name, size in source.bindings(graph).items() if isinstance(size, int)}
    program["range_constraints"] = {
        size: limits
        for size, limits in program["range_constraints"].items()
        if fixed.isdisjoint(re.findall(r"\w+", size))
    }
    if not same_inputs:
        program["guards_code"] = []
    if not same_inputs or source.given_shapes(graph):
        others.pop(examples_entry(payload.model), None)
    return Package(payload.model, program, written.weights, others)


def package_to_run(
    source: TorchSource, model: Model, interface: ProgramInterface, device: str
) -> Package:
    written = ProgramWriter(source, model, device).write(interface)
    program: Json = _assemble(source.payload.program, written, False, False) | {
        "range_constraints": {}
    }
    return Package("model", program, written.weights, {}).flattened()


def feeds(model: Model) -> list[Tensor]:
    named = model.tensors_in("feed").values()
    unnamed = map(Tensor, np.flatnonzero(model.graph.of_kind(Kind.INPUT)).tolist())
    return [*dict.fromkeys([*named, *unnamed])]


def _fetches(source: TorchSource, model: Model) -> list[Tensor]:
    roots = (Tensor(root.id, root.port) for root in model.roots_in("fetch"))
    return [tensor for tensor in roots if not source.is_update(model.graph, tensor.node)]


def _of_callers(module: Json) -> tuple[list[tuple[Json, Json]], list[Json]]:
    """Return the inputs that callers give, with their entries, and the outputs that they get."""
    graph, signature = module["graph"], module["signature"]
    inputs = zip(graph["inputs"], signature["input_specs"], strict=True)
    outputs = zip(graph["outputs"], signature["output_specs"], strict=True)
    return (
        [(argument, spec) for argument, spec in inputs if _GIVEN_BY_CALLERS & spec.keys()],
        [argument for argument, spec in outputs if "user_output" in spec],
    )


def _name_of(argument: Json, spec: Json) -> str:
    constant = spec.get("constant_input")
    return str(constant["name"] if constant else decode(argument, lambda _, name: name))


def _assemble(stored: Json, written: Written, same_inputs: bool, same_outputs: bool) -> Json:
    """Callers keep their nested arguments and results, unless those are no longer the same."""
    module = stored["graph_module"]
    old_inputs, old_outputs = _of_callers(module)
    root, *submodules = module["module_call_graph"]
    call: Json = dict(root["signature"]) | {"inputs": [], "outputs": []}
    given = [(argument, {"user_input": {"arg": argument}}) for argument in written.inputs]
    if same_inputs:
        remaining = iter(given)
        given = [old if "constant_input" in old[1] else next(remaining) for old in old_inputs]
    else:
        call |= {"in_spec": _flat_inputs(len(given)), "forward_arg_names": None}
    returned = fill_in(old_outputs, written.outputs) if same_outputs else written.outputs
    if not same_outputs:
        call["out_spec"] = _flat_outputs(len(returned))

    inputs = written.lifted + given
    outputs = written.effects + [(each, {"user_output": {"arg": each}}) for each in returned]
    outputs.sort(key=lambda output: next(iter(output[1])).startswith("gradient"))
    module = module | {
        "graph": written.graph | {"inputs": _column(inputs, 0), "outputs": _column(outputs, 0)},
        "signature": {"input_specs": _column(inputs, 1), "output_specs": _column(outputs, 1)},
        # A submodule's signature names nodes, which may be gone.
        "module_call_graph": [
            root | {"signature": call},
            *(entry | {"signature": None} for entry in submodules),
        ],
    }
    return stored | {"graph_module": module}


def _column(pairs: Sequence[tuple[Json, Json]], index: int) -> list[Json]:
    return [pair[index] for pair in pairs]


def _tuple_of(children: Sequence[object]) -> Json:
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}


def _flat_inputs(count: int) -> str:
    no_keywords = {"type": "builtins.dict", "context": "[]", "children_spec": []}
    return json.dumps([1, _tuple_of([_tuple_of([_LEAF] * count), no_keywords])])


def _flat_outputs(count: int) -> str:
    return json.dumps([1, _tuple_of([_LEAF] * count)])
