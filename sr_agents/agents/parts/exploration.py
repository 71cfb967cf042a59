"""Choosing actions while learning online."""

from typing import Any

import numpy as np

from sr_agents.agents.parts.coverage import Coverage
from sr_agents.agents.policy import Blueprint, Policy
from sr_agents.agents.settings import Settings
from sr_agents.data.buffer import Buffer
from sr_agents.data.collector import Collector
from sr_agents.data.goals import desired_goals
from sr_agents.tasks.task import RewardTask

_LONGEST_HOLD = 100
#: `Coverage` leads an episode for at most this many steps, and none after this share of training.
_LONGEST_COVER, _COVERING_ENDS = 200, 0.5
#: With more real numbers in an observation, no cell is met twice, and it would only thrash about.
_MOST_COVERED_ENTRIES = 6
#: How many of the latest transitions decide the size of `Coverage`'s cells.
_N_FOR_CELLS = 5000


def n_real_numbers(blueprint: Blueprint) -> int:
    fields = blueprint.observations.fields.values()
    return sum(int(np.prod(field.shape)) for field in fields if field.dtype.kind == "f")


def is_coverable(blueprint: Blueprint) -> bool:
    return n_real_numbers(blueprint) <= _MOST_COVERED_ENTRIES


def is_body(blueprint: Blueprint) -> bool:
    """Box actions, many real numbers and no goals. A held action would topple it, so the actor's own noise explores."""
    return not (blueprint.actions.discrete or is_coverable(blueprint) or blueprint.observations.goal_conditioned)


def rewards_matter(paid: np.ndarray, data: Buffer) -> bool:
    """A constant reward matters once episodes terminate: it then pays to end them, or to last."""
    return bool(np.ptp(paid) > 0 or (paid.any() and len(data) and data.terminated.any()))


class Explorer:
    """Follows the policy, broken by random actions that are held for a Zipf-distributed time (Dabney et al. 2021).

    The policy heads for the env's goals if it has any, else for its rewards. While there are no goals and the rewards
    tell no behaviour from another, `Coverage` acts instead. It also leads a share `roaming` of the early episodes,
    since the way to one reward shows little of the world that later tasks will need.
    """

    #: What acts for the task, after `set_task`.
    practice: Any = None

    def __init__(self, policy: Policy, settings: Settings, n_envs: int, rng: np.random.Generator) -> None:
        self.policy, self.settings, self.rng = policy, settings, rng
        self.actions = policy.blueprint.actions
        self.samples: RewardTask | None = None
        self._plan: Any = None
        self._stale = False
        self._coverage: Coverage | None = None
        self._has_task, self._n_episodes = True, 0
        self._covering_share = settings.roaming if is_coverable(policy.blueprint) else 0
        self._longest_hold = _LONGEST_HOLD
        self._steps_to_cover = np.zeros(n_envs, np.int64)
        self._memory = np.zeros((n_envs, policy.memory_size))
        self._held = self.actions.sample(n_envs, rng)
        self._steps_to_hold = np.zeros(n_envs, np.int64)

    @property
    def is_practising(self) -> bool:
        return self.practice is not None and self.practice.is_possible

    def refresh(self, samples: RewardTask) -> None:
        """Training has made the plan stale."""
        self.samples, self._plan, self._stale = samples, None, True
        self._memory[:] = 0

    def act(self, collector: Collector, progress: float) -> np.ndarray:
        """Each env's next action, in the agents' units."""
        if self._stale and len(collector.data):
            self._look_for_a_task(collector)
        if not self._has_task:
            return self._cover(collector, np.arange(len(self._held)))
        self._steps_to_hold[collector.starts] = 0
        self._memory[collector.starts] = 0
        epsilon = 1.0 if self.samples is None or self._stale else self.settings.epsilon(progress)
        begins = (self._steps_to_hold == 0) & (self.rng.random(len(self._held)) < epsilon)
        if n := int(begins.sum()):
            self._held[begins] = self.actions.sample(n, self.rng)
            self._steps_to_hold[begins] = np.minimum(self.rng.zipf(2.0, n), self._longest_hold)
        holding = self._steps_to_hold > 0
        self._steps_to_hold -= holding
        actions = self._held.copy()
        if self._covering_share and len(envs := self._covering_envs(collector, progress)):
            actions[envs], holding[envs] = self._cover(collector, envs), True
        if not holding.all():
            actions[~holding] = self._follow_policy(collector)[~holding]
        return actions

    def observe(self, collector: Collector) -> None:
        """The step has been taken. An explorer that learns as it goes reads `collector.outcome` here."""

    def _covering_envs(self, collector: Collector, progress: float) -> np.ndarray:
        share = self._covering_share if progress < _COVERING_ENDS and not collector.codec.goal_conditioned else 0
        for env in collector.starts.nonzero()[0]:
            self._n_episodes += 1
            is_due = int(self._n_episodes * share) > int((self._n_episodes - 1) * share)
            self._steps_to_cover[env] = _LONGEST_COVER * (
                is_due and self.samples is not None and len(collector.data) > 0
            )
        envs = self._steps_to_cover.nonzero()[0]
        self._steps_to_cover[envs] -= 1
        return envs

    def _cover(self, collector: Collector, envs: np.ndarray) -> np.ndarray:
        if self._coverage is None:
            before, after = collector.data.ends(slice(-_N_FOR_CELLS, None))
            self._coverage = Coverage(before, after, self.actions, len(self._held), self.rng)
        return self._coverage.act(collector.observations, collector.starts, envs)

    def _follow_policy(self, collector: Collector) -> np.ndarray:
        assert self.samples is not None
        if collector.codec.goal_conditioned:
            blueprint = self.policy.blueprint
            goals: Any = desired_goals(collector.original_observations, blueprint.observations, blueprint.goals)
            self._plan = self.policy.plan_desired(goals, self.samples, quickly=True)
        elif self.is_practising:
            return self.practice.act(collector.observations, self._memory, self.rng)
        elif self._plan is None:
            self._plan = self.policy.plan(self.samples, self.samples)
        return self.policy.act(self._plan, collector.observations, self._memory, self.rng)

    def _look_for_a_task(self, collector: Collector) -> None:
        assert self.samples is not None
        data, rewards, self._stale = collector.data, self.samples.rewards, False
        paid = rewards[self.samples.weights > 0]
        self._has_task = collector.codec.goal_conditioned or self.is_practising or rewards_matter(paid, data)
