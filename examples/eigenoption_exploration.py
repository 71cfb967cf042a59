"""Learn the SR from a random walk, draw its eigenvectors, then use them to find a sparse goal sooner."""

from itertools import cycle

import gymnasium as gym
import numpy as np

from sr_agents import SR, Dataset
from sr_agents.plots.tabular import plot_eigenvectors, plot_options
from sr_agents.tabular import EigenoptionActions, EigenvectorReward, SRNormBonus

#: The map, the start, the goal and the length of the walk that the SR learns from.
WORLDS = {"Walls5x5": ((0, 0), (4, 4), 10_000), "FourRooms": ((1, 1), (11, 11), 100_000)}
N_OPTIONS, MOST_STEPS = 8, 10_000


def learn_from_a_walk(name, n_steps):
    """The walk is on the bare map, with no reward and no goal."""
    env = gym.make("SR/GridWorld-v0", layout=gym.make(f"SR/{name}-v0").unwrapped.walls)
    return SR("MlpPolicy", env, gamma=0.9).learn_offline(Dataset.collect(env, n_steps, seed=0))


def steps_to_goal(envs, seed):
    """Env steps until ε-greedy Q-learning first arrives. With no reward to learn from, it is a random walk.

    Episodes take turns among `envs`, each with a table of its own.
    """
    rng, steps = np.random.default_rng(seed), 0
    turns = cycle((env, np.zeros((env.observation_space.n, env.action_space.n))) for env in envs)
    while True:
        env, q = next(turns)
        (state, _), truncated = env.reset(), False
        while not truncated:
            candidates = np.flatnonzero((q[state] == q[state].max()) | (rng.random() < 0.1))
            action = candidates[rng.integers(len(candidates))]
            arrival, reward, terminated, truncated, info = env.step(action)
            steps += info.get("env_steps", 1)
            if terminated or steps >= MOST_STEPS:
                return steps
            q[state, action] += 0.5 * (reward + 0.9 * q[arrival].max() - q[state, action])
            state = arrival


def compare(name, start, goal, options, n_seeds):
    def task():
        return gym.make(f"SR/{name}-v0", start=start, goal=goal)

    explorers = {
        "primitive actions": lambda: [task()],
        "eigenoptions": lambda: [EigenoptionActions(task(), options)],
        "eigenvector rewards": lambda: [EigenvectorReward(task(), option.eigenvector) for option in options[:4]],
        "SR-norm bonus": lambda: [SRNormBonus(task(), centred=True)],
    }
    return {label: [steps_to_goal(make(), seed) for seed in range(n_seeds)] for label, make in explorers.items()}


def main(n_seeds=20):
    results = {}
    for name, (start, goal, n_steps) in WORLDS.items():
        model, env = learn_from_a_walk(name, n_steps), gym.make(f"SR/{name}-v0")
        options = model.eigenoptions(N_OPTIONS)
        plot_eigenvectors(env, model.successor_matrix(), k=4).savefig(f"{name}_eigenvectors.png", dpi=70)
        plot_options(env, options).savefig(f"{name}_options.png", dpi=70)
        results[name] = compare(name, start, goal, options, n_seeds)
        print(f"{name}: env steps to first find the goal, over {n_seeds} seeds")
        for label, steps in results[name].items():
            low, median, high = np.percentile(steps, [25, 50, 75])
            print(f"  {label:19} median {median:6,.0f}   quartiles {low:,.0f} to {high:,.0f}")
    return results


if __name__ == "__main__":
    main()
