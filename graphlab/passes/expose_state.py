import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphlab.core.columns import NONE, Mask, each_row
from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.roots import INFERRED, USER, Root
from graphlab.core.state import Variables
from graphlab.core.traits import CONTROL_FLOW, RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import fan_in, fan_out
from graphlab.passes.freeze_variables import (
    ALIASED,
    IS_INTERFACE,
    NO_CHECKPOINT,
    NOT_STORED,
    VariablePass,
    aliased,
    hand_on_values,
    note_held,
)
from graphlab.passes.freeze_variables.variable_uses import (
    Uses,
    VariableUses,
    has_value,
    init_ops,
    inline_calls_with,
    is_written,
    live_nodes,
)
from graphlab.rewriting.base import Stage, UntilStable
from graphlab.support.errors import listing

STATE = Reason("state", "Callers now feed the variable's value, and fetch the next one.")
USES_STATE = Reason("uses_state", "It now works on the state's value instead of the variable.")

NOT_PLAIN = Guard(
    "not_plain",
    "A branch, a loop, the init op or an op such as a scatter needs the variable itself.",
    required=True,
)
UNORDERED = Guard("unordered", "A write may come before or after another use.", required=True)


# The values that a variable takes in one call: which write each of its uses comes after.


class History:
    """Takes a variable whose uses are all in the main graph, and outside control flow."""

    def __init__(self, graph: Graph, variable: int, uses: Uses) -> None:
        self._graph, self._variable = graph, variable
        self._after = {write: fan_out(graph, graph.mask([write])) for write in uses.writers}
        # Of two writes in order, the earlier has more nodes after it.
        self.writes = sorted(self._after, key=lambda write: -self._after[write].sum())
        self._users = graph.mask([node for node, _ in uses.ports])
        self.is_ref = graph.node_has(variable, Trait.REF_OUTPUT)

    def last_write(self, among: Mask) -> int | None:
        return next((write for write in reversed(self.writes) if among[write]), None)

    def write_before(self, node: int) -> int | None:
        earlier = (w for w in reversed(self.writes) if w != node and self._after[w][node])
        return next(earlier, None)

    def is_ordered(self, calls: Mapping[str, Mask]) -> bool:
        """Tell whether, in each call, every use runs either before or after every write."""
        graph = self._graph
        for write, after in self._after.items():
            racing = self.accesses & ~after & ~fan_in(graph, graph.mask([write]))
            if any(running[write] and (racing & running).any() for running in calls.values()):
                return False
        return all(
            self.write_before(reader) == (view if view in self._after else self.write_before(view))
            for view, reader in self._reads_of_views
        )

    @cached_property
    def accesses(self) -> Mask:
        """The nodes that read or write the value, and do not only hand on a handle."""
        graph, edges = self._graph, self._graph.edges
        if self.is_ref:  # Any op may read a reference.
            return self._users | graph.consumers((edges.src == self._variable) & edges.data)
        return self._users & ~graph.has(Trait.IDENTITY)

    @property
    def _reads_of_views(self) -> list[tuple[int, int]]:
        """A reference's `read` and writes yield its very buffer, which a later write may change."""
        if not self.is_ref:
            return []
        graph, edges = self._graph, self._graph.edges
        views = self.accesses & graph.has(Trait.IDENTITY | Trait.REF_OUTPUT)
        rows = np.flatnonzero(views[edges.src] & edges.data & ~graph.has(Trait.IDENTITY)[edges.dst])
        return list(each_row(edges.src[rows], edges.dst[rows]))


