"""Step-size adaptation from a line search with two points."""

import math

import numpy as np

from esker import Model, Points, Rows, Signals, State, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.selectors.plus import reject_single_parent

MIN_SHIFT = 1e-6  # in units of sigma; a smaller shift of the mean has no reliable direction
STATIONARY_DECAY = 0.5  # of ln(sigma) in n generations in which the mean finds no improvement


@stateful("step-size.tpa", "smoothed_score previous_mean forward_row is_mean_stationary")
@part
class TwoPointStepSize:
    """Two-point adaptation (TPA): compare a step along the mean's last shift with its opposite.

    Sigma increases if the forward step ranks better. Akimoto and Hansen, Projection-based
    restricted covariance matrix adaptation (2016), with pycma's constants.
    """

    rate: float = fields.number(0.3, "The learning rate of the score.", above=0, at_most=1)

    min_popsize = 4
    provides = ("needs_barrier",)

    @hookimpl
    def start(self, mean: Vector, signals: Signals) -> None:
        reject_single_parent('step_size="tpa"', signals)
        self.smoothed_score = 0.0
        self.previous_mean = mean
        self.forward_row: int | None = None
        self.is_mean_stationary = False

    @hookimpl
    def propose(
        self,
        mean: Vector,
        scale: Vector | float,
        model: Model,
        rng: np.random.Generator,
        state: State,
    ) -> Points | None:
        shift, row = (mean - self.previous_mean) / scale, state.population.proposed
        self.previous_mean, self.forward_row = mean, None
        has_moved = np.count_nonzero(abs(shift) > MIN_SHIFT)
        self.is_mean_stationary = state.generation > 0 and not has_moved
        if self.is_mean_stationary or not state.generation or row + 2 > state.popsize:
            return None
        z = model.whiten(shift[None])
        step = scale * shift * math.sqrt(rng.chisquare(state.n) / np.vdot(z, z))
        self.forward_row = row
        return np.array([mean + step, mean - step])

    @hookimpl
    def update_step_size(self, sigma: float, order: Rows, n: int) -> float:
        if self.forward_row is None:
            return sigma * math.exp(-STATIONARY_DECAY / n) if self.is_mean_stationary else sigma
        rows = order.tolist()
        rank_difference = rows.index(self.forward_row + 1) - rows.index(self.forward_row)
        score = math.copysign(math.sqrt(abs(rank_difference) / (len(rows) - 1)), rank_difference)
        self.smoothed_score += self.rate * (score - self.smoothed_score)
        damping = 0.7 + 2 * math.log(n) + 2 * math.log(max(1, len(rows) - n))
        return sigma * math.exp(self.smoothed_score / damping)
