"""The pass reference, generated from the declarations."""

from collections.abc import Iterable, Iterator, Mapping

from graphlab.passes import Pass
from graphlab.pipeline.catalog import built_in_passes, description, options, user_passes
from graphlab.pipeline.presets import PRESETS

_INTRODUCTION = """\
# Passes

<!-- `make docs` generates this page from the declarations in graphlab/passes. -->

A pipeline is a preset, or passes with their options, separated by commas:
`prune_unreachable,model_pruner(disable=['feeds_merge'])`. The text is parsed, never evaluated. In
Python, each pass is also a class under `gl.passes`, with the same name in CamelCase.

*Reasons* and *guards* are the values of `reason` in `trace.decisions`. A guard keeps a node. A step
with a guard in `disable` is marked unsafe.
"""


def overview() -> str:
    """Return one line for each preset and pass."""
    sections = {
        "Presets": {name: preset.summary for name, preset in PRESETS.items()},
        "Passes": {name: _first_words(cls) for name, cls in built_in_passes().items()},
    }
    if own := user_passes():
        sections["Your passes"] = {name: _first_words(cls) for name, cls in own.items()}
    width = max(len(name) for rows in sections.values() for name in rows)
    return "\n\n".join(
        "\n".join([f"{title}:", *(f"  {name:{width}}  {text}" for name, text in rows.items())])
        for title, rows in sections.items()
    )


def _first_words(cls: type[Pass]) -> str:
    return next(iter(description(cls)), "")


def whole_reference(legend: str = "", pictures: Mapping[str, str] = {}) -> str:
    """Describe every preset and pass in Markdown. The manual adds a picture for each pass."""
    presets = _table("Preset", {name: preset.summary for name, preset in PRESETS.items()}.items())
    sections = [section(cls, pictures.get(name, "")) for name, cls in built_in_passes().items()]
    return "\n".join(filter(None, [_INTRODUCTION, legend, *presets, *sections])).rstrip()


def section(cls: type[Pass], picture: str = "") -> str:
    """Describe one pass in Markdown."""
    settings = [
        (option.name, f"{option.help} Required.")
        if option.required
        else (f"{option.name}={option.default!r}", option.help)
        for option in options(cls)
    ]
    guards = [
        (guard.name, f"{guard.sentence} Always on." if guard.required else guard.sentence)
        for guard in cls.guards
    ]
    return "\n".join(
        [
            f"## {cls.name}\n",
            *(f"{paragraph}\n" for paragraph in description(cls)),
            *filter(None, [picture]),
            *_table("Option", settings),
            *_table("Reason", [(reason.name, reason.sentence) for reason in cls.reasons]),
            *_table("Guard", guards),
        ]
    )


def _table(title: str, rows: Iterable[tuple[str, str]]) -> Iterator[str]:
    if lines := [f"| `{name}` | {text.strip()} |\n" for name, text in rows]:
        yield f"| {title} | Meaning |\n|---|---|\n{''.join(lines)}"
