"""`compare`, against numpy, the real converters and ONNX Runtime's own debugger."""

import sys
import tracemalloc
import warnings

import numpy as np
import onnx
import pandas as pd
import pytest

import graphlab as gl
from graphlab.comparing import stretches
from graphlab.comparing.distance import Values, distance
from graphlab.support.notes import code_of
from tests.backends.onnx.models import parse
from tests.comparing import networks
from tests.comparing.networks import BUILDERS, DEPTH, X, guilty, weights, with_noise

each_format = pytest.mark.parametrize("format", BUILDERS)


def codes(table):
    return [note.code for note in table.attrs["notes"]]


def model(body, header="(float[N] x) => (float[N] y)", **constants):
    return gl.load(parse(f"g {header} {{ {body} }}", **constants))


def relative(expected, actual):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@each_format
def test_the_figures_are_numpys_and_only_the_guilty_layer_has_its_own_error(format):
    clean = weights()
    noisy = with_noise(clean, 2)
    table = gl.compare(BUILDERS[format](clean), BUILDERS[format](noisy), {"x": X})
    layers = table[table["op"].str.contains("MatMul|FULLY|linear")]
    pairs = zip(networks.activations(clean), networks.activations(noisy), strict=True)
    pairs = [(old[1].ravel(), new[1].ravel()) for old, new in pairs]
    cosines = [old @ new / np.linalg.norm(old) / np.linalg.norm(new) for old, new in pairs]
    assert layers["error"].tolist() == pytest.approx([relative(*p) for p in pairs], rel=1e-3)
    assert layers["cosine"].tolist() == pytest.approx(cosines, abs=1e-6)
    assert table["own_error"].max() == pytest.approx(relative(*pairs[2]), rel=1e-3)
    assert (guilty(table), (table["own_error"] != 0).sum()) == ("layer2", 1)
    assert (table.attrs["share_matched"], table["is_output"].sum()) == (1, 1)


@each_format
@pytest.mark.parametrize("trials", [2, pytest.param(25, marks=pytest.mark.full)])
def test_noise_in_one_weight_ranks_its_layer_first(format, trials):
    clean, draws = weights(3), np.random.default_rng(trials)
    before = BUILDERS[format](clean)
    for seed in range(trials):
        layer, size = int(draws.integers(DEPTH)), 10 ** draws.uniform(-4, 0)
        after = BUILDERS[format](with_noise(clean, layer, size, seed))
        assert guilty(gl.compare(before, after, seed=seed)) == f"layer{layer}"


@each_format
def test_verify_names_where_a_difference_begins(format):
    clean = weights()
    verdict = gl.verify(BUILDERS[format](clean), BUILDERS[format](with_noise(clean, 4))).iloc[0]
    assert verdict["verdict"] == "different"
    assert verdict["culprit"] in ("w4", "layer4.weight")


def test_saved_models_that_differ_only_in_a_variable_and_a_tflite_file(tmp_path):
    tf = pytest.importorskip("tensorflow")
    for name, kernels in (("clean", weights()), ("noisy", with_noise(weights(), 3))):
        module = networks.tensorflow_module(kernels)
        tf.saved_model.save(module, str(tmp_path / name), module.serve)
    before = gl.load(tmp_path / "clean")
    assert gl.verify(before, tmp_path / "noisy")["culprit"].item() == "layer3"
    lite = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "noisy")).convert()
    for after in (tmp_path / "noisy", lite):
        table = gl.compare(before, after, {"x": X})
        worst = table.loc[table["own_error"].idxmax()]
        assert worst["name"] == before.nodes["name"][worst["id"]] == "layer3"
        assert table["own_error"].nlargest(2).iloc[1] < 1e-5 < table["error"].iloc[-1]
        assert table.attrs["share_matched"] > 0.7


def test_an_int8_tflite_file_counts_as_the_values_that_it_stands_for(tmp_path):
    tf = pytest.importorskip("tensorflow")
    kernels = weights()
    module = networks.tensorflow_module(kernels)
    tf.saved_model.save(module, str(tmp_path), module.serve)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path))
    plain = converter.convert()
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[X]]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    table = gl.compare(plain, converter.convert(), {"x": X})
    assert len(table) == 3 * DEPTH + 1  # The input has an error too.
    assert table["own_error"].between(1e-3, 0.03).all()
    assert table["error"].max() < 0.1


