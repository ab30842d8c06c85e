"""Device names: `/job:worker/replica:0/task:1/device:GPU:0`, with any part left out."""

from __future__ import annotations

import re
from dataclasses import astuple, dataclass, fields, replace
from typing import Any

from graphlab.support.errors import UsageError

_NAME = r"[A-Za-z][A-Za-z0-9_]*"
_NUMBER = r"[0-9]{1,9}|\*"
_PART = re.compile(
    rf"job:(?P<job>{_NAME}|\*)"
    rf"|replica:(?P<replica>{_NUMBER})"
    rf"|task:(?P<task>{_NUMBER})"
    rf"|device:(?P<type>{_NAME}|\*)(?::(?P<index>{_NUMBER}))?"
    rf"|(?P<legacy_type>cpu|gpu|CPU|GPU):(?P<legacy_index>{_NUMBER})"
)
_PYTORCH = re.compile(r"(?P<type>cpu|cuda|meta|mps|xpu|xla|hpu|mtia)(?::(?P<index>[0-9]{1,9}))?")


@dataclass(frozen=True)
class Device:
    """A device, or a request for one. A field that is None is left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    index: int | None = None

    @classmethod
    def parse(cls, name: str) -> Device:
        """Parse the parts in any order. The last repeat wins, and `*` leaves a field open.

        Also takes `CPU:1` and `/device:cpu:1`, which TensorFlow's Python importer repairs, and
        PyTorch's `cpu` and `cuda:1`.
        """
        found: dict[str, Any] = {}
        if torch := _PYTORCH.fullmatch(name):
            kind = "GPU" if torch["type"] == "cuda" else torch["type"].upper()
            return cls(type=kind, index=int(torch["index"] or 0))
        for part in filter(None, name.split("/")):
            if not (match := _PART.fullmatch(part)):
                raise UsageError(
                    f"{name!r} is not a device name: cannot read {part!r}. "
                    "Write it like /job:worker/task:0/device:GPU:1."
                )
            if match["type"]:
                found["index"] = None
            for group, text in match.groupdict().items():
                if text is not None:
                    value = None if text == "*" else int(text) if text.isdigit() else text
                    found[group.removeprefix("legacy_")] = value
        if found.get("type") in ("cpu", "gpu"):
            found["type"] = found["type"].upper()
        return cls(**found)

    def __str__(self) -> str:
        parts = [("job", self.job), ("replica", self.replica), ("task", self.task)]
        text = "".join(f"/{label}:{value}" for label, value in parts if value is not None)
        if self.type is None and self.index is None:
            return text
        return f"{text}/device:{self.type or '*'}:{'*' if self.index is None else self.index}"

    def conflicts(self, other: Device) -> list[str]:
        """Name the fields that both set, to different values."""
        return [
            field.name
            for field, mine, theirs in zip(fields(self), astuple(self), astuple(other), strict=True)
            if None not in (mine, theirs) and mine != theirs
        ]

    def filled_from(self, other: Device) -> Device:
        """Take from `other` the fields that are open here."""
        return replace(other, **{k: value for k, value in vars(self).items() if value is not None})

    def merged(self, other: Device, *, soft: bool = False) -> Device:
        """Unite two requests. Soft placement opens a conflicting index, or type and index."""
        conflicts = self.conflicts(other)
        if conflicts and not (soft and set(conflicts) <= {"type", "index"}):
            raise UsageError(f"{self} and {other} ask for a different {conflicts[0]}.")
        united = self.filled_from(other)
        if "type" in conflicts:
            return replace(united, type=None, index=None)
        return replace(united, index=None) if conflicts else united


def canonical_device(name: str) -> str:
    """Spell a device one way, so that `/gpu:0` equals `/device:GPU:0`. Nonsense stays as it is."""
    try:
        return str(Device.parse(name))
    except UsageError:
        return name


def short_device(name: str) -> str:
    """Spell a device for a label: `/job:ps/task:0/device:CPU:0` is `ps/0/CPU:0`."""
    return re.sub(r"(job|task|device):", "", canonical_device(name)).lstrip("/")
