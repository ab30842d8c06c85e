"""The `Source` of a torch.export program."""

import gzip
import shutil
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from graphlab import ops
from graphlab.backends.torch.archive import Weight
from graphlab.backends.torch.dialect import TorchDialect
from graphlab.backends.torch.reader import UNTYPED, TorchPayload, Value
from graphlab.backends.torch.saving import package
from graphlab.backends.torch.schemas import schema_of, with_defaults
from graphlab.backends.torch.sizes import CLAMPING_OPS, Bindings, InputSizes, assumes_two, read_size
from graphlab.backends.torch.traits import ALIAS, CLONE, aliased_ports, op_traits
from graphlab.backends.torch.values import DTYPES, SCALARS, InputRef, Json
from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.editing.cropping import Crops
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import NewNode
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning import symbols
from graphlab.core.meaning.dialect import NodeSpec, Types
from graphlab.core.meaning.inferrer import Carried, Inferrer, Known, Question, SourceInferrer
from graphlab.core.model import Model, ModelSource
from graphlab.core.provenance import Stated, source_line
from graphlab.core.reasons import Reason
from graphlab.core.roots import USER, Root
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, Array, Shape, Size, TensorType, in_memory, type_of_array
from graphlab.core.walks import fan_in, fan_out
from graphlab.support.errors import PassError
from graphlab.support.files import staged

_NEW_WEIGHT = "Buffer"
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"  # Of the nodes that the exporter adds.


