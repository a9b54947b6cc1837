"""Create the session of a new run."""

import numpy as np

from esker.composition.composition import compose
from esker.composition.registry import registry
from esker.core.domain import ConstraintLayout
from esker.errors import CompositionError
from esker.search.builder import SearchBuilder
from esker.search.run import Run
from esker.search.tracker import RunTracker
from esker_runtime.problem.constraints import Constraints
from esker_runtime.problem.objectives import read_objectives
from esker_runtime.problem.options import Options, validate_limits
from esker_runtime.problem.problem import Problem
from esker_runtime.problem.warm_start import prepare_start
from esker_runtime.session.front_history import FrontHistory
from esker_runtime.session.history import MAX_VARIABLE_COUNT, History
from esker_runtime.session.pending import PendingPoints
from esker_runtime.session.rebuilding import add_initial_rows, allow_corrections
from esker_runtime.session.session import Session
from esker_runtime.session.strategy_summary import find_changed_slots

HISTORY_STRIDE = 16  # generations per sample; a store costs so much more that it gets them all


def create_session(options: Options) -> Session:
    """Ignore `options.store` and `options.observers`, which the caller attaches."""
    composition = options.compose_strategy()
    constraints = Constraints(options.constraints, options.equalities, options.space)
    with_correlation = options.initial is not None and composition.provides("correlations")
    codec, initial, first_points, earlier = prepare_start(options, constraints, with_correlation)
    objectives = read_objectives(options.objectives)
    problem = Problem(
        codec,
        constraints,
        options.sign,
        objectives=objectives,
        has_absolute_sigma=bool(options.absolute_sigma),
    )
    space = problem.create_space(initial)
    layout = ConstraintLayout(float(options.equality_tolerance))
    tracker = RunTracker(layout)
    tracker.ordering = problem.create_ordering(layout)
    budget = 1 if codec.is_fixed else options.budget
    tracker.set_limits(*validate_limits(budget, options.target, options.max_time, options.sign))
    seed = np.random.default_rng().integers(2**32) if options.seed is None else options.seed
    builder, worker_count = SearchBuilder(int(seed)), int(options.workers or 1)
    run = Run(composition, space, tracker, builder, worker_count)
    if constraints:
        run.require_slots(tracker.ordering.layout._replace(size=1))
    pending = PendingPoints()
    pending.injected_points += map(space.find_feasible_point, first_points)
    if earlier:
        add_initial_rows(run, pending, earlier)
    run.start_search()
    _validate_search(run)
    if options.store is None:
        allow_corrections(run)
    stride = HISTORY_STRIDE if options.store is None else 1
    session = Session(problem, run, pending, create_history(problem, run, stride))
    session.earlier_evaluations = earlier.originals if earlier else []
    return session


def create_history(problem: Problem, run: Run, stride: int) -> History:
    has_vectors = len(run.context.initial.mean) <= MAX_VARIABLE_COUNT
    variables = problem.codec.get_searched_variables() if has_vectors else {}
    front = FrontHistory(problem.objectives) if problem.objectives else None
    return History(run, variables, stride, maximize=problem.sign < 0, front=front)


def _validate_search(run: Run) -> None:
    """A part must reject the problem now, even if its loop would only start later."""
    builder, context = run.builder, run.scheduler.context
    if run.scheduler.last_phase is None:
        labels = ", ".join(p.label for p in run.scheduler.all_phases if not p.is_supervising)
        raise CompositionError(
            f"No phase of the schedule supports this problem: {labels or 'it has none'}. See "
            'their conditions with `esker show`, or add the phase "evolution-strategy".'
        )
    if builder.latest_loop is None:
        slots = find_changed_slots(run.context.composition, compose("esker.auto"))
        if any(registry.slots[slot].is_in_loop for slot in slots):
            context.create_loop_context()()
            builder.release_loop()
