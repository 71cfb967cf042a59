"""Preparing a user's env and device for an agent."""

import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sr_agents.common.names import make_env
from sr_agents.data.codec import ObservationCodec
from sr_agents.data.collector import require_single_env
from sr_agents.data.normalization import observation_normalizer


def vectorize(env: gym.Env | VecEnv | str) -> VecEnv:
    """As SB3 wraps an env, except that Tuple spaces are allowed and images stay as the env gives them."""
    single = _renderable(env) if isinstance(env, str) else env
    if isinstance(single, VecEnv):
        return single
    require_single_env(single)
    ObservationCodec(single.observation_space)  # refuses an unsupported space by name, where DummyVecEnv would crash
    kind = DummyVecEnv if single.observation_space.shape is None else SingleVecEnv
    return kind([lambda: single if is_wrapped(single, Monitor) else Monitor(single)])


def _renderable(env_id: str) -> gym.Env:
    """As in SB3, an env that is given by its id renders to arrays, if it can."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*render_mode")
        with suppress(TypeError, ValueError, UserWarning):
            return make_env(env_id, render_mode="rgb_array")
    return make_env(env_id)


class SingleVecEnv(DummyVecEnv):
    """One env with array observations. It spares DummyVecEnv's deep copies, which cost more than a small env's step."""

    def step_wait(self) -> VecEnvStepReturn:
        env = self.envs[0]
        observation, reward, terminated, truncated, info = env.step(self.actions[0])
        info = {**info, "TimeLimit.truncated": truncated and not terminated}
        if done := bool(terminated or truncated):
            info["terminal_observation"] = copy(observation)
            observation, self.reset_infos[0] = env.reset()
        observations, rewards = self.buf_obs[None], self.buf_rews  # type: ignore[index]
        observations[0], rewards[0] = observation, reward
        return observations.copy(), rewards.copy(), np.array([done]), [info]


class SpacesOnly(gym.Env):
    """Stands in as the training env that SB3's callbacks need, when a loaded model trains offline with none."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space


def given_spaces(env: VecEnv | None, observation_space: Any, action_space: Any) -> tuple[Any, Any]:
    """The two spaces, or None for one that is left to the data."""
    for name, space in {"observation_space": observation_space, "action_space": action_space}.items():
        if space is not None and not isinstance(space, spaces.Space):
            raise ValueError(f"{name} must be a Gymnasium space, such as Box(-1, 1, (2,)), not {space!r}.")
        if space is not None and env is not None and space != getattr(env, name):
            raise ValueError(f"{name} is for a model with no env, and this env has another; leave it out.")
    return (observation_space, action_space) if env is None else (env.observation_space, env.action_space)


def fits_within(logged: Any, actual: Any) -> bool:
    """Whether data that shows the space `logged` can have come from an env with the space `actual`."""
    if isinstance(logged, spaces.Dict):
        has_keys = isinstance(actual, spaces.Dict) and logged.keys() == actual.keys()
        return has_keys and all(fits_within(logged[key], actual[key]) for key in logged)
    if isinstance(logged, spaces.Discrete):
        return isinstance(actual, spaces.Discrete) and logged.start + logged.n - 1 in actual
    return type(logged) is type(actual) and logged.shape == actual.shape


def evaluations_on(env: VecEnv, callback: BaseCallback) -> Iterator[EvalCallback]:
    """The EvalCallbacks within `callback` that step the training env itself."""
    if isinstance(callback, EvalCallback) and _innermost(callback.eval_env) & _innermost(env):
        yield callback
    for child in [*getattr(callback, "callbacks", []), getattr(callback, "callback", None)]:
        if isinstance(child, BaseCallback):
            yield from evaluations_on(env, child)


def _innermost(env: VecEnv) -> set[int]:
    parts: list[Any] = getattr(env.unwrapped, "envs", [env])
    return {id(part.unwrapped) for part in parts}


def checked_device(name: Any) -> torch.device:
    """The device that SB3 would pick, which is the CPU where there is no CUDA, if torch can compute on it."""
    try:
        device = get_device(name)
        torch.zeros((), device=device).item()
    except RuntimeError, TypeError, AssertionError, ImportError:  # each backend is missed in its own way
        raise ValueError(f"torch cannot run on device={name!r} here; use 'auto', 'cpu' or 'cuda'.") from None
    if name != "auto" and torch.device(name).type != device.type:
        warnings.warn(f"device={name!r} is not available, so the model runs on the CPU.", stacklevel=3)
    return device


def arguments_of(env: VecEnv) -> dict[str, str]:
    """How the env was made, as checksums to compare with another's. It is empty if that is not known."""
    spec = env.get_attr("spec", 0)[0]
    given = {"id": spec.id, **spec.kwargs} if spec else {}
    texts = {name: re.sub(" at 0x[0-9a-fA-F]+", "", repr(value)) for name, value in given.items()}
    return {name: str(zlib.crc32(text.encode())) for name, text in texts.items() if name != "render_mode"}


def concerns_of_a_change(was_normalized: bool, made_with: dict[str, str], env: VecEnv) -> Iterator[str]:
    """What a trained model's user must know when it is given `env`, and that nothing but using it could settle."""
    if was_normalized and observation_normalizer(env) is None:
        yield "The model's env had VecNormalize and this one has not, so predict now takes unnormalised observations."
    if made_with and (now := arguments_of(env)) and now != made_with:
        changed = ", ".join(sorted({name for name, _ in now.items() ^ made_with.items()}))
        yield (
            f"This is another env than the model's last: they differ in {changed}. The model still expects the old "
            "one's moves, so if these differ, call learn, or train a new model."
        )
