"""`BatchOptimizer` and `minimize_batch`: many independent runs in one array."""

import math
import os
import secrets
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import array_api_compat
import attrs
import numpy as np

from esker.composition.composition import Composition, compose
from esker.core.types import Stop
from esker.errors import InputError
from esker.namespace import Array
from esker.search.builder import choose_popsize
from esker_runtime.batch import arguments
from esker_runtime.batch.files import decode_batch, encode_batch
from esker_runtime.batch.runs import BatchRuns
from esker_runtime.problem.options import Options
from esker_runtime.problem.validation import validate_integer
from esker_runtime.storage.saved_runs import write_atomically

RUNNING = Stop("", "The run has not stopped.")
# A run that overflows is stopped, and must not raise or warn for the others.
ignore_float_errors = np.errstate(all="ignore")


@attrs.frozen(eq=False, slots=False)
class BatchResult:
    """The arrays have an entry for each run, in the library and on the device of x0."""

    x: Array  # the best point, or x0 while no evaluation has given a finite value
    fun: Array  # its value, or NaN
    nfev: Array  # evaluations until the run stopped
    nit: Array  # generations
    success: Array  # false with no finite value, or after divergence
    seed: int  # repeats the batch, also when none was given
    _read_stops: Callable[[], list[Stop]] = attrs.field(repr=False)

    @cached_property
    def stop(self) -> list[str | None]:
        """The name of each run's stop reason, or None while it continues."""
        return [stop.name or None for stop in self._read_stops()]

    @cached_property
    def message(self) -> list[str]:
        """Each run's stop reason in words."""
        return [stop.message for stop in self._read_stops()]


