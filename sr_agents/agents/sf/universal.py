"""ψ(s, a, z) for any task `z`, as the product of a network of states and a network of tasks (Schaul et al. 2015).

Each network runs once on its batch, and every state then trains on every task for the cost of a matrix product.

A function of the action is held as `coefficients` (n, 1 + terms, ...): a constant, then a weight for each Discrete
action, or for each continuous entry and its square. Its maximum has a closed form, so no task needs an actor.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.sf.settings import SFSettings
from sr_agents.data.codec import ActionCodec
from sr_agents.networks.heads import mlp

#: What all actions share grows with the horizon, and what tells them apart does not.
_SHARED_GAIN = 5.0


def n_action_terms(codec: ActionCodec) -> int:
    return codec.size if codec.discrete else 2 * codec.size


def action_terms(actions: Tensor, codec: ActionCodec) -> Tensor:
    """(n, terms)"""
    if codec.discrete:
        return functional.one_hot(actions, codec.size).float()
    return torch.cat([actions, actions.square()], 1)


def best_actions(coefficients: Tensor, codec: ActionCodec) -> Tensor:
    """(n, 1, ...) indices, or (n, action size, ...)."""
    if codec.discrete:
        return coefficients[:, 1:].max(1, keepdim=True).indices
    slope, curvature = coefficients[:, 1:].chunk(2, 1)
    return (slope / (-2 * curvature).clamp(min=1e-9)).clamp(-1, 1)


def evaluate(coefficients: Tensor, actions: Tensor, codec: ActionCodec) -> Tensor:
    """(n, ...), for `actions` that broadcast to the shape that `best_actions` gives."""
    constant, weights = coefficients[:, 0], coefficients[:, 1:]
    if codec.discrete:
        return constant + weights.gather(1, actions.expand(-1, -1, *weights.shape[2:]))[:, 0]
    slope, curvature = weights.chunk(2, 1)
    return constant + (actions * (slope + actions * curvature)).sum(1)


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
