"""Preparing TensorFlow models for the child process."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from graphlab.backends.format import Job
from graphlab.backends.running.base import (
    ONLY_SETS_UP,
    Call,
    Inlet,
    Observations,
    Outputs,
    Runtime,
    Settings,
    Value,
    piece_calls,
)
from graphlab.backends.running.child import Library, RunError
from graphlab.backends.tensorflow.runtime import encoded, session, state, taps
from graphlab.backends.tensorflow.runtime.hazards import blocked, hazardous, live_edges
from graphlab.backends.tensorflow.runtime.taps import piece_graph
from graphlab.backends.tensorflow.source import TensorFlowSource
from graphlab.backends.tensorflow.variables import checkpoint_prefix
from graphlab.core.columns import Mask
from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.names import split_port
from graphlab.core.pieces import Piece
from graphlab.core.roots import INFERRED, LOCAL_VARIABLES
from graphlab.core.traits import Trait
from graphlab.core.types import Array, TensorType
from graphlab.core.walks import fan_out
from graphlab.support.notes import Note


class TensorFlow(Runtime):
    library = Library("TensorFlow", "tensorflow", "tensorflow")
    feeds_any_tensor = True
    orders_outputs = False
    _earlier: "TensorFlow | None" = None

    def run(self, model: Model, calls: Sequence[Call]) -> list[Outputs]:
        return self._in_child(session.run, *self.prepare(model), calls, self.settings.optimizes)

    def watch(
        self, model: Model, calls: Sequence[Call], nodes: Mask, inlets: Sequence[Inlet]
    ) -> Observations:
        plan = taps.plan(model, nodes, inlets)
        calls = [call._replace(fetches=[]) if call.reads_state else call for call in calls]
        ran, values = self._in_child(taps.watch, *self.prepare(model), calls, plan)
        return Observations(model.graph.mask(ran), values)

    def run_piece(
        self, model: Model, piece: Piece, trials: Sequence[Sequence[Array]], *, whole: bool = False
    ) -> list[list[Value]]:
        refused = hazardous(model, allow_side_effects=self.settings.allow_side_effects)
        for node in np.flatnonzero(refused & (piece.nodes | piece.bodies))[:1]:
            raise RunError(f"it needs {model.graph.label(node)!r}, which must not run")
        inputs, outputs, calls = piece_calls(piece, trials)
        written = self._write(model).read_bytes() if piece.bodies.any() else b""
        path = self.settings.folder / "piece.pb"
        path.write_bytes(piece_graph(model, piece, inputs, outputs, written))
        return self._in_child(taps.run_piece, path, calls)

    @staticmethod
    def constants_job(model: Model, piece: Piece, fetch: Call, path: Path) -> Job:
        content = piece_graph(model, piece, [], fetch.fetches, b"")
        path.write_bytes(content)
        return Job(content, session.run, (path, None, [], [fetch], False))

    def seed_attributes(self, model: Model, node: int, seed: int) -> Mapping[str, object] | None:
        signature = _source(model).payload.signature(model.graph.op[node])
        if signature is None or not any(attribute.name == "seed2" for attribute in signature.attr):
            return None
        given = model.attributes(node)
        return None if given.get("seed") or given.get("seed2") else {"seed": 1, "seed2": seed}

    def for_other(self, model: Model, settings: Settings) -> Runtime:
        """A model that came without values for its variables gets the first model's."""
        if _source(model).document.checkpoint is None and self._checkpoint is not None:
            settings = replace(settings, checkpoint=Path(self._checkpoint))
        other = TensorFlow(model, settings)
        other._earlier = self
        return other

    def foreign_ops(self, model: Model) -> set[str]:
        graph = model.graph
        return set(graph.op.take(np.flatnonzero(graph.has(Trait.UNKNOWN) & graph.ops)).to_pylist())

    def obstacles(self, model: Model, fed: Collection[str]) -> dict[str, str]:
        graph, roots = model.graph, model.root_table
        reasons = self._blocked(model, fed)
        fetches = roots[roots["role"] == "fetch"]
        resets = fan_out(graph, _initializers(model))
        for node in fetches["id"][(fetches["source"] == INFERRED) & resets[fetches["id"]]]:
            reasons[node] = Note(ONLY_SETS_UP, "it would reset the variables")
        return {
            name: reasons[node]
            for name, node in zip(fetches["name"], fetches["id"], strict=True)
            if node in reasons and name not in fed
        }

    def input_types(self, model: Model, names: Sequence[str]) -> list[TensorType]:
        declared = super().input_types(model, names)
        if all(described.shape is not None for described in declared):
            return declared
        inferred = self._in_child(session.infer_shapes, self._write(model), names)
        return [
            TensorType(described.dtype, shape) if described.shape is None else described
            for described, shape in zip(declared, inferred, strict=True)
        ]

    def encoded_strings(self, model: Model, name: str) -> list[bytes]:
        feed = model.source.find_tensor(model.graph, name).node
        if (encoding := encoded.expected_encoding(model, feed)) is None:
            return []
        return self._in_child(encoded.encode, encoding, self.settings.seed)

    def readable_state(self, model: Model) -> Mask:
        graph = model.graph
        in_main: Mask = graph.ops & (graph.scope == MAIN)
        return graph.op.where((*session.VARIABLE_OPS, *session.TABLE_OPS).__contains__) & in_main

    def prepare(self, model: Model) -> tuple[Path, Path, list[Call]]:
        """Return the files of the graph and of its variables, and the calls that set it up."""
        values, is_restored = self.initial_state
        setup = [self._restore(model) if is_restored else None, self._initialize(model)]
        return self._write(model), values, [call for call in setup if call]

    @cached_property
    def initial_state(self) -> tuple[Path, bool]:
        """A file of the values that the model does not restore itself, and whether it does."""
        model, path = self.first, self.settings.folder / "variables.pickle"
        graph, restore = model.graph, self._restore(model)
        if restore is None and not self.readable_state(model).any():
            return path, False
        # They are made roots only to learn whether they may run.
        initializers = graph.names_of(np.flatnonzero(_initializers(model)))
        if initializers:
            refused = self._blocked(model.with_roots(fetch=initializers), ())
            unwanted = set(graph.names_of(np.array(list(refused), int)))
            initializers = [name for name in initializers if name not in unwanted]
        roots = model.root_table
        local = [split_port(key)[0] for key in roots["key"][roots["source"] == LOCAL_VARIABLES]]
        earlier = self._earlier.initial_state[0] if self._earlier else None
        sources = (restore, self._checkpoint, initializers, local, earlier, self.settings.seed)
        return path, self._in_child(state.choose, self._write(model), *sources, path)

    @cached_property
    def _checkpoint(self) -> str | None:
        prefix = self.settings.checkpoint or _source(self.first).document.checkpoint
        return None if prefix is None else str(checkpoint_prefix(prefix))

    def _restore(self, model: Model) -> Call | None:
        roots = model.root_table
        restores = roots[roots["role"] == "restore"]
        filenames = roots[(roots["role"] == "save") & roots["fed"]]
        if self._checkpoint is None or restores.empty or filenames.empty:
            return None
        feeds = {filenames["name"].iloc[0]: _text(self._checkpoint)}
        if restores["id"].iloc[0] in self._blocked(model, feeds):
            return None
        return Call(feeds, [restores["name"].iloc[0]])

    def _initialize(self, model: Model) -> Call | None:
        """Fill the lookup tables, as a loader would."""
        roots, folder = model.root_table, _source(model).document.folder
        inits = roots[(roots["role"] == "init") & ~roots["sets_variable"]]
        if inits.empty:
            return None
        assets = roots[(roots["source"] == "assets") & (folder is not None)]
        feeds = {
            name: _text(Path(str(folder), "assets", file))
            for name, file in zip(assets["name"], assets["key"], strict=True)
        }
        allowed = ~inits["id"].isin(list(self._blocked(model, feeds)))
        return Call(feeds, inits["name"][allowed].unique().tolist())

    def _blocked(self, model: Model, fed: Collection[str]) -> dict[int, str]:
        allow = self.settings.allow_side_effects
        return blocked(model, live_edges(model, fed), allow_side_effects=allow)

    def _write(self, model: Model) -> Path:
        """Save the graph, less the unknown ops, for which TensorFlow would refuse all of it."""
        graph, path = model.graph, self.settings.folder / "graph.pb"
        if (unknown := graph.has(Trait.UNKNOWN) & graph.ops).any():
            edit = Edit(model).remove(fan_out(graph, unknown), "unknown")
            model = apply(edit, protect_roots=False).model
        model.source.save(model, path)
        return path


def _source(model: Model) -> TensorFlowSource:
    assert isinstance(model.source, TensorFlowSource)
    return model.source


def _text(path: object) -> Array:
    return np.array(bytes(Path(str(path))), object)


def _initializers(model: Model) -> Mask:
    """Select the nodes that give variables their first value, as listed or by customary name."""
    graph, roots = model.graph, model.root_table
    edges = graph.edges
    assigns = graph.op.where(("Assign", "AssignVariableOp").__contains__) & (graph.scope == MAIN)
    links = edges[assigns[edges.dst] & (edges.dst_port == 0)]
    pairs = zip(links.dst, graph.names_of(links.src), graph.names_of(links.dst), strict=True)
    named = [node for node, variable, name in pairs if name == f"{variable}/Assign"]
    return graph.mask(named) | graph.mask(roots["id"][roots["sets_variable"]])
