"""The objects that the commands' options stand for."""

import math
import warnings
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

import graphlab as gl
from graphlab.backends.loading import start_runtime
from graphlab.cli.printing import say, with_worded_details
from graphlab.core.types import Array
from graphlab.costing.costs import fitting, sizes_for
from graphlab.pipeline.runner import resolve
from graphlab.pipeline.text import parse_value
from graphlab.support.errors import FormatError, LimitError
from graphlab.support.limits import MAX_TENSOR_BYTES
from graphlab.workloads.shapes import Shapes, input_types

_REMEDY = "Write it with numpy.savez(path, name=array, ...)."
_DAMAGE = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class _Options:
    @classmethod
    def take(cls, options: dict[str, Any]) -> Self:
        """Build one from its own entries among a command's options."""
        return cls(**{f.name: options[f.name] for f in fields(cls) if f.name in options})


@dataclass(frozen=True)
class Loader(_Options):
    """How to open a model."""

    fetch: Sequence[str]
    feed: Sequence[str]
    tags: str | None
    signature: str | None
    saver: str | None
    keep_gradients: bool = False

    def load(self, path: Path, *, to_run: bool = False) -> gl.Model:
        if to_run:
            start_runtime(path)
        return gl.load(
            path,
            fetch=self.fetch or None,
            feed=self.feed or None,
            tags=self.tags,
            signature=self.signature,
            saver=self.saver,
            non_differentiable_rewrites=not self.keep_gradients,
        )


@dataclass(frozen=True)
class Verifier(_Options):
    """How to verify. None leaves an option at its default."""

    inputs: Sequence[Path]
    batch_size: int | None
    seed: int | None
    tolerance: float | None
    timeout: float | None
    runtime_optimizer: bool
    allow_side_effects: bool
    device: str | None
    shapes: Shapes | None

    def verify(self, first: gl.Trace | gl.Model, after: gl.Model | None = None) -> pd.DataFrame:
        """Return the verdicts, with their remedies spelled as flags."""
        options = {name: value for name, value in vars(self).items() if value is not None}
        calls = list(map(read_inputs, self.inputs))
        options["inputs"] = calls[0] if len(calls) == 1 else calls or None
        verdicts = with_worded_details(gl.verify(first, after, **options))
        if self.inputs:  # A report's command can then name them.
            files = [str(path.absolute()) for path in self.inputs]
            verdicts.attrs["options"] = verdicts.attrs.get("options", {}) | {"inputs": files}
        return verdicts


@dataclass(frozen=True)
class Timer(_Options):
    """How to time. None leaves an option at its default."""

    inputs: Sequence[Path]
    shapes: Shapes | None
    batch_size: int | None
    benchmark: bool
    threads: int | None
    device: str | None
    timeout: float | None
    allow_side_effects: bool

    @property
    def is_asked(self) -> bool:
        return self.benchmark or self.threads is not None

    def race(self, subject: gl.Trace | Mapping[str, gl.Model], first: gl.Model) -> pd.DataFrame:
        table = gl.benchmark(subject, **self._keywords(first))
        return with_worded_details(table)

    def evidence(self, trace: gl.Trace) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
        """Return the trace's benchmark, and the profile of its result on inputs of those sizes."""
        if not self.is_asked:
            return None, None
        table, model = self.race(trace, trace[0].model), trace.model
        if pd.isna(table["seconds"].iloc[-1]):
            return table, None
        options = self._keywords(trace[0].model)
        options["shapes"] = fitting(model, table.attrs["inputs"])
        fixed = set(trace[0].model.roots["name"]) - set(model.roots["name"])
        if "inputs" in options:
            options["inputs"] = {n: v for n, v in options["inputs"].items() if n not in fixed}
        try:
            with warnings.catch_warnings(action="ignore"):  # The report has them as notes.
                return table, gl.profile(model, **options)
        except gl.UsageError as error:
            say(error, to_errors=True)
            return table, None

    def _keywords(self, model: gl.Model) -> dict[str, Any]:
        options = {
            "inputs": read_inputs(self.inputs[0]) if self.inputs else None,
            "shapes": sizes_for(model, self.shapes, self.batch_size),
            "threads": self.threads,
            "device": self.device,
            "timeout": self.timeout,
            "allow_side_effects": self.allow_side_effects,
        }
        return {name: value for name, value in options.items() if value is not None}


class Request:
    """A model and what to do with it, as the command line gave them."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def run(self) -> list[gl.Trace]:
        """Return one trace for each --passes. A misspelt pass fails before the model is read."""
        values = dict(map(_assignment, self._options["constants"]))
        first = [gl.passes.SetConstants(values)] if values else []
        pipelines = [resolve([*first, text]) for text in self._options["passes"]]
        # Cleaning up runs nothing, but most other pipelines fold constants or infer shapes.
        may_run = any(entries != resolve("cleanup") for entries in pipelines)
        to_run = may_run or self._verifies or bool(self._options.get("benchmark"))
        model = Loader.take(self._options).load(self._options["model"], to_run=to_run)
        check_shapes(model, self._options.get("shapes"))
        return [gl.run(model, pipeline) for pipeline in pipelines]

    def check(self, trace: gl.Trace) -> pd.DataFrame | None:
        return Verifier.take(self._options).verify(trace) if self._verifies else None

    @property
    def _verifies(self) -> bool:
        """An option that only verification reads asks for it, as --verify does."""
        verifier = Verifier.take(self._options)
        numbers = (verifier.seed, verifier.tolerance, verifier.timeout)
        is_asked = self._options["verify"] or verifier.inputs or verifier.runtime_optimizer
        return bool(is_asked) or set(numbers) != {None}


def check_shapes(model: gl.Model, given: Shapes | None) -> None:
    """A wrong --shape should fail before anything slow has run."""
    input_types(model, given)


def _assignment(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise gl.UsageError(f"--set takes NAME=VALUE, such as training=false, not {text!r}.")
    return name, parse_value(value)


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
