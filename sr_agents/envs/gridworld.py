"""A gridworld on any map."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from sr_agents.common.limits import require_dense_fits
from sr_agents.common.names import require_known
from sr_agents.envs.arguments import discrete_action, require_render_mode
from sr_agents.envs.drawing import AGENT, draw_frame
from sr_agents.envs.grid_observations import OBSERVATION_TYPES
from sr_agents.envs.layout import Cell, LayoutSource, floor_cell, load_layout
from sr_agents.envs.topdown import MOVES, OnMap, cell_numbers, neighbours, values_at

REAL_NUMBERS = (int, float, np.integer, np.floating)


class GridWorld(OnMap, gym.Env):
    """Actions are 0 up, 1 right, 2 down and 3 left. A move into a wall or off the map arrives in the same cell.

    :param layout: A shipped name, a text map, a path, or an array in which 1 is wall and 0 is floor.
    :param obs_type: "index", "coords", "onehot" or "image".
    :param slip: The chance that the action is replaced by one of the four at random.
    :param rewards: `{(row, col): value}`, paid on arrival. On a goal it replaces the goal's 1.
    :param start: A (row, col) that replaces the map's `S` cells.
    :param goal: A (row, col) that replaces the map's `G` cells.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        layout: LayoutSource = "FourRooms",
        obs_type: str = "index",
        slip: float = 0.0,
        rewards: Mapping[Cell, float] | None = None,
        start: Cell | None = None,
        goal: Cell | None = None,
        render_mode: str | None = None,
    ) -> None:
        require_known("obs_type", obs_type, OBSERVATION_TYPES)
        require_render_mode(render_mode)
        if not (isinstance(slip, REAL_NUMBERS) and 0 <= slip <= 1):
            raise ValueError(f"slip is the chance of a random action, so it must be from 0 to 1, not {slip!r}.")
        parsed = load_layout(layout)
        self.walls = parsed.walls
        self.slip = float(slip)
        self.render_mode = render_mode

        self._observations = OBSERVATION_TYPES[obs_type](self.walls)
        self.observation_space = self._observations.space
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.cells = self._observations.cells
        """The floor cells in index order, (states, 2)."""
        self._numbers = cell_numbers(self.walls)
        self._next_states = neighbours(self.walls)

        goals = parsed.goals if goal is None else self._only(goal, "goal")
        starts = parsed.starts if start is None else self._only(start, "start")
        self.terminal = goals[~self.walls]
        """Whether arriving in each state ends the episode, (states,)."""
        self._has_goal = bool(goals.any())
        self._starts = np.flatnonzero(starts[~self.walls] if starts.any() else ~self.terminal)
        if not len(self._starts):
            raise ValueError("Every floor cell of the map is a goal, so there is nowhere to start. Add a '.' or 'S'.")
        self._reward_map = self._place_rewards(goals, {} if rewards is None else rewards)
        self._state_rewards = self._reward_map[~self.walls]
        self._state = int(self._starts[0])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`options={"start": (row, col)}` picks the start."""
        super().reset(seed=seed)
        for name in options or ():
            require_known("reset option", name, ["start"])
        if options:
            self._state = self._state_at(options["start"], "start")
        else:
            self._state = int(self._starts[self.np_random.integers(len(self._starts))])
        return self._observations.encode(self._state), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        move = discrete_action(action, len(MOVES))
        if self.slip and (draw := self.np_random.random()) < self.slip:
            move = int(draw / self.slip * len(MOVES))  # given a slip, the draw is still uniform
        state = self._state = self._next_states.item(self._state, move)
        at_goal = self.terminal.item(state)
        info = {"is_success": at_goal} if self._has_goal else {}
        return self._observations.encode(state), self._state_rewards.item(state), at_goal, False, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return draw_frame(self.walls, self._reward_map, [(self.cells[self._state], AGENT)])

    def observation_of(self, cell: Cell) -> Any:
        """The observation of standing in `(row, col)`."""
        return self._observations.encode(self._state_at(cell, "cell"))

    def positions_of(self, observations: Any) -> np.ndarray:
        """The (row, col) of each observation as floats, (n, 2)."""
        return self._observations.positions(observations).astype(float)

    def reward_function(self, observations: Any) -> np.ndarray:
        """The reward for arriving in each observation, (n,)."""
        return values_at(self._reward_map, self.positions_of(observations))

    def transition_matrix(self) -> np.ndarray:
        """The exact P(s' | s, a), slip included: (states, actions, states). Goals keep their moves; see `terminal`."""
        n_states, n_actions = self._next_states.shape
        require_dense_fits("The transition matrix", n_states * n_actions * n_states)
        matrix = np.zeros((n_states, n_actions, n_states))
        for move in range(n_actions):
            chances = self.slip / n_actions + (1 - self.slip) * (np.arange(n_actions) == move)
            matrix[np.arange(n_states), :, self._next_states[:, move]] += chances
        return matrix

    def _state_at(self, cell: Cell, what: str) -> int:
        return int(self._numbers[floor_cell(self.walls, cell, what)])

    def _only(self, cell: Cell, what: str) -> np.ndarray:
        return self._numbers == self._state_at(cell, what)

    def _place_rewards(self, goals: np.ndarray, rewards: Mapping[Cell, float]) -> np.ndarray:
        if not isinstance(rewards, Mapping):
            raise ValueError(f"rewards must be a dict of {{(row, col): value}}, not {type(rewards).__name__}.")
        reward_map = goals.astype(float)
        for cell, value in rewards.items():
            row, col = floor_cell(self.walls, cell, "reward")
            if not (isinstance(value, REAL_NUMBERS) and math.isfinite(value)):
                raise ValueError(f"The reward at row {row}, column {col} is {value!r}. Use a finite number.")
            reward_map[row, col] = value
        return reward_map
