"""The predictor of a run that has no store."""

from collections.abc import Callable
from functools import partial

import numpy as np

from esker.core.types import Vector
from esker.search.archive import Archive
from esker.search.evaluations import Evaluations
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.columns import Columns
from esker_runtime.problem.prediction import Predictor
from esker_runtime.problem.space_codec import SpaceCodec
from esker_runtime.session.session import Session


def create_predictor_reader(session: Session) -> Callable[[], Predictor]:
    """Return a function that does not depend on how the run continues."""
    problem, tracker = session.problem, session.tracker
    signs = problem.objectives.signs if problem.objectives else np.full(1, problem.sign)
    archive = tracker.archive if session.run.builder.needs_archive else None
    source = (archive, archive.row_count) if archive else list(session.sample.tables)
    return partial(_fit_predictor, problem.codec, signs, tracker.is_noisy, source)


def _fit_predictor(
    codec: ArrayCodec | SpaceCodec,
    signs: Vector,
    is_noisy: bool,
    source: tuple[Archive, int] | list[Evaluations],
) -> Predictor:
    tables = (
        [source[0].get_first_rows(max(0, source[1] - source[0].first_rows[0]))]
        if isinstance(source, tuple)
        else source
    )
    columns, tables = Columns.from_codec(codec), [t[t.values < np.inf] for t in tables]
    if not (tables := [table for table in tables if table]):
        return Predictor(columns, np.empty((0, len(columns.variables))), np.empty((0, 1)), False)
    rows = Evaluations.concatenate(tables)
    objectives = rows.outputs if len(signs) > 1 else rows.values[:, None]
    outputs = np.hstack([x for x in (signs * objectives, rows.constraints) if x is not None])
    return Predictor(columns, columns.encode_points(codec.decode(rows.points)), outputs, is_noisy)
