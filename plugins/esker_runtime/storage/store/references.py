"""Select the stored evaluations with which a function is compared when its run resumes."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from esker.core.types import Points, Rows
from esker_runtime.problem.space import Choice, Int
from esker_runtime.storage.store.database import Database
from esker_runtime.storage.store.entries import Entry, read_best_entries, read_entries
from esker_runtime.storage.store.variables import Variables

EARLIEST_COUNT = 15
MAX_CANDIDATE_COUNT, MAX_ELEMENT_COUNT = 1000, 2**20  # at each end of the run
MIN_COVERING_COUNT = 3
MAX_LEVEL_COUNT = 20  # an integer or stepped variable with so few values may index a table
MAX_ROUTINE_COUNT = 8  # the options that are checked at each resume, since a file may price them


class StoredReference(NamedTuple):
    variables: Variables
    incumbent: Entry
    candidates: list[Entry]  # the first and the latest successful evaluations, oldest first
    replicates: list[Entry]  # of the candidate that was repeated most; empty without noise
    failures: list[Entry]

    @property
    def earliest(self) -> list[Entry]:
        return self.candidates[:EARLIEST_COUNT]


def read_reference(db: Database, variables: Variables) -> StoredReference | None:
    """Return None if no evaluation has succeeded."""
    evaluated = "id IS NOT NULL"  # injected and corrected values are the user's own
    if db.is_current_format():
        evaluated += " AND number NOT IN (SELECT number FROM corrections)"
    successful = f"{evaluated} AND violation IS NOT NULL"
    if not (best := read_best_entries(db, variables, 1, successful)):
        return None
    count = min(MAX_CANDIDATE_COUNT, max(EARLIEST_COUNT, MAX_ELEMENT_COUNT // len(variables.names)))
    ends = " OR ".join(
        f"number IN (SELECT number FROM evaluations WHERE {successful} ORDER BY number {order} "
        f"LIMIT {count})"
        for order in ("ASC", "DESC")
    )
    candidates = [
        entry  # an objective may return residuals at some points only
        for entry in read_entries(db, variables, f"{ends} ORDER BY number")
        if (entry.evaluation.residuals is None) == (best[0].evaluation.residuals is None)
    ] or best
    groups = defaultdict[bytes | str, list[Entry]](list)
    for entry in reversed(candidates) if "standard_error" in db.get("result") else ():
        groups[variables.encode(entry.x)].append(entry)
    is_noisy = any(
        entry.evaluation.value != group[0].evaluation.value
        for group in groups.values()
        for entry in group
    )
    replicates = max(groups.values(), key=len) if is_noisy else []
    failures = list(read_entries(db, variables, f"{evaluated} AND violation ISNULL LIMIT {count}"))
    return StoredReference(variables, best[0], candidates, replicates, failures)


def select_covering_entries(reference: StoredReference, has_code_changed: bool) -> list[Entry]:
    """Return few points that have the options which the best point lacks.

    After a change of the code, they also have each level of a small integer, and differ from the
    best point in each variable. Among those that add equally much, the farthest is taken.
    """
    if not (has_code_changed or reference.variables.choices):
        return []
    entries = [reference.incumbent, *reference.candidates]
    points, has_level = _tabulate_levels(reference.variables, entries, has_code_changed)
    is_uncovered = has_level[:, ~has_level[0]]
    if has_code_changed:
        is_uncovered = np.hstack((is_uncovered, points != points[0]))
    min_count = MIN_COVERING_COUNT if has_code_changed else 0
    points /= np.ptp(points / 2, axis=0) + 1e-300
    distances, selected = abs(points - points[0]).sum(axis=1), list[Entry]()
    while distances.any() and (is_uncovered.any() or len(selected) < min_count):
        row = np.lexsort((distances, is_uncovered.sum(axis=1))).item(-1)
        selected.append(entries[row])
        is_uncovered &= ~is_uncovered[row]
        distances = np.minimum(distances, abs(points - points[row]).sum(axis=1))
    return selected if has_code_changed else selected[:MAX_ROUTINE_COUNT]


def select_failed_levels(reference: StoredReference) -> list[Entry]:
    """Return a failed point for each option or level that has never had a value."""
    failures = reference.failures
    entries = [*failures, reference.incumbent, *reference.candidates]
    _, has_level = _tabulate_levels(reference.variables, entries, include_integers=True)
    is_failing = ~has_level[len(failures) :].any(axis=0)
    return [failures[row] for row in np.unique(has_level[:, is_failing].argmax(axis=0)).tolist()]


def _tabulate_levels(
    variables: Variables, entries: list[Entry], include_integers: bool
) -> tuple[Points, Rows]:
    """Return the points as numbers, and a mask with a column for each option or level."""
    rows, kinds = [variables.to_cells(entry.x) for entry in entries], variables.kinds.values()
    if variables.choices:
        choices = variables.choices
        named = [
            {n: choices[n].index(v) if n in choices else v for n, v in e.x.items()} for e in entries
        ]
        rows = list(map(variables.to_cells, named))
    points, blocks = np.array(rows, dtype=float), [np.zeros((len(rows), 0), bool)]
    for kind, column in zip(kinds, points.T, strict=False):
        levels = np.unique(column[~np.isnan(column)])  # NaN if it is inactive
        is_integer = isinstance(kind, Int) or bool(getattr(kind, "step", None))
        is_table_index = include_integers and is_integer and len(levels) <= MAX_LEVEL_COUNT
        if isinstance(kind, Choice) or is_table_index:
            blocks.append(column[:, None] == levels)
    return np.nan_to_num(points), np.hstack(blocks)
