"""Stepping a vectorised env into a dataset."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sr_agents.data.buffer import Buffer
from sr_agents.data.codec import ObservationCodec
from sr_agents.data.normalization import observation_normalizer, statistics_of, unnormalize


class Collector:
    """Holds a VecEnv's current observations, and stores each step in the user's units."""

    def __init__(self, env: VecEnv, data: Buffer) -> None:
        self.env, self.data = env, data
        self._codec = ObservationCodec(env.observation_space)
        self._normalizer = observation_normalizer(env)
        self._reward_normalizer = unwrap_vec_normalize(env)
        self.reset()

    def reset(self) -> None:
        self.data.end_episodes()
        self.starts = np.ones(self.env.num_envs, bool)
        self._observe(self.env.reset())

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """Take `actions`, in the env's units. Returns the rewards, dones and infos as the env gave them."""
        observations = self.observations
        raw, rewards, dones, infos = self.env.step(actions)
        self._observe(raw)
        arrived, terminated = self.observations, dones
        if True in dones.tolist():  # lists are several times quicker than NumPy for a few envs
            arrived, terminated = arrived.copy(), dones.copy()
            for row in np.flatnonzero(dones):
                info, final = infos[row], infos[row]["terminal_observation"]
                if self._normalizer:
                    final = unnormalize(final, statistics_of(self._normalizer))
                arrived[row] = self._codec.encode(final, "env's observation")[0][0]
                terminated[row] = not info.get("TimeLimit.truncated") and not reached_goal(self._codec, info)
        paid = self._reward_normalizer.get_original_reward() if self._reward_normalizer else rewards
        if not math.isfinite(sum(paid.tolist())):
            raise ValueError("The env's reward is NaN or infinite; fix the env, then train again.")
        #: The latest step as stored: its rewards, the observations arrived in, and whether each was terminal.
        self.outcome = (state_rewards(self._codec, paid), arrived, terminated)
        self.data.append(observations, actions, *self.outcome, dones)
        self.starts = dones
        return rewards, dones, infos

    def _observe(self, raw: Any) -> None:
        self.raw_observations = raw
        original = self._normalizer.get_original_obs() if self._normalizer else raw
        self.observations = self._codec.encode(original, "env's observation")[0]
        self.goals = self._codec.goals_in(original)


def require_single_env(env: Any) -> None:
    """For what is left once an id and a VecEnv have been dealt with."""
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be a Gymnasium env, an SB3 VecEnv or an env id, not {type(env).__name__}.")


def reached_goal(codec: ObservationCodec, info: dict[str, Any]) -> bool:
    """A goal env ends an episode at that episode's goal. The state itself is not terminal."""
    return codec.goal_conditioned and bool(info.get("is_success", info.get("success")))


def state_rewards(codec: ObservationCodec, rewards: np.ndarray) -> np.ndarray:
    """A goal env's reward depends on a goal that is not part of the state, so it is not kept."""
    return np.zeros_like(rewards) if codec.goal_conditioned else rewards
