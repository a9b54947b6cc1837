"""Helpers for the parts whose field `shape` selects the full or the diagonal model."""

import numpy as np

from esker import SINGLE_RUN, CompositionError, Matrix, Namespace, Points, Vector
from esker_plugins.evolution.models.batched_full import BatchedFullModel
from esker_plugins.evolution.models.diagonal import DiagonalModel
from esker_plugins.evolution.models.full import FullCovarianceModel
from esker_plugins.evolution.models.memory import require_memory

type FullOrDiagonalModel = FullCovarianceModel | BatchedFullModel | DiagonalModel


def create_covariance_model(
    shape: str,
    n: int,
    popsize: int,
    correlation: Matrix | None,
    xp: Namespace = SINGLE_RUN,
    is_triangular: bool = True,
) -> FullOrDiagonalModel:
    if shape == "full":
        if xp.library is np:  # another library may use a device's memory
            require_memory(n, xp.run_count * popsize, matrix_count=5 * xp.run_count)
        if xp.is_batched:
            return BatchedFullModel(n, xp)
        return FullCovarianceModel(n, correlation, is_triangular)
    reject_correlation(correlation)
    return DiagonalModel(n, xp)


def reject_correlation(correlation: Matrix | None) -> None:
    if correlation is not None:
        raise CompositionError(
            "covariance0 has correlations, which this covariance part cannot represent. "
            'Pass a diagonal covariance0, or use a full model such as the preset "cma".'
        )


def add_weighted_outer_products(
    model: FullCovarianceModel | DiagonalModel, decay_factor: float, rows: Points, weights: Vector
) -> None:
    """Set C ← decay_factor C + Σ weightsᵢ rowsᵢ rowsᵢᵀ. Weights may have either sign."""
    order = np.argsort(weights < 0, kind="stable")
    positive_count, no_path = int(np.count_nonzero(weights >= 0)), np.zeros(rows.shape[1])
    model.update((decay_factor, rows[order], weights[order], positive_count, 0.0, no_path))
