import numpy as np
import pytest

import esker
from esker import CompositionError, compose, hookimpl
from esker_plugins.evolution.boundaries.folding import Reflect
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
    with pytest.raises(CompositionError, match="already has that name"):
        exec("esker.register('halve', Halve())", {"esker": esker, "Halve": Halve})


def test_plugin_takes_a_builtin_name_and_presets_keep_their_parts(scratch_registry, tmp_path):
    class Adam:
        @esker.hookimpl
        def update_mean(self, mean):
            return mean

    builtin = type(compose("openai-es").mean)
    esker.register("adam", Adam)
    assert type(compose("cma", mean="adam").mean) is Adam
    assert type(compose("cma", mean="esker.adam").mean) is builtin
    for strategy, expected in (compose("cma", mean="adam"), Adam), (compose("openai-es"), builtin):
        assert type(strategy.mean) is expected
        assert type(esker.Composition.from_toml(strategy.to_toml()).mean) is expected
        esker.Optimizer([0, 0], 1.0, strategy=strategy).save(tmp_path / "run")
        assert type(esker.Optimizer.load(tmp_path / "run").parts["mean"]) is expected


def test_auto_keeps_its_parts_when_plugins_take_their_names(scratch_registry):
    def run():
        rng = np.random.default_rng(0)
        optimizer = esker.Optimizer([1, 1], 1.0, seed=1)
        for _ in range(12):
            points = optimizer.ask(4)
            optimizer.tell(points, [x @ x + rng.normal() for x in points])
        return optimizer.ask(4).tolist(), [type(part) for part in optimizer.parts.values()]

    expected = run()
    esker.register("gaussian", compose("icem").sampler)
    esker.register("population", compose("lra-cma").noise)
    assert run() == expected


@pytest.mark.parametrize("is_plugin_first", [False, True])
def test_plugin_keeps_a_kind_that_becomes_builtin(is_plugin_first, monkeypatch):
    monkeypatch.setattr(esker.schema, "SCHEMAS", schemas := {})
    classes = [type("Rule", (), {"__module__": name}) for name in ("esker_plugins.a", "theirs")]
    for cls in classes[::-1] if is_plugin_first else classes:
        esker.stateful("mean.rule")(cls)
    assert [schemas[kind].cls for kind in ("mean.rule", "plugin:mean.rule")] == classes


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
