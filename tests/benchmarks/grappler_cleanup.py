"""What `cleanup` leaves of six public MetaGraphs, beside Grappler's full clean-up.

GRAPHLAB_CORPUS=path/to/corpus python -m tests.benchmarks.grappler_cleanup
"""

import graphlab as gl
from tests import corpus, oracle

# The corpus's MetaGraphs that name a fetch. Grappler refuses the others.
META_GRAPHS = (
    "linear-export-2016",
    "dynamic-rnn-backprop",
    "horovod-mnist",
    "vdcnn-many-control-edges",
    "nmt-train-tfdata",
    "resnet101-train-12k",
)
FULL_CLEANUP = ("pruning", "common_subgraph_elimination", "dependency", "pruning")


def size(graph_def):
    """Return the main graph's nodes and control edges."""
    inputs = [name for node in graph_def.node for name in node.input]
    return len(graph_def.node), sum(name.startswith("^") for name in inputs)


def sizes(name):
    """Return the size of the input, of Grappler's result, and of graphlab's."""
    path = corpus.path(f"metagraph/{name}.meta")
    meta = oracle.public_meta_graph(path)
    ours = oracle.saved_graph_def(gl.run(gl.load(path), "cleanup").model)
    return size(meta.graph_def), size(oracle.grappler(meta, *FULL_CLEANUP)), size(ours)


if __name__ == "__main__":
    print("| MetaGraph | Input | Grappler | `cleanup` |\n|---|--:|--:|--:|")
    for name in META_GRAPHS:
        print("|", name, *(f"| {nodes:,} / {edges:,}" for nodes, edges in sizes(name)), "|")
