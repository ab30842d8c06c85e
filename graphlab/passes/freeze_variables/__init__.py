from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike

import numpy as np

from graphlab.core.columns import Mask
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import WhyTheyStay
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.roots import ASSETS
from graphlab.core.state import (
    FROZEN_SUFFIX,
    HANDS_ON_HANDLE,
    Variables,
    filled_by,
    overwritten_if_constant,
)
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.core.walks import fan_in, reach
from graphlab.passes.freeze_variables.variable_uses import (
    Uses,
    VariableUses,
    has_value,
    init_ops,
    inline_calls_with,
    is_written,
    live_nodes,
)
from graphlab.passes.unused import remove_with_functions
from graphlab.rewriting.base import GuardedPass, Stage, UntilStable
from graphlab.support.errors import MissingExtraError, PassError, listing, quoted
from graphlab.support.files import user_path
from graphlab.support.notes import Note, Option, join_notes

WRITTEN = Guard("written", "A node that the fetches or the init op need writes it.", required=True)
NOT_STORED = Guard("not_stored", "The checkpoint has no value for it.", required=True)
NEEDS_VARIABLE = Guard("needs_variable", "A node needs the variable itself.", required=True)
SHARED_FUNCTION = Guard(
    "shared_function",
    "It goes to a function that another caller hands a variable which stays.",
    required=True,
)
ALIASED = Guard("aliased", "Another node names the same variable, and may write it.", required=True)
IS_INTERFACE = Guard(
    "is_interface",
    "Callers feed or fetch its handle.",
    lambda model: model.fed | (model.in_role("fetch") & ~model.graph.has(Trait.REF_OUTPUT)),
    required=True,
)
OVERWRITTEN = Guard(
    "overwritten",
    "An in-place op would overwrite the constant, or a value folded from it, for all later calls.",
    lambda model: overwritten_if_constant(model.graph, model.in_role("feed")),
    required=True,
)

NO_CHECKPOINT = Note(
    "no_checkpoint", "No checkpoint is at hand. Name one with {option:checkpoint}."
)
FROZEN = Reason("frozen", "It is now a constant, with the value from the checkpoint.")
READS_FROZEN = Reason("reads_frozen", "It now gets the variable's value instead of the variable.")
NEEDLESS_WRITE = Reason(
    "needless_write",
    "It gave a local variable the value that is now frozen, or advanced an unread seed.",
)
MANAGED_VARIABLES = Reason(
    "managed_variables", "It served to initialize, train, save or restore variables that are gone."
)


