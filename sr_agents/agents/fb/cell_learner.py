"""FB π-Switch's two stages over cells. Every stretch of data trains the values of all goals at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sr_agents import formulas, losses
from sr_agents.agents.fb.cell_policy import CellPolicy
from sr_agents.agents.fb.learner import GAMMA_PER_TD_STEP
from sr_agents.agents.fb.partition import MAX_CELLS, Partition, Stretches, Walks, finite_states
from sr_agents.agents.learner import Descent, Learner, Metrics, Phase
from sr_agents.agents.parts.low_level import SteeringBatch
from sr_agents.data.dataset import Dataset
from sr_agents.data.sampling import Sampler

_MEASURE_UPDATES, _HIGH_LEVEL_UPDATES, _FINITE_LOW_LEVEL_UPDATES = 1_000, 500, 400
#: A step into a trap counts as a delay of at most this many TD steps, since a policy can choose not to take it.
_LARGEST_DELAY = 2.0
#: Times take plain steps, at this many times the learning rate. Adam's noise made them far too short.
_TD_RATE_GAIN = 160.0
_LOG_WEIGHT_CAP = 3.0
_REST_STEPS = 1.5


class CellLearner(Learner):
    """Stage 1 trains `F`, and then the low level. Stage 2 trains the high level, with all else frozen."""

    train_freq = 4

    def __init__(self, policy: CellPolicy) -> None:
        super().__init__()
        self.policy, self.settings = policy, policy.settings
        self.descents["steering"] = Descent([*policy.encoder.parameters(), *policy.low_level.parameters()])
        self.high_level_only = False
        self._low_level_updates = _FINITE_LOW_LEVEL_UPDATES
        self._walks: Walks | None = None
        self._partition_rng: np.random.Generator | None = None
        abilities = torch.cpu.get_capabilities()
        self._in_bfloat16 = policy.blueprint.device.type == "cpu" and any(
            map(abilities.get, ("avx512_bf16", "amx_bf16"))
        )

    @property
    def phases(self) -> Sequence[Phase]:
        n_first, share = _MEASURE_UPDATES + self._low_level_updates, self.settings.high_level_share
        share = _HIGH_LEVEL_UPDATES / (n_first + _HIGH_LEVEL_UPDATES) if share == "auto" else share
        second = Phase("stage 2", share, self.sample_subgoals, self.update_high_level)
        if self.high_level_only:
            return [second]
        first = [
            Phase("measure", (1 - share) * _MEASURE_UPDATES / n_first, self.sample_steps, self.update_measure),
            Phase(
                "low level", (1 - share) * self._low_level_updates / n_first, self.sample_actions, self.update_low_level
            ),
        ]
        return [*first, second] if self.settings.high_level == "learned" else first

    def default_budget(self, data: Dataset) -> int:
        self._count_low_level_updates(data)
        total = _MEASURE_UPDATES + self._low_level_updates + _HIGH_LEVEL_UPDATES
        return max(round(total * sum(phase.share for phase in self.phases)), 1)

    def _count_low_level_updates(self, data: Dataset) -> None:
        policy = self.policy
        is_finite = finite_states(data, policy.blueprint.actions, self._n_cells or MAX_CELLS) is not None
        self._low_level_updates = _FINITE_LOW_LEVEL_UPDATES if is_finite else policy.steering_budget(data)

    @property
    def _n_cells(self) -> int | None:
        return None if self.settings.latent_dim == "auto" else self.settings.latent_dim

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        """New cells need training, so those that there are stay until an update is due."""
        self._count_low_level_updates(data)
        self._walks, self._partition_rng = None, None if self.high_level_only else rng
        if self.policy.cells is None:
            self._read(data)

    def fit_part(self, data: Dataset, rng: np.random.Generator) -> None:
        self._walks = None

    def _read(self, data: Dataset) -> Walks:
        policy, settings, actions = self.policy, self.settings, self.policy.blueprint.actions
        if self._partition_rng is not None:
            partition = Partition(data, policy.embedding, actions, self._n_cells, settings.n_steps, self._partition_rng)
            settings.gamma = settings.gamma or GAMMA_PER_TD_STEP ** (1 / partition.n_steps)
            policy.rest_radius = 0.0 if actions.discrete else _REST_STEPS * partition.coasting
            if policy.set_cells(partition.cells, partition.n_steps, bool(data.terminated.any())):
                self._restart_descents()
            self._partition_rng = None
        if self._walks is None:
            points, device = policy.embedding(data.states), policy.blueprint.device
            self._walks = Walks(data, points, policy.cells, actions, policy.measure.n_steps, device)
        return self._walks

    def _restart_descents(self) -> None:
        self.descents = {"steering": self.descents["steering"]}
        self.descents |= {name: Descent(network.parameters()) for name, network in self.policy.over_cells.items()}
        self.set_learning_rate(self.descents["steering"].learning_rate)

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        self._walks = self._partition_rng = None
        self._restart_descents()
        super().load_state_dict(state, strict)

    # Stage 1

    def sample_steps(self, sampler: Sampler) -> tuple[Stretches, Tensor]:
        """TD steps, and a goal for each."""
        walks = self._read(sampler.data)
        n, measure = self.settings.batch_size, self.policy.measure
        batch = walks.sample(sampler, torch.full((n,), measure.n_steps, device=sampler.device))
        goals = sampler.below(measure.d, n)
        if measure.is_exact:  # what a policy does at its goal is most of its measure
            goals[: n // 8], goals[n // 8 : n // 4] = (
                batch.start.cells[: n // 8, 0],
                batch.end.cells[n // 8 : n // 4, 0],
            )
        return batch, goals

    def td_targets(self, batch: Stretches) -> Tensor:
        """The time to each goal by way of each stretch, (n, d). It is the TD target of `log F·z`, in other units."""
        measure = self.policy.measure
        onward = measure.hitting_times(batch.end)
        onward.masked_fill_(batch.terminated[:, None] & (onward > 0), measure.longest)
        targets = (onward + batch.steps[:, None] / measure.n_steps).clamp(max=measure.longest)
        return targets.scatter_reduce_(1, batch.passed, batch.passed_at / measure.n_steps, "amin")

    def update_measure(self, sampled: tuple[Stretches, Tensor]) -> Metrics:
        (batch, goals), policy, measure = sampled, self.policy, self.policy.measure
        targets, gamma = self.td_targets(batch), measure.gamma
        errors = measure.times(batch.start) - targets
        # A jump is chance, not choice, so its errors count alike on both sides, and in full.
        is_choice = ~batch.by_chance[:, None]
        weights = torch.where(is_choice, losses.expectile_weights(errors, self.settings.expectile), 0.5)
        errors = torch.where(is_choice, errors.clamp(min=-_LARGEST_DELAY), errors)
        rate = min(_TD_RATE_GAIN * self.descents["measure"].learning_rate, 1.0)
        measure.regress(batch.start, targets, errors, weights, rate)
        at_goal, logits = measure.way(batch.start, goals)
        with torch.no_grad():
            ended = torch.cat([(1 - gamma) * batch.end.dense(measure.d), gamma * torch.ones_like(at_goal[:, None])], 1)
            onward = torch.where(batch.terminated[:, None], ended, measure(batch.end, goals))
            target = batch.start.dense(measure.d + 1).lerp(onward, gamma ** batch.steps[:, None])
            row_weights = weights.gather(1, goals[:, None])[:, 0] * (at_goal > 0)
        measure_loss = losses.cross_entropy(logits, target * (logits > -1e8), row_weights)
        self.descents["measure"].step(measure_loss)
        policy.high_level_ready &= not self.offline and self.settings.high_level == "learned"
        return {
            "value_loss": (weights * errors.square()).mean(),
            "measure_loss": measure_loss.detach(),
            "value": at_goal.mean() / (1 - gamma),
        }

    def sample_actions(self, sampler: Sampler) -> Stretches | SteeringBatch:
        self._read(sampler.data)
        measure = self.policy.measure
        if measure.is_exact:
            return self.sample_steps(sampler)[0]
        return self.policy.steering_batch(sampler, self.settings.batch_size, measure.n_steps)

    def update_low_level(self, batch: Stretches | SteeringBatch) -> Metrics:
        policy, temperature = self.policy, self.settings.low_temperature
        if isinstance(batch, SteeringBatch):
            policy.trained_guidance = 1.0 if policy.low_level.discrete else 1 + self.settings.guidance
            with torch.autocast("cpu", enabled=self._in_bfloat16):
                loss, _ = policy.steering_loss(batch, temperature, policy.trained_guidance)
            return {"low_level_loss": self.descents["steering"].step(loss)}
        advantage = policy.measure.times(batch.start) - self.td_targets(batch)
        log_chances = policy.over_cells["actions"](batch.start.cells[:, 0]).log_softmax(1)
        taken = log_chances.gather(1, batch.actions[:, None, None].expand(-1, 1, advantage.shape[1]))
        loss = losses.advantage_weighted_loss(taken.flatten(), advantage.flatten(), temperature, _LOG_WEIGHT_CAP)
        return {"low_level_loss": self.descents["actions"].step(loss * advantage.shape[1]) / advantage.shape[1]}

    # Stage 2

    def sample_subgoals(self, sampler: Sampler) -> tuple[Stretches, Tensor]:
        """Stretches that end in a subgoal, and a goal for each."""
        walks = self._read(sampler.data)
        settings, measure = self.settings, self.policy.measure
        mean = measure.n_steps * (settings.subgoal_steps or 1 / (1 - settings.gamma))
        steps = (mean * (0.5 + sampler.uniform(settings.batch_size))).round().long().clamp(min=1)
        return walks.sample(sampler, steps), sampler.below(measure.d, len(steps))

    def update_high_level(self, sampled: tuple[Stretches, Tensor]) -> Metrics:
        (batch, goals), policy, settings, measure = sampled, self.policy, self.settings, self.policy.measure
        subgoals = batch.end.cells[:, 0]
        with torch.no_grad():
            terms = measure.switching_terms(
                batch.start, subgoals, goals, goals, lambda forward, _: forward.gather(1, goals[:, None])[:, 0]
            )
            advantage, values = formulas.advantage_of(settings.advantage, terms), terms["task_from_state"]
            # In units of one TD step's delay, the advantage keeps its size however far the goal is.
            scores = advantage / (-measure.log_discount * values).clamp(min=1e-35)
            usable = (values > 0) & (subgoals != batch.start.cells[:, 0])
        log_chances = policy.over_cells["high_level"](measure, batch.start, goals).log_softmax(1)
        log_likelihood = log_chances.gather(1, subgoals[:, None])[:, 0] * usable
        loss = losses.advantage_weighted_loss(log_likelihood, scores, settings.high_temperature, _LOG_WEIGHT_CAP)
        policy.high_level_ready = True
        return {
            "high_level_loss": self.descents["high_level"].step(loss),
            "switching_advantage": advantage.mean() / (1 - measure.gamma),
            "reach_discount": terms["reach"].mean(),
        }
