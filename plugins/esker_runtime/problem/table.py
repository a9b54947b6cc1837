"""Convert what the user's function returned into the search's `Evaluations` table."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from esker.core.domain import ConstraintLayout
from esker.core.types import Points, Vector
from esker.errors import InputError
from esker.search.evaluations import Evaluations
from esker_runtime.problem.evaluation import Evaluation

MAX_CONSTRAINT = 1e100  # so that squares stay finite


@attrs.define(eq=False)
class OppositeInequalities:
    """Detect g <= 0 together with -g <= 0: an equality, which requires the same tolerance."""

    column_sums: Vector | None = None  # over all rows; empty once no pair is possible

    def relax_pairs(self, constraints: Points, layout: ConstraintLayout) -> None:
        """Subtract the tolerance from the paired columns, in place."""
        sums, inequalities = self.column_sums, constraints[:, : layout.inequality_count]
        if layout.inequality_count < 2 or (sums is not None and not len(sums)):
            return
        rows = inequalities[(abs(inequalities) < 1e30).all(axis=1)]
        sums = rows.sum(axis=0) + (0 if sums is None else sums)
        rounded = sums.astype(np.float32)  # the two expressions may round differently
        is_paired = np.isin(-rounded, rounded)
        self.column_sums = sums if is_paired.any() else np.empty(0)
        inequalities[:, is_paired & (rounded != 0)] -= layout.tolerance


def infer_layout(
    results: list[Evaluation], layout: ConstraintLayout, can_change: bool
) -> ConstraintLayout:
    """Return the layout of `results`. The first evaluation that has constraints defines it."""
    expected = layout.inequality_count, layout.size - layout.inequality_count
    counts = [_count_constraints(each) for each in results if not has_failed(each)]
    if can_change and not layout.size:
        # The constraints of a failed evaluation can still lead the search to where f works.
        complete = (each for each in results if (row := get_row(each)) and not np.isnan(row).any())
        expected = counts[0] if counts else next(map(_count_constraints, complete), expected)
    for inequality_count, equality_count in set(counts) - {expected}:
        raise InputError(
            f"An evaluation has {inequality_count} inequalities and {equality_count} equalities, "
            f"but another has {expected[0]} and {expected[1]}. Return the same constraints for "
            "each point, or NaN as the value of a point that failed."
        )
    if sum(expected) == layout.size:
        return layout
    return layout._replace(size=sum(expected), inequality_count=expected[0])


def create_table(
    ids: Sequence[int],
    points: Points,
    results: list[Evaluation],
    layout: ConstraintLayout,
    signs: int | Vector,
) -> Evaluations:
    """`signs` is an array if there are several objectives."""
    outputs = None
    if isinstance(signs, int):
        values = np.array([math.inf if has_failed(r) else signs * r.value for r in results])
    else:
        failed_row = [math.nan] * len(signs)
        outputs = signs * np.array([failed_row if has_failed(r) else r.value for r in results])
        values = np.where(np.isnan(outputs[:, 0]), math.inf, outputs[:, 0])
    constraints = None
    if layout.size:
        expected = layout.inequality_count, layout.size - layout.inequality_count
        missing = [math.nan] * layout.size
        rows = [get_row(r) if _count_constraints(r) == expected else missing for r in results]
        constraints = np.array(rows).clip(-MAX_CONSTRAINT, MAX_CONSTRAINT)
    return Evaluations(ids, points, values, constraints, outputs, results)


def has_failed(result: Evaluation) -> bool:
    """An evaluation fails if any value is not finite, or if any constraint is NaN."""
    value = result.value
    is_finite = all(map(math.isfinite, value)) if type(value) is list else math.isfinite(value)
    return not is_finite or any(map(math.isnan, get_row(result)))


def get_row(result: Evaluation) -> list[float]:
    return [*result.constraints, *result.equalities]


def _count_constraints(result: Evaluation) -> tuple[int, int]:
    return len(result.constraints), len(result.equalities)
