"""Minimize quadratic models within a ball and linear inequalities."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr
lazy from scipy.optimize import minimize

from esker import Matrix, Points, Rows, Vector
from esker_plugins.evolution.numerics.limits import TINY
from esker_plugins.regression.quadratic import Quadratics

# A step is only as good as its models, so the solvers are coarse.
MAX_NEWTON_COUNT, MAX_SQUARED_LENGTH = 20, 1.002  # for the multiplier of the ball
MAX_GAUSS_NEWTON_COUNT, MIN_GAIN_FRACTION = 12, 1e-3
BACKTRACKING_FRACTIONS = (1, 0.5, 0.2, 0.05, 0.01)
SLSQP_OPTIONS = frozendict(maxiter=30, ftol=1e-8)
MAX_EXCESS_FRACTION, MAX_SLSQP_SQUARED_LENGTH = 1e-3, 1.1  # a worse result of SLSQP is discarded
NORMAL_STEP_FRACTION = 0.85  # of the radius, which leaves a part for the objective
ON_BALL_SQUARED_LENGTH = 0.99
# Rounding errors, relative: of an eigenvalue, a product, a multiplier, and the rank of a Jacobian.
EIGENVALUE_ERROR, PRODUCT_ERROR, MULTIPLIER_ERROR, RANK_ERROR = 1e-15, 1e-12, 1e-9, 1e-7
REGULARIZATION = 1e-10  # selects the shortest solution


class Region(NamedTuple):
    """The steps d with |d| <= radius and rows @ d <= slack. It contains d = 0."""

    radius: float
    rows: Points
    slack: Vector


class Curvature(NamedTuple):
    """A Hessian H, or a factor J of H = J'J, which resolves twice as many digits."""

    matrix: Matrix
    is_factor: bool = False

    def restrict(self, basis: Matrix) -> Curvature:
        product = self.matrix @ basis
        return self._replace(matrix=product if self.is_factor else basis.T @ product)

    def multiply(self, d: Vector) -> Vector:
        product: Vector = self.matrix @ d
        return product @ self.matrix if self.is_factor else product

    def decompose(self) -> tuple[Vector, Matrix, float]:
        """Return the ascending eigenvalues, the eigenvectors, and their relative resolution."""
        if not self.is_factor:
            return *np.linalg.eigh(self.matrix), EIGENVALUE_ERROR
        _, singular_values, directions = np.linalg.svd(self.matrix, full_matrices=False)
        return singular_values[::-1] ** 2, directions[::-1].T, EIGENVALUE_ERROR**2


def solve_ball(gradients: Matrix, curvature: Curvature, radius: float) -> Vector:
    """Minimize g'd + d'Hd / 2 in a ball, for each row g (Moré and Sorensen 1983)."""
    eigenvalues, eigenvectors, resolution = curvature.decompose()
    scale = max(-eigenvalues[0], eigenvalues[-1], abs(gradients).max() / radius, TINY)
    g = gradients @ eigenvectors / (scale * radius)
    eigenvalues = eigenvalues / scale
    eigenvalues += max(-eigenvalues[0], 0) + resolution
    # Newton's method on 1 / |d(λ)| = 1 rises monotonically from this lower bound on λ.
    shifted = eigenvalues + np.maximum((abs(g) - eigenvalues).max(axis=-1, keepdims=True), 0)
    for _ in range(MAX_NEWTON_COUNT):
        squares = (g / shifted) ** 2
        total = squares.sum(axis=-1, keepdims=True)
        if total.max() < MAX_SQUARED_LENGTH:
            break
        slope = (squares / shifted).sum(axis=-1, keepdims=True) + TINY
        shifted += np.maximum(np.sqrt(total) - 1, 0) * total / slope
    steps: Vector = -radius * (g / shifted) @ eigenvectors.T
    return steps


