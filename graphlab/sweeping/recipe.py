"""What repeats a sweep. Its table carries this in `attrs`, for the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from graphlab.costing.overview import shape_flags
from graphlab.pipeline.plugins import plugin_of
from graphlab.pipeline.presets import Preset
from graphlab.pipeline.recipe import shell_line
from graphlab.pipeline.text import built_in_passes
from graphlab.support.files import user_path
from graphlab.sweeping.jobs import Options

_KEY = "graphlab"


def attach(
    table: pd.DataFrame, paths: Sequence[Path], pipelines: Mapping[str, list[Any]], options: Options
) -> None:
    """Attach nothing where a pipeline has a pass of the user's own that is from no plugin."""
    known = (Preset, *built_in_passes().values())
    own = [entry for entries in pipelines.values() for entry in entries if type(entry) not in known]
    files = dict.fromkeys(map(plugin_of, own))
    if None in files:
        return
    plugins = [word for file in files for word in ("--plugin", str(file))]
    places = [str(user_path(path).absolute()) for path in paths]
    texts = {name: ",".join(map(repr, entries)) for name, entries in pipelines.items()}
    passes = [word for text in texts.values() for word in ("--passes", text)]
    is_named_by_text = all(name == text for name, text in texts.items())
    argument = list(texts) if is_named_by_text else texts
    flags = shape_flags(options.shapes or {}) + ["--benchmark"] * options.benchmark
    given = "".join(f", {name}={value!r}" for name, value in options._asdict().items() if value)
    table.attrs[_KEY] = {
        "rows": len(table),
        "command": shell_line(["graphlab", "sweep", *places, *plugins, *passes, *flags]),
        "code": f"import graphlab as gl\n\ntable = gl.sweep({places!r}, {argument!r}{given})",
    }


def attached(table: pd.DataFrame) -> dict[str, Any] | None:
    """Return the `command` and `code`, unless rows were dropped or added since."""
    found: dict[str, Any] | None = table.attrs.get(_KEY)
    return found if found and found["rows"] == len(table) else None
