"""What a sweep varies, the settings that each point stands for, and what is kept of it."""

from dataclasses import dataclass

from fairsoft.settings import FairletMethod, Settings

BLIND = "blind"


@dataclass(frozen=True)
class Grid:
    clusters: tuple[int, ...]
    n_seeds: int
    methods: tuple[FairletMethod, ...] = ()  # empty is the audit's own
    min_balances: tuple[float, ...] = ()  # empty is the audit's own

    def fair_points(self, own: Settings, n_clusters: int) -> list["Point"]:
        """One for each method and `min_balance`."""
        return [
            Point(n_clusters, method, min_balance)
            for method in self.methods or [own.fairlets]
            for min_balance in self.min_balances or [own.min_balance]
            if method != "none" or min_balance > 0  # That would be the blind model again.
        ]


@dataclass(frozen=True)
class Point:
    """One place in the grid."""

    n_clusters: int
    method: str  # BLIND, or a value of `fairlets`
    min_balance: float

    def settings(self, own: Settings) -> Settings:
        """What the point does not set is as in the audit's `own` settings."""
        fairlets = "none" if self.method == BLIND else self.method
        changes = {
            "n_clusters": self.n_clusters,
            "fairlets": fairlets,
            # The paper scores its Euclidean baseline with the blind mixture.
            "refit": own.refit if fairlets == own.fairlets else fairlets != "euclidean",
            "min_balance": self.min_balance,
        }
        return own.model_copy(update=changes)

    def __str__(self) -> str:
        return f"{self.n_clusters} clusters, {method_label(self.method, self.min_balance)}"


@dataclass(frozen=True)
class Measure:
    metric: str
    value: float
    attribute: str | None = None  # None for a measure of fit


@dataclass(frozen=True)
class Choice:
    """What an audit with a point's settings finds about its fair model, the whole ensemble."""

    point: Point
    verdict: str
    reason: str  # the gravest
    n_shortfalls: int  # pairs of cluster and group that warn or fail
    balance: float  # the least over all attributes, as is the impact ratio
    impact_ratio: float
    squared_distance: float


@dataclass(frozen=True)
class Measurements:
    """What is kept of a point's fits. None of it grows with the table."""

    point: Point
    measures: dict[int, list[Measure]]  # for each seed; empty after an error
    n_unconverged: int = 0
    error: str | None = None
    choice: Choice | None = None  # None after an error


def method_label(method: str, min_balance: float) -> str:
    name = "no fairlets" if method == "none" else method
    return f"{name} at min_balance {min_balance:g}" if min_balance else name
