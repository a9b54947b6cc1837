"""Detect noise by evaluating a point a second time, as late and as rarely as possible."""

import math
from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

from esker import (
    INITIAL_ID,
    Evaluations,
    Points,
    Recommendation,
    Rows,
    SearchContext,
    Vector,
    stateful,
)

PROBE_GROWTH = 4  # of the evaluation count between two probes, in case the noise depends on x
FIRST_PROBE_DELAY, PROBE_DELAY = 5, 30  # the latest first and second probe, per n + 4 evaluations
MAX_SLOPE = 20  # per sigma0, in ranges of the first values; a steeper change suggests noise
MAX_COMPARED_ROW_COUNT = 1000
SCALE_VALUE_COUNT = 4  # the first values, which show the scale of f
# Rounding errors: of a single-precision sum, relative to the values' range, and of a double one.
SINGLE_TOLERANCE, DOUBLE_TOLERANCE = 1e-6, 1e-13

# While distinct points have equal values, two noisy values may tie too, so there are more probes.
MAX_TIE_PROBE_COUNT = 8
TIE_PROBE_INTERVAL, TIE_PROBE_GROWTH = 5, 1.3  # the least evaluations and growth between them
RECENT_VALUE_COUNT = 20
MIN_DISTINCT_FRACTION = 0.8  # of the recent values


