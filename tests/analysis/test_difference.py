"""`diff` and `export_lineage`."""

import json
import random

import pytest

import graphlab as gl
from tests import corpus, graphs
from tests.random_graphs import random_graph

BASE = "x = Placeholder(); k = Const(value=2.0); m = Mul(x, k); i = Identity(m); y = Neg(i)"


def changes(before, after):
    table = gl.diff(*(graphs.model(m) if isinstance(m, str) else m for m in (before, after)))
    return {row.name: (row.change, row.detail) for row in table.itertuples()}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Neg(i)", "Neg(i:0)", {}),
        ("Neg(i)", "Abs(i)", {"y": ("changed", "op Neg → Abs")}),
        ("2.0", "3.0", {"k": ("changed", "value 2.0 → 3.0")}),
        ("Neg(i)", "Neg(i) @/cpu:1", {"y": ("changed", "device none → /cpu:1")}),
        ("Neg(i)", "Neg(i, ^k)", {"y": ("rewired", "now waits for k")}),
        ("(x, k)", "(k, x)", {"m": ("rewired", "input 0 x → k, input 1 k → x")}),
        ("Neg(i)", "Abs(m)", {"y": ("changed", "op Neg → Abs; input 0 i → m")}),
        ("y = Neg", "z = Neg", {"y": ("renamed", "name y → z")}),
        (
            "i = Identity(m); y = Neg(i)",
            "r = Relu(m); y = Neg(r)",
            {
                "i": ("removed", "only in the earlier model"),
                "r": ("added", "only in the later model"),
                "y": ("rewired", "input 0 i → r"),
            },
        ),
    ],
)
def test_each_kind_of_change(old, new, expected):
    assert changes(BASE, BASE.replace(old, new)) == expected


def test_spelling_is_no_change():
    first = "a = Const(); b = Const(); y = NoOp(^a, ^b) @/cpu:1"
    assert changes(first, "y = NoOp(^b, ^a) @/device:CPU:1; b = Const(); a = Const()") == {}


def test_a_constant_of_another_value_is_not_a_rename():
    other = BASE.replace("k = Const(value=2.0)", "c = Const(value=3.0)").replace("k)", "c)")
    found = changes(BASE, other)
    assert (found["k"][0], found["c"][0]) == ("removed", "added")


@pytest.mark.parametrize("seed", range(10))
def test_a_graph_whose_every_node_is_renamed_and_moved_has_only_renames(seed):
    before = graphs.graph_def(random_graph(seed).text)
    after = type(before)()
    for node in random.Random(seed).sample(list(before.node), len(before.node)):
        after.node.append(node)
        after.node[-1].name = f"new/{node.name}"
        after.node[-1].input[:] = [
            f"^new/{name[1:]}" if name[0] == "^" else f"new/{name}" for name in node.input
        ]
    table = gl.diff(before, after)
    assert set(table["change"]) == {"renamed"}
    assert table["detail"].tolist() == [
        f"name {old} → {new}" for old, new in zip(table["name"], table["new_name"], strict=True)
    ]


@pytest.mark.parametrize("name", gl.datasets.names())
def test_a_diff_of_files_agrees_with_the_trace(name, tmp_path):
    is_clean = name == "onnx_decoder"  # Its exporter has an optimizer.
    trace = gl.run(gl.datasets.load(name), "simplify" if is_clean else "cleanup")
    source = gl.datasets.path(name)
    table = gl.diff(source, gl.save(trace.model, tmp_path / source.name))
    first, last = (model.nodes.query("kind == 'op'") for model in (trace[0].model, trace.model))
    counts = table[table["op"].isin([*first["op"], *last["op"]])]["change"].value_counts()
    assert counts.get("removed", 0) - counts.get("added", 0) == len(first) - len(last) > 0
    assert gl.diff(trace.model, tmp_path / source.name).empty


@pytest.mark.parametrize("name", ["tflearn-2016", "horovod-mnist"])
def test_containers_do_not_matter(name, tmp_path):
    path = corpus.path(f"metagraph/{name}.meta")
    assert gl.diff(path, gl.save(gl.load(path), tmp_path / "graph.pbtxt")).empty


def test_a_change_inside_a_renamed_function_is_found():
    def calling(name, op):
        graph = graphs.graph_def("x = Placeholder(); y = PartitionedCall(x, Tout=['float32'])")
        graph.node[1].attr["f"].func.name = name
        function = graph.library.function.add(signature={"name": name}, ret={"r": "n:y:0"})
        function.signature.input_arg.add(name="a", type="DT_FLOAT")
        function.signature.output_arg.add(name="r", type="DT_FLOAT")
        function.node_def.extend(graphs.graph_def(f"n = {op}(a)").node)
        return gl.load(graph)

    found = changes(calling("f_12", "Neg"), calling("f_57", "Abs"))
    assert found["f_12"] == ("renamed", "name f_12 → f_57")
    assert found["n"] == ("changed", "op Neg → Abs")


def test_the_columns_do_not_depend_on_the_rows():
    empty, full = (gl.diff(graphs.model(BASE), graphs.model(t)) for t in (BASE, "z = NoOp()"))
    assert list(empty) == ["change", "name", "function", "op", "new_name", "detail"]
    assert empty.dtypes.equals(full.dtypes)


def test_two_formats_can_be_compared():
    table = gl.diff(gl.datasets.load("tflite_classifier"), gl.datasets.load("onnx_branches"))
    assert {"removed", "added"} <= set(table["change"])


def test_lineage_follows_bypasses_and_merges_across_steps(tmp_path):
    text = f"{BASE}; twin = Mul(x, k); z = Abs(twin); unused = Neg(x)"
    trace = gl.run(graphs.model(text, fetch=["y", "z"]))
    mapping = json.loads(gl.export_lineage(trace, tmp_path / "lineage.json").read_text())
    assert mapping["type"] == "sync_navigation"
    assert {e["rightNodeIds"][0]: e["leftNodeIds"] for e in mapping["mappingEntries"]} == {
        "m": ["m", "i", "twin"],
        **{name: [name] for name in "xkyz"},
    }
    assert [path.name for path in tmp_path.iterdir()] == ["lineage.json"]


@pytest.mark.parametrize("name", ["keras_classifier", "tflite_classifier", "onnx_branches"])
def test_lineage_names_only_nodes_of_the_graphs_beside_it(name, tmp_path):
    trace = gl.run(gl.datasets.load(name), "inference")
    path = gl.export_lineage(trace, tmp_path / "lineage.json", graphs=True)
    entries = json.loads(path.read_text())["mappingEntries"]
    for side, key in (("before", "leftNodeIds"), ("after", "rightNodeIds")):
        (graph,) = json.loads((tmp_path / f"lineage.{side}.json").read_text())["graphs"]
        ids = {node["id"] for node in graph["nodes"]}
        assert len(ids) == len(graph["nodes"])
        assert {e["sourceNodeId"] for n in graph["nodes"] for e in n["incomingEdges"]} <= ids
        assert set() < {node for entry in entries for node in entry[key]} <= ids


def test_lineage_takes_a_trace(tmp_path):
    with pytest.raises(gl.UsageError, match="Model"):
        gl.export_lineage(graphs.model(BASE), tmp_path / "lineage.json")
