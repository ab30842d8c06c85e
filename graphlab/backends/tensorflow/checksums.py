"""The checksum of a TFRecord: a masked CRC-32C, which Python's own library lacks."""

import math
from functools import cache

import numpy as np

from graphlab.core.types import Array

_POLYNOMIAL = np.uint32(0x82F63B78)
_MASK_DELTA = 0xA282EAD8
_ALL_BITS = 0xFFFFFFFF
_BITS = np.uint32(1) << np.arange(32, dtype=np.uint32)


def masked_crc(data: bytes | memoryview) -> int:
    crc = _crc32c(np.frombuffer(data, np.uint8))
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & _ALL_BITS


def _crc32c(data: Array) -> int:
    """Work on many pieces side by side. A CRC is linear, so their results can then be joined."""
    width = max(math.isqrt(data.size), 1)
    head = data.size % width
    state = _advance(np.array([_ALL_BITS], np.uint32), data[None, :head])[0]
    pieces = data[head:].reshape(-1, width)
    after_a_piece = _advance(_BITS, np.zeros((1, width), np.uint8))  # What each bit turns into.
    for own in _advance(np.zeros(len(pieces), np.uint32), pieces):
        state = own ^ np.bitwise_xor.reduce(after_a_piece[(state & _BITS) != 0])
    return int(state) ^ _ALL_BITS


def _advance(states: Array, rows: Array) -> Array:
    """Feed each state the bytes of its row."""
    table = _table()
    for column in rows.T:
        states = table[states.astype(np.uint8) ^ column] ^ (states >> 8)
    return states


@cache
def _table() -> Array:
    table: Array = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = np.where(table & 1, (table >> 1) ^ _POLYNOMIAL, table >> 1)
    return table
