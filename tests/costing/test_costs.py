import math
import random
import re

import numpy as np
import pandas as pd
import pytest
from onnx import helper, numpy_helper

import graphlab as gl
from graphlab.backends.tensorflow import op_table as tensorflow
from graphlab.backends.tensorflow.registry import registry
from graphlab.backends.tflite import op_table as tflite
from graphlab.backends.tflite.ops import builtin_codes
from graphlab.costing.costs import Totals, stated_cost_table
from tests import corpus, formats_alike, graphs
from tests.benchmarks import costs as benchmark
from tests.notes import notes


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), output.split(), output.split()[0], **attributes)


def graph(nodes, inputs, outputs, weights=None, name="g"):
    """Inputs are float32 by their shapes, and weights are arrays or shapes."""
    arrays = {
        key: np.ones(value, "float32") if isinstance(value, tuple) else np.asarray(value)
        for key, value in (weights or {}).items()
    }
    return helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info(key, 1, shape) for key, shape in inputs.items()],
        [helper.make_tensor_value_info(key, 1, None) for key in outputs.split()],
        [numpy_helper.from_array(value, key) for key, value in arrays.items()],
    )


def load(*arguments, functions=()):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    made = graph(*arguments)
    return gl.load(helper.make_model(made, opset_imports=opsets, functions=functions, ir_version=9))


def row(costs, name):
    return costs[(costs["name"] == name) & (costs["kind"] == "op")].iloc[0]


def dense(batch):
    nodes = [node("MatMul", "x w", "m"), node("Relu", "m", "y")]
    return load(nodes, {"x": [batch, 8]}, "y", {"w": (8, 4)})


def test_a_dense_layer_by_hand():
    costs = gl.costs(dense(2))
    columns = ["flops", "bytes_read", "bytes_written", "parameters", "live_bytes", "calls"]
    assert row(costs, "m")[columns].tolist() == [128, 64 + 128, 32, 32, 64 + 32, 1]
    assert row(costs, "y")[columns].tolist() == [8, 32, 32, 0, 64, 1]
    assert costs.index.equals(dense(2).nodes.index)
    assert costs.attrs["peak_tensors"] == {"x": 64, "m": 32}
    assert (costs.attrs["flops"], costs.attrs["flops_share"]) == (136, 1)


def test_an_open_batch_is_unknown_and_the_warning_says_what_to_give():
    model = dense("batch")
    with pytest.warns(UserWarning, match=re.escape("shapes={'x': (1, 8)}")):
        costs = gl.costs(model)
    assert row(costs, "m")[["flops", "bytes_read", "live_bytes"]].isna().all()
    assert [costs.attrs[key] for key in ("flops", "peak_bytes", "parameters")] == [None, None, 32]
    assert gl.costs(model, {"x": (5, 8)}).attrs["flops"] == 5 * 68


def test_a_run_gives_the_shapes_that_the_data_decides():
    nodes = [node("NonZero", "x", "n"), node("Cast", "n", "c", to=1), node("Neg", "c", "y")]
    model = load(nodes, {"x": [4]}, "y")
    assert row(gl.costs(model), "y")["flops"] is pd.NA
    assert row(gl.costs(model, inputs={"x": np.float32([1, 0, 2, 3])}), "y")["flops"] == 3


def test_an_op_without_a_formula_is_unknown_and_the_total_says_so():
    model = load([node("Neg", "x", "n"), node("Det", "n", "y")], {"x": [3, 3]}, "y")
    assert row(gl.costs(model), "y")["flops"] is pd.NA
    found = Totals.of(gl.costs(model))
    assert found.texts()["FLOPs"] == "9 in the 50% of computing nodes that are known"
    assert "Det" in found.notes[0]


