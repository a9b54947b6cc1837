"""The Bayesian search as a proposer."""

import math

import numpy as np

from esker import (
    Evaluations,
    PartError,
    Points,
    SearchContext,
    Stop,
    Vector,
    call_hook,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.numerics.blas import run_on_one_thread
from esker_plugins.proposers.bayesian.belief import Belief, select_rows
from esker_plugins.proposers.bayesian.cube import UnitCube
from esker_plugins.proposers.bayesian.parts import ExpectedImprovement, LatinHypercube
from esker_plugins.proposers.trust_region.multistart import is_remaining_budget_low
from esker_plugins.regression.gaussian_process import GaussianProcess
from esker_plugins.space.search_space import compute_key

MAX_EVALUATION_COUNT = 20  # per variable and 2 more, in a run without limits
# With a budget and no target, accuracy can wait. The count is per variable and 2 more.
LEAD_FRACTION, MAX_LEAD_COUNT = 0.7, 10
GAIN_LEARNING_RATE = 0.2
# Standard normal scores at the middles of 16 intervals, and their probabilities.
SCORES = np.linspace(-3.75, 3.75, 16)
PROBABILITIES = np.exp(-(SCORES**2) / 2) / np.exp(-(SCORES**2) / 2).sum()


@stateful(
    "global-search.bayesian",
    "context design design_points regressions acquisition best_value other_gain "
    "next_row_count skip_count refined_value lead_count",
)
@part
class BayesianSearch:
    """Propose the point that an acquisition function ranks best on a model of each output.

    It begins with a design. The slots `design`, `regression` and `acquisition` hold its parts.
    Constraints and failures weigh a score by the probability of feasibility, and several objectives
    are combined with random weights for each point.
    """

    design_size: int = fields.count(6, "The minimum number of points before the first fit.")
    max_rows: int = fields.count(200, "The most rows to fit: the best and the latest.", at_least=4)
    max_dimension: int = fields.count(200, "The maximum number of variables and options.")
    min_gain: float = fields.number(
        0.0,
        "If positive, later phases get the evaluation when the expected improvement is below "
        "their recent gain, or below this fraction of the distance from the best to the median.",
        at_least=0,
    )
    slot = "global_search"
    needs = {"archive": "it fits its models to all evaluations"}
    provides = ("multiobjective",)
    requires = ("within-max-dimension",)

    @property
    def stop(self) -> Stop | None:
        status, width = self.context.status, len(self.context.initial.point)
        limit = MAX_EVALUATION_COUNT * (width + 2)
        if status.is_unlimited and not self.min_gain and status.evaluation_count >= limit:
            return Stop("evaluations", f"It has had {limit} evaluations. Set a budget to continue.")
        return None

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        self.context = context
        self.design = context.copy_part("design", LatinHypercube())
        self.acquisition = context.copy_part("acquisition", ExpectedImprovement())
        self.regressions = [context.copy_part("regression", GaussianProcess())]  # by output
        self.design_points: list[Vector] = []
        self.best_value, self.other_gain = context.status.best_value, 0.0
        self.next_row_count = self.skip_count = 0  # after it has left evaluations to later phases
        self.refined_value = math.inf  # the best value when a local search last ended
        status, width = context.status, len(context.initial.point)
        is_first = status.evaluation_count < self.design_size
        has_horizon = status.budget < math.inf and status.target == -math.inf
        lead_count = min(LEAD_FRACTION * status.budget, MAX_LEAD_COUNT * (width + 2))
        self.lead_count = lead_count if is_first and has_horizon else 0

    @hookimpl
    def propose_points(self, count: int) -> Points | None:
        archive = self.context.status.archive
        if archive.row_count < self.next_row_count and self._may_yield():
            return None
        size = min(archive.row_count, self.max_rows) ** 2
        points = run_on_one_thread(self._choose_points, size, count)
        self.skip_count = 0 if points else self.skip_count + 1
        self.next_row_count = archive.row_count + self.skip_count  # a fit takes time
        return np.array(points) if points else None

    @hookimpl
    def observe_results(self) -> None:
        self.best_value = self.context.status.best_value

    @hookimpl
    def observe_other_results(self, evaluations: Evaluations, source: str | None) -> None:
        gain = self.best_value - self.context.status.best_value
        if source and 0 <= gain < math.inf:
            rate = 1 - (1 - GAIN_LEARNING_RATE) ** len(evaluations)
            self.other_gain += rate * (gain / len(evaluations) - self.other_gain)
        self.best_value = self.context.status.best_value

    def _choose_points(self, count: int) -> list[Vector]:
        context, archive, space = self.context, self.context.status.archive, self.context.space
        is_noisy, pending = context.composition.noise is not None, list(archive.pending_points)
        pending_keys, points = set(space.compute_keys(archive.pending_points)), list[Vector]()

        def is_known(key: str) -> bool:
            return key in pending_keys or (not is_noisy and key in archive)

        is_designed = archive.row_count + len(pending) >= self.design_size
        rows = select_rows(context, self.max_rows) if is_designed else None
        belief = Belief(context, rows, self.regressions, is_estimating=False) if rows else None
        while len(points) < count:
            if belief:
                believed = space.round_points(np.reshape(pending, (-1, len(context.initial.point))))
                belief.add_pending_points(believed[-self.max_rows :])
                candidates = belief.rank_candidates(self.acquisition, believed)
            else:
                candidates = self._take_design_point(count - len(points), len(pending))
            point = next((x for x in candidates if not is_known(compute_key(x))), None)
            if point is None:
                point = space.sample_new_point(context.initial.point, 1.0, is_known, context.rng)
            may_yield = not points and self._may_yield()
            if point is None or (belief and may_yield and self._is_gain_small(belief, point)):
                break
            points.append(point)
            pending.append(point)
            pending_keys.add(compute_key(point))
        return points

    def _take_design_point(self, count: int, pending_count: int) -> list[Vector]:
        context, archive = self.context, self.context.status.archive
        if not self.design_points:
            count = max(count, self.design_size - archive.row_count - pending_count)
            shape = count, len(context.initial.point)
            arguments = {"count": count, "dimension": shape[1], "rng": context.rng}
            fractions = np.array(call_hook(self.design, "sample_design", **arguments), dtype=float)
            if fractions.shape != shape or not ((fractions >= 0) & (fractions <= 1)).all():
                raise PartError(
                    f"sample_design of {self.design!r} must return a {shape} array of numbers in "
                    f"[0, 1), got {fractions!r:.200}."
                )
            cube = UnitCube.enclose(context.space, archive.evaluations.points)
            fractions = np.minimum(fractions, np.nextafter(1, 0))
            self.design_points = list(cube.decode_fractions(fractions))
        return [self.design_points.pop(0)] if self.design_points else []

    def _may_yield(self) -> bool:
        """A local search can do better only with exact values and continuous variables."""
        context, status = self.context, self.context.status
        if not (self.min_gain and context.space.continuous_count) or context.composition.noise:
            return False
        has_ended = context.signals.get("local_search_end") not in (None, "", "restarted")
        if not has_ended:
            self.refined_value = math.inf
        elif self.refined_value == math.inf:
            self.refined_value = status.best_value
        is_refined = status.best_value == self.refined_value and is_remaining_budget_low(context)
        return status.evaluation_count >= self.lead_count and not is_refined

    def _is_gain_small(self, belief: Belief, point: Vector) -> bool:
        mean, deviation = belief.data_models[0].predict(belief.cube.encode_points(point[None]))
        transform = belief.outputs[0].transform
        gains = np.maximum(transform.origin - transform.invert(mean + deviation * SCORES), 0)
        return bool(gains @ PROBABILITIES < max(self.other_gain, self.min_gain * transform.unit))
