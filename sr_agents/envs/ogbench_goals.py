"""OGBench's success rules, restated on observations so that HER and reward functions can apply them to batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sr_agents.envs.ogbench_core import has_ball, is_maze

# A manipulation observation holds the arm, then each cube, each button, and in the scene a drawer and a window.
ARM_SIZE, CUBE_SIZE, BUTTON_SIZE, SLIDE_SIZE = 19, 9, 4, 2
CUBE_ORIGIN, CUBE_SCALE, DRAWER_SCALE, WINDOW_SCALE = (0.425, 0.0, 0.0), 10.0, 18.0, 15.0
TOLERANCE = 0.04  # metres


@dataclass(frozen=True)
class Condition:
    """These columns of the observation must lie within `tolerance` of the goal's, whose exact value is `target`."""

    first_column: int
    target: np.ndarray
    tolerance: float

    @property
    def columns(self) -> slice:
        return slice(self.first_column, self.first_column + len(self.target))


def conditions(bare: Any) -> list[Condition]:
    """What success takes in the current episode."""
    if is_maze(bare):
        first_column = bare.model.nq - 7 if has_ball(bare) else 0  # the ball's free joint is the last
        return [Condition(first_column, np.array(bare.cur_goal_xy), bare._goal_tol)]
    found, column = [], ARM_SIZE
    for marker in getattr(bare, "_cube_target_mocap_ids", []):
        target = (bare.data.mocap_pos[marker] - CUBE_ORIGIN) * CUBE_SCALE
        found.append(Condition(column, target, TOLERANCE * CUBE_SCALE))
        column += CUBE_SIZE
    for button_state in getattr(bare, "_target_button_states", []):
        found.append(Condition(column, np.eye(2)[button_state], 0.5))
        column += BUTTON_SIZE
    if hasattr(bare, "_target_drawer_pos"):
        for position, scale in (bare._target_drawer_pos, DRAWER_SCALE), (bare._target_window_pos, WINDOW_SCALE):
            found.append(Condition(column, np.array([position * scale]), TOLERANCE * scale))
            column += SLIDE_SIZE
    return found


def exact_goal(goal: np.ndarray, required: list[Condition]) -> np.ndarray:
    """OGBench photographs its goal after a few random steps, which can nudge objects. This puts them back."""
    goal = goal.copy()
    for condition in required:
        goal[condition.columns] = condition.target
    return goal


def goal_reached(observations: np.ndarray, goals: np.ndarray, required: list[Condition]) -> np.ndarray:
    """Whether each observation counts as reaching its goal; the two broadcast."""
    gap = observations - goals
    return np.all([np.linalg.norm(gap[..., c.columns], axis=-1) <= c.tolerance for c in required], axis=0)
