"""A graph's stored variables: which checkpoint entry holds which, their values and their size."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.backends.tensorflow.document import VARIABLES, Document, checkpoint_prefix
from graphlab.backends.tensorflow.op_table import TABLE
from graphlab.backends.tensorflow.payload import GraphPayload
from graphlab.backends.tensorflow.savers import (
    ASSIGN_OPS,
    CheckpointEntry,
    restored_entries,
    savers,
)
from graphlab.backends.tensorflow.schema import Message, full
from graphlab.backends.tensorflow.values import (
    array_bytes,
    decode_shape,
    dtype_name,
    encode_shape,
    tensor_bytes,
)
from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.dialect import NodeSpec
from graphlab.core.model import Model
from graphlab.core.names import find_in_main, split_port
from graphlab.core.roots import LOCAL_VARIABLES
from graphlab.core.state import FROZEN_SUFFIX, Variables
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, TensorType, type_of_array
from graphlab.core.walks import fan_in
from graphlab.ops import OptimizerStep
from graphlab.support.errors import FormatError, import_extra, listing
from graphlab.support.limits import MAX_TENSOR_BYTES
from graphlab.support.notes import Note
from graphlab.support.terminal import muted_stderr

_PLAIN_WRITE = re.compile(r"Assign(Add|Sub)?(VariableOp)?|Rng(ReadAnd)?Skip")
_SEED_SHAPES = ((2,), (3,))  # Those of Keras's SeedGenerator and of tf.random.Generator.
_TYPE_LIST_AND_FIRST_PORT = {
    "IdentityN": ("T", 0),
    "While": ("T", 0),
    "StatelessWhile": ("T", 0),
    "PartitionedCall": ("Tin", 0),
    "StatefulPartitionedCall": ("Tin", 0),
    "If": ("Tin", 1),
    "StatelessIf": ("Tin", 1),
    "Case": ("Tin", 1),
    "StatelessCase": ("Tin", 1),
}
_STALE = dict.fromkeys(
    ("_output_shapes", "_read_only_resource_inputs", "_handle_dtypes", "_handle_shapes")
)
_OP_OF_UPDATE = {"AssignAdd": "AddV2", "AssignSub": "Sub"}
_WITHOUT_FIXED_SIZE = ("string", "variant")
_OPTIMIZER_KEY = re.compile(r"\.OPTIMIZER_SLOT/|(^|/)optimizer/")


def has_only_local_variables(model: Model) -> bool:
    graph, roots = model.graph, model.root_table
    local = {split_port(key)[0] for key in roots["key"][roots["source"] == LOCAL_VARIABLES]}
    variables = np.flatnonzero(graph.has(Trait.VARIABLE) & (graph.scope == MAIN))
    return local.issuperset(graph.names_of(variables))


class StoredVariables(Variables):
    """Reads with TensorFlow's checkpoint reader. No op of the model runs."""

    def __init__(
        self,
        model: Model,
        payload: GraphPayload,
        original: Graph,
        document: Document,
        checkpoint: Path | None,
    ) -> None:
        self._model, self._graph = model, model.graph
        self._payload, self._original, self._document = payload, original, document
        self._checkpoint = checkpoint or document.checkpoint
        self._is_own_checkpoint = checkpoint is None

    def is_stored(self, variable: int) -> bool:
        is_local = variable in self._local_initializers and self._restored_entry(variable) is None
        if is_local or self._checkpoint is None:
            return False
        key = self._entry(variable).key
        if self._restored_entry(variable) is None and key in self._restored_keys:
            return False  # The saver keeps another variable under this one's name.
        return bool(self._reader.has_tensor(key))

    def constant_initializer(self, variable: int) -> int | None:
        is_constant = not self.is_stored(variable) and self._first_value(variable) is not None
        return self._local_initializers[variable] if is_constant else None

    def is_seed(self, variable: int) -> bool:
        declared = self.type(variable)
        is_named = "seed" in self._graph.name_of(variable).lower()
        return "int" in str(declared.dtype) and (is_named or declared.shape in _SEED_SHAPES)

    def notes(self, frozen: Iterable[int]) -> list[str]:
        graph, origins = self._original, self._graph.origin[list(frozen)].tolist()
        others = []
        for name, restore in savers(graph).items():
            if restore != self._restore_op:
                entries = restored_entries(
                    graph, self._payload, fan_in(graph, graph.mask([restore]))
                )
                if any(v in entries and entries[v] != self._restored.get(v) for v in origins):
                    others.append(repr(name))
        if not others or self._restore_op is None:
            return []
        return [
            Note(
                "other_savers",
                "The values are those that {restore!r} restores. Other Savers read other entries, "
                "such as moving averages: {others}. To freeze those, load the model with "
                "{option:saver}.",
                restore=graph.name_of(self._restore_op),
                others=listing(others),
            )
        ]

    def value(self, variable: int) -> Array:
        if not self.is_stored(variable) and (first := self._first_value(variable)) is not None:
            return first
        key, slices = self._entry(variable)
        try:
            stored = self._reader.get_tensor(key)
        except Exception as error:  # TensorFlow raises classes of its own, and plain ones.
            raise FormatError(f"Cannot read {key!r} from {self._checkpoint}: {error}") from error
        value = np.asarray(stored, object if isinstance(stored, bytes) else None)
        value = value[slices] if slices else value
        declared = self.type(variable)
        found = type_of_array(value)
        shape = declared.shape or None  # Old graphs write an unknown shape as ().
        if found.dtype != declared.dtype or found.contradicts(declared.with_shape(shape)):
            raise FormatError(
                f"{self._checkpoint} holds {key!r} as {found}, but the graph declares {declared}. "
                "Name the checkpoint of this graph."
            )
        return value

    def storage(self, variable: int) -> Hashable:
        attr = self._payload.node(self._graph, variable).attr
        return attr["container"].s, attr["shared_name"].s or self._graph.name_of(variable).encode()

    def type(self, variable: int) -> TensorType:
        attr = self._payload.node(self._graph, variable).attr
        return TensorType(dtype_name(attr["dtype"].type), decode_shape(attr["shape"].shape))

    def by_value(self, node: int, ports: Mapping[int, TensorType]) -> NodeSpec | None:
        graph = self._graph
        op, attr = graph.op[node], self._payload.node(graph, node).attr
        dtype = next(iter(ports.values())).dtype
        if graph.kind[node] != Kind.OP or op in ("Identity", "Switch", "Enter"):
            return NodeSpec(op, {"T": dtype, **_STALE})
        if op in _TYPE_LIST_AND_FIRST_PORT:
            key, first = _TYPE_LIST_AND_FIRST_PORT[op]
            dtypes = [dtype_name(code) for code in attr[key].list.type]
            shapes = [decode_shape(shape) for shape in attr["output_shapes"].list.shape]
            for port, arriving in ports.items():
                dtypes[port - first] = arriving.dtype
                if graph.node_has(node, Trait.LOOP) and shapes:
                    shapes[port] = arriving.numbers
            loop_shapes = {"output_shapes": shapes} if graph.node_has(node, Trait.LOOP) else {}
            return NodeSpec(op, {key: dtypes, **loop_shapes, **_STALE})
        match op:
            case "RefIdentity" | "RefSwitch" | "RefEnter":
                kept = {key: value for key, value in attr.items() if not key.startswith("_")}
                return NodeSpec(op.removeprefix("Ref"), kept)
            case "ReadVariableOp" | "DisableCopyOnRead":
                return NodeSpec("Identity", {"T": dtype})
            # A constant cannot wait for one side of a Switch.
            case "VarIsInitializedOp" | "IsVariableInitialized" if not graph.node_has(
                graph.inputs(node)[0].node, Trait.SWITCH
            ):
                return self._model.source.make_constant(np.array(True), TensorType("bool", ()))
            case "VariableShape":
                return NodeSpec("Shape", {"T": dtype, "out_type": attr.get("out_type", "int32")})
            case "ResourceGather" if (batch_dims := attr["batch_dims"].i) > 0:
                types = {"Tparams": dtype, "Tindices": attr["Tindices"], "Taxis": "int32"}
                return NodeSpec("GatherV2", {**types, "batch_dims": batch_dims})
            case "ResourceGather" | "ResourceGatherNd" if not attr["batch_dims"].i:
                types = {"Tparams": dtype, "Tindices": attr["Tindices"]}
                return NodeSpec(op.removeprefix("Resource"), types)
        if _PLAIN_WRITE.fullmatch(op) and list(ports) == [0]:
            rest = [self._model.source.output_type(graph, t).dtype for t in graph.inputs(node)[1:]]
            return None if None in rest else NodeSpec("IdentityN", {"T": [dtype, *rest]})
        return None

    def added_input(self, node: int) -> Array | None:
        if self._graph.op[node] != "ResourceGather":
            return None
        axis = self._payload.node(self._graph, node).attr["batch_dims"].i
        return np.array(axis, np.int32) if axis else None

    @cached_property
    def _reader(self) -> Any:
        assert self._checkpoint is not None
        if self._is_own_checkpoint:
            self._document.side_files.require_unchanged([VARIABLES], "Cannot read the variables")
        with muted_stderr():  # Its start-up banner looks like an error in a notebook.
            tf = import_extra("tensorflow", "tensorflow", "Reading a checkpoint")
        try:
            return tf.train.load_checkpoint(str(checkpoint_prefix(self._checkpoint)))
        except Exception as error:
            raise FormatError(
                f"Cannot open the checkpoint {self._checkpoint}: {error}. "
                "Name its prefix, such as model.ckpt-1000."
            ) from error

    def _entry(self, variable: int) -> CheckpointEntry:
        """Without a saver, a variable's key is its name."""
        return self._restored_entry(variable) or CheckpointEntry(self._graph.name_of(variable))

    def _restored_entry(self, variable: int) -> CheckpointEntry | None:
        return self._restored.get(int(self._graph.origin[variable]))

    @cached_property
    def _restore_op(self) -> int | None:
        """In the graph as it was read: the restore op that the model names, else the first."""
        roots = self._model.root_table
        for name in roots["name"][roots["role"] == "restore"]:
            return find_in_main(self._original, split_port(name)[0])
        return next(iter(savers(self._original).values()), None)

    @cached_property
    def _restored(self) -> dict[int, CheckpointEntry]:
        graph, restore = self._original, self._restore_op
        running = graph.alive if restore is None else fan_in(graph, graph.mask([restore]))
        return restored_entries(graph, self._payload, running)

    @cached_property
    def _restored_keys(self) -> set[str]:
        return {entry.key for entry in self._restored.values()}

    @cached_property
    def _local_initializers(self) -> dict[int, int]:
        graph, roots = self._graph, self._model.root_table
        nodes = roots["id"][(roots["source"] == LOCAL_VARIABLES) & roots["sets_variable"]].tolist()
        return {graph.inputs(node)[0].node: node for node in nodes if graph.op[node] in ASSIGN_OPS}

    def _first_value(self, variable: int) -> Array | None:
        """Return what a local variable starts from, if that is a constant or filled with one."""
        if variable not in self._local_initializers:
            return None
        graph, first = self._graph, self._graph.inputs(self._local_initializers[variable])[-1]
        if graph.op[first.node] != "Fill":
            return self._constant(first)
        shape, fill = map(self._constant, graph.inputs(first.node))
        if shape is None or fill is None or math.prod(shape.tolist()) * 8 > MAX_TENSOR_BYTES:
            return None
        return np.full(shape, fill)

    def is_assignment(self, op: str) -> bool:
        return op.removesuffix("VariableOp") == "Assign"

    def write_by_value(self, op: str, state: TensorType) -> NodeSpec | None:
        if self.is_assignment(op):
            return NodeSpec("Identity", {"T": state.dtype})
        update = _OP_OF_UPDATE.get(op.removesuffix("VariableOp"))
        return NodeSpec(update, {"T": state.dtype}) if update else None

    def state_input(self, state: TensorType) -> NodeSpec:
        shape = full("AttrValue")(shape=encode_shape(state.numbers))
        return NodeSpec("Placeholder", {"dtype": state.dtype, "shape": shape})

    def state_output(self, state: TensorType) -> NodeSpec:
        shapes = full("AttrValue")(list={"shape": [encode_shape(state.numbers)]})
        return NodeSpec("Identity", {"T": state.dtype, "_output_shapes": shapes})

    def access(self, variable: int, dtype: str | None, *, writes: bool) -> NodeSpec:
        if self._graph.node_has(variable, Trait.REF_OUTPUT):
            return NodeSpec("Assign" if writes else "Identity", {"T": dtype})
        return NodeSpec("AssignVariableOp" if writes else "ReadVariableOp", {"dtype": dtype})

    def _constant(self, tensor: Tensor) -> Array | None:
        is_fixed = self._graph.node_has(tensor.node, Trait.CONSTANT)
        if not is_fixed or self._model.fed[tensor.node]:
            return None
        return self._model.source.constant(self._graph, tensor.node)


