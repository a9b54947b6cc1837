"""Convert between the user's arrays and search rows, which are flat and omit fixed variables."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from esker.core.distribution import InitialDistribution
from esker.core.domain import Domain
from esker.core.types import Matrix, Points, Vector
from esker.errors import InputError
from esker_runtime.problem.definition import NumericVariables, create_variable_names, validate_point
from esker_runtime.problem.validation import to_float_array


class ArrayCodec:
    def __init__(self, variables: NumericVariables) -> None:
        self.variables = variables
        self.free_indices = np.flatnonzero(variables.lower < variables.upper)
        self.has_only_free_variables = len(self.free_indices) == len(variables.x0)
        self.is_fixed = not len(self.free_indices)
        self.is_identity = self.has_only_free_variables and len(variables.shape) == 1

    def create_domain(self) -> Domain:
        variables, free = self.variables, self.free_indices
        if not len(free):  # the loop requires a variable, so it gets one that has no effect
            return Domain(np.full(1, -np.inf), np.full(1, np.inf), (1,))
        shape = variables.shape if self.has_only_free_variables else free.shape
        return Domain(variables.lower[free], variables.upper[free], shape)

    def create_initial_distribution(self) -> InitialDistribution:
        """Split `covariance0` into standard deviations and correlations."""
        variables, free = self.variables, self.free_indices
        if not len(free):
            return InitialDistribution(np.zeros(1), 1.0)
        standard_deviations, correlation = variables.sigma0[free], None
        sigma = float(standard_deviations.max())
        if variables.covariance0 is not None:
            covariance = variables.covariance0[np.ix_(free, free)]
            scales = np.sqrt(covariance.diagonal())
            standard_deviations = standard_deviations * scales
            if np.count_nonzero(covariance) > len(free):
                correlation = covariance / np.outer(scales, scales)
        scaling = 1.0 if (standard_deviations == sigma).all() else standard_deviations / sigma
        return InitialDistribution(variables.x0[free], sigma, scaling, correlation)

    def decode(self, points: Points) -> Any:
        """Return the user's points for rows of the search."""
        if self.has_only_free_variables:
            return points.reshape(len(points), *self.variables.shape)
        full = np.tile(self.variables.x0, (len(points), 1))
        full[:, self.free_indices] = points[:, : len(self.free_indices)]
        return full.reshape(len(points), *self.variables.shape)

    def encode(self, point: Any, parameter: str, is_evaluated: bool = False) -> Vector:
        """Return the search row for a user's point, which must be within the bounds."""
        variables, x = self.variables, np.atleast_1d(to_float_array(parameter, point))
        if x.shape != variables.shape:
            raise InputError(
                f"{parameter} has shape {x.shape}, but x0 has shape {variables.shape}."
            )
        validate_point(parameter, x.ravel(), variables.lower, variables.upper, lambda j: f"x[{j}]")
        return x.ravel()[self.free_indices] if len(self.free_indices) else np.zeros(1)

    def encode_values(self, values: Mapping[Any, Any]) -> dict[int, float]:
        """Return the search's value by column, for values by flat index or as x1, x2, ..."""
        x = self.variables.x0.copy()
        indices: dict[Any, int] = {name: j for j, name in enumerate(create_variable_names(len(x)))}
        indices |= {name: j for j, name in enumerate(self.get_variable_names())}
        indices |= {j: j for j in range(len(x))}
        for key, value in values.items():
            if key not in indices or not isinstance(value, Real):
                raise InputError(
                    f"fixed has {key!r}: {value!r:.200}. Give a number for an index from 0 to "
                    f"{len(x) - 1}, or for a name from x1 to x{len(x)}."
                )
            x[indices[key]] = value
        validate_point("fixed", x, self.variables.lower, self.variables.upper, lambda j: f"x[{j}]")
        given = {indices[key] for key in values}
        return {column: x.item(j) for column, j in enumerate(self.free_indices) if j in given}

    def compute_keys(self, points: Any) -> list[Hashable]:
        """Return a hashable key per point. `points` may also be a single point."""
        rows, shape = to_float_array("The told points", points), self.variables.shape
        if rows.size and shape not in (rows.shape[1:], rows.shape):
            raise InputError(
                f"The told points have shape {rows.shape}, but a point has shape {shape}. "
                "Pass the rows that ask() returned."
            )
        return [row.tobytes() for row in rows.reshape(-1, len(self.variables.x0))]

    def get_searched_variables(self) -> dict[str, bool]:
        """Map the name of each free variable to whether it has a logarithmic scale."""
        indices = np.transpose(np.unravel_index(self.free_indices, self.variables.shape)).tolist()
        return dict.fromkeys((f"x{index}" for index in indices), False)

    def get_variable_names(self) -> list[str]:
        """Return the names of all numeric variables, for messages."""
        return [f"x{list(index)}" for index in np.ndindex(self.variables.shape)]

    def arrange_numbers(self, numbers: Vector) -> Any:
        """Give one number per numeric variable the structure of the user's x."""
        return numbers.reshape(self.variables.shape)

    def compute_unit_factors(self, point: Vector) -> Vector:
        """Return the derivative of each free variable with respect to its search coordinate."""
        return np.ones(len(self.free_indices))

    def expand_covariance(self, covariance: Matrix) -> Matrix:
        """Return the covariance of all variables, with zeros for the fixed ones."""
        if self.has_only_free_variables:
            return covariance
        full = np.zeros((len(self.variables.x0),) * 2)
        full[np.ix_(self.free_indices, self.free_indices)] = covariance[
            : len(self.free_indices), : len(self.free_indices)
        ]
        return full
