"""What a report says under "To reproduce"."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphlab.measuring.overview import shape_flags
from graphlab.pipeline.recipe import Recipe, recipe
from graphlab.pipeline.trace import Trace
from graphlab.reporting.performance import Evidence
from graphlab.workloads.types import Shapes

_OUTPUT = "reproduced"  # Not the report's own name, which the command would overwrite.
_VERIFICATION = (
    "The report does not know the inputs or options that verification was given. "
    "If they were not the defaults, give them again."
)
_TIMING = "Times vary with the machine, and with the inputs and options that timing was given."
_CALLS = {
    "verification": "gl.verify({})",
    "benchmark": "gl.benchmark({}{})",
    "profile": "gl.profile({}.model{})",
}


def reproduction(
    traces: Mapping[str, Trace],
    evidence: Sequence[Evidence],
    batch_size: int | None,
    shapes: Shapes | None,
) -> dict[str, Any]:
    """Return the shell lines (None if no command can do it), the Python, and notes on both."""
    recipes = {name: recipe(trace) for name, trace in traces.items()}
    notes = [obstacle for found in recipes.values() for obstacle in found.obstacles]
    flags = [] if batch_size is None else ["--batch-size", str(batch_size)]
    flags += shape_flags(shapes or {})
    if any(tables.verification is not None for tables in evidence):
        flags.append("--verify")
        notes.append(_VERIFICATION)
    timings = [
        t for tables in evidence for t in (tables.benchmark, tables.profile) if t is not None
    ]
    timing: dict[str, object] = {"shapes": shapes} if shapes else {}
    if timings:
        flags.append("--benchmark")
        notes.append(_TIMING)
        if (threads := timings[0].attrs.get("threads", 1)) != 1:
            flags += ["--threads", str(threads)]
            timing["threads"] = threads
    options = {"batch_size": batch_size, "shapes": shapes}
    return {
        "command": _commands(list(recipes.values()), flags),
        "code": _code(recipes, evidence, _keywords(timing), _keywords(options)),
        "notes": list(dict.fromkeys(notes)),
    }


def _keywords(options: Mapping[str, object]) -> str:
    return "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)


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
    recipes: Mapping[str, Recipe], evidence: Sequence[Evidence], timing: str, options: str
) -> str:
    if len(recipes) == 1:
        [only] = recipes.values()
        lines, subject, traces = [only.code], "trace", ["trace"]
    else:
        lines, subject, loaded = ["import graphlab as gl", "", "traces = {}"], "traces", None
        traces = [f"traces[{name!r}]" for name in recipes]
        for trace, found in zip(traces, recipes.values(), strict=True):
            if found.model_code != loaded:
                lines.append(loaded := found.model_code)
            lines.append(f"{trace} = {found.running}")
    arguments = [subject, repr(f"{_OUTPUT}.html")]
    for option, call in _CALLS.items():
        calls = [
            "None" if getattr(tables, option) is None else call.format(trace, timing)
            for trace, tables in zip(traces, evidence, strict=True)
        ]
        if set(calls) != {"None"}:
            listed = ", ".join(calls)
            arguments.append(f"{option}={listed if len(calls) == 1 else f'[{listed}]'}")
    return "\n".join([*lines, f"gl.report({', '.join(arguments)}{options})"])
