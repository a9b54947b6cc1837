"""Swing up 256 pendulums by model-predictive control, with one batch that plans for all."""

import numpy as np

import esker

DT, MAX_TORQUE, HORIZON = 0.05, 2.0, 30


def simulate_step(angle, speed, torque):
    """One step of uniform rods of 1 kg and 1 m. The angle is 0 upright."""
    speed = np.clip(speed + (15 * np.sin(angle) + 3 * torque) * DT, -8, 8)
    return (angle + speed * DT + np.pi) % (2 * np.pi) - np.pi, speed


def compute_costs(plans, angles, speeds):
    """The (environments, k) costs of plans of the shape (environments, k, horizon, actions)."""
    angles, speeds, total = angles[:, None], speeds[:, None], 0.0
    for torques in np.moveaxis(plans[..., 0], -1, 0):
        angles, speeds = simulate_step(angles, speeds, torques)
        total += angles**2 + 0.1 * speeds**2 + 0.001 * torques**2
    return total


def main(environment_count=256):
    """The angles after 8 seconds, from random ones."""
    angles = np.random.default_rng(0).uniform(-np.pi, np.pi, environment_count)
    speeds, plans = np.zeros(environment_count), np.zeros((environment_count, HORIZON, 1))
    batch = esker.BatchOptimizer(plans, strategy="mppi", bounds=(-MAX_TORQUE, MAX_TORQUE), seed=1)
    for _ in range(160):
        for _ in range(3):
            plans = batch.ask()
            batch.tell(plans, compute_costs(plans, angles, speeds))
        angles, speeds = simulate_step(angles, speeds, batch.mean[:, 0, 0])
        batch.reset(shift=1)
    return angles


if __name__ == "__main__":
    print(f"{np.mean(abs(main()) < 0.3):.0%} of the pendulums are upright")