@dataclass(frozen=True, repr=False)
class ExposeState(VariablePass):
    """Turn each variable that the fetches write, such as an RNN's, into an input and an output.

    For a variable `v`, feed `v/in` with the `v/out` of the call before, and at first with the
    constant `v/initial`. Signatures call them `v_in` and `v_out`. Run `inference` afterwards.
    """

    reasons = (STATE, USES_STATE)
    guards = (NOT_PLAIN, UNORDERED, NOT_STORED, ALIASED, IS_INTERFACE)

    def step_stages(self) -> Iterator[Stage]:
        yield UntilStable(lambda model: inline_calls_with(model, self._written(model)))
        yield self.propose

    def _written(self, model: Model) -> Mask:
        graph = model.graph
        variables = graph.has(Trait.VARIABLE) & (graph.scope == MAIN) & self.chosen_nodes(model)
        if not variables.any() or (stored := self._stored(model)) is None:
            return graph.mask([])
        served = fan_in(graph, model.in_role("fetch"))
        tracer = VariableUses(model, served)
        candidates = np.flatnonzero(variables & served).tolist()
        return graph.mask([v for v in candidates if is_written(stored, tracer, v, tracer.of(v))])

    def propose(self, model: Model) -> Edit:
        graph, edit = model.graph, Edit(model)
        if not graph.has(Trait.VARIABLE).any():
            return edit
        if (stored := self._stored(model)) is None:
            return edit.skip(NO_CHECKPOINT)
        if not (written := self._written(model)).any():
            return edit

        live, calls = live_nodes(model, stored), _calls(model)
        tracer = VariableUses(model, live)
        uses = {variable: tracer.of(variable) for variable in np.flatnonzero(written).tolist()}
        set_up = fan_in(graph, init_ops(model) | model.in_role("queue"))
        histories = {
            variable: History(graph, variable, found)
            for variable, found in uses.items()
            if not set_up[variable] and _is_plain(model, stored, variable, found, live)
        }
        verdicts = self.judge_guards(model, IS_INTERFACE) | {
            NOT_PLAIN: ~graph.mask(list(histories)),
            UNORDERED: graph.mask([v for v, h in histories.items() if not h.is_ordered(calls)]),
            NOT_STORED: graph.mask([v for v in uses if not has_value(stored, v)]),
            ALIASED: aliased(graph, stored, live),
        }
        going = self.screen_candidates(edit, written, verdicts)
        note_held(edit, written, verdicts, "Not exposed")
        if not going.any():
            return edit

        stems = _stems(model, np.flatnonzero(going).tolist())
        for variable, stem in stems.items():
            given = _add_interface(edit, stored, variable, stem, histories[variable], calls)
            _rewire(edit, stored, variable, given, uses[variable], histories[variable], live)
        # Functions that are kept by name would go on using the variables.
        roots = model.root_table
        edit.drop_roots(graph.of_kind(Kind.FUNCTION)[roots["id"]] & roots["training"])
        pairs = [f"'{stem}/in' and '{stem}/out'" for stem in stems.values()]
        return edit.note(
            f"Feed each state with its output of the call before: {listing(pairs)}. For the first "
            f"call, use such as model.constant('{next(iter(stems.values()))}/initial')."
        )

    def with_state_stored(self, before: Model, after: Model) -> Model:
        """Let each new input read its variable, and each new output write it.

        That closes the loop which is left to callers, so that state can be judged as before.
        """
        graph, roots, edit = after.graph, after.root_table, Edit(after)
        if (stored := self._stored(before)) is None:
            return after
        ids = np.flatnonzero(graph.has(Trait.VARIABLE) & (graph.scope == MAIN))
        variables = dict(zip(graph.names_of(ids), ids.tolist(), strict=True))
        is_new = (roots["id"] >= before.graph.size) & roots["role"].isin(["feed", "fetch"])
        for name, role, node in roots[is_new][["name", "role", "id"]].drop_duplicates().to_numpy():
            stem = name.rpartition("/")[0]
            while stem not in variables and stem.endswith("_1"):  # Added to a name that was taken.
                stem = stem.removesuffix("_1")
            variable, dtype = variables[stem], after.source.output_type(graph, Tensor(node)).dtype
            spec = stored.access(variable, dtype, writes=role == "fetch")
            edit.replace_with([node], spec, STATE).disconnect(graph.edges.into(node))
            for port, tensor in enumerate([Tensor(variable), *graph.inputs(node)]):
                edit.connect(*tensor, node, port)
        return apply(edit.drop_roots(is_new & (roots["role"] == "feed"))).model


def _calls(model: Model) -> dict[str, Mask]:
    """Return what runs in one call of each signature. Fetches outside one are taken together."""
    graph, fetches = model.graph, model.root_table[model.root_table["role"] == "fetch"]
    groups = fetches.groupby("source", sort=False)["id"]
    return {str(source): fan_in(graph, graph.mask(nodes)) for source, nodes in groups}


