"""Random models keep their meaning, by ONNX Runtime's account."""

import numpy as np
import pytest

import graphlab as gl
from tests.backends.onnx.models import X, assert_same, names, onnx_ir_nodes, ops, optimize, run
from tests.backends.onnx.random_models import random_model

FEEDS = [{"x": X, "z": X[::-1] / 3, "flag": flag} for flag in (True, False)]
PASSES = [
    "prune_unreachable",
    "remove_unused_ops",
    "model_pruner",
    "common_subgraph_elimination",
    "inline_functions",
    "dead_branches",
]
SEEDS = range(16)


@pytest.mark.parametrize("seed", SEEDS)
def test_pipelines_keep_outputs_and_names(seed, tmp_path):
    proto = random_model(seed)
    shuffled = np.random.default_rng(seed).choice(PASSES, 4).tolist()
    for pipeline in ("cleanup", "inference", shuffled):
        trace, saved = optimize(proto, pipeline, tmp_path)
        assert_same(proto, saved, *FEEDS)
        assert names(saved.graph.input) == ["x", "z", "flag"]
        assert len(ops(saved)) == trace.steps["nodes"].iloc[-1]


@pytest.mark.parametrize("seed", SEEDS)
def test_cleanup_leaves_no_more_than_onnx_ir(seed):
    proto = random_model(seed)
    assert gl.run(gl.load(proto)).steps["nodes"].iloc[-1] <= onnx_ir_nodes(proto)


@pytest.mark.parametrize("seed", SEEDS)
def test_feeding_a_tensor_its_own_value_changes_nothing(seed, tmp_path):
    proto, feed = random_model(seed), FEEDS[seed % 2]
    tensors = [
        name for node in proto.graph.node if node.op_type != "Constant" for name in node.output
    ]
    middle = tensors[seed % len(tensors)]
    _, head = optimize(proto, "cleanup", tmp_path, check=False, fetch=middle)
    feed = feed | run(head, **feed)
    for pipeline in ([], "cleanup", "inference"):
        _, tail = optimize(proto, pipeline, tmp_path, check=False, feed=middle)
        assert middle in names(tail.graph.input)
        found = run(tail, **{name: feed[name] for name in names(tail.graph.input)})
        np.testing.assert_equal(found, run(proto, **FEEDS[seed % 2]))
