"""`tune` from end to end. Real timings decide only where a form is many times as fast."""

import json
import re
from itertools import count

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from click.testing import CliRunner

import graphlab as gl
from graphlab import ops
from graphlab.backends.running.program import Lap
from graphlab.cli import main
from graphlab.support.notes import code_of
from graphlab.tuning import races
from tests.passes.fuse.test_fuse import decoder_feeds

HEADER = '<ir_version: 10, opset_import: ["": 18]>'
LAYERS = """g (float[N,8] x, float[8,8] w, float[8,2] v) => (float[N,2] y)
    { a = MatMul(x, w) b = Relu(a) c = MatMul(b, w) d = Relu(c) e = MatMul(d, v) y = Relu(e) }"""


def first_row():
    """A product of thousands of rows, of which one is used."""
    message = onnx.parser.parse_model(f"""{HEADER} g (float[rows,250] x) => (float[250] y)
        <int64 first = {{0}}> {{ a = MatMul(x, w) b = Tanh(a) y = Gather(b, first) }}""")
    weights = np.random.default_rng(0).normal(size=(250, 250)).astype(np.float32) / 16
    message.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return message


def layers():
    return gl.load(onnx.parser.parse_model(f"{HEADER} {LAYERS}"))


@gl.rule(ops.Relu)
def relu_as_maximum(relu, match):
    """It is the larger of its input and zero."""
    return ops.Maximum(relu.x, 0)


@gl.rule(ops.Relu)
def relu_as_abs(relu, match):
    """It is wrong."""
    return ops.Abs(relu.x)


@pytest.fixture
def stopwatch(monkeypatch):
    """Make up the times, from a function of a model's saved nodes and the number of the race."""

    def use(seconds_of):
        numbers = count()

        def call(library, limit, race, programs, seconds, seed):
            number = next(numbers)
            paths = [vars(program)["_path"] for program in programs]
            graphs = [onnx.load(path, load_external_data=False).graph for path in paths]
            return [Lap(0, None, [seconds_of(graph.node, number)] * 3) for graph in graphs]

        monkeypatch.setattr(races, "call", call)

    return use


def tuned(model, *rules, **options):
    return gl.tune(model, rules=rules, seconds=3000, progress=False, **options)


def count_of(op, nodes):
    return sum(node.op_type == op for node in nodes)


def outcomes(trace):
    return list(zip(trace.tuning["form"], trace.tuning["outcome"], strict=True))


def test_a_real_gain_is_found_replayed_and_right_at_other_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr(races, "_MOST_RUNNING", 0.02)
    model, shares = gl.load(first_row()), []
    trace = gl.tune(model, shapes={"rows": 4000}, seconds=600, progress=shares.append)
    result = trace.tuning.attrs
    assert outcomes(trace) == [("rows_taken_first", "taken")]
    assert (result["change"], result["verdict"]) == ("faster", "equal")
    assert result["ratio_high"] < 0.5 and result["inputs"] == {"x": (4000, 250)}
    assert shares == sorted(shares) and shares[-1] == 1
    assert trace.why("y")["ratio"].dropna().tolist() == trace.tuning["ratio"].tolist()

    gl.save(trace.model, tmp_path / "tuned.onnx")
    gl.save(gl.run(model, trace.pipeline).model, tmp_path / "replayed.onnx")
    assert (tmp_path / "tuned.onnx").read_bytes() == (tmp_path / "replayed.onnx").read_bytes()
    x = np.random.default_rng(1).normal(size=(3, 250)).astype(np.float32)
    before, after = (
        onnxruntime.InferenceSession(source).run(None, {"x": x})[0]
        for source in (first_row().SerializeToString(), tmp_path / "tuned.onnx")
    )
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_a_slower_form_is_a_decision_with_its_ratio(stopwatch):
    stopwatch(lambda nodes, _: 1 + count_of("Max", nodes))
    model = layers()
    trace = tuned(model, relu_as_maximum(only=["y"]))
    assert trace.model is model and trace.pipeline == ""
    [row] = trace.why("y").to_dict("records")
    assert (row["action"], row["reason"], row["ratio"]) == ("kept", "slower", pytest.approx(2))
    assert gl.run(trace, "model_pruner").pipeline == "model_pruner"


