"""Passes that fix a model's inputs: their values, or their sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphlab.backends.inference import all_tensors
from graphlab.core.columns import int32
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import Rewrite
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.problems import Flaw
from graphlab.core.reasons import Action, Reason
from graphlab.core.state import overwritten_if_constant
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType, fit
from graphlab.rewriting.base import Pass
from graphlab.support.errors import PassError, UsageError
from graphlab.workloads.shapes import infer_types, input_types

FIXED = Reason("fixed", "You gave its value, so it is now a constant.")
SHAPE_SET = Reason("shape_set", "You gave its shape.")
SHAPE_FOLLOWS = Reason(
    "shape_follows", "The file states its shape, which follows from the inputs'."
)


@dataclass(frozen=True, repr=False)
class SetConstants(Pass):
    """Fix inputs, such as a training flag, to values. They are then no longer feeds."""

    values: Mapping[str, Any]
    """A value for each tensor name. A scalar fills a tensor whose shape is known."""

    reasons = (FIXED,)
    tolerated_flaws = frozenset({Flaw.CYCLE, Flaw.MISSING_INPUT})

    def __post_init__(self) -> None:
        is_valid = isinstance(self.values, Mapping) and all(isinstance(n, str) for n in self.values)
        self._require("values", is_valid, "a dict such as {'training': False}")
        object.__setattr__(self, "values", dict(self.values))

    def propose(self, model: Model) -> Edit:
        graph, source, edit = model.graph, model.source, Edit(model)
        fixed = []
        for name, value in self.values.items():
            tensor = source.find_tensor(graph, name)
            node = tensor.node
            has_one_value = (
                source.output_count(graph, node) == 1 and graph.kind[node] != Kind.RESULT
            )
            if not has_one_value or graph.node_has(node, Trait.REF_OUTPUT | Trait.VARIABLE):
                raise UsageError(
                    f"{name!r} ({graph.op[node]}) cannot become a constant: it is not a single "
                    "plain value. Name a placeholder, or use freeze_variables for a variable."
                )
            wanted = source.output_type(graph, tensor)
            edit.replace_with([node], source.make_constant(fit(name, value, wanted), wanted), FIXED)
            edit.disconnect(graph.edges.into(node))
            edit.drop_roots((model.root_table["id"] == node) & (model.root_table["role"] == "feed"))
            fixed.append(node)
        is_fixed = graph.mask(fixed)
        overwritten = is_fixed & overwritten_if_constant(graph, model.in_role("feed") & ~is_fixed)
        if overwritten.any():
            raise UsageError(
                f"{graph.label(int(overwritten.argmax()))!r} cannot become a constant: an in-place "
                "op would overwrite it, or a value folded from it, for all later calls. Feed it."
            )
        return edit


@dataclass(frozen=True, repr=False)
class SetShapes(Pass):
    """Fix the sizes of inputs in the model, so that `fold_shapes` and runtimes can rely on them."""

    shapes: Mapping[str, int | Sequence[int | None]]
    """A shape for an input's name, or a number for a size's name. None leaves a size as it is."""

    reasons = (SHAPE_SET, SHAPE_FOLLOWS)

    def __post_init__(self) -> None:
        is_valid = isinstance(self.shapes, Mapping) and all(isinstance(n, str) for n in self.shapes)
        self._require("shapes", is_valid, "a dict such as {'x': [8, 224, 224, 3]}")
        object.__setattr__(self, "shapes", dict(self.shapes))

    def propose(self, model: Model) -> Edit:
        graph, edit = model.graph, Edit(model)
        given = input_types(model, self.shapes)
        for tensor, known in given.items():
            if not graph.node_has(tensor.node, Trait.PLACEHOLDER | Trait.OPTIONAL_INPUT):
                raise UsageError(
                    f"{graph.label(tensor.node)!r} is computed by the graph. Crop the graph there "
                    "first, with remove_unused_ops."
                )
            _retype(edit, tensor.node, [known.completed_by(model.types(tensor))], SHAPE_SET)
        if model.source.stores_all_shapes and edit.proposal.rewrites:
            type_of, notes = infer_types(model, self.shapes)
            if notes:
                raise PassError(f"{notes[0]} The model may work at its own sizes only.")
            outputs: dict[int, list[TensorType]] = {}
            for tensor in all_tensors(model):
                outputs.setdefault(tensor.node, []).append(type_of(tensor))
            for node in np.flatnonzero(graph.of_kind(Kind.OP) & (graph.scope == MAIN)).tolist():
                _retype(edit, node, outputs.get(node, []), SHAPE_FOLLOWS)
        return edit


def _retype(edit: Edit, node: int, outputs: Sequence[TensorType], reason: Reason) -> None:
    graph, source = edit.model.graph, edit.model.source
    stated = [source.output_type(graph, Tensor(node, port)) for port in range(len(outputs))]
    if [known.numbers for known in stated] != [known.numbers for known in outputs]:
        change = source.make_retyped(outputs)
        edit.proposal.rewrites.append(Rewrite(int32([node]), None, None, None, change))
        edit.decide(int32([node]), Action.REWRITTEN, reason)
