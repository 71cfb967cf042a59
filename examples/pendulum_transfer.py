"""Train SF to swing a pendulum up, as SAC would. Then make it spin either way, with no more training."""

import gymnasium as gym
import numpy as np

from sr_agents import SF


def mean_state(model):
    """The mean height and angular speed over the second half of an episode."""
    env = gym.make("Pendulum-v1")
    observations = [env.reset(seed=0)[0]]
    for _ in range(200):
        observations.append(env.step(model.predict(observations[-1], deterministic=True)[0])[0])
    height, _, speed = np.mean(observations[100:], 0)
    return height, speed


def main():
    model = SF("MlpPolicy", "Pendulum-v1", seed=0).learn(10_000)
    tasks = {
        "the env's reward": {},
        "spin left": {"reward": lambda observations: observations[:, 2]},
        "spin right": {"reward": lambda observations: -observations[:, 2]},
        "hang still": {"goal": [-1.0, 0.0, 0.0]},
    }
    for name, task in tasks.items():
        height, speed = mean_state(model.set_task(**task))
        print(f"{name}: height {height:+.2f}, speed {speed:+.2f}")


if __name__ == "__main__":
    main()
