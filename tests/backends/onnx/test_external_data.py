"""Weights in other files: not read by analysis, carried by saving, never outside the folder."""

import errno
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphlab as gl
from graphlab.backends.onnx import external_data
from tests.backends.onnx.models import X, parse, run

WEIGHTS = {"w": X * 3, "in_branch": X * 7, "unused": np.ones(1000, "f4")}
EXPECTED = {"y": X * WEIGHTS["w"] + WEIGHTS["in_branch"]}


@pytest.fixture
def path(tmp_path):
    proto = parse(
        """g (float[2] x, bool p) => (float[2] y) {
            y = If(p) <
                then_branch = t () => (float[2] a) { m = Mul(x, w) a = Add(m, in_branch) },
                else_branch = e () => (float[2] b) { b = Neg(x) }
            >
        }""",
        **WEIGHTS,
    )
    proto.graph.node[0].attribute[0].g.initializer.append(proto.graph.initializer.pop(1))
    path = tmp_path / "source" / "model.onnx"
    path.parent.mkdir()
    onnx.save(proto, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def point(path, **entries):
    """Change where the weight `w` says that its data is."""
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(proto.SerializeToString())


def assert_refused(path, cause):
    trace = gl.run(gl.load(path), "prune_unreachable")
    assert cause in trace.model.warnings[0]
    for target in (path.parent / "beside.onnx", path.parent.parent / "out" / "apart.onnx"):
        with pytest.raises(gl.FormatError, match=cause):
            gl.save(trace.model, target)
        assert not target.exists()
    with pytest.raises(gl.FormatError, match=cause):
        gl.run(trace, "onnx_runtime")
    (verdict,) = gl.verify(trace).itertuples()
    assert verdict.verdict == "not_run"
    assert cause in verdict.detail


def test_analysis_needs_no_data(path):
    (path.parent / "weights.bin").unlink()
    assert list(gl.run(gl.load(path)).steps["weight_bytes"].iloc[[0, -1]]) == [4016, 16]
    assert_refused(path, "missing")


def test_saving_elsewhere_copies_only_the_data_in_use(path, tmp_path):
    saved = gl.save(gl.run(gl.load(path)).model, tmp_path / "out" / "small.onnx")
    (path.parent / "weights.bin").unlink()
    np.testing.assert_equal(run(saved, x=X, p=True), EXPECTED)
    assert (saved.parent / "small.onnx.data").stat().st_size < 100


def test_saving_over_the_source_shares_its_data(path):
    trace, data = gl.run(gl.load(path)), (path.parent / "weights.bin").read_bytes()
    np.testing.assert_equal(run(gl.save(trace.model, path), x=X, p=True), EXPECTED)
    assert sorted(file.name for file in path.parent.iterdir()) == ["model.onnx", "weights.bin"]
    with pytest.raises(gl.FormatError, match="holds the model's external data"):
        gl.save(trace.model, path.parent / "weights.bin")
    assert (path.parent / "weights.bin").read_bytes() == data


def test_onnx_runtime_reads_the_data_in_place(path, tmp_path):
    trace = gl.run(gl.load(path), "prune_unreachable, onnx_runtime")
    assert set(gl.verify(trace)["verdict"]) == {"equal"}
    saved = gl.save(trace.model, tmp_path / "out" / "optimized.onnx")
    np.testing.assert_equal(run(saved, x=X, p=True), EXPECTED)


@pytest.mark.parametrize(
    "location",
    [
        "../private.bin",
        "sub/../../private.bin",
        "..\\private.bin",
        "{}/private.bin",
        "link",
        "up/private.bin",
    ],
)
def test_data_outside_the_folder_is_not_followed(location, path, tmp_path):
    (tmp_path / "private.bin").write_bytes(bytes(64))
    (path.parent / "sub").mkdir()
    (path.parent / "link").symlink_to(tmp_path / "private.bin")
    (path.parent / "up").symlink_to(tmp_path)
    point(path, location=location.format(tmp_path))
    assert_refused(path, "outside the model's folder")


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"offset": -8}, "past the end"),
        ({"length": 1 << 60}, "past the end"),
        ({"offset": "start"}, "no number"),
        ({"location": ""}, "names no file"),
        ({"location": "."}, "missing"),
        ({"location": "x" * 5000}, "missing"),
    ],
)
def test_a_damaged_reference(entries, cause, path):
    point(path, **entries)
    assert_refused(path, cause)


def test_bytes_have_no_folder(path, tmp_path, monkeypatch):
    monkeypatch.chdir(path.parent)
    with pytest.raises(gl.FormatError, match="Load the model by its path"):
        gl.save(gl.load(path.read_bytes()), tmp_path / "copy.onnx")


def test_a_full_disk_leaves_the_earlier_files(path, tmp_path, monkeypatch):
    def chunks(offsets):
        yield b"half"
        raise OSError(errno.ENOSPC, "No space left on device")

    trace = gl.run(gl.load(path))
    saved = gl.save(trace[0].model, tmp_path / "out" / "copy.onnx")
    before = {file: file.read_bytes() for file in saved.parent.iterdir()}
    monkeypatch.setattr(external_data, "chunks", chunks)
    with pytest.raises(gl.FormatError, match="No space"):
        gl.save(trace.model, saved)
    assert {file: file.read_bytes() for file in saved.parent.iterdir()} == before


def overwrite(file):
    file.write_bytes(bytes(file.stat().st_size))


def swap_keeping_the_time(file):
    other = file.with_name("other")
    other.write_bytes(bytes(file.stat().st_size))
    shutil.copystat(file, other)
    other.replace(file)


@pytest.mark.parametrize("damage", [Path.unlink, overwrite, swap_keeping_the_time])
def test_data_that_went_or_changed_after_loading_is_refused(damage, path, tmp_path):
    model = gl.run(gl.load(path)).model
    saved = gl.save(model, tmp_path / "out" / "copy.onnx")
    damage(path.parent / "weights.bin")
    for target in (saved, path.parent / "beside.onnx"):
        with pytest.raises(gl.FormatError, match=r"weights\.bin.*(missing|changed)"):
            gl.save(model, target)
    np.testing.assert_equal(run(saved, x=X, p=True), EXPECTED)


def test_data_that_changes_while_it_is_copied_is_refused(path, tmp_path, monkeypatch):
    def chunks(offsets):
        overwrite(path.parent / "weights.bin")
        yield b""

    monkeypatch.setattr(external_data, "chunks", chunks)
    with pytest.raises(gl.FormatError, match="changed"):
        gl.save(gl.run(gl.load(path)).model, tmp_path / "copy.onnx")
    assert not (tmp_path / "copy.onnx").exists()
