"""Finding, loading and saving models, in every format."""

import os
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError

from graphlab.backends.content import Content
from graphlab.backends.format import Format, Reading, Selection
from graphlab.backends.registry import FORMATS, format_of
from graphlab.backends.running import child
from graphlab.core.model import Model
from graphlab.core.source import choose_roots
from graphlab.support.errors import FormatError, LimitError, UsageError, did_you_mean
from graphlab.support.files import user_path, without_gz
from graphlab.support.notes import join_notes
from graphlab.support.progress import showing

_ENDINGS_OF_OTHER_FILES = re.compile(
    r"\.(csv|tsv|parquet|xlsx?|html?|md|pdf|png|jpe?g|svg|ipynb|py|ya?ml|np[yz]|pkl|zip|tar|tgz"
    r"|h5|hdf5|keras|pth?|safetensors|ort|index|json)"
)


@showing("load")
def load(
    source: Any,
    *,
    fetch: Sequence[str] | str | None = None,
    feed: Sequence[str] | str | None = None,
    tags: Sequence[str] | str | None = None,
    signature: str | None = None,
    saver: str | None = None,
    non_differentiable_rewrites: bool = True,
) -> Model:
    """Open a model. Its format is found by content, and nothing in it is executed.

    Args:
        source: A path, bytes, a binary file, a protobuf message, a `tf.Graph`, a Keras model, a
            `tf.Module`, a concrete function, a `tf.function` with an input signature, a
            `tf.data.Dataset`, the result of `torch.export.export` or `torch.onnx.export`, an
            onnx-ir model, or a `(nodes, edges)` pair of DataFrames. TensorFlow traces a live
            model, which runs its Python code.
        fetch: The outputs that you need. They replace the file's own.
        feed: Tensors that you will feed. `remove_unused_ops` crops the graph at them.
        tags: Which MetaGraph of a SavedModel to open. The default is the first.
        signature: The one signature whose inputs and outputs are roots. The default is all.
        saver: The name scope of the Saver that restores the variables, such as "save_1" for
            moving averages. The default is the one that wrote the file.
        non_differentiable_rewrites: False keeps what gradients taken later depend on.
    """
    wanted = None if tags is None else frozenset(tags.split(",") if isinstance(tags, str) else tags)
    if not isinstance(saver, str | None):
        raise UsageError(f'saver= takes a name scope, such as "save_1", not {saver!r}.')
    try:
        content, reading = _open(source, Selection(wanted, signature, saver))
    except OSError as error:
        subject = error.filename or _subject(source)
        raise FormatError(f"Cannot read {subject}: {error.strerror or error}.") from error
    except MemoryError:
        raise LimitError(
            f"Cannot read {_subject(source)}: it needs more memory than this process may use."
        ) from None
    model = Model(
        reading.graph,
        reading.source,
        choose_roots(reading.graph, reading.source, reading.roots, fetch, feed),
        name=reading.name or (content.path.name if content.path else "model"),
        path=content.path,
        digest=content.digest,
        warnings=(*content.warnings, *reading.warnings),
        non_differentiable_rewrites=non_differentiable_rewrites,
    )
    amiss = reading.source.root_warnings(model)
    return replace(model, warnings=(*model.warnings, *amiss)) if amiss else model


def start_runtime(path: Path) -> None:
    """Let the runtime of the format that a file seems to have start while the file loads."""
    with suppress(OSError):  # Loading gives the reason.
        for each in _likely_formats(path)[:1]:
            child.start(each.runtime.library)


def save(model: Model, path: str | os.PathLike[str]) -> Path:
    """Write a model atomically, and return the path.

    For TensorFlow, `.pb` and `.pbtxt` are GraphDefs, `.meta` is a MetaGraph, and a name without
    an ending is a SavedModel folder. Any other ending keeps the source's container. If the file
    cannot run as it is, a warning says what it still needs.
    """
    target, needs = write(model, path)
    if needs:
        warnings.warn(needs, stacklevel=2)
    return target


