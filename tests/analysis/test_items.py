"""The item, the rewriter's predicates, and the summary."""

import json
from dataclasses import replace

import pytest

import graphlab as gl
from tests import graphs, oracle
from tests.oracle import tf, v1


def test_the_item_agrees_with_tensorflows_own_view_of_the_meta_graph():
    with tf.Graph().as_default():
        saver = v1.train.import_meta_graph(str(gl.datasets.path("queue_training"))).saver_def
        variables, runners = v1.global_variables(), v1.get_collection("queue_runners")
        train_ops = v1.get_collection("train_op")
    model = gl.datasets.load("queue_training")
    item = gl.analysis.item(model)

    assert item.fetches == tuple(op.name for op in train_ops)
    assert set(item.init_ops) >= {variable.initializer.name for variable in variables}
    assert set(item.main_variables()["name"]) >= {variable.op.name for variable in variables}
    assert (f"{item.save_op}:0", item.restore_op) == (saver.save_tensor_name, saver.restore_op_name)
    assert f"{item.save_restore_tensor}:0" == saver.filename_tensor_name
    assert [(r.queue, r.close_op) for r in item.queue_runners] == [
        (r.name, r.close_op.name) for r in runners
    ]
    assert item.expected_init_time is None
    assert "init_ops: conv1/kernel/Assign, conv1/bias/Assign and 15 more" in repr(item)
    assert item.nodes_to_preserve() >= {*item.keep_ops, *item.init_ops, item.save_op}

    enqueues = [op.name for runner in runners for op in runner.enqueue_ops]
    for nodes, ends in ((item.main_fan_in(), item.fetches), (item.enqueue_fan_in(), enqueues)):
        expected = v1.graph_util.extract_sub_graph(oracle.saved_graph_def(model), list(ends))
        assert set(nodes["name"]) == {node.name for node in expected.node}


def test_fan_in_reports_an_ill_formed_graph():
    model = graphs.model("a = Const(); b = Neg(a); y = Add(b, ghost)")
    assert gl.analysis.fan_in(model, "b")["name"].tolist() == ["a", "b"]
    with pytest.raises(gl.MalformedGraphError, match="ghost"):
        gl.analysis.fan_in(model, "y")


def test_the_predicates():
    table = gl.analysis.predicates(
        graphs.model(
            """v = VariableV2(); p = Const(value=True)
            r = Identity(v) @/cpu:1; s = Switch(r, p) @/cpu:1
            t = Identity(s:1, ^r) @/cpu:1; m = Merge(t, s) @/cpu:1; a = NoOp(^s) @/cpu:1"""
        )
    ).set_index("name")
    assert {column: set(table.index[table[column]]) for column in table.select_dtypes(bool)} == {
        "drives_control": {"r", "s"},
        "driven_by_control": {"t", "a"},
        "connected_to_function": set(),
        "driven_by_another_device": {"r", "s"},
        "receives_ref": {"r"},
        "driven_by_switch": {"t", "m"},
        "feeds_merge": {"t", "s"},
        "increases_edge_count": {"s"},
    }


def test_the_summary():
    model = gl.load(gl.datasets.path("frozen_dropout"))
    summary = json.loads(json.dumps(gl.analysis.summary(model).to_dict()))
    assert summary["inputs"][0] == {
        "name": "x",
        "dtype": "float32",
        "shape": [None, 16],
        "source": "inferred",
    }
    assert summary["likely_outputs"][0] == "probabilities"
    assert sum(row["nodes"] for row in summary["ops"]) == summary["nodes"] == len(model.nodes)


def test_likely_outputs_are_not_shapes_branch_markers_or_moving_averages():
    likely = gl.analysis.likely_outputs(gl.datasets.load("dropout_checkpoint"))
    assert likely[:2] == ["loss", "probabilities"]
    assert not [name for name in likely if name.startswith("block") or name.endswith("Shape")]


def test_parameters_count_variables_and_are_unknown_without_shapes():
    assert (
        gl.analysis.summary(graphs.model("v = VariableV2(shape=(3, 4)); c = Const()")).parameters
        == 12
    )
    unknown = gl.analysis.summary(graphs.model("v = VariableV2(shape=(None, 4))"))
    assert unknown.parameters is None
    assert "parameters: unknown" in repr(unknown)


def test_each_table_adds_to_the_expected_init_time():
    meta = oracle.meta_graph(graphs.graph_def("y = Const(); a = NoOp(); b = NoOp()"), ["y"])
    meta.collection_def["table_initializer"].node_list.value.extend(["a", "b"])
    item = gl.analysis.item(gl.load(meta))
    assert item.expected_init_time == 3600
    assert item.init_fan_in()["name"].tolist() == ["a", "b"]


@pytest.mark.parametrize("name", ["queue_training", "keras_classifier"])
def test_a_root_alone_keeps_what_pruning_removes_without_it(name):
    model = gl.run(gl.datasets.load(name), "prune_unreachable").model
    table = gl.analysis.kept_alive(model).drop_duplicates("id").nlargest(6, "alone")
    assert table["alone"].iloc[0] > 20
    for root in table.itertuples():
        without = replace(model, root_table=model.root_table[model.root_table["id"] != root.id])
        nodes = gl.run(without, "prune_unreachable").steps["nodes"]
        assert nodes[0] - nodes[1] == root.alone, root.name
