"""The types that a saved file states. The loaded file's may be stale, so they are written anew."""

from collections import Counter
from functools import cached_property
from itertools import repeat

from onnx import TypeProto

from graphlab.backends.onnx.inferrer import without_item_shapes
from graphlab.backends.onnx.naming import FreshNames
from graphlab.backends.onnx.payload import OnnxPayload
from graphlab.backends.onnx.values import DTYPE_CODES, decode_type, encode_type
from graphlab.core.columns import Mask
from graphlab.core.editing.retyping import stale_nodes
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.meaning import symbols
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, Size, TensorType


class Annotations:
    def __init__(self, model: Model, payload: OnnxPayload) -> None:
        self.model, self._payload = model, payload
        self._own_names: dict[Size, str] = {}

    def inner(self, tensor: Tensor, stored: TypeProto) -> TypeProto:
        """Return a type that says only what is proved."""
        stated = decode_type(stored, symbols=True)
        if not stored.HasField("tensor_type"):
            return encode_type(without_item_shapes(stated))
        graph = self.model.graph
        if graph.kind[tensor.node] in (Kind.ARGUMENT, Kind.RESULT) and self._is_only_pruned:
            return stored
        if graph.kind[tensor.node] == Kind.RESULT:
            if not self._stale[tensor.node]:  # A loop that makes no turn takes its shape from it.
                return stored
            tensor = next(iter(graph.inputs(tensor.node)), tensor)
            return _with_type(stored, self._proved(tensor, stated).either(stated))
        known = self._proved(tensor, stated)
        # A runtime that learns more may see that a branch cannot run, and refuse the whole model.
        if self.model.types.proved_here.failing_branches or graph.scope[tensor.node] != MAIN:
            known = known.either(stated)
        elif tensor in self.needed:
            return self.needed[tensor]
        if self._repeats_a_name and known.shape:
            pairs = zip(known.shape, self.model.types.proved_here(tensor).shape or (), strict=True)
            sizes = (self._name(size) if isinstance(own, str) else own for own, size in pairs)
            known = known.with_shape(tuple(sizes))
        return _with_type(stored, known)

    @cached_property
    def needed(self) -> dict[Tensor, TypeProto]:
        """The types that tell apart the axes to which the model's inputs give one name.

        ONNX Runtime hands those names on, and lets tensors of one shape share a buffer. If two such
        axes then differ, the run fails. So whatever reads an input or an output states other names.
        """
        model, graph = self.model, self.model.graph
        if not self._repeats_a_name or model.types.proved_here.failing_branches:
            return {}
        ends = model.fed | model.preserved
        ends |= graph.producers(model.preserved[graph.edges.dst] & ~graph.ops[graph.edges.dst])
        readers = graph.consumers(ends[graph.edges.src]) & graph.ops & (graph.scope == MAIN)
        return {
            tensor: encode_type(known.with_shape(tuple(map(self._name, known.shape))))
            for tensor, known in model.types.proved_here.items()
            if readers[tensor.node] and known.dtype and known.shape and not known.fixed_shape
        }

    def _name(self, size: Size) -> Size:
        """Return what to state for a proved size. Only equal sizes get one name."""
        (plain,) = TensorType(shape=(size,)).for_people().shape or ()
        if plain == size:
            return size
        if size not in self._own_names:
            stem = plain if plain and str(plain).isidentifier() else "size"
            self._own_names[size] = self._fresh.take(f"{stem}__{len(self._own_names) + 1}")
        return self._own_names[size]

    def boundary(self, tensor: Tensor, stored: TypeProto | None) -> TypeProto | None:
        """Return the type of an input or output of the model.

        Callers rely on it. So where nothing is proved, what the file states stays unless stale.
        """
        if stored is None or not stored.WhichOneof("value"):
            known = self._proved(tensor, UNKNOWN)
            return encode_type(known) if known.dtype else stored
        if not stored.HasField("tensor_type"):
            return stored
        stated = decode_type(stored, symbols=True)
        has_open_batch = stated.shape and not isinstance(stated.shape[0], int)
        if has_open_batch and self._is_only_pruned:
            return stored
        known = self._proved(tensor, stated)
        if stated.shape is None or known.rank not in (None, stated.rank):
            return _with_type(stored, known)
        pairs = zip(known.shape or repeat(None), stated.shape, strict=False)
        shape = tuple(self._size(tensor, *pair) for pair in pairs)
        return _with_type(stored, known.with_shape(shape))

    def _proved(self, tensor: Tensor, stated: TensorType) -> TensorType:
        """Add no name that several inputs use, and keep the file's spelling of the others."""
        known = self.model.types.proved_here(tensor).for_people()
        if known.shape is None or known.fixed_shape is not None:
            return known
        claims = stated.shape if stated.shape and stated.rank == known.rank else repeat(None)
        sizes: list[Size] = []
        for size, claim in zip(known.shape, claims, strict=False):
            if isinstance(size, str) and symbols.formula(size) == symbols.formula(str(claim)):
                sizes.append(claim if isinstance(claim, str) else None)
            else:
                is_shared = any(self._uses[name] > 1 for name in symbols.symbols_in(size))
                sizes.append(None if is_shared else size)
        return known.with_shape(tuple(sizes))

    def _size(self, tensor: Tensor, proved: Size, stated: Size) -> Size:
        """A name of the file's own stays, unless it claims something else of an input's size."""
        if isinstance(proved, int) or stated is None:
            return proved
        if isinstance(stated, int):
            return stated if proved is None and not self._stale[tensor.node] else proved
        is_own = self._uses.keys().isdisjoint(symbols.symbols_in(symbols.formula(stated)))
        return stated if is_own or proved is None else proved

    @cached_property
    def _is_only_pruned(self) -> bool:
        """No pass has asked for types, and inference would take ten times as long as the saving."""
        return not (self.model.graph.changes or self.model.graph.has(Trait.RETYPED).any())

    @cached_property
    def _uses(self) -> Counter[str]:
        """By name: how many of the inputs' axes have it."""
        model = self.model
        stored = (self._payload.declared_type(model.graph, fed) for fed in model.fed_tensors)
        shapes = (decode_type(each, symbols=True).shape or () for each in stored if each)
        return Counter(size for shape in shapes for size in shape if isinstance(size, str))

    @cached_property
    def _repeats_a_name(self) -> bool:
        return any(count > 1 for count in self._uses.values())

    @cached_property
    def _fresh(self) -> FreshNames:
        return FreshNames(self._uses)

    @cached_property
    def _stale(self) -> Mask:
        return stale_nodes(self.model)


def _with_type(stored: TypeProto, known: TensorType) -> TypeProto:
    """Keep whatever else the file says, such as what an axis denotes."""
    result = TypeProto()
    result.CopyFrom(stored)
    tensor = result.tensor_type
    tensor.elem_type = DTYPE_CODES.get(str(known.dtype), tensor.elem_type)
    if known.shape is None or len(known.shape) != len(tensor.shape.dim):
        tensor.ClearField("shape")
    if known.shape is not None:
        tensor.shape.SetInParent()
    for axis, size in enumerate(known.shape or ()):
        dim = tensor.shape.dim[axis] if axis < len(tensor.shape.dim) else tensor.shape.dim.add()
        if size is not None:
            setattr(dim, "dim_value" if isinstance(size, int) else "dim_param", size)
        elif dim.dim_value >= 0:  # Some files write -1 for an open size.
            dim.ClearField("value")
    return result
