"""The networks of the forward-backward agents."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.fb.settings import LatentSettings
from sr_agents.data.codec import ActionCodec
from sr_agents.losses import gaussian_log_likelihood
from sr_agents.networks.encoders import Encoder
from sr_agents.networks.heads import Actor, mlp
from sr_agents.networks.runner import BufferViews, product

_ACTION_SPREAD = 0.1
_FREQUENCY, _MOST_FOURIER_INPUTS = 6.0, 32


def on_sphere(latents: Tensor, d: int) -> Tensor:
    """Rows scaled to length `√d`. Zero stays zero."""
    return functional.normalize(latents, dim=-1) * math.sqrt(d)


class FourierEncoder(nn.Module):
    """An `Encoder`, with random Fourier features beside a short real vector. A small MLP alone blurs across walls."""

    frequencies: Tensor
    phases: Tensor
    amplitude: Tensor

    def __init__(self, encoder: Encoder, n_fourier: int) -> None:
        super().__init__()
        self.plain, inputs = encoder, encoder.width
        is_real = any(field.dtype.kind == "f" for field in encoder.codec.fields.values())
        self.n_fourier = n_fourier if is_real and not encoder.learned and inputs <= _MOST_FOURIER_INPUTS else 0
        self.width = inputs + self.n_fourier
        # The more inputs, the lower the frequencies, or the features would be noise.
        self.register_buffer("frequencies", torch.randn(inputs, self.n_fourier) * _FREQUENCY / inputs)
        self.register_buffer("phases", 2 * math.pi * torch.rand(self.n_fourier))
        #: 0 until the learner finds that the data needs them.
        self.register_buffer("amplitude", torch.zeros(()))
        self._views = BufferViews("amplitude", "frequencies", "phases")

    def forward(self, observations: Tensor) -> Tensor:
        return self.extended(self.plain.once_each(observations))

    def extended(self, plain: Tensor) -> Tensor:
        """The outputs of the plain encoder, and their Fourier features."""
        if not self.n_fourier:
            return plain
        return torch.cat([plain, self.amplitude * torch.addmm(self.phases, plain, self.frequencies).sin()], 1)

    def parts_of_array(self, observations: np.ndarray) -> list[np.ndarray]:
        """`forward` on a batch from the codec, not yet joined."""
        plain = self.plain.of_array(observations)
        if not self.n_fourier:
            return [plain]
        amplitude, frequencies, phases = self._views.of(self)
        return [plain, amplitude * np.sin(product(plain, frequencies) + phases)]


class ForwardMap(nn.Module):
    """`F`: inputs (n, ...) and latents (n, size) to (heads, n, size).

    A policy spends most of its time where its reward is high, so most of `F` is a multiple of that reward's weights.
    With a shortcut, one more output multiplies `z @ shortcut`, and the layers need not copy `z` from end to end.
    """

    def __init__(self, inputs: int, size: int, settings: LatentSettings, has_shortcut: bool = True) -> None:
        super().__init__()
        self.size, self.has_shortcut = size, has_shortcut
        widths = (inputs + size, settings.net_arch, size + has_shortcut)
        self.heads = nn.ModuleList(mlp(*widths, settings.activation, layer_norm=True) for _ in range(settings.n_heads))
        if has_shortcut:
            for head in self.heads:
                head[-1].weight.data.zero_()  # type: ignore[index]

    def forward(self, inputs: Tensor, latents: Tensor, shortcut: Tensor) -> Tensor:
        inputs = torch.cat([inputs, latents], 1)
        outputs = torch.stack([head(inputs) for head in self.heads])
        return self.with_shortcut(outputs, latents @ shortcut) if self.has_shortcut else outputs

    def with_shortcut(self, outputs: Tensor, reward_weights: Tensor) -> Tensor:
        rest, multiple = outputs.split([self.size, 1], -1)
        return torch.addcmul(rest, multiple, reward_weights)


class DuelingForwardMap(ForwardMap):
    """`F` for every discrete action, (heads, n, actions, size).

    Actions differ by far less than states do, so their differences have a network of their own (Wang et al. 2016).
    """

    def __init__(self, inputs: int, size: int, settings: LatentSettings, n_actions: int) -> None:
        super().__init__(inputs, size, settings)
        self.shape = (n_actions, size + 1)
        self.differences = mlp(inputs + size, settings.net_arch, math.prod(self.shape), settings.activation)
        self.differences[-1].weight.data.zero_()  # type: ignore[operator]

    def forward(self, inputs: Tensor, latents: Tensor, shortcut: Tensor) -> Tensor:
        rows = self.differences(torch.cat([inputs, latents], 1)).unflatten(1, self.shape)
        differences = self.with_shortcut(rows - rows.mean(1, keepdim=True), (latents @ shortcut)[:, None])
        return super().forward(inputs, latents, shortcut)[:, :, None].add(differences, alpha=_ACTION_SPREAD)

    def preferences(self, outputs: np.ndarray, latents: np.ndarray, shortcut: np.ndarray) -> np.ndarray:
        """`F·z` (n, actions) up to each row's shift and scale, from the outputs of `differences`."""
        multiplier = (product(latents, shortcut) * latents).sum(1, keepdims=True)
        return (outputs.reshape(-1, *self.shape) @ np.concatenate([latents, multiplier], 1)[..., None])[..., 0]


