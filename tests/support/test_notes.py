import copy
import pickle

import pytest

import graphlab as gl
from graphlab.support.notes import Note, Option, code_of, join_notes, worded

NOTE = Note("open_size", "{name!r} is open. Give it with {option:shapes}.", name="{batch}")


def as_flag(option):
    return f"--{option.name}"


def test_each_interface_names_an_option_its_own_way():
    assert NOTE == "'{batch}' is open. Give it with shapes=."
    assert worded(NOTE, as_flag) == "'{batch}' is open. Give it with --shapes."


def test_a_note_inside_an_error_inside_a_note_is_worded_too():
    outer = Note("failed", "It failed: {cause}", cause=gl.UsageError(NOTE))
    assert worded(gl.PassError(outer), as_flag).endswith("Give it with --shapes.")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda note: pickle.loads(pickle.dumps(note))])
def test_a_copy_keeps_its_code_and_facts(clone):
    copied = clone(NOTE)
    assert (copied, copied.code, copied.facts) == (NOTE, "open_size", {"name": "{batch}"})


def test_joined_notes_and_options_with_values_are_worded_late():
    advice = Note("strict", "Try {lax}.", lax=Option("strict", False))
    whole = join_notes("{plain}", "", gl.UsageError(NOTE), advice)
    assert whole == f"{{plain}} {NOTE} Try strict=False."
    assert worded(whole, as_flag).endswith("--shapes. Try --strict.")
    assert (code_of(gl.PassError(whole)), code_of("plain")) == ("open_size", "")


@pytest.mark.parametrize("why", ["it is gone", "it is gone.", gl.FormatError("it is gone.")])
def test_a_cause_ends_with_one_full_stop(why):
    assert Note("failed", "No: {why}. Retry.", why=why) == "No: it is gone. Retry."
