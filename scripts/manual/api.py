"""The API reference, from the signatures and docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from textwrap import dedent
from types import ModuleType

import graphlab as gl
from graphlab.drawing import Drawing
from graphlab.placement.schedule import Schedule
from graphlab.rewriting.match import Match

_INTRODUCTION = """\
# API reference

<!-- `make docs` generates this page from the docstrings. -->

These are the public names, after `import graphlab as gl`. The classes of `gl.passes` have
[their own reference](passes.md).
"""
_RETURNED = (Drawing, Match, Schedule)  # Users get these without naming them.
_NOT_CONSTRUCTED = (gl.Model, gl.Step, gl.Trace, gl.Pass, gl.RulePass, *_RETURNED)


def reference() -> str:
    public = _public(gl)
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    errors = {name: cls for name, cls in classes.items() if issubclass(cls, Exception)}
    sections = {
        "Functions": _entries({n: v for n, v in public.items() if inspect.isfunction(v)}),
        "Classes": _entries({n: cls for n, cls in classes.items() if n not in errors}),
        "Other objects": _entries({cls.__name__: cls for cls in _RETURNED}),
        "Errors": [_table("Error", {f"`{name}`": cls for name, cls in errors.items()})],
    }
    for name, module in public.items():
        if inspect.ismodule(module) and module is not gl.passes:
            sections[name] = [f"{inspect.getdoc(module)}\n", *_module(name, module)]
    contents = " · ".join(f"[{title}](#{_anchor(title)})" for title in sections)
    parts = [part for title, parts in sections.items() for part in (f"## {title}\n", *parts)]
    return "\n".join([_INTRODUCTION, f"{contents}\n", *parts])


def _public(module: ModuleType, prefix: str = "gl") -> dict[str, object]:
    return {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}


def _module(prefix: str, module: ModuleType) -> Iterator[str]:
    """What has neither members nor described arguments needs only a row."""
    public = _public(module, prefix)
    long = {name: value for name, value in public.items() if _members(value) or _text(value)[1]}
    short = {name.removeprefix(f"{prefix}."): v for name, v in public.items() if name not in long}
    yield _table("Name", {f"`{name}{_signature(value)}`": value for name, value in short.items()})
    yield from _entries(long)


def _entries(named: dict[str, object]) -> Iterator[str]:
    for name, value in named.items():
        prose, arguments = _text(value)
        yield f"### {name}\n"
        if value not in _NOT_CONSTRUCTED:
            yield f"`{name}{_signature(value)}`\n"
        yield f"{prose}\n"
        if arguments:
            yield _rows("Argument", {f"`{key}`": text for key, text in arguments.items()})
        if members := _members(value):
            yield _table("Member", {f"`{n}{_signature(m)}`": m for n, m in members.items()})


def _members(value: object) -> dict[str, object]:
    """Return a class's methods and properties. Those of `gl.ops` are plumbing."""
    if not inspect.isclass(value) or value.__module__.startswith("graphlab.ops."):
        return {}
    own = [base for base in value.__mro__ if base.__module__.startswith("graphlab.")]
    return {
        name: getattr(value, name)
        for base in own
        for name, member in vars(base).items()
        if name in getattr(value, "__all__", [name])
        and not name.startswith("_")
        and (
            inspect.isfunction(member)
            or isinstance(member, property | cached_property | classmethod)
        )
    }


def _signature(value: object) -> str:
    if not callable(value):
        return ""
    shown = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return str(inspect.Signature(shown)).replace("<factory>", "...")


def _text(value: object) -> tuple[str, dict[str, str]]:
    """Split a docstring into its prose, and the text for each argument."""
    if not (docstring := inspect.getdoc(value)):
        raise ValueError(f"{getattr(value, 'fget', value).__qualname__} has no docstring.")
    prose, _, listed = docstring.partition("\nArgs:\n")
    entries = [entry.partition(": ") for entry in re.split(r"\n(?=\S)", dedent(listed)) if entry]
    return prose.strip(), {name: text for name, _, text in entries}


def _table(title: str, named: dict[str, object]) -> str:
    rows = {}
    for name, value in named.items():
        prose, arguments = _text(value)
        rows[name] = " ".join([prose, *(f"`{key}`: {text}" for key, text in arguments.items())])
    return _rows(title, rows)


def _rows(title: str, rows: dict[str, str]) -> str:
    lines = [f"| {name} | {' '.join(text.split())} |\n" for name, text in rows.items()]
    return f"| {title} | Meaning |\n|---|---|\n{''.join(lines)}"


def _anchor(title: str) -> str:
    return title.lower().replace(".", "").replace(" ", "-")