class BatchOptimizer:
    """Ask and tell for B independent runs, whose arrays have the library, dtype and device of x0.

    Parameters
    ----------
    x0 : array
        The initial points, of shape (B, n), or (B, horizon, actions) and so on, in float32 or
        float64.
    sigma0 : float or array, optional
        The initial step size: one for each run, or any array that broadcasts to `x0`.
    strategy : str or Composition, optional
        A preset's name, or what `compose` returns. Each active part must support batches.
    bounds : sequence or scipy.optimize.Bounds, optional
        As for `Optimizer`. All runs share them.
    budget : int, optional
        The maximum number of evaluations of each run.
    target : float or array, optional
        A run stops at a value this good. It is one number, or one for each run.
    seed : int, optional
        Makes the batch repeatable.
    maximize : bool, optional
        Search for the maximum.
    popsize : int, optional
        The number of samples per generation and run.
    """

    @ignore_float_errors
    def __init__(
        self,
        x0: Any,
        sigma0: Any = None,
        *,
        strategy: str | Composition = "cma",
        bounds: Any = None,
        budget: int | None = None,
        target: Any = None,
        seed: int | None = None,
        maximize: bool = False,
        popsize: int | None = None,
    ) -> None:
        options = Options(
            strategy=strategy, budget=budget, seed=seed, maximize=maximize, popsize=popsize
        )
        composition, (x0, xp) = options.compose_strategy(), arguments.read_x0(x0)
        domain = arguments.read_domain(bounds, tuple(x0.shape[1:]), xp)
        initial = arguments.read_initial_distribution(x0, sigma0, domain, xp)
        popsize = int(composition.popsize or choose_popsize(composition, len(domain.lower)))
        if budget is not None and budget < popsize:
            raise InputError(
                f"budget={budget} is less than one generation of popsize={popsize}. "
                "Raise the budget, or lower popsize."
            )
        seed = secrets.randbits(32) if seed is None else int(seed)
        runs = self._runs = BatchRuns(composition, domain, initial, popsize, seed, xp)
        runs.sign, runs.budget = options.sign, float(budget or math.inf)
        runs.targets = arguments.read_targets(target, options.sign, xp)
        self._asked: Array = None

    @ignore_float_errors
    def ask(self) -> Array:
        """Return (B, k, n) points. Until `tell`, each call returns the same ones."""
        if self._asked is None:
            points = self._runs.sample_points()
            self._asked = self._reshape(points, points.shape[1], *self._runs.domain.shape)
            if isinstance(self._asked, np.ndarray):
                self._asked.setflags(write=False)
        return self._asked

    @ignore_float_errors
    def tell(self, points: Array, values: Any) -> None:
        """Pass the array from `ask`, and its (B, k) values. NaN or an infinity is a failure."""
        runs, xp = self._runs, self._runs.xp
        if runs.points is None:
            raise InputError("There are no pending points. Call ask before each tell.")
        if points is not (asked := self.ask()) and not np.array_equal(
            arguments.read_host_array("points", points, xp), xp.to_numpy(asked)
        ):
            raise InputError("points differs from the array of the latest ask. Pass it unchanged.")
        values = arguments.read_values(values, tuple(asked.shape[:2]), xp)
        self._asked = None
        runs.update(values[:, None, :])

    @ignore_float_errors
    def reset(self, mean: Any = None, *, mask: Any = None, shift: int = 0) -> None:
        """Start the runs in the boolean `mask` again, by default all. Pending points are dropped.

        Each starts from `mean`, or else from its current mean with the first `shift` rows dropped
        and the last row repeated.
        """
        runs, xp = self._runs, self._runs.xp
        shift = validate_integer("shift", shift, minimum=0)
        mask = True if mask is None else arguments.read_mask(mask, xp)
        if mean is None:
            rows = self._reshape(runs.get_mean_points(), runs.domain.shape[0], -1)
            count = min(shift, rows.shape[1] - 1)
            rows = xp.concat([rows[:, count:, :], *[rows[:, -1:, :]] * count], 1)
            # The bounds may differ between the rows.
            means = runs.loop.state.bounds.clip(self._reshape(rows, 1, -1))
        else:
            means = arguments.read_means("mean", mean, runs.domain, xp)
        self._asked = None
        runs.reset(means, mask, shift)

    @property
    @ignore_float_errors
    def mean(self) -> Array:
        """Each run's mean, within the bounds. That of a stopped run no longer changes."""
        return self._reshape(self._runs.get_mean_points(), *self._runs.domain.shape) * 1.0

    @property
    def done(self) -> Array:
        """(B,) booleans: whether each run has stopped."""
        return ~self._reshape(self._runs.loop.state.is_active)

    @property
    def popsize(self) -> int:
        """The k of the next `ask`."""
        return self._runs.loop.state.popsize

    @property
    def result(self) -> BatchResult:
        runs, xp, state = self._runs, self._runs.xp, self._runs.loop.state
        success = has_value = runs.best_values < math.inf
        stops, indices = [*state.stops, RUNNING], state.stop_indices
        for index, stop in enumerate(stops):
            success = success if stop.success else success & (indices != index)
        return BatchResult(
            self._reshape(runs.best_points, *runs.domain.shape) * 1.0,
            self._reshape(xp.where(has_value, runs.sign * runs.best_values, math.nan)),
            self._reshape(runs.evaluation_counts) * 1,
            self._reshape(runs.generation_counts) * 1,
            self._reshape(success),
            runs.seed,
            lambda: [stops[int(index)] for index in xp.to_numpy(indices).ravel()],
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the batch to a file that contains data, and no code."""
        write_atomically(path, encode_batch(self._runs))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        like: Array = None,
        strategy: str | Composition | None = None,
    ) -> Self:
        """Read what `save` wrote.

        Unless the arrays were numpy's, `like` is an array of their library and dtype, on the
        device to use. `strategy` supplies the parts that are not registered.
        """
        if like is not None and not array_api_compat.is_array_api_obj(like):
            raise InputError(f"like must be an array, such as x0, got {like!r:.200}.")
        parts = [] if strategy is None else [part for _, part in compose(strategy).slot_parts]
        batch = cls.__new__(cls)
        try:
            batch._runs, batch._asked = decode_batch(Path(path).read_bytes(), like, parts), None
        except (OSError, InputError) as error:
            raise InputError(f'Cannot load "{path}": {getattr(error, "strerror", error)}') from None
        return batch

    def _reshape(self, array: Array, *shape: int) -> Array:
        xp = self._runs.xp
        return xp.library.reshape(array, (xp.run_count, *shape))


def minimize_batch(
    f: Callable[[Array], Any], x0: Any, sigma0: Any = None, **options: Any
) -> BatchResult:
    """Minimise B functions at once, until every run has stopped.

    Parameters
    ----------
    f : callable
        The objective, which maps (B, k, n) points to (B, k) values.
    x0 : array
        The initial points, as for `BatchOptimizer`.
    sigma0 : float or array, optional
        The initial step size.
    **options : object
        The other arguments of `BatchOptimizer`. The default budget is 100 + 150 (n + 3)² / √popsize
        generations.

    Returns
    -------
    BatchResult
        The best point, its value and the stop reason of each run.
    """
    if not callable(f):
        raise InputError(f"f must be a function of (B, k, n) points, got {f!r:.200}.")
    batch = BatchOptimizer(x0, sigma0, **options)
    runs = batch._runs
    if options.get("budget") is None:
        runs.budget = arguments.compute_default_budget(len(runs.domain.lower), batch.popsize)
    while not runs.xp.library.all(batch.done):
        points = batch.ask()
        batch.tell(points, f(points * 1.0))  # a copy, which f may modify
    return batch.result
