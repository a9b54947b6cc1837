"""The parts that iCEM adds for model-predictive control.

Pinneri et al., Sample-efficient cross-entropy method for real-time planning (2020).
"""

from esker import Array, Namespace, Points, State, fields, hookimpl, part, stateful


@stateful("guard.shrink-population")
@part
class ShrinkingPopulation:
    """Draw fewer samples in each generation, as the distribution narrows."""

    factor: float = fields.number(1.25, "The popsize is divided by this.", at_least=1)

    supports_batch = True

    @hookimpl
    def adjust(self, state: State) -> None:
        assert state.weights is not None
        min_popsize = min(2 * state.weights.parent_count, state.popsize)
        state.popsize = max(min_popsize, int(state.popsize / self.factor), 2)


@stateful("guard.reuse-plans", "best_plans is_shifted")
@part
class ReusePlans:
    """After `reset(shift=...)`, reuse the previous run's best plans, shifted in time."""

    plans: int = fields.count(3, "The number of plans to reuse.")
    mean_from: int = fields.count(2, "The first generation, from 0, that evaluates the mean.")

    supports_batch = True

    def __attrs_post_init__(self) -> None:
        self.best_plans: Points | None = None  # not in `start`, so that it survives a reset

    @hookimpl
    def start(self, state: State) -> None:
        self.is_shifted = state.initial.shift > 0

    @hookimpl(specname="propose")
    def propose_plans(self, state: State, xp: Namespace) -> Array:
        if state.min_age or not state.initial.shift or self.best_plans is None:
            return None
        # The new end of each plan comes from the sample that it replaces.
        best = self.best_plans[..., : min(state.popsize, self.best_plans.shape[-2]), :]
        offset = min(state.initial.shift * state.n // state.domain.shape[0], state.n)
        plans = xp.concat((best[..., offset:], state.x[..., : best.shape[-2], -offset:]), -1)
        return xp.keep_if((state.age == 0) & self.is_shifted, plans)

    @hookimpl(specname="propose")
    def propose_mean(self, generation: int, state: State, xp: Namespace) -> Array:
        if generation < self.mean_from:
            return None
        return xp.keep_if(state.age >= self.mean_from, xp.to_row(state.mean))

    @hookimpl
    def adjust(self, state: State) -> None:
        self.best_plans = state.population.get_best_x(self.plans)
