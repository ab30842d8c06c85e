"""The types and values of tensors."""

from dataclasses import dataclass
from typing import Any

import numpy.typing as npt

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class TensorType:
    """A dtype by its numpy name (or "string", "resource"...) and a shape. None is unknown."""

    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.dtype or 'unknown'}[...]"
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.dtype or 'unknown'}[{sizes}]"
