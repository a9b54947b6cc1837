"""Points as rows of numbers in the user's units, with one column for each variable."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from esker.core.types import Points
from esker.errors import InputError, suggest_name
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.definition import create_variable_names
from esker_runtime.problem.space import Choice, Int, Space
from esker_runtime.problem.space_codec import SpaceCodec
from esker_runtime.problem.tree import ArrayTree
from esker_runtime.problem.validation import to_float_array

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


class Columns(NamedTuple):
    """Unlike a codec's rows, these have the fixed variables, and may be out of bounds."""

    variables: list[Variable]
    space: Space | None
    tree: ArrayTree | None

    @staticmethod
    def create(space: Space | None, bounds: Any, tree: ArrayTree | None) -> Columns:
        if space is None:
            names = tree.names if tree else create_variable_names(len(bounds))
            pairs = zip(names, bounds, strict=True)
            return Columns(
                [Variable(name, float(low), float(high)) for name, (low, high) in pairs], None, tree
            )
        variables = [
            Variable(name, 0, len(kind.options) - 1, step=1, options=tuple(map(str, kind.options)))
            if isinstance(kind, Choice)
            else Variable(
                name, *kind.limits, kind.log, 1 if isinstance(kind, Int) else kind.step or 0
            )
            for name, kind in space.items()
        ]
        return Columns(variables, space, None)

    @staticmethod
    def from_codec(codec: ArrayCodec | SpaceCodec) -> Columns:
        bounds = np.column_stack((codec.variables.lower, codec.variables.upper))
        return Columns.create(getattr(codec, "space", None), bounds, getattr(codec, "tree", None))

    def encode_points(self, points: Any) -> Points:
        """`points` may also be one point, or a data frame. An inactive variable becomes NaN."""
        if hasattr(points, "columns") and self.space:
            points = points[[name for name in self.space if name in points]].to_dict("records")
        points = [points] if isinstance(points, Mapping) else points
        if self.space and np.iterable(points):
            return np.reshape(list(map(self._encode_named_point, points)), (-1, len(self.space)))
        points = [self.tree.flatten(x, "A point") for x in points] if self.tree else points
        rows, n = np.atleast_1d(to_float_array("points", points)), len(self.variables)
        is_aligned = n in (1, rows.size, math.prod(rows.shape[1:])) or not rows.size
        if self.space or not (is_aligned and np.isfinite(rows).all()):
            raise InputError(f"Each point must have the {n} variables, got {points!r:.200}.")
        return rows.reshape(-1, n)

    def _encode_named_point(self, point: Any) -> list[float]:
        space = self.space
        assert space is not None
        if not isinstance(point, Mapping):
            raise InputError(f"A point must be a dict by name, got {point!r:.200}.")
        for name in point.keys() - space.keys():
            raise InputError(
                f'A point has "{name}", which is no variable. {suggest_name(name, space)}'
            )

        def read_value(name: str) -> Any:
            if name not in point:
                raise InputError(f'A point has no "{name}". Include every active variable.')
            return point[name]

        numbers = dict.fromkeys(space, math.nan)
        for name, value in space.collect_active(read_value).items():
            if isinstance(kind := space[name], Choice):
                number = kind.index(value)
            else:
                is_valid = isinstance(value, Real) and math.isfinite(value)
                number = value if is_valid and not (kind.log and value <= 0) else None
            if number is None:
                raise InputError(
                    f"A point has {name} = {value!r:.200}, which does not fit {kind!r:.300}."
                )
            numbers[name] = float(number)
        return list(numbers.values())
