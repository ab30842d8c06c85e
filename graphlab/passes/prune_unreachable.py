from dataclasses import dataclass

from graphlab.core.columns import Mask
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.inlining.inliner import UNUSED_FUNCTION
from graphlab.core.model import Model
from graphlab.core.problems import Flaw, refuse
from graphlab.core.reasons import Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import fan_in
from graphlab.rewriting.base import PRESERVED, GuardedPass
from graphlab.support.errors import listing
from graphlab.support.notes import Note

UNREACHABLE = Reason("unreachable", "No root needs it.")
IS_ROOT = Reason(PRESERVED.name, PRESERVED.sentence)  # Here it is no guard that could be off.
REACHABLE = Reason("reachable", "A root needs it.")
STILL_READ = Reason("still_read", "No root needs it, but a node that was not chosen reads it.")


@dataclass(frozen=True, repr=False)
class PruneUnreachable(GuardedPass):
    """Remove every node and function that no root needs.

    The walk follows data edges, control edges, calls and Send/Recv pairs. It does not stop at
    feeds, because one signature may compute what another feeds.
    """

    reasons = (UNREACHABLE, UNUSED_FUNCTION, IS_ROOT, REACHABLE, STILL_READ)
    tolerated_flaws = frozenset({Flaw.MISSING_INPUT, Flaw.CYCLE})

    def propose(self, model: Model) -> Edit:
        graph, chosen = model.graph, self.chosen_nodes(model)
        needed = fan_in(graph, model.entry_points)
        missing = [p for p in model.flaws if p.flaw is Flaw.MISSING_INPUT and needed[p.node]]
        refuse(graph, missing, self.name)

        edit, stays = Edit(model), needed
        if self.only is not None:
            with_function = graph.inside(chosen & graph.of_kind(Kind.FUNCTION))
            stays = fan_in(graph, needed | (graph.alive & ~chosen & ~with_function))
            edit.keep(chosen & stays & ~needed, STILL_READ)
        considered = chosen & needed & graph.of_kind(Kind.OP, Kind.WEIGHT)
        preserved = model.preserved
        edit.keep(considered & preserved, IS_ROOT).keep(considered & ~preserved, REACHABLE)
        return remove_with_functions(edit, graph.alive & ~stays, UNREACHABLE)


def remove_with_functions(edit: Edit, nodes: Mask, reason: Reason) -> Edit:
    """Remove nodes. A function among them takes its body along, under a reason of its own."""
    graph = edit.model.graph
    functions = nodes & graph.of_kind(Kind.FUNCTION)
    if (initializers := nodes & graph.has(Trait.INITIALIZER)).any():
        edges = graph.edges
        of_tables_in_use = initializers[edges.dst] & (edges.dst_port == 0) & ~nodes[edges.src]
        if names := [repr(name) for name in graph.names_of(edges.dst[of_tables_in_use])]:
            text = (
                "Removed {names}, which filled a lookup table that is still in use. "
                "Name it with {option:fetch} to keep it."
            )
            edit.note(Note("table_unfilled", text, names=listing(names)))
    return edit.remove(functions, UNUSED_FUNCTION).remove(nodes & ~graph.inside(functions), reason)
