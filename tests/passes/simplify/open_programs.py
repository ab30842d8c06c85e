"""Seeded programs on open sizes, in three formats, and their runs in the real runtimes.

The inputs x and z are both declared as [A, B, 4], but are fed sizes that differ, of 1 and of 0.
A program works on the pair: each step gives a new x, and a z to go with it.
"""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from tests.passes.simplify.programs import pick

END = 2**31 - 1
ANNOTATED_AT = (1, 2)
SIZES = [
    *(((a, b), (a, b)) for a, b in ((2, 3), (1, 1), (3, 1), (0, 2), (2, 0), (0, 0), (17, 2))),
    *(((2, 3), other) for other in ((1, 3), (2, 1), (3, 2), (0, 3))),
    *(((1, 1), other) for other in ((2, 3), (1, 0))),
]


def feed(sizes):
    random = np.random.default_rng(0)
    values = (random.integers(-9, 9, (*each, 4)).astype("f") for each in sizes)
    return dict(zip("xz", values, strict=True))


def program(w, seed):
    """Write five steps, and return the outputs."""
    random, rank, outputs = np.random.default_rng(seed), 3, []
    x, z = w.op("Neg", w.x), w.op("Neg", w.z)
    for _ in range(5):
        step, choices = pick(random, *STEPS), random.integers(2**32)
        is_half = step in (regroup, turn, lift) and random.random() < 0.25
        pairs = [(x, z), (z, x)] if random.random() < 0.7 else [(x, z)]
        results = []
        for own, other in pairs:
            own = w.cast(own, "float16") if is_half else own
            made, new_rank = step(w, np.random.default_rng(choices), own, other, rank)
            results.append(w.cast(made, "float32") if is_half else made)
        x, z, rank = results[0], results[-1], new_rank
        if random.random() < 0.2:
            outputs.append(w.op("Neg", z))
    return [*outputs, w.op("Neg", x), w.cast(w.shape(z), "float32")]


def size(w, x, axis):
    return w.slice(w.shape(x), 0, axis, axis + 1)


def regroup(w, random, x, z, rank):
    source = pick(random, x, x, z)
    sizes, rest, one = [size(w, source, axis) for axis in range(rank)], w.index([-1]), w.index([1])
    target = pick(
        random,
        [rest],
        [sizes[0], rest],
        [rest, sizes[0]],
        [rest, sizes[-1]],
        [sizes[0], one, rest],
        [rest, w.index([2])],
        [*sizes[:-1], rest],
        sizes,
        sizes[::-1],
        [w.op("Mul", sizes[0], sizes[1]), *sizes[2:]] if rank > 1 else [w.index([0])],
    )
    return w.reshape(x, w.concat(target, 0), pick(random, True, False)), len(target)


def turn(w, random, x, z, rank):
    return w.transpose(x, random.permutation(rank).tolist()), rank


def lift(w, random, x, z, rank):
    axis = int(random.integers(rank + 1))
    lifted = w.unsqueeze(x, axis)
    return (
        (lifted, rank + 1)
        if rank < 4 and random.random() < 0.6
        else (w.squeeze(lifted, axis), rank)
    )


def cut(w, random, x, z, rank):
    bounds = pick(random, (0, END), (1, END), (0, 1), (0, 2), (-1, END))
    return w.slice(x, int(random.integers(rank)), *bounds), rank


def join(w, random, x, z, rank):
    axis = int(random.integers(rank))
    return w.concat([x, pick(random, z, x, w.slice(x, axis, 0, 0))], axis), rank


def broadcast(w, random, x, z, rank):
    shape = w.shape(pick(random, x, z, z))
    kind = pick(random, "Add", "Mul", "Expand", "Pair")
    if kind == "Expand":
        return w.expand(x, shape), rank
    if kind == "Pair":
        return w.op("Add", x, z), rank
    return w.op(kind, x, w.fill(shape, float(kind == "Mul"))), rank


def count(w, random, x, z, rank):
    """Add a number that follows from sizes."""
    a, b = (w.cast(size(w, each, int(random.integers(rank))), "int32") for each in (x, z))
    factor = w.constant(np.int32([pick(random, 1, 4, 2**28)]))
    number = pick(
        random,
        lambda: w.op("Sub", a, b),
        lambda: w.op("Equal", a, b),
        lambda: w.op("Sub", w.op("Add", a, b), b),
        lambda: w.op("Equal", a, w.op("Div", w.op("Mul", a, factor), factor)),
        lambda: w.op(
            "GreaterEqual", w.op("Mul", a, factor), w.constant(np.int32([pick(random, 0, 1)]))
        ),
        lambda: w.slice(w.shape(w.shape(w.squeeze(x, None))), 0, 0, 1),
    )()
    return w.op("Add", x, w.cast(number, "float32")), rank


