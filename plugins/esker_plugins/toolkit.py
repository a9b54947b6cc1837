"""Ready-made models and a restart rule's base class, for the authors of parts."""

import numpy as np

from esker import Points, Search, SearchContext, Vector, hookimpl
from esker_plugins.evolution.models.diagonal import DiagonalModel, IdentityModel
from esker_plugins.evolution.models.factory import create_covariance_model, reject_correlation
from esker_plugins.evolution.models.full import FullCovarianceModel
from esker_plugins.evolution.restarts.search import RestartConfig, RestartSearch

__all__ = [
    "DiagonalModel",
    "FullCovarianceModel",
    "IdentityModel",
    "RestartConfig",
    "RestartRule",
    "add_weighted_outer_products",
    "create_covariance_model",
    "reject_correlation",
]


def add_weighted_outer_products(
    model: FullCovarianceModel | DiagonalModel, decay_factor: float, rows: Points, weights: Vector
) -> None:
    """Set C ← decay_factor C + Σ weightsᵢ rowsᵢ rowsᵢᵀ. Weights may have either sign."""
    order = np.argsort(weights < 0, kind="stable")
    positive_count, no_path = int(np.count_nonzero(weights >= 0)), np.zeros(rows.shape[1])
    model.update((decay_factor, rows[order], weights[order], positive_count, 0.0, no_path))


class RestartRule:
    """Subclass it and implement `configure_restart` to get a part for the slot `restart`."""

    slot = "restart"
    limit: int | None = None  # the maximum restart count; None is 9, or unlimited with a budget

    @hookimpl
    def wrap_search(self, inner: SearchContext) -> Search:
        return RestartSearch(self, inner)

    def configure_restart(self, inner: SearchContext, evaluation_count: int) -> RestartConfig:
        """Return the next run's configuration, given the evaluation count of the last run."""
        raise NotImplementedError(f"{type(self).__name__} must implement configure_restart.")
