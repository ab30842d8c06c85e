"""What repeats a trace: Python, the arguments of a command, and what neither can say."""

import hashlib
import keyword
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphlab import datasets
from graphlab.core.model import Model
from graphlab.core.roots import USER
from graphlab.pipeline.catalog import built_in_passes, plugin_of, user_passes
from graphlab.pipeline.trace import Trace
from graphlab.support.errors import listing
from graphlab.support.limits import MAX_NEW_EDGES

_LONGEST_ARGUMENT = 100_000  # Linux passes no more than 128 KiB to a program in one piece.
# Pipeline text is full of apostrophes, which read better between double quotes than escaped.
_IS_INERT_WITH_QUOTES = re.compile(r"""(?=.*')[^"$`\\!]*""").fullmatch


@dataclass(frozen=True)
class Recipe:
    """How to get a trace again. Model text is quoted wherever it appears."""

    loading: str | None  # A Python expression for the input, or None if no file holds it.
    rooting: str | None  # Without `loading`: what gives `model` the roots that the user chose.
    running: str  # A Python expression for the trace, given `model`.
    model_arguments: tuple[str, ...]
    plugins: tuple[str, ...]  # The files that define its passes.
    pipeline: str
    obstacles: tuple[str, ...]  # Why there is no command, in sentences.

    @property
    def model_code(self) -> str:
        if self.loading is not None:
            return f"model = {self.loading}"
        comment = "# `model` is the input, which no file holds."
        return comment if self.rooting is None else f"{comment}\nmodel = {self.rooting}"

    @property
    def code(self) -> str:
        """A script that leaves the result in `trace`."""
        return f"{preamble(self.plugins)}\n{self.model_code}\ntrace = {self.running}"

    def command(self, verb: str, *more: str) -> str | None:
        """Return a line for a POSIX shell, or None if there are `obstacles`."""
        if self.obstacles:
            return None
        passes = [word for file in self.plugins for word in ("--plugin", file)]
        passes += ["--passes", self.pipeline]
        return shell_line(["graphlab", verb, *self.model_arguments, *passes, *more])


def recipe(trace: Trace) -> Recipe:
    model = trace[0].model
    roots, options = _named_roots(model), load_options(model)
    absence = _why_no_file(model)
    path = None if absence or model.path is None else _path(model.path)
    arguments: tuple[str, ...] = () if path is None else (str(path), *_flags(roots | options))
    budget = max(step.edge_budget for step in trace)
    raised_budget = {"edge_budget": budget} if budget > MAX_NEW_EDGES else {}

    obstacles = [absence] if absence else []
    own = _own_passes(trace)
    plugins = {step.name: file for step in trace if (file := plugin_of(step.pass_))}
    files = tuple(map(str, dict.fromkeys(plugins.values())))
    if undefined := [name for name in own if name not in plugins]:
        obstacles.append(
            f"The command line does not know your own passes: {listing(undefined)}. "
            "Define them before the Python runs, or in a file for --plugin."
        )
    if raised_budget:
        obstacles.append("The command line cannot raise the edge budget.")
    if shell_line([*arguments, *files, trace.pipeline]) is None:
        obstacles.append("A name or the pipeline is too long for a shell, or cannot be typed.")
    return Recipe(
        loading=None if path is None else _loading(model, path, roots | options),
        rooting=_call("model.with_roots", **roots) if roots else None,
        running=_call("gl.run", "model", _pipeline_code(trace, own), **raised_budget),
        model_arguments=arguments,
        plugins=files,
        pipeline=trace.pipeline,
        obstacles=tuple(obstacles),
    )


def preamble(plugins: Sequence[str]) -> str:
    """Return a script's first lines. Pipeline text knows a pass for as long as a name holds it."""
    if not plugins:
        return "import graphlab as gl\n"
    runs = ", ".join(f"runpy.run_path({file!r})" for file in plugins)
    return f"import runpy\n\nimport graphlab as gl\n\nplugins = [{runs}]"


def shell_line(words: Sequence[str]) -> str | None:
    """Quote words for a POSIX shell, or return None if one is too long or cannot be typed."""
    if not all(word.isprintable() and len(word) < _LONGEST_ARGUMENT for word in words):
        return None
    return " ".join(f'"{w}"' if _IS_INERT_WITH_QUOTES(w) else shlex.quote(w) for w in words)


def _why_no_file(model: Model) -> str | None:
    if model.path is None:
        return "The model came from memory, not from a file."
    if not _is_as_read(model):
        return (
            "Passes had changed the model before this run, so its file is not the input. "
            "Continue their trace instead: gl.run(trace, ...)."
        )
    try:
        with model.path.open("rb") as file:
            is_same = hashlib.file_digest(file, "sha256").hexdigest() == model.sha256
    except OSError:
        is_same = False
    return None if is_same else "The model's file has changed or moved since it was loaded."


def _is_as_read(model: Model) -> bool:
    was_edited = model.well_formed  # Only an edit sets it, even one of the roots alone.
    return model.graph is model.source.original and not was_edited


def _path(path: Path) -> Path:
    return (path.parent if path.name == "saved_model.pb" else path).absolute()


def _named_roots(model: Model) -> dict[str, Any]:
    named = model.roots[model.roots["source"] == USER]
    by_role = {role: named["name"][named["role"] == role].tolist() for role in ("fetch", "feed")}
    return {role: names for role, names in by_role.items() if names}


def load_options(model: Model) -> dict[str, Any]:
    """Return the arguments of `load`, other than roots, that differ from their defaults."""
    options: dict[str, Any] = dict(model.source.chosen_options())
    if not model.non_differentiable_rewrites:
        options["non_differentiable_rewrites"] = False
    return options


def _flags(options: dict[str, Any]) -> list[str]:
    flags = []
    for option, value in options.items():
        if option == "non_differentiable_rewrites":
            flags.append("--keep-gradients")
        else:
            for item in value if isinstance(value, list) else [value]:
                flags += [f"--{option}", item]
    return flags


def _loading(model: Model, path: Path, options: dict[str, Any]) -> str:
    if model.name in datasets.names() and path == datasets.path(model.name).absolute():
        return _call("gl.load", f"gl.datasets.path({model.name!r})", **options)
    return _call("gl.load", repr(str(path)), **options)


def _own_passes(trace: Trace) -> list[str]:
    built_in = built_in_passes().values()
    steps = [step for step in list(trace)[1:] if step.tuning is None]
    return list(dict.fromkeys(step.name for step in steps if type(step.pass_) not in built_in))


def _pipeline_code(trace: Trace, own: list[str]) -> str:
    """Pipeline text can name a pass class once it is defined, but never a plain function."""
    functions = set(own) - set(user_passes())
    if not functions:
        return repr(trace.pipeline)
    entries = [_variable(text) if text in functions else repr(text) for text in trace.entries]
    return f"[{', '.join(entries)}]"


def _variable(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else "your_function"


def _call(function: str, *arguments: str, **options: object) -> str:
    keywords = [f"{option}={value!r}" for option, value in options.items()]
    return f"{function}({', '.join([*arguments, *keywords])})"
