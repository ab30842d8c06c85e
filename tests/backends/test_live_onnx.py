"""An onnx-ir model and the result of `torch.onnx.export` open with their weights."""

import gc
import shutil

import numpy as np
import pytest

import graphlab as gl

onnx = pytest.importorskip("onnx")
ir = pytest.importorskip("onnx_ir")
ort = pytest.importorskip("onnxruntime")

WEIGHT = np.arange(999, dtype="float32")


def scaling():
    proto = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]>'
        "g (float[999] x) => (float[999] y) { i = Identity(x) y = Mul(i, w) }"
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return proto


def run_cleaned(model, folder, x):
    session = ort.InferenceSession(gl.save(gl.run(model).model, folder / "out.onnx"))
    return session.run(None, {session.get_inputs()[0].name: x})[0]


@pytest.mark.parametrize("external", [False, True])
def test_an_ir_model_brings_its_weights_and_is_left_as_it_was(tmp_path, external):
    (source := tmp_path / "in").mkdir()
    onnx.save(scaling(), source / "in.onnx", save_as_external_data=external)
    live = ir.load(source / "in.onnx")
    before = ir.to_proto(live)
    model = gl.load(live)
    assert (ir.to_proto(live), model.path) == (before, None)
    shutil.rmtree(source)
    gc.collect()
    np.testing.assert_array_equal(run_cleaned(model, tmp_path, WEIGHT), WEIGHT**2)


def test_a_weight_without_a_value_is_named():
    live = ir.from_proto(scaling())
    live.graph.initializers["w"].const_value = None
    with pytest.raises(gl.UsageError, match="no value for the weight 'w'"):
        gl.load(live)


@pytest.mark.filterwarnings("ignore")  # Those of PyTorch's exporter.
def test_the_result_of_a_torch_export_opens(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8)).eval()
    x = torch.rand(1, 3, 5, 5)
    model = gl.load(torch.onnx.export(net, (x,), dynamo=True, verbose=False))
    np.testing.assert_allclose(run_cleaned(model, tmp_path, x.numpy()), net(x).detach(), atol=1e-5)
    with pytest.raises(gl.UsageError, match=r"torch\.export\.export"):
        gl.load(net)
