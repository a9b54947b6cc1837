"""Ask and tell."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from esker.composition.composition import Composition
from esker.core.state import State
from esker.core.types import Matrix
from esker.errors import InputError
from esker_runtime.api.result import Result, build_result
from esker_runtime.api.signatures import takes_options
from esker_runtime.problem.options import Options
from esker_runtime.problem.space import Space
from esker_runtime.problem.validation import validate_integer
from esker_runtime.session.distribution import get_mean_point
from esker_runtime.session.factory import create_session
from esker_runtime.session.issuing import get_popsize
from esker_runtime.session.observer import Observer
from esker_runtime.session.session import Session
lazy from esker_runtime.storage.saved_runs import load_session, save_session
lazy from esker_runtime.storage.store.resume import open_stored_session


def open_session(options: Options) -> Session:
    """Create a session or resume it from `options.store`, and attach the observers."""
    observers = options.observers
    if not isinstance(observers, Sequence) or not all(isinstance(o, Observer) for o in observers):
        raise InputError(f"observers must be a list of esker.Observer, got {observers!r:.200}.")
    session = create_session(options) if options.store is None else open_stored_session(options)
    session.observers[1:1] = observers  # before the store, which commits what it receives
    return session


class Optimizer:
    """A run that you drive: `ask` for points, evaluate them, and `tell` their values.

    It can be saved at any time, and continues bit for bit. With a `store`, each `ask` and `tell`
    is committed before it returns.
    """

    @takes_options(Options)
    def __init__(self, options: Options) -> None:
        """Start a run, or resume the one in `store`.

        Parameters
        ----------
        {options}
        """
        self._session = open_session(options)

    @classmethod
    def from_session(cls, session: Session) -> Self:
        optimizer = cls.__new__(cls)
        optimizer._session = session
        return optimizer

    def ask(self, count: int | None = None, *, fixed: Mapping[Any, Any] | None = None) -> Any:
        """Return points to evaluate.

        It never waits for earlier points. Beyond the current batch, the search becomes
        asynchronous, and learns from whatever is told.

        Parameters
        ----------
        count : int, optional
            The number of points. The default is the rest of the current batch.
        fixed : dict, optional
            Values that these points must have, by the name or the index of their variable.

        Returns
        -------
        ndarray or list of dict
            A read-only (k, n) array, or dicts if `x0` is a dict or there is a `space`. There are
            fewer points, or none, if more would exceed the budget.
        """
        return self._session.ask(count, fixed)

    def tell(self, points: Any, values: Any, *, actual: Any = None) -> None:
        """Record the values of any pending points, in any order.

        Parameters
        ----------
        points : array_like or list
            Points exactly as `ask` returned them, or their ids.
        values : sequence
            A number or an `Evaluation` for each point. NaN or None is a failed evaluation.
        actual : sequence, optional
            The points that were really evaluated, with None for one that was as asked.

        Raises
        ------
        InputError
            If a point is not pending, or a value is invalid. Nothing is then recorded.
        """
        self._session.tell(points, values, False, actual)

    def cancel(self, ids: Any) -> None:
        """Withdraw pending points: they get no value, and count as no failure or evaluation."""
        self._session.cancel(ids)

    def correct(self, id: int, value: Any, x: Any = None) -> None:
        """Replace the value of an evaluated point.

        The best point is determined again, and the search restarts from all evaluations.
        The points that were injected with a value have the ids -1, -2, ... in that order.

        Parameters
        ----------
        id : int
            The point's id.
        value : float or Evaluation
            The correct value.
        x : array_like or dict, optional
            The point that was really evaluated.
        """
        self._session.correct(id, value, x)

    def inject(self, x: Any, value: Any = None) -> None:
        """Add a point of your own.

        Parameters
        ----------
        x : array_like or dict
            The point.
        value : float or Evaluation, optional
            Its value, which counts for the best point but not in `nfev`. Without a value, the point
            comes first in the next `ask`.
        """
        self._session.inject(x, value)

    def limit(self, budget: Any = None, target: Any = None, max_time: Any = None) -> None:
        """Replace the three limits, and restart the clock. A run that they had ended continues."""
        self._session.set_limits(budget, target, max_time)

    def reset(self, mean: Any = None, *, shift: int = 0) -> None:
        """Begin a new run, at a much lower cost than a new `Optimizer`.

        All state is reset, but the random streams continue.

        Parameters
        ----------
        mean : array_like or dict, optional
            The new initial point. The default is the current mean.
        shift : int, optional
            Drop this many leading rows of the current mean, and repeat its last row.
        """
        shift = validate_integer("shift", shift, minimum=0)
        if mean is None:
            mean = self.mean
            if shift and isinstance(mean, dict):
                raise InputError(
                    f"shift={shift} requires an array, not named variables. Pass mean."
                )
            if shift:
                mean[:-shift], mean[-shift:] = mean[shift:], mean[-1].copy()
        self._session.reset(mean, shift)

    def close(self) -> None:
        """Release the store. That also happens when the run ends, or is deleted."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        self._session.close(is_consistent=exception_type is None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run to a file that contains data, and no code."""
        save_session(self._session, path)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        strategy: str | Composition | None = None,
        constraints: Any = None,
        equalities: Any = None,
        space: Any = None,
    ) -> Self:
        """Read a file that `save` wrote. Pass again what a file cannot contain.

        Parameters
        ----------
        path : str or os.PathLike
            The file.
        strategy : str or Composition, optional
            Required if the strategy has unregistered parts.
        constraints, equalities : callable or list, optional
            The run's constraint functions.
        space : Space, optional
            Required if its choices are not serializable.

        Returns
        -------
        Optimizer
            The run, with its pending points.
        """
        return cls.from_session(load_session(path, strategy, constraints, equalities, space))

    def plot(self, *signals: str) -> Any:
        """Return a matplotlib figure of the run so far."""
        return self.result.plot(*signals)

    @property
    def done(self) -> bool:
        """Whether the run has stopped. `result.stop` names the reason."""
        return self._session.stop is not None

    @property
    def result(self) -> Result:
        """The best point so far, and the status of the run."""
        return build_result(self._session)

    @property
    def asked(self) -> Sequence[int]:
        """The ids of the points that the latest `ask` returned."""
        return self._session.asked_ids

    @property
    def seeds(self) -> list[int]:
        """A seed for the evaluation of each point that the latest `ask` returned."""
        return self._session.get_seeds(self.asked)

    @property
    def pending(self) -> dict[int, Any]:
        """The issued points that have no value yet, by id, oldest first."""
        return self._session.get_pending_points()

    @property
    def generation(self) -> int:
        """The number of complete generations."""
        return self._session.run.generation

    @property
    def popsize(self) -> int:
        """The samples per generation. An asynchronous one has more if more points are pending."""
        return get_popsize(self._session.run)

    @property
    def mean(self) -> Any:
        """The mean of the distribution, as a point within the bounds."""
        return self._session.decode(get_mean_point(self._session.run)[None])[0]

    @property
    def sigma(self) -> float:
        """The step size."""
        return float(self.state.sigma)

    @property
    def covariance(self) -> Matrix:
        """Samples are N(mean, sigma² covariance), apart from the lag of its factorization."""
        state = self.state
        scaling = np.broadcast_to(state.scale / state.sigma, state.n)
        covariance = state.model.matrix() * np.outer(scaling, scaling)
        return self._session.problem.codec.expand_covariance(covariance)

    @property
    def parts(self) -> dict[str, Any]:
        """This run's own copies of the parts, with their state."""
        builder = self._session.run.builder
        if builder.latest_loop is None:
            return copy.deepcopy(self.composition.loop_parts) | builder.layer_parts
        return builder.latest_loop.loop.parts | builder.layer_parts

    @property
    def composition(self) -> Composition:
        """The parts in use, after the chooser has configured them for the problem."""
        return self._session.run.scheduler.context.composition

    @property
    def strategy(self) -> Composition:
        """The composition that was requested."""
        return self._session.run.context.composition

    @property
    def space(self) -> Space | None:
        """The named variables, or None."""
        return self._session.problem.space

    @property
    def state(self) -> State:
        """The loop's state, or in another phase its distribution. Do not modify it."""
        return self._session.state

    def __repr__(self) -> str:
        result = self.result
        status = f"stopped by {result.stop}" if result.stop else f"sigma {self.sigma:g}"
        return f"<Optimizer: best {result.format_best()} in {result.nfev} evaluations, {status}>"
