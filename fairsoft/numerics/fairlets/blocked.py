"""Fairlets for large tables: solve small blocks exactly, then regroup them and solve again.

Blocks after the first pass are made of whole fairlets. So each is feasible, and no pass can
raise the cost.
"""

import logging
import math
from collections.abc import Iterator

import numpy as np

from fairsoft.numerics.blocks import Bools, Floats, Ints, map_chunks
from fairsoft.numerics.fairlets.distance import distance_matrix
from fairsoft.numerics.fairlets.exact import exact_edges, solve_stars
from fairsoft.numerics.mixture import Mixture

log = logging.getLogger(__name__)

# For the same time, more passes over blocks this small beat fewer passes over larger ones.
MOST_BLOCK_FAIRLETS, LEAST_BLOCK_FAIRLETS = 32, 4
# A record's time goes as the fairlets' size times the square of their number. This bounds it.
BLOCK_EFFORT = 8_192
BLOCKS_PER_TASK = 16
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
    hubs = np.empty(len(points), dtype=np.int64)
    # Cut where the metric is about Euclidean. The jitter shares equal points out evenly.
    stretch = np.linalg.cholesky(np.tensordot(metric.weights, metric.precisions, 1))
    places = np.hstack([points[:, : metric.n_numbers] @ stretch, points[:, metric.n_numbers :]])
    places += rng.random(places.shape, dtype=np.float32) * 1e-6

    def solve(blocks: list[Ints]) -> None:
        def solve_some(some: slice) -> None:
            for block in blocks[some]:
                local = solve_stars(
                    points[block], side[block], size, metric, distance_matrix, exact_edges
                )
                hubs[block] = block[local]

        map_chunks(solve_some, len(blocks), BLOCKS_PER_TASK)

    solve(list(_feasible_blocks(places, np.flatnonzero(side), np.flatnonzero(~side), size, width)))
    for done in range(passes):
        if len(points) >= PROGRESS_RECORDS:
            log.info("Improving fairlets: pass %d of %d", done + 1, passes)
        solve(_regrouped_blocks(places, numbered(hubs), width, rng))
    return hubs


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


def _regrouped_blocks(
    places: Floats, fairlets: Ints, width: int, rng: np.random.Generator
) -> list[Ints]:
    """Blocks of fairlets that are near each other, each taken to be at a random one of its records.

    A stretched fairlet then meets the neighbours of either end, which its centre never would.
    """
    sizes = np.bincount(fairlets)
    by_fairlet = fairlets.argsort(kind="stable")
    anchors = places[by_fairlet[sizes.cumsum() - 1 - rng.integers(sizes)]]
    block_of_fairlet = np.empty(len(sizes), dtype=np.int32)
    for number, neighbours in enumerate(
        _neighbourhoods(anchors, np.arange(len(sizes)), width, rng)
    ):
        block_of_fairlet[neighbours] = number
    blocks = block_of_fairlet[fairlets]
    return np.split(blocks.argsort(kind="stable"), np.bincount(blocks).cumsum()[:-1])


def _neighbourhoods(
    anchors: Floats, names: Ints, width: int, rng: np.random.Generator
) -> Iterator[Ints]:
    """Halve along random directions, down to blocks of nearly `width` fairlets."""
    n_blocks = -(-len(names) // width)
    if n_blocks == 1:
        yield names
        return
    cut = len(names) * (n_blocks // 2) // n_blocks
    order = (anchors @ rng.normal(size=anchors.shape[1])).argpartition(cut)
    for half in order[:cut], order[cut:]:
        yield from _neighbourhoods(anchors.take(half, axis=0), names[half], width, rng)
