"""From a GraphDef to the columns of a `Graph`.

Rows come in this order: the main graph's ops, the ops of each body, then each function's own row
with its arguments and results, and last the nodes that are named but missing.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphlab.backends.tensorflow.graph_links import add_links
from graphlab.backends.tensorflow.node_columns import Listed, read_columns
from graphlab.backends.tensorflow.payload import GraphPayload
from graphlab.backends.tensorflow.registry import (
    first_port,
    has_fixed_outputs,
    must_run_in_body,
    op_traits,
)
from graphlab.backends.tensorflow.schema import Message
from graphlab.core.columns import (
    CONTROL,
    NONE,
    Edges,
    Ids,
    Labels,
    Mask,
    Strings,
    int32,
    position_in_group,
    strings,
    system_allocator,
)
from graphlab.core.editing.apply import check_node_count
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.traits import Kind, Trait

_INPUT = r"(?s)^(?P<node>[^:]*)(?::(?P<argument>.*?))??(?::(?P<port>[0-9]{1,9}))?$"
_MAX_PORT = 2**31 - 1
_OP_OF_KIND = {Kind.FUNCTION: "_Function", Kind.ARGUMENT: "_Arg", Kind.RESULT: "_Retval"}


# Inputs as they are spelled: `node`, `node:1`, `^node` and, in a body, `node:argument:1`.


@dataclass(frozen=True, eq=False)
class InputColumns:
    consumer: Ids
    producer: Strings  # In chunks.
    port: Ids  # For the rows `in_argument`, it counts within that output argument.
    in_argument: Mask
    argument: list[str]


def split_inputs(batches: list[Listed], scope: Ids) -> InputColumns:
    """Empties `batches`, so that each one's memory serves the next."""
    parts = [_split(batches.pop(0), scope) for _ in range(len(batches))]
    return InputColumns(
        np.concatenate([part.consumer for part in parts]),
        pa.chunked_array([part.producer for part in parts]),
        np.concatenate([part.port for part in parts]),
        np.concatenate([part.in_argument for part in parts]),
        [argument for part in parts for argument in part.argument],
    )


def _split(batch: Listed, scope: Ids) -> InputColumns:
    spelled = batch.value
    control = pc.starts_with(spelled, "^").to_numpy(False)
    has_colon = _have_colon(spelled) & ~control
    stems, arguments, digits = pc.extract_regex(spelled.filter(has_colon), _INPUT).flatten()
    port = np.where(control, np.int32(CONTROL), np.int32(0))
    port[has_colon] = pc.utf8_lpad(digits, 1, "0").cast(pa.int32()).to_numpy()

    is_named = pc.binary_length(arguments).to_numpy() > 0
    in_body = scope[batch.node[has_colon]] != MAIN
    in_argument = np.zeros_like(control)
    in_argument[has_colon] = is_named & in_body
    if (all_name := is_named & ~in_body).any():  # Outside a body, a name may have a colon.
        whole = pc.binary_join_element_wise(stems, arguments, pa.scalar(":", pa.large_string()))
        stems = pc.if_else(all_name, whole, stems)
    producer = pc.replace_with_mask(pc.ascii_ltrim(spelled, "^"), has_colon, stems)
    argument = arguments.filter(is_named & in_body).to_pylist()
    return InputColumns(batch.node, producer, port, in_argument, argument)


def _have_colon(column: Strings) -> Mask:
    """One scan of all the characters is ten times as fast as Arrow's search of each string."""
    _, offsets, characters = column.buffers()
    starts = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
    colons = np.flatnonzero(np.frombuffer(characters, np.uint8) == ord(":"))
    return np.diff(colons.searchsorted(starts)) > 0


# The rows, and the edges between them.


@dataclass
class _Boundaries:
    """The rows that follow the ops."""

    name: list[str] = field(default_factory=list)
    kind: list[Kind] = field(default_factory=list)
    scope: list[int] = field(default_factory=list)
    returned: dict[int, str] = field(default_factory=dict)  # By result: the tensor it reads.
    control_outputs: list[tuple[int, str]] = field(default_factory=list)


class TakenNodes(NamedTuple):
    """The nodes of a GraphDef. They keep no part of its message alive."""

    payload: GraphPayload
    scope: Ids
    boundaries: _Boundaries


