"""Predicted Send/Recv pairs against the `_Send` nodes of TensorFlow's own partition graphs."""

import random
from collections import Counter

import numpy as np
import pytest

import graphlab as gl
from graphlab.core.devices import canonical_device
from tests import graphs
from tests.oracle import saved_graph_def, tf, unoptimized_config, v1
from tests.random_graphs import random_graph

pytest.importorskip("tensorflow", minversion="2.19")  # The placer of 2.15 has other rules.

RANDOM_FEED = {"x:0": 1.0, "w:0": 2.0, "p:0": True, "q:0": False}


def sent_by_tensorflow(model, fetch, feed, initialize=()):
    graph_def = saved_graph_def(model)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    for node in graph_def.node:  # Importing overrides the requests of colocated nodes.
        graph.get_operation_by_name(node.name)._set_device_from_string(node.device)
    metadata = v1.RunMetadata()
    with v1.Session(graph=graph, config=unoptimized_config(cpus=4)) as session:
        session.run(initialize)
        options = v1.RunOptions(output_partition_graphs=True)
        session.run(fetch, feed, options=options, run_metadata=metadata)
    return Counter(
        tuple(
            node.attr[end].s.decode().split("/task:0")[1] for end in ("send_device", "recv_device")
        )
        for part in metadata.partition_graphs
        for node in part.node
        if node.op in ("_Send", "_HostSend") and node.attr["T"].type != tf.resource
    )


def predicted(model):
    table = gl.analysis.transfers(model)
    return Counter(zip(table["src_device"], table["dst_device"], strict=True))


@pytest.mark.parametrize("pipeline", [[], "cleanup"])
@pytest.mark.parametrize("name", ["two_towers", "parameter_servers"])
def test_samples(name, pipeline):
    model = gl.datasets.load(name)
    devices = model.nodes["device"].map(canonical_device)
    for cpu, device in enumerate(sorted(set(devices) - {""})):
        ids = devices.index[devices == device]
        model = gl.run(model, gl.passes.SetDevices(f"/cpu:{cpu % 4}", only=ids)).model
    model = gl.run(model, pipeline).model
    item, inputs = gl.analysis.item(model), gl.analysis.summary(model).inputs
    feed = {
        f"{name}:0": np.zeros([size or 2 for size in shape], dtype)
        for name, dtype, shape in zip(inputs["name"], inputs["dtype"], inputs["shape"], strict=True)
    }
    roots = model.root_table[model.root_table["role"] == "fetch"]
    fetch = [
        name + ":0" * (not op) for name, op in zip(roots["name"], roots["training"], strict=True)
    ]
    expected = sent_by_tensorflow(model, fetch, feed, item.init_ops)
    assert expected.total() > 10
    assert predicted(model) == expected


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_with_state_and_conds(seed):
    # TensorFlow moves each Switch to its input's device, in an order that changes from one session
    # to the next. A Switch that reads another gets that one's device from before or after its move.
    made = random_graph(seed, chained_switches=False)
    model = graphs.model(made.text, fetch=made.fetch)
    fetch = [f"{name}:0" for name in made.fetch]
    assert predicted(model) == sent_by_tensorflow(model, fetch, RANDOM_FEED, "init")


@pytest.mark.parametrize("seed", range(20))
def test_with_chained_switches_the_prediction_is_one_of_tensorflows_outcomes(seed):
    made = random_graph(seed)
    model = graphs.model(made.text, fetch=made.fetch)
    fetch = [f"{name}:0" for name in made.fetch]
    sessions = (sent_by_tensorflow(model, fetch, RANDOM_FEED, "init") for _ in range(100))
    assert predicted(model) in sessions


