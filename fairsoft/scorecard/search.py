"""From one step of descent to points that will hold on records that they were not fitted to.

Points fit the chance in their own records, so their ratios there are too good. Four more
scorecards are therefore fitted alongside, each without a quarter of the records. What they lose on
that quarter is added to the aim, and so is a margin for chance.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairsoft.numerics.blocks import Floats
from fairsoft.scorecard.bounds import Bounds
from fairsoft.scorecard.descent import Descent, Goal, Sample

FOLDS = 4
# Margins take at most this much of the room between a floor and 1: that for chance, then both.
MOST_FOR_CHANCE, MOST_IN_ALL = 0.5, 0.85
# A ratio this near its aim has met it. Whole records cannot hit one exactly.
NEAR = 0.005
# The steps in which points take shape, then in which they settle, then for each looser aim.
SHAPING, SETTLING, LOOSENING = 4, 5, 3
# Where the trade-off is sampled, as parts of the way from the starting ratios to the thresholds.
LOOSER = (0.75, 0.5, 0.25)


@dataclass(frozen=True)
class Candidate:
    points: Floats  # (origins, bands, segments)
    ratios: Floats  # (bounds,) to be expected on new records
    loss: float
    shortfall: float  # of those ratios from the aim, summed
    fits_sizes: bool = True


@dataclass(frozen=True)
class Margins:
    bounds: Bounds
    squares: Floats  # (cells,) for `Bounds.errors`: of the fit's records and a test's together
    width: float  # in standard errors

    def aim(self, floor: Floats, mass: Floats) -> Floats:
        """What the ratios should be on average, for a test to find them at `floor` or above."""
        wary = floor * np.exp((self.width * self.bounds.errors(mass, self.squares)).clip(0, 9))
        return np.asarray(np.minimum(wary, floor + MOST_FOR_CHANCE * (1 - floor)))


@dataclass
class Search:
    """The scorecard and its four companions, which take every step together."""

    whole: Descent
    folds: list[Descent]
    margins: Margins
    optimism: Floats  # (bounds,) the logarithm of a ratio on own records over that on others
    sizes: tuple[Floats, Floats]  # the least and the most that a candidate's may be

    @classmethod
    def start(cls, descent: Descent, margins: Margins, sizes: tuple[Floats, Floats]) -> Self:
        rows = np.arange(len(descent.rows))
        folds = [descent.on(rows[rows % FOLDS != fold]) for fold in range(FOLDS)]
        return cls(descent, folds, margins, np.zeros(len(margins.bounds.floor)), sizes)

    @property
    def sample(self) -> Sample:
        return self.whole.sample

    def settle(self, goal: Goal, sharp: float) -> None:
        """Let the points take shape at the goal's temperature, then cool them to `sharp`."""
        for _ in range(SHAPING):
            self.step(goal)
        self.whole, *self.folds = (each.settled() for each in (self.whole, *self.folds))
        for temperature in np.geomspace(goal.temperature, sharp, 3)[1:]:
            self.step(replace(goal, temperature=temperature))

    def candidates(self, goal: Goal, start: Floats) -> Iterator[Candidate]:
        """The best for the goal, then for looser ones on the way back to the `start` ratios."""
        goal = replace(goal, is_sharp=True)
        yield best(self.step(goal) for _ in range(SETTLING))
        reach = (start / goal.floor.clip(1e-9))[goal.floor > 0].min(initial=1)
        for part in LOOSER if reach < 1 else ():
            looser = replace(goal, floor=goal.floor * (reach + part * (1 - reach)))
            yield best(self.step(looser) for _ in range(LOOSENING))

    def step(self, goal: Goal) -> Candidate:
        sample, bounds = self.sample, self.sample.bounds
        aim = self.margins.aim(goal.floor, sample.mass(self.whole.points))
        most = goal.floor + MOST_IN_ALL * (1 - goal.floor)
        tighter = replace(goal, floor=np.minimum(aim * np.exp(self.optimism), most))
        self.whole, *self.folds = (each.step(tighter) for each in (self.whole, *self.folds))
        self.optimism = (self.optimism + self._measure_optimism()) / 2

        labels, mass = sample.labels(self.whole.points), sample.mass(self.whole.points)
        ratios, sizes = bounds.ratios(mass) / np.exp(self.optimism), mass.sum(axis=0)
        return Candidate(
            points=self.whole.points,
            ratios=ratios,
            loss=float(goal.loss[np.arange(len(labels)), labels] @ sample.shares),
            shortfall=float((aim - NEAR - ratios).clip(0).sum()),
            fits_sizes=bool(((self.sizes[0] <= sizes) & (sizes <= self.sizes[1])).all()),
        )

    def _measure_optimism(self) -> Floats:
        sample, bounds = self.sample, self.sample.bounds
        own = np.mean([fold.sample.mass(fold.points) for fold in self.folds], axis=0)
        left_out = np.arange(len(sample.weights)) % FOLDS
        labels = np.choose(left_out, [sample.labels(fold.points) for fold in self.folds])
        others = bounds.mass(labels, sample.weights, own.shape[1])
        inside, outside = (np.log(bounds.ratios(mass).clip(0.01, 100)) for mass in (own, others))
        return np.asarray((inside - outside).clip(0))


def best(candidates: Iterable[Candidate]) -> Candidate:
    return min(candidates, key=lambda each: (not each.fits_sizes, each.shortfall, each.loss))
