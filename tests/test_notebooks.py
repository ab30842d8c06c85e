"""Each notebook is stored clean, and runs from top to bottom in an empty folder."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.browser import chromium

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@each_notebook
def test_it_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.outputs or cell.execution_count for cell in code_cells(notebook))


@each_notebook
def test_it_runs_without_errors_or_warnings(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # With it, the kernel hides what native code logs.
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert outputs
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []


def test_an_exported_notebook_draws_its_plots_offline_with_one_copy_of_plotly(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    sources = [
        "import graphlab as gl; trace = gl.run(gl.datasets.gates()); gl.plots.nodes_by_step(trace)",
        "gl.plots.control_edges_by_step(trace)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)
    outputs = [cell.outputs[0].data for cell in notebook.cells]
    assert [len(output["text/html"]) > 10**6 for output in outputs] == [True, False]
    assert not outputs[0]["application/vnd.plotly.v1+json"]["config"]["showSendToCloud"]
    (tmp_path / "n.html").write_text(HTMLExporter().from_notebook_node(notebook)[0], "utf-8")
    with chromium.watched_page() as (page, _):  # nbconvert's own template asks for MathJax.
        page.goto((tmp_path / "n.html").as_uri())
        expect(page.locator(".gtitle")).to_have_text(["Nodes by step", "Control edges by step"])
