"""`read_store` and `plot`, which take stores as well as results."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from esker.errors import InputError
from esker.search.evaluations import Evaluations
from esker_runtime.analysis.uncertainty import Uncertainty, estimate_uncertainty
from esker_runtime.api.optimizer import Optimizer
from esker_runtime.api.result import Result
from esker_runtime.plotting.loading import read_predictor
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.definition import define_variables
from esker_runtime.problem.residuals import ResidualSamples
from esker_runtime.problem.space_codec import SpaceCodec
from esker_runtime.problem.tree import ArrayTree, TreeCodec
from esker_runtime.storage.store.entries import open_store, read_entries
from esker_runtime.storage.store.reading import Status, read_status
lazy from esker_runtime.plotting.charts import plot_histories


def read_store(path: str | os.PathLike[str]) -> Result:
    """Read the run in a store, also while that run continues.

    Parameters
    ----------
    path : str or os.PathLike
        The store. It is not modified.

    Returns
    -------
    Result
        The result so far, with its `evaluations` and `history`.
    """
    return build_stored_result(read_status(path), path)


def build_stored_result(status: Status, path: str | os.PathLike[str]) -> Result:
    x, has_constraints = status.fields["x"], "violation" in status.fields
    read_uncertainty = partial(_read_uncertainty, Path(path).resolve(), x, has_constraints)
    return Result(
        **status.fields,
        read_history=status.read_history,
        read_journal=status.read_journal,
        read_uncertainty=None if status.fields.get("residuals") is None else read_uncertainty,
        read_predictor=partial(read_predictor, Path(path).resolve(), None),
    )


def _read_uncertainty(path: Path, x: Any, has_constraints: bool) -> Uncertainty | None:
    samples = ResidualSamples()
    with open_store(path, detach=True) as (db, variables):
        problem, has_absolute_sigma = db.get("problem"), db.get("snapshot").get("absolute_sigma")
        codec = _create_codec(problem, variables.space, x)
        for index, entry in enumerate(read_entries(db, variables, "violation NOTNULL")):
            if (residuals := entry.evaluation.residuals) is not None:
                point = codec.encode(entry.x, "A stored point", is_evaluated=True)
                table = Evaluations([index], point[None], np.zeros(1), None, np.array([residuals]))
                samples.add_rows(table, codec.variables)
    rows, point = list(samples.rows.values()), codec.encode(x, "x", is_evaluated=True)
    return estimate_uncertainty(codec, rows, point, has_constraints, bool(has_absolute_sigma))


def _create_codec(problem: dict[str, Any], space: Any, x: Any) -> ArrayCodec | SpaceCodec:
    if space is not None:
        codec = SpaceCodec(space)
        x0 = (problem["x0"] or {}).items()  # an unbounded variable may be inactive in x
        codec.set_start({n: v for n, v in x0 if n in codec.numeric_variables} | x, None, None)
        return codec
    bounds = np.reshape(problem["bounds"], (*problem["shape"], 2))
    variables = define_variables(problem["x0"], None, bounds, None)
    if problem.get("tree"):
        return TreeCodec(variables, ArrayTree.from_description(problem["tree"]))
    return ArrayCodec(variables)


def plot(*runs: Any, signals: Sequence[str] = ()) -> Any:
    """Plot the histories of several runs in one figure.

    Parameters
    ----------
    *runs : Result or Optimizer or str or os.PathLike
        Results, optimizers or the paths of stores. One dict of them gives each a name.
    signals : sequence of str, optional
        The names of signals to plot in further panels.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which is neither shown nor saved.
    """
    runs = tuple(runs[0]) if len(runs) == 1 and isinstance(runs[0], list | tuple) else runs
    named = dict(runs[0]) if len(runs) == 1 and isinstance(runs[0], Mapping) else {}
    for index, run in enumerate(() if named else runs):
        named[os.fspath(run) if isinstance(run, str | os.PathLike) else f"run {index + 1}"] = run
    if not named:
        raise InputError("plot() received no run. Pass a result, an Optimizer or a store.")
    return plot_histories(
        {str(name): _get_result(run).history for name, run in named.items()}, signals
    )


def _get_result(run: Any) -> Result:
    if isinstance(run, Optimizer):
        return run.result
    return run if isinstance(run, Result) else read_store(run)
