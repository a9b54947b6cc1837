"""Weights that depend only on the rank."""

from functools import lru_cache

import numpy as np

from esker import Vector, Weights, fields, hookimpl, part, stateful


@stateful("selector.log")
@part
class LogWeights:
    """Weights that decrease with the logarithm of the rank, and are positive for the better half.

    Hansen, The CMA Evolution Strategy: A Tutorial (2023), equation 49.
    """

    active: bool = fields.flag(False, "Assign negative weights to the worse half (active CMA).")

    min_popsize = 2
    supports_batch = True

    @property
    def needs(self) -> dict[str, str]:
        reason = 'no part would use its negative weights (selector="log" has none)'
        return {"negative_weights": reason} if self.active else {}

    @hookimpl
    def select(self, values: Vector) -> Weights:
        return _compute_log_weights(values.shape[-1], self.active)


def compute_log_preferences(parent_count: float, row_count: int) -> Vector:
    """Return raw weights that are positive up to the rank `parent_count`, and then negative."""
    return np.log((parent_count + 0.5) / np.arange(1, row_count + 1))


@lru_cache(maxsize=64)  # the loop skips `set_rates` when it receives the same object
def _compute_log_weights(row_count: int, is_active: bool) -> Weights:
    preferences = compute_log_preferences(row_count / 2, row_count)
    return Weights.of(preferences if is_active else preferences.clip(min=0))


@stateful("selector.nes")
@part
class NesUtilityWeights:
    """NES utilities: log weights minus their average, so the mean update has negative weights.

    Wierstra et al., Natural evolution strategies (2014).
    """

    min_popsize = 2
    supports_batch = True

    @hookimpl
    def select(self, values: Vector) -> Weights:
        return _compute_utilities(values.shape[-1])


@lru_cache(maxsize=64)
def _compute_utilities(row_count: int) -> Weights:
    preferences = compute_log_preferences(row_count / 2 + 0.5, row_count).clip(min=0)
    return Weights(Weights.of(preferences).positive - 1 / row_count, use_signed_mean_update=True)
