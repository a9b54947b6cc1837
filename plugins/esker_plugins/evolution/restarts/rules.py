"""The restart parts, which differ only in how they configure the next run."""

import math

import numpy as np

from esker import SearchContext, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.restarts.base import STATE_KEYS, RestartConfig, RestartRule

LIMIT_DOC = "The maximum restart count. The default is 9, or unlimited with a budget or max_time."
MAX_DOUBLING_COUNT = 9


@stateful("restart.ipop", STATE_KEYS, version=2)
@part
class IpopRestarts(RestartRule):
    """Restart with an increasing population size (IPOP).

    Auger and Hansen, A restart CMA evolution strategy with increasing population size (2005).
    """

    growth: float = fields.number(2.0, "The factor on the popsize.", at_least=1)
    limit: int | None = fields.count(None, LIMIT_DOC, at_least=0)

    def configure_restart(self, inner: SearchContext, evaluation_count: int) -> RestartConfig:
        exponent = min(self.run_count * math.log2(self.growth), MAX_DOUBLING_COUNT)
        popsize = round(2**exponent * inner.popsize)
        return RestartConfig(sample_start_point(inner), inner.initial.sigma, popsize)


@stateful(
    "restart.bipop",
    f"{STATE_KEYS} regime evaluation_counts doubling_count last_large_evaluation_count",
    version=2,
)
@part
class BipopRestarts(RestartRule):
    """Divide the evaluations between increasing populations and small, local runs (BIPOP).

    Hansen, Benchmarking a BI-population CMA-ES on the BBOB-2009 function testbed (2009). As in
    pycma, the first run counts as small. A small popsize ranges up to the next large one.
    """

    limit: int | None = fields.count(None, f"{LIMIT_DOC} Small runs do not count.", at_least=0)

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        super().start_phase(context)
        self.regime = "small"
        self.evaluation_counts = {"large": 0, "small": 0}
        self.doubling_count = self.last_large_evaluation_count = 0

    def configure_restart(self, inner: SearchContext, evaluation_count: int) -> RestartConfig:
        self.evaluation_counts[self.regime] += evaluation_count
        if self.regime == "large":
            self.last_large_evaluation_count = evaluation_count
        mean, sigma = sample_start_point(inner), inner.initial.sigma
        if self.evaluation_counts["large"] <= self.evaluation_counts["small"]:
            self.regime = "large"
            self.doubling_count = min(self.doubling_count + 1, MAX_DOUBLING_COUNT)
            return RestartConfig(mean, sigma, inner.popsize * 2**self.doubling_count)
        self.regime = "small"
        u, v = inner.rng.random(2).tolist()
        popsize = int(inner.popsize * 2 ** ((self.doubling_count + 1) * u * u))
        budget = self.last_large_evaluation_count / 2
        return RestartConfig(mean, sigma * 10 ** (-2 * v), popsize, budget, is_counted=False)


@stateful("restart.around-best", STATE_KEYS, version=2)
@part
class RestartsAtBest(RestartRule):
    """Restart at the best point so far, to recover from premature convergence."""

    width: float = fields.number(1.0, "The new sigma, as a fraction of sigma0.", above=0)
    limit: int | None = fields.count(None, LIMIT_DOC, at_least=0)

    def configure_restart(self, inner: SearchContext, evaluation_count: int) -> RestartConfig:
        best_point = inner.status.best_point
        mean = inner.initial.mean if best_point is None else best_point
        return RestartConfig(mean, self.width * inner.initial.sigma, inner.popsize)


def sample_start_point(inner: SearchContext) -> Vector:
    """Sample uniformly within 4 sigma0 of x0 for a bounded variable, or else within sigma0."""
    initial = inner.initial
    lower, upper = inner.domain.compute_extent()
    radius = np.where(np.isfinite(upper - lower), 4, 1) * initial.sigma * initial.coordinate_scaling
    lower = np.maximum(lower, initial.mean - radius)
    return inner.rng.uniform(lower, np.minimum(upper, initial.mean + radius))
