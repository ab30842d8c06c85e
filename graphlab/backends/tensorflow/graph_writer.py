"""From a `Graph` back to a GraphDef. A node that no step touched is written byte for byte."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphlab.backends.tensorflow.node_columns import COLOCATION_PREFIX
from graphlab.backends.tensorflow.payload import GraphPayload
from graphlab.backends.tensorflow.registry import output_at
from graphlab.backends.tensorflow.schema import Message, view
from graphlab.backends.tensorflow.values import decode_shape, encode_shape
from graphlab.core.columns import NONE, Edges, Ids, Mask, position_in_group, strings
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.editing.retyping import marked_retyped, stale_nodes
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.types import TensorType
from graphlab.support.errors import FormatError


class GraphWriter:
    def __init__(self, graph: Graph, payload: GraphPayload, original: Graph) -> None:
        self.graph, self.payload = graph, payload
        origin = np.maximum(graph.origin, 0)
        is_stored = (graph.origin != NONE) & graph.alive
        if graph.name is not original.name and original.size:
            is_stored &= np.asarray(pc.equal(graph.name, original.name.take(origin)))
        stored_as = np.where(is_stored, graph.origin, NONE)

        def differs(column: str) -> Mask:
            now, then = getattr(graph, column), getattr(original, column)
            if now is then or not original.size:
                return np.zeros(graph.size, bool)
            return np.asarray(pc.not_equal(now.take(np.arange(graph.size)), then.take(origin)))

        self.relocated = _links_differ(graph.colocations, original.colocations, stored_as, original)
        self.rebuilt = ~is_stored | self.relocated | differs("op") | graph.mask(list(graph.changes))
        self.rebuilt |= graph.has(Trait.RETYPED)
        rewired = _links_differ(graph.edges, original.edges, stored_as, original)
        # A body spells an input with the name of the producer's output, which depends on its op.
        respelled = graph.consumers(self.rebuilt[graph.edges.src]) & (graph.scope != MAIN)
        self.patched = (rewired | respelled | differs("device") | self.rebuilt) & graph.alive

    def main_nodes(self) -> list[bytes]:
        graph = self.graph
        nodes = np.flatnonzero(graph.ops & (graph.scope == MAIN))
        edges = graph.edges[(self.patched & (graph.scope == MAIN))[graph.edges.dst]]
        marks = strings(["", "^"]).take(edges.control.astype(np.int8))
        ports, port_of_edge = np.unique(edges.src_port, return_inverse=True)
        suffixes = strings([f":{port}" if port > 0 else "" for port in ports]).take(port_of_edge)
        nothing = pa.scalar("", pa.large_string())
        spelled = pc.binary_join_element_wise(marks, graph.name.take(edges.src), suffixes, nothing)
        return self._records(nodes, edges, spelled.to_pylist())

    def write_library(self, library: Message) -> None:
        """Fill a shell library, which lists the functions as they were read, without nodes."""
        graph, bodies = self.graph, self.graph.bodies()
        if not library.function:
            return
        before = {function.signature.name for function in library.function}
        library.ClearField("function")
        for row in sorted(bodies, key=lambda row: graph.origin[row]):
            function = library.function.add()
            function.CopyFrom(self.payload.functions[int(graph.origin[row])])
            self._write_body(function, bodies[row])

        gone = before - {function.signature.name for function in library.function}
        for entries in (library.gradient, library.registered_gradients):
            for index in reversed(range(len(entries))):
                if gone & {
                    entries[index].gradient_func,
                    getattr(entries[index], "function_name", ""),
                }:
                    del entries[index]

    def _write_body(self, function: Message, rows: Ids) -> None:
        graph = self.graph
        patched = rows[self.patched[rows]].tolist()
        inputs = Edges.concat([graph.edges[graph.edges.into(node)] for node in patched])
        spelled = list(map(self.spell_in_body, inputs.src.tolist(), inputs.src_port.tolist()))
        ops = rows[graph.kind[rows] == Kind.OP]
        function.node_def.extend(self._records(ops, inputs, spelled))
        for node, tensor in zip(inputs.dst.tolist(), spelled, strict=True):
            if graph.kind[node] == Kind.RESULT:
                function.ret[graph.name_of(node)] = tensor
        for node in rows[(graph.kind[rows] != Kind.OP) & self.rebuilt[rows]].tolist():
            self._retype_boundary(function, node)

        remaining = set(graph.names_of(rows))
        for output, name in list(function.control_ret.items()):
            if name not in remaining and output in function.signature.control_output:
                del function.control_ret[output]
                function.signature.control_output.remove(output)

    def _retype_boundary(self, function: Message, node: int) -> None:
        signature, name = function.signature, self.graph.name_of(node)
        is_argument = self.graph.kind[node] == Kind.ARGUMENT
        for index, declared in enumerate(
            signature.input_arg if is_argument else signature.output_arg
        ):
            dtype = (
                self.payload.node(self.graph, node).attr["T"].type if declared.name == name else 0
            )
            if dtype and is_argument and self.graph.node_has(node, Trait.RETYPED):
                forget_argument_shape(function, index)
            if dtype not in (0, declared.type):
                declared.CopyFrom(type(declared)(name=name, type=dtype))
                if is_argument:
                    function.arg_attr.pop(index, None)
                    function.resource_arg_unique_id.pop(index, None)
                    function.attr.pop("_input_shapes", None)

    def spell_in_body(self, node: int, port: int) -> str:
        graph, name = self.graph, self.graph.name_of(node)
        if port < 0:
            return f"^{name}"
        if graph.kind[node] != Kind.OP:
            return f"{name}:{port}" if port else name
        guessed = self.payload.guessed_ports.get(Tensor(int(graph.origin[node]), port))
        if guessed and node not in graph.changes:
            return f"{name}:{guessed}"
        signature = self.payload.signature(graph.op[node])
        output = output_at(signature, self.payload.attr(graph, node), port) if signature else None
        if output is None:
            raise FormatError(
                f"Cannot write {graph.label(node)!r}: its output {port} is read, but "
                f"{graph.op[node]} is not known to have one."
            )
        return f"{name}:{output.argument}:{output.position}"

    def _records(self, nodes: Ids, inputs: Edges, spelled: list[str]) -> list[bytes]:
        """Serialize nodes. `inputs` and `spelled` hold the inputs of those that changed."""
        graph, stored, header = self.graph, self.payload.records, view("Header").FromString
        origins = np.where(self.rebuilt[nodes], NONE, graph.origin[nodes]).data
        records = [b"" if origin == NONE else stored[origin] for origin in origins]
        positions = np.flatnonzero(self.patched[nodes])
        changed = nodes[positions]
        starts, stops = (
            inputs.dst.searchsorted(changed, side).tolist() for side in ("left", "right")
        )
        devices = graph.device.take(changed).to_pylist()
        for position, start, stop, device in zip(
            positions.tolist(), starts, stops, devices, strict=True
        ):
            record = records[position]
            node = header(record) if record else self._rebuild(int(nodes[position]))
            node.ClearField("input")
            node.input.extend(spelled[start:stop])
            node.device = device
            records[position] = node.SerializeToString(deterministic=True)
        return records

    def _rebuild(self, row: int) -> Message:
        graph = self.graph
        node = self.payload.node(graph, row)
        node.name, node.op = graph.name_of(row), graph.op[row]
        node.attr.pop("_class", None)
        is_set = row in graph.changes and "_output_shapes" in graph.changes[row].values
        if graph.node_has(row, Trait.RETYPED) and not is_set:
            forget_output_shapes(graph, row, node)
        for anchor in graph.colocations.src[graph.colocations.into(row)].tolist():
            node.attr["_class"].list.s.append(
                f"{COLOCATION_PREFIX}{graph.name_of(anchor)}".encode()
            )
        return node


def _links_differ(now: Edges, then: Edges, stored_as: Ids, original: Graph) -> Mask:
    """Select the nodes whose incoming links are not those in the file."""
    counts = np.r_[original.count(then.dst), 0]  # The last entry serves NONE.
    starts = np.cumsum(counts) - counts
    differs: Mask = np.bincount(now.dst, minlength=len(stored_as)) != counts[stored_as]
    now = now[~differs.take(now.dst)]
    was = starts.take(stored_as).take(now.dst) + position_in_group(now.dst)
    moved = (stored_as.take(now.src) != then.src[was]) | (now.src_port != then.src_port[was])
    differs[now.dst[moved]] = True
    return differs


# Keeping the shapes that a saved file states true: TensorFlow believes them as it imports it.


def with_stale_shapes_marked(model: Model, payload: GraphPayload) -> Model:
    """Annotations go stale when an input is opened by hand, so no other file is searched."""
    if all(_is_as_annotated(model, fed) for fed in model.fed_tensors):
        return model
    if not any(b"_output_shapes" in record for record in payload.records):
        return model
    graph = marked_retyped(model.graph, stale_nodes(model))
    return model if graph is model.graph else replace(model, graph=graph)


def _is_as_annotated(model: Model, fed: Tensor) -> bool:
    """Tell whether an input is fixed, or the file states as many open sizes for a reader of it."""
    graph, declared = model.graph, model.source.declared_type(model.graph, fed)
    if declared.fixed_shape is not None or not (readers := graph.readers(fed.node)):
        return True
    # What only hands its input on is given that one's shape, if the file states none.
    ops = (reader for reader in readers if not graph.node_has(reader, HANDS_ON_INPUT))
    shapes = (model.types.stated(Tensor(op)).shape for op in ops if graph.kind[op] == Kind.OP)
    if declared.shape is None:
        return None in shapes
    return any(shape and shape.count(None) >= declared.shape.count(None) for shape in shapes)


def forget_output_shapes(graph: Graph, row: int, node: Message) -> None:
    """A loop without `output_shapes` would claim its inputs' shapes, so these stay, as unknown."""
    node.attr.pop("_output_shapes", None)
    if graph.node_has(row, RUNS_FUNCTIONS) and "output_shapes" in node.attr:
        for shape in node.attr["output_shapes"].list.shape:
            _forget(shape)


