"""How the actor-critic trains.

It is SAC (Haarnoja et al. 2018) with the parts that make small networks learn fast: batch normalisation over current
and next pairs together (Bhatt et al. 2024), and categorical returns (Bellemare et al. 2017; Palenicek et al. 2025).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sr_agents import losses
from sr_agents.agents.learner import Learner, Metrics
from sr_agents.agents.parts.actor_critic.networks import ActorCritic
from sr_agents.data.batches import Sampler, Transitions
from sr_agents.networks.critics import for_actions
from sr_agents.networks.encoders import Encoder
from sr_agents.networks.limits import Room
from sr_agents.networks.optimizer import Descent, fast_products
from sr_agents.networks.targets import TargetNetwork
from sr_agents.tasks.rewards import typical_size

_FIRST_N_STEPS, _LAST_N_STEPS, _UPDATES_PER_SHORTENING = 5, 2, 500
#: The policy and `ent_coef` move on one update in this many.
_POLICY_DELAY = 2
#: A learned `ent_coef` starts at this share of a typical reward, and its logarithm moves at this rate.
_FIRST_ENT_COEF, _ENT_COEF_RATE = 0.05, 2e-3
#: With Discrete actions, the share of a uniform policy's entropy to aim for.
_DISCRETE_ENTROPY = 0.1
_WEIGHT_DECAY = 0.05
#: Every so many updates, the atoms widen to this many times the returns that the data shows.
_UPDATES_PER_WIDENING, _ATOM_MARGIN = 200, 1.2
#: Online, this many batches are drawn at once.
_BATCHES_PER_DRAW = 8


class ActorCriticTraining:
    """Adds its optimisers and its target network to `learner`."""

    def __init__(
        self,
        networks: ActorCritic,
        encoder: Encoder,
        learner: Learner,
        prefix: str = "",
        encode: Callable[[Any], Tensor] | None = None,
    ) -> None:
        """`encode` takes the place of `encoder` where batches hold more than observations."""
        self.networks, self.learner, self.settings = networks, learner, networks.settings
        self.encode = encode or encoder.once_each
        learner.modules[f"{prefix}actor_critic"] = self.target = TargetNetwork(networks.critic)
        decay = _WEIGHT_DECAY * self.settings.batch_norm  # under which growing weights would slow learning
        self.critic_descent = Descent([*networks.critic.parameters(), *encoder.parameters()], decay)
        learner.descents[f"{prefix}reward"] = self.critic_descent
        if networks.actor is not None:
            learner.descents[f"{prefix}actor"] = self.actor_descent = Descent(networks.actor.parameters(), decay)
        self._drawn: list[Transitions] = []
        self._drawn_for: tuple[Sampler, int, int] | None = None
        self._reward_bounds = (0.0, 0.0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_drawn": [], "_drawn_for": None}  # a sampler may hold a user's function

    def fit(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        # Offline, nothing shows what a better policy would earn, so the atoms span all that any could.
        self.fit_bounds(rewards.astype(float), 1 / (1 - self.settings.gamma * ~terminated * self.learner.offline))

    def fit_bounds(self, rewards: np.ndarray, repeats: np.ndarray | float) -> None:
        """The first `rewards` set the critics' unit. A return may hold each of them `repeats` times."""
        networks, settings = self.networks, self.settings
        scale = typical_size(rewards)
        if not self.target.n_updates or settings.n_atoms == 1:
            networks.reward_scale.fill_(scale)
        if not self.target.n_updates:
            first = str(settings.ent_coef).partition("auto_")[2]
            networks.log_ent_coef.fill_(math.log(float(first or _FIRST_ENT_COEF * scale)))
            networks.atoms.zero_()
        most = rewards * repeats
        self._reward_bounds = (most.min(), most.max())
        self._drawn = []

    def sample(self, sampler: Sampler) -> tuple[Transitions, Tensor | None]:
        """Transitions, and for Box actions the noise (2, n, size) of the policy at their two ends."""
        settings, n_updates, is_box = self.settings, int(self.target.n_updates), self.networks.actor is not None
        if settings.n_atoms > 1 and n_updates % _UPDATES_PER_WIDENING == 0:
            self._widen_atoms(sampler)
        # Longer returns spread a reward fast, but they follow the data's actions. Only Discrete ones, online, are
        # mostly the policy's own, and less so as the buffer fills with those of its earlier selves.
        early = max(_FIRST_N_STEPS - n_updates // _UPDATES_PER_SHORTENING, _LAST_N_STEPS + (settings.n_atoms > 1))
        n_steps = settings.choose("n_steps", 1 if is_box or self.learner.offline else early)
        if not self._drawn or self._drawn_for != (sampler, n_steps, settings.batch_size):
            size, count = settings.batch_size, 1 if self.learner.offline else _BATCHES_PER_DRAW
            drawn = sampler.transitions(sampler.indices(count * size), settings.gamma, n_steps)
            self._drawn = [Transitions(*row) for row in zip(*(column.split(size) for column in drawn), strict=True)]
            self._drawn_for = (sampler, n_steps, size)
        batch = self._drawn.pop()
        return batch, sampler.normal(2, *batch.actions.shape) if is_box else None

    def update(self, sampled: tuple[Transitions, Tensor | None]) -> Metrics:
        (batch, noise), settings = sampled, self.settings
        with torch.no_grad():
            there = self.encode(batch.next_observations)
        here = self.encode(batch.observations)
        ent_coef = self.networks.ent_coef
        if noise is None:
            outputs, ahead, rewards, values = self._discrete_backup(batch, here, there)
        else:
            outputs, ahead, rewards = self._box_backup(batch, here, there, noise[0], ent_coef)
        if settings.n_atoms == 1:
            targets = rewards + batch.discounts * ahead[:, 0]
            loss = losses.td_loss(outputs[..., 0], targets[:, None].expand(outputs.shape[:2]))
        else:
            loss = losses.categorical_td_loss(outputs, ahead, rewards, batch.discounts, self.networks.atoms)
        metrics = {"reward_loss": self.critic_descent.step(loss, settings.max_grad_norm), "ent_coef": ent_coef}
        self.target.update(settings.tau, settings.target_update_interval)
        if int(self.target.n_updates) % _POLICY_DELAY == 0:
            temperature = ent_coef / self.networks.reward_scale
            if noise is None:
                chances = ((1 - settings.gap_weight) * values / temperature.clamp(min=1e-12)).softmax(1)
                entropy, usual = (
                    torch.special.entr(chances).sum(1).mean(),
                    _DISCRETE_ENTROPY * math.log(values.shape[1]),
                )
            else:
                metrics["actor_loss"], entropy = self._update_actor(here.detach(), batch, noise[1], temperature)
                usual = -float(noise.shape[2])
            self._update_ent_coef(entropy, settings.choose("target_entropy", usual))
            metrics["entropy"] = entropy
        return metrics

    def _box_backup(
        self, batch: Transitions, here: Tensor, there: Tensor, noise: Tensor, ent_coef: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The critics' outputs, the target's for what follows, and the rewards with the entropy's worth."""
        networks, n = self.networks, len(here)
        with torch.no_grad():
            following, log_chances = networks.sample(there, noise, self._room(batch.next_observations))
        inputs, actions = torch.cat([here, there]), torch.cat([batch.actions, following])
        with self._precision():
            with torch.no_grad():
                ahead = self.target.network(inputs, actions, True, slice(n, None))
            outputs = networks.critic(inputs, actions, True, slice(n))
        rewards = batch.rewards.addcmul(batch.discounts * ent_coef, log_chances, value=-1)
        return outputs, self._least(ahead), rewards / networks.reward_scale

    def _discrete_backup(self, batch: Transitions, here: Tensor, there: Tensor) -> tuple[Tensor, ...]:
        """Double Q-learning (van Hasselt et al. 2016). Its policy is greedy, so that `ent_coef` changes no value."""
        networks = self.networks
        with torch.no_grad():
            following = self._allowed(networks.means(networks.critic(there)).sum(1), batch.next_observations).argmax(1)
            before, after = self.target.network(torch.cat([here, there]), fits_batch=True).chunk(2)
            # Advantage learning (Bellemare et al. 2016): near the best value, noise would swamp the actions' gaps.
            values = networks.means(before).mean(1)
            gaps = self._allowed(values, batch.observations).amax(1) - values.gather(1, batch.actions[:, None])[:, 0]
        inputs = torch.cat([here, there]) if self.settings.batch_norm else here
        outputs = networks.critic(inputs, batch.actions, True, slice(len(here)))
        rewards = batch.rewards / networks.reward_scale - self.settings.gap_weight * gaps
        return outputs, self._least(for_actions(after, following)), rewards, values

    def _room(self, observations: Any) -> Room | None:
        limits = self.learner.policy.limits
        return limits and limits(getattr(observations, "observations", observations))

    def _allowed(self, values: Tensor, observations: Any) -> Tensor:
        return room.barring(values) if (room := self._room(observations)) else values

    def _least(self, outputs: Tensor) -> Tensor:
        """(n, atoms): for each row, the outputs of the critic that expects least (Fujimoto et al. 2018)."""
        if outputs.shape[1] == 1:
            return outputs[:, 0]
        return outputs.take_along_dim(self.networks.means(outputs).argmin(1)[:, None, None], 1)[:, 0]

    def _update_actor(
        self, here: Tensor, batch: Transitions, noise: Tensor, temperature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the loss and the policy's entropy."""
        actions, log_chances = self.networks.sample(here, noise, self._room(batch.observations))
        with self._precision():
            outputs = self.networks.critic(here, actions)
        values, cloning = self.networks.means(outputs).amin(1), self.learner.offline * self.settings.bc_weight
        loss = losses.soft_actor_loss(actions, log_chances, values, temperature, batch.actions, cloning)
        return self.actor_descent.step(loss), -log_chances.detach().mean()

    def _update_ent_coef(self, entropy: Tensor, target: float) -> None:
        if self.networks.learns_ent_coef:
            shortfall = (target - entropy).nan_to_num().clamp(-1, 1)
            self.networks.log_ent_coef.add_(shortfall, alpha=_ENT_COEF_RATE).clamp_(-60, 60)

    def _widen_atoms(self, sampler: Sampler) -> None:
        atoms, gamma = self.networks.atoms, self.settings.gamma
        returns = sampler.transitions(sampler.indices(512), gamma, min(round(3 / (1 - gamma)), 1000)).rewards
        extremes = torch.cat([returns, returns.new_tensor([0, *self._reward_bounds])]) / self.networks.reward_scale
        low, high = extremes.aminmax()
        if self.networks.actor is None:  # the enlarged gaps put a bad action's value below any return
            low = high + (low - high) / (1 - self.settings.gap_weight)
        room = (_ATOM_MARGIN - 1) * (high - low)
        low, high = low - room, high + room
        atoms.copy_(low.minimum(atoms[0]).lerp(high.maximum(atoms[-1]), torch.linspace(0, 1, len(atoms)).to(atoms)))

    def _precision(self) -> Any:
        # A plain mean needs more digits than a distribution's logits.
        return fast_products(self.networks.atoms.device, self.settings.n_atoms > 1)
