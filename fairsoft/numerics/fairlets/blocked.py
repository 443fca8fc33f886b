"""Fairlets for large tables: solve small blocks exactly, then regroup them and solve again.

Blocks after the first pass are made of whole fairlets. So each is feasible, and no pass can
raise the cost.
"""

import logging
from collections.abc import Iterator

import numpy as np

from fairsoft.numerics.arrays import Bools, Floats, Ints
from fairsoft.numerics.chunks import map_chunks
from fairsoft.numerics.distance import distance_matrix
from fairsoft.numerics.fairlets.centres import fairlet_means, numbered
from fairsoft.numerics.fairlets.exact import exact_edges
from fairsoft.numerics.fairlets.stars import solve_stars
from fairsoft.numerics.mixture import Mixture

log = logging.getLogger(__name__)

# A pass measures each record against about this many of the other side.
BLOCK_FAIRLETS = 64
# Small tables can afford many passes; large ones get this much work, but at least a few passes.
RECORD_PASSES = 2_000_000
LEAST_PASSES, MOST_PASSES = 8, 24
BLOCKS_PER_TASK = 8
PROGRESS_RECORDS = 200_000


def blocked_hubs(
    points: Floats,
    major: Bools,
    size: int,
    metric: Mixture,
    rng: np.random.Generator,
    passes: int | None = None,
) -> Ints:
    """For each record, the record at the middle of its fairlet. `major` marks the larger side."""
    if passes is None:
        passes = int(np.clip(RECORD_PASSES // len(points), LEAST_PASSES, MOST_PASSES))
    hubs = np.empty(len(points), dtype=np.int64)
    # Blocks should be small in the metric, so cut them where it is about Euclidean.
    places = points @ np.linalg.cholesky(np.tensordot(metric.weights, metric.precisions, 1))

    def solve(blocks: list[Ints]) -> None:
        def solve_some(some: slice) -> None:
            for block in blocks[some]:
                local = solve_stars(
                    points[block], major[block], size, metric, distance_matrix, exact_edges
                )
                hubs[block] = block[local]

        map_chunks(solve_some, len(blocks), BLOCKS_PER_TASK)

    solve(list(_proportional_blocks(places, np.flatnonzero(~major), np.flatnonzero(major))))
    for done in range(passes):
        if len(points) >= PROGRESS_RECORDS:
            log.info("Improving fairlets: pass %d of %d", done + 1, passes)
        solve(_regrouped_blocks(places, numbered(hubs), rng, done))
    return hubs


def _proportional_blocks(places: Floats, minor: Ints, major: Ints) -> Iterator[Ints]:
    """Cut each side at its own median, so that every block keeps the table's ratio."""
    if len(minor) <= BLOCK_FAIRLETS:
        yield np.concatenate([minor, major])
        return
    axis = places[minor[:: 1 + len(minor) // 256]].var(axis=0).argmax()
    minor_cut = len(minor) // 2
    major_cut = len(major) * minor_cut // len(minor)
    minor = minor[places[minor, axis].argpartition(minor_cut)]
    major = major[places[major, axis].argpartition(major_cut)]
    yield from _proportional_blocks(places, minor[:minor_cut], major[:major_cut])
    yield from _proportional_blocks(places, minor[minor_cut:], major[major_cut:])


def _regrouped_blocks(places: Floats, fairlets: Ints, rng: np.random.Generator, done) -> list[Ints]:
    centres = POSITION(places, fairlets, rng, done)
    block_of_fairlet = np.empty(len(centres), dtype=np.int32)
    for number, neighbours in enumerate(_neighbourhoods(centres, np.arange(len(centres)), rng)):
        block_of_fairlet[neighbours] = number
    blocks = block_of_fairlet[fairlets]
    return np.split(blocks.argsort(), np.bincount(blocks).cumsum()[:-1])


def POSITION(places, fairlets, rng, done):
    return fairlet_means(places, fairlets)


def _neighbourhoods(centres: Floats, names: Ints, rng: np.random.Generator) -> Iterator[Ints]:
    """Halve along random directions, down to blocks of nearly `BLOCK_FAIRLETS`."""
    n_blocks = -(-len(names) // BLOCK_FAIRLETS)
    if n_blocks == 1:
        yield names
        return
    cut = len(names) * (n_blocks // 2) // n_blocks
    order = (centres @ DIRECTION(centres, rng)).argpartition(cut)
    for half in order[:cut], order[cut:]:
        yield from _neighbourhoods(centres.take(half, axis=0), names[half], rng)


def DIRECTION(centres, rng):
    return rng.normal(size=centres.shape[1])