@pytest.mark.parametrize("format", formats_alike.FORMATS)
@pytest.mark.parametrize("in_body", [False, True])
def test_formats_agree(format, in_body):
    model = formats_alike.build(
        format, "a = Neg(x); b = Mul(a, half); y = Add(b, a)", in_body=in_body
    )
    costs = gl.costs(model)
    product = costs.loc[formats_alike.node(model, "b")]
    assert product[["flops", "bytes_read", "bytes_written"]].tolist() == [2, 16, 8]
    assert (costs.attrs["flops"], costs.attrs["parameters"]) == (6, 2)
    assert costs.attrs["peak_bytes"] == costs["live_bytes"].max() >= 24


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "multiply_adds"),
    [
        ("Conv", [(2, 6, 9, 9), (4, 3, 3, 3)], {"group": 2, "strides": [2, 2]}, 2 * 4 * 16 * 27),
        ("ConvTranspose", [(2, 6, 5), (6, 2, 3)], {"group": 3, "strides": [2]}, 2 * 6 * 5 * 6),
        ("Gemm", [(7, 2), (3, 7)], {"transA": 1, "transB": 1}, 2 * 3 * 7),
        ("MatMul", [(5, 1, 2, 7), (4, 7, 3)], {}, 5 * 4 * 2 * 3 * 7),
        ("MatMul", [(7,), (7,)], {}, 7),
        ("Einsum", [(5, 2, 7), (5, 7, 3)], {"equation": "...ij,...jk->...ik"}, 5 * 2 * 3 * 7),
        ("LSTM", [(5, 2, 3), (1, 16, 3), (1, 16, 4)], {"hidden_size": 4}, 10 * 16 * 7),
    ],
)
def test_onnx_products(op, shapes, attributes, multiply_adds):
    inputs = {f"x{port}": list(shape) for port, shape in enumerate(shapes)}
    model = load([node(op, " ".join(inputs), "y", **attributes)], inputs, "y")
    assert row(gl.costs(model), "y")["flops"] == 2 * multiply_adds


def test_a_quantized_convolution_counts_as_a_float_one():
    nodes = [
        node("QuantizeLinear", "x s z", "q"),
        node("QLinearConv", "q s z w s z s z", "c"),
        node("DequantizeLinear", "c s z", "y"),
    ]
    weights = {"s": np.float32(1), "z": np.uint8(0), "w": np.ones((4, 3, 2, 2), "uint8")}
    conv = row(gl.costs(load(nodes, {"x": [1, 3, 5, 5]}, "y", weights)), "c")
    assert conv[["flops", "bytes_written", "parameters"]].tolist() == [2 * 64 * 12, 64, 48]


def test_both_gradients_of_a_convolution_cost_as_much_as_it_does():
    options = "strides=[1, 2, 2, 1], padding='SAME'"
    model = graphs.model(f"""
        x = Placeholder(shape=(2, 8, 8, 3)); w = Placeholder(shape=(3, 3, 3, 5))
        xs = Const(value=[2, 8, 8, 3]); ws = Const(value=[3, 3, 3, 5])
        y = Conv2D(x, w, {options})
        dx = Conv2DBackpropInput(xs, w, y, {options})
        dw = Conv2DBackpropFilter(x, ws, y, {options})
    """)
    costs = gl.costs(model)
    assert {row(costs, name)["flops"] for name in ("y", "dx", "dw")} == {2 * 160 * 27}


def test_native_names_exist():
    assert {op for op in tensorflow.TABLE if op not in registry() and "Apply" not in op} <= {
        op for op in tensorflow.TABLE if op.startswith("_")
    }
    assert {op for op in tflite.TABLE if not op.startswith("Flex")} <= builtin_codes().keys()


def test_a_view_shares_its_buffer_and_a_lookup_reads_only_its_rows():
    nodes = [node("Reshape", "x s", "r"), node("Gather", "w i", "g"), node("Add", "r g", "y")]
    weights = {"s": [2, 4], "w": (1000, 4), "i": [0, 1]}
    costs = gl.costs(load(nodes, {"x": [8]}, "y", weights))
    assert row(costs, "r")[["bytes_read", "bytes_written", "live_bytes"]].tolist() == [0, 0, 32]
    assert row(costs, "g")["bytes_read"] == 32 + 16
    assert costs.attrs["peak_tensors"] == {"x": 32, "y": 32}


