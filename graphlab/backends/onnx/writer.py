"""From rows and edges back to a ModelProto."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
)

from graphlab.backends.onnx.naming import FreshNames, TensorNames
from graphlab.backends.onnx.ops import FALLBACK_OPSET, output_types
from graphlab.backends.onnx.payload import OnnxPayload
from graphlab.backends.onnx.protos import (
    MAX_BODY_DEPTH,
    Weight,
    domain_of,
    graphs_in,
    lists_weights_as_inputs,
    values_of,
)
from graphlab.backends.onnx.provenance import strip_provenance
from graphlab.backends.onnx.quantization import names_in
from graphlab.backends.onnx.values import type_of_weight, type_string
from graphlab.core.columns import NONE, int32
from graphlab.core.dataflow import Body
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.provenance import ancestors
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import rows_in_order
from graphlab.support.errors import FormatError, LimitError

TRAINING_INFO = "training_info"

_REWRITTEN = ("node", "input", "output", "value_info", "initializer", "sparse_initializer")
_OP, _WEIGHT, _RESULT = Kind.OP.value, Kind.WEIGHT.value, Kind.RESULT.value

_Body = GraphProto | FunctionProto
_End = tuple[int, int]


class Interface(NamedTuple):
    """The tensors of the main graph whose names are fixed, besides its input rows."""

    feeds: Sequence[tuple[ValueInfoProto, Tensor]] = ()  # Fed, although the graph computes them.
    fetches: Sequence[tuple[ValueInfoProto, Tensor]] = ()
    kept: Sequence[tuple[str, Tensor]] = ()
    restated: Callable[[Tensor, TypeProto], TypeProto] = lambda tensor, stored: stored
    """Gives any other tensor's annotation, in place of the file's."""
    needed: Mapping[Tensor, TypeProto] = MappingProxyType({})
    """The annotations to add where the file has none."""


class ModelWriter:
    def __init__(self, graph: Graph, payload: OnnxPayload) -> None:
        self.graph, self.payload = graph, payload
        self.names: dict[_End, str] = {}  # Of the tensors that the body being written can read.
        self._lent = TensorNames(graph, payload).lent
        self._fresh = FreshNames()
        self._domains: set[str] = set()
        self._new_domains: set[str] = set()
        self._rows = rows_in_order(graph)
        self._kinds, self._origins = graph.kind.tolist(), graph.origin.tolist()
        self._ancestors = graph.origin[ancestors(graph)].tolist()
        self._owners = set(graph.calls.dst[graph.has(Trait.NESTED)[graph.calls.src]].tolist())
        edges = graph.edges
        to_results = (graph.of_kind(Kind.RESULT) & (graph.scope != MAIN))[edges.dst]
        self._returned = set(edges.src[to_results].tolist())
        self._inputs = list(zip(edges.src.tolist(), edges.src_port.tolist(), strict=True))
        self._ports = edges.dst_port.tolist()
        self._starts = edges.dst.searchsorted(np.arange(graph.size + 1)).tolist()
        as_read = (graph.origin == np.arange(graph.size)) & ~graph.mask(list(graph.changes))
        stored = payload.original.op.codes
        as_read[: len(stored)] &= graph.op.codes[: len(stored)] == stored
        self._is_as_read = as_read.tolist()

    def write(self, interface: Interface) -> ModelProto:
        """Return the model. `names` then holds the names of the main graph's tensors."""
        self._restated = interface.restated
        graph, message = self.graph, _hollow(self.payload.message)
        for row in np.flatnonzero(graph.of_kind(Kind.FUNCTION) & ~graph.has(Trait.NESTED)).tolist():
            function = message.functions.add()
            function.CopyFrom(self.payload.records[self._origins[row]])
            self._write_body(row, function, 0)
            self._import_domains(function)
        self._write_main(message.graph, interface)
        self._import_domains(message)
        # Before IR version 10, the types inside functions were kept here, as `domain::name/tensor`.
        functions = {f"{function.domain}::{function.name}" for function in message.functions}
        message.graph.value_info.extend(
            info
            for info in self.payload.message.graph.value_info
            if functions and str(info.name).partition("/")[0] in functions
        )
        if not graph.keeps_provenance:
            strip_provenance(message)
        return message

    def _write_main(self, body: GraphProto, interface: Interface) -> None:
        graph, rows = self.graph, self._rows.get(MAIN, [])
        fed = {tensor for _, tensor in interface.feeds}
        is_listed = graph.of_kind(Kind.WEIGHT) & graph.mask(list(self.payload.defaults))
        inputs = np.flatnonzero(graph.of_kind(Kind.INPUT) | is_listed).tolist()
        inputs = [row for row in inputs if (row, 0) not in fed]
        fixed = [(graph.name_of(row), Tensor(row)) for row in inputs]
        fixed += [(info.name, tensor) for info, tensor in (*interface.feeds, *interface.fetches)]
        aliases: dict[str, _End] = {}
        holders: dict[str, Tensor] = {}
        for name, tensor in (*fixed, *interface.kept):
            if holders.setdefault(name, tensor) != tensor:
                raise FormatError(
                    f"Cannot write the model: two of its inputs and outputs are named {name!r}, "
                    "but are different tensors. Name only one of them as a root."
                )
            self._fresh.taken.add(name)
            if self.names.setdefault(tensor, name) != name:
                aliases[name] = tensor

        self._name_tensors(rows)
        self._write_inputs(body, inputs)
        body.input.extend(info for info, _ in interface.feeds)
        body.output.extend(info for info, _ in interface.fetches)
        self._write_rows(body, rows, 0, fed)
        for name, end in aliases.items():
            self._write_identity(body, self.names[end], name)
        self._write_value_info(body, MAIN)
        declared = {info.name for info in (*body.input, *body.output, *body.value_info)}
        for tensor, known in interface.needed.items():
            if tensor in self.names and self.names[tensor] not in declared:
                body.value_info.add(name=self.names[tensor], type=known)
        self._write_annotations(body)

    def _write_body(self, scope: int, body: _Body, depth: int) -> None:
        if depth > MAX_BODY_DEPTH:
            raise LimitError(
                f"Cannot write the model: its bodies would nest more than {MAX_BODY_DEPTH} deep. "
                "Inline fewer functions."
            )
        _clear(body)
        rows = self._rows.get(scope, [])
        ends = self._name_tensors(rows)
        arguments, results, _ = Body.of(self.graph, int32(rows))
        self._write_inputs(body, arguments)
        self._write_rows(body, rows, depth, set())
        returned = Counter(tensor for row in results for tensor in self.graph.inputs(row))
        for row in results:
            name = "".join(self._input_names(row))
            if name and self._needs_own_node(row, returned):
                own = self._fresh.take(self.graph.name_of(row))
                self._write_identity(body, name, own)
                name = own
            self._declare(body, "output", row, name)
        self._write_value_info(body, scope)
        self._write_annotations(body)
        self._fresh.taken.difference_update(map(self.names.pop, ends))

    def _needs_own_node(self, result: int, returned: Counter[Tensor]) -> bool:
        """Tell whether an edit left a result reading what runtimes do not let a body return."""
        graph, (tensor,) = self.graph, self.graph.inputs(result)
        origin = self._origins[result]
        stored = [] if origin == NONE else self.payload.original.inputs(origin)
        if stored == [Tensor(self._origins[tensor.node], tensor.port)]:
            return False
        is_local = graph.scope[tensor.node] == graph.scope[result]
        return not is_local or self._kinds[tensor.node] != _OP or returned[tensor] > 1

    def _name_tensors(self, rows: list[int]) -> list[_End]:
        """Name the rows' outputs. None hides a name of the graphs around it, which it may read."""
        taken, names, lent = self._fresh.taken, self.names, self._lent
        ends, clashes = [], []
        for row in sorted(rows):
            for port, name in enumerate(self._own_names(row)):
                if name and (end := (row, port)) not in names:
                    ends.append(end)
                    name = lent.get(end, name)
                    if name in taken:
                        clashes.append((end, name))
                    names[end] = name
                    taken.add(name)
        for end, name in clashes:
            names[end] = self._fresh.take(name)
        return ends

    def _own_names(self, row: int) -> list[str]:
        if self._is_as_read[row]:
            return self.payload.outputs[row]
        return self.payload.own_names(self.graph, row)

    def _write_inputs(self, body: _Body, rows: list[int]) -> None:
        for row in rows:
            name = self.names.get((row, 0), "")
            self._declare(body, "input", row, name)
            if self.payload.outline(self.graph, row) is not None and isinstance(body, GraphProto):
                self._write_initializer(body, row, name)

    def _declare(self, body: _Body, field: str, row: int, name: str) -> None:
        if isinstance(body, FunctionProto):
            getattr(body, field).append(name)
            return
        info = getattr(body, field).add()
        info.CopyFrom(self.payload.declared(self.graph, Tensor(row)) or info)
        info.name = name
        if self.graph.scope[row] != MAIN and info.HasField("type"):
            info.type.CopyFrom(self._restated(Tensor(row), info.type))

    def _write_rows(self, body: _Body, rows: list[int], depth: int, fed: set[Tensor]) -> None:
        for row in rows:
            if isinstance(body, GraphProto) and not depth and (weight := self._unfit_constant(row)):
                self._write_listed(body, row, type_of_weight(weight))
            elif self._kinds[row] == _OP:
                node = body.node.add()
                self._write_node(node, row, depth)
                for port, name in enumerate(node.output) if fed else ():
                    if (row, port) in fed:
                        node.output[port] = self._fresh.take(name)
            elif self._kinds[row] == _WEIGHT and not (
                (row, 0) in fed or row in self.payload.defaults
            ):
                self._write_weight(body, row)

    def _unfit_constant(self, row: int) -> Weight | None:
        """Return a new Constant's value if the op cannot hold it, as integers before opset 9."""
        if self._is_as_read[row] or not self.graph.node_has(row, Trait.CONSTANT):
            return None
        if self._kinds[row] == _WEIGHT and (
            row in self.payload.defaults or not lists_weights_as_inputs(self.payload.message)
        ):
            return None
        weight = self.payload.outline(self.graph, row)
        allowed = output_types("", "Constant", self.payload.opsets.get("", FALLBACK_OPSET))
        return None if weight is None or type_string(type_of_weight(weight)) in allowed else weight

    def _write_listed(self, body: GraphProto, row: int, declared: TypeProto) -> None:
        """Write a new initializer of the main graph, which old files also list as an input."""
        name = self.names[row, 0]
        if lists_weights_as_inputs(self.payload.message):
            body.input.append(ValueInfoProto(name=name, type=declared))
        self._write_initializer(body, row, name)

    def _write_node(self, node: NodeProto, row: int, depth: int) -> None:
        graph, origin = self.graph, self._origins[row]
        if self._is_as_read[row]:
            node.CopyFrom(self.payload.records[row])
        else:
            node.CopyFrom(self.payload.node(graph, row))
            self._new_domains.add(domain_of(node.domain))
            if origin != row:
                node.name = graph.name_of(row)
            ancestor = self._ancestors[row]
            stored = None if ancestor == NONE else self.payload.records[ancestor]
            if isinstance(stored, NodeProto) and not node.metadata_props:
                node.metadata_props.extend(stored.metadata_props)
        before = [*node.input, *node.output] if node.device_configurations else []
        inputs = self._input_names(row)
        node.input[:] = inputs + [""] * (len(node.input) - len(inputs))
        outputs = enumerate(self._own_names(row))
        node.output[:] = [name and self.names[row, port] for port, name in outputs]
        if before:
            _rename_shards(node, dict(zip(before, [*node.input, *node.output], strict=False)))
        self._domains.add(node.domain)
        if row in self._owners:
            scopes = [f for f in graph.callees(row).values() if graph.node_has(f, Trait.NESTED)]
            for scope, (_, body) in zip(scopes, graphs_in(node.attribute), strict=True):
                self._write_body(scope, body, depth + 1)

    def _input_names(self, row: int) -> list[str]:
        names: list[str] = []
        for edge in range(self._starts[row], self._starts[row + 1]):
            if (name := self.names.get(self._inputs[edge])) is None:
                source, port = self._inputs[edge]
                raise FormatError(
                    f"Cannot write the model: {self.graph.label(row)!r} reads output {port} of "
                    f"{self.graph.label(source)!r}, which does not exist there. "
                    "Check the pass that connected them."
                )
            names += [""] * (self._ports[edge] - len(names))
            names.append(name)
        return names

    def _write_weight(self, body: _Body, row: int) -> None:
        name = self.names.get((row, 0), "")
        is_own = self._origins[row] == row and self.payload.original.kind[row] == _WEIGHT
        # An old file would have to list it as an input, and runtimes let no body return one.
        needs_node = lists_weights_as_inputs(self.payload.message) or row in self._returned
        if isinstance(body, GraphProto) and (is_own or not needs_node):
            self._write_initializer(body, row, name)
            return
        weight = self.payload.weight(self.graph, row)
        assert weight is not None
        attribute = body.node.add(op_type="Constant", output=[name]).attribute.add()
        if isinstance(weight, TensorProto):
            attribute.name, attribute.type = "value", attribute.TENSOR
            attribute.t.CopyFrom(weight)
        else:
            attribute.name, attribute.type = "sparse_value", attribute.SPARSE_TENSOR
            attribute.sparse_tensor.CopyFrom(weight)
        self._domains.add("")

    def _write_initializer(self, body: GraphProto, row: int, name: str) -> None:
        weight = self.payload.weight(self.graph, row)
        copy = (
            body.initializer if isinstance(weight, TensorProto) else body.sparse_initializer
        ).add()
        copy.CopyFrom(weight)  # type: ignore[arg-type]
        values_of(copy).name = name

    def _write_identity(self, body: _Body, source: str, name: str) -> None:
        body.node.add(op_type="Identity", input=[source], output=[name])
        self._domains.add("")

    def _write_value_info(self, body: _Body, scope: int) -> None:
        """Keep the file's entries for the tensors that stay, under their present names."""
        graph, payload = self.graph, self.payload
        if scope != MAIN and self._origins[scope] == NONE:
            return
        stored = payload.message.graph if scope == MAIN else payload.records[self._origins[scope]]
        if not stored.value_info:
            return
        renamed = {
            name: Tensor(row, port)
            for row in self._rows.get(scope, [])
            if self._origins[row] != NONE
            and not graph.node_has(row, Trait.RETYPED)
            and not (self._kinds[row] == _WEIGHT and row in graph.changes)
            for port, name in enumerate(payload.stored_names(graph, row))
            if (row, port) in self.names
        }
        declared = {info.name for info in body.output if isinstance(info, ValueInfoProto)}
        for info in stored.value_info:
            if (tensor := renamed.get(info.name)) and self.names[tensor] not in declared:
                body.value_info.append(info)
                body.value_info[-1].name = self.names[tensor]
                if info.HasField("type"):
                    body.value_info[-1].type.CopyFrom(self._restated(tensor, info.type))

    def _write_annotations(self, body: _Body) -> None:
        """Keep the quantization of the tensors that stay. Parameters may be in an outer graph."""
        if not (isinstance(body, GraphProto) and (notes := body.quantization_annotation)):
            return
        renamed = {  # In id order, so that an input takes over from the tensor that was cropped.
            stored: name
            for (row, port), name in sorted(self.names.items())
            for stored in self.payload.stored_names(self.graph, row)[port : port + 1]
        }
        for index in reversed(range(len(notes))):
            note = notes[index]
            if renamed.keys() >= set(names_in(note)):
                note.tensor_name = renamed[note.tensor_name]
                for entry in note.quant_parameter_tensor_names:
                    entry.value = renamed[entry.value]
            else:
                del notes[index]

    def _import_domains(self, owner: ModelProto | FunctionProto) -> None:
        """Import the domains that edits brought in, and the opset that the model was given."""
        known = {"": FALLBACK_OPSET} | self.payload.opsets
        imported = {domain_of(entry.domain): entry for entry in owner.opset_import}
        stored = self.payload.message.opset_import
        if "" in imported and any(
            not domain_of(e.domain) and e.version != known[""] for e in stored
        ):
            imported[""].version = known[""]
        is_needed = known.keys() | self._new_domains
        for domain in sorted((is_needed - imported.keys()) & set(map(domain_of, self._domains))):
            owner.opset_import.add(domain=domain, version=known.get(domain, 1))
        self._domains.clear()


def _clear(body: _Body) -> None:
    for field in _REWRITTEN:
        if hasattr(body, field):
            body.ClearField(field)


def _hollow(message: ModelProto) -> ModelProto:
    """Copy all that the rows do not describe, and so none of the weights."""
    if any(map(UnknownFieldSet, (message, message.graph))):  # Only a whole copy keeps them.
        copy = ModelProto()
        copy.CopyFrom(message)
        copy.ClearField("functions")
        _clear(copy.graph)
        return ModelProto.FromString(copy.SerializeToString())  # Parsing afresh frees the rest.
    graph = GraphProto(**_fields(message.graph, but=_REWRITTEN))
    return ModelProto(graph=graph, **_fields(message, but=("graph", "functions")))


def _fields(message: ModelProto | GraphProto, but: Sequence[str]) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name not in but}


def _rename_shards(node: NodeProto, renamed: dict[str, str]) -> None:
    for configuration in node.device_configurations:
        for spec in configuration.sharding_spec:
            if spec.tensor_name in renamed:
                spec.tensor_name = renamed[spec.tensor_name]
