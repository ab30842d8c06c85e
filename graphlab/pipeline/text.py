"""Pipeline text: `prune_unreachable,model_pruner(disable=['feeds_merge'])`.

It is Python's syntax for calls with literal arguments. It is parsed, never evaluated.
"""

import ast
import warnings
from dataclasses import fields

from graphlab.passes import Pass
from graphlab.pipeline.catalog import built_in_passes, user_passes
from graphlab.pipeline.presets import PRESETS, Preset
from graphlab.support.errors import LimitError, UsageError, did_you_mean
from graphlab.support.limits import MAX_PIPELINE_CHARACTERS

_WORDS = {"true": True, "false": False, "nan": float("nan"), "inf": float("inf")}
_EXAMPLE = "Write it like: prune_unreachable,model_pruner(disable=['feeds_merge'])"


def parse_pipeline(text: str) -> list[Pass | Preset]:
    entries = _expression(f"[{text}\n]", text)
    if not isinstance(entries, ast.List):
        raise UsageError(f"Cannot read the pipeline {text[:200]!r}. {_EXAMPLE}")
    return [_entry(entry) for entry in entries.elts]


def parse_value(text: str) -> object:
    """Read a literal such as `0.5`, `false` or `[1, 2]`. Anything else is a string."""
    try:
        return _value(_expression(text.strip(), text))
    except UsageError:
        return text


def _expression(source: str, text: str) -> ast.expr:
    if len(text) > MAX_PIPELINE_CHARACTERS:
        raise LimitError(
            f"The pipeline is past the limit of {MAX_PIPELINE_CHARACTERS:,} characters."
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # A pattern's backslashes stay as typed.
            return ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else "it is not plain, or too deep"
        raise UsageError(f"Cannot read the pipeline {text[:200]!r}: {cause}. {_EXAMPLE}") from error


def _entry(node: ast.expr) -> Pass | Preset:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    if not isinstance(call.func, ast.Name):
        raise UsageError(f"Column {node.col_offset} of the pipeline names no pass. {_EXAMPLE}")
    name = call.func.id
    if name in PRESETS:
        if call.args or call.keywords:
            raise UsageError(f"The preset {name} takes no options. List its passes instead.")
        return PRESETS[name]

    known = user_passes() | built_in_passes()
    if name not in known:
        raise UsageError(
            f"There is no pass or preset {name!r}.{did_you_mean(name, [*known, *PRESETS])} "
            "`graphlab passes` lists them."
        )
    options = [field.name for field in fields(known[name])]
    for keyword in call.keywords:
        if keyword.arg not in options:
            raise UsageError(
                f"{name} has no option {keyword.arg!r}.{did_you_mean(keyword.arg or '', options)} "
                f"It has: {', '.join(options) or 'none'}."
            )
    given = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    try:
        return known[name](*map(_value, call.args), **given)
    except TypeError as error:
        raise UsageError(f"Wrong options for {name}: {error}.") from error


def _value(node: ast.expr | None) -> object:
    """Read a literal. A bare word is a string, so that a shell needs no inner quotes."""
    match node:
        case ast.Name(id=word):
            return _WORDS.get(word, word)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values) if all(
            isinstance(k, ast.Constant | ast.Name) for k in keys
        ):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.UnaryOp(op=ast.USub(), operand=ast.Name(id="inf")):
            return -float("inf")
    try:
        return ast.literal_eval(node or "")
    except (ValueError, TypeError, SyntaxError, RecursionError) as error:
        raise UsageError(
            f"An option must be a plain value; put names in quotes. {_EXAMPLE}"
        ) from error
