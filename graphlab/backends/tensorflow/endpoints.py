"""A SavedModel's endpoints, such as `loaded.serve`: finding them, and restoring them on saving."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphlab.backends.tensorflow.document import VARIABLES
from graphlab.backends.tensorflow.graph_writer import GraphWriter
from graphlab.backends.tensorflow.meta_roots import DEFAULT_SIGNATURE, signature_names
from graphlab.backends.tensorflow.schema import Message, full, shell
from graphlab.backends.tensorflow.values import dtype_code, encode_shape, encode_tensor
from graphlab.core.columns import Mask, each_row
from graphlab.core.dataflow import Body
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.roots import ASSETS, USER
from graphlab.core.state import holders
from graphlab.core.traits import CONTROL_FLOW, Kind, Trait
from graphlab.core.walks import fan_in

SIGNATURES = "signatures"
_LEAST_SHARED_BYTES = 1024  # A smaller constant is copied, so that shapes can be inferred from it.

# A loader of objects always reads a checkpoint. This is what SaveV2 writes for one empty object.
_EMPTY_CHECKPOINT = {
    "variables.index": bytes.fromhex(
        "00000608011a020801001c0b5f434845434b504f494e5441424c455f4f424a4543545f475241504808071200"
        "2807354368c96a000000000100000000faf8c37b000000000100000000c0f2a1b000010260003b0000000001"
        "0000000044f6c14940084d0e0000000000000000000000000000000000000000000000000000000000000000"
        "0000000057fb808b247547db"
    ),
    "variables.data-00000-of-00001": bytes.fromhex("02d8d810730a00"),
}


class Network(NamedTuple):
    """The part of the main graph between some tensors."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


class Signature(NamedTuple):
    name: str
    saved: Message  # Its SavedObject, which names the wrapper.
    network: Network  # In the order of the wrapper's arguments and results.
    callee: str | None  # The function that the wrapper only hands on to.
    callee_network: Network  # The same tensors, in that function's order.

    @property
    def wrapper(self) -> str:
        return str(self.saved.bare_concrete_function.concrete_function_name)


def children(objects: Message, parent: Message) -> dict[str, Message]:
    known = [child for child in parent.children if 0 <= child.node_id < len(objects.nodes)]
    return {child.local_name: objects.nodes[child.node_id] for child in known}


def functions_of(saved: Message) -> list[str]:
    """Return the traces of a SavedObject that is a function, and nothing for any other."""
    bare = saved.bare_concrete_function.concrete_function_name
    return [bare] if bare else list(saved.function.concrete_functions)


def trace_signatures(
    model: Model, original: Graph, objects: Message, meta: Message
) -> list[Signature] | None:
    """Match the repaired signatures with the old objects. None if a step changed an interface."""
    holder = children(objects, objects.nodes[0]).get(SIGNATURES)
    saved = {} if holder is None else children(objects, holder)
    rows = np.flatnonzero(original.of_kind(Kind.FUNCTION))
    bodies = original.bodies()
    body_of = dict(zip(original.names_of(rows), map(bodies.get, rows.tolist()), strict=True))
    traced = []
    # The default signature is an alias, so an endpoint rather follows the one of its own name.
    for name in sorted(signature_names(meta), key=DEFAULT_SIGNATURE.__eq__):
        if name not in saved:
            return None
        wrapper = saved[name].bare_concrete_function
        rows_of_body = body_of.get(wrapper.concrete_function_name)
        network = _network(model, meta.signature_def[name], list(wrapper.argument_keywords))
        if rows_of_body is None or network is None:
            return None
        body = Body.of(original, rows_of_body)
        if len(body.results) != len(network.outputs):
            return None
        traced.append(Signature(name, saved[name], network, *_callee(original, body, network)))
    return traced


def _network(model: Model, signature: Message, keywords: list[str]) -> Network | None:
    """Return a signature's tensors, if it still reads plain placeholders and ends in one node."""
    graph = model.graph
    if set(keywords) != set(signature.inputs):
        return None
    entries = [signature.inputs[key] for key in keywords]
    entries += [signature.outputs[key] for key in sorted(signature.outputs)]
    if not all(entry.name for entry in entries):  # Sparse or ragged.
        return None
    tensors = tuple(model.source.find_tensor(graph, entry.name) for entry in entries)
    inputs, outputs = tensors[: len(keywords)], tensors[len(keywords) :]
    if not outputs or outputs != tuple(Tensor(outputs[0].node, n) for n in range(len(outputs))):
        return None
    if any(graph.op[node] != "Placeholder" or node in graph.changes for node, _ in inputs):
        return None
    return Network(inputs, outputs)