def test_what_the_fetches_do_not_need_is_in_no_total():
    model = load([node("Neg", "x", "y"), node("Mul", "x w", "dead")], {"x": [3]}, "y", {"w": (3,)})
    costs = gl.costs(model)
    assert row(costs, "dead")[["flops", "calls"]].tolist() == [3, 0]
    assert (costs.attrs["flops"], costs.attrs["parameters"]) == (3, 0)


def test_the_zeros_of_a_gradient_are_no_parameters_and_a_check_uses_none():
    model = graphs.model(
        """
        x = Placeholder(shape=(2, 300)); w = VariableV2(shape=(300,))
        ready = IsVariableInitialized(w); y = Mul(x, w, ^ready)
        size = Const(value=[2, 300]); zero = Const(value=0.0); zeros = Fill(size, zero)
        table = Const(value=np.arange(300.0)); s = AddV2(y, zeros); t = AddV2(s, table)
        """
    )
    parameters = gl.costs(model).set_index("name")["parameters"]
    assert parameters[parameters > 0].to_dict() == {"y": 300, "t": 300}


def test_berts_parameters_are_its_variables_without_the_step_counter():
    model = gl.load(corpus.path("metagraph/bert-train-17k.meta"))
    assert stated_cost_table(model).attrs["parameters"] == 109_483_778


def test_a_function_is_costed_at_each_call():
    square = helper.make_function(
        "local", "F", ["a"], ["b"], [node("MatMul", "a a", "b")], [helper.make_opsetid("", 17)]
    )
    nodes = [node("F", "x", "y", domain="local"), node("F", "u", "v", domain="local")]
    costs = gl.costs(load(nodes, {"x": [2, 2], "u": [4, 4]}, "y v", functions=[square]))
    assert costs.attrs["flops"] == 16 + 128
    assert row(costs, "b")[["flops", "calls"]].tolist() == [72, 2]
    assert costs.attrs["peak_bytes"] == costs["live_bytes"].max() == 16 + 64 + 64


@pytest.mark.parametrize(("condition", "calls"), [("", 5), ("go", 5), ("varies", None)])
def test_a_loop_multiplies_its_body_if_its_trips_are_known(condition, calls):
    value = helper.make_tensor_value_info
    body = helper.make_graph(
        [node("Identity", "c", "c2"), node("Neg", "a", "b")],
        "body",
        [value("i", 7, []), value("c", 9, []), value("a", 1, [3])],
        [value("c2", 9, []), value("b", 1, [3])],
    )
    loop = helper.make_node("Loop", ["n", condition, "x"], ["y"], "y", body=body)
    varies = [node("Gather", "x zero", "first"), node("Cast", "first", "varies", to=9)]
    costs = gl.costs(load([*varies, loop], {"x": [3]}, "y", {"n": 5, "go": True, "zero": 0}))
    assert row(costs, "b")["flops"] == 3
    assert pd.isna(row(costs, "b")["calls"]) == pd.isna(row(costs, "y")["flops"]) == (not calls)
    assert (costs.attrs["flops"], costs.attrs["counted_once"]) == ((15, 0) if calls else (3, 1))


@pytest.mark.parametrize("turns", [0, 2])
def test_a_loop_has_its_parameters_however_often_it_runs(turns):
    value = helper.make_tensor_value_info
    body = helper.make_graph(
        [node("Identity", "c", "c2"), node("Mul", "a w", "b")],
        "body",
        [value("i", 7, []), value("c", 9, []), value("a", 1, [3])],
        [value("c2", 9, []), value("b", 1, [3])],
    )
    loop = helper.make_node("Loop", ["n", "", "x"], ["y"], "y", body=body)
    model = load([loop], {"x": [3]}, "y", {"n": turns, "w": np.float32([1, 2, 3])})
    costs = gl.costs(model)
    assert costs.attrs["parameters"] == gl.analysis.summary(model).parameters == 3
    assert costs.attrs["flops"] == 3 * turns


def test_a_branch_that_shapes_decide_counts_one_side_and_keeps_its_captures_alive():
    sides = {
        "then_branch": graph([node("Add", "n n", "t")], {}, "t", name="then"),
        "else_branch": graph([node("Softmax", "n", "e")], {}, "e", name="else"),
    }
    nodes = [
        node("Neg", "x", "n"),
        node("Size", "x", "size"),
        node("Equal", "size three", "c"),
        node("If", "c", "y", **sides),
    ]
    costs = gl.costs(load(nodes, {"x": [3]}, "y", {"three": 3}))
    assert (row(costs, "t")["calls"], row(costs, "e")["calls"]) == (1, 0)
    assert row(costs, "t")["live_bytes"] == 12 + 1 + 12


