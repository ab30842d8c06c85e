"""What the tables say about an ONNX model, in each of its forms."""

import gzip
import sys

import numpy as np
import onnx
import pytest

import graphlab as gl
from datasets.make_onnx import branches
from tests.backends.onnx.models import X, names, optimize, parse, run

SAMPLE = gl.datasets.path("onnx_branches")
SPLIT = """g (float[4] x) => (float[2] y) {
    [split] left, right = Split<num_outputs = 2>(x)
    [negate] y = Neg(right)
}"""


def test_the_sample_is_what_its_script_makes():
    assert onnx.load(SAMPLE) == branches()


def test_bodies_functions_and_captures_are_rows_and_edges():
    model = gl.load(SAMPLE)
    nodes = model.nodes.query("kind == 'op'").set_index("name")
    assert nodes.loc["residual", "function"] == "repeat/body"
    assert nodes.loc["log_softmax", "function"] == "Auxiliary"
    assert list(model.edges.query("dst_name == 'residual'")["src_name"]) == [
        "refiner",
        "copy_hidden",
    ]
    assert model.attributes("maybe_refine")["then_branch"] == "maybe_refine/then_branch"
    assert model.attributes("activation") == {"alpha": "@slope"}
    assert model.constant("rounds") == 3
    assert not model.edges["control"].any()


@pytest.mark.parametrize(
    "name", ["m.onnx", "m.ONNX", "m.bin", "m.textproto", "m.json", "m.onnx.gz"]
)
def test_saving_an_unchanged_model_loses_nothing(name, tmp_path):
    again = gl.load(gl.save(gl.load(SAMPLE), tmp_path / name))
    assert gl.save(again, tmp_path / "back.onnx").read_bytes() == SAMPLE.read_bytes()


@pytest.mark.parametrize("syntax", ["protobuf", "textproto", "json", "onnxtxt"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
def test_the_form_is_found_by_content(syntax, tmp_path):
    path = tmp_path / "saved_model.pb"
    onnx.save(parse(SPLIT), path, syntax)
    data = path.read_bytes()
    variants = [data, gzip.compress(data)]
    if syntax != "protobuf":
        comment = b"" if syntax == "json" else b"# exported {\n"
        variants.append(b"\xef\xbb\xbf" + (comment + data).replace(b"\n", b"\r\n"))
    for variant in variants:
        path.write_bytes(variant)
        assert gl.diff(parse(SPLIT), path).empty


def test_there_is_no_conversion(tmp_path):
    with pytest.raises(gl.FormatError, match="does not convert"):
        gl.save(gl.load(SAMPLE), tmp_path / "model.tflite")


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(gl.MissingExtraError, match=r"pip install.*\[onnx\]"):
        gl.load(SAMPLE)


@pytest.mark.parametrize("fetch", ["right", "right:0", "split:1"])
def test_a_tensor_is_named_as_in_the_file_or_by_node_and_port(fetch, tmp_path):
    _, saved = optimize(parse(SPLIT), "cleanup", tmp_path, fetch=fetch)
    np.testing.assert_equal(run(saved, x=np.r_[X, X * 2]), {"right": X * 2})


@pytest.mark.parametrize(
    ("fetch", "message"),
    [
        ("split:7", r"'left' \(port 0\).*'right' \(port 1\)"),
        ("y:7", "only port 0"),
        ("Y", "Did you mean 'y'"),
    ],
)
def test_a_wrong_name_gets_advice(fetch, message):
    with pytest.raises(gl.UsageError, match=message):
        gl.load(parse(SPLIT), fetch=fetch)


def test_a_tensor_of_a_body_cannot_be_a_root():
    with pytest.raises(gl.UsageError, match="inside the body 'repeat/body'"):
        gl.load(SAMPLE, fetch="summed")


def test_unnamed_and_same_named_nodes_get_names_only_in_the_tables(tmp_path):
    proto = parse(
        "g (float[2] x) => (float[2] y) { a = Neg(x) [n] b = Abs(a) [n] y = Exp(b) u = Sin(x) }"
    )
    trace, saved = optimize(proto, "cleanup", tmp_path)
    assert list(trace[0].model.nodes.query("kind == 'op'")["name"]) == ["a", "n", "n_1", "u"]
    assert names(saved.graph.node) == ["", "n", "n"]


@pytest.mark.parametrize(
    ("nodes", "culprit"),
    [
        ("y = Neg(nowhere)", "nowhere"),
        ("[first] y = Neg(x) [second] y = Abs(x)", "second"),
        ("[ring] a = Add(x, y) y = Neg(a)", "ring"),
    ],
)
def test_a_malformed_graph_opens_and_passes_refuse_it(nodes, culprit):
    model = gl.load(parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))
    assert culprit in model.problems.to_string()
    with pytest.raises(gl.MalformedGraphError, match=culprit):
        gl.run(model)


def test_weight_bytes_follow_the_steps():
    proto = parse(
        """g (float[2] x) => (float[2] y) {
            c = Constant<value_floats = [1.0, 2.0]>()
            y = Sum(x, used, c)
        }""",
        used=X,
        unused=np.zeros(100, np.float16),
    )
    assert list(gl.run(gl.load(proto), "prune_unreachable").steps["weight_bytes"]) == [216, 16]


def test_the_op_that_an_accelerator_lacks_splits_the_graph():
    model = gl.load(
        parse("g (float[2] x) => (float[2] y) { a = Add(x, w) e = Erf(a) y = Add(e, w) }", w=X)
    )
    assert list(gl.analysis.partitions(model, ["Add"])["side"]) == [
        "accelerator",
        "cpu",
        "accelerator",
    ]
    assert gl.analysis.unsupported_costs(model, ["Add"]).values.tolist() == [["Erf", 1, 2, 2]]
