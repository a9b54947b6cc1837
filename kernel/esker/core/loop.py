"""The generational loop. It knows the order of the hooks, and no algorithm."""

import math
from copy import copy
from typing import Any

from esker.core import mapping
from esker.core.dispatch import HookDispatcher, RandomStreams
from esker.core.population import Population
from esker.core.state import State
from esker.core.types import Points, Rows, Stop, Weights, merge_stop_reasons
from esker.errors import PartError


class Loop:
    stop: Stop | None
    population_type = Population

    def sample(self) -> tuple[Population, Points]:
        """Return a new population, and the points to evaluate for it."""
        state, hooks = self.state, self.hooks
        population = self._draw_population()
        for propose in hooks.propose:
            if (x := propose()) is not None:
                population.insert_proposal(x, state.distribution)
        points = mapping.map_samples_to_points(state, hooks) if hooks.has_mapping else population.x
        return population, points

    def _draw_population(self) -> Population:
        distribution = self.state.distribution
        population = self.state.population = self.population_type()
        population.z = z = self.hooks.sample()
        population.y = y = distribution.model.transform(z)
        population.x = y * distribution.scale
        population.x += distribution.xp.broadcast_row(distribution.mean, y)
        return population

    def update(self, population: Population) -> None:
        """Rank a population that has its `values`, update the distribution, and check the stops."""
        state, hooks, distribution = self.state, self.hooks, self.state.distribution
        if self.stop and self.stop.final:
            return
        state.population, xp = population, state.xp
        if state.survivors or state.injected:
            groups = [state.survivors, *state.injected] if state.survivors else state.injected
            population.append_evaluated_points(groups, distribution)
            state.survivors, state.injected = None, []

        unpenalized_values = population.values
        for penalize in hooks.penalize:
            population.values = penalize()
        population.order = xp.argsort(population.values)
        for rank in hooks.rank:
            population.order = rank()
        population.sort(xp)
        state.history.append(population.values)

        if (weights := hooks.select()) is not state.weights:
            weights = self._set_weights(weights)
        if weights.survivors:
            state.survivors = population.get_best_rows(weights.survivors, unpenalized_values, xp)
        state.z_mean = state.y_mean = xp.weighted_sum(weights.positive, population.z)
        if population.y is not population.z:
            state.y_mean = xp.weighted_sum(weights.positive, population.y)

        if weights.parent_count:
            mean, sigma = hooks.update_mean(), hooks.update_step_size()
            hooks.update_covariance()  # all three updates see the old distribution
            distribution.update(mean, sigma)
        state.generation += 1

        for check in hooks.get_due_checks(math.gcd(state.generation, hooks.check_period)):
            if stop := check():
                self.stop = merge_stop_reasons(self.stop, stop)

    def _set_weights(self, result: Any) -> Weights:
        state, z, row_count = self.state, self.state.z, self.state.values.shape[-1]
        weights = state.weights = result if type(result) is Weights else Weights.of(result)
        if z.shape[-1] != state.n or weights.signed.shape != (row_count,):
            raise PartError(
                f"For {row_count} points in {state.n} variables, the sampler returned "
                f"the shape {z.shape} and the selector {weights.signed.shape}. "
                "Run esker.testing.check_part(part) on them."
            )
        parts = self.parts.values() if weights.active else ()
        if parts and not any("negative_weights" in getattr(p, "provides", ()) for p in parts):
            weights = state.weights = copy(weights)
            weights.use_signed_mean_update = True  # no other update would use the negative ones
        for set_rates in self.hooks.set_rates if weights.parent_count else ():
            set_rates()
        return weights

    def draw_extra_population(self) -> Population:
        """Return samples that belong to no generation."""
        current, extra = self.state.population, self._draw_population()
        self.state.population = current
        return extra

    def redraw(self, rows: Rows) -> Points:
        """Sample these rows of the population again, and return all of its x."""
        population, new = self.state.population, self.draw_extra_population()
        population.x = population.x.copy()  # the boundary handler still holds the old array
        population.z[rows], population.y[rows] = new.z[rows], new.y[rows]
        population.x[rows] = new.x[rows]
        for name, column in new.columns.items():
            population.columns[name][rows] = column[rows]
        return population.x

    def preview(self, x: Points) -> Points:
        return mapping.preview_boundary_handler(self.hooks, x)

    def __init__(
        self, parts: dict[str, Any], inactive_keys: set[str], state: State, seed: tuple[int, ...]
    ) -> None:
        self.parts, self.inactive_keys, self.streams = parts, inactive_keys, RandomStreams(seed)
        self.hooks = HookDispatcher(self)
        self.start(state)
        self.hooks.bind_active_hooks()  # `start` may have made parts inactive

    def start(self, state: State) -> None:
        """Begin a run from `state`. The parts' random streams continue."""
        self.state, self.stop, hooks = state, None, self.hooks
        state.distribution.model = hooks.create_model()
        self.inactive_keys.update(key for key, start in hooks.start.items() if start() is False)
        samples = mapping.map_points_to_samples(hooks, state.xp.to_row(state.mean))
        state.mean = state.xp.get_row(samples, 0)

    def activate_part(self, key: str) -> None:
        self.inactive_keys.discard(key)
        self.hooks.bind_active_hooks()
        if key in self.hooks.start:
            self.hooks.start[key]()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "hooks"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.hooks = HookDispatcher(self)
