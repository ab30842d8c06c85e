"""Cut, corrupt and too deeply nested files give a model or a GraphlabError."""

import random
from collections.abc import MutableSequence
from contextlib import suppress

import onnx
import pytest
from google.protobuf import json_format, text_format
from google.protobuf.message import Message

import graphlab as gl
from graphlab.backends.onnx.protos import MAX_BODY_DEPTH
from tests.backends.onnx.models import HEADER, parse

ENCODERS = {
    "binary": lambda proto: proto.SerializeToString(),
    "text": lambda proto: text_format.MessageToString(proto).encode(),
    "json": lambda proto: json_format.MessageToJson(proto, indent=0).encode(),
    "readable": lambda proto: onnx.printer.to_text(proto).encode(),
}
FORMS = list(ENCODERS)
if onnx.__version__.startswith("1.18."):  # It cannot parse what it prints for the sample.
    FORMS.remove("readable")


def sample():
    """The sample with small weights, so that the damage lands in its structure."""
    proto = onnx.load(gl.datasets.path("onnx_branches"))
    for weight in proto.graph.initializer:
        if len(weight.raw_data) > 8:
            weight.dims[:], weight.raw_data = [2], weight.raw_data[:8]
    return proto


def op_count(model):
    """Saving may add an Identity to give a value a second name."""
    return len(model.nodes.query("kind == 'op' and op != 'Identity'"))


def use(data, folder):
    """Do all that a user would, and tell whether the file opened."""
    try:
        model = gl.load(data)
    except gl.GraphlabError:
        return False
    repr(model)
    for node in model.nodes.index:
        with suppress(gl.GraphlabError):
            model.attributes(node)
    for pipeline in ([], "inference"):
        try:
            trace = gl.run(model, pipeline)
            assert set(trace.decisions["step"]) <= set(trace.steps.index)
            saved = gl.save(trace.model, folder / "saved.onnx")
        except gl.GraphlabError as error:
            # The runner turns a crash inside a pass into a PassError.
            assert not (isinstance(error, gl.PassError) and error.__cause__), error
            continue
        assert op_count(gl.load(saved)) == op_count(trace.model)
    return True


def corrupt(data, generator):
    damaged = bytearray(data)
    for _ in range(generator.randint(1, 3)):
        byte = generator.choice([generator.randrange(256), generator.choice(data)])
        damaged[generator.randrange(len(data))] = byte
    return bytes(damaged)


def messages_in(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from messages_in(child)


def mutate(proto, generator):
    """Change one field, so that the file parses but may make no sense."""
    message = generator.choice([m for m in messages_in(proto) if m.ListFields()])
    field, value = generator.choice(message.ListFields())
    if isinstance(value, MutableSequence):
        index = generator.randrange(len(value))
        value.append(value[index]) if generator.random() < 0.5 else value.pop(index)
    elif isinstance(value, str):
        others = ["", "x", "hidden", "training", "If", "Loop", "Identity", "Constant", "Dense"]
        setattr(message, field.name, generator.choice(others))
    elif isinstance(value, int):
        others = field.enum_type.values_by_number if field.enum_type else [-1, 0, 3, 8, 2**31 - 1]
        setattr(message, field.name, generator.choice(list(others)))
    else:
        message.ClearField(field.name)


@pytest.mark.parametrize("form", FORMS)
def test_cut_files(form, tmp_path):
    data = ENCODERS[form](sample())
    assert use(data, tmp_path)
    for size in random.Random(0).sample(range(len(data)), 30):
        assert not use(data[:size], tmp_path)
    with pytest.raises(gl.FormatError, match="cut short"):
        gl.load(data[: len(data) // 2])


@pytest.mark.parametrize("form", FORMS)
def test_corrupt_bytes(form, tmp_path):
    data, generator = ENCODERS[form](sample()), random.Random(0)
    assert {use(corrupt(data, generator), tmp_path) for _ in range(40)} == {True, False}


def test_corrupt_fields(tmp_path):
    generator, opened = random.Random(0), 0
    for _ in range(30):
        proto = sample()
        for _ in range(3):
            mutate(proto, generator)
        opened += use(proto.SerializeToString(), tmp_path)
    assert opened > 20


def nested(depth):
    """Textual syntax for Ifs inside one another."""
    opening = "".join(
        f"y{level} = If(p) <else_branch = e () => (float[2] n) {{ n = Neg(x) }}, "
        f"then_branch = t () => (float[2] y{level + 1}) {{"
        for level in range(depth)
    )
    core = f"i = Identity(x) y{depth} = Abs(i)"
    return f"g (float[2] x, bool p) => (float[2] y0) {{ {opening} {core} {'}>' * depth} }}"


def field(number, data):
    size, length = len(data), bytearray()
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + data


def too_deep(form, depth):
    if form == "readable":
        return (HEADER + nested(depth)).encode()
    if form == "text":
        graph = "node { attribute { g {" * depth + "}}}" * depth
        return f"ir_version: 10 opset_import {{ version: 18 }} graph {{ {graph} }}".encode()
    if form == "json":
        graph = '{"node": [{"attribute": [{"g": ' * depth + "{}" + "}]}]}" * depth
        return f'{{"irVersion": 10, "opsetImport": [{{"version": 18}}], "graph": {graph}}}'.encode()
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return b"\x08\x0a" + field(7, graph) + field(8, b"\x10\x12")


@pytest.mark.parametrize("form", FORMS)
def test_bodies_may_nest_up_to_the_limit(form, tmp_path):
    trace = gl.run(gl.load(ENCODERS[form](parse(nested(MAX_BODY_DEPTH)))))
    saved = gl.load(gl.save(trace.model, tmp_path / "deep.onnx"))
    assert (saved.nodes["kind"] == "op").sum() == 2 * MAX_BODY_DEPTH + 1


@pytest.mark.parametrize("depth", [MAX_BODY_DEPTH + 1, 200, 5_000])
@pytest.mark.parametrize("form", FORMS)
def test_deeper_nesting_is_refused(form, depth):
    with pytest.raises(gl.GraphlabError, match="nests"):
        gl.load(too_deep(form, depth))


def test_a_function_that_calls_itself_is_not_inlined():
    proto = parse(
        "g (float[2] x) => (float[2] y) { y = local.f(x) } FUNCTION f (v) => (r) { r = local.f(v) }"
    )
    assert set(gl.run(gl.load(proto), "inline_functions").decisions["reason"]) == {"recursive"}


def test_a_weight_that_declares_an_absurd_size_is_not_allocated():
    proto = sample()
    proto.graph.initializer[0].dims[:] = [1 << 40, 1 << 40]
    trace = gl.run(gl.load(proto))
    assert trace.steps["weight_bytes"].isna().all()
    assert "not decoded" in trace.model.attributes("encoder_weight")["value"]
