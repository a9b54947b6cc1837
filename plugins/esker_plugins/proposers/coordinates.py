"""A global search along each variable, for additively separable functions.

Baudiš and Pošík, Global line search algorithm hybridized with quadratic interpolation and its
extension to separable functions (2015).
"""

import bisect
import math

import numpy as np

from esker import (
    Evaluations,
    Points,
    SearchContext,
    SearchReport,
    Vector,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.numerics.limits import MAX_VALUE, TINY
from esker_plugins.proposers.generator_search import Batches, GeneratorSearch
from esker_plugins.proposers.line_search import fit_parabola

SEPARABILITY_TOLERANCE = 1e-4  # relative to the changes of f
VALUE_TOLERANCE = 1e-13  # relative; a smaller gain is rounding error
GLOBAL_PROBE_INTERVAL = 4  # the other probes refine a local minimum
# A variable that shows one minimum after so many probes stalls this much faster.
UNIMODAL_PROBE_COUNT, UNIMODAL_STALL_WEIGHT = 30, 10
MAX_STALL_MULTIPLE = 10  # bounds the probes of a variable that keeps improving
# An unbalanced bracket shrinks on one side only, unless the other is split at this fraction.
MAX_BRACKET_RATIO, SPLIT_FRACTION = 20, 0.15
MIN_DEPTH_FRACTION = 0.01  # of the median value, so that global probes avoid the best point


@stateful("sweep.separable", "report solver", version=2)
@part
class SeparableSearch:
    """Test whether f is additively separable, and if so run a global coordinate search.

    The test takes 3 evaluations for a non-separable objective. For a separable one, the later
    phases then start again from the best point.
    """

    reach: float = fields.number(4.0, "The search radius, in units of sigma0.", above=0)
    patience: int = fields.count(120, "The maximum probes of a variable without a better basin.")

    slot = "sweep"
    requires = ("smooth-problem",)
    needs_whole_batches = True

    @hookimpl
    def start_phase(self) -> None:
        self.report = SearchReport()
        self.solver: GeneratorSearch[bool] | None = None

    @hookimpl
    def propose_points(self, context: SearchContext) -> Points | None:
        status, space = context.status, context.space
        if self.solver is None:
            start = context.initial.point if status.best_point is None else status.best_point
            lower = np.maximum(space.lower, start - self.reach * space.sigma0)
            upper = np.minimum(space.upper, start + self.reach * space.sigma0)
            seed = int(context.rng.integers(2**32))
            search = CoordinateSearch(start, status.best_value, lower, upper, self.patience, seed)
            self.solver = GeneratorSearch(search)
        return self.solver.points

    @hookimpl
    def observe_results(self, evaluations: Evaluations) -> None:
        assert self.solver
        self.solver.tell(evaluations)
        self.report.restarts_later_phases = bool(self.solver.result)


class CoordinateProfile:
    """The evaluated positions of one variable, sorted, and their values up to a constant."""

    def __init__(self, start: float, lower: float, upper: float) -> None:
        self.positions, self.values = [start], [0.0]
        self.best, self.best_value = start, 0.0
        self.unprobed_bounds = [end for end in (lower, upper) if end != start]
        self.is_unimodal = True
        self.stall_count = 0  # probes since `best` moved to another basin

    def add_probe(self, position: float, difference: float) -> None:
        """Record that f at `position` exceeds f at `best` by `difference`."""
        index = bisect.bisect(self.positions, position)
        value = self.best_value + min(difference, MAX_VALUE)
        is_near = self.best in self.positions[max(index - 1, 0) : index + 1]
        self.positions.insert(index, position)
        self.values.insert(index, value)
        is_settled = self.is_unimodal and len(self.values) > UNIMODAL_PROBE_COUNT
        self.stall_count = (
            0
            if difference < 0 and not is_near
            else self.stall_count + (UNIMODAL_STALL_WEIGHT if is_settled else 1)
        )
        if difference < 0:
            self.best, self.best_value = position, value

    def choose_probe(self, tolerance: float) -> float:
        if self.unprobed_bounds:
            return self.unprobed_bounds.pop()
        xs, fs = np.array(self.positions), np.array(self.values) - self.best_value
        local_minima = np.flatnonzero((fs[1:-1] <= fs[:-2]) & (fs[1:-1] <= fs[2:]))
        self.is_unimodal = bool(len(local_minima) + (fs[0] < fs[1]) + (fs[-1] < fs[-2]) <= 1)
        if len(xs) % GLOBAL_PROBE_INTERVAL:
            candidates = []
            for i in local_minima.tolist():
                a, b, c = self.positions[i : i + 3]
                vertex, value = fit_parabola(a, b, c, *fs[i : i + 3].tolist())
                if a < vertex < c and vertex != b and value < -tolerance:
                    far_end = a if b - a > c - b else c
                    is_unbalanced = abs(far_end - b) > MAX_BRACKET_RATIO * min(b - a, c - b)
                    candidates.append(
                        (value, b + (far_end - b) * SPLIT_FRACTION if is_unbalanced else vertex)
                    )
            if candidates:
                return min(candidates)[1]
        # STEP: halve the interval in which the least curvature would give a new best.
        depths = np.sqrt(fs + tolerance + MIN_DEPTH_FRACTION * np.median(fs))
        i = int((np.diff(xs) / (depths[:-1] + depths[1:] + TINY)).argmax())
        return (self.positions[i] + self.positions[i + 1]) / 2


@stateful("solver.coordinate-search", "start value lower upper max_stall_count seed")
class CoordinateSearch:
    """Minimise from the point `start` with its `value`, between `lower` and `upper`."""

    def __init__(
        self,
        start: Vector,
        value: float,
        lower: Vector,
        upper: Vector,
        max_stall_count: int,
        seed: int,
    ) -> None:
        self.start, self.value, self.lower, self.upper = start, value, lower, upper
        self.max_stall_count, self.seed = max_stall_count, seed

    def run(self) -> Batches[bool]:
        """Return whether the function is separable."""
        if self.value < math.inf and (yield from self._test_separability()):
            yield from self._search_coordinates()
            return True
        return False

    def _search_coordinates(self) -> Batches[None]:
        x, value = self.start, self.value
        columns = zip(x.tolist(), self.lower.tolist(), self.upper.tolist(), strict=True)
        profiles = [CoordinateProfile(*column) for column in columns]
        for _ in range(MAX_STALL_MULTIPLE * self.max_stall_count):
            active = [j for j in range(len(x)) if profiles[j].stall_count < self.max_stall_count]
            if not active:
                return
            probes = [
                profiles[j].choose_probe(
                    VALUE_TOLERANCE * (abs(value) + abs(profiles[j].best_value))
                )
                for j in active
            ]
            points = np.tile(x, (len(active), 1))
            points[range(len(active)), active] = probes
            differences = (yield points) - value
            for j, probe, difference in zip(active, probes, differences.tolist(), strict=True):
                if probe in profiles[j].positions:
                    profiles[j].stall_count = self.max_stall_count
                else:
                    profiles[j].add_probe(probe, difference)
            x = np.array([profile.best for profile in profiles])
            if np.count_nonzero(differences < 0) > 1:  # separable improvements are additive
                value = (yield x[None]).item()
            else:
                value += min(0.0, differences.min())
            if value == math.inf:
                return

    def _test_separability(self) -> Batches[bool]:
        """Return whether the changes of f from moving each half of x sum to that of both."""
        rng, x = np.random.default_rng(self.seed), self.start
        if len(x) == 1:
            return True
        moved = x + (rng.uniform(self.lower, self.upper) - x) / 2
        joint_change = (yield moved[None]).item() - self.value
        for _ in range(3):
            half = rng.permutation(len(x)) < len(x) // 2
            separate_changes = (yield np.where([half, ~half], moved, x)) - self.value
            magnitude = abs(separate_changes).sum()
            if not 0 < magnitude < MAX_VALUE:
                return False
            if not abs(separate_changes.sum() - joint_change) < SEPARABILITY_TOLERANCE * magnitude:
                return False
        return True
