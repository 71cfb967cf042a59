"""The classic FB policy, whose `F(s, a, z)` takes an action."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.fb.networks import DuelingForwardMap, ForwardMap, FourierEncoder, LatentActor
from sr_agents.agents.fb.policy import LatentPlan, LatentPolicy
from sr_agents.agents.fb.settings import FBSettings
from sr_agents.agents.parts.exporting import Partial, within_limits
from sr_agents.agents.parts.fitted_q import FittedQIteration, FittedValues, fitted_module
from sr_agents.agents.policy import Blueprint, Rng
from sr_agents.data.summary.distinct import distinct_states
from sr_agents.networks.heads import Actor, epsilon_greedy
from sr_agents.networks.runner import hidden_units
from sr_agents.tasks.task import RewardTask

#: A discrete action is penalised once the data takes it less than `e^-this` times as often as its favourite.
_FREE_LOG_ODDS = 4.0
_RARITY_COST = 3.0


class ActionPolicy(LatentPolicy):
    """Discrete actions are chosen by `F·z`, and `actor` clones the data's policy. Else `actor` maximises `F·z`."""

    settings: FBSettings
    saved, needs_limits = ("cloning",), True

    def __init__(self, blueprint: Blueprint, settings: FBSettings) -> None:
        actions = blueprint.actions
        super().__init__(blueprint, settings, actions.size if actions.discrete else 2 * actions.size)
        self.discrete, self.n_actions, width = actions.discrete, actions.size, self.encoder.width
        self.actor: Actor
        self.forward_map: ForwardMap
        if self.discrete:
            self.forward_map = DuelingForwardMap(width, self.size, settings, actions.size)
            self.actor = Actor(width, actions, settings.net_arch[:1], settings.activation)
        else:
            self.forward_map = ForwardMap(width + actions.size, self.size, settings)
            self.actor = LatentActor(width + self.size, self.size, actions, settings)
        #: Whether the latest training had a behaviour-cloning term.
        self.cloning = False

    def action_features(self, actions: Tensor) -> Tensor:
        """(n, size - d), with a mean of 0 and a variance near 1 under random actions."""
        if self.discrete:
            return (functional.one_hot(actions, self.n_actions) - 1 / self.n_actions) * math.sqrt(self.n_actions)
        return torch.cat([math.sqrt(3) * actions, math.sqrt(45 / 4) * (actions.square() - 1 / 3)], 1)

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> LatentPlan:
        """`z` holds only sums of a state's part and an action's. A reward such as price × power needs backups."""
        plan, n_sweeps = super().plan_reward(task, samples), self.settings.n_sweeps
        if n_sweeps and task.actions is not None and not task.units_of(samples, bool(self.terminates)):
            is_finite = distinct_states(task.observations) is not None
            codec, gamma = self.blueprint.actions, self.settings.gamma
            iteration = FittedQIteration(self._hidden, task, codec, gamma, is_finite, self.room)
            rewards = task.rewards[iteration.rows]
            first = np.full(len(rewards), plan.projection.offset / (1 - gamma))  # type: ignore[union-attr]
            plan.fitted = FittedValues(iteration, iteration.improve(rewards, first, n_sweeps))
        return plan

    def _hidden(self, observations: np.ndarray) -> np.ndarray:
        """The observation and the hidden units of `B`, which alone would blur the quick entries."""
        parts = self.encoder.parts_of_array(observations)
        return np.c_[parts[0], self.run(self.backward_map.layers, np.concatenate(parts, 1), hidden=True)]

    def regressors(self, task: RewardTask) -> np.ndarray:
        columns = [self.features(task.observations)]
        if task.actions is not None and task.previous is not None:
            actions = self.tensor(self.blueprint.actions.encode(task.actions))
            columns.append(self.action_features(actions).numpy(force=True))
            # A last arrival is never departed from, so only endless data can move a departure's reward onto arrivals.
            if not self.terminates:
                columns.append(self.features(task.previous))
        return np.hstack(columns)

    def forward_of(self, network: ForwardMap, states: Tensor, actions: Tensor, latents: Tensor) -> Tensor:
        """`F(s, a, z)`, (heads, n, size)."""
        if self.discrete:
            return _taking(network(states, latents, self.shortcut), actions)
        return network(torch.cat([states, actions], 1), latents, self.shortcut)

    def less_rarity[Array: (np.ndarray, Tensor)](
        self, values: Array, logits: Array, amax: Callable[..., Array]
    ) -> Array:
        """Discrete actions' `values` (n, actions), lowered where the clone's `logits` say that the data lacks them."""
        rarity = (amax(logits, 1)[:, None] - logits - _FREE_LOG_ODDS).clip(0, None)
        spread = amax(values, 1) + amax(-values, 1)
        return values - _RARITY_COST * self.settings.bc_weight * spread[:, None] * rarity

    def onward(self, states: Tensor, latents: Tensor, network: ForwardMap | None = None) -> Tensor:
        network = network or self.forward_map
        if not self.discrete:
            actions = self.actor(torch.cat([states, latents], 1)).tanh()
            return self.forward_of(network, states, actions, latents).mean(0)
        each_action = network(states, latents, self.shortcut).mean(0)
        values = (each_action * latents[:, None]).sum(2)
        if self.cloning:
            values = self.less_rarity(values, self.actor(states), torch.amax)
        return _taking(each_action, values.argmax(1))

    def act(self, plan: LatentPlan, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        if plan.fitted is None:
            outputs = self.run.in_chunks(self._means_or_values, self.acting_inputs(plan, observations))
        else:
            iteration, result = plan.fitted
            outputs = (iteration.q_values if self.discrete else iteration.best_actions)(result, observations)
        room = self.room(observations)
        if self.discrete:
            values = room.barring(outputs) if room and plan.fitted else outputs
            actions = epsilon_greedy(values, self.settings.exploration_final_eps, rng)
        else:
            actions = self.actor.choose(outputs, rng)
        return room.clip(actions) if room else actions

    def value(self, plan: LatentPlan, observations: np.ndarray) -> np.ndarray:
        if plan.fitted is None:
            return super().value(plan, observations)
        onward = self.best_of(self.q_values(plan, observations, None), observations)
        return self.projected_reward(plan, observations) + self.settings.gamma * self.goes_on(observations) * onward

    def _means_or_values(self, inputs: np.ndarray) -> np.ndarray:
        actor, forward_map = self.actor, self.forward_map
        if isinstance(actor, LatentActor):
            return np.tanh(actor.combine(self.run(actor.layers, inputs), inputs, np.vecdot))
        assert isinstance(forward_map, DuelingForwardMap)
        outputs = self.run(forward_map.differences, inputs)
        values = forward_map.preferences(outputs, inputs[:, -self.size :], self.shortcut.numpy(force=True))
        if self.cloning:
            values = self.less_rarity(values, self.run(actor.layers, inputs[:, : -self.size]), np.maximum.reduce)
        return values

    def as_module(self, plan: LatentPlan) -> nn.Module:
        if plan.fitted is None:
            return within_limits(super().as_module(plan), self.limits)
        hidden = Partial(_hidden_units, encoder=self.encoder, layers=self.backward_map.layers)
        return fitted_module(hidden, plan.fitted.result, self.blueprint.actions, self.limits)

    def likeliest(self, states: Tensor, latents: Tensor, is_goal: bool) -> Tensor:
        inputs, forward_map = torch.cat([states, latents], 1), self.forward_map
        if not isinstance(forward_map, DuelingForwardMap):
            return self.actor(inputs).tanh()
        rows = forward_map.differences(inputs).unflatten(1, forward_map.shape)
        values = (forward_map.with_shortcut(rows, (latents @ self.shortcut)[:, None]) * latents[:, None]).sum(2)
        return (self.less_rarity(values, self.actor(states), torch.amax) if self.cloning else values).argmax(1)

    def q_values(self, plan: LatentPlan, observations: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
        if plan.fitted is not None:
            return plan.fitted.iteration.q_values(plan.fitted.result, observations, actions)
        return self.values_of(plan, observations, self._after(plan, observations, actions)).T

    def successor_features(self, plan: LatentPlan, observations: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
        return self.features_of(self._after(plan, observations, actions).movedim(-2, 0))[..., : self.d]

    def successor_density(
        self, plan: LatentPlan, observations: np.ndarray, actions: np.ndarray | None, targets: np.ndarray
    ) -> np.ndarray:
        forward = self._after(plan, observations, actions).movedim(-2, 0)[..., : self.d]
        return self.d * forward.numpy(force=True) @ self.features(targets).T

    def _after(self, plan: LatentPlan, observations: np.ndarray, actions: np.ndarray | None) -> Tensor:
        """`F` (..., n, size) after `actions`. With none: after each discrete action, or after the policy's own."""
        states, latents = self.encode(observations), plan.latents.expand(len(observations), -1)
        if actions is not None:
            return self.forward_of(self.forward_map, states, self.tensor(actions), latents).mean(0)
        if self.discrete:
            return self.forward_map(states, latents, self.shortcut).mean(0).transpose(0, 1)
        return self.onward(states, latents)


def _hidden_units(batch: Any, encoder: FourierEncoder, layers: nn.Sequential) -> Tensor:
    plain = encoder.plain(batch)
    return torch.cat([plain.double(), hidden_units(layers, encoder.extended(plain))], 1)


def _taking(each_action: Tensor, actions: Tensor) -> Tensor:
    """Each row's own action out of (..., n, actions, size)."""
    index = actions[:, None, None].expand(*each_action.shape[:-2], 1, each_action.shape[-1])
    return each_action.gather(-2, index).squeeze(-2)
