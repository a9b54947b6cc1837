"""Invariants that hold for any space, bounds, budget and composition."""

import math
import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import esker
from esker import Choice, Evaluation, Float, Int, Optimizer
from esker.composition.registry import registry
from support import RecordingObjective

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)
sizes = st.sampled_from([1e-6, 0.3, 1, 40, 1e6])
variables = st.one_of(
    st.builds(lambda low, width: Float(low, low + width), st.integers(-9, 9), sizes | st.just(0)),
    st.builds(lambda low, ratio: Float(low, low * (1 + ratio), log=True), sizes, sizes),
    st.builds(lambda low, count: Int(low, low + count), st.integers(-9, 9), st.integers(0, 99)),
    st.builds(lambda high: Int(1, high, log=True), st.integers(1, 10**6)),
    st.builds(lambda count: Choice(range(count)), st.integers(1, 5)),
)
spaces = st.lists(variables, min_size=1, max_size=5).map(
    lambda kinds: {f"v{j}": kind for j, kind in enumerate(kinds)}
)


@st.composite
def compositions(draw, noise=(None,)):
    presets = [
        name
        for name, entry in registry.get_entries("preset").items()
        if not (entry.item.noise or entry.item.phases or entry.item.provides("needs_objectives"))
    ]
    choices = {
        slot: draw(st.sampled_from(list(registry.get_entries(slot))))
        for slot in ("boundary", "constraint_handler", "categories")
    }
    choices |= draw(st.sampled_from([{}, {"restart": "bipop"}, {"polish": "l-bfgs-b"}]))
    strategy = esker.compose(draw(st.sampled_from(presets)), **choices)
    try:
        return esker.compose(strategy, noise=draw(st.sampled_from(noise)))
    except esker.CompositionError:
        return strategy


def make_objective(is_constrained, has_failures):
    def f(point):
        x = np.array(list(point.values()), dtype=float)
        if has_failures and math.sin(1e3 * x.sum()) > 0.7:
            return None
        return Evaluation(abs(x - 0.7).sum(), [np.sin(x.sum())] * is_constrained)

    return f


def is_in_space(point, space):
    return all(
        point[name] in kind.options
        if isinstance(kind, Choice)
        else kind.low <= point[name] <= kind.high
        and isinstance(point[name], int) == isinstance(kind, Int)
        for name, kind in space.items()
    )


@seeded
@given(spaces, compositions(), st.integers(1, 400), st.booleans(), st.booleans(), st.booleans())
def test_result_is_the_best_evaluation(
    space, strategy, budget, constrained, has_failures, maximize
):
    f = RecordingObjective(make_objective(constrained, has_failures))
    options = {"space": space, "strategy": strategy, "budget": budget, "maximize": maximize}
    result = esker.minimize(f, **options, seed=budget)
    assert result.nfev == len(f.points) <= budget and result.failures == f.values.count(None)
    assert all(is_in_space(point, space) for point in f.points)

    def get_sort_key(evaluation):
        return max(
            [0, *evaluation.constraints]
        ), -evaluation.value if maximize else evaluation.value

    if keys := [get_sort_key(evaluation) for evaluation in f.values if evaluation]:
        assert get_sort_key(f.f(result.x)) == min(keys) and result.fun == f.f(result.x).value
    assert result.success <= (bool(keys) and min(keys)[0] == 0)


@seeded
@given(spaces, compositions(["average", "uncertainty", "lra"]), st.integers(1, 600), st.booleans())
def test_noise_handler_respects_budget_and_space(space, strategy, budget, constrained):
    f = RecordingObjective(make_objective(constrained, has_failures=False))
    result = esker.minimize(f, space=space, strategy=strategy, budget=budget, seed=budget)
    assert result.nfev == len(f.points) <= budget and all(is_in_space(p, space) for p in f.points)
    assert math.isclose(result.fun, f.f(result.x).value)


@seeded
@given(spaces, compositions([None, "average"]), st.booleans(), st.integers(0, 99))
def test_result_is_independent_of_tell_order_and_grouping(space, strategy, constrained, seed):
    f, shuffler = make_objective(constrained, has_failures=True), random.Random(seed)
    batched, incremental = (Optimizer(space=space, strategy=strategy, seed=seed) for _ in range(2))
    for _ in range(8):
        points = batched.ask()
        batched.tell(points, [f(point) for point in points])
        assert incremental.ask() == points
        for point_id, point in shuffler.sample(list(incremental.pending.items()), len(points)):
            incremental.tell([point_id], [f(point)])
    assert repr(incremental.result) == repr(batched.result)


@seeded
@given(spaces, compositions([None, "average", "lra"]), st.lists(st.integers(0, 30), max_size=12))
def test_any_ask_sequence_respects_budget(space, strategy, counts):
    f, optimizer = (
        make_objective(True, has_failures=True),
        Optimizer(space=space, strategy=strategy, budget=90, seed=1),
    )
    issued_count = 0
    for count in counts:
        points = optimizer.ask(count)
        assert all(is_in_space(point, space) for point in points)
        issued_count += len(points)
        subset = list(optimizer.pending.values())[::2]
        optimizer.tell(subset, [f(point) for point in subset])
    assert optimizer.result.nfev + len(optimizer.pending) == issued_count <= 90
