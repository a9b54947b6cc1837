"""Convert scipy's `LinearConstraint` objects to constraints on the search's variables."""

from typing import Any

import numpy as np

from esker.core.distribution import InitialDistribution
from esker.core.domain import Domain, LinearConstraints
from esker.core.types import Matrix, Vector
from esker.errors import InputError
from esker_plugins.toolkit import SearchSpace
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.space import Float
from esker_runtime.problem.space_codec import SpaceCodec

ROUNDING_TOLERANCE = 1e-12  # relative to the terms of a constraint
INFEASIBLE_MESSAGE = (
    "No point satisfies every LinearConstraint within the bounds. Check their lb and ub, and "
    "the signs in A."
)


def multiply_matrix(x: Any, matrix: Matrix, lower: Vector, upper: Vector) -> Vector:
    """Return A x, where a violation within the rounding error is moved onto the limit."""
    if isinstance(x, dict):
        x = _flatten_dict(x, matrix)
    values = matrix @ x.ravel()
    clipped = values.clip(lower, upper)
    tolerances = ROUNDING_TOLERANCE * (abs(matrix) @ (abs(x.ravel()) + 1e-14))
    snapped: Vector = np.where(abs(values - clipped) <= tolerances, clipped, values)
    return snapped


def _flatten_dict(x: dict[str, Any], matrix: Matrix) -> Vector:
    """A variable without a coefficient becomes 0, as it may be a category."""
    entries = list(x.values())
    if len(entries) == matrix.shape[1]:
        pairs = zip(entries, matrix.any(axis=0), strict=True)
        entries = [entry if is_used else 0.0 for entry, is_used in pairs]
    return np.concatenate([_flatten_entry(entry) for entry in entries])


def _flatten_entry(entry: Any) -> Vector:
    if isinstance(entry, dict):
        return np.concatenate([_flatten_entry(child) for child in entry.values()])
    return np.ravel(entry)


def _select_numeric_columns(matrix: Matrix, codec: ArrayCodec | SpaceCodec) -> Matrix:
    """Validate the columns of A, and drop those of categorical variables."""
    count = len(codec.space) if isinstance(codec, SpaceCodec) else len(codec.variables.x0)
    if matrix.shape[1] != count:
        raise InputError(
            f"A LinearConstraint has {matrix.shape[1]} columns, but x has {count} variables. "
            "Pass one column per variable, in order."
        )
    if not isinstance(codec, SpaceCodec):
        return matrix
    for (name, variable), column in zip(codec.space.items(), matrix.T, strict=True):
        is_linear = isinstance(variable, Float) and not variable.log and variable.step is None
        if column.any() and (name in codec.space.conditions or not is_linear):
            raise InputError(
                f'A LinearConstraint has a nonzero coefficient for "{name}" = {variable!r:.200}, '
                "but supports only a Float without log or step, and without when. Write the "
                "constraint as a function."
            )
    return matrix[:, codec.numeric_columns] if codec.numeric_names else np.zeros((len(matrix), 1))


def reduce_linear_constraints(
    blocks: list[tuple[Matrix, Vector, Vector]], codec: ArrayCodec | SpaceCodec
) -> LinearConstraints | None:
    """Substitute the fixed variables, and merge parallel rows, which may form an equality."""
    blocks = [(_select_numeric_columns(matrix, codec), low, high) for matrix, low, high in blocks]
    matrix, lower, upper = map(np.concatenate, zip(*blocks, strict=True))
    variables = codec.variables
    is_free = variables.lower < variables.upper
    offsets = matrix[:, ~is_free] @ variables.x0[~is_free]
    merged: dict[bytes, tuple[Vector, float, float]] = {}
    for row, low, high, offset in zip(matrix[:, is_free], lower, upper, offsets, strict=True):
        if not row.any():
            if max(low - offset, offset - high) > ROUNDING_TOLERANCE * abs(offset):
                raise InputError(INFEASIBLE_MESSAGE)
        elif low > -np.inf or high < np.inf:
            pivot = row[abs(row).argmax()]
            normalized = row / pivot + 0.0  # the sum turns -0 into 0
            low, high = sorted(((low - offset) / pivot, (high - offset) / pivot))
            _, other_low, other_high = merged.get(normalized.tobytes(), (row, low, high))
            low, high = max(low, other_low), min(high, other_high)
            if abs(high - low) <= 1e-15 * min(abs(low), abs(high)):
                high = low
            if low > high:
                raise InputError(INFEASIBLE_MESSAGE)
            merged[normalized.tobytes()] = normalized, low, high
    if not merged:
        return None
    return LinearConstraints(*map(np.array, zip(*merged.values(), strict=True)))


def create_space(domain: Domain, initial: InitialDistribution) -> SearchSpace:
    """Move the initial point to the nearest one that satisfies the linear constraints."""
    space = SearchSpace(domain, initial)
    if space.polytope is None:
        return space
    if (point := space.polytope.project_point(initial.point)) is None:
        raise InputError(INFEASIBLE_MESSAGE)
    return SearchSpace(domain, initial.move_to(point))
