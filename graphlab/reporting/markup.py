"""Filling templates. In HTML, every value is escaped unless the template says otherwise."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup, escape

from graphlab.core.devices import short_device
from graphlab.placement.scheduling.wording import duration
from graphlab.reporting.embedding import packed
from graphlab.reporting.headlines import outputs, tone
from graphlab.reporting.quoting import code
from graphlab.reporting.speed import interval
from graphlab.support import wording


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
        tone=tone,
    )
    return environment
