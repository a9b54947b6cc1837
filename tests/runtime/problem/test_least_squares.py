"""Residuals, and the standard errors that follow from them."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, curve_fit

import esker
from esker import Evaluation, Float
from esker_runtime.problem import residuals

TIMES = np.linspace(0, 4, 30)


def predict(times, amplitude, rate, offset):
    return amplitude * np.exp(-rate * times) + offset


MEASURED = predict(TIMES, 250, 1.3, 5) + np.random.default_rng(0).normal(0, 2, 30)
X0 = [100, 1, 1]
BEST, COVARIANCE = curve_fit(predict, TIMES, MEASURED, X0)
ERRORS = np.sqrt(COVARIANCE.diagonal())


def fit(x):
    return Evaluation(residuals=predict(TIMES, *x) - MEASURED)


@pytest.mark.parametrize("noise", [0, 1e-6])
@pytest.mark.parametrize(("strategy", "budget"), [("auto", 50), ("cma", 800)])
def test_covariance_matches_curve_fit(strategy, budget, noise):
    rng = np.random.default_rng(0)

    def f(x):
        return Evaluation(residuals=rng.normal(fit(x).residuals, noise))

    result = esker.minimize(f, X0, strategy=strategy, budget=budget, seed=1)
    assert result.fun == pytest.approx(result.residuals @ result.residuals)
    assert result.x_covariance == pytest.approx(COVARIANCE, rel=0.02)
    assert "determine" not in result.message


def test_thinned_samples_give_the_same_errors(monkeypatch):
    monkeypatch.setattr(residuals, "MAX_ELEMENT_COUNT", 0)
    result = esker.minimize(fit, X0, strategy="cma", seed=1)
    assert result.x_standard_errors == pytest.approx(ERRORS, rel=1e-3)


def test_errors_have_the_users_units_in_results_stores_and_saved_runs(tmp_path):
    space = {"a": Float(1, 1e4, log=True), "c": Float(5, 5), "k": Float(0, 5)}
    with esker.Optimizer(space=space, budget=60, seed=1, store=tmp_path / "run.db") as optimizer:
        while not optimizer.done:
            points = optimizer.ask()
            optimizer.tell(points, [fit([p["a"], p["k"], p["c"]]) for p in points])
        optimizer.save(tmp_path / "run.esker")
    covariance = curve_fit(lambda t, a, k: predict(t, a, k, 5), TIMES, MEASURED, [100, 1])[1]
    expected = {"c": 0} | dict(zip("ak", np.sqrt(covariance.diagonal()), strict=True))
    loaded = esker.Optimizer.load(tmp_path / "run.esker")
    for result in (optimizer.result, esker.read_store(tmp_path / "run.db"), loaded.result):
        assert result.x_standard_errors == pytest.approx(expected, rel=1e-3)
        assert result.residuals.shape == (30,)


@pytest.mark.parametrize(("strategy", "budget"), [("auto", 80), ("cma", 1500)])
def test_message_names_undetermined_parameters(strategy, budget):
    result = esker.minimize(
        lambda x: fit([x[0] * x[3], x[1], x[2]]),
        [*X0, 1, 1],
        strategy=strategy,
        budget=budget,
        seed=1,
    )
    assert "do not determine x[0], x[3], x[4]:" in result.message
    assert result.x_standard_errors == pytest.approx(
        [np.inf, *ERRORS[1:], np.inf, np.inf], rel=0.02
    )


def test_linear_equality_reduces_the_parameter_count():
    total = LinearConstraint([1, 0, 1], 255, 255)
    result = esker.minimize(fit, [200, 1, 55], constraints=total, strategy="cma", seed=1)
    covariance = curve_fit(lambda t, a, k: predict(t, a, k, 255 - a), TIMES, MEASURED, [200, 1])[1]
    assert result.x_standard_errors == pytest.approx(covariance.diagonal()[[0, 1, 0]] ** 0.5, 1e-3)


def test_vectorized_residuals_match_serial_residuals():
    def fit_batch(points):
        return Evaluation(residuals=np.array([fit(x).residuals for x in points]))

    options = {"strategy": "cma", "budget": 50, "seed": 1}
    batched = esker.minimize(fit_batch, X0, vectorized=True, **options)
    assert (batched.residuals == esker.minimize(fit, X0, **options).residuals).all()


def test_too_few_evaluations_give_no_errors():
    assert esker.minimize(fit, X0, budget=3).x_standard_errors is None


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (lambda x: x, {}, r"Evaluation\(residuals="),
        (lambda x: Evaluation(residuals=[]), {}, "non-empty array"),
        (lambda x: Evaluation(residuals=x * 1j), {}, "complex"),
        (lambda x: Evaluation(-1.0, residuals=x), {}, "Omit value"),
        (lambda x: Evaluation(residuals=x[: 1 + (x[0] > 100)]), {}, "but another has"),
        (fit, {"maximize": True}, "maximize=True"),
    ],
)
def test_invalid_residuals_are_rejected(f, options, message):
    with pytest.raises(esker.InputError, match=message):
        esker.minimize(f, X0, strategy="cma", budget=50, seed=1, **options)


@pytest.mark.parametrize(("start", "degree"), [(2000, 2), (300, 3)])
def test_ill_conditioned_polynomial_matches_polyfit(start, degree):
    times = start + np.arange(25.0)
    measured = 0.02 * (times - times[9]) ** 2 + np.random.default_rng(0).normal(0, 0.1, 25)
    expected, covariance = np.polyfit(times, measured, degree, cov=True)
    result = esker.minimize(
        lambda x: Evaluation(residuals=np.polyval(x, times) - measured),
        np.ones(degree + 1),
        budget=60,
        seed=1,
    )
    errors = np.sqrt(covariance.diagonal())
    assert (abs(result.x - expected) < 0.01 * errors).all()
    assert result.x_standard_errors == pytest.approx(errors, rel=0.01)
    assert "determine" not in result.message and "converged" not in result.message


@pytest.mark.parametrize("amplitude", [100, 104, 109])
def test_huge_residuals_far_from_the_fit_do_not_hide_its_errors(amplitude):
    def predict_slow(times, amplitude, rate):
        return amplitude * np.exp(np.minimum(-rate * 1000 * times, 50))

    covariance = curve_fit(predict_slow, TIMES, MEASURED, [250, 1e-3])[1]
    result = esker.minimize(
        lambda x: Evaluation(residuals=predict_slow(TIMES, *x) - MEASURED),
        [amplitude, 1e-3],
        budget=150,
        seed=1,
    )
    assert result.x_standard_errors == pytest.approx(covariance.diagonal() ** 0.5, rel=0.01)


def test_absolute_sigma_matches_curve_fit_on_a_perfect_fit(tmp_path):
    exact, store = predict(TIMES, 250, 1.3, 5), tmp_path / "run.db"
    covariance = curve_fit(predict, TIMES, exact, X0, np.full(30, 2.0), absolute_sigma=True)[1]

    def run(**options):
        def f(x):
            return Evaluation(residuals=(predict(TIMES, *x) - exact) / 2)

        return esker.minimize(f, X0, budget=60, seed=1, store=store, **options)

    assert (run().x_standard_errors < 1e-6).all()
    for result in run(absolute_sigma=True), esker.read_store(store):
        assert result.x_covariance == pytest.approx(covariance, rel=0.01)
        assert "converged" not in result.message


@pytest.mark.parametrize("strategy", ["auto", "cma"])
def test_message_names_an_active_bound(strategy):
    space = {"a": Float(1, 1e3), "k": Float(1.5, 50, log=True), "c": Float(-9, 50)}
    result = esker.minimize(
        lambda p: fit(list(p.values())), space=space, strategy=strategy, budget=900, seed=1
    )
    assert "ends on the lower bound of k, which" in result.message


def test_message_says_if_the_fit_has_not_converged():
    assert "not converged" in esker.minimize(fit, X0, strategy="cma", budget=100, seed=1).message


@pytest.mark.parametrize("options", [{}, {"strategy": "cma"}, {"workers": 2}])
def test_missing_measurement_is_named_within_few_evaluations(options):
    missing = np.where(np.arange(30) == 17, np.nan, 0)
    with pytest.raises(esker.InputError, match=r"not finite: residuals\[17\]") as caught:
        esker.minimize(
            lambda x: Evaluation(residuals=x[0] * TIMES + missing), X0, seed=1, **options
        )
    assert caught.value.esker_result.nfev <= 14


@pytest.mark.parametrize("sign", [1, -1])
def test_residual_that_is_undefined_only_near_x0_does_not_end_the_run(sign):
    def f(x):
        with np.errstate(invalid="ignore"):
            root = np.sqrt(TIMES + sign * x[3])
        return Evaluation(residuals=np.append(root - np.sqrt(TIMES + 1), x[:3] - 1))

    assert esker.minimize(f, [0, 0, 0, -sign * 0.01], budget=150, seed=1).fun < 1e-12
