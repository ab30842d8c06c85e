"""The types that a saved file states. The loaded file's may be stale, so they are written anew."""

from functools import cached_property

from onnx import TypeProto

from graphlab.backends.onnx.inferrer import without_item_shapes
from graphlab.backends.onnx.values import DTYPE_CODES, decode_type, encode_type
from graphlab.core.columns import Mask
from graphlab.core.editing.retyping import stale_nodes
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.meaning import symbols
from graphlab.core.model import Model
from graphlab.core.types import Size, TensorType


class Annotations:
    def __init__(self, model: Model) -> None:
        self.model = model

    def inner(self, tensor: Tensor, stored: TypeProto) -> TypeProto:
        """Return a type that says only what is proved."""
        proved = self.model.types.proved_here
        stated, known = decode_type(stored), proved(tensor).for_people()
        if not stored.HasField("tensor_type"):
            return encode_type(without_item_shapes(stated))
        # A runtime that learns more may see that a branch cannot run, and refuse the whole model.
        if proved.failing_branches or self.model.graph.scope[tensor.node] != MAIN:
            known = known.either(decode_type(stored, symbols=True))
        return _with_type(stored, known)

    def boundary(self, tensor: Tensor, stored: TypeProto | None) -> TypeProto | None:
        """Return the type of an input or output of the model.

        Callers rely on it. So where nothing is proved, what the file states stays unless stale.
        """
        known = self.model.types.proved_here(tensor).for_people()
        if stored is None or not stored.WhichOneof("value"):
            return encode_type(known) if known.dtype else stored
        if not stored.HasField("tensor_type"):
            return stored
        stated = decode_type(stored, symbols=True)
        if known.fixed_shape is None and stated.shape and self._stale[tensor.node]:
            stated = stated.with_shape(
                tuple(n if isinstance(n, str) else None for n in stated.shape)
            )
        if known.shape is None:
            known = known.with_shape(stated.shape)
        elif stated.shape is not None and known.rank == stated.rank:
            known = known.with_shape(tuple(map(self._size, known.shape, stated.shape)))
        return _with_type(stored, known)

    def _size(self, proved: Size, stated: Size) -> Size:
        """A name of the file's own stays, unless it claims something about an input's size."""
        if not (isinstance(proved, str) and isinstance(stated, str)):
            return stated if proved is None else proved
        claim = symbols.formula(stated)
        is_own = symbols.symbols_in(claim).isdisjoint(self._input_names)
        return stated if is_own or claim == proved else proved

    @cached_property
    def _input_names(self) -> set[str]:
        types = map(self.model.types.proved_here, self.model.fed_tensors)
        return symbols.symbols_in(*(size for known in types for size in known.shape or ()))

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
