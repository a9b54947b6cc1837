"""A downsampled record of a run. Taking a sample is cheap, and reading does the work."""

import logging
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from esker.core.loop import Loop
from esker.core.types import Matrix, Stop, Vector
from esker.search.evaluations import Evaluations
from esker.search.protocol import InverseHessian
from esker.search.run import Run
from esker_runtime.session.distribution import get_state
from esker_runtime.session.front_history import FrontHistory
from esker_runtime.session.observer import Observer, RunView

MAX_ROW_COUNT, MAX_ELEMENT_COUNT = 512, 2**17  # of each series
MAX_VARIABLE_COUNT, MAX_AXIS_COUNT = 10_000, 500  # beyond these, a sample would cost too much
COLUMNS = ("evaluations", "generation", "run", "best", "median", "sigma")

type Arrays = dict[str, NDArray[Any]]

log = logging.getLogger("esker")


class DownsampledSeries:
    """Rows whose spacing grows to `stride`. Beyond `max_row_count`, every second one is dropped."""

    def __init__(self, max_row_count: int, stride: int, ramp: int) -> None:
        self.max_row_count, self.stride, self.ramp = max_row_count, stride, ramp
        self.rows: list[Any] = []
        self.next_generation = 0 if ramp else stride

    def append(self, generation: int, row: Any) -> None:
        self.rows.append(row)
        if len(self.rows) > self.max_row_count:
            del self.rows[1:-1:2]
            self.stride, self.ramp = 2 * self.stride, 0
        gap = 1 + generation // self.ramp if self.ramp else self.stride
        self.next_generation = generation + min(gap, self.stride)

    def to_dict(self) -> dict[str, Any]:
        schedule = [self.stride, self.ramp, self.next_generation]
        return {"rows": self.rows, "schedule": schedule}

    def restore(self, data: dict[str, Any]) -> None:
        self.rows, (self.stride, self.ramp, self.next_generation) = data["rows"], data["schedule"]


