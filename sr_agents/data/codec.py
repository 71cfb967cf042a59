"""Observations and actions of any supported space, to plain batched arrays and back.

Inside the package a batch of observations is always one NumPy array: float32 for real values, int64 for indices,
uint8 for pixels, and a structured array with a field per key for Dict spaces.
"""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

#: How a goal env's goals are held: as "whole" observations, in their "own" space, or "none", as part of the state.
GoalKind = Literal["none", "whole", "own"]
_GOAL_KEYS = {"observation", "achieved_goal", "desired_goal"}


def is_goal_conditioned(space: spaces.Space) -> bool:
    """Whether `space` is a goal env's Dict, as in SB3 and Gymnasium-Robotics."""
    return isinstance(space, spaces.Dict) and space.keys() >= _GOAL_KEYS


def goal_kind_of(space: Any, seen: Any = None) -> GoalKind:
    """A goal with the observation's shape is a whole one, unless observations `seen` show other values in it."""
    if not is_goal_conditioned(space):
        return "none"
    is_whole = space.keys() == _GOAL_KEYS and space["desired_goal"].shape == space["observation"].shape
    if is_whole and seen is not None:
        is_whole = np.allclose(seen["achieved_goal"], seen["observation"], atol=0)
    return "whole" if is_whole else "own"


