"""Families of ops, told by name in any format. They choose colours and labels, and nothing else."""

import re

import numpy as np

from graphlab.core.columns import NONE, Ids
from graphlab.core.graph import Graph

FAMILIES = {  # The most telling first. An op is in the first that matches.
    "conv, matmul": r"conv(?!ert)|matmul|gemm|fully_conn|lstm|gru|rnn|einsum|svdf",
    "normalization": r"norm(?!al$)|^lrn",
    "activation": r"elu|sigmoid|tanh|softmax|softplus|logistic|swish",
    "pool, reduce": r"pool|^reduce|^(mean|sum|max|min|prod|arg_?max)$",
    "control flow": r"^(stateless)?(if|while|case)$|call|^(loop|scan|switch|merge)$",
    "reshape, join": r"reshape|concat|transpose|squeeze|slice$|split|pack|pad|gather|dims",
}
LAYER = 0


def families(graph: Graph) -> Ids:
    """By node: its position in FAMILIES, or NONE."""
    patterns = [re.compile(pattern, re.IGNORECASE) for pattern in FAMILIES.values()]
    of_op = [
        next((index for index, pattern in enumerate(patterns) if pattern.search(op)), NONE)
        for op in graph.op.values
    ]
    return np.where(graph.ops, np.array(of_op, np.int8)[graph.op.codes], np.int8(NONE))
