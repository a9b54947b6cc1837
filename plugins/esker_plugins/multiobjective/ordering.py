"""Pareto dominance: the front of a run, and its hypervolume."""

import numpy as np
lazy import moocore

from esker import ConstraintLayout, Evaluations, Ordering, Points, Rows, Vector, stateful

MIN_MERGE_ROW_COUNT = 256
REFERENCE_MARGIN = 0.1  # beyond the worst value on the front, as a fraction of the front's range
MAX_EXACT_COST = 1e11  # the exact hypervolume of k points in m objectives takes O(k^(m - 2))


@stateful("multiobjective.ordering", "layout calibration_rows reference tables new_row_count")
class ParetoOrdering(Ordering):
    """Feasible rows by Pareto rank, then infeasible rows by scaled violation, then failures.

    `outputs` holds the objectives, all minimised. `reference` is NaN where the user gave none.
    """

    def __init__(self, layout: ConstraintLayout, reference: Vector) -> None:
        super().__init__(layout)
        self.reference = np.array(reference, dtype=float)
        self.clear()

    def clear(self) -> None:
        """Discard the front."""
        self.tables: list[Evaluations] = []  # the merged front, then the rows that arrived since
        self.new_row_count = 0

    @property
    def front(self) -> Evaluations:
        """Every non-dominated feasible point so far, sorted by id."""
        if not self.tables:
            outputs = np.empty((0, len(self.reference)))
            return Evaluations([], np.empty((0, 0)), np.empty(0), outputs=outputs)
        if self.new_row_count:
            self._merge_tables()
        return self.tables[0]

    def observe(self, evaluations: Evaluations) -> None:
        self.tables.append(evaluations)
        self.new_row_count += len(evaluations)
        # Merging at intervals proportional to the front's size keeps the time per row constant.
        if self.new_row_count > max(MIN_MERGE_ROW_COUNT, len(self.tables[0]) // 2):
            self._merge_tables()

    def rank(self, evaluations: Evaluations) -> Rows:
        """Return the row indices, best first. The first objective breaks ties."""
        violations = self.compute_row_violations(evaluations)
        ranks = np.zeros(len(evaluations))
        if np.count_nonzero(is_feasible := violations == 0) > 1:
            ranks[is_feasible] = moocore.pareto_rank(self.get_objectives(evaluations)[is_feasible])
        return np.lexsort((evaluations.values, ranks, violations))

    def get_objectives(self, evaluations: Evaluations) -> Points:
        """Return the (k, m) objectives, which are NaN in a table of failures only."""
        if evaluations.outputs is None:
            return np.full((len(evaluations), len(self.reference)), np.nan)
        return evaluations.outputs

    def compute_row_violations(self, evaluations: Evaluations) -> Vector:
        """Return each row's scaled violation: 0 if it is feasible, and +inf for a failure."""
        is_valid = np.isfinite(self.get_objectives(evaluations)).all(axis=1)
        is_valid &= evaluations.values < np.inf
        if evaluations.constraints is None:
            return np.where(is_valid, 0.0, np.inf)
        violations = self.compute_violation(evaluations.constraints)
        return np.where(is_valid & (violations >= 0), violations, np.inf)

    def compute_hypervolume(self) -> float:
        return compute_hypervolume(self.get_objectives(self.front), self.reference)

    def _merge_tables(self) -> None:
        table = Evaluations.concatenate(self.tables)
        rows = np.argsort(table.ids, kind="stable")
        rows = rows[self.compute_row_violations(table)[rows] == 0]
        objectives = self.get_objectives(table)
        if len(rows):
            rows = rows[moocore.is_nondominated(objectives[rows], keep_weakly=True)]
            # A point that was evaluated again with the same result is listed once.
            keys = np.hstack((objectives[rows], table.points[rows]))
            rows = rows[np.sort(np.unique(keys, axis=0, return_index=True)[1])]
        self.tables, self.new_row_count = [table[rows]], 0


def complete_reference(outputs: Points, reference: Vector) -> Vector:
    """Replace each NaN by the worst value on the front of `outputs`, plus 10% of its range.

    Without a range, as on a front of one point, the value's magnitude serves, or 1 if that is 0.
    """
    if not len(outputs) or not np.isnan(reference).any():
        return reference
    front = moocore.filter_dominated(outputs)
    worst, ranges = front.max(axis=0), np.ptp(front, axis=0)
    scales = np.select([ranges > 0, worst != 0], [ranges, abs(worst)], 1.0)
    default = np.maximum(worst + REFERENCE_MARGIN * scales, np.nextafter(worst, np.inf))
    return np.where(np.isnan(reference), default, reference)


def compute_hypervolume(outputs: Points, reference: Vector) -> float:
    """Return the volume that the minimised `outputs` dominate, up to the completed `reference`.

    It is a quasi-Monte Carlo estimate for a large front in five or more objectives.
    """
    reference = complete_reference(outputs, np.asarray(reference, dtype=float))
    outputs = outputs[(outputs < reference).all(axis=1)]
    if not len(outputs):
        return 0.0
    count, objective_count = outputs.shape
    if objective_count <= 4 or count ** (objective_count - 2) <= MAX_EXACT_COST:
        return float(moocore.hypervolume(outputs, ref=reference))
    scales = reference - outputs.min(axis=0)  # the estimate is accurate only in a cube
    volume = moocore.hv_approx((outputs - reference) / scales + 1, ref=1, nsamples=2**14)
    return float(volume * scales.prod())
