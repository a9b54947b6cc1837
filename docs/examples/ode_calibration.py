"""Calibrate the rate constants of the reactions A ⇌ B and 2 B → C against noisy concentrations."""

import numpy as np
from scipy.integrate import solve_ivp

import esker

TIMES = np.linspace(0.5, 20, 25)
TRUE_RATES = {"forward": 0.8, "backward": 0.15, "dimerization": 0.4}
MEASUREMENT_ERROR = 0.005


def simulate_concentrations(forward, backward, dimerization):
    def compute_derivatives(_, concentrations):
        a, b = concentrations
        net_rate = forward * a - backward * b
        return -net_rate, net_rate - 2 * dimerization * b**2

    return solve_ivp(compute_derivatives, (0, 20), [1, 0], "LSODA", TIMES, rtol=1e-8, atol=1e-10).y


MEASURED = np.random.default_rng(0).normal(simulate_concentrations(**TRUE_RATES), MEASUREMENT_ERROR)


def main():
    return esker.minimize(
        lambda rates: esker.Evaluation(residuals=simulate_concentrations(**rates) - MEASURED),
        space=dict.fromkeys(TRUE_RATES, esker.Float(1e-3, 1e2, log=True)),
        budget=80,
        seed=1,
    )


if __name__ == "__main__":
    result = main()
    for name, rate in result.x.items():
        print(f"{name} = {rate:.4f} ± {result.x_standard_errors[name]:.4f}")
