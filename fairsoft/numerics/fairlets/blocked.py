"""Fairlets for large tables: solve small blocks exactly, then regroup them and solve again.

Blocks after the first pass are made of whole fairlets. So each is feasible, and no pass can
raise the cost.
"""

import logging
import math
from collections.abc import Iterator

import numpy as np

from fairsoft.numerics.blocks import Bools, Floats, Ints, map_chunks
from fairsoft.numerics.fairlets.exact import exact_edges, star_hubs
from fairsoft.numerics.fairlets.rough import RoughMetric, rough_distances
from fairsoft.numerics.kernels import inlined, kernel, rough_kernel
from fairsoft.numerics.mixture import Mixture

log = logging.getLogger(__name__)

# For the same time, more passes over blocks this small beat fewer passes over larger ones.
MOST_BLOCK_FAIRLETS, LEAST_BLOCK_FAIRLETS = 32, 4
# A record's time goes as the fairlets' size times the square of their number. This bounds it.
BLOCK_EFFORT = 8_192
BLOCKS_PER_TASK = 128
PROGRESS_RECORDS = 200_000


def blocked_hubs(
    points: Floats,
    side: Bools,
    size: int,
    metric: Mixture,
    rng: np.random.Generator,
    passes: int | None = None,
) -> Ints:
    """For each record, the record at the middle of its fairlet."""
    if passes is None:
        passes = default_passes(len(points))
    ratio = max(side.sum(), (~side).sum()) / min(side.sum(), (~side).sum())
    width = int(np.clip((BLOCK_EFFORT / ratio) ** 0.5, LEAST_BLOCK_FAIRLETS, MOST_BLOCK_FAIRLETS))
    # Work where the metric is about Euclidean. That also brings any unit into single precision.
    precision = np.tensordot(metric.weights, metric.precisions, 1)
    stretch = np.linalg.cholesky(precision)
    places = np.hstack([points[:, : metric.n_numbers] @ stretch, points[:, metric.n_numbers :]])
    rough, places = RoughMetric.of(metric, stretch), places.astype(np.float32)
    # The jitter shares equal points out evenly.
    jitter = rng.random(places.shape, dtype=np.float32) - 0.5
    places += 1e-6 * jitter * (1 + np.abs(places))
    first = list(_feasible_blocks(places, np.flatnonzero(side), np.flatnonzero(~side), size, width))

    # In this order, records that meet in a block are mostly near in memory too.
    order = np.concatenate(first)
    places, side, hubs = places[order], side[order], np.empty(len(points), dtype=np.int32)

    def solve(records: Ints, starts: Ints) -> None:
        def solve_some(some: slice) -> None:
            _solve(rough, places, side, size, records, starts[some.start : some.stop + 1], hubs)

        map_chunks(solve_some, len(starts) - 1, BLOCKS_PER_TASK)

    solve(np.arange(len(points), dtype=np.int32), np.cumsum([0, *map(len, first)]))
    for done in range(passes):
        if len(points) >= PROGRESS_RECORDS:
            log.info("Improving fairlets: pass %d of %d", done + 1, passes)
        solve(*_regrouped(places, hubs, width, rng.random(2 * len(points), dtype=np.float32)))
    result = np.empty(len(points), dtype=np.int64)
    result[order] = order[hubs]
    return result


@kernel
def _solve(
    metric: RoughMetric,
    points: Floats,
    side: Bools,
    size: int,
    records: Ints,
    starts: Ints,
    hubs: Ints,
) -> None:
    """Fill in `hubs` for the blocks of `records` that begin at `starts`."""
    for block in range(len(starts) - 1):
        own = records[starts[block] : starts[block + 1]]
        fewer, more = np.flatnonzero(side[own]), np.flatnonzero(~side[own])
        if len(fewer) > len(more):
            fewer, more = more, fewer
        costs = rough_distances(metric, points, own[more], own[fewer])
        _steepen(costs.ravel())
        edges = exact_edges(costs, min(size, len(more)))
        for record, hub in enumerate(star_hubs(more[edges[:, 0]], fewer[edges[:, 1]], len(own))):
            hubs[own[record]] = own[hub]


@rough_kernel
def _steepen(distances: Floats) -> None:
    """To the power 9/8. Where one side lies off the other, many sets of edges are about as long.

    Of those, this prefers edges of even length, whose records lie nearest to their centres.
    """
    for pair in range(len(distances)):
        distances[pair] *= math.sqrt(math.sqrt(math.sqrt(distances[pair] + np.float32(1e-30))))


def numbered(hubs: Ints) -> Ints:
    """Each record's fairlet, counted from 0, given the record at the middle of it."""
    return (np.cumsum(hubs == np.arange(len(hubs)), dtype=np.int32) - 1)[hubs]


