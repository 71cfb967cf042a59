"""Stepping a vectorised env into a dataset."""

import math
import pickle
import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sr_agents.data.buffer import Buffer
from sr_agents.data.codec import ObservationCodec, as_stored, goal_kind_of
from sr_agents.data.normalization import (
    HIDDEN_NORMALIZER,
    observation_normalizer,
    require_fixed_units,
    statistics_of,
    unnormalize,
)

OTHER_UNITS = (
    "The env's achieved_goal is not its observation, as the model took it to be; "
    "build one with achieved_goal='achieved_goal'."
)
_STEPS_TO_SEE_ROUNDING = 100
_PLAIN = (int, float, np.generic, np.ndarray, np.random.Generator)


class _FinalCopy(gym.Wrapper):
    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return (deepcopy(result[0]), *result[1:]) if result[2] or result[3] else result


class Collector:
    """Holds a VecEnv's current observations, and stores each step in the user's units."""

    def __init__(self, env: VecEnv, data: Buffer, codec: ObservationCodec | None = None) -> None:
        """With no `codec`, the first observations say how a goal env's goals are held."""
        self.env, self.data = env, data
        self._normalizer = observation_normalizer(env)
        self._reward_normalizer = unwrap_vec_normalize(env)
        self._inner: Any = env.unwrapped
        # DummyVecEnv resets an env before it copies the last observation. Its envs are wrapped only while we step them.
        self._guarded = (
            [_FinalCopy(each) for each in self._inner.envs] if isinstance(self._inner, DummyVecEnv) else None
        )
        self._n_like_resets = 0
        self._first_seen: list[np.ndarray] | None = [] if env.observation_space.dtype == np.float64 else None
        require_fixed_units(env)
        raw, space = env.reset(), env.observation_space
        self.codec = codec or ObservationCodec(space, goal_kind_of(space, self._original(raw)))
        self._begin(raw)

    def reset(self) -> None:
        self._begin(self.env.reset())

    def _begin(self, raw: Any) -> None:
        self.data.end_episodes()
        self.starts = np.ones(self.env.num_envs, bool)
        self._observe(raw)
        self._states_at_reset = [_plain_state(each.unwrapped) for each in self._guarded or ()]
        if self._normalizer:
            expected = self._normalizer.normalize_obs(self._normalizer.get_original_obs())
            if as_stored(raw).tobytes() != as_stored(expected).tobytes():
                raise ValueError(HIDDEN_NORMALIZER)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """Take `actions`, in the env's units. Returns the rewards, dones and infos as the env gave them."""
        observations, original = self.observations, self.original_observations
        raw, rewards, dones, infos = self._step(actions.copy())  # an env may change its action in place
        self._observe(raw)
        dones = dones.copy()
        arrived, terminated = self.observations, dones
        if True in dones.tolist():  # lists are several times quicker than NumPy for a few envs
            arrived, terminated = arrived.copy(), dones.copy()
            for row in np.flatnonzero(dones):
                info, final = infos[row], infos[row]["terminal_observation"]
                if self._normalizer:
                    final = unnormalize(final, statistics_of(self._normalizer))
                    info["terminal_observation"] = self._normalizer.normalize_obs(final)
                arrived[row] = self.codec.encode(final, "env's observation")[0][0]
                if self.codec.goal_kind == "whole" != goal_kind_of(self.env.observation_space, original):
                    raise ValueError(OTHER_UNITS)
                is_cut = info.get("TimeLimit.truncated")
                terminated[row] = not (is_cut or reached_goal(self.codec, final, info, self.env))
                if self._guarded is None:
                    self._watch_for_reuse(
                        *(batch[row].tobytes() for batch in (observations, arrived, self.observations))
                    )
        paid = self._reward_normalizer.get_original_reward() if self._reward_normalizer else rewards.copy()
        if not math.isfinite(sum(paid.tolist())):
            raise ValueError("The env's reward is NaN or infinite; fix the env, then train again.")
        #: The latest step as stored: its rewards, the observations arrived in, and whether each was terminal.
        self.outcome = (state_rewards(self.codec, paid), arrived, terminated)
        self.data.append(observations, actions, *self.outcome, dones)
        self.starts = dones
        return rewards, dones, infos

    def env_state(self) -> bytes | None:
        """What changes whenever anyone steps or resets the envs, or None if that cannot be told."""
        if self._guarded is None:
            return None
        envs, state = self._inner.envs, [self._inner._seeds, [bool(options) for options in self._inner._options]]
        for layer, at_reset in zip(envs, self._states_at_reset, strict=True):
            if not is_wrapped(layer, gym.wrappers.TimeLimit) and _plain_state(layer.unwrapped) == at_reset:
                return None  # our own steps have left no trace, so nor would another's
            while layer is not None:
                state.append(_plain_state(layer))
                layer = layer.env if isinstance(layer, gym.Wrapper) else None
        return pickle.dumps(state)

    def _step(self, actions: np.ndarray) -> VecEnvStepReturn:
        inner, normalizer = self._inner, self._normalizer
        if self._guarded:
            envs, inner.envs = inner.envs, self._guarded
        if normalizer:
            limit, normalizer.clip_obs = normalizer.clip_obs, np.inf  # a clipped last observation could not be undone
        try:
            raw, *rest = self.env.step(actions)
        finally:
            if self._guarded:
                inner.envs = envs
            if normalizer:
                normalizer.clip_obs = limit
        return (normalizer.normalize_obs(normalizer.old_obs) if normalizer else raw), *rest  # type: ignore[return-value]

    def _watch_for_reuse(self, before: bytes, final: bytes, first: bytes) -> None:
        """An env in another process cannot be wrapped, so all that can be done is to notice."""
        if final != first:
            self._n_like_resets = -(2**62)
        self._n_like_resets += final != before
        if self._n_like_resets == 3:
            warnings.warn(
                "Each episode's last observation equals the next one's first. If the env reuses the same array, those "
                "transitions are false; have it return a copy, or use DummyVecEnv.",
                stacklevel=2,
            )

    def _original(self, raw: Any) -> Any:
        return self._normalizer.get_original_obs() if self._normalizer else raw

    def _observe(self, raw: Any) -> None:
        self.raw_observations = raw
        #: As the env gave them, before any VecNormalize.
        self.original_observations = original = self._original(raw)
        self.observations = self.codec.encode(original, "env's observation")[0].copy()
        if self._first_seen is not None:
            self._first_seen.append(np.array(original).reshape(self.env.num_envs, -1))
            if len(self._first_seen) == _STEPS_TO_SEE_ROUNDING:
                as_stored(np.concatenate(self._first_seen))  # for its warning
                self._first_seen = None