def as_stored(values: Any) -> np.ndarray:
    """`values` with real numbers as float32, and a mapping of batches as one structured array."""
    if not isinstance(values, Mapping):
        array = np.asarray(values)
        if array.dtype.kind != "f":
            return array
        with np.errstate(over="ignore"):  # whatever overflows is refused later, as non-finite
            stored = array.astype(np.float32, copy=False)
        if stored is not array and array.ndim == 2 and len(array) >= 16:
            _warn_of_rounding(array[:: 1 + len(array) // 1000], stored[:: 1 + len(array) // 1000])
        return stored
    fields = {key: as_stored(values[key]) for key in sorted(values)}
    lengths = {key: len(field) for key, field in fields.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"Every key of a Dict observation needs the same number of rows, but they have {lengths}.")
    layout = [(key, field.dtype, field.shape[1:]) for key, field in fields.items()]
    packed = np.empty(max(lengths.values()), dtype=layout)
    for key, field in fields.items():
        packed[key] = field
    return packed


def _warn_of_rounding(given: np.ndarray, stored: np.ndarray) -> None:
    with np.errstate(invalid="ignore"):
        errors, ranges = np.abs(stored - given).max(0), np.ptp(given, axis=0)
    if len(blurred := np.flatnonzero((errors > 0.01) & (errors > 0.01 * ranges) & (ranges > 0) & (errors < np.inf))):
        message = f"Entry {blurred[0]} varies too little beside its size for float32; if it matters, subtract its mean."
        warnings.warn(message, stacklevel=2)


def all_finite(array: np.ndarray) -> bool:
    if array.dtype.names:
        return all(all_finite(array[key]) for key in array.dtype.names)
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


def _is_short_index_batch(values: Any) -> bool:
    return type(values) is np.ndarray and values.ndim == 1 and len(values) <= 64 and values.dtype == np.int64


class Field:
    """One array-valued space: a whole observation, one key of a Dict, or an action."""

    def __init__(self, space: spaces.Space) -> None:
        if isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space):
            space = spaces.MultiDiscrete([part.n for part in space], start=[part.start for part in space])
        self.space = space
        self.shape: tuple[int, ...] = space.shape or ()
        #: For a space of indices, how many values each entry takes and its first value.
        self.sizes: np.ndarray | None = None
        self.start = np.zeros(self.shape, np.int64)
        self.dtype: np.dtype = np.dtype(np.int64)
        if isinstance(space, spaces.Discrete):
            self.sizes, self.start = np.asarray(space.n, np.int64), np.asarray(space.start, np.int64)
        elif isinstance(space, spaces.MultiDiscrete):
            self.sizes, self.start = space.nvec.astype(np.int64), space.start.astype(np.int64)
        elif isinstance(space, spaces.MultiBinary):
            self.sizes = np.full(self.shape, 2)
        elif isinstance(space, spaces.Box):
            kind = space.dtype.kind
            self.dtype = np.dtype(np.uint8 if space.dtype == np.uint8 else np.float32 if kind == "f" else np.int64)
        else:
            raise ValueError(f"{space} is not supported; wrap the env in gymnasium.wrappers.FlattenObservation.")
        self._choices = range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else None
        self._is_real = self.dtype == np.float32
        self.is_image = self.dtype == np.uint8 and len(self.shape) == 3

    def encode(self, values: Any, what: str) -> tuple[np.ndarray, bool]:
        """Check `values`, and return them as a batch and whether they were a single one."""
        if self._choices and _is_short_index_batch(values) and all(map(self._choices.__contains__, values.tolist())):
            return values, False  # a tenth of the cost of the checks below, on every step of a Discrete env
        try:
            array = np.stack(values, axis=-1) if isinstance(values, tuple) and self._is_vector else np.asarray(values)
        except ValueError as error:
            raise ValueError(f"The {what} is ragged; give an array of shape {self.shape}.") from error
        if array.dtype.kind not in "fiub":
            raise ValueError(f"The {what} must be numbers in {self.space}, not {type(values).__name__}.")
        if self.is_image and array.ndim >= 3 and array.shape[-3:] != self.shape:
            for source, target in ((-1, -3), (-3, -1)):  # SB3 turns images channels-first; users' stay channels-last
                if np.moveaxis(array, source, target).shape[-3:] == self.shape:
                    array = np.moveaxis(array, source, target)
                    break
        single = array.shape == self.shape
        if single:
            array = array[None]
        elif not self.shape and array.shape[1:] == (1,):
            array = array[:, 0]
        elif array.ndim == 0 or array.shape[1:] != self.shape:
            raise ValueError(f"The {what} has shape {array.shape}; give shape {self.shape}, or a batch of that.")
        if self._is_real and array.dtype.char in "fd" and array.size <= 1024 and np.vdot(array, array) < 1e38:
            return np.ascontiguousarray(array, np.float32), single  # one product has shown that every entry is finite
        if array.dtype.kind == "f":
            array = as_stored(array)
            if not np.isfinite(array).all():
                raise ValueError(f"The {what} holds NaN or infinity; give finite numbers.")
        if self.sizes is not None:
            offset = array - self.start
            if ((offset < 0) | (offset >= self.sizes)).any() or (array.dtype.kind == "f" and (array % 1).any()):
                raise ValueError(f"The {what} holds values outside {self.space}; give whole numbers within it.")
        elif self.dtype.kind != "f" and array.dtype.kind == "f":
            if self.is_image and array.max(initial=0) <= 1 and (array % 1).any():
                raise ValueError(f"The {what} holds pixels from 0 to 1; give them from 0 to 255, as the env does.")
            array = np.rint(array)
        if self.dtype == np.uint8 != array.dtype and ((array < 0) | (array > 255)).any():
            raise ValueError(f"The {what} holds values outside {self.space}; give whole numbers from 0 to 255.")
        return np.ascontiguousarray(array, dtype=self.dtype), single

    @property
    def _is_vector(self) -> bool:
        # A vectorised env gives a Tuple observation as one array per part.
        return self.sizes is not None and len(self.shape) == 1


class ObservationCodec:
    """Turns observations into batches and back. Data, goals, reward functions and `predict` all pass through it."""

    def __init__(self, space: Any, goal_kind: GoalKind | None = None) -> None:
        self.goal_kind = goal_kind or goal_kind_of(space)
        self.goal_conditioned = self.goal_kind != "none"
        #: The space of states: the env's own, less a goal env's `desired_goal`, and less any copy of the observation.
        self.space: spaces.Space = space["observation"] if self.goal_kind == "whole" else space
        if self.goal_kind == "own":
            self.space = spaces.Dict({key: part for key, part in space.items() if key != "desired_goal"})
        self.is_dict = isinstance(self.space, spaces.Dict)
        parts = self.space.spaces if isinstance(self.space, spaces.Dict) else {"": self.space}
        self.fields = {key: Field(parts[key]) for key in sorted(parts)}
        layouts = [(key, field.dtype, field.shape) for key, field in self.fields.items()]
        #: The dtype of one stored observation, its shape included.
        self.layout = np.dtype(layouts if self.is_dict else layouts[0][1:])

    def encode(self, observations: Any, what: str = "observation") -> tuple[np.ndarray, bool]:
        """Check `observations`, and return them as a batch and whether they were a single one."""
        if not self.is_dict:
            if isinstance(observations, dict) and "observation" in observations:
                observations = observations["observation"]
            return self.fields[""].encode(observations, what)
        keys = observations.dtype.names if isinstance(observations, np.ndarray) else observations
        aside = {"desired_goal"} if self.goal_conditioned else set()
        if not isinstance(observations, Mapping | np.ndarray) or set(keys or ()) - aside != set(self.fields):
            raise ValueError(f"The {what} must be a dict with the keys {list(self.fields)}.")
        encoded = {key: field.encode(observations[key], f"{what}'s {key!r}") for key, field in self.fields.items()}
        return as_stored({key: batch for key, (batch, _) in encoded.items()}), all(one for _, one in encoded.values())

    def decode(self, batch: np.ndarray) -> np.ndarray | dict[str, np.ndarray]:
        """A copy of `batch` as the env would give it, for a user's function."""
        parts = {key: (batch[key] if key else batch).astype(field.space.dtype) for key, field in self.fields.items()}
        return parts if self.is_dict else parts[""]


class ActionCodec:
    """Actions between the env's units and the agents': indices from 0, or flat vectors in [-1, 1]."""

    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Discrete | spaces.Box):
            raise ValueError(f"The action space {space} is not supported; wrap the env so that it is Discrete or Box.")
        self.space = space
        self.field = Field(space)
        self.discrete = isinstance(space, spaces.Discrete)
        if isinstance(space, spaces.Discrete):
            #: The number of actions, or of an action's entries.
            self.size = int(space.n)
            self.centre, self.half_range = self.field.start, np.ones((), np.int64)
            return
        if not space.is_bounded():
            raise ValueError(f"The action space {space} is unbounded; give it finite bounds.")
        self.size = space.low.size
        self.centre = ((space.high + space.low) / 2).ravel().astype(np.float32)
        self.half_range = np.maximum((space.high - space.low) / 2, 1e-12).ravel().astype(np.float32)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        if self.discrete:
            return actions - self.centre
        return np.clip((actions.reshape(len(actions), -1) - self.centre) / self.half_range, -1, 1)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        if self.discrete:
            return (actions + self.centre).astype(self.space.dtype, copy=False)
        space: Any = self.space
        scaled = (self.centre + self.half_range * actions).reshape(-1, *self.field.shape)
        return np.minimum(np.maximum(scaled, space.low), space.high).astype(space.dtype, copy=False)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """`n` uniformly random actions, in the agents' units."""
        if self.discrete:
            return rng.integers(self.size, size=n)
        return rng.uniform(-1, 1, (n, self.size)).astype(np.float32)
