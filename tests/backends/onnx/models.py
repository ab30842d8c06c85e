"""Building, saving and running ONNX models in tests."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import graphlab as gl
from graphlab.backends.onnx.protos import nodes_within

HEADER = '<ir_version: 10, opset_import: ["": 18, "local": 1, "custom": 1]>'
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
X = np.array([-1.5, 2.0], np.float32)


def parse(text, **weights):
    """Parse ONNX's textual syntax. `FUNCTION` starts a function of the domain `local`."""
    text = text.replace("FUNCTION", LOCAL)
    proto = onnx.parser.parse_model(text if text.lstrip().startswith("<") else HEADER + text)
    proto.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in weights.items())
    return proto


def optimize(proto, pipeline, folder, *, check=True, **roots):
    """Return the trace, and the message that its result is saved as."""
    trace = gl.run(gl.load(proto, **roots), pipeline)
    path = gl.save(trace.model, folder / "result.onnx")
    if check:
        onnx.checker.check_model(path, full_check=True)
    return trace, onnx.load(path, load_external_data=False)


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, **feeds):
    running = model if isinstance(model, onnxruntime.InferenceSession) else session(model)
    values = running.run(None, {name: np.asarray(value) for name, value in feeds.items()})
    return dict(zip([output.name for output in running.get_outputs()], values, strict=True))


def assert_same(before, after, *feeds):
    before, after = session(before), session(after)
    for feed in feeds:
        expected, found = run(before, **feed), run(after, **feed)
        assert list(found) == list(expected)
        np.testing.assert_equal(found, expected)


def ops(proto):
    bodies = [proto.graph, *proto.functions]
    return sorted(node.op_type for body in bodies for node in nodes_within(body.node))


def names(entries):
    return [entry.name for entry in entries]


def reasons(trace, name):
    return set(trace.why(name)["reason"])


def floats(name):
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2])


def model_of(nodes, inputs, outputs, weights=(), functions=()):
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    graph = helper.make_graph(nodes, "main", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=imports, functions=functions)


def minilm():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except hub.errors.LocalEntryNotFoundError as error:  # Not cached, and no hub in reach.
        pytest.skip(f"Xenova/all-MiniLM-L6-v2 cannot be had: {error}")


def onnx_ir_nodes(proto):
    """Return how many nodes onnx-ir's own passes leave."""
    pytest.importorskip("onnx_ir")
    from tests.benchmarks import onnx_cleanup

    return onnx_cleanup.onnx_ir_nodes(proto)
