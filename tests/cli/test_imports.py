"""A command, and a child process, import only what they need."""

import subprocess
import sys

import pytest

import graphlab as gl
from graphlab.backends.registry import FORMATS

COMMAND = "from graphlab.cli import main; main()"
NUMERIC = {"numpy", "pandas", "pyarrow", "scipy", "google.protobuf"}
RUNTIMES = {"tensorflow", "onnxruntime", "ai_edge_litert", "torch"}
VIEWS = {"plotly", "ipywidgets", "jinja2", "pygraphviz", "distributed", "loky"}
VIEWS |= {f"graphlab.{name}" for name in ("reporting", "verification", "measuring", "splitting")}


def imported(code, *arguments):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [sys.executable, "-c", f"{listing}; {code}", *map(str, arguments)]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


@pytest.mark.parametrize("arguments", [["--help"], ["check", "--help"]])
def test_help_needs_no_numeric_library(arguments):
    modules = imported(COMMAND, *arguments)
    assert "click" in modules
    assert not modules & NUMERIC


def test_cleaning_up_needs_no_runtime_and_no_view(tmp_path):
    model = gl.datasets.path("onnx_branches")
    modules = imported(COMMAND, "optimize", model, "-o", tmp_path / "out.onnx")
    assert "pandas" in modules
    assert modules & (RUNTIMES | VIEWS | {"scipy.sparse"}) == set()


def test_a_child_runs_onnx_without_the_tables():
    library = FORMATS["onnx"].runtime.library
    script = f"import graphlab.backends.onnx.session, {library.module}"
    assert imported(script) & NUMERIC == {"numpy"}


@pytest.mark.parametrize("package", [gl, gl.analysis])
def test_names_that_are_not_loaded_yet_are_listed_and_found(package):
    assert dir(package) == sorted(package.__all__)
    assert all(getattr(package, name) is not None for name in package.__all__)
    assert not hasattr(package, "load_all")
