"""A model under audit: the user's segmentation and the fitted ones in one form."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import entr

from fairsoft.numerics.blocks import Floats, Ints, map_chunks
from fairsoft.numerics.model import Model
from fairsoft.numerics.segmentation import Segmentation


@dataclass(frozen=True)
class Segments:
    names: tuple[str, ...]
    responsibilities: Floats  # (records, clusters) float32, exactly as they will be stored
    labels: Ints  # (records,)
    uncertainty: Floats  # (records,)
    fit: Model | None  # None for the user's own segmentation

    @classmethod
    def existing(cls, segmentation: Segmentation) -> Self:
        table = segmentation.responsibilities
        labels = map_chunks(lambda rows: table[rows].argmax(axis=1).astype(np.int16), len(table))
        entropies = map_chunks(lambda rows: entr(table[rows]).sum(axis=1), len(table))
        return cls(
            segmentation.names, table, np.concatenate(labels), np.concatenate(entropies), None
        )

    @classmethod
    def fitted(cls, model: Model) -> Self:
        own = model.segmentation
        return cls(own.names, own.responsibilities, own.labels, own.uncertainty, model)

    @property
    def n_clusters(self) -> int:
        return len(self.names)

    def reordered(self, order: Ints) -> Self:
        """The old cluster `order[k]` as cluster k. A user's segment takes its name along."""
        if np.array_equal(order, np.arange(self.n_clusters)):
            return self
        if self.fit is not None:
            return self.fitted(self.fit.reordered(order))
        return type(self)(
            tuple(self.names[cluster] for cluster in order),
            self.responsibilities.take(order, axis=1),
            order.argsort().astype(self.labels.dtype)[self.labels],
            self.uncertainty,
            None,
        )


def crosstab(first: Ints, second: Ints, shape: tuple[int, int]) -> Floats:
    """Records under each pair of labels. Those whose first label is -1 are left out."""
    n_first, n_second = shape
    slots = (first.astype(np.int32) + 1) * n_second + second
    counts = np.bincount(slots, minlength=(n_first + 1) * n_second)
    return counts.reshape(-1, n_second)[1:].astype(np.float64)
