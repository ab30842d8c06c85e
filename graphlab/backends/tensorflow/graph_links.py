"""What ties a GraphDef's nodes beside their inputs: attributes, and the placer's rules."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphlab.backends.tensorflow.payload import GraphPayload
from graphlab.backends.tensorflow.registry import registry
from graphlab.backends.tensorflow.schema import Message
from graphlab.backends.tensorflow.values import dtype_code, named_functions
from graphlab.core.columns import NONE, Edges, Ids, Mask, pair_keys
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import Graph
from graphlab.core.traits import RUNS_FUNCTIONS, Trait
from graphlab.core.walks import reach, with_callers

_SELECTORS = {"f": 0, "else_branch": 0, "then_branch": 1}
_FLAGS = {
    "_grappler_do_not_remove": Trait.PINNED,
    "in_place": Trait.IN_PLACE | Trait.STATEFUL | Trait.EFFECT,
    "inplace": Trait.IN_PLACE | Trait.STATEFUL | Trait.EFFECT,
    "_noinline": Trait.NO_INLINE,
    "_XlaMustCompile": Trait.NO_INLINE,
    "_XlaCompile": Trait.NO_INLINE,
    "_lower_using_switch_merge": Trait.LOWERED,
}
_COMPILED_TOGETHER = ("_xla_compile_id", "_tpu_replicate")
# The runtime or a converter may put another implementation in the place of such a function.
_REPLACEABLE = ("api_implements", "_implements")
_DATASET_NAME = re.compile(r"DatasetFromGraph|\w*Dataset(V\d+)?")
_TAKES_REMOTE_HANDLES = re.compile(  # The ops that TensorFlow exempts from joining their resources.
    r"DeleteMultiDeviceIterator|MapDataset|ReduceDataset|LegacyParallelInterleaveDatasetV2"
    r"|(Filter|FlatMap|Interleave|ParallelFilter|ParallelMap|ParallelInterleave)Dataset(V\d)?"
    r"|(Experimental)?(GroupBy(Reducer|Window)|MapAndBatch|ParallelInterleave|Scan|TakeWhile)Dataset"
)


def add_links(graph: Graph, payload: GraphPayload, library: Message, worth_decoding: Ids) -> Graph:
    row_of = {function.signature.name: row for row, function in payload.functions.items()}
    traits = graph.traits.copy()
    calls = _between_functions(payload, library, row_of)
    for node in np.flatnonzero(graph.has(Trait.FUNCTION_OP)).tolist():
        calls.append((row_of[graph.op[node]], node, 0))
    registered = {
        entry.registered_op_type.encode(): row_of[entry.gradient_func]
        for entry in library.registered_gradients
        if entry.gradient_func in row_of
    }
    gradients = []
    for node in np.union1d(worth_decoding, np.flatnonzero(graph.has(Trait.FUNCTION_OP))).tolist():
        attr = payload.stored_node(node).attr
        traits[node] |= np.uint64(_flags(attr))
        calls += [
            (row_of[name], node, selector) for name, selector in _callees(attr) if name in row_of
        ]
        if (gradient := _custom_gradient(attr)) in registered:
            gradients.append((registered[gradient], node, NONE))
    for row, function in payload.functions.items():
        if Trait.NO_INLINE in _flags(function.attr) or any(
            k in function.attr for k in _REPLACEABLE
        ):
            traits[row] |= np.uint64(Trait.NO_INLINE)
    traits[_control_outputs(graph, payload)] |= np.uint64(Trait.CONTROL_OUTPUT)
    for tensor in payload.guessed_ports:  # Outside a body such an output cannot be named.
        traits[graph.scope[tensor.node]] |= np.uint64(Trait.NO_INLINE)

    runs = Edges.of_calls(calls)
    with_gradient = graph.mask(
        [row_of[entry.function_name] for entry in library.gradient if entry.function_name in row_of]
    )
    callers = runs.dst[with_gradient[runs.src] & graph.has(Trait.CALL)[runs.dst]]
    traits[callers] |= np.uint64(Trait.CUSTOM_GRADIENT)

    graph = replace(
        graph,
        traits=traits,
        calls=Edges.of_calls(calls + gradients),
        channels=_channels(graph, payload),
    )
    return _with_state_of_bodies(graph, runs) if calls else graph


def _flags(attr: Message) -> Trait:
    flags = Trait(0)
    for key, flag in _FLAGS.items():
        if key in attr and attr[key].b:
            flags |= flag
    if any(key in attr for key in _COMPILED_TOGETHER):
        flags = flags & ~Trait.LOWERED | Trait.NO_INLINE
    return flags | Trait.CUSTOM_GRADIENT if _custom_gradient(attr) else flags


def _custom_gradient(attr: Message) -> bytes:
    """Return the name of a node's own gradient. That of a call only differentiates its body."""
    name = bytes(attr["_gradient_op_type"].s) if "_gradient_op_type" in attr else b""
    return b"" if name.startswith(b"PartitionedCall") else name


def _control_outputs(graph: Graph, payload: GraphPayload) -> list[int]:
    listed = {
        row: set(function.control_ret.values()) for row, function in payload.functions.items()
    }
    nodes = np.flatnonzero(graph.has(Trait.MUST_RUN) & graph.ops)
    found = zip(nodes.tolist(), graph.scope[nodes].tolist(), graph.names_of(nodes), strict=True)
    return [node for node, function, name in found if name in listed[function]]


