"""ψ(s, a, z) for any task `z`, as the product of a network of states and a network of tasks (Schaul et al. 2015).

Each network runs once on its batch, and every state then trains on every task for the cost of a matrix product.
"""

import torch
from torch import Tensor, nn

from sr_agents.agents.parts.action_terms import n_action_terms
from sr_agents.agents.sf.settings import SFSettings
from sr_agents.data.codec import ActionCodec
from sr_agents.networks.heads import mlp

#: What all actions share grows with the horizon, and what tells them apart does not.
_SHARED_GAIN = 5.0


class UniversalSF(nn.Module):
    """`of_states(s) @ of_tasks(z, w)` are the coefficients of `ψ(s, ·, z)·w`, under the best policy for the task `z`.

    `z` and `w` have one more entry than φ. If that is 0 in `z`, the task is the reward `φ·z`. If it is 1, the task is
    to stay at the goal whose features are the rest of `z`, and the entry of `w` is what being at that goal pays.
    """

    gains: Tensor

    def __init__(self, inputs: int, size: int, actions: ActionCodec, settings: SFSettings) -> None:
        super().__init__()
        rank, hidden, activation = settings.rank, settings.net_arch, settings.activation
        self.rank, n_terms = rank, 1 + n_action_terms(actions)
        self.states = mlp(inputs, hidden, n_terms * rank, activation, layer_norm=True)
        self.tasks = mlp(size + 1, hidden, 2 * rank, activation, layer_norm=True)
        self.spread, self.gather = nn.Linear(size + 1, rank, bias=False), nn.Linear(rank, rank, bias=False)
        gains = torch.full((n_terms, 1), 0.5 * rank**-0.5)
        gains[0] *= _SHARED_GAIN
        self.register_buffer("gains", gains, persistent=False)

    def of_states(self, encoded: Tensor) -> Tensor:
        """(n, 1 + terms, rank)"""
        return self.states(encoded).view(encoded.shape[0], -1, self.rank) * self.gains

    def of_tasks(self, tasks: Tensor, weights: Tensor) -> Tensor:
        """(..., tasks, rank) for `tasks` (tasks, size + 1) and `weights` (..., tasks, size + 1).

        It is linear in `weights`. Their part along the task's own reward decides the policy, so it has its own outputs.
        """
        scale, own_rewards = tasks.shape[1] ** 0.5, rewards_of(tasks)
        own, other = self.tasks(scale * tasks).chunk(2, 1)
        along = (weights * own_rewards).sum(-1, keepdim=True)
        return along * own + self.gather((1 + other) * self.spread(scale * (weights - along * own_rewards)))


def rewards_of(tasks: Tensor) -> Tensor:
    """The weights of the reward that each task's policy maximises."""
    is_goal = tasks[:, -1:]
    return torch.cat([tasks[:, :-1] * (1 - is_goal), is_goal], 1)