class TorchSource(ModelSource, Crops):
    format = "torch"
    passes_any_dtype = True
    has_captures = True
    container = "torch.export"
    suffix = ".pt2"
    dialect: TorchDialect

    def __init__(self, payload: TorchPayload, programs: Sequence[str] = ()) -> None:
        """`programs` are the names of all that its archive holds."""
        self.payload, self.original, self.programs = payload, payload.graph, programs
        graph, records = payload.graph, payload.records
        self.dialect = TorchDialect(graph.op.values, graph.device.values)
        inputs, results = (
            sorted(np.flatnonzero(rows).tolist(), key=lambda row: records[row].position)
            for rows in (
                graph.of_kind(Kind.INPUT),
                graph.of_kind(Kind.RESULT) & (graph.scope == MAIN),
            )
        )
        outputs = [row for row in results if "user_output" in records[row].stored]
        self.interface = [*map(Tensor, inputs)], [*map(Tensor, outputs)]
        self.roots = [Root(graph.name_of(row), "feed", "graph", row, fed=True) for row in inputs]
        self.roots += [
            Root(graph.name_of(row), "fetch", "graph", row)
            for row in (*outputs, *(row for row in results if records[row].updates))
        ]
        stored = {graph.name_of(row): _sizes_of(records[row].values[0]) for row in inputs}
        self.sizes = InputSizes(payload.program, stored)
        self.bindings = lru_cache(maxsize=2)(self._bindings)

    # Nodes

    def traits(self, op: str) -> Trait:
        return Trait.CONSTANT if op == _NEW_WEIGHT else op_traits(op)

    def arguments(self, graph: Graph, node: int) -> Json:
        origin, change = int(graph.origin[node]), graph.changes.get(node)
        is_replaced = origin == NONE or (change is not None and change.complete)
        stored = {} if is_replaced else self.payload.records[origin].arguments
        if change is None:
            return stored
        schema = schema_of(graph.op[node])
        return {
            name: value
            for name, value in (stored | dict(change.values)).items()
            if schema is None or name in schema.parameters
            if value is not None or schema is None or not schema.parameters[name].is_optional
        }

    def attributes(self, graph: Graph, node: int) -> dict[str, object]:
        if graph.kind[node] == Kind.OP:
            return dict(self.arguments(graph, node))
        known = self.declared_type(graph, Tensor(node))
        found: dict[str, object] = {"dtype": known.dtype, "shape": known.shape}
        if (value := self.constant(graph, node)) is not None:
            found["value"] = value
        return found

    def attribute_keys(self, graph: Graph, nodes: Ids) -> list[Hashable]:
        return [self._key(graph, node) for node in nodes.tolist()]

    def _key(self, graph: Graph, node: int) -> Hashable:
        if graph.kind[node] == Kind.OP:  # The text tells 1 from 1.0, which promotes.
            return repr(with_defaults(graph.op[node], self.arguments(graph, node)))
        if graph.kind[node] == Kind.WEIGHT:
            return self.weight(graph, node)
        return self.output_type(graph, Tensor(node)) if graph.scope[node] == MAIN else None

    def output_count(self, graph: Graph, node: int) -> int:
        if graph.kind[node] == Kind.RESULT:
            return 0
        origin, change = int(graph.origin[node]), graph.changes.get(node)
        if change is not None and change.outputs is not None:
            return len(change.outputs)
        is_stored = origin != NONE and not (change is not None and change.complete)
        return len(self.payload.records[origin].values) if is_stored else 1

    def is_update(self, graph: Graph, node: int) -> bool:
        """Tell whether a row is the result that gives a buffer or an input its last value."""
        origin = int(graph.origin[node])
        return origin != NONE and bool(self.payload.records[origin].updates)

    def unobserved_writers(self, model: Model, roots: Mask) -> Mask:
        """Where the user has chosen fetches, an assertion on any other tensor goes with that."""
        graph = model.graph
        free = graph.has(Trait.PINNED) & ~graph.has(Trait.MUST_RUN)
        if any(root.role == "fetch" and root.source == USER for root in model.root_rows):
            checks = graph.has(Trait.DEBUG_SINK)
            needed = fan_in(graph, roots | (graph.has(Trait.MUST_RUN) & ~checks))
            is_needless = (
                graph.ops & ~needed & ~checks & ~graph.op.where(lambda op: "aten." not in op)
            )
            free |= checks & fan_out(graph, is_needless)
        return free

    def chosen_options(self) -> dict[str, str]:
        return {"signature": self.payload.model} if len(self.programs) > 1 else {}

    def load_choices(self, model: Model) -> dict[str, dict[str, bool]]:
        in_use = {name: name == self.payload.model for name in self.programs}
        return {"signature": in_use} if len(in_use) > 1 else {}

    def stated_provenance(self) -> Mapping[int, Stated]:
        graph, stated, line_of = self.original, {}, lru_cache(source_line)
        for row in np.flatnonzero(graph.of_kind(Kind.OP, Kind.WEIGHT)).tolist():
            stored = self.payload.records[row].stored
            if graph.kind[row] == Kind.WEIGHT and "." in (name := graph.name_of(row)):
                stated[row] = Stated(name.rpartition(".")[0])
            elif stack := stored.get("metadata", {}).get("nn_module_stack"):
                # Each level is a key, the module's path and its class.
                module = [*str(stack).rpartition(";")[2].split(","), ""][1]
                if module != _NO_MODULE:
                    trace = str(stored["metadata"].get("stack_trace", ""))
                    stated[row] = Stated(module, line_of(trace))
        return stated

    def with_metadata(self, graph: Graph) -> Mask:
        has_any = [bool(record.stored.get("metadata")) for record in self.payload.records]
        in_file: Mask = np.array([*has_any, False])[graph.origin]
        return graph.ops & in_file

    # Weights

    def is_stored_weight(self, graph: Graph, node: int) -> bool:
        """Tell whether the signature lists a weight, though it may have a new value."""
        origin = int(graph.origin[node])
        return origin != NONE and self.original.kind[origin] == Kind.WEIGHT

    def weight(self, graph: Graph, node: int) -> Weight | None:
        origin, change = int(graph.origin[node]), graph.changes.get(node)
        if change is not None and (value := in_memory(change.value)) is not None:
            dtype = self.output_type(graph, Tensor(node)).dtype
            return Weight.of(value, str(dtype), self.device_of(origin))
        return None if origin == NONE else self.payload.records[origin].weight

    def constant(self, graph: Graph, node: int) -> Array | None:
        if (change := graph.changes.get(node)) is not None and change.value is not None:
            return in_memory(change.value)
        weight = self.weight(graph, node)
        return None if weight is None else weight.value()

    def weight_bytes(self, graph: Graph) -> int | None:
        """Weights that are tied count once."""
        sizes: dict[object, int] = {}
        for node in np.flatnonzero(graph.of_kind(Kind.WEIGHT)).tolist():
            weight = None if node in graph.changes else self.weight(graph, node)
            if weight is not None and weight.stored_bytes:
                sizes[weight.storage] = weight.stored_bytes
            else:
                sizes[node] = self.output_type(graph, Tensor(node)).bytes or 0
        return sum(sizes.values())

    def tied_weights(self, graph: Graph) -> Mapping[int, int]:
        first, tied = dict[tuple[object, Weight], int](), {}
        for node in np.flatnonzero(graph.of_kind(Kind.WEIGHT)).tolist():
            if node not in graph.changes and (weight := self.weight(graph, node)) is not None:
                tied[node] = first.setdefault((weight.storage, weight), node)
        return {node: other for node, other in tied.items() if other != node}

    def device_of(self, origin: int) -> str:
        """Return the file's device for a row. One that a pass sets is only for estimates."""
        devices = self.original.device
        own = "" if origin == NONE else devices[origin]
        return own or next(filter(None, devices.values), "cpu")

    # Types

    def given_shapes(self, graph: Graph) -> dict[str, Shape]:
        """Return the shapes that passes have given to the file's inputs."""
        changes = ((row, graph.changes.get(row)) for row, _ in self.interface[0])
        return {
            self.original.name_of(row): change.outputs[0].shape or ()
            for row, change in changes
            if change is not None and change.outputs
        }

    def _bindings(self, graph: Graph) -> Bindings:
        shapes = self.given_shapes(graph)
        return self.sizes.bind(shapes) if shapes else self.sizes.ties

    def stored_value(self, graph: Graph, tensor: Tensor) -> Value | None:
        """Return what the file has for a tensor, or for the one whose place it has taken."""
        (node, port), origin = tensor, int(graph.origin[tensor.node])
        change = graph.changes.get(node)
        if origin == NONE or (change is not None and change.value is not None):
            return None
        record = self.payload.records[origin]
        is_lost = port > 0 and change is not None and change.complete
        if is_lost or port >= len(record.values) or UNTYPED in record.stored.get("metadata", ()):
            return None
        return record.values[port]

    def read_type(self, value: Value, bound: Bindings) -> TensorType:
        if value.kind != "as_tensor":
            return (
                TensorType(SCALARS[value.kind], ())
                if value.kind in SCALARS
                else TensorType("object")
            )
        shape = tuple(read_size(size, bound) for size in value.meta["sizes"])
        return TensorType(DTYPES.get(value.meta["dtype"]), shape)

    def type_for(self, graph: Graph, tensor: Tensor, bound: Bindings) -> TensorType:
        """Return a tensor's type where the symbols are bound so, unless a rewrite came before."""
        change, stored = graph.changes.get(tensor.node), self.stored_value(graph, tensor)
        made = (*((change and change.outputs) or ()), UNKNOWN)[: tensor.port + 1][-1]
        if made.shape is not None:
            made = made.with_shape(tuple(symbols.substitute(size, bound) for size in made.shape))
        if stored is None:
            return made
        known = self.read_type(stored, bound)
        if graph.kind[tensor.node] == Kind.INPUT:
            return made.with_shape(made.numbers).completed_by(known)
        return known

    def output_type(self, graph: Graph, tensor: Tensor) -> TensorType:
        known = self.declared_type(graph, tensor)
        return known.with_shape(known.numbers)

    def declared_type(self, graph: Graph, tensor: Tensor) -> TensorType:
        """The exporter has proved its types, but for the shapes that are `assumed`."""
        if graph.node_has(tensor.node, Trait.RETYPED):
            return UNKNOWN
        return self.type_for(graph, tensor, self.bindings(graph))

    @cached_property
    def assumed(self) -> Mask:
        """By origin: the rows whose stored shapes hold only where open sizes are 2 or more."""
        graph, records = self.original, self.payload.records
        found = []
        for row in np.flatnonzero(graph.op.where(CLAMPING_OPS.__contains__) & graph.alive).tolist():
            tensors = graph.inputs(row)[0], Tensor(row)
            given, made = (self.output_type(graph, tensor).shape or () for tensor in tensors)
            if assumes_two(graph.op[row], records[row].arguments, given, made):
                found.append(row)
        return fan_out(graph, graph.mask(found))

    def inferrer(self, graph: Graph, question: Question) -> Inferrer:
        return _Inferrer(self, graph, question)

    def stored_size(self, size: Size) -> Json | None:
        return {"as_int": size} if isinstance(size, int) else self._stored_sizes.get(size)

    @cached_property
    def _stored_sizes(self) -> dict[Size, Json]:
        values = (value for record in self.payload.records for value in record.values)
        listed = {
            size["as_expr"]["expr_str"]: size
            for value in values
            for size in _sizes_of(value)
            if "as_expr" in size
        }
        found = {read_size(size, self.sizes.ties): size for size in reversed(listed.values())}
        return {size: stored for size, stored in found.items() if size is not None}

    # Building

    def make_identity(self, graph: Graph, tensors: Sequence[Tensor]) -> NodeSpec:
        """It is a copy, unless it takes the place of a view."""
        (tensor,) = tensors
        schema = schema_of(graph.op[tensor.node])
        is_view = schema and any(each.is_aliased for each in schema.parameters.values())
        return NodeSpec(ALIAS if is_view else CLONE, {"self": InputRef(0)})

    def make_constant(self, value: Array, like: TensorType) -> NodeSpec:
        if not Weight.can_hold(like.dtype):
            raise PassError(f"A torch.export program cannot get a new constant of {like.dtype}.")
        known = like.with_shape(value.shape)
        return NodeSpec(_NEW_WEIGHT, kind=Kind.WEIGHT, outputs=(known,), value=value)

    def crop(self, edit: Edit, tensors: Sequence[Tensor], reason: Reason, type_of: Types) -> None:
        graph = edit.model.graph
        for tensor in tensors:
            name, stored = self.tensor_name(graph, tensor), self.stored_value(graph, tensor)
            known = self.declared_type(graph, tensor).completed_by(type_of(tensor))
            is_view = aliased_ports(graph.op[tensor.node], self.arguments(graph, tensor.node))
            if is_view and graph.node_has(tensor.node, Trait.STATEFUL):
                raise PassError(
                    f"{name!r} cannot become an input: it shares storage with a write in place. "
                    "Feed another tensor, or run functionalize first."
                )
            # Only the file's record tells that a value is a Python number, and its formula.
            origin = int(graph.origin[tensor.node]) if stored and stored.kind in SCALARS else NONE
            change = NodeSpec("Input", outputs=(known,)).change
            row = NewNode(name, "Input", "", MAIN, Kind.INPUT, Trait.PLACEHOLDER, origin, change)
            fed = Tensor(int(edit.add_rows([row], reason)[0]))
            edit.redirect(tensor, fed).move_roots(tensor, fed)

    def uncroppable(self, graph: Graph) -> Mask:
        """What is pinned has a storage or strides that matter. A list's items have other names."""
        has_several = np.array([*(len(each.values) > 1 for each in self.payload.records), False])
        has_several |= np.r_[self.original.op.where(_gives_list), False]
        stays: Mask = graph.has(Trait.PINNED) | has_several[graph.origin]
        return graph.ops & stays

    def save(self, model: Model, path: Path) -> None:
        contents = package(self, model)
        with staged(path) as draft:
            if path.suffix.lower() != ".gz":
                contents.write(draft)
                return
            contents.write(plain := draft.with_suffix(""))
            with plain.open("rb") as given, gzip.GzipFile(draft, "wb", mtime=0) as packed:
                shutil.copyfileobj(given, packed)


