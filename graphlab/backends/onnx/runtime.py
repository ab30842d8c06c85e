"""ONNX Runtime as a runtime. Only the child process imports it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from graphlab.backends.format import Job
from graphlab.backends.onnx import session
from graphlab.backends.running.base import (
    Call,
    Inlet,
    Observations,
    Outputs,
    Runtime,
    Value,
    arrivals,
    piece_calls,
)
from graphlab.backends.running.child import Library
from graphlab.core.columns import Mask
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.pieces import Piece
from graphlab.core.roots import INFERRED, USER, Root, with_roots
from graphlab.core.traits import Kind
from graphlab.core.types import Array

_RANDOM = re.compile("Bernoulli|Multinomial|Random(Normal|Uniform)(Like)?|Dropout")


class OnnxRunner(Runtime):
    library = Library("ONNX Runtime", "onnxruntime", "onnx")

    def run(self, model: Model, calls: Sequence[Call]) -> list[Outputs]:
        from graphlab.backends.onnx.exchange import export

        exported = export(with_interface(model, calls))
        return self._in_child(session.run, *exported, calls, self.settings.optimizes)

    def watch(
        self, model: Model, calls: Sequence[Call], nodes: Mask, inlets: Sequence[Inlet]
    ) -> Observations:
        """Only the main graph can give more outputs. The profiler tells which bodies ran."""
        from graphlab.backends.onnx.exchange import export_watched

        graph = model.graph
        in_main = [inlet for inlet in inlets if graph.scope[inlet.node] == MAIN]
        names = {inlet: f"graphlab/inlet_{index}" for index, inlet in enumerate(in_main)}
        watched = {name: inlet.source(graph) for inlet, name in names.items()}
        exported = export_watched(with_interface(model, calls), watched)
        calls = [call._replace(fetches=list(watched) or call.fetches) for call in calls]
        profile = self.settings.folder / "profile" if nodes.any() else None
        results, rows = self._in_child(session.watch, *exported, calls, profile)
        ran = nodes & np.isin(graph.scope, graph.scope[rows])
        return Observations(ran, [arrivals(outputs, names) for outputs in results])

    def run_piece(
        self, model: Model, piece: Piece, trials: Sequence[Sequence[Array]], *, whole: bool = False
    ) -> list[list[Value]]:
        from graphlab.backends.onnx.exchange import export_piece

        _, outputs, calls = piece_calls(piece, trials)
        dtypes = {name: value.dtype for name, value in calls[0].feeds.items()}
        exported = export_piece(model, piece, dtypes, outputs)
        if whole:
            results = self._in_child(session.run, *exported, calls, False)
        else:
            results, _ = self._in_child(session.watch, *exported, calls, None)
        return [list(result.values()) for result in results]

    @staticmethod
    def constants_job(model: Model, piece: Piece, fetch: Call, path: Path) -> Job:
        from graphlab.backends.onnx.exchange import export_piece

        content, data_folder = export_piece(model, piece, {}, fetch.fetches, may_lend=False)
        return Job(content, session.run, (content, data_folder, [fetch], False))

    def seed_attributes(self, model: Model, node: int, seed: int) -> Mapping[str, object] | None:
        op = model.graph.op[node]
        if not _RANDOM.fullmatch(op) or "seed" in model.attributes(node):
            return None
        return {"seed": seed if op == "Dropout" else float(seed)}


def with_interface(model: Model, calls: Sequence[Call]) -> Model:
    """Make outputs of all that the calls fetch, and compute the feeds that are not cropped yet."""
    graph, roots = model.graph, model.root_table
    computed = (roots["role"] == "feed") & ~graph.of_kind(Kind.INPUT)[roots["id"]]
    # An inferred fetch is called by its node's name, which saving would not give to the output.
    roots = roots[~computed].replace({"source": {INFERRED: USER}})
    outputs = set(roots["name"][roots["role"] == "fetch"])
    wanted = dict.fromkeys(name for call in calls for name in call.fetches if name not in outputs)
    more = [Root(name, "fetch", USER, *model.source.find_tensor(graph, name)) for name in wanted]
    copy = partial(replace, model) if computed.any() else model.with_same_types
    return copy(root_table=with_roots(roots, more))