# How much a graph's constants and variables hold, and which variables only an optimizer uses.


class Weights:
    def __init__(self, payload: GraphPayload, original: Graph) -> None:
        self._payload, self._original = payload, original

    def total_bytes(self, graph: Graph) -> int | None:
        """Count each weight once: as its variable, and not again as first value or frozen copy."""
        counted = graph.has(Trait.CONSTANT)
        if (variables := graph.has(Trait.VARIABLE) & (graph.scope == MAIN)).any():
            variables &= np.append(self._stored_bytes != 0, True)[graph.origin]  # Not strings.
            counted |= variables & ~_frozen_beside(graph, variables)
            counted &= ~_first_values(graph, variables)
        nodes = np.flatnonzero(counted)
        changed = graph.mask(list(graph.changes))[nodes] | (graph.origin[nodes] == NONE)
        sizes = self._stored_bytes[graph.origin[nodes[~changed]]].tolist()
        sizes += [_bytes_of(self._payload.node(graph, node)) for node in nodes[changed].tolist()]
        return None if None in sizes else sum(sizes)

    def parameters_and_slots(self, graph: Graph) -> tuple[Mask, Mask]:
        variables = graph.has(Trait.VARIABLE)
        variables &= ~_first_values(graph, variables)
        is_slot = np.append(self._stored_slots, False)[graph.origin]  # The last entry serves NONE.
        return variables & ~is_slot, variables & is_slot

    @cached_property
    def _stored_bytes(self) -> Array:
        sizes = np.full(self._original.size, None, object)
        for origin in np.flatnonzero(self._original.has(Trait.CONSTANT | Trait.VARIABLE)).tolist():
            sizes[origin] = _bytes_of(self._payload.stored_node(origin))
        return sizes

    @cached_property
    def _stored_slots(self) -> Mask:
        graph, edges = self._original, self._original.edges
        variables = graph.has(Trait.VARIABLE)
        updates = graph.op.where(lambda op: op in TABLE and TABLE[op].meaning is OptimizerStep)
        trained = graph.producers(updates[edges.dst] & (edges.dst_port == 0))
        beside_trained = graph.producers(updates[edges.dst] & (edges.dst_port > 0))
        entries = restored_entries(graph, self._payload, graph.alive)
        by_key = [node for node, entry in entries.items() if _OPTIMIZER_KEY.search(entry.key)]
        by_name = self._named_after_another(np.flatnonzero(variables))
        return (beside_trained | graph.mask(by_key + by_name)) & variables & ~trained

    def _named_after_another(self, variables: Ids) -> list[int]:
        """TF1 calls a slot `kernel/Adam`, sometimes below a scope, and gives it the same shape."""
        names = self._original.names_of(variables)
        shapes = {
            name: self._payload.stored_node(node).attr["shape"].shape
            for name, node in zip(names, variables.tolist(), strict=True)
        }

        def is_slot(name: str) -> bool:
            parts = name.split("/")[:-1]
            owners = ("/".join(parts[start:]) for start in range(len(parts)))
            return any(owner in shapes and shapes[owner] == shapes[name] for owner in owners)

        return [node for name, node in zip(names, variables.tolist(), strict=True) if is_slot(name)]


