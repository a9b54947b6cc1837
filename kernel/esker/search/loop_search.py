"""The loop as a `Search`."""

import numpy as np

from esker.core import mapping
from esker.core.distribution import InitialDistribution, split_covariance
from esker.core.loop import Loop
from esker.core.population import EvaluatedPoints
from esker.core.state import State
from esker.core.types import Points, Rows, Stop, Vector
from esker.search.evaluations import Evaluations


class LoopSearch:
    """The innermost search: each batch is one generation."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.batch_count = 0  # told to this search, or to an evaluation stage around it
        self.batch_points: Points | None = None  # between `ask` and `tell`
        self.seeds: Rows | None = None  # that an evaluation stage requests for its pending batch
        self.needs_info = any("info" in getattr(part, "needs", ()) for part in loop.parts.values())

    @property
    def stop(self) -> Stop | None:
        return self.loop.stop

    @property
    def state(self) -> State:
        return self.loop.state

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
            population.columns |= self.get_columns(evaluations)
        self.batch_count += 1
        self.loop.update(population)

    def sample_extra_points(self) -> Points:
        """Return `popsize` points that belong to no generation."""
        x, hooks = self.loop.draw_extra_population().x, self.loop.hooks
        has_labels = self.state.labels is not None
        return self.map_samples(x, mapping.sample_labels(hooks, len(x)) if has_labels else None)

    def inject(self, evaluations: Evaluations) -> None:
        """Add evaluated points to the next ranking."""
        points, n = evaluations.points, self.state.n
        columns = self.get_columns(evaluations)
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

    def summarize(self, has_correlations: bool) -> InitialDistribution:
        """Return the distribution as data. Without `has_correlations`, n may be too large for C."""
        state = self.state
        directions, correlation = getattr(state.model, "directions", None), None
        deviations = state.model.deviations() if directions is None else 1.0
        if has_correlations:
            deviations, correlation = split_covariance(state.model.matrix())
        parts = self.loop.parts.values() if state.domain.choices else ()
        probabilities = next((p.probabilities for p in parts if hasattr(p, "probabilities")), None)
        mean, scaling = self.get_mean_point()[: state.n], deviations * state.scale / state.sigma
        return InitialDistribution(
            mean, state.sigma, scaling, correlation, state.labels, probabilities, 0, directions
        )

    def get_columns(self, evaluations: Evaluations) -> dict[str, Points]:
        columns = {"constraints": evaluations.constraints, "outputs": evaluations.outputs}
        if self.needs_info:
            info = columns["info"] = np.empty((len(evaluations), 1), dtype=object)
            for row, details in enumerate(evaluations.details or ()):
                info[row, 0] = details and details.info
        return {name: column for name, column in columns.items() if column is not None}
