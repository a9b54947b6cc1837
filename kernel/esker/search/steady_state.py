"""The loop without a barrier: a generation is whichever rows have arrived."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from esker.core import mapping
from esker.core.population import Population, compute_steps
from esker.core.types import Points, Vector
from esker.search.evaluations import Evaluations
from esker.search.loop_search import LoopSearch

MAX_AGE = 20  # in generations; an older sample says nothing about the current distribution
MAX_CONCURRENT_AGE = 2  # an older sample may be lost, so it must not enlarge the generations


class Sample(NamedTuple):
    """One row of a population, between its issue and the update that uses it."""

    generation: int
    x: Vector
    unmutated_x: Vector  # mean + scale * y
    y: Vector
    z: Vector
    is_foreign: bool
    columns: dict[str, Vector]


class SteadyState:
    """Update after max(popsize, pending points) results."""

    def __init__(self, search: LoopSearch, batch_id: int) -> None:
        """`batch_id` is the id of the first row of the generation that is pending, if one is."""
        self.search, self.loop, self.state = search, search.loop, search.state
        self.unissued: list[tuple[Vector, Sample]] = []
        self.issued: dict[int, Sample] = {}
        self.arrived: list[tuple[float, Sample]] = []
        self.concurrency = 0  # the pending points at the latest proposal
        self.sampled_generation = -1
        if search.batch_points is not None:
            self._add_samples(search.batch_points)
            self._issue_samples(len(search.batch_points), batch_id)
            search.batch_points = None

    def propose(self, count: int, first_id: int) -> Points:
        loop, state = self.loop, self.state
        if self.sampled_generation != state.generation:
            self.unissued.clear()
            self._add_samples(loop.sample()[1])
        while len(self.unissued) < count:  # the parts propose points once per generation
            state.population = loop.draw_extra_population()
            self._add_samples(mapping.map_samples_to_points(state, loop.hooks))
        points, oldest = self._issue_samples(count, first_id), state.generation - MAX_CONCURRENT_AGE
        self.concurrency = sum(sample.generation >= oldest for sample in self.issued.values())
        return points

    def observe(self, evaluations: Evaluations) -> None:
        """Rows that this loop did not issue, such as those of an earlier restart, are ignored."""
        columns = self.search.get_columns(evaluations)
        for row, point_id in enumerate(evaluations.ids):
            if sample := self.issued.pop(point_id, None):
                sample.columns.update((name, column[row]) for name, column in columns.items())
                self.arrived.append((evaluations.values.item(row), sample))
        self.search.batch_count += 1
        self.update_if_due()

    def cancel(self, ids: Sequence[int]) -> None:
        for point_id in ids:
            self.issued.pop(point_id, None)

    def update_if_due(self) -> None:
        state, popsize = self.state, self.state.popsize
        row_count = len(self.arrived) + sum(len(rows.x) for rows in state.injected)
        if row_count < max(popsize, self.concurrency) or self.sampled_generation < 0:
            return
        population = self._collect_population()
        self.arrived, state.injected, state.popsize = [], [], row_count
        self.loop.update(population)
        if state.popsize == row_count:  # otherwise a part has set it
            state.popsize = popsize
        oldest = state.generation - MAX_AGE
        self.issued = {
            i: sample for i, sample in self.issued.items() if sample.generation >= oldest
        }

    def _add_samples(self, points: Points) -> None:
        """Keep the rows of the loop's latest population, whose `points` these are."""
        state, rows = self.state, self.state.population
        unmutated_x, self.sampled_generation = state.mean + state.scale * rows.y, state.generation
        for i, point in enumerate(points):
            vectors = (each[i].copy() for each in (rows.x, unmutated_x, rows.y, rows.z))
            is_foreign = rows.foreign is not None and bool(rows.foreign[i])
            columns = {name: column[i].copy() for name, column in rows.columns.items()}
            self.unissued.append((point, Sample(state.generation, *vectors, is_foreign, columns)))  # type: ignore[call-arg]

    def _issue_samples(self, count: int, first_id: int) -> Points:
        chosen, self.unissued = self.unissued[:count], self.unissued[count:]
        self.issued.update(enumerate((sample for _, sample in chosen), first_id))
        return np.array([point for point, _ in chosen])

    def _collect_population(self) -> Population:
        state, population = self.state, Population()
        samples = [sample for _, sample in self.arrived]
        population.values = np.array([value for value, _ in self.arrived])
        population.x, unmutated_x, population.y, population.z = (
            np.reshape([sample[field] for sample in samples], (-1, state.n))
            for field in range(1, 5)
        )
        # A stale row is not foreign: it was drawn at random, so negative weights apply to it.
        population.foreign = np.array([sample.is_foreign for sample in samples], dtype=bool)
        if stale := [i for i, sample in enumerate(samples) if sample.generation < state.generation]:
            steps = compute_steps(unmutated_x[stale], state.distribution)
            population.y[stale], population.z[stale] = steps
        examples = {name: column[0] for name, column in state.population.columns.items()}
        examples |= {name: column[0] for rows in state.injected for name, column in rows[2].items()}
        examples |= {name: row for sample in samples for name, row in sample.columns.items()}
        for name, example in examples.items():
            missing = np.full(example.shape, np.nan)
            rows = [example, *(sample.columns.get(name, missing) for sample in samples)]
            population.columns[name] = np.array(rows)[1:]
        if state.injected:
            population.append_evaluated_points(state.injected, state.distribution)
        return population
