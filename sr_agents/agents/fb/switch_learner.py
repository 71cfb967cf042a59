"""FB π-Switch's two stages, with the losses and sampling that suit a CPU. The paper's own are in `fb.paper`."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from sr_agents import formulas, losses
from sr_agents.agents.fb.learner import LatentLearner
from sr_agents.agents.fb.settings import FBPiSwitchSettings
from sr_agents.agents.fb.switch_policy import SwitchPolicy
from sr_agents.agents.learner import Metrics, Phase
from sr_agents.data.batches import Sampler
from sr_agents.data.dataset import Dataset
from sr_agents.networks.optimizer import Descent

#: No value counts as smaller than this share of the batch's mean.
_LEAST_VALUE = 0.25


class Subgoals(NamedTuple):
    """A batch for stage 2."""

    observations: Tensor
    subgoals: Tensor
    #: False where the episode terminated in the subgoal.
    goes_on: Tensor
    #: Later states of the same episodes, for the first rows only.
    futures: Tensor
    #: Standard normal, (n, d).
    noise: Tensor


class TwoStageLearner(LatentLearner):
    """Stage 1 trains `F`, `B` and the low level. Stage 2 trains the high level, with all else frozen."""

    policy: SwitchPolicy
    settings: FBPiSwitchSettings
    #: The cap on the log of a weight in either level's regression.
    log_weight_cap: ClassVar[float] = 3.0

    def __init__(self, policy: SwitchPolicy) -> None:
        super().__init__(policy, policy.forward_map)
        self.descents["low level"] = Descent(policy.low_level.parameters())
        self.descents["high level"] = Descent(policy.high_level.parameters())

    @property
    def phases(self) -> Sequence[Phase]:
        share = self.settings.high_level_share
        second = Phase(
            "stage 2", share, self.sample_stage_2, self.update_stage_2, interval=max(round(1 / share) - 1, 1)
        )
        if self.high_level_only:
            return [second]
        first = Phase("stage 1", 1 - share, self.sample_steps, self.update_stage_1)
        return [first, second] if self.settings.high_level == "learned" else [first]

    def budget_of_both_stages(self, data: Dataset) -> int:
        return super().default_budget(data)

    def default_budget(self, data: Dataset) -> int:
        return max(round(self.budget_of_both_stages(data) * sum(phase.share for phase in self.phases)), 1)

    def update_stage_1(self, steps: Any) -> Metrics:
        policy, embedded = self.policy, self.embed(steps)
        states, latents = embedded.states, embedded.latents
        with torch.no_grad():
            both = torch.cat([states, embedded.next_states])
            here, there = self.target.network(both, latents.repeat(2, 1), policy.shortcut).mean(0).chunk(2)
            target = steps.transitions.discounts[:, None] * there
            returns = ((steps.arrivals[:, None] * embedded.features @ policy.precision + target) * latents).sum(1)
            values = (here * latents).sum(1)
            advantage = returns - values
            weights = 2 * losses.expectile_weights(advantage, self.settings.expectile)
        forward = policy.forward_map(states, latents, policy.shortcut)
        metrics = self.descend_on_measure(steps, embedded, forward, target, returns, weights)
        loss = self.descend_on_low_level(states, latents, steps.transitions.actions, _standardised(advantage, values))
        return metrics | {"low_level_loss": loss, "value": values.mean()}

    def descend_on_low_level(self, states: Tensor, latents: Tensor, actions: Tensor, advantage: Tensor) -> Tensor:
        policy, inputs = self.policy, torch.cat([states.detach(), latents], 1)
        weighted, *plain = policy.low_level.log_likelihoods(inputs, actions).unbind(1)
        temperature, cap = self.settings.low_temperature, self.log_weight_cap
        # Online, stage 2 runs alongside and keeps up.
        policy.high_level_ready &= not self.offline and self.settings.high_level == "learned"
        loss = losses.advantage_weighted_loss(weighted, advantage, temperature, cap)
        return self.descents["low level"].step(loss - sum(each.mean() for each in plain))

    def sample_stage_2(self, sampler: Sampler) -> Subgoals:
        settings = self.settings
        starts = sampler.indices(n := settings.batch_size)
        steps = sampler.steps_to_goals(starts, settings.subgoal_steps or 1 / (1 - settings.gamma))
        ends = sampler.ahead(starts, self.n_steps * steps)
        return Subgoals(
            sampler.observations(starts),
            sampler.next_observations(ends),
            ~sampler.terminated(ends),
            self.sample_tasks(sampler, starts, ends),
            sampler.normal(n, self.policy.d),
        )

    def update_stage_2(self, batch: Subgoals) -> Metrics:
        policy, settings = self.policy, self.settings
        with torch.no_grad():
            states, subgoals, futures = map(policy.encoder, (batch.observations, batch.subgoals, batch.futures))
            seeking = policy.backward_map(subgoals)
            latents = self.mixed_latents(policy.backward_map(futures), seeking, batch.noise)
            terms = policy.switching_terms(states, subgoals, seeking, latents, latents, batch.goes_on)
            advantage = formulas.advantage_of(settings.advantage, terms)
            scores = self.subgoal_scores(advantage, terms)
        log_likelihood = losses.gaussian_log_likelihood(policy.high_level(torch.cat([states, latents], 1)), seeking)
        loss = losses.advantage_weighted_loss(log_likelihood, scores, settings.high_temperature, self.log_weight_cap)
        policy.high_level_ready = True
        return {
            "high_level_loss": self.descents["high level"].step(loss),
            "switching_advantage": advantage.mean(),
            "reach_discount": terms["reach"].mean(),
        }

    def sample_tasks(self, sampler: Sampler, starts: Tensor, subgoals: Tensor) -> Tensor:
        """`Subgoals.futures`, given the transitions that leave the states and that arrive in the subgoals."""
        return self.sample_futures(sampler, subgoals)

    def subgoal_scores(self, advantage: Tensor, terms: dict[str, Tensor]) -> Tensor:
        # Staying put has the best advantage there is, zero. So a subgoal also earns credit for being far away.
        distance = (1 - terms["reach"]) * terms["task_from_subgoal"].abs()
        return _standardised(advantage + distance, terms["task_from_state"])


def _standardised(advantage: Tensor, values: Tensor) -> Tensor:
    """Advantages in units of the batch's typical one. They shrink with the value, far from a goal, which is undone."""
    sizes = values.abs()
    relative = advantage / (sizes + _LEAST_VALUE * sizes.mean() + 1e-12)
    centred = relative - relative.mean()
    return centred / (centred.abs().mean() + 1e-12)
