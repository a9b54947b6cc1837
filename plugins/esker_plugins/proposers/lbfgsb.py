"""scipy's L-BFGS-B with finite differences, behind an ask and tell interface."""

import math

import numpy as np
lazy from scipy.optimize import Bounds, minimize

from esker import (
    Domain,
    Evaluations,
    InitialDistribution,
    Points,
    SearchContext,
    SearchReport,
    Vector,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.numerics.limits import MAX_VALUE

MAX_GRADIENT_COUNT = 40  # before L-BFGS-B restarts, which bounds the cost of a replay
MAX_BATCH_SIZE = 256  # keeps the memory linear in n
MIN_STEP_FRACTION = 1e-6  # of sigma0
DIFFERENCE_WIDTH = 1.5e-8  # relative: the square root of the machine epsilon


@stateful("polish.l-bfgs-b", "report solver labels", version=2)
@part
class Polish:
    """Refine the best point with L-BFGS-B when the search stops or the budget is nearly used.

    Byrd, Lu, Nocedal and Zhu, A limited memory algorithm for bound constrained optimization
    (1995). The search gets any budget that remains. Only real variables change, and infeasible
    points count as failures.
    """

    share: float = fields.number(0.1, "The fraction of the budget to reserve.", above=0, below=1)

    slot = "polish"
    refuses = {"noisy": "noise would dominate its finite differences"}
    requires = ("exact", "one-objective")
    needs_whole_batches = True

    @hookimpl
    def start_phase(self) -> None:
        self.report = SearchReport(defers_stop=True)
        self.solver: Lbfgsb | None = None

    @hookimpl
    def propose_points(self, context: SearchContext) -> Points | None:
        if self.solver is None:
            sigma0, loop, best = (
                context.space.sigma0,
                context.latest_loop,
                context.status.best_point,
            )
            steps = (
                np.maximum(loop.state.deviations, MIN_STEP_FRACTION * sigma0) if loop else sigma0
            )
            start, self.labels = np.split(
                context.initial.point if best is None else best, [len(steps)]
            )
            self.solver = Lbfgsb(context.domain, context.initial, start, steps)
        if self.solver.is_finished:
            return None
        points = self.solver.ask()
        return np.hstack((points, np.tile(self.labels, (len(points), 1))))

    @hookimpl
    def observe_results(self, evaluations: Evaluations, context: SearchContext) -> None:
        values, constraints = evaluations.values, evaluations.constraints
        if constraints is not None:
            values = np.where(context.ordering.compute_violation(constraints) == 0, values, np.inf)
        assert self.solver
        self.solver.tell(values)
        self.report.defers_stop = not self.solver.is_finished


class _UnevaluatedPointError(Exception):
    """L-BFGS-B requested a point that has not been evaluated."""


@stateful(
    "solver.l-bfgs-b", "lower upper initial_scale steps is_finished best start x responses values"
)
class Lbfgsb:
    """scipy keeps its state inside a callback loop, so each step replays the recorded responses."""

    responses: list[tuple[float, Vector]]  # the value and gradient of each point since `start`
    values: list[float]  # at the current point and its neighbours

    def __init__(
        self, domain: Domain, initial: InitialDistribution, x: Vector, steps: Vector
    ) -> None:
        """`steps` holds the initial step length for each variable."""
        self.lower, self.upper, self.steps = domain.lower, domain.upper, steps
        self.initial_scale = initial.sigma * initial.coordinate_scaling
        self.is_finished = False
        self.best = (math.inf, x)
        self._restart_solver()

    def ask(self) -> Points:
        # Over the batches of one gradient, row 0 is the point, and row j + 1 moves variable j.
        rows = np.arange(len(self.values), min(len(self.values) + MAX_BATCH_SIZE, len(self.x) + 1))
        points, moved = np.tile(self.x, (len(rows), 1)), rows[rows > 0] - 1
        points[rows > 0, moved] = self._compute_perturbed_coordinates()[moved]
        return points

    def tell(self, values: Vector) -> None:
        self.values += values.tolist()
        if len(self.values) <= len(self.x):
            return
        value, perturbed_values = self.values[0], np.array(self.values[1:])
        if value < self.best[0]:
            self.best = (value, self.x)
        if max(map(abs, self.values)) < MAX_VALUE:
            self.responses.append(
                (
                    value,
                    (perturbed_values - value) / (self._compute_perturbed_coordinates() - self.x),
                )
            )
        elif self.responses:  # a failure: report an increase, so that the line search backtracks
            start_value, gradient = self.responses[0]
            self.responses.append(
                (start_value + abs(gradient).dot(self.steps), np.zeros(len(self.x)))
            )
        if not (self.responses and self._replay_solver()):
            self.values = []
            self.is_finished = True
        elif len(self.responses) >= MAX_GRADIENT_COUNT:
            self._restart_solver()

    def _restart_solver(self) -> None:
        self.start = self.x = self.best[1]
        self.responses, self.values = [], []

    def _compute_perturbed_coordinates(self) -> Vector:
        """Return each coordinate plus a small step towards its farther bound."""
        x = self.x
        length = DIFFERENCE_WIDTH * np.maximum(abs(x), self.initial_scale)
        moved = np.where(self.upper - x >= x - self.lower, x + length, x - length)
        return moved.clip(self.lower, self.upper)

    def _replay_solver(self) -> bool:
        """Find the next point to evaluate. Return False if L-BFGS-B has finished."""
        start, steps, lower, upper = self.start, self.steps, self.lower, self.upper
        start_value, gradient = self.responses[0]
        # Normalise, so that the units of f do not matter.
        value_scale = float(np.linalg.norm(gradient * steps)) or 1.0
        recorded = iter(self.responses)

        def replay_objective(u: Vector) -> tuple[float, Vector]:
            if (response := next(recorded, None)) is None:
                self.x, self.values = (start + steps * u).clip(lower, upper), []
                raise _UnevaluatedPointError
            return (response[0] - start_value) / value_scale, response[1] * steps / value_scale

        bounds = Bounds((lower - start) / steps, (upper - start) / steps)
        try:
            minimize(
                replay_objective,
                np.zeros(len(start)),
                jac=True,
                method="L-BFGS-B",
                bounds=bounds,
                options={"ftol": 0, "gtol": 0, "maxls": 12},
            )
        except _UnevaluatedPointError:
            return True
        return False
