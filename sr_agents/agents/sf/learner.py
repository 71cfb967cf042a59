"""How `SF` trains: temporal differences on ψ, for the training reward and for randomly drawn tasks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sr_agents.agents.learner import Learner, Metrics, Phase
from sr_agents.agents.parts.action_terms import best_actions, evaluate
from sr_agents.agents.parts.actor_critic.hindsight import HindsightTraining
from sr_agents.agents.parts.actor_critic.training import ActorCriticTraining
from sr_agents.agents.sf.policy import SFPolicy
from sr_agents.agents.sf.settings import SFSettings
from sr_agents.agents.sf.universal import rewards_of
from sr_agents.data.batches import Sampler, Transitions
from sr_agents.data.dataset import Dataset
from sr_agents.losses import universal_td_losses
from sr_agents.networks.optimizer import Descent
from sr_agents.networks.targets import StatisticsSchedule, TargetNetwork

#: Each update trains on this many goals and this many random rewards.
_N_GOALS, _N_MIXTURES = 40, 24
#: Env steps for each update, except for an env's own reward with Box actions, where every step gets one.
_STEPS_PER_UPDATE = 4
#: Other tasks need a thousand updates or two, and after that only have to keep up with the data.
_EARLY_UPDATES, _LATE_INTERVAL, _TRANSFER_TAU = 8000, 64, 0.06


class SFLearner(Learner):
    def __init__(self, policy: SFPolicy, settings: SFSettings) -> None:
        super().__init__()
        self.policy, self.settings, self.features = policy, settings, policy.features
        self.actions = policy.blueprint.actions
        self.train_freq = (
            _STEPS_PER_UPDATE if self.actions.discrete or policy.blueprint.observations.goal_kind == "own" else 1
        )
        self.reward = ActorCriticTraining(policy.actor_critic, policy.encoder, self)
        self.modules["universal"] = self.universal_target = TargetNetwork(policy.universal)
        self.descents["transfer"] = Descent([*policy.universal.parameters(), *self.features.parameters()])
        statistics = [*policy.encoder.whitener.buffers(False), *self.features.statistics()]
        self.hindsight = policy.goal_critic and HindsightTraining(policy.goal_critic, self)
        statistics += self.hindsight.statistics if self.hindsight else []
        self.schedule = StatisticsSchedule([policy.actor_critic.reward_scale, *statistics])

    @property
    def phases(self) -> Sequence[Phase]:
        phases = [Phase("reward", 3, self.reward.sample, self.update_reward)] * bool(self.features.rewarded)
        if self.hindsight:
            phases.append(Phase("goals", 3, self.hindsight.sample, self.update_goals))
        if not phases:
            interval = _STEPS_PER_UPDATE // self.train_freq
            return [Phase("transfer", 1, self.sample_tasks, self.update_transfer, interval)]
        early = 8 if self.actions.discrete or self.settings.batch_norm or self.hindsight else 4
        is_early = (self.hindsight.training if self.hindsight else self.reward).target.n_updates < _EARLY_UPDATES
        interval = self.settings.choose("transfer_interval", early if is_early else _LATE_INTERVAL)
        return [*phases, Phase("transfer", 1, self.sample_tasks, self.update_transfer, interval)]

    def default_budget(self, data: Dataset) -> int:
        return 3_000 + 9_000 * (bool(data.rewards.any()) + bool(self.hindsight))

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        self.settings.settle(gamma=_gamma_for(data))
        with self.schedule.refitting(at_once=not (self.reward.target.n_updates or self.universal_target.n_updates)):
            self.policy.encoder.whitener.fit(data.states, damps_spikes=self.settings.batch_norm)
            self.reward.fit(data.rewards, data.terminated)
            self.features.fit(data)
            if self.hindsight:
                self.hindsight.fit(data)

    def fit_part(self, data: Dataset, rng: np.random.Generator) -> None:
        self.features.note_kinds(data)
        if not self.reward.target.n_updates:
            self.reward.fit(data.rewards, data.terminated)
        if self.hindsight:
            self.hindsight.fit_part(data)

    def update_reward(self, sampled: Any) -> Metrics:
        metrics = self.reward.update(sampled)
        self.schedule.advance()
        return metrics

    def update_goals(self, sampled: Any) -> Metrics:
        assert self.hindsight
        self.schedule.advance()
        return self.hindsight.update(sampled)

    def sample_tasks(self, sampler: Sampler) -> tuple[Transitions, Tensor, Tensor]:
        """Transitions, the weights of random rewards, and for each task another reward to value its policy by."""
        features = self.features
        weights = sampler.normal(_N_MIXTURES, features.size)
        weights[:, 0] *= features.rewarded
        probes = functional.pad(functional.normalize(sampler.normal(_N_MIXTURES + _N_GOALS, features.size)), (0, 1))
        return sampler.transitions(sampler.indices(self.settings.batch_size), self.settings.gamma), weights, probes

    def update_transfer(self, sampled: tuple[Transitions, Tensor, Tensor]) -> Metrics:
        """Q-learning on every pair of a transition and a task. A random probe `ψ·w` stands for the rest of ψ."""
        (batch, mixtures, probes), features, universal = sampled, self.features, self.policy.universal
        here, there, phi, losses = features.of_batch(batch)
        with torch.no_grad():
            goals = phi[:_N_GOALS, features.learned]
            tasks = torch.cat([features.reward_tasks(mixtures), features.goal_tasks(goals)])
            weights = torch.stack([rewards_of(tasks), probes[: len(tasks)]])
            paid = (phi @ weights[..., :-1].mT).transpose(0, 1).contiguous()  # (n, 2, tasks)
            paid[:, 0, len(mixtures) :] += features.at_goals(phi[:, features.learned], goals)
            target = self.universal_target.network
            ahead = (target.of_states(there) @ target.of_tasks(tasks, weights).flatten(0, 1).T).unflatten(2, (2, -1))
            ahead = evaluate(ahead, best_actions(ahead[:, :, :1], self.actions), self.actions)
            targets = paid + batch.discounts[:, None, None] * ahead
        states, factors = universal.of_states(here), universal.of_tasks(tasks, weights).flatten(0, 1).T
        sums = (evaluate(states, batch.actions.view(len(here), -1, 1), self.actions) @ factors).view_as(targets)
        losses["mixture_loss"], losses["goal_loss"], losses["successor_loss"] = universal_td_losses(
            sums, targets, len(mixtures)
        )
        self.descents["transfer"].step(torch.stack(list(losses.values())).sum(), self.settings.max_grad_norm)
        self.universal_target.update(self.settings.given("tau") or _TRANSFER_TAU, self.settings.target_update_interval)
        self.schedule.advance()
        return {name: loss.detach() for name, loss in losses.items()}


def _gamma_for(data: Dataset) -> float:
    """A time limit shows as several episodes that are cut at the greatest length."""
    lengths = np.bincount(data.episode)
    is_limited = np.count_nonzero((lengths == lengths.max()) & ~data.terminated[data.last]) > 1
    return round(1 - 1 / float(np.clip(lengths.max() / 4, 20, 100)), 3) if is_limited else 0.99