def test_repeated_layers_are_tried_together_apart_from_the_others(stopwatch, monkeypatch):
    monkeypatch.setattr("graphlab.tuning.search._LEAST_SHARE", 0)

    def seconds(nodes, _):
        is_last_changed = nodes[-1].op_type == "Max"
        return 10 - 2 * count_of("Max", nodes) + 20 * is_last_changed

    stopwatch(seconds)
    trace = tuned(layers(), relu_as_maximum)
    tried = sorted(zip(trace.tuning["nodes"], trace.tuning["outcome"], strict=True))
    assert tried == [(1, "slower"), (2, "taken"), (3, "slower")]
    for model in (trace.model, gl.run(layers(), trace.pipeline).model):
        assert sorted(model.nodes.query("op == 'Max'")["name"]) == ["b", "d"]


def test_a_faster_form_with_other_outputs_is_refused(stopwatch):
    stopwatch(lambda nodes, _: 1 + count_of("Relu", nodes))
    trace = tuned(layers(), relu_as_abs, relu_as_maximum)
    assert outcomes(trace) == [("relu_as_abs", "different"), ("relu_as_maximum", "taken")]
    assert "Abs" not in set(trace.model.nodes["op"])


def test_a_gain_that_fresh_timings_do_not_show_is_dropped(stopwatch):
    stopwatch(lambda nodes, race: 1 + count_of("Relu", nodes) * (race == 0))
    model = layers()
    trace = tuned(model, relu_as_maximum)
    assert outcomes(trace) == [("relu_as_maximum", "unconfirmed")]
    assert trace.model is model and trace.tuning.attrs["change"] == "same"


@pytest.mark.parametrize("spread", [0.01, 0.05, 0.2])
def test_noise_is_seldom_a_gain(spread, monkeypatch):
    rng = np.random.default_rng(0)

    def lap(self, reference, model, timing):
        for times, factor in ((timing.reference, 1), (timing.own, model)):
            times.append(factor * np.exp(rng.normal(0, spread) + rng.normal(0, spread, 3)))

    monkeypatch.setattr(races.Racetrack, "_lap", lap)
    track = races.Racetrack(None, (), None, races.Budget(3000, print))

    def claims(factor, forms):
        is_taken = any(track.screen(1, factor, lambda: 1).is_worth_taking for _ in range(forms))
        return is_taken and track.confirm(1, factor).is_faster

    assert sum(claims(1, forms=4) for _ in range(40)) <= 2
    assert sum(claims(0.5, forms=1) for _ in range(10)) >= 9


def test_an_interrupt_gives_the_best_so_far(stopwatch):
    def seconds(nodes, race):
        if race:
            raise KeyboardInterrupt
        return 1 + count_of("Relu", nodes)

    stopwatch(seconds)
    trace = tuned(layers(), relu_as_maximum)
    assert "Max" in set(trace.model.nodes["op"]) and trace.tuning.attrs["change"] == "unconfirmed"
    assert "interrupted" in map(code_of, trace[-1].notes)


def test_it_stops_trying_when_the_time_is_up(stopwatch, monkeypatch):
    races_run = []
    stopwatch(lambda nodes, race: races_run.append(race) or 1)
    monkeypatch.setattr(races.Budget, "left", property(lambda _: -1 if races_run else 60))
    trace = tuned(layers(), relu_as_maximum, relu_as_abs)
    assert outcomes(trace) == [("relu_as_maximum", "undecided")] and set(races_run) == {0}
    assert "out_of_time" in map(code_of, trace[-1].notes)


@pytest.mark.parametrize(("opset", "expected"), [(None, 0), (23, 2)])
def test_the_opset_changes_only_if_allowed(stopwatch, opset, expected, tmp_path):
    pytest.importorskip("onnxruntime", minversion="1.30")  # 1.28 fails on the empty batch.
    stopwatch(lambda nodes, _: 1 if count_of("Attention", nodes) + count_of("If", nodes) else 2)
    model = gl.datasets.load("onnx_decoder")
    trace = tuned(gl.run(model, "cleanup"), opset=opset)
    gl.save(trace.model, tmp_path / "m.onnx")
    saved = onnx.load(tmp_path / "m.onnx")
    assert count_of("If", saved.graph.node) == expected
    before, after = (
        onnxruntime.InferenceSession(gl.save(each, tmp_path / f"{name}.onnx"))
        for name, each in (("before", model), ("after", trace.model))
    )
    no_batch = {name: value[:0] for name, value in decoder_feeds(before, 1, 2, 3, 0).items()}
    assert [x.shape for x in after.run(None, no_batch)] == [
        x.shape for x in before.run(None, no_batch)
    ]
    assert (saved.opset_import[0].version == 23) == bool(opset)
    assert [step.index for step in trace] == list(range(len(trace)))
    assert gl.run(model, trace.pipeline).model.nodes.equals(trace.model.nodes)


