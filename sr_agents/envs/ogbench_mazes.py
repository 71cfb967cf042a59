"""The adapters for OGBench's mazes and ant soccer, which can also be seen from above."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sr_agents.envs.arguments import box_action
from sr_agents.envs.drawing import AGENT, BALL, ENTRANCE, EXIT, GOAL, draw_frame
from sr_agents.envs.layout import Cell, floor_cell
from sr_agents.envs.ogbench_adapters import FlatEnv, GoalEnv, OGBenchEnv, Step
from sr_agents.envs.ogbench_core import has_ball, maze_cell_centres, maze_positions, maze_walls
from sr_agents.envs.regions import RegionTask
from sr_agents.envs.topdown import OnMap


class MazeEnv(OnMap, OGBenchEnv):
    """Adds `TopDown`, and pictures that need no GL."""

    def __init__(self, bare: Any, task_options: dict[str, Any], render_mode: str | None) -> None:
        super().__init__(bare, task_options, render_mode)
        self.walls = maze_walls(bare)
        self._reward_map = np.zeros(self.walls.shape)

    def positions_of(self, observations: Any) -> np.ndarray:
        """The agent's fractional (row, col) in each observation, (n, 2)."""
        return maze_positions(self.bare, self._states(observations)[:, :2])

    def observation_of(self, cell: Cell) -> np.ndarray:
        """A flat observation with the agent, and any ball, at the centre of `(row, col)`."""
        observation = self._first_goal.copy()
        centre = maze_cell_centres(self.bare, floor_cell(self.walls, cell, "cell"))
        observation[:2] = observation[self._conditions[0].columns] = centre
        return observation

    def _check_options(self, options: dict[str, Any]) -> None:
        super()._check_options(options)
        if "task_info" not in options:
            return
        task = options["task_info"]
        keys = [key for key in self.bare.task_infos[0] if key.endswith("_ij")]
        if not isinstance(task, Mapping) or not set(keys) <= set(task):
            raise ValueError(f"task_info must be a dict with a (row, col) under each of {', '.join(keys)}.")
        options["task_info"] = {**task, **{key: floor_cell(self.walls, task[key], key) for key in keys}}

    def _reset_bare(self, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        observation, info = self.bare.reset(options=options | {"render_goal": False})
        if options.get("render_goal"):
            info["goal_rendered"] = self._picture(info["goal"])
        return observation, info

    def _can_draw(self) -> bool:
        return True

    def _draw(self) -> np.ndarray:
        return self._picture(self.bare.get_ob())

    def _picture(self, observation: np.ndarray) -> np.ndarray:
        teleports = self.bare._teleport_info or {}
        things = [(xy, ENTRANCE) for xy in teleports.get("teleport_in_xys", [])]
        things += [(xy, EXIT) for xy in teleports.get("teleport_out_xys", [])]
        things += [(self.bare.cur_goal_xy, GOAL), (observation[:2], AGENT)]
        if has_ball(self.bare):
            things.append((observation[self._conditions[0].columns], BALL))
        markers = [(maze_positions(self.bare, xy), colour) for xy, colour in things]
        return draw_frame(self.walls, self._reward_map, markers)


class FlatMaze(MazeEnv, FlatEnv):
    """A maze with one fixed goal."""


class GoalMaze(MazeEnv, GoalEnv):
    """A maze with a goal in every observation."""


class RegionMaze(MazeEnv):
    """A maze that pays by region and never terminates."""

    goal_observation = None

    def __init__(self, bare: Any, region_task: RegionTask, render_mode: str | None) -> None:
        cells = {"init_ij": region_task.start, "goal_ij": region_task.best_cell}
        super().__init__(bare, {"task_info": cells}, render_mode)
        self.region_task = region_task
        self._reward_map = region_task.reward_map(self.walls.shape)
        self._origin, self._cell_size = bare.ij_to_xy((0, 0)), bare._maze_unit

    def step(self, action: Any) -> Step:
        observation, _, _, _, info = self.bare.step(box_action(action, self._action_shape))
        del info["success"]
        row = (observation.item(1) - self._origin[1]) / self._cell_size
        col = (observation.item(0) - self._origin[0]) / self._cell_size
        return observation, self.region_task.reward_at(row, col), False, False, info

    def reward_function(self, observations: Any) -> np.ndarray:
        """The reward for arriving in each observation, (n,)."""
        return self.region_task.rewards_at(self.positions_of(observations), self.walls.shape)