def forget_argument_shape(function: Message, index: int) -> None:
    if index in function.arg_attr:
        function.arg_attr[index].attr.pop("_output_shapes", None)
    if "_input_shapes" in function.attr:
        for shape in function.attr["_input_shapes"].list.shape[index : index + 1]:
            _forget(shape)


def restate_interface(meta: Message, model: Model) -> None:
    """Write the signatures' shapes anew, if an input has a new one or an edit has changed any."""
    graph = model.graph
    stale = graph.has(Trait.RETYPED)
    resized = (n for n, change in graph.changes.items() if not change.complete)
    if not (stale.any() or any(graph.node_has(node, Trait.PLACEHOLDER) for node in resized)):
        return
    for signature in meta.signature_def.values():
        for info in (*signature.inputs.values(), *signature.outputs.values()):
            if info.name and info.dtype:
                tensor = model.source.find_tensor(graph, info.name)
                stated = TensorType(
                    shape=None if stale[tensor.node] else decode_shape(info.tensor_shape)
                )
                known = TensorType(shape=model.types.proved.of(tensor).numbers).completed_by(stated)
                info.tensor_shape.ParseFromString(encode_shape(known.numbers).SerializeToString())
    results = np.flatnonzero(stale & graph.of_kind(Kind.RESULT))
    functions = meta.object_graph_def.concrete_functions
    for name in set(graph.names_of(graph.scope[results])) & set(functions):
        _forget_in_structure(functions[name].output_signature)


def _forget_in_structure(value: Message) -> None:
    pending = [value]
    while pending:
        value = pending.pop()
        if value.HasField("tensor_spec_value"):
            _forget(value.tensor_spec_value.shape)
        pending += [*value.list_value.values, *value.tuple_value.values]
        pending += value.dict_value.fields.values()
        pending += [pair.value for pair in value.named_tuple_value.values]


def _forget(shape: Message) -> None:
    shape.Clear()
    shape.unknown_rank = True
