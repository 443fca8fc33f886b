"""What a sweep varies, the settings that each point stands for, and what is kept of it."""

from dataclasses import dataclass
from typing import Self

from fairsoft.settings import FairletMethod, Settings

BLIND = "blind"


@dataclass(frozen=True)
class Grid:
    clusters: tuple[int, ...]
    n_seeds: int
    methods: tuple[FairletMethod, ...] = ()  # empty is the audit's own
    min_balances: tuple[float, ...] = ()  # empty is the audit's own

    def fair_settings(self, own: Settings, n_clusters: int) -> list[Settings]:
        """One for each method and `min_balance`. The rest is as in the audit's `own` settings."""
        return [
            own.model_copy(
                update={
                    "n_clusters": n_clusters,
                    "fairlets": method,
                    # The paper scores its Euclidean baseline with the blind mixture.
                    "refit": own.refit if method == own.fairlets else method != "euclidean",
                    "min_balance": min_balance,
                }
            )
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

    @classmethod
    def of(cls, settings: Settings) -> Self:
        is_blind = settings.fairlets == "none" and not settings.min_balance
        method = BLIND if is_blind else settings.fairlets
        return cls(settings.n_clusters, method, settings.min_balance)

    def __str__(self) -> str:
        return f"{self.n_clusters} clusters, {method_label(self.method, self.min_balance)}"


@dataclass(frozen=True)
class Measure:
    metric: str
    value: float
    attribute: str | None = None  # None for a measure of fit


@dataclass(frozen=True)
class Measurements:
    """What is kept of a point's fits. None of it grows with the table."""

    point: Point
    measures: dict[int, list[Measure]]  # for each seed; empty after an error
    n_unconverged: int = 0
    error: str | None = None


def blind_settings(own: Settings, n_clusters: int) -> Settings:
    return own.model_copy(update={"n_clusters": n_clusters, "fairlets": "none", "min_balance": 0.0})


def method_label(method: str, min_balance: float) -> str:
    name = "no fairlets" if method == "none" else method
    return f"{name} at min_balance {min_balance:g}" if min_balance else name
