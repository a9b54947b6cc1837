"""Test whether a function still returns the outputs that a store holds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from esker.core.types import Vector
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.storage.store.database import Database
from esker_runtime.storage.store.entries import Entry, read_best_entries, read_entries
from esker_runtime.storage.store.variables import Variables

RELATIVE_TOLERANCE = 1e-9
ROUNDING_TOLERANCE = 1e-13  # relative to an output's median magnitude in the first evaluations
ROUNDING_SAMPLE_COUNT, SCALE_SAMPLE_COUNT = 5, 15
NOISE_SAMPLE_COUNT = 8
FALSE_REJECTION_PROBABILITY = 1e-3  # for each noisy output


class Mismatch(NamedTuple):
    x: Any
    stored: Evaluation
    current: Evaluation


class StoredReference(NamedTuple):
    """The successful evaluations that a changed function is compared with."""

    incumbent: Entry
    earliest: list[Entry]
    replicates: list[Entry]  # of one point that was not selected for a single good value


def read_reference(db: Database, variables: Variables) -> StoredReference | None:
    def select(condition: str, *arguments: Any) -> list[Entry]:
        return list(read_entries(db, variables, condition, *arguments))

    evaluated = "id IS NOT NULL AND violation IS NOT NULL"  # injected values are the user's
    if not (best := read_best_entries(db, variables, 1, evaluated)):
        return None
    max_replicates_query = (
        f"SELECT x FROM (SELECT x, number FROM evaluations WHERE {evaluated} "
        "ORDER BY number DESC LIMIT 1000) GROUP BY x ORDER BY count(*) DESC, max(number) DESC"
    )
    return StoredReference(
        best[0],
        select(f"{evaluated} ORDER BY number LIMIT {SCALE_SAMPLE_COUNT}"),
        select(f"{evaluated} AND x = ({max_replicates_query} LIMIT 1)"),
    )


def find_mismatch(
    reference: StoredReference, evaluate: Callable[[Any], Evaluation], has_value: bool
) -> Mismatch | None:
    """Evaluate the incumbent, and further points only if its outputs are inconclusive.

    If `has_value` is false, `evaluate` gives only the leading constraints and equalities.
    """
    incumbent = reference.incumbent
    first = evaluate(incumbent.x)
    counts = (None, None) if has_value else (len(first.constraints), len(first.equalities))

    def get_outputs(evaluation: Evaluation) -> Vector:
        constraints, equalities = evaluation.constraints, evaluation.equalities
        value = np.ravel(evaluation.value).tolist() if has_value else []
        return np.array([*value, *constraints[: counts[0]], *equalities[: counts[1]]], float)

    def stack_outputs(stored: list[Entry]) -> Vector:
        return np.array([get_outputs(entry.evaluation) for entry in stored])

    magnitudes = np.nan_to_num(abs(stack_outputs(reference.earliest)), posinf=0)
    # A model-based search can converge within these evaluations, so the first ones set the scale.
    rounding = ROUNDING_TOLERANCE * np.median(magnitudes[:ROUNDING_SAMPLE_COUNT], axis=0)

    def is_close(current: Evaluation, expected: Evaluation, margin: Any = rounding) -> bool:
        a, b = get_outputs(current), get_outputs(expected)
        return a.shape == b.shape == rounding.shape and bool(
            np.isclose(a, b, RELATIVE_TOLERANCE, margin, equal_nan=True).all()
        )

    is_noisy = not all(
        is_close(e.evaluation, reference.replicates[0].evaluation) for e in reference.replicates
    )
    current = first
    if not is_noisy and not is_close(first, incumbent.evaluation):
        current = evaluate(incumbent.x)
        if is_close(current, first) or (has_value and not np.isfinite(current.value).all()):
            return Mismatch(incumbent.x, incumbent.evaluation, first)
        is_noisy = not has_value or np.isfinite(first.value).all()  # otherwise a transient failure
        is_noisy = is_noisy or not is_close(current, incumbent.evaluation)
    if not is_noisy:
        stored_outputs = get_outputs(incumbent.evaluation)
        # An output that vanishes within rounding does not reveal a changed scale factor.
        is_inconclusive = (abs(stored_outputs) <= rounding) & magnitudes.any(axis=0)
        if not is_inconclusive.any() or (
            stored_outputs[is_inconclusive].all() and is_close(current, incumbent.evaluation, 0)
        ):
            return None
        probe = reference.earliest[magnitudes[:, is_inconclusive.argmax()].argmax()]
        current = evaluate(probe.x)
        return (
            None
            if is_close(current, probe.evaluation)
            else Mismatch(probe.x, probe.evaluation, current)
        )

    probe = reference.replicates[0]
    samples = [evaluate(probe.x) for _ in range(NOISE_SAMPLE_COUNT)]
    rows = [
        outputs
        for outputs in map(get_outputs, samples)
        if outputs.shape == rounding.shape and not np.isnan(outputs).any()
    ]
    if len(rows) > 2 and _has_same_mean(
        np.array(rows), stack_outputs(reference.replicates), rounding
    ):
        return None
    return Mismatch(probe.x, probe.evaluation, samples[0])


def _has_same_mean(current: Vector, stored: Vector, rounding: Vector) -> bool:
    """Student's two-sample t-test with pooled variance, for each column."""
    current, stored = (np.clip(sample, -1e150, 1e150) for sample in (current, stored))
    degrees_of_freedom = len(current) + len(stored) - 2
    variance = (len(current) * current.var(0) + len(stored) * stored.var(0)) / degrees_of_freedom
    standard_error = np.sqrt(variance * (1 / len(current) + 1 / len(stored)))
    margin = stdtrit(degrees_of_freedom, 1 - FALSE_REJECTION_PROBABILITY / 2) * standard_error
    return bool(
        np.isclose(current.mean(0), stored.mean(0), RELATIVE_TOLERANCE, margin + rounding).all()
    )
