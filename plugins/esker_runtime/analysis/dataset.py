"""The evaluations of a run as numeric columns, in the order in which they were recorded."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from esker.core.types import Points, Vector

BOUND_TOLERANCE = 1e-6  # as a fraction of the range


class Variable(NamedTuple):
    """Its values are numbers: those of a `Choice` are indices into `options`."""

    name: str
    lower: float
    upper: float
    is_log: bool = False
    step: float = 0.0  # between adjacent values, or 0 if it is continuous
    options: tuple[str, ...] = ()

    def to_position(self, values: Any) -> Any:
        """Return `values` on the scale of the search."""
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0)) if self.is_log else values

    def to_value(self, positions: Any) -> Any:
        return np.exp(positions) if self.is_log else positions

    def compute_width(self) -> float:
        return float(self.to_position(self.upper) - self.to_position(self.lower))

    def find_active_bound(self, value: float) -> str | None:
        """Return "lower", "upper" or "fixed" if `value` lies on a bound."""
        if self.options or self.lower == self.upper:
            return None if self.options else "fixed"
        width = self.compute_width()
        tolerance = BOUND_TOLERANCE * (width if math.isfinite(width) else 1) * (not self.step)
        for side, bound in (("lower", self.lower), ("upper", self.upper)):
            if abs(self.to_position(value) - self.to_position(bound)) <= tolerance:
                return side
        return None


class Output(NamedTuple):
    """An objective, which has a sign, or a constrained quantity, which has a limit."""

    name: str
    values: Vector
    sign: int  # -1 if it is maximised, and 0 if it is no objective
    limit: Mapping[str, float]


class Dataset(NamedTuple):
    variables: list[Variable]
    points: Points  # (count, variables), with NaN for an inactive variable
    objectives: list[Output]
    constraints: list[Output]
    columns: dict[str, NDArray[Any]]  # "id", "status", "info", "error", "time" and "duration"
    equality_tolerance: float

    def find_rows(self, *statuses: str) -> NDArray[np.intp]:
        return np.flatnonzero(np.isin(self.columns["status"], statuses))

    def compute_costs(self) -> Points:
        """Return the (count, objectives) values to minimise."""
        return np.column_stack([each.sign * each.values for each in self.objectives])


class Design(NamedTuple):
    """The point that a report describes, and the nearest successful evaluation."""

    point: Vector
    row: int
