"""Numbering the observations of a finite space."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from sr_agents.data.codec import Field, ObservationCodec, as_stored


class ObservationIndex:
    """Numbers observations from 0 to `size - 1`. Several entries count as digits, as in `np.ravel_multi_index`."""

    def __init__(self, space: spaces.Space) -> None:
        self.codec = ObservationCodec(space)
        ranges = [_digit_ranges(field) for field in self.codec.fields.values()]
        self._starts, self._sizes = (np.concatenate(part) for part in zip(*ranges, strict=True))
        if np.log2(self._sizes).sum() > 62:
            raise ValueError(f"{self.codec.space} has too many observations for a table; use SF.")
        self._sizes = self._sizes.astype(np.int64)
        self.size = math.prod(self._sizes.tolist())
        self._strides = self.size // np.cumprod(self._sizes)
        self._is_index = isinstance(self.codec.space, spaces.Discrete) and self.codec.space.start == 0

    def of(self, observations: Any) -> np.ndarray:
        """The index (n,) of one observation or a batch, as the env gives them."""
        return self.of_batch(self.codec.encode(observations)[0])

    def of_one(self, observation: Any) -> int:
        """The index of an observation that an env has just given."""
        return int(observation) if self._is_index else self.of(observation).item()

    def of_batch(self, batch: np.ndarray) -> np.ndarray:
        """The index (n,) of each row of a batch from the codec."""
        if self._is_index:
            return batch
        parts = [(batch[key] if key else batch).reshape(-1, math.prod(f.shape)) for key, f in self.codec.fields.items()]
        digits = np.concatenate(parts, axis=1) - self._starts
        if ((digits < 0) | (digits >= self._sizes)).any():
            raise ValueError(f"An observation lies outside {self.codec.space}; give whole numbers within it.")
        return digits @ self._strides

    def batch_at(self, indices: np.ndarray) -> np.ndarray:
        """The inverse of `of_batch`."""
        digits = indices[:, None] // self._strides % self._sizes + self._starts
        parts = {}
        for key, field in self.codec.fields.items():
            own, digits = np.split(digits, [math.prod(field.shape)], axis=1)
            parts[key] = own.reshape(-1, *field.shape).astype(field.dtype)
        return as_stored(parts) if self.codec.is_dict else parts[""]


def _digit_ranges(field: Field) -> tuple[np.ndarray, np.ndarray]:
    if field.sizes is not None:
        return field.start.ravel(), field.sizes.ravel()
    if field.dtype.kind == "f":
        raise ValueError(
            f'{field.space} is continuous, and a table needs finite observations; use SF("MlpPolicy", env).'
        )
    assert isinstance(field.space, spaces.Box)
    low, high = field.space.low.ravel(), field.space.high.ravel()
    return low.astype(np.int64), high.astype(np.float64) - low + 1
