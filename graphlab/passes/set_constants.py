from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphlab.core.editing.edit import Edit
from graphlab.core.model import Model
from graphlab.core.problems import Flaw
from graphlab.core.reasons import Reason
from graphlab.core.state import overwritten_if_constant
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import fit
from graphlab.rewriting.base import Pass
from graphlab.support.errors import UsageError

FIXED = Reason("fixed", "You gave its value, so it is now a constant.")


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
