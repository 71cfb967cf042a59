"""The ant's walker: a small trained network that walks in a given direction, run in NumPy."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from sr_agents.envs.definitions import definitions_folder

Floats = NDArray[np.float64]


def shipped_weights() -> Path:
    """The file that `examples/train_ant_walker.py` made."""
    return definitions_folder() / "ant_walker.safetensors"


class Walker:
    """Maps OGBench ant observations `(..., 29)` and unit directions `(..., 2)` to actions `(..., 8)`."""

    def __init__(self, weights: Path | None = None) -> None:
        tensors = {key: value.astype(np.float64) for key, value in load_file(weights or shipped_weights()).items()}
        self._layers = [(tensors[f"{i}.weight"], tensors[f"{i}.bias"]) for i in range(len(tensors) // 2)]

    def __call__(self, observations: Floats, directions: Floats) -> Floats:
        inputs = walker_inputs(observations, directions)
        for weight, bias in self._layers:
            # Not BLAS, whose rounding can change with its thread count: generated data would change with it.
            outputs = np.einsum("...i,oi->...o", inputs, weight) + bias
            inputs = np.maximum(outputs, 0)
        return np.tanh(outputs)


def uprightness(observations: Floats) -> Floats:
    """The vertical part of the ant's up axis: 1 on its feet, -1 on its back."""
    return 1 - 2 * (observations[..., 4] ** 2 + observations[..., 5] ** 2)


def walker_inputs(observations: Floats, directions: Floats) -> Floats:
    """The ant's state and a unit direction in the ant's heading frame, single or batched.

    Position and heading drop out, so what is learned in one place and direction serves in all.
    """
    w, x, y, z = observations[..., 3:7].T
    heading = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    cos, sin = np.cos(heading), np.sin(heading)

    def turned(vectors: Floats) -> list[Floats]:
        along_x, along_y = vectors.T
        return [cos * along_x + sin * along_y, cos * along_y - sin * along_x]

    vertical_in_body = [2 * (x * z - w * y), 2 * (y * z + w * x), uprightness(observations)]
    planar = np.array([*vertical_in_body, *turned(directions), *turned(observations[..., 15:17])]).T
    height, joints = observations[..., 2:3], observations[..., 7:15]
    # MuJoCo gives the spin in the body's frame already. Halving brings the rates to the scale of the rest.
    rates = observations[..., 17:] / 2
    return np.concatenate([planar, height, joints, rates], axis=-1)
