import gzip
import io
import shutil
import struct
import zipfile

import pandas as pd
import pytest

import graphlab as gl
from graphlab.backends.tensorflow.schema import full
from tests import corpus, graphs
from tests.graphs import lines

SMALL = "x = Placeholder(); c = Const(value=[1, 2]); i = Identity(x, ^c) @/cpu:1; y = Neg(i)"
SMALL_LINES = {"x": "Placeholder()", "c": "Const()", "i": "Identity(x, ^c)", "y": "Neg(i)"}


def record(**fields):
    data = full("Event")(**fields).SerializeToString()
    return struct.pack("<QI", len(data), 0) + data + bytes(4)


def event_file(*texts):
    logged = [record(graph_def=graphs.graph_def(text).SerializeToString()) for text in texts]
    return b"".join([record(file_version="brain.Event:2"), *logged])


@pytest.mark.parametrize("entry", corpus.entries("events", "graphdef", "metagraph", "savedmodel"))
def test_public_models_open_with_the_manifests_counts(entry):
    model = gl.load(entry["path"])
    ops = model.nodes.query("kind == 'op'")
    main, edges = ops[ops["function"] == ""], model.edges.query("function == ''")
    found = {
        "nodes": len(main),
        "function_nodes": len(ops) - len(main),
        "data_edges": (~edges["control"]).sum(),
        "control_edges": edges["control"].sum(),
        "devices": main["device"][main["device"] != ""].nunique(),
    }
    assert found == {column: int(entry[column]) for column in found}
    assert gl.analysis.summary(model).nodes == len(ops)


@pytest.mark.parametrize(
    "wrap",
    [
        bytes,
        bytearray,
        io.BytesIO,
        gzip.compress,
        lambda data: str(full("GraphDef").FromString(data)).encode(),
        lambda data: io.StringIO(str(full("GraphDef").FromString(data))),
        lambda data: full("MetaGraphDef")(graph_def=full("GraphDef").FromString(data)),
        lambda data: record(file_version="brain.Event:2") + record(graph_def=data),
    ],
)
def test_every_container_gives_the_same_graph(wrap):
    assert lines(gl.load(wrap(graphs.graph_def(SMALL).SerializeToString()))) == SMALL_LINES


def test_text_as_editors_save_it(tmp_path):
    text = "# made by hand\n\n" + str(graphs.graph_def(SMALL))
    path = tmp_path / "GRAPH.PBTXT"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert lines(gl.load(path)) == SMALL_LINES


def test_the_content_decides_not_the_name(tmp_path):
    shutil.copyfile(gl.datasets.path("keras_classifier") / "saved_model.pb", tmp_path / "model.pb")
    (tmp_path / "saved_model.pb").write_bytes(graphs.graph_def(SMALL).SerializeToString())
    assert gl.analysis.summary(gl.load(tmp_path / "model.pb")).container == "SavedModel"
    assert lines(gl.load(tmp_path)) == SMALL_LINES


def test_a_cut_event_file_gives_its_last_complete_graph():
    model = gl.load(event_file("old = NoOp()", SMALL, "new = NoOp()")[:-9])
    assert lines(model) == SMALL_LINES
    assert "truncated" in model.warnings[0]


def test_a_log_folder_gives_its_latest_graph(tmp_path):
    (tmp_path / "train").mkdir()
    for time, texts in ((9, ["old = NoOp()"]), (10, [SMALL]), (11, [])):
        (tmp_path / "train" / f"events.out.tfevents.{time}.host").write_bytes(event_file(*texts))
    assert lines(gl.load(tmp_path)) == SMALL_LINES


CHECKPOINT = gl.datasets.path("dropout_checkpoint")


