"""Finding the nodes that a file describes alike, with no Python loop over the nodes."""

import numpy as np
import pyarrow.compute as pc

from graphlab.backends.tensorflow.node_columns import attribute_entries, byte_sizes
from graphlab.backends.tensorflow.payload import Payload
from graphlab.backends.tensorflow.schema import decoding
from graphlab.core.columns import NONE, Ids, Mask, int32, number_rows, number_sets, pick_examples
from graphlab.core.graph import Graph
from graphlab.core.traits import Trait

_SMALL_CONSTANT_BYTES = 2048  # Larger ones are weights, which rarely repeat.
_NAMING_KEYS = ("_class", "shared_name", "debug_name")  # They differ between copies of a layer.


def number_records(payload: Payload, original: Graph) -> Ids:
    """Number the stored nodes by their attributes, in any order. A large constant gets NONE."""
    is_constant = original.has(Trait.CONSTANT)[: len(payload.records)]
    is_small = ~is_constant | (byte_sizes(payload.records) <= _SMALL_CONSTANT_BYTES)
    small = np.flatnonzero(is_small)
    with decoding(payload.label):
        entries = attribute_entries(list(map(payload.records.__getitem__, small.tolist())))
    encoded = entries.value.dictionary_encode()
    is_name = np.zeros(len(encoded.dictionary), bool)
    for key in _NAMING_KEYS:  # An entry starts with its key: a tag, a length and the text.
        is_name |= np.asarray(pc.starts_with(encoded.dictionary, f"\n{chr(len(key))}{key}"))
    codes = int32(encoded.indices)
    kept = ~is_name[codes]
    numbers = np.full(len(is_small), NONE)
    numbers[small] = number_sets(len(small), entries.node[kept], codes[kept])
    return numbers


def find_alike(graph: Graph, record_numbers: Ids, inherits: Mask, steps: int) -> Ids:
    """Return for each node an example with its op, traits and record.

    Nodes that are in `inherits` must also have a like input 0, as far as `steps` nodes back.
    """
    is_stored = (graph.origin >= 0) & (graph.origin < len(record_numbers))
    is_stored &= ~graph.mask(list(graph.changes))
    record = np.full(graph.size, NONE)
    record[is_stored] = record_numbers[graph.origin[is_stored]]
    apart = np.where(record == NONE, np.arange(graph.size), NONE)
    numbers = number_rows(record, apart, graph.op.codes, graph.traits, graph.alive)

    first = graph.edges[(graph.edges.dst_port == 0) & inherits[graph.edges.dst]]
    own, groups = numbers[first.dst], 0
    for _ in range(steps):
        refined = number_rows(own, numbers[first.src], first.src_port)
        numbers[first.dst] = graph.size + refined
        if refined.max(initial=0) + 1 == groups:  # No group was split.
            break
        groups = refined.max(initial=0) + 1
    return pick_examples(numbers)
