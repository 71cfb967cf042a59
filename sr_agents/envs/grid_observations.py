"""The gridworld's kinds of observation. None of them shows the task, so one model serves every task on a map."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces

from sr_agents.envs.arguments import as_batch, as_indices
from sr_agents.envs.drawing import AGENT, cell_colours

MIN_IMAGE_SIDE = 36  # the smallest that SB3's CnnPolicy takes


class GridObservations(ABC):
    """Turns a state's number into an observation, and observations back into positions."""

    space: spaces.Space

    def __init__(self, walls: np.ndarray) -> None:
        self.cells = np.argwhere(~walls)

    @abstractmethod
    def encode(self, state: int) -> Any: ...

    @abstractmethod
    def positions(self, observations: Any) -> np.ndarray:
        """(n, 2)"""


class Index(GridObservations):
    space: spaces.Discrete

    def __init__(self, walls: np.ndarray) -> None:
        super().__init__(walls)
        self.space = spaces.Discrete(len(self.cells))

    def encode(self, state: int) -> int:
        return state

    def positions(self, observations: Any) -> np.ndarray:
        return self.cells[as_indices(observations, self.space)]


class Coords(GridObservations):
    def __init__(self, walls: np.ndarray) -> None:
        super().__init__(walls)
        last_cell = np.array(walls.shape, dtype=np.float32) - 1
        self.space = spaces.Box(0, np.maximum(last_cell, 1), dtype=np.float32)  # equal bounds draw a warning

    def encode(self, state: int) -> np.ndarray:
        return self.cells[state].astype(np.float32)

    def positions(self, observations: Any) -> np.ndarray:
        return as_batch(observations, self.space)


class OneHot(GridObservations):
    def __init__(self, walls: np.ndarray) -> None:
        super().__init__(walls)
        self.space = spaces.Box(0, 1, (len(self.cells),), np.float32)

    def encode(self, state: int) -> np.ndarray:
        observation = np.zeros(len(self.cells), np.float32)
        observation[state] = 1
        return observation

    def positions(self, observations: Any) -> np.ndarray:
        return self.cells[as_batch(observations, self.space).argmax(axis=1)]


class Image(GridObservations):
    def __init__(self, walls: np.ndarray) -> None:
        super().__init__(walls)
        self.height, self.width = (math.ceil(MIN_IMAGE_SIDE / side) for side in walls.shape)  # of one cell
        self.background = cell_colours(walls).repeat(self.height, axis=0).repeat(self.width, axis=1)
        self.corners = self.cells * (self.height, self.width)
        self.agent = np.full((self.height, self.width, 3), AGENT, np.uint8)
        self.space = spaces.Box(0, 255, self.background.shape, np.uint8)

    def encode(self, state: int) -> np.ndarray:
        top, left = self.corners[state].tolist()
        image = self.background.copy()
        image[top : top + self.height, left : left + self.width] = self.agent
        return image

    def positions(self, observations: Any) -> np.ndarray:
        red = as_batch(observations, self.space)[:, self.corners[:, 0], self.corners[:, 1], 0]
        return self.cells[red.argmin(axis=1)]  # the floor is white and the agent is not


OBSERVATION_TYPES: dict[str, type[GridObservations]] = {
    "index": Index,
    "coords": Coords,
    "onehot": OneHot,
    "image": Image,
}
