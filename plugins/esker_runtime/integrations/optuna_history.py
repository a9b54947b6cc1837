"""What the finished trials of an Optuna study imply: search space, values and constraints."""

import math
from collections import Counter
from typing import Any

import numpy as np

from esker_runtime.problem.evaluation import Evaluation

RECENT_TRIAL_COUNT = 10
MIN_STABLE_TRIAL_COUNT = 5
EXTRAPOLATION_PAUSE_TRIAL_COUNT = 50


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
        self.distributions: dict[str, Any] = {}  # of the latest complete trial
        self.change_counts: Counter[str] = Counter()  # of each parameter's distribution
        self.last_change_indices: dict[str, int] = {}  # into `complete_trials`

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
        """Return the distributions that are stable in the latest complete trials.

        Each change lengthens the required streak, so conditional parameters cause few restarts.
        """
        return {
            name: distribution
            for name, distribution in self.distributions.items()
            if not distribution.single()
            and len(self.complete_trials) - self.last_change_indices.get(name, 0)
            >= MIN_STABLE_TRIAL_COUNT * self.change_counts[name]
        }

    def get_fixed_params(self, search_space: dict[str, Any]) -> dict[str, Any]:
        """Return the values that a wrapping sampler has removed from `search_space` and fixed."""
        params = [trial.params for trial in self.complete_trials[-2:]]
        return {
            name: params[-1][name]
            for name in self.get_search_space()
            if name not in search_space and params[0].get(name) == params[-1][name]
        }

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

    def _add_complete_trial(self, trial: Any) -> None:
        if self.complete_trials and trial.distributions != self.distributions:
            for name in trial.distributions.keys() | self.distributions.keys():
                if trial.distributions.get(name) != self.distributions.get(name):
                    self.change_counts[name] += 1
                    self.last_change_indices[name] = len(self.complete_trials)
        self.distributions = trial.distributions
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


def _get_fingerprint(trial: Any) -> tuple[Any, ...]:
    return trial.datetime_start, trial.datetime_complete, trial.values
