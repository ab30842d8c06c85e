"""Slow work waits here until its line has been seen, so no test depends on a clock."""

import io
import queue
import re
import sys

import nbformat
import pytest
from nbclient import NotebookClient

import graphlab as gl
from graphlab.cli import main
from graphlab.support import progress
from graphlab.support.progress import showing

ERASE = "\r\x1b[K"


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.lines = queue.SimpleQueue()

    def isatty(self):
        return True

    def write(self, text):
        self.lines.put(text)
        return super().write(text)

    def await_line(self, pattern):
        while not re.search(pattern, self.lines.get(timeout=60)):
            pass


@pytest.fixture
def attach(monkeypatch):
    """pytest sets its own stderr after the fixtures have run."""

    def attach(stream, delay=0):
        monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
        monkeypatch.setattr(progress, "_TICK_SECONDS", 0.001)
        monkeypatch.setattr(sys, "stderr", stream)
        return stream

    return attach


def test_one_line_names_all_that_is_under_way_and_is_erased(attach):
    terminal = attach(Terminal())

    def slow(model):
        terminal.await_line(r"\d s \[#{5}\.{15}\] 25% outer: run: slow$")
        return gl.Edit(model)

    with showing("outer") as advance:
        advance(0.25)
        gl.run(gl.datasets.load("queue_training"), slow)
    assert terminal.getvalue().endswith(ERASE)
    assert "\n" not in terminal.getvalue()


def test_an_error_erases_the_line_and_a_name_cannot_steer_the_terminal(attach):
    terminal = attach(Terminal())
    with pytest.raises(KeyboardInterrupt), showing("a\x1b[2J\n" + "b" * 500):
        terminal.await_line(r"a\\x1b\[2J\\nb{10,200}$")
        raise KeyboardInterrupt
    assert terminal.getvalue().endswith(ERASE)


@pytest.mark.parametrize(
    ("stream", "delay", "shown"),
    [(io.StringIO, 0, True), (Terminal, 3600, True), (Terminal, 0, False), (Terminal, 0, str)],
    ids=["pipe", "quick", "off", "function"],
)
def test_nothing_is_shown(attach, stream, delay, shown):
    attached, model = attach(stream(), delay), gl.datasets.path("two_towers")
    with showing("outer", shown):
        gl.run(gl.load(model))
    assert attached.getvalue() == ""


def test_a_command_erases_the_line_before_it_prints(attach, monkeypatch, tmp_path):
    terminal, run = attach(Terminal()), gl.run
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(gl, "run", lambda *given: terminal.await_line("graphlab$") or run(*given))
    with pytest.raises(SystemExit):
        main.main(
            ["optimize", str(gl.datasets.path("queue_training")), "-o", str(tmp_path / "out.meta")]
        )
    *_, last_line, printed = terminal.getvalue().split(ERASE)
    assert "graphlab" in last_line
    assert "nodes" in printed


def test_a_cell_shows_one_line_and_ends_without_it():
    code = """
import threading
from graphlab.support import progress
progress.DELAY_SECONDS, seen = 0, threading.Event()
publisher = get_ipython().display_pub
publish = publisher.publish
publisher.publish = lambda *given, **named: (publish(*given, **named), seen.set())
with progress.showing("slow"):
    seen.wait(60)
"""
    shown = []

    class Client(NotebookClient):
        def process_message(self, message, *where):
            shown.extend(message["content"].get("data", {}).values())
            return super().process_message(message, *where)

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    Client(notebook).execute()
    assert shown[0].endswith(" s slow")
    assert [output.data for output in notebook.cells[0].outputs] == [{"text/plain": ""}]
