"""The public interface, one fact a line. `python -m tests.release.surface` records new facts."""

import inspect
from pathlib import Path

import click
import pandas as pd

import graphlab as gl
from graphlab.cli import main
from graphlab.pipeline.catalog import built_in_passes
from graphlab.pipeline.presets import PRESETS
from graphlab.rewriting.match import Match
from tests import graphs

RECORD = Path(__file__).with_name("surface.txt")


def facts():
    return list(dict.fromkeys([*_names("gl", gl), *_returned(), *_vocabulary(), *_commands()]))


def _names(prefix, module):
    for name in sorted(module.__all__):
        path, value = f"{prefix}.{name}", getattr(module, name)
        yield path
        if inspect.ismodule(value):
            yield from _names(path, value)
        elif inspect.isclass(value):
            yield from _class(path, value)
        elif callable(value):
            yield from _arguments(path, value)


def _class(path, cls):
    if issubclass(cls, Exception):
        yield f"{path} is a {cls.__base__.__name__}"
    elif cls not in (gl.Model, gl.Step, gl.Trace):  # Users get these, and do not make them.
        yield from _arguments(path, cls)
    yield from _members(path, cls)


def _is_public(cls, name):
    return name in cls.__all__ if hasattr(cls, "__all__") else not name.startswith("_")


def _members(path, cls):
    """Leave out what a class has from another library, or from `Pass`."""
    if cls is not gl.Pass and issubclass(cls, gl.Pass):
        return
    own = [base for base in cls.__mro__ if base.__module__.startswith("graphlab.")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    for name in sorted(name for name in names if _is_public(cls, name)):
        yield f"{path}.{name}"
        if inspect.isfunction(member := getattr(cls, name, None)):
            yield from _arguments(f"{path}.{name}", member)


def _arguments(path, function):
    """Arguments are separate facts, so that adding one takes none away."""
    parameters = inspect.signature(function).parameters.values()
    parameters = [p for p in parameters if p.name != "self" and not p.name.startswith("_")]
    for place, parameter in enumerate(parameters):
        text = str(parameter.replace(annotation=parameter.empty))
        is_keyword = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        yield f"{path}({'*' if is_keyword else place}, {text})"


def _vocabulary():
    yield from (f"preset {name}" for name in PRESETS)
    for name, cls in built_in_passes().items():
        yield f"pass {name}"
        yield from (f"pass {name}: reason {reason.name}" for reason in cls.reasons)
        yield from (f"pass {name}: guard {guard.name}" for guard in cls.guards)
    yield from (f"sample {name}" for name in sorted(gl.datasets.names()))


def _commands():
    for name, command in [("", main), *sorted(main.commands.items())]:
        for parameter in command.params:
            is_option = isinstance(parameter, click.Option)
            for spelling in parameter.opts:
                words = ["graphlab", name, spelling if is_option else spelling.upper()]
                words += ["VALUE"] * (is_option and not parameter.is_flag)
                words += ["..."] * (parameter.multiple or parameter.nargs == -1)
                words += ["(required)"] * parameter.required
                yield " ".join(filter(None, words))


def _returned():
    """Call whatever public function says that it returns a table, and pin its columns."""
    model = gl.datasets.load("two_towers")
    trace = gl.run(model, "model_pruner")
    arguments = {
        **dict.fromkeys(["model", "before", "after"], model),
        **dict.fromkeys(["names", "nodes"], model.nodes["name"].tail(1).tolist()),
        **dict.fromkeys(["trace", "models"], trace),
        "supported": ["MatMul"],
        "paths": gl.datasets.path("control_gates"),
    }
    runnable = gl.datasets.load("onnx_branches")
    special = {
        **{name: [gl.run(runnable, [])] for name in ("verify", "benchmark")},
        **{name: [runnable] for name in ("profile", "tensors")},
        "costs": [runnable, {"x": (1, 16)}],
        "implying_path": [graphs.model("a = NoOp(); b = NoOp(^a); c = NoOp(^a, ^b)"), "a", "c"],
    }
    for module in (gl, gl.analysis, gl.datasets):
        for name in sorted(module.__all__):
            if inspect.isfunction(function := getattr(module, name)):
                signature = inspect.signature(function)
                if "DataFrame" in str(signature.return_annotation):
                    needed = [p.name for p in signature.parameters.values() if p.default is p.empty]
                    given = special.get(name) or [arguments[key] for key in needed]
                    path = f"{module.__name__.replace('graphlab', 'gl')}.{name}()"
                    yield from _columns(path, function(*given))
    yield from _columns("gl.Trace.why()", trace.why(0))
    run = gl.schedule(model)
    yield from _columns("gl.schedule()", run)
    yield from _members("gl.schedule()", type(run))
    yield from _members("the match of a rule", Match)
    summary, item = gl.analysis.summary(model), gl.analysis.item(gl.datasets.load("queue_training"))
    for path, value in {
        "gl.Model": model,
        "gl.Trace": trace,
        "gl.Step": trace[1],
        "gl.Edit": gl.Edit(model),
        "gl.EdgeLimitError": gl.EdgeLimitError(2, 1),
        "gl.analysis.summary()": summary,
        "gl.analysis.item()": item,
        "gl.analysis.item().queue_runners[0]": item.queue_runners[0],
    }.items():
        yield from _members(path, type(value))
        for name in sorted(name for name in dir(value) if _is_public(type(value), name)):
            yield from [f"{path}.{name}"] * (name in getattr(value, "__dict__", ()))
            if isinstance(member := getattr(value, name), pd.DataFrame):
                yield from _columns(f"{path}.{name}", member)


def _columns(path, table):
    yield from (f"{path}: index {level}" for level in table.index.names if level)
    yield from (f"{path}: column {column}" for column in table.columns)


if __name__ == "__main__":
    current = facts()
    broken = [line for line in RECORD.read_text().splitlines() if line not in current]
    RECORD.write_text("\n".join([*current, *broken, ""]))  # A broken promise keeps failing.
