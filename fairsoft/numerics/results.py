"""What a fit gives: a blind and a fair model, each an ensemble of members."""

from dataclasses import dataclass, replace
from typing import Self

from fairsoft.numerics.blocks import Floats, Ints
from fairsoft.numerics.encoding import Scaling
from fairsoft.numerics.mixture import Mixture


@dataclass(frozen=True)
class Scores:
    """How well one member fits the records, on the scaled features."""

    mixture_cost: float  # Eq. 20, summed over records, or over their fairlets' centres
    fairlet_cost: float  # Eq. 19, summed over records; 0 without fairlets
    log_likelihood: float  # of the mixture alone, mean over records
    objective: float  # what EM raises: the likelihood less the divergence from its posterior
    squared_distance: float  # mean over records, to the responsibility-weighted cluster means

    @property
    def cost(self) -> float:
        """Eq. 21."""
        return self.mixture_cost + self.fairlet_cost


@dataclass(frozen=True)
class MemberResult:
    """One member of a model, with its clusters in the model's order."""

    mixture: Mixture  # on the scaled features
    masses: dict[str, Floats]  # for each attribute's name, (groups, clusters)
    scores: Scores
    agreement: float  # 1 less the mean total variation between its rows and the ensemble's
    n_iter: int
    converged: bool

    def reordered(self, order: Ints) -> Self:
        masses = {name: mass[:, order] for name, mass in self.masses.items()}
        return replace(self, mixture=self.mixture.reordered(order), masses=masses)


@dataclass(frozen=True)
class Model:
    """An ensemble's answer for each record, in the order in which the records were given."""

    responsibilities: Floats  # (records, clusters)
    labels: Ints  # (records,)
    uncertainty: Floats  # (records,) the entropy of each row, in nats
    scores: Scores  # the members' means, but the ensemble's own squared distance
    members: tuple[MemberResult, ...]

    @property
    def converged(self) -> bool:
        return all(member.converged for member in self.members)

    def reordered(self, order: Ints) -> Self:
        """The same model with the old cluster `order[k]` as cluster k."""
        return replace(
            self,
            responsibilities=self.responsibilities.take(order, axis=1),
            labels=order.argsort().astype(self.labels.dtype)[self.labels],
            members=tuple(member.reordered(order) for member in self.members),
        )


@dataclass(frozen=True)
class Clustering:
    blind: Model
    fair: Model
    scaling: Scaling
    # For each attribute's name, the soft balance that `fair` is sure to have: `min_balance`,
    # or Appendix A's bound where that is higher. It covers groups of `min_group_size` or more.
    guaranteed_balance: dict[str, float]
    fairlet_size: int | None  # t, or None without fairlets
