"""What repeats a sweep. Its table carries this in `attrs`, for the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from graphlab.pipeline.presets import Preset
from graphlab.pipeline.recipe import shell_line
from graphlab.pipeline.text import built_in_passes
from graphlab.support.files import user_path

_KEY = "graphlab"


def attach(table: pd.DataFrame, paths: Sequence[Path], pipelines: Mapping[str, list[Any]]) -> None:
    """Attach nothing where a pipeline has a pass of the user's own."""
    known = (Preset, *built_in_passes().values())
    if not all(type(entry) in known for entries in pipelines.values() for entry in entries):
        return
    places = [str(user_path(path).absolute()) for path in paths]
    texts = {name: ",".join(map(repr, entries)) for name, entries in pipelines.items()}
    passes = [word for text in texts.values() for word in ("--passes", text)]
    is_named_by_text = all(name == text for name, text in texts.items())
    argument = list(texts) if is_named_by_text else texts
    table.attrs[_KEY] = {
        "rows": len(table),
        "command": shell_line(["graphlab", "sweep", *places, *passes]),
        "code": f"import graphlab as gl\n\ntable = gl.sweep({places!r}, {argument!r})",
    }


def attached(table: pd.DataFrame) -> dict[str, Any] | None:
    """Return the `command` and `code`, unless rows were dropped or added since."""
    found: dict[str, Any] | None = table.attrs.get(_KEY)
    return found if found and found["rows"] == len(table) else None
