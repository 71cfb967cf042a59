"""SF on rewards that it never trained on, against a specialist for each.

    OMP_NUM_THREADS=1 python benchmarks/transfer.py pendulum | rooms | pixels | coverage [seeds...]

In Pendulum the specialist is SF trained on that reward as the env's own. In FourRooms it is the exact optimum.
"""

import sys
import time

import gymnasium as gym
import numpy as np
from scipy.sparse.csgraph import shortest_path
from stable_baselines3.common.env_util import make_vec_env

from sr_agents import SF, Dataset

#: Each pays at most 1, and about 0 for ignoring the task, so that a ratio of returns has a meaning.
PENDULUM_REWARDS = {
    "spin left": lambda observations: observations[..., 2] / 8,
    "spin right": lambda observations: -observations[..., 2] / 8,
    "hang still": lambda observations: np.exp(-2 * (1 + observations[..., 0]) - observations[..., 2] ** 2 / 2),
}
PENDULUM_STEPS, SPECIALIST_STEPS, ROOMS_STEPS, EPISODE_STEPS = 8_000, 3_000, 4_000, 100


class Repaid(gym.Wrapper):
    def __init__(self, env, reward):
        super().__init__(env)
        self.reward = reward

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, float(self.reward(observation)), *rest


def pendulum_return(model, reward):
    env = make_vec_env("Pendulum-v1", 10, seed=10_000, wrapper_class=Repaid, wrapper_kwargs={"reward": reward})
    observations, total = env.reset(), 0.0
    for _ in range(200):
        observations, rewards, *_ = env.step(model.predict(observations, deterministic=True)[0])
        total += rewards.mean()
    return total


def pendulum(seeds):
    specialists = {}
    for name, reward in PENDULUM_REWARDS.items():
        env = Repaid(gym.make("Pendulum-v1"), reward)
        model = SF("MlpPolicy", env, seed=0, transfer_interval=SPECIALIST_STEPS).learn(SPECIALIST_STEPS)
        specialists[name] = pendulum_return(model, reward)
    print("specialists' returns:", {name: round(float(score), 1) for name, score in specialists.items()})
    for seed in seeds:
        envs = {"swing-up": "Pendulum-v1", "no reward": Repaid(gym.make("Pendulum-v1"), lambda _: 0)}
        models = {trained_on: SF("MlpPolicy", env, seed=seed).learn(PENDULUM_STEPS) for trained_on, env in envs.items()}
        yield {
            f"{name} after {trained_on}": pendulum_return(model.set_task(reward=reward), reward) / specialists[name]
            for trained_on, model in models.items()
            for name, reward in PENDULUM_REWARDS.items()
        }


def reach(model, grid, goal):
    """From every other cell: the share that gets to `goal`, and the return for `0.95^steps` over the best possible."""
    moves = grid.transition_matrix()
    observations = np.array([grid.observation_of(tuple(cell)) for cell in grid.cells])
    actions = model.predict(observations, deterministic=True)[0]
    following, starts = moves[np.arange(len(moves)), actions].argmax(1), np.delete(np.arange(len(moves)), goal)
    states, steps = starts, np.full(len(starts), np.inf)
    for step in range(1, EPISODE_STEPS + 1):
        states = following[states]
        steps[(states == goal) & np.isinf(steps)] = step
    return np.isfinite(steps).mean(), (0.95**steps).mean() / (0.95 ** shortest_path(moves.max(1))[starts, goal]).mean()


def rooms(seeds, policy="MlpPolicy", obs_type="index"):
    for seed in seeds:
        env = gym.make("SR/FourRooms-v0", obs_type=obs_type)
        model, grid, scores = SF(policy, env, seed=seed).learn(ROOMS_STEPS), env.unwrapped, []
        for goal in np.random.default_rng(seed).choice(len(grid.cells), 20, replace=False):
            cell = tuple(grid.cells[goal].tolist())
            paying = gym.make("SR/FourRooms-v0", obs_type=obs_type, rewards={cell: 1.0}).unwrapped
            as_goal = reach(model.set_task(goal=grid.observation_of(cell)), grid, goal)
            scores.append([*as_goal, *reach(model.set_task(reward=paying.reward_function), grid, goal)])
        names = ("goal= success", "goal= return", "reward= success", "reward= return")
        yield dict(zip(names, np.mean(scores, 0), strict=True))


def pixels(seeds):
    return rooms(seeds, "CnnPolicy", "image")


def coverage(seeds):
    """The share of a maze's cells seen while there is no reward, against uniformly random actions."""
    mazes = {"SR/LargeMaze-v0": ({"start": (1, 1)}, 3_000, 1, 168), "SR/pointmaze-large-v0": ({}, 15_000, 4, 46)}
    for seed in seeds:
        row = {}
        for env_id, (options, steps, cell_size, n_cells) in mazes.items():
            env = Repaid(gym.make(env_id, **options), lambda _: 0)
            explored = SF("MlpPolicy", env, seed=seed, gradient_steps=0).learn(steps).replay_buffer
            for name, data in (("explorer", explored), ("random", Dataset.collect(env, steps, seed=seed))):
                row[f"{env_id} {name}"] = len(np.unique(np.round(data.states / cell_size), axis=0)) / n_cells
        yield row


if __name__ == "__main__":
    rows = []
    benchmark = {"pendulum": pendulum, "rooms": rooms, "pixels": pixels, "coverage": coverage}[sys.argv[1]]
    for row in benchmark(map(int, sys.argv[2:] or range(5))):
        rows.append(row)
        print({name: f"{share:.0%}" for name, share in row.items()}, f"{time.process_time():.0f} CPU s", flush=True)
    print("mean:", {name: f"{np.mean([row[name] for row in rows]):.0%}" for name in rows[0]})
