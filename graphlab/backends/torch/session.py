"""What the child process does with PyTorch."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphlab.backends.running.base import Call, Failure, Inlet, Outputs, Value
from graphlab.backends.running.child import brief
from graphlab.backends.running.program import Span
from graphlab.backends.running.samples import condensed
from graphlab.backends.torch.traits import is_idle_dropout
from graphlab.core.graph import Tensor
from graphlab.core.types import Array

_NODE_NAME = re.compile(r"n(\d+)(?:_0)?")
_MOST_SEEN = 4  # Of the values that arrive at one inlet in a loop.


class Staged(NamedTuple):
    """A program that `package_to_run` made, and how calls name its inputs and outputs."""

    path: Path
    device: str
    inputs: Mapping[str, str | None]  # With its dtype, or None for a Python number.
    outputs: Sequence[str]


def _load(path: Path) -> Any:
    """PyTorch logs why an archive does not load, and raises an error that only says so."""
    import torch
    import torch.ao.quantization.fx._decomposed  # Registers the ops of quantized programs.

    causes: list[BaseException] = []

    def note_cause(record: logging.LogRecord) -> bool:
        causes.extend(filter(None, (record.exc_info or ())[1:2]))
        return False

    (logger := logging.getLogger("torch.export")).addFilter(note_cause)
    try:
        return torch.export.load(path)
    except Exception as error:
        cause = causes[0] if causes else error
        raise RuntimeError(str(cause.__cause__ or cause)) from error
    finally:
        logger.removeFilter(note_cause)


class LoadedProgram:
    """A loaded program, whose buffers last from call to call."""

    def __init__(self, staged: Staged) -> None:
        import torch

        self.staged, program = staged, _load(staged.path)
        self.module, signature = program.graph_module, program.graph_signature
        self.is_on_gpu = staged.device != "cpu"
        stored = program.constants | program.state_dict
        self._lifted = [
            stored[spec.target] if spec.target else torch.tensor([])  # The last is a token.
            for spec in signature.input_specs[: len(signature.input_specs) - len(staged.inputs)]
        ]
        if self.is_on_gpu:
            self._lifted = [each.to(staged.device) for each in self._lifted]
        place = {spec.target or spec.arg.name: n for n, spec in enumerate(signature.input_specs)}
        self._updates = [
            (output, place[spec.target])
            for output, spec in enumerate(signature.output_specs)
            if spec.kind.name.endswith("_MUTATION")
        ]
        self._outputs = [
            n for n, s in enumerate(signature.output_specs) if s.kind.name == "USER_OUTPUT"
        ]

    def inputs(self, feeds: Mapping[str, Array]) -> list[Any]:
        """Return copies, as a program may write to its inputs."""
        import torch

        return [
            feeds[name].item()
            if dtype is None
            else torch.from_numpy(_native(feeds[name])).to(
                self.staged.device, getattr(torch, dtype)
            )
            for name, dtype in self.staged.inputs.items()
        ]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        import torch

        given = [*self._lifted, *inputs]
        with torch.no_grad():
            results = self.module(*given)
            for output, target in self._updates:
                given[target].copy_(results[output])
        self.wait()
        return [results[output] for output in self._outputs]

    def wait(self) -> None:
        """A GPU works on after its op has returned."""
        if self.is_on_gpu:
            import torch

            torch.accelerator.synchronize(self.staged.device)

    def call(self, call: Call, seed: int) -> Outputs:
        import torch

        torch.manual_seed(seed)
        try:
            results = dict(zip(self.staged.outputs, self.run(self.inputs(call.feeds)), strict=True))
            return {name: _plain(results[name]) for name in call.fetches}
        except Exception as error:  # Its errors share no other base.
            return dict.fromkeys(call.fetches, Failure(brief(error)))

    @contextmanager
    def nodes(self) -> Iterator[Sequence[tuple[int, Any, Mapping[str, Any]]]]:
        """Give each node, with its id and its graph's nodes by name, for calls to be added."""
        modules = [each for each in self.module.modules() if hasattr(each, "graph")]
        found = []
        for module in modules:
            by_name = {node.name: node for node in module.graph.nodes}
            for node in by_name.values():
                is_op = node.op == "call_function" and node.target.__name__ != "getitem"
                if is_op and (named := _NODE_NAME.fullmatch(node.name)):
                    found.append((int(named[1]), node, by_name))
        yield found
        for module in modules:
            module.recompile()

    def copy_overwritten_outputs(self) -> None:
        """Make each output what its node gave, though a later node writes to that in place."""
        import torch

        graph = self.module.graph
        end = graph.output_node()
        for node in end.all_input_nodes:
            schemas = (getattr(user.target, "_schema", None) for user in node.users)
            if node.op != "placeholder" and any(each and each.is_mutable for each in schemas):
                with graph.inserting_after(node):
                    end.replace_input_with(node, graph.call_function(torch.clone, (node,)))
        self.module.recompile()

    def record_spans(self, ops: Mapping[int, str]) -> list[Span]:
        """Return a list to which each run of a node then adds its time."""
        spans, starts = list[Span](), list[float]()

        def start() -> None:
            self.wait()
            starts.append(time.perf_counter())

        def stop(row: int) -> None:
            self.wait()
            spans.append(Span(row, ops[row], starts.pop(), time.perf_counter()))

        with self.nodes() as nodes:
            for row, node, _ in nodes:
                _add_call(node.graph.inserting_before(node), node, start)
                _add_call(node.graph.inserting_after(node), node, stop, row)
        return spans


