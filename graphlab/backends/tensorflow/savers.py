"""A graph's Savers, and the checkpoint entry from which each restores a variable."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from graphlab.backends.tensorflow.payload import GraphPayload
from graphlab.backends.tensorflow.schema import Message, shell
from graphlab.backends.tensorflow.values import decode_tensor
from graphlab.core.columns import Mask
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import fan_in
from graphlab.support.errors import UsageError, quoted

ASSIGN_OPS = ("Assign", "AssignVariableOp")
RESTORE_OPS = ("Restore", "RestoreSlice", "RestoreV2")
_OF_AN_OBJECT = "/.ATTRIBUTES/VARIABLE_VALUE"  # Ends the keys of a TF2 checkpoint.
_RESTORE_ALL = "/restore_all"


class CheckpointEntry(NamedTuple):
    key: str
    slices: tuple[slice, ...] = ()


def savers(graph: Graph) -> dict[str, int]:
    """Return the restore op of each `tf.train.Saver`, by its name scope, in the file's order."""
    no_ops = np.flatnonzero(graph.has(Trait.NO_OP) & (graph.scope == MAIN))
    restores = no_ops[np.asarray(pc.ends_with(graph.name.take(no_ops), _RESTORE_ALL), bool)]
    return {graph.name_of(node).removesuffix(_RESTORE_ALL): node for node in restores.tolist()}


def describe_saver(graph: Graph, name: str) -> Message:
    """Rebuild a Saver's SaverDef. A file holds only that of the Saver which wrote it."""
    known, edges = savers(graph), graph.edges
    restore = known.get(name.removesuffix(_RESTORE_ALL))
    running = fan_in(graph, graph.mask([] if restore is None else [restore]))
    reads_file = running & graph.op.where(RESTORE_OPS.__contains__)
    filenames = edges.src[reads_file[edges.dst] & (edges.dst_port == 0)]
    if restore is None or not filenames.size:
        choices = quoted(known, most=20) or "none"
        raise UsageError(f"There is no Saver {name!r}. The model has: {choices}.")
    # The save tensor hands on the file's name once the file is written.
    returns_name = graph.has(Trait.IDENTITY) & graph.consumers(edges.src == filenames[0])
    saves = graph.names_of(np.flatnonzero(returns_name))
    return shell("SaverDef")(
        filename_tensor_name=f"{graph.name_of(filenames[0])}:0",
        save_tensor_name=f"{saves[-1]}:0" if saves else "",
        restore_op_name=graph.name_of(restore),
        version="V2" if (reads_file & graph.op.where("RestoreV2".__eq__)).any() else "V1",
    )


def restored_entries(
    graph: Graph, payload: GraphPayload, running: Mask
) -> dict[int, CheckpointEntry]:
    """Follow the restore ops among these nodes. They alone know TF2's keys and a slice's bounds.

    The graph must be as it was read. Of two entries for a variable, the earlier one counts.
    """
    entries: dict[int, CheckpointEntry] = {}
    listed: dict[int, list[list[str]]] = {}
    for assign in np.flatnonzero(running & graph.op.where(ASSIGN_OPS.__contains__)).tolist():
        if len(inputs := graph.inputs(assign)) != 2:
            continue
        for restore, port in origins(graph, inputs[1]):
            if graph.op[restore] not in RESTORE_OPS:
                continue
            if restore not in listed:
                listed[restore] = [_strings(payload, node) for node, _ in graph.inputs(restore)[1:]]
            keys, specs = [*listed[restore], [], []][:2]
            if port < len(keys):
                entry = CheckpointEntry(
                    keys[port], _slices(specs[port] if port < len(specs) else "")
                )
                for variable, _ in origins(graph, inputs[0]):
                    entries.setdefault(variable, entry)
    return _saved_as_copies(graph, entries) | entries


def _saved_as_copies(
    graph: Graph, entries: dict[int, CheckpointEntry]
) -> dict[int, CheckpointEntry]:
    """In a tf.Module, a Keras 3 weight is saved through a second variable that starts as its copy.

    The saver restores only the copy, and the functions read only the weight.
    """
    found = {}
    assigns = graph.op.where("AssignVariableOp".__eq__) & graph.ops & (graph.scope == MAIN)
    for inputs in map(graph.inputs, np.flatnonzero(assigns).tolist()):
        entry = entries.get(inputs[0].node) if len(inputs) == 2 else None
        if entry and entry.key.endswith(_OF_AN_OBJECT):
            read = inputs[1].node
            if graph.node_has(read, Trait.VARIABLE_READ):
                found.update({weight: entry for weight, _ in graph.inputs(read)})
    return found


def origins(graph: Graph, tensor: Tensor) -> Iterator[Tensor]:
    """Yield what a tensor is, seen through identities and function arguments."""
    pending, seen = [tensor], {tensor}
    while pending:
        node, port = pending.pop()
        if graph.node_has(node, Trait.IDENTITY):
            earlier = graph.inputs(node)[:1]
        elif graph.kind[node] == Kind.ARGUMENT:
            function = graph.scope[node]
            position = node - function - 1  # Arguments follow their function's row.
            callers = graph.calls.dst[graph.calls.src == function].tolist()
            earlier = [t for call in callers for t in graph.inputs(call)[position : position + 1]]
        else:
            yield Tensor(node, port)
            continue
        pending += set(earlier) - seen
        seen.update(earlier)


def _strings(payload: GraphPayload, constant: int) -> list[str]:
    value = decode_tensor(payload.stored_node(constant).attr["value"].tensor)
    if value is None or value.dtype != object:
        return []
    return [item.decode(errors="replace") for item in value.flat]


def _slices(spec: str) -> tuple[slice, ...]:
    """Parse `10 4 0,5:-`: the whole shape, then a start and length, or `-`, for each axis."""
    axes = [axis.partition(",") for axis in spec.split()[-1].split(":")] if spec.strip() else []
    return tuple(
        slice(int(start), int(start) + int(length)) if length else slice(None)
        for start, _, length in axes
    )
