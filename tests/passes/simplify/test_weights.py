"""Folding never blows up a model's weights, on disk or in memory."""

import gc
import tempfile
import tracemalloc

import numpy as np
import onnx
import pytest

import graphlab as gl
from graphlab.passes import fold_constants
from tests.backends.onnx import models
from tests.passes.simplify.test_passes import held_by

MIB = 1 << 20
RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.random((1, 128, 3, 3), "f")


def normalized_convolutions(kernels, more=""):
    """Each kernel has 576 KiB."""
    lines = " ".join(
        f"c{n} = Conv<pads=[1,1,1,1]>(h{n}, {kernel}) "
        f"h{n + 1} = BatchNormalization(c{n}, s{n}, v, v, v)"
        for n, kernel in enumerate(kernels)
    )
    weights = dict.fromkeys(kernels, RANDOM.normal(0, 0.03, (128, 128, 3, 3)).astype("f"))
    weights |= {f"s{n}": RANDOM.uniform(0.5, 1, 128).astype("f") for n in range(len(kernels))}
    text = f"""g (float[1,128,3,3] h0) => (float[1,128,3,3] y)
        {{ {lines} {more or f"y = Relu(h{len(kernels)})"} }}"""
    return models.parse(text, v=np.full(128, 0.5, "f"), **weights)


def assert_close(before, after, **feeds):
    expected, found = (models.run(model, **feeds)["y"] for model in (before, after))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_all_folds_share_one_limit(tmp_path):
    more = """n = Constant<value_ints=[160,1,128,3,3]>() z = ConstantOfShape(n) m = Max(h5, z)
        y = ReduceMax<keepdims=0>(m, first)"""
    proto = normalized_convolutions(["w"] * 5, more)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([0]), "first"))
    trace, saved = models.optimize(proto, "simplify,simplify", tmp_path)
    assert 0.5 * MIB < saved.ByteSize() - proto.ByteSize() < MIB
    assert "too_large" in held_by(trace, "h5")
    assert_close(proto, saved, h0=IMAGE)


@pytest.mark.parametrize(
    ("kernels", "pipeline"),
    [("wwww", "fold_constants(max_growth=None),simplify"), ("abcd", "simplify")],
    ids=["the limit is lifted", "equal kernels were merged"],
)
def test_a_shared_kernel_is_copied_where_there_is_room(kernels, pipeline, tmp_path):
    trace, saved = models.optimize(normalized_convolutions(kernels), pipeline, tmp_path)
    assert "BatchNormalization" not in models.ops(saved)
    assert "changed" not in set(trace.steps.query("`pass` == 'fold_constants'")["status"])


@pytest.mark.parametrize("dtype", ["uint8", "uint32"])
def test_packed_weights_and_their_scales_stay_packed(dtype, tmp_path):
    proto = models.parse(
        """g (float[1,128] x) => (float[1,64] y) {
        low = BitwiseAnd(w, mask) high = BitShift<direction="RIGHT">(w, four)
        q = Concat<axis=0>(low, high) f = Cast<to=1>(q) s = Gather(scales, groups)
        k = Mul(f, s) y = MatMul(x, k) }""",
        w=RANDOM.integers(0, 256, (64, 64)).astype(dtype),
        mask=np.array(15, dtype),
        four=np.array(4, dtype),
        scales=RANDOM.random((4, 64), "f"),
        groups=np.arange(128) // 32,
    )
    _, saved = models.optimize(proto, "simplify", tmp_path)
    assert saved.ByteSize() <= 1.05 * proto.ByteSize()
    assert_close(proto, saved, x=RANDOM.random((1, 128), "f"))