def test_a_program_and_its_onnx_export_match_by_origin():
    program, exported = gl.datasets.load("torch_decoder"), gl.datasets.load("onnx_decoder")
    name = "layers.1.post_attention_layernorm.weight"
    proto = onnx.load(exported.path)
    [weight] = [each for each in proto.graph.initializer if each.name == name]
    weight.CopyFrom(onnx.numpy_helper.from_array(exported.constant(name) * 1.1, name))
    for table in (gl.compare(program, proto), gl.compare(proto, program)):
        wrong = table[table["own_error"] > 1e-5]
        assert wrong["module"].tolist() == [name.removesuffix(".weight")]
        assert table["own_error"].notna().all() and table.attrs["share_matched"] > 0.5


@pytest.mark.parametrize("through_a_view", [False, True])
def test_a_write_in_place_hides_no_layer(through_a_view):
    from tests.torch_programs import exported, nn, torch

    def network(self, x):
        y = self.first(x)
        (y[:, :2] if through_a_view else y).add_(1).relu_()
        return self.second(y)

    def program(shift):
        torch.manual_seed(0)
        layers = {"first": nn.Linear(8, 8), "second": nn.Linear(8, 8)}
        layers["first"].weight.data += shift
        return exported(network, torch.from_numpy(X), **layers)

    table = gl.compare(program(0), program(0.1), {"inputs_0": X})
    assert table["module"][table["own_error"] > 0].tolist() == ["first"]
    assert table["error"].iloc[-1] > 0


class Batches:
    def __init__(self, calls):
        self.calls = iter(calls)

    def get_next(self):
        return next(self.calls, None)

    def __iter__(self):
        return self.calls


def quantized(tmp_path, calls, format):
    from onnxruntime import quantization

    paths = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    onnx.save(networks.onnx_proto(weights()), paths[0])
    chosen = quantization.QuantFormat[format]
    quantization.quantize_static(*paths, Batches(calls), quant_format=chosen)
    return paths


def test_a_statically_quantized_model_has_the_figures_of_qdq_loss_debug(tmp_path):
    from onnxruntime.quantization import qdq_loss_debug as debug

    calls = [{"x": X}, {"x": -2 * X[:3]}]
    paths, seen = quantized(tmp_path, calls, "QDQ"), []
    for path in paths:
        debug.modify_model_output_intermediate_tensors(path, tmp_path / "all.onnx")
        seen.append(debug.collect_activations(str(tmp_path / "all.onnx"), Batches(calls)))
    theirs = debug.compute_activation_error(debug.create_activation_matching(seen[1], seen[0]))
    table = gl.compare(*paths, calls).set_index("name")
    assert len(theirs) == len(table) == 3 * DEPTH + 1
    decibels = {name: errors["xmodel_err"] for name, errors in theirs.items()}
    assert (-20 * np.log10(table["error"])).to_dict() == pytest.approx(decibels, abs=1e-3)
    assert table["own_error"].between(1e-3, 0.05).all()


def test_integer_operators_count_as_the_values_that_they_stand_for(tmp_path):
    table = gl.compare(*quantized(tmp_path, [{"x": X}], "QOperator"), {"x": X}).set_index("name")
    assert table["name_after"]["layer0"].startswith("layer0")
    assert table["own_error"][[f"layer{at}" for at in range(DEPTH)]].between(1e-3, 0.03).all()
    assert table["error"].max() < 0.1 and table.attrs["share_matched"] == 1


def test_a_layer_whose_range_does_the_work_of_its_relu_stands_for_that():
    body = "x_quantized = QuantizeLinear(x, s, h) "
    body += "a_quantized = QLinearMatMul(x_quantized, s, h, w, s, z, s, z) "
    body += "d = DequantizeLinear(a_quantized, s, z) y = Mul(d, k)"
    constants = {"s": np.float32(1), "h": np.uint8(128), "z": np.uint8(0), "k": np.float32(-1)}
    before = model("a = MatMul(x, w) r = Relu(a) y = Neg(r)", w=np.eye(2, dtype=np.float32))
    after = model(body, w=np.eye(2, dtype=np.uint8), **constants)
    table = gl.compare(before, after, {"x": [-3, 4]}).set_index("name")
    assert table["own_error"].to_dict() == {"r": 0, "y": 0}


def test_short_stretches_give_the_same_table_in_little_memory(monkeypatch):
    def chain(factor):
        steps = (f"a{i + 1} = Mul(a{i}, {'k' if i == 25 else 'one'})" for i in range(48))
        body = f"a0 = Neg(x) {' '.join(steps)} y = Add(a48, a0)"
        return model(body, one=np.float32(1), k=np.float32(factor))

    models, x = (chain(1), chain(1.5)), np.ones(1 << 18, np.float32)
    whole = gl.compare(*models, {"x": x})
    monkeypatch.setattr(stretches, "STRETCH_BYTES", 3 * x.nbytes)
    tracemalloc.start()
    table = gl.compare(*models, {"x": x})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.equals(whole) and peak < 30 * x.nbytes  # All of both would be 100 times.
    assert table.set_index("name")["own_error"].loc[lambda e: e > 0].to_dict() == {"a26": 0.5}


