"""The conditions that the default schedule and the built-in parts name."""

import math
from collections.abc import Callable

import numpy as np

from esker import Condition, PhaseRun, Rows, SearchContext
from esker_plugins.proposers.bayesian.cube import find_bounded_numbers, has_start_point
from esker_plugins.proposers.bayesian.outputs import find_noisy_outputs, find_violated_constraints
from esker_plugins.proposers.trust_region.multistart import is_remaining_budget_low

# In evaluations per variable.
SCALAR_MODEL_LIMIT = 50  # BFGS then finishes a smooth search with as few, in much less time
MODEL_LIMIT = 250  # with constraints, residuals, noise or workers, the models lead for longer
LARGE_BUDGET = 300
AVERAGING_COUNT = 10  # beyond `MIN_AVERAGING_COUNT`, before the loop averages noise better
GLOBAL_CHECK_COUNT, MAX_CHECKED_COUNT = 100, 270  # after a minimum, and in total

MIN_AVERAGING_COUNT = 100
MIN_DOMINATED_RADIUS = 2  # in sigma0; the trust region grows until its signal exceeds the noise
MIN_RESIDUAL = 0.6  # with less unexplained, ranking single evaluations is faster than regression
MAX_NOISY_MODEL_BUDGET = 800  # the evolution strategy needs more to average better than the model
MAX_SMALL_DIMENSION = 6  # above it, BFGS reaches a high accuracy sooner than the model
MAX_UNSUCCESSFUL_RESTART_COUNT = 8
MAX_GLOBAL_COUNT = 200  # the time of a fit grows with the cube of its rows
MAX_MODEL_BATCH_SIZE = 256
MIN_POLISH_GRADIENT_COUNT = 5  # a small fraction of the budget might not allow one step

CONDITIONS: dict[str, Condition] = {}


def register_condition[T: Callable[[PhaseRun], bool]](name: str) -> Callable[[T], T]:
    def add_condition(function: T) -> T:
        CONDITIONS[name] = Condition(function)
        return function

    return add_condition


def is_smooth_problem(context: SearchContext) -> bool:
    is_exact = context.composition.noise is None and context.domain.objective_count == 1
    return is_exact and not (context.space.is_discrete or context.status.constraint_layout.size)


def _compute_evaluations_per_variable(phase: PhaseRun) -> float:
    return phase.context.status.evaluation_count / len(phase.lower)


# The problem.


@register_condition("one-objective")
def has_one_objective(phase: PhaseRun) -> bool:
    """There is one objective."""
    return phase.context.domain.objective_count == 1


@register_condition("exact")
def is_exact(phase: PhaseRun) -> bool:
    """No noise has been detected or declared."""
    return phase.context.composition.noise is None


@register_condition("smooth-problem")
def supports_finite_differences(phase: PhaseRun) -> bool:
    """The problem has one objective, continuous variables, no noise and no constraints."""
    return is_smooth_problem(phase.context)


@register_condition("numbers-only")
def has_only_numbers(phase: PhaseRun) -> bool:
    """The problem has one objective, no categories, no conditions and no violated constraint."""
    is_plain = not (phase.space.category_counts or phase.space.is_conditional)
    return is_plain and has_one_objective(phase) and not _find_violated(phase).any()


@register_condition("limited")
def is_limited(phase: PhaseRun) -> bool:
    """The run has a budget, a time limit or a target."""
    return not phase.context.status.is_unlimited


@register_condition("within-max-dimension")
def is_within_max_dimension(phase: PhaseRun) -> bool:
    """The free variables and options number at most the part's `max_dimension`."""
    space = phase.space
    dimension = len(space.real_columns) + len(space.integer_columns) + sum(space.category_counts)
    return bool(0 < dimension <= getattr(phase.part, "max_dimension", math.inf))


@register_condition("budget-allows-gradients")
def is_budget_sufficient_for_gradients(phase: PhaseRun) -> bool:
    """The budget allows 3 gradients, a batch has at most 2 n points, and n is at most 1000."""
    context, n = phase.context, len(phase.lower)
    max_dimension = getattr(context.composition.chooser, "most_full", math.inf)
    is_batch_small = context.is_async or context.batch_size <= 2 * n
    return n <= max_dimension and context.status.budget >= 3 * (n + 2) and is_batch_small