class BackwardMap(nn.Module):
    """`B`: encoded observations to (n, d), of length `√d`.

    With `constant`, the first entry is always 1, so that a reward for merely lasting is expressed exactly.
    """

    def __init__(self, inputs: int, settings: LatentSettings, constant: bool) -> None:
        super().__init__()
        self.n_fixed, self.n_learned = int(constant), settings.latent_dim - constant
        self.layers = mlp(inputs, settings.net_arch, self.n_learned, settings.activation, layer_norm=True)

    def forward(self, states: Tensor) -> Tensor:
        learned = on_sphere(self.layers(states), self.n_learned)
        return functional.pad(learned, (1, 0), value=1.0) if self.n_fixed else learned


class LatentActor(Actor):
    """An actor whose inputs end with `z`, of `size`. It gives `copies` sets of logits or mean actions, side by side.

    With `bilinear`, its outputs are dot products with `z`, as action values are, so a new reward needs less learning.
    """

    def __init__(
        self,
        inputs: int,
        size: int,
        actions: ActionCodec,
        settings: LatentSettings,
        bilinear: bool = True,
        copies: int = 1,
    ) -> None:
        super().__init__(inputs, actions, settings.net_arch, settings.activation)
        self.size, self.bilinear, self.copies = size, bilinear, copies
        outputs = copies * actions.size * (size + 1 if bilinear else 1)
        self.layers[-1] = nn.Linear([inputs, *settings.net_arch][-1], outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.combine(self.layers(inputs), inputs, torch.linalg.vecdot)

    def log_likelihoods(self, inputs: Tensor, actions: Tensor) -> Tensor:
        """`log_likelihood` under each copy, (n, copies)."""
        outputs = self(inputs).unflatten(1, (self.copies, -1))
        if self.discrete:
            return outputs.log_softmax(2).gather(2, actions[:, None, None].expand(-1, self.copies, 1))[..., 0]
        return gaussian_log_likelihood(outputs, actions[:, None])

    def combine[Array: (np.ndarray, Tensor)](
        self, outputs: Array, inputs: Array, vecdot: Callable[..., Array]
    ) -> Array:
        """Logits or mean actions, from the outputs of `layers`."""
        if not self.bilinear:
            return outputs
        size = self.size
        rows = outputs.reshape(outputs.shape[0], outputs.shape[1] // (size + 1), size + 1)
        return vecdot(rows[..., :size], inputs[:, None, -size:]) / math.sqrt(size) + rows[..., size]
