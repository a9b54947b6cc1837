"""Learn a linear policy that balances Gymnasium's cart and pole."""

import gymnasium
import numpy as np

import esker


def compute_mean_reward(weights, episodes=range(5)):
    """Use the same initial states for each policy, so that they are compared fairly."""
    environment, total = gymnasium.make("CartPole-v1"), 0.0
    for episode in episodes:
        (observation, _), is_done = environment.reset(seed=episode), False
        while not is_done:
            observation, reward, is_terminated, is_truncated, _ = environment.step(
                int(weights @ observation > 0)
            )
            total, is_done = total + reward, is_terminated or is_truncated
    return total / len(episodes)


def main():
    return esker.minimize(
        compute_mean_reward,
        np.zeros(4),
        1.0,
        strategy="cem",
        maximize=True,
        target=500,
        budget=2000,
        seed=1,
    )


if __name__ == "__main__":
    result = main()
    print(f"mean reward {result.fun:g} after {result.nfev} evaluations")
    print(f"mean reward {compute_mean_reward(result.x, range(100, 120)):g} on new initial states")
