"""Wrote the files in format_1/, with release 0.1.0 on Python 3.11 and its pins: `python tests/write_format_1.py`.

They stand for users' saved files, so no later release may write them again. The script leaves existing ones alone.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym
import numpy as np
from small_agents import SMALL, grid, pendulum

import sr_agents
from sr_agents import Dataset, checkpoint

FOLDER = Path(__file__).with_name("format_1")
COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminated")
SETTINGS = {
    "SR": {},
    "FB": SMALL | {"latent_dim": 8},
    "FBPiSwitch": SMALL | {"latent_dim": 8},
    "SF": SMALL | {"rank": 8, "n_features": 8},
    "Router": SMALL | {"n_features": 8},
    "ChainSwitch": SMALL,
}
SMALL_CNN = {"policy_kwargs": {"net_arch": [16], "features_extractor_kwargs": {"features_dim": 4}}}
POLICIES = {"policies": [lambda state: np.sign(state[2:]), lambda state: -np.sign(state[2:])]}


@dataclass
class Case:
    agent: str
    env: Callable
    settings: dict = field(default_factory=dict)
    policy: str = "MlpPolicy"
    #: What `load` must be given again.
    code: dict = field(default_factory=dict)

    def data(self):
        return Dataset.collect(self.env(), 400, seed=0)


def point():
    return gym.make("SR/pointmaze-medium-v0", max_episode_steps=100)


def cart():
    return gym.make("CartPole-v1")


def pixels():
    return grid("image", slip=0.5)


CASES = {
    "SR": Case("SR", lambda: grid(slip=0.5)),  # with no slip, routes tie, and rounding picks among them
    "SF": Case("SF", pendulum),
    "SF-discrete": Case("SF", cart),
    "SF-cnn": Case("SF", pixels, SMALL_CNN, "CnnPolicy"),
    "Router": Case("Router", pendulum, code=POLICIES),
    "FB": Case("FB", lambda: grid("coords")),
    "FB-box": Case("FB", pendulum),
    "FB-cnn": Case("FB", pixels, SMALL_CNN, "CnnPolicy"),
    "FBPiSwitch": Case("FBPiSwitch", pendulum),
    "FBPiSwitch-discrete": Case("FBPiSwitch", grid),
    "FBPiSwitch-maze": Case("FBPiSwitch", point),
    "FBPiSwitch-flat": Case("FBPiSwitch", cart, {"high_level": "none", "guidance": 0}),
    "FBPiSwitch-paper": Case("FBPiSwitch", point, {"preset": "paper"}),
    "FBPiSwitch-cnn": Case("FBPiSwitch", pixels, SMALL_CNN, "CnnPolicy"),
    "ChainSwitch": Case("ChainSwitch", point),
    "ChainSwitch-exact": Case("ChainSwitch", lambda: grid(slip=0.5)),
    "ChainSwitch-smoothed": Case("ChainSwitch", cart),
    "ChainSwitch-cnn": Case("ChainSwitch", pixels, SMALL_CNN | {"planning": False}, "CnnPolicy"),
}


def behaviour(model, observations):
    """The actions and values for the saved task, and then for a new one."""

    def now():
        return {"actions": model.predict(observations, deterministic=True)[0], "values": model.value(observations)}

    def reward(batch):
        flat = batch.reshape(len(batch), -1)
        return flat @ np.linspace(0, 1e-3, flat.shape[1]) if batch.ndim == 4 else flat[:, -1]

    saved = now()
    model.set_task(reward=reward)
    return {f"{task} {key}": array for task, part in (("saved", saved), ("new", now())) for key, array in part.items()}


def record(name, arrays):
    (FOLDER / f"{name}.json").write_text(json.dumps(arrays, default=np.ndarray.tolist) + "\n")


def main():
    assert checkpoint.FORMAT_VERSION == 1
    for name, case in CASES.items():
        if not (FOLDER / f"{name}.zip").exists():
            data, settings = case.data(), SETTINGS[case.agent] | case.settings | case.code
            model = getattr(sr_agents, case.agent)(case.policy, case.env(), seed=0, **settings)
            model.learn_offline(data, 200).set_task(goal=data.next_observations[-1]).save(FOLDER / name)
            observations = data.observations[::50]
            record(name, {"observations": observations} | behaviour(model, observations))
    if not (FOLDER / "dataset.npz").exists():
        data = Dataset.collect(gym.make("SR/GridWorld-v0", layout="S.G", max_episode_steps=6), 30, seed=0)
        data.save(FOLDER / "dataset")
        record("dataset", {column: getattr(data, column) for column in COLUMNS})


if __name__ == "__main__":
    main()
