"""The step-size adaptation of the natural evolution strategies."""

import math
from typing import NamedTuple

import numpy as np

from esker import Points, Weights, compute_default_popsize, fields, hookimpl, part, stateful

MAX_MU_EFF_FRACTION = 0.4  # of the default popsize; the paper's populations stay below it


@stateful("rates.xnes", "eta")
class XnesRates(NamedTuple):
    eta: float


@stateful("step-size.xnes", "weights rates")
@part
class NaturalStepSize:
    """Follow the natural gradient of sigma, which is positive if the better steps are longer.

    Glasmachers et al., Exponential natural evolution strategies (2010).
    """

    rates_from: str = fields.choice(
        "krause", 'The source of the learning rate: Krause et al. (2017), or "xnes".', "xnes"
    )

    refuses = {
        "no_length_signal": "on a linear function, the better half of the steps is not longer",
        "success": "it uses the lengths of the selected steps, and a surviving parent has no step",
    }

    @hookimpl
    def set_rates(self, n: int, weights: Weights) -> None:
        if self.rates_from == "xnes":
            self.weights, eta = weights.signed, compute_xnes_rate(n)
        else:
            mu_eff = min(weights.mu_eff, MAX_MU_EFF_FRACTION * compute_default_popsize(n))
            self.weights, eta = weights.positive, mu_eff / math.log(max(n, 2))
        self.rates = XnesRates(eta)

    @hookimpl
    def update_step_size(self, sigma: float, z: Points, n: int) -> float:
        gradient = self.weights.dot(np.vecdot(z, z) - n) / (2 * n)
        return sigma * math.exp(max(-1, min(1, self.rates.eta * gradient)))


def compute_xnes_rate(n: int) -> float:
    return 0.6 * (3 + math.log(n)) / (n * math.sqrt(n))
