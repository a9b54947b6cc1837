"""The predictor of a run that has no store."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from esker.core.types import Vector
from esker.search.archive import INITIAL_ID, Archive
from esker.search.evaluations import Evaluations
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.columns import Columns
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.prediction import Predictor, stack_outputs
from esker_runtime.problem.space_codec import SpaceCodec
from esker_runtime.session.session import Session


def create_predictor_reader(session: Session) -> Callable[[], Predictor]:
    """Return a function that does not depend on how the run continues."""
    problem, tracker = session.problem, session.tracker
    signs = problem.objectives.signs if problem.objectives else np.full(1, problem.sign)
    archive = tracker.archive if session.run.builder.needs_archive else None
    source = (archive, archive.row_count) if archive else list(session.sample.tables)
    earlier = session.earlier_evaluations
    return partial(_fit_predictor, problem.codec, signs, tracker.is_noisy, source, earlier)


def _fit_predictor(
    codec: ArrayCodec | SpaceCodec,
    signs: Vector,
    is_noisy: bool,
    source: tuple[Archive, int] | list[Evaluations],
    earlier: list[tuple[Any, Evaluation]],
) -> Predictor:
    """`earlier` has the rows of `initial` as given. The archive has them after their move."""
    if isinstance(source, tuple):
        archive, row_count = source
        rows = archive.get_first_rows(max(0, row_count - archive.first_rows[0]))
        source = [rows[np.not_equal(rows.ids, INITIAL_ID)] if earlier else rows]
    points, evaluations = [x for x, _ in earlier], [each for _, each in earlier]
    for rows in (table[table.values < np.inf] for table in source):
        points += list(codec.decode(rows.points))
        objectives = (
            rows.values[:, None] if len(signs) == 1 or rows.outputs is None else rows.outputs
        )
        constraints = [[]] * len(rows) if rows.constraints is None else rows.constraints.tolist()
        evaluations += map(Evaluation, (signs * objectives).tolist(), constraints, strict=True)
    columns = Columns.from_codec(codec)
    return Predictor(columns, columns.encode_points(points), stack_outputs(evaluations), is_noisy)
