"""Preparing ONNX models for the child process."""

from collections.abc import Sequence
from dataclasses import replace

from graphlab.core.model import Model
from graphlab.core.roots import INFERRED, USER, Root, with_roots
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.runtimes.base import Call, Outputs, Runtime
from graphlab.runtimes.child import Library
from graphlab.runtimes.onnx import session


class OnnxRuntime(Runtime):
    library = Library("ONNX Runtime", "onnxruntime", "onnx")

    def run(self, model: Model, calls: Sequence[Call]) -> list[Outputs]:
        from graphlab.formats.onnx.exchange import export

        return self._in_child(session.run, *export(_with_interface(model, calls)), calls)

    def input_types(self, model: Model, names: Sequence[str]) -> list[TensorType]:
        """Make up no value for an input with a default, often a weight, unless it is a flag."""
        graph = model._graph
        has_default = set(model._roots["name"][graph.has(Trait.OPTIONAL_INPUT)[model._roots["id"]]])
        return [
            TensorType(None, ()) if name in has_default and known.dtype != "bool" else known
            for name, known in zip(names, super().input_types(model, names), strict=True)
        ]


def _with_interface(model: Model, calls: Sequence[Call]) -> Model:
    """Make outputs of all that the calls fetch, and compute the feeds that are not cropped yet."""
    graph, roots = model._graph, model._roots
    computed = (roots["role"] == "feed") & ~graph.of_kind(Kind.INPUT)[roots["id"]]
    # An inferred fetch is called by its node's name, which saving would not give to the output.
    roots = roots[~computed].replace({"source": {INFERRED: USER}})
    outputs = set(roots["name"][roots["role"] == "fetch"])
    wanted = dict.fromkeys(name for call in calls for name in call.fetches if name not in outputs)
    more = [Root(name, "fetch", USER, *model._source.find_tensor(graph, name)) for name in wanted]
    return replace(model, _roots=with_roots(roots, more))
