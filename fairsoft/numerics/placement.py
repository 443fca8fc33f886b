"""A rule that gives any record of a batch its responsibilities, on demand.

Members keep rules rather than tables, so an ensemble's memory does not grow with its size.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairsoft.numerics.arrays import Floats, Ints
from fairsoft.numerics.constraints import Promise
from fairsoft.numerics.mixture import Mixture
from fairsoft.numerics.projection import Search, project
from fairsoft.numerics.settings import Covariance
from fairsoft.numerics.tilt import Tilt, softmax, tiltable_log_odds
from fairsoft.numerics.units import Units


@dataclass(frozen=True)
class Fairlets:
    centres: Units
    ids: Ints  # (records,) positions in `centres`


@dataclass(frozen=True)
class Placement:
    mixture: Mixture
    covariance: Covariance
    tilt: Tilt | None = None
    fairlets: Fairlets | None = None  # their records are placed where their centres are

    @classmethod
    def promised(
        cls,
        mixture: Mixture,
        covariance: Covariance,
        records: Units,
        promise: Promise,
        fairlets: Fairlets | None = None,
        start: Search | None = None,
    ) -> Self:
        """The placement nearest to the mixture's own that keeps the promise on all records."""
        if not promise.binds:
            return cls(mixture, covariance, None, fairlets)
        units = fairlets.centres if fairlets else records

        def log_odds(rows: slice) -> Floats:
            return tiltable_log_odds(mixture.log_joint(units.points[rows]), covariance)

        tilt = project(log_odds, units, promise, len(mixture.weights), start)
        return cls(mixture, covariance, tilt, fairlets)

    def table(self, records: Units, rows: slice) -> Floats:
        """Responsibilities, (clusters, rows)."""
        return self.place(records, rows)[0]

    def place(self, records: Units, rows: slice) -> tuple[Floats, Floats]:
        """Responsibilities, and the mixture's `log_joint` at the points that decided them."""
        units, chosen = (
            (self.fairlets.centres, self.fairlets.ids[rows]) if self.fairlets else (records, rows)
        )
        log_joint = self.mixture.log_joint(units.points[chosen])
        if self.tilt is None:
            return softmax(log_joint)[0], log_joint
        cells = np.ascontiguousarray(units.cells[chosen])
        return self.tilt.apply(tiltable_log_odds(log_joint, self.covariance), cells), log_joint
