"""Seeded random spellings of the formulas that `fuse` finds, and the inputs that try them."""

import itertools
import math
import random

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import graphlab as gl


class Program:
    """Builds a model at opset 23. An operand is a tensor's name, an array or a number."""

    def __init__(self, seed, dtype="float32"):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype, self.nodes, self.weights, self.inputs = np.dtype(dtype), [], [], {}
        self._names = (f"t{index}" for index in itertools.count())

    def maybe(self):
        return self.random.random() < 0.5

    def pick(self, *choices):
        return self.random.choice(choices)

    def input(self, name, shape, make=None, dtype=None):
        """A size such as "B:k" is declared as B, and fed as `sizes["B:k"]` if there is one."""
        self.inputs[name] = (shape, np.dtype(dtype or self.dtype), make)
        return name

    def weight(self, *shape):
        return self.numbers.normal(size=shape).astype(self.dtype)

    def op(self, op, *operands, outputs=1, **attributes):
        names = [next(self._names) for _ in range(outputs)]
        inputs = list(map(self._name, operands))
        self.nodes.append(helper.make_node(op, inputs, names, names[0], **attributes))
        return names[0] if outputs == 1 else names

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        dtype = np.int64 if isinstance(operand, list) else getattr(operand, "dtype", self.dtype)
        self.weights.append(numpy_helper.from_array(np.array(operand, dtype), next(self._names)))
        return self.weights[-1].name

    def joined(self, op, *operands):
        """Add or multiply in any order and grouping."""
        left = [each for each in operands if each is not None]
        while len(left) > 1:
            self.random.shuffle(left)
            if any(isinstance(each, str) for each in left[-2:]):
                a, b = left.pop(), left.pop()
                is_quotient = op == "Mul" and isinstance(b, float) and self.maybe()
                left.append(self.op("Div", a, 1 / b) if is_quotient else self.op(op, a, b))
        return left[0]

    def product(self, *operands):
        return self.joined("Mul", *operands)

    def total(self, *operands):
        return self.joined("Add", *operands)

    def proto(self, *outputs):
        declared = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(dtype),
                [size.partition(":")[0] if isinstance(size, str) else size for size in shape],
            )
            for name, (shape, dtype, _) in self.inputs.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "main", declared, results, self.weights)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 23)])
        model = onnx.shape_inference.infer_shapes(model)
        del model.graph.value_info[:]
        return model

    def feeds(self, sizes):
        feeds = {}
        for name, (shape, dtype, make) in self.inputs.items():
            fixed = [
                sizes.get(size, sizes[size.partition(":")[0]]) if isinstance(size, str) else size
                for size in shape
            ]
            feeds[name] = np.asarray(make(fixed) if make else self.weight(*fixed), dtype)
        return feeds


def gelu(p, *, root=2**0.5, erf="Erf", one=1.0, half=0.5):
    x = p.input("x", ["B", "S", 8])
    x = p.op("Mul", x, p.weight(8)) if p.maybe() else x
    inner = p.op(erf, p.op("Div", x, root) if p.maybe() else p.product(x, 1 / root))
    return [p.product(x, p.total(inner, one), half)]


def gelu_tanh(p, *, cubic=0.044715):
    x, slope = p.input("x", ["B", "S", 8]), math.sqrt(2 / math.pi)
    if p.maybe():
        cube = [p.op("Pow", x, 3.0)] if p.maybe() else [x, x, x]
        inner = p.product(slope, p.total(x, p.product(cubic, *cube)))
    else:
        inner = p.product(slope, x, p.total(1.0, p.product(cubic, x, x)))
    return [p.product(x, p.total(p.op("Tanh", inner), 1.0), 0.5)]


def norm(p, *, centred, power=2.0, mean="ReduceMean", axes=None):
    x = p.input("x", ["B", "S", 3, 8])
    axes = axes or p.pick([-1], [3], [2, 3], [-1, -2])
    features = (3, 8)[-len(axes) :]
    is_widened = p.dtype == np.float16 and p.maybe()
    exact = np.float32 if is_widened else p.dtype.type
    x = p.op("Cast", x, to=onnx.TensorProto.FLOAT) if is_widened else x
    x = p.op("Sub", x, p.op("ReduceMean", x, axes)) if centred else x
    square = p.op("Mul", x, x) if power == 2 and p.maybe() else p.op("Pow", x, exact(power))
    variance = p.total(p.op(mean, square, axes), exact(p.pick(1e-3, 0.5)))
    match p.pick("quotient", "reciprocal", "one over", "power"):
        case "quotient":
            factors = [p.op("Div", x, p.op("Sqrt", variance))]
        case "reciprocal":
            factors = [x, p.op("Reciprocal", p.op("Sqrt", variance))]
        case "one over":
            factors = [x, p.op("Div", exact(1), p.op("Sqrt", variance))]
        case "power":
            factors = [x, p.op("Pow", variance, exact(-0.5))]
    if is_widened:
        factors = [p.op("Cast", p.product(*factors), to=onnx.TensorProto.FLOAT16)]
    y = p.product(*factors, p.pick(None, p.weight(*features), p.weight(1, *features)))
    return [p.total(y, p.weight(*features)) if centred and p.maybe() else y]


