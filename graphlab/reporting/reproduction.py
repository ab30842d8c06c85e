"""What a report says under "To reproduce"."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from graphlab.pipeline.recipe import Recipe, preamble, recipe
from graphlab.pipeline.trace import Trace
from graphlab.reporting.performance import Evidence
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import spell_sizes

_OUTPUT = "reproduced"  # Not the report's own name, which the command would overwrite.
_OWN_INPUTS = (
    "Verification was given input values, which the report does not hold. Give them again."
)
_UNKNOWN_OPTIONS = (
    "The report does not know the inputs or options that verification was given. "
    "If they were not the defaults, give them again."
)
_TIMING = "Times vary with the machine, and with the input values that timing was given."


def reproduction(
    traces: Mapping[str, Trace],
    evidence: Sequence[Evidence],
    batch_size: int | None,
    shapes: Shapes | None,
) -> dict[str, Any]:
    """Return the shell lines (None if no command can do it), the Python, and notes on both."""
    recipes = {name: recipe(trace) for name, trace in traces.items()}
    notes = [obstacle for found in recipes.values() for obstacle in found.obstacles]
    own = {"batch_size": batch_size, "shapes": shapes}
    options = dict(own)
    for tables in evidence:
        if (verdicts := tables.verification) is not None:
            given = verdicts.attrs.get("options")
            options |= {"verify": True} | _verifying(verdicts)
            notes += [_UNKNOWN_OPTIONS] if given is None else []
            notes += [_OWN_INPUTS] if given and given.get("inputs") is True else []
        for table in (tables.benchmark, tables.profile):
            if table is not None:
                options |= {"benchmark": True} | _threads(table)
                notes.append(_TIMING)
    return {
        "command": _commands(list(recipes.values()), _flags(options)),
        "code": _code(recipes, evidence, own),
        "notes": list(dict.fromkeys(notes)),
    }


def _verifying(verdicts: pd.DataFrame) -> dict[str, Any]:
    """`inputs` is a list of files if the command line read them, or else only True."""
    given = verdicts.attrs.get("options", {})
    return {name: value for name, value in given.items() if (name, value) != ("inputs", True)}


def _threads(timing: pd.DataFrame) -> dict[str, Any]:
    threads = timing.attrs.get("threads", 1)
    return {} if threads == 1 else {"threads": threads}


def _flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "shapes":
            flag, value = "--shape", [f"{n}={spell_sizes(s)}" for n, s in (value or {}).items()]
        for item in value if isinstance(value, list) else [value]:
            flags += [] if item is None else [flag] if item is True else [flag, str(item)]
    return flags


def _commands(recipes: Sequence[Recipe], flags: Sequence[str]) -> str | None:
    """One command loads its model once, so runs with other roots take one more."""
    if any(found.obstacles for found in recipes):
        return None
    by_input: dict[tuple[str, ...], list[Recipe]] = {}
    for found in recipes:
        by_input.setdefault(found.model_arguments, []).append(found)
    lines = []
    for number, (first, *others) in enumerate(by_input.values(), 1):
        passes = [word for found in others for word in ("--passes", found.pipeline)]
        output = f"{_OUTPUT}.html" if number == 1 else f"{_OUTPUT}-{number}.html"
        first = replace(first, plugins=_plugins([first, *others]))
        lines.append(str(first.command("report", *passes, *flags, "-o", output)))
    return "\n".join(lines)


def _plugins(recipes: Sequence[Recipe]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(file for found in recipes for file in found.plugins))


def _code(
    recipes: Mapping[str, Recipe], evidence: Sequence[Evidence], options: Mapping[str, Any]
) -> str:
    if len(recipes) == 1:
        [only] = recipes.values()
        lines, subject, traces = [only.code], "trace", ["trace"]
    else:
        lines = [preamble(_plugins(list(recipes.values()))), "traces = {}"]
        subject, traces, loaded = "traces", [f"traces[{name!r}]" for name in recipes], None
        for trace, found in zip(traces, recipes.values(), strict=True):
            if found.model_code != loaded:
                lines.append(loaded := found.model_code)
            lines.append(f"{trace} = {found.running}")
    arguments = [subject, repr(f"{_OUTPUT}.html")]
    for option in Evidence._fields:
        calls = [
            _call(option, trace, getattr(tables, option))
            for trace, tables in zip(traces, evidence, strict=True)
        ]
        if set(calls) != {"None"}:
            listed = ", ".join(calls)
            arguments.append(f"{option}={listed if len(calls) == 1 else f'[{listed}]'}")
    if any(map(_reads_files, evidence)):
        lines.insert(0, "import numpy")
    return "\n".join([*lines, f"gl.report({', '.join(arguments)}{_keywords(options)})"])


def _reads_files(tables: Evidence) -> bool:
    return tables.verification is not None and "inputs" in _verifying(tables.verification)


def _call(kind: str, trace: str, table: pd.DataFrame | None) -> str:
    """Return the call that makes a table. Each has its own sizes: a pass may fix an input."""
    if table is None:
        return "None"
    if kind == "verification":
        options = _verifying(table)
        files = [f"dict(numpy.load({path!r}))" for path in options.pop("inputs", ())]
        inputs = f", [{', '.join(files)}]" if files else ""
        return f"gl.verify({trace}{inputs}{_keywords(options)})"
    options = {"shapes": table.attrs.get("inputs") or None} | _threads(table)
    return f"gl.{kind}({trace}{'.model' if kind == 'profile' else ''}{_keywords(options)})"


def _keywords(options: Mapping[str, object]) -> str:
    return "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)