def test_a_switch_that_reads_another_follows_it_where_the_order_is_forced():
    text = """x = Placeholder(); p = Placeholder(dtype="bool"); a = Neg(x) @/cpu:1
        outer = Switch(a, p) @/cpu:2; q = Less(outer, outer); inner = Switch(outer, q) @/cpu:3
        y = Neg(inner)"""
    model = graphs.model(text, fetch="y")
    assert predicted(model) == sent_by_tensorflow(model, "y:0", {"x:0": 1.0, "p:0": False})


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_that_exercise_the_placer(seed):
    rng = random.Random(seed)

    def device():
        return rng.choice(["", "", " @/device:CPU:0", " @/device:CPU:1", " @/device:CPU:2"])

    lines = [
        f"x = Placeholder(shape=()){device()}; ref = VariableV2(){device()}; one = Const()",
        f"handle = VarHandleOp(shared_name='v'){device()}",
        "set_ref = Assign(ref, one); set_handle = AssignVariableOp(handle, one)",
    ]
    values = ["x", "ref"]
    for name in (f"n{index}" for index in range(25)):
        a, b = rng.choice(values[-4:]), rng.choice(values)
        lines.append(
            rng.choice(
                [
                    f"{name} = Add({a}, {b}){device()}",
                    f"{name} = Identity({a}){device()}",
                    f"{name} = Neg({a}, ^{b}){device()}",
                    f"{name} = Neg({a}, _class=['loc:@{b}'])",
                    f"{name} = Const(){device()}",
                    f"{name} = Const(^{b}){device()}",
                    f"{name} = ReadVariableOp(handle){device()}",
                    f"{name}s = Size({a}){device()}; "
                    f"{name} = Cast({name}s, SrcT='int32', DstT='float32'){device()}",
                ]
            )
        )
        values.append(name)
    fetch = values[-8:]
    model = graphs.model("\n".join(lines), fetch=fetch)
    tensors, initialize = [f"{name}:0" for name in fetch], ["set_ref", "set_handle"]
    assert predicted(model) == sent_by_tensorflow(model, tensors, {"x:0": 1.0}, initialize)


def test_a_loop_across_devices_costs_a_control_pair_that_is_not_modelled():
    model = gl.datasets.load("while_rnn", fetch="output")
    model = gl.run(model, gl.passes.SetDevices("/cpu:1", ops="MatMul")).model
    feed, initialize = {"x:0": np.ones((2, 8, 16))}, gl.analysis.item(model).init_ops
    sent = sent_by_tensorflow(model, "output:0", feed, initialize)
    assert sent == predicted(model) + Counter([("/device:CPU:0", "/device:CPU:1")])


def count_up(state, x):
    return state + x


STAGES = {
    "map": lambda data, v: data.map(lambda x: x * v),
    "parallel_map": lambda data, v: data.map(lambda x: x * v, 2),
    "filter": lambda data, v: data.filter(lambda x: x > v),
    "flat_map": lambda data, v: data.flat_map(lambda x: data.range(x * v)),
    "interleave": lambda data, v: data.interleave(lambda x: data.range(x * v), 2),
    "parallel_interleave": lambda data, v: data.interleave(lambda x: data.range(x * v), 2, 1, 2),
    "take_while": lambda data, v: data.take_while(lambda x: x < v),
    "scan": lambda data, v: data.scan(np.int64(0), lambda total, x: (total + v, x)),
    "group_by_window": lambda data, v: data.group_by_window(lambda x: x % v, lambda _, w: w, 2),
    "group_by_reducer": lambda data, v: data.apply(
        tf.data.experimental.group_by_reducer(
            lambda x: x % v, tf.data.experimental.Reducer(lambda key: key, count_up, lambda s: s)
        )
    ),
    "reduce": lambda data, v: data.range(data.reduce(np.int64(0), lambda total, x: total + v)),
}


@pytest.mark.parametrize("device", ["/cpu:2", ""])
@pytest.mark.parametrize("stage", STAGES)
def test_a_dataset_that_captures_a_variable_of_another_device(stage, device):
    with tf.Graph().as_default() as graph:
        with tf.device("/cpu:1"):
            variable = tf.Variable(np.int64(2))
        with tf.device(device):
            data = STAGES[stage](tf.data.Dataset.range(4), variable)
            start = v1.data.make_initializable_iterator(data).initializer.name
    model = gl.load(graph, fetch=start)
    assert predicted(model) == sent_by_tensorflow(model, start, {}, variable.initializer.name)
