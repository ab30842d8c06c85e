from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike

import numpy as np

from graphlab.core.columns import Mask
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.core.variables import Variables
from graphlab.core.walks import fan_in, reach
from graphlab.passes.framework.base import GuardedPass, Stage, UntilStable
from graphlab.passes.freeze_variables.variable_uses import Uses, VariableUses
from graphlab.passes.inline_functions import InlineFunctions
from graphlab.passes.prune_unreachable import remove_with_functions
from graphlab.support.errors import MissingExtraError, PassError, listing
from graphlab.support.files import user_path

FROZEN = Reason("frozen", "It is now a constant, with the value from the checkpoint.")
READS_FROZEN = Reason("reads_frozen", "It now gets the variable's value instead of the variable.")
MANAGED_VARIABLES = Reason(
    "managed_variables", "It served to initialize, train, save or restore variables that are gone."
)

WRITTEN = Guard("written", "A node that the fetches or the init op need writes it.", required=True)
NOT_STORED = Guard("not_stored", "The checkpoint has no value for it.", required=True)
NEEDS_VARIABLE = Guard("needs_variable", "A node needs the variable itself.", required=True)
SHARED_FUNCTION = Guard(
    "shared_function",
    "It goes to a function that another caller hands a variable which stays.",
    required=True,
)
ALIASED = Guard("aliased", "Another node names the same variable, and may write it.", required=True)
IS_INTERFACE = Guard("is_interface", "Callers feed or fetch its handle.", required=True)


@dataclass(frozen=True, repr=False)
class FreezeVariables(GuardedPass):
    """Replace variables by constants with their stored values.

    Calls that are handed a variable are inlined first. Once no stored variable is left, the saver
    and the initializers go too. Reading a checkpoint needs the `tensorflow` extra.
    """

    checkpoint: str | PathLike[str] | None = None
    """The checkpoint's prefix. By default a SavedModel's own, or the one beside a .meta file."""
    strict: bool = True
    """Refuse if there is no checkpoint or a variable is written. False notes it, and goes on."""

    reasons = (FROZEN, READS_FROZEN, MANAGED_VARIABLES)
    guards = (WRITTEN, NOT_STORED, NEEDS_VARIABLE, SHARED_FUNCTION, ALIASED, IS_INTERFACE)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("checkpoint", isinstance(self.checkpoint, str | PathLike | None), "a path")

    def _stages(self) -> Iterator[Stage]:
        yield UntilStable(self._inline_calls)
        yield self.propose

    def _inline_calls(self, model: Model) -> Edit:
        graph, edges = model._graph, model._graph.edges
        if not graph.has(Trait.VARIABLE).any() or self._stored(model) is None:
            return Edit(model)
        handed_on = edges[graph.has(Trait.IDENTITY)[edges.dst] & edges.data]
        handles = reach(
            graph.has(Trait.VARIABLE) & self._chosen(model), handed_on.src, handed_on.dst
        )
        calls = graph.has(Trait.CALL) & graph.consumers(handles[edges.src] & edges.data)
        return InlineFunctions()._inline(model, calls & fan_in(graph, model._role("fetch")))

    def _stored(self, model: Model) -> Variables | None:
        checkpoint = None if self.checkpoint is None else user_path(self.checkpoint)
        return model._source.variables(model, checkpoint)

    def propose(self, model: Model) -> Edit:
        graph, edit = model._graph, Edit(model)
        variables = graph.has(Trait.VARIABLE) & (graph.scope == MAIN)
        if not variables.any():
            return edit
        stored = self._stored(model)
        if stored is None:
            return self._give_up(
                edit, PassError("No checkpoint is at hand. Name one with checkpoint=.")
            )
        live = fan_in(graph, _run_time_roots(model))
        candidates = np.flatnonzero(variables & live).tolist()
        try:
            is_stored = graph.mask(
                [variable for variable in candidates if stored.is_stored(variable)]
            )
        except MissingExtraError as error:
            return self._give_up(edit, error)

        tracer = VariableUses(model, live)
        uses = {variable: tracer.of(variable) for variable in candidates}
        verdicts = {
            WRITTEN: graph.mask([variable for variable in candidates if uses[variable].writers]),
            NOT_STORED: ~is_stored,
            NEEDS_VARIABLE: graph.mask(
                [v for v in candidates if _needs_variable(stored, v, uses[v])]
            ),
            ALIASED: _aliased(graph, stored, live),
            IS_INTERFACE: model._fed | (model._role("fetch") & ~graph.has(Trait.REF_OUTPUT)),
        }
        staying = np.logical_or.reduce([*verdicts.values(), ~self._chosen(model)])
        types = {variable: stored.type(variable) for variable in candidates}
        verdicts[SHARED_FUNCTION] = tracer.sharing_a_function(uses, types, staying)
        self._report_writers(edit, verdicts[WRITTEN] & is_stored & self._chosen(model), uses)
        frozen = self._screen(edit, variables & live, verdicts)
        if frozen.any() or not (candidates or self.only is not None):
            keeps_saver = bool((is_stored & ~frozen).any())
            _freeze(edit, stored, {v: uses[v] for v in candidates if frozen[v]}, live, keeps_saver)
        if (absent := variables & live & ~is_stored).any():
            names = listing([repr(name) for name in graph.names_of(np.flatnonzero(absent))])
            edit.note(f"These variables are not in the checkpoint, and stay variables: {names}.")
        return edit

    def _give_up(self, edit: Edit, error: Exception) -> Edit:
        if self.strict:
            raise error
        return edit.skip(f"The variables were not frozen. {error}")

    def _report_writers(self, edit: Edit, written: Mask, uses: dict[int, Uses]) -> None:
        graph = edit.model._graph
        cases = [
            f"{graph.label(variable)!r} by {graph.label(uses[variable].writers[0])!r}"
            for variable in np.flatnonzero(written).tolist()
        ]
        if cases:
            problem = (
                "Cannot freeze variables that the fetches or the init op write: "
                f"{listing(cases, most=3)}. Fetch only inference outputs, and fix any training "
                "flag first."
            )
            if self.strict:
                raise PassError(f"{problem} With strict=False the others are frozen.")
            edit.note(problem)


