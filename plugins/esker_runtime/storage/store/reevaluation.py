"""Test whether a function still returns the outputs that a store holds."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
lazy from scipy.special import stdtrit

from esker.core.types import Points, Vector
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.table import has_failed
from esker_runtime.storage.store.entries import Entry
from esker_runtime.storage.store.references import (
    StoredReference,
    select_covering_entries,
    select_failed_levels,
)

RELATIVE_TOLERANCE = 1e-9
SINGLE_PRECISION_TOLERANCE = 1e-6  # relative to an output, if that is less than its range
ROUNDING_TOLERANCE = 1e-13  # relative to an output's median magnitude in the first evaluations
ROUNDING_SAMPLE_COUNT = 5  # a model-based search can converge soon after so many evaluations
NOISE_SAMPLE_COUNT = 8
MAX_REPLICATE_Z_SCORE = 3  # a single noisy value within so many standard deviations is accepted
FALSE_REJECTION_PROBABILITY = 1e-3  # for each noisy output

type Mismatch = tuple[Entry, Evaluation]  # a stored entry, and the current result at its point


class Comparison:
    """If `has_value` is false, `evaluate` gives only the leading constraints and equalities."""

    def __init__(
        self, reference: StoredReference, evaluate: Callable[[Any], Evaluation], has_value: bool
    ) -> None:
        self.reference, self.evaluate, self.has_value = reference, evaluate, has_value
        self.checked_numbers: set[int] = set()  # of the entries that were evaluated again
        self.counts: tuple[int | None, int | None] = None, None  # of the compared constraints
        self.anchor = reference.replicates[0] if reference.replicates else reference.incumbent
        self.first = self._evaluate_entry(self.anchor)
        if not has_value:
            self.counts = len(self.first.constraints), len(self.first.equalities)
        earliest = np.nan_to_num(self._stack_outputs(reference.earliest), posinf=0, neginf=0)
        self.magnitudes, self.ranges = abs(earliest), np.ptp(earliest / 2, axis=0) * 2
        self.rounding = ROUNDING_TOLERANCE * np.median(
            self.magnitudes[:ROUNDING_SAMPLE_COUNT], axis=0
        )

    def find_mismatch(self, has_code_changed: bool) -> Mismatch | None:
        """Evaluate the best point, and others if that is inconclusive or the code has changed."""
        anchor, reference = self.anchor, self.reference
        if not self._is_comparable(self.first):
            return anchor, self.first
        for entry in select_failed_levels(reference) if has_code_changed and self.has_value else ():
            if not has_failed(current := self.evaluate(entry.x)):
                return entry, current
        covering = select_covering_entries(reference, has_code_changed)
        others = covering if has_code_changed else []
        if reference.replicates:
            is_confirmed = not has_code_changed and self._is_typical_replicate()
            return None if is_confirmed else self._compare_under_noise(others)
        probes = covering or self._select_scale_probes()
        results = itertools.chain([self.first], map(self._evaluate_entry, probes))
        for entry, current in zip([anchor, *probes], results, strict=True):
            if self._is_close(current, entry.evaluation, self.rounding):
                continue
            if not self._is_comparable(current) or self._is_reproducible(entry, current):
                return entry, current
            return self._compare_under_noise(others)
        return None

    def _evaluate_entry(self, entry: Entry) -> Evaluation:
        """A failure may be transient, especially if the run has had others."""
        self.checked_numbers.add(entry.number)
        for _ in range(NOISE_SAMPLE_COUNT if self.reference.failures else 2):
            if not has_failed(evaluation := self.evaluate(entry.x)):
                break
        return evaluation

    def _iterate_repeats(self, entry: Entry, count: int) -> Iterator[Evaluation]:
        return (self._evaluate_entry(entry) for _ in range(count))

    def _get_outputs(self, evaluation: Evaluation) -> Vector:
        value = np.ravel(evaluation.value).tolist() if self.has_value else []
        if self.has_value and (residuals := evaluation.residuals) is not None:
            # One fixed projection stands for all residuals. The norm keeps it from cancelling.
            direction = np.cos(np.arange(len(residuals)) ** 2) / len(residuals) ** 0.5
            value.append(residuals @ direction + 2 * abs(value[0]) ** 0.5)
        constraints = evaluation.constraints[: self.counts[0]]
        outputs = np.array([*value, *constraints, *evaluation.equalities[: self.counts[1]]], float)
        return outputs.clip(-1e150, 1e150)  # so that squares stay finite

    def _is_comparable(self, evaluation: Evaluation) -> bool:
        """Return whether it is a success with as many outputs of each kind as the stored ones."""

        def count_outputs(each: Evaluation) -> tuple[int, ...]:
            equality_count = len(each.equalities[: self.counts[1]])
            residual_count = int(np.size(each.residuals)) if self.has_value else 0
            inequality_count = len(each.constraints[: self.counts[0]])
            return inequality_count, equality_count, residual_count, len(self._get_outputs(each))

        is_equal = count_outputs(evaluation) == count_outputs(self.anchor.evaluation)
        return is_equal and not has_failed(evaluation)

    def _stack_outputs(self, entries: list[Entry]) -> Points:
        return np.array([self._get_outputs(entry.evaluation) for entry in entries])

    def _compute_tolerances(self, outputs: Points, floor: Any) -> Any:
        jitter = SINGLE_PRECISION_TOLERANCE * np.minimum(abs(outputs), self.ranges)
        return RELATIVE_TOLERANCE * abs(outputs) + jitter + floor

    def _is_close(self, current: Evaluation, expected: Evaluation, floor: Any) -> bool:
        a, b = self._get_outputs(current), self._get_outputs(expected)
        return a.shape == b.shape and bool((abs(a - b) <= self._compute_tolerances(b, floor)).all())

    def _is_reproducible(self, entry: Entry, current: Evaluation) -> bool:
        """Counts and rounded measurements often tie despite noise, so they need more repeats."""
        outputs, stored = self._get_outputs(current), self._stack_outputs(self.reference.candidates)
        is_different = outputs != self._get_outputs(entry.evaluation)
        is_discrete = (stored == outputs).any(axis=0)[is_different].all()
        repeats = self._iterate_repeats(entry, NOISE_SAMPLE_COUNT if is_discrete else 1)
        return all(self._is_close(each, current, self.rounding) for each in repeats)

    def _select_scale_probes(self) -> list[Entry]:
        """An output that vanishes within rounding does not reveal a changed scale factor."""
        outputs = self._get_outputs(self.anchor.evaluation)
        is_vanishing = (abs(outputs) <= self.rounding) & self.magnitudes.any(axis=0)
        is_value_zero = not outputs[0] and is_vanishing[0]
        if not is_value_zero and self._is_close(self.first, self.anchor.evaluation, 0):
            return []
        return [self.reference.earliest[self.magnitudes[:, is_vanishing.argmax()].argmax()]]

    def _is_typical_replicate(self) -> bool:
        stored = self._stack_outputs(self.reference.replicates)
        mean = stored.mean(axis=0)
        margins = MAX_REPLICATE_Z_SCORE * stored.std(axis=0)
        margins += self._compute_tolerances(mean, self.rounding)
        return bool((abs(self._get_outputs(self.first) - mean) <= margins).all())

    def _compare_under_noise(self, others: list[Entry]) -> Mismatch | None:
        """A paired t-test on points that were not selected for their values.

        Their differences are symmetric whatever the noise's distribution, which keeps it valid.
        """
        entries = [*self.reference.candidates[-NOISE_SAMPLE_COUNT:], *others]
        pairs = [(entry, self._evaluate_entry(entry)) for entry in entries]
        invalid = [pair for pair in pairs if not self._is_comparable(pair[1])]
        if len(invalid) > (len(pairs) // 4 if self.reference.failures else 0):
            return invalid[0]
        pairs = [pair for pair in pairs if self._is_comparable(pair[1])]
        stored = self._stack_outputs([entry for entry, _ in pairs])
        differences = np.array([self._get_outputs(current) for _, current in pairs]) - stored
        tolerances = self._compute_tolerances(abs(stored).max(axis=0), self.rounding)
        ratios = abs(differences) / (abs(differences).mean(axis=0) + 1e-300)
        entry, current = pairs[row := int(ratios.max(axis=1).argmax())]
        if len(pairs) > 2:
            margins = compute_margins(differences) / len(pairs) ** 0.5 + tolerances
            if (abs(differences.mean(axis=0)) > margins).any():
                return entry, current
        if not others:
            return None
        # An edit may affect one option only, which the mean difference hides.
        repeats = [current, *self._iterate_repeats(entry, NOISE_SAMPLE_COUNT)]
        samples = np.array(
            [self._get_outputs(each) for each in filter(self._is_comparable, repeats)]
        )
        margins = compute_margins(samples) + tolerances if len(samples) > 1 else tolerances
        is_consistent = (abs(samples.mean(axis=0) - stored[row]) <= margins).all()
        return None if is_consistent else (entry, current)


def compute_margins(samples: Points) -> Any:
    """Return each column's standard deviation, times the quantile of Student's t."""
    quantile = stdtrit(len(samples) - 1, 1 - FALSE_REJECTION_PROBABILITY / 2)
    return quantile * samples.std(axis=0, ddof=1)
