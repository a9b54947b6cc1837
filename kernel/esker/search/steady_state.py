"""The loop without a barrier: a generation is whichever rows have arrived."""

import hashlib
from typing import NamedTuple

import numpy as np

from esker.core import mapping
from esker.core.loop import Loop
from esker.core.population import Population, compute_steps
from esker.core.types import Points, Vector

MAX_AGE = 20  # in generations; an older sample says nothing about the current distribution
MAX_CONCURRENT_AGE = 2  # an older sample may be lost, so it must not enlarge the generations
MAX_CANCELLED_COUNT = 1000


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
    """Update after max(popsize, pending points) results. Rows are recognised by their points."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.unissued: list[tuple[Vector, Sample]] = []
        self.issued: dict[str, list[Sample]] = {}  # by the hash of the point, oldest first
        self.arrived: list[tuple[float, Sample]] = []
        self.concurrency = 0  # the pending points at the latest `ask`
        self.sampled_generation = -1

    def add_samples(self, points: Points, is_issued: bool) -> None:
        """Keep the rows of the loop's latest population, whose `points` these are."""
        state, rows = self.loop.state, self.loop.state.population
        unmutated_x, self.sampled_generation = state.mean + state.scale * rows.y, state.generation
        for i, point in enumerate(points):
            vectors = (each[i].copy() for each in (rows.x, unmutated_x, rows.y, rows.z))
            is_foreign = rows.foreign is not None and bool(rows.foreign[i])
            columns = {name: column[i].copy() for name, column in rows.columns.items()}
            sample = Sample(state.generation, *vectors, is_foreign, columns)  # type: ignore[call-arg]
            if is_issued:
                self.issued.setdefault(_hash_point(point), []).append(sample)
            else:
                self.unissued.append((point, sample))

    def ask(self, count: int) -> Points:
        self.update_if_due()  # injected rows may have completed a generation
        loop, state = self.loop, self.loop.state
        if self.sampled_generation != state.generation:
            self.unissued.clear()
            self.add_samples(loop.sample()[1], is_issued=False)
        while len(self.unissued) < count:  # the parts propose points once per generation
            state.population = loop.draw_extra_population()
            self.add_samples(mapping.map_samples_to_points(state, loop.hooks), is_issued=False)
        chosen, self.unissued = self.unissued[:count], self.unissued[count:]
        for point, sample in chosen:
            self.issued.setdefault(_hash_point(point), []).append(sample)
        pending_count = state.status.issued_count - state.status.evaluation_count + count
        while len(self.issued) > pending_count + MAX_CANCELLED_COUNT:
            del self.issued[next(iter(self.issued))]
        oldest = state.generation - MAX_CONCURRENT_AGE
        recent_count = sum(s.generation >= oldest for group in self.issued.values() for s in group)
        self.concurrency = min(pending_count, recent_count)
        return np.array([point for point, _ in chosen])

    def tell(self, points: Points, values: Vector, columns: dict[str, Points]) -> bool:
        """Return whether any of these rows came from this loop."""
        arrived_count = len(self.arrived)
        for row, key in enumerate(map(_hash_point, points)):
            if samples := self.issued.get(key):
                sample = samples.pop(0)
                sample.columns.update((name, column[row]) for name, column in columns.items())
                self.arrived.append((values.item(row), sample))
                if not samples:
                    del self.issued[key]
        has_own_rows = len(self.arrived) > arrived_count
        self.update_if_due()
        return has_own_rows

    def update_if_due(self) -> None:
        state, popsize = self.loop.state, self.loop.state.popsize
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
            k: group for k, group in self.issued.items() if group[-1].generation >= oldest
        }

    def _collect_population(self) -> Population:
        state, population = self.loop.state, Population()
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


def _hash_point(point: Vector) -> str:
    return hashlib.blake2b(point.tobytes(), digest_size=12).hexdigest()
