"""From the rows of one scope to a subgraph."""

import copy
from collections.abc import Hashable

import numpy as np

from graphlab.backends.tflite import ops
from graphlab.backends.tflite.dialect import change_options
from graphlab.backends.tflite.document import ABSENT, Extent, TFLiteDocument
from graphlab.backends.tflite.naming import tensor_name
from graphlab.backends.tflite.ops import builtin_codes
from graphlab.backends.tflite.payload import TFLitePayload
from graphlab.backends.tflite.schema import Table, items, schema
from graphlab.backends.tflite.values import (
    CASTABLE,
    dtype_of,
    encode_value,
    new_table,
    set_shape,
    type_of,
)
from graphlab.core.columns import Ids
from graphlab.core.graph import Graph, Tensor
from graphlab.core.traits import Kind
from graphlab.core.types import Array, Shape, TensorType
from graphlab.support.errors import FormatError

_FIRST_VERSIONS = {"BROADCAST_TO": 2}  # LiteRT has version 1 of every other op that it runs.
_LAST_SHORT_CODE = 127  # Old runtimes read the code from a field of one byte.


# The lists that all subgraphs of a saved model index into.


class Pools:
    """Buffers and operator codes get the file's indices, or later ones, until `compact`."""

    def __init__(self, document: TFLiteDocument, subgraphs: dict[int, int]) -> None:
        self.document = document
        self.subgraphs = subgraphs  # The new index of each function row.
        self._codes = items(document.model.operatorCodes)
        self._new_codes: dict[tuple[str, int], int] = {}
        self._new_data: list[Array] = []

    def new_buffer(self, data: Array) -> int:
        self._new_data.append(data)
        return len(self.document.buffers) + len(self._new_data) - 1

    def new_code(self, op: str, version: int = 1) -> int:
        version = max(version, _FIRST_VERSIONS.get(op, 1))
        if (op, version) not in self._new_codes:
            is_builtin = op in builtin_codes()
            number = builtin_codes()[op if is_builtin else "CUSTOM"]
            code = schema().OperatorCodeT(
                deprecatedBuiltinCode=min(number, _LAST_SHORT_CODE),
                builtinCode=number,
                version=version,
                customCode=None if is_builtin else op.removeprefix("CUSTOM:").encode(),
            )
            self._new_codes[op, version] = len(self._codes)
            self._codes.append(code)
        return self._new_codes[op, version]

    def compact(self, model: Table) -> list[tuple[Array, bool]]:
        """Renumber what the model uses. Returns each buffer's bytes, and if they go outside."""
        document = self.document
        operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators]
        used = sorted({operator.opcodeIndex for operator in operators})
        model.operatorCodes = [self._codes[index] for index in used]
        new_index = {old: new for new, old in enumerate(used)}
        for operator in operators:
            operator.opcodeIndex = new_index[operator.opcodeIndex]

        tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
        if model.externalBuffers is not None:
            external = {tensor.externalBuffer for tensor in tensors}
            model.externalBuffers = [each for each in model.externalBuffers if each.id in external]

        buffers = [(document.read(Extent()), False)]
        index_of: dict[Extent | int, int] = {Extent(): 0}
        keeps_outside = any(extent.outside for extent in document.buffers)  # As a large model must.

        def renumber(old: int) -> int:
            added = old - len(document.buffers)
            key = document.buffers[old] if added < 0 else added
            if key not in index_of:
                index_of[key] = len(buffers)
                buffers.append(
                    (document.read(key), key.outside)
                    if isinstance(key, Extent)
                    else (self._new_data[key], keeps_outside and self._new_data[key].size > 0)
                )
            return index_of[key]

        if model.metadata is not None:
            model.metadata = list(map(copy.copy, model.metadata))
        for user in tensors + items(model.metadata):
            user.buffer = renumber(user.buffer)
        if model.metadataBuffer is not None:
            model.metadataBuffer = list(map(renumber, items(model.metadataBuffer)))
        return buffers


