"""Variables that are active only for some values of others."""

import math
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint

import esker
from esker import Choice, Float, InputError, Int
from esker.composition.registry import registry
from esker_plugins.toolkit import SearchSpace
from esker_runtime.problem.space_codec import SpaceCodec

SPACE = {
    "gamma": Float(1e-5, 10, log=True, when={"kernel": ["rbf", "poly"]}),
    "kernel": Choice(["linear", "rbf", "poly"]),
    "c": Float(0, 4),
    "degree": Int(2, 5, when={"kernel": "poly"}),
    "scaling": Choice([None, "unit"], when={"degree": [3, 4]}),
}
FINITE_SPACE = {name: SPACE[name] for name in ("kernel", "degree", "scaling")}
RBF_POINT = {"gamma": 0.1, "kernel": "rbf", "c": 1.0}


def evaluate_model(x):
    expected = {"kernel", "c"}
    expected |= {"gamma"} if x["kernel"] != "linear" else set()
    expected |= {"degree"} if x["kernel"] == "poly" else set()
    expected |= {"scaling"} if x.get("degree") in (3, 4) else set()
    assert list(x) == [name for name in SPACE if name in expected]
    value = (x["c"] - 1) ** 2 + {"linear": 2, "rbf": 0, "poly": 1}[x["kernel"]]
    return value + 0.1 * math.log10(x.get("gamma", 0.1) / 0.1) ** 2 + 0.1 * x.get("degree", 0)


def create_random_space(rng):
    """Return a space in random order, and all of its configurations."""
    kinds = [
        (lambda when: Choice(["a", None, (1, 2)], when=when), ["a", None, (1, 2)]),
        (lambda when: Choice([False, True], when=when), [False, True]),
        (lambda when: Choice(["only"], when=when), ["only"]),
        (lambda when: Int(-1, 1, when=when), [-1, 0, 1]),
        (lambda when: Int(2, 2, when=when), [2]),
        (lambda when: Int(1, 3, log=True, when=when), [1, 2, 3]),
        (lambda when: Float(0.1, 0.3, step=0.1, when=when), [0.1, 0.2, 0.3]),
    ]
    variables, values, points = {}, {}, [{}]
    for name in "uvwxy":
        # The values of an existing point, so that the condition can hold.
        example = points[rng.integers(len(points))]
        when = {
            parent: [v for v in values[parent] if v == value or rng.random() < 0.3]
            for parent, value in example.items()
            if rng.random() < 0.5
        }
        create_variable, values[name] = kinds[rng.integers(len(kinds))]
        variables[name], extended = create_variable(when), []
        for point in points:
            is_active = all(p in point and point[p] in allowed for p, allowed in when.items())
            extended += [point | {name: v} for v in values[name]] if is_active else [point]
        points = extended
    return {str(name): variables[name] for name in rng.permutation(list(variables))}, points


def create_search_space(variables):
    (codec := SpaceCodec(variables)).set_start(None, None, None)
    return codec, SearchSpace(codec.create_domain(), codec.create_initial_distribution())


@pytest.mark.parametrize("seed", range(40))
def test_random_nested_space_is_counted_and_enumerated(seed):
    variables, expected = create_random_space(rng := np.random.default_rng(seed))
    codec, space = create_search_space(variables)
    assert space.point_count == len(expected)
    keys, rows = set(), []
    for row in space._valid_points:
        keys.update(space.compute_keys(row[None]))
        rows.append(row)
    points = codec.decode(np.array(rows))
    assert len(keys) == len(points) == len(expected)
    assert all(point in points for point in expected)
    samples = space.sample_points(space.initial.point, 30, rng)
    encoded = np.array([codec.encode(point, "x") for point in codec.decode(samples)])
    assert space.compute_keys(encoded) == space.compute_keys(samples)
    assert space.find_active(samples).shape == samples.shape


@pytest.mark.parametrize("seed", range(6))
def test_auto_exhausts_random_nested_space_without_repeats(seed):
    variables, expected = create_random_space(np.random.default_rng(seed))
    seen = []

    def evaluate_point(x):
        seen.append(x)
        return math.sin(expected.index(x))

    result = esker.minimize(evaluate_point, space=variables, seed=seed, budget=len(expected))
    assert result.stop in ("exhausted", "budget", "fixed")
    assert sorted(map(expected.index, seen)) == list(range(len(expected)))


def test_finite_space_stops_as_exhausted():
    result = esker.minimize(lambda x: -len(x), space=FINITE_SPACE, seed=1, budget=500)
    assert (result.stop, len(result.x)) == ("exhausted", 3)
    assert result.nfev <= 8 + 2  # the repeats detect noise