class History(Observer):
    mapping_loop: Loop  # that maps the means into the bounds

    def __init__(
        self,
        run: Run,
        variables: dict[str, bool],
        stride: int,
        maximize: bool,
        front: FrontHistory | None = None,
    ) -> None:
        """`variables` maps each name to whether its logarithm is searched."""
        self.run, self.variables, self.stride, self.maximize = run, variables, stride, maximize
        self.front, n = front, max(1, len(variables))
        vector_count = min(max(MAX_ELEMENT_COUNT // n, 16), MAX_ROW_COUNT)
        self.scalars = DownsampledSeries(MAX_ROW_COUNT, stride, ramp=2)
        self.vectors = DownsampledSeries(vector_count, 2 * stride, ramp=2)
        self.factors = DownsampledSeries(128, stride * max(3, n // 4), ramp=1 if n <= 16 else 0)
        self.max_factor_count = max(2, MAX_ELEMENT_COUNT // n**2)  # older ones are decomposed
        self.unmapped_rows: list[list[Any]] = []  # their means have yet to be mapped into bounds
        self.inverse_hessian = InverseHessian()
        self.next_sample_generation, self.evaluation_count = 1, 0
        self.stop: Stop | None = None

    def on_update(self, run: RunView, evaluations: Evaluations | None) -> None:
        is_last = run.stop is not self.stop and run.stop != self.stop
        if is_last or self.run.generation >= self.next_sample_generation:
            self.stop = run.stop
            if evaluations:
                self._take_sample(evaluations.values, is_last)

    def on_correction(self, run: RunView, evaluations: Evaluations) -> None:
        if self.front:  # it may hold the incorrect values
            self.front.clear()

    def create_empty_copy(self) -> History:
        """It skips the first samples, which a controller's many short runs could not afford."""
        front = self.front and FrontHistory(self.front.objectives)
        history = History(self.run, self.variables, self.stride, self.maximize, front)
        history.next_sample_generation = self.stride
        return history

    def create_reader(self) -> Callable[[], Arrays]:
        """Return a function that builds the arrays as of now, however the run continues."""
        self._map_means()
        rows = [series.rows.copy() for series in (self.scalars, self.vectors, self.factors)]
        factor = self._get_inverse_hessian().factor
        front = self.front.build_arrays(self.run.tracker) if self.front else {}
        return partial(_build_arrays, self.variables, self.maximize, factor, front, *rows)

    def to_dict(self) -> dict[str, Any]:
        """The rows are [[*COLUMNS], signals], [evaluations, mean, deviations], [evaluations, A]."""
        self._map_means()
        scalars = [[list(row), _filter_numbers(signals)] for row, signals in self.scalars.rows]
        return {
            "scalars": self.scalars.to_dict() | {"rows": scalars},
            "vectors": self.vectors.to_dict(),
            "factors": self.factors.to_dict(),
            "inverse_hessian": list(self._get_inverse_hessian()),
            "schedule": [self.stride, self.next_sample_generation, self.evaluation_count],
        } | ({"front": self.front.to_list()} if self.front else {})

    def restore(self, data: dict[str, Any]) -> None:
        self.scalars.restore(data["scalars"])
        self.vectors.restore(data["vectors"])
        self.factors.restore(data["factors"])
        if self.front and "front" in data:
            self.front.restore(data["front"])
        self.inverse_hessian = InverseHessian(*data["inverse_hessian"])
        self.stride, self.next_sample_generation, self.evaluation_count = data["schedule"]

    def _get_inverse_hessian(self) -> InverseHessian:
        return min(self.run.inverse_hessian, self.inverse_hessian, key=lambda each: each.value)

    def _take_sample(self, values: Vector, is_last: bool) -> None:
        run, sign = self.run, -1 if self.maximize else 1
        tracker, generation, loop_search = run.tracker, run.generation, run.builder.latest_loop
        if (count := tracker.evaluation_count) == self.evaluation_count:
            return
        if self.front:
            self.front.take_sample(tracker)
        state = get_state(run)
        distribution, run_count = state.distribution, run.builder.run_count
        subsample = sorted(values[:: 1 + len(values) // 64].tolist())
        best = np.inf if tracker.best_violation else tracker.best_value
        is_loop_unused = not loop_search or (not state.generation and run_count == 1)
        sigma = np.nan if is_loop_unused else distribution.sigma
        row = (
            count,
            generation,
            run_count,
            sign * best,
            sign * subsample[len(subsample) // 2],
            sigma,
        )
        self.scalars.append(generation, (row, state.signals.copy()))
        self.next_sample_generation, self.evaluation_count = self.scalars.next_generation, count
        log.debug("%d evaluations, generation %d, run %d: best %g, median %g, sigma %g", *row)
        if not self.variables:
            return
        if is_last or generation >= self.vectors.next_generation:
            vector_row = [count, distribution.mean.copy(), distribution.deviations]
            self.vectors.append(generation, vector_row)
            if is_loop_unused and tracker.best_point is not None:
                vector_row[1] = tracker.best_point[: state.n]
            elif loop_search and loop_search.loop.hooks.has_boundary_handler:
                self.mapping_loop = loop_search.loop
                self.unmapped_rows.append(vector_row)
                if len(self.unmapped_rows) >= self.vectors.max_row_count // 4:
                    self._map_means()
        is_due = is_last or generation >= self.factors.next_generation
        if is_due and state.n <= MAX_AXIS_COUNT and not is_loop_unused:
            for older_row in self.factors.rows[-self.max_factor_count :: -1][:1]:
                _compute_axes(older_row)
            factor = distribution.model.transform(np.eye(state.n)) * distribution.scale
            self.factors.append(generation, [count, factor])  # factor.T @ factor is σ² C
            has_adapted = state.generation >= 10 * state.n
            if has_adapted and (value := state.history[-1].item(0)) < self.inverse_hessian.value:
                self.inverse_hessian = InverseHessian(value, factor)

    def _map_means(self) -> None:
        if rows := self.unmapped_rows:
            means = self.mapping_loop.preview(np.array([row[1] for row in rows]))
            for row, mean in zip(rows, means, strict=True):
                row[1] = mean.copy()
            self.unmapped_rows = []


def _build_arrays(
    variables: dict[str, bool],
    maximize: bool,
    hessian_factor: Matrix | None,
    front: Arrays,
    *series: list[Any],
) -> Arrays:
    scalars, vectors, factors = series
    signals = [_filter_numbers(each) for _, each in scalars]
    arrays = {name: np.array([row[j] for row, _ in scalars]) for j, name in enumerate(COLUMNS)}
    for name in sorted({*each for each in signals} - {*COLUMNS}):
        arrays[name] = np.array([each.get(name, np.nan) for each in signals])
    arrays |= front | {"maximize": np.array(maximize)}
    if vectors:
        counts, mean, deviations = map(np.array, zip(*vectors, strict=True))
        is_log = np.array(list(variables.values()))
        mean[:, is_log] = np.exp(mean[:, is_log].clip(max=700))
        arrays |= {"names": np.array(list(variables)), "is_log": is_log}
        arrays |= {"mean_at": counts, "mean": mean, "deviations": deviations}
    with np.errstate(all="ignore"):  # a run may have diverged
        if factors:
            axes = np.array(list(map(_compute_axes, factors)))
            arrays |= {"axes_at": np.array([count for count, _ in factors]), "axes": axes}
            arrays["condition"] = (axes[:, 0] / axes[:, -1]) ** 2
        if hessian_factor is not None:
            arrays["covariance"] = hessian_factor.T @ hessian_factor
    return arrays


def _compute_axes(row: list[Any]) -> Any:
    """Replace the row's factor by its singular values, and return them."""
    if row[1].ndim == 2:
        row[1] = np.linalg.svd(np.nan_to_num(row[1]), compute_uv=False)
    return row[1]


def _filter_numbers(signals: dict[Any, Any]) -> dict[str, float]:
    return {str(name): float(value) for name, value in signals.items() if isinstance(value, Real)}