@register_condition("bounded")
def is_bounded(phase: PhaseRun) -> bool:
    """The bounds of each variable are at most 100 sigma0 apart."""
    return bool(find_bounded_numbers(phase.space).all())


@register_condition("value-only")
def is_value_only(phase: PhaseRun) -> bool:
    """The space is conditional, or has no residuals or violations but those of noisy batches."""
    if phase.space.is_conditional:
        return True
    rows = phase.archive.evaluations
    has_residuals = rows.outputs is not None and has_one_objective(phase)
    admits_inequalities = _has_batches(phase) and not is_exact(phase)
    first = phase.context.ordering.layout.inequality_count * admits_inequalities
    return not (has_residuals or find_violated_constraints(rows, phase.context)[first:].any())


@register_condition("model-is-applicable")
def is_model_applicable(phase: PhaseRun) -> bool:
    """A batch has at most 256 points, and no noise handler repeats evaluations."""
    noise = phase.context.composition.noise
    is_repeating = noise is not None and "evaluates_once" not in getattr(noise, "provides", ())
    return not is_repeating and phase.context.batch_size <= MAX_MODEL_BATCH_SIZE


# The progress of the run.


@register_condition("few-evaluations")
def are_evaluations_few(phase: PhaseRun) -> bool:
    """Fewer than 200 evaluations are done, of at most 800, unless the space is conditional."""
    status = phase.context.status
    is_long = MAX_NOISY_MODEL_BUDGET < status.budget < math.inf and not phase.space.is_conditional
    return status.evaluation_count < MAX_GLOBAL_COUNT and not is_long


@register_condition("global-search-due")
def is_global_search_due(phase: PhaseRun) -> bool:
    """There is noise, a conditional space or no x0, or a short run has batches or has stalled."""
    context, signals = phase.context, phase.signals
    if phase.space.is_conditional or not is_exact(phase):
        return True
    has_stalled = has_local_search_ended(phase) or signals.get("has_inexact_rows", False)
    is_due = is_remaining_budget_low(context) and (_has_batches(phase) or has_stalled)
    return has_one_objective(phase) and (is_due or not has_start_point(phase.space))


@register_condition("repeats-due")
def are_repeats_due(phase: PhaseRun) -> bool:
    """There is no estimator, an equality, or no noisy constraint after 200 evaluations."""
    status, phases = phase.context.status, phase.context.scheduler.phases
    if not any("posterior" in getattr(p.part, "provides", ()) and p.is_eligible() for p in phases):
        return True
    is_exact = not find_noisy_outputs(phase.context)[1:].any()
    is_late = status.issued_count >= MAX_GLOBAL_COUNT and status.budget > 1.25 * MAX_GLOBAL_COUNT
    has_equality = _find_violated(phase)[status.constraint_layout.inequality_count :].any()
    return bool(has_equality or (is_exact and is_late))


@register_condition("gradients-are-faster")
def are_gradients_faster(phase: PhaseRun) -> bool:
    """BFGS can follow, with n > 6 and a budget of at least 300 n."""
    context, n = phase.context, len(phase.lower)
    is_large = n > MAX_SMALL_DIMENSION and LARGE_BUDGET * n <= context.status.budget < math.inf
    has_bfgs = context.composition.opening is not None and is_smooth_problem(context)
    return (
        is_large and has_bfgs and context.status.evaluation_count > 0 and _is_serial_scalar(phase)
    )


@register_condition("local-search-ended")
def has_local_search_ended(phase: PhaseRun) -> bool:
    """The first local search has ended, and the value is the only output."""
    return bool(phase.signals.get("has_one_output") and phase.signals.get("local_search_end"))


@register_condition("restarts-unsuccessful")
def are_restarts_unsuccessful(phase: PhaseRun) -> bool:
    """8 restarts in a row have found no better minimum."""
    count: int = phase.signals.get("unsuccessful_restart_count", 0)
    return count >= MAX_UNSUCCESSFUL_RESTART_COUNT


@register_condition("noise-limited")
def is_noise_limited(phase: PhaseRun) -> bool:
    """Noise hides the gain of a step, after 100 + 10 n evaluations."""
    min_count = MIN_AVERAGING_COUNT + AVERAGING_COUNT * len(phase.lower)
    has_averaged = phase.context.status.evaluation_count > min_count
    return has_averaged and phase.signals.get("is_noise_limited", False)


