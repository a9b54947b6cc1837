"""The evaluations of a run as numeric columns, in the order in which they were recorded."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from esker.core.types import Points, Vector
from esker_runtime.problem.columns import Variable as Variable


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
