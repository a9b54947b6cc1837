"""From the (1+1)-ES to CMA-ES, one idea at a time, on Rosenbrock's function."""

import numpy as np

import esker
from esker_plugins.functions import rosenbrock

STEPS = {
    "one-plus-one": "one parent, one child, and the 1/5 success rule",
    "mu-lambda-es": "a population, whose better half is averaged",
    "csa-es": "a step size that follows the path of the mean",
    "mini-cma": "a covariance, which learns the direction of the valley",
}


def main():
    """The median value after 3000 evaluations."""
    return {
        name: np.median(
            [
                esker.minimize(rosenbrock, [-1] * 5, 0.5, strategy=name, budget=3000, seed=seed).fun
                for seed in range(5)
            ]
        )
        for name in STEPS
    }


if __name__ == "__main__":
    for name, value in main().items():
        print(f"{name:>12}  {value:8.1e}  {STEPS[name]}")
