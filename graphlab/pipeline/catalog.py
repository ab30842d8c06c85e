"""The passes that there are, built in or the user's own, and what each declares about itself."""

import ast
import inspect
import runpy
from dataclasses import MISSING, fields
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple, get_type_hints

from graphlab import passes
from graphlab.rewriting.base import Pass
from graphlab.rewriting.rules import RulePass
from graphlab.support.errors import UsageError

_files: dict[type[Pass], Path] = {}  # Also keeps the classes, which pipeline text finds weakly.


class PassOption(NamedTuple):
    name: str
    type: Any
    default: Any  # MISSING if the option is required.
    help: str

    @property
    def required(self) -> bool:
        return self.default is MISSING


def built_in_passes() -> dict[str, type[Pass]]:
    """Return the passes by name, in the order in which `graphlab.passes` lists them."""
    classes = (getattr(passes, name) for name in passes.__all__)
    return {cls.name: cls for cls in classes if cls is not Pass}


def user_passes() -> dict[str, type[Pass]]:
    """Return the passes defined in this process. A redefinition replaces the earlier one."""
    found: dict[str, type[Pass]] = {}
    pending = [Pass]
    while pending:
        subclasses = pending.pop().__subclasses__()
        pending += subclasses
        found |= {cls.name: cls for cls in subclasses if not cls.__module__.startswith("graphlab.")}
    return found


def description(pass_type: type[Pass]) -> list[str]:
    """Return the paragraphs of the docstring, each on one line. The first is the summary."""
    return [" ".join(part.split()) for part in (inspect.getdoc(pass_type) or "").split("\n\n")]


def options(pass_type: type[Pass]) -> list[PassOption]:
    """Return the fields, the pass's own first. `disable` and `rules` need something to choose."""
    types, helps = get_type_hints(pass_type), _field_docstrings(pass_type)
    has_choice = {
        "disable": any(not guard.required for guard in pass_type.guards),
        "rules": not issubclass(pass_type, RulePass) or len(pass_type.rule_names()) > 1,
    }
    return [
        PassOption(
            field.name,
            types[field.name],
            field.default if field.default_factory is MISSING else field.default_factory(),
            helps.get(field.name, ""),
        )
        for field in sorted(fields(pass_type), key=lambda field: field.kw_only is True)
        if has_choice.get(field.name, True)
    ]


def _field_docstrings(pass_type: type[Pass]) -> dict[str, str]:
    """Python drops the string under a field when it compiles a class, so read the source."""
    found = {}
    for ancestor in reversed(pass_type.__mro__[:-1]):
        try:
            definition = ast.parse(dedent(inspect.getsource(ancestor))).body[0]
        except (OSError, TypeError):  # A class from a notebook cell has no source file.
            continue
        for pair in pairwise(getattr(definition, "body", [])):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found


def load_plugin(path: Path) -> None:
    """Run a file, so that pipeline text knows the passes and rules that it defines.

    They belong to no importable module, so a sweep sends its workers their code.
    """
    try:
        names = runpy.run_path(str(path), run_name=f"graphlab_plugin_{len(_files)}")
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"Cannot load the plugin {path}: {type(error).__name__}: {error}"
        ) from error
    classes = [value for value in names.values() if isinstance(value, type)]
    own = [c for c in classes if issubclass(c, Pass) and not c.__module__.startswith("graphlab.")]
    if not own:
        raise UsageError(f"The plugin {path} defines no pass. Write a gl.Pass class or a @gl.rule.")
    _files.update(dict.fromkeys(own, path.absolute()))


def plugin_of(pass_: Pass | None) -> Path | None:
    return None if pass_ is None else _files.get(type(pass_))
