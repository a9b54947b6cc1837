"""Bayesian quadratic models of several outputs that share their points.

Each output has its own amplitude, kernel and logarithmic transform, chosen by the restricted
likelihood. Its previous Hessian is the prior mean, as in Powell's least-change update (NEWUOA).
"""

from typing import NamedTuple

import numpy as np

from esker import Matrix, Points, Rows, Vector, stateful
from esker_plugins.evolution.numerics.limits import TINY
from esker_plugins.regression.kernel import (
    DEFAULT_LEVELS,
    GRADIENT_VARIANCE,
    Kernel,
    compute_separable_terms,
    factorize_kernel,
    list_levels,
)
from esker_plugins.regression.warping import warp_differences

MAX_KERNEL_COUNT = 5
# Negative log prior probabilities: of a transform, and of each level of noise.
WARP_PENALTY = 3.0
NOISE_PENALTY = 1.0


@stateful("model-based.quadratics", "values gradients hessians")
class Quadratics(NamedTuple):
    """m quadratic functions of d."""

    values: Vector  # (m,)
    gradients: Matrix  # (m, p)
    hessians: Matrix  # (m, p, p)

    def evaluate(self, d: Vector) -> tuple[Vector, Vector]:
        """Return the (m,) values and the (m, p) gradients at `d`."""
        change = self.hessians @ d
        return self.values + (self.gradients + 0.5 * change) @ d, self.gradients + change

    def evaluate_rows(self, displacements: Points) -> Points:
        """Return the (count, m) values at (count, p) displacements."""
        curvature = ((displacements @ self.hessians) * displacements).sum(axis=2).T
        values: Vector = self.values + displacements @ self.gradients.T + 0.5 * curvature
        return values

    def select(self, rows: slice | Rows) -> Quadratics:
        return Quadratics(self.values[rows], self.gradients[rows], self.hessians[rows])

    def restrict(self, origin: Vector, count: int) -> Quadratics:
        """Return the functions of a displacement from `origin` in its first `count` entries."""
        values, gradients = self.evaluate(origin)
        return Quadratics(values, gradients[:, :count], self.hessians[:, :count, :count])


@stateful(
    "model-based.model", "mean displacements axes kernels kernel_indices levels amplitudes warps"
)
class Model(NamedTuple):
    """The posterior for the transformed differences from the center's outputs."""

    mean: Quadratics
    displacements: Points  # (count, p)
    axes: Matrix  # (p, p): unit vectors along which the Hessian may be diagonal
    kernels: list[Kernel]
    kernel_indices: Rows  # (m,)
    levels: Rows  # (m, 3)
    amplitudes: Vector  # (m,)
    warps: Matrix  # (m,)

    def compute_deviations(self, displacements: Points) -> Points:
        """Return the (count, m) posterior standard deviations at (count, p) displacements."""
        terms = compute_separable_terms(displacements, self.axes)
        products = self.displacements @ displacements.T
        separable_products = compute_separable_terms(self.displacements, self.axes) @ terms.T
        squares, separable_squares = (displacements**2).sum(axis=1), (terms**2).sum(axis=1)
        variances = np.empty((len(displacements), len(self.kernels)))
        for index, kernel in enumerate(self.kernels):
            whitened = kernel.whiten_columns(
                kernel.compute_covariance(products, separable_products)
            )
            prior = kernel.compute_covariance(squares, separable_squares)
            variances[:, index] = prior + kernel.compute_nugget(squares) - (whitened**2).sum(axis=0)
        variances = np.maximum(variances, 0)[:, self.kernel_indices]
        deviations: Points = np.sqrt(variances) * self.amplitudes
        return deviations

    def compute_gradient_covariance(self) -> Matrix:
        """Return the posterior covariance of the first output's gradient, at amplitude 1."""
        kernel = self.kernels[self.kernel_indices[0]]
        whitened = kernel.whiten_columns(GRADIENT_VARIANCE * self.displacements)
        return np.asarray(GRADIENT_VARIANCE * np.eye(whitened.shape[1]) - whitened.T @ whitened)

    def compute_noises(self) -> Vector:
        """Return the standard deviation of each output's noise."""
        noises: Vector = np.sqrt([kernel.noise for kernel in self.kernels])[self.kernel_indices]
        return noises * self.amplitudes


