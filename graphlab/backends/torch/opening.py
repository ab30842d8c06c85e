"""Recognising and opening a program, from a file, from bytes or from an `ExportedProgram`."""

import io
import sys
from pathlib import Path
from typing import Any

from graphlab.backends.content import Content
from graphlab.backends.format import Reading, Selection
from graphlab.backends.torch.archive import (
    CONSTANTS,
    NEWEST_SCHEMA,
    WEIGHTS,
    ZIP_MAGIC,
    Archive,
    config_entry,
    program_entry,
)
from graphlab.backends.torch.reader import TorchPayload, read_program
from graphlab.backends.torch.source import TorchSource
from graphlab.core.graph import Tensor
from graphlab.support.errors import FormatError, UsageError, did_you_mean
from graphlab.support.files import Digest

_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


class _Archived(Content):
    """A file of which only the directory has been read."""

    def __init__(self, archive: Archive, path: Path | None) -> None:
        super().__init__(ZIP_MAGIC, archive.label, path, Digest(archive.sha256))
        self.archive = archive


def open_path(path: Path) -> Content | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        if file.read(len(ZIP_MAGIC)) != ZIP_MAGIC:
            return None
    archive = Archive(path, str(path))
    return _Archived(archive, path) if archive.is_torch else None


def recognises(content: Content) -> bool:
    return content.data.startswith(ZIP_MAGIC)


def read(content: Content, selection: Selection) -> Reading | None:
    if not recognises(content):
        return None
    if isinstance(content, _Archived):
        archive = content.archive
    elif not (archive := Archive(content.data, content.label)).is_torch:
        return None
    selection.refuse_saver(content)
    models = archive.models()
    model = selection.signature or ("model" if "model" in models else models[0])
    if selection.tags is not None or model not in models:
        raise UsageError(
            f"{content.label} has no tags, and these signatures: {', '.join(models)}."
            f"{did_you_mean(model, models) if model not in models else ''}"
        )
    try:
        source = TorchSource(_payload(archive, model, models), models)
        _check_types(source)
    except _MALFORMED as error:
        cause = f"its program is malformed ({type(error).__name__}: {error!s:.100})"
        raise archive.damaged(cause) from error
    return Reading(source.original, source, source.roots)


def _payload(archive: Archive, model: str, models: list[str]) -> TorchPayload:
    program = archive.json(program_entry(model))
    if (version := program["schema_version"]["major"]) > NEWEST_SCHEMA:
        raise archive.too_new(f"schema ({version})")
    if version != NEWEST_SCHEMA:
        raise FormatError(f"The schema of {archive.label} is too old. Export the model again.")
    weights = archive.weights(model)
    own = {program_entry(model), *(config_entry(model, each) for each in (WEIGHTS, CONSTANTS))}
    own |= {weight.entry for weight in weights.values()}
    own -= {w.entry for other in models if other != model for w in archive.weights(other).values()}
    others = {name: archive for name in archive.entries if name not in own}
    return TorchPayload(
        model, program, weights, others, *read_program(archive.label, program, weights)
    )


def _check_types(source: TorchSource) -> None:
    """Read what is otherwise read on demand, so that damage shows now."""
    for row, record in enumerate(source.payload.records):
        for port in range(len(record.values)):
            source.output_type(source.original, Tensor(row, port))


def read_live(given: Any, selection: Selection) -> tuple[Content, Reading] | None:
    """An object of PyTorch's can only exist once that is imported."""
    if (torch := sys.modules.get("torch")) is None:
        return None
    if isinstance(given, torch.nn.Module):
        raise UsageError(
            f"A {type(given).__name__} has no graph until it is exported. Use "
            "gl.load(torch.export.export(module.eval(), (example_input,)))."
        )
    if not isinstance(given, torch.export.ExportedProgram):
        return None
    try:
        torch.export.save(given, data := io.BytesIO())
    except Exception as error:  # Its errors share no other base.
        cause = str(error).strip().splitlines()[-1:]
        raise FormatError(
            f"PyTorch cannot save the ExportedProgram: {''.join(cause):.300}"
        ) from error
    content = _Archived(Archive(data.getvalue(), "The ExportedProgram"), None)
    reading = read(content, selection)
    assert reading is not None
    return content, reading