@system_allocator()
def read_graph(nodes: TakenNodes, library: Message) -> Graph:
    payload, scope, extra = nodes
    columns = read_columns(payload.records)
    name = pa.concat_arrays([columns.name, strings(extra.name)]) if extra.name else columns.name
    op = Labels.of(columns.op).extended([_OP_OF_KIND[kind] for kind in extra.kind])
    kind = np.r_[np.zeros(len(columns.name), np.int8), np.array(extra.kind, np.int8)]

    columns.inputs.append(Listed(int32(list(extra.returned)), strings([*extra.returned.values()])))
    inputs = split_inputs(columns.inputs, scope)
    consumer = inputs.consumer
    outputs = Listed(
        int32([function for function, _ in extra.control_outputs]),
        strings([node for _, node in extra.control_outputs]),
    )
    duplicate, (src, anchor, control_output) = _resolve(
        name, scope, kind, [Listed(consumer, inputs.producer), columns.anchors, outputs]
    )
    port = _flat_ports(payload, op, src, inputs)

    traits = _traits(payload, op, scope, kind)
    traits[duplicate] |= np.uint64(Trait.DUPLICATE_NAME)
    traits[control_output[control_output != NONE]] |= np.uint64(Trait.MUST_RUN)
    graph = Graph(
        name=name,
        op=op,
        device=Labels.of(columns.device).extended([""] * len(extra.name)),
        scope=scope,
        kind=kind,
        traits=traits,
        origin=np.arange(len(scope), dtype=np.int32),
        alive=np.ones(len(scope), bool),
        edges=_number_inputs(src, port, consumer),
        colocations=Edges.of(anchor, NONE, columns.anchors.node, NONE)[anchor != NONE],
    )
    if (src == NONE).any():
        graph = _add_missing(graph, src, port, consumer, inputs.producer)
    return add_links(graph, payload, library, columns.worth_decoding)


def take_nodes(graph_def: Message, label: str) -> TakenNodes:
    """Take the nodes out of a shell GraphDef. What is left in it describes the rest."""
    functions = graph_def.library.function
    op_count = len(graph_def.node) + sum(len(function.node_def) for function in functions)
    check_node_count(op_count + len(functions), label)
    payload, extra = GraphPayload(label, graph_def.node[:]), _Boundaries()
    graph_def.ClearField("node")
    scopes = [np.full(len(payload.records), MAIN, np.int32)]
    for stored in functions:
        row = op_count + len(extra.name)
        scopes.append(np.full(len(stored.node_def), row, np.int32))
        payload.records += stored.node_def[:]
        stored.ClearField("node_def")
        # A copy, because a part of a message keeps all of the message's memory alive.
        function = payload.functions[row] = type(stored).FromString(stored.SerializeToString())
        payload.signatures[function.signature.name] = function.signature

        rows = [(function.signature.name, Kind.FUNCTION)]
        for index, argument in enumerate(function.signature.input_arg):
            attr = function.arg_attr[index].attr if index in function.arg_attr else {}
            payload.boundaries[row + len(rows)] = (argument, attr)
            rows.append((argument.name, Kind.ARGUMENT))
        for result in function.signature.output_arg:
            payload.boundaries[row + len(rows)] = (result, {})
            if result.name in function.ret:
                extra.returned[row + len(rows)] = function.ret[result.name]
            rows.append((result.name, Kind.RESULT))
        extra.name += [name for name, _ in rows]
        extra.kind += [kind for _, kind in rows]
        extra.scope += [row] * len(rows)
        extra.control_outputs += [(row, node) for node in function.control_ret.values()]
    return TakenNodes(payload, np.concatenate([*scopes, int32(extra.scope)]), extra)


def _resolve(
    name: Strings, scope: Ids, kind: np.ndarray, references: list[Listed]
) -> tuple[np.ndarray, list[Ids]]:
    """Find the duplicate names, and the node that each reference means in its owner's scope."""
    named = np.flatnonzero((kind == Kind.OP) | (kind == Kind.ARGUMENT)).astype(np.int32)
    names = name if len(named) == len(name) else name.take(named)
    columns = [names, *(listed.value for listed in references)]
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    encoded = pa.chunked_array(chunks).dictionary_encode()
    keys = np.concatenate([int32([]), *(chunk.indices.to_numpy() for chunk in encoded.chunks)])
    if (scope != MAIN).any():
        owners = np.concatenate([named, *(listed.node for listed in references)])
        scoped = pa.array((scope[owners].astype(np.int64) << 32) | keys)
        keys = scoped.dictionary_encode().indices.to_numpy()

    own, *wanted = np.split(keys, np.cumsum([len(named), *(len(r.node) for r in references[:-1])]))
    first = np.full(len(keys), NONE, np.int32)
    first[own[::-1]] = named[::-1]
    return named[first[own] != named], [first[some] for some in wanted]


