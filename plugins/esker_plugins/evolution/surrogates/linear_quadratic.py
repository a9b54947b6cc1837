"""Evaluate points only until a model predicts the ranking of the others."""

import math

import numpy as np

from esker import Points, Request, Signals, State, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE
from esker_plugins.evolution.surrogates import quadratic
from esker_plugins.evolution.surrogates.model import MIN_ROW_COUNT, QuadraticModel

INITIAL_FRACTION = 0.02  # of a generation, evaluated before the first comparison, as in the paper
MIN_COMPARED_COUNT = 15  # Kendall's τ of fewer points is too noisy
MIN_INCREMENTAL_TAU = 0.7  # with `gives_up`, a lower τ requests all remaining points at once
MAX_FAILURE_TAU = 0.9  # a higher τ is no failure, even if every point was evaluated
MAX_SKIP_COUNT = 3  # generations without a fit, so that the model is still tried again


@stateful(
    "surrogate.lq",
    "model minimum requested_rows unevaluated_rows best_value failure_count skip_count is_disabled",
)
@part
class LinearQuadratic:
    """Rank by a quadratic model of the recent points, once it agrees with their true ranking.

    Hansen, A global surrogate assisted CMA-ES (2019). The model is fitted in the coordinates of
    the distribution, and its minimum joins the next generation. It publishes "agreement". With
    constraints, discrete variables or surviving parents, every point is evaluated.
    """

    agreement: float = fields.number(0.85, "The minimum Kendall's τ.", above=0, at_most=1)
    most_terms: int = fields.count(
        1000, "The maximum number of coefficients, which bounds the fitting time."
    )
    gives_up: bool = fields.flag(False, "Skip fits while the model repeatedly fails to agree.")
    batch: int = fields.count(1, "Points are evaluated in multiples of this.")

    slot = "surrogate"
    provides = ("agreement",)

    @hookimpl
    def start(self, n: int, popsize: int, state: State) -> bool:
        term_counts = [count for count in quadratic.count_terms(n) if count <= self.most_terms]
        self.model = QuadraticModel(n, term_counts or [0], popsize)
        self.minimum: Points | None = None
        self.requested_rows: list[int] = []
        self.best_value = math.inf  # in this generation
        self.failure_count = 0  # consecutive generations in which the model saved no evaluation
        self.skip_count = 0  # remaining generations without a fit
        return bool(term_counts) and not (state.domain.grid or state.domain.choices)

    @hookimpl
    def propose(self) -> Points | None:
        minimum, self.minimum = self.minimum, None
        return minimum

    @hookimpl
    def evaluate(
        self, trials: list[list[float]], signals: Signals, state: State
    ) -> Request | Vector:
        model, count = self.model, len(trials)
        if not any(trials):
            return self._start_generation(count, state)
        values = np.array([trials[row][0] for row in self.requested_rows])
        if self.is_disabled:
            return values
        # In reverse, so that the best points are dropped last.
        model.add_points(state.x[self.requested_rows[::-1]], values[::-1])
        self.best_value = min(self.best_value, values.min())
        if self.skip_count:
            self.skip_count -= 1
            return values

        model.fit_coefficients(state)
        evaluated_count = count - len(self.unevaluated_rows)
        signals["agreement"] = tau = model.compute_agreement(
            max(MIN_COMPARED_COUNT, int(min(1.2 * evaluated_count, 0.75 * count)))
        )
        has_failed = not abs(values).max() < MAX_FITTED_VALUE  # the model cannot predict failures
        if self.unevaluated_rows and (tau < self.agreement or has_failed):
            needs_all_rows = has_failed or (self.gives_up and tau < MIN_INCREMENTAL_TAU)
            return self._request_best_rows(
                count if needs_all_rows else math.ceil(evaluated_count / 2)
            )
        self.minimum = model.find_minimum(state)
        self.failure_count = (
            self.failure_count + 1
            if self.gives_up and not self.unevaluated_rows and tau <= MAX_FAILURE_TAU
            else 0
        )
        self.skip_count = min(max(self.failure_count - 1, 0), MAX_SKIP_COUNT)
        if not self.unevaluated_rows:
            return np.ravel(trials)
        return model.predicted + float(self.best_value - model.predicted.min())

    def _start_generation(self, count: int, state: State) -> Request:
        self.is_disabled = bool(state.status.constraint_layout.size or state.survivors)
        self.unevaluated_rows, self.best_value = list(range(count)), math.inf
        if self.is_disabled or self.skip_count:
            self.requested_rows, self.unevaluated_rows = self.unevaluated_rows, []
            return Request(self.requested_rows)
        self.model.fit_coefficients(state)
        initial_count = int(
            1 + max(INITIAL_FRACTION * count, MIN_ROW_COUNT + 1 - len(self.model.values))
        )
        return self._request_best_rows(max(initial_count, count // 2 if self.failure_count else 0))

    def _request_best_rows(self, count: int) -> Request:
        """Request the unevaluated rows with the lowest predicted values."""
        if self.model.coefficients is not None:
            self.unevaluated_rows.sort(key=self.model.predicted.tolist().__getitem__)
        count = math.ceil(count / self.batch) * self.batch
        self.requested_rows = self.unevaluated_rows[:count]
        self.unevaluated_rows = self.unevaluated_rows[count:]
        return Request(self.requested_rows)
