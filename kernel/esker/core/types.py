"""The types that parts return to the loop."""

import math
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from esker.errors import PartError

type Vector = NDArray[np.float64]  # (n,) for the variables, or (k,) for the rows
type Points = NDArray[np.float64]  # (k, n), one point per row
type Matrix = NDArray[np.float64]  # (n, n)
type Rows = NDArray[Any]  # row indices, or a row mask
type Signals = dict[str, Any]


class Model(Protocol):
    """The covariance C = A Aᵀ, in the representation that its covariance part chooses."""

    def transform(self, z: Points) -> Points:
        """Return y = A z for each row."""

    def whiten(self, y: Points) -> Points:
        """Return z = A⁻¹ y for each row."""

    def deviations(self) -> Vector:
        """Return the square roots of the diagonal of C."""

    def matrix(self) -> Matrix:
        """Return C, without changing any state."""


class Weights:
    """One recombination weight for each rank, best first."""

    def __init__(
        self, signed: Vector, *, use_signed_mean_update: bool = False, survivors: int = 0
    ) -> None:
        positive, negative = np.maximum(signed, 0), np.minimum(signed, 0)
        positive_sum, negative_sum = float(positive.sum()), -float(negative.sum())
        if not positive_sum + negative_sum < math.inf or (negative_sum and not positive_sum):
            raise PartError(f"Weights must be finite, and not only negative, got {signed}.")
        self.parent_count = positive.nonzero()[0].item(-1) + 1 if positive_sum else 0
        self.active = negative_sum > 0
        if self.active and negative[: self.parent_count].any():
            raise PartError(f"Negative weights must follow all positive ones, got {signed}.")
        self.signed = signed
        self.positive: Vector = positive / (positive_sum or 1)  # sums to 1, or is all 0
        self.negative: Vector = negative / (negative_sum or 1)  # sums to -1, or is all 0
        self.mu_eff = 1 / (float(self.positive.dot(self.positive)) or 1)
        self.use_signed_mean_update = use_signed_mean_update
        self.survivors = survivors  # this many of the best rows join the next generation

    @classmethod
    def of(cls, preferences: ArrayLike, survivors: int = 0) -> Self:
        """Scale the positive `preferences` to sum to 1, and the negative ones to -1."""
        weights = cls(np.asarray(preferences, dtype=float), survivors=survivors)
        weights.signed = weights.positive + weights.negative
        return weights


class Repaired(NamedTuple):
    """Points from `handle_boundary` that replace the samples in the updates too."""

    x: Points


class Stop(NamedTuple):
    """The reason why a search ended."""

    name: str
    message: str  # the reason in words, and what to try next
    success: bool = True
    final: bool = False  # the distribution is at its numerical limits, and must not be updated


def merge_stop_reasons(current: Stop | None, new: object) -> Stop:
    """Return `new` if `current` is None or `new.final` is true, otherwise `current`."""
    if not isinstance(new, Stop):
        raise PartError(f"terminate and adjust must return esker.Stop or None, got {new!r}.")
    return new if current is None or new.final else current
