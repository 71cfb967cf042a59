"""The actor-critic for a goal space, trained on hindsight goals (Andrychowicz et al. 2017)."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sr_agents.agents.learner import Learner, Metrics
from sr_agents.agents.parts.actor_critic.networks import ActorCritic
from sr_agents.agents.parts.actor_critic.settings import ActorCriticSettings
from sr_agents.agents.parts.actor_critic.training import ActorCriticTraining
from sr_agents.agents.parts.exporting import Partial, fields_of
from sr_agents.agents.policy import Blueprint
from sr_agents.data.batches import Sampler, Transitions, to_array
from sr_agents.data.dataset import Dataset
from sr_agents.data.goal_envs import GoalReward, env_reward
from sr_agents.data.goals import tolerance_for
from sr_agents.networks.limits import ActionLimits

#: A row whose hindsight goal is met already, as an untouched object's is, is drawn this much less often.
_IDLE_WEIGHT, _CANDIDATES_PER_ROW = 0.1, 8
#: Whitened inputs are clipped to this size, since a knock to a resting object is far outside its usual spread.
_LARGEST_INPUT = 5.0
#: What moving a resting object pays before the goal is reached, where a goal pays 1.
_MOVING_BONUS = 0.2


class WithGoals(NamedTuple):
    """Observations, and for each its goal and what it achieves, (n, 2, size)."""

    observations: Tensor
    goals: Tensor

    def split(self, size: int) -> list[WithGoals]:
        return [WithGoals(*row) for row in zip(self.observations.split(size), self.goals.split(size), strict=True)]


class GoalActorCritic(nn.Module):
    """Its networks see the state, the goal, and the way from what the state achieves to the goal."""

    mean: Tensor
    scale: Tensor
    #: What the env pays far from the goal and at it. They become 0 and 1.
    reward_range: Tensor

    def __init__(self, blueprint: Blueprint, settings: ActorCriticSettings) -> None:
        super().__init__()
        assert blueprint.goals is not None
        self.blueprint, self.space, self.encoder = blueprint, blueprint.goals, blueprint.encoder(settings)
        self.networks = ActorCritic(self.encoder.width + 2 * self.space.size, blueprint.actions, settings)
        self.register_buffer("mean", torch.zeros(self.space.size))
        self.register_buffer("scale", torch.ones(self.space.size))
        self.register_buffer("reward_range", torch.zeros(2))

    def inputs(self, encoded: Tensor, goals: Tensor, achieved: Tensor) -> Tensor:
        return torch.cat([encoded, (goals - self.mean) / self.scale, (goals - achieved) / self.scale], 1).clamp(
            -_LARGEST_INPUT, _LARGEST_INPUT
        )

    def of_arrays(self, observations: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """`inputs` for a goal for each row, or one for all."""
        mean, scale, ways = self.mean.numpy(force=True), self.scale.numpy(force=True), goals - self.space(observations)
        parts = (self.encoder.of_array(observations), np.broadcast_to((goals - mean) / scale, ways.shape), ways / scale)
        return np.concatenate(parts, 1).clip(-_LARGEST_INPUT, _LARGEST_INPUT)

    def is_there(self, observations: np.ndarray, goals: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Whether each observation is at its goal, by the tolerance that the data's `states` suggest."""
        return np.linalg.norm(goals - self.space(observations), axis=1) <= tolerance_for(self.space(states))

    def as_module(self, goal: np.ndarray | None, limits: ActionLimits | None) -> nn.Module:
        """With no `goal`, each row brings its `desired_goal`."""
        if self.space.function is not None:
            raise ValueError("A module cannot hold a NumPy function; give achieved_goal as entries or as a key.")
        entries = np.arange(np.prod(self.space.codec.fields[self.space.key].shape, dtype=int))[self.space.entries]
        return self.networks.as_module(Partial(_with_goal, critic=self, goal=goal, entries=entries), limits)

    def once_each(self, batch: WithGoals) -> Tensor:
        return self.inputs(self.encoder.once_each(batch.observations), *batch.goals.unbind(1))


def _with_goal(batch: Any, critic: GoalActorCritic, goal: Tensor | None, entries: Tensor) -> Tensor:
    goal = fields_of(batch["desired_goal"])[0].float() if goal is None else goal
    achieved = fields_of(batch[critic.space.key] if critic.space.key else batch)[0][:, entries].float()
    return critic.inputs(critic.encoder(batch), goal.expand_as(achieved), achieved)


