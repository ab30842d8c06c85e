from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphlab.backends.inference import all_tensors
from graphlab.core.columns import int32
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import Rewrite
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.rewriting.base import Pass
from graphlab.support.errors import PassError, UsageError
from graphlab.workloads.shapes import infer_types, input_types

SHAPE_SET = Reason("shape_set", "You gave its shape.")
SHAPE_FOLLOWS = Reason(
    "shape_follows", "The file states its shape, which follows from the inputs'."
)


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
