"""Keywords, added and shared parts, the toolkit, and the stricter checks of `check_part`."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import esker
from esker import Composition, compose, hookimpl
from esker_plugins import toolkit
from esker_plugins.functions import rosenbrock

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def create_part(slot=None, **methods):
    hooks = {name: hookimpl(method) for name, method in methods.items()}
    return type("CustomPart", (), hooks | {"slot": slot})()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"preset": "CMA-ES"}, '"cma"'),
        ({"preset": "1+1"}, '"one-plus-one"'),
        ({"preset": "(1+1) es"}, '"one-plus-one"'),
        ({"preset": "antithetic"}, 'the sampler "mirrored"'),
        ({"sampler": "antitetic"}, '"mirrored"'),
        ({"boundary": "periodic"}, '"wrap"'),
        ({"selector": "truncation"}, '"elite"'),
    ],
)
def test_unknown_name_is_suggested_by_keyword(arguments, expected):
    with pytest.raises(esker.CompositionError, match=f"Did you mean {expected}"):
        Composition.from_dict(arguments)


def test_list_searches_keywords_of_builtin_and_third_party_parts(command):
    part = create_part(update_step_size=lambda self, sigma: sigma)
    type(part).keywords = ("Xylo rule",)
    esker.register("mine", part, keywords="zither")
    for term, slot, name in [
        ("periodic", "boundary", "wrap"),
        ("xylo-rule", "step_size", "mine"),
        ("ZITHER", "step_size", "mine"),
    ]:
        listing = json.loads(command(f"list {term} --json")[1])
        assert {kind: list(entries) for kind, entries in listing.items()} == {slot: [name]}
    status, _, error = command("list zitter")
    assert status != 0 and 'Did you mean "mine"' in error


def test_ellipsis_retains_the_current_parts_unless_they_are_named():
    defaults = compose("cma").terminator
    added = compose("cma", terminator=[..., "generations"])
    assert added.terminator[:-1] == defaults
    assert repr(Composition.from_toml('terminator = ["...", "generations"]')) == repr(added)
    replaced = compose("cma", terminator=[{"name": "tolx", "tolerance": 1e-15}, ...]).terminator
    assert len(replaced) == len(defaults) and replaced[0].tolerance == 1e-15


def test_command_adds_a_terminator(command):
    options = "--strategy cma --add-terminator generations --set terminator.generations.limit="
    assert json.loads(command(f"run sphere {options}5 --json")[1])["nit"] == 5
    assert json.loads(command(f"run sphere {options}9999 --json")[1])["stop"] in ("tolfun", "tolx")


def test_part_with_several_slots_stays_one_object():
    strategy = compose("mini-cma", step_size="cmsa")
    modified = compose(strategy, sampler={"tau": 0.3})
    restored = Composition.from_toml(modified.to_toml())
    for each in (strategy, modified, restored):
        assert each.sampler is each.step_size is each.covariance
    assert (strategy.covariance.tau, restored.covariance.tau) == (None, 0.3)


@pytest.mark.parametrize("step", [1, -1])
def test_conflict_with_a_part_in_several_slots_is_reported(step):
    changes = [("sampler", "sobol"), ("step_size", "cmsa")][::step]
    with pytest.raises(esker.CompositionError, match="hook sample allows one implementation"):
        compose("mini-cma", **dict(changes))


def test_field_change_reaches_every_slot_of_a_shared_instance():
    @esker.part
    class Shared:
        factor: float = 1.0
        update_step_size = hookimpl(lambda self, sigma: sigma * self.factor)
        adjust = hookimpl(lambda self: None)

    shared = Shared()
    strategy = compose(compose(step_size=shared, guard=[..., shared]), step_size={"factor": 0.5})
    assert strategy.guard[-1] is strategy.step_size and strategy.step_size.factor == 0.5


@pytest.mark.parametrize(("shape", "n"), [("full", 3), ("full", 200), ("diagonal", 3)])
def test_toolkit_adds_outer_products_with_weights_of_either_sign(shape, n):
    rows, weights = np.random.default_rng(0).normal(size=(4, n)), np.array([-1e-3, 0.2, 0, 0.1])
    model = toolkit.create_covariance_model(shape, n, 4, None)
    toolkit.add_weighted_outer_products(model, 0.7, rows, weights)
    expected = 0.7 * np.eye(n) + (rows.T * weights) @ rows
    expected = expected if shape == "full" else np.diag(expected.diagonal())
    assert_allclose(model.matrix(), expected, atol=1e-12)


def create_covariance_part(**overrides):
    def update_covariance(self, model, y, weights):
        model.standard_deviations = np.sqrt(
            0.9 * model.standard_deviations**2 + 0.1 * weights.positive @ y**2
        )

    model_class = type("CustomModel", (toolkit.DiagonalModel,), overrides)
    return create_part(
        create_model=lambda self, n: model_class(n), update_covariance=update_covariance
    )


def test_check_part_accepts_a_consistent_model():
    assert esker.testing.check_part(create_covariance_part()) is None


def wrap_periodically(self, x, lower, upper):
    with np.errstate(invalid="ignore"):
        return (lower + (x - lower) % (upper - lower)).clip(lower, upper)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (create_covariance_part(matrix=lambda self: np.eye(4)), "matrix is A Aᵀ"),
        (create_covariance_part(matrix=lambda self: np.diag(self.deviations())), "matrix is A Aᵀ"),
        (create_covariance_part(matrix=lambda self: 2 * np.eye(4)), "or the identity"),
        (create_covariance_part(deviations=lambda self: np.ones(4)), "deviations are"),
        (
            create_part(sample=lambda self, rng, n, popsize: rng.uniform(-1, 1, (popsize, n))),
            "variance 1",
        ),
        (
            create_part(sample=lambda self, rng, n, popsize: rng.normal(0.5, 0.9, (popsize, n))),
            "mean 0",
        ),
        (create_part(handle_boundary=wrap_periodically), "open bounds"),
        (create_part(penalize=lambda self, values: values), "no progress"),
        (create_part(penalize=lambda self, values: values[1:]), "shape"),
        (create_part("integers", adjust=lambda self: 1 / 0), "ZeroDivisionError"),
        (
            create_part(sample_labels=lambda self, popsize: np.full((popsize, 1), 3)),
            "integers from 0",
        ),
        (create_part(sample_labels=lambda self, popsize: np.zeros((popsize, 1))), "no progress"),
        (
            create_part(select=lambda self, values: np.exp(values[0] - values) * (values / values)),
            "failed evaluations",
        ),
    ],
)
def test_check_part_detects_violation(broken, message):
    with pytest.raises(esker.PartError, match=message):
        esker.testing.check_part(broken)


def test_differential_evolution_example_reports_generations_and_passes_the_check(command):
    path, callback_arguments = EXAMPLES / "differential_evolution.py", []
    status, out, _ = command(["check", "--plugin", str(path)])
    assert status == 0 and "ok     restart de" in out and "ok     preset de" in out
    result = esker.minimize(
        rosenbrock, np.zeros(3), 1.0, strategy="de", seed=1, callback=callback_arguments.append
    )
    assert result.stop == "converged" and result.fun < 1e-12
    assert result.nit == len(callback_arguments) == result.nfev / 30


def test_cma_mae_example_fills_an_archive_across_restarts():
    optimizer = runpy.run_path(EXAMPLES / "cma_mae.py")["main"]()
    elites = optimizer.parts["terminator.AnnealedArchive"].elites
    assert optimizer.state.generation < optimizer.generation / 10  # of the latest run, and of all
    assert len(elites) > 380
    best_values = [sum((max(index, -index - 1) / 2) ** 2 for index in cell) for cell in elites]
    assert 0 <= np.median([value for value, _ in elites.values()] - np.array(best_values)) < 3


def test_object_in_a_layer_slot_and_a_loop_slot_is_one_part():
    class CountingRestarts(toolkit.RestartRule):
        slot, limit, generation_count = ("restart", "guard"), 2, 0

        @hookimpl
        def adjust(self):
            self.generation_count += 1

        def configure_restart(self, inner, evaluation_count):
            return toolkit.RestartConfig(inner.initial.mean, inner.initial.sigma, inner.popsize)

    strategy = compose("cma", restart=CountingRestarts())
    optimizer = esker.Optimizer([1, 1], strategy=strategy, seed=1)
    while not optimizer.done:
        optimizer.tell(points := optimizer.ask(), rosenbrock(points))
    assert optimizer.result.stop == "restarts"
    assert optimizer.parts["restart"].generation_count == optimizer.generation
