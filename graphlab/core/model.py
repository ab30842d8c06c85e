"""A model: a graph, its roots, and the source that holds its payload."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from graphlab.core.columns import TEXT, Mask, int32
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.inferrer import Inferrer, Question, SourceInferrer
from graphlab.core.meaning.model_types import ModelTypes, Typing
from graphlab.core.names import find_all
from graphlab.core.problems import Problem, find_problems
from graphlab.core.provenance import Provenance
from graphlab.core.roots import INFERRED, Root, root_rows
from graphlab.core.source import Source, choose_roots
from graphlab.core.state import Variables
from graphlab.core.tables import (
    describe_nodes,
    edge_table,
    editable_copy,
    list_nodes,
    node_table,
    surroundings,
)
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, Array, TensorType
from graphlab.support.arguments import whole_number
from graphlab.support.errors import UsageError, listing, quoted
from graphlab.support.files import Digest
from graphlab.support.limits import MAX_GROWTH
from graphlab.support.terminal import printable_lines


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """An immutable model. Get one from `graphlab.load`; each step of a trace makes another."""

    __all__ = (
        "attributes",
        "constant",
        "edges",
        "format",
        "inputs",
        "listing",
        "name",
        "nodes",
        "non_differentiable_rewrites",
        "path",
        "problems",
        "readers",
        "roots",
        "sha256",
        "warnings",
        "with_roots",
    )

    graph: Graph
    source: ModelSource
    root_table: pd.DataFrame  # One row a `Root`.
    name: str = "model"
    path: Path | None = None
    warnings: tuple[str, ...] = ()
    non_differentiable_rewrites: bool = True
    well_formed: bool = False  # Known to have no problems; edits keep it so.
    growth: int = 0  # The bytes that all folds together have added since loading.
    max_growth: float = MAX_GROWTH  # The highest limit on that which a step has been given.
    digest: Digest | None = None

    @property
    def sha256(self) -> str | None:
        """The SHA-256 of the file as it was read."""
        return None if self.digest is None else self.digest.hex()

    @property
    def format(self) -> str:
        """One of "tensorflow", "tflite", "onnx" and "torch"."""
        return self.source.format

    @property
    def nodes(self) -> pd.DataFrame:
        """One row a node or boundary, function bodies included, indexed by its stable id."""
        return editable_copy(self._node_table)

    @property
    def edges(self) -> pd.DataFrame:
        """One row an edge. Both ports of a control edge are -1."""
        return editable_copy(self._edge_table)

    @property
    def roots(self) -> pd.DataFrame:
        """The nodes that the outside world knows by name, and who names them."""
        return editable_copy(self.root_table[["name", "role", "source", "key", "id"]])

    @property
    def problems(self) -> pd.DataFrame:
        """Missing inputs, duplicate names, and cycles that are not loops."""
        nodes = int32([problem.node for problem in self.flaws])
        return pd.DataFrame(
            {
                **describe_nodes(self.graph, nodes),
                "problem": pd.array([problem.flaw.value for problem in self.flaws], TEXT),
                "detail": pd.array([problem.detail for problem in self.flaws], TEXT),
            },
            index=pd.Index(nodes, name="id"),
        )

    def attributes(self, node: str | int) -> dict[str, object]:
        """Decode the attributes of a node, given as an id, `name` or `name@function`."""
        return self.source.attributes(self.graph, self.find(node))

    def constant(self, node: str | int) -> Array:
        """Decode the value of a constant or weight."""
        found = self.find(node)
        value = None
        if self.graph.node_has(found, Trait.CONSTANT):
            value = self.source.constant(self.graph, found)
        if value is None:
            raise UsageError(
                f"{self.graph.label(found)!r} ({self.graph.op[found]}) holds no constant value "
                "that can be decoded. attributes() shows what it has."
            )
        return value

    def inputs(self, node: str | int) -> list[Tensor]:
        """Return the tensors that a node reads, in order."""
        return self.graph.inputs(self.find(node))

    def readers(self, node: str | int) -> list[int]:
        """Return the ids of the nodes that read one of a node's outputs."""
        return self.graph.readers(self.find(node))

    def listing(self, around: str | int | None = None, *, hops: int = 2, most: int = 100) -> str:
        """Return the model, or a node's surroundings, as text: one line a node, with its types.

        It starts no runtime, so a TensorFlow graph shows only the shapes that its file states.
        """
        graph, hops = self.graph, whole_number("hops", hops, least=0)
        chosen = graph.alive if around is None else surroundings(graph, self.find(around), hops)
        return list_nodes(
            graph, self.source, self.types, chosen, whole_number("most", most, least=1)
        )

    def with_roots(
        self, fetch: Sequence[str] | str | None = None, feed: Sequence[str] | str | None = None
    ) -> Model:
        """Return the model with its fetches replaced, and with these feeds named."""
        roots = choose_roots(self.graph, self.source, self.root_rows, fetch, feed)
        chosen, outdated = replace(self, root_table=roots), self.source.root_warnings(self)
        lasting = [warning for warning in self.warnings if warning not in outdated]
        return replace(chosen, warnings=(*lasting, *self.source.root_warnings(chosen)))

    def __repr__(self) -> str:
        facts = [f"  {label}: {text}" for label, text in self.facts()]
        return printable_lines([f"Model {self.name!r} ({self.source.container})", *facts])

    def _repr_html_(self) -> str:
        left = 'style="text-align: left; overflow-wrap: anywhere"'
        rows = "".join(
            f"<tr><th {left}>{label}</th><td {left}>{escape(text)}</td></tr>"
            for label, text in self.facts()
        )
        title = f"<b>{escape(self.name)}</b> ({self.source.container})"
        return f'<div class="tex2jax_ignore mathjax_ignore">{title}<table>{rows}</table></div>'

    # The rest is for passes and analyses inside graphlab.

    @cached_property
    def root_rows(self) -> list[Root]:
        """The roots for questions that every step asks: a pandas filter takes as long as a pass."""
        return root_rows(self.root_table)

    def roots_in(self, role: str) -> list[Root]:
        return [root for root in self.root_rows if root.role == role]

    def tensors_in(self, role: str) -> dict[str, Tensor]:
        """By name, which several signatures may share."""
        return {root.name: Tensor(root.id, root.port) for root in self.roots_in(role)}

    def in_role(self, *roles: str) -> Mask:
        return self.graph.mask([root.id for root in self.root_rows if root.role in roles])

    @property
    def rooted(self) -> Mask:
        return self.graph.mask([root.id for root in self.root_rows])

    @property
    def preserved(self) -> Mask:
        return self.rooted | self.graph.has(Trait.PINNED | Trait.MUST_RUN)

    @property
    def entry_points(self) -> Mask:
        """The nodes from which everything that must stay is reachable."""
        return self.with_pinned(self.rooted)

    def with_pinned(self, roots: Mask) -> Mask:
        """Add the nodes that must stay with these roots, though no edge leads to them."""
        pinned: Mask = self.graph.has(Trait.PINNED) & (self.graph.scope == MAIN)
        if pinned.any():
            pinned &= ~self.source.unobserved_writers(self, roots)
        return roots | pinned

    @property
    def has_devices(self) -> bool:
        return bool((self.graph.device.where(bool) & self.graph.alive).any())

    @property
    def fed(self) -> Mask:
        return self.graph.mask([root.id for root in self.root_rows if root.fed])

    @property
    def port_sensitive(self) -> Mask:
        """The nodes for which waiting on the node is not the same as waiting on its output.

        A control edge cannot name a Switch's branch, and it makes a fed node run after all.
        """
        graph = self.graph
        computed = graph.mask(graph.edges.dst)
        return graph.has(Trait.SWITCH) | (self.fed & computed)

    def with_same_types(self, **fields: Any) -> Model:
        """Return a copy that differs in nothing that a type follows from, and so shares them."""
        copy = replace(self, **fields)
        vars(copy)["types"] = self.types
        return copy

    @cached_property
    def types(self) -> ModelTypes:
        graph, source = self.graph, self.source
        # With the model itself in place of a copy, a circle would keep it alive.
        ask_runtime = partial(source.ask_runtime, replace(self))
        inferrer = partial(source.inferrer, graph)
        return ModelTypes(graph, source, self.root_rows, inferrer, ask_runtime)

    @property
    def fed_tensors(self) -> dict[Tensor, TensorType]:
        return {Tensor(root.id, root.port): UNKNOWN for root in self.root_rows if root.fed}

    @cached_property
    def flaws(self) -> tuple[Problem, ...]:
        return () if self.well_formed else find_problems(self.graph)

    @cached_property
    def provenance(self) -> Provenance:
        return self.source.provenance(self.graph)

    @cached_property
    def _node_table(self) -> pd.DataFrame:
        return node_table(self.graph, self.provenance)

    @cached_property
    def _edge_table(self) -> pd.DataFrame:
        return edge_table(self.graph, self.graph.edges)

    def find(self, node: str | int) -> int:
        graph = self.graph
        node = node.node if isinstance(node, Tensor) else node
        if isinstance(node, int) and node >= 0 and graph.holds(node):
            return node
        rows = find_all(graph, node)
        rows = rows[graph.alive[rows]]
        if not rows.size:
            raise UsageError(f"{node!r} was removed. Ask the model of an earlier step.")
        if len(np.unique(graph.scope[rows])) > 1:
            choices = quoted(map(graph.label, rows), most=3)
            raise UsageError(f"{node!r} is in several functions. Choose one of {choices}.")
        return int(rows[0])

    def facts(self) -> list[tuple[str, str]]:
        graph = self.graph
        nodes = f"{graph.ops.sum():,}"
        if functions := graph.of_kind(Kind.FUNCTION).sum():
            nodes += f", {(graph.ops & (graph.scope != MAIN)).sum():,} of them in {functions:,} "
            nodes += "functions" if functions > 1 else "function"
        edges = f"{graph.edges.data.sum():,} data"
        if self.source.has_control_edges:
            edges += f", {graph.edges.control.sum():,} control"
        facts = [("nodes", nodes), ("edges", edges)]
        for role in ("feed", "fetch"):
            roots = self.root_table[self.root_table["role"] == role]
            guessed = role == "fetch" and len(roots) and (roots["source"] == INFERRED).all()
            names = listing(roots["name"].unique().tolist(), most=3) or "none"
            facts.append((role, f"{names} (inferred)" if guessed else names))
        if self.flaws:
            facts.append(("problems", f"{len(self.flaws):,}; see .problems"))
        return facts + [("warning", warning) for warning in self.warnings]


