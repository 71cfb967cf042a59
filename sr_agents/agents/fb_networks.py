"""The networks of the forward-backward agents."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.fb_settings import LatentSettings
from sr_agents.data.codec import ActionCodec
from sr_agents.networks import Actor, mlp


def on_sphere(latents: Tensor, d: int) -> Tensor:
    """Rows scaled to length `√d`. Zero stays zero."""
    return functional.normalize(latents, dim=-1) * math.sqrt(d)


class ForwardMap(nn.Module):
    """`F`: inputs (n, ...) and latents (n, size) to (heads, n, outputs × size).

    A policy spends most of its time where its reward is high, so most of `F` is a multiple of that reward's weights.
    With `shortcut`, one more output is that multiple, and the layers need not copy `z` from end to end.
    """

    def __init__(
        self, inputs: int, size: int, settings: LatentSettings, outputs: int = 1, shortcut: bool = True
    ) -> None:
        super().__init__()
        self.size, self.outputs, self.shortcut = size, outputs, shortcut
        self.gain = 0.2 / (1 - settings.gamma)
        widths = (inputs + size, settings.net_arch, outputs * (size + shortcut))
        self.heads = nn.ModuleList(mlp(*widths, settings.activation, layer_norm=True) for _ in range(settings.n_heads))
        if shortcut:
            for head in self.heads:
                head[-1].weight.data.zero_()  # type: ignore[index]

    def forward(self, inputs: Tensor, latents: Tensor, precision: Tensor) -> Tensor:
        inputs = torch.cat([inputs, latents], 1)
        forward = torch.stack([head(inputs) for head in self.heads])
        if not self.shortcut:
            return forward
        rest, multiple = forward.unflatten(2, (self.outputs, -1)).split([self.size, 1], 3)
        return torch.addcmul(rest, multiple, (latents @ precision)[:, None], value=self.gain).flatten(2)


class BackwardMap(nn.Module):
    """`B`: encoded observations to (n, d), of length `√d`."""

    def __init__(self, inputs: int, settings: LatentSettings) -> None:
        super().__init__()
        self.d = settings.latent_dim
        self.layers = mlp(inputs, settings.net_arch, self.d, settings.activation, layer_norm=True)

    def forward(self, states: Tensor) -> Tensor:
        return on_sphere(self.layers(states), self.d)


class BilinearActor(Actor):
    """An actor whose outputs are dot products with `z`, as action values are. Its inputs end with `z`, of `size`."""

    def __init__(self, inputs: int, size: int, actions: ActionCodec, settings: LatentSettings) -> None:
        super().__init__(inputs, actions, settings.net_arch, settings.activation)
        self.size = size
        self.layers[-1] = nn.Linear([inputs, *settings.net_arch][-1], actions.size * (size + 1))

    def forward(self, inputs: Tensor) -> Tensor:
        size = self.size
        slopes, intercepts = self.layers(inputs).unflatten(1, (-1, size + 1)).split([size, 1], 2)
        return (slopes * inputs[:, None, -size:]).sum(2) / math.sqrt(size) + intercepts[..., 0]