class HindsightTraining:
    def __init__(self, goal_critic: GoalActorCritic, learner: Learner) -> None:
        self.goal_critic, self.learner = goal_critic, learner
        self.training = ActorCriticTraining(
            goal_critic.networks, goal_critic.encoder, learner, "goal_", goal_critic.once_each
        )
        self.statistics = [*goal_critic.encoder.whitener.buffers(False), goal_critic.mean, goal_critic.scale]
        self._sampler: HindsightSampler | None = None
        self._tolerance: float | None = None

    def fit(self, data: Dataset) -> None:
        critic = self.goal_critic
        critic.encoder.whitener.fit(data.states)
        achieved = critic.space(data.states[:: 1 + len(data.states) // 100_000])
        critic.mean.copy_(torch.from_numpy(achieved.mean(0)))
        critic.scale.fill_(float(np.sqrt(achieved.var(0).mean())) or 1)  # one scale, since nearness is a distance
        self.fit_part(data)

    def fit_part(self, data: Dataset) -> None:
        """Settle what counts as reaching a goal: the env's `compute_reward`, or else a tolerance from the data."""
        critic, self._sampler = self.goal_critic, None
        achieved = critic.space(data.states[:: 1 + len(data.states) // 100_000])
        self._tolerance = tolerance_for(achieved)
        if (paid := self._env_reward()) and critic.reward_range[0] == critic.reward_range[1]:
            far = achieved.mean(0) + 3 * (achieved[:256] - achieved.mean(0))
            ends = [paid(achieved[:256], far).min(), paid(achieved[:256], achieved[:256]).max()]
            critic.reward_range.copy_(torch.tensor(ends))
        self.training.fit_bounds(np.array([0.0, 1.0]), 1 / (1 - self.training.settings.gamma))

    def sample(self, sampler: Sampler) -> Any:
        if self._tolerance is None:  # a loaded model updates before its next fit
            self.fit_part(sampler.data)
        if self._sampler is None or self._sampler.data is not sampler.data:
            self._sampler = HindsightSampler(sampler, self.goal_critic, self._reward())
        return self.training.sample(self._sampler)

    def update(self, sampled: Any) -> Metrics:
        return {f"goal_{name}": value for name, value in self.training.update(sampled).items()}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sampler": None}

    def _reward(self) -> GoalReward:
        paid, (far, there) = self._env_reward(), self.goal_critic.reward_range.tolist()
        if paid and there > far:
            return lambda achieved, goals: (paid(achieved, goals) - far) / (there - far)
        return lambda achieved, goals: np.linalg.norm(achieved - goals, axis=1) <= self._tolerance

    def _env_reward(self) -> GoalReward | None:
        return env_reward(self.goal_critic.space, self.learner.env)


class HindsightSampler(Sampler):
    """Each transition gets a goal that its episode went on to achieve, or in a few rows, that another did."""

    def __init__(self, plain: Sampler, critic: GoalActorCritic, reward: GoalReward) -> None:
        super().__init__(plain.data, critic.blueprint.actions, plain.generator)
        self._critic, self._reward = critic, reward

    def transitions(self, index: Tensor, gamma: float, n_steps: int = 1, until: Tensor | None = None) -> Transitions:
        """They have one step each."""
        n, settings = len(index), self._critic.networks.settings
        index = torch.cat([index, self.indices((_CANDIDATES_PER_ROW - 1) * n)])
        here, goals = self._achieved(self.observations(index)), self._achieved(self.goals(index))
        is_idle = torch.from_numpy(self._reward(here, goals) > 0.99).to(self.device)
        kept = torch.multinomial(torch.where(is_idle, _IDLE_WEIGHT, 1.0), n, generator=self.generator)
        kept = kept[torch.randperm(n, generator=self.generator, device=self.device)]
        batch, rows = super().transitions(index[kept], gamma), kept.numpy(force=True)
        here, there, goals = here[rows], self._achieved(batch.next_observations), goals[rows]
        others = slice(None, None, settings.n_sampled_goal + 1)
        goals[others] = np.roll(goals, 1, 0)[others]
        paid = self._reward(there, goals).astype(float)
        # While most of the data leaves the achieved goal where it was, the agent first has to find out how to move it.
        moves = np.linalg.norm(there - here, axis=1) > 0.01 * float(self._critic.scale[0])
        paid += _MOVING_BONUS * max(2 * float(is_idle.float().mean()) - 1, 0) * moves * (paid < 0.5)
        before, after, rewards = (
            torch.from_numpy(each.astype(np.float32)).to(self.device)
            for each in (np.stack([goals, here], 1), np.stack([goals, there], 1), paid)
        )
        ends: Any = (WithGoals(batch.observations, before), WithGoals(batch.next_observations, after))
        return batch._replace(observations=ends[0], next_observations=ends[1], rewards=rewards)

    def _achieved(self, observations: Tensor) -> np.ndarray:
        return self._critic.space(to_array(observations, self._critic.blueprint.observations))
