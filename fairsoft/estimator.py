"""`FairSoftClustering`: the numerics behind scikit-learn's conventions."""

import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from pydantic import ValidationError
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fairsoft.errors import InputError
from fairsoft.inputs import as_attributes
from fairsoft.numerics.balance.projection import Placement
from fairsoft.numerics.blocks import Floats, Ints, map_parallel
from fairsoft.numerics.groups import Attribute, intersect
from fairsoft.numerics.member import Batch, Member, Problem, fit_member
from fairsoft.numerics.model import average, combine_members
from fairsoft.numerics.segmentation import Segmentation
from fairsoft.settings import Covariance, FairletMethod, Scale, Settings, Solver

FLOAT_TYPES = [np.float64, np.float32]


class FairSoftClustering(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """An ensemble of Gaussian mixtures in which each cluster mirrors the population's groups.

    Parameters
    ----------
    n_clusters : int
    fairlets : {"mwd", "euclidean", "tree", "none"}
        How records are bundled before fitting: by the model-weighted distance of Kjærsgaard et
        al. (2024), by one of their two baselines, or not at all, which is fastest and fits best.
    fairlet_size : int or None
        t of the (1, t)-fairlets. None takes the smallest that the data allows.
    solver : {"auto", "exact", "flow", "blocked"}
        "exact" and "flow" (networkx) find the cheapest fairlets. "blocked" comes close in linear
        time. "auto" chooses by size.
    refit : bool
        False keeps the blind mixture and only places the fairlets' centres in it.
    min_balance : float
        The soft balance guaranteed for every attribute. 0 leaves the paper's method unchanged.
    covariance : {"full", "diag", "kmeans"}
    n_runs : int
        Members of the ensemble.
    n_init : int
        Restarts in each member. The best is kept.
    scale : {"standard", "minmax", "none"}
    reg_covar : float
        Added to each variance, in scaled units.
    max_iter, tol : int, float
        EM stops after this many steps, or when its mean objective moves by less than `tol`.
    intersections : sequence of sequences of column names or positions
        Columns of `sensitive_features` whose combinations are balanced too.
    min_group_size : int
        Smaller groups are not constrained.
    random_state : int, RandomState or None

    Attributes
    ----------
    responsibilities_, blind_responsibilities_ : (records, clusters)
    labels_, blind_labels_ : (records,)
        With `min_balance` above 0, each combination of groups has its soft mass in each cluster
        of `labels_`, to within one record. Otherwise a label is the most likely cluster.
    uncertainty_ : (records,)
        The entropy of each row of `responsibilities_`, in nats.
    fairlets_ : (runs, records) fairlet ids, or None
    fairlet_size_ : int or None
    guaranteed_balance_ : dict from attribute name to bound
    weights_, means_, covariances_ : (runs, clusters, ...)
        Each member's fair mixture, in the features' own units.
    scores_, blind_scores_ : Scores
        The costs of Eqs. 19 to 21, log-likelihood, EM objective and mean squared distance.
    converged_ : bool
    n_iter_ : int
        The most EM steps that a member's fair fit took.
    """

    def __init__(
        self,
        n_clusters: int = 5,
        *,
        fairlets: FairletMethod = "mwd",
        fairlet_size: int | None = None,
        solver: Solver = "auto",
        refit: bool = True,
        min_balance: float = 0.9,
        covariance: Covariance = "full",
        n_runs: int = 5,
        n_init: int = 1,
        scale: Scale = "standard",
        reg_covar: float = 1e-2,
        max_iter: int = 300,
        tol: float = 1e-3,
        intersections: Sequence[Sequence[str | int]] = (),
        min_group_size: int = 1,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.fairlets = fairlets
        self.fairlet_size = fairlet_size
        self.solver = solver
        self.refit = refit
        self.min_balance = min_balance
        self.covariance = covariance
        self.n_runs = n_runs
        self.n_init = n_init
        self.scale = scale
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.tol = tol
        self.intersections = intersections
        self.min_group_size = min_group_size
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> Self:
        """Cluster `X`. `y` is ignored. Without `sensitive_features`, fair and blind are the same.

        `sensitive_features` is one column of groups or several. Records whose group is None or
        NaN are assigned but not constrained.
        """
        settings = self._checked_settings()
        features = validate_data(self, X, dtype=FLOAT_TYPES)
        attributes = self._attributes(sensitive_features, len(features))
        problem = Problem.of(features, attributes, settings, self.min_group_size)
        members = map_parallel(partial(fit_member, problem), range(settings.n_runs))
        blind, fair = combine_members(problem, members, np.float64).values()

        self._settings, self._encoding = settings, problem.encoding
        self._mixtures = [member.mixture for member in fair.members]
        self.responsibilities_ = fair.segmentation.responsibilities
        self.blind_responsibilities_ = blind.segmentation.responsibilities
        self.labels_, self.blind_labels_ = fair.segmentation.labels, blind.segmentation.labels
        self.scores_, self.blind_scores_ = fair.scores, blind.scores
        self.uncertainty_ = fair.segmentation.uncertainty
        self.fairlets_ = _fairlet_ids(problem, members)
        self.fairlet_size_ = fair.fairlet_size
        self.guaranteed_balance_ = fair.guaranteed_balance
        mixtures = [problem.encoding.in_own_units(mixture) for mixture in self._mixtures]
        self.weights_ = np.array([mixture.weights for mixture in mixtures])
        self.means_ = np.array([mixture.means for mixture in mixtures])
        self.covariances_ = np.array([mixture.covariances for mixture in mixtures])
        self.n_iter_ = max(member.n_iter for member in fair.members)
        self.converged_ = blind.converged and fair.converged
        if not self.converged_:
            _warn_unconverged("Raise max_iter, tol or reg_covar, or lower min_balance.")
        return self

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """Responsibilities of new records, (records, clusters).

        With `sensitive_features` the batch as a whole meets `min_balance`, so a record's answer
        depends on the others. Without, the fair mixtures alone answer.
        """
        return self._place(X, sensitive_features).responsibilities

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Ints:
        """Labels of new records, derived from `predict_proba` as `labels_` are."""
        return self._place(X, sensitive_features).labels

    def _place(self, X: Any, sensitive_features: Any) -> Segmentation:
        check_is_fitted(self, "responsibilities_")
        features = validate_data(self, X, dtype=FLOAT_TYPES, reset=False)
        attributes = self._attributes(sensitive_features, len(features))
        settings = self._settings
        batch = Batch.of(features, attributes, self._encoding, settings, self.min_group_size)
        placements = [
            Placement.promised(mixture, settings.covariance, batch.records, batch.promise)
            for mixture in self._mixtures
        ]
        if any(placement.tilt and not placement.tilt.nearest for placement in placements):
            _warn_unconverged("Lower min_balance or raise reg_covar.")
        orders = np.tile(np.arange(settings.n_clusters), (len(placements), 1))
        return average(batch, placements, orders, np.float64)[0]

    def _checked_settings(self) -> Settings:
        values = {name: getattr(self, name) for name in Settings.model_fields}
        if not isinstance(self.random_state, Integral):
            values["random_state"] = check_random_state(self.random_state).randint(2**31)
        try:
            return Settings(**values)
        except ValidationError as error:
            problems = (f"{e['loc'][0]}={e['input']!r}: {e['msg']}." for e in error.errors())
            raise InputError(" ".join(problems)) from None

    def _attributes(self, sensitive_features: Any, n_records: int) -> list[Attribute]:
        if sensitive_features is None:
            return []
        attributes = as_attributes(sensitive_features, n_records)
        known = dict(enumerate(attributes)) | {each.name: each for each in attributes}
        for columns in self.intersections:
            if isinstance(columns, str) or len(columns) < 2 or not set(columns) <= set(known):
                raise InputError(
                    f"The intersection {columns!r} must list two or more of the columns "
                    f"{[each.name for each in attributes]}, by name or position."
                )
        return attributes + [intersect([known[c] for c in each]) for each in self.intersections]


def _fairlet_ids(problem: Problem, members: Sequence[Member]) -> Ints | None:
    runs = [fairlets.ids for m in members if (fairlets := m.fair.placement.fairlets)]
    return np.array(runs)[:, problem.batch.order.argsort()] if runs else None


def _warn_unconverged(remedy: str) -> None:
    message = f"The fit did not converge. The balance holds, but a better fit may exist. {remedy}"
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
