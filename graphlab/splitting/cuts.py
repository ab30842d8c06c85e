"""Choosing the cuts. Each function returns the piece of every block.

The slowest piece or link decides the throughput. Of the splits that are within `SLACK` of the best
one, the search takes that which the fewest bytes cross.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import Floats, Ids, Mask, pair_keys
from graphlab.core.walks import reach
from graphlab.placement.times import Work
from graphlab.splitting.blocks import Blocks
from graphlab.support.errors import UsageError, did_you_mean, listing
from graphlab.support.notes import Note
from graphlab.support.wording import byte_size, counted
from graphlab.workloads.machine import Hardware

SLACK = 0.03
MOST_PIECES = 128
_MOST_CUTS = 512


class Candidates(NamedTuple):
    """The cuts that are tried, from the one before all nodes to the one after all."""

    segment: Ids  # By block. No candidate parts the blocks of one segment.
    is_before: Mask  # By cut and segment.
    bytes: Floats  # By cut.


def balanced(blocks: Blocks, work: Work, hardware: Hardware, count: int) -> Ids:
    if blocks.computes.sum() < count:
        raise UsageError(_too_few_places(blocks, count))
    nodes, sizes = np.flatnonzero(blocks.nodes), blocks.tensors[2]
    users = blocks.first_user[nodes]
    columns = (np.bincount(users, column[nodes], blocks.count) for column in vars(work).values())
    work = Work(*(column.astype(float) for column in columns))
    sizes = np.nan_to_num(sizes, nan=np.nanmax(np.r_[sizes, 1]))
    cuts = _every_cut(blocks, sizes) or _cuts_in_order(blocks, sizes, work.on(hardware, 0))

    follows = cuts.is_before.astype(np.float32) @ ~cuts.is_before.T == 0
    computing = cuts.is_before @ np.bincount(cuts.segment, blocks.computes)
    follows &= computing > computing[:, None]
    limits = hardware.memory[:count]
    memory = _memory(blocks, cuts) if np.isfinite(limits).any() else np.zeros(follows.shape)

    def times(piece: int) -> tuple[Floats, Floats]:
        """By the cuts before and after a piece: its time, and the longer of that and its link's."""
        done = cuts.is_before @ np.bincount(cuts.segment, work.on(hardware, piece))
        own = np.where(follows & (memory <= limits[piece]), done - done[:, None], np.inf)
        sending = cuts.bytes / hardware.bandwidth[max(piece - 1, 0), piece]
        return own, np.maximum(own, sending[:, None])

    start = np.r_[0, np.full(len(follows) - 1, np.inf)]
    slowest = start
    for piece in range(count):
        slowest = np.maximum(slowest[:, None], times(piece)[1]).min(axis=0)
    if np.isinf(slowest[-1]):
        raise UsageError(_nothing_fits(np.where(follows, memory, np.inf), limits))

    allowed, cost, came_from = slowest[-1] * (1 + SLACK), start, []
    for own, interval in map(times, range(count)):
        unevenness = (own / (allowed or 1)) ** 2 / (2 * count)  # Less than a byte in all.
        total = np.where(interval <= allowed, (cost + cuts.bytes)[:, None] + unevenness, np.inf)
        cost = total.min(axis=0)
        came_from.append(total.argmin(axis=0))
    cut, pieces = len(follows) - 1, np.zeros(cuts.is_before.shape[1], np.int64)
    for earlier in came_from[:0:-1]:
        cut = earlier[cut]
        pieces += ~cuts.is_before[cut]
    return pieces[cuts.segment]


def at_modules(blocks: Blocks, modules: Sequence[str]) -> Ids:
    """Start a piece with the first block of each module."""
    provenance, starts = blocks.run.model.provenance, dict[int, str]()
    for module in modules:
        inside = (
            provenance.inside(module) & blocks.is_placed & blocks.graph.ops & ~blocks.is_measure
        )
        if not inside.any():
            known = provenance.module.filter(blocks.is_placed).unique().to_pylist()
            raise UsageError(
                f"No node of the main graph that computes is in the module {module!r}."
                f"{did_you_mean(module, known) or ' model.nodes lists the modules.'}"
            )
        own = inside & ~_shared_with_earlier(blocks, inside)  # In a loop, that may leave none.
        start = int(blocks.of_node[own].min(initial=blocks.of_node[inside].max()))
        if start in starts or not blocks.computes[:start].any():
            rival = repr(starts[start]) if start in starts else "the model"
            text = "No cut fits before {module!r}: it starts where {rival} does, or shares a"
            text += " variable, a loop or a branch with that."
            raise UsageError(Note("empty_piece", text, module=module, rival=rival))
        starts[start] = module
    return np.searchsorted(sorted(starts), np.arange(blocks.count), "right")


def _shared_with_earlier(blocks: Blocks, module: Mask) -> Mask:
    """Select what the module computes for like ops of earlier modules too, and what leads to it.

    Once duplicates are merged, the mask of all layers may go by the name of the last.
    """
    edges, op = blocks.edges, blocks.graph.op.codes
    uses, is_own = pair_keys(edges.src, op[edges.dst]), module[edges.dst]
    is_earlier = reach(module, edges.dst, edges.src)[edges.dst] & ~is_own
    is_shared = module[edges.src] & is_earlier & np.isin(uses, uses[is_own])
    return reach(blocks.graph.mask(edges.src[is_shared]), edges.dst, edges.src)


