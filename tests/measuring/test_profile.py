import numpy as np
import pytest

import graphlab as gl
from graphlab.backends.running.node_times import (
    KernelTime,
    NodeTimes,
    own_times,
    undisturbed,
    with_handovers,
)
from graphlab.backends.running.program import Span, TimedCall
from graphlab.measuring.profile import _notes
from tests.measuring.timed_models import chain, loop, writer
from tests.notes import notes


@pytest.mark.parametrize("format_", ["onnx", "tensorflow"])
def test_each_node_that_ran_has_a_time_under_its_id(format_):
    model = chain(format_, 3, rows=None)
    table = gl.profile(model, shapes={"x": (5, 128)})
    products = table[table["op"] == "MatMul"]
    assert list(products.index) == list(model.nodes.query("op == 'MatMul'").index)
    assert list(products["calls"]) == [1] * 3
    assert products["ran_as"].str.endswith("MatMul").all()
    assert 0 < table["seconds"].sum() <= table.attrs["seconds"]
    assert list(table.attrs["inputs"].values()) == [(5, 128)]


def test_a_loops_body_counts_its_calls_and_is_not_counted_twice():
    table = gl.profile(loop(50))
    calls = table.set_index("op")["calls"]
    assert (calls["Loop"], calls["Neg"]) == (1, 50)
    assert table["seconds"].sum() <= table.attrs["seconds"]


def test_the_branch_that_is_not_taken_has_no_time():
    table = gl.profile(gl.datasets.load("onnx_branches"))
    in_bodies = table[table["function"] != ""]
    assert set(in_bodies["calls"]) == {0, 1}
    assert (in_bodies["seconds"].isna() == (in_bodies["calls"] == 0)).all()


def test_tensorflow_bodies_with_the_same_names_are_told_apart():
    table = gl.profile(gl.datasets.load("keras_classifier"), runtime_optimizer=False)
    ran = table[table["calls"] > 0]
    assert (ran["ran_as"] == ran["op"]).all()
    assert (ran.query("op == 'MatMul'")["function"] != "").any()
    assert not table[table["op"] == "SaveV2"]["calls"].any()
    assert set(table.attrs["unmatched"]) <= {"_Arg", "_Retval", "NoOp"}


def test_a_fetch_that_writes_a_file_is_left_out(tmp_path):
    table = gl.profile(writer(tmp_path / "written"))
    assert not (tmp_path / "written").exists()
    assert notes(table.attrs["notes"][0])["left_out"].facts["fetches"] == "write"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "threads takes"),
        ({"timeout": "long"}, "timeout takes"),
        ({"providers": ["CPUExecutionProvder"]}, "CPUExecutionProvider"),
        ({"inputs": {"z": 1}}, "not a feed"),
        ({"shapes": {"x": (1,)}}, "rank"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(gl.UsageError, match=message):
        gl.profile(chain("onnx", 1), **options)


@pytest.mark.parametrize("seed", range(20))
def test_each_instant_goes_to_the_span_that_began_last(seed):
    random = np.random.default_rng(seed)
    starts = random.permutation(40)[:12].tolist()
    spans = [Span(None, "", start, start + int(random.integers(15))) for start in starts]
    expected = [0] * len(spans)
    for instant in range(60):
        if found := [n for n, span in enumerate(spans) if span.start <= instant < span.end]:
            expected[max(found, key=starts.__getitem__)] += 1
    assert own_times(spans) == expected


def test_a_node_has_its_handover_but_not_a_longer_pause():
    microseconds = {"call": (0, 30), "a": (2, 10), "b": (11, 29), "c": (31, 40), "late": (90, 95)}
    spans = [Span(None, op, start / 1e6, end / 1e6) for op, (start, end) in microseconds.items()]
    found = with_handovers(spans[::-1])
    assert [span.op for span in found] == list(microseconds)
    assert np.multiply(own_times(found), 1e6) == pytest.approx([2, 9, 20, 9, 5])


@pytest.mark.parametrize(("calls", "is_said"), [(1, False), (1000, True)])
def test_a_run_of_tiny_kernels_is_said_to_be_slowed_by_the_profiler(calls, is_said):
    times = NodeTimes(1e-3, [KernelTime(0, "Neg", 1e-3, calls)], [])
    assert ("tiny_kernels" in notes(*_notes(times, {}, "TensorFlow"))) == is_said


def test_times_survive_a_pause_in_every_run():
    def run(paused):
        """A gap, a kernel, a gap, a kernel and a gap, one of which is held up."""
        lengths = np.array([1, 10, 2, 20, 3]) + 500 * (np.arange(5) == paused)
        a, b, c, d, end = np.cumsum(lengths).tolist()
        return [TimedCall(0, end, [Span(0, "A", a, b), Span(1, "B", c, d)])]

    times = undisturbed(list(map(run, range(5))))
    assert times.kernels == [KernelTime(0, "A", 10, 1), KernelTime(1, "B", 20, 1)]
    assert times.seconds == 36


def test_a_decoder_is_timed_at_the_sizes_that_are_named():
    pytest.importorskip("onnxruntime")
    decoder, sizes = gl.datasets.load("onnx_decoder"), {"batch": 2, "seq": 1, "past": 9}
    for table in (
        gl.profile(decoder, shapes=sizes),
        gl.benchmark(decoder, shapes=sizes, seconds=0.01),
    ):
        assert table.attrs["inputs"]["attention_mask"] == (2, 10)
        assert table.attrs["workload"] == "batch=2, seq=1, past=9"
        assert table.attrs["left_out"] == []
    with pytest.raises(gl.UsageError, match="on the CPU only"):
        gl.profile(decoder, device="cuda:0")
