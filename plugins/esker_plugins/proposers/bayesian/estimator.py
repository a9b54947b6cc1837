"""The result of a noisy run, from the models of its outputs."""

import math

import attrs
import numpy as np
lazy import moocore

from esker import (
    Evaluations,
    Points,
    Recommendation,
    SearchContext,
    SearchReport,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.numerics.blas import run_on_one_thread
from esker_plugins.proposers.bayesian.models import OutputModels, select_rows
from esker_plugins.proposers.bayesian.outputs import find_noisy_outputs

MIN_ROW_COUNT = 5  # with fewer, the priors would decide the error
MIN_TARGET_ROW_COUNT, TARGET_MARGIN = 30, 3  # the latter in standard errors
MAX_UPDATE_COUNT = 50  # per budget, since a fit takes time
MAX_STALE_FRACTION = 0.2  # of the rows, since a run may end long before its budget
MIN_UPDATED_FRACTION = 0.1  # of the rows beyond `max_rows`


@stateful("estimator.posterior", "context report regressions row_count")
@part
class PosteriorEstimator:
    """Under noise, recommend the evaluated point with the best prediction, and report that.

    It spends no evaluation. With several objectives, the front consists of predictions. It fits the
    part in the slot `regression`, and ends when the `recommender` starts.
    """

    min_feasibility: float = fields.number(
        0.995,
        "The predicted probability that noisy constraints must hold with.",
        above=0,
        at_most=1,
    )
    max_rows: int = fields.count(
        200, "The most rows to fit: the nearest and the latest.", at_least=4
    )
    max_dimension: int = fields.count(200, "The maximum number of variables and options.")

    slot = "estimator"
    needs = {"archive": "it fits its models to all evaluations"}
    provides = ("posterior",)
    requires = ("within-max-dimension",)

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        self.context, self.report = context, SearchReport(is_noisy=True)
        self.regressions: list[object] = []
        self.row_count = 0  # of the archive, at the latest fit
        self.observe_other_results()

    @hookimpl
    def propose_points(self) -> None:
        """It needs no evaluations of its own."""

    @hookimpl
    def observe_other_results(self) -> None:
        context, status = self.context, self.context.status
        count = status.archive.row_count
        interval = max(
            min(status.budget / MAX_UPDATE_COUNT, MAX_STALE_FRACTION * count)
            * (status.budget < math.inf),
            MIN_UPDATED_FRACTION * (count - self.max_rows),
        )
        is_due = count - self.row_count >= interval or status.evaluation_count >= status.budget
        if context.signals.get("is_estimated_by_repeats") or (self.row_count and not is_due):
            return
        if count >= MIN_ROW_COUNT and (rows := select_rows(context, self.max_rows)):
            self.row_count, size = count, len(rows) ** 2
            arguments = context, rows, self.regressions, True
            run_on_one_thread(lambda: self._update_report(OutputModels(*arguments)), size)

    def _update_report(self, models: OutputModels) -> None:
        rows, values, errors = self._predict_feasible_rows(models)
        row, context = int(values[:, 0].argmin()), self.context
        point, value, error = rows.points[row], values.item(row), errors.item(row)
        if values.shape[1] == 1 == len(models.outputs) and rows.constraints is None:
            # A local model locates its minimum more precisely than its scattered samples do.
            center = context.space.find_feasible_point(context.summarize().distribution.point)
            prediction = models.predict_outputs(context.space.round_points(center[None]))
            is_stale = bool(np.all(center == context.status.best_point))
            if prediction[0].item() < value + error and not is_stale:
                point, value, error = center, prediction[0].item(), prediction[1].item()
        margin = TARGET_MARGIN * error if len(models.rows) >= MIN_TARGET_ROW_COUNT else math.inf
        constraints = None if rows.constraints is None else rows.constraints[row]
        overrides_feasible = bool(find_noisy_outputs(context)[values.shape[1] :].any())
        best = Recommendation(point, value, error, constraints, margin, overrides_feasible)
        self.report = SearchReport(is_noisy=True, recommendation=best)
        if values.shape[1] > 1:
            is_on_front = moocore.is_nondominated(values)
            front = attrs.evolve(rows, outputs=values, details=None)[is_on_front]
            self.report.front_estimate = front, errors[is_on_front]

    def _predict_feasible_rows(self, models: OutputModels) -> tuple[Evaluations, Points, Points]:
        """Return distinct rows, and their objectives and errors. Noisy constraints are replaced."""
        context, count = self.context, self.context.domain.objective_count
        rows, is_noisy = models.rows[models.feasible_rows], find_noisy_outputs(context)
        points = context.space.round_points(rows.points)
        values, errors = models.predict_outputs(points)
        indices = np.sort(np.unique(context.space.compute_keys(points), return_index=True)[1])
        if rows.constraints is not None and is_noisy[count:].any():
            logarithms = models.compute_log_feasibility(points[indices])
            indices = indices[logarithms >= min(math.log(self.min_feasibility), logarithms.max())]
            for output, column in zip(models.outputs[count:], values.T[count:], strict=True):
                if output.column and is_noisy[output.column]:
                    rows.constraints[:, output.column - count] = column
        return rows[indices], values[indices, :count], errors[indices, :count]
