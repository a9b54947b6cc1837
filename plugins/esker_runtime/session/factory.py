"""Create the session of a new run."""

import numpy as np

from esker.core.domain import ConstraintLayout
from esker.search.builder import SearchBuilder
from esker.search.run import Run
from esker.search.tracker import RunTracker
from esker_runtime.problem.constraints import Constraints
from esker_runtime.problem.linear import project_point
from esker_runtime.problem.objectives import read_objectives
from esker_runtime.problem.options import Options, validate_limits
from esker_runtime.problem.problem import Problem
from esker_runtime.problem.warm_start import prepare_start
from esker_runtime.session.front_history import FrontHistory
from esker_runtime.session.history import MAX_VARIABLE_COUNT, History
from esker_runtime.session.initial_rows import add_initial_rows
from esker_runtime.session.pending import PendingPoints
from esker_runtime.session.session import Session

HISTORY_STRIDE = 16  # generations per sample; a store costs so much more that it gets them all


def create_session(options: Options) -> Session:
    """Ignore `options.store` and `options.observers`, which the caller attaches."""
    composition = options.compose_strategy()
    constraints = Constraints(options.constraints, options.equalities)
    with_correlation = options.initial is not None and composition.provides("correlations")
    codec, initial, first_points, known_rows = prepare_start(options, constraints, with_correlation)
    objectives = read_objectives(options.objectives)
    problem = Problem(
        codec,
        constraints,
        options.sign,
        objectives=objectives,
        has_absolute_sigma=bool(options.absolute_sigma),
    )
    domain = problem.create_domain()
    if domain.linear_constraints is not None:
        initial = initial.move_to(project_point(initial.point, domain, initial))
        first_points = [project_point(point, domain, initial) for point in first_points]

    layout = ConstraintLayout(float(options.equality_tolerance))
    tracker = RunTracker(layout)
    tracker.ordering = problem.create_ordering(layout)
    budget = 1 if codec.is_fixed else options.budget
    tracker.set_limits(*validate_limits(budget, options.target, options.max_time, options.sign))
    seed = np.random.default_rng().integers(2**32) if options.seed is None else options.seed
    builder, worker_count = SearchBuilder(int(seed)), int(options.workers or 1)
    run = Run(composition, domain, initial, tracker, builder, worker_count)
    if constraints:
        run.require_slots(tracker.ordering.layout._replace(size=1))

    pending = PendingPoints()
    pending.injected_points += first_points
    if known_rows:
        add_initial_rows(run, pending, known_rows)
    stride = HISTORY_STRIDE if options.store is None else 1
    return Session(problem, run, pending, create_history(problem, run, stride))


def create_history(problem: Problem, run: Run, stride: int) -> History:
    has_vectors = run.state.n <= MAX_VARIABLE_COUNT
    variables = problem.codec.get_searched_variables() if has_vectors else {}
    front = FrontHistory(problem.objectives) if problem.objectives else None
    return History(run, variables, stride, maximize=problem.sign < 0, front=front)
