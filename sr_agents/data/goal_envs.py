"""What a goal env says counts as reaching a goal."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sr_agents.data.collector import env_method
from sr_agents.data.goals import GoalSpace

#: Maps achieved and desired goals, both (n, size), to rewards.
GoalReward = Callable[[np.ndarray, np.ndarray], np.ndarray]
_DISTANCES = np.geomspace(1e-3, 1e4, 4000)


def env_reward(space: GoalSpace, env: VecEnv | None) -> GoalReward | None:
    """The env's `compute_reward`, if it has one and `space` is its own."""
    if not (space.is_the_envs and env is not None and (compute_reward := env_method(env, "compute_reward"))):
        return None
    field = space.codec.fields["achieved_goal"]

    def paid(achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        pair = (each.reshape(-1, *field.shape).astype(field.space.dtype) for each in (achieved, goals))
        try:
            return np.reshape(compute_reward(*pair, np.full(len(goals), {})), len(goals))
        except (TypeError, ValueError, LookupError) as error:
            raise ValueError(
                f"The env's compute_reward failed on a batch of goals ({error!r}); as for SB3's HER, "
                "it must give a reward for each row, and here with empty infos."
            ) from error

    return paid


def env_tolerance(space: GoalSpace, env: VecEnv | None) -> float | None:
    """How far from a goal the env still pays in full, along the first entry. A dense reward has no such distance."""
    if (paid := env_reward(space, env)) and space.codec.fields["achieved_goal"].dtype.kind == "f":
        achieved = np.outer(np.r_[0, _DISTANCES], np.eye(1, space.size))
        with suppress(ValueError):  # only hindsight needs it to take batches
            rewards = paid(achieved, 0 * achieved)
            if 0 < (n_paid := np.count_nonzero(rewards[1:] == rewards[0])) < len(_DISTANCES):
                return float(_DISTANCES[n_paid - 1])
    return None
