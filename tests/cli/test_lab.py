import ast
import ipaddress
import json
import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

import graphlab as gl
from graphlab.cli import main, notebooks
from graphlab.support.files import bundled
from tests.cli import server


def test_jupyterlab_starts_on_loopback_with_a_token_and_keeps_edits(tmp_path):
    folder = tmp_path / "work" / "graphlab-notebooks"
    folder.mkdir(parents=True)
    (folder / "tour.ipynb").write_text("my edits")
    (folder.parent / "jupyterlab.py").write_text("raise SystemExit('imported from the folder')")
    model = gl.datasets.path("control_gates")

    command = [sys.executable, "-m", "graphlab"]
    with server.lab(command, folder.parent, tmp_path / "home", str(model)) as running:
        sockets = psutil.Process(running.pid).net_connections("inet")
        addresses = [found.laddr.ip for found in sockets if found.status == "LISTEN"]
        assert addresses
        assert all(ipaddress.ip_address(address).is_loopback for address in addresses)
        assert len(running.token) >= 32
        assert running.request("/api/contents", with_token=False)[0] == 403

        [tour] = folder.glob("tour-control_gates-*.ipynb")
        status, address, _ = running.request("/")
        assert (status, address.rstrip("?").split("/lab/tree/")[-1]) == (200, tour.name)
        assert running.news_default() == "false"
        note = {"type": "file", "format": "text", "content": "saved"}
        assert running.request("/api/contents/note.txt", note)[0] == 201

    assert (folder / "note.txt").read_text() == "saved"
    assert (folder / "tour.ipynb").read_text() == "my edits"


@pytest.mark.parametrize(("user", "is_allowed"), [(0, True), (1000, False)])
def test_only_root_gets_allow_root(monkeypatch, user, is_allowed):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    assert ("--allow-root" in notebooks.jupyter_command(Path("tour.ipynb"), [])) is is_allowed


def test_the_users_own_jupyter_configuration_comes_first(monkeypatch):
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", "mine")
    mine, _ = notebooks.jupyter_environment()["JUPYTER_CONFIG_PATH"].split(os.pathsep)
    assert mine == "mine"


def test_every_notebook_is_copied_once(tmp_path):
    tour = notebooks.prepare_notebooks(tmp_path / "new", None)
    names = {path.name for path in bundled("notebooks").glob("*.ipynb")}
    assert {path.name for path in tour.parent.iterdir()} == names
    tour.write_text("my edits")
    assert notebooks.prepare_notebooks(tour.parent, None).read_text() == "my edits"


def test_a_models_tour_opens_that_model_whatever_its_name(tmp_path):
    stored = shutil.copy(gl.datasets.path("control_gates"), tmp_path / "blob")
    link = tmp_path / 'it\'s "{a}"); print(1) #.pb'
    link.symlink_to(stored)
    tour = notebooks.prepare_notebooks(tmp_path / "notebooks", link)

    cells = [cell for cell in json.loads(tour.read_text())["cells"] if cell["cell_type"] == "code"]
    calls = [
        node
        for cell in cells
        for node in ast.walk(ast.parse(cell["source"]))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "gl.load"
    ]
    assert [ast.literal_eval(call.args[0]) for call in calls] == [str(link)]
    assert notebooks.prepare_notebooks(tour.parent, tmp_path / "other" / link.name) != tour


def test_the_home_folder_stands_in_for_a_read_only_one(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write anywhere.
    assert notebooks.default_folder() == tmp_path / "graphlab-notebooks"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["missing.pb"], "There is no file"), (["--dir", "file/notebooks"], "Cannot write")],
)
def test_bad_input_fails_before_jupyter_starts(monkeypatch, tmp_path, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("Jupyter started"))
    Path("file").touch()
    result = CliRunner().invoke(main, ["lab", *arguments])
    assert result.exit_code == 2
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]
