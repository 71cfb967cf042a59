"""An actor-critic for one task, trained beside the zero-shot networks so that it changes no other task."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from sr_agents.agents.learner import Learner, Phase
from sr_agents.agents.parts.actor_critic.networks import ActorCritic
from sr_agents.agents.parts.actor_critic.settings import CRITIC_SHAPE, ActorCriticSettings
from sr_agents.agents.parts.actor_critic.training import ActorCriticTraining
from sr_agents.agents.parts.task_rewards import TaskRewards
from sr_agents.agents.policy import Blueprint, Policy, Rng
from sr_agents.common.arrays import row_bytes
from sr_agents.data.batches import Sampler
from sr_agents.data.dataset import Dataset
from sr_agents.networks.heads import seeded_weights
from sr_agents.tasks.partial_goals import as_reward
from sr_agents.tasks.requests import TaskRequest
from sr_agents.tasks.rewards import baseline_of
from sr_agents.tasks.task import PartialGoal, RewardTask, task_from_plain, task_to_plain

_LONGER, _LARGEST_GAMMA = 2.5, 0.99
_SHAPE = (*CRITIC_SHAPE, "gamma", "tau", "gap_weight")


class SpecialistPolicy(Policy[None]):
    needs_limits, saved = True, ("baseline",)
    #: What was taken off every reward.
    baseline = 0.0

    def __init__(self, blueprint: Blueprint, settings: ActorCriticSettings) -> None:
        super().__init__(blueprint)
        self.settings, self.encoder = settings, blueprint.encoder(settings)
        self.networks = ActorCritic(self.encoder.width, blueprint.actions, settings)

    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> None:
        """It has one task, and no plan."""

    def act(self, plan: None, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        return self.networks.act(self.encoder.of_array(observations), self.run, rng, self.room(observations))

    def as_module(self, plan: None) -> nn.Module:
        return self.networks.as_module(self.encoder, self.limits)


class Specialist(Learner):
    policy: SpecialistPolicy

    def __init__(self, blueprint: Blueprint, arguments: Mapping[str, Any], probes: RewardTask, seed: int) -> None:
        """Its task is known again by what it pays on the samples `probes`."""
        super().__init__()
        self.settings = ActorCriticSettings(**arguments)
        self.settings.settle_for(blueprint)
        with seeded_weights(seed):
            self.policy = SpecialistPolicy(blueprint, self.settings).to(blueprint.device)
        self.training, self.probes = ActorCriticTraining(self.policy.networks, self.policy.encoder, self), probes
        self.fingerprint = np.zeros(0)
        #: Whether it acts in place of the zero-shot policy, and how many updates it had had when that was decided.
        self.is_used, self.judged_at = False, 0
        self._reward: TaskRewards | None = None
        self._sampler: Relabelled | None = None

    @classmethod
    def of(cls, reward: TaskRewards, settings: Any, seed: int) -> Self:
        """A new one for a task, with the agent's `settings` for the discount and the networks."""
        # Zero-shot values need a short horizon, which gives up some return. One task can afford a longer.
        gamma = settings.given("gamma") or max(min(1 - (1 - settings.gamma) / _LONGER, _LARGEST_GAMMA), settings.gamma)
        arguments = {"gamma": gamma, "limit_actions": settings.limit_actions, "policy_kwargs": _extractor_of(settings)}
        specialist = cls(reward.policy.blueprint, arguments, reward.samples, seed)
        specialist.fingerprint = specialist.fingerprint_of(reward.request)
        return specialist

    @property
    def n_updates(self) -> int:
        return int(self.training.target.n_updates)

    def fingerprint_of(self, request: TaskRequest) -> np.ndarray:
        task, probes = request.task, self.probes
        if request.label:
            return request.label(probes).rewards
        if isinstance(task, PartialGoal) and request.space:
            return as_reward(task, request.space, probes)[0].rewards
        if isinstance(task, RewardTask) and task.starts_with(probes):  # either of those two, after a load
            return task.rewards[: len(probes.rewards)]
        checksums = [zlib.crc32(row_bytes(np.atleast_1d(part))) for part in task_to_plain(task).values()]
        return np.array(checksums, np.uint32).view(np.uint8).astype(float)

    def serves(self, request: TaskRequest) -> bool:
        other = self.fingerprint_of(request)
        return other.shape == self.fingerprint.shape and np.allclose(other, self.fingerprint, rtol=1e-6, atol=0)

    @property
    def phases(self) -> Sequence[Phase]:
        return [Phase("task", 1, self._sample, self.training.update)]

    def default_budget(self, data: Dataset) -> int:
        return 2_000 if self.settings.batch_norm else 3_000

    def set_reward(self, reward: TaskRewards) -> None:
        self._reward, self._sampler = reward, None

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        assert self._reward is not None
        rows = np.arange(0, len(data), 1 + len(data) // 200_000)
        rewards = self._reward.of_rows(data, rows)
        if not self.n_updates:
            self.policy.encoder.whitener.fit(data.states, damps_spikes=self.settings.batch_norm)
            self.policy.baseline = baseline_of(rewards, self.offline is False or bool(data.terminated.any()))
        scale = self.policy.networks.reward_scale.clone()
        self.training.fit(rewards - self.policy.baseline, data.terminated[rows])
        if self.n_updates:
            self.policy.networks.reward_scale.copy_(scale)

    def step(self, sampler: Sampler, progress_remaining: float) -> Mapping[str, Tensor | float]:
        """One update, at a learning rate that falls over the call that is training it."""
        self.set_learning_rate(self.settings.learning_rate(max(progress_remaining, 0)))  # type: ignore[operator]
        return self.training.update(self._sample(sampler))

    def _sample(self, sampler: Sampler) -> Any:
        assert self._reward is not None
        if self._sampler is None or self._sampler.data is not sampler.data:
            self._sampler = Relabelled(sampler, self._reward, self.policy)
        return self.training.sample(self._sampler)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reward": None, "_sampler": None}

    def to_plain(self) -> dict[str, Any]:
        return {
            "shape": {name: getattr(self.settings, name) for name in _SHAPE},
            "policy": self.policy.state_dict(),
            "learner": self.state_dict(),
            "probes": task_to_plain(self.probes),
            "state": {name: getattr(self, name) for name in ("fingerprint", "is_used", "judged_at")},
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], blueprint: Blueprint, settings: Any) -> Self:
        arguments = plain["shape"] | {"policy_kwargs": _extractor_of(settings)}
        specialist = cls(blueprint, arguments, task_from_plain(plain["probes"]), 0)
        specialist.policy.load_state_dict(plain["policy"])
        specialist.load_state_dict(plain["learner"])
        vars(specialist).update(plain["state"])
        return specialist


def _extractor_of(settings: Any) -> dict[str, Any]:
    return {key: value for key, value in settings.policy_kwargs.items() if key.startswith("features_extractor")}


class Relabelled(Sampler):
    """Its rewards are the task's. Each row is labelled once, as it joins the data."""

    def __init__(self, plain: Sampler, reward: TaskRewards, policy: SpecialistPolicy) -> None:
        super().__init__(plain.data, policy.blueprint.actions, plain.generator)
        self._reward, self._baseline, self._labels = reward, policy.baseline, np.zeros(0, np.float32)

    def _array(self, name: str) -> np.ndarray:
        if name != "rewards":
            return super()._array(name)
        known = self._labels[: len(self._labels) * (self.data.n_dropped == self._seen[1])]
        new = self._reward.of_rows(self.data, np.arange(len(known), len(self.data))) - self._baseline
        self._labels = np.concatenate([known, new], dtype=np.float32)
        return self._labels
