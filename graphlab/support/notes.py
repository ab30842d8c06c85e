"""What graphlab remarks on: a code and facts, which each interface puts into its own words."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias


class Option(NamedTuple):
    """An option that a note names, and the value to give it, if the note says which."""

    name: str
    value: Any = None


Spelling: TypeAlias = Callable[[Option], str]
"""Names an option as an interface shows it: `shapes=`, `--shape`, or the label of a control."""


def as_argument(option: Option) -> str:
    return f"{option.name}={'' if option.value is None else repr(option.value)}"


class Note(str):
    """A remark that reads as its wording for Python. Code asks for its `code` and `facts`.

    In the template, `{option:shapes}` is whatever sets that option in the interface at hand, and
    `{node}` is a fact. A fact may be another note, an error, or an `Option` with its value. Text
    from a model goes into the facts. An f-string makes plain text of a note: use `join_notes`.

    A cause may be a clause or a whole sentence: `{why}.` adds no second full stop.
    """

    code: str
    template: str
    facts: Mapping[str, Any]

    def __new__(cls, code: str, template: str, /, **facts: Any) -> Self:
        note = super().__new__(cls, _filled(template, facts, as_argument))
        note.code, note.template, note.facts = code, template, facts
        return note

    def __getnewargs_ex__(self) -> tuple[tuple[str, str], dict[str, Any]]:
        return (self.code, self.template), dict(self.facts)


def join_notes(*remarks: object, by: str = " ") -> Note:
    """Join the notes, errors and texts that are not empty. It has the first code among them."""
    parts = {f"part_{at}": remark for at, remark in enumerate(filter(None, remarks))}
    code = next(filter(None, map(code_of, remarks)), "")
    return Note(code, by.join(f"{{{name}}}" for name in parts), **parts)


def remark_of(error: Exception) -> str:
    """Return an error's message, as the note that it was raised with if it has one."""
    return next((given for given in error.args if isinstance(given, Note)), None) or str(error)


def code_of(remark: object) -> str:
    """Return the code of a note, or of an error that was raised with one. Other text has none."""
    return getattr(remark_of(remark) if isinstance(remark, Exception) else remark, "code", "")


def worded(remark: object, spelling: Spelling) -> str:
    """Word a note, or an error that was raised with one. Any other text stays as it is."""
    if isinstance(remark, Exception):
        remark = remark_of(remark)
    if isinstance(remark, Option):
        return spelling(remark)
    if isinstance(remark, Note):
        return _filled(remark.template, remark.facts, spelling)
    return str(remark)


def worded_within(value: Any, spelling: Spelling) -> Any:
    """Word every note among nested dicts and lists."""
    if isinstance(value, dict):
        return {key: worded_within(item, spelling) for key, item in value.items()}
    if isinstance(value, list):
        return [worded_within(item, spelling) for item in value]
    return worded(value, spelling) if isinstance(value, Note) else value


def _filled(template: str, facts: Mapping[str, Any], spelling: Spelling) -> str:
    texts = {
        name: worded(fact, spelling) if isinstance(fact, Note | Option | Exception) else fact
        for name, fact in facts.items()
    }
    for name, text in texts.items():
        if isinstance(text, str) and text.endswith("."):
            template = template.replace(f"{{{name}}}.", f"{{{name}}}")
    return template.format_map({"option": _Options(spelling), **texts})


class _Options(NamedTuple):
    spelling: Spelling

    def __format__(self, name: str) -> str:
        return self.spelling(Option(name))
