"""The bytes that a user gave, whatever their container, and advice for those that are no model."""

import gzip
import io
import re
import zlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from graphlab.support.errors import FormatError, LimitError
from graphlab.support.files import Digest
from graphlab.support.limits import (
    ANY_EXPANSION_BYTES,
    MAX_DECOMPRESSED_BYTES,
    MAX_EXPANSION,
    MAX_FILE_BYTES,
    MAX_PROTOBUF_BYTES,
    MAX_TEXT_BYTES,
)

_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1f]*+")
_SNIFFED_BYTES = 1 << 16
_PIECE_BYTES = 1 << 22
_HELD_FOR_HASHING_BYTES = 256 << 20
_WORTH_A_THREAD_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b\x08"
_NOT_ONE_MESSAGE = re.compile(rb"....TFL3|PK\x03\x04|.{12,64}brain\.Event:", re.DOTALL)
TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # Ends a checkpoint's index, and its V1 files.
_EXPORT_KERAS = (
    'Load it in Keras and give it to gl.load, or open what model.export("folder") writes.'
)
_OPEN_META = "Open the .meta file beside it, or the SavedModel folder above it."
_OPEN_ORIGINAL = "Open the model that it was converted from."
_EXPORT_ONNX = "Export the model with torch.export or to ONNX, and open that."
_OTHER_FORMATS = {  # By how the content starts.
    rb"....ORTM": "is in ONNX Runtime's ORT format. Open the .onnx file that it was made from.",
    rb"....ET\d\d": f"is an ExecuTorch program. {_EXPORT_ONNX}",
    rb"\x80[\x02-\x05][\x8a\x95c}]": f"is a Python pickle, as from torch.save. {_EXPORT_ONNX}",
    rb"GGUF": f"is a GGUF file, which holds weights but no graph. {_EXPORT_ONNX}",
    rb'....\0{4}\{"': f"is a safetensors file, which holds weights but no graph. {_EXPORT_ONNX}",
    rb"\x93NUMPY": "is a numpy array, which has no graph. Open the model itself.",
    rb"ftrt|ptrt": f"is a TensorRT engine. {_OPEN_ORIGINAL}",
    rb"ML\xefR": f"is MLIR bytecode. {_OPEN_ORIGINAL}",
    rb"(<\?xml[^>]*>)?\s*<net\s": f"is an OpenVINO model. {_OPEN_ORIGINAL}",
    rb'\s*\{.*"modelTopology"': f"is a TensorFlow.js model. {_OPEN_ORIGINAL}",
    rb"LITERTLM": "is a LiteRT-LM bundle. Open one of the .tflite files that it was built from.",
    rb"\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd": "is compressed, but not with gzip. Decompress it.",
}


