"""The device of each node of a schedule, against TensorFlow's own partition graphs."""

import pytest

import graphlab as gl
from tests import graphs
from tests.oracle import saved_graph_def, tf, unoptimized_config, v1

pytest.importorskip("tensorflow", minversion="2.19")  # The placer of 2.15 has other rules.

MACHINE = gl.Machine([f"/cpu:{index}" for index in range(4)])
LOOP = """
    x = Placeholder(); e = Enter(x, frame_name='f')
    k = Enter(x, frame_name='f', is_constant=True) @/cpu:1
    m = Merge(e, n); less = Less(m, m); c = LoopCond(less); s = Switch(m, c); i = Identity(s:1)
    {}
    n = NextIteration(b); y = Exit(s)
"""
# Whichever of `size` and `mate` TensorFlow takes first decides for both.
PAIR = "size = Size(far); mate = Neg(x, _class=['loc:@size'])"
START = "x = Placeholder(); far = Neg(x) @/cpu:1"
SUM = "cast = Cast(size, SrcT='int32', DstT='float32')"


def devices_in_tensorflow(model):
    graph_def, metadata = saved_graph_def(model), v1.RunMetadata()
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    with v1.Session(graph=graph, config=unoptimized_config(cpus=4)) as session:
        options = v1.RunOptions(output_partition_graphs=True)
        session.run("y:0", {"x:0": 1.0}, options=options, run_metadata=metadata)
    nodes = [node for part in metadata.partition_graphs for node in part.node]
    return {node.name: node.device.split("/task:0")[1] for node in nodes}


@pytest.mark.parametrize(
    ("text", "node", "cpu"),
    [
        (LOOP.format("a = Add(i, k) @/cpu:2; b = Add(a, k) @/cpu:3"), "k", 2),
        (LOOP.format("b = Add(a, k) @/cpu:2; a = Add(i, k) @/cpu:3"), "k", 3),
        (LOOP.format("unused = Neg(k) @/cpu:2; b = Add(i, k) @/cpu:3"), "k", 3),
        (LOOP.format("side = Switch(k, less) @/cpu:2; b = Add(i, side:1) @/cpu:3"), "k", 2),
        (f"{START}; early = Neg(mate); {PAIR}; {SUM}; y = Add(early, cast)", "mate", 1),
        (f"x = Placeholder(); {PAIR}; far = Neg(x) @/cpu:1; {SUM}; y = Add(mate, cast)", "size", 0),
    ],
)
def test_nodes_that_follow_others_run_where_tensorflow_puts_them(text, node, cpu):
    model = graphs.model(text, fetch="y")
    run = gl.schedule(model, MACHINE, dict.fromkeys(model.nodes.index, 0))
    device = run.set_index("name")["device"][node]
    assert device == devices_in_tensorflow(model)[node] == f"/device:CPU:{cpu}"
