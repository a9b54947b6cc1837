"""The `objectives` argument, and the conversion of f's results to one value per objective."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from esker.core.types import Vector
from esker.errors import InputError, suggest_name
from esker_runtime.problem.validation import validate_integer, validate_real

MAX_OBJECTIVE_COUNT = 30
SIGNS = frozendict(min=1.0, minimize=1.0, max=-1.0, maximize=-1.0)
FORMAT_HINT = (
    'Pass a count, {"cost": "min", "gain": "max"}, or for an objective with a reference value '
    '{"direction": "min", "reference": 2.5}.'
)


class Objectives(NamedTuple):
    names: tuple[str, ...]
    signs: Vector  # the factors from the user's values to those of the search
    reference: Vector  # in the user's units, and NaN where none was given

    def describe(self) -> dict[str, dict[str, Any]]:
        """Return a JSON-compatible value for `read_objectives`."""
        columns = zip(self.names, self.signs, self.reference.tolist(), strict=True)
        return {
            name: {
                "direction": "min" if sign > 0 else "max",
                "reference": None if math.isnan(reference) else reference,
            }
            for name, sign, reference in columns
        }

    def order_values(self, values: float | list[float] | dict[str, float]) -> list[float]:
        """Return one value per objective, in the order of `names`."""
        if isinstance(values, dict):
            if unknown := [name for name in values if name not in self.names]:
                raise InputError(
                    f'The objective returned "{unknown[0]}", which is not in objectives. '
                    f"{suggest_name(unknown[0], self.names)} Put other outputs in "
                    "Evaluation(..., info=...)."
                )
            if len(values) == len(self.names):
                return [values[name] for name in self.names]
        elif isinstance(values, list):
            if len(values) == len(self.names):
                return values
        elif not math.isfinite(values):
            return [math.nan] * len(self.names)
        raise InputError(
            f"objectives declares {len(self.names)} values ({', '.join(self.names)}), but the "
            f"objective returned {values!r:.200}. Return one value for each, or NaN for a failure."
        )


def read_objectives(argument: Any) -> Objectives | None:
    """Return None for a single objective."""
    if argument is None:
        return None
    if isinstance(argument, Sequence | np.ndarray | set):
        raise InputError(f"objectives={argument!r:.200} is not a count or a dict. {FORMAT_HINT}")
    is_named = isinstance(argument, Mapping)
    count = len(argument) if is_named else validate_integer("objectives", argument)
    if not 1 <= count <= MAX_OBJECTIVE_COUNT:
        raise InputError(
            f"objectives must have from 1 to {MAX_OBJECTIVE_COUNT} entries, got {count}."
        )
    entries = argument if is_named else {f"f{j + 1}": "min" for j in range(count)}
    signs, reference = np.transpose([_read_entry(*entry) for entry in entries.items()]).copy()
    return Objectives(tuple(entries), signs, reference) if count > 1 else None


def read_named_objective(argument: Any) -> tuple[str | None, float]:
    """Return the name and the sign of a dict's only objective, and otherwise None and 1."""
    if isinstance(argument, Mapping) and len(argument) == 1:
        ((name, entry),) = argument.items()
        return name, _read_entry(name, entry)[0]
    return None, 1


def _read_entry(name: Any, entry: Any) -> tuple[float, float]:
    fields = entry if isinstance(entry, Mapping) else {"direction": entry}
    sign, reference = SIGNS.get(str(fields.get("direction", "min"))), fields.get("reference")
    if not isinstance(name, str) or sign is None or set(fields) - {"direction", "reference"}:
        raise InputError(
            f"objectives has the invalid entry {name!r}: {entry!r:.200}. {FORMAT_HINT}"
        )
    if reference is None:
        return sign, math.nan
    if math.isinf(validate_real(f'objectives["{name}"]["reference"]', reference)):
        raise InputError(f'The reference of "{name}" is {reference}. Pass a finite value, or None.')
    return sign, float(reference)
