"""On a large graph, one node is costed for all that are like it. Each must get its own figure."""

import numpy as np
import pytest

import graphlab as gl
from graphlab.backends.inference import all_tensors
from graphlab.core.columns import number_rows, number_sets, pick_examples
from graphlab.costing import run as runs
from graphlab.placement.times import estimate
from graphlab.workloads.shapes import with_stated_shapes
from tests import corpus, graphs

MACHINE = gl.Machine(["/cpu:0", "/gpu:0"])
TENSORFLOW = corpus.entries("graphdef", "metagraph", "savedmodel")


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(runs, "MOST_NODES", 0)


def durations(model):
    run = gl.schedule(model, MACHINE)
    return dict(zip(run["name"], run["end"] - run["start"], strict=True)), run


@pytest.mark.usefixtures("all_are_large")
def test_nodes_that_differ_only_in_what_they_read_keep_their_own_times():
    model = graphs.model(
        """
        x = Placeholder(shape=(1000, 10)); y = Placeholder(shape=(1000, 5000))
        i = Identity(x); ii = Identity(i); j = Identity(y); jj = Identity(j)
        a = Max(ii, axes, _output_shapes=[()]); b = Max(jj, axes, _output_shapes=[()])
        c = Max(ii, axes, _output_shapes=[()]); axes = Const(value=[0, 1])
        """
    )
    assert len(set(runs.Run(model).cost_examples()[model.nodes["op"] == "Max"])) == 2
    seconds, _ = durations(model)
    for name, elements in {"a": 10_000, "b": 5_000_000, "c": 10_000}.items():
        assert seconds[name] == pytest.approx(1e-6 + elements / 1e11 + (4 * elements + 12) / 2e10)


@pytest.mark.usefixtures("all_are_large")
def test_a_large_graph_without_stated_shapes_is_still_inferred():
    _, run = durations(graphs.model("x = Placeholder(shape=(9, 9)); a = Neg(x); b = Abs(a)"))
    assert set(run["basis"]) == {"estimated"}


@pytest.mark.usefixtures("all_are_large")
def test_a_schedule_says_when_it_used_only_stated_shapes():
    text = "x = Placeholder(shape=(9,)); a = Neg(x, _output_shapes=[(None,)])"
    assert "only the shapes that its file states" in repr(gl.schedule(graphs.model(text)))


FORK = (
    "x = Placeholder(shape=(2000, 2000)); a = Neg(x); b = Abs(a) @/gpu:0; c = Exp(a); d = Add(b, c)"
)


@pytest.mark.usefixtures("all_are_large")
def test_shapes_that_were_inferred_for_the_times_also_size_the_transfers():
    model = graphs.model(FORK)
    assert gl.schedule(model, MACHINE).transfers["bytes"].tolist() == [16_000_000] * 2
    slow_link = gl.Machine(["/cpu:0", "/cpu:1"], bandwidth=1e8)
    assert gl.run(model, gl.passes.PlaceDevices(slow_link))[-1].status == "unchanged"


@pytest.mark.usefixtures("all_are_large")
def test_with_given_times_it_says_why_transfers_have_no_size():
    model, seconds = graphs.model(FORK), dict.fromkeys("abcd", 1)
    assert runs.ONLY_STATED in gl.schedule(model, MACHINE, seconds).attrs["notes"]
    assert runs.ONLY_STATED in gl.run(model, gl.passes.PlaceDevices(MACHINE, seconds))[-1].notes
    assert not gl.schedule(model, MACHINE, seconds, {"x": (2000, 2000)}).attrs["notes"]


@pytest.mark.usefixtures("all_are_large")
@pytest.mark.parametrize(("shape", "basis"), [((2**62,) * 20, "unknown"), ((2**60,), "estimated")])
def test_figures_past_any_integer_are_unknown(shape, basis):
    stated = f"_output_shapes=[{shape}]"
    text = f"x = Placeholder(shape={shape}); a = Neg(x, {stated}); b = Abs(x, {stated})"
    run = gl.schedule(graphs.model(text), MACHINE)
    assert run["basis"].tolist() == ["estimated", basis, basis]
    assert np.isfinite(run.seconds) and run.devices["peak_bytes"].isna().tolist() == [True, False]


@pytest.mark.parametrize("entry", [e for e in TENSORFLOW if int(e.values[0]["nodes"]) < 5000])
def test_examples_stand_for_their_nodes_in_public_models(entry, monkeypatch):
    loaded = gl.load(entry["path"])
    monkeypatch.setattr("graphlab.placement.times.inlining_helps", lambda *_: False)
    for model in map(with_stated_shapes, {loaded, gl.run(loaded, "cleanup").model}):
        alike, nodes = model.source.alike(model.graph), np.flatnonzero(model.graph.ops)
        for tensor in all_tensors(model):
            example = tensor._replace(node=int(alike[tensor.node]))
            assert model.types(tensor) == model.types(example)
        alone = runs.Run(model)
        alone.cost_examples = lambda alike=alike: np.arange(len(alike))
        one_by_one, by_inferred = estimate(alone, nodes), estimate(runs.Run(model), nodes)
        with monkeypatch.context() as large:
            large.setattr(runs, "MOST_NODES", 0)
            by_stated = estimate(runs.Run(model), nodes)
        for by_example in by_inferred, by_stated:
            np.testing.assert_array_equal(by_example[0], one_by_one[0])
            np.testing.assert_array_equal(by_example[1], one_by_one[1])


@pytest.mark.parametrize("seed", range(10))
def test_equal_numbers_mean_equal_rows_and_sets(seed):
    owners, members = np.random.default_rng(seed).integers(0, [30, 3], (40, 2)).T
    rows = list(zip(owners, members, strict=True))
    sets = [sorted(members[owners == owner]) for owner in range(30)]
    for items, numbers in (
        (rows, number_rows(owners, members)),
        (sets, number_sets(30, owners, members)),
    ):
        examples = pick_examples(numbers)
        assert [items[example] for example in examples] == items
        assert len(set(examples)) == len(set(map(tuple, items)))
