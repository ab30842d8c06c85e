"""What a node decodes to computes what its runtime does."""

import math

import numpy as np
import pytest

import graphlab as gl
from graphlab import ops
from graphlab.core.meaning.draft import Draft
from graphlab.drawing.roles import families
from tests import formats_alike as alike
from tests.backends.onnx.models import parse, run

X = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 4)).astype(np.float32)
W = np.float32([1.5, 0.7, 1, 0.2])
erf = np.vectorize(math.erf)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def computed(op, value):
    """Return the meaning's first output, as its docstring defines it."""
    x = value(getattr(op, "x", None) or op.a)
    match op:
        case ops.Reduce():
            name = type(op).__name__.removeprefix("Reduce").lower()
            return getattr(x, name)(op.axes, keepdims=op.keep_dims)
        case ops.Softmax():
            return softmax(x, op.axis)
        case ops.Gelu():
            inner = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
            return x * (1 + (inner if op.approximate else erf(x / math.sqrt(2)))) / 2
        case ops.LayerNorm() | ops.RMSNorm():
            axes = tuple(range(op.axis % x.ndim, x.ndim))
            x = x - x.mean(axes, keepdims=True) if isinstance(op, ops.LayerNorm) else x
            return x / np.sqrt((x * x).mean(axes, keepdims=True) + op.epsilon) * value(op.scale)
        case ops.Split():
            cuts = op.parts if isinstance(op.parts, int) else np.cumsum(op.parts)
            return np.array_split(x, cuts, op.axis)[0]
        case ops.SquaredDifference():
            return (x - value(op.b)) ** 2
        case ops.Binary():
            name = {"LessEqual": "less_equal"}.get(type(op).__name__, type(op).__name__.lower())
            return getattr(np, name)(x, value(op.b))
    own = {ops.Erf: erf, ops.Rsqrt: lambda x: x**-0.5, ops.Silu: lambda x: x / (1 + np.exp(-x))}
    return (own.get(type(op)) or getattr(np, type(op).__name__.lower()))(x)


def decoded(model, names):
    """Return the meaning of each node with one of these ops, and a reader of its operands."""
    draft = Draft(model)
    nodes = model.nodes.index[model.nodes["op"].isin(names)]
    constant = {t: draft.value(t) for node in nodes for t in model.graph.inputs(node)}
    return [draft.op(node) for node in nodes], lambda t: X if constant[t] is None else constant[t]


def onnx_model(opset, text):
    constants = "<int64[1] last = {-1}, int64[2] parts = {1, 3}, int64[0] none = {}>"
    head = f'<ir_version: 10, opset_import: ["": {opset}]>'
    proto = parse(f"{head} g (float[2,3,4] x) => (float y) {constants} {{ {text} }}", w=W)
    proto.graph.output[0].ClearField("type")
    return proto


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        *(
            (18, f"y = {op}(x)")
            for op in ["Abs", "Sqrt", "Reciprocal", "Exp", "Log", "Sin", "Cos", "Erf", "IsNaN"]
        ),
        *((18, f"y = {op}(x, w)") for op in ["Max", "Min", "Greater", "Less", "LessOrEqual"]),
        (11, "y = ReduceSum<axes=[1], keepdims=0>(x)"),
        (13, "y = ReduceSum(x, last)"),
        (13, "y = ReduceSum(x, none)"),
        (13, "y = ReduceSum<noop_with_empty_axes=1>(x, none)"),
        (13, "y = ReduceMean<axes=[0, 2]>(x)"),
        (18, "y = ReduceMax<keepdims=0>(x)"),
        (18, "y = ReduceMin(x, last)"),
        (11, "y = Softmax<axis=2>(x)"),
        (13, "y = Softmax(x)"),
        (13, "y = Softmax<axis=1>(x)"),
        (20, "y = Gelu(x)"),
        (20, 'y = Gelu<approximate="tanh">(x)'),
        (17, "y = LayerNormalization<epsilon=0.1>(x, w)"),
        (11, "y, z = Split<axis=2, split=[1, 3]>(x)"),
        (13, "y, z = Split<axis=-1>(x, parts)"),
        (18, "y, z = Split<axis=1, num_outputs=2>(x)"),
    ],
)
def test_onnx(opset, text):
    proto = onnx_model(opset, text)
    model, expected = gl.load(proto), run(proto, x=X)["y"]
    (op,), value = decoded(model, [proto.graph.node[0].op_type])
    np.testing.assert_allclose(computed(op, value), expected, rtol=1e-5, atol=1e-6)
    assert computed(op, value).shape == expected.shape


