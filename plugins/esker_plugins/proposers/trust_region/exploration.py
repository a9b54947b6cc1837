"""Search between local minima with a Gaussian process: a Matérn kernel and a quadratic trend."""

import attrs
import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs
lazy from scipy.spatial.distance import cdist

from esker import Matrix, Points, Rows, Vector, stateful
from esker_plugins.evolution.numerics.limits import TINY
from esker_plugins.proposers.trust_region.training_set import TrainingSet
from esker_plugins.space.search_space import SearchSpace

MAX_POINT_COUNT = 150
CANDIDATE_COUNT = 100
# In units of sigma0. One point per cell is fitted, so that a converged cluster counts once.
CELL_SIZE = 0.05


def compute_covariance(left: Points, right: Points, parameters: Vector) -> Matrix:
    """Return the covariance for the logarithms of (length, trend variance, noise variance)."""
    length, trend, _ = np.exp(parameters)
    distances = cdist(left, right) / length
    trends = compute_trend_terms(left) @ compute_trend_terms(right).T
    covariance: Matrix = (1 + distances) * np.exp(-distances) + trend * trends + 10
    return covariance


def compute_trend_terms(features: Points) -> Points:
    squares = features**2
    return np.column_stack([2 * features, 0.5 * squares, 0.5 * squares.sum(axis=1)])


def select_rows(data: TrainingSet) -> Rows:
    """Return the best row, then the nearest rows that are the best of their cells."""
    order = np.argsort(data.outputs[:, 0], kind="stable")
    offsets = data.features[order] - data.features[order[0]]
    cells = np.rint(offsets / CELL_SIZE) @ np.sqrt(np.arange(offsets.shape[1]) + np.pi)
    kept = np.unique(cells, return_index=True)[1]
    nearest = np.argsort(np.linalg.norm(offsets[kept], axis=1), kind="stable")[:MAX_POINT_COUNT]
    rows: Rows = order[kept[nearest]]
    return rows


def perturb_point(
    space: SearchSpace, point: Vector, scale: float, rng: np.random.Generator
) -> Points:
    """Return candidates that change a random subset of the variables (Regis and Shoemaker 2013)."""
    n, shape = len(space.sigma0), (CANDIDATE_COUNT, len(point))
    draws = rng.random(shape)
    thresholds = np.maximum(1.5 * rng.random(CANDIDATE_COUNT) ** 2, draws.min(axis=1))
    scales = scale * 10 ** rng.uniform(-1.3, 0, (CANDIDATE_COUNT, 1)) * space.sigma0
    numbers = point[:n] + scales * rng.standard_normal((CANDIDATE_COUNT, n))
    counts = np.array(space.category_counts, int)
    labels = rng.integers(counts, size=(CANDIDATE_COUNT, len(counts)))
    changed = np.hstack([numbers.clip(space.lower, space.upper), labels])
    return space.round_points(np.where(draws <= thresholds[:, None], changed, point))


@stateful("model-based.gaussian-process-sampler")
@attrs.define(eq=False)
class GaussianProcessSampler:
    """Propose the lowest confidence bound among perturbations of the best point."""

    parameters: Vector = attrs.field(factory=lambda: np.log([0.5, 0.1, 1e-2]))
    """The kernel's logarithmic parameters. Each proposal tries one random change."""

    def sample_point(
        self, space: SearchSpace, data: TrainingSet, pending: Points, rng: np.random.Generator
    ) -> Vector | None:
        rows = select_rows(data)
        best, origin = data.points[rows[0]], data.features[rows[0]]
        features = data.features[rows] - origin
        value_differences = data.outputs[rows, 0] - data.outputs[rows[0], 0]
        values = np.log1p(
            value_differences
            / (0.5 * np.median(value_differences) + 1e-9 * value_differences.max() + TINY)
        )

        trial = self.parameters + rng.standard_normal(3) * [0.4, 1, 1]
        fits = []
        for parameters in (
            self.parameters,
            trial.clip(np.log([0.03, 1e-5, 1e-4]), np.log([10, 100, 3])),
        ):
            covariance = compute_covariance(features, features, parameters)
            covariance += np.diag(np.exp(parameters[2]) + 1e-10 * covariance.diagonal())
            factor = dpotrf(covariance, lower=1)[0]
            whitened = dtrtrs(factor, values, lower=1)[0]
            variance = whitened @ whitened / len(rows) + TINY
            cost = len(rows) * np.log(variance) / 2 + np.log(factor.diagonal()).sum()
            fits.append((cost, parameters, factor, whitened, variance))
        _, self.parameters, factor, whitened, variance = min(fits, key=lambda fit: fit[0])

        occupied = np.vstack([data.features[rows], space.encode_points(pending)]) - origin
        kappa, point = rng.uniform(0, 4), best
        for scale in (3, 0.5):
            candidates = np.vstack([point, perturb_point(space, point, scale, rng)])
            offsets = space.encode_points(candidates) - origin
            weights = dtrtrs(
                factor, compute_covariance(features, offsets, self.parameters), lower=1
            )[0]
            prior = 11 + np.exp(self.parameters[1]) * (compute_trend_terms(offsets) ** 2).sum(
                axis=1
            )
            deviations = np.sqrt(variance * np.maximum(prior - (weights**2).sum(axis=0), 0))
            bounds = whitened @ weights - kappa * deviations
            bounds[cdist(offsets, occupied).min(axis=1) < CELL_SIZE] = np.inf
            point = candidates[bounds.argmin()]
        return space.project_point(point)
