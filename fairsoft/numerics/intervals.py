"""Confidence bounds for balance and impact ratio.

Both are functions of ratios of rates, a rate being a group's mean responsibility in a cluster.
Each rate gets exact binomial bounds (Clopper and Pearson), which hold for small and zero counts,
and two rates' bounds give their ratio's by the method of variance estimates recovery (MOVER).
Every bound is one-sided, and wrong with a probability of about `risk` at most.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import betainccinv, betaincinv

from fairsoft.numerics.blocks import Bools, Floats

# Equal probabilities for everyone have no variance, but the bounds need a finite count.
LEAST_DISPERSION = 1e-3


@dataclass(frozen=True)
class Sums:
    """Over each group's records, each (groups, clusters). For labels, `squares` is `mass`."""

    mass: Floats
    squares: Floats  # of the responsibilities

    @property
    def sizes(self) -> Floats:
        return np.asarray(self.mass.sum(axis=1, keepdims=True))

    def of(self, groups: Bools) -> Self:
        return type(self)(self.mass[groups], self.squares[groups])

    def total(self) -> Self:
        return type(self)(self.mass.sum(axis=0)[None], self.squares.sum(axis=0)[None])

    def rest(self) -> Self:
        """For each group, all the others together."""
        others = 1 - np.eye(len(self.mass))
        return type(self)(others @ self.mass, others @ self.squares)

    def dispersion(self) -> Floats:
        """The responsibilities' variance over that of labels with the same mean: 1 at most."""
        with np.errstate(divide="ignore", invalid="ignore"):
            rate = self.mass / self.sizes
            ratio = (self.squares / self.sizes - rate**2) / (rate * (1 - rate))
        return np.asarray(ratio.clip(LEAST_DISPERSION, 1))


@dataclass(frozen=True)
class Bounds:
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Rates(Bounds):
    estimate: Floats

    @classmethod
    def of(cls, rate: Floats, size: Floats, risk: Floats | float) -> Self:
        """`size` is the effective one: the records whose labels would give as sure a rate."""
        inside, outside = rate * size, (1 - rate) * size
        low = np.where(inside > 0, betaincinv(inside, outside + 1, risk), 0)
        high = np.where(outside > 0, betainccinv(inside + 1, outside, risk), 1)
        return cls(np.fmin(low, rate), np.fmax(high, rate), rate)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.low[index], self.high[index], self.estimate[index])


def balance_bounds(sums: Sums, risk: float) -> Bounds:
    """Needs two groups. Share over population share rises with the rate relative to the rest's."""
    own, rest = _rates(sums, sums, risk), _rates(sums.rest(), sums, risk)
    population = sums.sizes / sums.sizes.sum()
    with np.errstate(divide="ignore", over="ignore"):
        least = 1 / (population + (1 - population) / _least_ratio(own, rest))
        most = 1 / (population + (1 - population) * _least_ratio(rest, own))
        return Bounds(np.minimum(least, 1 / most), np.minimum(1, np.minimum(most, 1 / least)))


def impact_bounds(sums: Sums, risk: float) -> Bounds:
    """Needs two groups. The impact ratio is the least of a rate's ratios to each group's rate.

    Which rate is highest is not known. So the lower bound must hold against every group, and the
    upper bound may choose any of them, at the price of sharing the risk among them. The highest
    rate is also no less than that of the rest together, which is often the sharper comparison.
    """
    n_groups = len(sums.mass)
    is_itself = np.eye(n_groups, dtype=bool)[:, :, None]
    own, rest = _rates(sums, sums, risk), _rates(sums.rest(), sums, risk)
    wary = _rates(sums, sums, risk / (n_groups - 1))
    low = np.where(is_itself, 1, _least_ratio(own[:, None], own[None])).min(axis=1)
    lead = np.where(is_itself, 1, _least_ratio(wary[None], wary[:, None])).max(axis=1)
    return Bounds(low, 1 / np.maximum(lead, _least_ratio(rest, own)))


def ratio_has_fallen(before: tuple[Rates, Rates], after: tuple[Rates, Rates]) -> Bools:
    """Whether the ratio of two rates is surely lower than it was, by Newcombe's method.

    It compares top / (top + bottom), which rises with the ratio and stays finite.
    """
    with np.errstate(invalid="ignore"):
        was, now = (a.estimate / (a.estimate + b.estimate) for a, b in (before, after))
    was_low = 1 - 1 / (1 + _least_ratio(*before))
    now_high = 1 / (1 + _least_ratio(*reversed(after)))
    return np.asarray(was - now > np.hypot(was - was_low, now_high - now))


def effective_sizes(sums: Sums, population: Sums) -> Floats:
    """Probabilities vary less than labels do, so they count as that many more records.

    A group that happens to lack a cluster's few likely members varies too little by itself.
    It is given the population's dispersion where that is higher.
    """
    dispersion = np.fmax(sums.dispersion(), population.total().dispersion())
    return np.asarray(sums.sizes / np.nan_to_num(dispersion, nan=1))


def _rates(sums: Sums, population: Sums, risk: float) -> Rates:
    return Rates.of(sums.mass / sums.sizes, effective_sizes(sums, population), risk)


def _least_ratio(top: Rates, bottom: Rates) -> Floats:
    """The lower bound of top / bottom: the r at which that of top - r * bottom is 0."""
    a = top.low * (2 * top.estimate - top.low)
    b = bottom.high * (2 * bottom.estimate - bottom.high)
    product = top.estimate * bottom.estimate
    # This form of the quadratic's root is finite when `bottom` is 0.
    root = product + np.sqrt(np.maximum(product**2 - a * b, 0))
    return np.asarray(np.divide(a, root, out=np.zeros_like(root), where=root > 0))
