"""The errors of layers in the map, the plot, the report, the command and the explorer."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
from click.testing import CliRunner

import graphlab as gl
from graphlab.cli import main
from tests.comparing.networks import X, onnx_proto, weights, with_noise
from tests.widgets.gestures import opened, press, words

MARKUP = "<img src=x onerror=alert(1)>|`"


@pytest.fixture(autouse=True)
def _models(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, kernels in (("a", weights()), ("b", with_noise(weights(), 2))):
        proto = onnx_proto(kernels)
        proto.graph.node[6].output[0] = proto.graph.node[7].input[0] = MARKUP
        onnx.save(proto, f"{name}.onnx")


def graphlab(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_the_map_and_the_plot_show_the_guilty_layer():
    model = gl.load("a.onnx")
    table = gl.compare(model, "b.onnx", {"x": X})
    error = table["own_error"].max()
    assert f"{error:.2g}<" in gl.draw(model, "layer2", colour=table)._repr_svg_()
    built_up, own = gl.plots.error_by_depth(table).data
    assert (own.x, own.y, own.customdata) == ((7,), (error,), (f"node:{model.find('layer2')}",))
    assert list(built_up.y) == table["error"][6:].tolist()
    assert not gl.plots.error_by_depth(gl.compare(model, model)).data
    with pytest.raises(gl.UsageError):
        gl.draw(gl.datasets.load("two_towers"), colour=table)


def test_the_command_prints_and_writes_every_form(tmp_path):
    np.savez("inputs.npz", x=X)
    assert "--inputs" in graphlab("compare a.onnx b.onnx --shape N=3 -o out.html")
    page = (tmp_path / "out.html").read_text()
    assert "<svg" in page and MARKUP not in page
    table = gl.compare("a.onnx", "b.onnx", {"x": X})
    printed = json.loads(graphlab("compare a.onnx b.onnx --inputs inputs.npz --json -o out.csv"))
    for rows in (pd.DataFrame(printed["layers"]), pd.read_csv("out.csv")):
        assert rows["own_error"].tolist() == pytest.approx(table["own_error"].tolist())
    graphlab("compare a.onnx b.onnx -o out.md")
    assert "alert(1)>\\|'` | `MatMul` |" in (tmp_path / "out.md").read_text()
    graphlab("compare a.onnx b.onnx -o out.txt", status=2)
    assert json.loads(graphlab("check a.onnx b.onnx --json", status=1))["culprit"] == "w2"


def test_the_explorer_compares_a_file_and_colours_the_map():
    ex = gl.explore("a.onnx")
    view = opened(ex, "Verify")
    press(view, "Compare layers")
    assert "Apply a pass" in words(view._messages)
    view._other.value = "b.onnx"
    press(view, "Compare layers")
    assert view._table.rows["name"].iloc[0] == MARKUP and len(view._charts.figures) == 1
    graph = opened(ex, "Graph")
    graph.handle_click("colour:error")
    assert "own error" in str(graph._canvas.picture["legend"])
    ex.apply(gl.passes.SetShapes({"x": (3, 8)}))
    assert "unknown" in str(graph._canvas.picture["legend"])
    assert not ex.compare()["error"].any()
