"""The pass that only a torch.export program needs."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

import numpy as np

from graphlab.backends.running.child import RunError, call
from graphlab.backends.torch import session
from graphlab.backends.torch.archive import Archive, Weight, program_entry
from graphlab.backends.torch.reader import Record, TorchPayload, read_program
from graphlab.backends.torch.runtime import PyTorch
from graphlab.backends.torch.saving import Package, feeds, package
from graphlab.backends.torch.source import TorchSource
from graphlab.backends.torch.values import Json
from graphlab.core.columns import strings
from graphlab.core.editing.apply import Outcome
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import ForAnotherFormat
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.roots import root_table
from graphlab.core.traits import Kind, Trait
from graphlab.rewriting.external import ExternalPass, adopt, align
from graphlab.support.errors import MissingExtraError
from graphlab.support.notes import Note, remark_of


@dataclass(frozen=True, repr=False)
class Functionalize(ExternalPass):
    """Turn a torch.export program's writes in place into plain ops. Needs the `torch` extra.

    PyTorch does it, in a child process. A write to a buffer or an input becomes an output, which
    the loaded module copies back. Other passes leave alone whatever shares storage with a write.
    """

    _: KW_ONLY
    timeout: float = 600
    """Seconds that PyTorch may take."""

    def __post_init__(self) -> None:
        self._check_timeout(self.timeout)

    def is_called_for(self, model: Model) -> bool:
        return isinstance(model.source, TorchSource) and bool(model.graph.has(Trait.IN_PLACE).any())

    def _optimize(self, model: Model) -> Edit | Outcome:
        source, edit = model.source, Edit(model)
        if not isinstance(source, TorchSource):
            return edit.skip(ForAnotherFormat("Only torch.export programs are made functional."))
        if not self.is_called_for(model):
            return edit
        try:
            if not model.graph.of_kind(Kind.INPUT)[[node for node, _ in feeds(model)]].all():
                raise RunError("a feed is still computed, and remove_unused_ops crops there")
            PyTorch.library.require("Making a program functional")
            before = package(source, model)
            with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
                given, result = Path(folder, "given.pt2"), Path(folder, "result.pt2")
                before.flattened().write(given)
                call(PyTorch.library, self.timeout, session.functionalize, given, result)
                after = _take_back(model, source, before, Archive(result, model.name))
        except (MissingExtraError, RunError) as error:
            template = (
                "Its writes in place stay, with all that shares their storage. Cause: {cause}"
            )
            return edit.skip(Note("writes_stay", template, cause=remark_of(error)))
        return adopt(model, after)


def _take_back(model: Model, source: TorchSource, before: Package, archive: Archive) -> Model:
    """Give PyTorch's graph the weights that it had, and the way in which it was called."""
    program, weights = archive.json(program_entry("model")), dict(before.weights)
    for name, weight in archive.weights("model").items():
        if name not in weights:
            weights[name] = Weight(weight.folder, weight.config, weight.data())
    module, earlier = program["graph_module"], before.program["graph_module"]
    root, *submodules = earlier["module_call_graph"]
    calls = [root, *(entry | {"signature": None} for entry in submodules)]
    module = earlier | {part: module[part] for part in ("graph", "signature")}
    program |= {"graph_module": module | {"module_call_graph": calls}}
    program |= {"guards_code": before.program.get("guards_code", [])}

    old, records = model.graph, source.payload.records
    fetches = model.roots_in("fetch")
    outputs = [root for root in fetches if not source.is_update(old, root.id)]
    updated = {records[old.origin[root.id]].updates for root in fetches if root not in outputs}
    graph, new_records = read_program(model.name, program, weights, updated)
    results = [row for row, record in enumerate(new_records) if "user_output" in record.stored]
    names = _earlier_names(graph, new_records, before.program)
    inputs = np.flatnonzero(graph.of_kind(Kind.INPUT)).tolist()
    names |= {row: old.name_of(node) for row, (node, _) in zip(inputs, feeds(model), strict=True)}
    names |= {row: root.name for row, root in zip(results, outputs, strict=True)}
    graph = replace(
        graph, name=strings([names.get(r, graph.name_of(r)) for r in range(graph.size)])
    )
    payload = TorchPayload(before.model, program, weights, before.others, graph, new_records)
    new = TorchSource(payload.renumbered(align(old, graph)), source.programs)

    sources = {(root.role, root.name): root.source for root in model.root_rows}
    roots = [
        root._replace(source=sources.get((root.role, root.name), root.source))
        for root in new.roots
        if (root.role, root.name) in sources or not new.is_update(new.original, root.id)
    ]
    # A copy, so that saving writes the names that the rows have.
    aligned = replace(new.original, keeps_provenance=old.keeps_provenance)
    return replace(
        model, graph=aligned, source=new, root_table=root_table(roots), well_formed=False
    )


def _earlier_names(graph: Graph, records: list[Record], earlier: Json) -> dict[int, str]:
    """PyTorch numbers the nodes anew. One that stands for an earlier node gets its name back."""
    targets = {node["name"]: node["target"] for node in earlier["graph_module"]["graph"]["nodes"]}
    rows = np.flatnonzero(graph.ops & (graph.scope == MAIN)).tolist()
    candidates = []
    for row in rows:
        node = records[row].stored
        if (name := _came_from(node["metadata"])) in targets:
            candidates.append((_stem(node["target"]) == _stem(targets[name]), row, name))
    heirs = {name: row for _, row, name in sorted(candidates)}  # The last, of its op if any is.
    names = {row: name for name, row in heirs.items()}
    taken = {*targets, *graph.names_of(np.flatnonzero(~graph.ops))}
    for row in rows:
        if row not in names:
            name = graph.name_of(row)
            while name in taken:
                name += "_new"
            taken.add(names.setdefault(row, name))
    return names


def _stem(target: str) -> str:
    return target.rpartition(".")[0].rstrip("_")


def _came_from(metadata: Mapping[str, str]) -> str:
    return next((each["name"] for each in json.loads(metadata.get("from_node") or "[]")), "")
