"""Ready-made models and a restart rule's base class, for the authors of parts."""

from esker import Search, SearchContext, hookimpl
from esker_plugins.evolution.models.diagonal import DiagonalModel, IdentityModel
from esker_plugins.evolution.models.factory import (
    add_weighted_outer_products,
    create_covariance_model,
    reject_correlation,
)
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
