"""What graphlab remarks on: a code and facts, which each interface puts into its own words."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

Spelling: TypeAlias = Callable[[str], str]
"""Names an option as an interface shows it: `shapes=`, `--shape`, or the label of a control."""


def as_argument(option: str) -> str:
    return f"{option}="


class Note(str):
    """A remark that reads as its wording for Python. Code asks for its `code` and `facts`.

    In the template, `{node}` is a fact, which may be another note, and `{option:shapes}` is
    whatever sets that option in the interface at hand. Text from a model goes into the facts.
    """

    code: str
    template: str
    facts: Mapping[str, Any]

    def __new__(cls, code: str, template: str, /, **facts: Any) -> Self:
        note = super().__new__(cls, template.format(**facts, option=_Options(as_argument)))
        note.code, note.template, note.facts = code, template, facts
        return note

    def __getnewargs_ex__(self) -> tuple[tuple[str, str], dict[str, Any]]:
        return (self.code, self.template), dict(self.facts)


def worded(remark: object, spelling: Spelling) -> str:
    """Word a note, or an error that was raised with one. Any other text stays as it is."""
    if isinstance(remark, Exception) and len(remark.args) == 1:
        remark = remark.args[0]
    if not isinstance(remark, Note):
        return str(remark)
    facts = {
        name: worded(fact, spelling) if isinstance(fact, Note | Exception) else fact
        for name, fact in remark.facts.items()
    }
    return remark.template.format(**facts, option=_Options(spelling))


class _Options(NamedTuple):
    spelling: Spelling

    def __format__(self, option: str) -> str:
        return self.spelling(option)
