"""The search distribution."""

from typing import NamedTuple

import numpy as np

from esker.core.types import Matrix, Model, Vector
from esker.namespace import SINGLE_RUN


class InitialDistribution(NamedTuple):
    mean: Vector
    sigma: float
    coordinate_scaling: Vector | float = 1.0  # each standard deviation, divided by sigma
    correlation: Matrix | None = None
    labels: Vector | None = None  # the option index of each categorical variable
    probabilities: Matrix | None = None  # of those options, or None for uniform ones
    shift: int = 0  # the rows by which `reset` has moved the mean along its first axis
    directions: Matrix | None = None  # the rows of a low-rank model, in place of `correlation`

    @property
    def point(self) -> Vector:
        return self.mean if self.labels is None else np.concatenate((self.mean, self.labels))

    def move_to(self, point: Vector) -> InitialDistribution:
        """Return a copy centred on `point`, which may omit the labels."""
        n = len(self.mean)
        return self._replace(mean=point[:n], labels=point[n:] if len(point) > n else self.labels)


class Distribution:
    """A sample is x = mean + scale * A z. The methods keep `sigma` and `scale` consistent."""

    model: Model

    def __init__(self, initial: InitialDistribution) -> None:
        self.coordinate_scaling, self.xp = initial.coordinate_scaling, SINGLE_RUN
        self.labels = initial.labels  # the most probable option of each categorical variable
        self.update(initial.mean, initial.sigma)

    @property
    def deviations(self) -> Vector:
        return self.scale * self.model.deviations()  # the standard deviation of each variable

    def update(self, mean: Vector, sigma: float) -> None:
        self.mean, self.sigma, self.scale = mean, sigma, sigma * self.coordinate_scaling

    def rescale(self, factor: float) -> None:
        """Multiply the step size by `factor`."""
        self.sigma, self.scale = self.sigma * factor, self.scale * factor

    def rescale_coordinates(self, factors: Vector) -> None:
        """Multiply each standard deviation by its factor, until the next `update`."""
        self.scale = self.scale * factors
        self.sigma = self.sigma * self.xp.min(1.0, self.xp.find_max(factors))  # if all are capped

    def set_coordinate_scaling(self, coordinate_scaling: Vector | float) -> None:
        self.coordinate_scaling = coordinate_scaling
        self.update(self.mean, self.sigma)


def split_covariance(matrix: Matrix) -> tuple[Vector, Matrix]:
    """Return the standard deviations and the correlation matrix."""
    with np.errstate(all="ignore"):  # a run may have diverged
        deviations = np.sqrt(matrix.diagonal())
        return deviations, matrix / deviations / deviations[:, None]