def default_passes(n_records: int) -> int:
    """At least 8. Small tables can afford more, and large ones need two more for each doubling."""
    affordable = min(400_000 // n_records, 24)
    needed = 8 + int(2 * math.log2(max(n_records / 100_000, 1)))
    return max(affordable, needed)


def _feasible_blocks(
    places: Floats, first: Ints, second: Ints, size: int, width: int
) -> Iterator[Ints]:
    """Halve the smaller side, and cut the larger as near that place as the ratio allows."""
    fewer, more = sorted((first, second), key=len)
    if len(fewer) <= width:
        yield np.concatenate([fewer, more])
        return
    axis = places[fewer[:: 1 + len(fewer) // 256]].var(axis=0).argmax()
    left, right = len(fewer) // 2, len(fewer) - len(fewer) // 2
    fewer, values = fewer[places[fewer, axis].argpartition(left)], places[more, axis]
    least = max(-(-left // size), len(more) - size * right)
    most = min(size * left, len(more) + right // -size)
    cut = min(max(int((values < places[fewer[left], axis]).sum()), least), most)
    more = more[values.argpartition(cut)]
    yield from _feasible_blocks(places, fewer[:left], more[:cut], size, width)
    yield from _feasible_blocks(places, fewer[left:], more[cut:], size, width)


@kernel
def _regrouped(places: Floats, hubs: Ints, width: int, draws: Floats) -> tuple[Ints, Ints]:
    """Blocks of fairlets that are near each other, each taken to be at a random one of its records.

    A stretched fairlet then meets the neighbours of either end, which its centre never would.
    Gives the records block by block, and where each block starts. `draws` are uniform.
    """
    n_records = len(hubs)
    anchors, sizes = np.empty(n_records, np.int32), np.zeros(n_records, np.int32)
    for record in range(n_records):
        sizes[hubs[record]] += 1
        if draws[record] * sizes[hubs[record]] < 1:
            anchors[hubs[record]] = record
    anchors = anchors[sizes > 0]
    ends = _neighbourhoods(places, anchors, width, draws[n_records:])

    slots, starts = np.empty(n_records, np.int32), np.zeros(len(ends) + 1, np.int64)
    filled = block = 0
    for position, anchor in enumerate(anchors):
        slots[hubs[anchor]] = filled
        filled += sizes[hubs[anchor]]
        if position + 1 == ends[block]:
            block += 1
            starts[block] = filled
    records = np.empty(n_records, np.int32)
    for record in range(n_records):
        records[slots[hubs[record]]] = record
        slots[hubs[record]] += 1
    return records, starts


@kernel
def _neighbourhoods(places: Floats, anchors: Ints, width: int, draws: Floats) -> list[int]:
    """Sort `anchors` into blocks of nearly `width`, and give where each block ends.

    Each halving is across the line between two of the anchors, so it follows the data's shape.
    """
    keys, direction = np.empty(len(anchors), np.float32), np.empty(places.shape[1], np.float32)
    pending, ends, drawn = [(0, len(anchors))], [0] * 0, 0
    while pending:
        start, stop = pending.pop()
        n_blocks = -(-(stop - start) // width)
        if n_blocks == 1:
            ends.append(stop)
            continue
        own = anchors[start:stop]
        first, second = (draws[drawn : drawn + 2].astype(np.float64) * len(own)).astype(np.int64)
        drawn += 2
        for f in range(len(direction)):
            direction[f] = places[own[first], f] - places[own[second], f]
        for position in range(len(own)):
            key = np.float32(0)
            for f in range(len(direction)):
                key += direction[f] * places[own[position], f]
            keys[position] = key
        cut = len(own) * (n_blocks // 2) // n_blocks
        _select(keys, own, cut)
        pending += [(start + cut, stop), (start, start + cut)]
    return ends


@kernel
def _select(keys: Floats, names: Ints, cut: int) -> None:
    """Put the names of the `cut` least keys first. Quickselect, with no branch to mispredict."""
    low, high = 0, len(names)
    while low < cut < high:
        a, b, c = keys[low], keys[(low + high) // 2], keys[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        below = _move_first(keys, names, low, high, pivot)
        if below == low:  # The pivot is the least, so part its equals from the rest.
            below = _move_first(keys, names, low, high, np.nextafter(pivot, np.float32(np.inf)))
            if below >= cut or below == low:
                return
        low, high = (below, high) if below <= cut else (low, below)


@inlined
def _move_first(keys: Floats, names: Ints, low: int, high: int, limit: float) -> int:
    below = low
    for position in range(low, high):
        key, name = keys[position], names[position]
        keys[position], names[position] = keys[below], names[below]
        keys[below], names[below] = key, name
        below += key < limit
    return below
