"""A parabolic line search. Its evaluations are few compared with the n of a gradient."""

import math
from collections.abc import Callable

import numpy as np

from esker import Points, Vector
from esker_plugins.proposers.generator_search import Batches

MAX_ATTEMPT_COUNT = 12
MAX_DOUBLING_BATCH_SIZE = 8  # a larger batch covers the same range, 1/16 to 16, more densely
STEP_TOLERANCE = 0.2  # relative; BFGS needs no exact minimum along the line
MAX_EXTRAPOLATION = 10
MIN_BACKTRACKING, FAILURE_BACKTRACKING = 0.01, 0.2  # of a step that was too long, or failed
# A minimum is shallow if a step this much longer rises this fraction of what its parabola predicts.
RUGGED_STEP_RATIO, RUGGED_RISE_FRACTION = 30, 0.01


def search_line(
    compute_points: Callable[[Vector], Points],
    value: float,
    slope: float,
    initial_step: float,
    max_step: float,
    batch_size: int,
) -> Batches[tuple[float, float, bool]]:
    """Return the best step, its value, and whether it is in a shallow local minimum.

    `value` and `slope` are those at step 0. Each batch tries `batch_size` steps around a guess.
    """
    multipliers = (
        2.0 ** (np.arange(batch_size) - batch_size // 2)
        if batch_size <= MAX_DOUBLING_BATCH_SIZE
        else 4.0 ** np.linspace(-2, 2, batch_size)
    )
    values, guess = {0.0: value}, initial_step
    for attempt in range(MAX_ATTEMPT_COUNT):
        steps = np.minimum(guess * multipliers, max_step)
        values.update(zip(steps.tolist(), (yield compute_points(steps)).tolist(), strict=True))
        best = min(values, key=values.__getitem__)
        guess = min(_choose_next_step(values, best, slope), max_step)
        has_bracket = best < max(values)
        if best and (abs(guess - best) < STEP_TOLERANCE * best or (has_bracket and attempt >= 3)):
            break
        if -slope * guess < 1e-16 * abs(value) or guess in values:
            break
    longest_step = max(values)
    is_rugged = (
        0 < best < longest_step / RUGGED_STEP_RATIO
        and values[longest_step] - value
        < RUGGED_RISE_FRACTION * (value - values[best]) * (longest_step / best) ** 2
    )
    return best, values[best], is_rugged


def _choose_next_step(values: dict[float, float], best: float, slope: float) -> float:
    """Return the vertex of an interpolating parabola, with limited extrapolation."""
    steps = sorted(values)
    index = steps.index(best)
    if index == 0 or len(steps) == 2:
        t = steps[1]
        excess = values[t] - values[0.0] - slope * t
        vertex = -slope * t * t / (2 * excess) if excess > 0 else math.inf
        if index == 0:
            return max(
                vertex, (MIN_BACKTRACKING if excess < math.inf else FAILURE_BACKTRACKING) * t
            )
        return min(vertex, MAX_EXTRAPOLATION * t)
    bracket = steps[index - 1 : index + 2] if index + 1 < len(steps) else steps[-3:]
    vertex = fit_parabola(*bracket, *(values[t] for t in bracket))[0]
    if best == steps[-1]:
        return min(vertex, MAX_EXTRAPOLATION * best) if vertex > bracket[1] else 2 * best
    return vertex if bracket[0] < vertex < bracket[2] else (best + bracket[2]) / 2


def fit_parabola(
    a: float, b: float, c: float, fa: float, fb: float, fc: float
) -> tuple[float, float]:
    """Return the minimiser and the minimum of the parabola through three points."""
    left, right = (fb - fa) / (b - a), (fc - fb) / (c - b)
    curvature = (right - left) / (c - a)
    if not 0 < curvature < math.inf:
        return math.inf, -math.inf
    vertex = (a + b - left / curvature) / 2
    return vertex, fb - curvature * (vertex - b) * (vertex - b)
