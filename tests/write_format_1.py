"""Writes the files in format_1/: `python tests/write_format_1.py`.

They stand for users' saved files. Once a format is released, a change that breaks them needs a new format version,
and not another run of this script.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
from small_agents import build, grid, pendulum

from sr_agents import Dataset

FOLDER = Path(__file__).with_name("format_1")
ENVS = {
    "SR": lambda: grid(slip=0.5),  # with no slip, routes tie, and rounding picks among them
    "SF": pendulum,
    "FB": lambda: grid("coords"),
    "FBPiSwitch": pendulum,
    "ChainSwitch": lambda: gym.make("SR/pointmaze-medium-v0", max_episode_steps=100),
}
COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminated")


def data_of(name):
    return Dataset.collect(ENVS[name](), 400, seed=0)


def behaviour(model, observations):
    """The actions and values for the saved task, and then for a new one."""

    def now():
        return {"actions": model.predict(observations, deterministic=True)[0], "values": model.value(observations)}

    saved = now()
    model.set_task(reward=lambda batch: batch.reshape(len(batch), -1)[:, -1])
    return {f"{task} {key}": array for task, part in (("saved", saved), ("new", now())) for key, array in part.items()}


def main():
    expected = {}
    for name, make in ENVS.items():
        data = data_of(name)
        model = build(name, make()).learn_offline(data, 200).set_task(goal=data.next_observations[-1])
        model.save(FOLDER / name)
        observations = data.observations[::50]
        expected[name] = {"observations": observations} | behaviour(model, observations)
    data = Dataset.collect(gym.make("SR/GridWorld-v0", layout="S.G", max_episode_steps=6), 30, seed=0)
    data.save(FOLDER / "dataset")
    expected["dataset"] = {column: getattr(data, column) for column in COLUMNS}
    for name, arrays in expected.items():
        (FOLDER / f"{name}.json").write_text(json.dumps(arrays, default=np.ndarray.tolist) + "\n")


if __name__ == "__main__":
    main()
