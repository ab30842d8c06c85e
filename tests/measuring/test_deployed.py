"""A profile and a benchmark are of what the user's own session would run."""

import numpy as np
import pytest

import graphlab as gl
from graphlab.backends.running import child
from graphlab.backends.tflite.profiler import Operator, pair_kernels
from graphlab.support.notes import code_of
from tests.measuring.timed_models import chain

onnxruntime = pytest.importorskip("onnxruntime")

from tests.backends.onnx.models import parse  # noqa: E402

ROWS = "g (float[4,16] x) => (float[4,16] y)"
IMAGE = "g (float[1,16,8,8] x) => (float[1,16,8,8] y)"
WEIGHTS = {
    "w": np.ones((16, 16), "f"),
    "b": np.ones(16, "f"),
    "k": np.ones((16, 16, 1, 1), "f"),
    "l": np.full((16, 16, 1, 1), 2, "f"),
}


def model_of(text):
    return gl.load(parse(text, **WEIGHTS))


def profiled(text, **options):
    table = gl.profile(model_of(text), **options)
    assert not table.attrs["unmatched"]
    return table


def groups(table):
    fused = table[table["fate"] == "fused"]
    return sorted(list(group["op"]) for _, group in fused.groupby("kernel"))


@pytest.fixture
def child_with(tmp_path, monkeypatch):
    """Have each new child process run some code first."""

    def install(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)

    monkeypatch.setattr(child._Child, "idle", {})
    yield install
    child._stop_idle_children()


def test_a_weights_transpose_is_folded_and_has_no_time():
    text = ROWS + "{ t = Transpose(w) y = MatMul(x, t) }"
    table = profiled(text).set_index("op")
    assert table["fate"].to_dict() == {"Transpose": "folded", "MatMul": "ran"}
    assert table["seconds"].notna().tolist() == [False, True]
    assert table.loc["MatMul", "provider"] == "CPUExecutionProvider"
    assert set(profiled(text, runtime_optimizer=False)["fate"]) == {"ran"}


@pytest.mark.parametrize("shape", ["4,16", "2,4,16"])
def test_every_absorbed_node_names_its_kernel_whose_time_counts_once(shape):
    body = "{ n = Neg(x) p = MatMul(n, w) s = Add(p, b) y = Sin(s) }"
    table = profiled(ROWS.replace("4,16", shape) + body).set_index("op")
    assert table["ran_as"].tolist() == ["Neg", "Gemm", "Gemm", "Sin"]
    assert table["seconds"].notna().tolist() == [True, True, False, True]
    assert table.loc["Add", "kernel"] == table.loc["MatMul", "kernel"]


def test_a_file_is_timed_with_the_types_that_it_states():
    """That the two inputs have one shape is only stated, and lets the runtime fuse their sum."""
    text = """g (float[n,4,16] x, float[n,4,16] z) => (float[n,4,16] y)
        <float[n,4,16] u, float[n,4,16] v>
        { u = Sin(x) v = Cos(z) s = Add(u, v) t = LayerNormalization(s, b, b) y = Neg(t) }"""
    assert groups(profiled(text)) == [["Add", "LayerNormalization"]]


def test_a_residual_sum_goes_with_the_convolution_before_it():
    table = profiled(
        IMAGE
        + "{ a = Conv(x, k) r = Relu(a) c = Conv(r, l) s = Add(c, r) t = Relu(s) y = Conv(t, l) }"
    )
    assert groups(table) == [["Conv", "Add", "Relu"], ["Conv", "Relu"]]
    assert table["seconds"].notna().tolist() == (table["op"] == "Conv").tolist()


def test_a_quantized_convolution_takes_the_conversions_on_both_sides():
    def layer(x, y):
        return (
            f"{x}d = DequantizeLinear({x}, s, z) {x}k = DequantizeLinear(i, s, zero) "
            f"{x}c = Conv({x}d, {x}k) {y} = QuantizeLinear({x}c, s, z)"
        )

    text = f"g (uint8[1,16,8,8] x) => (uint8[1,16,8,8] y) {{ {layer('x', 'a')} {layer('a', 'y')} }}"
    scales = {"s": np.float32(1), "z": np.uint8(0), "zero": np.int8(0)}
    table = gl.profile(gl.load(parse(text, i=np.ones((16, 16, 1, 1), np.int8), **scales)))
    assert groups(table) == [["DequantizeLinear", "Conv", "QuantizeLinear"]] * 2