def test_the_first_nan_is_named_and_its_readers_are_not_blamed():
    before = model("a = Abs(x) b = Sqrt(a) y = Neg(b)")
    table = gl.compare(before, model("a = Neg(x) b = Sqrt(a) y = Neg(b)"), {"x": [1.0, 4.0]})
    assert table["error"].tolist() == [2, np.inf, np.inf]
    assert table["own_error"].tolist() == [2, 0, 0]
    assert table["non_finite"].tolist() == ["", "after", "after"]
    assert (table.attrs["first_non_finite"], codes(table)[0]) == ("b", "non_finite")


def test_a_mask_in_float16_is_no_error_but_an_overflow_is():
    def masked(kind, code, lowest):
        body = f"h = Cast<to={code}>(x) s = Add(h, mask) p = Softmax(s) big = Exp(h)"
        header = "(float[3] x) => (float[3] y, float[3] z)"
        ends = "y = Cast<to=1>(p) z = Cast<to=1>(big)"
        return model(f"{body} {ends}", header, mask=np.array([0, 0, lowest], kind))

    before, after = masked(np.float32, 1, np.finfo(np.float32).min), masked(np.float16, 10, -1e4)
    table = gl.compare(before, after, {"x": [20, 0.1, -1]}).set_index("name")
    assert 0 < table["error"]["s"] < 1e-3
    assert table.attrs["first_non_finite"] == "big" and table["own_error"]["big"] == np.inf


def test_a_layer_that_took_in_the_next_stands_for_that_one():
    constants = {"two": np.float32(2), "three": np.float32(3), "six": np.float32(6)}
    before = model("a = Mul(x, two) b = Mul(a, three) y = Tanh(b)", **constants)
    table = gl.compare(before, model("a = Mul(x, six) y = Tanh(a)", **constants))
    assert table[["name", "name_after"]].to_numpy().tolist() == [["b", "a"], ["y", "y"]]
    assert table["error"].max() < 1e-6 and table.attrs["share_matched"] == 2 / 3


@pytest.mark.parametrize("shape", ["2, 3, 4", "3, 3, 4"])
def test_another_layout_under_the_same_name_is_no_counterpart(shape):
    header, swap = f"(float[{shape}] x) => (float[A, B, 4] y)", "Transpose<perm=[1, 0, 2]>"
    before = model(f"a = Neg(x) b = Exp(a) y = {swap}(b)", header)
    table = gl.compare(before, model(f"t = {swap}(x) a = Neg(t) b = Exp(a) y = Abs(b)", header))
    assert (table["name"].tolist(), codes(table)[0]) == (["y"], "no_error")


def test_a_scale_that_the_next_layer_undoes_is_no_error_and_hides_none():
    def network(scale, shift):
        constants = {"s": scale, "t": 1 / scale, "k": shift}
        body = "a = Mul(x, s) b = Relu(a) c = Mul(b, t) d = Add(c, k) y = Neg(d)"
        return model(body, **{name: np.float32(value) for name, value in constants.items()})

    table = gl.compare(network(1, 0), network(4, 0.03), {"x": [3]}).set_index("name")
    assert table["own_error"].to_dict() == pytest.approx({"c": 0, "d": 0.01, "y": 0}, abs=1e-6)


def test_a_fault_that_later_layers_damp_keeps_its_row():
    def network(scale):
        return model("a = Mul(x, s) y = Add(a, k)", s=np.float32(scale), k=np.float32(1e4))

    table = gl.compare(network(1), network(2), {"x": [3]})
    assert table["own_error"].tolist() == [1, 0]


def test_an_output_of_another_shape_is_named():
    header = "(float[N] x) => (float[M] y)"
    before = model("a = Neg(x) y = Identity(a)", header)
    table = gl.compare(before, model("a = Neg(x) y = Concat<axis=0>(a, a)", header))
    assert table["name"].tolist() == ["a"] and codes(table)[0] == "lost_outputs"


