"""The default for several objectives: local models first, then whatever gains most volume."""

from copy import replace

import attrs
import numpy as np

from esker import Search, SearchContext, Vector, compose, fields, hookimpl, part, stateful
from esker_plugins.multiobjective.jobs import Job, Proposer, Results
from esker_plugins.multiobjective.model_proposer import ModelProposer
from esker_plugins.multiobjective.scalarized import ScalarizedProposer
from esker_plugins.multiobjective.search import ParetoSearch
from esker_plugins.multiobjective.variation import VariationProposer
from esker_plugins.multiobjective.working_front import WorkingFront

MODEL, INTERPOLATION, DIFFERENCES, RESTARTS = range(4)
MIN_FRACTIONS = (0.1, 0.03, 0.05, 0.2)
# The volume expected from finding another basin, which recent gains do not show.
PRIOR_GAINS = (0, 0, 3e-4, 1e-3)
MAX_FULL_COVARIANCE_SIZE = 1000
# In units of n + 5 evaluations.
VARIATION_START, MODEL_DECLINE_START, RESTARTS_START = 5, 80, 100


@stateful("multiobjective.portfolio")
@part
class ParetoPortfolio:
    """Start with trust regions on quadratic models, and add evolutionary searches over time.

    Those are interpolation along the front, differential evolution, and restarts of the inner
    search on scalarizations. Evaluations are allocated by recent hypervolume gain per evaluation.
    """

    max_model_variables: int = fields.count(60, "The maximum n for the models.", at_least=0)

    slot = "multiobjective"
    provides = ("multiobjective",)

    @hookimpl
    def wrap_search(self, inner: SearchContext) -> Search:
        # A surrogate or a noise handler would keep values of an outdated scalarization.
        composition = replace(inner.composition, surrogate=None, noise=None)
        n = len(inner.initial.mean)
        if n > MAX_FULL_COVARIANCE_SIZE and composition.labels["covariance"] in (
            "full",
            "esker.full",
        ):
            composition = compose(
                composition, covariance="esker.diagonal", sampler="esker.gaussian"
            )
        has_model = n + sum(inner.domain.choices) <= self.max_model_variables
        return ParetoSearch(
            attrs.evolve(inner, composition=composition),
            lambda inner, front: PortfolioProposer(inner, front, has_model),
        )


@stateful(
    "multiobjective.portfolio-proposer", "inner front proposers gains counts credits result_count"
)
class PortfolioProposer:
    """Each proposer earns credit at its fraction, and the highest credit creates a job."""

    def __init__(self, inner: SearchContext, front: WorkingFront, has_model: bool) -> None:
        self.inner, self.front = inner, front
        self.proposers: dict[int, Proposer] = {
            INTERPOLATION: VariationProposer(inner, front, is_interpolating=True),
            DIFFERENCES: VariationProposer(inner, front, is_interpolating=False),
            RESTARTS: ScalarizedProposer(inner, front),
        }
        if has_model:
            self.proposers[MODEL] = ModelProposer(inner, front)
        self.gains, self.counts, self.credits = np.zeros(4), np.zeros(4), np.zeros(4)
        self.result_count = 0

    def create_job(self) -> Job:
        fractions = self._compute_fractions()
        index = int(np.where(fractions > 0, self.credits + fractions, -np.inf).argmax())
        job = self.proposers[index].create_job()
        job.owner_index = index
        self.credits += fractions * len(job.points)
        self.credits[index] -= len(job.points)
        return job

    def observe(self, results: Results, job: Job | None) -> None:
        for index, proposer in self.proposers.items():
            proposer.observe(results, job if job and job.owner_index == index else None)
        if job is None:
            return
        count = len(results.points)
        self.result_count += count
        decay = np.exp(-count / (0.15 * self.result_count + 10))
        self.gains *= decay
        self.counts *= decay
        # Rows of one job often cover the same volume, so the sum would overstate their gain.
        self.gains[job.owner_index] += np.linalg.norm(self.front.compute_gains(results).clip(max=1))
        self.counts[job.owner_index] += count

    def complete_job(self, job: Job, results: Results) -> None:
        self.proposers[job.owner_index].complete_job(job, results)

    def _compute_fractions(self) -> Vector:
        n, has_model = len(self.inner.initial.point), MODEL in self.proposers
        progress = self.result_count / (n + 5)
        is_active = np.array([has_model, False, False, not has_model])
        is_active[[INTERPOLATION, DIFFERENCES]] = progress > VARIATION_START
        is_active[RESTARTS] |= progress > RESTARTS_START
        rates = self.gains / (self.counts + 1) + np.divide(PRIOR_GAINS, self.result_count + 1)
        rates *= is_active
        fractions = rates / (rates.sum() + 1e-300) + is_active * MIN_FRACTIONS
        fractions /= fractions.sum()
        # A model step takes the time of about 50 other steps.
        if fractions[MODEL] > (limit := max((MODEL_DECLINE_START / (progress + 1)) ** 2, 0.005)):
            fractions[MODEL] = 0
            fractions *= (1 - limit) / fractions.sum()
            fractions[MODEL] = limit
        return np.asarray(fractions)
