"""The loop's containers for a batch. The hooks, their order and the formulas are the same."""

import copy
from functools import cached_property
from typing import Any

from esker.core.distribution import Distribution, InitialDistribution
from esker.core.domain import Bounds, Domain
from esker.core.loop import Loop
from esker.core.population import Population, compute_steps
from esker.core.state import RunStatus, State
from esker.core.types import Stop, Weights
from esker.namespace import Array, Namespace
from esker.schema import stateful


@stateful("batch.bounds", "lower upper xp")
class BatchBounds(Bounds):
    def __init__(self, domain: Domain, xp: Namespace) -> None:
        self.lower, self.upper, self.xp = xp.asarray(domain.lower), xp.asarray(domain.upper), xp

    def clip(self, x: Array) -> Array:
        return self.xp.clip(x, self.lower, self.upper)

    def contains_points(self, x: Array) -> bool:
        """The test would synchronise, and would fail for all runs if one has diverged."""
        return True


@stateful("batch.distribution", "xp mean sigma scale coordinate_scaling model labels")
class BatchDistribution(Distribution):
    def __init__(self, initial: InitialDistribution, xp: Namespace) -> None:
        super().__init__(initial._replace(sigma=xp.create_vector(1, initial.sigma)))
        self.xp = xp


@stateful("batch.population", "z y x values order foreign proposed columns unsorted_x xp")
class BatchPopulation(Population):
    """Most parts read few rows of the ranked x, so it is sorted on first access."""

    unsorted_x: Array

    @cached_property
    def x(self) -> Array:  # type: ignore[override]
        return self.get_best_x(self.order.shape[-1])

    def sort(self, xp: Namespace) -> None:
        self.xp, self.unsorted_x = xp, vars(self).pop("x")
        super().sort(xp)

    def get_best_x(self, count: int) -> Array:
        return self.xp.take_rows(
            self.unsorted_x, self.order[..., : min(count, self.order.shape[-1])]
        )

    def insert_proposal(self, x: Array, distribution: Distribution) -> None:
        """Replace the next rows by `x`, except in the runs for which it is NaN."""
        xp, start = distribution.xp, self.proposed
        self.proposed = min(start + x.shape[1], self.x.shape[1])
        if self.proposed == start:
            return
        rows, x = slice(start, self.proposed), x[:, : self.proposed - start, :]
        is_proposed = ~xp.library.isnan(x[..., :1])
        y, z = compute_steps(x, distribution)
        for samples, proposal in ((self.x, x), (self.y, y), (self.z, z)):
            samples[:, rows, :] = xp.where(is_proposed, proposal, samples[:, rows, :])
        if self.foreign is None:
            self.foreign = xp.create_vector(self.x.shape[1], 0.0) != 0
        self.foreign[..., rows] = is_proposed.mT


@stateful(
    "batch.weights",
    "signed positive negative parent_count active mu_eff use_signed_mean_update survivors",
)
class PerRunWeights(Weights):
    """Non-negative weights that depend on each run's values."""

    def __init__(self, preferences: Array, xp: Namespace) -> None:
        self.signed = self.positive = preferences / xp.sum(preferences)
        self.parent_count, self.survivors = preferences.shape[-1], 0
        self.active = self.use_signed_mean_update = False


@stateful(
    "batch.state",
    "xp domain initial popsize status bounds filled_slots distribution population n generation "
    "weights signals survivors injected history z_mean y_mean reset_generations "
    "latest_reset_generation is_active stop_indices stops",
)
class BatchState(State):
    def __init__(
        self,
        domain: Domain,
        initial: InitialDistribution,
        popsize: int,
        status: RunStatus,
        filled_slots: tuple[str, ...],
        xp: Namespace,
    ) -> None:
        super().__init__(domain, initial, popsize, status, filled_slots)
        self.xp, self.bounds = xp, BatchBounds(domain, xp)
        self.distribution = BatchDistribution(initial, xp)
        self.reset_generations: Array = 0.0
        self.latest_reset_generation = 0
        self.stops: list[Stop] = []
        self.stop_indices = xp.create_vector(1, -1.0)  # into `stops`
        self.is_active = self.stop_indices < 0

    @property
    def age(self) -> Array:
        return self.generation - self.reset_generations

    @property
    def min_age(self) -> int:  # type: ignore[override]
        return self.generation - self.latest_reset_generation

    def stop_if(self, condition: Array, stop: Stop) -> None:
        """Record `stop` for the active runs with `condition`. The loop itself continues."""
        xp = self.xp
        if xp.may_hold(condition) and xp.may_hold(is_new := self.is_active & condition):
            if stop not in self.stops:
                self.stops.append(stop)
            self.stop_indices = xp.if_else(is_new, self.stops.index(stop), self.stop_indices)
            self.is_active = self.stop_indices < 0


@stateful("batch.loop", "parts inactive_keys streams state stop host_weights")
class BatchLoop(Loop):
    state: BatchState
    population_type = BatchPopulation
    host_weights: Weights | None = None

    def update(self, population: Population) -> None:
        super().update(population)
        if self.stop:  # a part returned a reason that holds for all runs
            self.state.stop_if(True, self.stop)
            self.stop = None

    def _set_weights(self, result: Any) -> Weights:
        """`set_rates` reads the weights on the host, and the updates get a copy on the device."""
        state, xp = self.state, self.state.xp
        if getattr(result, "ndim", 0) == 3:
            state.weights = PerRunWeights(result, xp)
        elif result is not self.host_weights or state.weights is None:
            self.host_weights = result
            weights = state.weights = copy.copy(super()._set_weights(result))
            arrays = weights.signed, weights.positive, weights.negative
            weights.signed, weights.positive, weights.negative = map(xp.asarray, arrays)
        return state.weights
