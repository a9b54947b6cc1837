"""What the finished trials of an Optuna study imply: search space, values and constraints."""

import math
from collections import defaultdict
from itertools import takewhile
from typing import Any

import numpy as np

from esker_runtime.problem.evaluation import Evaluation

RECENT_TRIAL_COUNT = 10
MIN_STABLE_TRIAL_COUNT = 5
EXTRAPOLATION_PAUSE_TRIAL_COUNT = 50
MAX_PARENT_LEVEL_COUNT = 10  # the values of a wider integer would explain any absence by chance

type Condition = dict[str, set[float | None]]  # by parent, its values in Optuna's internal form


class TrialHistory:
    """An incremental summary of the trials of one study."""

    def __init__(self, study: Any) -> None:
        self.study_key = study.study_name, study.directions
        self.signs = [-1 if each.name == "MAXIMIZE" else 1 for each in study.directions]
        self.sign = self.signs[0]  # only a single objective has intermediate values
        self.trial_count = 0
        self.unfinished_numbers: list[int] = []
        self.complete_trials: list[Any] = []
        self.constraint_names: list[str] = []
        self.min_intermediate_values: dict[int, float] = {}  # by step, over the complete trials
        self.min_extrapolated_number = 0
        self.fingerprints: dict[int, tuple[Any, ...]] = {}  # of two trials, by number
        self.distributions: dict[str, Any] = {}  # the latest, in the order of first appearance
        self.levels: list[dict[str, float | None]] = []  # by complete trial; None if no parent
        self.conditions: dict[str, Condition | None] = {}  # None if no condition fits the trials
        # By parameter, the indices into `complete_trials` at which it has changed.
        self.range_changes = defaultdict[str, list[int]](list)
        self.presence_changes = defaultdict[str, list[int]](list)

    def matches_study(self, study: Any, trials: list[Any]) -> bool:
        """Names and ids are reused between studies, so the trials are compared too."""
        return (
            self.study_key == (study.study_name, study.directions)
            and len(trials) >= self.trial_count
            and all(_get_fingerprint(trials[n]) == each for n, each in self.fingerprints.items())
        )

    def update(self, trials: list[Any]) -> list[Any]:
        """Return the trials that have finished since the previous call."""
        numbers = [*self.unfinished_numbers, *range(self.trial_count, len(trials))]
        finished = [trials[number] for number in numbers if trials[number].state.is_finished()]
        self.unfinished_numbers = [n for n in numbers if not trials[n].state.is_finished()]
        self.trial_count = len(trials)
        for trial in finished:
            if trial.state.name == "COMPLETE":
                self._add_complete_trial(trial)
        if finished:
            first = trials[min(self.fingerprints, default=finished[0].number)]
            self.fingerprints = {t.number: _get_fingerprint(t) for t in (first, finished[-1])}
        return finished

    def get_search_space(self) -> dict[str, Any]:
        """Return the distributions that are stable in the latest complete trials."""
        return {
            n: d for n, d in self.distributions.items() if not d.single() and self._is_stable(n)
        }

    def get_fixed_params(self, search_space: dict[str, Any]) -> dict[str, Any]:
        """Return the values that a wrapping sampler has removed from `search_space` and fixed."""
        fixed_params = {}
        for name in self.get_search_space().keys() - search_space.keys():
            values = (t.params[name] for t in reversed(self.complete_trials) if name in t.params)
            if (value := next(values)) == next(values, value):
                fixed_params[name] = value
        return fixed_params

    def has_all_constraints(self, trial: Any) -> bool:
        return not self.constraint_names or trial.constraints.keys() >= set(self.constraint_names)

    def create_evaluation(self, trial: Any) -> Evaluation:
        """As in Optuna, a complete trial satisfies the constraints that it did not set."""
        values, default = [math.nan] * len(self.signs), math.nan
        if trial.state.name == "COMPLETE":
            values = [sign * value for sign, value in zip(self.signs, trial.values, strict=True)]
            default = 0.0
        elif trial.state.name == "PRUNED" and trial.intermediate_values:
            values = [self._estimate_final_value(trial)]
        constraints = trial.constraints if self.constraint_names else {}
        row = [constraints.get(name, default) for name in self.constraint_names]
        return Evaluation(values if len(values) > 1 else values[0], row)

    def _is_stable(self, name: str) -> bool:
        """Each change lengthens the required streak, so erratic parameters cause few restarts."""
        changes = self.range_changes[name]
        if not self.conditions[name]:
            if name not in self.levels[-1]:
                return False
            changes = sorted(changes + self.presence_changes[name])
        return not changes or len(self.levels) - changes[-1] >= MIN_STABLE_TRIAL_COUNT * len(
            changes
        )

    def _infer_condition(self, name: str) -> Condition | None:
        """Return values of few earlier parameters that select exactly the trials with `name`."""
        rows, earlier_names = self.levels, takewhile(name.__ne__, self.distributions)
        present = [row for row in rows if name in row]
        seen = {parent: {row.get(parent) for row in present} for parent in earlier_names}
        condition = {parent: levels for parent, levels in seen.items() if None not in levels}
        absent = [row for row in rows if name not in row]
        # The trials before its first appearance may have had another objective.
        old_count = rows.index(present[0])
        if any(_is_satisfied(condition, row) for row in absent[old_count:]):
            return None
        absent = [row for row in absent if not _is_satisfied(condition, row)]
        for parent in list(condition):  # the nearest parent is the most probable, so it is last
            others = {other: levels for other, levels in condition.items() if other != parent}
            if not any(_is_satisfied(others, row) for row in absent):
                condition = others
        return condition

    def _add_complete_trial(self, trial: Any) -> None:
        index, previous = len(self.levels), self.levels[-1] if self.levels else trial.params
        for name in trial.params.keys() ^ previous.keys():
            self.presence_changes[name].append(index)
        for name, distribution in trial.distributions.items():
            if self.distributions.get(name, distribution) != distribution:
                self.range_changes[name].append(index)
        self.distributions |= trial.distributions
        row = {n: _get_level(each, trial.params[n]) for n, each in trial.distributions.items()}
        self.levels.append(row)
        for name in self.distributions:
            old = self.conditions.get(name)
            is_refuted = old is not None and _is_satisfied(old, row) != (name in row)
            if is_refuted or name not in self.conditions:
                self.conditions[name] = self._infer_condition(name)
        self.complete_trials.append(trial)
        self.constraint_names = sorted({*self.constraint_names, *trial.constraints})
        minima = self.min_intermediate_values
        for step, value in trial.intermediate_values.items():
            minima[step] = min(minima.get(step, math.inf), self.sign * value)

    def _estimate_final_value(self, trial: Any) -> float:
        """Extrapolate a pruned trial by regressing final on intermediate values at its last step.

        Without a usable fit, it ranks behind the recent complete trials. It also does so after a
        trial was pruned with the best value at its step: pruning then marks a region to avoid.
        """
        step, recent = trial.last_step, self.complete_trials[-RECENT_TRIAL_COUNT:]
        value = self.sign * trial.intermediate_values[step]
        pairs = [(each.intermediate_values.get(step, math.nan), each.value) for each in recent]
        table = self.sign * np.reshape(pairs, (-1, 2))
        usable = table[np.isfinite(table).all(axis=1)]
        if value < self.min_intermediate_values.get(step, -math.inf):
            self.min_extrapolated_number = self.trial_count + EXTRAPOLATION_PAUSE_TRIAL_COUNT
        if len(usable) > 1 and trial.number >= self.min_extrapolated_number:
            with np.errstate(all="ignore"):
                (variance, covariance), _ = np.cov(usable.T)
                slope, mean = covariance / variance, usable.mean(axis=0)
                if 0 < slope < math.inf:
                    return float(mean[1] + slope * (value - mean[0]))
        return float(np.max([value, *table[:, 1]]))


def _get_level(distribution: Any, value: Any) -> float | None:
    """Return None unless the parameter is a category or a small integer, which can be a parent."""
    is_parent = hasattr(distribution, "choices") or (
        isinstance(step := distribution.step, int)
        and distribution.high - distribution.low < MAX_PARENT_LEVEL_COUNT * step
    )
    return distribution.to_internal_repr(value) if is_parent and not distribution.single() else None


def _is_satisfied(condition: Condition, row: dict[str, float | None]) -> bool:
    return all(row.get(parent) in levels for parent, levels in condition.items())


def _get_fingerprint(trial: Any) -> tuple[Any, ...]:
    return trial.datetime_start, trial.datetime_complete, trial.values
