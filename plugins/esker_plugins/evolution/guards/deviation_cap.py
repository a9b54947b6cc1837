"""Limit each standard deviation relative to the variable's range."""

import numpy as np

from esker import Array, Namespace, State, Vector, fields, hookimpl, part, stateful

MAX_CHECK_INTERVAL = 4.0  # in generations, in case a standard deviation grows unusually fast


@stateful("guard.box-cap", "max_deviations next_check_generation")
@part
class StandardDeviationCap:
    """Cap each standard deviation, since samples far out of bounds map to arbitrary points."""

    share: float = fields.number(
        1 / 3, "The maximum standard deviation, as a fraction of upper - lower.", above=0
    )

    supports_batch = True

    @hookimpl
    def start(self, lower: Vector, upper: Vector, state: State, xp: Namespace) -> bool:
        if (state.domain.upper - state.domain.lower).min() == np.inf:
            return False
        self.max_deviations = self.share * (upper - lower)
        self.next_check_generation: Array = 0.0
        # A sigma0 that is too large for one variable says nothing about the others.
        ratios = xp.minimum(self.max_deviations / state.deviations, 1.0)
        min_ratio, max_ratio = xp.find_min(ratios), xp.find_max(ratios)
        state.rescale(max_ratio)
        if xp.may_hold(min_ratio < max_ratio):
            scaling = state.distribution.coordinate_scaling * ratios / max_ratio
            state.distribution.set_coordinate_scaling(scaling)
        return True

    @hookimpl
    def adjust(self, state: State, xp: Namespace) -> None:
        if not xp.may_hold(state.generation >= self.next_check_generation):
            return
        ratios = self.max_deviations / state.distribution.deviations
        min_ratio = xp.find_min(ratios)
        # Standard deviations seldom grow more than e-fold in a generation.
        interval = xp.min(xp.log(xp.max(min_ratio, 1.0)), MAX_CHECK_INTERVAL)
        self.next_check_generation = state.generation + interval
        if xp.may_hold(min_ratio < 1):
            state.distribution.rescale_coordinates(xp.minimum(ratios, 1.0))
