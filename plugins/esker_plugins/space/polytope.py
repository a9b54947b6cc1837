"""Projection onto the intersection of the bounds and the linear constraints."""

import copy

import numpy as np
lazy from scipy.optimize import nnls

from esker import Domain, InitialDistribution, Matrix, Points, Rows, Vector, clip

MARGIN = 1e-14  # relative; f may sum the terms of a constraint in another order
MAX_REFINEMENT_COUNT = 5
MAX_NEWTON_ITERATION_COUNT = 30
MIN_NEWTON_VARIABLE_COUNT = 20  # for fewer, NNLS is as fast
RANK_TOLERANCE = 1e-12  # of a row of length 1
NEWTON_TOLERANCE = 1e-6  # relative to the step; the next refinement removes the rest


class Polytope:
    """`matrix @ x <= limits`, with equality in the rows from `inequality_count` on.

    Distances are measured in initial standard deviations.
    """

    def __init__(self, domain: Domain, initial: InitialDistribution) -> None:
        assert domain.linear_constraints is not None
        matrix, low, high = domain.linear_constraints
        self.lower, self.upper = domain.lower.copy(), domain.upper.copy()
        self.integer_columns = np.arange(0)  # those that a constraint involves
        if (grid := domain.grid) is not None:
            is_used = matrix.any(axis=0)[grid.columns]
            columns = self.integer_columns = grid.columns[is_used]
            self.lower[columns], self.upper[columns] = grid.low[is_used], grid.high[is_used]
        self.scales = initial.sigma * initial.coordinate_scaling * np.ones(len(domain.lower))
        is_equality = low == high
        has_low, has_high = (low > -np.inf) & ~is_equality, (high < np.inf) & ~is_equality
        matrix = np.concatenate((-matrix[has_low], matrix[has_high], matrix[is_equality]))
        limits = np.concatenate((-low[has_low], high[has_high], high[is_equality]))
        norms = np.linalg.norm(matrix * self.scales, axis=1)
        self.matrix, self.limits = matrix / norms[:, None], limits / norms
        self.inequality_count = len(limits) - int(np.count_nonzero(is_equality))
        self._factorize_equalities()

    def _factorize_equalities(self) -> None:
        equalities = self.matrix[self.inequality_count :] * self.scales
        left, singular_values, right = np.linalg.svd(equalities, full_matrices=False)
        is_independent = singular_values > 1e-13
        self.basis = right[is_independent]  # orthonormal rows that span the equalities' normals
        self.inverse = self.basis.T @ (left[:, is_independent] / singular_values[is_independent]).T

    def fix_columns(self, columns: Rows, values: Vector) -> Polytope:
        """Return a copy for projecting points that have these values."""
        fixed, terms = copy.copy(self), self.matrix[:, columns] * values
        fixed.lower, fixed.upper = self.lower.copy(), self.upper.copy()
        fixed.lower[columns] = fixed.upper[columns] = values
        fixed.matrix, fixed.limits = self.matrix.copy(), self.limits - terms.sum(axis=1)
        fixed.matrix[:, columns] = 0
        is_tight = abs(fixed.limits) <= 10 * MARGIN * abs(terms).sum(axis=1)
        is_satisfied = is_tight & ~fixed.matrix.any(axis=1)  # it holds, up to rounding
        fixed.limits[is_satisfied] = np.flatnonzero(is_satisfied) < self.inequality_count
        fixed._factorize_equalities()
        return fixed

    def contains_points(self, points: Points, margin: float = MARGIN) -> Rows:
        """Return a mask. A negative `margin` admits violations of the size of rounding errors."""
        points = points[:, : len(self.scales)]
        excess, magnitudes = points @ self.matrix.T - self.limits, self._compute_magnitudes(points)
        count = self.inequality_count
        tolerances = magnitudes * (-margin / 10 if margin > 0 else -10 * margin)
        excess[:, count:] = abs(excess[:, count:])
        tolerances[:, count:] = 10 * MARGIN * magnitudes[:, count:]
        is_inside: Rows = (excess <= tolerances).all(axis=1)
        return is_inside

    def project_point(self, point: Vector) -> Vector | None:
        """Return the nearest feasible point, or None if the constraints are inconsistent.

        It rounds no integer. A variable that no constraint involves keeps its value.
        """
        n = len(self.scales)
        if (numbers := self._project_numbers(point[:n])) is None:
            return None
        projection = np.concatenate((numbers, point[n:]))
        is_unconstrained = ~self.matrix.any(axis=0)
        projection[:n][is_unconstrained] = clip(point[:n], self.lower, self.upper)[is_unconstrained]
        return projection

    def _project_numbers(self, point: Vector) -> Vector | None:
        count = self.inequality_count
        # Constraints that leave no interior can be satisfied only up to rounding.
        for margin in (MARGIN, -MARGIN):
            x = point
            for _ in range(MAX_REFINEMENT_COUNT):
                if self.contains_points(x[None], margin)[0]:
                    return x
                slack = self.limits - self.matrix @ x
                slack[:count] -= margin * self._compute_magnitudes(x)[:count]
                is_large = len(x) >= MIN_NEWTON_VARIABLE_COUNT
                step = self._find_step_by_newton(x, slack) if is_large else None
                if step is None and (step := self._find_step_by_nnls(x, slack)) is None:
                    break
                x = clip(x + self.scales * step, self.lower, self.upper)
        return None

    def _compute_magnitudes(self, points: Points) -> Points:
        magnitudes: Points = abs(points) @ abs(self.matrix.T) + abs(self.limits) + 1e-16
        return magnitudes

    def _find_step_by_newton(self, x: Vector, slack: Vector) -> Vector | None:
        """A primal-dual active set method, in which bounds cost O(n). Return None if it cycles."""
        rows = self.matrix * self.scales
        lower, upper = (self.lower - x) / self.scales, (self.upper - x) / self.scales
        is_equality = np.arange(len(rows)) >= self.inequality_count
        is_active, step, sides = is_equality | (slack < 0), np.zeros(len(x)), np.zeros(len(x))
        for _ in range(MAX_NEWTON_ITERATION_COUNT):
            active, is_free = rows[is_active], sides == 0
            excess = active[:, ~is_free] @ step[~is_free] - slack[is_active]
            multipliers = np.zeros(len(rows))
            try:
                gram = active[:, is_free] @ active[:, is_free].T
                multipliers[is_active] = np.linalg.solve(gram, excess)
            except np.linalg.LinAlgError:
                return None
            step = clip(unbounded := -multipliers @ rows, lower, upper)
            new_sides, violations = np.sign(unbounded - step), rows @ step - slack
            new_active = is_equality | np.where(is_active, multipliers > 0, violations > 0)
            if (new_sides == sides).all() and (new_active == is_active).all():
                is_solved = (abs(violations[is_active]) <= NEWTON_TOLERANCE * abs(step).max()).all()
                return step if is_solved else None
            sides, is_active = new_sides, new_active
        return None

    def _find_step_by_nnls(self, x: Vector, slack: Vector) -> Vector | None:
        """Add the violated inequalities and bounds to the problem, until none remains."""
        count, n = self.inequality_count, len(x)
        base_step: Vector = self.inverse @ slack[count:]
        step = base_step
        slack = np.concatenate(
            (slack[:count], (self.upper - x) / self.scales, (x - self.lower) / self.scales)
        )
        inequalities, is_included = self.matrix[:count] * self.scales, np.zeros(len(slack), bool)
        while (
            new := (np.concatenate((inequalities @ step, step, -step)) > slack) > is_included
        ).any():
            is_included |= new
            bound_indices = np.flatnonzero(is_included[count:])
            bound_rows = np.zeros((len(bound_indices), n))
            signs = np.where(bound_indices < n, 1.0, -1.0)
            bound_rows[np.arange(len(bound_indices)), bound_indices % n] = signs
            rows = np.concatenate((inequalities[is_included[:count]], bound_rows))
            tangents = rows - rows @ self.basis.T @ self.basis
            correction = _solve_least_distance(tangents, slack[is_included] - rows @ base_step)
            if correction is None:
                return None
            step = base_step + correction
        return step


def _solve_least_distance(rows: Matrix, limits: Vector) -> Vector | None:
    """Minimise ‖u‖ for rows @ u <= limits (Lawson and Hanson, Solving least squares, ch. 23)."""
    norms = np.linalg.norm(rows, axis=1)
    is_variable = norms > RANK_TOLERANCE  # the equalities determine the other rows
    rows, limits = (
        rows[is_variable] / norms[is_variable, None],
        (limits / norms.clip(RANK_TOLERANCE))[is_variable],
    )
    if (unit := -limits.min(initial=0)) <= 0:
        return np.zeros(rows.shape[1])
    system = -np.vstack((rows.T, limits / unit))
    target = np.append(np.zeros(rows.shape[1]), 1.0)
    residual = system @ nnls(system, target, maxiter=100 * len(rows))[0] - target
    return None if residual[-1] > -1e-14 else -unit * residual[:-1] / residual[-1]
