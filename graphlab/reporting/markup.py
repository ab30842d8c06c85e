"""Filling templates. In HTML, every value is escaped unless the template says otherwise."""

import base64
import gzip
import html
import json
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup, escape

from graphlab.core.devices import short_device
from graphlab.plots.browser import plain_figure
from graphlab.plots.theme import Figure
from graphlab.reporting.figures import code, time_change
from graphlab.reporting.findings import outputs, tone
from graphlab.reporting.performance import interval
from graphlab.support import wording
from graphlab.support.wording import duration


def render(package: str, template: str, /, **values: object) -> str:
    return _environment(package).get_template(template).render(values)


def _number(value: int | None) -> str:
    return "unknown" if value is None else f"{value:,}"


def _duration(seconds: float | None) -> str:
    return "unknown" if seconds is None else duration(seconds)


def _prose(sentence: str) -> Markup:
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(sentence))))


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        byte_size=wording.byte_size,
        code=code,
        counted=wording.counted,
        duration=_duration,
        interval=interval,
        number=_number,
        outputs=outputs,
        packed=packed,
        prose=_prose,
        short_device=short_device,
        shorten=wording.shorten,
        signed=wording.signed,
        time_change=time_change,
        tone=tone,
    )
    return environment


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