@dataclass(frozen=True, repr=False)
class VariablePass(GuardedPass):
    """A pass that reads the values of variables."""

    checkpoint: str | PathLike[str] | None = None
    """The checkpoint's prefix. By default a SavedModel's own, or the one beside a .meta file."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("checkpoint", isinstance(self.checkpoint, str | PathLike | None), "a path")

    def _stored(self, model: Model) -> Variables | None:
        checkpoint = None if self.checkpoint is None else user_path(self.checkpoint)
        return model.source.variables(model, checkpoint)


@dataclass(frozen=True, repr=False)
class FreezeVariables(VariablePass):
    """Replace variables by constants with their stored values.

    Calls that are handed a variable are inlined first. A local variable takes its constant first
    value. Once nothing is left to restore, the saver and the initializers go too. Reading a
    checkpoint needs the `tensorflow` extra.
    """

    strict: bool = True
    """Refuse if there is no checkpoint or a variable is written. False notes it, and goes on."""

    reasons = (FROZEN, READS_FROZEN, NEEDLESS_WRITE, MANAGED_VARIABLES)
    guards = (
        WRITTEN,
        NOT_STORED,
        NEEDS_VARIABLE,
        SHARED_FUNCTION,
        ALIASED,
        IS_INTERFACE,
        OVERWRITTEN,
    )

    def step_stages(self) -> Iterator[Stage]:
        yield UntilStable(self._inline_calls)
        yield self.propose

    def _inline_calls(self, model: Model) -> Edit:
        variables = model.graph.has(Trait.VARIABLE)
        if not variables.any() or self._stored(model) is None:
            return Edit(model)
        return inline_calls_with(model, variables & self.chosen_nodes(model))

    def propose(self, model: Model) -> Edit:
        graph, edit = model.graph, Edit(model)
        _note_assets(edit)
        # A variable that is a weight, and no op, has its value in the file and stays to be written.
        variables = graph.has(Trait.VARIABLE) & graph.ops & (graph.scope == MAIN)
        if not variables.any():
            return edit
        stored = self._stored(model)
        if stored is None:
            return self._give_up(edit, variables, PassError(NO_CHECKPOINT))
        try:
            live = live_nodes(model, stored)
        except MissingExtraError as error:
            return self._give_up(edit, variables, error)
        candidates = np.flatnonzero(variables & live).tolist()
        is_stored = graph.mask([variable for variable in candidates if stored.is_stored(variable)])

        tracer = VariableUses(model, live)
        uses = {variable: tracer.of(variable) for variable in candidates}
        verdicts = {
            WRITTEN: graph.mask([v for v in candidates if is_written(stored, tracer, v, uses[v])]),
            NOT_STORED: graph.mask([v for v in candidates if not has_value(stored, v)]),
            NEEDS_VARIABLE: graph.mask(
                [v for v in candidates if _needs_variable(stored, v, uses[v])]
            ),
            ALIASED: aliased(graph, stored, live),
            **self.judge_guards(model, IS_INTERFACE, OVERWRITTEN),
        }
        staying = np.logical_or.reduce([*verdicts.values(), ~self.chosen_nodes(model)])
        types = {variable: stored.type(variable) for variable in candidates}
        verdicts[SHARED_FUNCTION] = tracer.sharing_a_function(uses, types, staying)
        self._report_writers(edit, verdicts[WRITTEN] & is_stored & self.chosen_nodes(model), uses)
        frozen = self.screen_candidates(edit, variables & live, verdicts)
        if frozen.any() or not (candidates or self.only is not None):
            # The saver may also fill what is no variable, such as a mutable table.
            restored = is_stored | (live & filled_by(graph, model.in_role("restore")))
            chosen = {variable: uses[variable] for variable in candidates if frozen[variable]}
            freeze(edit, stored, chosen, live, keeps_saver=bool((restored & ~frozen).any()))
            for note in stored.notes(chosen):
                edit.note(note)
        is_set_up = filled_by(graph, init_ops(model))
        explained = verdicts.pop(WRITTEN) & (is_stored | is_set_up)
        unexplained = variables & live & self.chosen_nodes(model) & ~explained
        note_held(edit, unexplained, verdicts, "Not frozen")
        return edit

    def _give_up(self, edit: Edit, variables: Mask, error: Exception) -> Edit:
        if self.strict:
            raise error
        return edit.skip(
            WhyTheyStay.of(variables, join_notes("The variables were not frozen.", error))
        )

    def _report_writers(self, edit: Edit, written: Mask, uses: dict[int, Uses]) -> None:
        graph = edit.model.graph
        cases = [
            f"{graph.label(variable)!r} by {graph.label(uses[variable].writers[0])!r}"
            for variable in np.flatnonzero(written).tolist()
        ]
        if cases:
            problem = Note(
                "written_variables",
                "Cannot freeze variables that the fetches or the init op write: {cases}. Fetch "
                "only inference outputs, and fix any training flag first. If the model is meant to "
                "keep state, as a stateful RNN is, 'inference,expose_state,inference' turns that "
                "into inputs and outputs.",
                cases=listing(cases, most=3),
            )
            if self.strict:
                text, lax = "{problem} With {lax} the others are frozen.", Option("strict", False)
                raise PassError(Note(problem.code, text, problem=problem, lax=lax))
            edit.note(WhyTheyStay.of(written, problem))


def _note_assets(edit: Edit) -> None:
    model = edit.model
    graph, roots = model.graph, model.root_table
    is_read = graph.has(Trait.PLACEHOLDER) & graph.producers(graph.edges.data)
    if files := roots["key"][(roots["source"] == ASSETS) & is_read[roots["id"]]].tolist():
        edit.note(
            f"Assets are not frozen: {quoted(files)}. Save the model "
            "as a SavedModel folder, which holds them."
        )


def note_held(edit: Edit, variables: Mask, verdicts: dict[Guard, Mask], outcome: str) -> None:
    for guard, held in verdicts.items():
        if names := edit.model.graph.names_of(np.flatnonzero(held & variables)):
            text = f"{outcome}: {quoted(names)}. {guard.sentence}"
            edit.note(WhyTheyStay.of(held & variables, text))


def aliased(graph: Graph, stored: Variables, live: Mask) -> Mask:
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


# The edit that puts constants in the place of variables, and removes what managed them.


def freeze(
    edit: Edit, stored: Variables, frozen: dict[int, Uses], live: Mask, keeps_saver: bool
) -> None:
    model = edit.model
    graph, edges = model.graph, model.graph.edges
    replaced = []
    for variable in frozen:
        constant = model.source.make_constant(stored.value(variable), stored.type(variable))
        if keeps_saver and stored.is_stored(variable):
            # The saver still names this variable, so the constant goes beside it.
            name, device = graph.name_of(variable) + FROZEN_SUFFIX, graph.device[variable]
            rows = np.flatnonzero((edges.src == variable) & edges.data & live[edges.dst])
            beside = edit.add_node(name, constant, FROZEN, device=device)
            edit.disconnect(rows).connect(beside, 0, edges.dst[rows], edges.dst_port[rows])
        else:
            edit.replace_with([variable], constant, FROZEN)
            replaced.append(variable)
    hand_on_values(edit, stored, frozen, READS_FROZEN)

    broken = graph.mask([node for uses in frozen.values() for node in uses.others])
    changed = graph.mask(graph.scope[[a for uses in frozen.values() for a in uses.arguments]])
    callers = graph.mask(graph.calls.dst[changed[graph.calls.src]])
    broken |= callers & ~live & (graph.scope == MAIN)  # They would still hand it a variable.
    gone = graph.mask(replaced)
    if not keeps_saver:
        gone |= graph.has(Trait.VARIABLE) & ~live & (graph.scope == MAIN)
        broken |= model.in_role("save", "restore") & ~live
    broken |= (gone | graph.consumers(gone[edges.src] & edges.data)) & ~live
    writers = graph.mask([node for uses in frozen.values() for node in uses.writers])
    edit.drop_roots(model.root_table["sets_variable"] & writers[model.root_table["id"]])
    _remove_machinery(edit, broken, live)


def hand_on_values(edit: Edit, stored: Variables, frozen: dict[int, Uses], reason: Reason) -> None:
    """Rewrite the nodes that get these variables, so that they take values instead."""
    graph, source = edit.model.graph, edit.model.source
    arriving: dict[int, dict[int, TensorType]] = defaultdict(dict)
    writers = set()
    for variable, uses in frozen.items():
        writers.update(uses.writers)
        declared = stored.type(variable)
        for node, port in uses.ports:
            arriving[node][port] = declared
    for node, ports in arriving.items():
        spec = stored.by_value(node, ports)
        assert spec is not None  # A guard holds the variables for which it is None.
        if spec.op == graph.op[node]:
            edit.set_node(np.array([node]), reason, attributes=spec.attributes)
        else:
            edit.replace_with([node], spec, NEEDLESS_WRITE if node in writers else reason)
        if Trait.CONSTANT in source.traits(spec.op):
            rows = graph.edges.into(node)
            edit.disconnect(rows.start + np.flatnonzero(graph.edges[rows].data))
            _keep_in_frame(edit, node, node)
        if (value := stored.added_input(node)) is not None:
            port = len(graph.inputs(node))
            added = edit.add_node(
                f"{graph.name_of(node)}/input_{port}",
                source.make_constant(value, TensorType()),
                reason,
                scope=int(graph.scope[node]),
                device=graph.device[node],
            )
            edit.connect(added, 0, node, port)
            _keep_in_frame(edit, added, node)


def _keep_in_frame(edit: Edit, constant: int, reader: int) -> None:
    """Put a constant into the loop frame in which a node reads a variable."""
    graph = edit.model.graph
    handle = graph.inputs(reader)[0].node
    if graph.scope[reader] == MAIN and graph.node_has(handle, HANDS_ON_HANDLE):
        edit.wait(constant, handle, reader)


def _remove_machinery(edit: Edit, broken: Mask, live: Mask) -> None:
    """Drop the roots that depend on the broken nodes, and remove what only those needed."""
    model = edit.model
    graph, roots = model.graph, model.root_table
    broken = reach(broken, graph.edges.src, graph.edges.dst)
    # Functions that are kept by name expect real variables from their Python objects.
    dropped = (broken | (graph.of_kind(Kind.FUNCTION) & ~live))[roots["id"]]
    dropped |= graph.of_kind(Kind.FUNCTION)[roots["id"]] & roots["training"].to_numpy()
    upstream = fan_in(graph, broken | graph.mask(roots["id"][dropped]))
    staying = graph.mask(roots["id"][~dropped]) | (graph.alive & ~upstream & (graph.scope == MAIN))
    edit.drop_roots(dropped)
    stays = fan_in(graph, staying | (graph.of_kind(Kind.FUNCTION) & ~upstream))
    going = upstream & ~stays & ((graph.scope == MAIN) | graph.of_kind(Kind.FUNCTION))
    remove_with_functions(edit, going, MANAGED_VARIABLES)
