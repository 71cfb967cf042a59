"""An agent's state: its settings, env, generators, networks and task. The loop and checkpoints work on it."""

import os
import time
import warnings
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import safe_mean
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sr_agents import checkpoint
from sr_agents.agents.environments import (
    arguments_of,
    checked_device,
    concerns_of_a_change,
    fits_within,
    given_spaces,
    vectorize,
)
from sr_agents.agents.learner import Learner
from sr_agents.agents.parts.active_task import ActiveTask
from sr_agents.agents.parts.exploration import Explorer
from sr_agents.agents.parts.judge import Judge
from sr_agents.agents.policy import Blueprint, Policy
from sr_agents.agents.settings import AUTO, Settings, hindsight_settings
from sr_agents.common.limits import whole_number
from sr_agents.common.names import require_known
from sr_agents.data.codec import ActionCodec, GoalKind, ObservationCodec, goal_kind_of, is_goal_conditioned
from sr_agents.data.collector import OTHER_UNITS
from sr_agents.data.dataset import Dataset
from sr_agents.data.goals import goal_space_of
from sr_agents.data.normalization import Statistics, observation_normalizer, statistics_of
from sr_agents.data.spaces import spaces_of
from sr_agents.networks.heads import seeded_weights
from sr_agents.tasks.task import RewardTask, Task


class NoSpacesError(ValueError, AttributeError):
    pass


