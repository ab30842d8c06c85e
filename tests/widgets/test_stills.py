import nbformat
from nbclient import NotebookClient
from nbconvert import HTMLExporter

import graphlab as gl

CODE = """
import graphlab as gl
explorer = gl.explore("two_towers")
display(explorer, gl.widgets.GraphView(explorer), gl.widgets.Table(explorer.model.nodes))
"""


def test_an_exported_notebook_shows_stills_in_place_of_widgets(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CODE)])
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)
    page, _ = HTMLExporter().from_notebook_node(notebook)
    assert page.count('src="data:image/svg+xml') == 2
    assert gl.datasets.load("two_towers").nodes["name"].iloc[0] + "</td>" in page
