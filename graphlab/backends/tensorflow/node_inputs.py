"""Inputs as they are spelled: `node`, `node:1`, `^node` and, in a body, `node:argument:1`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphlab.backends.tensorflow.node_columns import Listed
from graphlab.core.columns import CONTROL, Ids, Mask, Strings
from graphlab.core.graph import MAIN

_INPUT = r"(?s)^(?P<node>[^:]*)(?::(?P<argument>.*?))??(?::(?P<port>[0-9]{1,9}))?$"


@dataclass(frozen=True, eq=False)
class Inputs:
    consumer: Ids
    producer: Strings  # In chunks.
    port: Ids  # For the rows `in_argument`, it counts within that output argument.
    in_argument: Mask
    argument: list[str]


def split_inputs(batches: list[Listed], scope: Ids) -> Inputs:
    """Empties `batches`, so that each one's memory serves the next."""
    parts = [_split(batches.pop(0), scope) for _ in range(len(batches))]
    return Inputs(
        np.concatenate([part.consumer for part in parts]),
        pa.chunked_array([part.producer for part in parts]),
        np.concatenate([part.port for part in parts]),
        np.concatenate([part.in_argument for part in parts]),
        [argument for part in parts for argument in part.argument],
    )


def _split(batch: Listed, scope: Ids) -> Inputs:
    spelled = batch.value
    control = pc.starts_with(spelled, "^").to_numpy(False)
    has_colon = _have_colon(spelled) & ~control
    stems, arguments, digits = pc.extract_regex(spelled.filter(has_colon), _INPUT).flatten()
    port = np.where(control, np.int32(CONTROL), np.int32(0))
    port[has_colon] = pc.utf8_lpad(digits, 1, "0").cast(pa.int32()).to_numpy()

    is_named = pc.binary_length(arguments).to_numpy() > 0
    in_body = scope[batch.node[has_colon]] != MAIN
    in_argument = np.zeros_like(control)
    in_argument[has_colon] = is_named & in_body
    if (all_name := is_named & ~in_body).any():  # Outside a body, a name may have a colon.
        whole = pc.binary_join_element_wise(stems, arguments, pa.scalar(":", pa.large_string()))
        stems = pc.if_else(all_name, whole, stems)
    producer = pc.replace_with_mask(pc.ascii_ltrim(spelled, "^"), has_colon, stems)
    argument = arguments.filter(is_named & in_body).to_pylist()
    return Inputs(batch.node, producer, port, in_argument, argument)


def _have_colon(column: Strings) -> Mask:
    """One scan of all the characters is ten times as fast as Arrow's search of each string."""
    _, offsets, characters = column.buffers()
    starts = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
    colons = np.flatnonzero(np.frombuffer(characters, np.uint8) == ord(":"))
    return np.diff(colons.searchsorted(starts)) > 0
