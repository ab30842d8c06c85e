"""Asking what a remark says by its code, so that its wording is free to change."""

from graphlab.support.notes import Note


def notes(*remarks):
    """Return these notes, and all the notes in them, by their codes."""
    found = {}
    for note in remarks:
        if isinstance(note, Note):
            found |= {note.code: note} | notes(*note.facts.values())
    return found
