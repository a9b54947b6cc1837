"""Estimate a Jacobian, and its error, from scattered evaluations.

The quadratic model of `sensitivity` cannot replace it: its kernel always has curvature and noise,
which hide the small singular values of an ill-conditioned linear fit.
"""

import itertools
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import solve_triangular

from esker.core.types import Matrix, Points

NOISE_LEVELS = 10.0 ** np.arange(-14, 1, 2)  # relative to the second-order terms at distance 1
LENGTH_SCALES = (0.01, 0.3, 10.0)  # at which third-order terms equal the second-order ones
ROUNDING_DISTANCES = (1.0, 1e3, 1e6)  # beyond which a rounding error grows with the offset
MIN_RELATIVE_ERROR = 1e-12


class JacobianEstimate(NamedTuple):
    jacobian: Matrix
    whitening: Matrix  # for a unit vector u, the error of jacobian @ whitening @ u has norm 1


def estimate_jacobian(offsets: Points, outputs: Points) -> JacobianEstimate | None:
    """Return the Jacobian at offset 0, or None if `offsets` do not span every direction.

    This is generalised least squares. The higher-order terms and the numerical error of the outputs
    are a Gaussian process, whose two parameters maximise the restricted likelihood.
    """
    # A sigma0 far too large for one variable would make the kernel's curvature far too small.
    spreads = abs(offsets).max(axis=0).clip(MIN_RELATIVE_ERROR, 1)
    (count, n), offsets = offsets.shape, offsets / spreads
    design = np.column_stack((np.ones(count), offsets))
    if np.linalg.matrix_rank(design) <= n:
        return None
    nearest = outputs[np.linalg.norm(offsets, axis=1).argmin()]
    if not (unit := abs(outputs).max()):
        return None
    changes, products = (outputs - nearest) / unit, offsets @ offsets.T
    fits = []
    for noise, length in itertools.product(NOISE_LEVELS, LENGTH_SCALES):
        remainders = products.diagonal() ** 4 / length**4 + noise**2
        kernel = products**2 + products**3 / length**2 + np.diag(remainders)
        fits.append(_fit_linear_model(design, changes, kernel))
    for distance in ROUNDING_DISTANCES:  # exactly linear outputs, with rounding errors only
        fits.append(_fit_linear_model(design, changes, np.diag(products.diagonal() + distance**2)))
    _, jacobian, root, error = min(fits, key=lambda fit: fit[0])
    # Rounding bounds the accuracy, also where the outputs are exactly linear.
    error_factor = np.hstack(
        (
            error * np.linalg.inv(root),
            MIN_RELATIVE_ERROR * np.diag(np.linalg.norm(jacobian, axis=0)),
        )
    )
    directions, errors, _ = np.linalg.svd(unit * error_factor, full_matrices=False)
    if not errors.all():
        return None
    return JacobianEstimate(unit * jacobian / spreads, spreads[:, None] * directions / errors)


def _fit_linear_model(
    design: Points, outputs: Points, kernel: Matrix
) -> tuple[float, Matrix, Matrix, float]:
    """Return the deviance, the slopes, a root of their precision matrix, and the error's scale."""
    deviations, degrees_of_freedom = np.sqrt(kernel.diagonal()), len(design) - design.shape[1]
    correlation = kernel / np.outer(deviations, deviations) + 1e-6 * np.eye(len(kernel))
    factor = np.linalg.cholesky(correlation)
    design, outputs = (
        solve_triangular(factor, table / deviations[:, None], lower=True)
        for table in (design, outputs)
    )
    orthogonal, root = np.linalg.qr(design)
    projections = orthogonal.T @ outputs
    variance = ((outputs - orthogonal @ projections) ** 2).sum() / degrees_of_freedom + 1e-300
    log_determinant = np.log(deviations * factor.diagonal()).sum() + np.linalg.slogdet(root)[1]
    deviance = degrees_of_freedom * np.log(variance) + 2 * log_determinant
    return deviance, solve_triangular(root, projections)[1:].T, root[1:, 1:], variance**0.5
