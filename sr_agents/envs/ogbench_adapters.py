"""OGBench envs as Gymnasium and SB3 expect them: one fixed task, or a goal in every observation.

These subclass `gym.Env`, not `gym.Wrapper`, because SB3 looks for `compute_reward` on `env.unwrapped`.
"""

import os
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from sr_agents.common.names import require_known
from sr_agents.envs.arguments import as_batch, box_action, require_task_number
from sr_agents.envs.ogbench_goals import conditions, exact_goal, goal_reached

Step = tuple[Any, float, bool, bool, dict[str, Any]]
GL_REMEDY = "Set MUJOCO_GL to egl, osmesa or glfw before Python starts."


class OGBenchEnv(gym.Env):
    """What all the adapters share. `bare` comes from `make_bare`; `task_options` are what a plain `reset` gives it."""

    def __init__(self, bare: Any, task_options: dict[str, Any], render_mode: str | None) -> None:
        self.bare = bare
        self.render_mode = render_mode
        self.metadata = {"render_modes": ["rgb_array"] if self._can_draw() else [], "render_fps": 10}
        self._task_options = task_options
        self._action_shape = bare.action_space.shape
        self.action_space = gym.spaces.Box(-1, 1, self._action_shape, np.float32)
        self.observation_space = self._state_space = bare.observation_space
        _, info = bare.reset(seed=0, options=task_options)
        self._conditions = conditions(bare)
        self._goal = self._first_goal = exact_goal(info["goal"], self._conditions)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`options` are OGBench's: `task_id` or `task_info` for this episode, and `render_goal`."""
        super().reset(seed=seed)
        options = dict(options or {})
        self._check_options(options)
        picks_task = "task_id" in options or "task_info" in options
        self.bare.np_random = self.np_random
        observation, info = self._reset_bare(options if picks_task else options | self._task_options)
        self._goal = self._episode_goal(info["goal"], picks_task)
        info["goal"] = self._goal.copy()
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, _, info = self.bare.step(box_action(action, self._action_shape))
        info["is_success"] = bool(info["success"])
        return observation, reward, bool(terminated), False, info

    def render(self) -> Any:
        return None if self.render_mode is None else self._draw()

    def close(self) -> None:
        self.bare.close()

    def reward_function(self, observations: Any) -> np.ndarray:
        """The reward for arriving in each observation, under the current episode's goal, (n,)."""
        return goal_reached(self._states(observations), self._goal, self._conditions).astype(float)

    def _states(self, observations: Any) -> np.ndarray:
        flat = observations["observation"] if isinstance(observations, Mapping) else observations
        return as_batch(flat, self._state_space)

    def _episode_goal(self, shown: np.ndarray, picks_task: bool) -> np.ndarray:
        return exact_goal(shown, conditions(self.bare))

    def _check_options(self, options: dict[str, Any]) -> None:
        for name in options:
            require_known("reset option", name, ["task_id", "task_info", "render_goal"])
        if "task_id" in options:
            require_task_number("task_id", options["task_id"], self.bare.num_tasks)

    def _reset_bare(self, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if options.get("render_goal"):
            self._draw()  # fails with the remedy, where OGBench would fail obscurely
        return self.bare.reset(options=options)

    def _can_draw(self) -> bool:
        return "MUJOCO_GL" in os.environ

    def _draw(self) -> np.ndarray:
        if not self._can_draw():
            raise ValueError(f"Rendering this env needs OpenGL. {GL_REMEDY}")
        try:
            return self.bare.render()
        except Exception as error:  # each GL backend fails in its own way
            raise RuntimeError(f"MuJoCo could not start OpenGL. {GL_REMEDY}") from error


class FlatEnv(OGBenchEnv):
    """Flat observations and one fixed goal, which pays 1."""

    region_task = None

    @property
    def goal_observation(self) -> np.ndarray:
        """An observation at the goal, for `set_task(goal=)`."""
        return self._goal.copy()

    def _episode_goal(self, shown: np.ndarray, picks_task: bool) -> np.ndarray:
        # OGBench shows the same goal in a new pose at each reset.
        return super()._episode_goal(shown, picks_task) if picks_task else self._first_goal


class GoalEnv(OGBenchEnv):
    """SB3's Dict goal env under OGBench's evaluation protocol. Both goals are whole observations."""

    def __init__(self, bare: Any, task_options: dict[str, Any], render_mode: str | None) -> None:
        super().__init__(bare, task_options, render_mode)
        shape = self._state_space.shape
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict(
            {key: gym.spaces.Box(-np.inf, np.inf, shape, np.float64) for key in keys}
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        return self._with_goals(observation), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = super().step(action)
        return self._with_goals(observation), reward, terminated, truncated, info

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> np.ndarray:
        """1 where OGBench would report success and 0 elsewhere; single or batched."""
        return goal_reached(np.asarray(achieved_goal), np.asarray(desired_goal), self._conditions).astype(float)

    def _with_goals(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        return {"observation": observation, "achieved_goal": observation.copy(), "desired_goal": self._goal.copy()}
