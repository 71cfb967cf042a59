"""Running an MLP on NumPy arrays. On a few rows, torch spends far longer dispatching than computing."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

Function = Callable[[np.ndarray], np.ndarray]
_MOST_ROWS, _MOST_SINGLE_ROWS = 16, 4


class Runner:
    """Calls networks without gradients. It keeps views of their weights, so it sees any later training."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._steps: dict[nn.Module, list[Function]] = {}

    def __reduce__(self) -> tuple[type, tuple[torch.device]]:
        return Runner, (self.device,)  # a copied model must not keep views of the original's weights

    def __call__(self, network: nn.Module, inputs: np.ndarray) -> np.ndarray:
        """`network`, a `Sequential`, applied to float32 `inputs` (n, width)."""
        if len(inputs) > _MOST_ROWS or self.device.type != "cpu":
            return self._in_torch(network)(inputs)
        if network not in self._steps:
            self._steps[network] = [self._in_numpy(layer) for layer in network.children()]
        # Row by row, BLAS skips the repacking of the weights that a matrix product begins with.
        rows = inputs[:, None] if len(inputs) <= _MOST_SINGLE_ROWS else inputs[None]
        for step in self._steps[network]:
            rows = step(rows)
        return rows.reshape(len(inputs), rows.shape[2])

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
