"""The loop as a `Search`."""

import numpy as np

from esker.core import mapping
from esker.core.loop import Loop
from esker.core.population import EvaluatedPoints
from esker.core.state import State
from esker.core.types import Points, Rows, Stop, Vector
from esker.search.evaluations import Evaluations
from esker.search.steady_state import SteadyState


class LoopSearch:
    """The innermost search: each batch is one generation."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.batch_count = 0  # told to this search, or to an evaluation stage around it
        self.batch_points: Points | None = None  # between `ask` and `tell`
        self.seeds: Rows | None = None  # that an evaluation stage requests for its pending batch
        self.steady_state = SteadyState(loop)
        self.needs_info = any("info" in getattr(part, "needs", ()) for part in loop.parts.values())

    @property
    def stop(self) -> Stop | None:
        return self.loop.stop

    @property
    def state(self) -> State:
        return self.loop.state

    @property
    def supports_async(self) -> bool:
        loop = self.loop
        parts = (part for key, part in loop.parts.items() if key not in loop.inactive_keys)
        needs_barrier = any("needs_barrier" in getattr(part, "provides", ()) for part in parts)
        return not (needs_barrier or self.get_stage_keys())

    def get_stage_keys(self) -> list[str]:
        """A part that provides "evaluates_once" always requests each row once, so it needs none."""
        entries = self.loop.hooks.entries.get("evaluate", ())
        return [e.key for e in entries if "evaluates_once" not in getattr(e.part, "provides", ())]

    def ask(self) -> Points:
        points = self.batch_points = self.loop.sample()[1]
        return points

    def tell(self, evaluations: Evaluations) -> None:
        population, self.batch_points = self.loop.state.population, None
        population.values = evaluations.values
        if (
            evaluations.constraints is not None
            or evaluations.outputs is not None
            or self.needs_info
        ):
            population.columns |= self._get_columns(evaluations)
        self.batch_count += 1
        self.loop.update(population)

    def ask_async(self, count: int) -> Points:
        return self._get_steady_state().ask(count)

    def tell_async(self, evaluations: Evaluations) -> None:
        """Rows that this loop did not issue, such as those of an earlier restart, are ignored."""
        points, columns = evaluations.points, self._get_columns(evaluations)
        self.batch_count += self._get_steady_state().tell(points, evaluations.values, columns)

    def sample_extra_points(self) -> Points:
        """Return `popsize` points that belong to no generation."""
        x, hooks = self.loop.draw_extra_population().x, self.loop.hooks
        has_labels = self.state.labels is not None
        return self.map_samples(x, mapping.sample_labels(hooks, len(x)) if has_labels else None)

    def inject(self, evaluations: Evaluations) -> None:
        """Add evaluated points to the next ranking."""
        points, n = evaluations.points, self.state.n
        columns = self._get_columns(evaluations)
        if points.shape[1] > n:
            columns["labels"] = points[:, n:]
        x = mapping.map_points_to_samples(self.loop.hooks, points[:, :n])
        self.state.injected.append(EvaluatedPoints(x, evaluations.values, columns))

    def map_samples(self, x: Points, labels: Points | None = None) -> Points:
        """Return the points for the samples `x`, by default with the most probable labels."""
        points = self.loop.preview(x)
        if labels is None and self.state.labels is not None:
            labels = np.tile(self.state.labels, (len(x), 1))
        return points if labels is None else np.hstack((points, labels))

    def get_mean_point(self) -> Vector:
        point: Vector = self.map_samples(self.state.mean[None])[0].copy()
        return point

    def move_distribution(self, point: Vector, sigma: float) -> None:
        """Centre the distribution on `point`, which may include labels."""
        state, n = self.state, self.state.n
        mean = mapping.map_points_to_samples(self.loop.hooks, point[None, :n].copy())[0]
        state.distribution.update(mean, sigma)
        if len(point) > n:
            state.labels = point[n:].copy()

    def _get_steady_state(self) -> SteadyState:
        if self.batch_points is not None:
            self.steady_state.add_samples(self.batch_points, is_issued=True)
            self.batch_points = None
        return self.steady_state

    def _get_columns(self, evaluations: Evaluations) -> dict[str, Points]:
        columns = {"constraints": evaluations.constraints, "outputs": evaluations.outputs}
        if self.needs_info:
            info = columns["info"] = np.empty((len(evaluations), 1), dtype=object)
            for row, details in enumerate(evaluations.details or ()):
                info[row, 0] = details and details.info
        return {name: column for name, column in columns.items() if column is not None}