def assign_kernels(costs: Vector, shared_count: int) -> tuple[Rows, Rows]:
    """Return the kernels to keep, and each output's index among them, from (kernels, m) costs."""
    costs = costs.copy()
    costs[:, :shared_count] = costs[:, :shared_count].sum(axis=1, keepdims=True)
    best_kernels = costs.argmin(axis=0)
    output_counts = np.bincount(best_kernels, minlength=len(costs))
    output_counts[best_kernels[0]] = len(best_kernels)  # the objective's kernel is always kept
    kept_count = min(MAX_KERNEL_COUNT, np.count_nonzero(output_counts))
    kept = np.argsort(-output_counts, kind="stable")[:kept_count]
    return kept, costs[kept].argmin(axis=0)


def fit_model(
    displacements: Points,
    differences: Points,
    axes: Matrix,
    *,
    prior_hessians: Matrix,
    levels: Rows,
    warps: Matrix,
    shared_count: int,
    fit_index: int,
    prior_gradients: Matrix | None = None,
) -> Model:
    """Fit (count, m) `differences` with kernels near the `levels` of the previous fit.

    `warps` has one row per transform to try. The first `shared_count` outputs share a kernel.
    Only outputs without a transform may have `prior_gradients`.
    """
    (count, p), m = displacements.shape, differences.shape[1]
    # The gradient uses up p degrees of freedom. Until more remain, the likelihood is uninformative.
    is_determined = count > p + 2
    residual_dof = count - p if is_determined else count
    choices = list_levels(levels, fit_index) if is_determined else [DEFAULT_LEVELS]
    warps = warps if is_determined else warps[:1]

    products, terms = displacements @ displacements.T, compute_separable_terms(displacements, axes)
    separable_products = terms @ terms.T
    kernels = [factorize_kernel(products, separable_products, choice) for choice in choices]
    if prior_gradients is not None:
        differences = differences - displacements @ prior_gradients.T
    units = abs(differences).max(axis=0)  # keeps the squares from overflowing or underflowing
    units[units == 0] = 1
    targets = warp_differences(differences[:, None], warps)  # (count, warps, m)
    whitened = np.array([k.whiten_columns((targets / units).reshape(count, -1)) for k in kernels])
    whitened = whitened.reshape(len(kernels), *targets.shape)

    # The likelihood ignores the prior Hessians. They were fitted to the same points, so that the
    # rest would look like noise, and the Hessians would stop changing.
    costs = 0.5 * residual_dof * np.log(np.einsum("kcwm,kcwm->kwm", whitened, whitened) + TINY)
    jacobian_costs = residual_dof / count * warps * targets.sum(axis=0)
    costs += jacobian_costs + WARP_PENALTY * (warps != 0)
    for cost, kernel, choice in zip(costs, kernels, choices, strict=True):
        cost += np.log(kernel.factor.diagonal() * kernel.scales).sum() + NOISE_PENALTY * choice[1]
    kept, kernel_indices = assign_kernels(costs.min(axis=1), shared_count)
    chosen = kept[kernel_indices]
    warp_indices = costs[chosen, :, np.arange(m)].argmin(axis=1)

    curvatures = 0.5 * ((displacements @ prior_hessians) * displacements).sum(axis=2).T / units
    weights, factors, amplitudes = np.empty((count, m)), np.ones(m), np.empty(m)
    for index in kept:
        outputs = np.flatnonzero(chosen == index)
        data = whitened[index][:, warp_indices[outputs], outputs]
        prior = kernels[index].whiten_columns(curvatures[:, outputs])
        if is_determined:  # a generalized least-squares factor discounts an outdated Hessian
            overlaps, squares = (prior * data).sum(axis=0), (prior**2).sum(axis=0) + TINY
            factors[outputs] = overlaps.clip(0, squares) / squares
        errors = data - factors[outputs] * prior
        amplitudes[outputs] = np.sqrt((errors**2).sum(axis=0) / residual_dof) * units[outputs]
        weights[:, outputs] = kernels[index].compute_weights(errors) * units[outputs]

    diagonals = weights.T @ terms * np.array([[kernels[index].separability] for index in chosen])
    hessians = factors[:, None, None] * prior_hessians
    hessians += (weights.T[:, None] * displacements.T) @ displacements
    hessians += ((diagonals[:, :-1] + diagonals[:, -1:])[:, None] * axes.T) @ axes
    values = weights.sum(axis=0) * [kernels[index].noise for index in chosen]
    gradients = GRADIENT_VARIANCE * weights.T @ displacements
    return Model(
        Quadratics(
            values, gradients if prior_gradients is None else prior_gradients + gradients, hessians
        ),
        displacements,
        axes,
        [kernels[index] for index in kept],
        kernel_indices,
        np.array(choices)[chosen],
        amplitudes,
        warps[warp_indices, np.arange(m)],
    )