def _first_values(graph: Graph, variables: Mask) -> Mask:
    """Select the constants and variables that only serve to give a variable its value."""
    edges = graph.edges
    assigns = graph.op.where(ASSIGN_OPS.__contains__)
    assigns &= graph.consumers(variables[edges.src] & (edges.dst_port == 0))
    assigned = graph.producers(assigns[edges.dst] & (edges.dst_port == 1))
    # TF1's `initialized_value()` also hands the first value to a Switch.
    read_elsewhere = graph.producers(edges.data & ~(assigns | graph.has(Trait.SWITCH))[edges.dst])
    constants = graph.has(Trait.CONSTANT) & assigned & ~read_elsewhere
    # Keras 3 exports some variables twice. One handle is never set, and initializes the other.
    reads = graph.op.where("ReadVariableOp".__eq__)
    copied = graph.producers((reads & assigned)[edges.dst] & edges.data)
    never_set = ~graph.producers(edges.data & ~reads[edges.dst])
    return constants | (variables & copied & never_set)


def _frozen_beside(graph: Graph, variables: Mask) -> Mask:
    """Select the variables that are frozen, and stay only because the saver names them."""
    added = set(graph.names_of(np.flatnonzero(graph.has(Trait.CONSTANT) & (graph.origin == NONE))))
    nodes = np.flatnonzero(variables)
    return graph.mask(nodes[[name + FROZEN_SUFFIX in added for name in graph.names_of(nodes)]])


def _bytes_of(node: Message) -> int | None:
    if "value" in node.attr:
        return tensor_bytes(node.attr["value"].tensor)
    dtype = dtype_name(node.attr["dtype"].type)
    return 0 if dtype in _WITHOUT_FIXED_SIZE else array_bytes(dtype, node.attr["shape"].shape)
