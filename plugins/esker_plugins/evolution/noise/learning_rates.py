"""Reduce the learning rates while the updates are dominated by noise."""

import math

import numpy as np

from esker import Matrix, Model, Request, Signals, State, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.models.diagonal import DiagonalModel, IdentityModel
from esker_plugins.evolution.models.memory import require_memory

MEAN_BETA, COVARIANCE_BETA = 0.1, 0.03  # the paper's learning rates of the moving averages
MAX_RATE_CHANGE = 0.1  # the paper's γ, which limits the change of ln(η) to γ η


@stateful("noise.adaptive-rate", "beta rate average mean_square")
class AdaptiveRate:
    """A learning rate η that follows the signal-to-noise ratio of the updates."""

    def __init__(self, beta: float) -> None:
        self.beta, self.rate = beta, 1.0
        self.average: Vector | float = 0.0
        self.mean_square = 0.0

    def update(self, change: Vector, target: float) -> float:
        beta = self.beta
        self.average = (1 - beta) * self.average + beta * change
        self.mean_square += beta * (float(np.vdot(change, change)) - self.mean_square)
        signal = float(np.vdot(self.average, self.average))
        if self.mean_square > signal:
            ratio = (signal - self.mean_square * beta / (2 - beta)) / (self.mean_square - signal)
            direction = min(max(ratio / (target * self.rate) - 1, -1), 1)
            log_change = min(MAX_RATE_CHANGE * self.rate, beta) * direction
            self.rate = min(1.0, self.rate * math.exp(log_change))
        return self.rate


@stateful("noise.lra", "mean_rate covariance_rate old_mean old_sigma old_covariance whitening")
@part
class LearningRateAdaptation:
    """Apply a fraction of each update, adapted to its signal-to-noise ratio (LRA).

    Nomura, Akimoto and Ono, CMA-ES with learning rate adaptation (2023). It needs no further
    evaluations, and publishes the rates as "mean_rate" and "covariance_rate". A generation takes
    O(n) time with a diagonal covariance, and O(n³) otherwise.
    """

    target: float = fields.number(
        1.4, "The target signal-to-noise ratio per unit of rate, α.", above=0
    )

    provides = ("noisy", "mean_rate", "covariance_rate")
    needs = {"assignable": "it interpolates between consecutive covariance matrices"}

    @hookimpl
    def start(self, n: int, popsize: int, state: State) -> None:
        if not is_diagonal(state.model):
            require_memory(n, popsize, matrix_count=10)
        self.mean_rate = AdaptiveRate(MEAN_BETA)
        self.covariance_rate = AdaptiveRate(COVARIANCE_BETA)

    @hookimpl
    def evaluate(self, trials: list[list[float]], state: State) -> Request | Vector:
        if trials[0]:
            return np.ravel(trials)
        self.old_mean = state.mean
        self.old_sigma = state.sigma
        self.old_covariance = read_covariance(model := state.model)
        identity = np.ones(state.n) if is_diagonal(model) else np.eye(state.n)
        self.whitening = model.whiten(identity)  # for rows
        return Request(range(len(trials)))

    @hookimpl
    def adjust(self, n: int, signals: Signals, state: State) -> None:
        step = state.mean - self.old_mean
        model, old_mean_rate, whitening = state.model, self.mean_rate.rate, self.whitening
        change = (state.sigma / self.old_sigma) ** 2 * read_covariance(model) - self.old_covariance
        multiply = np.multiply if is_diagonal(model) else np.matmul
        scaled_step = step / state.distribution.coordinate_scaling / self.old_sigma
        mean_rate = self.mean_rate.update(multiply(scaled_step, whitening), self.target)
        whitened_change = multiply(multiply(whitening.T, change), whitening)
        rate = self.covariance_rate.update(whitened_change / 2**0.5, self.target)
        signals["mean_rate"], signals["covariance_rate"] = mean_rate, rate

        state.mean = self.old_mean + mean_rate * step
        if survivors := state.survivors:  # or the next update would apply the rest of the step
            state.survivors = survivors._replace(x=survivors.x - (1 - mean_rate) * step)
        covariance = self.old_covariance + rate * change
        if is_diagonal(model):
            scale = math.exp(np.log(covariance).mean() / 2)
            if isinstance(model, DiagonalModel):
                model.standard_deviations = np.sqrt(covariance) / scale
        else:
            scale = math.exp(np.linalg.slogdet(covariance)[1] / (2 * n))
            model.assign(covariance / scale**2)  # type: ignore[attr-defined]
        state.rescale(self.old_sigma * scale * old_mean_rate / mean_rate / state.sigma)


def is_diagonal(model: Model) -> bool:
    return isinstance(model, DiagonalModel | IdentityModel)


def read_covariance(model: Model) -> Matrix:
    """Return C, or only its diagonal if it has no other entries."""
    return model.deviations() ** 2 if is_diagonal(model) else model.matrix()
