"""MiniGrid's kinds of observation. Each shows the whole state."""

import math
from abc import ABC, abstractmethod
from itertools import accumulate
from typing import Any

import numpy as np
from gymnasium import spaces
from minigrid.core.constants import COLOR_NAMES
from minigrid.core.grid import Grid
from minigrid.core.world_object import Door, Floor, Goal, Lava

from sr_agents.envs.arguments import as_batch, as_indices
from sr_agents.envs.grid_observations import MIN_IMAGE_SIDE
from sr_agents.envs.minigrid_state import N_DIRECTIONS, StateFactors

MAX_INDEX_STATES = 100_000_000
MIN_TILE_SIDE = 8  # pixels; in smaller tiles the agent's direction is hard to see


class MiniGridObservations(ABC):
    """Turns a pose into an observation of the grid as it now stands, and observations back into cells."""

    space: spaces.Space

    def __init__(self, minigrid: Any, factors: StateFactors) -> None:
        self.minigrid, self.factors = minigrid, factors

    @abstractmethod
    def encode(self, row: int, col: int, direction: int) -> Any: ...

    @abstractmethod
    def agent_cells(self, observations: Any) -> np.ndarray:
        """The number of the agent's floor cell in each observation, (n,)."""


class Index(MiniGridObservations):
    """The factors as the digits of one number, so a state has the same index in every process."""

    space: spaces.Discrete

    def __init__(self, minigrid: Any, factors: StateFactors) -> None:
        super().__init__(minigrid, factors)
        n_states = math.prod(factors.sizes)
        if n_states > MAX_INDEX_STATES:
            raise ValueError(
                f"This layout has {n_states:,} combinations of pose, objects and doors, over the limit of "
                f"{MAX_INDEX_STATES:,} for obs_type='index'. Use obs_type='onehot' and a deep agent."
            )
        self.space = spaces.Discrete(n_states)

    def encode(self, row: int, col: int, direction: int) -> int:
        index = 0
        for value, size in zip(self.factors.read(row, col, direction), self.factors.sizes, strict=True):
            index = index * size + value
        return index

    def agent_cells(self, observations: Any) -> np.ndarray:
        return as_indices(observations, self.space) // math.prod(self.factors.sizes[1:])


class OneHot(MiniGridObservations):
    """One one-hot block for each factor."""

    def __init__(self, minigrid: Any, factors: StateFactors) -> None:
        super().__init__(minigrid, factors)
        *self.offsets, self.length = accumulate(factors.sizes, initial=0)
        self.space = spaces.Box(0, 1, (self.length,), np.float32)

    def encode(self, row: int, col: int, direction: int) -> np.ndarray:
        observation = np.zeros(self.length, np.float32)
        for offset, value in zip(self.offsets, self.factors.read(row, col, direction), strict=True):
            observation[offset + value] = 1
        return observation

    def agent_cells(self, observations: Any) -> np.ndarray:
        return as_batch(observations, self.space)[:, : self.offsets[1]].argmax(axis=1)


class Image(MiniGridObservations):
    """MiniGrid's own picture of the whole grid."""

    def __init__(self, minigrid: Any, factors: StateFactors) -> None:
        super().__init__(minigrid, factors)
        rows, cols = factors.walls.shape
        self.side = max(MIN_TILE_SIDE, math.ceil(MIN_IMAGE_SIDE / min(rows, cols)))
        self.space = spaces.Box(0, 255, (rows * self.side, cols * self.side, 3), np.uint8)

    def encode(self, row: int, col: int, direction: int) -> np.ndarray:
        return self.minigrid.grid.render(self.side, (col, row), direction)

    def agent_cells(self, observations: Any) -> np.ndarray:
        rows, cols = self.factors.walls.shape
        tiles = as_batch(observations, self.space).reshape(-1, rows, self.side, cols, self.side, 3).swapaxes(2, 3)
        underfoot: list[Any] = [None, Lava()]
        for colour in COLOR_NAMES:
            underfoot += [Goal(colour), Floor(colour), Door(colour, is_open=True)]
        with_agent = [
            Grid.render_tile(thing, direction, tile_size=self.side)
            for thing in underfoot
            for direction in range(N_DIRECTIONS)
        ]
        return np.isin(_as_bytes(tiles[:, ~self.factors.walls]), _as_bytes(np.array(with_agent))).argmax(axis=1)


def _as_bytes(tiles: np.ndarray) -> np.ndarray:
    """Each (side, side, 3) tile as one comparable item."""
    size = math.prod(tiles.shape[-3:])
    return np.ascontiguousarray(tiles, np.uint8).reshape(*tiles.shape[:-3], size).view(f"S{size}")[..., 0]


OBSERVATION_TYPES: dict[str, type[MiniGridObservations]] = {"onehot": OneHot, "index": Index, "image": Image}