def rotary(p, *, halves=([0], [4], [4], [8]), paired=True):
    heads_axis = p.pick(1, 2)
    x = p.input("x", ["B:x", 3, "S", 8] if heads_axis == 1 else ["B:x", "S", 3, 8])
    angles = p.input("angles", [*p.pick(["B:other"], [1], []), "S:other", 4])
    is_whole = not paired or p.maybe()
    if is_whole:
        angles = p.op("Concat", angles, angles if paired else p.op("Neg", angles), axis=-1)
    cos, sin = (p.op("Unsqueeze", p.op(f, angles), [heads_axis - 4]) for f in ("Cos", "Sin"))
    if halves[1] == [4] and p.maybe():
        first, second = p.op("Split", x, outputs=2, axis=-1, num_outputs=2)
    else:
        first, second = (
            p.op("Slice", x, *ends, [p.pick(3, -1)]) for ends in (halves[:2], halves[2:])
        )
    if is_whole:
        turned = p.op("Concat", p.op("Neg", second), first, axis=p.pick(3, -1))
        return [p.total(p.product(x, cos), p.product(turned, sin))]
    left = p.op("Sub", p.product(first, cos), p.product(second, sin))
    return [p.op("Concat", left, p.total(p.product(second, cos), p.product(first, sin)), axis=-1)]


def interleaved_rotary(p, *, starts=(0, 1), paired=True):
    heads_axis = p.pick(1, 2)
    x = p.input("x", ["B:x", 3, "S", 8] if heads_axis == 1 else ["B:x", "S", 3, 8])
    rows = [*p.pick(["B:other"], [1], []), "S:other"]
    angles = p.op("Unsqueeze", p.input("angles", [*rows, 4]), [heads_axis - 4])

    def stacked(*parts, axes=3):
        columns = {part: p.op("Unsqueeze", part, [-1]) for part in dict.fromkeys(parts)}
        return p.op("Reshape", p.op("Concat", *map(columns.get, parts), axis=-1), [0] * axes + [8])

    match p.pick("strides", "gathered", "unbound") if starts == (0, 1) else "strides":
        case "strides":
            first, second = (p.op("Slice", x, [at], [8], [p.pick(3, -1)], [2]) for at in starts)
        case "gathered":
            pairs = p.op("Reshape", x, [0, 0, 0, 4, 2])
            first, second = (p.op("Gather", pairs, np.int64(at), axis=4) for at in starts)
        case "unbound":
            parts = p.op(
                "Split", p.op("Reshape", x, [0, 0, 0, 4, 2]), outputs=2, axis=-1, num_outputs=2
            )
            first, second = (p.op("Squeeze", part, [-1]) for part in parts)
    if paired and p.maybe():
        cos, sin = p.op("Cos", angles), p.op("Sin", angles)
        left = p.op("Sub", p.product(first, cos), p.product(second, sin))
        return [stacked(left, p.total(p.product(second, cos), p.product(first, sin)))]
    if not paired:
        angles = p.op("Concat", angles, angles, axis=-1)
    elif p.maybe():
        angles = stacked(angles, angles, axes=len(rows) + 1)
    else:
        twice = p.op("Expand", p.op("Unsqueeze", angles, [-1]), [2])
        angles = p.op("Reshape", twice, [0] * (len(rows) + 1) + [8])
    turned = stacked(p.op("Neg", second), first)
    return [p.total(p.product(x, p.op("Cos", angles)), p.product(turned, p.op("Sin", angles)))]


