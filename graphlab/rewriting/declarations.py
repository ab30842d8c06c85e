"""What a pass declares about itself, in the form that the reference and the forms need."""

import ast
import inspect
from dataclasses import MISSING, fields
from itertools import pairwise
from textwrap import dedent
from typing import Any, NamedTuple, get_type_hints

from graphlab.rewriting.base import Pass
from graphlab.rewriting.rules import RulePass


class PassOption(NamedTuple):
    name: str
    type: Any
    default: Any  # MISSING if the option is required.
    help: str

    @property
    def required(self) -> bool:
        return self.default is MISSING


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
