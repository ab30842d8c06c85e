"""Building small TFLite files, and running them on LiteRT."""

from dataclasses import replace

import flatbuffers
import numpy as np
import pytest

import graphlab as gl

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
litert = pytest.importorskip("ai_edge_litert.interpreter")


class Subgraph:
    def __init__(self, file, name):
        self.file, self.index = file, len(file.model.subgraphs)
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[], name=name)
        file.model.subgraphs.append(self.table)

    def tensor(self, name, shape=(2,), dtype="float32", **fields):
        code = getattr(schema.TensorType, dtype.upper())
        self.table.tensors.append(schema.TensorT(list(shape), code, name=name, **fields))
        return len(self.table.tensors) - 1

    def input(self, name, *type_, **fields):
        self.table.inputs.append(self.tensor(name, *type_, **fields))
        return self.table.inputs[-1]

    def weight(self, name, value, dtype="float32", **fields):
        value = np.asarray(value, dtype)
        return self.tensor(name, value.shape, dtype, buffer=self.file.buffer(value), **fields)

    def op(self, op, inputs, output=None, options=None, **fields):
        """`output` is a name for a float32[2], a tensor, or a list of either."""
        outputs = output if isinstance(output, list) else [] if output is None else [output]
        outputs = [self.tensor(each) if isinstance(each, str) else each for each in outputs]
        operator = schema.OperatorT(self.file.code(op), list(inputs), outputs, **fields)
        if options is not None:
            kind = type(options).__name__.removesuffix("T")
            field = "builtinOptions" + ("" if hasattr(schema.BuiltinOptions, kind) else "2")
            setattr(operator, field, options)
            setattr(operator, f"{field}Type", getattr(getattr(schema, f"B{field[1:]}"), kind))
        self.table.operators.append(operator)
        return outputs[0] if len(outputs) == 1 else outputs

    def handle(self, variable):
        tensor = self.tensor(f"{variable}_handle", (), "resource")
        return self.op("VAR_HANDLE", [], tensor, schema.VarHandleOptionsT("", variable))

    def returns(self, *tensors, signature=None):
        self.table.outputs = list(tensors)
        if signature:
            inputs, outputs = (
                [schema.TensorMapT(f"{side}{n}", index) for n, index in enumerate(indices)]
                for side, indices in (("in", self.table.inputs), ("out", tensors))
            )
            signed = schema.SignatureDefT(inputs, outputs, signature, self.index)
            self.file.model.signatureDefs.append(signed)
        return self


class File:
    def __init__(self):
        self.model = schema.ModelT(3, [], [], None, [schema.BufferT()], None, [], [])
        self._codes = {}
        self.main = self.subgraph("main")

    def subgraph(self, name):
        return Subgraph(self, name)

    def buffer(self, value):
        self.model.buffers.append(schema.BufferT(np.frombuffer(bytes(value.data), np.uint8)))
        return len(self.model.buffers) - 1

    def metadata(self, name, data):
        self.model.metadata.append(
            schema.MetadataT(name, self.buffer(np.frombuffer(data, np.uint8)))
        )

    def code(self, op):
        if op not in self._codes:
            number = getattr(schema.BuiltinOperator, op, None)
            custom, number = (
                (op, schema.BuiltinOperator.CUSTOM) if number is None else (None, number)
            )
            self._codes[op] = len(self.model.operatorCodes)
            self.model.operatorCodes.append(
                schema.OperatorCodeT(min(number, 127), custom, 1, number)
            )
        return self._codes[op]

    def bytes(self):
        return packed(self.model)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpacked(data):
    return schema.ModelT.InitFromPackedBuf(data)


def saved(model, folder):
    """Save through the writer, which a model with the very graph that was read would skip."""
    model = replace(model, graph=replace(model.graph))
    return gl.save(model, folder / "saved.tflite").read_bytes()


def optimized(data, folder, pipeline="cleanup", **roots):
    """Return the model after the pipeline, and its file."""
    model = gl.run(gl.load(data, **roots), pipeline).model
    return model, saved(model, folder)


def op_types(model):
    return model.nodes.query("kind == 'op'")["op"].tolist()


def interpreter(data, **options):
    """Without a delegate, so that the same operators give the same bits."""
    resolver = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    made = litert.Interpreter(model_content=data, experimental_op_resolver_type=resolver, **options)
    made.allocate_tensors()
    return made


def random_value(detail, rng):
    dtype, shape = np.dtype(detail["dtype"]), detail["shape"]
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return (
        (rng.random(shape) < 0.5) if dtype.kind == "b" else rng.uniform(2, 3, shape).astype(dtype)
    )


def invoke(running, feeds):
    """Feed by tensor name, and return the outputs by name."""
    for detail in running.get_input_details():
        running.set_tensor(detail["index"], np.asarray(feeds[detail["name"]], detail["dtype"]))
    running.invoke()
    return {d["name"]: running.get_tensor(d["index"]) for d in running.get_output_details()}


def behaviour(data, calls=3):
    """Return names and outputs over several seeded calls of the main graph and each signature."""
    running, rng, seen = interpreter(data), np.random.default_rng(0), []
    runners = {key: running.get_signature_runner(key) for key in running.get_signature_list()}
    for _ in range(calls):
        for key, runner in runners.items():
            details = sorted(runner.get_input_details().items())
            seen.append({key: runner(**{k: random_value(d, rng) for k, d in details})})
    del runners
    running = interpreter(data)
    for _ in range(calls):
        for detail in running.get_input_details():
            running.set_tensor(detail["index"], random_value(detail, rng))
            seen.append(detail["name"])
        running.invoke()
        seen += [(d["name"], running.get_tensor(d["index"])) for d in running.get_output_details()]
    return seen


def assert_same_behaviour(before, after):
    np.testing.assert_equal(behaviour(after), behaviour(before))


def tensors_computed(data, feeds):
    """Return every named tensor of the main graph after one call."""
    running = interpreter(data, experimental_preserve_all_tensors=True)
    invoke(running, feeds)
    details = [d for d in running.get_tensor_details() if d["name"]]
    return {d["name"]: lambda index=d["index"]: running.get_tensor(index) for d in details}


def buffer_bytes(data, model, index):
    buffer = model.buffers[index]
    if buffer.offset > 1:
        return data[buffer.offset : buffer.offset + buffer.size]
    return b"" if buffer.data is None else bytes(buffer.data)


def buffer_starts(data):
    base, buffers = np.frombuffer(data, np.uint8).ctypes.data, unpacked(data).buffers
    inside = [b.data.ctypes.data - base for b in buffers if b.data is not None]
    return inside + [b.offset for b in buffers if b.offset > 1]


def content(data):
    """Return a file's subgraphs and signatures as plain values, whatever their numbering."""
    model = unpacked(data)

    def plain(value):
        if isinstance(value, np.ndarray | list):
            return [plain(item) for item in value] or None
        if not hasattr(value, "Pack"):
            return value
        fields = {name: plain(item) for name, item in vars(value).items()}
        if isinstance(value, schema.TensorT):
            fields["buffer"] = buffer_bytes(data, model, value.buffer)
        if isinstance(value, schema.OperatorT):
            fields["opcodeIndex"] = plain(model.operatorCodes[value.opcodeIndex])
        return fields

    return plain([model.subgraphs, model.signatureDefs, model.description, model.version])
