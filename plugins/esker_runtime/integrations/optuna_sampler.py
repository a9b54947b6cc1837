"""Any composition as a sampler for Optuna."""

import os
import threading
import zlib
from typing import Any

import numpy as np

from esker.composition.composition import Composition, compose
from esker.errors import InputError, suggest_name
from esker_runtime.errors import import_optional_dependency
from esker_runtime.integrations.optuna_search import StudySearch
from esker_runtime.problem.options import Options

try:
    import optuna
    from optuna.samplers import BaseSampler
except ImportError:  # `help(esker)` loads this module, so only the constructor may raise
    BaseSampler = object  # type: ignore[assignment, misc]

OPTION_NAMES = ("x0", "sigma0", "popsize", "noise", "workers", "budget")


class OptunaSampler(BaseSampler):
    """An Optuna sampler that optimises the parameters of the complete trials.

    A parameter that appears only for some values of earlier categories or small integers is a
    conditional variable. Any other parameter that only some trials have is sampled uniformly.
    Existing trials give a warm start, and the search restarts after it has converged.

    Parameters
    ----------
    strategy : str or Composition, optional
        A preset's name, or what `compose` returns.
    seed : int, optional
        Makes the sampler repeatable.
    **options : object
        `x0`, `sigma0`, `popsize`, `noise`, `workers` and `budget`, as for `Optimizer`.
    """

    def __init__(
        self, strategy: str | Composition = "auto", seed: int | None = None, **options: Any
    ) -> None:
        import_optional_dependency("optuna", "optuna")
        for name in options.keys() - OPTION_NAMES:
            hint = suggest_name(name, OPTION_NAMES)
            raise InputError(f'OptunaSampler has no option "{name}". {hint}')
        if not isinstance(x0 := options.get("x0"), dict | None):
            raise InputError(f"x0 must be a dict of values by parameter name, got {x0!r:.200}.")
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise InputError(f"seed must be None or an integer >= 0, got {seed!r}.")
        self._options: dict[str, Any] = options | {"strategy": compose(strategy)}
        self._entropy = np.random.SeedSequence(seed).entropy
        self._lock = threading.Lock()
        self._search: StudySearch | None = None
        # Differs from `os.getpid()` in an unpickled or forked copy, which shares its search state.
        self._owner_pid: int | None = os.getpid()

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        with self._lock:
            return self._update_search(study, trial).history.get_search_space()

    def sample_relative(
        self, study: Any, trial: Any, search_space: dict[str, Any]
    ) -> dict[str, Any]:
        distributions = {name: each for name, each in search_space.items() if not each.single()}
        with self._lock:
            search = self._update_search(study, trial)
            if not distributions:
                return {}
            return search.sample_params(trial.number, distributions, self._derive_seed(trial))

    def sample_independent(
        self, study: Any, trial: Any, param_name: str, param_distribution: Any
    ) -> Any:
        self._validate_study(study)
        sampler = optuna.samplers.RandomSampler(self._derive_seed(trial, param_name))
        return sampler.sample_independent(study, trial, param_name, param_distribution)

    def reseed_rng(self) -> None:
        # With `n_jobs`, Optuna calls this before every trial, so only a copy discards its search.
        with self._lock:
            self._entropy = np.random.SeedSequence().entropy
            if self._owner_pid != os.getpid():
                self._search = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_owner_pid": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def _validate_study(self, study: Any) -> None:
        """Raise in the first trial, although the optimizer is created only after it."""
        if self._search is None or len(self._search.history.signs) != len(study.directions):
            Options(objectives=len(study.directions), **self._options).compose_strategy()

    def _derive_seed(self, trial: Any, param_name: str = "") -> int:
        """Trial numbers are unique, so samplers with equal seeds draw different points."""
        key = trial.number, zlib.crc32(param_name.encode(errors="replace"))
        return int(np.random.SeedSequence(self._entropy, spawn_key=key).generate_state(1)[0])

    def _update_search(self, study: Any, trial: Any) -> StudySearch:
        self._validate_study(study)
        # HyperbandPruner passes a subclass whose `get_trials` returns one bracket only.
        trials = optuna.Study.get_trials(study, deepcopy=False)
        search = self._search
        if search is not None and self._owner_pid != os.getpid():
            # The trials that this copy did not run may belong to another copy of the same state.
            new_trials = trials[search.history.trial_count :]
            if any(search.is_external(t) for t in new_trials if t.number != trial.number):
                search = None
        if search is None or not search.history.matches_study(study, trials):
            search = self._search = StudySearch(study, self._options)
            self._owner_pid = os.getpid()
        search.update(trials, trial.number)
        return search
