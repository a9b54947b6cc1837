"""Choose the step with the highest predicted hypervolume improvement."""

from typing import NamedTuple

import numpy as np

from esker import Points, Vector
from esker_plugins.multiobjective.indicators import (
    compute_margins,
    compute_uncrowded_improvements,
)
from esker_plugins.multiobjective.local_models import LocalModels
from esker_plugins.multiobjective.working_front import Scaling
from esker_plugins.proposers.trust_region.discrete import list_discrete_moves
from esker_plugins.space.search_space import SearchSpace

CANDIDATE_COUNT, PERTURBATION_COUNT = 150, 100
CONFIDENCE_BOUND_FACTOR = 0.5  # standard deviations, because the best of many predictions is biased
MAX_EXACT_CANDIDATE_COUNT = 8  # with more than two objectives
EXTREME_WEIGHT = 1e-3  # of the other objectives, so that a minimiser is not weakly dominated


class Candidate(NamedTuple):
    displacement: Vector
    base: Vector  # the point that supplies the integers and categories
    score: float  # the predicted uncrowded hypervolume improvement


class StepChooser(NamedTuple):
    models: LocalModels
    scaling: Scaling
    front: Points  # scaled, with the predictions for pending points
    rng: np.random.Generator

    def choose_continuous_step(self, base: Vector) -> Candidate:
        """Mix the minimisers of weighted sums, and make the best mixture Pareto-optimal."""
        models, rng, count = self.models, self.rng, self.models.objective_count
        origin = models.frame.encode_points(models.space, base[None])[0]
        if not models.frame.directions.shape[1]:
            return Candidate(origin, base, self._find_best_row(origin[None], 0.0)[1])
        weights = np.vstack(
            [
                np.eye(count) + EXTREME_WEIGHT,
                rng.dirichlet(np.ones(count), 1 if len(models.is_equality) else 2),
            ]
        )
        corners = np.array(
            [origin, *(models.solve_step(w / self.scaling.ranges, base) for w in weights)]
        )
        pairs = rng.integers(len(corners), size=(3, CANDIDATE_COUNT))
        fractions = rng.random((3, CANDIDATE_COUNT, 1))
        mixtures = corners[pairs[0]] + fractions[0] * (corners[pairs[1]] - corners[pairs[0]])
        mixtures += fractions[1] ** 4 * (corners[pairs[2]] - mixtures)
        mixtures = np.vstack(
            [corners[1:], origin + (mixtures - origin) * np.minimum(1.5 * fractions[2], 1)]
        )
        row, score = self._find_best_row(mixtures, -CONFIDENCE_BOUND_FACTOR)
        start = models.frame.move_point(
            models.space, base, mixtures[row, : models.frame.directions.shape[1]]
        )
        if start is None:
            return Candidate(mixtures[row], base, score)
        step = models.solve_step(1 / self.scaling.ranges, start, is_refinement=True)
        refined = Candidate(
            step, base, self._find_best_row(step[None], -CONFIDENCE_BOUND_FACTOR)[1]
        )
        is_refined = len(models.is_equality) or refined.score >= score
        return refined if is_refined else Candidate(mixtures[row], base, score)

    def choose_distant_step(self) -> Candidate | None:
        """Return the best of many large changes to a few variables, which can cross barriers."""
        models = self.models
        points = np.vstack(
            [_perturb_point(models.space, models.frame.center, 4, self.rng) for _ in range(3)]
        )
        displacements = models.frame.encode_points(models.space, points)
        row = self._find_best_row(displacements, 0.0, is_constrained=True)[0]
        if (base := models.space.project_point(points[row])) is None:
            return None
        step = models.solve_step(1 / self.scaling.ranges, base, is_refinement=True)
        return Candidate(step, base, self._find_best_row(step[None], 0.0)[1])

    def choose_discrete_step(self, radius: float) -> Candidate | None:
        """Return a step from the neighbour that is best under optimistic predictions."""
        models, kappa = self.models, self.rng.uniform(0, 2)
        bases = list_discrete_moves(models.space, models.frame.center, radius, self.rng)
        if not len(bases):
            return None
        displacements = models.frame.encode_points(models.space, bases)
        row = self._find_best_row(
            displacements, kappa, is_constrained=not models.frame.directions.size
        )[0]
        candidate = self.choose_continuous_step(bases[row])
        return candidate._replace(score=self._find_best_row(candidate.displacement[None], kappa)[1])

    def _find_best_row(
        self, displacements: Points, kappa: float, is_constrained: bool = False
    ) -> tuple[int, float]:
        outputs, count = self.models.predict_outputs(displacements, kappa), len(self.scaling.ranges)
        scaled, rows = self.scaling.apply(outputs[:, :count]), np.arange(len(outputs))
        if is_constrained:
            violated_counts = ((outputs[:, count:] > 0) & ~self.models.is_equality).sum(axis=1)
            rows = rows[violated_counts == violated_counts.min()]
        if count > 2:
            margins = compute_margins(scaled[rows], self.front)
            rows = rows[np.argsort(-margins, kind="stable")[:MAX_EXACT_CANDIDATE_COUNT]]
        scores = compute_uncrowded_improvements(scaled[rows], self.front)
        return int(rows[scores.argmax()]), float(scores.max())


def _perturb_point(
    space: SearchSpace, point: Vector, scale: float, rng: np.random.Generator
) -> Points:
    """Return candidates that change a random subset of the variables (Regis and Shoemaker 2013)."""
    n, shape = len(space.sigma0), (PERTURBATION_COUNT, len(point))
    draws = rng.random(shape)
    thresholds = np.maximum(1.5 * rng.random(PERTURBATION_COUNT) ** 2, draws.min(axis=1))
    scales = scale * 10 ** rng.uniform(-1.3, 0, (PERTURBATION_COUNT, 1)) * space.sigma0
    numbers = point[:n] + scales * rng.standard_normal((PERTURBATION_COUNT, n))
    counts = np.array(space.category_counts, int)
    labels = rng.integers(counts, size=(PERTURBATION_COUNT, len(counts)))
    changed = np.hstack([numbers.clip(space.lower, space.upper), labels])
    return space.round_points(np.where(draws <= thresholds[:, None], changed, point))
