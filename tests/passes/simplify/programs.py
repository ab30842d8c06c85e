"""Seeded programs made of what `simplify` looks for, and of near misses, for ONNX and TensorFlow.

A tensor has the batch N on its first axis, and fixed sizes on the others.
"""

import math
from itertools import cycle

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SIZES = (2, 3, 4)
END = 2**62


def program(writer, seed):
    """Write a chain of steps, some of whose values are outputs too. Returns the outputs."""
    random, x, sizes, outputs = np.random.default_rng(seed), writer.x, SIZES, []
    for _ in range(6):
        x, sizes = STEPS[random.integers(len(STEPS))](writer, random, x, sizes)
        if random.random() < 0.15:
            outputs.append(writer.op("Neg", x))
    return [*outputs, writer.op("Neg", x)]


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def neutral(w, random, x, sizes):
    op, number = pick(
        random, ("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1), ("Mul", 0), ("Sub", 1)
    )
    wider = tuple(max(size, 2) for size in sizes)
    shape = pick(random, (), (1,), sizes, wider)
    operands = [x, np.full(shape, number, "f")]
    return w.op(op, *operands[:: pick(random, 1, -1)]), wider if shape == wider else sizes


def casts(w, random, x, sizes):
    for dtype in pick(random, ["float32"], ["float64", "float32"], ["float16", "float32"]):
        x = w.cast(x, dtype)
    return x, sizes


def reshape(w, random, x, sizes):
    count = math.prod(sizes)
    sizes = pick(random, sizes, (count,), (1, count), sizes[::-1], (count, 1, 1))
    if random.random() < 0.5:
        return w.reshape(x, w.index([-1, *sizes])), sizes
    batch = w.slice(w.shape(x), 0, 0, 1)
    return w.reshape(x, w.concat([batch, w.index(sizes)], 0)), sizes


def add_or_drop_axis(w, random, x, sizes):
    if 1 in sizes[1:] and random.random() < 0.6:
        axis = sizes.index(1, 1)
        return w.squeeze(x, axis + 1), sizes[:axis] + sizes[axis + 1 :]
    if len(sizes) == 4:
        return x, sizes
    axis = int(random.integers(len(sizes) + 1))
    return w.unsqueeze(x, axis + 1), (*sizes[:axis], 1, *sizes[axis:])


def transposes(w, random, x, sizes):
    for _ in range(2):
        order = random.permutation(len(sizes)).tolist()
        x, sizes = w.transpose(x, [0, *(a + 1 for a in order)]), tuple(sizes[a] for a in order)
    return x, sizes


def slices(w, random, x, sizes):
    x = w.slice(x, 0, 0, pick(random, END, END, 2))
    for axis in random.permutation(len(sizes))[:2].tolist():
        start = pick(random, 0, sizes[axis] // 2)
        x = w.slice(x, axis + 1, start, pick(random, END, sizes[axis]))
        sizes = (*sizes[:axis], sizes[axis] - start, *sizes[axis + 1 :])
    return x, sizes


def pad(w, random, x, sizes):
    width = pick(random, 0, 1)
    return w.pad_last(x, len(sizes) + 1, width), (*sizes[:-1], sizes[-1] + width)


def concats(w, random, x, sizes):
    other, more = pick(random, (w.slice(x, 1, 0, 0), 0), (w.concat([x, x], 1), 2))
    return w.concat([x, other], 1), (sizes[0] * (1 + more), *sizes[1:])


def choose(w, random, x, sizes):
    flags = pick(random, np.array(True), np.array(False), np.arange(sizes[-1]) < 1)
    if random.random() < 0.3:
        flags = w.op("Not", w.op("Not", w.op("Equal", x, x)))
    return w.op("Where", flags, x, w.op("Neg", x)), sizes


def broadcast(w, random, x, sizes):
    return w.expand(x, w.shape(x)), sizes


def computed_constant(w, random, x, sizes):
    bias = w.op("Neg", w.constant(random.normal(size=sizes[-1]).astype("f")))
    return w.op("Mul", x, w.op("Add", bias, w.cast(w.slice(w.shape(x), 0, 1, 2), "float32"))), sizes


def dense(w, random, x, sizes):
    count = math.prod(sizes)
    x = w.reshape(x, w.index([-1, count]))
    x = w.op("MatMul", x, random.normal(size=(count, 3)).astype("f"))
    if random.random() < 0.3:
        return w.op("Add", w.op("MatMul", x, np.eye(3, dtype="f")), w.op("Neg", x)), (3,)
    if random.random() < 0.3:
        square = w.op("MatMul", w.transpose(x, [1, 0]), x)
        return w.op("MatMul", x, square), (3,)
    return affine(w, random, x, (3,), -1), (3,)


def convolution(w, random, x, sizes):
    if math.prod(sizes) % 4:
        return x, sizes
    x, sizes, axis = w.convolution(x, math.prod(sizes) // 4, pick(random, *w.kinds), random)
    if random.random() < 0.7:
        scale, offset, mean = random.normal(size=(3, sizes[axis])).astype("f")
        x = w.batch_norm(x, scale, offset, mean, random.random(sizes[axis], "f") + 0.5)
    return affine(w, random, x, sizes, axis), sizes


def affine(w, random, x, sizes, axis):
    by_channel = [size if at == axis % len(sizes) else 1 for at, size in enumerate(sizes)]
    for op in random.choice(["Add", "Sub", "Mul", "Div"], random.integers(3)).tolist():
        shape = pick(random, (), by_channel, by_channel, sizes)
        x = w.op(op, x, random.random(shape, "f") + np.float32(0.5))
    return x


STEPS = (
    *(neutral, casts, reshape, add_or_drop_axis, add_or_drop_axis, transposes, slices, pad),
    *(concats, choose, broadcast, computed_constant, dense, convolution),
)


class OnnxWriter:
    kinds = ("plain", "grouped", "depthwise", "transposed", "transposed in groups")

    def __init__(self, opset):
        self.x, self.opset, self.nodes, self.weights = "x", opset, [], []

    def model(self, outputs):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", *SIZES])
        ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", [x], ends, self.weights)
        return helper.make_model(
            graph, ir_version=8, opset_imports=[helper.make_opsetid("", self.opset)]
        )

    def constant(self, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, op, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def index(self, values):
        return np.array(values, np.int64)

    def cast(self, x, dtype):
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def shape(self, x):
        return self.op("Shape", x)

    def reshape(self, x, target):
        return self.op("Reshape", x, target)

    def _with_axis(self, op, x, axis):
        return (
            self.op(op, x, self.index([axis])) if self.opset >= 13 else self.op(op, x, axes=[axis])
        )

    def squeeze(self, x, axis):
        return self._with_axis("Squeeze", x, axis)

    def unsqueeze(self, x, axis):
        return self._with_axis("Unsqueeze", x, axis)

    def transpose(self, x, order):
        return self.op("Transpose", x, perm=order)

    def slice(self, x, axis, start, stop):
        return self.op("Slice", x, *self.index([[start], [stop], [axis]]))

    def pad_last(self, x, rank, width):
        return self.op("Pad", x, self.index([0] * (2 * rank - 1) + [width]))

    def concat(self, parts, axis):
        return self.op("Concat", *parts, axis=axis)

    def expand(self, x, shape):
        return self.op("Expand", x, shape)

    def convolution(self, x, width, kind, random):
        x = self.reshape(x, self.index([-1, 4, 1, width]))
        op, group, kernel, channels = {
            "plain": ("Conv", 1, (3, 4), 3),
            "grouped": ("Conv", 2, (6, 2), 6),
            "depthwise": ("Conv", 4, (4, 1), 4),
            "transposed": ("ConvTranspose", 1, (4, 3), 3),
            "transposed in groups": ("ConvTranspose", 2, (4, 3), 6),
        }[kind]
        bias = [random.normal(size=channels).astype("f")] if random.random() < 0.5 else []
        kernel = random.normal(size=(*kernel, 1, 1)).astype("f")
        return self.op(op, x, kernel, *bias, group=group), (channels, 1, width), 0

    def batch_norm(self, x, *parameters):
        return self.op("BatchNormalization", x, *parameters, epsilon=0.01)


class TensorFlowWriter:
    kinds = ("plain", "depthwise", "transposed")

    def __init__(self, tf):
        self.tf, self.x = tf, tf.compat.v1.placeholder(tf.float32, [None, *SIZES], "x")
        self.constant, self.cast, self._is_paired = tf.constant, self._cast, cycle([True, False])
        self.reshape, self.squeeze, self.unsqueeze = tf.reshape, tf.squeeze, tf.expand_dims
        self.transpose, self.concat, self.expand = tf.transpose, tf.concat, tf.broadcast_to

    def op(self, op, *inputs):
        tf = self.tf
        functions = {"Add": tf.add, "Sub": tf.subtract, "Mul": tf.multiply, "Div": tf.realdiv}
        functions |= {"Neg": tf.negative, "Not": tf.logical_not, "Equal": tf.equal}
        return (functions | {"Where": tf.where, "MatMul": tf.matmul})[op](*inputs)

    def index(self, values):
        return np.array(values, np.int32)

    def shape(self, x):
        """Every other one comes from a ShapeN, beside a fixed shape."""
        return (
            self.tf.shape_n([np.ones(2, "f"), x])[1] if next(self._is_paired) else self.tf.shape(x)
        )

    def _cast(self, x, dtype):
        return self.tf.raw_ops.Cast(x=x, DstT=dtype)

    def slice(self, x, axis, start, stop):
        return x[(*[slice(None)] * axis, slice(start, None if stop == END else stop))]

    def pad_last(self, x, rank, width):
        return self.tf.pad(x, [[0, 0]] * (rank - 1) + [[0, width]])

    def convolution(self, x, width, kind, random):
        tf, x = self.tf, self.tf.reshape(x, [-1, 1, width, 4])
        kernel = random.normal(size=(1, 1, 4, 2)).astype("f")
        if kind == "plain":
            x, channels = tf.nn.conv2d(x, kernel, 1, "SAME"), 2
        elif kind == "depthwise":
            x, channels = tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME"), 8
        else:
            shape, kernel = [tf.shape(x)[0], 1, width, 2], kernel.transpose(0, 1, 3, 2)
            x, channels = tf.nn.conv2d_transpose(x, kernel, shape, 1), 2
        if random.random() < 0.5:
            x = tf.nn.bias_add(x, random.normal(size=channels).astype("f"))
        return x, (1, width, channels), -1

    def batch_norm(self, x, *parameters):
        return self.tf.compat.v1.nn.fused_batch_norm(x, *parameters, is_training=False)[0]
