"""A problem's variables and points, in the form in which a store holds them."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from esker_runtime.problem.definition import create_variable_names
from esker_runtime.problem.linear import format_linear_constraints
from esker_runtime.problem.space import (
    Choice,
    Int,
    Space,
    Variable,
    create_numeric_variable,
    restore_conditions,
)
from esker_runtime.problem.tree import ArrayTree


def to_json_value(data: Any) -> Any:
    """Make `data` JSON-compatible. Other objects become their name, or an address-free repr."""
    if isinstance(data, np.ndarray | np.generic):
        data = data.tolist()
    if data is None or isinstance(data, bool | int | float | str):
        return data
    if isinstance(data, Mapping):
        return {str(key): to_json_value(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(to_json_value, data))
    if isinstance(data, set | frozenset):
        return sorted(map(to_json_value, data), key=str)
    return str(getattr(data, "__qualname__", None) or re.sub(r" at 0x\w+", "", repr(data)))


def describe_space(space: Space) -> dict[str, Any]:
    description: dict[str, Any] = {
        name: {"choices": _make_labels(kind)}
        if isinstance(kind, Choice)
        else {"limits": kind.limits, "log": bool(kind.log), "integer": isinstance(kind, Int)}
        | ({"step": step} if (step := getattr(kind, "step", None)) else {})
        for name, kind in space.items()
    }
    for name, condition in space.conditions.items():
        description[name]["when"] = condition
    return description


class Variables:
    """An array is stored as little-endian doubles, and named variables as a JSON object."""

    def __init__(self, problem: dict[str, Any], space: Space | None = None) -> None:
        description = problem["space"] or {}
        self.shape = tuple(problem["shape"])
        self.objectives: dict[str, Any] = problem.get("objectives") or {}  # empty for one objective
        self.objective_names = list(self.objectives or [problem.get("objective_name", "value")])
        self.linear_blocks = problem.get("linear_constraints") or []
        self.has_functions = len(problem["constraints"]) > len(self.linear_blocks)  # as constraints
        self.tree = ArrayTree.from_description(problem["tree"]) if "tree" in problem else None
        self.labels = {
            name: kind["choices"] for name, kind in description.items() if "choices" in kind
        }
        if description and not space:
            kinds = {name: _build_variable(stored) for name, stored in description.items()}
            space = restore_conditions(kinds, description)
        self.space = space
        self.kinds = dict(self.space or {})
        self.choices = {k: v for k, v in self.kinds.items() if isinstance(v, Choice)}
        self.option_indices = {
            name: {repr(label): j for j, label in enumerate(labels)}
            for name, labels in self.labels.items()
        }

    @property
    def names(self) -> list[str]:
        if self.tree:
            return list(self.tree.names)
        return list(self.space or create_variable_names(int(np.prod(self.shape))))

    @property
    def linear_names(self) -> tuple[list[str], list[str]]:
        """Of the inequalities and the equalities that precede the other constraints."""
        is_known = self.linear_blocks and not self.has_functions
        return format_linear_constraints(self.linear_blocks, self.names) if is_known else ([], [])

    def encode(self, x: Any) -> bytes | str:
        if self.space is None:
            return np.asarray(self.tree.flatten(x, "x") if self.tree else x, "<f8").tobytes()
        labels = {k: self.labels[k][v.index(x[k])] for k, v in self.choices.items() if k in x}
        return json.dumps(x | labels)

    def decode(self, stored: Any) -> Any:
        if self.space is None:
            return self.from_json(np.frombuffer(stored, "<f8"))
        named_values = json.loads(stored)
        x = {name: named_values[name] for name in self.kinds if name in named_values}
        indices = self.option_indices
        x |= {k: v.options[indices[k][repr(x[k])]] for k, v in self.choices.items() if k in x}
        # In a damaged row, an active variable may be missing too, which raises KeyError.
        return x if len(x) == len(self.kinds) else self.space.collect_active(x.__getitem__)

    def to_cells(self, x: Any) -> list[Any]:
        """An inactive variable has the cell None."""
        if self.space:
            return list(map(x.get, self.kinds))
        return list((self.tree.flatten(x, "x") if self.tree else x).ravel().tolist())

    def to_json(self, x: Any) -> Any:
        return json.loads(self.encode(x)) if self.space else self.to_cells(x)

    def from_json(self, data: Any) -> Any:
        if self.space:
            return data
        vector = np.asarray(data, float)
        return self.tree.unflatten(vector) if self.tree else vector.reshape(self.shape)

    def stack(self, points: list[Any]) -> Any:
        """Return `points` in the form in which `ask` returns several."""
        return points if self.space or self.tree else np.reshape(points, (-1, *self.shape))

    def convert_points(
        self, fields: dict[str, Any], convert: Callable[[Any], Any]
    ) -> dict[str, Any]:
        """Apply `convert` to each point in the fields of a result."""
        x, mean = fields["x"], fields.get("mean")
        x = list(map(convert, x)) if self.objectives else convert(x)
        return fields | {"x": x} | ({} if mean is None else {"mean": convert(mean)})


def _make_labels(choice: Choice) -> list[Any]:
    """Options with equal labels, such as two lambdas, get their index as a suffix."""
    labels = list(map(to_json_value, choice.options))
    if len(set(map(repr, labels))) == len(labels):
        return labels
    label_reprs = [repr(label) for label in labels]
    return [
        f"{label} #{j}"
        if label_reprs.count(label_reprs[j]) > 1 and label is not choice.options[j]
        else label
        for j, label in enumerate(labels)
    ]


def _build_variable(stored: dict[str, Any]) -> Variable:
    if "choices" in stored:
        return Choice(stored["choices"])
    low, high = stored["limits"]
    return create_numeric_variable(low, high, stored["log"], stored["integer"], stored.get("step"))