def _callees(attr: Message) -> list[tuple[str, int]]:
    """Return each function that the attributes name, with the selector that runs it."""
    callees = []
    for key, value in sorted(attr.items()):
        selected = [function.name for function in value.list.func] if key == "branches" else []
        callees += [(name, selector) for selector, name in enumerate(selected)]
        if key in _SELECTORS and value.HasField("func"):
            selected = [value.func.name]
            callees.append((value.func.name, _SELECTORS[key]))
        callees += [(name, NONE) for name in named_functions(value) if name not in selected]
    return callees


def _between_functions(
    payload: GraphPayload, library: Message, row_of: dict[str, int]
) -> list[tuple[int, int, int]]:
    """A function needs its gradient, and the runtime may swap it for another implementation."""
    pairs = [(entry.gradient_func, entry.function_name) for entry in library.gradient]
    implementations = defaultdict(list)
    for function in payload.functions.values():
        name = function.signature.name
        for key, value in function.attr.items():
            if key == "api_implements":
                implementations[value.s].append(name)
            elif key.endswith("_function_name"):
                pairs.append((value.s.decode(errors="replace"), name))
            pairs += [(needed, name) for needed in named_functions(value)]
    for names in implementations.values():
        pairs += zip(names, names[1:] + names[:1], strict=True)
    return [
        (row_of[needed], row_of[needer], NONE)
        for needed, needer in pairs
        if needed != needer and needed in row_of and needer in row_of
    ]


def _channels(graph: Graph, payload: GraphPayload) -> Edges:
    def by_tensor_name(trait: Trait) -> list[tuple[tuple[int, bytes], int]]:
        nodes = np.flatnonzero(graph.has(trait)).tolist()
        names = [payload.stored_node(node).attr["tensor_name"].s for node in nodes]
        return [((graph.scope[node], name), node) for name, node in zip(names, nodes, strict=True)]

    senders = dict(by_tensor_name(Trait.SEND))
    pairs = [(senders[key], node) for key, node in by_tensor_name(Trait.RECEIVE) if key in senders]
    return Edges.of([send for send, _ in pairs], NONE, [receive for _, receive in pairs], NONE)


def _with_state_of_bodies(graph: Graph, calls: Edges) -> Graph:
    """A node that runs functions has the state and the effects of what it may run.

    A call, branch or loop has no effects besides. A dataset only describes what will run later.
    """
    callers = graph.mask(calls.dst) & graph.ops & ~graph.op.where(lambda op: "Dataset" in op)
    runs_known_code = graph.has(RUNS_FUNCTIONS) & graph.mask(calls.dst)

    def inheriting(trait: Trait) -> Mask:
        found = with_callers(graph, graph.has(trait) & ~runs_known_code, calls)
        return found & (callers | runs_known_code)

    traits = graph.traits.copy()
    traits[runs_known_code] &= ~np.uint64(Trait.EFFECT)
    traits[inheriting(Trait.EFFECT)] |= np.uint64(Trait.EFFECT | Trait.STATEFUL)
    traits[inheriting(Trait.STATEFUL)] |= np.uint64(Trait.STATEFUL)
    return replace(graph, traits=traits)


# The edges along which TensorFlow's placer keeps both ends on one device.


def colocating_edges(graph: Graph) -> Mask:
    """Select the edges that carry a mutable buffer, a resource handle or a dataset."""
    edges = graph.edges
    takes_ref = _declared(graph, edges.dst, edges.dst_port, "input_arg", lambda arg: arg.is_ref)
    is_dataset = graph.op.where(_makes_dataset)
    datasets = edges.data & is_dataset[edges.src] & is_dataset[edges.dst]
    places_its_body = graph.has(RUNS_FUNCTIONS) | graph.op.where(_TAKES_REMOTE_HANDLES.fullmatch)
    handles = handle_edges(graph) & ~places_its_body[edges.dst]
    return (graph.ref_edges() & takes_ref) | handles | datasets


def _makes_dataset(op: str) -> bool:
    outputs = [argument.type for argument in getattr(registry().get(op), "output_arg", ())]
    return outputs == [dtype_code("variant")] and bool(_DATASET_NAME.fullmatch(op))


def handle_edges(graph: Graph) -> Mask:
    edges, resource = graph.edges, dtype_code("resource")
    direct = _declared(graph, edges.src, edges.src_port, "output_arg", lambda a: a.type == resource)
    is_value = edges.data & ~(graph.has(Trait.MERGE)[edges.src] & (edges.src_port > 0))
    handed_on = graph.has(HANDS_ON_INPUT)[edges.dst] & (edges.dst_port == 0)
    handed_on = is_value & (handed_on | graph.has(Trait.MERGE)[edges.dst])
    carriers = reach(
        graph.consumers(direct & handed_on), edges.src[handed_on], edges.dst[handed_on]
    )
    return direct | (carriers[edges.src] & is_value)


def _declared(
    graph: Graph, nodes: Ids, ports: Ids, side: str, test: Callable[[Message], bool]
) -> Mask:
    """Select the ports whose argument in the op's signature passes the test."""
    found = [
        (code, port)
        for code, op in enumerate(graph.op.values)
        for port, argument in enumerate(getattr(registry().get(op), side, ()))
        if test(argument)
    ]
    keys = pair_keys(*np.array(found, np.int32).reshape(-1, 2).T)
    return np.isin(pair_keys(graph.op.codes[nodes], ports), keys)