def _flat_ports(payload: GraphPayload, op: Labels, src: Ids, inputs: InputColumns) -> Ids:
    """Turn positions within output arguments into port numbers."""
    port = inputs.port.copy()
    starts: dict[tuple[str | int, str], int | None] = {}  # By op, or else by node.
    guessed: dict[int, dict[str, int]] = defaultdict(dict)
    rows = np.flatnonzero(inputs.in_argument)
    for row, node, argument in zip(rows.tolist(), src[rows].tolist(), inputs.argument, strict=True):
        if node == NONE:
            continue
        key = (op[node], argument)
        start = starts.get(key, starts.get((node, argument)))
        if start is None and (signature := payload.signature(op[node])) is not None:
            if has_fixed_outputs(signature):
                names = [output.name for output in signature.output_arg]
                start = starts[key] = names.index(argument) if argument in names else None
            else:
                attr = payload.stored_node(node).attr
                start = starts[node, argument] = first_port(signature, attr, argument)
        if start is None:
            spelling = f"{argument}:{port[row]}"
            port[row] = guessed[node].setdefault(spelling, len(guessed[node]))
            payload.guessed_ports[Tensor(node, int(port[row]))] = spelling
        else:
            port[row] = min(start + int(port[row]), _MAX_PORT)
    return port


def _traits(payload: GraphPayload, op: Labels, scope: Ids, kind: np.ndarray) -> np.ndarray:
    def of_op(name: str) -> tuple[Trait, bool]:
        if (function := payload.signatures.get(name)) is None:
            return op_traits(name), must_run_in_body(name)
        return Trait.CALL | Trait.FUNCTION_OP | Trait.STATEFUL, function.is_stateful

    by_op = [of_op(name) for name in op.values]
    traits = np.array([traits for traits, _ in by_op], np.uint64)[op.codes]
    must_run = np.array([must_run for _, must_run in by_op], bool)[op.codes]
    traits[must_run & (scope != MAIN)] |= np.uint64(Trait.MUST_RUN)
    traits[kind != Kind.OP] = Trait.MUST_RUN
    traits[kind == Kind.FUNCTION] = 0
    return traits


def _number_inputs(src: Ids, port: Ids, consumer: Ids) -> Edges:
    data = port != CONTROL
    dst_port = np.full(len(src), CONTROL, np.int32)
    dst_port[data] = position_in_group(consumer[data])
    return Edges(src, port, consumer, dst_port).in_input_order()


def _add_missing(graph: Graph, src: Ids, port: Ids, consumer: Ids, names: Strings) -> Graph:
    """Give each name that is read but absent a row, so that every edge has two ends."""
    dangling = np.flatnonzero(src == NONE)
    wanted = list(
        zip(graph.scope[consumer[dangling]].tolist(), names.take(dangling).to_pylist(), strict=True)
    )
    row_of = {key: row for row, key in enumerate(dict.fromkeys(wanted), graph.size)}
    src = src.copy()
    src[dangling] = [row_of[key] for key in wanted]
    count = len(row_of)
    return replace(
        graph,
        name=pa.concat_arrays([graph.name, strings([name for _, name in row_of])]),
        op=graph.op.extended(["_Missing"] * count),
        device=graph.device.extended([""] * count),
        scope=np.r_[graph.scope, int32([scope for scope, _ in row_of])],
        kind=np.r_[graph.kind, np.full(count, Kind.MISSING, np.int8)],
        traits=np.r_[graph.traits, np.full(count, Trait.STATEFUL, np.uint64)],
        origin=np.arange(graph.size + count, dtype=np.int32),
        alive=np.ones(graph.size + count, bool),
        edges=_number_inputs(src, port, consumer),
    )
