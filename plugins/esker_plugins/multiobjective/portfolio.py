"""The default for several objectives: local models first, then whatever gains most volume."""

import numpy as np

from esker import Condition, Phase, PhaseRun, Points, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.numerics.limits import TINY
from esker_plugins.multiobjective.front_search import STATE_KEYS, FrontSearch
from esker_plugins.multiobjective.model_proposer import ParetoTrustRegions
from esker_plugins.multiobjective.results import Results
from esker_plugins.multiobjective.scalarized_restarts import ScalarizedRestarts
from esker_plugins.multiobjective.variation import Variation

MEMBERS = frozendict(
    {
        "pareto-trust-regions": ParetoTrustRegions(),
        "front-interpolation": Variation(is_interpolating=True),
        "differential-evolution": Variation(is_interpolating=False),
        "scalarized-restarts": ScalarizedRestarts(),
    }
)
MODEL, RESTARTS = 0, 3
MIN_FRACTIONS = (0.1, 0.03, 0.05, 0.2)
# The volume expected from finding another basin, which recent gains do not show.
PRIOR_GAINS = (0, 0, 3e-4, 1e-3)
STARTS = (0, 5, 5, 100)  # in units of n + 5 evaluations
# A model step takes the time of about 50 other steps, so its fraction declines, down to a floor.
MODEL_DECLINE_START, MIN_MODEL_FRACTION = 80, 0.005
MEMORY_FRACTION, MIN_MEMORY = 0.15, 10  # of the evaluations whose gains count


def has_largest_deficit(phase: PhaseRun) -> bool:
    """It is furthest below its share, which follows its recent gain in hypervolume."""
    portfolio = phase.signals.get("portfolio")
    return bool(portfolio and portfolio.next_member == phase.label)


CONDITIONS = {"largest-deficit": Condition(has_largest_deficit)}


@stateful(
    "multiobjective.portfolio",
    f"{STATE_KEYS} gains counts credits issued_counts next_member",
    version=2,
)
@part
class ParetoPortfolio(FrontSearch):
    """Start with trust regions on quadratic models, and add evolutionary searches over time.

    Those are interpolation along the front, differential evolution, and restarts of the loop on
    scalarizations. Each is a phase. Evaluations are allocated by recent hypervolume gain per
    evaluation.
    """

    max_model_variables: int = fields.count(60, "The maximum n for the models.", at_least=0)

    provides = ("multiobjective", "padding")
    needs = {"archive": "it fits its models to all evaluations"}

    @property
    def phases(self) -> list[Phase]:
        members = [
            Phase(member, mode="concurrent", requires="largest-deficit", name=name)
            for name, member in MEMBERS.items()
        ]
        return [Phase(self, mode="concurrent"), *members]

    def start_search(self) -> None:
        self.context.signals.update(portfolio=self, front=self.front)
        self.gains, self.counts, self.credits = np.zeros((3, len(MEMBERS)))
        self.issued_counts, self.next_member = self._read_issued_counts(), ""

    @hookimpl
    def propose_points(self) -> Points | None:
        """Choose the member that proposes next. Each earns credit at its fraction."""
        fractions, issued_counts = self._compute_fractions(), self._read_issued_counts()
        new_counts, self.issued_counts = issued_counts - self.issued_counts, issued_counts
        self.credits += fractions * new_counts.sum() - new_counts
        index = np.where(fractions > 0, self.credits + fractions, -np.inf).argmax()
        self.next_member = list(MEMBERS)[index]
        return None

    def observe_foreign_results(self, results: Results, source: str | None) -> None:
        if source not in MEMBERS:
            return
        index, count = list(MEMBERS).index(source), len(results.points)
        decay = np.exp(-count / (MEMORY_FRACTION * (self.result_count + count) + MIN_MEMORY))
        self.gains *= decay
        self.counts *= decay
        # Rows of one batch often cover the same volume, so the sum would overstate their gain.
        self.gains[index] += np.linalg.norm(self.front.compute_gains(results).clip(max=1))
        self.counts[index] += count

    def _read_issued_counts(self) -> Vector:
        return np.array([self.context.issued_counts.get(name, 0) for name in MEMBERS], float)

    def _compute_fractions(self) -> Vector:
        context = self.context
        has_model = (
            len(context.initial.mean) + sum(context.domain.choices) <= self.max_model_variables
        )
        progress = self.result_count / (len(context.initial.point) + 5)
        is_active = progress > np.array(STARTS)
        is_active[MODEL], is_active[RESTARTS] = has_model, is_active[RESTARTS] or not has_model
        rates = self.gains / (self.counts + 1) + np.divide(PRIOR_GAINS, self.result_count + 1)
        rates *= is_active
        fractions = rates / (rates.sum() + TINY) + is_active * MIN_FRACTIONS
        fractions /= fractions.sum()
        limit = max((MODEL_DECLINE_START / (progress + 1)) ** 2, MIN_MODEL_FRACTION)
        if fractions[MODEL] > limit:
            fractions[MODEL] = 0
            fractions *= (1 - limit) / fractions.sum()
            fractions[MODEL] = limit
        return np.asarray(fractions)
