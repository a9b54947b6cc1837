"""The fitted models of all outputs, and the point that they suggest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from scipy.spatial.distance import cdist

from esker import Evaluations, PartError, Points, SearchContext, Vector, call_hook
from esker_plugins.proposers.bayesian.cube import UnitCube
from esker_plugins.proposers.bayesian.hookspecs import Posterior
from esker_plugins.proposers.bayesian.outputs import (
    MIN_DEVIATION,
    Output,
    find_noisy_outputs,
    list_outputs,
    scalarize_predictions,
)
from esker_plugins.regression.gaussian_process import GaussianProcess

# Candidates: random ones and mutations of the best points, then rounds of shorter mutations.
RANDOM_COUNT, PARENT_COUNT, ROUND_COUNT, MUTATION_COUNT = 150, 4, 3, 60
MUTATION_SCALE, SCALE_DECAY = 0.6, 0.7
IDEAL_MARGIN = 0.3  # of each range; from the best values themselves, no weights extend the front
POLYTOPE_DIVISOR = 3  # of those counts, since each candidate must be projected


class OutputModels:
    """It lasts for one request, so that no fitted model is stored."""

    def __init__(
        self, context: SearchContext, rows: Evaluations, regressions: list[Any], is_estimating: bool
    ) -> None:
        """`regressions` holds the caller's part for each output, and is extended as necessary."""
        self.context, self.rows, self.regressions = context, rows, regressions
        self.cube = UnitCube.enclose(context.space, rows.points)
        self.outputs = list_outputs(rows, context)
        # A search explores better if it takes differences for signal until the data show otherwise.
        self.is_noisy = find_noisy_outputs(context) & is_estimating
        while len(regressions) < len(self.outputs):
            regressions.append(context.copy_part("regression", GaussianProcess()))
        self.unit_points = self.cube.encode_points(context.space.round_points(rows.points))
        self.models = self.data_models = self._fit_models(self.unit_points[:0])
        is_valid = self.outputs[0].rows
        violations = np.zeros(len(rows))
        if rows.constraints is not None:
            violations = context.ordering.compute_violation(rows.constraints)
        self.feasible_rows = np.flatnonzero(is_valid & (violations == violations[is_valid].min()))
        self.is_feasible = not violations[self.feasible_rows[0]]

    def add_pending_points(self, points: Points) -> None:
        """Assume that they will match their predictions (Ginsbourger et al. 2010)."""
        if len(points):
            self.models = self._fit_models(self.cube.encode_points(points))

    def predict_objectives(self, points: Points) -> tuple[Points, Points]:
        """Return the standardised (objectives, count) means and standard deviations."""
        units, count = self.cube.encode_points(points), self.context.domain.objective_count
        predictions = np.array([_predict(model, units) for model in self.models[:count]])
        return predictions[:, 0], predictions[:, 1]

    def predict_outputs(self, points: Points) -> tuple[Points, Points]:
        """Return (count, outputs) values and standard errors, in the outputs' units."""
        units, pairs = (
            self.cube.encode_points(points),
            zip(self.outputs, self.data_models, strict=True),
        )
        summaries = np.array(
            [output.transform.summarize(*_predict(m, units)) for output, m in pairs]
        )
        return summaries[:, 0].T, summaries[:, 1].T

    def rank_candidates(self, acquisition: Any, pending_points: Points) -> Points:
        """Return candidates in the order of their scores, the highest first."""
        context, cube, rng = self.context, self.cube, self.context.rng
        count = context.domain.objective_count
        known = context.space.round_points(self.rows.points[self.feasible_rows])
        means, deviations = self.predict_objectives(np.vstack((known, pending_points)))
        ranges = np.median(means, axis=1) - means.min(axis=1) + MIN_DEVIATION
        ideal = means.min(axis=1) - IDEAL_MARGIN * ranges
        weights = rng.dirichlet(np.ones(count)) / ranges
        known_means = scalarize_predictions(means, deviations, weights, ideal)[0]
        common = {"best_mean": known_means.min(), "random_fraction": rng.random(), "rng": rng}

        def score_points(points: Points) -> Vector:
            scores = self.compute_log_feasibility(points)
            if not self.is_feasible:  # until then, the objective has no incumbent
                return scores
            mean, deviation = scalarize_predictions(
                *self.predict_objectives(points), weights, ideal
            )
            predictions = {"predicted_mean": mean, "predicted_deviation": deviation}
            part_scores = call_hook(acquisition, "score_candidates", **predictions, **common)
            if np.shape(part_scores) != mean.shape or np.isnan(part_scores).any():
                raise PartError(
                    f"score_candidates of {acquisition!r} must return {len(mean)} numbers, got "
                    f"{part_scores!r:.200}."
                )
            return scores + np.asarray(part_scores)

        divisor = POLYTOPE_DIVISOR if context.space.polytope or context.space.region else 1
        parents = known[known_means[: len(known)].argsort(kind="stable")[:PARENT_COUNT]]
        new = cube.decode_fractions(rng.random((RANDOM_COUNT // divisor, known.shape[1])))
        points, scores = new[:0], np.empty(0)
        for index in range(ROUND_COUNT + 1):
            chosen = rng.choice(parents, (MUTATION_COUNT if index else RANDOM_COUNT) // divisor)
            mutations = cube.mutate_points(chosen, MUTATION_SCALE * SCALE_DECAY**index, rng)
            new = mutations if index else np.vstack((new, mutations, known[:1]))
            points, scores = np.vstack((points, new)), np.append(scores, score_points(new))
            order = np.argsort(-scores, kind="stable")
            parents = points[order[:PARENT_COUNT]]
        return points[order]

    def compute_log_feasibility(self, points: Points) -> Vector:
        total, first = np.zeros(len(points)), self.context.domain.objective_count
        for output, model in zip(self.outputs[first:], self.models[first:], strict=True):
            predictions = _predict(model, self.cube.encode_points(points))
            total += output.compute_log_feasibility(*predictions)
        return total

    def _fit_models(self, pending_points: Points) -> list[Posterior]:
        def fit_output(index: int, output: Output) -> Posterior:
            points, values = self.unit_points[output.rows], output.values
            if len(pending_points):
                values = np.append(values, _predict(self.data_models[index], pending_points)[0])
            model: Posterior = call_hook(
                self.regressions[index],
                "fit_regression",
                points=np.vstack((points, pending_points)),
                values=values,
                is_pending=np.arange(len(values)) >= len(points),
                category_counts=self.context.domain.choices,
                is_noisy=bool(self.is_noisy[0 if output.column is None else output.column]),
                rng=self.context.rng,
            )
            return model

        return [fit_output(index, output) for index, output in enumerate(self.outputs)]


def select_rows(
    context: SearchContext, max_count: int, omitted_ids: Sequence[int] = ()
) -> Evaluations | None:
    """Return the best rows and the latest, or None until two of them have succeeded.

    Under noise, the rows nearest to the result replace the best ones, whose values are biased.
    """
    status, rows = context.status, context.status.archive.evaluations
    rows = rows[~np.isin(rows.ids, omitted_ids)] if omitted_ids else rows
    if len(rows) > max_count:
        if status.is_noisy and status.best_point is not None:
            anchors = (
                status.front_estimate[0].points if status.front_estimate else [status.best_point]
            )
            features = map(context.space.encode_points, (rows.points, np.array(anchors)))
            order = cdist(*features).min(axis=1).argsort(kind="stable")
        else:
            order = context.ordering.rank(rows)
        is_kept = np.full(len(rows), False)
        is_kept[order[: max_count // 2]] = True
        is_kept[np.flatnonzero(~is_kept)[-(max_count // 2) :]] = True
        rows = rows[is_kept]
    return rows if np.count_nonzero(rows.values < np.inf) >= 2 else None


def _predict(model: Posterior, points: Points) -> tuple[Vector, Vector]:
    prediction = np.asarray(model.predict(points), dtype=float)
    if prediction.shape != (2, len(points)) or not np.isfinite(prediction).all():
        raise PartError(
            f"predict of {type(model).__name__} must return {len(points)} finite means and as many "
            f"standard deviations, got {prediction!r:.200}."
        )
    return prediction[0], np.maximum(prediction[1], MIN_DEVIATION)