def test_only_the_inside_of_a_v1_branch_has_unknown_calls():
    costs = gl.costs(
        graphs.model("""
            x = Placeholder(shape=(3,)); p = Placeholder(dtype='bool', shape=()); s = Switch(x, p)
            a = Neg(s); b = Relu(s:1); m = Merge(a, b); y = Tanh(m)
        """)
    )
    assert [pd.isna(row(costs, name)["calls"]) for name in "aby"] == [True, True, False]


@pytest.mark.parametrize("seed", range(10))
def test_live_bytes_equal_those_of_a_plain_simulation(seed):
    chance, sizes, reads = random.Random(seed), {"x": 4}, {}
    for index in range(12):
        reads[f"t{index}"] = parts = chance.choices(list(sizes), k=chance.randint(1, 3))
        sizes[f"t{index}"] = sum(sizes[part] for part in parts)
    outputs = [name for name in reads if not any(name in parts for parts in reads.values())]
    nodes = [node("Concat", " ".join(parts), name, axis=0) for name, parts in reads.items()]
    costs = gl.costs(load(nodes, {"x": [1]}, " ".join(outputs)))
    for at, name in enumerate(reads):
        later = {name, *outputs, *(part for parts in list(reads.values())[at:] for part in parts)}
        alive = later.intersection(list(sizes)[: at + 2])
        assert row(costs, name)["live_bytes"] == sum(sizes[tensor] for tensor in alive)


@pytest.mark.filterwarnings("ignore:LiteRT could not")
def test_the_peak_of_person_detect_is_its_first_pointwise_convolution():
    costs = gl.costs(gl.load(corpus.path("tflite/person-detect-int8.tflite")))
    tensors = [math.prod((48, 48, 16)), math.prod((48, 48, 8))]
    assert list(costs.attrs["peak_tensors"].values()) == tensors
    assert costs.attrs["peak_bytes"] == costs["live_bytes"].max() == 55_296


def test_the_known_flops_of_a_keyword_spotter():
    costs = gl.costs(gl.load(corpus.path("graphdef/frozen-kws-ds-cnn.pb")))
    assert costs["flops"][costs["op"].isin(benchmark.MULTIPLY_ADDS)].sum() == 5_313_536


def test_a_function_that_names_its_gradient_does_not_run_it():
    model = gl.load(corpus.path("savedmodel/keras-lstm"))
    costs = gl.costs(model, benchmark.shapes_for(model))
    assert (costs["calls"][costs["function"].str.contains("backward")] == 0).all()
    assert costs["calls"].max() > 1


def test_shapes_reach_into_the_functions_of_a_saved_model():
    model = gl.load(corpus.path("savedmodel/basic-pitch"))
    costs = gl.costs(model, benchmark.shapes_for(model))
    convolutions = costs[(costs["op"] == "Conv2D") & (costs["calls"] > 0)]
    assert convolutions["flops"].sum() == 3_144_477_888  # From the shapes of a run.
    assert costs.attrs["flops_share"] == 1


def test_products_equal_those_of_a_run_and_of_onnx_tool():
    model = gl.load(corpus.path("onnx/basic-pitch.onnx"))
    shapes = benchmark.shapes_for(model)
    run = benchmark.against_a_run(model, shapes)
    assert len(run) > 30
    assert run["flops"].tolist() == run["measured"].tolist()
    pytest.importorskip("onnx_tool")
    other = benchmark.against_onnx_tool(model, shapes)
    assert other["flops"].tolist() == other["theirs"].tolist()


