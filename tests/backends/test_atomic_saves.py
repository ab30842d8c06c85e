"""A save that runs out of room or is interrupted leaves the earlier output whole."""

import resource
import sys
from contextlib import contextmanager, suppress
from itertools import count

import onnx
import pytest

import graphlab as gl
from graphlab.support import files

SAMPLE_OF_OUTPUT = {
    "m.pb": "frozen_dropout",
    "m.pbtxt": "control_gates",
    "m.meta.gz": "parameter_servers",
    "folder": "keras_classifier",
    "m.tflite": "tflite_classifier",
    "m.onnx": "onnx_branches",
    "external.onnx": "onnx_branches",
}


@pytest.fixture
def resave(tmp_path):
    """Save a sample, and return a function that saves its cleaned form over it."""

    def prepare(name):
        source = gl.datasets.path(SAMPLE_OF_OUTPUT[name])
        if name == "external.onnx":
            proto, source = onnx.load(source), tmp_path / name
            onnx.save(proto, source, save_as_external_data=True, size_threshold=0)
        trace = gl.run(gl.load(source))
        target = gl.save(trace[0].model, tmp_path / "out" / name)
        return lambda step=-1: gl.save(trace[step].model, target)

    return prepare


def contents(tmp_path, hidden=True):
    folder = tmp_path / "out"
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {
        name: path.is_file() and path.read_bytes()
        for name, path in paths.items()
        if hidden or not name.startswith(".")
    }


@contextmanager
def at_each_line_of_staging(action):
    def trace(frame, event, _):
        if frame.f_code.co_filename != files.__file__:
            return None
        if event == "line":
            action()
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(earlier)


@pytest.mark.parametrize("name", SAMPLE_OF_OUTPUT)
def test_the_system_refuses_a_write_midway(resave, tmp_path, name):
    save, limits = resave(name), resource.getrlimit(resource.RLIMIT_FSIZE)
    before = contents(tmp_path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(gl.FormatError, match=r"File too large\. Nothing there was changed"):
            save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "can_exchange"),
    [("m.pb", True), ("folder", True), ("folder", False), ("external.onnx", True)],
)
def test_an_interrupt_at_any_line(resave, tmp_path, monkeypatch, name, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(files, "_exchange", lambda *_: False)
    save, outcomes = resave(name), []
    before, _, after = contents(tmp_path), save(), contents(tmp_path)
    assert before != after
    save(0)
    for line in count():
        lines = iter(range(line))

        def interrupt(lines=lines):
            if next(lines, None) is None:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt), at_each_line_of_staging(interrupt):
            save()
            break
        outcomes.append([before, after].index(contents(tmp_path, hidden=False)))
        if outcomes[-1]:
            save(0)
    assert set(outcomes) == {0, 1}


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux swaps folders in one step.")
@pytest.mark.parametrize("name", SAMPLE_OF_OUTPUT)
def test_what_a_killed_process_would_leave(resave, tmp_path, name):
    save, moments = resave(name), []
    with at_each_line_of_staging(lambda: moments.append(contents(tmp_path, hidden=False))):
        save()
    if name == "external.onnx":  # Two files cannot move at once, so the model is briefly absent.
        moments = [moment for moment in moments if name in moment]
    assert moments[0] != moments[-1]
    assert all(moment in (moments[0], moments[-1]) for moment in moments)


def test_a_file_does_not_replace_a_folder(resave, tmp_path):
    save = resave("external.onnx")
    (tmp_path / "out" / "external.onnx.data").unlink()
    (tmp_path / "out" / "external.onnx.data" / "mine").mkdir(parents=True)
    before = contents(tmp_path)
    with pytest.raises(gl.FormatError, match="is a folder"):
        save()
    assert contents(tmp_path) == before
