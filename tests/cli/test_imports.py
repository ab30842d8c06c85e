"""A command, and a child process, import only what they need."""

import subprocess
import sys

import pytest

import graphlab as gl
from graphlab.backends.registry import FORMATS

NUMERIC = {"numpy", "pandas", "pyarrow", "scipy", "google.protobuf"}
RUNTIMES = {"tensorflow", "onnx", "onnxruntime", "ai_edge_litert", "torch"}
VIEWS = {"plotly", "ipywidgets", "jinja2", "pygraphviz", "distributed", "loky"}
VIEWS |= {f"graphlab.{name}" for name in ("reporting", "verification", "measuring", "splitting")}


def imported(*arguments, folder=None):
    command = [sys.executable, "-X", "importtime", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True, cwd=folder).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


@pytest.mark.parametrize("arguments", [["--help"], ["check", "--help"]])
def test_help_needs_no_numeric_library(arguments):
    modules = imported("-m", "graphlab", *arguments)
    assert "click" in modules
    assert not modules & NUMERIC


def test_cleaning_up_needs_no_runtime_and_no_view(tmp_path):
    model = gl.datasets.path("two_towers")
    modules = imported("-m", "graphlab", "optimize", model, "-o", tmp_path / "out.meta")
    assert "pandas" in modules
    assert not modules & (RUNTIMES | VIEWS | {"scipy.sparse"})


def test_a_child_runs_onnx_without_the_tables():
    library = FORMATS["onnx"].runtime.library
    script = f"import graphlab.backends.onnx.session, {library.module}"
    assert imported("-c", script) & NUMERIC == {"numpy"}


@pytest.mark.parametrize("package", [gl, gl.analysis])
def test_names_that_are_not_loaded_yet_are_listed_and_found(package):
    assert dir(package) == sorted(package.__all__)
    assert all(getattr(package, name) is not None for name in package.__all__)
    assert not hasattr(package, "load_all")
