"""Importing a package's public names when they are first used."""

import ast
import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any


def on_first_use(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a `__getattr__` and a `__dir__` that offer what a package imports for type checkers.

    So each name is written once, in an ordinary `from ... import` under `if TYPE_CHECKING`.
    """
    owner = sys.modules[package]

    @cache
    def homes() -> dict[str, str]:
        statements = ast.walk(ast.parse(inspect.getsource(owner)))
        imports = (each for each in statements if isinstance(each, ast.ImportFrom))
        return {alias.name: str(each.module) for each in imports for alias in each.names}

    def find(name: str) -> Any:
        if name not in owner.__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with collector_paused():
            if (home := homes()[name]) == package:
                return import_module(f"{package}.{name}")
            found = getattr(__import__(home, fromlist=[name]), name)
        setattr(owner, name, found)
        return found

    return find, lambda: list(owner.__all__)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Imports and worklists make many containers. Searching them for cycles takes a fifth more."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
