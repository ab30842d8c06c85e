"""The types that a saved file states. The loaded file's may be stale, so they are written anew."""

from collections import Counter
from functools import cached_property
from itertools import repeat

from onnx import TypeProto

from graphlab.backends.onnx.inferrer import without_item_shapes
from graphlab.backends.onnx.values import DTYPE_CODES, decode_type, encode_type
from graphlab.core.columns import Mask
from graphlab.core.editing.retyping import stale_nodes
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.meaning import symbols
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, Size, TensorType


class Annotations:
    def __init__(self, model: Model) -> None:
        self.model = model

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
        return _with_type(stored, known)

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
        """Add no name that several inputs use. A runtime would share buffers on its word."""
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
        types = (self.model.types.proved_here(fed).for_people() for fed in self.model.fed_tensors)
        return Counter(
            size for known in types for size in known.shape or () if isinstance(size, str)
        )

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