def _callee(original: Graph, wrapper: Body, network: Network) -> tuple[str | None, Network]:
    returned = [_behind_identities(original, original.inputs(r)[0]) for r in wrapper.results]
    call = returned[0].node
    function = original.callees(call).get(0) if original.node_has(call, Trait.CALL) else None
    outputs = dict(zip(returned, network.outputs, strict=True))
    ports = [Tensor(call, port) for port in range(len(outputs))]
    if function is None or set(outputs) != set(ports):
        return None, network
    inputs = dict(zip(map(Tensor, wrapper.arguments), network.inputs, strict=False))
    handed = original.inputs(call)[: len(inputs)]  # The rest are captured variables.
    results = original.of_kind(Kind.RESULT) & (original.scope == function)
    if set(handed) != set(inputs) or results.sum() != len(ports):
        return None, network
    ordered = Network(tuple(inputs[t] for t in handed), tuple(outputs[t] for t in ports))
    return original.name_of(function), ordered


def _behind_identities(graph: Graph, tensor: Tensor) -> Tensor:
    seen = set()
    while graph.node_has(tensor.node, Trait.IDENTITY) and tensor not in seen:
        seen.add(tensor)
        tensor = next(iter(graph.inputs(tensor.node)), tensor)
    return tensor


# Giving a frozen SavedModel its endpoints back.
#
# `tf.saved_model.load` offers `loaded.serve` only from an object graph, whose functions must be in
# the library. So each network moves into a function, and the file gets the layout that TensorFlow
# gives it, without the variables:
#
# main graph: placeholders -> call of the signature's wrapper -> call of the endpoint's function


def write_empty_checkpoint(folder: Path) -> None:
    (folder / VARIABLES).mkdir()
    for name, content in _EMPTY_CHECKPOINT.items():
        (folder / VARIABLES / name).write_bytes(content)


def restore_endpoints(
    meta: Message,
    objects: Message,
    model: Model,
    original: Graph,
    writer: GraphWriter,
    nodes: list[bytes],
) -> list[bytes]:
    """Give `meta` an object graph with the endpoints of `objects`. Return the main graph's nodes.

    Nothing changes if there is no endpoint, or if the model needs more than functions can hold.
    """
    if not objects.nodes or meta.HasField("saver_def") or not _is_self_contained(model):
        return nodes
    signatures = trace_signatures(model, original, objects, meta) or []
    traces = {name for s in signatures for name in (s.wrapper, s.callee)}
    endpoints = {
        name: saved
        for name, saved in children(objects, objects.nodes[0]).items()
        if traces.intersection(functions_of(saved))
    }
    if not endpoints:
        return nodes
    layout = _Layout(meta, objects, model, writer, nodes, signatures)
    if not layout.is_closed():
        return nodes
    layout.add_objects(endpoints)
    return layout.main_nodes()


def _is_self_contained(model: Model) -> bool:
    """The only state that functions can share without a checkpoint is a named, fixed table."""
    graph, roots = model.graph, model.root_table
    unfit = graph.has(Trait.UNKNOWN | CONTROL_FLOW) & (graph.scope == MAIN)
    unfit &= ~graph.mask(graph.calls.dst)
    return not (roots["source"].isin([USER, ASSETS]).any() or unfit.any()) and all(
        graph.op[node] == "HashTableV2" and model.source.attributes(graph, node).get("shared_name")
        for node in np.flatnonzero(holders(graph)).tolist()
    )


