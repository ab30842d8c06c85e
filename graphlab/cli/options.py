"""The options that several commands share, and the objects that they stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click
import pandas as pd

import graphlab as gl
from graphlab.cli.input_files import read_inputs
from graphlab.pipeline.runner import resolve
from graphlab.pipeline.text import parse_value
from graphlab.support.files import user_path

Command = TypeVar("Command", bound=Callable[..., Any])


class _Path(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return user_path(value)  # A shell leaves the tilde of --output=~/x as it is.


PATH = _Path()
COUNT = click.IntRange(min=1)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def output(description: str, *, required: bool = True) -> Callable[[Command], Command]:
    return click.option("-o", "--output", type=PATH, required=required, help=description)


def model_options(command: Command) -> Command:
    return _decorate(
        command,
        click.argument("model", type=PATH),
        click.option("--fetch", multiple=True, metavar="NAME", help="An output. Repeatable."),
        click.option("--feed", multiple=True, metavar="NAME", help="An input. Repeatable."),
        click.option("--tags", help="The MetaGraph of a SavedModel, such as serve,gpu."),
        click.option("--signature", help="The one signature whose tensors are roots."),
        click.option(
            "--keep-gradients", is_flag=True, help="Keep what gradients taken later depend on."
        ),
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
        click.option(
            "--set",
            "constants",
            multiple=True,
            metavar="NAME=VALUE",
            help="Fix a placeholder before the passes run. Repeatable.",
        ),
        click.option("--verify", is_flag=True, help="Run the model, and compare its outputs."),
        click.option(
            "--inputs",
            multiple=True,
            type=PATH,
            metavar="FILE.npz",
            help="Values for --verify, by input name. Repeat it for several calls.",
        ),
        click.option(
            "--allow-side-effects",
            is_flag=True,
            help="Let --verify run ops that write files or call Python.",
        ),
        as_json,
    )


@dataclass(frozen=True)
class Job:
    """A model and what to do with it, as the command line gave them."""

    model: Path
    fetch: Sequence[str]
    feed: Sequence[str]
    tags: str | None
    signature: str | None
    keep_gradients: bool
    passes: Sequence[str] = ()
    constants: Sequence[str] = ()
    verify: bool = False
    inputs: Sequence[Path] = ()
    allow_side_effects: bool = False

    def load(self) -> gl.Model:
        return gl.load(
            self.model,
            fetch=self.fetch or None,
            feed=self.feed or None,
            tags=self.tags,
            signature=self.signature,
            non_differentiable_rewrites=not self.keep_gradients,
        )

    def run(self) -> list[gl.Trace]:
        """Return one trace for each --passes. A misspelt pass fails before the model is read."""
        values = dict(map(_assignment, self.constants))
        first = [gl.passes.SetConstants(values)] if values else []
        pipelines = [resolve([*first, text]) for text in self.passes]
        model = self.load()
        return [gl.run(model, pipeline) for pipeline in pipelines]

    def check(self, trace: gl.Trace) -> pd.DataFrame | None:
        if not (self.verify or self.inputs):
            return None
        calls = [read_inputs(path) for path in self.inputs]
        inputs = calls[0] if len(calls) == 1 else calls or None
        return gl.verify(trace, inputs, allow_side_effects=self.allow_side_effects)


def _assignment(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise gl.UsageError(f"--set takes NAME=VALUE, such as training=false, not {text!r}.")
    return name, parse_value(value)


def _decorate(command: Command, *decorators: Callable[[Command], Command]) -> Command:
    for decorator in reversed(decorators):
        command = decorator(command)
    return command
