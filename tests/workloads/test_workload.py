import numpy as np
import onnx.parser
import pytest

import graphlab as gl
from graphlab.support.notes import code_of
from graphlab.workloads.shapes import size_names
from graphlab.workloads.workload import Workload
from tests import graphs


@pytest.fixture(scope="module")
def decoder():
    return gl.datasets.load("onnx_decoder")


def onnx_model(inputs, body):
    text = f'<ir_version: 9, opset_import: ["": 18]> g ({inputs}) => (float[] y) {{ {body} }}'
    return gl.load(onnx.parser.parse_model(text.replace("float[] y", "y")))


def sized(model, **workload):
    return Workload(**workload).input_shapes(model)


@pytest.mark.parametrize(
    "workload",
    [
        {"shapes": {"batch": 2, "seq": 3, "past": 40}},
        {"shapes": {"batch": 2, "seq": (3,), "total": 43}},
        {"shapes": {"input_ids": (2, 3), "past": 40}},
        {"shapes": {"past": 40}, "inputs": {"position_ids": np.zeros((2, 3), int)}},
        {"shapes": {"input_ids": (2, None), "attention_mask": (None, 43), "past": np.int32(40)}},
    ],
)
def test_names_shapes_and_values_size_every_input_of_a_decoder(decoder, workload):
    shapes = sized(decoder, **workload)
    assert shapes.pop("attention_mask") == (2, 43)
    assert shapes.pop("input_ids") == shapes.pop("position_ids") == (2, 3)
    assert [shape[::2] for shape in shapes.values()] == [(2, 40)] * 4


def test_a_named_size_that_a_value_contradicts_is_refused(decoder):
    inputs = {"input_ids": np.zeros((2, 3), int)}
    assert sized(decoder, shapes={"batch": 2}, inputs=inputs)["position_ids"] == (2, 3)
    with pytest.raises(gl.UsageError) as refusal:
        gl.costs(decoder, {"batch": 7, "past": 4}, inputs=inputs)
    assert code_of(refusal.value) == "sizes_disagree"


def test_what_nothing_decides_stays_open_and_is_asked_for_by_name(decoder):
    assert size_names(decoder) == ["batch", "seq", "total", "past"]
    assert sized(decoder, shapes={"batch": 1, "seq": 5})["attention_mask"] == (1, None)
    with pytest.warns(UserWarning, match="'past': 1"):
        assert gl.costs(decoder, {"batch": 1, "seq": 5}).attrs["flops"] is None


def test_set_shapes_fixes_a_tied_size_and_the_model_still_runs(decoder, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    fixed = gl.run(decoder, "set_shapes({'seq': 2, 'past': 6})").model
    gl.save(fixed, tmp_path / "fixed.onnx")
    session = runtime.InferenceSession(tmp_path / "fixed.onnx")
    shapes = {each.name: each.shape for each in session.get_inputs()}
    assert shapes["attention_mask"] == ["batch", 8]
    feeds = {
        name: np.ones([1, *shape[1:]], np.float32 if "past" in name else np.int64)
        for name, shape in shapes.items()
    }
    assert session.run(None, feeds)[1].shape[2] == 8


def test_sizes_that_only_broadcast_are_tied_for_figures_but_not_fixed_in_the_model():
    model = onnx_model("float[n] a, float[m] b", "y = Add(a, b)")
    assert sized(model, shapes={"n": 5}) == {"a": (5,), "b": (5,)}
    fixed = gl.run(model, "set_shapes({'n': 5})").model
    assert gl.analysis.summary(fixed).sizes == ["m"]


def test_neither_joining_nor_picking_rows_ties_two_sizes():
    joined = onnx_model("float[n] a, float[m] b", "y = Concat<axis=0>(a, b)")
    picked = onnx_model("float[n, 4] a, int64[m] b", "y = Gather(a, b)")
    assert list(sized(joined, shapes={"n": 5})) == ["a"]
    assert list(sized(picked, shapes={"m": 5})) == ["b"]


def test_a_size_that_the_file_names_by_a_formula_is_worked_out():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[n] a, float[k] b) => (y, z)'
        "{ y = Neg(a) z = Neg(b) }"
    )
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "2*n + 1"
    assert sized(gl.load(model), shapes={"n": 5})["b"] == (11,)
    assert sized(gl.load(model), shapes={"b": (7,)})["a"] == (3,)


def test_batch_is_an_open_first_size_without_a_name():
    model = graphs.model("x = Placeholder(shape=(None, 4)); w = Placeholder(shape=(4, None))")
    assert sized(model, shapes={"batch": 9}) == {"x": (9, 4)}
    assert sized(model, shapes={"batch": 9, "x": (2, 4)}) == {"x": (2, 4)}
    named = onnx_model("float[rows, k] a", "y = Neg(a)")
    assert sized(named, shapes={"batch": 9}) == {"a": (9, None)}


def test_named_sizes_serve_every_step_of_a_trace_and_its_report(decoder, tmp_path):
    trace, sizes = gl.run(decoder, "set_shapes({'batch': 1})"), {"batch": 1, "seq": 2, "past": 7}
    table = gl.analysis.parallelism(trace, shapes=sizes)
    assert table["unknown_times"].tolist() == [0, 0] and table["work"].nunique() == 1
    gl.report(trace, tmp_path / "report.html", shapes=sizes)
    assert "past=7" in (tmp_path / "report.html").read_text()


def test_a_wrong_name_or_number_is_refused(decoder):
    with pytest.raises(gl.UsageError, match="Did you mean 'past'") as refusal:
        gl.costs(decoder, {"pasts": 1})
    assert code_of(refusal.value) == "unknown_input"
    for shapes in ({"past": (1, 2)}, {"past": -1}, {"past": 1.5}, {"input_ids": 3}):
        with pytest.raises(gl.UsageError, match=r"one (such )?number"):
            gl.costs(decoder, shapes)


def test_workloads_of_the_same_sizes_are_equal():
    assert {Workload(shapes={"x": [1, 2], "n": 3})} == {Workload(shapes={"n": 3, "x": (1, 2)})}
    assert Workload(shapes={"n": 3}) != Workload(shapes={"n": 4})
    assert Workload(shapes={}) == Workload() != Workload(machine=["/gpu:0"])


def test_a_summary_gives_the_opset_and_the_named_sizes(decoder, tmp_path):
    gl.save(decoder, tmp_path / "decoder.onnx")
    summary = gl.analysis.summary(decoder)
    assert summary.opset == onnx.load(tmp_path / "decoder.onnx").opset_import[0].version
    assert f"opset: {summary.opset}\nsizes: batch, seq, total, past" in repr(summary)
    assert summary.inputs["shape"][1] == ("batch", "total")
    other = gl.analysis.summary(graphs.model("x = Placeholder(shape=(None, 4))"))
    assert (other.opset, other.sizes) == (None, [])
