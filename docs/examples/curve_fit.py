"""Fit a damped oscillation to data with outliers. The frequency has many local minima."""

import numpy as np

import esker

TIMES = np.linspace(0, 0.02, 200)
TRUE_PARAMETERS = {"amplitude": 3e-3, "decay": 120.0, "frequency": 440.0, "phase": 0.8}


def evaluate_model(amplitude, decay, frequency, phase):
    return amplitude * np.exp(-decay * TIMES) * np.cos(2 * np.pi * frequency * TIMES + phase)


ERRORS = 3e-5 * np.random.default_rng(0).standard_t(2, len(TIMES))
MEASURED = evaluate_model(**TRUE_PARAMETERS) + ERRORS


def main():
    space = esker.Space(
        amplitude=esker.Float(1e-4, 1e-1, log=True),
        decay=esker.Float(10, 1e3, log=True),
        frequency=esker.Float(50, 1000),
        phase=esker.Float(-np.pi, np.pi),
    )
    return esker.minimize(
        lambda x: abs(evaluate_model(**x) - MEASURED).mean(), space=space, budget=10_000, seed=1
    )


if __name__ == "__main__":
    result = main()
    for name, value in result.x.items():
        print(f"{name} = {value:.4g} (true value {TRUE_PARAMETERS[name]:g})")
