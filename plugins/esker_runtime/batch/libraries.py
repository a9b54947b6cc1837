"""What the array API standard lacks, or makes slow, for each supported array library."""

import sys
from functools import cached_property
from typing import Any

import array_api_compat
import numpy as np

from esker.namespace import Array
from esker_runtime.batch.namespace import ArrayNamespace


def create_namespace(template: Array, run_count: int) -> ArrayNamespace:
    if isinstance(template, np.ndarray):
        return NumpyNamespace(template, run_count)
    if array_api_compat.is_torch_array(template):
        return TorchNamespace(template, run_count)
    if array_api_compat.is_cupy_array(template):
        return CupyNamespace(template, run_count)
    return ArrayNamespace(template, run_count)


class NumpyNamespace(ArrayNamespace):
    """Reading the data costs no synchronisation, but a reduction along a short axis is slow."""

    def find_library(self, template: Array) -> Any:
        return np

    def may_hold(self, condition: Array) -> bool:
        return bool(np.count_nonzero(condition))

    def may_have_nonzero(self, array: Array) -> bool:
        return bool(array.any())

    def clip(self, x: Array, lower: Array, upper: Array) -> Array:
        clipped = np.maximum(x, lower)
        return np.minimum(clipped, upper, out=clipped)

    def vecdot(self, a: Array, b: Array) -> Array:
        return np.einsum("bkn,bkn->bk", a, b)[:, None, :]

    def sum(self, vector: Array) -> Array:
        return np.einsum("...i->...", vector)[..., None]

    def accumulate_max(self, vector: Array) -> Array:
        is_sorted = not (vector[..., 1:] < vector[..., :-1]).any()
        return vector if is_sorted else np.maximum.accumulate(vector, axis=-1)


class TorchNamespace(ArrayNamespace):
    """The unchecked decompositions do not synchronise."""

    @cached_property
    def torch(self) -> Any:
        return sys.modules["torch"]

    @cached_property
    def generator(self) -> Any:
        return self.torch.Generator(self.device)

    def convert(self, array: Any) -> Array:
        return self.torch.as_tensor(array, dtype=self.dtype, device=self.device).detach()

    def to_numpy(self, array: Array) -> Any:
        return array.numpy(force=True)

    def sample_normal(self, rng: np.random.Generator, row_count: int, n: int) -> Array:
        generator = self.generator.manual_seed(_draw_seed(rng))
        shape = self.run_count, row_count, n
        return self.torch.randn(shape, generator=generator, dtype=self.dtype, device=self.device)

    def where(self, mask: Array, if_true: Array, if_false: Array) -> Array:
        return self.torch.where(mask, self._to_array(if_true), self._to_array(if_false))

    def take(self, vector: Array, indices: Array) -> Array:
        return vector.gather(-1, indices)

    def take_rows(self, points: Array, indices: Array) -> Array:
        return points.gather(1, indices.mT.expand(-1, -1, points.shape[-1]))

    def accumulate_max(self, vector: Array) -> Array:
        return vector.cummax(-1).values

    def compute_cholesky(self, matrices: Array) -> tuple[Array, Array]:
        factors, error_codes = self.torch.linalg.cholesky_ex(matrices)
        return factors.mT, error_codes[:, None, None] != 0

    def solve_lower(self, matrices: Array, columns: Array) -> Array:
        return self.torch.linalg.solve_triangular(matrices, columns, upper=False)


class CupyNamespace(ArrayNamespace):
    @cached_property
    def cupy(self) -> Any:
        return sys.modules["cupy"]

    @cached_property
    def generator(self) -> Any:
        method = self.cupy.cuda.curand.CURAND_RNG_PSEUDO_PHILOX4_32_10  # it is quick to seed
        return self.cupy.random.RandomState(0, method)

    def to_numpy(self, array: Array) -> Any:
        return array.get()

    def sample_normal(self, rng: np.random.Generator, row_count: int, n: int) -> Array:
        with self.device:
            self.generator.seed(_draw_seed(rng))
            return self.generator.standard_normal((self.run_count, row_count, n), self.dtype)

    def compute_cholesky(self, matrices: Array) -> tuple[Array, Array]:
        """CuPy reports no failure, so compare the diagonal of A Aᵀ with that of the matrix."""
        lower = self.cupy.linalg.cholesky(matrices[0] if self.run_count == 1 else matrices)
        lower = lower.reshape(matrices.shape)
        ratios = self.vecdot(lower, lower) / matrices.diagonal(0, 1, 2)[:, None, :]
        is_valid = (abs(ratios - 1) < 1e-3) & (lower.diagonal(0, 1, 2)[:, None, :] > 0)
        return lower.mT, self.any(~is_valid)

    def solve_lower(self, matrices: Array, columns: Array) -> Array:
        return self.cupy.linalg.solve(matrices, columns)


def _draw_seed(rng: np.random.Generator) -> int:
    """With a seed for each generation, the device's generator has no state to save."""
    return int(rng.integers(2**63))
