"""Running an MLP on NumPy arrays. On a few rows, torch spends far longer dispatching than computing."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from sr_agents.agents.fb.networks import WavyEncoder

Function = Callable[[np.ndarray], np.ndarray]
_MOST_ROWS = 16


class Runner:
    """Calls networks without gradients. It keeps views of their weights, so it sees any later training."""

    def __init__(self, encoder: WavyEncoder, device: torch.device) -> None:
        self.encode, self.device = encoder.on_arrays(), device
        self._steps: dict[nn.Module, list[Function]] = {}

    def __call__(self, network: nn.Module, inputs: np.ndarray) -> np.ndarray:
        """`network`, a `Sequential`, applied to float32 `inputs` (n, width)."""
        if len(inputs) > _MOST_ROWS or self.device.type != "cpu":
            return self._in_torch(network)(inputs)
        if network not in self._steps:
            self._steps[network] = [self._in_numpy(layer) for layer in network.children()]
        for step in self._steps[network]:
            inputs = step(inputs)
        return inputs

    def _in_numpy(self, layer: nn.Module) -> Function:
        if type(layer) is nn.ReLU:
            return lambda inputs: np.maximum(inputs, 0)
        if not isinstance(layer, nn.Linear | nn.LayerNorm):
            return self._in_torch(layer)
        weight, bias = layer.weight.numpy(force=True).T, layer.bias.numpy(force=True)
        if isinstance(layer, nn.Linear):
            return lambda inputs: inputs @ weight + bias
        average, eps = np.full((len(weight), 1), 1 / len(weight), np.float32), layer.eps

        def layer_norm(inputs: np.ndarray) -> np.ndarray:
            centred = inputs - inputs @ average
            return centred / np.sqrt(np.square(centred) @ average + eps) * weight + bias

        return layer_norm

    def _in_torch(self, module: nn.Module) -> Function:
        return lambda inputs: module(torch.from_numpy(inputs).to(self.device)).numpy(force=True)