def zipped(name):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "{}")
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("m.pb", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ("m.pb", b"", "is empty"),
        ("m.meta", CHECKPOINT.read_bytes()[:5000], "cut short"),
        ("m.pbtxt", b'node { name: "x" op: ', "cut short or has a mistake"),
        ("m.index", CHECKPOINT.with_suffix(".index").read_bytes(), "checkpoint's index"),
        (
            "m.data-00000-of-00001",
            CHECKPOINT.with_suffix(".data-00000-of-00001").read_bytes(),
            "checkpoint's data",
        ),
        ("m.h5", b"\x89HDF\r\n\x1a\n" + bytes(50), "HDF5"),
        ("m.keras", zipped("config.json"), r"\.keras archive"),
        ("cut.keras", zipped("config.json")[:50], "zip archive that is cut short"),
        (
            "m.pb",
            full("SaverDef")(filename_tensor_name="a", max_to_keep=3).SerializeToString(),
            "another type",
        ),
        ("m.pbtxt", 'node { name: "x" }'.encode("utf-16"), "UTF-16"),
        ("m.pb.gz", gzip.compress(bytes(100))[:-9], "damaged gzip"),
        ("events", event_file(), "holds no graph"),
        ("m.csv", b"a,b\n1,2\n", "is text, but not a model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_gets_its_own_message(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(gl.FormatError, match=message) as refusal:
        gl.load(tmp_path / name)
    assert name in str(refusal.value)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "model.pb").touch()
    with pytest.raises(gl.FormatError, match=r"Did you mean 'model\.pb'"):
        gl.load(tmp_path / "modle.pb")


def test_fetch_spellings():
    assert graphs.model(SMALL, fetch="y:0").roots.equals(graphs.model(SMALL, fetch=["y"]).roots)
    with pytest.raises(gl.UsageError, match="only port 0"):
        graphs.model(SMALL, fetch="y:7")
    with pytest.raises(gl.UsageError, match="Did you mean 'y'"):
        graphs.model(SMALL, fetch="Y")


def test_roots_are_inferred_only_where_nobody_names_them():
    roots = graphs.model(SMALL).roots
    assert roots[["name", "role", "source"]].to_numpy().tolist() == [
        ["x", "feed", "inferred"],
        ["y", "fetch", "inferred"],
    ]
    roots = gl.datasets.load("queue_training", fetch="loss").roots
    assert roots.query("role == 'fetch'")["name"].tolist() == ["loss"]
    assert {"init", "keep", "save", "restore", "queue"} <= set(roots["role"])


def test_choosing_tags_and_a_signature():
    model = gl.load(gl.datasets.path("keras_classifier"), tags="serve", signature="serve")
    assert set(model.roots.query("role == 'fetch'")["source"]) == {"serve"}
    for choice in ({"tags": ["train"]}, {"signature": "predict"}):
        with pytest.raises(gl.UsageError, match="'serve'"):
            gl.load(gl.datasets.path("keras_classifier"), **choice)


def test_attributes_and_constants_are_decoded_on_demand():
    model = graphs.model(SMALL)
    assert model.constant("c").tolist() == [1, 2]
    assert model.attributes("i") == {"T": "float32"}
    with pytest.raises(gl.UsageError, match="no constant value"):
        model.constant("y")


def test_tables_build_a_graph():
    model = graphs.model(SMALL)
    assert lines(gl.load((model.nodes, model.edges))) == SMALL_LINES
    nodes = pd.DataFrame({"name": ["a", "b"], "op": ["Const", "Neg"]})
    for ends in ({"src": [0], "dst": [1]}, {"src": ["a"], "dst": ["b"]}):
        assert lines(gl.load((nodes, pd.DataFrame(ends))))["b"] == "Neg(a)"
    with pytest.raises(gl.UsageError, match="no node"):
        gl.load((nodes, pd.DataFrame({"src": [5], "dst": [1]})))


@pytest.mark.parametrize(
    ("text", "problem", "refuser"),
    [
        ("y = Neg(ghost)", "missing_input", "prune_unreachable"),
        ("y = Const(); y = Const()", "duplicate_name", "prune_unreachable"),
        ("a = Identity(y); y = Neg(a)", "cycle", "model_pruner"),
    ],
)
def test_a_malformed_graph_opens_and_passes_refuse_it(tmp_path, text, problem, refuser):
    model = graphs.model(text, fetch="y")
    assert set(model.problems["problem"]) == {problem}
    with pytest.raises(gl.MalformedGraphError, match="'y'"):
        gl.run(model, refuser)
    assert full("GraphDef").FromString(
        gl.save(model, tmp_path / "m.pb").read_bytes()
    ) == graphs.graph_def(text)


def test_pruning_away_the_malformed_part_frees_the_other_passes():
    trace = gl.run(graphs.model("y = Const(); a = Neg(ghost); b = Neg(b)", fetch="y"))
    assert lines(trace.model) == {"y": "Const()"}
    assert trace.model.problems.empty