class AgentCore(BaseAlgorithm):
    """`Agent` adds the calls that train, act and save."""

    settings_class: ClassVar[type[Settings]]
    explorer_class: ClassVar[type[Explorer]] = Explorer
    policy_names: ClassVar[tuple[str, ...]] = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")
    #: Whether rewards may depend on the action, so that `set_task` takes `transition_reward`.
    takes_transition_rewards: ClassVar[bool] = False
    #: Whether a task can have an actor-critic of its own, through `finetune` or `learn`.
    has_specialists: ClassVar[bool] = False

    policy: Policy  # type: ignore[assignment]
    learner: Learner

    def __init__(
        self,
        policy: str,
        env: GymEnv | str | None,
        *,
        seed: int | None = None,
        verbose: int = 0,
        device: torch.device | str = "auto",
        tensorboard_log: str | None = None,
        stats_window_size: int = 100,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        replay_buffer_class: Any = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        _init_setup_model: bool = True,
        **settings: Any,
    ) -> None:
        require_known("policy", policy, self.policy_names)
        seed = None if seed is None else whole_number("seed", seed)
        verbose = whole_number("verbose", verbose)
        stats_window_size = whole_number("stats_window_size", stats_window_size)
        if not isinstance(tensorboard_log, str | os.PathLike | None):
            raise ValueError(f"tensorboard_log must be a folder's path or None, not {tensorboard_log!r}.")
        device = checked_device(device)
        settings = hindsight_settings(replay_buffer_class, replay_buffer_kwargs, self.settings_class) | settings
        # The env is attached below, because SB3 would refuse Tuple spaces and transpose images.
        super().__init__(Policy, None, 0.0, None, stats_window_size, tensorboard_log, verbose, device, seed=seed)  # type: ignore[arg-type]
        self.settings: Any = self.settings_class.of(settings, type(self).__name__)
        for name in vars(self.settings):
            vars(self).pop(name, None)  # SB3's own copies would hide the settings
        self.policy_name, self.n_envs = policy, 1
        self.replay_buffer = Dataset()
        #: The timesteps at which the latest offline budget began and ends; they decide the phase.
        self.offline_span = (0, 0)
        #: The origin of the training data, to show beside any score.
        self.data_label = ""
        #: How many transitions the latest `fit` had.
        self.n_fitted = 0
        #: How the latest env was made, to notice when another takes its place.
        self.env_arguments: dict[str, str] = {}
        self._active = ActiveTask()
        #: The training call that is running, and the last call of `learn` if nothing has changed since.
        self._run: Any = None
        self._paused: Any = None
        self._statistics: Statistics = {}
        self._normalizer: Any = None
        self._judge = Judge(self._active)
        if env is not None:
            self._attach(env)
        #: Whether a space came from data, so that an env may have other bounds.
        self.has_logged_spaces = False
        self._given_spaces = given_spaces(self.env, observation_space, action_space)
        if _init_setup_model and None not in self._given_spaces:
            self._take_spaces(*self._given_spaces)
            if replay_buffer_class and not self.blueprint.observations.goal_conditioned and not self.blueprint.goals:
                raise ValueError("HerReplayBuffer needs an env with goals, or achieved_goal=; else leave it out.")

    def _build(self, blueprint: Blueprint) -> tuple[Policy, Learner]:
        """The policy, on `blueprint.device`, and its learner."""
        raise NotImplementedError

    def _adapt_to(self, data: Dataset) -> None:
        """Runs before `data` is fitted. An agent whose networks depend on the data may `_rebuild` them here."""

    def __getattr__(self, name: str) -> Any:
        if "settings" in self.__dict__ and name in vars(self.settings):
            return getattr(self.settings, name)
        if name in ("blueprint", "policy", "learner"):
            raise NoSpacesError("The model has no env, so its spaces come from data; call learn_offline first.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if "settings" in self.__dict__ and name in vars(self.settings):
            if name == "limit_actions" and not value:
                self._require_no_limits()
            self.settings.change(name, value, self.samples is not None)
            self._weights_or_settings_changed()
        else:
            self.__dict__[name] = value

    def _require_no_limits(self) -> None:
        if self.samples is not None and self.policy.limits:
            raise ValueError("The model was trained within its limits; build a new one with limit_actions=False.")

    def __getstate__(self) -> dict[str, Any]:
        """Without the logger's open files, and without a run's hold on the env."""
        state = {name: value for name, value in vars(self).items() if name != "_logger"}
        return state | {"_run": None, "_paused": None, "_custom_logger": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "policy" in state:
            self.policy.serve(self)

    @property
    def exploration_rate(self) -> float:
        """The present chance of starting a random action, as in DQN."""
        return self.settings.epsilon(1 - self._current_progress_remaining)

    @property
    def choices(self) -> dict[str, Any]:
        """Each setting that was left at "auto" and has been chosen, with its value."""
        values = {name: vars(self.settings).get(name, AUTO) for name in self.settings.left_to_data}
        return {name: value for name, value in values.items() if value != AUTO and self.samples is not None}

    def fit(self) -> RewardTask:
        """Bring the closed-form parts and the sample states up to date with the replay buffer."""
        self._adapt_to(data := self.replay_buffer)
        self.learner.env = self.env
        # Seeded by the data's size alone, so that a resumed run fits exactly what the unbroken one did.
        rng = np.random.default_rng([self.fit_seed, data.n_seen])
        if self._knows_more_than_its_buffer:
            self.learner.fit_part(data, rng)
        else:
            self.learner.fit(data, rng)
            self.n_fitted, self.data_label = len(data), data.label
        self._active.resample(samples := self._sample(rng))
        return samples

    @property
    def samples(self) -> RewardTask | None:
        """States that stand for the training data, with its rewards. None before training."""
        return self._active.samples

    @property
    def _knows_more_than_its_buffer(self) -> bool:
        # A checkpoint has no buffer, and a few new steps must not replace what all of the old data showed.
        data = self.replay_buffer
        return not self.learner.offline and data.n_seen < self.n_fitted

    def _sample(self, rng: np.random.Generator) -> RewardTask:
        if self.samples is not None and self._knows_more_than_its_buffer:
            return self.samples
        transitions = self.takes_transition_rewards or not self.policy.judges_goals
        return RewardTask.sampled_from(self.replay_buffer, rng, transitions=transitions)

    def dump_logs(self) -> None:
        elapsed = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        logs = dict(self._run.logs()) if self._run else {}
        logs["time/fps"] = int((self.num_timesteps - self._num_timesteps_at_start) / elapsed)
        if self.ep_info_buffer:
            logs["rollout/ep_rew_mean"] = safe_mean([episode["r"] for episode in self.ep_info_buffer])
            logs["rollout/ep_len_mean"] = safe_mean([episode["l"] for episode in self.ep_info_buffer])
        if self.ep_success_buffer:
            logs["rollout/success_rate"] = safe_mean(self.ep_success_buffer)
        for name, value in logs.items():
            self.logger.record(name, value)
        self.logger.record("time/time_elapsed", int(elapsed), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    @property
    def task(self) -> Task | None:
        """The task given to `set_task`, or None for the rewards seen in training."""
        return self._active.task(self.replay_buffer)

    def forget_plans(self) -> None:
        if "policy" in vars(self):
            self._active.forget_plans()

    def _weights_or_settings_changed(self) -> None:
        if self._paused:
            self._paused.env_state = None  # its explorer was made for the old ones
        self.forget_plans()

    def _policy_loaded(self) -> None:
        """The policy has been given other weights and tables."""
        self._weights_or_settings_changed()

    # The env and seeds

    def set_env(self, env: GymEnv | str, force_reset: bool = True) -> None:
        """Use another env with the same spaces, in any number of copies. Training always starts from a reset."""
        vectorized = vectorize(env)
        if "blueprint" not in vars(self):
            self._attach(vectorized)
            self._take_spaces(vectorized.observation_space, vectorized.action_space)
            return
        space = self._codec_for(vectorized.observation_space).space
        pairs = ((self.blueprint.observations.space, space), (self.action_space, vectorized.action_space))
        if not all(ours == theirs or (self.has_logged_spaces and fits_within(ours, theirs)) for ours, theirs in pairs):
            raise ValueError(
                f"The env's spaces, {space} and {vectorized.action_space}, are not the model's, "
                f"{self.blueprint.observations.space} and {self.action_space}; use an env like the one it was built on."
            )
        was_normalized, made_with = bool(self.observation_statistics), self.env_arguments
        self._attach(vectorized)
        self.replay_buffer.n_foreign, self._paused = len(self.replay_buffer), None
        if self.samples is not None:
            for concern in concerns_of_a_change(was_normalized, made_with, vectorized):
                warnings.warn(concern, stacklevel=2)

    def _codec_for(self, space: spaces.Space) -> ObservationCodec:
        """How the model reads an env with this space. One that was trained on flat states takes whole goals."""
        own = self.blueprint.observations
        if not is_goal_conditioned(space) or "desired_goal" in own.fields:
            return ObservationCodec(space, "none")
        return ObservationCodec(space, "own" if own.is_dict else "whole")

    def _attach(self, env: GymEnv | str) -> None:
        vectorized = vectorize(env)
        self._normalizer, self._statistics = observation_normalizer(vectorized), {}
        self.env, self.n_envs, self.env_arguments = vectorized, vectorized.num_envs, arguments_of(vectorized)
        self._vec_normalize_env = unwrap_vec_normalize(self.env)

    @property
    def observation_statistics(self) -> Statistics:
        """How VecNormalize changed the observations that `predict` gets. A checkpoint keeps this."""
        return self._statistics if self._normalizer is None else statistics_of(self._normalizer)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the agent's own generators and its env. Global generators are left alone."""
        self.rng, self.acting_rng = np.random.default_rng(seed).spawn(2)
        self.fit_seed, torch_seed = self.rng.integers(2**62, size=2).tolist()
        self.generator = torch.Generator(self.device).manual_seed(torch_seed)
        self._paused = None
        if seed is not None:
            torch.backends.cudnn.deterministic |= self.device.type == "cuda"  # as in SB3
            self.action_space.seed(seed)
            if self.env is not None:
                self.env.seed(seed)

    def _take_spaces(self, observation_space: Any, action_space: Any, goal_kind: GoalKind | None = None) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self._setup_model(goal_kind)

    def _take_spaces_of(self, data: Dataset) -> None:
        """A model with no env takes the data's spaces, and the data shows whether goals are whole observations."""
        keys = data.states.dtype.names or ()
        if "blueprint" not in vars(self):
            (states, actions), (given_states, given_actions) = spaces_of(data), self._given_spaces
            self._take_spaces(
                states if given_states is None else given_states, actions if given_actions is None else given_actions
            )
            self.has_logged_spaces = True
        if self.blueprint.observations.goal_kind == "whole" and "achieved_goal" in keys:
            self._hold_goals_as(goal_kind_of(self.observation_space, data.states))

    def _hold_goals_as(self, kind: GoalKind) -> None:
        if kind == "own" and self.blueprint.observations.goal_kind == "whole":
            if self.samples is not None or self._active.request.task is not None:
                raise ValueError(OTHER_UNITS)
            self.settings.reopen()
            self._make_blueprint(kind)
            self._rebuild()

    def _setup_model(self, goal_kind: GoalKind | None = None) -> None:
        self._make_blueprint(goal_kind)
        self.set_random_seed(self.seed)
        self._rebuild()

    def _make_blueprint(self, goal_kind: GoalKind | None) -> None:
        space, achieved_goal = self.observation_space, self.settings.achieved_goal
        names_a_key = isinstance(achieved_goal, str) and is_goal_conditioned(space)
        codec = ObservationCodec(space, "own" if names_a_key else goal_kind)
        if self.policy_name == "CnnPolicy" and not any(field.is_image for field in codec.fields.values()):
            raise ValueError(f"CnnPolicy needs uint8 images, but the observations are {codec.space}; use MlpPolicy.")
        goals = goal_space_of(codec, achieved_goal)
        self.blueprint = Blueprint(codec, ActionCodec(self.action_space), self.policy_name, self.device, goals)

    def _rebuild(self) -> None:
        with seeded_weights(self.fit_seed):
            self.policy, self.learner = self._build(self.blueprint)
        self.policy.serve(self)
        self._active.policy, self.lr_schedule = self.policy, self._rate_at

    def _rate_at(self, progress_remaining: float) -> float:
        """SB3's `lr_schedule`."""
        rate = getattr(self.settings, "learning_rate", 0.0)
        return rate(progress_remaining) if callable(rate) else rate

    # Parameters

    def get_parameters(self) -> dict[str, dict]:
        """A copy of the weights and tables, the optimisers, and the task with the sample states."""
        tasks = self._active.to_plain(self.replay_buffer)
        return deepcopy({"policy": self.policy.state_dict(), "learner": self.learner.state_dict(), "task": tasks})

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        """Take the parameters of `get_parameters` or of a checkpoint file. They move to this model's device."""
        source = load_path_or_dict
        parameters = deepcopy(source) if isinstance(source, dict) else checkpoint.read(source)["parameters"]
        self._take_parameters(parameters, exact_match)

    def _take_parameters(self, parameters: dict[str, Any], exact_match: bool) -> None:
        expected = {"policy", "learner", "task"}
        if set(parameters) - expected or (exact_match and set(parameters) != expected):
            raise ValueError(f"The parameters are {sorted(parameters)}, but this model's are {sorted(expected)}.")
        if "policy" in parameters:
            self.policy.require_same_shapes(parameters["policy"], exact_match)
            self.policy.load_state_dict(parameters["policy"], exact_match)
        if "learner" in parameters:
            self.learner.load_state_dict(parameters["learner"], exact_match)
        if "task" in parameters:
            self._active.load_plain(parameters["task"], self.settings)
        self.forget_plans()