def _every_cut(blocks: Blocks, sizes: Floats) -> Candidates | None:
    """List the cuts of every order in which the blocks can run, if there are few."""
    if blocks.count > _MOST_CUTS:
        return None
    edges, block = blocks.edges, blocks.of_node.tolist()
    needs, by_rank = [0] * blocks.count, dict[int, int]()  # Sets of blocks, as bits.
    edges = edges[np.argsort(blocks.rank[edges.dst])]
    columns = (edges.src, blocks.rank[edges.src], blocks.rank[edges.dst])
    for src, earlier, later in zip(*(column.tolist() for column in columns), strict=True):
        bits = by_rank.get(earlier, 0) | (1 << block[src] if block[src] >= 0 else 0)
        by_rank[later] = by_rank.get(later, 0) | bits
    for node in np.flatnonzero(blocks.is_placed).tolist():
        needs[block[node]] = by_rank.get(int(blocks.rank[node]), 0) & ~(1 << block[node])
    found = [0]
    for at, needed in enumerate(needs):
        found += [done | 1 << at for done in found if done & needed == needed]
        if len(found) > _MOST_CUTS:
            return None
    is_before = np.array([_bits(done, blocks.count) for done in found])
    number, maker, _ = blocks.tensors
    is_awaited = np.zeros((len(maker), len(found)), bool)
    np.logical_or.at(is_awaited, number, ~is_before.T[blocks.of_node[blocks.links.dst]])
    crossing = (is_before[:, maker] & is_awaited.T) @ sizes
    return Candidates(np.arange(blocks.count), is_before, crossing)


def _cuts_in_order(blocks: Blocks, sizes: Floats, seconds: Floats) -> Candidates:
    """Take the narrowest place in each of many stretches, which are short in time and in memory."""
    across, places = blocks.across(sizes), np.arange(1, blocks.count)
    if blocks.count > _MOST_CUTS:
        held = np.bincount(blocks.first_user, blocks.held_bytes, blocks.count)
        shares = (each / (each.sum() or 1) for each in (seconds, held, np.ones(blocks.count)))
        stretch = (np.cumsum(sum(shares))[:-1] * _MOST_CUTS / 3).astype(np.int64)
        narrow_first = np.lexsort((across[places], stretch))
        places = places[narrow_first[np.unique(stretch[narrow_first], return_index=True)[1]]]
    segment = places.searchsorted(np.arange(blocks.count), "right")
    is_before = np.tri(len(places) + 2, len(places) + 1, -1, bool)
    return Candidates(segment, is_before, np.r_[0, across[places], 0])


def _memory(blocks: Blocks, cuts: Candidates) -> Floats:
    """By the cuts before and after a piece: what it holds, and its most activations at a time."""
    is_before, count = cuts.is_before, cuts.is_before.shape[1]
    segments = cuts.segment[blocks.of_node].tolist()
    users = [1 << at if own else 0 for at, own in zip(segments, blocks.is_placed, strict=True)]
    for src, dst in blocks.from_repeated():
        users[src] |= users[dst]
    alone, shared = np.zeros(count), dict[int, float]()
    for node in np.flatnonzero(blocks.held_bytes).tolist():
        if users[node].bit_count() > 1:
            shared[users[node]] = shared.get(users[node], 0) + blocks.held_bytes[node]
        else:
            alone[users[node].bit_length() - 1] += blocks.held_bytes[node]

    before = is_before @ alone
    held: Floats = before - before[:, None]
    for bits, size in shared.items():
        uses = is_before[:, _bits(bits, count)].sum(axis=1)
        np.add(held, size, out=held, where=uses > uses[:, None])
    live, peak = np.zeros(count), np.zeros(held.shape)
    np.maximum.at(live, cuts.segment, blocks.live_bytes)
    for segment in np.argsort(live).tolist():
        peak[is_before[:, segment] > is_before[:, segment, None]] = live[segment]
    return held + peak


def _bits(number: int, count: int) -> Mask:
    packed = np.frombuffer(number.to_bytes(count // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").astype(bool)


def _nothing_fits(memory: Floats, limits: Floats) -> Note:
    least = np.r_[0, np.full(len(memory) - 1, np.inf)]
    for _ in limits:
        least = np.maximum(least[:, None], memory).min(axis=0)
    text = "No split fits in {limits}. At best, the largest of {pieces} needs {needed}."
    return Note(
        "nothing_fits",
        f"{text} Give more devices, more memory or smaller sizes.",
        limits=listing([byte_size(int(n)) if n < np.inf else "no limit" for n in limits], most=4),
        pieces=counted(len(limits), "piece"),
        needed=byte_size(int(least[-1])),
    )


def _too_few_places(blocks: Blocks, count: int) -> Note:
    text = (
        "The model makes at most {most}, not {count:,}. No cut goes through a body or a loop, or "
        "between state and its users. The preset inference inlines functions and frees of state "
        "what it can."
    )
    return Note(
        "too_few_places", text, most=counted(int(blocks.computes.sum()), "piece"), count=count
    )
