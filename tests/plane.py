"""A small continuous maze, for the agents that steer."""

import gymnasium as gym
import numpy as np

from sr_agents import Dataset

HAIRPIN = ["#########", "#.......#", "#######.#", "#.......#", "#########"]
TWO_WAYS = ["#######", "#.....#", "#.###.#", "#.....#", "#######"]


class Plane(gym.Env):
    """A point that slides along the walls of a text map. `L` ends the episode, and `T` jumps to (1, 1)."""

    def __init__(self, rows, mixing=None):
        self.map = np.array([list(row) for row in rows])
        self.mixing = np.eye(2) if mixing is None else mixing
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.mixing),))
        self.action_space = gym.spaces.Box(-1, 1, (2,))

    def at(self, position):
        return self.map[tuple(np.rint(position).astype(int))]

    def observe(self, position):
        return self.mixing @ np.r_[position, self.np_random.normal(size=len(self.mixing) - 2)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.array(
            options["start"] if options else self.np_random.choice(np.argwhere(self.map == ".")), float
        )
        return self.observe(self.position), {}

    def step(self, action):
        for move in np.diag(0.1 * action):
            if self.at(self.position + move) != "#":
                self.position = self.position + move
        if self.at(self.position) == "T":
            self.position = np.ones(2)
        return self.observe(self.position), 0.0, self.at(self.position) == "L", False, {}


def wandering(env, transitions=20_000):
    rng, heading = np.random.default_rng(0), np.zeros(2)

    def wander(_):
        if rng.random() < 0.1 or not heading.any():
            heading[:] = rng.uniform(-1, 1, 2)
        return np.clip(heading + 0.2 * rng.normal(size=2), -1, 1)

    return Dataset.collect(gym.wrappers.TimeLimit(env, 100), transitions, wander, seed=0)


def drive(model, env, start, steps=320, remember=True):
    observation, state, path = env.reset(options={"start": start})[0], None, []
    for _ in range(steps):
        action, state = model.predict(observation, state if remember else None, deterministic=True)
        observation, _, terminated, _, _ = env.step(action)
        path.append(env.position)
        if terminated:
            break
    return np.array(path)


def ends_at(path, place):
    return np.linalg.norm(path[-20:] - place, axis=1).max() < 0.25
