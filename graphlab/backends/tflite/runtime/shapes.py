"""In the child process: the shapes that LiteRT works out when it prepares a model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np


def prepare(path: Path, inputs: Mapping[int, Sequence[int]]) -> dict[int, tuple[int, ...]]:
    """Return shapes by tensor index, for the tensors whose size does not depend on the data."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_path=str(path),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    for index, shape in inputs.items():
        interpreter.resize_tensor_input(index, np.array(shape, np.int32))
    interpreter.allocate_tensors()
    shapes = {}
    for detail in interpreter.get_tensor_details():
        with suppress(ValueError):  # The others get no memory until they are computed.
            if isinstance(view := interpreter.tensor(detail["index"])(), np.ndarray):
                shapes[detail["index"]] = view.shape
    return shapes