class SubgraphWriter:
    """Tensors are written as they are first needed, so those that nothing uses are left out."""

    def __init__(
        self, graph: Graph, payload: TFLitePayload, pools: Pools, subgraph: int, rows: Ids
    ):
        self.graph, self.payload, self.pools = graph, payload, pools
        self.document = payload.document
        self.subgraph, self.stored, self.rows = subgraph, self.document.subgraphs[subgraph], rows
        self.tensors: list[Table] = []
        self._copied: list[int] = []  # The id of the tensor that each is a copy of.
        self.operators: list[Table] = []
        self.index_of: dict[Hashable, int] = {}  # By id for the file's own tensors.
        self._named: dict[int, str] = {}  # The inputs and outputs, whose names must stay.

        # Tensors keep their order, so that an unchanged subgraph keeps its indices.
        own = [row for row in rows.tolist() if payload.is_original(row)]
        in_use: set[int] = set()
        for row in own:
            if graph.kind[row] != Kind.RESULT:
                in_use.update(payload.site(graph, row).tensors)
            if (operator := payload.operator(graph, row)) is not None:
                in_use.update(self.document.ids(subgraph, operator.intermediates))
        for tensor in sorted(in_use - {ABSENT}):
            self._copy(tensor, tensor)
        for row in graph.changes.keys() & own:
            for port, tensor in enumerate(payload.site(graph, row).tensors):
                if tensor in self.index_of:
                    self._retype(Tensor(row, port), self.tensors[self.index_of[tensor]])
        for row in self.rows_of(Kind.WEIGHT):
            self._fill(row)

    def rows_of(self, *kinds: Kind) -> list[int]:
        rows = self.rows[np.isin(self.graph.kind[self.rows], kinds)]
        return list(rows[np.argsort(self.graph.origin[rows], kind="stable")].tolist())

    def write_operators(self) -> dict[int, int]:
        """Write the operators. Returns, by its old index, the new index of each that is left."""
        order = operator_order(self.graph, self.rows[self.graph.kind[self.rows] == Kind.OP])
        self.operators += map(self._operator, order)
        old_index = {operator: i for i, operator in enumerate(items(self.stored.operators))}
        return {
            old_index[self.payload.sites[row].operator]: index
            for index, row in enumerate(order)
            if self.payload.is_original(row) and self.payload.sites[row].operator in old_index
        }

    def restate(self, tensor: Tensor, shape: Shape | None) -> None:
        """Open sizes keep their stored numbers, which a custom op may allocate its output by."""
        table = self.tensors[self.index(tensor)]
        stored = items(table.shape)
        if shape is None and ops.is_custom(self.graph.op[tensor.node]):
            shape = (None,) * len(stored) or None
        set_shape(table, TensorType(shape=shape))
        if shape is not None and len(shape) == len(stored):
            table.shape = [
                old if new is None else new for old, new in zip(stored, shape, strict=True)
            ]

    def input(self, row: int) -> int:
        index = self.index(Tensor(row))
        self._named[index] = self.graph.name_of(row)
        if not self.payload.is_original(row):  # Cropped: whatever it was, the caller now fills it.
            table = self.tensors[index]
            table.buffer, table.externalBuffer, table.isVariable, table.sparsity = 0, 0, False, None
        return index

    def computed(self, tensor: Tensor) -> Tensor:
        """Return the tensor itself, or for a result the one that it reads."""
        is_result = self.graph.kind[tensor.node] == Kind.RESULT
        return self.graph.inputs(tensor.node)[0] if is_result else tensor

    def outputs(self, wanted: list[tuple[Tensor, str]], to_copy: set[int]) -> list[int]:
        """Return the indices of tensors, or of those that results read, under the given names.

        The results in `to_copy` get a copy of their tensor, if it has a dtype that allows one.
        """
        graph, document = self.graph, self.document
        copied = {name for end, name in wanted if end.node in to_copy and self._is_castable(end)}
        wanted = [(self.computed(end), name) for end, name in wanted]
        for tensor, name in wanted:
            if tensor_name(self.payload, graph, tensor) == name and name not in copied:
                self._named[self.index(tensor)] = name
        # An input or output of the file keeps its name to the byte, even if that is none.
        boundary = document.ids(
            self.subgraph, items(self.stored.inputs) + items(self.stored.outputs)
        )
        as_written = {self.payload.names[t]: document.tensors[t].name for t in boundary}
        indices = []
        for tensor, name in wanted:
            index = self.index(tensor)
            if name in copied or self._named.setdefault(index, name) != name:
                index = self._second_name(tensor, name)
            self.tensors[index].name = as_written.get(name, name.encode())
            indices.append(index)
        # With other ends, tensors have other numbers, which were all the name that some had.
        has_new_inputs = not all(map(self.payload.is_original, self.rows_of(Kind.INPUT)))
        if has_new_inputs or any(name not in as_written for _, name in wanted):
            for index, name in self._named.items():
                self.tensors[index].name = self.tensors[index].name or name.encode()
        return indices

    def finish(self, inputs: list[int], outputs: list[int]) -> Table:
        self._link_scale_tensors()
        self._free_boundary_names()
        for tensor in self.tensors:  # Or an older file's scalars would read as of unknown rank.
            tensor.hasRank &= self.payload.marks_ranks
        table = copy.copy(self.stored)
        table.tensors, table.operators = self.tensors, self.operators
        table.inputs, table.outputs = inputs, outputs
        return table

    def index(self, tensor: Tensor) -> int:
        stored = self.payload.tensor_id(self.graph, tensor)
        if not self.payload.has_tensor(self.graph, tensor):
            raise FormatError(
                f"Cannot save {self.graph.label(tensor.node)!r}: its output {tensor.port} has no "
                "type. Leave out the pass that made it."
            )
        if self.payload.is_original(tensor.node) and stored != ABSENT:
            return self.index_of[stored]
        if tensor not in self.index_of:
            name = tensor_name(self.payload, self.graph, tensor)
            self.tensors[self._like(tensor, tensor)].name = name.encode()
        return self.index_of[tensor]

    def _like(self, key: Hashable, tensor: Tensor) -> int:
        """Add a table with the type of a tensor."""
        if (stored := self.payload.tensor_id(self.graph, tensor)) != ABSENT:
            self._copy(key, stored)
        else:
            self.index_of[key] = len(self.tensors)
            self.tensors.append(new_table(self.payload.type(self.graph, tensor)))
            self._copied.append(ABSENT)
        self._retype(tensor, self.tensors[self.index_of[key]])
        return self.index_of[key]

    def _retype(self, tensor: Tensor, table: Table) -> None:
        """Lay over a table of the file what an edit says of the tensor."""
        if (made := self.payload.made_type(self.graph, tensor)) is None:
            return
        if self.graph.kind[tensor.node] == Kind.WEIGHT and made.dtype != dtype_of(table):
            fresh = new_table(made)
            table.type, table.quantization = fresh.type, fresh.quantization
        if made.shape not in (None, type_of(table).shape):
            set_shape(table, made)
        if self.graph.changes[tensor.node].complete and self.graph.kind[tensor.node] == Kind.OP:
            table.buffer, table.externalBuffer, table.sparsity = 0, 0, None

    def _copy(self, key: Hashable, stored: int) -> int:
        if key not in self.index_of:
            self.index_of[key] = len(self.tensors)
            self.tensors.append(copy.copy(self.document.tensors[stored]))
            self._copied.append(stored)
        return self.index_of[key]

    def _fill(self, row: int) -> None:
        table = self.tensors[self.index(Tensor(row))]
        if (new := self.payload.new_value(self.graph, row)) is not None:
            data = encode_value(new, dtype_of(table))
            table.buffer, table.externalBuffer = self.pools.new_buffer(data), 0
            table.shape, table.shapeSignature, table.sparsity = list(new.shape), None, None

    def _operator(self, row: int) -> Table:
        graph, op = self.graph, self.graph.op[row]
        site, stored = self.payload.site(graph, row), self.payload.operator(graph, row)
        inputs = [self.index(tensor) if tensor else ABSENT for tensor in graph.ports(row)]
        inputs += [ABSENT] * (len(items(getattr(stored, "inputs", None))) - len(inputs))
        outputs = [
            self.index(tensor) if self.payload.has_tensor(graph, tensor) else ABSENT
            for tensor in (Tensor(row, port) for port in range(len(site.tensors)))
        ]
        if op == ops.IDENTITY:
            return self._cast(inputs[0], outputs[0])

        operator = schema().OperatorT() if stored is None else copy.copy(stored)
        operator.inputs, operator.outputs = inputs, outputs
        is_same_op = stored is not None and self.document.op_names[stored.opcodeIndex] == op
        values = self.payload.changed(graph, row)
        if not is_same_op:
            version = values.pop("op_version", 1)
            operator.opcodeIndex = self.pools.new_code(
                op, version if isinstance(version, int) else 1
            )
        if not is_same_op or values:
            change_options(operator, None if is_same_op else op, values, graph.label(row))
        if ops.subgraph_fields(options := ops.options_of(operator)):
            callees = {key: self.pools.subgraphs[f] for key, f in graph.callees(row).items()}
            field = "builtinOptions" if operator.builtinOptions else "builtinOptions2"
            setattr(operator, field, ops.with_subgraphs(options, callees))
        is_original = self.payload.is_original(row)
        if operator.intermediates is not None:
            operator.intermediates = [
                ABSENT if t == ABSENT else self._copy(t if is_original else (row, "inner", t), t)
                for t in self.document.ids(site.subgraph, operator.intermediates)
            ]
        if not is_original:  # The index is into its own subgraph's debug data.
            operator.debugMetadataIndex = -1
        return operator

    def _cast(self, source: int, target: int) -> Table:
        """A cast to the same dtype copies a tensor of any shape, which RESHAPE cannot."""
        self.tensors[target].buffer = 0
        return schema().OperatorT(self.pools.new_code("CAST"), inputs=[source], outputs=[target])

    def _is_castable(self, tensor: Tensor) -> bool:
        return dtype_of(self.tensors[self.index(self.computed(tensor))]) in CASTABLE

    def _second_name(self, tensor: Tensor, name: str) -> int:
        if name not in self.index_of:
            index = self._like(name, tensor)
            self.operators.append(self._cast(self.index(tensor), index))
            self._named[index] = name
        return self.index_of[name]

    def _link_scale_tensors(self) -> None:
        for index, stored in enumerate(self._copied):  # It grows as scale tensors are added.
            if stored != ABSENT and (parts := self.document.scale_tensors(stored)):
                table = self.tensors[index]
                table.quantization = copy.copy(table.quantization)
                details = table.quantization.details = copy.copy(table.quantization.details)
                for field, part in parts.items():
                    setattr(details, field, self._copy(part, part))

    def _free_boundary_names(self) -> None:
        """Rename a tensor that is still computed, though an input or output took its name."""
        taken = set(self._named.values())
        for index, stored in enumerate(self._copied):
            name = self.payload.names[stored]
            is_own = self.index_of.get(stored) == index
            if is_own and index not in self._named and name in taken:
                self.tensors[index].name = f"{name}/computed".encode()


def operator_order(graph: Graph, rows: Ids) -> list[int]:
    """Keep the file's order, which is all that orders state, and put producers first.

    Added nodes are pure, so each can go just before the first operator that needs it.
    """
    order: list[int] = []
    waiting = set(rows.tolist())
    pending = [(row, False) for row in reversed(rows.tolist())]
    while pending:
        row, is_ready = pending.pop()
        if is_ready:
            order.append(row)
        elif row in waiting:
            waiting.remove(row)
            pending.append((row, True))
            pending += [(tensor.node, False) for tensor in reversed(graph.inputs(row))]
    return order
