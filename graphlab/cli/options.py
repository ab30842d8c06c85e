"""The options that several commands share, and the objects that they stand for."""

import math
import re
import sys
import warnings
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self, TypeVar

import click
import numpy as np
import pandas as pd

import graphlab as gl
from graphlab.cli.printing import say, with_worded_details
from graphlab.core.types import Array
from graphlab.costing.costs import fitting, sizes_for
from graphlab.pipeline.plugins import load_plugin
from graphlab.pipeline.runner import resolve
from graphlab.pipeline.text import parse_value
from graphlab.support.errors import FormatError, LimitError
from graphlab.support.files import user_path
from graphlab.support.limits import MAX_TENSOR_BYTES
from graphlab.workloads.shapes import Shapes, input_types

Command = TypeVar("Command", bound=Callable[..., Any])
_REMEDY = "Write it with numpy.savez(path, name=array, ...)."
_DAMAGE = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class _Path(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return user_path(value)  # A shell leaves the tilde of --output=~/x as it is.


PATH = _Path()
COUNT = click.IntRange(min=1)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def _load_plugins(context: click.Context, option: click.Parameter, paths: Sequence[Path]) -> None:
    for path in paths:
        load_plugin(path)


plugins = click.option(
    "--plugin",
    multiple=True,
    type=PATH,
    metavar="FILE.py",
    expose_value=False,
    callback=_load_plugins,
    help="Run this Python file first, for its passes and rules. Repeatable.",
)


def _shapes(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> Shapes | None:
    shapes = {}
    for text in texts:
        name, _, listed = text.rpartition("=")
        sizes = [size.strip() for size in listed.split(",")] if listed else []
        if not (name and all(re.fullmatch(r"\?|[0-9]{1,10}", size) for size in sizes)):
            raise click.BadParameter(f"{text!r} is not a name and sizes, such as x=8,32 or past=8.")
        shapes[name] = tuple(None if size == "?" else int(size) for size in sizes)
    return shapes or None


shapes = click.option(
    "--shape",
    "shapes",
    multiple=True,
    callback=_shapes,
    metavar="NAME=SIZES",
    help="An input's shape, such as x=8,224,224,3, or a named size, such as past=2048. Repeatable.",
)
benchmark = click.option("--benchmark", is_flag=True, help="Run the models, and time them.")


def timing_options(command: Command) -> Command:
    threads = click.option("--threads", type=COUNT, metavar="N", help="Time with so many threads.")
    return _decorate(command, shapes, benchmark, threads)


def output(description: str, *, required: bool = True) -> Callable[[Command], Command]:
    return click.option("-o", "--output", type=PATH, required=required, help=description)


def root_options(command: Command) -> Command:
    return _decorate(
        command,
        click.option("--fetch", multiple=True, metavar="NAME", help="An output. Repeatable."),
        click.option("--feed", multiple=True, metavar="NAME", help="An input. Repeatable."),
        click.option("--tags", help="The MetaGraph of a SavedModel, such as serve,gpu."),
        click.option("--signature", help="The one signature whose tensors are roots."),
        click.option("--saver", metavar="SCOPE", help="The Saver that restores the variables."),
    )


def model_options(command: Command) -> Command:
    return _decorate(
        command,
        click.argument("model", type=PATH),
        root_options,
        click.option(
            "--keep-gradients", is_flag=True, help="Keep what gradients taken later depend on."
        ),
    )


def verify_options(command: Command) -> Command:
    return _decorate(
        command,
        click.option(
            "--inputs",
            multiple=True,
            type=PATH,
            metavar="FILE.npz",
            help="Verify with these values, by input name. Repeat it for several calls.",
        ),
        click.option(
            "--batch-size", type=COUNT, metavar="N", help="The size of unknown dimensions."
        ),
        click.option("--seed", type=int, metavar="N", help="For the inputs that are made up."),
        click.option(
            "--tolerance",
            type=float,
            metavar="RATIO",
            help="The error allowed in a float, relative to its size. The default is 0.0001.",
        ),
        click.option(
            "--timeout",
            type=float,
            metavar="SECONDS",
            help="How long one model may run. The default is 60.",
        ),
        click.option(
            "--runtime-optimizer",
            is_flag=True,
            help="Verify with the runtime's own optimizer on, as deployed.",
        ),
        click.option(
            "--allow-side-effects",
            is_flag=True,
            help="Let verification run ops that write files or call Python.",
        ),
        click.option("--device", metavar="NAME", help="Where PyTorch runs, such as cuda:0."),
    )


def job_options(command: Command) -> Command:
    return _decorate(
        command,
        model_options,
        click.option(
            "--passes",
            multiple=True,
            default=["cleanup"],
            metavar="PIPELINE",
            help="A preset, or passes separated by commas. The default is cleanup.",
        ),
        plugins,
        click.option(
            "--set",
            "constants",
            multiple=True,
            metavar="NAME=VALUE",
            help="Fix a placeholder before the passes run. Repeatable.",
        ),
        click.option("--verify", is_flag=True, help="Run the model, and compare its outputs."),
        verify_options,
        as_json,
    )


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

    def load(self, path: Path) -> gl.Model:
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
        table = gl.benchmark(subject, progress=sys.stderr.isatty(), **self._keywords(first))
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
        model = Loader.take(self._options).load(self._options["model"])
        check_shapes(model, self._options.get("shapes"))
        return [gl.run(model, pipeline) for pipeline in pipelines]

    def check(self, trace: gl.Trace) -> pd.DataFrame | None:
        """An option that only verification reads asks for it, as --verify does."""
        verifier = Verifier.take(self._options)
        numbers = (verifier.seed, verifier.tolerance, verifier.timeout)
        is_asked = self._options["verify"] or verifier.inputs or verifier.runtime_optimizer
        return verifier.verify(trace) if is_asked or set(numbers) != {None} else None


def check_shapes(model: gl.Model, given: Shapes | None) -> None:
    """A wrong --shape should fail before anything slow has run."""
    input_types(model, given)


def _assignment(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise gl.UsageError(f"--set takes NAME=VALUE, such as training=false, not {text!r}.")
    return name, parse_value(value)


def _decorate(command: Command, *decorators: Callable[[Command], Command]) -> Command:
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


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
