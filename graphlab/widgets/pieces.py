"""The part of Placement that cuts the model into pieces, and verifies and saves them."""

from collections.abc import Callable, Collection
from typing import Any

import ipywidgets

from graphlab.splitting import Split, split
from graphlab.support.errors import UsageError
from graphlab.support.notes import join_notes
from graphlab.support.wording import counted
from graphlab.widgets.controls import column, form, row, show_if, text, whole_number
from graphlab.widgets.elements import Markup
from graphlab.widgets.export import Target
from graphlab.widgets.table import TableMenu
from graphlab.widgets.view import View


class Pieces(ipywidgets.VBox):  # type: ignore[misc]
    """`supported` gives the op types that are chosen for an accelerator."""

    def __init__(self, view: View, supported: Callable[[], Collection[str]]) -> None:
        self._view, self._summary, self._outcome, self._notes = view, Markup(), Markup(), Markup()
        self._count = text("Pieces", "2", "120px")
        self._at = text("or start them at", "modules", "280px")
        self._target = Target("to folder", "pieces", "210px")
        self.partitions = view.submit(
            "Make these partitions pieces", lambda: self._split(supported=supported()), "Splitting"
        )
        tables = {
            "pieces": lambda: self._pieces.readable_table().reset_index(),
            "what crosses": lambda: self._pieces.crossings,
        }
        self._menu = TableMenu(view, tables)
        verify = row(view.submit("Verify pieces", self._verify, "Running the pieces"))
        save = self._target.form(view.submit("Save pieces", self._save, "Saving"))
        self._result = column(self._summary, self._menu, self._notes, row(verify, save))
        asking = form(
            self._count, self._at, view.submit("Split", self._split_as_typed, "Splitting")
        )
        super().__init__([asking, self._result, self._outcome])

    def draw(self) -> None:
        pieces = self._view.session.performance.split_of(self._view.model)
        show_if(pieces, self._result)
        self._outcome.say()
        if pieces:
            self._summary.say("The map can be coloured by piece.", lead=pieces.headline)
            self._notes.say(join_notes(*pieces.notes))
            self._menu.draw()

    @property
    def _pieces(self) -> Split:
        if (pieces := self._view.session.performance.split_of(self._view.model)) is None:
            raise UsageError("The step, the sizes or the machine have changed. Split again.")
        return pieces

    def _split_as_typed(self) -> None:
        """A machine has the say, unless another number of pieces is asked for."""
        at, machine = self._at.value.replace(",", " ").split(), self._view.session.machine
        count = len(at) + 1 if at else whole_number(self._count)
        if machine is not None and count in (None, len(machine.devices)):
            self._split(into=machine, at=at or None)
        else:
            self._split(into=2 if count is None else count, at=at or None)

    def _split(self, **options: Any) -> None:
        session, model = self._view.session, self._view.model
        known = session.performance
        times = known.profile(session.trace, session.step)
        pieces = split(model, shapes=known.shapes_for(model), seconds=times, **options)
        session.performance = known.with_split(model, pieces)

    def _verify(self) -> None:
        check = self._pieces.verify().iloc[0]
        self._outcome.say(join_notes(f"{check['verdict'].replace('_', ' ')}:", check["detail"]))

    def _save(self) -> None:
        pieces = self._pieces
        folder = self._target.take(lambda folder: [folder / name for name in pieces.file_names])
        files, needs = pieces.write(folder)
        self._outcome.say(f"Wrote {counted(len(files), 'piece')} to {folder}.", needs)
