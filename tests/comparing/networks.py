"""One residual network in each format, whose layer i is called `layer{i}`."""

import numpy as np
import pytest

import graphlab as gl
from tests.backends.onnx import models as onnx_models

WIDTH, DEPTH = 8, 6
X = np.random.default_rng(1).normal(size=(4, WIDTH)).astype(np.float32)


def weights(seed=0):
    found = np.random.default_rng(seed).normal(0, WIDTH**-0.5, (DEPTH, WIDTH, WIDTH))
    return list(found.astype(np.float32))


def with_noise(clean, layer, size=0.05, seed=0):
    noise = np.random.default_rng(seed).normal(0, size * clean[layer].std(), clean[layer].shape)
    return [w + noise.astype(w.dtype) if at == layer else w for at, w in enumerate(clean)]


def activations(kernels, x=X):
    """Return what each layer reads and gives, by numpy."""
    found = []
    for kernel in kernels:
        found.append((x, x @ kernel))
        x = x + np.tanh(x @ kernel)
    return found


def onnx_proto(kernels):
    names = ["x", *(f"sum{at}" for at in range(DEPTH - 1)), "y"]
    lines = (
        f"[layer{at}] layer{at} = MatMul({names[at]}, w{at}) tanh{at} = Tanh(layer{at}) "
        f"{names[at + 1]} = Add({names[at]}, tanh{at})"
        for at in range(DEPTH)
    )
    text = f"g (float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{ {' '.join(lines)} }}"
    return onnx_models.parse(text, **{f"w{at}": kernel for at, kernel in enumerate(kernels)})


def tensorflow_module(kernels):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.kernels = [tf.Variable(kernel) for kernel in kernels]

    def serve(x):
        for at, kernel in enumerate(module.kernels):
            x = x + tf.tanh(tf.matmul(x, kernel, name=f"layer{at}"))
        return {"y": x}

    spec = tf.TensorSpec((None, WIDTH), name="x")
    module.serve = tf.function(serve, input_signature=[spec], autograph=False)
    return module


def _tensorflow(kernels):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, WIDTH], "x")
        for at, kernel in enumerate(kernels):
            x = x + tf.tanh(tf.matmul(x, tf.constant(kernel, name=f"w{at}"), name=f"layer{at}"))
        tf.identity(x, "y")
    return gl.load(graph.as_graph_def(), fetch="y")


def _tflite(kernels):
    from tests.backends.tflite import models

    file = models.File()
    main = file.main
    x = main.input("x", X.shape)
    for at, kernel in enumerate(kernels):
        options = models.schema.FullyConnectedOptionsT()
        inputs = [x, main.weight(f"w{at}", kernel.T.copy())]
        layer = main.op("FULLY_CONNECTED", inputs, main.tensor(f"layer{at}", X.shape), options)
        active = main.op("TANH", [layer], main.tensor(f"tanh{at}", X.shape))
        x = main.op("ADD", [x, active], main.tensor(f"sum{at}", X.shape))
    main.returns(x)
    return gl.load(file.bytes())


def torch_module(kernels):
    from tests.torch_programs import nn, torch

    class Network(nn.Module):
        def forward(self, x):
            for layer in self.children():
                x = x + torch.tanh(layer(x))
            return x

    network = Network()
    for at, kernel in enumerate(kernels):
        network.add_module(f"layer{at}", layer := nn.Linear(WIDTH, WIDTH, bias=False))
        layer.weight.data = torch.from_numpy(kernel.T.copy())
    return network.eval()


def _torch(kernels):
    from tests.torch_programs import torch

    return gl.load(torch.export.export(torch_module(kernels), (torch.from_numpy(X),)))


BUILDERS = {
    "onnx": lambda kernels: gl.load(onnx_proto(kernels)),
    "tensorflow": _tensorflow,
    "tflite": _tflite,
    "torch": _torch,
}


def guilty(table):
    """Name the layer with the most own error. In PyTorch the name is its module's."""
    row = table.loc[table["own_error"].idxmax()]
    return row["module"] if row["module"].startswith("layer") else row["name"]
