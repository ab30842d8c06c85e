"""The child process, with a library that starts at once."""

import os
import signal
import sys
import time

import pytest

import graphlab as gl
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


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the limit.")
def test_a_job_gets_the_memory_that_the_user_allows(monkeypatch):
    allocate = (exec, "import numpy; numpy.empty(2_000_000_000, 'u1')")
    for allowed, options in (("0.1", {}), ("3", {"most_bytes": 10**8})):
        monkeypatch.setenv("GRAPHLAB_MEMORY_GB", allowed)
        with pytest.raises(RunError) as refusal:
            call(LIBRARY, 60, *allocate, **options)
        assert refusal.value.args[0].code == "memory_limit"
    assert call(LIBRARY, 60, *allocate) is None


@pytest.mark.parametrize("text", ["lots", "0", "nan"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, text):
    monkeypatch.setenv("GRAPHLAB_MEMORY_GB", text)
    with pytest.raises(gl.UsageError, match="GRAPHLAB_MEMORY_GB"):
        call(LIBRARY, 60, abs, -1)
