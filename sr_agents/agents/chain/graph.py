"""The landmark graph: a semi-MDP whose choices are edges that the data vouches for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from sr_agents.agents.parts.cell_rewards import CellRewards
from sr_agents.agents.parts.cells import Cells
from sr_agents.common.arrays import k_nearest, leads_to, summed
from sr_agents.solver import Choices

_SPARSE_PARTS = ("data", "indices", "indptr")
_CHOICE_COLUMNS = ("source", "target", "action", "training_rewards", "outcomes", "occupancy")
BLENDED = 4


@dataclass(frozen=True, eq=False)
class LandmarkGraph(Cells):
    """K landmarks, each standing for the states nearest to it, and C choices, sorted by their source.

    A choice that leads from a landmark to itself holds the agent there.
    """

    #: (C,) where each choice starts and aims, and its action, or -1 where the low level steers.
    source: np.ndarray
    target: np.ndarray
    action: np.ndarray
    #: (C,) `gamma` × the mean reward that an action was paid in the data; 0 for an edge.
    training_rewards: np.ndarray
    #: (C, K) `reach_discount` × the chance of going on from each landmark.
    outcomes: sparse.csr_array
    #: (C, 2K) discounted time spent passing each landmark, then holding at each. R(u → w) is its product with rewards.
    occupancy: sparse.csr_array
    gamma: float

    @classmethod
    def of(cls, cells: Cells, choices: Sequence[Any], gamma: float) -> Self:
        """`choices` are the `_CHOICE_COLUMNS`, in any order of rows."""
        order = np.argsort(choices[0], kind="stable")
        columns = dict(zip(_CHOICE_COLUMNS, (column[order] for column in choices), strict=True))
        return cls(**vars(cells), **columns, gamma=gamma)

    @cached_property
    def n_actions(self) -> int:
        """How many actions the choices are among, or 0 if they are edges that the low level steers."""
        return int(self.action.max()) + 1

    @cached_property
    def is_exact(self) -> bool:
        """Whether every state of the data is a landmark."""
        return self.n_actions > 0 and self.spacing == 0

    @property
    def is_steered(self) -> bool:
        return not self.n_actions

    @property
    def departed(self) -> np.ndarray:
        return np.unique(self.source[self.action >= 0])

    def rewards_of_choices(self, paid: CellRewards) -> np.ndarray:
        rewards = self.occupancy @ np.r_[paid.passing, paid.holding]
        if not paid.from_training:
            return rewards
        # The value of each outcome counts its mean reward on arrival. Here that gives way to what the choice did pay.
        exact = paid.passing[self.source] + self.training_rewards - self.outcomes @ paid.passing
        return np.where(self.action >= 0, exact, rewards)

    @cached_property
    def is_risky(self) -> bool:
        """Whether some edge may end in a termination or a jump."""
        return not self.n_actions and bool(self.is_boundary.any())

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.source, self.outcomes)

    def members(self, observations: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The landmarks that each state is a blend of, and their shares, both (n, m)."""
        if self.n_actions and not self.is_exact:
            return blend(self._tree, points)  # such a graph has no terminal landmark for the tree to leave out
        return self.locate(observations, points)[:, None], np.ones((len(points), 1))

    def can_reach(self, landmark: int) -> np.ndarray:
        """(K,) whether some chain of edges leads from each landmark to this one."""
        leaving = summed(self.source, np.arange(len(self.source)), 1.0, self.outcomes.shape[::-1])
        return leads_to(leaving @ (self.outcomes + self.occupancy[:, : len(self)]), landmark)

    def to_tables(self) -> dict[str, np.ndarray]:
        tables = super().to_tables()
        for name in ("outcomes", "occupancy"):
            del tables[name]
            tables |= {f"{name}.{part}": getattr(getattr(self, name), part) for part in _SPARSE_PARTS}
        return tables

    @classmethod
    def from_tables(cls, tables: dict[str, Any], layout: np.dtype) -> Self:
        values, n_choices, n_landmarks = dict(tables), len(tables["source"]), len(tables["points"])
        for name, width in (("outcomes", n_landmarks), ("occupancy", 2 * n_landmarks)):
            parts = tuple(values.pop(f"{name}.{part}") for part in _SPARSE_PARTS)
            values[name] = sparse.csr_array(parts, shape=(n_choices, width))
            values[name].check_format()  # sparse products do not check bounds
        return super().from_tables(values, layout)


def blend(tree: KDTree, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's few nearest in `tree`, and shares that fall with the square of the distance."""
    gaps, nearest = k_nearest(tree, points, BLENDED)
    closeness = 1 / (gaps**2 + 1e-12)
    return nearest, closeness / closeness.sum(axis=1, keepdims=True)