class ModelSource(Source):
    """What a format subclasses: a `Source` that also answers for a whole model, and saves it."""

    @abstractmethod
    def save(self, model: Model, path: Path) -> None:
        """Write the model atomically, choosing the container by the name."""

    def companions(self, path: Path) -> list[Path]:
        """Return the other files that saving a model there may write."""
        return []

    def unmet_needs(self, model: Model, path: Path) -> list[str]:
        """Return a sentence for each thing that the model, as saved there, needs to run."""
        return []

    def chosen_options(self) -> dict[str, str]:
        """Return the arguments of `load` that chose this part of the file."""
        return {}

    def load_choices(self, model: Model) -> dict[str, dict[str, bool]]:
        """Return the values that the file has for such arguments, and whether each is in use."""
        return {}

    def root_warnings(self, model: Model) -> list[str]:
        """Return a sentence for each thing that is amiss with the inputs and outputs as chosen."""
        return []

    def unobserved_writers(self, model: Model, roots: Mask) -> Mask:
        """Select the PINNED nodes that only write state which nothing the roots need reads."""
        return np.zeros_like(roots)

    def variables(self, model: Model, checkpoint: Path | None) -> Variables | None:
        """Open the model's stored variables, or return None if there are none at hand."""
        return None

    def inferrer(self, graph: Graph, question: Question) -> Inferrer:
        """Return what types one node after another, without a runtime."""
        return SourceInferrer(self, graph, question)

    def ask_runtime(self, model: Model, question: Question) -> Typing:
        """Answer with the help of a child process, in a format that `infers_in_runtime`."""
        raise NotImplementedError
