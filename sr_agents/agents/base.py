"""The base class of every agent: SB3's interface, plus tasks and offline training."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
import torch
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import configure_logger, get_system_info

from sr_agents import checkpoint
from sr_agents.agents import persistence
from sr_agents.agents.core import AgentCore
from sr_agents.agents.environments import SpacesOnly, vectorize
from sr_agents.agents.loop import OnlineRun, Run
from sr_agents.agents.parts.assessment import Assessment
from sr_agents.agents.parts.exporting import InEnvUnits
from sr_agents.agents.policy import Policy
from sr_agents.common.extras import import_extra
from sr_agents.common.files import Location
from sr_agents.common.limits import step_count
from sr_agents.data.dataset import Dataset
from sr_agents.data.goal_envs import env_tolerance
from sr_agents.data.goals import desired_goals
from sr_agents.data.normalization import unnormalize
from sr_agents.networks.threads import threads_for
from sr_agents.tasks.requests import TaskRequest
from sr_agents.tasks.task import RewardTask

State = tuple[np.ndarray, ...]


class Agent(AgentCore):
    """An agent names its `settings_class`, and builds its policy and learner in `_build`.

    Keyword arguments beyond those below are the agent's settings, which also read and write as attributes.
    """

    policy: Policy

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
        """Train for `total_timesteps` env steps. `log_interval` counts episodes.

        After `set_task`, the agent practises that task.
        """
        if self.env is None:
            raise ValueError("learn needs an env; pass one to load or set_env, or use learn_offline.")
        steps = step_count("total_timesteps", total_timesteps)
        self.replay_buffer.capacity = max(
            self.settings.buffer_size, len(self.replay_buffer) - self.replay_buffer.n_offline
        )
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
        steps = None if total_timesteps is None else step_count("total_timesteps", total_timesteps)
        self.replay_buffer = self._fitted(dataset)
        self._active.drop_specialists()
        self.replay_buffer.n_offline, self._paused = len(self.replay_buffer), None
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
            self.env = self.learner.env = env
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
        self._run = run
        try:
            with threads_for(self.policy):
                run.train(self._total_timesteps, self._init_callback(callback, progress_bar), log_name)
        finally:
            self._run = None

    # Tasks and acting

    def set_task(
        self,
        *,
        goal: Any = None,
        reward: Callable[[Any], Any] | None = None,
        transition_reward: Callable[[Any, Any, Any], Any] | None = None,
        observations: Any = None,
        rewards: Any = None,
        achieved_goal: Any = None,
        tolerance: float | None = None,
    ) -> Self:
        """Choose what `predict` and `value` are for. It takes no env step and trains no network.

        :param goal: reach this observation, or this point of the goal space, and stay.
        :param reward: maps a batch of observations to the reward for arriving in each.
        :param transition_reward: maps batches of observations, actions and next observations to rewards.
        :param observations: with `rewards`, a task given by labelled samples.
        :param achieved_goal: the goal's space: a list of entries, a Dict's key, or a batched function of observations.
        :param tolerance: the distance, in the goal's units, that counts as there.

        With no argument, the task is the rewards seen in training.
        """
        if transition_reward is not None and not self.takes_transition_rewards:
            raise ValueError(f"{type(self).__name__}'s rewards cannot depend on the action; use reward=, or SF or FB.")
        if goal is not None and tolerance is None and achieved_goal is None and self.blueprint.goals:
            tolerance = env_tolerance(self.blueprint.goals, self.env)
        forms = (goal, reward, transition_reward, observations, rewards)
        request = TaskRequest.of(self.blueprint.observations, self.blueprint.goals, *forms, achieved_goal, tolerance)
        self._active.adopt(request, self.replay_buffer)
        return self

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, State | None]:
        """The action for one observation or a batch. Pass `state` back in, so that the agent can notice being stuck."""
        codec = self.blueprint.actions
        observations, goals, single = self._encode(observation)
        n = len(observations)
        if isinstance(self._run, OnlineRun) and not self._active.can_plan(goals, self.replay_buffer):
            # An evaluation may come before the first update or the first reward, as it may with any SB3 agent.
            actions = codec.sample(n, self.acting_rng)
        else:
            policy, plan = self._acting(goals)
            memory = np.zeros((n, policy.memory_size))
            if state is not None and state[0].shape == memory.shape:
                memory[:] = state[0]
                if episode_start is not None:
                    memory[np.asarray(episode_start, bool).reshape(-1)] = 0
            rng = None if deterministic else self.acting_rng
            actions = policy.act(plan, observations, memory, rng)
            if goals is None and policy is self.policy:
                self._active.redirect_cut_off(actions, observations, memory, rng)
            state = (memory,) if policy.memory_size else None
        actions = codec.decode(actions)
        return actions.squeeze(0) if single else actions, state

    def value(self, observation: Any) -> np.ndarray:
        """The current task's value of one observation or a batch, the reward of the observation itself included."""
        return self._query(self.policy.value, observation)

    def assess(self, dataset: Dataset | None = None) -> Assessment:
        """What the current task's policy is worth, and whether to trust that, with no env.

        It is rolled out in a model of `dataset`, or else of the replay buffer.
        """
        self.trained_samples()
        data = self.replay_buffer if dataset is None else self._fitted(dataset)
        if not len(data):
            raise ValueError(
                "A checkpoint holds no episodes to judge by; pass the dataset, or call load_replay_buffer."
            )
        with threads_for(self.policy):
            policy, plan = self._acting(None)
            return self._judge.assess(self._judge.assessor(data, self.fit_seed), policy, plan, self.settings.gamma)

    def _fitted(self, dataset: Dataset) -> Dataset:
        if not isinstance(dataset, Dataset):
            raise ValueError(f"dataset must be a Dataset, not {type(dataset).__name__}; see Dataset.load.")
        self._take_spaces_of(dataset)
        return dataset.fitted_to(self.blueprint.observations, self.blueprint.actions)

    def as_module(self) -> torch.nn.Module:
        """A snapshot of deterministic, stateless `predict` for the current task, for `torch.export` and ONNX.

        It maps a batch of observations to actions on the CPU, both in the env's own units, even under VecNormalize.
        """
        policy, plan = self._acting(None)
        acting = policy.as_module(plan)
        return InEnvUnits(self._active.with_redirect(acting) if policy is self.policy else acting, self.blueprint)

    def _query(self, function: Callable[[Any, np.ndarray], np.ndarray], observation: Any) -> np.ndarray:
        """`function(plan, observations)` for the current task, on one observation or a batch."""
        observations, goals, single = self._encode(observation)
        with torch.inference_mode():
            result = function(self._plan_for(goals), observations)
        return result[0] if single else result

    def _query_observations(self, function: Callable[[Any, np.ndarray], np.ndarray], observation: Any) -> Any:
        """As `_query`, for a result that is observations. They come back as the env gives them."""
        return self.blueprint.observations.decode(self._query(function, observation))

    def _encode(self, observation: Any) -> tuple[np.ndarray, np.ndarray | None, bool]:
        if statistics := self.observation_statistics:
            observation = unnormalize(observation, statistics)
        codec = self.blueprint.observations
        observations, single = codec.encode(observation)
        goals = desired_goals(observation, codec, self.blueprint.goals)
        if goals is not None and len(goals) not in (1, len(observations)):
            raise ValueError(
                f"There are {len(goals)} desired goals for {len(observations)} observations; give one each."
            )
        return observations, goals, single

    def trained_samples(self) -> RewardTask:
        """`samples`, for whatever cannot work before training."""
        return self._active.trained_samples()

    def _acting(self, goals: np.ndarray | None) -> tuple[Any, Any]:
        return self._active.acting(goals, self.replay_buffer, self._run is not None)

    def _plan_for(self, goals: np.ndarray | None) -> Any:
        return self._active.plan(goals, self.replay_buffer, self._run is not None)

    # Saving

    def save(self, path: Location, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Write a checkpoint, atomically. It holds the current task and what any later `set_task` needs."""
        if include or set(exclude or ()) - set(self._excluded_save_params()):
            raise ValueError("A checkpoint has fixed contents; drop include and exclude, and see save_replay_buffer.")
        if not all(weight.isfinite().all() for weight in self.policy.parameters()):
            raise FloatingPointError(
                "The weights hold NaN or infinity, so nothing was saved; load an earlier checkpoint."
            )
        checkpoint.write(path, persistence.contents_of(self))

    @classmethod
    def load(
        cls,
        path: Location,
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
        model = persistence.restore(cls, checkpoint.read(path), env, device, kwargs, custom_objects or {})
        model._active.prepare(model.replay_buffer)
        return model

    def save_replay_buffer(self, path: Location) -> None:
        self.replay_buffer.save(path)

    def load_replay_buffer(self, path: Location, truncate_last_traj: bool = True) -> None:
        """Training resumes from a reset, so the buffer's last episode ends there whatever `truncate_last_traj` says."""
        self.replay_buffer = data = self._fitted(Dataset.load(path))
        if not data.n_offline and (len(data) > self.settings.buffer_size or data.origin != "collected"):
            data.n_offline = len(data)  # it is a dataset, and not a buffer like this model's
        data.capacity = self.settings.buffer_size
