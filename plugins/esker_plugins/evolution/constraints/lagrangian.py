"""An augmented Lagrangian whose coefficients are fitted to the recent samples."""

from statistics import NormalDist

import numpy as np
lazy from scipy.optimize import nnls

from esker import Points, Rows, State, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.numerics.limits import MAX_VALUE

MAX_SLACK = 10  # in standard deviations; a constraint with more gets no multiplier
MIN_FITTED_COUNT = 50
MIN_FEASIBLE_FRACTION = 0.02  # of the samples around an optimum
MAX_ROWS_PER_TYPICAL_ROW = 3  # with fewer typical rows, all finite rows are fitted
MIN_ROW_COUNT = 4  # for a fit of the multipliers
MAX_WINDOW_VARIABLE_COUNT = 100  # further variables do not lengthen the window of fitted rows
WINDOW_LEARNING_RATE = 0.3  # of ln(ω), per window of new rows
SLACK_COST = 0.3  # per standard deviation; it favours the constraints that are nearly active
RIDGE = 1e-6  # makes the multipliers of dependent constraints unique
MAX_ITERATIONS_PER_COLUMN = 100  # of nnls, whose default can be too few
MIN_RESIDUAL_SCALE = 1e-3  # keeps ω positive where the multipliers cancel all of f
CONCAVITY_WEIGHT = 8  # where f is concave across a constraint, ω must outweigh that curvature
INFEASIBLE_EXCESS = 0.7  # in standard deviations; a larger median violation increases ω
MAX_LOG_WEIGHT_OFFSET = 5  # limits that increase
STALLED_EXCESS = 100  # in standard deviations; at that limit, no feasible point is nearby
RECOVERY_FACTOR = 100  # a violation that falls by this factor ends a stall
MAX_LOG_WEIGHT = 600  # keeps ω and 1 / ω finite


