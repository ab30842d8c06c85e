"""What every format must do, shown on one network: tanh(x @ w + -b), with idle work in it.

Each format has a builder, which writes the network with that format's own tools, and a runner,
which runs a saved file without graphlab.
"""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import graphlab as gl
from graphlab.backends.registry import FORMATS
from graphlab.ops import Add, Neg, Tanh
from graphlab.widgets.explorer import _TABS
from tests.backends import toy

RNG = np.random.default_rng(0)
X, W, B = (RNG.normal(size=shape).astype("f") for shape in [(2, 3), (3, 4), (4,)])
EXPECTED = 2 * np.tanh(X @ W - B)
STEPS = [
    ("product", "MatMul", ["x", "w"]),
    ("bias", "Neg", ["b"]),
    ("shifted", "Add", ["product", "bias"]),
    ("first", "Tanh", ["shifted"]),
    ("twin", "Tanh", ["shifted"]),
    ("y", "Add", ["first", "twin"]),
]


def build_toy(path):
    weights = {"w": W.tolist(), "b": B.tolist()}
    file = {"inputs": {"x": X.shape}, "weights": weights, "steps": STEPS, "outputs": {"out": "y"}}
    path.write_text(json.dumps({"toy": file}))


def run_toy(path):
    call = SimpleNamespace(feeds={"x": X}, fetches=["out"])
    return toy.run(json.loads(path.read_text())["toy"], [call])[0]["out"]


def build_onnx(path):
    from tests.backends.onnx import models

    lines = " ".join(f"{name} = {op}({', '.join(reads)})" for name, op, reads in STEPS)
    models.onnx.save(
        models.parse(f"g (float[2,3] x) => (float[2,4] y) {{{lines}}}", w=W, b=B), path
    )


def run_onnx(path):
    from tests.backends.onnx import models

    return models.run(path, x=X)["y"]


def build_tflite(path):
    from tests.backends.tflite import models

    file = models.File()
    main = file.main
    known = {"x": main.input("x", X.shape), "w": main.weight("w", W), "b": main.weight("b", B)}
    for name, op, reads in STEPS:
        native = "BATCH_MATMUL" if op == "MatMul" else op.upper()
        options = {"BATCH_MATMUL": "BatchMatMul", "ADD": "Add"}.get(native)
        options = options and getattr(models.schema, f"{options}OptionsT")()
        output = main.tensor(name, B.shape if name == "bias" else EXPECTED.shape)
        known[name] = main.op(native, [known[read] for read in reads], output, options)
    main.returns(known["y"])
    path.write_bytes(file.bytes())


def run_tflite(path):
    from tests.backends.tflite import models

    interpreter = models.litert.Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], X)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def build_tensorflow(path):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        known = {"w": tf.constant(W, name="w"), "b": tf.constant(B, name="b")}
        known["x"] = tf.compat.v1.placeholder(tf.float32, X.shape, "x")
        for name, op, reads in STEPS:
            [known[name]] = graph.create_op(op, [known[read] for read in reads], name=name).outputs
    path.write_bytes(graph.as_graph_def().SerializeToString())


def run_tensorflow(path):
    v1 = pytest.importorskip("tensorflow").compat.v1
    with v1.Graph().as_default(), v1.Session() as session:
        v1.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        return session.run("y:0", {"x:0": X})


def build_torch(path):
    torch = pytest.importorskip("torch")

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w, self.b = (torch.nn.Parameter(torch.tensor(value)) for value in (W, B))

        def forward(self, x):
            shifted = x @ self.w + -self.b
            return shifted.tanh() + shifted.tanh()

    torch.export.save(torch.export.export(Network(), (torch.tensor(X),)), path)


def run_torch(path):
    torch = pytest.importorskip("torch")
    return torch.export.load(path).module()(torch.tensor(X)).detach().numpy()


CASES = {
    "toy": (".toy", build_toy, run_toy),
    "tensorflow": (".pb", build_tensorflow, run_tensorflow),
    "tflite": (".tflite", build_tflite, run_tflite),
    "onnx": (".onnx", build_onnx, run_onnx),
    "torch": (".pt2", build_torch, run_torch),
}


@pytest.fixture(scope="module", params=["toy", *FORMATS])
def case(request, tmp_path_factory):
    suffix, build, run = CASES[request.param]
    folder = tmp_path_factory.mktemp(request.param)
    build(path := folder / f"network{suffix}")

    def result_of(model):
        return run(gl.save(model, folder / f"saved{suffix}"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FORMATS, "toy", toy.FORMAT)
        model = gl.load(path)
        trace = gl.run(model, "inference,simplify")
        yield SimpleNamespace(name=request.param, model=model, trace=trace, result_of=result_of)


def count(model, meaning):
    return int((model.source.dialect.select(model.graph, meaning) & model.graph.ops).sum())


@gl.rule(Tanh)
def mirrored(op, match):
    """tanh is odd."""
    return None if match.peek(op.x, Neg) else Neg(Tanh(Neg(op.x)))


@gl.rule(Tanh)
def mistaken(op, match):
    """It drops the activation."""
    return Add(op.x, op.x)


def test_it_loads_into_tables(case):
    assert case.model.format == case.name
    assert (count(case.model, Tanh), count(case.model, Add)) == (2, 2)
    assert sorted(set(case.model.roots["role"])) == ["feed", "fetch"]
    assert gl.tensors(case.model)["shape"].tolist().count((2, 4)) == 5
    assert gl.analysis.summary(case.model).parameters == W.size + B.size


def test_it_saves_what_it_loaded(case):
    np.testing.assert_allclose(case.result_of(case.model), EXPECTED, rtol=1e-5, atol=1e-7)


def test_passes_merge_and_fold_and_say_why(case):
    assert (count(case.trace.model, Tanh), count(case.trace.model, Neg)) == (1, 0)
    assert "merged" in set(case.trace.decisions["action"])
    np.testing.assert_allclose(case.result_of(case.trace.model), EXPECTED, rtol=1e-5, atol=1e-7)
    assert len(gl.diff(case.model, case.trace.model))


def test_a_users_rule_adds_ops(case):
    model = gl.run(case.model, mirrored).model
    assert count(model, Neg) == 5
    np.testing.assert_allclose(case.result_of(model), EXPECTED, rtol=1e-5, atol=1e-7)


def test_costs_and_a_schedule_cover_every_node(case):
    assert gl.costs(case.model)["flops"].sum() == 2 * X.size * 4 + B.size + 4 * EXPECTED.size
    attrs = gl.schedule(case.model).attrs
    assert attrs["seconds"] > 0 and not attrs["basis"]["unknown"]


def test_verify_tells_a_right_pipeline_from_a_wrong_one(case):
    assert set(gl.verify(case.trace)["verdict"]) == {"equal"}
    assert gl.verify(gl.run(case.model, mistaken))["verdict"].item() == "different"


@pytest.mark.filterwarnings("ignore:.*LiteRT")
def test_it_is_profiled_and_timed(case):
    assert gl.profile(case.model).attrs["seconds"] > 0
    times = gl.benchmark(case.model, seconds=0.01, progress=False)
    assert times["seconds"].item() > 0


def test_it_is_drawn_reported_and_explored(case, tmp_path):
    assert "tanh" in gl.draw(case.trace)._repr_svg_().lower()
    assert "tanh" in gl.report(case.trace, tmp_path / "report.html").read_text().lower()
    explorer = gl.explore(case.trace)
    for tab in _TABS:
        explorer.tab = tab
        assert explorer.status.kind != "error", explorer.status
