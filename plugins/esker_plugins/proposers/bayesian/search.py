"""The Bayesian search as a proposer."""

import math
from collections.abc import Iterable

import numpy as np
lazy from scipy.spatial.distance import cdist

from esker import (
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
from esker_plugins.proposers.bayesian.cube import UnitCube, has_start_point
from esker_plugins.proposers.bayesian.models import OutputModels, select_rows
from esker_plugins.proposers.bayesian.parts import ExpectedImprovement, LatinHypercube
from esker_plugins.regression.gaussian_process import GaussianProcess
from esker_plugins.space.search_space import compute_key

MAX_EVALUATION_COUNT = 20  # per variable and 2 more, in a run without limits
# The first slice of evaluations: a fraction of the budget, and a count per variable and 2 more.
FIRST_FRACTION, MAX_FIRST_COUNT = 0.7, 10
SLICE_COUNT = 3  # per variable and 3 more, after a local search or an improvement
MAX_CELL_WIDTH = 0.1  # in sigma0; rows of a local search within this distance are redundant


@stateful(
    "global-search.bayesian",
    "context design design_points regressions acquisition best_value slice_end has_local_end "
    "omitted_ids",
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
        "If positive, it alternates with a local search, and continues while it gains this "
        "fraction of the distance from the best value to the median.",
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
        status, width = context.status, len(context.initial.point)
        self.best_value, self.has_local_end = status.best_value, False
        self.omitted_ids: list[int] = []
        self.slice_end = 0.0  # an evaluation count
        is_first = status.evaluation_count < self.design_size and status.target == -math.inf
        if is_first and self.min_gain and not has_start_point(context.space):
            first_count = min(FIRST_FRACTION * status.budget, MAX_FIRST_COUNT * (width + 2))
            self.slice_end = first_count if status.budget < math.inf else 0
        self._extend_slice()

    @hookimpl
    def propose_points(self, count: int) -> Points | None:
        context, status = self.context, self.context.status
        has_local_end = context.signals.get("local_search_end") not in (None, "", "restarted")
        had_local_end, self.has_local_end = self.has_local_end, has_local_end
        if has_local_end and not had_local_end:
            self._extend_slice()
            self._omit_clustered_rows()
        # A local search can do better only with exact values and continuous variables.
        is_interleaved = self.min_gain and context.space.continuous_count
        if (
            is_interleaved
            and not context.composition.noise
            and status.issued_count >= self.slice_end
        ):
            return None
        size = min(status.archive.row_count, self.max_rows) ** 2
        points = run_on_one_thread(self._choose_points, size, count)
        return np.array(points) if points else None

    @hookimpl
    def observe_results(self) -> None:
        status = self.context.status
        if self.min_gain and status.best_value < self.best_value:
            values = status.archive.evaluations.values
            unit = np.median(values[values < np.inf]) - status.best_value
            if self.best_value - status.best_value > self.min_gain * unit:
                self._extend_slice()
        self.observe_other_results()

    @hookimpl
    def observe_other_results(self) -> None:
        self.best_value = self.context.status.best_value

    def _extend_slice(self) -> None:
        status, count = self.context.status, SLICE_COUNT * (len(self.context.initial.point) + 3)
        limit = math.inf if self.has_local_end else FIRST_FRACTION * status.budget
        self.slice_end = max(self.slice_end, min(status.issued_count + count, limit))

    def _omit_clustered_rows(self) -> None:
        rows, space = self.context.status.archive.evaluations, self.context.space
        rows = rows[self.context.ordering.rank(rows)]
        features = space.encode_points(space.round_points(rows.points))
        is_near = np.triu(cdist(features, features) < MAX_CELL_WIDTH, 1)
        self.omitted_ids = [i for i in rows[is_near.any(axis=0)].ids if i >= 0]

    def _choose_points(self, count: int) -> list[Vector]:
        context, archive, space = self.context, self.context.status.archive, self.context.space
        is_noisy, pending = context.composition.noise is not None, list(archive.pending_points)
        pending_keys, points = set(space.compute_keys(archive.pending_points)), list[Vector]()

        def is_known(key: str) -> bool:
            return key in pending_keys or (not is_noisy and key in archive)

        is_designed = archive.row_count + len(pending) >= self.design_size
        rows = select_rows(context, self.max_rows, self.omitted_ids) if is_designed else None
        models = (
            OutputModels(context, rows, self.regressions, is_estimating=False) if rows else None
        )
        while len(points) < count:
            candidates: Iterable[Vector]
            if models:
                pending_rows = space.round_points(
                    np.reshape(pending, (-1, len(context.initial.point)))
                )
                models.add_pending_points(pending_rows[-self.max_rows :])
                candidates = models.rank_candidates(self.acquisition, pending_rows)
            else:
                candidates = self._take_design_point(count - len(points), len(pending))
            point = next((x for x in candidates if not is_known(compute_key(x))), None)
            if point is None:
                point = space.sample_new_point(context.initial.point, 1.0, is_known, context.rng)
            if point is None:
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
