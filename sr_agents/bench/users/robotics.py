"""Gymnasium-Robotics' goal envs, which need that package."""

import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC, HerReplayBuffer

from sr_agents import SF, ChainSwitch, Dataset, FBPiSwitch
from sr_agents.bench.speed.timing import Rows
from sr_agents.evaluation import run_episodes, success_rate

_FIRST_SEED = 10_000


def make_robot(env_id: str, **arguments: Any) -> gym.Env:
    utilities: Any = import_module("gymnasium_robotics.utils.mujoco_utils")
    mujoco = import_module("mujoco")
    # Release 1.4.2 looks for a NumPy integer in a tuple of MuJoCo's enums, and those of MuJoCo 4 equal none.
    joints = SimpleNamespace(**{name: int(kind) for name, kind in mujoco.mjtJoint.__members__.items()})
    utilities.mujoco = SimpleNamespace(**vars(mujoco) | {"mjtJoint": joints})
    return gym.make(env_id, **arguments)


def _scored(train: Callable[[], Any], make: Callable[[], gym.Env]) -> dict[str, float]:
    start, model = time.process_time(), train()
    seconds = time.process_time() - start
    return {"Success, %": 100 * success_rate(run_episodes(model, make, [None] * 100, _FIRST_SEED)), "Seconds": seconds}


def _with_her(agent: Any, env_id: str, steps: int, seed: int, **settings: Any) -> dict[str, float]:
    make = partial(make_robot, env_id)
    model = agent("MultiInputPolicy", make(), replay_buffer_class=HerReplayBuffer, seed=seed, **settings)
    return _scored(lambda: model.learn(steps), make)


def fetch_reach(seed: int) -> Rows:
    ours = _with_her(SF, "FetchReach-v4", 5_000, seed)
    theirs = _with_her(SAC, "FetchReach-v4", 5_000, seed, gamma=0.95, learning_rate=1e-3)
    return {"SF": ours | {"Share of SAC's time": ours["Seconds"] / theirs["Seconds"]}, "SAC + HER": theirs}


def fetch_push(seed: int) -> Rows:
    return {"SF": _with_her(SF, "FetchPush-v4", 100_000, seed)}


def wandering(rng: np.random.Generator) -> Callable[[Any], np.ndarray]:
    """Pushes one way for a while, and then another. It never looks at the observation."""
    push = np.zeros(2)

    def act(_: Any) -> np.ndarray:
        if rng.random() < 0.03 or not push.any():
            push[:] = rng.uniform(-1, 1, 2)
        return np.clip(push + rng.normal(0, 0.3, 2), -1, 1)

    return act


class _EndsInSuccess(gym.Wrapper):
    def step(self, action: Any) -> Any:
        *step, info = self.env.step(action)
        return *step, {"is_success": info["success"]}


def point_maze(seed: int) -> Rows:
    def make() -> gym.Env:
        return _EndsInSuccess(make_robot("PointMaze_Large-v3", continuing_task=False))

    logs = Dataset.collect(make_robot("PointMaze_Large-v3"), 300_000, wandering(np.random.default_rng(seed)), seed)
    models = (agent("MultiInputPolicy", make(), seed=seed) for agent in (FBPiSwitch, ChainSwitch))
    return {type(model).__name__: _scored(partial(model.learn_offline, logs), make) for model in models}
