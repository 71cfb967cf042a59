"""How the tabular agent learns: from each step online, and from a dataset offline."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sr_agents.agents.learner import Learner, Metrics, Phase
from sr_agents.agents.parts.exploration import Explorer
from sr_agents.agents.sr.policy import SRSettings, TabularPolicy
from sr_agents.data.batches import Sampler
from sr_agents.data.collector import Collector
from sr_agents.data.dataset import Dataset
from sr_agents.tabular.optimism import OptimisticPlanner

# TD's error falls by a factor of e for every 1 / (α (1 - γ)) updates of each state.
TD_TIME_CONSTANTS = 5
MOST_TD_ENTRIES = 2e10  # touched by a default budget beyond its first pass
GOLDEN_RATIO_BITS = np.uint64(0x9E3779B97F4A7C15)  # the usual multiplier for mixing a hash


class TabularLearner(Learner):
    """Counts each dataset once. Its one phase goes through the data in time order, which only TD has any use for."""

    learns_from_buffer = False

    def __init__(self, policy: TabularPolicy) -> None:
        super().__init__()
        self.policy, self.settings = policy, policy.settings
        self._counted: Dataset | None = None
        self._order = np.zeros(0, np.int64)
        self._saved_fingerprint = self.position = 0

    @property
    def phases(self) -> Sequence[Phase]:
        return [Phase("successors", 1.0, self._next_in_time, self._update)]

    def default_budget(self, data: Dataset) -> int:
        if self.policy.td is None:
            return 1
        mean_rate = max(self.settings.rate_at(0.5), 1e-9)
        n_states = len(np.unique(self.policy.index.of_batch(data.states)))
        wanted = TD_TIME_CONSTANTS * n_states / (mean_rate * (1 - self.settings.gamma))
        passes = math.ceil(min(wanted, MOST_TD_ENTRIES / self.policy.index.size) / len(data))
        return math.ceil(passes * len(data) / self.settings.batch_size)

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        if data is self._counted:  # whatever was appended since came from the explorer, which has counted it
            return
        # A resumed run brings back data that is in the counts already.
        if len(data) and self._fingerprint(data) != self._last_fingerprint():
            self.policy.counts.add(*self._columns(data))
        self._counted, self._order = data, self._order[:0]
        if td := self.policy.td:
            td.end_episodes()

    def set_learning_rate(self, rate: float) -> None:
        if td := self.policy.td:
            td.learning_rate = float(rate)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"position": self.position, "counted": self._last_fingerprint()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        self.position, self._saved_fingerprint, self._counted = state["position"], state["counted"], None

    def _columns(self, data: Dataset) -> tuple[np.ndarray, ...]:
        states, actions = self.policy.index.of_batch(data.states), self.policy.blueprint.actions.encode(data.actions)
        return states[data.rows], actions, data.rewards, states[data.next_rows], data.terminated

    def _fingerprint(self, data: Dataset) -> int:
        """A checksum of the transitions that ignores their order, which saving a buffer can change."""
        mixed = np.zeros(len(data), np.uint64)
        for column in self._columns(data):
            mixed = (mixed ^ column.astype(np.float64).view(np.uint64)) * GOLDEN_RATIO_BITS + np.uint64(1)
            mixed ^= mixed >> np.uint64(32)
        return int(mixed.sum())

    def _last_fingerprint(self) -> int:
        return self._fingerprint(self._counted) if self._counted else self._saved_fingerprint

    def _next_in_time(self, sampler: Sampler) -> np.ndarray:
        data = sampler.data
        if self.policy.td is None:
            return self._order[:0]
        if len(self._order) != len(data):
            self._order = data.time_order()
        positions = (self.position + np.arange(self.settings.batch_size)) % len(data)
        self.position = int(positions[-1]) + 1
        return self._order[positions]

    def _update(self, transitions: np.ndarray) -> Metrics:
        data, index = self._counted, self.policy.index
        if (td := self.policy.td) and data:
            states, arrivals = map(index.of_batch, data.ends(transitions))
            ends = data.last[data.episode[transitions]] == transitions
            td.update(states, arrivals, data.terminated[transitions], ends, stream=-1)
        return {"n_states": len(self.policy.counts.rows)}


class TabularExplorer(Explorer):
    """Acts optimistically, with single random actions if the settings ask for them, and learns from every step."""

    policy: TabularPolicy
    settings: SRSettings

    def __init__(self, policy: TabularPolicy, settings: SRSettings, n_envs: int, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, n_envs, rng)
        self._counts, self._index, self._td = policy.counts, policy.index, policy.td
        self._planner = OptimisticPlanner(policy.counts, settings.gamma, settings.exploration_bonus)
        self._draws = _uniform_draws(rng)
        self._states: list[int] = []
        self._taken: list[int] = []
        if self._td:
            self._td.end_episodes()

    def act(self, collector: Collector, progress: float) -> np.ndarray:
        epsilon = 1.0 if self._counts.n_steps < self.settings.learning_starts else self.settings.epsilon(progress)
        if self._td:
            self._td.learning_rate = self.settings.rate_at(1 - progress)
        self._states = self._index.of_batch(collector.observations).tolist()
        self._taken = [self._choose(state, epsilon) for state in self._states]
        if self.is_practising:
            for env, state in enumerate(self._states):
                if not self._planner.has_errand(self._counts.row_of(state)) and not (
                    epsilon and next(self._draws) < epsilon
                ):
                    self._taken[env] = self.practice.act(
                        collector.observations[env : env + 1], self._memory, self.rng
                    ).item()
        return np.array(self._taken)

    def observe(self, collector: Collector) -> None:
        counts = self._counts
        rewards, arrived, terminated = collector.outcome
        for env, arrival in enumerate(self._index.of_batch(arrived).tolist()):
            state, ends = self._states[env], terminated.item(env)
            counts.observe(
                counts.row_of(state), self._taken[env], float(rewards.item(env)), counts.row_of(arrival), ends
            )
            if self._td:
                self._td.update(state, arrival, ends, collector.starts[env], stream=env)

    def _choose(self, state: int, epsilon: float) -> int:
        if epsilon and next(self._draws) < epsilon:
            return int(next(self._draws) * self._counts.n_actions)
        return self._planner.act(self._counts.row_of(state), next(self._draws))


def _uniform_draws(rng: np.random.Generator) -> Iterator[float]:
    while True:
        yield from rng.random(1024).tolist()
