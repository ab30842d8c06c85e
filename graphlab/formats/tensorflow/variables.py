"""Variables in a checkpoint: which entry holds which, and how to read them by value."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.source import NodeSpec
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, TensorType
from graphlab.core.variables import Variables
from graphlab.formats.tensorflow.payload import Payload
from graphlab.formats.tensorflow.values import decode_shape, decode_tensor, dtype_name
from graphlab.support.errors import FormatError, import_extra
from graphlab.support.terminal import muted_stderr

_RESTORE_OPS = ("Restore", "RestoreSlice", "RestoreV2")
_ASSIGN_OPS = ("Assign", "AssignVariableOp")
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


def checkpoint_prefix(path: Path) -> Path:
    """Accept a checkpoint's file or a SavedModel's folder for its prefix."""
    path = path.absolute()  # So that TensorFlow cannot take the name for a URL.
    if path.suffix in (".index", ".meta") or path.suffix.startswith(".data-"):
        return path.with_suffix("")
    return path / "variables" / "variables" if (path / "variables").is_dir() else path


class StoredVariables(Variables):
    """Reads with TensorFlow's checkpoint reader. No op of the model runs."""

    def __init__(self, model: Model, payload: Payload, original: Graph, checkpoint: Path) -> None:
        self._graph, self._payload, self._original = model._graph, payload, original
        self._checkpoint = checkpoint

    def is_stored(self, variable: int) -> bool:
        return bool(self._reader.has_tensor(self._entry(variable)[0]))

    def value(self, variable: int) -> Array:
        key, slices = self._entry(variable)
        try:
            stored = self._reader.get_tensor(key)
        except Exception as error:  # TensorFlow raises classes of its own, and plain ones.
            raise FormatError(f"Cannot read {key!r} from {self._checkpoint}: {error}") from error
        value = np.asarray(stored, object if isinstance(stored, bytes) else None)
        value = value[slices] if slices else value
        declared = self.type(variable)
        dtype = "string" if value.dtype == object else value.dtype.name
        shape = declared.shape or value.shape  # Old graphs write an unknown shape as ().
        fits = len(shape) == value.ndim and all(
            size in (None, actual) for size, actual in zip(shape, value.shape, strict=True)
        )
        if not fits or dtype != declared.dtype:
            raise FormatError(
                f"{self._checkpoint} holds {key!r} as {TensorType(dtype, value.shape)}, but the "
                f"graph declares {declared}. Name the checkpoint of this graph."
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
                    shapes[port] = arriving.shape
            loop_shapes = {"output_shapes": shapes} if graph.node_has(node, Trait.LOOP) else {}
            return NodeSpec(op, {key: dtypes, **loop_shapes, **_STALE})
        match op:
            case "RefIdentity" | "RefSwitch" | "RefEnter":
                kept = {key: value for key, value in attr.items() if not key.startswith("_")}
                return NodeSpec(op.removeprefix("Ref"), kept)
            case "ReadVariableOp":
                return NodeSpec("Identity", {"T": dtype})
            case "VariableShape":
                return NodeSpec("Shape", {"T": dtype, "out_type": attr.get("out_type", "int32")})
            case "ResourceGather" | "ResourceGatherNd" if not attr["batch_dims"].i:
                types = {"Tparams": dtype, "Tindices": attr["Tindices"]}
                return NodeSpec(op.removeprefix("Resource"), types)
        return None

    @cached_property
    def _reader(self) -> Any:
        with muted_stderr():  # Its start-up banner looks like an error in a notebook.
            tf = import_extra("tensorflow", "tensorflow", "Reading a checkpoint")
        try:
            return tf.train.load_checkpoint(str(checkpoint_prefix(self._checkpoint)))
        except Exception as error:
            raise FormatError(
                f"Cannot open the checkpoint {self._checkpoint}: {error}. "
                "Name its prefix, such as model.ckpt-1000."
            ) from error

    def _entry(self, variable: int) -> tuple[str, tuple[slice, ...]]:
        """Return the checkpoint key and the part of it. Without a saver, the key is the name."""
        named = (self._graph.name_of(variable), ())
        return self._restored.get(int(self._graph.origin[variable]), named)

    @cached_property
    def _restored(self) -> dict[int, tuple[str, tuple[slice, ...]]]:
        """Follow the file's own restore ops, which alone know TF2's keys and a slice's bounds."""
        graph, entries = self._original, {}
        listed: dict[int, list[list[str]]] = {}
        for assign in np.flatnonzero(graph.op.where(_ASSIGN_OPS.__contains__)).tolist():
            if len(inputs := graph.inputs(assign)) != 2:
                continue
            for restore, port in self._origins(inputs[1]):
                if graph.op[restore] not in _RESTORE_OPS:
                    continue
                if restore not in listed:
                    listed[restore] = [
                        self._strings(tensor) for tensor in graph.inputs(restore)[1:]
                    ]
                keys, specs = [*listed[restore], [], []][:2]
                for variable, _ in self._origins(inputs[0]) if port < len(keys) else ():
                    entries[variable] = (
                        keys[port],
                        _slices(specs[port] if port < len(specs) else ""),
                    )
        return entries

    def _origins(self, tensor: Tensor) -> Iterator[Tensor]:
        """Yield what a tensor is, seen through identities and function arguments."""
        graph, pending, seen = self._original, [tensor], {tensor}
        while pending:
            node, port = pending.pop()
            if graph.node_has(node, Trait.IDENTITY):
                earlier = graph.inputs(node)[:1]
            elif graph.kind[node] == Kind.ARGUMENT:
                function = graph.scope[node]
                position = node - function - 1  # Arguments follow their function's row.
                callers = graph.calls.dst[graph.calls.src == function].tolist()
                earlier = [
                    t for call in callers for t in graph.inputs(call)[position : position + 1]
                ]
            else:
                yield Tensor(node, port)
                continue
            pending += set(earlier) - seen
            seen.update(earlier)

    def _strings(self, tensor: Tensor) -> list[str]:
        value = decode_tensor(self._payload.stored_node(tensor.node).attr["value"].tensor)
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
