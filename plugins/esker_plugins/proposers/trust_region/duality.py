"""Test whether a constrained minimum looks global, by Lagrangian duality on the archive."""

import numpy as np
lazy from scipy.optimize import linprog

from esker_plugins.proposers.trust_region.archive import ModelArchive
from esker_plugins.space.constants import TINY

RELATIVE_TOLERANCE = 1e-5


def has_zero_duality_gap(archive: ModelArchive) -> bool:
    """Return whether some multipliers keep every row's Lagrangian above the best feasible value.

    They exist for a convex problem. If they did for all points, no better minimum could exist.
    """
    best = archive.outputs[archive.find_best_row()]
    if not archive.constraint_count or archive.compute_violations(best).any():
        return False
    rises = archive.outputs[:, 0] - best[0]
    rows = np.column_stack([rises, archive.outputs[:, 1 : 1 + archive.constraint_count]])
    rows /= np.quantile(abs(rows), 0.9, axis=0) + 1e-9 * abs(rows).max(axis=0) + TINY
    rows /= np.maximum(abs(rows).max(axis=1, keepdims=True), 1)
    bounds = [(None if is_equality else 0, None) for is_equality in archive.is_equality]
    limits = rows[:, 0] + RELATIVE_TOLERANCE
    return bool(linprog(np.zeros(len(bounds)), -rows[:, 1:], limits, bounds=bounds).success)
