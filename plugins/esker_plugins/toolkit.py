"""Ready-made models, the search space and a restart rule's base class, for the authors of parts."""

from esker_plugins.evolution.models.diagonal import DiagonalModel, IdentityModel
from esker_plugins.evolution.models.factory import (
    add_weighted_outer_products,
    create_covariance_model,
    reject_correlation,
)
from esker_plugins.evolution.models.full import FullCovarianceModel
from esker_plugins.evolution.restarts.base import RestartConfig, RestartRule
from esker_plugins.space.search_space import SearchSpace

__all__ = [
    "DiagonalModel",
    "FullCovarianceModel",
    "IdentityModel",
    "RestartConfig",
    "RestartRule",
    "SearchSpace",
    "add_weighted_outer_products",
    "create_covariance_model",
    "reject_correlation",
]
