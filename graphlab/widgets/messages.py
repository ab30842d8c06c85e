"""Progress, errors and outcomes. Each is shown at the place whose gesture caused it."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import traitlets

from graphlab.support.errors import GraphlabError

_OWN_FAULT = "graphlab failed here, through a fault of its own. Your work is as it was."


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
    _status = traitlets.Instance(Status, ())
    _notice = traitlets.Instance(Notice, ())
    _gesture_place: object = None

    @contextmanager
    def _working(
        self, doing: str = "", *, place: object = None, is_gesture: bool = True
    ) -> Iterator[None]:
        """Show a failure in words, since nobody would see it raised."""
        outer_place = self._gesture_place
        if is_gesture:
            self._clear_messages()
            self._gesture_place = place
        try:
            with self._busy(doing, place):
                yield
        except GraphlabError as error:
            self._status = Status("error", str(error), place)
        except KeyboardInterrupt:
            self._status = Status("error", "Interrupted.", place)
        except MemoryError:
            self._status = Status("error", "This needs more memory than the kernel has.", place)
        except Exception:
            self._status = Status("error", _OWN_FAULT, place, traceback.format_exc())
        finally:
            self._gesture_place = outer_place

    @contextmanager
    def _busy(self, doing: str, place: object = None) -> Iterator[None]:
        earlier = self._status
        if doing and earlier.kind != "error":
            self._status = Status("busy", doing, place)
        try:
            yield
        finally:
            if self._status.kind == "busy":
                self._status = earlier

    def _progress(self, text: str) -> None:
        if self._status.kind == "busy":
            self._status = self._status._replace(text=text)

    def _tell(self, outcome: str, *warnings: str) -> None:
        self._notice = Notice(outcome, warnings, self._gesture_place)

    def _clear_messages(self) -> None:
        self._notice = Notice()
        if self._status.kind == "error":
            self._status = Status()