@stateful(
    "noise.detector",
    "context probe_count next_evaluation improvement_evaluation recent_values first_rows "
    "first_point x0_ids x0_row expected_rows probe_evaluation",
    version=3,
)
class NoiseDetector:
    """The first probe waits until the search stops improving, as it soon does under noise."""

    def __init__(self, context: SearchContext) -> None:
        self.context, self.probe_count = context, 0
        self.improvement_evaluation = count = context.status.evaluation_count
        self.next_evaluation = count + FIRST_PROBE_DELAY * (len(context.initial.point) + 4)
        self.recent_values: deque[float] = deque(maxlen=RECENT_VALUE_COUNT)
        self.first_rows: list[Vector] = []  # the outputs of the first successes
        self.first_point: Vector | None = None
        self.x0_ids: Sequence[int] = ()
        self.x0_row: Vector | None = None
        self.expected_rows: dict[int, Vector] = {}  # the first outputs of the pending probe, by id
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
        if count >= self.next_evaluation or self.expected_rows:  # a lost probe is repeated
            return count >= self.next_evaluation
        if is_ending:
            return self.is_verification_missing()
        if self.probe_count:
            return self._needs_tie_probe() and count >= TIE_PROBE_GROWTH * self.probe_evaluation
        is_stalled = count >= max(self.improvement_evaluation + n / 2 + 3, 1.5 * n + 4)
        is_batched = self.context.batch_size > 2 or self.context.is_async
        return (
            is_stalled
            or self._is_discontinuous()
            or count >= max(status.budget / 2, 4)
            or is_batched
        )

    def issue_probe(self, point_id: int) -> Vector:
        status = self.context.status
        point = status.best_point
        # A rate has little noise near its minimum, so every other tie probe uses the first point.
        if self.probe_count % 2 and self._needs_tie_probe() and self.first_point is not None:
            point = self.first_point
        assert point is not None
        if not self.context.space.satisfies_constraints(point):  # a repair would change the point
            point = self.context.space.find_feasible_point(point)
        row = self._join_outputs(status.archive.look_up(point[None]))[0]
        self.expected_rows, self.probe_evaluation = {point_id: row}, status.evaluation_count
        delay = PROBE_DELAY * (len(point) + 4)
        self.next_evaluation = max(PROBE_GROWTH * status.issued_count, delay)
        return point

    def cancel_probes(self, ids: Sequence[int]) -> None:
        if not self.expected_rows.keys().isdisjoint(ids):
            self.expected_rows, self.next_evaluation = {}, self.probe_evaluation

    def observe(self, evaluations: Evaluations) -> None:
        status, values = self.context.status, evaluations.values.tolist()
        if status.best_value in values:
            self.improvement_evaluation = status.evaluation_count
        finite = [value for value in values if value < math.inf]
        if finite and self.first_point is None:
            self.first_point = evaluations.points[values.index(finite[0])]
        if len(self.first_rows) < SCALE_VALUE_COUNT:
            rows = self._join_outputs(evaluations)[evaluations.values < math.inf]
            self.first_rows = [*self.first_rows, *rows][:SCALE_VALUE_COUNT]
        self.recent_values += finite

    def observe_repeat(self, evaluations: Evaluations) -> Recommendation | None:
        """Receive one row of x0 or a probe. If an output differs, return the mean of both rows."""
        second = self._join_outputs(evaluations)[0]
        if evaluations.ids[0] in self.x0_ids:
            first, self.x0_row = self.x0_row, second
        else:
            first = self.expected_rows.pop(evaluations.ids[0], None)
        if first is None:
            self.observe(evaluations)
            return None
        self.probe_count += int(first[0] < math.inf)
        return self._compare_rows((first, second), evaluations.points[0])

    def compare_replicates(self) -> Recommendation | None:
        """Compare the latest rows that have equal points, whoever has chosen them."""
        archive = self.context.status.archive
        rows = archive.get_rows_since(archive.row_count - MAX_COMPARED_ROW_COUNT)
        rows = rows[(rows.values < math.inf) & np.not_equal(rows.ids, INITIAL_ID)]
        points, outputs = self.context.space.round_points(rows.points), self._join_outputs(rows)
        order = np.argsort((points * np.cos(np.arange(points.shape[1]))).sum(axis=1), kind="stable")
        pairs = np.column_stack((order[:-1], order[1:]))
        pairs = pairs[(points[pairs[:, 0]] == points[pairs[:, 1]]).all(axis=1)]
        estimates = (self._compare_rows(outputs[pair], rows.points[pair[0]]) for pair in pairs)
        return next(filter(None, estimates), None)

    def _compare_rows(self, rows: Iterable[Vector], point: Vector) -> Recommendation | None:
        first, second = rows
        if not (first[0] < math.inf and second[0] < math.inf):
            return None
        if not (is_noisy := self._find_noisy_outputs(first, second)).any():
            return None
        mean, count = first / 2 + second / 2, self.context.domain.objective_count
        self.context.signals["noisy_outputs"] = is_noisy
        constraints = mean[count:] if len(mean) > count else None
        error = abs(first.item(0) - second.item(0)) / 2
        return Recommendation(point, mean.item(0), error, constraints, math.inf)

    @np.errstate(invalid="ignore", over="ignore")
    def _is_discontinuous(self) -> bool:
        """Return whether a constraint has jumped between the last two points, as under noise.

        Such jumps keep improving the best feasible value, so that the search never seems to stall.
        """
        archive = self.context.status.archive
        if not self.context.status.constraint_layout.size or len(self.first_rows) < 2:
            return False
        rows = archive.get_rows_since(archive.row_count - 2)
        distance = np.linalg.norm(np.diff(self.context.space.encode_points(rows.points), axis=0))
        jumps = np.ptp(self._join_outputs(rows), axis=0)
        ranges = np.ptp(self.first_rows, axis=0)
        return bool(((jumps > MAX_SLOPE * distance * ranges) & (ranges > 0)).any())

    def _join_outputs(self, evaluations: Evaluations) -> Points:
        """Return the objectives and then the constraints."""
        is_scalar = self.context.domain.objective_count == 1 or evaluations.outputs is None
        blocks = evaluations.values[:, None] if is_scalar else evaluations.outputs
        return np.hstack([each for each in (blocks, evaluations.constraints) if each is not None])

    @np.errstate(invalid="ignore", over="ignore")
    def _find_noisy_outputs(self, first: Vector, second: Vector) -> Rows:
        """Return which outputs differ by more than a reordered sum's rounding error."""
        rows = np.array(self.first_rows or [0 * first])
        magnitudes = np.minimum(abs(first), abs(second))
        ranges = np.ptp(rows, axis=0) if len(rows) > 1 else math.inf
        scales = np.minimum(abs(rows[0]), ranges)  # terms may cancel
        tolerances = np.maximum(
            DOUBLE_TOLERANCE * np.maximum(magnitudes, scales / 10),
            SINGLE_TOLERANCE * np.minimum(magnitudes, ranges),
        )
        is_different: Rows = abs(first - second) > tolerances
        return is_different

    def _would_prevent_enumeration(self) -> bool:
        """Return whether a probe would leave too few evaluations to exhaust a finite space."""
        budget, point_count = self.context.status.budget, self.context.space.point_count
        return point_count <= budget <= point_count + self.probe_count and budget < math.inf

    def _needs_tie_probe(self) -> bool:
        """Ties are usual without noise too in a small space, and in one of several objectives."""
        count, values = self.context.status.evaluation_count, self.recent_values
        if not 0 < self.probe_count < min(MAX_TIE_PROBE_COUNT, 1 + count // TIE_PROBE_INTERVAL):
            return False
        if count >= self.context.space.point_count / 2 or self.context.domain.objective_count > 1:
            return False
        return len(set(values)) < MIN_DISTINCT_FRACTION * len(values)
