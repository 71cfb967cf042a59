"""The critics and the policy for one reward."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sr_agents.agents.parts.actor_critic.settings import ActorCriticSettings
from sr_agents.agents.parts.exporting import Partial
from sr_agents.agents.policy import Rng
from sr_agents.data.codec import ActionCodec
from sr_agents.losses import log_spread_of, squashed_gaussian
from sr_agents.networks.critics import Critic
from sr_agents.networks.heads import mlp
from sr_agents.networks.limits import ActionLimits, Room
from sr_agents.networks.runner import Runner


class ActorCritic(nn.Module):
    """The policy is a squashed Gaussian for Box actions, and `softmax(Q / ent_coef)` for Discrete ones."""

    #: The critics' unit, the returns that their atoms stand for in that unit, and `ent_coef` while it is learned.
    reward_scale: Tensor
    atoms: Tensor
    log_ent_coef: Tensor

    def __init__(self, inputs: int, actions: ActionCodec, settings: ActorCriticSettings) -> None:
        super().__init__()
        self.settings, is_box = settings, not actions.discrete
        if settings.action_noise is not None and not is_box:
            raise ValueError("action_noise is for Box actions; leave it out, and see exploration_final_eps.")
        of_critics, of_actor = ([settings.width_factor * n for n in settings.widths(part)] for part in ("qf", "pi"))
        shape = (of_critics, settings.activation, settings.n_critics, settings.batch_norm)
        self.critic = Critic(inputs, settings.n_atoms, actions, *shape, gives_logits=settings.n_atoms > 1)
        self.actor = (
            mlp(inputs, of_actor, 2 * actions.size, settings.activation, settings.batch_norm) if is_box else None
        )
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("atoms", torch.zeros(settings.n_atoms))
        self.register_buffer("log_ent_coef", torch.zeros(()))

    @property
    def learns_ent_coef(self) -> bool:
        return isinstance(self.settings.ent_coef, str)

    @property
    def ent_coef(self) -> Tensor:
        """In the reward's units."""
        learned = self.log_ent_coef
        return learned.exp() if self.learns_ent_coef else torch.full_like(learned, float(self.settings.ent_coef))

    def means(self, outputs: Tensor) -> Tensor:
        """The expected returns of a critic's `outputs` (..., atoms), in units of `reward_scale`."""
        return outputs[..., 0] if outputs.shape[-1] == 1 else outputs.softmax(-1) @ self.atoms

    def sample(self, inputs: Tensor, noise: Tensor, room: Room | None) -> tuple[Tensor, Tensor]:
        """Box actions for standard normal `noise`, and their log densities. The actor's range spans any `room`."""
        assert self.actor is not None
        actions, log_chances = squashed_gaussian(self.actor(inputs), noise)
        return room.spread(actions) if room else actions, log_chances

    @torch.no_grad()
    def q_values(self, inputs: Tensor, room: Room | None = None) -> Tensor:
        """(n, actions), or (n,) for the likeliest Box action."""
        room = room and Room(*map(inputs.new_tensor, room))
        if self.actor is not None:
            actions = self.likeliest(inputs, room)
            return self.means(self.critic(inputs, actions)).mean(1) * self.reward_scale
        values = self.means(self.critic(inputs)).mean(1)
        best = (room.barring(values) if room else values).amax(1, keepdim=True)
        return values.lerp(best, self.settings.gap_weight) * self.reward_scale

    def likeliest(self, inputs: Tensor, room: Room | None) -> Tensor:
        """`act` with no `rng`, in torch."""
        if self.actor is not None:
            actions = self.actor(inputs).chunk(2, 1)[0].tanh()
            return room.spread(actions) if room else actions
        values = self.means(self.critic(inputs)).mean(1)
        return (room.barring(values) if room else values).argmax(1)

    def as_module(self, encoder: nn.Module, limits: ActionLimits | None) -> nn.Module:
        return Partial(_likeliest, encoder=encoder, networks=self, limits=limits)

    def act(self, inputs: np.ndarray, run: Runner, rng: Rng, room: Room | None) -> np.ndarray:
        """Samples of the policy, or its likeliest actions if `rng` is None."""
        if self.actor is not None:
            outputs = run(self.actor, inputs)
            means, spreads = outputs[:, : (size := outputs.shape[1] // 2)], outputs[:, size:]
            if rng is not None:
                means = means + np.exp(log_spread_of(np.tanh(spreads))) * rng.standard_normal(means.shape, np.float32)
            return room.spread(np.tanh(means)) if room else np.tanh(means)
        critic, unit = self.critic, 1.0
        if critic.members == critic.width == 1 and not self.settings.batch_norm:
            values = run(critic.layers, inputs)[:, 1:]  # the part that all actions share changes nothing
            unit = (1 - self.settings.gap_weight) * self.reward_scale.item() if rng else unit
        else:
            values = self.q_values(torch.from_numpy(inputs).to(run.device)).numpy(force=True)
        if rng is not None:
            values = values + self.ent_coef.item() / unit * rng.gumbel(size=values.shape)
        return (room.barring(values) if room else values).argmax(1)


def _likeliest(batch: Any, encoder: nn.Module, networks: ActorCritic, limits: ActionLimits | None) -> Tensor:
    return networks.likeliest(encoder(batch), limits(batch) if limits else None)
