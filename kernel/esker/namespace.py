"""The functions with which one formula serves a single run and a batch of B runs.

              a single run    a batch
    number    float or bool   (B, 1, 1), or a float or bool that all runs share
    vector    (m,)            (B, 1, m), or (m,) if all runs share it
    points    (k, n)          (B, k, n)

Operators broadcast in the same way in both columns. Index from the end: `y[..., :count, :]`.
"""

import math
import operator
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from esker.schema import stateful

type Array = Any  # a number, a vector or points, as in the table above

MAX_TAKE_SIZE = 512  # for fewer elements, `take` is faster than broadcasting
FREQUENT_FUNCTIONS = (
    "exp log sqrt min max minimum weighted_sum vecdot get_item take concat get_index_grid may_hold"
)


def clip(x: Array, lower: Array, upper: Array) -> np.ndarray[Any, Any]:
    """Return `np.clip(x, lower, upper)`, without its microseconds of argument checking."""
    return np.minimum(np.maximum(x, lower), upper)  # type: ignore[no-any-return]


@lru_cache(maxsize=16)
def get_index_grid(shape: tuple[int, int], axis: int) -> Array:
    """Return each entry's index along `axis`, with which `take` replaces broadcasting."""
    return np.indices(shape)[axis].copy()


@stateful("kernel.namespace")
class Namespace:
    """The hook argument `xp`. This class serves a single run, and a subclass serves a batch."""

    is_batched = False
    run_count = 1
    library: Any = np  # for the other functions of the array API standard

    # Functions of numbers.
    exp: Any = math.exp
    log: Any = math.log
    sqrt: Any = math.sqrt
    ulp: Any = math.ulp
    min: Any = min
    max: Any = max
    logical_not: Any = operator.not_

    # Elementwise functions of vectors and points.
    minimum: Any = np.minimum
    maximum: Any = np.maximum
    fmod: Any = np.fmod
    where: Any = staticmethod(np.where)
    clip: Any = staticmethod(clip)

    # Functions along the axes. A vector has an item for each row, or for each column.
    weighted_sum: Any = staticmethod(np.ndarray.dot)  # (weights, points) -> vector
    vecdot: Any = np.vecdot  # (points, points) -> vector
    get_item: Any = staticmethod(np.ndarray.item)  # (vector, index) -> number
    take: Any = operator.getitem  # (vector, indices) -> vector
    concat: Any = staticmethod(np.concatenate)  # (arrays, axis)
    reshape: Any = staticmethod(np.ndarray.reshape)
    accumulate_max: Any = np.maximum.accumulate
    get_index_grid: Any = staticmethod(get_index_grid)  # for a single run only

    # Tests that let a part skip work. They are true if that is unknown without synchronisation.
    may_hold: Any = bool  # whether a condition holds for some run
    may_have_nonzero: Any = staticmethod(np.count_nonzero)

    # A float64 range limit, such as 1e100, converted to the exponent range of the dtype.
    convert_limit: Any = float

    def __init__(self) -> None:
        # The interpreter specialises the lookup of a C function only on the instance.
        for name in FREQUENT_FUNCTIONS.split():
            setattr(self, name, getattr(self, name))

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def if_else(self, condition: Array, if_true: Array, if_false: Array) -> Array:
        """Choose for each run. `condition` is a number."""
        return if_true if condition else if_false

    def keep_if(self, condition: Array, points: Array) -> Array:
        """Return the result of `propose` for the runs in which `condition` holds."""
        return points if condition else None

    def any(self, mask: Array) -> Array:
        return np.count_nonzero(mask) > 0

    def sum(self, vector: Array) -> Array:
        return vector.sum()

    def find_min(self, vector: Array) -> Array:
        return vector.item(vector.argmin())  # on a short array, 5 times as fast as `min`

    def find_max(self, vector: Array) -> Array:
        return vector.item(vector.argmax())

    def find_index(self, vector: Array, item: int) -> Array:
        return vector.tolist().index(item)

    def argsort(self, vector: Array) -> Array:
        return vector.argsort(-1, "stable")

    def take_rows(self, points: Array, indices: Array) -> Array:
        return points.take(indices, 0)

    def get_row(self, points: Array, index: int) -> Array:
        """Return a copy of the row, as a vector."""
        return points[index].copy()

    def broadcast_row(self, vector: Array, points: Array) -> Array:
        """Return an operand that has the effect of `vector` on each row of `points`."""
        if points.size >= MAX_TAKE_SIZE:
            return vector
        return vector.take(get_index_grid((len(points), len(vector)), 1))

    def to_row(self, vector: Array) -> Array:
        """Return points with one row."""
        return vector[None]

    def to_column(self, vector: Array) -> Array:
        """Return points with one column."""
        return vector[:, None]

    def collect_items(self, vectors: Iterable[Array], index: int) -> Array:
        """Return a vector of one item from each of `vectors`."""
        return np.array([vector.item(index) for vector in vectors])

    def is_identical(self, points: Array, other: Array) -> bool:
        """Return whether the two are known to be equal."""
        return bool(points.tobytes() == other.tobytes())

    def create_vector(self, size: int, value: float) -> Array:
        """Return a vector for each run."""
        return np.ones(size) * value if value else np.zeros(size)

    def create_range(self, start: int, stop: int) -> Array:
        return np.arange(start, stop, dtype=float)

    def asarray(self, array: Any) -> Array:
        """Return an array of the run's library, dtype and device. Call it outside generations."""
        return np.asarray(array, float)

    # Only a batch has these. A single run buffers its samples, and calls LAPACK directly.
    sample_normal: Any  # (rng, k, n) -> points
    create_diagonal_matrix: Any  # vector -> (B, n, n)
    compute_cholesky: Any  # (B, n, n) -> the upper factor, and whether the factorisation failed
    solve_lower: Any  # (lower triangular (B, n, n), (B, n, k)) -> (B, n, k)


SINGLE_RUN = Namespace()
