import numpy as np
import pytest

import esker
from esker import CompositionError, compose, hookimpl
from esker_plugins.boundaries.folding import Reflect
from support import make_sphere, run_batches


class MisspeltHook:
    @hookimpl
    def handle_boundry(self, x): ...


class MisspeltArgument:
    @hookimpl
    def handle_boundary(self, x, lowr): ...


class MisspeltDefault:
    @hookimpl
    def handle_boundary(self, x, uper=None): ...


class KeywordOnly:
    @hookimpl
    def handle_boundary(self, x, *, lower): ...


class UnmarkedOverride(Reflect):
    def handle_boundary(self, x): ...


class AlsoSamples(Reflect):
    @hookimpl
    def sample(self): ...


class Wrapper:
    @hookimpl(wrapper=True)
    def handle_boundary(self):
        return (yield)


class NeedsSignal(Reflect):
    needs = ("missing",)


@pytest.mark.parametrize(
    ("slots", "message"),
    [
        ({"boundary": MisspeltHook()}, 'Did you mean "handle_boundary"'),
        ({"boundary": MisspeltArgument()}, 'Did you mean "lower"'),
        ({"boundary": MisspeltDefault()}, 'Did you mean "upper"'),
        ({"boundary": KeywordOnly()}, "keyword-only"),
        ({"boundary": UnmarkedOverride()}, "no marker"),
        ({"boundary": AlsoSamples()}, 'sampler="gaussian" and boundary="AlsoSamples"'),
        ({"boundary": Wrapper()}, "wrapper"),
        ({"boundary": NeedsSignal()}, 'needs the signal "missing"'),
        ({"boundary": np.clip}, "boundary must be a registered name, or a part"),
        ({"sampler": Reflect()}, "sampler must be a registered name, or a part"),
        ({"sampler": None}, "cannot be None"),
        ({"boundary": "reflekt"}, 'Did you mean "reflect"'),
        ({"boundry": "reflect"}, 'Did you mean "boundary"'),
        ({"covariance": {"lagg": 2}}, 'Did you mean "lag"'),
        ({"covariance": {"lag": 0}}, "lag must be an integer >= 1, got lag=0"),
        ({"covariance": {"factor": "lu"}}, '"cholesky" or "eigen"'),
        ({"mean": {"rate": np.nan}}, "rate=nan"),
        ({"terminator": {"tolerance": 1e-3}}, "under the name of one of its parts"),
        ({"step_size": "one-fifth"}, 'step_size="one-fifth" .* selector="active".* "plus"'),
    ],
)
def test_compose_error_names_the_invalid_argument(slots, message):
    with pytest.raises(CompositionError, match=message):
        compose("cma", **slots)


def test_dict_sets_fields_without_modifying_the_preset():
    changed = compose("cem", selector={"fraction": 0.1}, terminator={"tolx": {"tolerance": 1e-3}})
    assert "elite(fraction=0.1)" in repr(changed)
    assert "tolx(tolerance=0.001)" in repr(changed)
    assert compose("cem").selector.fraction == 0.2


def test_registered_parts_and_presets_work_by_name(scratch_registry):
    class Halve:
        @hookimpl
        def update_step_size(self, sigma=None):
            return sigma / 2

    esker.register("halve", Halve)
    esker.register("shrinking", compose("cma", step_size="halve"))
    optimizer = esker.Optimizer([0, 0], 1.0, strategy="shrinking")
    run_batches(optimizer, make_sphere(), 3)
    assert optimizer.sigma == 1 / 8
    with pytest.raises(CompositionError, match="esker already has that name"):
        esker.register("csa", Halve)


def test_selector_may_return_unnormalized_weights():
    class TopTwo:
        @hookimpl
        def select(self, values):
            return [3, 1] + [0] * (len(values) - 2)

    assert (
        esker.minimize(make_sphere(1), [0, 0], strategy=compose(selector=TopTwo()), seed=0).fun
        < 1e-20
    )


def test_tryfirst_orders_the_calls():
    calls = []

    class DefaultOrder:
        @hookimpl
        def terminate(self):
            calls.append("default")

    class TryFirst:
        @hookimpl(tryfirst=True)
        def terminate(self):
            calls.append("tryfirst")

    run_batches(
        esker.Optimizer([0, 0], strategy=compose(terminator=[DefaultOrder(), TryFirst()])),
        make_sphere(),
        1,
    )
    assert calls == ["tryfirst", "default"]
