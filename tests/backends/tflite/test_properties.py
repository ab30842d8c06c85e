"""Seeded random models, crops and damage."""

import io
import struct
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import graphlab as gl
from tests.backends.tflite import models, programs
from tests.backends.tflite.models import File, schema

UNARY, BINARY = ["CAST", "CAST", "NEG", "ABS", "SIN"], ["ADD", "MUL", "SUB"]


def fill(file, graph, values, rng, count, depth=0):
    """Add operators on random earlier values: arithmetic, variable accesses and branches."""

    def pick():
        return values[-1 - min(int(rng.exponential(3)), len(values) - 1)]

    for _ in range(count):
        name, roll = f"t{len(graph.table.tensors)}", rng.random()
        if roll < 0.3:
            values.append(graph.op(str(rng.choice(UNARY)), [pick()], name))
        elif roll < 0.55:
            values.append(graph.op(str(rng.choice(BINARY)), [pick(), pick()], name))
        elif roll < 0.65:
            values.append(graph.weight(name, rng.integers(1, 3, 2)))
        elif roll < 0.75:
            values.append(graph.op("READ_VARIABLE", [graph.handle(rng.choice(["a", "b"]))], name))
        elif roll < 0.85:
            graph.op("ASSIGN_VARIABLE", [graph.handle(rng.choice(["a", "b"])), pick()])
        elif depth < 2:
            bodies = [file.subgraph(f"body{len(file.model.subgraphs)}") for _ in range(2)]
            for body in bodies:
                last = fill(file, body, [body.input("in")], rng, 3, depth + 1)[-1]
                body.returns(body.op("CAST", [last], "out"))  # See early_outputs.py.
            flag = graph.weight(f"{name}_flag", rng.random() < 0.5, "bool")
            options = schema.IfOptionsT(*(body.index for body in bodies))
            values.append(graph.op("IF", [flag, pick()], name, options))
    return values


def random_file(rng):
    file = File()
    main, init = file.main, file.subgraph("init")
    for name in "ab":
        init.op("ASSIGN_VARIABLE", [init.handle(name), init.weight(name, [1, 2])])
    main.op("CALL_ONCE", [], None, schema.CallOnceOptionsT(init.index))
    values = fill(file, main, [main.input("x"), main.input("z")], rng, 20)
    main.returns(*dict.fromkeys(rng.choice(values[-6:], 2).tolist()), signature="serve")
    return file, [main.table.tensors[value].name for value in values]


@pytest.mark.parametrize("seed", range(20))
def test_random_models_compute_the_same(seed, tmp_path):
    original = random_file(np.random.default_rng(seed))[0].bytes()
    for pipeline in ("cleanup", "inference"):
        models.assert_same_behaviour(original, models.optimized(original, tmp_path, pipeline)[1])


@pytest.mark.parametrize("seed", range(20))
def test_a_random_crop_returns_what_the_original_computed_there(seed, tmp_path):
    rng = np.random.default_rng(seed)
    file, names = random_file(rng)
    feed, fetch = map(str, rng.choice(names, 2))
    _, data = models.optimized(file.bytes(), tmp_path, feed=feed, fetch=fetch)
    whole = models.interpreter(file.bytes(), experimental_preserve_all_tensors=True)
    index = {detail["name"]: detail["index"] for detail in whole.get_tensor_details()}
    cropped = models.interpreter(data)
    for _ in range(3):
        models.invoke(whole, {"x": rng.random(2), "z": rng.random(2)})
        computed = {name: whole.get_tensor(index[name]) for name in ("x", "z", feed, fetch)}
        np.testing.assert_equal(models.invoke(cropped, computed), {fetch: computed[fetch]})


def damage(data, rng):
    data, roll = bytearray(data), rng.random()
    if roll < 0.1:
        return bytes(data[: rng.integers(len(data))])
    for _ in range(rng.integers(1, 3)):
        if roll < 0.4:
            data[rng.integers(len(data))] = rng.integers(256)
        else:  # Small numbers pass for indices, and so get past the decoder.
            word = rng.choice([-2, -1, 0, 1, 2, 3, 4, 5, 8, 2**31 - 1])
            struct.pack_into("<i", data, 4 * rng.integers(2, len(data) // 4), word)
    return bytes(data)


def use(data, folder):
    """Do all that a user might. Returns whether the file opened."""
    try:
        model = gl.load(data)
    except gl.GraphlabError:
        return False
    repr(model), model.edges, model.problems, gl.analysis.summary(model)
    gl.analysis.partition_transfers(model, ["ADD", "CONV_2D"])
    for node in model.nodes.index:
        model.attributes(node)
        with suppress(gl.GraphlabError):
            model.constant(node)
    for pipeline in ([], "inference"):
        try:
            written = models.saved(gl.run(model, pipeline).model, folder)
        except gl.GraphlabError:
            continue
        gl.load(written)
    return True


def with_attachments():
    file = programs.chain("CAST", "NEG", "SIN")
    file.metadata("model_control_dependencies", bytes([1, 1, 1, 2, 4]))
    file.metadata("TFLITE_METADATA", b"described")
    data = io.BytesIO(file.bytes())
    with zipfile.ZipFile(data, "a") as archive:
        for name, method in (("a.txt", zipfile.ZIP_STORED), ("b.txt", zipfile.ZIP_DEFLATED)):
            archive.writestr(zipfile.ZipInfo(name), "cat dog " * 4, method)
    return data.getvalue()


FILES = {
    "attachments": with_attachments(),
    "sample": gl.datasets.path("tflite_classifier").read_bytes(),
    "accumulators": programs.accumulators().bytes(),
    "branches": programs.branches(flag=True).bytes(),
    "loop": programs.loop().bytes(),
    "signatures": programs.shared_variable().bytes(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_gives_a_model_or_a_graphlab_error(name, tmp_path):
    rng = np.random.default_rng(0)
    assert {use(damage(FILES[name], rng), tmp_path) for _ in range(30)} == {True, False}


def test_every_cut_is_refused():
    data = FILES["loop"]
    for size in range(8, len(data.rstrip(b"\0")), 7):
        with pytest.raises(gl.GraphlabError, match="cut short"):
            gl.load(data[:size])


def test_a_small_file_cannot_describe_a_huge_model():
    class Repeated:
        """Packs its table once, so that every mention points at the same bytes."""

        def __init__(self, table):
            self.table, self.offset = table, None

        def Pack(self, builder):
            self.offset = self.offset or self.table.Pack(builder)
            return self.offset

    subgraph = schema.SubGraphT(tensors=[Repeated(schema.TensorT(name="t"))] * 1000)
    data = models.packed(schema.ModelT(3, subgraphs=[Repeated(subgraph)] * 1000))
    with pytest.raises(gl.GraphlabError, match="far more content"):
        gl.load(data)