def _plain_state(env: gym.Env) -> bytes:
    values = [value for value in vars(env).values() if isinstance(value, _PLAIN)]
    return b"".join(pickle.dumps(value) for value in values if getattr(value, "dtype", None) != np.dtype(object))


def require_single_env(env: Any) -> None:
    """For what is left once an id and a VecEnv have been dealt with."""
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be a Gymnasium env, an SB3 VecEnv or an env id, not {type(env).__name__}.")


def env_method(env: gym.Env | VecEnv, name: str) -> Callable[..., Any] | None:
    """The method of that name, if the env has one. Of several envs, it is the first's."""
    if not isinstance(env, VecEnv):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    return (lambda *arguments: env.env_method(name, *arguments, indices=0)[0]) if env.has_attr(name) else None


def reached_goal(codec: ObservationCodec, final: Any, info: dict[str, Any], env: gym.Env | VecEnv) -> bool:
    """Whether a goal env ended an episode for reaching that episode's goal. The state itself is then not terminal."""
    if not codec.goal_conditioned:
        return False
    if (success := info.get("is_success", info.get("success"))) is not None:
        return bool(success)
    if (ends := env_method(env, "compute_terminated")) is None:
        return False
    # A failure would end the episode whatever the goal, such as one far away.
    achieved, desired = final["achieved_goal"], final["desired_goal"]
    return bool(ends(achieved, desired, info)) and not ends(achieved, desired + 1e6, info)


def state_rewards(codec: ObservationCodec, rewards: np.ndarray) -> np.ndarray:
    """A goal env's reward depends on a goal that is not part of the state, so it is not kept."""
    return np.zeros_like(rewards) if codec.goal_conditioned else rewards