class _Layout:
    def __init__(
        self,
        meta: Message,
        objects: Message,
        model: Model,
        writer: GraphWriter,
        nodes: list[bytes],
        signatures: list[Signature],
    ) -> None:
        self._model, self._graph, self._writer = model, model.graph, writer
        self._old, self._new = objects, meta.object_graph_def
        self._library, self._signatures = meta.graph_def.library, signatures
        self._in_main = self._graph.ops & (self._graph.scope == MAIN)
        ids = np.flatnonzero(self._in_main).tolist()
        self._records, self._added = dict(zip(ids, nodes, strict=False)), nodes[len(ids) :]
        self._names: dict[str, str] = {}  # Of the old functions that have been written anew.
        self._infos = {
            model.source.find_tensor(self._graph, info.name): info
            for signature in map(meta.signature_def.get, (s.name for s in signatures))
            for info in (*signature.inputs.values(), *signature.outputs.values())
        }
        self._bodies = {s.network.outputs[0].node: self._body(s.network) for s in signatures}
        # A weight that several networks read stays in the main graph, and is handed to each.
        is_weight = self._graph.has(Trait.CONSTANT) & ~self._graph.mask(self._graph.edges.dst)
        readers = Counter(n for b in self._bodies.values() for n in np.flatnonzero(b & is_weight))
        self._shared = [
            Tensor(int(node))
            for node, count in sorted(readers.items())
            if count > 1 and len(self._records[int(node)]) >= _LEAST_SHARED_BYTES
        ]
        self._bound: list[int] = []  # The objects that stand for the shared weights.

    def is_closed(self) -> bool:
        """Tell whether each network needs no input but those of its signature."""
        inputs = self._graph.has(Trait.PLACEHOLDER) | self._model.fed
        return not any((self._body(s.network) & inputs).any() for s in self._signatures)

    def add_objects(self, endpoints: dict[str, Message]) -> None:
        root = self._new.nodes.add(user_object=self._old.nodes[0].user_object)
        root.user_object.identifier = "_generic_user_object"  # Keras would look for its layers.
        for weight in self._shared:
            self._bound.append(len(self._new.nodes))
            self._new.nodes.add().constant.operation = self._graph.name_of(weight.node)
        holder = self._adopt(root, SIGNATURES, children(self._old, self._old.nodes[0])[SIGNATURES])

        wanted = {name for saved in endpoints.values() for name in functions_of(saved)}
        networks: dict[str, Network] = {}
        for signature in self._signatures:
            callee, inner = signature.callee or "", signature.callee_network
            if callee in wanted and callee not in networks:
                networks[callee] = inner
                self._fill(self._declare(callee, inner), inner)
            if signature.wrapper not in self._names:
                wrapper = self._declare(signature.wrapper, signature.network)
                if networks.get(callee) == inner:
                    self._hand_on(wrapper, signature.network, self._names[callee], inner)
                else:
                    self._fill(wrapper, signature.network)
            self._adopt(holder, signature.name, signature.saved)
        for name, saved in endpoints.items():
            self._adopt(root, name, saved)
        if holders(self._graph).any():
            self._add_initializer(root)

    def main_nodes(self) -> list[bytes]:
        """Let each network's last node call it, and drop what only the networks needed."""
        graph, roots = self._graph, self._model.root_table
        ends = graph.mask(list(self._bodies))
        for signature in self._signatures:
            end, given = signature.network.outputs[0].node, self._given(signature.network)
            call = self._call(self._names[signature.wrapper], signature.network)
            call.name = graph.name_of(end)
            call.input.extend(graph.names_of(np.array([node for node, _ in given], int)))
            self._records[end] = call.SerializeToString(deterministic=True)
        staying = self._in_main & ~np.logical_or.reduce(list(self._bodies.values()))
        staying |= graph.mask([*roots["id"], *(node for node, _ in self._shared)])
        staying = fan_in(graph, staying & ~ends, graph.edges[~ends[graph.edges.dst]]) | ends
        return [record for node, record in self._records.items() if staying[node]] + self._added

    def _body(self, network: Network) -> Mask:
        needed = fan_in(self._graph, self._graph.mask([node for node, _ in network.outputs]))
        needed &= self._in_main & ~self._graph.mask([node for node, _ in network.inputs])
        return needed

    def _given(self, network: Network) -> list[Tensor]:
        return [*network.inputs, *self._shared]

    def _adopt(self, parent: Message, name: str, saved: Message) -> Message:
        """Add a copy of an object, without its children and with only the functions that stay."""
        parent.children.add(node_id=len(self._new.nodes), local_name=name)
        copy, kind = self._new.nodes.add(), saved.WhichOneof("kind")
        getattr(copy, kind).CopyFrom(getattr(saved, kind))
        traces = [self._names[old] for old in functions_of(saved) if old in self._names]
        if kind == "function":
            copy.function.concrete_functions[:] = traces
        elif kind == "bare_concrete_function":
            copy.bare_concrete_function.concrete_function_name = traces[0]
        return copy

    def _new_function(self, name: str) -> Message:
        while any(function.signature.name == name for function in self._library.function):
            name += "_1"
        return self._library.function.add(signature={"name": name, "is_stateful": True})

    def _declare(self, old_name: str, network: Network) -> Message:
        """Add a function without a body, which Python calls as it did the old one."""
        function = self._new_function(old_name)
        name = self._names[old_name] = function.signature.name
        self._new.concrete_functions[name].CopyFrom(self._old.concrete_functions[old_name])
        self._new.concrete_functions[name].bound_inputs[:] = self._bound
        for index, tensor in enumerate(self._given(network)):
            dtype, shape = self._type(tensor)
            function.signature.input_arg.add(name=_argument(index), type=dtype)
            function.arg_attr[index].attr["_output_shapes"].list.shape.add().MergeFromString(shape)
        for index, tensor in enumerate(network.outputs):
            function.signature.output_arg.add(name=_result(index), type=self._type(tensor)[0])
        return function

    def _type(self, tensor: Tensor) -> tuple[int, bytes]:
        if (info := self._infos.get(tensor)) is not None:
            return info.dtype, info.tensor_shape.SerializeToString()
        known = self._model.source.output_type(self._graph, tensor)
        return dtype_code(str(known.dtype)), encode_shape(known.numbers).SerializeToString()

    def _fill(self, function: Message, network: Network) -> None:
        self._copy_nodes(function, self._body(network), self._given(network))
        for index, tensor in enumerate(network.outputs):
            function.ret[_result(index)] = self._writer.spell_in_body(*tensor)

    def _copy_nodes(self, function: Message, body: Mask, given: Sequence[Tensor]) -> None:
        graph, edges = self._graph, self._graph.edges
        arguments = {node: _argument(index) for index, (node, _) in enumerate(given)}
        for node in np.flatnonzero(body & ~graph.mask(list(arguments))).tolist():
            copy, inputs = full("NodeDef").FromString(self._records[node]), edges[edges.into(node)]
            copy.ClearField("input")
            for src, port in each_row(inputs.src, inputs.src_port):
                if src in arguments:
                    copy.input.append(f"^{arguments[src]}" if port < 0 else arguments[src])
                else:
                    copy.input.append(self._writer.spell_in_body(src, port))
            if arguments.keys() & graph.colocations.src[graph.colocations.into(node)].tolist():
                del copy.attr["_class"]
            if copy.op == "HashTableV2":  # Or the loader gives each function a table of its own.
                copy.attr["use_node_name_sharing"].b = True
            function.node_def.append(copy.SerializeToString(deterministic=True))

    def _hand_on(self, wrapper: Message, outer: Network, callee: str, inner: Network) -> None:
        call = self._call(callee, inner)
        call.input.extend(_argument(self._given(outer).index(t)) for t in self._given(inner))
        wrapper.node_def.append(call.SerializeToString(deterministic=True))
        for index, tensor in enumerate(outer.outputs):
            wrapper.ret[_result(index)] = f"{call.name}:output:{inner.outputs.index(tensor)}"

    def _call(self, function: str, network: Network) -> Message:
        call = full("NodeDef")(name="call", op="StatefulPartitionedCall")
        call.attr["f"].func.name = function
        call.attr["Tin"].list.SetInParent()
        call.attr["Tin"].list.type.extend(self._type(t)[0] for t in self._given(network))
        for dtype, shape in map(self._type, network.outputs):
            call.attr["Tout"].list.type.append(dtype)
            call.attr["_output_shapes"].list.shape.add().MergeFromString(shape)
        return call

    def _add_initializer(self, root: Message) -> None:
        """The loader runs each resource's `_initialize`. Functions find a table by its name."""
        inits = self._model.in_role("init")
        resource = self._adopt(root, "_tables", shell("SavedObject")(resource={}))
        for method in ("_create_resource", "_initialize"):
            function = self._new_function(f"__inference{method}_0")
            done = full("NodeDef")(name="graphlab_done", op="Const")
            done.attr["value"].tensor.CopyFrom(encode_tensor(np.array(1, np.int32), "int32"))
            done.attr["dtype"].type = dtype_code("int32")
            if method == "_initialize":
                self._copy_nodes(function, fan_in(self._graph, inits) & self._in_main, [])
                for name in self._graph.names_of(np.flatnonzero(inits)):
                    function.signature.control_output.append(name)
                    function.control_ret[name] = name
            function.node_def.append(done.SerializeToString(deterministic=True))
            function.signature.output_arg.add(name=_result(0), type=dtype_code("int32"))
            function.ret[_result(0)] = f"{done.name}:output:0"

            name = self._names[method] = function.signature.name
            described = self._new.concrete_functions[name]
            call = described.canonicalized_input_signature.tuple_value.values
            call.add(tuple_value={})
            call.add(dict_value={})
            described.output_signature.tensor_spec_value.dtype = dtype_code("int32")
            bare = {"concrete_function_name": method}
            self._adopt(resource, method, shell("SavedObject")(bare_concrete_function=bare))


def _argument(index: int) -> str:
    return f"graphlab_input_{index}"


def _result(index: int) -> str:
    return f"graphlab_output_{index}"
