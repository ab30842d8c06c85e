"""Progress, errors and outcomes. Each is shown at the place whose gesture caused it."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import traitlets

from graphlab.pipeline.catalog import built_in_passes, options
from graphlab.support.errors import GraphlabError
from graphlab.support.notes import Option, as_argument, remark_of, worded
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import spell_sizes

_OWN_FAULT = "graphlab failed here, through a fault of its own. Your work is as it was."

SIZES, DEVICES = "Input sizes", "Devices"
FREE = "Move state too"
CONSENT = "Allow ops that write files or call Python"
OPTIMIZER = "With the runtime's own optimizer on"
_CONTROLS = {
    "shapes": f"“{SIZES}”",
    "batch_size": f"“{SIZES}”",
    "machine": f"“{DEVICES}”",
    "seconds": "“Profile” under Costs",
    "allow_side_effects": f"“{CONSENT}”",
    "runtime_optimizer": f"“{OPTIMIZER}”",
    "free": f"“{FREE}” under Schedule",
    "seed": "“Seed”",
    "fetch": "“fetch” under Model",
    "feed": "“feed” under Model",
    "tags": "“Tags” under Model",
    "saver": "“Saver” under Model",
}


def for_explorer(remark: object) -> str:
    """Word a note or an error so that it names controls where Python names arguments."""
    return worded(remark, _as_control)


def _as_control(option: Option) -> str:
    value = "" if option.value is None or option.value is True else f" ({_typed(option)})"
    if option.name in _CONTROLS:
        return _CONTROLS[option.name] + value
    if any(option.name == own.name for cls in built_in_passes().values() for own in options(cls)):
        return f"“{option.name}”{value} under Options"
    return f"{as_argument(option)} in Python"


def _typed(option: Option) -> str:
    return sizes_text(option.value) if option.name == "shapes" else repr(option.value)


def sizes_text(shapes: Shapes) -> str:
    """Spell sizes as their field takes them: `batch=8 x=1,224,224,3`."""
    return " ".join(f"{name}={spell_sizes(sizes)}" for name, sizes in shapes.items())


class Status(NamedTuple):
    kind: str = ""  # "busy" or "error"
    text: str = ""
    place: object = None  # A view, or None for the timeline.
    detail: str = ""


class Notice(NamedTuple):
    """What came of a gesture that worked."""

    outcome: str = ""
    warnings: tuple[str, ...] = ()
    place: object = None


class Messages(traitlets.HasTraits):
    status = traitlets.Instance(Status, ())
    notice = traitlets.Instance(Notice, ())
    bad_entry: GraphlabError | None = None  # Of the settings, until it is mended.
    _gesture_place: object = None

    @contextmanager
    def working(
        self, doing: str = "", *, place: object = None, is_gesture: bool = True
    ) -> Iterator[None]:
        """Show a failure in words, since nobody would see it raised."""
        outer_place = self._gesture_place
        if is_gesture:
            self.clear_messages()
            self._gesture_place = place
        try:
            with self.busy(doing, place):
                yield
        except GraphlabError as error:
            self.status = Status("error", remark_of(error), place)
        except KeyboardInterrupt:
            self.status = Status("error", "Interrupted.", place)
        except MemoryError:
            self.status = Status("error", "This needs more memory than the kernel has.", place)
        except Exception:
            self.status = Status("error", _OWN_FAULT, place, traceback.format_exc())
        finally:
            self._gesture_place = outer_place

    @contextmanager
    def busy(self, doing: str, place: object = None) -> Iterator[None]:
        earlier = self.status
        if doing and earlier.kind != "error":
            self.status = Status("busy", doing, place)
        try:
            yield
        finally:
            if self.status.kind == "busy":
                self.status = earlier

    def progress(self, text: str) -> None:
        if self.status.kind == "busy":
            self.status = self.status._replace(text=text)

    def tell(self, outcome: str, *warnings: str) -> None:
        self.notice = Notice(outcome, warnings, self._gesture_place)

    def clear_messages(self) -> None:
        self.notice = Notice()
        if self.status.kind == "error":
            self.status = Status()
