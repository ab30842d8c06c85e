"""Tables as files."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from graphlab.support.files import require_ending, staged

ENDINGS = (".csv", ".parquet")
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r\n]")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write CSV or Parquet. In CSV, text that a spreadsheet would run gets a leading apostrophe."""
    ending = require_ending(path, *ENDINGS)
    table = table.reset_index(drop=table.index.name is None)
    with staged(path) as draft:
        if ending == ".parquet":
            table.to_parquet(draft, index=False)
            return
        for column in table.select_dtypes(exclude=["number", "bool"]).columns:
            table[column] = table[column].astype(object).map(_as_text)
        table = table.rename(columns=_as_text)
        table.to_csv(draft, index=False, lineterminator="\r\n")  # So that both get quoted in text.


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell
