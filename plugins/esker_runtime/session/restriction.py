"""Issue points at which some variables have given values."""

import itertools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from esker.errors import InputError
from esker.search.run import Run
from esker_plugins.proposers.bayesian.search import BayesianSearch
from esker_runtime.problem.linear import ROUNDING_TOLERANCE
from esker_runtime.problem.problem import Problem
from esker_runtime.session import issuing
from esker_runtime.session.pending import PendingPoints, Route

MIN_REPLICATED_COUNT = 3  # of a batch that gets a replicate


def issue_restricted_points(
    problem: Problem, run: Run, pending: PendingPoints, count: int | None, fixed: Any
) -> range:
    """A Bayesian search of its own chooses them. The run's phases receive them as the user's."""
    tracker, first_id, archive = run.tracker, pending.next_id, run.tracker.archive
    if not isinstance(fixed, Mapping):
        raise InputError(f"fixed must be a dict from variables to values, got {fixed!r:.200}.")
    if not (archive and run.builder.needs_archive):
        raise InputError('fixed requires a strategy that keeps its evaluations, such as "auto".')
    space = run.context.space.fix_columns(values := problem.codec.encode_values(fixed))
    is_inactive = any(
        column in values and parent in values and values[parent] not in levels
        for column, parent, levels in space.domain.conditions
        if parent >= len(space.lower)
    )
    if is_inactive or (start := space.project_point(space.initial.point)) is None:
        raise InputError(
            f"No point with fixed={dict(fixed)!r:.200} satisfies the constraints and conditions."
        )
    count = int(
        min(
            run.context.batch_size if count is None else count,
            tracker.budget - tracker.issued_count,
        )
    )
    issuing.flush_results(run, pending)
    issuing.update_pending_archive(run, pending)
    context = attrs.evolve(run.scheduler.context, space=space, rng=run.builder.streams["fixed"])
    # The chooser proposes no probe here, so one replicate tests for noise.
    is_untested = (
        context.composition.chooser and 0 < tracker.evaluation_count <= archive.result_count
    )
    needs_replicate = bool(is_untested) and count >= MIN_REPLICATED_COUNT
    search = BayesianSearch()
    search.start_phase(context)
    new_count = max(0, count - needs_replicate)
    points = search.propose_points(new_count) if new_count else None
    # With nothing left to vary, they are replicates, also if they differ by rounding error.
    points = start[None] if points is None else points
    points = np.where(np.isclose(points, start, ROUNDING_TOLERANCE, 0), start, points)
    routes = map(Route, itertools.islice(itertools.cycle(points), max(0, count)))
    issuing.add_routes(run, pending, list(routes))
    return range(first_id, pending.next_id)