def test_independent_switches_are_counted_without_enumeration():
    switches = {f"s{j}": Choice([False, True]) for j in range(30)}
    sizes = {f"n{j}": Int(1, 2, when={f"s{j}": True}) for j in range(30)}
    modes = {f"m{j}": Choice(list("abc"), when={f"n{j}": 2}) for j in range(30)}
    assert create_search_space(switches | sizes | modes)[1].point_count == pytest.approx(5**30)


@pytest.mark.parametrize("strategy", registry.get_entries("preset"))
def test_every_preset_receives_only_active_variables(strategy):
    has_front = strategy in ("mo-cma", "como-cma")
    result = esker.minimize(
        (lambda x: [evaluate_model(x), x["c"]]) if has_front else evaluate_model,
        space=SPACE,
        strategy=strategy,
        objectives=2 if has_front else None,
        budget=40,
        seed=1,
    )
    for x in [result.mean, *(result.x if has_front else [result.x])]:
        evaluate_model(x)


@pytest.mark.parametrize(("strategy", "budget"), [("auto", 150), ("cma", 500)])
def test_optimum_is_found(strategy, budget):
    result = esker.minimize(
        evaluate_model, space=SPACE, strategy=strategy, budget=budget, target=1e-5, seed=1
    )
    assert (result.stop, result.x["kernel"]) == ("target", "rbf")


def test_local_search_spends_few_evaluations_on_inactive_variables():
    space = {"k": Choice(range(3)), "c": Float(-5, 5)}
    space |= {f"v{k}{j}": Float(-5, 5, when={"k": k}) for k in range(3) for j in range(2)}

    def evaluate_point(x):
        w = np.array([x[name] for name in x if name != "k"]) - 1.3 + 0.3 * x["k"]
        return w @ w + 0.5 * w[0] * w[1] + 0.1 * np.sum(w**4) + 2 - x["k"]

    rng = np.random.default_rng(3)
    x0 = {name: rng.uniform(-3, 3) for name in space if name != "k"}
    strategy = esker.compose("auto", schedule=[esker.Phase("trust-region")])
    options = {"space": space, "strategy": strategy, "budget": 80, "target": 1e-6}
    assert esker.minimize(evaluate_point, x0, seed=3, **options).stop == "target"


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ({"kernal": "rbf"}, '"kernal" is not in the space. Did you mean "kernel"'),
        ({"kernel": ["rbf", "rfb"]}, "'rfb' is not a value of \"kernel\""),
        ({"degree": 6}, '6 is not a value of "degree"'),
        ({"degree": 2.5}, '2.5 is not a value of "degree"'),
        ({"degree": "2"}, "'2' is not a value"),
        ({"kernel": []}, 'at least one value of "kernel"'),
        ({"c": 1}, '"c" is continuous'),
        ({"new": 0}, "cycle new -> new"),
        ({"degree": 2, "kernel": "rbf"}, 'never active.*"kernel"'),
        ("kernel", "Pass a dict"),
    ],
)
def test_invalid_condition_raises_before_any_evaluation(when, message):
    with pytest.raises(InputError, match=message) as error:
        esker.minimize(pytest.fail, space=SPACE | {"new": Int(0, 1, when=when)})
    assert "new" in str(error.value)


def test_x0_of_inactive_variable_is_its_start_once_active():
    x0 = {"kernel": "linear", "gamma": 0.5, "degree": None}
    optimizer = esker.Optimizer(x0, {"gamma": 1e-9}, space=SPACE, strategy="cma", seed=1)
    assert optimizer.result.x == {"kernel": "linear", "c": 2.0}
    gammas = [x["gamma"] for x in optimizer.ask(30) if "gamma" in x]
    assert gammas
    assert gammas == pytest.approx([0.5] * len(gammas))


@pytest.mark.parametrize("cell", [None, math.nan, "", 99])
def test_value_of_inactive_variable_is_ignored(cell):
    optimizer, blank = esker.Optimizer(space=SPACE, seed=1), dict.fromkeys(SPACE, cell)
    points = optimizer.ask(5)
    optimizer.tell([blank | x for x in reversed(points)], [5, 4, 3, 2, 1])
    assert optimizer.result.x == points[0]
    optimizer.inject(blank | RBF_POINT, 0.5)
    assert optimizer.result.x == RBF_POINT
    optimizer.correct(2, 0.0, x=blank | {"kernel": "linear", "c": 3.0})
    assert optimizer.result.x == {"kernel": "linear", "c": 3.0}
    with pytest.raises(InputError, match='has no "gamma"'):
        optimizer.inject({"kernel": "rbf", "c": 1.0}, 0.0)


@pytest.mark.parametrize("convert", [list, pd.DataFrame])
def test_initial_may_lack_inactive_variables(convert, caplog):
    rows = [{"kernel": "linear", "c": 2.0, "gamma": 0, "value": 3}, RBF_POINT | {"value": 0}]
    rows.append({"kernel": "poly", "c": 2.0, "gamma": 1, "degree": 2, "value": 2})
    assert esker.Optimizer(space=SPACE, initial=convert(rows)).ask(1) == [RBF_POINT]
    assert not caplog.records


