"""Region tasks: a reward for each cell of a maze, with no goal and no end."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sr_agents.envs.definitions import read_table
from sr_agents.envs.layout import Cell, floor_cell
from sr_agents.envs.topdown import values_at

CENTRE_REWARD = 10.0
CENTRE_RADIUS = 0.125  # in cells: 0.5 in a maze whose cells are 4 wide


@dataclass(frozen=True)
class RegionTask:
    """Each step pays the reward of the cell arrived in, or `CENTRE_REWARD` near the best cell's centre."""

    start: Cell
    best_cell: Cell
    cell_rewards: Mapping[Cell, float]
    """Every cell that pays anything, the best one included."""

    def reward_map(self, shape: tuple[int, ...]) -> np.ndarray:
        """`cell_rewards` as a (rows, cols) array."""
        rewards = np.zeros(shape)
        for cell, value in self.cell_rewards.items():
            rewards[cell] = value
        return rewards

    def rewards_at(self, positions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The reward at each fractional (row, col) of a maze of this shape, (n,)."""
        at_centre = np.linalg.norm(positions - self.best_cell, axis=1) <= CENTRE_RADIUS
        return np.where(at_centre, CENTRE_REWARD, values_at(self.reward_map(shape), positions))

    def reward_at(self, row: float, col: float) -> float:
        """`rewards_at` for one position, without NumPy, whose overhead would show in a point maze's step."""
        if math.dist((row, col), self.best_cell) <= CENTRE_RADIUS:
            return CENTRE_REWARD
        return self.cell_rewards.get((math.floor(row + 0.5), math.floor(col + 0.5)), 0.0)


def region_definitions(maze: str) -> dict[str, Any]:
    """The entries of regions.toml for a maze such as "large", by task name. Empty where it has none."""
    return read_table("regions").get(maze, {})


def load_region_task(definition: dict[str, Any], walls: np.ndarray) -> RegionTask:
    """One entry of `region_definitions`, checked against the maze."""
    best_cell = floor_cell(walls, definition["best_cell"], "best cell")
    rewards = {
        floor_cell(walls, cell, "reward"): value
        for kind, value in (("plus", 1.0), ("minus", -1.0))
        for cell in definition[kind]
    }
    rewards[best_cell] = float(definition["best_reward"])
    return RegionTask(floor_cell(walls, definition["start"], "start"), best_cell, rewards)
