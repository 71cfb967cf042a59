"""How much of a maze is seen while there is no reward."""

from typing import Any

import numpy as np

from sr_agents import SF, Dataset
from sr_agents.bench.config.lookup import needs_ogbench
from sr_agents.bench.new_tasks import Repaid
from sr_agents.bench.speed.timing import Rows
from sr_agents.common.names import make_env

_MAZES: dict[str, tuple[dict[str, Any], int]] = {
    "LargeMaze-v0": ({"start": (1, 1)}, 3_000),
    "pointmaze-large-v0": ({}, 15_000),
}


@needs_ogbench
def coverage(seed: int) -> Rows:
    rows = {}
    for name, (arguments, steps) in _MAZES.items():
        env = Repaid(make_env(f"SR/{name}", **arguments))
        maze: Any = env.unwrapped
        explored = SF("MlpPolicy", env, seed=seed, gradient_steps=0).learn(steps).replay_buffer
        rows[f"{name}, {steps:,} steps"] = {
            label: 100 * len(np.unique(maze.positions_of(data.states).round(), axis=0)) / np.sum(~maze.walls)
            for label, data in (("Explorer, %", explored), ("Random, %", Dataset.collect(env, steps, seed=seed)))
        }
    return rows
