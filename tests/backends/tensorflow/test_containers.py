"""Each container, as TensorFlow writes it: binary or text, plain or gzipped."""

import gzip

import pytest

import graphlab as gl
from tests import graphs
from tests.oracle import tf, v1


@pytest.fixture(scope="module", params=[False, True], ids=["binary", "text"])
def folder(request, tmp_path_factory):
    """One graph in three containers. The SavedModel also has a larger one, tagged "train"."""
    folder, as_text = tmp_path_factory.mktemp("containers"), request.param
    with v1.Session(graph=tf.Graph()) as session:
        x = v1.placeholder(tf.float32, [], "x")
        outputs = {"negative": tf.negative(x, "y"), "square": tf.square(x, "z")}
        tf.io.write_graph(session.graph, str(folder), "graph", as_text=as_text)
        v1.train.export_meta_graph(str(folder / "meta"), as_text=as_text)
        builder = v1.saved_model.Builder(str(folder / "saved"))
        signatures = {
            key: v1.saved_model.predict_signature_def({"x": x}, {"out": output})
            for key, output in outputs.items()
        }
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        tf.abs(x, "loss")
        builder.add_meta_graph(["train", "gpu"])
        builder.save(as_text=as_text)
    return folder


@pytest.mark.parametrize(
    ("name", "container"),
    [("graph", "GraphDef"), ("meta", "MetaGraph"), ("saved/saved_model.*", "SavedModel")],
)
def test_the_container_is_found_by_content(folder, name, container):
    [path] = folder.glob(name)
    for source in (path, gzip.compress(path.read_bytes())):
        model = gl.load(source)
        assert gl.analysis.summary(model).container.startswith(container)
        assert graphs.lines(model) == {"x": "Placeholder()", "y": "Neg(x)", "z": "Square(x)"}


def test_tags_choose_the_graph_and_a_signature_the_roots(folder):
    def kept(**choice):
        return set(gl.run(gl.load(folder / "saved", **choice)).model.nodes["name"])

    assert kept() == {"x", "y", "z"}
    assert kept(signature="square") == {"x", "z"}
    assert kept(tags=["gpu", "train"]) == {"x", "y", "z", "loss"}