def attention(p, *, axis=None, between=None, fill=None, cached=None):
    cached = p.maybe() if cached is None else cached
    is_stack = not cached and p.random.random() < 0.2
    heads, key_heads = ([], []) if is_stack else ([4], [p.pick(1, 2, 4)])
    batch = "B" if cached else "B:other"  # A cache is not broadcast.
    q = p.input("q", ["B" if cached else "B:x", *heads, "S", 8])
    k, v = (p.input(name, [batch, *key_heads, "S" if cached else "T", 8]) for name in "kv")
    outputs = []
    if cached:
        pasts = [p.input(name, ["B", *key_heads, "P", 8]) for name in ("past_k", "past_v")]
        k, v = outputs = [
            p.op("Concat", a, b, axis=p.pick(2, -2)) for a, b in zip(pasts, (k, v), strict=True)
        ]
    if key_heads == [2] or (key_heads == [1] and p.maybe()):
        k, v = (repeated(p, each, 4 // key_heads[0]) for each in (k, v))
    k = p.op("Transpose", k, perm=[0, 2, 1] if is_stack else [0, 1, 3, 2])
    scales = [p.pick(None, 0.6) for _ in range(3)]
    scores = p.product(p.op("MatMul", p.product(q, scales[0]), p.product(k, scales[1])), scales[2])
    scores = _masked(p, scores, heads, fill)
    weights = p.op("Softmax", scores, axis=axis or p.pick(-1, 2 + len(heads)))
    if p.maybe():
        weights = p.op("Where", p.op("IsNaN", weights), 0.0, weights)
    return [p.op("MatMul", p.op(between, weights) if between else weights, v), *outputs]


def repeated(p, x, copies):
    wide = p.op("Expand", p.op("Unsqueeze", x, [2]), [1, 1, copies, 1, 1])
    batch, steps = (p.op("Shape", x, start=axis, end=axis + 1) for axis in (0, 2))
    return p.op("Reshape", wide, p.op("Concat", batch, [4], steps, [8], axis=0))


def _masked(p, scores, heads, fill):
    outer = [p.pick("B:mask", 1), *(p.pick(size, 1) for size in heads)]
    shape = [*outer, p.pick("S:other", 1), "T"][p.pick(0, 0, 1, -2, -1) :]
    lowest = float(np.finfo(p.dtype).min)
    low = p.pick(lowest, -math.inf, -1e4)

    def padding(shape):
        """The first row is masked throughout."""
        keep = p.numbers.random(shape) < 0.7
        keep[..., -1] = True
        keep.reshape(-1, shape[-1])[:1] = False
        return keep

    kinds = ["none", "added", "chosen", "bias and mask"] + ["filled"] * (p.dtype == np.float32)
    match "filled" if fill else p.pick(*kinds):
        case "added":
            mask = p.input("mask", shape, lambda shape: np.where(padding(shape), 0, low))
        case "chosen":
            mask = p.op("Where", p.input("keep", shape, padding, bool), 0.0, low)
        case "bias and mask":
            mask = p.input("mask", shape, lambda shape: np.where(padding(shape), 0, low))
            scores = p.total(scores, p.input("bias", [*heads, "S", "T"]))
        case "filled":
            keep, fill = (
                p.input("keep", shape, padding, bool),
                fill or p.pick(lowest, -math.inf, -1e9),
            )
            if p.maybe():
                return p.op("Where", keep, scores, fill)
            return p.op("Where", p.op("Not", keep), fill, scores)
        case _:
            return scores
    return p.total(scores, mask)


def fused(program, outputs, folder, pipeline="fuse"):
    """Return the trace, and sessions of the model before and as it is saved after."""
    proto = program.proto(*outputs)
    trace = gl.run(gl.load(proto), pipeline)
    path = gl.save(trace.model, folder / "fused.onnx")
    onnx.checker.check_model(path, full_check=True)
    return trace, session(proto.SerializeToString(), reuses=False), session(path)


def session(model, *, reuses=True):
    """To reuse buffers, it takes sizes of one name to be equal. A saved file must bear that."""
    options = onnxruntime.SessionOptions()
    options.enable_mem_reuse = reuses
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options)


def assert_alike(program, before, after, sizes):
    feeds = program.feeds(sizes)
    tolerance = 2e-3 if program.dtype == np.float32 and _adds_thousands(feeds, program) else 1e-5
    tolerance = 2e-2 if program.dtype == np.float16 else tolerance
    for found, expected in zip(after.run(None, feeds), before.run(None, feeds), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def _adds_thousands(feeds, program):
    """Beside -10,000, float32 keeps three decimals of a score."""
    values = [*feeds.values(), *map(numpy_helper.to_array, program.weights)]
    return any((value == -1e4).any() for value in values)
