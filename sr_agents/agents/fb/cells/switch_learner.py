"""FB π-Switch's two stages over cells."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sr_agents import formulas, losses
from sr_agents.agents.fb.cells.learner import MEASURE_UPDATES, CellLearner
from sr_agents.agents.fb.cells.partition import Partition, Segments
from sr_agents.agents.fb.cells.switch_policy import CellSwitchPolicy
from sr_agents.agents.fb.settings import FBPiSwitchSettings
from sr_agents.agents.learner import Metrics, Phase
from sr_agents.agents.parts.low_level import SteeringBatch
from sr_agents.data.batches import Sampler
from sr_agents.data.dataset import Dataset
from sr_agents.networks.optimizer import Descent, fast_products

_HIGH_LEVEL_UPDATES, _FINITE_LOW_LEVEL_UPDATES = 500, 400
#: A step into a trap counts as a delay of at most this many TD steps, since a policy can choose not to take it.
_LARGEST_DELAY = 2.0
_LOG_WEIGHT_CAP = 3.0
_REST_STEPS = 1.5


class CellSwitchLearner(CellLearner):
    """Stage 1 trains `F`, and then the low level. Stage 2 trains the high level, with all else frozen."""

    policy: CellSwitchPolicy
    settings: FBPiSwitchSettings

    def __init__(self, policy: CellSwitchPolicy) -> None:
        super().__init__(policy)
        self.descents["steering"] = Descent([*policy.encoder.parameters(), *policy.low_level.parameters()])
        self._low_level_updates = _FINITE_LOW_LEVEL_UPDATES

    @property
    def phases(self) -> Sequence[Phase]:
        n_first, share = MEASURE_UPDATES + self._low_level_updates, self.settings.high_level_share
        second = Phase("stage 2", share, self.sample_subgoals, self.update_high_level)
        if self.high_level_only:
            return [second]
        first = [
            Phase("measure", (1 - share) * MEASURE_UPDATES / n_first, self.sample_steps, self.update_measure),
            Phase(
                "low level", (1 - share) * self._low_level_updates / n_first, self.sample_actions, self.update_low_level
            ),
        ]
        return [*first, second] if self.settings.high_level == "learned" else first

    def default_budget(self, data: Dataset) -> int:
        self._count_low_level_updates(data)
        return max(round(self._budget * sum(phase.share for phase in self.phases)), 1)

    def _count_low_level_updates(self, data: Dataset) -> None:
        policy, settings = self.policy, self.settings
        self._low_level_updates = (
            _FINITE_LOW_LEVEL_UPDATES if settings.partition == "states" else policy.steering_budget(data)
        )
        settings.choose("high_level_share", _HIGH_LEVEL_UPDATES / self._budget)

    @property
    def _budget(self) -> int:
        return MEASURE_UPDATES + self._low_level_updates + _HIGH_LEVEL_UPDATES

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        self._count_low_level_updates(data)
        (self.fit_part if self.high_level_only else super().fit)(data, rng)

    def adopt(self, partition: Partition, data: Dataset) -> None:
        super().adopt(partition, data)
        self.policy.rest_radius = 0.0 if self.policy.low_level.discrete else _REST_STEPS * partition.coasting

    # Stage 1

    def weigh(self, batch: Segments, errors: Tensor) -> tuple[Tensor, Tensor]:
        self.policy.high_level_ready &= not self.offline and self.settings.high_level == "learned"
        # A jump is chance, not choice, so its errors count alike on both sides, and in full.
        is_choice = ~batch.by_chance[:, None]
        weights = torch.where(is_choice, losses.expectile_weights(errors, self.settings.expectile), 0.5)
        return weights, torch.where(is_choice, errors.clamp(min=-_LARGEST_DELAY), errors)

    def sample_actions(self, sampler: Sampler) -> Segments | SteeringBatch:
        self.read(sampler.data)
        measure = self.policy.measure
        if measure.is_exact:
            return self.sample_steps(sampler)[0]
        return self.policy.steering_batch(sampler, self.settings.batch_size, measure.n_steps)

    def update_low_level(self, batch: Segments | SteeringBatch) -> Metrics:
        policy, temperature = self.policy, self.settings.low_temperature
        if isinstance(batch, SteeringBatch):
            policy.trained_guidance = 1.0 if policy.low_level.discrete else 1 + self.settings.guidance
            with fast_products(self.policy.blueprint.device):
                loss, _ = policy.steering_loss(batch, temperature, policy.trained_guidance)
            return {"low_level_loss": self.descents["steering"].step(loss)}
        advantage = policy.measure.times(batch.start) - self.td_targets(batch)
        log_chances = policy.over_cells["actions"](batch.start).log_softmax(1)
        taken = log_chances.gather(1, batch.actions[:, None, None].expand(-1, 1, advantage.shape[1]))
        loss = losses.advantage_weighted_loss(taken.flatten(), advantage.flatten(), temperature, _LOG_WEIGHT_CAP)
        return {"low_level_loss": self.descents["actions"].step(loss * advantage.shape[1]) / advantage.shape[1]}

    # Stage 2

    def sample_subgoals(self, sampler: Sampler) -> tuple[Segments, Tensor]:
        """Segments that end in a subgoal, and a goal for each."""
        walks = self.read(sampler.data)
        settings, measure = self.settings, self.policy.measure
        mean = measure.n_steps * (settings.subgoal_steps or 1 / (1 - settings.gamma))
        steps = (mean * (0.5 + sampler.uniform(settings.batch_size))).round().long().clamp(min=1)
        return walks.sample(sampler, steps), sampler.below(measure.d, len(steps))

    def update_high_level(self, sampled: tuple[Segments, Tensor]) -> Metrics:
        (batch, goals), policy, settings, measure = sampled, self.policy, self.settings, self.policy.measure
        subgoals = batch.end
        with torch.no_grad():
            terms = measure.switching_terms(
                batch.start, subgoals, goals, goals, lambda forward, _: forward.gather(1, goals[:, None])[:, 0]
            )
            advantage, values = formulas.advantage_of(settings.advantage, terms), terms["task_from_state"]
            # In units of one TD step's delay, the advantage keeps its size however far the goal is.
            scores = advantage / (-measure.log_discount * values).clamp(min=1e-35)
            usable = (values > 0) & (subgoals != batch.start)
        log_chances = policy.over_cells["high_level"](measure, batch.start, goals).log_softmax(1)
        log_likelihood = log_chances.gather(1, subgoals[:, None])[:, 0] * usable
        loss = losses.advantage_weighted_loss(log_likelihood, scores, settings.high_temperature, _LOG_WEIGHT_CAP)
        policy.high_level_ready = True
        return {
            "high_level_loss": self.descents["high_level"].step(loss),
            "switching_advantage": advantage.mean() / (1 - measure.gamma),
            "reach_discount": terms["reach"].mean(),
        }
