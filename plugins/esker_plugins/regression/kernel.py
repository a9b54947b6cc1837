"""The Taylor-remainder prior of the quadratic models.

For displacements D (one row d_i per point, in units of the trust region), r_i = |d_i| and
G = D D', the differences y_i - y_center have the covariance

    K = 1e6 G + G²/2 + w Q Q' + γ G³ + γ² G⁴ + diag(0.03 γ r⁶ + 0.1 γ² r⁸) + s (I + 1 1')

with elementwise powers: a gradient, a Hessian, its diagonal and isotropic parts (the columns of Q),
the higher-order terms, and noise at each point and at the center.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from esker import Matrix, Points, Rows, Vector, stateful

GRADIENT_VARIANCE = 1e6
REMAINDERS = (1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0)  # γ
NOISES = (1e-12, 1e-8, 1e-5, 1e-3, 3e-2, 1.0, 30.0)  # s
SEPARABILITIES = (0.0, 3.0, 100.0, 3000.0)  # w
# Levels are indices into these three grids. Successive fits try the two sets of moves in turn.
DEFAULT_LEVELS = (4, 0, 1)
LEVEL_MOVES = (
    ((-1, 0, 0), (0, 1, 0), (-1, 1, 0), (0, 0, 1)),
    ((1, 0, 0), (0, -1, 0), (0, 2, 0), (0, 0, -1)),
)

CUBIC_NUGGET, QUARTIC_NUGGET = 0.03, 0.1  # the higher-order terms that no polynomial fits
JITTERS = (1e-14, 1e-12, 1e-9, 1e-6)  # tried in turn until the factorization succeeds


@stateful("model-based.kernel", "remainder noise separability factor scales")
class Kernel(NamedTuple):
    """The factorization K = S L L' S for one choice of γ, s and w."""

    remainder: float
    noise: float
    separability: float
    factor: Matrix  # L
    scales: Vector  # the diagonal of S

    def whiten_columns(self, columns: Points) -> Matrix:
        """Return (S L)^-1 columns."""
        whitened: Matrix = dtrtrs(self.factor, columns / self.scales[:, None], lower=1)[0]
        return whitened

    def compute_weights(self, whitened: Matrix) -> Vector:
        """Return K^-1 columns from the whitened columns."""
        solved: Vector = dtrtrs(self.factor, whitened, lower=1, trans=1)[0]
        return solved / self.scales[:, None]

    def compute_covariance(self, products: Matrix, separable_products: Vector) -> Matrix:
        """Return K without its diagonal terms, from entries of G and of Q Q'."""
        covariance = products * self.remainder**2
        for coefficient in (self.remainder, 0.5, GRADIENT_VARIANCE):
            covariance += coefficient
            covariance *= products
        covariance += self.noise + self.separability * separable_products
        return covariance

    def compute_nugget(self, squares: Vector) -> Vector:
        """Return the diagonal terms of K from r²."""
        factors = CUBIC_NUGGET + QUARTIC_NUGGET * self.remainder * squares
        return self.remainder * squares**3 * factors + self.noise


def compute_separable_terms(displacements: Points, axes: Matrix) -> Points:
    """Return Q: (u'd)² / 2 for each row u of `axes`, and their sum."""
    terms = 0.5 * (displacements @ axes.T) ** 2
    return np.column_stack([terms, terms.sum(axis=1)])


def factorize_kernel(
    products: Matrix, separable_products: Vector, levels: tuple[int, ...]
) -> Kernel:
    i, j, k = levels
    kernel = Kernel(REMAINDERS[i], NOISES[j], SEPARABILITIES[k], np.empty(0), np.empty(0))
    covariance = kernel.compute_covariance(products, separable_products)
    scales = np.sqrt(covariance.diagonal() + kernel.compute_nugget(products.diagonal()))
    covariance /= scales
    covariance /= scales[:, None]
    for jitter in JITTERS:
        np.fill_diagonal(covariance, 1 + jitter)
        factor, info = dpotrf(covariance.T, lower=1, clean=0)
        if info == 0:
            break
    return kernel._replace(factor=factor, scales=scales)


def list_levels(levels: Rows, fit_index: int) -> list[tuple[int, ...]]:
    """Return the `levels` in use and the neighbors of one of them, chosen by `fit_index`."""
    used = sorted(set(map(tuple, levels.tolist())))
    highest = np.array([len(REMAINDERS), len(NOISES), len(SEPARABILITIES)]) - 1
    base = used[fit_index // 2 % len(used)]
    neighbors = np.add(base, LEVEL_MOVES[fit_index % 2]).clip(0, highest)
    return list(dict.fromkeys([*used, *map(tuple, neighbors.tolist())]))
