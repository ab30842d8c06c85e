"""Reading the values that `--inputs` names."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from graphlab.core.types import Array
from graphlab.support.errors import FormatError, LimitError
from graphlab.support.limits import MAX_TENSOR_BYTES

_REMEDY = "Write it with numpy.savez(path, name=array, ...)."
_DAMAGE = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def read_inputs(path: Path) -> dict[str, Array]:
    """Return the arrays of an .npz file by name. Pickled objects are refused, not run."""
    try:
        archive = zipfile.ZipFile(path)
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror or error}.") from error
    except _DAMAGE as error:
        raise FormatError(f"{path} is not an .npz file. {_REMEDY}") from error
    with archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if not members:
            raise FormatError(f"{path} holds no arrays. {_REMEDY}")
        return {name: _read_array(path, archive, name, member) for name, member in members.items()}


def _read_array(path: Path, archive: zipfile.ZipFile, name: str, member: zipfile.ZipInfo) -> Array:
    try:
        with archive.open(member) as file:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            if is_first_version:
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
            if dtype.hasobject:
                raise ValueError("it holds Python objects; save text with dtype=str")
            if math.prod(shape) * dtype.itemsize > MAX_TENSOR_BYTES:
                raise LimitError(
                    f"The input {name!r} in {path} is past the limit of "
                    f"{MAX_TENSOR_BYTES >> 30} GiB."
                )
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)
    except _DAMAGE as error:
        raise FormatError(f"Cannot read the input {name!r} in {path}: {error}.") from error
