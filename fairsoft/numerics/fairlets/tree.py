"""The near-linear decomposition of Backurs et al. (2019), on a randomly shifted quadtree.

Each node holds back the fewest records that leave every child, and the held-back records
themselves, with a feasible ratio. Those form fairlets at that node, with no regard to distance.
"""

import numpy as np

from fairsoft.numerics.arrays import Bools, Floats, Ints

# By then a box is narrower than the spacing of doubles.
MAX_DEPTH = 52


def tree_hubs(points: Floats, major: Bools, size: int, rng: np.random.Generator) -> Ints:
    """For each record, the record at the middle of its fairlet."""
    width = float(np.ptp(points, axis=0).max()) or 1.0
    shifted = (points - points.min(axis=0)) / width + rng.random(points.shape[1])
    grid = (shifted * 2.0 ** (MAX_DEPTH - 1)).astype(np.int64)
    hubs = np.empty(len(points), dtype=np.int64)
    nodes = [np.arange(len(points))]
    while nodes:
        records = nodes.pop()
        children = _children(grid, records) if len(records) > 3 else []
        sides = [(child[~major[child]], child[major[child]]) for child in children]
        staying = _staying(np.array([[len(side) for side in pair] for pair in sides]), size)
        below = [
            np.concatenate([first[:a], second[:b]])
            for (first, second), (a, b) in zip(sides, staying, strict=True)
            if a
        ]
        held = (
            np.setdiff1d(records, np.concatenate(below), assume_unique=True) if below else records
        )
        fewer, more = sorted((held[major[held]], held[~major[held]]), key=len)
        if len(fewer):
            hubs[fewer], hubs[more] = fewer, fewer[np.arange(len(more)) * len(fewer) // len(more)]
        nodes += below
    return hubs


def _children(grid: Ints, records: Ints) -> list[Ints]:
    """Split at the first level of the tree that parts these records. None if they are equal."""
    corners = grid[records]
    level = int((corners ^ corners[0]).max()).bit_length()
    if not level:
        return []
    halves = (corners >> (level - 1)) & 1
    order = np.lexsort(halves.T)
    return np.split(records[order], np.flatnonzero(np.diff(halves[order], axis=0).any(axis=1)) + 1)


def _staying(counts: Ints, size: int) -> Ints:
    """How many records of each side stay in each child, (children, 2)."""
    if not len(counts):
        return counts
    staying = np.minimum(counts, size * counts[:, ::-1])
    plenty = int((counts - staying).sum(axis=0).argmax())
    scarce = 1 - plenty

    def missing() -> int:
        held = (counts - staying).sum(axis=0)
        return int(-(-held[plenty] // size) - held[scarce])

    # First hold back scarce records that a child can spare, then fairlets that are not full.
    for child in staying:
        if (wanted := missing()) <= 0:
            break
        child[scarce] -= min(wanted, child[scarce] + child[plenty] // -size)
    for child in staying:
        if missing() <= 0:
            break
        if child[plenty] % size:
            child[scarce] -= 1
            child[plenty] -= child[plenty] % size
    return staying