def solve_quadratic(gradient: Vector, curvature: Curvature, region: Region) -> Vector:
    """Minimize g'd + d'Hd / 2 in `region` by a primal active-set method."""
    radius, rows, slack = region
    d = np.zeros(len(gradient))
    active: list[int] = []
    for _ in range(2 * len(d) + 3):
        if active:
            basis = np.linalg.qr(rows[active].T, mode="complete")[0][:, len(active) :]
            target = d - basis @ (d @ basis)
            if basis.size and (squared_radius := radius**2 - target @ target) > PRODUCT_ERROR:
                reduced = (gradient + curvature.multiply(target)) @ basis, curvature.restrict(basis)
                target += basis @ solve_ball(*reduced, math.sqrt(squared_radius))
        else:
            target = solve_ball(gradient, curvature, radius)
        rates = rows @ (target - d)
        blocking = np.flatnonzero((rows @ target > slack) & (rates > PRODUCT_ERROR))
        if len(blocking):
            fractions = np.maximum(slack - rows @ d, 0)[blocking] / rates[blocking]
            d = d + fractions.min() * (target - d)
            active.append(int(blocking[fractions.argmin()]))
            continue
        d = target
        if not active:
            break
        normals = (
            np.vstack([rows[active], d])
            if d @ d > ON_BALL_SQUARED_LENGTH * radius**2
            else rows[active]
        )
        multipliers = np.linalg.lstsq(normals.T, -gradient - curvature.multiply(d))[0][
            : len(active)
        ]
        if multipliers.min() >= -MULTIPLIER_ERROR * abs(multipliers).max():
            break
        del active[multipliers.argmin()]
    return d


def solve_least_squares(functions: Quadratics, is_two_sided: Rows, region: Region) -> Vector:
    """Minimize the sum of squares. Functions that are not two-sided count only where positive."""
    d = np.zeros(functions.gradients.shape[1])
    floor = np.where(is_two_sided, -np.inf, 0)
    values, jacobian = np.maximum(functions.values, floor), functions.gradients
    initial = cost = values @ values
    for _ in range(MAX_GAUSS_NEWTON_COUNT):
        jacobian = jacobian[is_two_sided | (values > 0)]
        gradient, hessian = values[is_two_sided | (values > 0)] @ jacobian, jacobian.T @ jacobian
        if is_two_sided.all() and len(values) > len(d):
            newton = hessian + np.tensordot(values, functions.hessians, 1)
            eigenvalues = np.linalg.eigvalsh(newton)
            is_definite = eigenvalues[0] > PRODUCT_ERROR * eigenvalues[-1]
            curvature = Curvature(newton) if is_definite else Curvature(jacobian, is_factor=True)
        else:
            curvature = Curvature(hessian + REGULARIZATION * hessian.trace() * np.eye(len(d)))
        direction = solve_quadratic(gradient - curvature.multiply(d), curvature, region) - d
        for fraction in BACKTRACKING_FRACTIONS:
            values, jacobian = functions.evaluate(d + fraction * direction)
            values = np.maximum(values, floor)
            if values @ values < cost:
                break
        else:
            break
        d, gain, cost = d + fraction * direction, cost - values @ values, values @ values
        if gain < MIN_GAIN_FRACTION * min(cost, initial - cost) or cost < 1e-16 * initial:
            break
    return d


