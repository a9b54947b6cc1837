"""The `Namespace` of a batch, written with the array API standard."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Self

import array_api_compat
import numpy as np

from esker.namespace import Array, Namespace
from esker_plugins.evolution.samplers.gaussian import sample_standard_normal

NUMBER_TYPES = (int, float)  # a number that all runs share


class ArrayNamespace(Namespace):
    """Arrays have the library, dtype and device of `template`, and `run_count` as first size.

    Only `to_numpy` reads data back from the device.
    """

    is_batched = True

    def __init__(self, template: Array, run_count: int) -> None:
        self.library = self.find_library(template)
        self.dtype, self.device = template.dtype, array_api_compat.device(template)
        self.run_count, info = run_count, self.library.finfo(self.dtype)
        self.bit_count, self.epsilon, self.max_value = info.bits, float(info.eps), float(info.max)
        self.get_constant = lru_cache(256, typed=True)(self._create_constant)
        self._get_uploaded = lru_cache(256)(self._upload)
        self._get_row_offsets = lru_cache(64)(self._create_row_offsets)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def find_library(self, template: Array) -> Any:
        return array_api_compat.array_namespace(template)

    def exp(self, x: Array) -> Array:
        return math.exp(x) if isinstance(x, NUMBER_TYPES) else self.library.exp(x)

    def log(self, x: Array) -> Array:
        return math.log(x) if isinstance(x, NUMBER_TYPES) else self.library.log(x)

    def sqrt(self, x: Array) -> Array:
        return math.sqrt(x) if isinstance(x, NUMBER_TYPES) else self.library.sqrt(x)

    def ulp(self, x: Array) -> Array:
        return self.epsilon * abs(x)  # at most twice the exact spacing

    def minimum(self, a: Array, b: Array) -> Array:
        return self.library.minimum(self._to_array(a), self._to_array(b))

    def maximum(self, a: Array, b: Array) -> Array:
        return self.library.maximum(self._to_array(a), self._to_array(b))

    def min(self, a: Array, b: Array) -> Array:
        return min(a, b) if _are_numbers(a, b) else self.minimum(a, b)

    def max(self, a: Array, b: Array) -> Array:
        return max(a, b) if _are_numbers(a, b) else self.maximum(a, b)

    def fmod(self, x: Array, period: Array) -> Array:
        """Both arguments are positive. CuPy's `remainder` is NaN for an infinite period."""
        return self.where(x < period, x, self.library.remainder(x, period))

    def where(self, mask: Array, if_true: Array, if_false: Array) -> Array:
        return self.library.where(mask, self._to_array(if_true), self._to_array(if_false))

    def clip(self, x: Array, lower: Array, upper: Array) -> Array:
        return self.minimum(self.maximum(x, lower), upper)

    def weighted_sum(self, weights: Array, points: Array) -> Array:
        return (weights[None, :] if weights.ndim == 1 else weights) @ points

    def vecdot(self, a: Array, b: Array) -> Array:
        return self.library.sum(a * b, axis=-1)[:, None, :]

    def get_item(self, vector: Array, index: int) -> Array:
        return vector[..., index, None]

    def accumulate_max(self, vector: Array) -> Array:
        for step in (1 << power for power in range((vector.shape[-1] - 1).bit_length())):
            tail = self.maximum(vector[..., step:], vector[..., :-step])
            vector = self.concat((vector[..., :step], tail), -1)
        return vector

    def may_hold(self, condition: Array) -> bool:
        return condition is not False

    def may_have_nonzero(self, array: Array) -> bool:
        return True

    def convert_limit(self, limit: float) -> float:
        return limit if self.bit_count == 64 else math.pow(limit, 1 / 8)

    def if_else(self, condition: Array, if_true: Array, if_false: Array) -> Array:
        if isinstance(condition, bool):
            return if_true if condition else if_false
        return self.where(condition, if_true, if_false)

    def keep_if(self, condition: Array, points: Array) -> Array:
        """NaN marks the runs that keep their own samples."""
        return self.if_else(condition, points, math.nan) if self.may_hold(condition) else None

    def logical_not(self, condition: Array) -> Array:
        return not condition if isinstance(condition, bool) else ~condition

    def any(self, mask: Array) -> Array:
        return self.library.any(mask, axis=-1, keepdims=True)

    def sum(self, vector: Array) -> Array:
        return self.library.sum(vector, axis=-1, keepdims=True)

    def find_min(self, vector: Array) -> Array:
        return self.library.min(vector, axis=-1, keepdims=True)

    def find_max(self, vector: Array) -> Array:
        return self.library.max(vector, axis=-1, keepdims=True)

    def find_index(self, vector: Array, item: int) -> Array:
        return self.sum(self.where(vector == item, self.create_range(0, vector.shape[-1]), 0.0))

    def argsort(self, vector: Array) -> Array:
        keys = self.where(vector, 1.0, 0.0) if vector.dtype == self.library.bool else vector
        return self.library.argsort(keys, axis=-1, stable=True)

    def take(self, vector: Array, indices: Array) -> Array:
        return self.take_rows(vector.mT, indices).mT

    def take_rows(self, points: Array, indices: Array) -> Array:
        library, (_, row_count, n) = self.library, points.shape
        flat_indices = library.reshape(indices + self._get_row_offsets(row_count), (-1,))
        rows = library.take(library.reshape(points, (-1, n)), flat_indices, axis=0)
        return library.reshape(rows, (self.run_count, -1, n))

    def get_row(self, points: Array, index: int) -> Array:
        return points[:, index, None, :]

    def broadcast_row(self, vector: Array, points: Array) -> Array:
        return vector

    def to_row(self, vector: Array) -> Array:
        return vector

    def to_column(self, vector: Array) -> Array:
        return vector.mT

    def collect_items(self, vectors: Iterable[Array], index: int) -> Array:
        items = [self.get_item(vector, index) for vector in vectors]
        return self.concat(items, -1) if items else self.create_vector(0, 0.0)

    def concat(self, arrays: Iterable[Array], axis: int) -> Array:
        return self.library.concat(list(arrays), axis=axis)

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        return self.library.reshape(array, shape)

    def is_identical(self, points: Array, other: Array) -> bool:
        return points is other

    def create_vector(self, size: int, value: float) -> Array:
        shape = self.run_count, 1, size
        return self.library.full(shape, value, dtype=self.dtype, device=self.device)

    def create_range(self, start: int, stop: int) -> Array:
        return self.library.arange(start, stop, dtype=self.dtype, device=self.device)

    def asarray(self, array: Any) -> Array:
        """Constants are uploaded once, because a copy to a device synchronises."""
        is_constant = isinstance(array, np.ndarray) and array.ndim < 3
        if is_constant:
            return self._get_uploaded(array.astype(float).tobytes(), array.shape)
        return array

    def convert(self, array: Any) -> Array:
        """Return the user's `array` in this library, dtype and device."""
        return self.library.asarray(array, dtype=self.dtype, device=self.device)

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        host = self.library.__array_namespace_info__().default_device()
        return np.asarray(array_api_compat.to_device(array, host))

    def sample_normal(self, rng: np.random.Generator, row_count: int, n: int) -> Array:
        """The standard has no random numbers, so they are drawn on the host."""
        samples = sample_standard_normal(rng, self.run_count * row_count * n)
        return self.convert(samples.reshape(self.run_count, row_count, n))

    def create_diagonal_matrix(self, diagonal: Array) -> Array:
        indices = self.library.arange(diagonal.shape[-1], device=self.device)
        return self.where(indices[:, None] == indices, diagonal, 0.0)

    def compute_cholesky(self, matrices: Array) -> tuple[Array, Array]:
        try:
            factors = self.library.linalg.cholesky(matrices, upper=True)
        except np.linalg.LinAlgError:  # numpy does not say for which matrix
            factors = self._compute_cholesky_by_rows(matrices)
        # A failure propagates as NaN to the last entry.
        return factors, ~(factors[:, -1:, -1:] > 0)

    def solve_lower(self, matrices: Array, columns: Array) -> Array:
        """Use forward substitution, since `linalg.solve` raises if any one matrix is singular."""
        solution = self.library.zeros_like(columns)
        for i in range(matrices.shape[-1]):
            row = slice(i, i + 1)
            residual = columns[:, row, :] - matrices[:, row, :i] @ solution[:, :i, :]
            solution[:, row, :] = residual / matrices[:, row, row]
        return solution

    def _compute_cholesky_by_rows(self, matrices: Array) -> Array:
        factors = self.library.zeros_like(matrices)
        for i in range(matrices.shape[-1]):
            row = slice(i, i + 1)
            residual = matrices[:, row, i:] - factors[:, :i, row].mT @ factors[:, :i, i:]
            factors[:, row, i:] = residual / self.library.sqrt(residual[:, :, :1])
        return factors

    def _to_array(self, value: Array) -> Array:
        return self.get_constant(value) if isinstance(value, NUMBER_TYPES) else value

    def _create_constant(self, value: float) -> Array:
        dtype = self.library.bool if isinstance(value, bool) else self.dtype
        return self.library.full((), value, dtype=dtype, device=self.device)

    def _upload(self, data: bytes, shape: tuple[int, ...]) -> Array:
        return self.convert(np.frombuffer(data).reshape(shape).copy())

    def _create_row_offsets(self, row_count: int) -> Array:
        return row_count * self.library.arange(self.run_count, device=self.device)[:, None, None]


def _are_numbers(a: Array, b: Array) -> bool:
    return isinstance(a, NUMBER_TYPES) and isinstance(b, NUMBER_TYPES)
