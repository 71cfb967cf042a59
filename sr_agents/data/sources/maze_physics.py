"""OGBench's point and ant mazes, stepped many episodes at a time without the work that does not move the body."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from sr_agents.envs.ogbench_core import maze_positions
from sr_agents.envs.topdown import values_at
from sr_agents.envs.walker import Floats

POINT_STRIDE = 0.2
CORNERS = np.array([[[-1, -1]], [[-1, 1]], [[1, -1]], [[1, 1]]])
TELEPORT_REACH = 1.5  # In teleport radii.


class MazePhysics(ABC):
    """The states of a batch of episodes in `maze`, OGBench's own env, which is only read: threads may share it."""

    def __init__(self, maze: Any, states: Floats, rng: np.random.Generator) -> None:
        import mujoco  # an extra

        self.states = states.copy()
        self._maze, self._rng, self._mj_step = maze, rng, mujoco.mj_step
        self._model, self._data = maze.model, mujoco.MjData(maze.model)
        # The solver's first guess carries over from step to step, and shows in the last digits.
        self._warm_starts = np.zeros((len(states), maze.model.nv))

    def step(self, actions: Floats) -> Floats:
        """Advance `states` and return the observations, which, as in OGBench, are from before any teleport."""
        self._move(actions)
        observations = self.states.copy()
        if teleports := self._maze._teleport_info:
            gaps = np.linalg.norm(self.states[:, None, :2] - teleports["teleport_in_xys"], axis=-1)
            jumping = gaps.min(axis=1) <= TELEPORT_REACH * teleports["teleport_radius"]
            self.states[jumping, :2] = self._rng.choice(teleports["teleport_out_xys"], jumping.sum())
        return observations

    @abstractmethod
    def _move(self, actions: Floats) -> None: ...

    def _simulate(self, episode: int, velocity: Floats | float) -> None:
        data, positions = self._data, self.states[episode, : self._model.nq]
        data.qpos, data.qvel, data.qacc_warmstart = positions, velocity, self._warm_starts[episode]
        self._mj_step(self._model, data, self._maze.frame_skip)
        positions[:], self._warm_starts[episode] = data.qpos, data.qacc_warmstart


class PointPhysics(MazePhysics):
    """The point is put at its new place at rest. MuJoCo only pushes it out of walls, so it runs only beside one."""

    def _move(self, actions: Floats) -> None:
        self.states += POINT_STRIDE * actions
        reach = self._model.geom("pointbody").size[0] + 1e-6
        corners = maze_positions(self._maze, self.states + reach * CORNERS).reshape(-1, 2)
        beside_wall = values_at(self._maze.maze_map, corners).reshape(len(CORNERS), -1).any(axis=0)
        self._warm_starts[~beside_wall] = 0
        for episode in np.flatnonzero(beside_wall).tolist():
            self._simulate(episode, velocity=0.0)


class AntPhysics(MazePhysics):
    """The ant's state is its positions, then its velocities."""

    def _move(self, actions: Floats) -> None:
        for episode, velocity in enumerate(self.states[:, self._model.nq :]):
            self._data.ctrl = actions[episode]
            self._simulate(episode, velocity)
            velocity[:] = self._data.qvel
