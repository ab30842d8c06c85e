"""The edit that puts constants in the place of variables, and removes what managed them."""

from collections import defaultdict

import numpy as np

from graphlab.core.columns import Mask
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN
from graphlab.core.reasons import Reason
from graphlab.core.state import HANDS_ON_HANDLE
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.core.variables import FROZEN_SUFFIX, Variables
from graphlab.core.walks import fan_in, reach
from graphlab.passes.freeze_variables.variable_uses import Uses
from graphlab.passes.prune_unreachable import remove_with_functions

FROZEN = Reason("frozen", "It is now a constant, with the value from the checkpoint.")
READS_FROZEN = Reason("reads_frozen", "It now gets the variable's value instead of the variable.")
NEEDLESS_WRITE = Reason(
    "needless_write",
    "It gave a local variable the value that is now frozen, or advanced an unread seed.",
)
MANAGED_VARIABLES = Reason(
    "managed_variables", "It served to initialize, train, save or restore variables that are gone."
)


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
