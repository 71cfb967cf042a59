"""The base class of every agent: SB3's interface, plus tasks and offline training."""

import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import ConstantSchedule, configure_logger, get_system_info, safe_mean
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sr_agents import checkpoint
from sr_agents.agents import persistence
from sr_agents.agents.environments import SpacesOnly, vectorize
from sr_agents.agents.exploration import Explorer
from sr_agents.agents.learner import Learner
from sr_agents.agents.loop import OnlineRun, Run
from sr_agents.agents.parts.active_plan import ActivePlan
from sr_agents.agents.parts.support import Support
from sr_agents.agents.policy import Blueprint, Policy
from sr_agents.agents.settings import Settings, checked_device
from sr_agents.agents.task_requests import TaskRequest
from sr_agents.data.codec import ActionCodec, ObservationCodec
from sr_agents.data.dataset import Dataset
from sr_agents.data.normalization import Statistics, observation_normalizer, statistics_of, unnormalize
from sr_agents.extras import import_extra
from sr_agents.limits import step_count, whole_number
from sr_agents.names import require_known
from sr_agents.tasks import RewardTask, Task

State = tuple[np.ndarray, ...]


class Agent(BaseAlgorithm):
    """An agent names its `settings_class`, and builds its policy and learner in `_build`.

    Keyword arguments beyond those below are the agent's settings, which also read and write as attributes.
    """

    settings_class: ClassVar[type[Settings]]
    explorer_class: ClassVar[type[Explorer]] = Explorer
    policy_names: ClassVar[tuple[str, ...]] = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")
    #: Whether rewards may depend on the action, so that `set_task` takes `transition_reward`.
    takes_transition_rewards: ClassVar[bool] = False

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
        # The env is attached below, because SB3 would refuse Tuple spaces and transpose images.
        super().__init__(Policy, None, 0.0, None, stats_window_size, tensorboard_log, verbose, device, seed=seed)  # type: ignore[arg-type]
        self.settings: Any = self.settings_class.of(settings, type(self).__name__)
        for name in vars(self.settings):
            vars(self).pop(name, None)  # SB3's own copies would hide the settings
        self.policy_name, self.n_envs = policy, 1
        self.replay_buffer = Dataset()
        #: States that stand for the training data, with its rewards. None before training.
        self.samples: RewardTask | None = None
        #: The timesteps at which the latest offline budget began and ends; they decide the phase.
        self.offline_span = (0, 0)
        #: The origin of the training data, to show beside any score.
        self.data_label = ""
        #: How many transitions the latest `fit` had.
        self.n_fitted = 0
        self._request = TaskRequest()
        self._plan: ActivePlan | None = None
        self._kept_support: Support | None = None
        #: The latest `desired_goal`s as bytes, and their plan. They stay the same for a whole episode.
        self._goal_plan: tuple[bytes, Any] | None = None
        self._run: Run | None = None
        self._statistics: Statistics = {}
        self._normalizer: Any = None
        if env is not None:
            self._attach(env)
        if _init_setup_model:
            if self.env is None:
                raise ValueError("An agent needs an env for its spaces, also to train offline; pass one, or its id.")
            self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
            self._setup_model()

    def _build(self, blueprint: Blueprint) -> tuple[Policy, Learner]:
        """The policy, on `blueprint.device`, and its learner."""
        raise NotImplementedError

    def _adapt_to(self, data: Dataset) -> None:
        """Runs before `data` is fitted. An agent whose networks depend on the data may `_rebuild` them here."""

    def __getattr__(self, name: str) -> Any:
        if "settings" in self.__dict__ and name in vars(self.settings):
            return getattr(self.settings, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.settings_class.__dataclass_fields__ and "settings" in self.__dict__:
            vars(self.settings).update(vars(replace(self.settings, **{name: value})))
            self.forget_plans()
        else:
            self.__dict__[name] = value

    # Training

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for `total_timesteps` env steps. `log_interval` counts episodes."""
        if self.env is None:
            raise ValueError("learn needs an env; pass one to load or set_env, or use learn_offline.")
        steps = step_count("total_timesteps", total_timesteps)
        self.replay_buffer.capacity = max(self.settings.buffer_size, len(self.replay_buffer))
        self.replay_buffer.label_as_extended()
        self._train(OnlineRun(self, log_interval), steps, callback, tb_log_name, reset_num_timesteps, progress_bar)
        return self

    def learn_offline(
        self,
        dataset: Dataset,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 1000,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train on `dataset`, which becomes the replay buffer, for `total_timesteps` gradient steps over all phases.

        `None` is a budget that works, or, with `reset_num_timesteps=False`, the rest of an interrupted one.
        """
        if not isinstance(dataset, Dataset):
            raise ValueError(f"dataset must be a Dataset, not {type(dataset).__name__}; see Dataset.load.")
        steps = None if total_timesteps is None else step_count("total_timesteps", total_timesteps)
        self.replay_buffer = dataset.fitted_to(self.blueprint.observations, self.blueprint.actions)
        self._adapt_to(self.replay_buffer)
        done = 0 if reset_num_timesteps else self.num_timesteps
        if steps is None and not reset_num_timesteps and self.offline_span[0] <= done < self.offline_span[1]:
            steps = self.offline_span[1] - done
        else:
            steps = self.learner.default_budget(self.replay_buffer) if steps is None else steps
            self.offline_span = (done, done + steps)
        env = self.env
        self.env = env or vectorize(SpacesOnly(self.observation_space, self.action_space))
        try:
            self._train(Run(self, log_interval), steps, callback, tb_log_name, reset_num_timesteps, progress_bar)
        finally:
            self.env = env
        return self

    def _train(
        self, run: Run, steps: int, callback: MaybeCallback, log_name: str | None, reset: bool, progress_bar: bool
    ) -> None:
        # SB3's `_setup_learn`, less its reset of the env, which offline training must not touch.
        log_name = log_name or type(self).__name__
        if reset or self.ep_info_buffer is None:
            self.ep_info_buffer = deque(maxlen=self._stats_window_size)
            self.ep_success_buffer = deque(maxlen=self._stats_window_size)
        if reset:
            self.num_timesteps = self._episode_num = 0
        self.start_time, self._num_timesteps_at_start = time.time_ns(), self.num_timesteps
        self._total_timesteps = self.num_timesteps + steps
        if not self._custom_logger:
            if self.tensorboard_log is not None:
                import_extra("tensorboard", "tensorboard")
            self._logger = configure_logger(self.verbose, self.tensorboard_log, log_name, reset)
        self._setup_lr_schedule()
        self._run = run
        try:
            run.train(self._total_timesteps, self._init_callback(callback, progress_bar), log_name)
        finally:
            self._run = None

    def fit(self) -> RewardTask:
        """Bring the closed-form parts and the sample states up to date with the replay buffer."""
        self._adapt_to(data := self.replay_buffer)
        # Seeded by the data's size alone, so that a resumed run fits exactly what the unbroken one did.
        rng = np.random.default_rng([self.fit_seed, len(data) + data.n_dropped])
        if self._knows_more_than_its_buffer:
            self.learner.fit_part(data, rng)
        else:
            self.learner.fit(data, rng)
            self.n_fitted, self.data_label = len(data), data.label
        self.samples = self._sample(rng)
        self._request = self._request.for_new_samples()
        self.forget_plans()
        return self.samples

    @property
    def _knows_more_than_its_buffer(self) -> bool:
        # A checkpoint has no buffer, and a few new steps must not replace what all of the old data showed.
        data = self.replay_buffer
        return not self.learner.offline and len(data) + data.n_dropped < self.n_fitted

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

    # Tasks and acting

    def set_task(
        self,
        *,
        goal: Any = None,
        reward: Callable[[Any], Any] | None = None,
        transition_reward: Callable[[Any, Any, Any], Any] | None = None,
        observations: Any = None,
        rewards: Any = None,
    ) -> Self:
        """Choose what `predict` and `value` are for. It takes no env step and trains no network.

        :param goal: reach this observation and stay.
        :param reward: maps a batch of observations to the reward for arriving in each.
        :param transition_reward: maps batches of observations, actions and next observations to rewards.
        :param observations: with `rewards`, a task given by labelled samples.

        With no argument, the task is the rewards seen in training.
        """
        if transition_reward is not None and not self.takes_transition_rewards:
            raise ValueError(f"{type(self).__name__}'s rewards cannot depend on the action; use reward=, or SF or FB.")
        codec = self.blueprint.observations
        request = TaskRequest.of(codec, goal, reward, transition_reward, observations, rewards)
        self._adopt(request)
        return self

    def _adopt(self, request: TaskRequest) -> None:
        """Check `request` and plan for it, if there are samples to do so with. A refusal leaves the previous task."""
        plan = None
        if self.samples is not None:
            data = self.replay_buffer
            request = request.labelled(self.samples, data, self.blueprint.observations).checked(data)
            if request.task is not None:
                plan = ActivePlan(self.policy, request.task, self.samples, self._support)
                for concern in plan.concerns():
                    warnings.warn(concern, stacklevel=3)
        self._request, self._plan = request, plan

    @property
    def task(self) -> Task | None:
        """The task given to `set_task`, or None for the rewards seen in training."""
        if self.samples is not None:
            self._request = self._request.labelled(self.samples, self.replay_buffer, self.blueprint.observations)
        return self._request.task

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, State | None]:
        """The action for one observation or a batch. Pass `state` back in, so that the agent can notice being stuck."""
        policy, codec = self.policy, self.blueprint.actions
        observations, goals, single = self._encode(observation)
        n = len(observations)
        if isinstance(self._run, OnlineRun) and not self._can_plan(goals):
            # An evaluation may come before the first update or the first reward, as it may with any SB3 agent.
            actions = codec.sample(n, self.acting_rng)
        else:
            memory = np.zeros((n, policy.memory_size))
            if state is not None and state[0].shape == memory.shape:
                memory[:] = state[0]
                if episode_start is not None:
                    memory[np.asarray(episode_start, bool).reshape(-1)] = 0
            rng = None if deterministic else self.acting_rng
            actions = policy.act(self._plan_for(goals), observations, memory, rng)
            if goals is None and self._plan is not None:
                self._plan.redirect_cut_off(actions, observations, memory, rng)
            state = (memory,) if policy.memory_size else None
        actions = codec.decode(actions)
        return actions.squeeze(0) if single else actions, state

    def value(self, observation: Any) -> np.ndarray:
        """The current task's value of one observation or a batch, the reward of the observation itself included."""
        return self._query(self.policy.value, observation)

    def _query(self, function: Callable[[Any, np.ndarray], np.ndarray], observation: Any) -> np.ndarray:
        """`function(plan, observations)` for the current task, on one observation or a batch."""
        observations, goals, single = self._encode(observation)
        with torch.inference_mode():
            result = function(self._plan_for(goals), observations)
        return result[0] if single else result

    def _query_observations(self, function: Callable[[Any, np.ndarray], np.ndarray], observation: Any) -> Any:
        """As `_query`, for a result that is observations. They come back as the env gives them."""
        return self.blueprint.observations.decode(self._query(function, observation))

    def forget_plans(self) -> None:
        self._plan = self._goal_plan = None

    def _encode(self, observation: Any) -> tuple[np.ndarray, np.ndarray | None, bool]:
        if statistics := self.observation_statistics:
            observation = unnormalize(observation, statistics)
        codec = self.blueprint.observations
        observations, single = codec.encode(observation)
        goals = codec.goals_in(observation)
        if goals is not None and len(goals) not in (1, len(observations)):
            raise ValueError(
                f"There are {len(goals)} desired goals for {len(observations)} observations; give one each."
            )
        return observations, goals, single

    def trained_samples(self) -> RewardTask:
        """`samples`, for whatever cannot work before training."""
        if self.samples is None:
            raise ValueError("The model is not trained; call learn or learn_offline first, or load a checkpoint.")
        return self.samples

    def _can_plan(self, goals: np.ndarray | None) -> bool:
        return self.samples is not None and (
            goals is not None or self.task is not None or bool(self.samples.rewards.any())
        )

    def _plan_for(self, goals: np.ndarray | None) -> Any:
        """The plan for each row's goal, or else for the current task."""
        samples = self.trained_samples()
        if goals is not None:
            key = goals.tobytes()
            if self._goal_plan is None or self._goal_plan[0] != key:
                self._goal_plan = (key, self.policy.plan_goals(goals.copy(), samples))
            return self._goal_plan[1]
        if self._request.needs_check and self._run is None:  # during training, the data may yet come to cover it
            self._adopt(self._request)
        if self._plan is None:
            if not self._can_plan(None):
                raise ValueError("The training data had no rewards, so there is no task yet; call set_task first.")
            self._plan = ActivePlan(self.policy, self.task or samples, samples, self._support)
        return self._plan.plan

    def _support(self) -> Support:
        if self._kept_support is None or self._kept_support.samples is not self.samples:
            self._kept_support = Support(self.trained_samples(), self.blueprint.observations)
        return self._kept_support

    # The env and seeds

    def set_env(self, env: GymEnv | str, force_reset: bool = True) -> None:
        """Use another env with the same spaces, in any number of copies. Training always starts from a reset."""
        vectorized = vectorize(env)
        space = ObservationCodec(vectorized.observation_space).space
        if space != self.blueprint.observations.space or vectorized.action_space != self.action_space:
            raise ValueError(
                f"The env's spaces, {space} and {vectorized.action_space}, are not the model's, "
                f"{self.blueprint.observations.space} and {self.action_space}; use an env like the one it was built on."
            )
        self._attach(vectorized)

    def _attach(self, env: GymEnv | str) -> None:
        self.env = vectorize(env)
        self.n_envs = self.env.num_envs
        self._vec_normalize_env = unwrap_vec_normalize(self.env)
        self._normalizer, self._statistics = observation_normalizer(self.env), {}

    @property
    def observation_statistics(self) -> Statistics:
        """How VecNormalize changed the observations that `predict` gets. A checkpoint keeps this."""
        return self._statistics if self._normalizer is None else statistics_of(self._normalizer)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the agent's own generators and its env. Global generators are left alone."""
        self.rng, self.acting_rng = np.random.default_rng(seed).spawn(2)
        self.fit_seed, torch_seed = self.rng.integers(2**62, size=2).tolist()
        self.generator = torch.Generator(self.device).manual_seed(torch_seed)
        if seed is not None:
            self.action_space.seed(seed)
            if self.env is not None:
                self.env.seed(seed)

    def _setup_model(self) -> None:
        codec = ObservationCodec(self.observation_space)
        if self.policy_name == "CnnPolicy" and not any(field.is_image for field in codec.fields.values()):
            raise ValueError(f"CnnPolicy needs uint8 images, but the observations are {codec.space}; use MlpPolicy.")
        self.blueprint = Blueprint(codec, ActionCodec(self.action_space), self.policy_name, self.device)
        self.set_random_seed(self.seed)
        self._rebuild()

    def _rebuild(self) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.fit_seed)
            self.policy, self.learner = self._build(self.blueprint)
        self._setup_lr_schedule()

    def _setup_lr_schedule(self) -> None:
        rate = getattr(self.settings, "learning_rate", 0.0)
        self.lr_schedule = rate if callable(rate) else ConstantSchedule(rate)

    # Saving

    def get_parameters(self) -> dict[str, dict]:
        """A copy of the weights and tables, the optimisers, and the task with the sample states."""
        tasks = {"samples": persistence.task_to_plain(self.samples), "current": persistence.task_to_plain(self.task)}
        return deepcopy({"policy": self.policy.state_dict(), "learner": self.learner.state_dict(), "task": tasks})

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        """Take the parameters of `get_parameters` or of a checkpoint file. They move to this model's device."""
        parameters = deepcopy(persistence.parameters_in(load_path_or_dict))
        expected = {"policy", "learner", "task"}
        if set(parameters) - expected or (exact_match and set(parameters) != expected):
            raise ValueError(f"The parameters are {sorted(parameters)}, but this model's are {sorted(expected)}.")
        if "policy" in parameters:
            persistence.require_same_shapes(self.policy.state_dict(), parameters["policy"], exact_match)
            self.policy.load_state_dict(parameters["policy"], exact_match)
        if "learner" in parameters:
            self.learner.load_state_dict(parameters["learner"], exact_match)
        if "task" in parameters:
            self.samples = persistence.task_from_plain(parameters["task"]["samples"])
            self._request = TaskRequest(persistence.task_from_plain(parameters["task"]["current"]))
        self.forget_plans()

    def save(
        self, path: checkpoint.Location, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Write a checkpoint, atomically. It holds the current task and what any later `set_task` needs."""
        if include or set(exclude or ()) - set(self._excluded_save_params()):
            raise ValueError("A checkpoint has fixed contents; drop include and exclude, and see save_replay_buffer.")
        checkpoint.write(path, persistence.contents_of(self))

    @classmethod
    def load(
        cls,
        path: checkpoint.Location,
        env: GymEnv | str | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Read a checkpoint. Keyword arguments and `custom_objects` replace saved settings of the same name.

        As in SB3, an entry of `custom_objects` that the checkpoint does not hold is ignored.
        """
        if print_system_info:
            get_system_info()
        return persistence.restore(cls, checkpoint.read(path), env, device, kwargs, custom_objects or {})

    def save_replay_buffer(self, path: str | os.PathLike[str]) -> None:
        self.replay_buffer.save(path)

    def load_replay_buffer(self, path: str | os.PathLike[str], truncate_last_traj: bool = True) -> None:
        """Training resumes from a reset, so the buffer's last episode ends there whatever `truncate_last_traj` says."""
        self.replay_buffer = Dataset.load(path).fitted_to(self.blueprint.observations, self.blueprint.actions)
