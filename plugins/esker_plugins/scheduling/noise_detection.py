"""Detect noise by evaluating a point a second time, as late and as rarely as possible."""

import math
from collections import deque
from collections.abc import Sequence

from esker import Evaluations, Recommendation, SearchContext, Vector, stateful

PROBE_GROWTH = 4  # of the evaluation count between two probes, in case the noise depends on x
FIRST_PROBE_DELAY, PROBE_DELAY = 5, 30  # the latest first and second probe, per n + 4 evaluations
SCALE_VALUE_COUNT = 4  # the first values, which show the scale of f
# Rounding errors: of a single-precision sum, relative to the values' range, and of a double one.
SINGLE_TOLERANCE, DOUBLE_TOLERANCE = 1e-6, 1e-13

# While distinct points have equal values, two noisy values may tie too, so there are more probes.
MAX_TIE_PROBE_COUNT = 6
TIE_PROBE_INTERVAL, TIE_PROBE_GROWTH = 8, 1.3  # the least evaluations and growth between them
RECENT_VALUE_COUNT = 20
MIN_DISTINCT_FRACTION = 0.8  # of the recent values


@stateful(
    "noise.detector",
    "context probe_count next_evaluation improvement_evaluation recent_values first_values "
    "first_point x0_ids x0_value expected_values probe_evaluation",
    version=2,
)
class NoiseDetector:
    """The first probe waits until the search stops improving, as it soon does under noise."""

    def __init__(self, context: SearchContext) -> None:
        self.context, self.probe_count = context, 0
        self.improvement_evaluation = count = context.status.evaluation_count
        self.next_evaluation = count + FIRST_PROBE_DELAY * (len(context.initial.point) + 4)
        self.recent_values: deque[float] = deque(maxlen=RECENT_VALUE_COUNT)
        self.first_values: list[float] = []  # finite
        self.first_point: Vector | None = None
        self.x0_ids: Sequence[int] = ()
        self.x0_value: float | None = None
        self.expected_values: dict[int, float] = {}  # the first value of each pending probe, by id
        self.probe_evaluation = 0  # the evaluation count at the latest probe

    def is_verification_missing(self) -> bool:
        """Return whether a finished search must wait for a probe before the run ends."""
        if self.context.status.best_point is None or self._would_prevent_enumeration():
            return False
        return not self.probe_count or self._needs_tie_probe()

    def is_probe_due(self, is_ending: bool) -> bool:
        status, n = self.context.status, len(self.context.initial.point)
        count = status.evaluation_count
        if status.best_point is None or self._would_prevent_enumeration():
            return False
        if count >= self.next_evaluation or self.expected_values:  # a lost probe is repeated
            return count >= self.next_evaluation
        if is_ending:
            return self.is_verification_missing()
        if self.probe_count:
            return self._needs_tie_probe() and count >= TIE_PROBE_GROWTH * self.probe_evaluation
        is_stalled = count >= max(self.improvement_evaluation + n / 2 + 3, 1.5 * n + 4)
        is_batched = self.context.batch_size > 2 or self.context.is_async
        return is_stalled or count >= max(status.budget / 2, 4) or is_batched

    def issue_probe(self, point_id: int) -> Vector:
        status = self.context.status
        point, value = status.best_point, status.best_value
        # A rate has little noise near its minimum, so every other tie probe uses the first point.
        if self.probe_count % 2 and self._needs_tie_probe() and self.first_point is not None:
            point, value = self.first_point, self.first_values[0]
        assert point is not None
        self.expected_values, self.probe_evaluation = {point_id: value}, status.evaluation_count
        delay = PROBE_DELAY * (len(point) + 4)
        self.next_evaluation = max(PROBE_GROWTH * status.issued_count, delay)
        return point

    def cancel_probes(self, ids: Sequence[int]) -> None:
        if not self.expected_values.keys().isdisjoint(ids):
            self.expected_values, self.next_evaluation = {}, self.probe_evaluation

    def observe(self, evaluations: Evaluations) -> None:
        status, values = self.context.status, evaluations.values.tolist()
        if status.best_value in values:
            self.improvement_evaluation = status.evaluation_count
        finite = [value for value in values if value < math.inf]
        if finite and self.first_point is None:
            self.first_point = evaluations.points[values.index(finite[0])]
        self.first_values += finite[: SCALE_VALUE_COUNT - len(self.first_values)]
        self.recent_values += finite

    def observe_repeat(self, evaluations: Evaluations) -> Recommendation | None:
        """Receive one row of x0 or a probe. Return the mean of its two values if they differ."""
        second = evaluations.values.item(0)
        if evaluations.ids[0] in self.x0_ids:
            first, self.x0_value = self.x0_value, second
        else:
            first = self.expected_values.pop(evaluations.ids[0], None)
        if first is None:
            self.observe(evaluations)
            return None
        self.probe_count += first < math.inf
        if not self._is_difference_noise(first, second):
            return None
        constraints = None if evaluations.constraints is None else evaluations.constraints[-1]
        mean, error = first / 2 + second / 2, abs(first - second) / 2
        return Recommendation(evaluations.points[-1], mean, error, constraints, math.inf)

    def _is_difference_noise(self, first: float, second: float) -> bool:
        """Return whether two finite values differ by more than a reordered sum's rounding error."""
        magnitude, values = min(abs(first), abs(second)), self.first_values
        value_range = max(values) - min(values) if len(values) > 1 else math.inf
        scale = min(abs(values[0]), value_range) if values else 0.0  # terms may cancel
        tolerance = DOUBLE_TOLERANCE * max(magnitude, scale / 10)
        return (
            max(tolerance, SINGLE_TOLERANCE * min(magnitude, value_range))
            < abs(first - second)
            < math.inf
        )

    def _would_prevent_enumeration(self) -> bool:
        """Return whether a probe would leave too few evaluations to exhaust a finite space."""
        budget, point_count = self.context.status.budget, self.context.space.point_count
        return point_count <= budget <= point_count + self.probe_count and budget < math.inf

    def _needs_tie_probe(self) -> bool:
        count, values = self.context.status.evaluation_count, self.recent_values
        if not 0 < self.probe_count < min(MAX_TIE_PROBE_COUNT, 1 + count // TIE_PROBE_INTERVAL):
            return False
        if count >= self.context.space.point_count / 2:  # discrete objectives often have ties
            return False
        return len(set(values)) < MIN_DISTINCT_FRACTION * len(values)
