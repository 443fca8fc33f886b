"""How far fits from different seeds agree, once their clusters are matched."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fairsoft.numerics.alignment import best_order
from fairsoft.numerics.blocks import Floats

# On this many records, the standard error of an agreement is under 0.004.
STABILITY_RECORDS = 20_000


def spaced_rows(n_records: int) -> slice:
    return slice(0, n_records, -(-n_records // STABILITY_RECORDS))


def stabilities(tables: Sequence[Floats]) -> Floats:
    """Each table's mean agreement with the others. Two or more tables, (clusters, records).

    Agreement is the probability that two tables give a record in common: 1 less their total
    variation distance, as a mean over records.
    """
    totals = np.zeros(len(tables))
    for a, b in combinations(range(len(tables)), 2):
        matched = tables[b][best_order(tables[a] @ tables[b].T)]
        totals[[a, b]] += np.minimum(tables[a], matched).sum(axis=0).mean()
    return totals / (len(tables) - 1)
