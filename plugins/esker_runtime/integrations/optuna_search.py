"""An `Optimizer` whose points are evaluated as the trials of an Optuna study."""

import logging
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from esker.errors import InputError
from esker_runtime.api.optimizer import Optimizer
from esker_runtime.integrations.optuna_history import TrialHistory
from esker_runtime.integrations.optuna_spaces import (
    contains_value,
    create_variable,
    decode_point,
    encode_point,
    encode_value,
    has_linear_grid,
)
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.space import Space

MAX_DRAW_COUNT = 20  # candidates for one startup trial
SIGMA0_FRACTION = 0.1  # of a range; larger steps are reflected at the bounds, and mislead


class IssuedPoint(NamedTuple):
    point_id: int
    point: dict[str, Any]


class Observation(NamedTuple):
    """A complete trial, encoded for the optimizer."""

    number: int
    point: dict[str, Any]
    evaluation: Evaluation


class SearchProblem(NamedTuple):
    """What must stay the same for an optimizer to continue."""

    distributions: dict[str, Any]
    fixed_params: dict[str, Any]
    constraint_names: list[str]
    conditions: dict[str, dict[str, list[int]]]  # the `when` of each parameter


class StudySearch:
    """Issues points to trials, and learns from all finished trials, whichever process ran them."""

    def __init__(self, study: Any, options: dict[str, Any]) -> None:
        self.options = options
        self.history = TrialHistory(study)
        self.local_numbers: set[int] = set()  # of the trials that this instance sampled
        self.last_external_number = -1
        self.startup_count = 0
        self.problem = SearchProblem({}, {}, [], {})
        self.space: Space  # of `problem`
        self.optimizer: Optimizer | None = None
        self.pending: dict[int, IssuedPoint] = {}  # by trial number
        self.unused: list[IssuedPoint] = []  # issued to trials that evaluated other points
        self.cache: dict[tuple[Any, ...], Evaluation] = {}  # from before the optimizer

    def is_external(self, trial: Any) -> bool:
        """Return whether another sampler instance is responsible for `trial`."""
        return trial.number not in self.local_numbers and "fixed_params" not in trial.system_attrs

    def update(self, trials: list[Any], trial_number: int) -> None:
        self.local_numbers.add(trial_number)
        finished = self.history.update(trials)
        for trial in [*finished, *(trials[n] for n in self.history.unfinished_numbers)]:
            # A trial that has sampled nothing yet may belong to another thread of this instance.
            if self.is_external(trial) and not all(
                d.single() for d in trial.distributions.values()
            ):
                self.last_external_number = max(self.last_external_number, trial.number)
        if self.history.constraint_names != self.problem.constraint_names:
            self.optimizer = None
        if self.optimizer is not None:
            for trial in finished:
                self._record_trial(self.optimizer, trial)

    def sample_params(
        self, number: int, distributions: dict[str, Any], seed: int
    ) -> dict[str, Any]:
        problem = self._define_problem(distributions)
        if not (distributions := problem.distributions):
            return {}
        if problem != self.problem:
            self.problem, self.optimizer = problem, None
            self.space = Space(
                {n: create_variable(d, problem.conditions[n]) for n, d in distributions.items()}
            )
        if self.optimizer is None or self.optimizer.done:
            observations = self._get_observations()
            if self.last_external_number >= 0 and self.startup_count < self._min_trial_count:
                self.startup_count += 1
                return decode_point(distributions, self._draw_startup_point(observations, seed))
            self.optimizer = self._start_optimizer(observations, seed)
        point = self._issue_point(self.optimizer, number)
        return {} if point is None else decode_point(distributions, point)

    @property
    def _min_trial_count(self) -> int:
        """The number of trials from which a warm start can estimate the scales."""
        return 3 * len(self.problem.distributions) + 10

    def _define_problem(self, distributions: dict[str, Any]) -> SearchProblem:
        """Omit a conditional parameter unless each parent is searched, or fixed to activate it."""
        history, fixed_params = self.history, self.history.get_fixed_params(distributions)
        conditions: dict[str, dict[str, list[int]]] = {}
        for name in [n for n in history.distributions if n in distributions or n in fixed_params]:
            when: dict[str, list[int]] = {}
            for parent, levels in (history.conditions[name] or {}).items():
                each = history.distributions[parent]
                values = [v for v in map(each.to_external_repr, levels) if contains_value(each, v)]
                if parent not in conditions or (
                    parent in fixed_params and fixed_params[parent] not in values
                ):
                    break
                own = {parent: sorted(encode_value(each, value) for value in values)}
                when = (conditions[parent] if parent in fixed_params else own) | when
            else:
                conditions |= {name: when} if all(when.values()) else {}
        searched = {name: each for name, each in distributions.items() if name in conditions}
        return SearchProblem(searched, fixed_params, history.constraint_names, conditions)

    def _issue_point(self, optimizer: Optimizer, number: int) -> dict[str, Any] | None:
        # A trial that never finishes must not block its generation indefinitely.
        for stale in [n for n in self.pending if n < number - 100 - 10 * optimizer.popsize]:
            self.unused.append(self.pending.pop(stale))
        while not self.unused:
            if not (points := optimizer.ask(1)):  # every point of `budget` has been issued
                return None
            issued = IssuedPoint(optimizer.asked[0], points[0])
            if (evaluation := self.cache.pop(self._get_key(issued.point), None)) is None:
                self.unused.append(issued)
            else:
                optimizer.tell([issued.point_id], [evaluation])
        self.pending[number] = self.unused.pop()
        return self.pending[number].point

    def _record_trial(self, optimizer: Optimizer, trial: Any) -> None:
        if issued := self.pending.pop(trial.number, None):
            # The trial may have ended before it suggested every parameter.
            params = decode_point(self.problem.distributions, issued.point)
            if all(trial.params.get(name, value) in (value,) for name, value in params.items()):
                optimizer.tell([issued.point_id], [self.history.create_evaluation(trial)])
                return
            self.unused.append(issued)
        if trial.state.name == "COMPLETE" and (observation := self._encode_trial(trial)):
            optimizer.inject(observation.point, observation.evaluation)

    def _encode_trial(self, trial: Any) -> Observation | None:
        point = encode_point(self.problem.distributions, self.space, trial.params)
        fixed_params = self.problem.fixed_params
        inactive = {name: v for name, v in fixed_params.items() if self.history.conditions[name]}
        if point is None or not fixed_params.items() <= (inactive | trial.params).items():
            return None
        return Observation(trial.number, point, self.history.create_evaluation(trial))

    def _get_observations(self) -> list[Observation]:
        # Trials from before a constraint was added would pass for feasible.
        trials = self.history.complete_trials
        trials = list(filter(self.history.has_all_constraints, trials)) or trials
        return list(filter(None, map(self._encode_trial, trials)))

    def _draw_startup_point(self, observations: list[Observation], seed: int) -> dict[str, Any]:
        """Sample near the best trials of a study that other sampler instances have worked on.

        A strategy begins with deterministic probes, which short jobs would repeat without progress.
        """
        start = x0 = self._encode_x0()
        sigma0 = self._encode_sigma0()
        if observations:
            get_key = partial(_get_sort_key, objective_index=seed % len(self.history.signs))
            ranked = [each.point for each in sorted(observations, key=get_key)]
            start = ranked[0]
            rng = np.random.default_rng([seed, 1])
            sigma0 = _draw_step_sizes(self.problem.distributions, ranked, rng) or sigma0
        optimizer = self._create_optimizer(seed, strategy="cma", x0=start, sigma0=sigma0)
        keys = {self._get_key(each.point) for each in observations}
        candidates = optimizer.ask(MAX_DRAW_COUNT)
        point: dict[str, Any] = next(
            (each for each in candidates if self._get_key(each) not in keys), candidates[-1]
        )
        is_x0_evaluated = any(x0.items() <= (x0 | each.point).items() for each in observations)
        return point if is_x0_evaluated or self.startup_count > 1 else point | x0

    def _start_optimizer(self, observations: list[Observation], seed: int) -> Optimizer:
        self.pending, self.unused, self.cache = {}, [], {}
        names = {*self.problem.distributions, *self.problem.fixed_params}
        if not self.options.get("noise") and names.issuperset(self.history.levels[-1]):
            self.cache = {self._get_key(each.point): each.evaluation for each in observations}
        options = self.options | {"x0": self._encode_x0(), "sigma0": self._encode_sigma0()}
        options["objectives"] = len(self.history.signs)
        if options["sigma0"] is None and self.options["strategy"].chooser is None:
            options["sigma0"] = _choose_step_sizes(self.problem.distributions, options["x0"])
        if self.optimizer is not None and observations:  # a restart after convergence
            options["x0"] = observations[seed % len(observations)].point
        elif self.last_external_number > min(self.local_numbers):
            # Concurrent samplers that all started from the best trial would issue the same points.
            options["initial"] = [o for o in observations if o.number in self.local_numbers]
        elif len(observations) > self._min_trial_count:
            options["initial"] = observations
        elif self.space.conditions:  # each discovered branch restarts the search
            return self._create_optimizer(seed, keeps_x0=True, initial=observations, **options)
        return self._create_optimizer(seed, keeps_x0=False, **options)

    def _create_optimizer(self, seed: int, keeps_x0: bool = False, **options: Any) -> Optimizer:
        if observations := options.pop("initial", None):
            _, points, evaluations = map(list, zip(*observations, strict=True))
            options |= {"initial": (points, evaluations), "x0": keeps_x0 and options["x0"]}
        options["x0"] = options["x0"] or None
        return Optimizer(space=self.space, seed=seed, **options)

    def _encode_x0(self) -> dict[str, Any]:
        distributions, x0 = self.problem.distributions, self._get_option_by_name("x0")
        for name, value in x0.items():
            if not contains_value(distributions[name], value):
                raise InputError(f"x0[{name!r}] must be in {distributions[name]}, got {value!r}.")
        return {name: encode_value(distributions[name], value) for name, value in x0.items()}

    def _encode_sigma0(self) -> Any:
        if not isinstance(self.options.get("sigma0"), dict):
            return self.options.get("sigma0")
        distributions = self.problem.distributions
        return {
            name: sigma / distributions[name].step
            if has_linear_grid(distributions[name])
            else sigma
            for name, sigma in self._get_option_by_name("sigma0").items()
        }

    def _get_option_by_name(self, option: str) -> dict[str, Any]:
        values = self.options.get(option) or {}
        for name in values.keys() - self.history.distributions.keys():
            message = '%s has the parameter "%s", which no complete trial has yet.'
            logging.getLogger("esker").warning(message, option, name)
        return {name: v for name, v in values.items() if name in self.problem.distributions}

    def _get_key(self, point: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(sorted(point.items()))


def _choose_step_sizes(distributions: dict[str, Any], x0: dict[str, Any]) -> dict[str, float]:
    """Return `sigma0` for the continuous parameters whose scale `x0` does not indicate."""
    return {
        name: SIGMA0_FRACTION * width
        for name, each in distributions.items()
        if getattr(each, "step", 0) is None and name not in x0
        if (width := math.log(each.high / each.low) if each.log else each.high - each.low) < 1e12
    }


def _draw_step_sizes(
    distributions: dict[str, Any], ranked: list[dict[str, Any]], rng: np.random.Generator
) -> dict[str, float]:
    """Return `sigma0` by name, from the distances between the best point and the next best.

    A log-uniform factor keeps the steps from collapsing on a slope or stalling near the optimum.
    """
    numeric = {n: distributions[n] for n in ranked[0] if not hasattr(distributions[n], "choices")}
    if len(ranked) < 3 or not numeric:
        return {}
    limits = [
        {n: encode_value(d, getattr(d, side)) for n, d in numeric.items()}
        for side in ("low", "high")
    ]
    points = [*limits, *(ranked[0] | point for point in ranked[:5])]
    table = np.array([[point[n] for n in numeric] for point in points], dtype=float)
    is_log = [each.log for each in numeric.values()]
    table[:, is_log] = np.log(table[:, is_log])
    widths = table[1] - table[0]
    variances = np.mean(((table[3:] - table[2]) / widths) ** 2, axis=0)
    fractions = np.sqrt((variances + variances.mean()) / 2) * 2 ** rng.uniform(-2, 1.5)
    # A few points can be close by chance, so a decaying minimum applies.
    min_fraction = 1e-12 + 0.2 * 0.5 ** (len(ranked) / (5 * len(numeric)))
    return dict(zip(numeric, (widths * fractions.clip(min_fraction, 0.25)).tolist(), strict=True))


def _get_sort_key(observation: Observation, objective_index: int) -> tuple[float, float]:
    evaluation = observation.evaluation
    return max([0.0, *evaluation.constraints]), np.ravel(evaluation.value)[objective_index]
