"""Undoing VecNormalize, so that data, goals and reward functions all stay in the user's units."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

#: Mean and standard deviation for each normalised key; the key of a flat observation is "".
Statistics = dict[str, tuple[np.ndarray, np.ndarray]]

HIDDEN_NORMALIZER = (
    "A wrapper changes the observations of VecNormalize, so they have no fixed units; "
    "make VecNormalize the outermost, as in VecNormalize(VecFrameStack(env, 4))."
)


def require_fixed_units(env: gym.Env | VecEnv) -> None:
    kinds = (NormalizeObservation, NormalizeReward)
    if isinstance(env, VecEnv):
        drifts = any(any(env.env_is_wrapped(kind)) for kind in kinds) and any(env.get_attr("update_running_mean"))
    else:
        drifts = any(is_wrapped(env, kind) for kind in kinds) and env.get_wrapper_attr("update_running_mean")
    if drifts:
        raise ValueError(
            "Gymnasium's NormalizeObservation and NormalizeReward change their units as they run, so stored "
            "transitions would disagree; leave them out, use VecNormalize, or set their update_running_mean to False."
        )


def observation_normalizer(env: VecEnv) -> VecNormalize | None:
    """The VecNormalize whose observations `env` passes on unchanged, if any. One that is hidden cannot be undone."""
    normalizers, inner = [], env
    while (found := unwrap_vec_normalize(inner)) is not None:
        normalizers += [found] if found.norm_obs else []
        inner = found.venv
    if len(normalizers) > 1 or (normalizers and normalizers[0].observation_space != env.observation_space):
        raise ValueError(HIDDEN_NORMALIZER)
    return normalizers[0] if normalizers else None


def statistics_of(normalizer: VecNormalize) -> Statistics:
    moments = normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {"": normalizer.obs_rms}
    return {key: (moment.mean, np.sqrt(moment.var + normalizer.epsilon)) for key, moment in moments.items()}


def unnormalize(observations: Any, statistics: Statistics, key: str = "") -> Any:
    if isinstance(observations, dict):
        return {key: unnormalize(values, statistics, key) for key, values in observations.items()}
    # A model trained on flat observations may be given goal-conditioned ones.
    moments = statistics.get(key, statistics.get(""))
    if moments is None:
        return observations
    restored = observations * moments[1] + moments[0]
    # Whole numbers come back whole, so that a state seen twice is still the same state.
    whole = np.rint(restored) + 0.0  # the sum turns -0 into 0
    return np.where(np.abs(restored - whole) < 2e-6 * moments[1], whole, restored)