def test_a_summary_counts_parameters_as_the_costs_do():
    nodes = [
        node("ConstantOfShape", "size", "w"),
        node("DequantizeLinear", "q scale zero", "b", axis=0),
        node("Gemm", "x w b", "m"),
        node("Mul", "m half", "y"),
    ]
    stored = {"size": [8, 4], "half": np.float32(0.5), "scale": (4,)}
    stored |= {"q": np.ones(4, "int32"), "zero": np.zeros(4, "int32")}
    model = load(nodes, {"x": [2, 8]}, "y", stored)
    assert gl.analysis.summary(model).parameters == gl.costs(model).attrs["parameters"] == 32 + 4


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("onnx/resnet18-local-functions.textproto", 11_689_512 + 9_600),  # And running statistics.
        # Gates, peepholes, projection and output layer, but not the zero state.
        ("graphdef/frozen-kws-lstm-while.pb", 109 * 576 + 3 * 144 + 144 * 98 + 99 * 12),
        ("savedmodel/half-plus-two-tf2", 3),
    ],
)
def test_the_parameters_of_public_models(name, parameters):
    model = gl.load(corpus.path(name))
    costs = stated_cost_table(model).attrs
    assert (costs["parameters"], costs["parameters_share"]) == (parameters, 1)
    assert gl.analysis.summary(model).parameters == parameters


def test_a_string_that_stays_alive_does_not_hide_the_memory_of_the_run():
    model = graphs.model(
        """
        name = Placeholder(dtype='string', shape=()); x = Placeholder(shape=(3,)); y = Neg(x)
        """
    )
    costs = gl.costs(model.with_roots(fetch=["name", "y"]))
    assert row(costs, "y")["live_bytes"] == costs.attrs["peak_bytes"] == 24
    assert costs.attrs["peak_share"] == 2 / 3
    assert "1 tensor" in notes(costs.attrs["notes"][-1])["opaque_tensors"]
    assert "at least 24" in str(gl.plots.memory_curve(costs).layout.title)
    assert pd.isna(row(stated_cost_table(model.with_roots(fetch=["name"])), "name")["live_bytes"])


def queued(method):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as made:
        queue = tf.queue.FIFOQueue(10, ["float32"], [(3,)])
        weights = tf.compat.v1.Variable(tf.ones([3, 4]))
        tf.matmul(getattr(queue, method)(5, name="batch"), weights * weights, name="y")
    return gl.load(made, fetch=["y"])


def test_a_queues_open_batch_leaves_the_totals_unknown_as_an_inputs_does():
    model = queued("dequeue_up_to")
    with pytest.warns(UserWarning, match=r"'batch' is float32\[\?, 3\]. Make each .* a feed"):
        costs = gl.costs(model)
    assert (costs.attrs["flops"], costs.attrs["peak_bytes"]) == (None, None)
    fed = gl.costs(model.with_roots(feed=["batch"]), {"batch": (5, 3)})
    assert fed.attrs["flops"] == 2 * 5 * 12 + 12


def test_a_queue_gives_as_many_items_as_it_is_asked_for():
    assert gl.costs(queued("dequeue_many")).attrs["flops"] == 2 * 5 * 12 + 12


@pytest.mark.parametrize(("width", "calls"), [(3, [None, None]), (4, [1, 0])])
def test_a_side_that_cannot_run_on_the_shapes_is_not_counted(width, calls):
    sides = {
        "then_branch": graph([node("Neg", "x", "t")], {}, "t", name="then"),
        "else_branch": graph([node("MatMul", "x w", "e")], {}, "e", name="else"),
    }
    nodes = [node("Cast", "p", "c", to=9), node("If", "c", "y", **sides)]
    model = load(nodes, {"x": [2, "width"], "p": []}, "y", {"w": (3, 3)})
    costs = gl.costs(model, {"x": (2, width)})
    found = [row(costs, name)["calls"] for name in "te"]
    assert [None if pd.isna(n) else n for n in found] == calls


def test_silero_at_16_khz_has_the_parameters_of_that_model_alone():
    model = gl.load(corpus.path("onnx/silero-vad-nested-if.onnx"))
    totals = Totals.of(gl.costs(model, {"input": (1, 512), "state": (2, 1, 128)}))
    assert (totals.parameters, totals.flops_share, totals.counted_once) == (309_633, 1, 0)
    assert 1.1e6 < totals.flops < 1.2e6
