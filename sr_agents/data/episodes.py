"""Checked transitions, one episode after another: what every source of data produces."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sr_agents.data.codec import all_finite


@dataclass(frozen=True)
class Episodes:
    """An episode of T transitions has T + 1 rows in `states`, and T in each of the other columns."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    lengths: np.ndarray
    origin: str = "file"
    name: str = ""
    #: In a replay buffer, how many of the first transitions came from offline data.
    n_offline: int = 0

    def __post_init__(self) -> None:
        n = int(self.lengths.sum())
        if n == 0:
            raise ValueError("The data holds no transition; an episode needs two observations or more.")
        expected = {"states": n + len(self.lengths), "actions": n, "rewards": n, "terminated": n}
        for name, length in expected.items():
            values = getattr(self, name)
            label = "observations" if name == "states" else name
            if len(values) != length:
                raise ValueError(f"There are {len(values)} {label}, but the episodes' lengths call for {length}.")
            if not all_finite(values):
                raise ValueError(f"The {label} hold NaN or infinity; remove those episodes.")

    @classmethod
    def of_transitions(
        cls,
        observations: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        next_observations: np.ndarray,
        terminated: np.ndarray,
        ended: np.ndarray,
        origin: str = "file",
    ) -> Self:
        """Transitions in time order. An episode also ends wherever the next row does not carry on from this one."""
        ended = ended | terminated
        differs = next_observations[:-1] != observations[1:]
        ended[:-1] |= differs.any(axis=tuple(range(1, differs.ndim)))
        ended[-1:] = True
        ends = np.flatnonzero(ended) + 1
        states = np.insert(observations, ends, next_observations[ended], axis=0)
        return cls(states, actions, rewards.astype(np.float32), terminated, np.diff(ends, prepend=0), origin)