@dataclass(eq=False)
class Content:
    """A file's bytes, decompressed."""

    data: bytes = field(repr=False)
    label: str  # Names the input in messages.
    path: Path | None
    _digest: Digest | None = None  # Of the bytes as they were given.
    _hashing: Future[str] | None = None
    warnings: Sequence[str] = ()  # As when the file was one of several candidates.

    @classmethod
    def of_file(cls, path: Path) -> "Content":
        if not path.is_file():
            raise FormatError(f"{path} is a device or a pipe. Save the model to a file first.")
        with path.open("rb") as file:
            _check_size(file.read(_SNIFFED_BYTES), path.stat().st_size, str(path), path)
        return cls.of_bytes(path.read_bytes(), str(path), path)

    @classmethod
    def of_stream(cls, stream: IO[Any], label: str, path: Path | None) -> "Content":
        """Read in pieces, because a stream does not tell its size and may have no end."""
        data, head = io.BytesIO(), b""
        while piece := stream.read(_PIECE_BYTES):
            data.write(piece := piece.encode() if isinstance(piece, str) else piece)
            head += piece[: _SNIFFED_BYTES - len(head)]
            _check_size(head, data.tell(), label, path)
        return cls.of_bytes(data.getvalue(), label, path)

    @classmethod
    def of_bytes(cls, data: bytes, label: str, path: Path | None = None) -> "Content":
        _check_size(data[:_SNIFFED_BYTES], len(data), label, path)
        content = cls(data, label, path, Digest(data))
        if data.startswith(_GZIP_MAGIC):
            content.start_hashing()
            content.data = _gunzip(data, label, path)
        return content

    def start_hashing(self) -> None:
        """Hash bytes that the model will not keep, on another core beside the parser."""
        if self._digest is None or self._hashing is not None:
            return
        if len(self.data) < _WORTH_A_THREAD_BYTES:
            self._digest.hex()
            return
        pool = ThreadPoolExecutor(1)
        self._hashing = pool.submit(self._digest.hex)
        pool.shutdown(wait=False)

    @property
    def digest(self) -> Digest | None:
        """Unless hashing was started, it shares the bytes with the model until it is asked."""
        if self._hashing is not None:
            self._hashing.result()
        return self._digest

    def release(self) -> None:
        """Let go of the bytes once they are parsed, so a large model is in memory once less."""
        if self._hashing is not None and len(self.data) > _HELD_FOR_HASHING_BYTES:
            self._hashing.result()  # Until then, its thread holds them too.
        self.data = b""

    @property
    def is_text(self) -> bool:
        return bool(_TEXT.fullmatch(self.data, 0, _SNIFFED_BYTES))

    def text(self) -> str:
        try:
            return self.data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise FormatError(
                f"{self.label} is not UTF-8 text (byte {error.start:,}). Save it as UTF-8."
            ) from error

    def known_mistake(self) -> str | None:
        """Describe content that is often taken for a model, with the remedy."""
        data, name = self.data, self.path.name if self.path else ""
        if not data[:_SNIFFED_BYTES].strip():
            return "is empty. Export or download the model again."
        if data.startswith(b"version https://git-lfs"):
            return "is a Git LFS pointer, not the model. Run `git lfs pull` to fetch the real file."
        if data.startswith(b"\x89HDF"):
            return f"is a Keras HDF5 (.h5) file, which holds layers, not a graph. {_EXPORT_KERAS}"
        if data.startswith(b"PK\x03\x04"):
            if re.search(rb"(?<!_)config\.json", data[:_SNIFFED_BYTES]):  # Not a .pt2 file's.
                return f"is a .keras archive, which holds layers, not a graph. {_EXPORT_KERAS}"
            return "is a zip archive. Unpack it, and open the model inside."
        if data[257:262] == b"ustar":
            return "is a tar archive. Unpack it, and open the model inside."
        if data.endswith(TABLE_MAGIC):
            return f"is a checkpoint's index, which lists variables but has no graph. {_OPEN_META}"
        if re.search(r"\.data-\d+-of-\d+$", name):
            return f"is a checkpoint's data, which holds values but no graph. {_OPEN_META}"
        if data.startswith(b"model_checkpoint_path"):
            return "is a list of checkpoints. Open the .meta file of one of them."
        if data.startswith((b"\xff\xfe", b"\xfe\xff")):
            return "is UTF-16 text. Save it as UTF-8."
        if re.match(rb"\s*<(!doctype|html)", data[:100], re.IGNORECASE):
            return "is a web page, not the model. Download the raw file."
        for start, advice in _OTHER_FORMATS.items():
            if re.match(start, data[:_SNIFFED_BYTES], re.DOTALL):
                return advice
        if name.lower().endswith(".mlmodel"):
            return f"is a Core ML model. {_OPEN_ORIGINAL}"
        return None


def _check_size(head: bytes, size: int, label: str, path: Path | None) -> None:
    """Refuse content by its first bytes and its size, before the rest is in memory."""
    start = Content(head, label, path)
    if start.is_text:
        limit, excess = MAX_TEXT_BYTES, "text. Save it in the binary format."
    elif _NOT_ONE_MESSAGE.match(head):
        limit, excess = MAX_FILE_BYTES, "a file. Export a smaller part of the model."
    else:
        limit, excess = (
            MAX_PROTOBUF_BYTES,
            "a protobuf message. Export the model with its weights apart.",
        )
    if size > limit:
        cause = start.known_mistake() or f"is past the {_spelled(limit)} limit of {excess}"
        raise LimitError(f"{label} {cause}")


def _gunzip(data: bytes, label: str, path: Path | None) -> bytes:
    limit = min(max(MAX_EXPANSION * len(data), ANY_EXPANSION_BYTES), MAX_DECOMPRESSED_BYTES)
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            # Measuring first costs a second pass, but refuses a bomb without storing it.
            head, size = file.read(_SNIFFED_BYTES), file.seek(limit + 1)
            if size > limit:
                raise LimitError(
                    f"{label} decompresses to more than {_spelled(limit)}, the limit for a "
                    "gzip file of its size. If it really is a model, decompress it first."
                )
            _check_size(head, size, label, path)
            file.seek(0)
            return file.read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise FormatError(f"{label} is a damaged gzip file ({error}). Fetch it again.") from error


def _spelled(size: int) -> str:
    return f"{size / 2**30:.3g} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
