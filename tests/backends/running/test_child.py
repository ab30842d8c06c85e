"""The child process, with a library that starts at once."""

import os
import signal
import time

import pytest

from graphlab.backends.running.child import ChildLostError, Library, RunError, call

LIBRARY = Library("Math", "math", "math")


def test_an_error_is_reported_and_the_child_is_used_again():
    child = call(LIBRARY, 60, os.getpid)
    with pytest.raises(RunError, match="invalid literal"):
        call(LIBRARY, 60, int, "x")
    assert call(LIBRARY, 60, os.write, 1, b"noise") == 5
    assert call(LIBRARY, 60, os.getpid) == child != os.getpid()


@pytest.mark.parametrize(
    ("timeout", "job", "message"),
    [
        (60, (signal.raise_signal, signal.SIGKILL), r"Math crashed \(Killed"),
        (0.2, (time.sleep, 600), "time limit of 0.2 s"),
    ],
)
def test_a_lost_child_is_replaced(timeout, job, message):
    with pytest.raises(ChildLostError, match=message):
        call(LIBRARY, timeout, *job)
    assert call(LIBRARY, 60, abs, -1) == 1
