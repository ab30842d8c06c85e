"""The cost and schedule views, and what the map and the inspector take from them."""

import json

import numpy as np
import onnx.parser
import pytest

import graphlab as gl
from graphlab.widgets import session
from tests import corpus, graphs
from tests.drawing.pictures import Picture
from tests.widgets.gestures import inside, opened, press, words

BRANCHES = """<ir_version: 8, opset_import: ["": 17]>
g (float[n, 100] x, float[100, 100] w) => (float[n, 100] y) {
    [left] a = MatMul(x, w)
    [right] b = MatMul(x, w)
    [sum] y = Add(a, b)
}"""


@pytest.fixture
def ex(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return gl.explore(gl.load(onnx.parser.parse_model(BRANCHES)))


def titles(view):
    return [figure["layout"]["title"]["text"] for figure in view._charts.figures]


def enter(ex, **texts):
    bar = ex._settings
    for name, text in texts.items():
        ({"sizes": bar._sizes, "devices": bar._devices} | bar._links)[name].value = text


def inspected(ex, node):
    ex.selection = node
    return words(ex.children[-1].children[1]._card)


def coloured(ex, colour):
    view = opened(ex, "Graph")
    view.handle_click(f"colour:{colour}")
    picture = view._canvas.picture
    return Picture(picture["svg"]), [label for label, _ in picture["legend"]]


def test_costs_are_unknown_until_a_batch_size_is_typed(ex):
    view = opened(ex, "Costs")
    assert words(view._totals).startswith("FLOPs unknown")
    assert "“Input sizes” (" in words(view._notes)
    assert "Costs says why" in coloured(ex, "FLOPs")[1][0]
    opened(ex, "Costs")
    enter(ex, sizes="5")
    assert ex.shapes == {"n": 5}
    assert titles(view) == ["FLOPs by op type", "FLOPs by scope", "Live activations"]
    ex.apply("common_subgraph_elimination")
    assert words(view._totals).startswith("FLOPs 200.5 k → 100.5 k")
    assert "100.0 k FLOPs reads 42.0 kB writes 2.0 kB" in inspected(ex, "left")
    assert coloured(ex, "FLOPs")[0]["left"].note.endswith("100.0 k")


def test_a_run_of_all_ends_is_called_that():
    ex = gl.explore(graphs.model("x = Placeholder(); a = Neg(x); b = Abs(x)"))
    assert "of its ends" in words(opened(ex, "Schedule")._outcome)
    assert "all 2 of its ends" in words(opened(ex, "Costs")._notes)
    ex.set_roots("a")
    assert "of its ends" not in words(opened(ex, "Schedule")._outcome)


@pytest.mark.parametrize(
    ("typed", "shapes"),
    [
        ("n = 5, w=100, 100", {"n": 5, "w": (100, 100)}),
        ("x=?,100 n=2", {"x": (None, 100), "n": 2}),
        ("{'x': (5, 100)}", {"x": (5, 100)}),
    ],
)
def test_sizes_are_typed_by_name_or_by_input_and_read_back(ex, typed, shapes):
    opened(ex, "Costs")
    enter(ex, sizes=typed)
    assert ex.shapes == shapes
    shown = ex._settings._sizes.value
    ex.shapes = None
    enter(ex, sizes=shown)
    assert ex.shapes == shapes


def test_a_link_speed_leaves_the_devices_to_the_model():
    ex = gl.explore(gl.datasets.towers(2, 3))
    opened(ex, "Placement")
    enter(ex, bandwidth="10")
    ex.apply(gl.passes.SetDevices("/gpu:2", scope="tower_1"))
    assert (ex.machine.bandwidth, ex.machine.devices[-1][-5:]) == (1e10, "GPU:2")
    bars = opened(ex, "Placement")._charts.figures[0]["data"]
    colours = {bar["name"]: bar["marker"]["color"] for bar in bars if bar["type"] == "bar"}
    view = opened(ex, "Graph")
    view.handle_click("colour:device")
    legend = dict(view._canvas.picture["legend"])
    assert legend["GPU:2"] == colours["GPU:2"]


def test_a_part_alone_has_the_fields_that_it_follows():
    view = gl.widgets.Schedules(gl.load(onnx.parser.parse_model(BRANCHES)))
    view.children[0]._sizes.value = "n=3"
    assert view.session.shapes == {"n": 3}
    assert "unknown" not in words(view._outcome)


@pytest.mark.parametrize(
    ("typed", "message"),
    [("-1", "takes such as n="), ("z=1", "no input"), ("n=1 m", "takes"), ("{", "{")],
)
def test_wrong_sizes_get_a_message_and_run_nothing(ex, monkeypatch, typed, message):
    monkeypatch.setattr(session, "profile", None)
    view = opened(ex, "Costs")
    enter(ex, sizes=typed)
    press(view, "Profile")
    assert message in words(view._messages)
    assert (ex.shapes, ex.status.detail) == ({}, "")


def test_a_profile_is_made_on_request_and_holds_for_its_step_and_sizes(ex):
    ex.shapes = {"x": (64, 100)}
    view = opened(ex, "Costs")
    assert "Time by op type" not in titles(view)
    assert "press Profile" in coloured(ex, "time")[1][0]
    press(opened(ex, "Costs"), "Profile")
    assert titles(view)[:2] == ["Time by op type", "Time by scope"]
    assert "x [64, 100], w [100, 100], with the runtime's own optimizer on" in words(view._basis)
    assert "of all nodes' time" in inspected(ex, "y") + inspected(ex, "sum")
    assert coloured(ex, "time")[1][0].endswith("measured")
    assert "the profile's times" in words(opened(ex, "Schedule")._outcome)

    ex.apply("common_subgraph_elimination")
    assert "Measured" not in inspected(ex, "left")
    assert "→" not in words(opened(ex, "Schedule")._outcome)  # An estimate is no measurement.
    ex.back()
    assert "Measured" in inspected(ex, "left")
    ex.shapes = {"x": (1, 100)}
    assert "Measured" not in inspected(ex, "left")


def test_a_benchmark_shows_progress_and_an_interrupt_keeps_the_last_one(ex, monkeypatch):
    ex.apply("common_subgraph_elimination")
    view = opened(ex, "Speed")
    assert titles(view) == []
    ex.benchmark(seconds=0.01, progress=False)
    assert view._laps.rows["step"].tolist() == [0, 1]

    def interrupt_at_the_first_progress(change):
        if "% done" in change.new.text:
            raise KeyboardInterrupt

    ex.observe(interrupt_at_the_first_progress, "status")
    press(view, "Benchmark")
    assert "Interrupted." in words(view._messages)
    assert titles(view) == ["Latency by step"]


def test_an_exported_report_has_what_was_measured_of_its_steps(ex, tmp_path):
    def exported(name):
        view = opened(ex, "Export")
        view._target.path.value = name
        press(view, "Save")
        [run] = json.loads((tmp_path / name).read_text())["runs"]
        return run["benchmark"] and len(run["benchmark"]["rows"]), bool(run["profile"])

    ex.shapes = {"x": (4, 100)}
    ex.apply("common_subgraph_elimination")
    ex.benchmark(seconds=0.01, progress=False)
    ex.profile()
    assert exported("both.json") == (2, True)
    ex.back()
    assert exported("input.json") == (1, False)
    ex.forward()
    ex.apply(gl.passes.SetShapes(ex.shapes))
    assert exported("later.json") == (None, False)


def test_the_timelines_form_has_the_settings_and_takes_pins_and_freed_state(ex):
    ex.shapes, ex.machine = {"n": 8}, ["/gpu:0", "/gpu:1"]
    form = ex.children[0]._form
    form.choice.value = "place_devices"
    typed = {"pin": "{'left': '/gpu:1'}", "free": "True"}
    for field in inside(form):
        if getattr(field, "description", None) in typed:
            field.value = typed[field.description]
    press(ex.children[0], "Apply")
    assert ex.trace.why("left")["reason"].tolist() == ["pinned"]


def test_a_what_if_on_a_graph_that_cannot_be_scheduled_keeps_its_plots():
    ex = gl.explore(graphs.model("a = Neg(b); b = Neg(a) @/gpu:0; y = Neg(b)", fetch="y"))
    view = opened(ex, "Placement")
    press(view, "Clear devices")
    assert "The time of a run is unknown" in words(view._estimate)
    assert "Nodes per device by step" in titles(view)


def test_placing_devices_shows_the_time_before_and_after(ex):
    ex.shapes = {"x": (100_000, 100)}
    view = opened(ex, "Schedule")
    press(view, "Place devices")
    assert ex.status.text.code == "one_device"
    enter(ex, devices="/gpu:0, /gpu:1", bandwidth="fast")
    assert ex.status.text.code == "not_a_number"
    enter(ex, bandwidth="1000", latency="0")
    assert ex.machine == gl.Machine(["/gpu:0", "/gpu:1"], 1e12, 0)
    press(view, "Place devices")
    # Each product takes 361 µs and the sum 242. Side by side, a transfer of 40 µs is added.
    assert "Estimated run: 964 µs → 643 µs (33% shorter)" in words(view._outcome)
    lanes = view._charts.figures[0]["layout"]["yaxis"]["ticktext"]
    assert {"before: GPU:0", "after: GPU:0", "after: GPU:1"} <= set(lanes)

    path = view._menu.table.rows
    assert {op.split()[0] for op in path["op"]} == {"MatMul", "transfer", "Add"}
    assert path["time, µs"].sum() == pytest.approx(643, abs=0.5)
    assert "on the critical path" in inspected(ex, "sum")
    assert view._charts.marked in view._charts.figures[0]["data"][-2]["customdata"]
    tinted = {box.title for box in coloured(ex, "critical path")[0].boxes if box.tint}
    assert tinted & {"left", "right", "sum"} == set(path["name"]) - {"x", "w"}


def test_the_chrome_trace_replaces_no_file_unasked(ex, tmp_path):
    view = opened(ex, "Schedule")
    assert "the time of 3 nodes is unknown" in words(view._outcome)
    press(view, "Save")
    events = json.loads((tmp_path / "schedule.json").read_text())["traceEvents"]
    assert {"left", "right", "sum"} <= {event["name"] for event in events}
    press(view, "Save")
    assert "exists" in words(view._messages)


@pytest.mark.full
def test_a_what_if_and_a_control_edge_are_given_in_time():
    text = """x = Placeholder(shape=(500, 500)); a = MatMul(x, x) @/gpu:0
        b = MatMul(x, x, ^a) @/gpu:1; y = Neg(b) @/gpu:1; z = Neg(a) @/gpu:0"""
    ex = gl.explore(graphs.model(text))
    assert "Estimate its cost" in inspected(ex, "a")  # TensorFlow is not started unasked.
    menu = opened(ex, "Control edges")._menu
    menu.choice.value = "in time"
    [edge] = menu.table.rows.to_dict("records")
    assert (edge["src_name"], edge["dst_name"]) == ("a", "b")
    assert edge["saved without it, µs"] > 0
    view = opened(ex, "Placement")
    press(view, "Clear devices")
    assert "longer), with 5 → 0 transfers, from shapes" in words(view._estimate)


def test_a_step_that_removes_no_node_says_what_it_did():
    text = BRANCHES.replace("y) {", "y) <float[1] unread = {1}> {")
    ex = gl.explore(gl.load(onnx.parser.parse_model(text)))
    ex.apply([gl.passes.PruneUnreachable(), gl.passes.SetShapes({"x": (1, 100)})])
    steps = words(ex.children[0]._steps)
    assert "prune_unreachable \N{MINUS SIGN}1 weight 2 set_shapes changed" in steps


@pytest.mark.full
@pytest.mark.parametrize(
    "entry", corpus.entries("graphdef", "metagraph", "savedmodel", "onnx", "tflite")
)
def test_costs_and_schedules_of_public_models_raise_no_fault(entry):
    ex = gl.explore(entry["path"])
    ex.selection = int(ex.model.nodes.query("kind == 'op'").index[-1])
    for colour in ("FLOPs", "memory", "time", "critical path"):
        coloured(ex, colour)
        assert ex.status.detail == "", colour
    opened(ex, "Costs")
    assert ex.status.detail == ""
    choice = opened(ex, "Schedule")._menu.choice
    for option in choice.options:
        choice.value = option
        assert ex.status.detail == "", option
        inspected(ex, ex.state.node)
        assert ex.status.detail == "", option


def test_the_map_and_the_inspector_show_what_the_runtime_fused_and_folded():
    pytest.importorskip("onnxruntime")
    from tests.backends.onnx.models import parse

    text = """g (float[4,8] x) => (float[4,8] y)
        { n = Sin(x) same = Identity(n) p = MatMul(same, w) y = Add(p, b) }"""
    ex = gl.explore(gl.load(parse(text, w=np.ones((8, 8), "f"), b=np.ones(8, "f"))))
    assert "press Profile" in coloured(ex, "kernel")[1][0]
    ex.profile()
    assert coloured(ex, "kernel")[1] == [
        "fused",
        "a kernel by itself",
        "folded away",
    ]
    assert coloured(ex, "provider")[1] == ["CPUExecutionProvider"]
    assert "Gemm on CPUExecutionProvider Fused with p" in inspected(ex, "y")
    assert "for the whole kernel" in inspected(ex, "y")
    assert "folds it away" in inspected(ex, "same")
