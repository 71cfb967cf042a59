"""`Dataset.collect`: gathering transitions with a fixed policy."""

from collections.abc import Callable
from contextlib import closing
from copy import copy, deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate
from stable_baselines3.common.vec_env import VecEnv

from sr_agents.common.files import MAX_ARCHIVE_BYTES
from sr_agents.common.limits import step_count, whole_number
from sr_agents.common.names import make_env
from sr_agents.data.buffer import Buffer
from sr_agents.data.codec import ActionCodec, ObservationCodec, as_stored, goal_kind_of
from sr_agents.data.collector import Collector, reached_goal, require_single_env, state_rewards
from sr_agents.data.episodes import Episodes
from sr_agents.data.normalization import require_fixed_units

#: Maps observations and episode-start flags to actions.
Behaviour = Callable[[Any, np.ndarray], Any]
_START, _GOING_ON = np.ones(1, bool), np.zeros(1, bool)
#: What a transition takes at the least, beside its observation.
_STEP_BYTES = 16


def collect[Kind: Buffer](kind: type[Kind], env: Any, n_steps: int, policy: Any, seed: int | None) -> Kind:
    n_steps, seed = step_count("n_steps", n_steps), None if seed is None else whole_number("seed", seed)
    if not (policy is None or hasattr(policy, "predict") or callable(policy)):
        raise ValueError("policy must be None, a function of the observation, or a model with `predict`.")
    if isinstance(env, str):
        with closing(make_env(env)) as made:
            return collect(kind, made, n_steps, policy, seed)
    if not isinstance(env, VecEnv):
        require_single_env(env)
        require_fixed_units(env)
    if (size := n_steps * (ObservationCodec(env.observation_space).layout.itemsize + _STEP_BYTES)) > MAX_ARCHIVE_BYTES:
        raise ValueError(
            f"{n_steps:,} steps take {size >> 30:,} GiB, past the limit of {MAX_ARCHIVE_BYTES >> 30} GiB; take fewer."
        )
    # A stream apart from the env's, which gets the same seed.
    rng = np.random.default_rng(seed).spawn(1)[0]
    if isinstance(env, VecEnv):
        if seed is not None:
            env.seed(seed)
        _collect_vectorised(Collector(env, data := kind()), n_steps, policy, rng)
        return data
    return kind(_collect_single(env, n_steps, policy, seed, rng))


def _following(policy: Any) -> Behaviour:
    if not hasattr(policy, "predict"):
        return lambda observation, _: policy(observation)
    state = None

    def act(observations: Any, starts: np.ndarray) -> Any:
        nonlocal state
        actions, state = policy.predict(observations, state=state, episode_start=starts, deterministic=False)
        return actions

    return act


def _collect_single(env: gym.Env, n_steps: int, policy: Any, seed: int | None, rng: np.random.Generator) -> Episodes:
    # Not through a VecEnv, which costs several times a gridworld's own step.
    codec, action_codec = ObservationCodec(env.observation_space), ActionCodec(env.action_space)
    random_actions = iter(action_codec.decode(action_codec.sample(n_steps, rng)))
    act = _following(policy) if policy is not None else lambda *_: next(random_actions)
    states, actions, rewards, terminations = [], [], [], []
    lengths: list[int] = []
    ended = True
    for _ in range(n_steps):
        if ended:
            observation, _ = env.reset(seed=None if lengths else seed)
            states.append(_snapshot(observation))
            lengths.append(0)
        action = act(observation, _START if ended else _GOING_ON)
        if lengths == [0]:  # the first action, before the env fails on it in its own way
            action_codec.field.encode(action, "policy's action")
        action = int(action) if action_codec.discrete else np.array(action)
        observation, reward, terminated, truncated, info = env.step(copy(action))  # it may change it in place
        states.append(_snapshot(observation))
        actions.append(action)
        rewards.append(reward)
        terminations.append(terminated and not reached_goal(codec, observation, info, env))
        lengths[-1] += 1
        ended = terminated or truncated
    stacked = {key: [state[key] for state in states] for key in states[0]} if isinstance(states[0], dict) else states
    if env.observation_space.dtype == np.float64:
        as_stored(states[:1000])  # for its warning of rounding
    codec = ObservationCodec(env.observation_space, goal_kind_of(env.observation_space, stacked))
    columns = (
        codec.encode(stacked, "env's observation")[0],
        action_codec.field.encode(actions, "policy's action")[0],
        state_rewards(codec, np.array(rewards, np.float32)),
    )
    return Episodes(*columns, np.array(terminations, bool), np.array(lengths), "collected")


def _collect_vectorised(collector: Collector, n_steps: int, policy: Any, rng: np.random.Generator) -> None:
    action_codec, n_envs, follow = ActionCodec(collector.env.action_space), collector.env.num_envs, _following(policy)
    batched = batch_space(collector.env.observation_space, n_envs)
    while len(collector.data) < n_steps:
        if policy is None:
            actions = action_codec.decode(action_codec.sample(n_envs, rng))
        elif hasattr(policy, "predict"):
            actions = follow(collector.raw_observations, collector.starts)
        else:
            actions = np.array([policy(row) for row in iterate(batched, collector.raw_observations)])
        collector.step(action_codec.field.encode(actions, "policy's action")[0])
    collector.data.end_episodes()


def _snapshot(observation: Any) -> Any:
    # Some envs write every observation into the same array.
    return copy(observation) if type(observation) in (np.ndarray, int) else deepcopy(observation)
