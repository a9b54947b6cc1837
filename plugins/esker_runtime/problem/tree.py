"""A nested dict of arrays as x0, such as the weights of a neural network."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self, override

import numpy as np

from esker.core.types import Points, Vector
from esker.errors import InputError
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.definition import (
    NumericVariables,
    define_variables,
    read_bounds,
    read_sigma0,
)
from esker_runtime.problem.validation import to_float_array

type Path = tuple[str, ...]


class ArrayTree:
    """The path and shape of each array, in the order in which they are concatenated."""

    def __init__(self, shapes: dict[Path, tuple[int, ...]]) -> None:
        self.shapes = shapes
        offsets = itertools.accumulate(map(math.prod, shapes.values()), initial=0)
        self.slices = list(itertools.starmap(slice, itertools.pairwise(offsets)))

    @classmethod
    def from_point(cls, x0: Mapping[str, Any]) -> Self:
        leaves = _iterate_leaves(x0, "x0")
        return cls({p: to_float_array(_format_path("x0", p), leaf).shape for p, leaf in leaves})

    @classmethod
    def from_description(cls, description: list[Any]) -> Self:
        return cls({tuple(path): tuple(shape) for path, shape in description})

    def describe(self) -> list[Any]:
        return [[list(path), list(shape)] for path, shape in self.shapes.items()]

    @property
    def names(self) -> list[str]:
        """A name for each number, such as "layer.weights[0, 1]"."""
        return [
            ".".join(path) + (str(list(index)) if shape else "")
            for path, shape in self.shapes.items()
            for index in np.ndindex(shape)
        ]

    def flatten(self, point: Any, parameter: str = "x") -> Vector:
        leaves = dict(_iterate_leaves(point, parameter))
        for path in leaves.keys() ^ self.shapes.keys():
            raise InputError(
                f"{_format_path(parameter, path)} is {'not in x0' if path in leaves else 'missing'}"
                ". Pass a dict with the structure of x0."
            )
        arrays = [to_float_array(_format_path(parameter, p), leaves[p]) for p in self.shapes]
        for array, (path, shape) in zip(arrays, self.shapes.items(), strict=True):
            if array.shape != shape:
                raise InputError(
                    f"{_format_path(parameter, path)} has shape {array.shape}, but it has shape "
                    f"{shape} in x0."
                )
        return np.concatenate([array.ravel() for array in arrays])

    def unflatten(self, vector: Vector) -> dict[str, Any]:
        """The arrays are views of one new copy. A leaf without dimensions is a float."""
        point: dict[str, Any] = {}
        vector = np.array(vector, dtype=float)
        for (path, shape), indices in zip(self.shapes.items(), self.slices, strict=True):
            branch = point
            for key in path[:-1]:
                branch = branch.setdefault(key, {})
            branch[path[-1]] = vector[indices].reshape(shape) if shape else vector[indices].item()
        return point

    def expand_argument(self, argument: Any, parameter: str) -> Iterator[tuple[Any, Path]]:
        """Yield each array's entry of `argument`, where an entry can apply to a whole subtree."""
        entries: dict[Path, Any] = {(): argument}
        if isinstance(argument, Mapping):
            entries = dict(_iterate_leaves(argument, parameter))
        for prefix in entries:
            if not any(path[: len(prefix)] == prefix for path in self.shapes):
                raise InputError(
                    f"{_format_path(parameter, prefix)} is not in x0. Correct the key."
                )
        for path in self.shapes:
            yield next((v for p, v in entries.items() if path[: len(p)] == p), None), path


class TreeCodec(ArrayCodec):
    def __init__(self, variables: NumericVariables, tree: ArrayTree) -> None:
        super().__init__(variables)
        self.tree, self.is_identity = tree, False

    @override
    def decode(self, points: Points) -> list[dict[str, Any]]:
        return list(map(self.tree.unflatten, super().decode(points)))

    @override
    def encode(self, point: Any, parameter: str, is_evaluated: bool = False) -> Vector:
        return super().encode(self.tree.flatten(point, parameter), parameter)

    @override
    def compute_keys(self, points: Any) -> list[Hashable]:
        points = [points] if isinstance(points, Mapping) or not np.iterable(points) else points
        return [self.tree.flatten(point, "A told point").tobytes() for point in points]

    @override
    def get_variable_names(self) -> list[str]:
        return self.tree.names

    @override
    def arrange_numbers(self, numbers: Vector) -> Any:
        return self.tree.unflatten(numbers)


def create_tree_codec(x0: Any, sigma0: Any, bounds: Any, covariance0: Any) -> TreeCodec:
    """`sigma0` and `bounds` apply to all arrays, or are dicts with some of the keys of `x0`."""
    tree = ArrayTree.from_point(x0)
    start = tree.flatten(x0, "x0")
    pairs = np.concatenate(
        [
            np.stack(read_bounds(entry, tree.shapes[path]), axis=-1).reshape(-1, 2)
            for entry, path in tree.expand_argument(bounds, "bounds")
        ]
    )
    names = tree.names if ((start < pairs[:, 0]) | ~(start <= pairs[:, 1])).any() else None
    variables = define_variables(start, None, pairs, covariance0, names)
    if sigma0 is None:
        return TreeCodec(variables, tree)
    step_sizes = variables.sigma0.copy()
    entries = tree.expand_argument(sigma0, "sigma0")
    for (entry, path), indices in zip(entries, tree.slices, strict=True):
        if entry is not None:
            name = _format_path("sigma0", path)
            step_sizes[indices] = read_sigma0(entry, tree.shapes[path], name).ravel()
    return TreeCodec(define_variables(start, step_sizes, pairs, covariance0), tree)


def _iterate_leaves(branch: Any, parameter: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if not (isinstance(branch, Mapping) and branch and all(type(key) is str for key in branch)):
        raise InputError(
            f"{_format_path(parameter, path)} must be a non-empty dict with str keys, got "
            f"{branch!r:.200}."
        )
    for key, value in branch.items():
        if isinstance(value, Mapping):
            yield from _iterate_leaves(value, parameter, (*path, key))
        else:
            yield (*path, key), value


def _format_path(parameter: str, path: Path) -> str:
    return parameter + "".join(f'["{key}"]' for key in path)
