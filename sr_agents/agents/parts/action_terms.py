"""Values that are linear in a few terms of the action.

A function of the action is held as `coefficients` (n, 1 + terms, ...): a constant, then a weight for each Discrete
action, or for each continuous entry and its square. Its maximum has a closed form, so no task needs an actor.
"""

import torch
from torch import Tensor
from torch.nn import functional

from sr_agents.data.codec import ActionCodec
from sr_agents.networks.limits import Room


def n_action_terms(codec: ActionCodec) -> int:
    return codec.size if codec.discrete else 2 * codec.size


def action_terms(actions: Tensor, codec: ActionCodec) -> Tensor:
    """(n, terms)"""
    if codec.discrete:
        return functional.one_hot(actions, codec.size).float()
    return torch.cat([actions, actions.square()], 1)


def best_actions(coefficients: Tensor, codec: ActionCodec, room: Room | None = None) -> Tensor:
    """(n, 1, ...) indices, or (n, action size, ...). With a `room`, there are no further axes."""
    if codec.discrete:
        return (room.barring(coefficients[:, 1:]) if room else coefficients[:, 1:]).max(1, keepdim=True).indices
    slope, curvature = coefficients[:, 1:].chunk(2, 1)
    if room is None:
        return (slope / (-2 * curvature).clamp(min=1e-9)).clamp(-1, 1)
    return room.clip(room.centre + (slope + 2 * curvature * room.centre) / (-2 * curvature).clamp(min=1e-9))


def evaluate(coefficients: Tensor, actions: Tensor, codec: ActionCodec) -> Tensor:
    """(n, ...), for `actions` that broadcast to the shape that `best_actions` gives."""
    constant, weights = coefficients[:, 0], coefficients[:, 1:]
    if codec.discrete:
        return constant + weights.gather(1, actions.expand(-1, -1, *weights.shape[2:]))[:, 0]
    slope, curvature = weights.chunk(2, 1)
    return constant + (actions * (slope + actions * curvature)).sum(1)


def for_each_action(coefficients: Tensor) -> Tensor:
    """(n, actions, ...), for Discrete ones."""
    return coefficients[:, :1] + coefficients[:, 1:]
