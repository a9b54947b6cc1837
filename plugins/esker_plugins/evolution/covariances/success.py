"""The covariance update of the (1+1)-CMA-ES."""

import math
from collections import deque

import numpy as np

from esker import Matrix, Model, Points, Signals, State, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.covariances.rates import CORRELATION_LEARNING_CONFLICTS
from esker_plugins.evolution.models.factor import FactorModel, add_outer_products
from esker_plugins.evolution.models.memory import require_memory
from esker_plugins.evolution.numerics.paths import update_evolution_path

ANCESTOR_COUNT = 5
STALL_SUCCESS_RATE = 0.44  # p_thresh: above it, sigma is too small and the path would elongate C


@stateful("covariance.cholesky", "path ancestor_values")
@part
class SuccessCholesky:
    """The Cholesky update of the (1+1)-CMA-ES: a rank-one update of the factor after a success.

    Suttorp, Hansen and Igel, Efficient covariance matrix update for variable metric evolution
    strategies (2009), with the active update of Arnold and Hansen (2010).
    """

    active: bool = fields.flag(
        True, "Decrease the variance along a step that is worse than its fifth ancestor."
    )

    provides = ("assignable", "correlations")
    needs = {"success": "it learns from the steps that improve on a surviving parent"}
    refuses = CORRELATION_LEARNING_CONFLICTS

    @hookimpl
    def create_model(self, n: int, popsize: int, correlation: Matrix | None) -> Model:
        require_memory(n, popsize)
        self.path = np.zeros(n)
        self.ancestor_values: deque[float] = deque(maxlen=ANCESTOR_COUNT)
        return FactorModel(n, correlation, has_inverse=True)

    @hookimpl
    def update_covariance(
        self, model: FactorModel, y: Points, z: Points, signals: Signals, n: int, state: State
    ) -> None:
        values, ancestors = state.population.values, self.ancestor_values
        if signals["success"]:
            ancestors.append(values.item(0))
            is_stalled = signals.get("success_rate", 0) >= STALL_SUCCESS_RATE
            self._update_after_success(model, y[0], is_stalled, n)
        elif self.active and len(ancestors) == ANCESTOR_COUNT and values.item(-1) > ancestors[0]:
            squared_norm = z[-1].dot(z[-1])
            # The second term keeps C positive definite.
            rate = min(0.4 / (n**1.6 + 1), 1 / max(2 * squared_norm - 1, 1))
            _apply_rank_one_update(model, 1 + rate, -rate, y[-1:], z[-1:])

    def _update_after_success(
        self, model: FactorModel, step: Vector, is_stalled: bool, n: int
    ) -> None:
        c_c, rate = 2 / (n + 2), 2 / (n * n + 6)
        self.path = update_evolution_path(self.path, c_c, 0 if is_stalled else 1, step)
        decay_factor, path = 1 - rate + is_stalled * rate * c_c * (2 - c_c), self.path[None]
        _apply_rank_one_update(model, decay_factor, rate, path, model.whiten(path))


def _apply_rank_one_update(model: FactorModel, a: float, b: float, v: Points, u: Points) -> None:
    """Set C ← a C + b v vᵀ, in the factor and its inverse. `v` is one row, and u = A⁻¹ v."""
    inverse = model.inverse
    assert inverse is not None
    r, root = math.sqrt(1 + b * np.vdot(u, u) / a), math.sqrt(a)
    gain = b / (a * (r + 1))  # equal to (r − 1) / ‖u‖², but also defined for u = 0
    model.update(root, root * gain * v, u)
    model.inverse = add_outer_products(1 / root, inverse, -gain / (r * root) * u, u.dot(inverse))
