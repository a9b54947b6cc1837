"""Call scipy's BLAS, which has less overhead than numpy's, without oversubscribing the cores."""

import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from scipy.linalg.blas import daxpy, dnrm2, dscal
from threadpoolctl import ThreadpoolController

from esker import SINGLE_RUN, Array, Namespace, Vector

MAX_SERIAL_VECTOR_LENGTH = 10_000  # for a longer vector, OpenBLAS starts threads
MIN_THREADED_ELEMENT_COUNT = 4096  # for a smaller matrix, OpenBLAS starts no threads

_thread_limit_lock = threading.Lock()


def norm(x: Vector, xp: Namespace = SINGLE_RUN) -> Array:
    """Return the Euclidean norm."""
    return xp.sqrt(xp.vecdot(x, x)) if xp.is_batched else dnrm2(x)


def axpby(a: float, x: Vector, b: float, y: Vector) -> Vector:
    """Return a x + b y, in a third of numpy's time for short vectors."""
    if x.ndim > 1 or (n := len(x)) > MAX_SERIAL_VECTOR_LENGTH:
        return a * x + b * y
    return daxpy(y, x.copy() if a == 1.0 else dscal(a, x.copy()), n, b)  # type: ignore[call-arg]


def run_on_one_thread[T](function: Callable[..., T], element_count: int, *arguments: Any) -> T:
    """Call `function`, which processes `element_count` numbers, with scipy's BLAS on one thread.

    The numpy and scipy wheels each bundle a BLAS whose idle threads busy-wait. When both are in
    use, for example because the objective multiplies matrices, a call can take ten times as long.
    """
    if element_count < MIN_THREADED_ELEMENT_COUNT:
        return function(*arguments)
    with _thread_limit_lock:
        thread_counts = [
            (pool, count)
            for pool in _find_scipy_thread_pools()
            if (count := pool.get_num_threads()) > 1
        ]
        try:
            for pool, _ in thread_counts:
                pool.set_num_threads(1)
            return function(*arguments)
        finally:
            for pool, count in thread_counts:
                pool.set_num_threads(count)


@cache
def _find_scipy_thread_pools() -> list[Any]:
    pools = ThreadpoolController().select(user_api="blas").lib_controllers
    # The wheels install it in scipy.libs or scipy/.dylibs. A BLAS shared with numpy is excluded.
    return [p for p in pools if {"scipy", "scipy.libs"} & set(Path(p.filepath).parts[-3:-1])]
