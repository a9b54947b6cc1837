"""Issue points at which some variables have given values."""

from collections.abc import Mapping
from typing import Any

import attrs

from esker.errors import InputError
from esker.search.run import Run
from esker_plugins.proposers.bayesian.search import BayesianSearch
from esker_runtime.problem.problem import Problem
from esker_runtime.session import issuing
from esker_runtime.session.pending import PendingPoints, Route

MIN_REPLICATED_COUNT = 3  # a smaller batch has no room for a replicate


def issue_restricted_points(
    problem: Problem, run: Run, pending: PendingPoints, count: int | None, fixed: Any
) -> range:
    """A Bayesian search of its own chooses them. The run's phases receive them as the user's."""
    tracker, first_id, archive = run.tracker, pending.next_id, run.tracker.archive
    if not isinstance(fixed, Mapping):
        raise InputError(f"fixed must be a dict from variables to values, got {fixed!r:.200}.")
    if not (archive and run.builder.needs_archive):
        raise InputError('fixed requires a strategy that keeps its evaluations, such as "auto".')
    space = run.context.space.fix_columns(problem.codec.encode_values(fixed))
    if space.project_point(space.initial.point) is None:
        raise InputError(f"No point with fixed={dict(fixed)!r:.200} satisfies the constraints.")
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
    points = search.propose_points(count - needs_replicate) if count > 0 else None
    if points is not None:
        issuing.add_routes(run, pending, list(map(Route, [*points, *points[:needs_replicate]])))
    return range(first_id, pending.next_id)