@register_condition("signal-is-strong")
def is_signal_strong(phase: PhaseRun) -> bool:
    """A quadratic explains most of the ranks at the scale of sigma0, and the budget exceeds 800."""
    is_long = phase.context.status.budget > MAX_NOISY_MODEL_BUDGET
    return is_long and phase.signals.get("first_residual", 1) < MIN_RESIDUAL


@register_condition("model-limit")
def is_model_limit_reached(phase: PhaseRun) -> bool:
    """The run has had 250 n √k evaluations with k workers, or 50 n with one exact output."""
    if _is_serial_scalar(phase) and is_exact(phase) and not phase.context.status.is_unlimited:
        return _compute_evaluations_per_variable(phase) > SCALAR_MODEL_LIMIT
    return _compute_evaluations_per_variable(phase) > MODEL_LIMIT * math.sqrt(
        phase.signals.get("concurrency", 1)
    )


@register_condition("remaining-budget-low")
def is_budget_small(phase: PhaseRun) -> bool:
    """Fewer than 100 n evaluations remain, or 800 under noise, unless noise dominates at sigma0."""
    context = phase.context
    is_dominated = is_noise_limited(phase) and phase.signals["radius"] > MIN_DOMINATED_RADIUS
    if is_dominated and context.composition.averaging and has_only_numbers(phase):
        return False
    is_noisy_run_short = context.status.budget <= MAX_NOISY_MODEL_BUDGET
    return is_remaining_budget_low(context) or (is_noisy_run_short and not is_exact(phase))


@register_condition("noisy-equalities")
def has_noisy_equalities(phase: PhaseRun) -> bool:
    """There are noise, a budget, and equalities, which random samples miss."""
    return phase.context.status.budget < math.inf and phase.signals.get("has_equalities", False)


@register_condition("first-steps-done")
def are_first_steps_done(phase: PhaseRun) -> bool:
    """2 n + 6 evaluations are done, and the last 3 of a model brought no improvement."""
    status = phase.context.status
    is_improving = phase.signals.get("has_one_output") and not phase.signals.get("local_search_end")
    is_improving = is_improving and status.best_id + 3 >= status.evaluation_count
    has_point = status.best_point is not None
    return has_point and status.evaluation_count > 2 * (len(phase.lower) + 3) and not is_improving


@register_condition("search-ending")
def is_search_ending(phase: PhaseRun) -> bool:
    """The search has converged, or only the part's `share` of the budget remains."""
    status, stop = phase.context.status, phase.signals["stop"]
    min_reserve = min(MIN_POLISH_GRADIENT_COUNT * (len(phase.lower) + 1), status.budget / 2)
    reserve = max(getattr(phase.part, "share", 0) * status.budget, min_reserve)
    is_late = status.budget - status.evaluation_count - phase.context.popsize < reserve < math.inf
    return status.best_point is not None and (stop.success if stop else is_late)


@register_condition("converged")
def is_converged(phase: PhaseRun) -> bool:
    """A local search converged, and the global search found no better minimum.

    With a budget, the global search continues until it is used up.
    """
    context, minimum = phase.context, phase.signals.get("local_minimum")
    if not (minimum and context.status.is_unlimited) or minimum.has_better_minimum(context):
        return False
    end = min(minimum.evaluation_count / len(phase.lower) + GLOBAL_CHECK_COUNT, MAX_CHECKED_COUNT)
    return bool(_compute_evaluations_per_variable(phase) >= end)


def _find_violated(phase: PhaseRun) -> Rows:
    """Only the first rows count, so that the time is bounded."""
    if not phase.context.status.constraint_layout.size:
        return np.full(0, False)
    return find_violated_constraints(phase.archive.get_first_rows(MAX_GLOBAL_COUNT), phase.context)


def _has_batches(phase: PhaseRun) -> bool:
    return phase.context.batch_size > 2 or phase.context.is_async


def _is_serial_scalar(phase: PhaseRun) -> bool:
    signals = phase.signals
    return bool(signals.get("has_one_output", True) and signals.get("concurrency", 1) <= 2)
