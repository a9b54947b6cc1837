"""Tune a PID controller for a heater with a delay, a noisy sensor and disturbances."""

from collections import deque

import numpy as np

import esker

TIME_STEP, SET_POINT = 0.5, 1.0


def simulate_heater(gains, rng):
    """The mean error, plus a penalty on changes of the power."""
    heater = room = integral = last_reading = last_power = cost = 0.0
    delay_line = deque([0.0] * 4)
    for sensor_noise, disturbance in rng.normal(0, [0.01, 0.05], (120, 2)).tolist():
        reading = room + sensor_noise
        error, derivative = SET_POINT - reading, (reading - last_reading) / TIME_STEP
        requested_power = gains["p"] * error + gains["i"] * integral - gains["d"] * derivative
        power = min(max(requested_power, 0), 3)
        integral += error * TIME_STEP * (power == requested_power)
        delay_line.append(power)
        heater += (delay_line.popleft() - heater) * TIME_STEP / 3
        room += (heater - room + disturbance) * TIME_STEP / 10
        cost += abs(SET_POINT - room) + 0.1 * abs(power - last_power)
        last_reading, last_power = reading, power
    return cost / 120


def main():
    rng = np.random.default_rng(0)
    space = esker.Space({name: esker.Float(0.01, 30, log=True) for name in "pid"})
    # auto detects the noise, and reports an independent estimate with its standard error.
    return esker.minimize(
        lambda gains: simulate_heater(gains, rng), space=space, budget=2000, seed=1
    )


if __name__ == "__main__":
    result = main()
    print(f"cost = {result.fun:.4f} ± {result.standard_error:.4f}")
    for name, gain in result.x.items():
        print(f"{name} = {gain:.3g}")