@pytest.fixture
def external(tmp_path, monkeypatch):
    """Its first kernel is folded, and its last weight is left as it is."""
    proto = normalized_convolutions("w", "r = Relu(h1) y = PRelu(r, slope)")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(IMAGE, "slope"))
    for name in ("source", "scratch"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    path = tmp_path / "source" / "m.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    return path


@pytest.mark.parametrize(
    ("target", "data"),
    [
        ("other/o.onnx", "o.onnx.data"),
        ("source/o.onnx", "o.onnx.data"),
        ("source/m.onnx", "m.onnx.2.data"),
    ],
)
def test_external_weights_fold_and_stay_external(external, target, data, tmp_path):
    original = onnx.load(external)
    trace = gl.run(gl.load(external), "simplify")
    path = gl.save(trace.model, tmp_path / target)
    saved = onnx.load(path, load_external_data=False)
    assert (models.ops(saved), saved.ByteSize() < 2000) == (["Conv", "PRelu", "Relu"], True)
    assert {w.external_data[0].value for w in saved.graph.initializer if w.external_data} == {data}
    assert_close(original, path, h0=IMAGE)
    assert_close(original, gl.save(trace[0].model, tmp_path / "first.onnx"), h0=IMAGE)


def test_folded_external_weights_run_before_they_are_saved(external, tmp_path):
    trace = gl.run(gl.load(external), "fold_batch_norms,onnx_runtime")
    assert set(gl.verify(trace)["verdict"]) == {"equal"}
    model = trace.model
    del trace
    gc.collect()
    assert_close(external, gl.save(model, tmp_path / "o.onnx"), h0=IMAGE)


def test_temporary_weights_go_with_the_last_model_that_has_them(external, tmp_path):
    model = gl.load(external)
    trace = gl.run(model, "fold_batch_norms")
    assert trace.model.constant(trace.model.inputs("h1")[1].node).shape == (128, 128, 3, 3)
    assert len(list((tmp_path / "scratch").glob("*/*"))) == 1
    del trace, model
    gc.collect()
    assert not list((tmp_path / "scratch").iterdir())


def test_external_weights_are_compared_by_value(external, tmp_path):
    inner = gl.load(onnx.load(external))
    assert gl.diff(inner, gl.load(external)).empty
    copy = gl.save(gl.run(gl.load(external), "cleanup").model, tmp_path / "o.onnx")
    before = gl.load(onnx.load(copy))
    with copy.with_name("o.onnx.data").open("r+b") as file:
        file.seek(100_000)
        file.write(b"\x01\x02\x03\x04")
    assert gl.diff(before, gl.load(copy))["name"].tolist() == ["w"]


def test_nothing_folds_from_data_that_changed_after_loading(external):
    proto = onnx.load(external, load_external_data=False)
    proto.graph.node.insert(0, onnx.helper.make_node("Neg", ["slope"], ["negated"]))
    proto.graph.node[-1].input[1] = "negated"
    external.write_bytes(proto.SerializeToString())
    model, data = gl.load(external), external.with_name("m.onnx.data")
    data.write_bytes(bytes(data.stat().st_size + 1))
    trace = gl.run(model, "simplify")
    assert (held_by(trace, "negated"), held_by(trace, "h1")) == (
        {"not_evaluated"},
        {"not_constant"},
    )


def test_external_weights_are_never_all_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(fold_constants, "_BATCH_BYTES", 2 * MIB)
    layers = range(16)
    lines = " ".join(
        f"t{n} = Transpose(w{n}) p{n} = MatMul(h{n}, t{n}) h{n + 1} = Mul(p{n}, s)" for n in layers
    )
    weights = {f"w{n}": RANDOM.normal(0, 0.1, (512, 512)).astype("f") for n in layers}
    text = f"g (float[1,512] h0) => (float[1,512] y) {{ {lines} y = Relu(h16) }}"
    proto = models.parse(text, s=np.array(0.4, "f"), **weights)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    gl.run(gl.load(models.parse("g (float x) => (float y) { y = Neg(x) }")), "simplify")  # Imports.
    tracemalloc.start()
    path = gl.save(gl.run(gl.load(tmp_path / "m.onnx"), "simplify").model, tmp_path / "o.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert set(models.ops(onnx.load(path))) == {"MatMul", "Relu"}
    assert peak < 8 * MIB
    assert_close(tmp_path / "m.onnx", path, h0=RANDOM.random((1, 512), "f"))
