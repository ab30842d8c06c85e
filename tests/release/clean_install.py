"""Install graphlab outside the checkout, and use it there as a newcomer would."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cli import server

CHECKOUT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
THEIRS = ("tensorflow==2.19.*", "pandas==2.2.*")

USE = """
import importlib.util, pathlib, sys
import graphlab as gl

assert pathlib.Path(gl.__file__).is_relative_to(sys.prefix), gl.__file__
for extra in ("tensorflow", "onnx", "ai_edge_litert", "distributed"):
    assert importlib.util.find_spec(extra) is None, extra
for name in gl.datasets.names():
    try:
        gl.run(gl.datasets.load(name))
    except gl.MissingExtraError:
        assert name.startswith(("onnx", "tflite")), name
print(gl.datasets.path("two_towers"))
"""


def run(*command, folder, status=0):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stderr if status else done.stdout


def address_of(kind, folder):
    """Return the URL to install from. A git URL installs the last commit."""
    if kind == "git":
        return f"git+{CHECKOUT.as_uri()}"
    # By way of a source archive, so that both are known to be complete.
    run(UV, "build", "--python", sys.executable, "-o", folder, CHECKOUT, folder=folder)
    [wheel] = folder.glob("*.whl")
    return wheel.as_uri()


def install(*requirements, folder):
    """Return all that the environment then holds, with versions."""
    run(UV, "pip", "install", "--python", "env", *requirements, folder=folder)
    return set(run(UV, "pip", "freeze", "--python", "env", folder=folder).splitlines())


def check_commands(programs, folder):
    graphlab = programs / "graphlab"
    sample = run(programs / "python", "-c", USE, folder=folder).strip()
    run(graphlab, "report", sample, "-o", "report.html", folder=folder)
    assert "The graph shrank by" in (folder / "report.html").read_text()
    assert "1 run, 0 failed" in run(graphlab, "sweep", sample, "-o", "a.parquet", folder=folder)
    refusal = run(graphlab, "optimize", sample, "-o", "a.pb", "--verify", folder=folder, status=2)
    assert "'tensorflow' extra" in refusal


def check_lab(programs, folder):
    with server.lab([programs / "graphlab"], folder, folder / "home") as running:
        status, address, page = running.request("/")
        assert status == 200
        assert "/lab/tree/tour.ipynb" in address
        assert running.news_default() == "false"
        assert b"anywidget" in page
        assert b"@jupyter-widgets/jupyterlab-manager" in page
        assert json.loads(running.request("/api/contents/tour.ipynb")[2])["content"]["cells"]
    os.environ.update(server.private_settings(folder / "home"))
    run(programs / "jupyter-execute", "graphlab-notebooks/tour.ipynb", folder=folder)


def check_alone(address, programs, folder):
    install(f"graphlab @ {address}", folder=folder)
    check_commands(programs, folder)
    check_lab(programs, folder)
    return "without extras: report, sweep, lab and the tour all ran"


def check_beside(address, programs, folder):
    before = install(*THEIRS, folder=folder)
    moved = before - install(f"graphlab[tensorflow] @ {address}", folder=folder)
    assert not moved, f"Installing graphlab moved {sorted(moved)}"
    run(programs / "python", "-I", Path(__file__).with_name("freeze_keras.py"), folder=folder)
    return f"beside {' and '.join(THEIRS)}: nothing moved, and a Keras model was frozen"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["wheel", "git"])
    parser.add_argument("--beside", action="store_true", help=f"install {THEIRS} first")
    options = parser.parse_args()
    for inherited in ("PYTHONPATH", "VIRTUAL_ENV"):
        os.environ.pop(inherited, None)
    with tempfile.TemporaryDirectory(prefix="graphlab-install-") as scratch:
        folder = Path(scratch)
        run(UV, "venv", "--python", sys.executable, "env", folder=folder)
        check = check_beside if options.beside else check_alone
        outcome = check(address_of(options.kind, folder), folder / "env" / "bin", folder)
    print(f"Installed from {options.kind} {outcome}.")


if __name__ == "__main__":
    main()