def total(w, random, x, z, rank):
    return w.sum(x, int(random.integers(rank))), rank


def opaque(w, random, x, z, rank):
    return w.opaque(x), rank


STEPS = (*[regroup] * 4, turn, lift, cut, join, broadcast, broadcast, count, count, total, opaque)


def agrees(stated, shape):
    """Tell whether a stated shape, with None or -1 for an open size, is true."""
    return len(stated) == len(shape) and all(
        s in (None, -1, n) for s, n in zip(stated, shape, strict=True)
    )


class Written:
    def original(self):
        return self.runner(self.content)


class Onnx(Written):
    suffix, x, z = ".onnx", "x", "z"

    def __init__(self, seed):
        self.nodes, self.weights = [], []
        outputs = program(self, seed)
        inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["A", "B", 4]) for n in "xz"]
        ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "g", inputs, ends, self.weights)
        self.proto = helper.make_model(graph, ir_version=8, opset_imports=opsets)
        self.content, self.options = self.proto.SerializeToString(), {}

    def original(self):
        """ONNX Runtime joins an empty part whatever its other sizes, and leaves gaps unwritten."""
        joins = [node for node in self.nodes if node.op_type == "Concat"]
        names = list({name for node in self.nodes for name in node.output})
        outputs, inner = self.runner(self.content), self.runner(self.content, names)

        def run(values):
            found = dict(zip(names, inner(values), strict=True))
            for node in joins:
                parts = [found[name] for name in node.input if name in found]
                np.concatenate(parts or [[]], node.attribute[0].i)
            return outputs(values)

        return run

    def annotated(self, values):
        graph = self.proto.graph
        names = [node.output[0] for node in self.nodes]
        found = dict(zip(names, self.runner(self.content, names)(values), strict=True))
        for end in graph.output:
            value = found.pop(end.name)
            end.CopyFrom(helper.make_tensor_value_info(end.name, TensorProto.FLOAT, value.shape))
        for name, value in found.items():
            dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.value_info.append(helper.make_tensor_value_info(name, dtype, value.shape))
        return self.proto.SerializeToString()

    def runner(self, content, names=None):
        proto, options = onnx.load_from_string(content), onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        for name in set(names or ()) - {end.name for end in proto.graph.output}:
            proto.graph.output.add(name=name)
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
        return lambda values: session.run(names, values)

    def stated_and_found(self, content):
        graph = onnx.load_from_string(content).graph
        stated = {
            info.name: [d.dim_value if d.HasField("dim_value") else None for d in known.shape.dim]
            for info in (*graph.value_info, *graph.output)
            if (known := info.type.tensor_type).HasField("shape")
        }
        return list(stated.values()), self.runner(content, list(stated))

    def constant(self, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, op, *inputs, **attributes):
        op = {"GreaterEqual": "GreaterOrEqual"}.get(op, op)
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def index(self, values):
        return self.constant(np.int64(values))

    def cast(self, x, dtype):
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def shape(self, x):
        return self.op("Shape", x)

    def reshape(self, x, target, zero_copies):
        return self.op("Reshape", x, target, allowzero=int(not zero_copies))

    def squeeze(self, x, axis):
        return self.op("Squeeze", x, *([] if axis is None else [self.index([axis])]))

    def unsqueeze(self, x, axis):
        return self.op("Unsqueeze", x, self.index([axis]))

    def transpose(self, x, order):
        return self.op("Transpose", x, perm=order)

    def slice(self, x, axis, start, stop):
        return self.op("Slice", x, *(self.index([n]) for n in (start, stop, axis)))

    def concat(self, parts, axis):
        return self.op("Concat", *parts, axis=axis)

    def expand(self, x, shape):
        return self.op("Expand", x, shape)

    def fill(self, shape, number):
        return self.op(
            "ConstantOfShape", shape, value=numpy_helper.from_array(np.float32([number]))
        )

    def sum(self, x, axis):
        return self.op("ReduceSum", x, self.index([axis]))

    def opaque(self, x):
        lifted = self.op("ExpandDims", x, self.constant(np.int32(0)), domain="com.microsoft")
        return self.squeeze(lifted, 0)