@stateful(
    "constraint-handler.lagrangian",
    "recent_rows max_row_count learning_rate multipliers log_weights stalled_violation "
    "log_weight_offsets is_stalled",
)
@part
class AugmentedLagrangian:
    """Rank by f + γ g + ω g² / 2 for each constraint g that is nearly active.

    Atamna, Auger and Hansen, Augmented Lagrangian constraint handling for CMA-ES (2016). Here the
    multipliers γ are those that best cancel the variation of f over the recent samples, and ω
    follows the residual. So the units of f and g do not matter, and the mean is never
    evaluated.
    """

    stiffness: float = fields.number(
        1.5, "ω var(g), divided by the standard deviation of f + γ g.", above=0
    )

    @hookimpl
    def start(self, state: State) -> None:
        count = state.status.constraint_layout.size
        self.recent_rows = np.empty((0, 1 + count))  # a value and its constraints in each row
        unknown_count = min(state.n, MAX_WINDOW_VARIABLE_COUNT) + min(count, state.n)
        self.max_row_count = max(state.popsize, 2 * unknown_count + MIN_ROW_COUNT)
        self.learning_rate = WINDOW_LEARNING_RATE * state.popsize / self.max_row_count
        self.multipliers = np.zeros(count)
        self.log_weights: Vector | None = None  # of ω
        self.stalled_violation = 0.0  # the minimum violation when the search stalled
        self.log_weight_offsets = np.zeros(count)  # they grow while the samples stay infeasible
        self.is_stalled = False

    @hookimpl
    def penalize(self, values: Vector, constraints: Points, state: State) -> Vector:
        is_finite, layout = abs(values) < MAX_VALUE, state.status.constraint_layout
        if not is_finite.any():  # the constraints may still lead to a region where f is finite
            violation: Vector = layout.sum_violations(state.violations)
            return violation if violation.min() > 0 else values
        table = np.column_stack((values, constraints))
        rows, is_typical = table[is_finite], self._find_typical_rows(is_finite, state)
        new_row_count = max(1, np.count_nonzero(is_typical[: state.popsize]))
        new_rows = table[is_typical][:new_row_count]
        self.recent_rows = np.concatenate((self.recent_rows, new_rows))[-self.max_row_count :]
        inequality_count = layout.inequality_count
        medians = np.sort(table[is_typical], axis=0)[np.count_nonzero(is_typical) // 2]
        gamma, omega = self._update_coefficients(medians, inequality_count, state.n)
        if self._detect_infeasibility(state.status.best_violation):
            totals: Vector = np.where(is_finite, layout.sum_violations(state.violations), np.inf)
            return totals

        floor = -gamma / omega  # below this, an inequality has no effect
        floor[inequality_count:] = -np.inf
        g = np.maximum(rows[:, 1:] + self._compute_margins(gamma, inequality_count, state.n), floor)
        with np.errstate(over="ignore"):
            lagrangian = rows[:, 0] + g.dot(gamma) + (g * g).dot(omega / 2)
        # Terminators read the values, and L converges long before f and g do. So each rank gets
        # a value that converges at their rate.
        merits = np.sort(lagrangian + abs(g).dot(abs(gamma)))
        ranked = values.copy()
        ranked[is_finite] = merits[np.sort(lagrangian).searchsorted(lagrangian)]
        return ranked

    def _compute_margins(self, gamma: Vector, inequality_count: int, n: int) -> Vector | float:
        """Tighten the inequalities where many meet, or hardly any sample would satisfy them all."""
        active_count = min(n, int(np.count_nonzero(gamma[:inequality_count])))
        if (probability := MIN_FEASIBLE_FRACTION ** (1 / max(active_count, 1))) <= 0.5:
            return 0.0
        margins: Vector = NormalDist().inv_cdf(probability) * self.recent_rows[:, 1:].std(axis=0)
        margins[inequality_count:] = 0
        return margins

    def _find_typical_rows(self, is_finite: Rows, state: State) -> Rows:
        """Exclude rows with other integers or labels, whose jumps would dominate the fit."""
        is_typical = is_finite
        if state.labels is not None:
            is_typical = is_typical & (state.population.labels == state.labels).all(axis=1)
        if len(settled_columns := state.signals.get("settled", ())) and (grid := state.domain.grid):
            mean_integers = grid.to_integers(state.mean[grid.columns])
            is_same = grid.to_integers(state.x[:, grid.columns]) == mean_integers
            is_typical = is_typical & is_same[:, np.isin(grid.columns, settled_columns)].all(axis=1)
        max_count = MAX_ROWS_PER_TYPICAL_ROW * np.count_nonzero(is_typical)
        is_representative = max_count >= np.count_nonzero(is_finite)
        return is_typical if is_representative and len(settled_columns) < state.n else is_finite

    def _detect_infeasibility(self, min_violation: float) -> bool:
        """Return whether to rank by violation alone, since no feasible point is nearby."""
        if min_violation <= self.stalled_violation / RECOVERY_FACTOR:
            self.stalled_violation = 0.0
        if not self.stalled_violation and self.is_stalled and min_violation < np.inf:
            self.stalled_violation = min_violation
        return self.stalled_violation > 0

    def _update_coefficients(
        self, medians: Vector, inequality_count: int, n: int
    ) -> tuple[Vector, Vector]:
        """Return γ and ω, given the median of each column in this generation."""
        centered = self.recent_rows - self.recent_rows.mean(axis=0)
        scales = np.sqrt(np.vecdot(centered.T, centered.T) / len(centered))
        scales = np.where(scales > 0, scales, np.where(medians != 0, abs(medians), 1))
        centered /= scales * len(centered) ** 0.5
        f, g, excess = centered[:, 0], centered[:, 1:], medians[1:] / scales[1:]
        excess[inequality_count:] = abs(excess[inequality_count:])

        slack = np.maximum(-excess - 1, 0)
        max_count = max(MIN_FITTED_COUNT, n + n // 4)  # at most n constraints are independent
        if np.count_nonzero(slack < MAX_SLACK) > max_count:
            previous = self.multipliers * scales[1:] / scales[0]
            order = _rank_candidates(f, g, slack, previous, inequality_count, 4 * max_count // 5)
            slack[order[max_count:]] = np.inf
        gamma = _fit_multipliers(f, g, slack, inequality_count)
        residual = f + g.dot(gamma)
        squares = len(g) ** 0.5 * (g * g - 1 / len(g))
        concavity = np.maximum(0, -residual.dot(squares)) / (np.vecdot(squares.T, squares.T) + 0.5)
        residual_norm = max(float(np.linalg.norm(residual)), MIN_RESIDUAL_SCALE)
        residual_scale = residual_norm + CONCAVITY_WEIGHT * concavity
        self.multipliers = gamma * scales[0] / scales[1:]

        change = self.learning_rate * np.where(excess > INFEASIBLE_EXCESS, 1, -0.5)
        offsets = np.minimum(np.maximum(self.log_weight_offsets + change, 0), MAX_LOG_WEIGHT_OFFSET)
        is_stalled = (offsets == MAX_LOG_WEIGHT_OFFSET) & (excess > STALLED_EXCESS)
        self.log_weight_offsets, self.is_stalled = offsets, bool(np.count_nonzero(is_stalled))
        target_log_weights = (
            np.log(self.stiffness * residual_scale * scales[0]) - 2 * np.log(scales[1:]) + offsets
        )
        if self.log_weights is None or len(centered) < self.max_row_count:
            self.log_weights = target_log_weights
        self.log_weights = self.log_weights + self.learning_rate * (
            target_log_weights - self.log_weights
        )
        log_weights: Vector = np.maximum(self.log_weights, -MAX_LOG_WEIGHT)
        log_weights = np.minimum(log_weights, MAX_LOG_WEIGHT)
        return self.multipliers, np.exp(log_weights)


def _rank_candidates(
    f: Vector, g: Points, slack: Vector, gamma: Vector, inequality_count: int, kept_count: int
) -> Rows:
    """Order the constraints for a fit of bounded size, in time linear in their number.

    The equalities and the `kept_count` largest previous multipliers come first. The others follow
    by how much each would reduce the residual, so the fit converges over the generations.
    """
    gains = -(f + g.dot(gamma)).dot(g) / np.hypot(1, SLACK_COST * slack)
    kept = (-gamma).argsort(kind="stable")[:kept_count]
    gains[kept[gamma[kept] > 0]] = gains[inequality_count:] = np.inf
    order: Rows = np.where(slack < MAX_SLACK, -gains, np.inf).argsort(kind="stable")
    return order


def _fit_multipliers(f: Vector, g: Points, slack: Vector, inequality_count: int) -> Vector:
    """Return the γ that minimises ‖f + g γ‖ plus a cost for slack, ≥ 0 for inequalities."""
    active = np.flatnonzero(slack < MAX_SLACK)
    if not len(active) or len(f) < MIN_ROW_COUNT:
        return np.zeros(len(slack))
    active = active[slack[active].argsort(kind="stable")[: 2 * len(f)]]  # more are not identifiable
    columns = np.concatenate((active, active[active >= inequality_count]))
    signs = np.where(np.arange(len(columns)) < len(active), 1.0, -1.0)
    system = np.concatenate((g[:, columns] * signs, np.diag(RIDGE + SLACK_COST * slack[columns])))
    max_iteration_count = MAX_ITERATIONS_PER_COLUMN * len(columns)
    fit = nnls(system, np.concatenate((-f, 0 * signs)), maxiter=max_iteration_count)[0]
    return np.bincount(columns, fit * signs, len(slack)).astype(float)
