"""What users have stored must open in every release. Add files to `stored`, and never edit one."""

import json
from pathlib import Path

import pytest

import graphlab as gl
from graphlab.pipeline.catalog import built_in_passes
from graphlab.pipeline.text import parse_pipeline
from tests import graphs

STORED = Path(__file__).with_name("stored")
PIPELINES = {
    text: meaning
    for path in sorted(STORED.glob("pipelines-*.json"))
    for text, meaning in json.loads(path.read_text()).items()
}
# The input of results-1.json.
GRAPH = """
    x = Placeholder(shape=(None, 3)) @/cpu:0; w = Const(value=[1., 2., 3.]) @/cpu:0
    c = Neg(x) @/cpu:0; i = Identity(x, ^c) @/cpu:0; j = Identity(w) @/cpu:0
    y = Mul(i, j) @/cpu:1; unused = Abs(x)
"""


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def shape(results):
    """Return each key with the type of its value, wherever it is in a list."""
    return {
        (*(key for key in path if isinstance(key, str)), type(value).__name__)
        for path, value in leaves(results)
    }


def test_version_1_results_open_with_every_figure():
    stored = json.loads((STORED / "results-1.json").read_text())
    opened = gl.read_results(STORED / "results-1.json")
    assert [step["nodes"] for step in opened["runs"][0]["steps"]] == [7, 6, 5]
    assert dict(leaves(stored["runs"])).items() <= dict(leaves(opened["runs"])).items()
    assert shape(stored) <= shape(opened)


def test_stored_results_can_be_run_again_and_new_ones_have_all_their_keys(tmp_path):
    stored = gl.read_results(STORED / "results-1.json")
    roots = {root["role"]: root["name"] for root in stored["runs"][0]["roots"]}
    traces = [gl.run(graphs.model(GRAPH, **roots), run["pipeline"]) for run in stored["runs"]]
    options = {"verification": [gl.verify(traces[0]), None], "batch_size": stored["batch_size"]}
    fresh = gl.read_results(gl.report(traces, tmp_path / "r.json", **options))
    keys = {entry[:-1] for entry in shape(fresh)}
    now_known = {entry for entry in shape(stored) if entry[-1] == "NoneType" and entry[:-1] in keys}
    assert shape(stored) - now_known <= shape(fresh)
    assert [run["ops"] for run in fresh["runs"]] == [run["ops"] for run in stored["runs"]]


@pytest.mark.parametrize("text", PIPELINES)
def test_stored_pipeline_text_keeps_its_meaning(text):
    for entry, (name, options) in zip(parse_pipeline(text), PIPELINES[text], strict=True):
        found = {option: getattr(entry, option) for option in options}
        assert (entry.name, json.loads(json.dumps(found, default=dict))) == (name, options)


def test_every_pass_has_stored_text():
    assert set(built_in_passes()) <= {name for meaning in PIPELINES.values() for name, _ in meaning}
