import csv
import hashlib
import re

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import graphlab as gl
from graphlab.reporting.spreadsheets import write_table
from tests import graphs, hostile

GATES = gl.run(gl.datasets.load("control_gates"), "prune_unreachable,model_pruner")


@pytest.mark.parametrize("ending", [".html", ".json", ".md"])
def test_every_form_says_what_reproduces_it(tmp_path, ending):
    text = gl.report(GATES, tmp_path / f"r{ending}").read_text()
    digest = hashlib.sha256(gl.datasets.path("control_gates").read_bytes()).hexdigest()
    assert all(fact in text for fact in (digest, GATES.pipeline, gl.__version__))


def test_a_page_lists_every_root_that_the_user_named(tmp_path):
    names = [f"out_{number}" for number in range(30)]
    model = graphs.model("x = Placeholder();" + ";".join(f"{n} = Neg(x)" for n in names))
    page = gl.report(gl.run(model.with_roots(fetch=names), []), tmp_path / "r.html").read_text()
    assert all(f"<code>{name}</code>" in page.split("<h2>To reproduce")[1] for name in names)


def test_markdown_has_a_column_for_each_pipeline(tmp_path):
    model = graphs.model("x = Placeholder(); i = Identity(x); y = Neg(i)")
    traces = {"mine": gl.run(model, "model_pruner"), "theirs": gl.run(model, [])}
    text = gl.report(traces, tmp_path / "r.md").read_text()
    assert "- Pipeline 1 leaves the fewest nodes: 2. The most is 3.\n" in text
    assert "Pipeline 1: `mine`, which is `model_pruner`. **33% fewer nodes," in text
    assert re.findall(r"\| Nodes .*", text) == ["| Nodes | 3 | 2 | 3 |"]
    assert MarkdownIt("js-default").render(text).count("<table>") == 1


def test_markdown_lists_the_pieces(tmp_path):
    model = gl.datasets.load("tflite_classifier")
    pieces = gl.split(model, 2)
    text = gl.report(gl.run(model, []), tmp_path / "r.md", pieces=pieces).read_text()
    assert pieces.headline in text
    assert re.findall(r"\| \d \| (\d+) ", text) == pieces.table["nodes"].astype(str).tolist()


def test_weights_of_unknown_size_are_unknown_in_every_form(tmp_path):
    graph = graphs.graph_def("c = Const(value=[1.0]); y = Neg(c)")
    graph.node[0].attr["value"].tensor.tensor_shape.dim[0].size = 2**62
    trace = gl.run(gl.load(graph), [])
    assert trace.steps["weight_bytes"].isna().all()
    [run] = gl.read_results(gl.report(trace, tmp_path / "r.json"))["runs"]
    assert run["steps"][0]["weight_bytes"] is None
    assert "weights | unknown | unknown |" in gl.report(trace, tmp_path / "r.md").read_text()
    assert '<td class="n">unknown</td>' in gl.report(trace, tmp_path / "r.html").read_text()


def test_markdown_holds_what_changes_its_meaning(tmp_path):
    path = gl.datasets.path("keras_classifier")
    model = gl.load(path, signature="serving_default", non_differentiable_rewrites=False)
    trace = gl.run(model, lambda model: gl.Edit(model).note("Mind the <gap>."))
    text = gl.report(trace, tmp_path / "r.md").read_text()
    [fetch] = model.roots.query("role == 'fetch'")["name"]
    assert f"- Fetches: `{fetch}` (from `serving_default`)." in text
    assert "- Loaded with `signature='serving_default'`." in text
    assert "- Loaded with `non_differentiable_rewrites=False`." in text
    assert "- Warning: `Step 1, lambda: Mind the <gap>.`" in text
    assert "No command can repeat this work" in text


def test_hostile_names_stay_text_in_markdown(tmp_path):
    model = hostile.model(tmp_path / "<b>`[x](y).pb")

    def drop(name):
        return lambda model: gl.Edit(model).remove(model.nodes["op"] == name, name)

    traces = {name: gl.run(model, drop(name)) for name in hostile.NAMES}
    text = gl.report(traces, tmp_path / "r.md").read_text()
    page = MarkdownIt("js-default", {"html": True}).render(text)
    expected = {"h3", "p", "ul", "li", "code", "table", "thead", "tbody", "tr", "th", "td"}
    expected |= {"strong", "pre"}
    assert set(re.findall(r"<(\w+)", page)) == expected
    assert "lost most: <code>&lt;script&gt;alert(1)&lt;/script&gt;</code>" in page
    assert "<code>{{7*7}}</code>" in page
    assert not re.search(r"[\x00-\x09\x0b-\x1f\u202e]", text)


def test_hostile_names_stay_text_in_csv_and_exact_in_parquet(tmp_path):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"]
    names = [*formulas, *hostile.NAMES, "a,=1", 'a",=1', "a\r=1"]
    table = pd.DataFrame({"name": names, "=title": pd.Categorical(names), "change": -1})
    write_table(table, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["name", "'=title", "change"]
    assert rows == [[*["'" * (name in formulas) + name] * 2, "-1"] for name in names]
    write_table(table, tmp_path / "t.parquet")
    assert list(pd.read_parquet(tmp_path / "t.parquet")["name"]) == names


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (GATES.model, {}, "takes a trace"),
        ([], {}, "takes a trace"),
        (GATES.steps, {}, "gl.sweep"),
        ([GATES, gl.run(gl.datasets.gates(), [])], {}, "on one model"),
        (GATES, {"verification": GATES.steps}, "gl.verify"),
        (GATES, {"verification": GATES.steps[1:]}, "gl.verify"),
        (GATES, {"verification": True}, "gl.verify"),
        (GATES, {"batch_size": 0}, "batch_size"),
    ],
)
def test_a_mistake_leaves_the_earlier_report(tmp_path, subject, options, message):
    (tmp_path / "r.html").write_text("earlier")
    with pytest.raises(gl.UsageError, match=message):
        gl.report(subject, tmp_path / "r.html", **options)
    assert (tmp_path / "r.html").read_text() == "earlier"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<html>", "Cannot read"),
        ("[" * 100_000, "Cannot read"),
        ("[]", "not graphlab's results"),
        ('{"format": "graphlab-results", "version": 99}', "Upgrade graphlab"),
    ],
    ids=lambda value: value[:20],
)
def test_other_files_are_not_results(tmp_path, content, message):
    (tmp_path / "r.json").write_text(content)
    with pytest.raises(gl.FormatError, match=message):
        gl.read_results(tmp_path / "r.json")