class Subproblem(NamedTuple):
    """The models of a step: one objective or several residuals, then the constraints."""

    functions: Quadratics
    residual_count: int
    is_equality: Rows
    region: Region

    @property
    def objective_count(self) -> int:
        return self.residual_count or 1

    def solve(self, start: Vector | None = None) -> tuple[Vector, Vector]:
        """Return the step and the constraints' Lagrange multipliers."""
        functions, region = self.functions, self.region
        d, multipliers = np.zeros(functions.gradients.shape[1]), np.zeros(len(self.is_equality))
        if not len(d):
            return d, multipliers
        if not len(multipliers):
            if self.residual_count:
                d = solve_least_squares(functions, np.ones(self.residual_count, bool), region)
                return d, multipliers
            return solve_quadratic(
                functions.gradients[0], Curvature(functions.hessians[0]), region
            ), multipliers

        # The composite step of Byrd and Omojokun: reduce the violation, then the objective.
        constraints = functions.select(slice(self.objective_count, None))
        if compute_violation(constraints.values, self.is_equality) > 0:
            inner = region._replace(radius=NORMAL_STEP_FRACTION * region.radius)
            d = solve_least_squares(constraints, self.is_equality, inner)
        reached, jacobian = constraints.evaluate(d)
        allowed = np.where(self.is_equality, reached, np.maximum(reached, 0))
        max_distance = region.radius * np.linalg.norm(constraints.gradients, axis=1)
        max_distance += 0.5 * region.radius**2 * np.linalg.norm(constraints.hessians, axis=(1, 2))
        inequalities = np.flatnonzero(~self.is_equality & (constraints.values + max_distance > 0))
        equalities = np.flatnonzero(self.is_equality)
        if len(equalities):  # SLSQP requires independent equalities
            triangle, order = qr(jacobian[equalities].T, mode="r", pivoting=True)
            equalities = equalities[
                order[: np.count_nonzero(abs(triangle.diagonal()) > RANK_ERROR)]
            ]
        rows = np.concatenate([equalities, inequalities])
        relaxed = constraints._replace(values=constraints.values - allowed).select(rows)
        step, multipliers[rows] = self._run_slsqp(
            relaxed, len(equalities), d if start is None else start
        )
        excess = compute_violation(constraints.evaluate(step)[0] - allowed, self.is_equality)
        is_valid = excess < MAX_EXCESS_FRACTION * np.linalg.norm(step)
        is_valid &= step @ step < MAX_SLSQP_SQUARED_LENGTH * region.radius**2
        return (step, multipliers) if is_valid else (d, np.zeros(len(multipliers)))

    def _run_slsqp(
        self, constraints: Quadratics, equality_count: int, start: Vector
    ) -> tuple[Vector, Vector]:
        radius, rows, slack = self.region
        objectives = self.functions.select(slice(self.objective_count))
        equalities = constraints.select(slice(equality_count))
        # The ball and the linear rows are further quadratic inequalities.
        k, others = len(start), constraints.select(slice(equality_count, None))
        inequalities = Quadratics(
            -np.concatenate([others.values, -slack, [-0.5 * radius]]),
            -np.vstack([others.gradients, rows, np.zeros(k)]),
            -np.concatenate([others.hessians, np.zeros((len(rows), k, k)), [np.eye(k) / radius]]),
        )

        def evaluate_objective(d: Vector) -> tuple[float, Vector]:
            values, gradients = objectives.evaluate(d)
            if self.residual_count:
                return float(values @ values), 2 * values @ gradients
            return values[0], gradients[0]

        # scipy's stubs cannot infer the type of constraint dicts from a comprehension.
        result = minimize(  # type: ignore[call-overload]
            evaluate_objective,
            start,
            jac=True,
            method="SLSQP",
            constraints=[
                {
                    "type": kind,
                    "fun": lambda d, q=q: q.evaluate(d)[0],
                    "jac": lambda d, q=q: q.gradients + q.hessians @ d,
                }
                for kind, q in (("eq", equalities), ("ineq", inequalities))
                if len(q.values)
            ],
            options=dict(SLSQP_OPTIONS),
        )
        multipliers = np.nan_to_num(result.multipliers[: len(constraints.values)])
        multipliers[:equality_count] *= -1
        return result.x, multipliers


def compute_violation(constraints: Points, is_equality: Rows) -> Vector:
    """Return the Euclidean norm of the violations, over the last axis."""
    violations = np.where(is_equality, constraints, np.maximum(constraints, 0))
    norm: Vector = np.sqrt((violations**2).sum(axis=-1))
    return norm