def _run_time_roots(model: Model) -> Mask:
    """Select the roots that still run once the variables have their values."""
    roots = model._roots
    is_setup = (roots["role"] == "init") & ~roots["sets_variable"]
    return model._role("fetch", "queue") | model._graph.mask(roots["id"][is_setup])


def _aliased(graph: Graph, stored: Variables, live: Mask) -> Mask:
    handles = np.flatnonzero(graph.has(Trait.VARIABLE) & live).tolist()
    storage = {handle: stored.storage(handle) for handle in handles}
    count = Counter(storage.values())
    return graph.mask([handle for handle in handles if count[storage[handle]] > 1])


def _needs_variable(stored: Variables, variable: int, uses: Uses) -> bool:
    arriving = stored.type(variable)
    readers = [use for use in uses.ports if use.node not in uses.writers]
    return uses.escapes or any(
        stored.by_value(node, {port: arriving}) is None for node, port in readers
    )


def _freeze(
    edit: Edit, stored: Variables, frozen: dict[int, Uses], live: Mask, keeps_saver: bool
) -> None:
    model = edit.model
    graph, edges = model._graph, model._graph.edges
    arriving: dict[int, dict[int, TensorType]] = defaultdict(dict)
    for variable, uses in frozen.items():
        declared = stored.type(variable)
        constant = model._source.make_constant(stored.value(variable), declared)
        if keeps_saver:  # The saver names every variable, so the constant goes beside this one.
            name, device = f"{graph.name_of(variable)}/frozen", graph.device[variable]
            rows = np.flatnonzero((edges.src == variable) & edges.data & live[edges.dst])
            beside = edit._add(name, constant, FROZEN, device=device)
            edit._disconnect(rows)._connect(beside, 0, edges.dst[rows], edges.dst_port[rows])
        else:
            edit._replace([variable], constant, FROZEN)
        for node, port in uses.ports:
            arriving[node][port] = declared
    for node, ports in arriving.items():
        spec = stored.by_value(node, ports)
        assert spec is not None  # NEEDS_VARIABLE holds the variables for which it is None.
        if spec.op == graph.op[node]:
            edit.rewrite([node], READS_FROZEN, attributes=spec.attributes)
        else:
            edit._replace([node], spec, READS_FROZEN)

    broken = graph.mask([node for uses in frozen.values() for node in uses.others])
    changed = graph.mask(graph.scope[[a for uses in frozen.values() for a in uses.arguments]])
    callers = graph.mask(graph.calls.dst[changed[graph.calls.src]])
    broken |= callers & ~live & (graph.scope == MAIN)  # They would still hand it a variable.
    if not keeps_saver:
        gone = graph.mask(list(frozen)) | (
            graph.has(Trait.VARIABLE) & ~live & (graph.scope == MAIN)
        )
        broken |= (
            gone | graph.consumers(gone[edges.src] & edges.data) | model._role("save", "restore")
        ) & ~live
    _remove_machinery(edit, broken, live)


def _remove_machinery(edit: Edit, broken: Mask, live: Mask) -> None:
    """Drop the roots that depend on the broken nodes, and remove what only those needed."""
    model = edit.model
    graph, roots = model._graph, model._roots
    broken = reach(broken, graph.edges.src, graph.edges.dst)
    # Functions that are kept by name expect real variables from their Python objects.
    dropped = (broken | (graph.of_kind(Kind.FUNCTION) & ~live))[roots["id"]]
    dropped |= graph.of_kind(Kind.FUNCTION)[roots["id"]] & roots["training"].to_numpy()
    upstream = fan_in(graph, broken | graph.mask(roots["id"][dropped]))
    staying = graph.mask(roots["id"][~dropped]) | (graph.alive & ~upstream & (graph.scope == MAIN))
    edit._drop_roots(dropped)
    stays = fan_in(graph, staying | (graph.of_kind(Kind.FUNCTION) & ~upstream))
    going = upstream & ~stays & ((graph.scope == MAIN) | graph.of_kind(Kind.FUNCTION))
    remove_with_functions(edit, going, MANAGED_VARIABLES)
