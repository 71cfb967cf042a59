"""The data that a run trains on."""

import hashlib
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from sr_agents.bench.config.lookup import open_env
from sr_agents.bench.config.schema import DataSpec, EnvSpec
from sr_agents.data.dataset import Dataset
from sr_agents.envs.gridworld import GridWorld
from sr_agents.envs.ogbench_core import has_ball, is_maze
from sr_agents.envs.topdown import cell_distances, cell_numbers, neighbours

_SEEKING_NOISE, _MEAN_HOLD = 0.3, 10


def dataset_name(env: EnvSpec, kind: str) -> str:
    """OGBench's name for a kind of data in an env, such as "antmaze-large-stitch-v0"."""
    name, _, version = env.id.rpartition("SR/")[2].rpartition("-")
    return f"{name}-{kind}-{version}"


def open_data(data: DataSpec, env: EnvSpec, seed: int, cache_dir: str | None = None) -> Dataset:
    """Collected data depends on `seed`. OGBench's is one file for all seeds, as in its own protocol."""
    if data.file:
        return Dataset.load(data.file)
    if data.generate:
        return Dataset.generate(dataset_name(env, data.generate), cache_dir=cache_dir)
    if data.official:
        return Dataset.from_ogbench(dataset_name(env, data.official))
    assert data.collect
    with closing(open_env(env)) as opened:
        policy = {"seeking": seeking, "held": held}.get(data.policy)
        return Dataset.collect(opened, data.collect, policy and policy(opened, seed), seed)


def held(env: gym.Env, seed: int) -> Callable[[Any], Any]:
    """A policy of random actions, each held for a geometrically distributed time."""
    rng = np.random.default_rng(seed)
    env.action_space.seed(seed)
    action = env.action_space.sample()

    def policy(_: Any) -> Any:
        nonlocal action
        if rng.random() < 1 / _MEAN_HOLD:
            action = env.action_space.sample()
        return action

    return policy


def seeking(env: gym.Env, seed: int) -> Callable[[Any], int]:
    """A policy that heads for one random cell of a grid after another, and acts at random 30% of the time."""
    grid, rng = require_grid(env, 'policy = "seeking"'), np.random.default_rng(seed)
    distances, numbers = cell_distances(grid.walls)[neighbours(grid.walls)], cell_numbers(grid.walls)
    goal = rng.integers(len(distances))

    def policy(observation: Any) -> int:
        nonlocal goal
        state = observation if np.ndim(observation) == 0 else numbers[grid.cell_of(observation)]
        if state == goal:
            goal = rng.integers(len(distances))
        ties = rng.random(distances.shape[1])
        return (ties if rng.random() < _SEEKING_NOISE else distances[state, :, goal] + ties / 2).argmin()

    return policy


def require_grid(env: gym.Env, what: str) -> GridWorld:
    if not isinstance(env.unwrapped, GridWorld):
        raise ValueError(f"{what} needs one of the SR/ gridworlds.")
    return env.unwrapped


def is_lone_maze(env: gym.Env) -> bool:
    """Whether this is one of OGBench's mazes, and not ant soccer, whose goals are for the ball."""
    bare = getattr(env.unwrapped, "bare", None)
    return is_maze(bare) and not has_ball(bare)


def describe(data: Dataset) -> dict[str, Any]:
    digest = hashlib.sha256()
    for array in (data.states, data.actions, data.rewards, data.terminated, data.last):
        digest.update(np.ascontiguousarray(array).data)
    return {"origin": data.origin, "name": data.name, "transitions": len(data), "sha256": digest.hexdigest()}