@pytest.mark.parametrize(
    "options", [{"seconds": 0}, {"opset": "23"}, {"threads": 0}, {"shapes": {"nobody": 1}}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(gl.UsageError):
        gl.tune(layers(), **options)


def test_the_command_writes_the_model_and_a_report(stopwatch, tmp_path):
    stopwatch(lambda nodes, _: 1 if count_of("Slice", nodes) else 4)
    onnx.save(first_row(), tmp_path / "in.onnx")
    words = f"tune {tmp_path}/in.onnx -o {tmp_path}/out.onnx --shape rows=7 --seconds 3000"
    result = CliRunner().invoke(main, [*words.split(), "--json", "--report", tmp_path / "r.html"])
    assert result.exit_code == 0, result.output
    assert count_of("Slice", onnx.load(tmp_path / "out.onnx").graph.node) == 1
    [run] = json.loads(result.stdout)["runs"]
    assert run["tuning"]["ratio"] == pytest.approx(0.25) and run["tuning"]["inputs"]["x"][0] == 7
    assert {row["verdict"] for row in run["verification"]} == {"equal"}
    assert {type(row["changes"]) for row in run["verification"]} == {int, type(None)}
    assert {"--verify", "--benchmark"} <= {
        *json.loads(result.stdout)["reproduce"]["command"].split()
    }
    page = (tmp_path / "r.html").read_text()
    assert 'id="tuning"' in page and run["tuning"]["machine"] in page
    first, *others = CliRunner().invoke(main, words.split()).output.splitlines()
    assert "4.00 times" in first and "equal" in first and "rows_taken_first" in "".join(others)


def test_the_explorer_adds_the_steps(stopwatch):
    from tests.widgets.gestures import opened, press, words

    stopwatch(lambda nodes, _: 1 if count_of("Slice", nodes) else 4)
    explorer = gl.explore(gl.load(first_row()))
    view = opened(explorer, "Speed")
    vars(view)["_seconds"].value = "3000"
    press(view, "Tune")
    assert outcomes(explorer.trace) == [("rows_taken_first", "taken")]
    assert "4.00 times as fast" in words(vars(view)["_tuned"])
    assert re.search(r"for x \[\d+, 250\]", words(vars(view)["_tuned"]))


def test_tuning_continues_earlier_verdicts_and_leads_the_report(stopwatch, tmp_path):
    stopwatch(lambda nodes, _: 1 if count_of("Slice", nodes) else 4)
    explorer = gl.explore(gl.run(gl.load(first_row()), [gl.passes.SetOpset(19)]))
    explorer.verify()
    explorer.tune(seconds=3000)
    trace, verdicts = explorer.trace, explorer.verdicts(explorer.trace)
    assert list(verdicts["step"]) == list(range(1, len(trace)))
    [run] = gl.read_results(gl.report(trace, tmp_path / "r.json", verification=verdicts))["runs"]
    assert run["headline"] == "4.00 times as fast as before tuning, outputs equal"
    # Without the verdict on the first step, those of tuning say nothing of the whole.
    [run] = gl.read_results(gl.report(trace, tmp_path / "r.json"))["runs"]
    assert run["verification"] is None


@pytest.mark.full
@pytest.mark.parametrize("name", ["frozen_dropout", "tflite_classifier", "torch_decoder"])
def test_every_format_keeps_its_roots(name):
    model = gl.datasets.load(name)
    trace = gl.tune(model, seconds=15, progress=False)
    assert set(trace.model.roots["name"]) == set(model.roots["name"])
    assert "fails" not in set(trace.tuning["outcome"])