def _gives_list(op: str) -> bool:
    return (schema := schema_of(op)) is not None and schema.returns == ["List[Tensor]"]


def _sizes_of(value: Value) -> list[Json]:
    sizes: list[Json] = value.meta["sizes"] if value.kind == "as_tensor" else []
    return sizes


class _Inferrer(SourceInferrer):
    """The file's types hold, but for the nodes whose inputs a rewrite has given others."""

    source: TorchSource

    def __init__(self, source: TorchSource, graph: Graph, question: Question) -> None:
        super().__init__(source, graph, question)
        shapes = source.given_shapes(graph) | {
            graph.name_of(tensor.node): known.shape
            for tensor, known in question.fed.items()
            if known.shape is not None and graph.kind[tensor.node] == Kind.INPUT
        }
        self._bound = source.sizes.bind(shapes)

    def given(self, node: int) -> list[TensorType]:
        if self.traits[node] & Trait.RETYPED:
            return [UNKNOWN] * self.output_count(node)
        return self._stored(self.graph, node)

    def _stored(self, graph: Graph, node: int) -> list[TensorType]:
        ports = range(self.source.output_count(graph, node))
        types = [self.source.type_for(graph, Tensor(node, port), self._bound) for port in ports]
        origin = graph.origin[node]
        if not self.question.trusts_file and origin != NONE and self.source.assumed[origin]:
            return [known.with_shape(None) for known in types]
        return types

    def carried(self, loop: int, inputs: int) -> tuple[int, list[Carried]]:
        return self.graph.callees(loop)[1], [Carried(*[port] * 4) for port in range(inputs)]

    def outputs(self, node: int, inputs: Sequence[Known | None]) -> list[Known] | None:
        graph, source, original = self.graph, self.source, self.source.original
        if self.kinds[node] != Kind.OP or not self.traits[node] & Trait.RETYPED:
            return None
        origin, facts = int(graph.origin[node]), _Inputs(graph.ports(node), inputs)
        if origin != NONE and node not in graph.changes and graph.op[node] == original.op[origin]:
            before = [source.type_for(original, t, self._bound) for t in original.inputs(origin)]
            if before == [facts.type(tensor) for tensor in graph.inputs(node)]:
                return [*map(Known, self._stored(graph, node))]
        count = self.output_count(node)
        asked = ops.Node(graph.op[node], graph.ports(node), self.attributes(node), outputs=count)
        try:
            return [*map(Known, source.dialect.infer(asked, facts))]
        except PassError:  # It cannot run on these inputs.
            return None


class _Inputs:
    """The `Facts` of one node's inputs."""

    def __init__(self, tensors: Sequence[Tensor | None], known: Sequence[Known | None]) -> None:
        self._types = {t: k.type for t, k in zip(tensors, known, strict=True) if k is not None}

    def type(self, tensor: ops.Operand) -> TensorType:
        if isinstance(tensor, np.ndarray):
            return type_of_array(tensor)
        return self._types.get(tensor, UNKNOWN)

    def value(self, tensor: Tensor) -> Any:
        return None
