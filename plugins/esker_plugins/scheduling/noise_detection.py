"""Detect noise by evaluating a point a second time, as late and as rarely as possible."""

import math
from collections import deque

import numpy as np

from esker import Evaluations, Recommendation, SearchContext, Vector, stateful
from esker_plugins.scheduling.points import count_points, match_rows

MAX_TIE_PROBE_COUNT = 6
RECENT_VALUE_COUNT = 20


@stateful(
    "noise.detector",
    "inner point_count probe_count next_evaluation improvement_evaluation recent_values "
    "first_values first_point first_value probe_point expected_value probe_evaluation",
)
class NoiseDetector:
    """The first probe waits until the search stops improving, as it soon does under noise.

    Later probes follow each time the run has grown fourfold, in case the noise depends on x. While
    distinct points have equal values, two noisy values may tie too, so there are a few more.
    """

    def __init__(self, inner: SearchContext) -> None:
        self.inner, self.point_count = inner, count_points(inner.domain)
        self.probe_count = 0
        self.improvement_evaluation = inner.status.evaluation_count
        self.next_evaluation = self.improvement_evaluation + 20 + 5 * len(inner.initial.point)
        self.recent_values: deque[float] = deque(maxlen=RECENT_VALUE_COUNT)
        self.first_values: list[float] = []  # finite; they give the scale of rounding errors
        self.first_point: Vector | None = None
        self.first_value = math.inf
        self.probe_point: Vector | None = None  # while its second value is awaited
        self.expected_value = math.inf
        self.probe_evaluation = 0  # the evaluation count when the latest probe was issued

    def is_verification_missing(self) -> bool:
        """Return whether a finished search must wait for a probe before the run ends."""
        if self.inner.status.best_point is None or self._is_budget_tight():
            return False
        return not self.probe_count or self._needs_tie_probe()

    def is_probe_due(self, is_search_finished: bool) -> bool:
        status, n = self.inner.status, len(self.inner.initial.point)
        count, has_tie = status.evaluation_count, self._needs_tie_probe()
        if status.best_point is None or self._is_probe_pending() or self._is_budget_tight():
            return False
        if is_search_finished:
            return self.is_verification_missing()
        if count >= self.next_evaluation or (has_tie and count >= 1.3 * self.probe_evaluation):
            return True
        is_stalled = count >= max(self.improvement_evaluation + n / 2 + 3, 1.5 * n + 4)
        is_late = count >= max(status.budget / 2, 4)
        return not self.probe_count and (is_stalled or is_late or self.inner.batch_size > 2)

    def issue_probe(self) -> Vector:
        status = self.inner.status
        point, value = status.best_point, status.best_value
        # A rate has little noise near its minimum, so every other tie probe uses the first point.
        if self.probe_count % 2 and self._needs_tie_probe() and self.first_point is not None:
            point, value = self.first_point, self.first_value
        assert point is not None
        self.probe_point, self.expected_value = point, value
        self.probe_evaluation = status.evaluation_count
        return point

    def observe(self, evaluations: Evaluations) -> Recommendation | None:
        """Return the mean of the probed point's two values if they differ."""
        status, values = self.inner.status, evaluations.values.tolist()
        if status.best_value in values:
            self.improvement_evaluation = status.evaluation_count
        finite = [value for value in values if value < math.inf]
        first_row = 0
        if len(self.first_values) < 4 and finite:
            if self.first_point is None:
                first_row = values.index(finite[0]) + 1
                self.first_point, self.first_value = evaluations.points[first_row - 1], finite[0]
            self.first_values += finite[:4]
        point, expected_value = self.probe_point, self.expected_value
        if point is None and not self.probe_count:  # the first point may be repeated anyway
            point, expected_value = self.first_point, self.first_value
        domain, points = self.inner.domain, evaluations.points
        rows = np.zeros(0, dtype=bool) if point is None else match_rows(domain, points, point)
        if not any(rows[first_row:]):
            self.recent_values += finite
            return None
        row = int(np.flatnonzero(rows)[-1])
        point, self.probe_point = evaluations.points[row], None
        self.probe_evaluation = status.evaluation_count
        if values[row] == math.inf:  # it says nothing about noise
            self.next_evaluation = 2 * status.evaluation_count
            self.probe_count = max(self.probe_count, 1)
            return None
        self.probe_count += 1
        self.next_evaluation = max(4 * status.evaluation_count, 100 + 30 * len(point))
        if not self.is_difference_noise(expected_value, values[row]):
            return None
        mean, error = values[row] / 2 + expected_value / 2, abs(values[row] - expected_value) / 2
        constraints = None if evaluations.constraints is None else evaluations.constraints[row]
        return Recommendation(point, mean, error, constraints, target_margin=math.inf)

    def is_difference_noise(self, first: float, second: float) -> bool:
        """Return whether two finite values differ by more than a reordered sum's rounding error.

        The tolerance allows for sums in single precision, and for terms that cancel.
        """
        magnitude, values = min(abs(first), abs(second)), self.first_values or [first]
        value_range = max(values) - min(values)
        scale = min(abs(values[0]), value_range)
        tolerance = max(1e-6 * min(magnitude, value_range), 1e-13 * magnitude, 1e-14 * scale)
        return tolerance < abs(first - second) < math.inf

    def _is_budget_tight(self) -> bool:
        """Return whether a probe would leave too few evaluations to exhaust a finite space."""
        budget = self.inner.status.budget
        return (
            self.point_count <= budget <= self.point_count + self.probe_count and budget < math.inf
        )

    def _needs_tie_probe(self) -> bool:
        count = self.inner.status.evaluation_count
        if not 0 < self.probe_count < min(MAX_TIE_PROBE_COUNT, 1 + count // 8):
            return False
        if count >= self.point_count / 2:  # discrete objectives often have ties
            return False
        return len(set(self.recent_values)) < 0.8 * len(self.recent_values)

    def _is_probe_pending(self) -> bool:
        """A probe that is cancelled or long overdue is issued again."""
        if self.probe_point is None:
            return False
        status = self.inner.status
        pending_count = status.issued_count - status.evaluation_count
        return status.evaluation_count <= self.probe_evaluation + 3 * pending_count + 2
