"""Costs, transfers and a schedule read one account of a run, so for one workload they agree."""

import warnings

import numpy as np
import pytest

import graphlab as gl
from graphlab.workloads.shapes import size_names, with_stated_shapes
from tests import corpus, graphs

PAIR = ["id", "port", "src_device", "dst_device", "bytes"]
FIGURES = {"flops": 1e9, "memory_bandwidth": np.inf}
QUICK = ("a3c-pong", "horovod-mnist", "dynamic-rnn-backprop", "taxi-estimator-train")


def pairs(table):
    return sorted(table[PAIR].fillna({"bytes": -1}).itertuples(index=False, name=None))


def assert_agree(model, machine, **workload):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Of sizes that stay open.
        costs = gl.costs(model, **workload)
    run = gl.schedule(model, machine, **workload)
    sent = gl.analysis.transfers(model, machine=machine, **workload)
    assert costs.attrs["workload"] == run.attrs["workload"] == sent.attrs["workload"]

    fetched = model.roots.query("role == 'fetch'")["id"]  # A further signature is a function.
    outermost = {"", *(model.graph.name_of(node) for node in set(fetched) - set(costs.index))}
    main = costs[costs["function"].isin(outermost) & (costs["kind"] == "op")]
    fed = model.roots.query("role == 'feed'")["id"]
    assert set(run.index) - set(fed) == set(main.index[main["calls"].fillna(1) > 0]) - set(fed)
    assert pairs(run.transfers) == pairs(sent[sent["function"].isin(outermost)])
    placed = gl.analysis.placement(model, machine=machine)["device"]
    steers = run["op"].str.contains("Switch|Enter|Exit|NextIteration") | run.index.isin(fed)
    assert run["device"][~steers].equals(placed[run.index[~steers]])

    flops = (costs["flops"].astype(float) * costs["calls"].astype(float).fillna(1)).sum()
    assert run.scenario.tasks.work.flops.sum() == pytest.approx(flops, rel=1e-6)
    return costs, sent, run


def spread(model):
    """Put runs of nodes on each of three devices in turn, of which the machine lacks one."""
    nodes = model.nodes.query("function == '' and kind == 'op'").index
    devices = ("/gpu:0", "/cpu:1", "/gpu:7")
    turns = np.arange(len(nodes)) // 7 % len(devices)
    moves = [gl.passes.SetDevices(d, only=nodes[turns == at]) for at, d in enumerate(devices)]
    return gl.run(model, [move for move in moves if len(move.only)]).model


def entries():
    """TensorFlow's inference of every model takes minutes."""
    found = corpus.entries("graphdef", "metagraph", "savedmodel", "tflite", "onnx")
    return [
        entry
        if any(name in entry.id for name in QUICK)
        else pytest.param(*entry.values, id=entry.id, marks=pytest.mark.full)
        for entry in found
    ]


@pytest.mark.parametrize("entry", entries())
def test_they_agree_on_public_models(entry):
    model = gl.load(entry["path"])
    if not model.problems.empty:
        pytest.skip("a malformed graph has no schedule")
    if not model.has_devices:
        model = spread(model)
    shapes = dict.fromkeys(size_names(model), 4)
    devices = [device for device in gl.Machine.of(model).devices if "GPU:7" not in device]
    assert_agree(model, gl.Machine(devices), shapes=shapes)


@pytest.mark.parametrize("devices", [None, ["/cpu:0", "/gpu:1"], ["/gpu:1", "/gpu:0"]])
@pytest.mark.parametrize("name", ["two_towers", "parameter_servers", "while_rnn", "onnx_branches"])
def test_they_agree_on_any_machine(name, devices):
    model = gl.datasets.load(name)
    model = with_stated_shapes(model if model.has_devices else spread(model))
    assert_agree(model, devices and gl.Machine(devices))


def test_they_agree_on_what_the_copies_of_a_constant_wait_for_and_steer():
    model = graphs.model("""
        x = Placeholder(); w = Neg(x) @/cpu:3; c = Const(^w, value=1.0); p = Less(x, x)
        a = Neg(c) @/cpu:1; s = Switch(c, p) @/cpu:2; b = Neg(s) @/cpu:2
    """)
    sent = gl.analysis.transfers(model)
    assert sent.query("name == 'w'")["dst_device"].str[-1].tolist() == ["1", "2"]
    assert pairs(gl.schedule(model).transfers) == pairs(sent)


def test_values_and_sizes_by_name_size_all_three_alike():
    model = spread(gl.datasets.load("onnx_decoder"))
    machine = gl.Machine.of(model)
    sizes = {"batch": 2, "seq": 3, "past": 5, "total": 8}
    costs, sent, run = assert_agree(model, machine, shapes=sizes)
    assert run.attrs["basis"]["unknown"] == 0 and sent["bytes"].notna().all()
    assert costs.attrs["workload"] == "batch=2, seq=3, past=5, total=8"
    ids = {"input_ids": np.ones((2, 3), np.int64)}
    again = assert_agree(model, machine, inputs=ids, shapes={"past": 5, "total": 8})
    assert again[0].attrs["flops"] == costs.attrs["flops"] and again[2].seconds == run.seconds


def test_nodes_that_name_no_device_run_on_the_worker_in_every_figure():
    model = graphs.model("""
        v = Const(value=np.zeros(99)) @/job:ps; w = Neg(v) @/job:ps; u = Neg(w) @/job:ps
        a = Neg(u) @/job:worker/task:1; y = Abs(a)
    """)
    assert gl.analysis.placement(model)["device"].iloc[-1] == "/job:worker/task:1/device:CPU:0"
    assert gl.run(model, []).steps["transfers"].tolist() == [1]
    assert len(gl.analysis.transfers(model)) == len(gl.schedule(model).transfers) == 1
    assert len(gl.analysis.transfers(model, default_device="/job:localhost")) == 2


def test_an_op_without_a_gpu_kernel_is_on_the_cpu_in_every_figure():
    model = graphs.model("c = Const(value=np.zeros(99)) @/gpu:0; t = MatrixLogarithm(c) @/gpu:0")
    assert gl.analysis.placement(model)["why"].tolist() == ["requested", "needs_cpu"]
    for sent in gl.analysis.transfers(model), gl.schedule(model).transfers:
        assert sent["name"].tolist() == ["c"]
