"""A task over cells: which goal's policy serves it from each cell, and the subgoal that the high level then gives.

Nothing is solved or iterated. Each answer is read off `F` and the high level when it is first asked for, and kept.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from sr_agents.agents.fb.cells.networks import CellMeasure, HighLevel
from sr_agents.agents.parts.cell_rewards import CellRewards
from sr_agents.agents.parts.cells import Cells
from sr_agents.tasks.rewards import baseline_of

#: A mode of the high level is those of its likeliest cells that lie in one direction, up to this cosine.
_N_LIKELIEST, _MODE_COSINE = 8, 0.7
#: Of the subgoals with this share of the highest chance, one gains most. A subgoal must gain this share of that.
_LIKELY, _LEAST_GAIN = 0.03, 0.4
_ENTRIES_PER_CHUNK = 2**19


class Memo:
    """`function(keys)`, a tuple of arrays with a row for each key below `size`, computed once for each key."""

    def __init__(self, size: int, chunk: int, function: Callable[[np.ndarray], tuple[np.ndarray, ...]]) -> None:
        self._known, self._chunk, self._function = np.zeros(size, bool), max(chunk, 1), function
        self._columns: list[np.ndarray] = []

    def __getitem__(self, keys: np.ndarray) -> list[np.ndarray]:
        known = self._known.take(keys)
        if np.count_nonzero(known) < len(keys) or not self._columns:
            missing = np.unique(keys[~known]) if len(keys) else np.zeros(1, int)
            for part in np.split(missing, range(self._chunk, len(missing), self._chunk)):
                with torch.no_grad():
                    found = self._function(part)
                self._columns = self._columns or [np.empty((len(self._known), *a.shape[1:]), a.dtype) for a in found]
                for column, values in zip(self._columns, found, strict=True):
                    column[part] = values
                self._known[part] = True
        return [column.take(keys, 0) for column in self._columns]


class CellTask:
    """What goals and rewards share. `high_level` is None where it is switched off."""

    #: What a step pays beside what `pay` says.
    offset = 0.0

    def __init__(self, cells: Cells, measure: CellMeasure, high_level: HighLevel | None) -> None:
        self.cells, self.measure, self.high_level, self.d = cells, measure, high_level, len(cells)
        self._subgoals = Memo(self.d**2, _ENTRIES_PER_CHUNK // self.d, self._find_subgoals)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.measure.cell_times.device)

    def targets(self, here: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the cells `here`: the cell where the task ends, the one to reach first, and the point where it ends."""
        raise NotImplementedError

    def pay(self, forward: Tensor, goals: Tensor) -> Tensor:
        """The task's reward for a mean step, given `F` (n, d + 1) of the policies for `goals` (n,)."""
        raise NotImplementedError

    def rewards(self, here: np.ndarray) -> np.ndarray:
        """The task's reward for passing each of the cells `here`."""
        raise NotImplementedError

    def guide(self, here: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """From the cells `here`: the subgoal's cell and its point, and the cell and the point where the task ends."""
        ends, first, spots = self.targets(here)
        subgoals, aims = self._subgoals[here * self.d + first]
        return subgoals, aims, ends, spots

    def _find_subgoals(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells, (here, goals) = self.cells, np.divmod(pairs, self.d)
        goals = self._nearest_reachable(here, goals)
        subgoals, aims = goals, cells.points[goals]
        if self.high_level is not None:
            logits = self.high_level(self.measure, self.tensor(here), self.tensor(goals))
            chances = logits.softmax(1).numpy(force=True)
            useful = chances * self._is_useful(chances, here, goals)
            if cells.is_exact:
                aims = cells.points[subgoals := useful.argmax(1)]
            else:
                subgoals, aims = _likeliest_mode(chances, useful, cells, here)
            arrived = (here == goals) | (subgoals == goals)
            subgoals, aims = np.where(arrived, goals, subgoals), np.where(arrived[:, None], cells.points[goals], aims)
        return subgoals, cells.past_boundaries(subgoals, aims, cells.points[here]).astype(np.float32)

    def _is_useful(self, chances: np.ndarray, here: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """(n, d) false for the subgoals that gain little value beside the best of the likely ones.

        The data's habits could otherwise have two neighbours send the agent to each other for ever.
        """
        gains = self._times[here, goals][:, None] - self._times.T[goals]
        best = np.where(chances >= _LIKELY * chances.max(1, keepdims=True), gains, -np.inf).max(1, keepdims=True)
        return (gains >= _LEAST_GAIN * best) | (best <= 0)

    @cached_property
    def _times(self) -> np.ndarray:
        return self.measure.table().numpy(force=True)

    @cached_property
    def reachable(self) -> np.ndarray:
        """(d, d) whether the measure shows a way from each cell to each."""
        return self.measure.reaches(self.measure.table()).numpy(force=True)

    def _nearest_reachable(self, here: np.ndarray, goals: np.ndarray) -> np.ndarray:
        cells, cut_off, goals = self.cells, ~self.reachable[here, goals], goals.copy()
        gaps = cdist(cells.points[goals[cut_off]], cells.points)
        goals[cut_off] = np.where(self.reachable[here[cut_off]] & ~cells.is_boundary, gaps, np.inf).argmin(1)
        return goals


def _likeliest_mode(
    chances: np.ndarray, useful: np.ndarray, cells: Cells, here: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mode with the most `useful` chance: its likeliest such cell, and its mean point under all `chances`.

    The mean of all subgoals would lie in the wall between two routes, and that of the useful ones would cut corners.
    """
    rows, likeliest = np.arange(len(here))[:, None], np.argsort(-chances - useful, 1)[:, :_N_LIKELIEST]
    chances, useful = chances[rows, likeliest], useful[rows, likeliest]
    points, is_boundary = cells.points[likeliest], cells.is_boundary[likeliest]
    offsets = points - cells.points[here, None]
    directions = offsets / np.linalg.norm(offsets, axis=2, keepdims=True).clip(1e-6)
    modes = (directions @ directions.mT > _MODE_COSINE) & (is_boundary[:, None] == is_boundary[..., None])
    members = modes[rows[:, 0], (np.matvec(modes, useful) * (useful > 0)).argmax(1)]
    shares = chances * members / np.vecdot(chances, members)[:, None].clip(1e-30)
    return likeliest[rows[:, 0], (useful * members).argmax(1)], np.vecmat(shares, points)


class Goals(CellTask):
    """A goal for each row, or one for all. It pays 1 for each step in its cell."""

    def __init__(
        self, cells: Cells, measure: CellMeasure, high_level: HighLevel | None, goals: np.ndarray, points: np.ndarray
    ) -> None:
        super().__init__(cells, measure, high_level)
        self.goals, self.points, self.ends = goals, points, cells.locate(goals, points)

    def targets(self, here: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ends = self.ends if len(self.ends) == len(here) else self.ends.repeat(len(here))
        return ends, ends, self.points

    def pay(self, forward: Tensor, goals: Tensor) -> Tensor:
        return forward.gather(1, self.tensor(self.ends).expand(len(forward))[:, None])[:, 0]

    def rewards(self, here: np.ndarray) -> np.ndarray:
        return 1.0 * (here == self.ends)


class PaidTask(CellTask):
    """A reward, known in each cell."""

    def __init__(self, cells: Cells, measure: CellMeasure, high_level: HighLevel | None, paid: CellRewards) -> None:
        super().__init__(cells, measure, high_level)
        self.paid, self.offset = paid, baseline_of(paid.passing, measure.terminates)

    def rewards(self, here: np.ndarray) -> np.ndarray:
        return self.paid.passing[here]
