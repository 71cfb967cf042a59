"""A MiniGrid's whole state as a few small integers, which makes it Markov."""

from typing import Any

import numpy as np

from sr_agents.envs.topdown import cell_numbers

N_DIRECTIONS = 4


class StateFactors:
    """The factors are the agent's cell and direction, the place of each key, ball and box, and each door's state.

    A place is a floor cell's number, then "carried", then, for boxes and their contents, "absent".
    """

    def __init__(self, minigrid: Any) -> None:
        self._minigrid = minigrid
        is_wall = [thing is not None and thing.type == "wall" for thing in minigrid.grid.grid]
        self.walls = np.reshape(is_wall, (minigrid.height, minigrid.width))
        self.cells = np.argwhere(~self.walls)
        self._numbers = cell_numbers(self.walls)
        self.find_objects()
        n_places = len(self.cells) + 1 + any(thing.type == "box" for thing in self._movable)
        door_sizes = [3 if door.is_locked else 2 for door in self._doors]  # a door cannot be locked again
        self.sizes = [len(self.cells), N_DIRECTIONS, *[n_places] * len(self._movable), *door_sizes]

    def find_objects(self) -> None:
        """Call after each reset, which builds new objects."""
        things = [thing for thing in self._minigrid.grid.grid if thing is not None]
        things += [thing.contains for thing in things if thing.contains is not None]
        self._movable = [thing for thing in things if thing.can_pickup()]
        self._doors = [thing for thing in things if thing.type == "door"]
        self._contents: list[Any] = []
        self._places: list[int] = []

    def read(self, row: int, col: int, direction: int) -> list[int]:
        """The factors with the agent in this pose and everything else as it now stands."""
        contents = self._minigrid.grid.grid
        if contents != self._contents:  # searching the grid costs more than a step, so only after a change
            self._contents = contents.copy()
            self._places = [self._place_of(thing) for thing in self._movable]
        door_states = [door.encode()[2] for door in self._doors]
        return [self._numbers.item(row, col), direction, *self._places, *door_states]

    def _place_of(self, thing: Any) -> int:
        if thing is self._minigrid.carrying:
            return len(self.cells)
        if thing in self._contents:
            return self._numbers.item(self._contents.index(thing))
        return len(self.cells) + 1