@showing("save")
def write(model: Model, path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Save a model. Return the path, and what the file still needs in order to run."""
    if not isinstance(model, Model):
        raise UsageError(f"save takes a model, such as trace.model, not a {type(model).__name__}.")
    target = user_path(path)
    _check_ending(model, target)
    model.source.save(model, target)
    needs = model.source.unmet_needs(model, target)
    return target, join_notes(f"{target} does not run as it is.", *needs) if needs else None


def _check_ending(model: Model, target: Path) -> None:
    if target.is_dir():
        return
    name = without_gz(target)
    ending = name.suffix.lower()
    remedy = f"Use a name such as {name.stem}{model.source.suffix}."
    if any(ending in each.suffixes for each in FORMATS.values() if each.name != model.format):
        raise FormatError(
            f"Cannot write {target}: the model is {model.format}, and graphlab does not convert "
            f"between formats. {remedy}"
        )
    if _ENDINGS_OF_OTHER_FILES.fullmatch(ending) and ending not in format_of(model).also_saves:
        raise FormatError(
            f"Cannot write {target}: {ending} is the ending of another kind of file. {remedy}"
        )


def _subject(source: Any) -> object:
    return source if isinstance(source, str | os.PathLike) else "the model"


def _open(source: Any, selection: Selection) -> tuple[Content, Reading]:
    formats = FORMATS.values()
    for each in formats:
        if opened := each.read_live(source, selection):
            return opened
    content = _content(source)
    for each in [each for each in formats if each.recognises(content)] or formats:
        if reading := each.read(content, selection):
            return content, reading
    raise FormatError(f"{content.label} {content.known_mistake() or _diagnose(content)}")


def _content(source: Any) -> Content:
    if isinstance(source, str | os.PathLike):
        return _content_at(user_path(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return Content.of_bytes(bytes(source), "The data")
    if hasattr(source, "SerializeToString"):
        return Content.of_bytes(bytes(source.SerializeToString()), f"The {type(source).__name__}")
    if not hasattr(source, "read"):
        remedy = "Pass a path, bytes, a file, a graph, a model, a function or a dataset."
        raise UsageError(f"A {type(source).__name__} has no graph to load. {remedy}")
    name = getattr(source, "name", None)
    path = Path(name) if isinstance(name, str) and Path(name).is_file() else None
    try:
        return Content.of_stream(source, str(path or "The file"), path)
    except ValueError as error:
        raise FormatError(f"Cannot read the file: {error}. Open it with 'rb'.") from error
    except (EOFError, zlib.error) as error:  # From a file that decompresses as it is read.
        raise FormatError(f"Cannot read the file: {error}. Fetch it again.") from error


def _content_at(path: Path) -> Content:
    for each in FORMATS.values():
        if content := each.open_path(path):
            return content
    if path.exists():
        return Content.of_file(path)
    siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    raise FormatError(f"There is no file or folder {path}.{did_you_mean(path.name, siblings)}")


def _diagnose(content: Content) -> str:
    *titles, last = (each.title for each in FORMATS.values())
    formats = f"{', '.join(titles)} and {last} models"
    if content.is_text:
        return f"is text, but not a model in protobuf text format. graphlab opens {formats}."
    try:
        Empty.FromString(content.data)
    except DecodeError:
        if content.data[0] in b"\x08\x0a\x12":  # The first field of each protobuf container.
            return "starts like a model, but is cut short or damaged. Copy or export it again."
        return f"is not a model in a known format. graphlab opens {formats}."
    return (
        "is a protobuf message, but holds no graph that can be read: it is of another type, or "
        f"damaged. graphlab opens {formats}."
    )


# Finding the models in folders.


def find_models(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder that is no model itself by what in it is named like a model.

    What cannot be read is listed too, so that opening it gives the reason.
    """
    found = []
    for path in paths:
        inside = list(_search(user_path(path))) if _is_folder(user_path(path)) else [path]
        if not inside:
            raise UsageError(f"{path} has nothing that is named like a model. Name the files.")
        found += inside
    if not found:
        raise UsageError("No path was given. Name models, or folders that hold them.")
    return list(dict.fromkeys(found))


def _search(folder: Path) -> Iterator[Path]:
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError:
        yield folder
        return
    if _is_model(folder):
        yield folder
        return
    for entry in entries:
        if not _is_folder(entry):
            if _is_model(entry):
                yield entry
        elif entry.resolve() not in {above.resolve() for above in entry.absolute().parents}:
            yield from _search(entry)  # Links are followed, but not in a circle.


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 - Path.is_dir raises where it may not look.


def _is_model(path: Path) -> bool:
    try:
        return bool(_likely_formats(path))
    except OSError:
        return True


def _likely_formats(path: Path) -> list[Format]:
    name = "" if _is_folder(path) else path.name.lower().removesuffix(".gz")
    named = [each for each in FORMATS.values() if name.endswith(tuple(each.suffixes))]
    return named or [each for each in FORMATS.values() if each.looks_like_model(path)]
