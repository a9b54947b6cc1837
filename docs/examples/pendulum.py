"""Swing up a pendulum by model-predictive control, with a motor too weak to lift it directly."""

import numpy as np

import esker

DT, MAX_TORQUE, HORIZON = 0.05, 2.0, 30


def simulate_step(angle, speed, torque):
    """One step of a uniform rod of 1 kg and 1 m. The angle is 0 upright."""
    speed = np.clip(speed + (15 * np.sin(angle) + 3 * torque) * DT, -8, 8)
    return (angle + speed * DT + np.pi) % (2 * np.pi) - np.pi, speed


def compute_costs(plans, angle, speed):
    """The cost of each plan, for plans of the shape (k, horizon, actions)."""
    total = 0.0
    for torque in plans[:, :, 0].T:
        angle, speed = simulate_step(angle, speed, torque)
        total += angle**2 + 0.1 * speed**2 + 0.001 * torque**2
    return total


def swing_up(strategy, seed=0):
    """The angles over 8 seconds, from hanging down."""
    optimizer = esker.Optimizer(
        np.zeros((HORIZON, 1)), bounds=(-MAX_TORQUE, MAX_TORQUE), strategy=strategy, seed=seed
    )
    angle, speed, angles = np.pi, 0.0, []
    for _ in range(160):
        for _ in range(3):
            plans = optimizer.ask()
            optimizer.tell(plans, compute_costs(plans, angle, speed))
        # iCEM acts on its best plan, and MPPI on the weighted average.
        plan = optimizer.result.x if strategy == "icem" else optimizer.mean
        angle, speed = simulate_step(angle, speed, plan[0, 0])
        angles.append(angle)
        optimizer.reset(shift=1)
    return np.array(angles)


if __name__ == "__main__":
    tilts = {strategy: abs(swing_up(strategy)) for strategy in ("icem", "mppi")}
    for strategy, tilt in tilts.items():
        time_upright = np.flatnonzero(tilt > 0.3)[-1] * DT
        print(f"{strategy}: upright after {time_upright:.1f} s, {tilt[-1]:.3f} rad off at the end")
