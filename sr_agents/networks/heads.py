"""MLPs, and the policies on top of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.data.codec import ActionCodec
from sr_agents.losses import gaussian_log_likelihood


@contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Networks that are built in this block start from `seed`, and torch's global generator is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def mlp(
    inputs: int, hidden: Sequence[int], outputs: int, activation: type[nn.Module] = nn.ReLU, layer_norm: bool = False
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in hidden:
        layers += [nn.Linear(inputs, width), *([nn.LayerNorm(width)] if layer_norm else []), activation()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))


class Actor(nn.Module):
    """A policy over the agents' actions: categorical, or Gaussian with a fixed spread."""

    #: The standard deviation of sampled continuous actions, whose range is [-1, 1].
    NOISE = 0.1

    def __init__(self, inputs: int, actions: ActionCodec, hidden: Sequence[int], activation: type[nn.Module]) -> None:
        super().__init__()
        self.discrete = actions.discrete
        self.layers = mlp(inputs, hidden, actions.size, activation)

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits or mean actions, (n, size)."""
        return self.layers(inputs)

    def log_likelihood(self, inputs: Tensor, actions: Tensor) -> Tensor:
        """(n,), up to a constant, and with unit variance for continuous actions."""
        if self.discrete:
            return -functional.cross_entropy(self(inputs), actions, reduction="none")
        return gaussian_log_likelihood(self(inputs), actions)

    def choose(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Actions sampled from these logits or means, or the likeliest if `rng` is None."""
        if self.discrete:
            return (outputs if rng is None else outputs + rng.gumbel(size=outputs.shape)).argmax(1)
        return outputs if rng is None else outputs + self.NOISE * rng.standard_normal(outputs.shape, np.float32)


def epsilon_greedy(values: np.ndarray, epsilon: float, rng: np.random.Generator | None) -> np.ndarray:
    """The best action by `values` (n, actions) or, given `rng`, a random one with the chance `epsilon`."""
    best = values.argmax(1)
    if rng is None:
        return best
    return np.where(rng.random(len(best)) < epsilon, rng.integers(values.shape[1], size=len(best)), best)
