"""A scripted driver that knows the map of an OGBench maze. It makes data and sets a bar; no agent uses it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sr_agents.envs.ogbench_core import maze_cell_centres, maze_positions, maze_walls
from sr_agents.envs.topdown import cell_distances, cell_numbers, neighbours, values_at
from sr_agents.envs.walker import Floats, Walker

OGBENCH_MOVE_ORDER = [0, 3, 2, 1]  # Of equally short ways, OGBench takes the first of up, left, down and right.
POINT_SHAPE, ANT_SHAPE = (2,), (29,)


class MazeDriver:
    """Heads at full speed for the centre of the next cell on the shortest path to a goal cell.

    In the goal cell, or with no path to it, it heads for the centre of the cell it is in, and rests within
    `rest_radius` of it. OGBench's recipe never rests, which is a radius of 0. It takes no account of teleports.
    `maze` is OGBench's own pointmaze or antmaze env.

        driver = MazeDriver(env.unwrapped.bare)
        action = driver.act(observation, goal_cells=(10, 14))
    """

    def __init__(self, maze: Any, rest_radius: float = 0.3) -> None:
        if maze.observation_space.shape not in (POINT_SHAPE, ANT_SHAPE):
            raise ValueError("The driver steers only the point and the ant. Give it a pointmaze or an antmaze.")
        walls = maze_walls(maze)
        self._maze, self._rest_radius = maze, rest_radius
        self._walker = Walker() if maze.observation_space.shape == ANT_SHAPE else None
        self._cells, self._numbers = np.argwhere(~walls), cell_numbers(walls)
        self._distances = cell_distances(walls)
        options = np.column_stack([np.arange(len(self._cells)), neighbours(walls)[:, OGBENCH_MOVE_ORDER]])
        next_cells = np.take_along_axis(options, self._distances[options].argmin(axis=1), axis=1)
        self._waypoints = maze_cell_centres(maze, self._cells[next_cells])  # By its own cell, then the goal cell.

    def act(self, observations: ArrayLike, goal_cells: ArrayLike) -> Floats:
        """Noise-free actions for one observation or a batch, given one (row, col) for all or one for each."""
        states = np.asarray(observations, dtype=np.float64)
        goals = values_at(self._numbers, np.asarray(goal_cells))
        if (goals < 0).any():
            raise ValueError("A goal cell is a wall or off the map. Give the (row, col) of a free cell.")
        offsets = self._waypoints[self._number_of(states), goals] - states[..., :2]
        gaps = np.linalg.norm(offsets, axis=-1, keepdims=True)
        directions = offsets / (gaps + 1e-6)
        actions = self._walker(states, directions) if self._walker else directions
        return np.where(gaps < self._rest_radius, 0.0, actions)

    def cells_at(self, observation: Floats, distance: int) -> NDArray[np.intp]:
        """The cells exactly `distance` moves from the observation's cell, or that cell if there are none."""
        distances = self._distances[self._number_of(observation)]
        return self._cells[distances == (distance if distance in distances else 0)]

    def _number_of(self, states: Floats) -> NDArray[np.intp]:
        return values_at(self._numbers, maze_positions(self._maze, states[..., :2]))