def _add_call(place: Any, node: Any, function: Callable[..., None], *arguments: object) -> None:
    with place:
        node.graph.call_function(function, arguments)


def _native(value: Array) -> Array:
    return np.array(value, np.float32 if value.dtype.kind == "V" else None)


def _plain(value: Any) -> Value:
    """numpy has no floats of fewer bits than float16."""
    import torch

    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = value.detach().to_dense() if value.is_sparse else value.detach()
    if value.is_floating_point() and value.dtype.itemsize <= 2 and value.dtype != torch.float16:
        value = value.float()
    return np.array(value.numpy(force=True), order="C")


def run(staged: Staged, calls: Sequence[Call], seed: int) -> list[Outputs]:
    session = LoadedProgram(staged)
    return [session.call(call, seed + number) for number, call in enumerate(calls)]


def run_piece(staged: Staged, calls: Sequence[Call], seed: int, whole: bool) -> list[list[Value]]:
    session = LoadedProgram(staged)
    session.copy_overwritten_outputs()
    results = (session.call(call, seed + number).values() for number, call in enumerate(calls))
    return [[*values] if whole else [*map(condensed, values)] for values in results]


def watch(
    staged: Staged, calls: Sequence[Call], seed: int, inlets: Mapping[Inlet, Tensor]
) -> tuple[set[int], list[dict[Inlet, list[Value]]]]:
    """Return the ids of the nodes that ran, and by call what arrived at the inlets."""
    session, ran, seen = LoadedProgram(staged), set[int](), list[dict[Inlet, list[Value]]]()

    def note_run(row: int) -> None:
        ran.add(row)

    def note_value(row: int, port: int, value: Any) -> None:
        if len(values := seen[-1].setdefault(Inlet(row, port), [])) < _MOST_SEEN:
            values.append(condensed(_plain(value)))

    wanted: dict[int, list[tuple[int, str]]] = {}
    for inlet, tensor in inlets.items():
        wanted.setdefault(inlet.node, []).append((inlet.port, f"n{tensor.node}_{tensor.port}"))
    with session.nodes() as nodes:
        for row, node, by_name in nodes:
            _add_call(node.graph.inserting_after(node), node, note_run, row)
            for port, name in wanted.get(row, ()):
                if name in by_name:  # Else it is a folded number.
                    before = node.graph.inserting_before(node)
                    _add_call(before, node, note_value, row, port, by_name[name])
    for number, call in enumerate(calls):
        seen.append({})
        session.call(call, seed + number)
    return ran, seen


def functionalize(path: Path, result: Path) -> None:
    """With an empty table, PyTorch decomposes only the ops that may write or give a view."""
    import torch

    program = _load(path)
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            # PyTorch would make it a copy, which writes to its input or its output do not reach.
            arguments = dict(zip(("input", "p", "train"), node.args, strict=False))
            if node.op == "call_function" and is_idle_dropout(str(node.target), arguments):
                node.target, node.args = torch.ops.aten.alias.default, node.args[:1]
        module.recompile()
    torch.export.save(program.run_decompositions({}), result)
