"""The one training loop. Offline it takes gradient steps; online a collector steps the env between them."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sr_agents.agents.core import AgentCore
from sr_agents.agents.environments import evaluations_on
from sr_agents.agents.learner import Learner, Metrics, Phase
from sr_agents.agents.parts.exploration import Explorer
from sr_agents.agents.parts.relabelling import Relabeller
from sr_agents.agents.practice import Practice
from sr_agents.data.batches import Sampler
from sr_agents.data.collector import Collector
from sr_agents.tasks.task import RewardTask

_UPDATES_BETWEEN_CHECKS, _STEPS_TO_OPEN_LIMITS = 100, 5000


class Run:
    """One call of `learn_offline`, which has no use for an env. `OnlineRun` adds one."""

    def __init__(self, agent: AgentCore, log_interval: int | None) -> None:
        self.agent, self.log_interval = agent, log_interval
        self.learner.offline = not isinstance(self, OnlineRun)
        self.data = agent.replay_buffer
        self.sampler = Sampler(self.data, agent.blueprint.actions, agent.generator)
        self.metrics: dict[str, Any] = {}
        self.learning_rate = 0.0
        #: The choices as they were last logged. Each is logged again only when it changes.
        self._logged: dict[str, Any] = {}

    @property
    def learner(self) -> Learner:
        return self.agent.learner

    def train(self, total_timesteps: int, callback: BaseCallback, tb_log_name: str) -> None:
        agent = self.agent
        self.start(callback)
        names = {"self": agent, "total_timesteps": total_timesteps, "tb_log_name": tb_log_name, "callback": callback}
        callback.on_training_start(names, globals())
        try:
            callback.on_rollout_start()
            while agent.num_timesteps < total_timesteps:
                callback.update_locals(self.step(total_timesteps))
                if not callback.on_step():
                    break
                self.after_callbacks(callback)
            callback.on_rollout_end()
            self.finish()
            self.learner.require_finite_losses()
        finally:
            callback.on_training_end()  # also closes the progress bar after Ctrl-C

    def start(self, callback: BaseCallback) -> None:
        agent, end = self.agent, self.agent.offline_span[1]
        agent.fit()
        # All updates up to this budget's end count, so that short calls add up and a resumed run fits the same.
        agent.policy.fit_limits(self.data, agent._n_updates + end - agent.num_timesteps, agent.fit_seed)

    def step(self, total_timesteps: int) -> dict[str, Any]:
        """Advance by one call of the callbacks, and return the locals that they read."""
        agent, (first, end) = self.agent, self.agent.offline_span
        # SB3's callbacks count `n_envs` timesteps for each call.
        for _ in range(min(agent.n_envs, total_timesteps - agent.num_timesteps)):
            progress = (agent.num_timesteps - first) / (end - first)
            agent._current_progress_remaining = 1 - progress
            self.update(self.learner.phase_at(progress)[0])
            agent.num_timesteps += 1
            if self.log_interval and agent.num_timesteps % self.log_interval == 0:
                agent.dump_logs()
        return {"dones": np.zeros(agent.n_envs, bool), "infos": [{} for _ in range(agent.n_envs)]}

    def after_callbacks(self, callback: BaseCallback) -> None:
        pass

    def finish(self) -> None:
        if self.log_interval and self.agent.num_timesteps % self.log_interval:
            self.agent.dump_logs()

    def update(self, phase: Phase) -> None:
        agent = self.agent
        self.learning_rate = agent.lr_schedule(max(agent._current_progress_remaining, 0.0))
        self.learner.set_learning_rate(self.learning_rate)
        self.metrics.update(phase.update(phase.sample(self.sampler)))
        agent._n_updates += 1
        agent.forget_plans()
        if agent._n_updates % _UPDATES_BETWEEN_CHECKS == 0:
            self.learner.require_finite_losses()

    def logs(self) -> Metrics:
        latest = {f"train/{name}": float(value) for name, value in self.metrics.items()}
        choices = {f"auto/{name}": value for name, value in self.agent.choices.items()}
        latest |= {name: value for name, value in choices.items() if self._logged.get(name) != value}
        self._logged = choices
        return latest | {"train/learning_rate": self.learning_rate, "train/n_updates": self.agent._n_updates}


class OnlineRun(Run):
    """One call of `learn`. With `reset_num_timesteps=False` it goes on from where the one before paused."""

    collector: Collector
    explorer: Explorer

    @property
    def _warm_up(self) -> int:
        return min(self.agent.settings.learning_starts, self.agent.settings.buffer_size)

    def start(self, callback: BaseCallback) -> None:
        agent = self.agent
        assert agent.env is not None
        self.learner.env = agent.env
        earlier, agent._paused = agent._paused, None
        earlier = earlier if earlier and earlier.data is self.data else None
        resumed = earlier if agent.num_timesteps else None
        self.n_rounds: int = earlier.n_rounds if earlier else 0
        #: The steps and episodes since `train_freq` last came round.
        self.waited: dict[str, int] = earlier.waited if earlier else {"step": 0, "episode": 0}
        # Whoever used the env since the last call would leave a false transition, were it not reset.
        if resumed and resumed.env_state and resumed.env_state == resumed.collector.env_state():
            self.collector, self.explorer = resumed.collector, resumed.explorer
        else:
            codec = agent._codec_for(agent.env.observation_space)
            is_open = agent.samples is None and not len(self.data) and agent.blueprint.observations.goal_kind == "whole"
            self.collector = Collector(agent.env, self.data, None if is_open else codec)
            agent._hold_goals_as(self.collector.codec.goal_kind)
            self.explorer = agent.explorer_class(agent.policy, agent.settings, agent.n_envs, agent.rng)
        self.practice = (
            Practice(agent) if agent._active.request.is_given and not self.collector.codec.goal_conditioned else None
        )
        if not agent._active.request.is_given:
            agent._active.drop_specialists(only_current=True)  # the agent's own networks go on to learn that reward
        is_new = not resumed or self.explorer is not resumed.explorer
        if agent.samples is not None and (is_new or self.practice or self.explorer.practice):
            self.refresh(agent.samples)
        self.relabeller: Relabeller = earlier.relabeller if earlier else Relabeller(self.data, agent.blueprint)
        self.sharing_env = list(evaluations_on(agent.env, callback))
        # A loaded model is past its warm-up, but has no buffer. A short run must not spend all its steps on one.
        self.least_rows = min(max((agent._total_timesteps - agent.num_timesteps) // 4, 8), self._warm_up)
        self.fitted_at = self.data.n_seen if agent.samples is not None else 0

    def step(self, total_timesteps: int) -> dict[str, Any]:
        agent = self.agent
        span = agent._total_timesteps  # as in SB3's DQN and SAC, a callback may change what the schedules span
        actions = agent.blueprint.actions.decode(self.explorer.act(self.collector, agent.num_timesteps / span))
        rewards, dones, infos = self.collector.step(actions)
        self.explorer.observe(self.collector)
        agent.num_timesteps += agent.n_envs
        agent._update_current_progress_remaining(agent.num_timesteps, span)
        self.waited["step"] += 1
        if n_ended := int(np.count_nonzero(dones)):
            agent._update_info_buffer(infos, dones)
            agent._episode_num += n_ended
            self.waited["episode"] += n_ended
            if self.log_interval and agent._episode_num % self.log_interval < n_ended:
                agent.dump_logs()
        new_obs = self.collector.raw_observations
        return {"actions": actions, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}

    def after_callbacks(self, callback: BaseCallback) -> None:
        agent, settings = self.agent, self.agent.settings
        if any(other.eval_freq > 0 and other.n_calls % other.eval_freq == 0 for other in self.sharing_env):
            self.collector.reset()
        every = settings.choose("train_freq", self.learner.train_freq)
        count, unit = every if isinstance(every, tuple) else (every, "step")
        if self.waited[unit] < count:
            return
        n_transitions, self.waited = self.waited["step"] * agent.n_envs, {"step": 0, "episode": 0}
        if len(self.data) < self.least_rows or max(len(self.data), agent.num_timesteps, agent.n_fitted) < self._warm_up:
            return
        callback.on_rollout_end()
        self.open_limits(n_transitions)
        has_grown = self.data.n_seen >= min(
            self.learner.refit_growth * self.fitted_at, self.fitted_at + settings.buffer_size
        )
        if self.relabel() or has_grown:
            self.refit()
        for _ in range({None: agent.n_envs, -1: n_transitions}.get(settings.gradient_steps, settings.gradient_steps)):
            for phase in self.learner.phases:
                if self.n_rounds % phase.interval == 0:
                    self.update(phase)
            if self.practice:
                self.metrics.update(self.practice.update(self.sampler))
            self.n_rounds += 1
        callback.on_rollout_start()

    def open_limits(self, n_transitions: int) -> None:
        """The agent now tries its own actions, so the logs' limits widen, slowly enough for its values to follow."""
        for policy in self.agent._active.policies:
            if policy.limits and policy.limits.openness.add_(n_transitions / _STEPS_TO_OPEN_LIMITS) >= 1:
                policy.limits = None
            policy._limited = (0, 0)

    def relabel(self) -> bool:
        """Whether earlier rewards were found to be another env's, and set aside."""
        agent, relabeller = self.agent, self.relabeller
        if self.collector.codec.goal_conditioned or not self.learner.learns_from_buffer or not relabeller.is_due():
            return False
        if agent.samples is not None and agent._knows_more_than_its_buffer and relabeller.contradicts(agent.samples):
            agent.n_fitted = 0
        elif not relabeller.relabel():
            return False
        self.sampler = Sampler(self.data, agent.blueprint.actions, agent.generator)
        return True

    def refit(self) -> None:
        agent, samples = self.agent, self.agent.fit()
        if self.explorer.policy is not agent.policy:  # the data has chosen other networks
            self.explorer = agent.explorer_class(agent.policy, agent.settings, agent.n_envs, agent.rng)
        self.refresh(samples)
        self.fitted_at = self.data.n_seen
        if self.practice:
            self.practice.judge(is_last=False)

    def refresh(self, samples: RewardTask) -> None:
        self.explorer.practice = self.practice
        if self.practice:
            self.practice.refresh()
        self.explorer.refresh(samples)

    def finish(self) -> None:
        if self.relabel() or self.data.n_seen > self.fitted_at:
            self.refit()
        if self.practice:
            self.practice.judge(is_last=True)
        self.env_state, self.agent._paused = self.collector.env_state(), self

    def logs(self) -> Metrics:
        rate = self.agent.exploration_rate
        return {**super().logs(), "rollout/exploration_rate": rate, "time/episodes": self.agent._episode_num}
