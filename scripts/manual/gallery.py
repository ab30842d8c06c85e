"""A tiny graph for each pass, and the pass reference that shows what the pass does to it."""

from collections.abc import Callable
from contextlib import chdir
from tempfile import TemporaryDirectory
from typing import NamedTuple

import onnx.parser

import graphlab as gl
from graphlab.backends.tensorflow.schema import full
from graphlab.cli.reference import whole_reference
from scripts.manual import diagrams
from tests import graphs


class Example(NamedTuple):
    load: Callable[[], gl.Model]
    options: str = ""


def _tensorflow(text: str, options: str = "") -> Example:
    return Example(lambda: graphs.model(text, fetch="y"), options)


def _onnx(text: str, options: str = "", opset: int = 18) -> Example:
    head = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return Example(lambda: gl.load(onnx.parser.parse_model(head + text)), options)


def _with_stack_trace() -> gl.Model:
    head = '<ir_version: 10, opset_import: ["": 18]>'
    model = onnx.parser.parse_model(head + "g (float[4] x) => (float[4] y) { y = Neg(x) }")
    model.graph.node[0].doc_string = 'File "network.py", line 7, in forward'
    return gl.load(model)


def _in_place() -> gl.Model:
    import torch

    class Residual(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return x.exp().add_(x)

    return gl.load(torch.export.export(Residual(), (torch.ones(4),)))


def _with_checkpoint(text: str, options: str = "") -> Example:
    """The graph's variable `v` is 3 in a checkpoint, which the pass is given."""

    def load() -> gl.Model:
        import tensorflow as tf

        tf.raw_ops.SaveV2(prefix="saved", tensor_names=["v"], shape_and_slices=[""], tensors=[3.0])
        return graphs.model(text, fetch="y")

    return Example(load, options)


def _training() -> gl.Model:
    meta_graph = full("MetaGraphDef")(
        graph_def=graphs.graph_def(
            """x = Placeholder(); y = Neg(x); labels = Placeholder()
            loss = Mul(y, labels); train = NoOp(^loss)"""
        )
    )
    meta_graph.collection_def["train_op"].node_list.value.append("train")
    meta_graph.signature_def["serving_default"].outputs["y"].name = "y:0"
    return gl.load(meta_graph)


_TWO_BRANCHES = "x = Placeholder(); a = Exp(x){}; b = Sin(x){}; y = AddV2(a, b)"

EXAMPLES = {
    "prune_unreachable": _tensorflow("x = Placeholder(); y = Neg(x); a = Exp(x); b = Sin(a)"),
    "remove_unused_ops": _tensorflow("x = Placeholder(); y = Neg(x); c = Const(); a = Mul(x, c)"),
    "noop_elimination": _tensorflow(
        """x = Placeholder(dtype="variant"); count = Const(value=1, dtype="int64")
        once = RepeatDataset(x, count); y = Identity(once, T="variant")"""
    ),
    "model_pruner": _tensorflow("x = Placeholder(); i = Identity(x); y = Neg(i)"),
    "common_subgraph_elimination": _tensorflow(
        "x = Placeholder(); a = Exp(x); b = Exp(x); y = AddV2(a, b)"
    ),
    "dependency_optimizer": _tensorflow(
        "x = Placeholder(); a = Exp(x); group = NoOp(^a); b = Sin(a); y = Neg(b, ^group)"
    ),
    "set_constants": _tensorflow(
        "x = Placeholder(); rate = Placeholder(); y = Mul(x, rate)", "({rate: 0.5})"
    ),
    "set_shapes": _onnx("g (float[N,4] x) => (float[N,4] y) { y = Neg(x) }", "({x: [8, 4]})"),
    "drop_training_roots": Example(_training),
    "functionalize": Example(_in_place),
    "debug_stripper": _tensorflow("x = Placeholder(); check = CheckNumerics(x); y = Neg(check)"),
    "inline_functions": _onnx(
        """g (float[4] x) => (float[4] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 18]> f (a) => (b) { b = Exp(a) }"""
    ),
    "dead_branches": _tensorflow(
        """x = Placeholder(); p = Const(value=True); s = Switch(x, p)
        a = Exp(s); b = Sin(s:1); y = Merge(a, b)"""
    ),
    "freeze_variables": _with_checkpoint(
        "x = Placeholder(); v = VarHandleOp(); read = ReadVariableOp(v); y = Mul(x, read)",
        "(checkpoint=saved)",
    ),
    "expose_state": _with_checkpoint(
        """x = Placeholder(); v = VarHandleOp(); write = AssignAddVariableOp(v, x)
        y = ReadVariableOp(v, ^write)""",
        "(checkpoint=saved)",
    ),
    "fold_shapes": _onnx(
        "g (float[2,3] x, float[6] z) => (float[2,3] y) { s = Shape(x) y = Reshape(z, s) }"
    ),
    "fold_constants": _onnx(
        """g (float[4] x) => (float[4] y) <float a = {2}, float b = {3}>
        { c = Add(a, b) y = Mul(x, c) }"""
    ),
    "fold_batch_norms": _onnx(
        """g (float[1,1,4] x) => (float[1,1,4] y)
        <float[1,1,1] w = {2}, float[1] scale = {3}, float[1] shift = {1},
         float[1] mean = {0}, float[1] variance = {1}>
        { conv = Conv(x, w) y = BatchNormalization(conv, scale, shift, mean, variance) }"""
    ),
    "simplify_arithmetic": _onnx(
        """g (float[2,3] x) => (float[2,3] y) <float one = {1}>
        { a = Mul(x, one) y = Exp(a) }"""
    ),
    "set_opset": _onnx(
        "g (float[2,3] x) => (float[2,1] y) { y = ReduceMean<axes = [1]>(x) }", "(23)", opset=13
    ),
    "fuse": _onnx(
        """g (float[4] x) => (float[4] y)
        <float root = {1.4142135}, float one = {1}, float two = {2}>
        { a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Div(d, two) }""",
        opset=20,
    ),
    "skip_empty_attention": _onnx(
        "g (float[N,1,2,4] q, float[1,1,2,4] k) => (float[N,1,2,4] y) { y = Attention(q, k, k) }",
        opset=23,
    ),
    "reformulate": _onnx(
        """g (float[9,4] x, float[4,4] w) => (float[4] y) <int64 first = {0}>
        { a = MatMul(x, w) b = Relu(a) y = Gather(b, first) }"""
    ),
    "strip_metadata": Example(_with_stack_trace),
    "set_devices": _tensorflow(_TWO_BRANCHES.format("", ""), "('/gpu:0', ops=[Exp])"),
    "clear_devices": _tensorflow(_TWO_BRANCHES.format(" @/gpu:0", " @/gpu:1")),
    "place_devices": _tensorflow(
        _TWO_BRANCHES.format("", ""), "(['/gpu:0', '/gpu:1'], seconds={a: 1, b: 1})"
    ),
    "grappler": _tensorflow(
        "x = Placeholder(); a = Neg(x); b = Neg(a); y = Exp(b)", "(arithmetic)"
    ),
    "onnx_runtime": _onnx(
        """g (float[2,1] x) => (float[2,1] y) <float[1,1] w = {2}, float[1] b = {3}>
        { product = MatMul(x, w) y = Add(product, b) }"""
    ),
}


def run(name: str) -> gl.Trace:
    with TemporaryDirectory() as folder, chdir(folder):
        return gl.run(EXAMPLES[name].load(), name + EXAMPLES[name].options)


def draw(trace: gl.Trace) -> str:
    name = trace[1].name
    return diagrams.before_and_after(trace, ("before", f"after {name}{EXAMPLES[name].options}"))


_LEGEND = """\
Each drawing is a real run of the pass. Orange nodes go, and blue ones are new or rewritten. A root
has a thick border, and a control edge is dashed. [Concepts](concepts.md) explains the terms.
"""


def reference() -> str:
    """Return the reference that the command line prints, with a drawing for each pass."""
    pictures = {name: f"![Before and after {name}](drawings/{name}.svg)\n" for name in EXAMPLES}
    return whole_reference(_LEGEND, pictures) + "\n"