def _is_plain(model: Model, stored: Variables, variable: int, uses: Uses, live: Mask) -> bool:
    graph, state = model.graph, stored.type(variable)
    if uses.escapes or uses.others or model.in_role("fetch")[variable]:
        return False
    for node, port in uses.ports:
        if graph.node_has(node, CONTROL_FLOW | RUNS_FUNCTIONS | Trait.IDENTITY_N):
            return False
        if node in uses.writers:
            by_value = stored.write_by_value(graph.op[node], state)
        else:
            by_value = stored.by_value(node, {port: state})
        if port != 0 or by_value is None:
            return False
    # A write may also hand on the reference, to another write.
    edges, writes = graph.edges, graph.mask(uses.writers)
    from_write = writes[edges.src] & graph.has(Trait.TAKES_REF)[edges.dst] & (edges.dst_port == 0)
    return not (from_write & live[edges.dst]).any()


def _stems(model: Model, variables: list[int]) -> dict[int, str]:
    """Name each state after its variable, unless that would repeat a node's name or a key."""
    graph = model.graph
    names = graph.names_of(np.flatnonzero(graph.alive & (graph.scope == MAIN)))
    taken = {*map(_key, names), *model.root_table["key"]}
    stems = {}
    for variable in variables:
        stem = graph.name_of(variable)
        while any(_key(f"{stem}/{end}") in taken for end in ("in", "out", "initial")):
            stem += "_1"
        stems[variable] = stem
        taken.add(_key(f"{stem}/in"))
    return stems


def _key(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _add_interface(
    edit: Edit,
    stored: Variables,
    variable: int,
    stem: str,
    history: History,
    calls: Mapping[str, Mask],
) -> int:
    """Add a state's first value, its input and its outputs. Return the input."""
    state = stored.type(variable)
    first = edit.model.source.make_constant(stored.value(variable), state)
    initial = edit.add_node(f"{stem}/initial", first, STATE)
    edit.add_root(Root(f"{stem}/initial", "keep", INFERRED, initial))
    given = edit.add_node(f"{stem}/in", stored.state_input(state), STATE)
    outputs: dict[int, tuple[str, int]] = {}  # Signatures may end with different writes.
    for source, running in calls.items():
        if not running[variable]:
            continue
        # A feed of the user's own would let `remove_unused_ops` drop the file's other inputs.
        owner = INFERRED if source == USER else source
        edit.add_root(Root(f"{stem}/in", "feed", owner, given, key=_key(f"{stem}/in"), fed=True))
        if (write := history.last_write(running)) is None:
            continue
        if write not in outputs:
            name = f"{stem}/out_{len(outputs)}" if outputs else f"{stem}/out"
            spec = stored.state_output(state)
            outputs[write] = name, edit.add_node(name, spec, STATE, inputs=[Tensor(write)])
        name, node = outputs[write]
        edit.add_root(Root(name, "fetch", source, node, key=_key(f"{stem}/out")))
    return given


def _rewire(
    edit: Edit,
    stored: Variables,
    variable: int,
    given: int,
    uses: Uses,
    history: History,
    live: Mask,
) -> None:
    """Hand each use the value that the write before it left. The saver keeps the variable."""
    graph, edges = edit.model.graph, edit.model.graph.edges
    readers = [use for use in uses.ports if use.node not in uses.writers]
    hand_on_values(edit, stored, {variable: Uses(ports=readers)}, USES_STATE)
    for write in history.writes:
        spec = stored.write_by_value(graph.op[write], stored.type(variable))
        assert spec is not None  # A guard holds the variables for which it is None.
        edit.replace_with([write], spec, USES_STATE)

    carriers = graph.mask([variable, *(node for node, _ in readers)]) & ~history.accesses
    rows = np.flatnonzero(carriers[edges.src] & live[edges.dst])
    for src, port, dst, dst_port in each_row(*edges[rows].columns):
        if port < 0:
            edit.wait(dst, given if src == variable else src, NONE)
            continue
        if src != variable:
            edit.wait(dst, src, NONE)  # It may have waited for something through the handle.
        if not (dst in history.writes and dst_port == 0 and stored.is_assignment(graph.op[dst])):
            before = history.write_before(dst)
            port = 0 if stored.is_assignment(graph.op[dst]) else dst_port
            edit.connect(given if before is None else before, 0, dst, port)
    edit.disconnect(rows)

    # An assignment's value moves to input 0, since it no longer gets the variable.
    assigns = graph.mask([w for w in history.writes if stored.is_assignment(graph.op[w])])
    values = np.flatnonzero(assigns[edges.dst] & (edges.dst_port == 1) & ~carriers[edges.src])
    edit.disconnect(values).connect(edges.src[values], edges.src_port[values], edges.dst[values], 0)
