"""Which records are paired with which, and how many at most."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairsoft.errors import InputError
from fairsoft.limits import MAX_FAIRLET_SIZE, MAX_SOLVER_RECORDS
from fairsoft.numerics.arrays import Bools, Ints
from fairsoft.numerics.groups import Attribute
from fairsoft.numerics.settings import Settings


@dataclass(frozen=True)
class Sides:
    """An attribute's largest group against the rest. Other records are fairlets of their own."""

    paired: Bools  # (records,) of a known and judged group
    in_largest: Bools  # (paired records,)
    size: int  # t
    balance: float  # Appendix A's bound on the attribute's soft balance

    @classmethod
    def of(
        cls, attribute: Attribute, judged: Bools, order: Ints, settings: Settings
    ) -> Self | None:
        """The sides of the records as `order` sorts them. None with fewer than two groups."""
        if settings.fairlets == "none" or judged.sum() < 2:
            return None
        codes, largest = attribute.codes[order], attribute.counts.argmax()
        paired = np.append(judged, False)[codes]  # UNKNOWN is -1, the appended entry
        in_largest = codes[paired] == largest
        fewer, more = sorted([int(in_largest.sum()), int((~in_largest).sum())])
        size = _size(fewer, more, settings.fairlet_size)
        _check_solvable(fewer, more, settings)
        # Each side's share of any cluster lies between 1 / (1 + t) and t / (1 + t).
        least, shares = 1 / (1 + size), np.array([fewer, more]) / (fewer + more)
        bound = min(least / shares[1], shares[0] / (1 - least)) if len(judged) == 2 else 0.0
        return cls(paired, in_largest, size, float(bound))


def _size(fewer: int, more: int, wanted: int | None) -> int:
    smallest = -(-more // fewer)
    if smallest > MAX_FAIRLET_SIZE:
        raise InputError(
            f"Pairing {fewer:,} records with {more:,} takes fairlets of size {smallest:,}; the "
            f'limit is {MAX_FAIRLET_SIZE:,}. Use fairlets="none", or list a more even attribute '
            "first."
        )
    if wanted is not None and wanted < smallest:
        raise InputError(
            f"fairlet_size={wanted} cannot pair {fewer:,} records with {more:,}. The smallest "
            f"that works is {smallest}; leave fairlet_size unset to have it chosen."
        )
    return wanted or smallest


def _check_solvable(fewer: int, more: int, settings: Settings) -> None:
    limit = MAX_SOLVER_RECORDS.get(settings.solver)
    if limit and settings.fairlets != "tree" and fewer + more > limit:
        raise InputError(
            f'solver="{settings.solver}" takes at most {limit:,} records, and there are '
            f'{fewer + more:,}. Use solver="auto" or "blocked".'
        )
    if fewer < settings.n_clusters and settings.refit:
        raise InputError(
            f"The smaller side of the first attribute has {fewer:,} records, which is too few "
            f'fairlets for {settings.n_clusters} clusters. Use fairlets="none" or fewer clusters.'
        )
