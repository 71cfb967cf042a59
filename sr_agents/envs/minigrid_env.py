"""MiniGrid's envs with one fixed layout and observations of the whole state."""

import math
from typing import Any

import gymnasium as gym
import minigrid  # noqa: F401  (registers its ids)
import numpy as np
from gymnasium.envs.registration import load_env_creator

from sr_agents.common.limits import whole_number
from sr_agents.common.names import require_known
from sr_agents.envs.arguments import discrete_action, require_render_mode
from sr_agents.envs.layout import Cell, floor_cell
from sr_agents.envs.minigrid_observations import OBSERVATION_TYPES
from sr_agents.envs.minigrid_state import N_DIRECTIONS, StateFactors
from sr_agents.envs.topdown import OnMap, values_at

FORWARDED = ("grid", "width", "height", "agent_pos", "agent_dir", "carrying", "mission", "actions")


class FixedMiniGrid(OnMap, gym.Env):
    """Success pays 1 whenever it comes, and the only time limit is Gymnasium's `max_episode_steps`.

    :param env_id: MiniGrid's id.
    :param layout_seed: Fixes the walls, the objects, the mission and the start.
    :param obs_type: "onehot" for `MlpPolicy`, "index" for the tabular agent, "image" for `CnnPolicy`.
    :param kwargs: Passed to MiniGrid's env, such as `size`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self, env_id: str, layout_seed: int = 0, obs_type: str = "onehot", render_mode: str | None = None, **kwargs: Any
    ) -> None:
        require_known("obs_type", obs_type, OBSERVATION_TYPES)
        require_render_mode(render_mode)
        self.layout_seed = whole_number("layout_seed", layout_seed)
        if "max_steps" in kwargs:
            raise ValueError("MiniGrid's own max_steps is switched off. Pass max_episode_steps to gym.make.")
        spec = gym.spec(env_id)
        settings = {"highlight": False, "render_mode": render_mode} | spec.kwargs | kwargs
        create: Any = load_env_creator(str(spec.entry_point))
        self.minigrid = create(**settings)
        self.minigrid.max_steps = math.inf  # so it never truncates, and 1 - 0.9 * steps / max_steps is always 1
        self.minigrid.gen_obs = dict  # its partial view is unused here, and is most of a step's cost
        self.render_mode = render_mode
        self.minigrid.reset(seed=self.layout_seed)

        self._factors = StateFactors(self.minigrid)
        self.walls = self._factors.walls
        self._observations = OBSERVATION_TYPES[obs_type](self.minigrid, self._factors)
        self.observation_space = self._observations.space
        self._n_actions = int(self.minigrid.action_space.n)
        self.action_space = gym.spaces.Discrete(self._n_actions)

    def __getattr__(self, name: str) -> Any:
        if name in FORWARDED:
            return getattr(self.minigrid, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`options={"start": (row, col)}` picks the start."""
        super().reset(seed=seed)
        for name in options or ():
            require_known("reset option", name, ["start"])
        self.minigrid.reset(seed=self.layout_seed)
        self.minigrid.np_random = self.np_random  # moving obstacles follow `seed`, not the layout's
        self._factors.find_objects()
        if options:
            row, col = floor_cell(self.walls, options["start"], "start")
            if (thing := self.grid.get(col, row)) is not None and not thing.can_overlap():
                raise ValueError(f"The start at row {row}, column {col} holds a {thing.type}. Choose a free cell.")
            self.minigrid.agent_pos = (col, row)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _, reward, terminated, _, _ = self.minigrid.step(discrete_action(action, self._n_actions))
        return self._observe(), float(reward), terminated, False, {"is_success": reward > 0}

    def render(self) -> Any:
        return self.minigrid.render()

    def observation_of(self, cell: Cell, direction: int = 0) -> Any:
        """The observation of standing in `(row, col)`, with objects and doors as they now stand.

        :param direction: MiniGrid's: 0 right, 1 down, 2 left, 3 up.
        """
        if direction not in range(N_DIRECTIONS):
            raise ValueError(f"There is no direction {direction!r}. Use 0 right, 1 down, 2 left or 3 up.")
        return self._observations.encode(*floor_cell(self.walls, cell, "cell"), int(direction))

    def positions_of(self, observations: Any) -> np.ndarray:
        """The agent's (row, col) in each observation as floats, (n, 2)."""
        return self._factors.cells[self._observations.agent_cells(observations)].astype(float)

    def reward_function(self, observations: Any) -> np.ndarray:
        """1 for each observation on a goal square, (n,)."""
        goals = np.reshape([thing is not None and thing.type == "goal" for thing in self.grid.grid], self.walls.shape)
        if not goals.any():
            raise ValueError("This env has no goal square to pay for. Use set_task() for the rewards seen in training.")
        return values_at(goals, self.positions_of(observations)).astype(float)

    def _observe(self) -> Any:
        col, row = self.minigrid.agent_pos
        return self._observations.encode(row, col, int(self.minigrid.agent_dir))
