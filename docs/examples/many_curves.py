"""Fit a peak to the readings of each of 2,000 sensors, all in one batch."""

import numpy as np

import esker

POSITIONS = np.linspace(-5, 5, 32)
BOUNDS = [(0, 5), (-4, 4), (0.3, 3)]  # height, centre and width


def evaluate_peaks(parameters):
    """The curve for each row of `parameters`, which may have any leading axes."""
    height, centre, width = (parameters[..., i, None] for i in range(3))
    return height * np.exp(-(((POSITIONS - centre) / width) ** 2))


def main(sensor_count=2000):
    """The true parameters, and the result of the fit."""
    rng = np.random.default_rng(0)
    true_parameters = rng.uniform([1, -3, 0.7], [4, 3, 2], (sensor_count, 3))
    readings = evaluate_peaks(true_parameters) + rng.normal(0, 0.02, (sensor_count, len(POSITIONS)))

    def compute_errors(points):  # (sensors, k, 3) -> (sensors, k)
        return abs(evaluate_peaks(points) - readings[:, None]).mean(axis=-1)

    peak_positions = POSITIONS[readings.argmax(axis=1)]
    x0 = np.column_stack([readings.max(axis=1), peak_positions, np.ones(sensor_count)])
    result = esker.minimize_batch(compute_errors, x0, 0.3, bounds=BOUNDS, budget=700, seed=1)
    return true_parameters, result


if __name__ == "__main__":
    true_parameters, result = main()
    print("largest error of each parameter:", abs(result.x - true_parameters).max(axis=0))
