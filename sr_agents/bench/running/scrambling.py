"""Hiding how the state is written: observations rotated at random, rescaled and padded with noise."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.stats import ortho_group

from sr_agents.agents.environments import SpacesOnly
from sr_agents.data.dataset import Dataset

_NOISE_ENTRIES = 8


class Scrambler:
    """Scrambles a dataset, and then stands between the model trained on it and an env that is left as it is."""

    model: Any

    def __init__(self, env: gym.Env, seed: int) -> None:
        if not isinstance(env.observation_space, gym.spaces.Box) or len(env.observation_space.shape) != 1:
            raise ValueError("scrambled needs observations that are vectors.")
        self.rng, width = np.random.default_rng(seed), env.observation_space.shape[0] + _NOISE_ENTRIES
        self.mixing = ortho_group.rvs(width, random_state=self.rng) * 10 ** self.rng.uniform(-1, 1, width)
        self.env = SpacesOnly(gym.spaces.Box(-np.inf, np.inf, (width,)), env.action_space)

    def __call__(self, observations: np.ndarray, noise: float = 1.0) -> np.ndarray:
        padding = noise * self.rng.standard_normal((*observations.shape[:-1], _NOISE_ENTRIES), np.float32)
        return np.concatenate([observations, padding], -1) @ self.mixing.astype(np.float32)

    def dataset(self, data: Dataset) -> Dataset:
        episodes = data.episodes()
        return Dataset(replace(episodes, states=self(episodes.states)))

    def predict(self, observations: Any, **arguments: Any) -> Any:
        if not isinstance(observations, dict):
            return self.model.predict(self(observations), **arguments)
        goals = self(observations["desired_goal"], noise=0)  # a goal must not change from step to step
        return self.model.predict(
            {"observation": self(observations["observation"]), "desired_goal": goals}, **arguments
        )
