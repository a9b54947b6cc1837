"""The search distribution of a run, whether or not a loop is running."""

from esker.core.distribution import InitialDistribution
from esker.core.state import State
from esker.core.types import Vector
from esker.search.run import Run
from esker_plugins.toolkit import FullCovarianceModel, IdentityModel


def summarize_distribution(run: Run) -> InitialDistribution:
    """Without a loop, it is the summary of the latest phase, or sigma0 around the best point."""
    context = run.scheduler.context
    if loop_search := run.builder.latest_loop:
        return loop_search.summarize(context.composition.provides("correlations"))
    return context.summarize().distribution


def get_state(run: Run) -> State:
    """Return the state of the latest loop, or else one that holds only the distribution."""
    if loop_search := run.builder.latest_loop:
        return loop_search.loop.state
    context, distribution = run.scheduler.context, summarize_distribution(run)
    slots, n = tuple(context.composition.slots), len(distribution.mean)
    state = State(context.domain, distribution, context.popsize, context.status, slots)
    correlation = distribution.correlation
    state.model = IdentityModel(n) if correlation is None else FullCovarianceModel(n, correlation)
    return state


def get_mean_point(run: Run) -> Vector:
    """Return the mean as a point within the bounds and the linear constraints."""
    loop_search = run.builder.latest_loop
    point = loop_search.get_mean_point() if loop_search else summarize_distribution(run).point
    return run.context.space.find_feasible_point(point.copy())  # type: ignore[no-any-return]
