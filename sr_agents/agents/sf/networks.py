"""The networks that learn discounted sums under one policy."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sr_agents.agents.sf.settings import SuccessorSettings
from sr_agents.data.codec import ActionCodec
from sr_agents.networks.heads import mlp

#: A sum of many steps is far larger than a fresh layer's outputs.
_GAIN = 3.5


class Critic(nn.Module):
    """`width` discounted sums for a state and an action."""

    def __init__(self, inputs: int, width: int, actions: ActionCodec, settings: SuccessorSettings) -> None:
        super().__init__()
        self.discrete, self.width = actions.discrete, width
        inputs, outputs = (inputs, width * (actions.size + 1)) if self.discrete else (inputs + actions.size, width)
        self.layers = mlp(inputs, settings.net_arch, outputs, settings.activation, layer_norm=True)

    def forward(self, inputs: Tensor, actions: Tensor | None = None) -> Tensor:
        """(n, width), or with no `actions`, (n, actions, width) for every Discrete one."""
        if not self.discrete:
            assert actions is not None
            return _GAIN * self.layers(torch.cat([inputs, actions], 1))
        # Duelling (Wang et al. 2016): what all actions share is learned once.
        outputs = self.layers(inputs).view(len(inputs), -1, self.width)
        sums = outputs[:, 1:].add(outputs[:, :1], alpha=_GAIN)
        return sums if actions is None else sums.gather(1, actions.view(-1, 1, 1).expand(-1, 1, self.width))[:, 0]


class ActorCritic(nn.Module):
    """The training reward's coordinate of ψ, and the policy that maximises it: by `argmax`, or with an actor."""

    def __init__(self, inputs: int, actions: ActionCodec, settings: SuccessorSettings) -> None:
        super().__init__()
        self.critic = Critic(inputs, 1, actions, settings)
        self.actor = None if actions.discrete else mlp(inputs, settings.widths("pi"), actions.size, settings.activation)

    def forward(self, inputs: Any, run: Callable[[nn.Sequential, Any], Tensor] = operator.call) -> Tensor:
        """The best actions. `run` applies a network to `inputs`."""
        if self.actor is None:
            return run(self.critic.layers, inputs)[:, 1:].argmax(1)
        return run(self.actor, inputs).tanh()
