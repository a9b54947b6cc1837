"""What a run found."""

import html
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import attrs
import numpy as np

from esker.core.types import Matrix, Vector
from esker.errors import InputError
from esker_runtime.analysis.uncertainty import Uncertainty
from esker_runtime.problem.prediction import Prediction, Predictor
from esker_runtime.session.prediction import create_predictor_reader
from esker_runtime.session.session import Session
from esker_runtime.session.summary import create_uncertainty_reader, summarize_session
lazy from esker_runtime.plotting.charts import plot_histories
lazy from esker_runtime.plotting.loading import read_predictor

MAX_DISPLAYED_ROW_COUNT = 10
MAX_DISPLAYED_LENGTH = 2000
FRONT_FIELDS = ("x", "fun", "standard_error", "constraints", "info")
UNLISTED_FIELDS = ("mean", "residuals")


def _convert_list(value: Any) -> Any:
    return np.array(value, dtype=float) if isinstance(value, list) else value


@attrs.frozen(eq=False, repr=False, slots=False)
class Result:
    """The outcome of a run.

    With several objectives, `x`, `fun`, `constraints` and `info` have one row per non-dominated
    feasible point, or the least violating point if none is feasible. An attribute that does not
    apply to the problem is None.

    Attributes
    ----------
    x : ndarray or dict
        The best feasible point that was evaluated, or else the least violating one. It is `x0`
        while no evaluation has given a finite value. Under noise, it is the recommended point.
    fun : float or ndarray
        The objective's value at `x`, or NaN. Under noise, it is an estimate.
    nfev : int
        The number of evaluations, including failed ones.
    nit : int
        The number of generations.
    success : bool
        False with no finite value, with no feasible point, or after divergence. Reaching the budget
        is a success.
    stop : str or None
        The name of the stop reason, or None while the run continues.
    message : str
        The reason in words, and what to try next.
    seed : int
        The seed that repeats the run, also when none was given.
    failures : int
        The number of evaluations that gave no finite value.
    strategy : str
        The parts that were active.
    standard_error : float or ndarray or None
        Under noise, `fun` ± 2 `standard_error` is a 95% interval for the true value at `x`.
    violation : float or None
        The sum of the constraint violations at `x`, which is 0 at a feasible point.
    constraints : array_like or None
        The constraint values at `x`, with the equalities last.
    info : object
        The `info` of the `Evaluation` of `x`.
    constraint_names : list of str or None
        The names, where known, in the order of `constraints`.
    objectives : list of str or None
        The names of the columns of `fun`.
    hypervolume : float or None
        The hypervolume of the Pareto front, up to the reference values.
    mean : ndarray or dict or None
        The mean of the search distribution, with the structure of `x`.
    residuals : ndarray or None
        The residuals at `x`.
    """

    x: Any
    fun: Any = attrs.field(converter=_convert_list)
    nfev: int
    nit: int
    success: bool
    stop: str | None
    message: str
    seed: int
    failures: int
    strategy: str
    standard_error: Any = attrs.field(default=None, converter=_convert_list)
    violation: float | None = None
    constraints: Any = None
    info: Any = None
    constraint_names: list[str] | None = None
    objectives: list[str] | None = None
    hypervolume: float | None = None
    mean: Any = None
    residuals: Vector | None = attrs.field(default=None, converter=_convert_list)
    _read_history: Callable[[], dict[str, Any]] = dict
    _read_journal: Callable[[], Any] | None = None
    _read_uncertainty: Callable[[], Uncertainty | None] | None = None
    _read_predictor: Callable[[], Predictor] | None = None

    def __attrs_post_init__(self) -> None:
        if self.objectives:  # a store holds them as lists
            object.__setattr__(self, "fun", self.fun.reshape(-1, len(self.objectives)))
            object.__setattr__(self, "constraints", _convert_list(self.constraints))

    @property
    def x_covariance(self) -> Matrix | None:
        """The covariance of the numeric variables of a least-squares fit, as from `curve_fit`.

        It is None without residuals, or if the evaluations are too few to determine the Jacobian.
        """
        return self._uncertainty.covariance if self._uncertainty else None

    @property
    def x_standard_errors(self) -> Any:
        """The standard errors of a least-squares fit, with the structure of `x`.

        An entry is 0 for a fixed variable, and inf for one that the data do not determine.
        """
        return self._uncertainty.standard_errors if self._uncertainty else None

    @cached_property
    def _uncertainty(self) -> Uncertainty | None:
        return self._read_uncertainty() if self._read_uncertainty else None

    @cached_property
    def history(self) -> dict[str, Any]:
        """Arrays that trace the run: "evaluations", "best", "sigma", "mean" and more."""
        return self._read_history()

    @cached_property
    def evaluations(self) -> Any:
        """The store's journal, as a structured array that pandas accepts."""
        if self._read_journal is None:
            raise InputError('This run kept no evaluations. Run it with store="run.db".')
        return self._read_journal()

    def predict(self, points: Any) -> Prediction:
        """Predict the noise-free objectives and constraints, from all evaluations and `initial`.

        Parameters
        ----------
        points : array_like or list of dict
            Points in the form that `ask` returns, or a data frame. They may be out of bounds.
        """
        rows = self._predictor.columns.encode_points(points)
        return Prediction(self._predictor, rows, len(self.objectives or [None]))

    @cached_property
    def _predictor(self) -> Predictor:
        if self._read_predictor is None:
            raise InputError("This result has no evaluations to predict from.")
        return self._read_predictor()

    def plot(self, *signals: str) -> Any:
        """Return a matplotlib figure of the history, with a further chart for each signal."""
        return plot_histories({"run 1": self.history}, signals)

    def summary(self) -> dict[str, Any]:
        """Return the fields, except those that this kind of problem does not have."""
        fields = {}
        for field in attrs.fields(Result):
            value, is_listed = getattr(self, field.name), field.name not in UNLISTED_FIELDS
            if is_listed and field.name[0] != "_" and not (value is field.default is None):
                fields[field.name] = value
        if self.x_standard_errors is not None:
            fields["x_standard_errors"] = self.x_standard_errors
        return fields

    def format_best(self) -> str:
        """Return the best value, or the size and hypervolume of the front."""
        if self.objectives is None:
            return f"{self.fun:g}"
        count = 0 if self.violation else len(self.fun)
        return f"a front of size {count} with hypervolume {self.hypervolume:g}"

    def _format_fields(self) -> dict[str, str]:
        fields = self.summary()
        if self.objectives:
            fields |= {name: _format_rows(fields[name]) for name in FRONT_FIELDS if name in fields}
        elif self.constraint_names and self.constraints is not None:
            names = fields.pop("constraint_names")
            fields["constraints"] = dict(zip(names, self.constraints, strict=True))
        return {name: str(value) for name, value in fields.items()}

    def __repr__(self) -> str:
        fields = self._format_fields()
        width = max(map(len, fields)) + 2
        lines = (f"{name:>{width}}: {value}" for name, value in fields.items())
        return "\n".join(line.replace("\n", "\n" + " " * (width + 2)) for line in lines)

    def _repr_html_(self) -> str:
        rows = [
            f'<tr><th>{name}</th><td style="text-align: left; white-space: pre-wrap">'
            f"{html.escape(text[:MAX_DISPLAYED_LENGTH])}{'…' * (len(text) > MAX_DISPLAYED_LENGTH)}"
            "</td></tr>"
            for name, text in self._format_fields().items()
        ]
        # The classes keep a notebook from typesetting text between dollar signs.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'


def _format_rows(rows: Any) -> str:
    """Return evenly spaced rows of a front, one per line."""
    count = min(len(rows), MAX_DISPLAYED_ROW_COUNT)
    lines = [str(rows[index]) for index in np.linspace(0, len(rows) - 1, count, dtype=int)]
    return "\n".join(lines + [f"({count} of {len(rows)} rows)"] * (count < len(rows))) or "[]"


def build_result(session: Session) -> Result:
    return Result(
        **summarize_session(session),
        read_history=session.history.create_reader(),
        read_journal=session.read_journal,
        read_uncertainty=create_uncertainty_reader(session),
        read_predictor=partial(read_predictor, session.store_path, session.problem.space)
        if session.store_path
        else create_predictor_reader(session),
    )