def test_fusions_are_traced_inside_a_function_that_is_called_twice():
    body = "FUNCTION F (v, u) => (o) { c = Conv(v, u) o = Relu(c) }"
    table = profiled(IMAGE + "{ a = local.F(x, k) e = Sin(a) f = local.F(e, l) y = Sin(f) }" + body)
    assert groups(table) == [["Conv", "Relu"]]
    assert table.query("op == 'Conv'")["seconds"].item() > 0


def test_a_duplicate_and_a_copy_are_folded_and_not_fused_into_their_reader():
    table = profiled(ROWS + "{ a = Sin(x) c = Sin(x) i = Identity(c) y = Sub(a, i) }")
    assert sorted(zip(table["op"], table["fate"], strict=True)) == [
        ("Identity", "folded"),
        ("Sin", "folded"),
        ("Sin", "ran"),
        ("Sub", "ran"),
    ]


@pytest.mark.parametrize("optimizes", [False, True])
def test_an_op_that_is_written_out_has_the_time_of_all_its_kernels(optimizes):
    model = model_of("g (float[64,512] x) => (float[64,512] y) { r = Neg(x) y = Mish(r) }")
    table = gl.profile(model, runtime_optimizer=optimizes)
    assert not table.attrs["unmatched"]
    assert table.nlargest(1, "seconds")["op"].item() == "Mish"
    run = gl.schedule(model, gl.Machine(["/cpu:0"]), seconds=table)
    assert run.attrs["seconds"] == pytest.approx(table["seconds"].sum())


@pytest.mark.skipif(
    "AzureExecutionProvider" not in onnxruntime.get_available_providers(), reason="No such provider"
)
def test_a_provider_that_takes_no_node_is_reported():
    model, asked = chain("onnx", 2, size=4, rows=4), ["AzureExecutionProvider"]
    with pytest.warns(UserWarning, match="times of CPUExecutionProvider"):
        times = gl.profile(model, providers=asked)
    assert code_of(times.attrs["notes"][0]) == "provider_unused"
    with pytest.warns(UserWarning, match="times of CPUExecutionProvider"):
        table = gl.benchmark(model, providers=asked, seconds=0.01, progress=False)
    assert code_of(table["detail"].item()) == "provider_unused"


def test_a_provider_sees_the_gpus_that_the_caller_sees(child_with, tmp_path, monkeypatch):
    child_with(f"""
import os, onnxruntime
onnxruntime.get_available_providers = lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
class Session(onnxruntime.InferenceSession):
    def __init__(self, *arguments, providers, **options):
        with open({str(tmp_path / "seen")!r}, "a") as file:
            print(providers[0], os.environ["CUDA_VISIBLE_DEVICES"], file=file)
        self.get_providers = lambda: providers
        super().__init__(*arguments, providers=["CPUExecutionProvider"], **options)
onnxruntime.InferenceSession = Session
""")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    model = chain("onnx", 1, size=4, rows=4)
    with pytest.warns(UserWarning, match="took no node"):
        gl.benchmark(model, providers=["CUDAExecutionProvider"], seconds=0.01, progress=False)
    seen = set((tmp_path / "seen").read_text().splitlines())
    assert seen == {"CPUExecutionProvider -1", "CUDAExecutionProvider 3"}


def test_tensorflow_runs_the_kernels_of_a_default_session():
    tf = pytest.importorskip("tensorflow")
    v1, value = tf.compat.v1, np.ones((1, 8, 8, 16), "f")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, value.shape, name="x")
        convolved = tf.nn.conv2d(x, np.ones((3, 3, 16, 16), "f"), 1, "SAME")
        y = tf.identity(tf.nn.relu(tf.nn.bias_add(convolved, np.ones(16, "f"))), "y")
        record = v1.RunMetadata()
        session.run(y, {x: value}, v1.RunOptions(output_partition_graphs=True), record)
    (kernel,) = {n.op for part in record.partition_graphs for n in part.node if "Conv" in n.op}
    table = gl.profile(gl.load(graph, fetch="y"))
    assert list(table["op"][table["ran_as"] == kernel]) == ["Conv2D", "BiasAdd", "Relu"]
    assert groups(table) == [["Conv2D", "BiasAdd", "Relu"]]