class TensorFlow(Written):
    suffix = ".pb"

    def __init__(self, seed):
        import tensorflow as tf

        self.tf, self.raw = tf, tf.raw_ops
        with tf.Graph().as_default() as graph:
            self.x, self.z = (tf.compat.v1.placeholder("float32", [None, None, 4], n) for n in "xz")
            self.options = {"fetch": [end.name for end in program(self, seed)]}
        self.content = graph.as_graph_def().SerializeToString()

    def annotated(self, values):
        proto = self.tf.compat.v1.GraphDef.FromString(self.content)
        nodes = [node for node in proto.node if node.op != "Placeholder"]
        found = self.runner(self.content, [f"{node.name}:0" for node in nodes])(values)
        for node, value in zip(nodes, found, strict=True):
            shape = self.tf.TensorShape(np.shape(value)).as_proto()
            node.attr["_output_shapes"].list.shape.append(shape)
        return proto.SerializeToString()

    def runner(self, content, names=None):
        v1 = self.tf.compat.v1
        config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
        with v1.Graph().as_default() as graph:
            v1.import_graph_def(v1.GraphDef.FromString(content), name="")
            session = v1.Session(config=config)
        fed = [op.name for op in graph.get_operations() if op.type == "Placeholder"]
        names = self.options["fetch"] if names is None else names
        return lambda values: session.run(names, {f"{name}:0": values[name] for name in fed})

    def stated_and_found(self, content):
        stated = {
            f"{node.name}:0": [dim.size for dim in shape.dim]
            for node in self.tf.compat.v1.GraphDef.FromString(content).node
            for shape in node.attr["_output_shapes"].list.shape
            if not shape.unknown_rank
        }
        return list(stated.values()), self.runner(content, list(stated))

    def constant(self, value):
        return self.tf.constant(value)

    def op(self, op, *inputs):
        operands = dict(zip("xy", inputs, strict=False))
        return getattr(self.raw, {"Add": "AddV2"}.get(op, op))(**operands)

    def index(self, values):
        return self.constant(np.int32(values))

    def cast(self, x, dtype):
        return self.raw.Cast(x=x, DstT=dtype)

    def shape(self, x):
        return self.raw.Shape(input=x)

    def reshape(self, x, target, zero_copies):
        return self.raw.Reshape(tensor=x, shape=target)

    def squeeze(self, x, axis):
        return self.raw.Squeeze(input=x, axis=[] if axis is None else [axis])

    def unsqueeze(self, x, axis):
        return self.raw.ExpandDims(input=x, axis=axis)

    def transpose(self, x, order):
        return self.raw.Transpose(x=x, perm=order)

    def slice(self, x, axis, start, stop):
        return x[(*[slice(None)] * axis, slice(start, stop))]

    def concat(self, parts, axis):
        return self.raw.ConcatV2(values=parts, axis=axis) if len(parts) > 1 else parts[0]

    def expand(self, x, shape):
        return self.raw.BroadcastTo(input=x, shape=shape)

    def fill(self, shape, number):
        return self.raw.Fill(dims=shape, value=number)

    def sum(self, x, axis):
        return self.raw.Sum(input=x, axis=[axis], keep_dims=True)

    def opaque(self, x):
        return self.raw.PlaceholderWithDefault(input=x, shape=None)


