"""`verify` on two models that are not steps of one trace."""

import numpy as np
import pytest

import graphlab as gl
from tests import graphs
from tests.backends.onnx.models import parse
from tests.backends.tflite import programs
from tests.oracle import tf

BASE = "g (float[N, 3] x) => (float[N, 3] y) { a = Neg(x) y = Abs(a) }"


def compare(before, after, *arguments, **options):
    models = (gl.load(parse(m)) if isinstance(m, str) else m for m in (before, after))
    (row,) = gl.verify(*models, *arguments, **options).itertuples()
    return row


@pytest.mark.parametrize(
    ("later", "verdict", "words"),
    [
        ("g (float[N, 3] x) => (float[N, 3] y) { y = Abs(x) }", "equal", "Compared 1 fetch"),
        (BASE.replace("Abs", "Relu"), "different", "'y' differs"),
        (BASE.replace(" y", " z"), "different", "output 'y' is gone. The output 'z' is new"),
        (BASE.replace("3] y)", "3] y, float[N, 3] a)"), "different", "output 'a' is new"),
        (BASE.replace("3] x", "3] x, float w"), "different", "input 'w' is new"),
        (BASE.replace("N", "2").replace("2eg", "Neg"), "different", "float32[2, 3] instead of"),
        (BASE.replace("float", "double"), "different", "is float64"),
        (BASE.replace("Neg", "custom.Mystery"), "different", "Mystery"),
    ],
)
def test_results_and_interfaces(later, verdict, words):
    row = compare(BASE, later)
    assert row.verdict == verdict
    assert words in row.detail


def test_a_threshold_that_only_the_later_model_has_is_reached():
    later = "g (float[N, 3] x) => (float[N, 3] y) <float c = {900}> { a = Abs(x) y = Min(a, c) }"
    assert compare(BASE, later).verdict == "different"


def test_inputs_go_by_position_or_keyword():
    later, negative = BASE.replace("Abs", "Relu"), {"x": -np.ones((1, 3))}
    assert compare(BASE, later, negative).verdict == "equal"
    assert compare(BASE, later, inputs=negative).verdict == "equal"
    models = {"before": gl.load(parse(BASE)), "after": gl.load(parse(later))}
    assert gl.verify(**models, inputs=negative)["verdict"].tolist() == ["equal"]


def test_tflite_files_by_path(tmp_path):
    paths = [tmp_path / "a.tflite", tmp_path / "b.tflite"]
    paths[0].write_bytes(programs.chain("NEG", "ABS").bytes())
    for ops, verdict in ((["ABS"], "equal"), (["SIN", "ABS"], "different")):
        paths[1].write_bytes(programs.chain(*ops).bytes())
        assert compare(*paths).verdict == verdict


def test_the_inputs_of_every_tflite_signature_are_matched():
    def model(key):
        file = programs.shared_variable()
        signature = file.model.signatureDefs[-1]
        signature.inputs[0].name = key
        return gl.load(file.bytes())

    assert compare(model(b"a"), model(b"a")).verdict == "equal"
    assert "input 'a' of the signature 'read' is gone" in compare(model(b"a"), model(b"b")).detail


def saved(path, weight, key="out", argument="x"):
    module = tf.Module()
    module.weight = tf.Variable(weight)
    serve = tf.function(lambda x: {key: x * module.weight})
    signature = serve.get_concrete_function(tf.TensorSpec([2], name=argument))
    tf.saved_model.save(module, str(path), signatures=signature)
    return path


def test_each_saved_model_runs_with_its_own_variables(tmp_path):
    base = saved(tmp_path / "base", 2.0)
    assert compare(base, saved(tmp_path / "retrained", 2.5)).verdict == "different"
    row = compare(base, saved(tmp_path / "renamed", 2.0, key="result"))
    assert "output 'out' of the signature 'serving_default' is gone" in row.detail
    frozen = gl.run(gl.load(base), "inference").model
    assert compare(base, gl.save(frozen, tmp_path / "frozen")).verdict == "equal"
    assert compare(base, gl.save(frozen, tmp_path / "frozen.pb")).verdict == "equal"


def test_signature_keys_match_tensors_of_other_names():
    def with_signature(x, y, op):
        meta = tf.compat.v1.MetaGraphDef()
        text = f"{x} = Placeholder(shape=(2,)); {y} = {op}({x})"
        meta.graph_def.ParseFromString(graphs.graph_def(text).SerializeToString())
        signature = meta.signature_def["serve"]
        signature.inputs["in"].name, signature.outputs["out"].name = f"{x}:0", f"{y}:0"
        return gl.load(meta)

    base = with_signature("a", "b", "Neg")
    assert compare(base, with_signature("b", "c", "Neg"), {"in": [1, 2]}).verdict == "equal"
    assert compare(base, with_signature("b", "c", "Abs")).verdict == "different"


def test_the_later_model_writes_no_file_without_consent(tmp_path):
    def model(writes):
        with tf.Graph().as_default() as graph:
            effects = [tf.io.write_file(str(tmp_path / "note"), "text")] if writes else []
            with tf.control_dependencies(effects):
                tf.constant(1.0, name="y")
        return gl.load(graph, fetch="y")

    row = compare(model(False), model(True))
    assert row.verdict == "inconclusive"
    assert "writes files" in row.detail
    assert not (tmp_path / "note").exists()


def test_what_is_not_two_models_of_one_format_is_refused():
    model = gl.load(parse(BASE))
    with pytest.raises(gl.UsageError, match="one format"):
        gl.verify(model, gl.datasets.load("control_gates"))
    for arguments in ([model], [model, {"x": 1}], [model, gl.run(model)]):
        with pytest.raises(gl.UsageError, match="takes a trace"):
            gl.verify(*arguments)


def test_the_same_bytes_at_another_scale_are_another_output():
    def model(scale):
        file = programs.chain("NEG")
        output = file.model.subgraphs[0].tensors[-1]
        output.quantization = programs.schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
        return gl.load(file.bytes())

    assert compare(model(0.5), model(0.5)).verdict == "equal"
    assert compare(model(0.5), model(0.25)).detail.endswith("has another scale or zero point.")


def test_a_variable_whose_initializer_was_pruned_starts_as_in_the_earlier_model():
    def network(first):
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder("float32", [2], "x")
            tf.multiply(x, tf.compat.v1.Variable([first, 4.0], name="w"), "y")
        return gl.load(graph.as_graph_def(), fetch="y")

    model = network(3.0)
    pruned = gl.run(model, "prune_unreachable").model
    assert "w/Assign" not in set(pruned.nodes["name"])
    assert compare(model, pruned).verdict == "equal"
    assert compare(model, network(5.0)).verdict == "different"
