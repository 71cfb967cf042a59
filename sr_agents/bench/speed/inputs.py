"""The small and large inputs, and models trained on them. A call's time hardly depends on how well a model acts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3 import DQN, SAC

import sr_agents
from sr_agents.common.names import make_env
from sr_agents.data.dataset import Dataset

DEEP_AGENTS = ("SF", "FB", "FBPiSwitch", "ChainSwitch")
_UPDATES = 12


@dataclass(frozen=True)
class Problem:
    label: str
    env_id: str
    #: Maps a seed to the training data.
    data: Callable[[int], Dataset]

    def trained(self, agent: str, data: Dataset, seed: int) -> Any:
        """One of our agents on its defaults, after a few updates."""
        model = getattr(sr_agents, agent)("MlpPolicy", self.env_id, seed=seed, device="cpu")
        return model.learn_offline(data, None if agent == "SR" else _UPDATES)

    def peer(self, seed: int, **env_arguments: Any) -> Any:
        """SB3's DQN or SAC on its defaults, whichever fits the env."""
        env = make_env(self.env_id, **env_arguments)
        policy = "MlpPolicy" if env.observation_space.shape is not None else "MultiInputPolicy"
        return (SAC if env.action_space.shape else DQN)(policy, env, buffer_size=10_000, seed=seed, device="cpu")


def _generated(name: str, episodes: int | None, _: int) -> Dataset:
    return Dataset.generate(name, episodes=episodes)  # one file serves every seed, as in OGBench


def _collected(env_id: str, n_steps: int, seed: int) -> Dataset:
    return Dataset.collect(env_id, n_steps, seed=seed)


#: Small observations and much data; larger observations and actions; discrete actions; a table.
POINT = Problem("pointmaze-giant", "SR/pointmaze-giant-v0", partial(_generated, "pointmaze-giant-navigate-v0", None))
ANT = Problem("antmaze-medium", "SR/antmaze-medium-v0", partial(_generated, "antmaze-medium-navigate-v0", 20))
CART = Problem("CartPole", "CartPole-v1", partial(_collected, "CartPole-v1", 5000))
GRID = Problem("FourRooms", "SR/FourRooms-v0", partial(_collected, "SR/FourRooms-v0", 20_000))


def drawn_states(data: Dataset, n: int, seed: int) -> np.ndarray:
    return data.states[np.random.default_rng(seed).integers(len(data.states), size=n)]


def pillared_room(side: int) -> np.ndarray:
    """The walls of a square room with a pillar on every third row and column."""
    walls = np.ones((side + 2, side + 2), int)
    walls[1:-1, 1:-1] = 0
    walls[2::3, 2::3] = 1
    return walls
