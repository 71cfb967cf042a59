"""OGBench's recipe for its maze datasets (Park et al., 2025): a noisy driver that seeks random goals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_agents.data.sources.maze_physics import AntPhysics, MazePhysics, PointPhysics
from sr_agents.envs.driver import MazeDriver
from sr_agents.envs.ogbench_core import maze_cell_centres
from sr_agents.envs.walker import Floats

RECIPE_VERSION = 1  # Part of the cache key: raise it with any change to the data that a seed gives.
STITCH_CELLS = 4
JITTER = 1.0  # Starts and goals lie up to this far from their cell's centre on each axis.


@dataclass(frozen=True)
class Body:
    """What differs between the point and the ant. `batch` episodes run together and share a random stream."""

    physics: type[MazePhysics]
    action_noise: float
    goal_radius: float
    batch: int


BODIES = {
    "point": Body(PointPhysics, action_noise=0.5, goal_radius=1.0, batch=250),
    "ant": Body(AntPhysics, action_noise=0.2, goal_radius=0.5, batch=20),
}


@dataclass(frozen=True)
class Recipe:
    """How one dataset is made. `steps` is the number of rows in an episode."""

    body: str
    stitch: bool
    episodes: int
    steps: int

    @classmethod
    def of(cls, name: str) -> Recipe:
        family, size, kind, _version = name.split("-")
        stitch = kind == "stitch"
        episodes, steps = (5000, 201) if stitch else (500, 2001) if size == "giant" else (1000, 1001)
        return cls(family.removesuffix("maze"), stitch, episodes, steps)


def goal_cells(walls: NDArray[Any]) -> NDArray[np.intp]:
    """The free cells that are not part of a straight hallway."""
    cells = np.argwhere(walls == 0)
    row, col = cells.T
    up, down, left, right = walls[row - 1, col], walls[row + 1, col], walls[row, col - 1], walls[row, col + 1]
    return cells[~((up == down) & (left == right) & (up != left))]


def start_states(maze: Any, count: int, rng: np.random.Generator) -> Floats:
    """OGBench's own starting poses, placed in random free cells."""
    maze.np_random = rng
    states = np.array([maze.reset_model() for _ in range(count)])
    states[:, :2] = _jittered(maze, rng.choice(np.argwhere(maze.maze_map == 0), count), rng)
    return states


def drive(
    recipe: Recipe, maze: Any, driver: MazeDriver, starts: Floats, rng: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Run one episode from each start. Returns observations and actions, each `(episodes, steps, size)`."""
    body = BODIES[recipe.body]
    physics = body.physics(maze, starts, rng)
    choices = goal_cells(maze.maze_map)
    if recipe.stitch:
        goals = np.array([rng.choice(driver.cells_at(start, STITCH_CELLS)) for start in starts])
    else:
        goals = rng.choice(choices, len(starts))
    targets = _jittered(maze, goals, rng)

    observations = np.empty((len(starts), recipe.steps, starts.shape[1]), np.float32)
    actions = np.empty((len(starts), recipe.steps, maze.model.nu), np.float32)
    observation = starts
    for step in range(recipe.steps):
        action = np.clip(rng.normal(driver.act(physics.states, goals), body.action_noise), -1, 1)
        observations[:, step], actions[:, step] = observation, action
        observation = physics.step(action)
        arrived = np.linalg.norm(observation[:, :2] - targets, axis=1) <= body.goal_radius
        if not recipe.stitch and arrived.any():
            goals[arrived] = rng.choice(choices, arrived.sum())
            targets[arrived] = _jittered(maze, goals[arrived], rng)
    return observations, actions


def _jittered(maze: Any, cells: NDArray[np.intp], rng: np.random.Generator) -> Floats:
    return maze_cell_centres(maze, cells) + rng.uniform(-JITTER, JITTER, cells.shape)