def test_saved_run_continues_exactly(tmp_path):
    optimizer = esker.Optimizer(space=SPACE, seed=1)
    optimizer.tell(points := optimizer.ask(8), list(map(evaluate_model, points)))
    optimizer.save(tmp_path / "run.esker")
    assert esker.Optimizer.load(tmp_path / "run.esker").ask(8) == optimizer.ask(8)


def test_store_resumes_and_rejects_changes(tmp_path):
    options = {"space": SPACE, "store": tmp_path / "run.db", "seed": 1, "strategy": "cma"}
    esker.minimize(evaluate_model, budget=30, **options)
    result = esker.minimize(evaluate_model, budget=60, **options)
    assert result.x == esker.read_store(options["store"]).x
    assert result.x == esker.minimize(evaluate_model, budget=60, **options | {"store": None}).x
    frame = pd.DataFrame(result.evaluations)
    assert (frame["degree"].notna() == (frame["kernel"] == "poly")).all()
    assert esker.Optimizer(space=SPACE, initial=frame).ask(1) == [result.x]
    with pytest.raises(InputError, match="verify"):
        esker.minimize(lambda x: evaluate_model(x) + ("degree" in x), budget=70, **options)
    changed = SPACE | {"scaling": Choice([None, "unit"], when={"degree": 3})}
    with pytest.raises(InputError, match=r"its space is \{'scaling'"):
        esker.minimize(evaluate_model, budget=70, **options | {"space": changed})


def test_several_objectives_with_a_constraint_and_workers():
    result = esker.minimize(
        lambda x: [len(x) + x["c"], -x["c"] - x.get("degree", 0)],
        space=SPACE,
        objectives=2,
        constraints=lambda x: x.get("gamma", 0) - 1,
        workers=2,
        budget=40,
        seed=1,
    )
    assert len({len(x) for x in result.x}) > 1
    assert all(map(math.isfinite, map(evaluate_model, result.x)))


@pytest.mark.parametrize("strategy", ["auto", "cma"])
def test_standard_errors_cover_the_active_variables(strategy, tmp_path):
    t = np.linspace(0, 1, 20)
    y = 1 + 2 * t + 0.01 * np.cos(40 * t)
    space = {
        "model": Choice(["constant", "line"]),
        "level": Float(when={"model": "constant"}),
        "offset": Float(-5, 5, when={"model": "line"}),
        "slope": Float(-5, 5, when={"model": "line"}),
    }

    def compute_residuals(x):
        predicted = x["level"] if "level" in x else x["offset"] + x["slope"] * t
        return esker.Evaluation(residuals=predicted - y)

    options = {"space": space, "strategy": strategy, "store": tmp_path / "run.db", "seed": 1}
    x0 = {"model": "line", "level": 50, "offset": 1, "slope": 1}
    result = esker.minimize(
        compute_residuals, x0, 0.3, budget=60 if strategy == "auto" else 300, **options
    )
    errors = np.sqrt(np.polyfit(t, y, 1, cov=True)[1].diagonal())
    for each in (result, esker.read_store(options["store"])):
        expected = {"offset": errors[1], "slope": errors[0]}
        assert each.x_standard_errors == pytest.approx(expected, rel=0.05)


def test_linear_constraint_applies_only_to_unconditional_variables():
    space = SPACE | {"d": Float(0, 4), "e": Float(0, 1, when={"kernel": "rbf"})}
    seen = []

    def evaluate_point(x):
        seen.append(x)
        return (x["c"] - 3) ** 2 + x.get("e", 0.5)

    constraint = LinearConstraint([[0, 0, 1, 0, 0, 1, 0]], 2, 2)
    result = esker.minimize(evaluate_point, space=space, constraints=constraint, budget=40, seed=1)
    assert result.violation == 0
    assert [x["c"] + x["d"] for x in seen] == pytest.approx([2] * len(seen))
    with pytest.raises(InputError, match=r'"e" = .*without when'):
        esker.Optimizer(space=space, constraints=LinearConstraint([[0, 0, 1, 0, 0, 0, 1]], ub=2))


def test_program_receives_empty_string_for_inactive_variable(tmp_path):
    code = "import json, sys; print(len(json.load(sys.stdin)) + 10 * sys.argv[1:].count(''))"
    program = esker.Program([sys.executable, "-c", code, "{degree:d}", "{scaling}"], here=tmp_path)
    result = esker.minimize(program, space=FINITE_SPACE, budget=1)
    assert (result.x, result.fun) == ({"kernel": "linear"}, 21)
