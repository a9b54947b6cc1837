"""The stagnation criterion, which keeps a long history of values."""

import math
from collections import deque

from esker import State, Stop, Vector, hookimpl, part, stateful

MIN_WINDOW = 120  # in generations, as in the tutorial
MIN_WINDOW_EVALUATION_COUNT = 1200  # so that a popsize below 10 gets as many evaluations as 10
MAX_WINDOW = 20_000  # in generations, as in the tutorial
NOISY_WINDOW_FACTOR = 10  # noise hides slow progress
COMPARED_FRACTION = 0.3  # at each end of the window, as in the tutorial
NEGLIGIBLE_IMPROVEMENT = 1e-6  # in half a window, relative to |f| and to the total improvement
MIN_DECAY_RATIO = 1.2  # of successive improvements; a converging run has a larger one


@stateful(
    "terminator.stagnation",
    "every min_window adaptation_generation_count best_values median_values best_value "
    "best_generation initial_value",
)
@part
class Stagnation:
    """Stop when neither the best nor the median values have improved for a long time.

    Hansen, The CMA Evolution Strategy: A Tutorial (2023), appendix B.3. It is inactive in a batch.
    """

    supports_batch = True

    @hookimpl
    def start(self, n: int, popsize: int, history: deque[Vector], state: State) -> bool:
        self.every = history.maxlen or 1  # so that each generation is seen once
        base_window = max(MIN_WINDOW, MIN_WINDOW_EVALUATION_COUNT / popsize)
        self.min_window = math.ceil(base_window + 30 * n / popsize)
        if "noise" in state.filled_slots:
            self.min_window *= NOISY_WINDOW_FACTOR
        # Until then, progress may be slow because C is still adapting.
        self.adaptation_generation_count = (5000 + 100 * n * n) / popsize
        self.best_values: deque[float] = deque(maxlen=MAX_WINDOW)
        self.median_values: deque[float] = deque(maxlen=MAX_WINDOW)
        self.best_value, self.best_generation = math.inf, 0
        self.initial_value = math.inf
        return not state.xp.is_batched  # each run would need windows of its own length

    @hookimpl
    def terminate(self, history: deque[Vector], generation: int) -> Stop | None:
        best_values = [ranked.item(0) for ranked in history]
        self.best_values += best_values
        self.median_values += [ranked.item(len(ranked) // 2) for ranked in history]
        if self.best_value == math.inf:
            self.initial_value = next((best for best in best_values if best < math.inf), math.inf)
        if min(best_values) < self.best_value:
            self.best_value, self.best_generation = min(best_values), generation
        window = max(self.min_window, generation // 5)
        if generation < window or self.best_value == math.inf:
            return None
        if generation >= self.adaptation_generation_count and self._is_progress_negligible(
            min(window, len(self.best_values))
        ):
            advice = 'The covariance model does not suit the objective: continue with "cma".'
            return Stop("stagnation", f"The values improve at a negligible rate. {advice}")
        if generation - self.best_generation < window:
            return None
        if _has_improved(list(self.best_values)[-window:]) or _has_improved(
            list(self.median_values)[-window:]
        ):
            return None
        advice = "If the objective is noisy, set a noise handler. If rugged, try a larger popsize."
        return Stop("stagnation", f"The values have not improved in {window} generations. {advice}")

    def _is_progress_negligible(self, window: int) -> bool:
        """Return whether the improvements are negligible and constant, rather than decaying."""
        oldest = self.best_values[-window]
        middle = self.best_values[-window // 2]
        newest = self.best_values[-1]
        threshold = NEGLIGIBLE_IMPROVEMENT * min(abs(newest), self.initial_value - newest)
        return 0 < oldest - middle < MIN_DECAY_RATIO * (middle - newest) < threshold


def _has_improved(series: list[float]) -> bool:
    """Return whether the median of the newest values is below that of the oldest."""
    count = math.ceil(COMPARED_FRACTION * len(series))
    return sorted(series[-count:])[count // 2] < sorted(series[:count])[count // 2]