class TFLite(Written):
    """Its tensors are written without a rank, but for the inputs and the vectors of sizes."""

    suffix = ".tflite"

    def __init__(self, seed):
        from tests.backends.tflite import models

        self.models, self.schema, self.file = models, models.schema, models.File()
        self.main, self.dtypes, self.ranks, self.options = self.file.main, {}, {}, {}
        open_sizes = {"shapeSignature": [-1, -1, 4], "hasRank": True}
        self.x, self.z = (self.main.input(name, (1, 1, 4), **open_sizes) for name in "xz")
        self.dtypes |= dict.fromkeys((self.x, self.z), "float32")
        self.ranks |= dict.fromkeys((self.x, self.z), 3)
        self.main.returns(*program(self, seed))
        self.content = self.file.bytes()

    def annotated(self, values):
        tensors = self.main.table.tensors
        found = self.runner(self.content, range(2, len(tensors)))(values)
        for table, value in zip(tensors[2:], found, strict=True):
            table.shape, table.hasRank = list(value.shape), True
        return self.file.bytes()

    def runner(self, content, indices=None):
        litert = self.models.litert

        def run(values):
            running = litert.Interpreter(
                model_content=content,
                experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
                experimental_preserve_all_tensors=True,
            )
            inputs = {d["index"]: values[d["name"]] for d in running.get_input_details()}
            for index, value in inputs.items():
                running.resize_tensor_input(index, value.shape)
            running.allocate_tensors()
            for index, value in inputs.items():
                if value.size:
                    running.set_tensor(index, value)
            running.invoke()
            shapes = {d["index"]: d["shape"] for d in running.get_tensor_details()}
            wanted = (
                [d["index"] for d in running.get_output_details()] if indices is None else indices
            )
            return [
                running.get_tensor(i) if shapes[i].all() else np.zeros(shapes[i]) for i in wanted
            ]

        return run

    def stated_and_found(self, content):
        stated = {
            index: list(table.shape if table.shapeSignature is None else table.shapeSignature)
            for index, table in enumerate(self.models.unpacked(content).subgraphs[0].tensors)
            if table.hasRank and table.shape is not None
        }
        return list(stated.values()), self.runner(content, list(stated))

    def _add(self, op, inputs, options=None, dtype=None, rank=None):
        name, dtype = f"t{len(self.dtypes)}", dtype or self.dtypes[inputs[0]]
        rank = self.ranks[inputs[0]] if rank is None else rank
        is_sizes = dtype == "int32"  # RESHAPE looks at its target's rank before that is computed.
        shape = (
            {"shape": [1], "shapeSignature": [-1], "hasRank": True} if is_sizes else {"shape": ()}
        )
        output = self.main.op(op, inputs, self.main.tensor(name, dtype=dtype, **shape), options)
        self.dtypes[output], self.ranks[output] = dtype, rank
        return output

    def constant(self, value):
        value = np.asarray(value)
        weight = self.main.weight(f"w{len(self.dtypes)}", value, value.dtype.name, hasRank=True)
        self.dtypes[weight], self.ranks[weight] = value.dtype.name, value.ndim
        return weight

    def op(self, op, *inputs):
        dtype = "bool" if "Equal" in op else None
        return self._add({"GreaterEqual": "GREATER_EQUAL"}.get(op, op.upper()), inputs, dtype=dtype)

    def index(self, values):
        return self.constant(np.int32(values))

    def cast(self, x, dtype):
        return self._add("CAST", [x], dtype=dtype)

    def shape(self, x):
        options = self.schema.ShapeOptionsT(self.schema.TensorType.INT32)
        return self._add("SHAPE", [x], options, "int32", rank=1)

    def reshape(self, x, target, zero_copies):
        return self._add("RESHAPE", [x, target], rank=self._parts)

    def squeeze(self, x, axis):
        options = self.schema.SqueezeOptionsT([] if axis is None else [axis])
        return self._add("SQUEEZE", [x], options, rank=self.ranks[x] - 1)

    def unsqueeze(self, x, axis):
        return self._add("EXPAND_DIMS", [x, self.index(axis)], rank=self.ranks[x] + 1)

    def transpose(self, x, order):
        return self._add("TRANSPOSE", [x, self.index(order)])

    def slice(self, x, axis, start, stop):
        others = [int(each != axis) for each in range(self.ranks[x])]
        bounds = [
            self.index([n if own else 0 for own in np.logical_not(others)]) for n in (start, stop)
        ]
        mask = sum(flag << bit for bit, flag in enumerate(others))
        options = self.schema.StridedSliceOptionsT(mask, mask)
        return self._add("STRIDED_SLICE", [x, *bounds, self.index([1] * len(others))], options)

    def concat(self, parts, axis):
        self._parts = len(parts)  # The rank of a reshape's result, if this is its target.
        return self._add("CONCATENATION", parts, self.schema.ConcatenationOptionsT(axis))

    def expand(self, x, shape):
        return self._add("BROADCAST_TO", [x, shape])

    def fill(self, shape, number):
        return self._add("FILL", [shape, self.constant(np.float32(number))], dtype="float32")

    def sum(self, x, axis):
        return self._add("SUM", [x, self.index([axis])], self.schema.ReducerOptionsT(True))

    def opaque(self, x):
        return self._add("BITCAST", [self._add("BITCAST", [x], dtype="uint32")], dtype="float32")


FORMATS = {"onnx": Onnx, "tensorflow": TensorFlow, "tflite": TFLite}
