"""Plots and tables in the forms in which a page carries them."""

import base64
import gzip
import html
import json
from collections.abc import Iterable
from typing import Any

from graphlab.plots.browser import plain_figure
from graphlab.plots.theme import Figure


def packed(value: object) -> str:
    """Return JSON as gzip in base64, which listing.js opens. It holds no markup."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def drawable(figures: Iterable[Figure]) -> list[dict[str, Any]]:
    """Return the figures that have data. Titles become captions, since plotly's do not wrap."""
    found = []
    for figure in figures:
        if figure.data:
            plain = plain_figure(figure)
            title = plain["layout"].pop("title")
            note = html.unescape(title.get("subtitle", {}).get("text", ""))
            found.append({"title": html.unescape(title["text"]), "note": note, "figure": plain})
    return found
