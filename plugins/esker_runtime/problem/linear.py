"""Convert scipy's `LinearConstraint` objects to constraints on the search's variables."""

from typing import Any

import numpy as np

from esker.core.domain import LinearConstraints
from esker.core.types import Matrix, Vector
from esker.errors import InputError
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.space_codec import SpaceCodec

ROUNDING_TOLERANCE = 1e-12  # relative to the terms of a constraint
INFEASIBLE_MESSAGE = (
    "No point satisfies every linear constraint within the bounds and steps. Check their limits, "
    "and the signs of their coefficients."
)


def multiply_matrix(
    x: Any, matrix: Matrix, lower: Vector, upper: Vector, slack: float = 0
) -> Vector:
    """Return A x. A violation within rounding error, or an equality's within `slack`, vanishes."""
    if isinstance(x, dict):
        x = _flatten_dict(x, matrix)
    values = matrix @ x.ravel()
    clipped = values.clip(lower, upper)
    tolerances = (ROUNDING_TOLERANCE + slack * (lower == upper)) * (
        abs(matrix) @ (abs(x.ravel()) + 1e-14)
    )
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
        if column.any() and (name in codec.space.conditions or getattr(variable, "log", True)):
            raise InputError(
                f'A linear constraint has a nonzero coefficient for "{name}" = {variable!r:.200}, '
                "but supports only a number without log and without when. Write the constraint as "
                "a function."
            )
    return matrix[:, codec.numeric_columns] if codec.numeric_names else np.zeros((len(matrix), 1))


def reduce_linear_constraints(
    blocks: list[tuple[Matrix, Vector, Vector]], codec: ArrayCodec | SpaceCodec
) -> LinearConstraints | None:
    """Substitute the fixed variables, and merge parallel rows, which may form an equality."""
    blocks = [(_select_numeric_columns(matrix, codec), low, high) for matrix, low, high in blocks]
    matrix, lower, upper = map(np.concatenate, zip(*blocks, strict=True))
    variables = codec.variables
    is_free, offsets = variables.lower < variables.upper, np.zeros(len(matrix))
    for name, grid in codec.grids.items() if isinstance(codec, SpaceCodec) else ():
        column = matrix[:, codec.get_variable_names().index(name)]  # the search sees the index
        offsets += column * grid.origin / grid.denominator
        column *= grid.step / grid.denominator
    offsets += matrix[:, ~is_free] @ variables.x0[~is_free]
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


def format_linear_constraints(blocks: list[Any], names: list[str]) -> tuple[list[str], list[str]]:
    """Return a text such as "a + 2 b <= 1" for each inequality, and one for each equality."""
    inequalities, equalities = [], []
    for row, low, high in (*zip(*block, strict=True) for block in blocks):
        pairs = zip(row, names, strict=True)
        text = " + ".join(f"{a:.15g} " * (a != 1) + name for a, name in pairs if a)
        text = text.replace("+ -1 ", "- ").replace("+ -", "- ")
        if low == high:
            equalities.append(f"{text} = {low:.15g}")
            continue
        inequalities += [f"{text} >= {low:.15g}"] * (low > -np.inf)
        inequalities += [f"{text} <= {high:.15g}"] * (high < np.inf)
    return inequalities, equalities
