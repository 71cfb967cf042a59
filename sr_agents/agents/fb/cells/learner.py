"""TD on the measure over cells. Every segment of data trains the values of all goals at once."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sr_agents import losses
from sr_agents.agents.fb.cells.networks import BARRED
from sr_agents.agents.fb.cells.partition import CellTrajectories, Partition, Segments
from sr_agents.agents.fb.cells.policy import CellPolicy
from sr_agents.agents.fb.learner import GAMMA_PER_TD_STEP
from sr_agents.agents.learner import Learner, Metrics
from sr_agents.data.batches import Sampler
from sr_agents.data.dataset import Dataset
from sr_agents.networks.optimizer import Descent

MEASURE_UPDATES = 1_000
#: Times take plain steps, at this many times the learning rate. Adam's noise makes them far too short.
_TD_RATE_GAIN = 160.0


class CellLearner(Learner):
    train_freq, high_level_only = 4, False

    def __init__(self, policy: CellPolicy) -> None:
        super().__init__()
        self.policy, self.settings = policy, policy.settings
        self._trajectories: CellTrajectories | None = None
        #: Set while new cells are due.
        self._partition_rng: np.random.Generator | None = None
        self._learning_rate = 0.0

    @abstractmethod
    def weigh(self, batch: Segments, errors: Tensor) -> tuple[Tensor, Tensor]:
        """How much each segment stands for each goal's policy, and the TD errors to use. All are (n, d)."""

    @property
    def refit_growth(self) -> float:
        """A state has no cell until a refit, so finite data gets them often."""
        return 1.1 if self.settings.partition == "states" else super().refit_growth

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        """New cells need training, so those that there are stay until an update is due."""
        self._trajectories, self._partition_rng = None, rng.spawn(1)[0]
        if not self.policy.over_cells:
            self.read(data)

    def fit_part(self, data: Dataset, rng: np.random.Generator) -> None:
        self._trajectories = self._partition_rng = None

    def read(self, data: Dataset) -> CellTrajectories:
        policy, actions = self.policy, self.policy.blueprint.actions
        if (rng := self._partition_rng) is not None:
            self.adopt(Partition(data, policy.embedding, actions, self.settings, rng), data)
            self._partition_rng = None
        if self._trajectories is None:
            points, device = policy.embedding(data.states), policy.blueprint.device
            self._trajectories = CellTrajectories(data, points, policy.cells, actions, policy.measure.n_steps, device)
        return self._trajectories

    def adopt(self, partition: Partition, data: Dataset) -> None:
        self.settings.settle(gamma=GAMMA_PER_TD_STEP ** (1 / partition.n_steps))
        if self.policy.set_cells(partition.cells, partition.n_steps, bool(data.terminated.any())):
            self._restart_descents()

    def restart(self) -> None:
        """The policy has been given other cells and weights."""
        self._trajectories = self._partition_rng = None
        self._restart_descents()

    def _restart_descents(self) -> None:
        for name, network in self.policy.over_cells.items():
            if weights := list(network.parameters()):
                self.descents[name] = Descent(weights)
        self.set_learning_rate(self._learning_rate)

    def set_learning_rate(self, rate: float) -> None:
        super().set_learning_rate(rate)
        self._learning_rate = rate

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        self.restart()
        super().load_state_dict(state, strict)

    def sample_steps(self, sampler: Sampler) -> tuple[Segments, Tensor]:
        """TD steps, and for each a goal to train the rest of `F` on."""
        walks, n, measure = self.read(sampler.data), self.settings.batch_size, self.policy.measure
        batch = walks.sample(sampler, torch.full((n,), measure.n_steps, device=sampler.device))
        goals = sampler.below(measure.d, n)
        if measure.is_exact:  # what a policy does at its goal is most of its measure
            goals[::8], goals[1::8] = batch.start[::8], batch.end[1::8]
        return batch, goals

    def td_targets(self, batch: Segments) -> Tensor:
        """The time to each goal by way of each segment, (n, d). It is the TD target of `log F·z`, in other units."""
        measure = self.policy.measure
        onward = measure.table()[batch.end]
        onward.masked_fill_(batch.terminated[:, None] & (onward > 0), measure.longest)
        targets = (onward + batch.steps[:, None] / measure.n_steps).clamp(max=measure.longest)
        return targets.scatter_reduce_(1, batch.passed, batch.passed_at / measure.n_steps, "amin")

    def update_measure(self, sampled: tuple[Segments, Tensor]) -> Metrics:
        (batch, goals), measure = sampled, self.policy.measure
        targets, gamma, d = self.td_targets(batch), measure.gamma, measure.d
        weights, errors = self.weigh(batch, measure.times(batch.start) - targets)
        measure.regress(batch.start, targets, errors, weights, min(_TD_RATE_GAIN * self._learning_rate, 1.0))
        reach, logits = measure.way(batch.start, goals)
        with torch.no_grad():
            onward_reach, onward = measure.until_arrival(batch.end, goals)
            ended = functional.pad((1 - gamma) * functional.one_hot(batch.end, d), (0, 1), value=gamma)
            onward = torch.where(batch.terminated[:, None] & (onward_reach < 1), ended, onward)
            # The time of a segment is spent in the cells that it passes.
            passed = torch.cat([batch.start[:, None], batch.passed[:, :-1]], 1)[:, : 1 if measure.is_exact else None]
            spent = torch.zeros_like(onward).scatter_(1, passed, 1 / passed.shape[1], reduce="add")
            target = spent.lerp(onward, gamma ** batch.steps[:, None]) * (logits > BARRED)
        loss = losses.cross_entropy(logits, target, weights.gather(1, goals[:, None])[:, 0] * (reach > 0))
        return {
            "value_loss": (weights * errors.square()).mean(),
            "measure_loss": self.descents["measure"].step(loss),
            "value": reach.mean() / (1 - gamma),
        }
