"""Running an MLP on NumPy arrays. On a few rows, torch spends far longer dispatching than computing."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import nn

from sr_agents.common.arrays import in_chunks

Step = Callable[[Any], Any]
_MOST_NUMPY_ROWS, _MOST_SINGLE_ROWS = 16, 4
#: Rows taken at once. On a CPU, more would leave the cache and take fresh pages of memory.
_CPU_CHUNK, _DEVICE_CHUNK = 1024, 4096
_FEWEST_ONEDNN_ROWS = 128
_ZERO = np.zeros((), np.float32)
_IN_PLACE: dict[type, Step] = {nn.ReLU: torch.relu_, nn.SiLU: nn.SiLU(inplace=True)}
_FUSED: dict[type, str] = {nn.ReLU: "relu", nn.SiLU: "swish"}
_unchanged = nn.Identity().forward


class Runner:
    """Calls networks from `mlp` without gradients. It keeps views of their weights, until those are replaced."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._on_cpu = device, device.type == "cpu"
        self._has_onednn = self._on_cpu and torch.backends.mkldnn.is_available()
        self._steps: dict[nn.Sequential, tuple[list[Any], list[int], list[Step]]] = {}

    def __reduce__(self) -> tuple[type, tuple[torch.device]]:
        return Runner, (self.device,)  # a copied model must not keep views of the original's weights

    def __call__(self, network: nn.Sequential, inputs: np.ndarray, hidden: bool = False) -> np.ndarray:
        """`network` applied to float32 `inputs` (n, width). With `hidden`, all of its hidden units instead."""
        n = len(inputs)
        if n > _MOST_NUMPY_ROWS or not self._on_cpu:
            return self.in_torch(list(network), inputs, hidden)
        tensors, addresses, steps = self._steps.get(network) or ([], [0], [])
        if addresses != _addresses(tensors):
            tensors = [layer._parameters for layer in network if isinstance(layer, nn.Linear | nn.LayerNorm)]
            steps = [_in_numpy(layer) for layer in network]
            self._steps[network] = (tensors, _addresses(tensors), steps)
        # Row by row, BLAS skips the repacking of the weights that a matrix product begins with.
        rows = inputs[:, None] if n <= _MOST_SINGLE_ROWS else inputs[None]
        rows = _through(network, steps, rows, np.concatenate if hidden else None)
        return rows.reshape(n, rows.shape[2])

    @torch.no_grad()
    def in_torch(self, layers: list[Step], inputs: np.ndarray, hidden: bool = False) -> np.ndarray:
        """The same for many rows. `layers` may hold any function of a tensor."""
        steps = [_IN_PLACE.get(type(layer), layer) for layer in layers]
        if self._has_onednn and len(inputs) >= _FEWEST_ONEDNN_ROWS:
            for place, (layer, following) in enumerate(zip(layers, [*layers[1:], None], strict=True)):
                if type(layer) is nn.Linear:
                    activation = _FUSED.get(type(following), "none")
                    steps[place] = partial(_in_onednn, layer, activation)
                    if activation != "none":
                        steps[place + 1] = _unchanged

        def apply(chunk: np.ndarray) -> np.ndarray:
            tensor = torch.from_numpy(chunk).to(self.device)
            return _through(layers, steps, tensor, torch.cat if hidden else None).numpy(force=True)

        return self.in_chunks(apply, inputs)

    def in_chunks(self, function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        """`function(rows)`, taken in batches of the size that suits the device."""
        return in_chunks(function, rows, _CPU_CHUNK if self._on_cpu else _DEVICE_CHUNK)


def product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix`. A large one goes to torch, since NumPy's threads would keep spinning on the cores it needs."""
    if len(rows) <= _MOST_NUMPY_ROWS:
        return rows @ matrix
    return (torch.from_numpy(rows) @ torch.from_numpy(matrix)).numpy()


def hidden_units(network: nn.Sequential, inputs: torch.Tensor) -> torch.Tensor:
    """What a `Runner` gives with `hidden`, in plain torch. Sums are in float64, since fitted weights amplify errors."""
    return _through(network, [partial(_precisely, layer) for layer in network], inputs, torch.cat).double()


def _precisely(layer: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    if not isinstance(layer, nn.Linear | nn.LayerNorm):
        return layer(inputs.float())  # onnxruntime has few activations in float64
    weight, bias = layer.weight.double(), layer.bias.double()
    if isinstance(layer, nn.Linear):
        return nn.functional.linear(inputs.double(), weight, bias)
    return nn.functional.layer_norm(inputs.double(), weight.shape, weight, bias, layer.eps)


def _addresses(tensors: Iterable[dict[str, Any]]) -> list[int]:
    """Where the tensors' memory is. A view keeps the old memory alive, so a replacement never has the same address."""
    return [tensor.data_ptr() for by_name in tensors for tensor in by_name.values()]


def _through(layers: Iterable[Step], steps: list[Any], rows: Any, join_hidden: Callable[..., Any] | None) -> Any:
    if join_hidden is None:
        for step in steps:
            rows = step(rows)
        return rows
    activations = []
    for layer, step in zip(layers, steps[:-1], strict=False):
        rows = step(rows)
        if not isinstance(layer, (nn.Linear, nn.LayerNorm)):
            activations.append(rows)
    return join_hidden(activations or [rows], -1)


def _in_onednn(layer: nn.Linear, activation: str, inputs: torch.Tensor) -> torch.Tensor:
    """On AMD's processors, oneDNN's product takes half the time of torch's default, which is MKL's."""
    return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, activation, [], "")


def _in_numpy(layer: nn.Module) -> Step:
    if type(layer) is nn.ReLU:
        return lambda inputs: np.maximum(inputs, _ZERO)
    if type(layer) is nn.SiLU:
        return lambda inputs: inputs * expit(inputs)
    if not isinstance(layer, nn.Linear | nn.LayerNorm):
        return lambda inputs: layer(torch.from_numpy(inputs)).numpy(force=True)
    # With as many axes as the inputs, a single row needs no broadcasting.
    weight, bias = layer.weight.numpy(force=True), layer.bias.numpy(force=True)[None, None]
    if isinstance(layer, nn.Linear):
        columns = weight.T
        return lambda inputs: inputs @ columns + bias
    gain, average = weight[None, None], np.full((len(weight), 1), 1 / len(weight), np.float32)
    eps = np.array(layer.eps, np.float32)

    def layer_norm(inputs: np.ndarray) -> np.ndarray:
        centred = inputs - inputs @ average
        return centred / np.sqrt(np.square(centred) @ average + eps) * gain + bias

    return layer_norm


class BufferViews:
    """Some of a module's buffers as arrays. On the CPU they are kept, since they share the buffers' memory."""

    def __init__(self, *names: str) -> None:
        self._names, self._kept, self._addresses = names, list[np.ndarray](), list[int]()

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return BufferViews, self._names  # a copied module must not keep views of the original's buffers

    def of(self, module: nn.Module) -> list[np.ndarray]:
        if (addresses := _addresses([module._buffers])) == self._addresses and self._kept:
            return self._kept
        buffers = [module.get_buffer(name) for name in self._names]
        arrays = [buffer.numpy(force=True) for buffer in buffers]
        self._kept, self._addresses = arrays if buffers[0].is_cpu else [], addresses
        return arrays
