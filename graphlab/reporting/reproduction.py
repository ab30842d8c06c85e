"""What a report says under "To reproduce"."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphlab.pipeline.recipe import Recipe, recipe
from graphlab.pipeline.trace import Trace

_OUTPUT = "reproduced"  # Not the report's own name, which the command would overwrite.
_VERIFICATION = (
    "The report does not know the inputs or options that verification was given. "
    "If they were not the defaults, give them again."
)


def reproduction(
    traces: Mapping[str, Trace], is_verified: Sequence[bool], batch_size: int | None
) -> dict[str, Any]:
    """Return the shell lines (None if no command can do it), the Python, and notes on both."""
    recipes = {name: recipe(trace) for name, trace in traces.items()}
    notes = [obstacle for found in recipes.values() for obstacle in found.obstacles]
    flags = [] if batch_size is None else ["--batch-size", str(batch_size)]
    if any(is_verified):
        flags.append("--verify")
        notes.append(_VERIFICATION)
    return {
        "command": _commands(list(recipes.values()), flags),
        "code": _code(recipes, is_verified, batch_size),
        "notes": list(dict.fromkeys(notes)),
    }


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
        lines.append(str(first.command("report", *passes, *flags, "-o", output)))
    return "\n".join(lines)


def _code(
    recipes: Mapping[str, Recipe], is_verified: Sequence[bool], batch_size: int | None
) -> str:
    if len(recipes) == 1:
        [only] = recipes.values()
        lines, subject, verification = [only.code], "trace", "gl.verify(trace)"
    else:
        lines, subject, loaded = ["import graphlab as gl", "", "traces = {}"], "traces", None
        for name, found in recipes.items():
            if found.model_code != loaded:
                lines.append(loaded := found.model_code)
            lines.append(f"traces[{name!r}] = {found.running}")
        tables = [
            f"gl.verify(traces[{name!r}])" if verified else "None"
            for name, verified in zip(recipes, is_verified, strict=True)
        ]
        verification = f"[{', '.join(tables)}]"
    arguments = [subject, repr(f"{_OUTPUT}.html")]
    if any(is_verified):
        arguments.append(f"verification={verification}")
    if batch_size is not None:
        arguments.append(f"batch_size={batch_size}")
    return "\n".join([*lines, f"gl.report({', '.join(arguments)})"])