def test_an_index_that_differs_does_not_count_for_its_reader():
    def lookup(op):
        body = f"a = {op}<keepdims=0>(x) y = Gather(k, a)"
        return model(body, "(float[N] x) => (float y)", k=np.float32([1, 5]))

    table = gl.compare(lookup("ArgMax"), lookup("ArgMin"), {"x": [1, 2]})
    assert (table["error"].tolist(), table["own_error"].tolist()) == ([1, 0.8], [1, 0])


@pytest.mark.parametrize(
    ("old", "new", "error", "non_finite"),
    [
        ([2, -3e38], [3, -9998], 0.5, ""),  # A mask that was cut to -1e4, with its score.
        ([2, -np.inf], [3, -65504], 0.5, ""),
        ([2, -1e9], [3, -65504], 0.5, ""),
        ([2, -1e9], [3, -np.inf], 0.5, ""),
        ([2, -7e4], [2, -np.inf], np.inf, "after"),  # An overflow of float16.
        ([2e200, 0], [3e200, 0], 0.5, ""),
        ([2e-200, 0], [3e-200, 0], 0.5, ""),
    ],
)
def test_masks_overflows_and_the_ends_of_float64(old, new, error, non_finite):
    found = distance(*(Values([np.float64(each)]) for each in (old, new)))
    assert (found.error, found.non_finite) == (pytest.approx(error), non_finite)


def test_a_nan_among_the_inputs_is_not_put_on_a_layer():
    same = model("y = Neg(x)")
    assert gl.compare(same, same, {"x": [np.nan]}).attrs["first_non_finite"] == "x"


def test_a_random_op_draws_alike_when_an_earlier_one_is_gone():
    both = "r = RandomNormalLike(x) y = Add(x, r)"
    header = "(float[N] x) => (float[N] z, float[N] y)"
    table = gl.compare(model(f"z = RandomUniformLike(x) {both}", header), model(both))
    assert table.set_index("name")["error"].to_dict() == {"r": 0, "y": 0}


@pytest.mark.parametrize("stretch", [1, stretches.STRETCH_BYTES])
def test_a_tensor_array_is_written_before_it_is_read(stretch, monkeypatch):
    tf = pytest.importorskip("tensorflow")

    def network(scale):
        with tf.Graph().as_default() as graph:
            x = tf.multiply(tf.compat.v1.placeholder(tf.float32, [1, 2], "x"), scale, "a")
            handle, flow = tf.raw_ops.TensorArrayV3(size=1, dtype=tf.float32, element_shape=[2])
            flow = tf.raw_ops.TensorArrayScatterV3(
                handle=handle, indices=[0], value=x, flow_in=flow
            )
            tf.raw_ops.TensorArrayReadV3(
                handle=handle, index=0, flow_in=flow, dtype=tf.float32, name="read"
            )
        return gl.load(graph.as_graph_def(), fetch="read")

    monkeypatch.setattr(stretches, "STRETCH_BYTES", stretch)
    table = gl.compare(network(1.0), network(1.125), {"x": [[1, 2]]}).set_index("name")
    assert table.loc["read", ["error", "own_error"]].tolist() == [0.125, 0]


def test_a_keras_like_export_counts_once_and_its_bias_is_not_blamed(tmp_path):
    tf = pytest.importorskip("tensorflow")
    module, spec = tf.Module(), tf.TensorSpec(X.shape, name="x")
    module.kernel = tf.Variable(weights()[0])

    def network(x):
        y = tf.nn.bias_add(tf.matmul(x, module.kernel, name="product"), [0.01] * 8, name="biased")
        return {"y": tf.tanh(y, "active")}

    module.serve = tf.function(network, input_signature=[spec], autograph=False)
    signatures = {"serving_default": module.serve, "serve": module.serve}
    tf.saved_model.save(module, str(tmp_path), signatures)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path), ["serving_default"])
    lite = converter.convert()
    for name in ("serve_x", "serving_default_x"):
        table = gl.compare(tmp_path, lite, {name: 0 * X}).set_index("name")
        assert table.attrs["tensors"] < 8 and table["own_error"]["biased"] == 0
    assert gl.compare(lite, tmp_path)["own_error"].max() < 1e-5


def test_models_that_are_far_apart_need_no_more_memory(monkeypatch):
    def chain(name, first):
        steps = " ".join(f"{name}{i + 1} = Neg({name}{i})" for i in range(40))
        return model(f"{name}0 = {first}(x) {steps} y = Neg({name}40)")

    models, x = (chain("a", "Abs"), chain("b", "Neg")), np.ones(1 << 18, np.float32)
    monkeypatch.setattr(stretches, "STRETCH_BYTES", 4 * x.nbytes)
    tracemalloc.start()
    table = gl.compare(*models, {"x": x})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table["error"].tolist() == [2] * 42 and peak < 40 * x.nbytes