@gl.rule(ops.Neg)
def spelled_out(neg, match):
    """It is a formula of meanings."""
    mean = ops.ReduceMean(ops.Softmax(ops.Sqrt(neg.x)), (0,), keep_dims=True)
    return ops.Maximum(ops.Exp(neg.x), ops.ReduceSum(mean, (-1,)))


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_rule_can_answer_with_these_meanings(format, tmp_path):
    model = gl.run(alike.build(format, "a = Abs(x); y = Neg(a)"), spelled_out).model
    x = np.abs(alike.X)
    expected = np.maximum(np.exp(x), softmax(np.sqrt(x), -1).mean(0, keepdims=True).sum(-1))
    np.testing.assert_allclose(alike.run(model, tmp_path), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (11, "y = Softmax(x)"),  # It runs over two axes.
        (18, "y = Max(x, w, w)"),
        (17, "y = LayerNormalization<stash_type=16>(x, w)"),
        (18, "s = Cast<to=7>(w) y = ReduceMean(x, s)"),
        (6, "y = Sqrt(x)"),
    ],
)
def test_a_node_that_only_resembles_a_meaning_has_its_flops(opset, text):
    proto = onnx_model(opset, text)
    model, name = gl.load(proto), proto.graph.node[-1].op_type
    assert decoded(model, [name])[0] == [None]
    assert gl.costs(model).query("op == @name")["flops"].item() >= X.size


def test_tensorflow_and_tflite():
    tf = pytest.importorskip("tensorflow")

    def everything(x):
        simple = (tf.abs, tf.square, tf.sqrt, tf.math.rsqrt, tf.exp, tf.math.log, tf.sin, tf.cos)
        paired = (tf.maximum, tf.minimum, tf.greater, tf.less, tf.math.squared_difference)
        return [
            *(function(x) for function in simple),
            *(function(x, W) for function in paired),
            tf.reduce_sum(x, 1),
            tf.reduce_mean(x, [0, 2], keepdims=True),
            tf.reduce_max(x),
            tf.reduce_min(x, -1),
            tf.nn.softmax(x),
            tf.split(x, 2, axis=2)[0],
            tf.split(x, [1, 2], axis=1)[0],
        ]

    function = tf.function(everything).get_concrete_function(tf.TensorSpec(X.shape))
    expected = [value.numpy() for value in function(X)]
    lite = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
    for model in (gl.load(function.graph.as_graph_def()), gl.load(lite)):
        found, value = decoded(model, model.source.dialect.decoders)
        results = [computed(op, value) for op in found]
        assert len(results) == len(expected)
        for wanted in expected:
            assert any(r.shape == wanted.shape and np.allclose(r, wanted) for r in results)


def test_the_map_takes_families_from_the_table():
    text = 'a = Einsum<equation="abc,c->abc">(x, w) b = Softmax(a) c = Neg(b) y = Flatten(c)'
    model = gl.load(onnx_model(18, text))
    codes = families(model, model.graph)[model.nodes.index[model.nodes["kind"] == "op"]]
    assert [[*ops.Family, None][code] for code in codes] == [
        "conv, matmul",
        "activation",
        None,
        "reshape, join",
    ]


def test_every_meaning_is_exported():
    def below(kind):
        return {kind}.union(*map(below, kind.__subclasses__()))

    own = {kind.__name__ for kind in below(ops.Op) if kind.__module__.startswith("graphlab.ops")}
    assert own <= set(ops.__all__)


def test_a_function_has_the_family_of_its_most_telling_op():
    proto = parse(
        """g (float[2,2] x) => (float[2,2] y) { a = local.block(x)  y = local.plain(a) }
        FUNCTION block (a) => (c) { b = local.dense(a)  c = Relu(b) }
        FUNCTION dense (a) => (b) { b = MatMul(a, a) }
        FUNCTION plain (a) => (b) { b = Neg(a) }"""
    )
    model = gl.load(proto)
    by_op = dict(
        zip(model.nodes["op"], families(model, model.graph)[model.nodes.index], strict=True)
    )
    assert [by_op[op] for op in ("block", "dense", "plain")] == [0, 0, -1]
