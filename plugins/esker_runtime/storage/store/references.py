"""Select the stored evaluations with which a function is compared when its run resumes."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from esker_runtime.storage.store.database import Database
from esker_runtime.storage.store.entries import Entry, read_best_entries, read_entries
from esker_runtime.storage.store.variables import Variables

SUCCESSFUL = "id IS NOT NULL AND violation IS NOT NULL"  # injected values are the user's
EARLIEST_COUNT = 15
MAX_CANDIDATE_COUNT, MAX_ELEMENT_COUNT = 1000, 2**20  # at each end of the run
MIN_COVERING_COUNT = 3
MAX_LEVEL_COUNT = 12  # an integer or stepped variable with so few values may index a table


class StoredReference(NamedTuple):
    variables: Variables
    incumbent: Entry
    candidates: list[Entry]  # the first and the latest successful evaluations, oldest first
    replicates: list[Entry]  # of the candidate that was repeated most, or else the latest
    is_noisy: bool
    has_failures: bool

    @property
    def earliest(self) -> list[Entry]:
        return self.candidates[:EARLIEST_COUNT]


def read_reference(db: Database, variables: Variables) -> StoredReference | None:
    """Return None if no evaluation has succeeded."""
    if not (best := read_best_entries(db, variables, 1, SUCCESSFUL)):
        return None
    count = min(MAX_CANDIDATE_COUNT, max(EARLIEST_COUNT, MAX_ELEMENT_COUNT // len(variables.names)))
    ends = " OR ".join(
        f"number IN (SELECT number FROM evaluations WHERE {SUCCESSFUL} ORDER BY number {order} "
        f"LIMIT {count})"
        for order in ("ASC", "DESC")
    )
    candidates = list(read_entries(db, variables, f"{ends} ORDER BY number"))
    groups = defaultdict[bytes | str, list[Entry]](list)
    for entry in reversed(candidates):
        groups[variables.encode(entry.x)].append(entry)
    replicates = max(groups.values(), key=len)
    has_failures = db.query_scalar("SELECT 1 FROM evaluations WHERE violation ISNULL")
    is_noisy = "standard_error" in db.get("result") and any(
        entry.evaluation.value != group[0].evaluation.value
        for group in groups.values()
        for entry in group
    )
    return StoredReference(variables, best[0], candidates, replicates, is_noisy, bool(has_failures))


def select_covering_entries(reference: StoredReference) -> list[Entry]:
    """Return few points that have every stored option, and differ from the best in each variable.

    Among those that add equally much, the farthest from the selected ones is taken.
    """
    variables, entries = reference.variables, [reference.incumbent, *reference.candidates]
    choices = [variables.choices.get(name) for name in variables.names]
    rows = [variables.to_cells(entry.x) for entry in entries]
    if any(choices):
        rows = [[c.index(v) if c else v for c, v in zip(choices, row, strict=True)] for row in rows]
    points = np.array(rows, dtype=float)
    blocks = [points != points[0]]
    for choice, column in zip(choices, points.T, strict=True) if variables.space else ():
        levels = np.unique(column)
        if choice or len(levels) <= min(MAX_LEVEL_COUNT, len(column) // 2):
            blocks.append(column[:, None] == levels[levels != column[0]])
    is_uncovered = np.hstack(blocks)
    points /= np.ptp(points / 2, axis=0) + 1e-300
    distances, selected = abs(points - points[0]).sum(axis=1), list[Entry]()
    while distances.any() and (is_uncovered.any() or len(selected) < MIN_COVERING_COUNT):
        row = np.lexsort((distances, is_uncovered.sum(axis=1))).item(-1)
        selected.append(entries[row])
        is_uncovered &= ~is_uncovered[row]
        distances = np.minimum(distances, abs(points - points[row]).sum(axis=1))
    return selected
