import json

import pytest
from click.testing import CliRunner

import graphlab as gl
from graphlab.cli import main
from tests import corpus
from tests.widgets.gestures import opened, press, words

DECODER = str(gl.datasets.path("onnx_decoder"))
SIZES = {"batch": 1, "seq": 4, "past": 8}


def test_the_command_writes_verified_pieces_and_a_report(tmp_path):
    flags = [word for name, size in SIZES.items() for word in ("--shape", f"{name}={size}")]
    flags += ["-o", tmp_path / "out", "--verify", "--json", "--report", tmp_path / "r.html"]
    result = CliRunner().invoke(main, ["split", DECODER, "-n", "2", *map(str, flags)])
    assert result.exit_code == 0, result.output
    printed = json.loads(result.output)
    assert printed["files"] == sorted(map(str, (tmp_path / "out").iterdir()))
    assert printed["verification"]["verdict"] == "equal"
    assert printed["throughput"] == gl.split(gl.load(DECODER), 2, SIZES).throughput
    assert printed["headline"] in (tmp_path / "r.html").read_text()


def test_the_command_asks_for_sizes_and_writes_nothing(tmp_path):
    result = CliRunner().invoke(main, ["split", DECODER, "-n", "2", "-o", str(tmp_path / "out")])
    assert result.exit_code == 2
    assert "--shape" in result.output
    assert not list(tmp_path.iterdir())


def test_a_report_and_a_map_show_the_pieces(tmp_path):
    trace = gl.run(gl.datasets.load("tflite_classifier"), "cleanup")
    pieces = gl.split(trace.model, 3)
    results = gl.read_results(gl.report(trace, tmp_path / "r.json", pieces=pieces))
    assert [row["nodes"] for row in results["split"]["pieces"]] == pieces.table["nodes"].tolist()
    assert "piece 2" in gl.draw(pieces)._repr_svg_()
    with pytest.raises(gl.UsageError):
        gl.report(gl.run(gl.load(DECODER), []), tmp_path / "r.json", pieces=pieces)


def test_placement_splits_at_the_explorers_sizes_and_saves(tmp_path):
    ex = gl.explore(gl.load(DECODER))
    ex.shapes = SIZES
    view = opened(ex, "Placement")
    press(view, "Split")
    assert gl.split(ex.model, 2, SIZES).headline in words(view._pieces._summary)
    view._pieces._target.path.value = str(tmp_path / "out")
    press(view, "Save pieces")
    assert len(list((tmp_path / "out").iterdir())) == 2
    graph = opened(ex, "Graph")
    graph.handle_click("colour:piece")
    assert "piece 1" in str(graph._canvas.picture["legend"])
    ex.shapes = SIZES | {"past": 9}
    assert opened(ex, "Placement")._pieces._result.layout.display == "none"


@pytest.mark.full
@pytest.mark.parametrize("entry", corpus.entries("onnx", "tflite", "graphdef", "savedmodel"))
def test_the_pieces_of_public_models_give_the_wholes_outputs(entry):
    try:
        model = gl.load(entry["path"])
        pieces = gl.split(model, 3, seconds=dict.fromkeys(model.nodes.index, 1.0))
    except (gl.UsageError, gl.MalformedGraphError) as refusal:
        pytest.skip(str(refusal))
    check = pieces.verify().iloc[0]
    assert check["verdict"] != "different", check["detail"]
    if check["verdict"] != "equal":
        pytest.skip(check["detail"])