def test_random_ops_draw_alike_and_branches_are_compared_by_their_results():
    noisy = model("r = RandomNormalLike(x) y = Add(x, r)")
    assert not gl.compare(noisy, noisy)["error"].any()
    branches = gl.datasets.load("onnx_branches")
    table = gl.compare(branches, gl.run(branches, "inference,simplify").model)
    assert table["error"].max() < 1e-5 and table["is_output"].any()
    assert "in_bodies" in codes(table)


def test_sizes_by_name_and_those_that_the_later_model_fixed():
    open_, fixed = model("y = Neg(x)"), model("y = Neg(x)", "(float[5] x) => (float[5] y)")
    assert gl.compare(open_, open_, shapes={"N": 7}).attrs["inputs"] == {"x": (7,)}
    assert gl.compare(open_, fixed).attrs["inputs"] == {"x": (5,)}
    assert gl.compare(open_, open_, {"x": np.zeros(0)})["error"].tolist() == [0]


@pytest.mark.parametrize(
    ("body", "header", "code"),
    [
        ("y = Neg(z)", "(float[N] z) => (float[N] y)", "no_counterpart"),
        ("y = Neg(x)", "(float[N, 3] x) => (float[N, 3] y)", "cannot_compare"),
        ("y = custom.Mystery(x)", "(float[N] x) => (float[N] y)", "cannot_compare"),
        ("z = Shape(x)", "(float[N] x) => (int64[1] z)", "nothing_matched"),
    ],
)
def test_what_cannot_be_compared_is_refused(body, header, code):
    with pytest.raises(gl.UsageError) as refusal:
        gl.compare(model("y = Neg(x)"), model(body, header))
    assert code_of(refusal.value) == code


def test_timing_says_which_module_lost_time():
    def network(heavy):
        chain = " ".join(f'["/slow/M{i}"] h{i + 1} = MatMul(h{i}, h0)' for i in range(heavy))
        body = f'["/fast/Neg"] h0 = Neg(x) {chain} ["/fast/Tanh"] y = Tanh(h{heavy})'
        return model(body, "(float[256, 256] x) => (float[256, 256] y)")

    with warnings.catch_warnings(action="ignore"):
        table = gl.compare(network(0), network(8), {"x": np.eye(256)}, timing=True)
    first = table.attrs["timing"][0]
    assert (first["module"], first["before"]) == ("slow", 0) and first["change"] > 0
    assert "time_lost" in codes(table)
    assert gl.plots.time_by_module(table).layout.yaxis.ticktext[0] == "slow"


def test_a_module_whose_kernels_were_not_found_has_no_time(monkeypatch):
    def profile(model, *_, **__):
        found = [1, 1] if model is before else [1, None]
        return pd.DataFrame({"module": ["a", "b"], "seconds": found, "calls": found})

    before = model("y = Neg(x)")
    monkeypatch.setattr(sys.modules[gl.compare.__module__], "profile", profile)
    table = gl.compare(before, model("y = Neg(x)"), timing=True)
    assert [row["after"] for row in table.attrs["timing"]] == [1, None]
    assert "time_gained" not in codes(table)


def test_a_tflite_models_variables_are_set_up():
    from tests.backends.tflite import models

    def counter(start):
        file = models.File()
        main, first = file.main, file.subgraph("first")
        first.op("ASSIGN_VARIABLE", [first.handle("v"), first.weight("start", [start, start])])
        main.op("CALL_ONCE", [], options=models.schema.CallOnceOptionsT(first.index))
        read = main.op("READ_VARIABLE", [main.handle("v")], "read")
        main.returns(main.op("ADD", [main.input("x"), read], "y"))
        return file.bytes()

    table = gl.compare(counter(1), counter(2), {"x": [1, 1]}).set_index("name")
    assert table["error"]["y"] == 0.5


def test_bfloat16_layers_are_given_the_first_models_values():
    def narrow(op):
        nodes = f"a = {op}(x) b = Cast<to=16>(a) c = Identity(b) y = Cast<to=1>(c)"
        return gl.load(onnx.shape_inference.infer_shapes(parse(f"{header} {{ {nodes} }}")))

    header = "g (float[2] x) => (float[2] y)"
    table = gl.compare(narrow("Abs"), narrow("Neg"), {"x": [1, 2]})
    assert (table["error"].tolist(), table["own_error"].tolist()) == ([2] * 4, [2, 0, 0, 0])
