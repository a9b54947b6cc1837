"""Reset some runs of a batch: start all of them again, and restore the state of the others.

The parts need no code for this. A (B, ·, ·) array, a float or a bool belongs to the runs, and
any other attribute is shared and keeps its value.
"""

import math
from typing import Any

from esker.namespace import Array, Namespace
from esker_runtime.batch.loop import BatchLoop, BatchState


def reset_masked_runs(loop: BatchLoop, fresh: BatchState, mask: Array) -> None:
    """Continue the runs in `mask` from `fresh`."""
    state, xp = loop.state, fresh.xp
    if hasattr(state.model, "apply_queue"):
        state.model.apply_queue()
    saved_parts = [(part, dict(vars(part))) for part in loop.parts.values()]
    loop.start(fresh)
    loop.state = state

    def merge_attributes(new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
        return new | {name: _merge(mask, new.get(name), value, xp) for name, value in old.items()}

    for part, attributes in saved_parts:
        vars(part).update(merge_attributes(vars(part), attributes))
    for new, old in ((fresh.model, state.model), (fresh.distribution, state.distribution)):
        vars(old).update(merge_attributes(vars(new), vars(old)))
    state.signals = merge_attributes(fresh.signals, state.signals)
    state.stop_indices = xp.if_else(mask, fresh.stop_indices, state.stop_indices)
    state.is_active = state.is_active | mask
    if survivors := state.survivors:  # as failed evaluations at the mean, they have no effect
        x = xp.if_else(mask, state.mean, survivors.x)
        values = xp.if_else(mask, math.inf, survivors.values)
        state.survivors = survivors._replace(x=x, values=values)

    # Runs that an earlier call has just shifted still need that shift.
    shift = fresh.initial.shift or (0 if state.min_age else state.initial.shift)
    state.initial, state.popsize = fresh.initial._replace(shift=shift), fresh.popsize
    state.reset_generations = xp.if_else(mask, state.generation, state.reset_generations)
    state.latest_reset_generation = state.generation


def _merge(mask: Array, new: Any, old: Any, xp: Namespace) -> Any:
    def is_per_run(value: Any) -> bool:
        return isinstance(value, float | bool) or getattr(value, "ndim", 0) == 3

    if new is None or new is old or not (is_per_run(new) or is_per_run(old)):
        return old
    is_equal = isinstance(new, float) and isinstance(old, float) and new == old
    return old if is_equal else xp.if_else(mask, new, old)
