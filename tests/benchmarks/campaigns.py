"""Short campaigns with default settings, beside Optuna's samplers: the true value at the result.

Usage: python tests/benchmarks/campaigns.py [SEED_COUNT]

Optuna's GPSampler needs PyTorch, and is left out without it.
"""

import importlib.util
import sys
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import optuna
from sklearn import datasets, ensemble, linear_model, neighbors, svm, tree
from timing import print_table

import esker
from esker_plugins.functions import rastrigin

INPUTS, TARGETS = datasets.make_friedman1(450, 7, noise=0.5, random_state=0)


class Campaign(NamedTuple):
    variables: dict  # name: (low, high, is logarithmic) or options, and optionally a condition
    function: Callable
    budget: int
    batch_size: int = 1
    noise: float = 0.0


@cache
def compute_validation_error(model, **x):
    regressor = {
        "ridge": lambda: linear_model.Ridge(x["alpha"]),
        "neighbors": lambda: neighbors.KNeighborsRegressor(x["count"]),
        "tree": lambda: tree.DecisionTreeRegressor(max_depth=x["depth"], random_state=0),
        "boosting": lambda: ensemble.GradientBoostingRegressor(
            n_estimators=30, learning_rate=x["rate"], max_depth=x["depth"], random_state=0
        ),
        "svr": lambda: svm.SVR(C=x["cost"], gamma=x["gamma"], max_iter=20_000),
    }[model]()
    predictions = regressor.fit(INPUTS[:250], TARGETS[:250]).predict(INPUTS[250:])
    return float(np.sqrt(np.mean((predictions - TARGETS[250:]) ** 2)))


def compute_lost_yield(temperature, hours, polar_fraction, loading, catalyst):
    """A → B → C with first-order kinetics, where B is the product."""
    activity, selectivity, polarity = {
        "Pd": (1.0, 12, 0.3),
        "Ni": (0.3, 25, 0.7),
        "Cu": (0.6, 5, 0.5),
        "Fe": (0.1, 8, 0.2),
    }[catalyst]
    warmth = 1 / 350 - 1 / (273 + temperature)
    solvent_effect = np.exp(-8 * (polar_fraction - polarity) ** 2)
    formation = activity * solvent_effect * loading / (1 + loading) * np.exp(5000 * warmth)
    decay = activity / selectivity * np.exp(7000 * warmth)
    difference = np.exp(-decay * hours) - np.exp(-formation * hours)
    return 100 - 100 * formation / (formation - decay) * difference


CAMPAIGNS = {
    "Five regressors, RMSE, 60 trials": Campaign(
        {
            "model": (["ridge", "neighbors", "tree", "boosting", "svr"],),
            "alpha": ((1e-4, 1e3, True), ["ridge"]),
            "count": ((1, 50, True), ["neighbors"]),
            "depth": ((1, 10, False), ["tree", "boosting"]),
            "rate": ((1e-3, 1.0, True), ["boosting"]),
            "cost": ((1e-2, 1e4, True), ["svr"]),
            "gamma": ((1e-4, 1e2, True), ["svr"]),
        },
        compute_validation_error,
        60,
    ),
    "A reaction + N(0, 2²), lost yield in %, 5 × 8": Campaign(
        {
            "temperature": ((20.0, 140.0, False),),
            "hours": ((0.5, 24.0, True),),
            "polar_fraction": ((0.0, 1.0, False),),
            "loading": ((0.2, 5.0, False),),
            "catalyst": (["Pd", "Ni", "Cu", "Fe"],),
        },
        compute_lost_yield,
        40,
        8,
        2.0,
    ),
    "Rastrigin, n = 10, 100 evaluations": Campaign(
        {f"x{i}": ((-3.0, 6.0, False),) for i in range(10)},
        lambda **x: float(rastrigin(np.array(list(x.values())))),
        100,
    ),
}


def solve_with_esker(campaign, observe, seed, strategy):
    def create_variable(values, models=None):
        when = {"model": models} if models else None
        if isinstance(values, list):
            return esker.Choice(values)
        kind = esker.Int if isinstance(values[0], int) else esker.Float
        return kind(*values[:2], log=values[2], when=when)

    space = esker.Space(**{k: create_variable(*v) for k, v in campaign.variables.items()})
    optimizer = esker.Optimizer(space=space, budget=campaign.budget, seed=seed, strategy=strategy)
    while not optimizer.done:
        points = optimizer.ask(campaign.batch_size if campaign.batch_size > 1 else None)
        optimizer.tell(optimizer.asked, [observe(x) for x in points])
    return optimizer.result.x


def solve_with_optuna(campaign, observe, seed, sampler):
    def suggest_point(trial):
        for name, (values, *models) in campaign.variables.items():
            if isinstance(values, list):
                trial.suggest_categorical(name, values)
            elif not models or trial.params["model"] in models[0]:
                suggest = trial.suggest_int if isinstance(values[0], int) else trial.suggest_float
                suggest(name, *values[:2], log=values[2])
        return trial.params

    study = optuna.create_study(sampler=sampler(seed=seed))
    for _ in range(campaign.budget // campaign.batch_size):
        trials = [study.ask() for _ in range(campaign.batch_size)]
        for trial, point in zip(trials, list(map(suggest_point, trials)), strict=True):
            study.tell(trial, observe(point))
    return study.best_params


SOLVERS = {
    "`auto`": partial(solve_with_esker, strategy="auto"),
    "`bayesian`": partial(solve_with_esker, strategy="bayesian"),
    "`GPSampler`": partial(solve_with_optuna, sampler=optuna.samplers.GPSampler),
    "`TPESampler`": partial(solve_with_optuna, sampler=optuna.samplers.TPESampler),
    "`RandomSampler`": partial(solve_with_optuna, sampler=optuna.samplers.RandomSampler),
}
if not importlib.util.find_spec("torch"):
    del SOLVERS["`GPSampler`"]


def run_campaign(campaign, solve, seed):
    """Return the true value at the result, and the solver's seconds for one of the last points."""
    rng, times = np.random.default_rng([seed, 1]), []

    def observe(point):
        start = time.process_time()
        value = campaign.function(**point) + campaign.noise * rng.normal()
        times.append((start, time.process_time()))
        return value

    point = solve(campaign, observe, seed)
    starts, ends = np.transpose(times[-17:])
    return campaign.function(**point), (starts[1:] - ends[:-1]).mean()


def summarize_runs(campaign, solve, seed_count):
    runs = [run_campaign(campaign, solve, seed) for seed in range(seed_count)]
    value, seconds = np.median(runs, axis=0)
    return f"{value:.3g} ({1000 * seconds:.0f} ms)"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed_count = int(sys.argv[1]) if len(sys.argv) > 1 else 9
    rows = [
        [name, *(summarize_runs(campaign, solve, seed_count) for solve in SOLVERS.values())]
        for name, campaign in CAMPAIGNS.items()
    ]
    print_table(["median", *SOLVERS], rows)
