"""The options that several commands share."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from graphlab.support.files import user_path

if TYPE_CHECKING:
    from graphlab.workloads.shapes import Shapes

Command = TypeVar("Command", bound=Callable[..., Any])


class _Path(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return user_path(value)  # A shell leaves the tilde of --output=~/x as it is.


PATH = _Path()
COUNT = click.IntRange(min=1)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def _load_plugins(context: click.Context, option: click.Parameter, paths: Sequence[Path]) -> None:
    for path in paths:
        from graphlab.pipeline.catalog import load_plugin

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


def _decorate(command: Command, *decorators: Callable[[Command], Command]) -> Command:
    for decorator in reversed(decorators):
        command = decorator(command)
    return command