def test_a_step_that_costs_the_runtime_a_fusion_is_named(tmp_path):
    @gl.rule(gl.ops.Add)
    def detour(op, match):
        """x + y is x - (-y)."""
        return gl.ops.Sub(op.a, gl.ops.Neg(op.b))

    model = model_of(ROWS + "{ i = Identity(x) p = MatMul(i, w) s = Add(p, b) y = Sin(s) }")
    harmless = gl.run(model, "model_pruner")
    assert not gl.benchmark(harmless, seconds=0.01, progress=False)["detail"].any()
    trace = gl.run(harmless, detour)
    table = gl.benchmark(trace, seconds=0.01, progress=False)
    assert code_of(table["detail"].iloc[-1]) == "lost_fusions"
    page = gl.report(trace, tmp_path / "report.html", benchmark=table)
    assert "1 Gemm" in page.read_text() and "step 2 (detour)" in page.read_text()


@pytest.mark.parametrize(("optimizes", "provider"), [(True, "XNNPACK"), (False, "builtin")])
def test_litert_times_each_operator(optimizes, provider):
    pytest.importorskip("ai_edge_litert", minversion="2.1.6")  # 2.1.0 gives no times.
    table = gl.profile(chain("tflite", 3), runtime_optimizer=optimizes)
    assert (table["seconds"] > 0).tolist() == [True] * 3
    assert set(table["provider"]) == {provider}
    assert table["seconds"].sum() <= table.attrs["seconds"]


@pytest.mark.parametrize("change", ["raise AttributeError(name)", "os.abort()"])
def test_a_litert_that_has_changed_gives_the_whole_run_and_invents_no_times(child_with, change):
    child_with(f"""
import ctypes, os
find = ctypes.CDLL.__getattr__
def changed(self, name):
    if name == "LiteRtStartProfiler":
        {change}
    return find(self, name)
ctypes.CDLL.__getattr__ = changed
""")
    with pytest.warns(UserWarning, match="no times by"):
        table = gl.profile(chain("tflite", 2))
    assert code_of(table.attrs["notes"][0]) == "no_profiler"
    assert table[["seconds", "calls", "fate"]].isna().all(axis=None) and len(table) == 2
    assert table.attrs["seconds"] > 0


def test_xnnpacks_kernels_are_paired_with_operators_or_left_unknown():
    ops = ["PAD", "CONV_2D", "RELU", "MUL", "FULLY_CONNECTED", "SOFTMAX"]
    operators = [Operator(node, op, ()) for node, op in enumerate(ops)]
    tags = [
        "Convolution (NHWC)",
        "Multiply (ND)",
        "Convert (NC)",
        "Fully Connected (NC)",
        "Softmax",
    ]
    assert pair_kernels(tags, operators) == [1, 3, 4, 4, 5]
    assert pair_kernels(tags[1:], operators) == [None] * 4
    squares = [Operator(node, op, ()) for node, op in enumerate(["MUL", "SUM", "SQRT"])]
    assert pair_kernels(["Normalize", "Square Root"], squares) == [1, 2]


def test_the_runtimes_step_names_what_absorbed_each_node():
    body = "{ p = MatMul(x, w) s = Add(p, b) n = Sin(s) g = Sigmoid(n) y = Mul(n, g) }"
    model = model_of(ROWS.replace("4,16", "2,4,16") + body)
    trace = gl.run(model, gl.passes.OnnxRuntime("extended"))
    op_of = trace.model.nodes.set_index("name")["op"]
    absorbed = trace.decisions.query("reason == 'inferred_absorbed'")
    found = {row.name: op_of[row.target].rpartition(".")[2] for row in absorbed.itertuples()}
    assert found == {"p": "Gemm", "s": "Gemm", "g": "QuickGelu", "y": "QuickGelu"}
