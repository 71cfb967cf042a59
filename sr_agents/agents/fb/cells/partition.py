"""The fixed backward map: `B` is one-hot over cells, and the data is read once as walks among them."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from sr_agents.agents.fb.settings import LatentSettings
from sr_agents.agents.parts.cells import Cells
from sr_agents.agents.parts.embedding import Embedding
from sr_agents.common.arrays import RowIndex, group_means
from sr_agents.data.batches import Sampler, to_tensor
from sr_agents.data.codec import ActionCodec, ObservationCodec
from sr_agents.data.dataset import Dataset
from sr_agents.data.summary.clustering import STATES_PER_CELL, spread
from sr_agents.data.summary.distinct import distinct_rows, distinct_states
from sr_agents.data.summary.motion import Motion, coasting_share, is_carried_along
from sr_agents.data.summary.slow_features import slow_projection
from sr_agents.networks.encoders import Whitener

_FEWEST_CELLS, _MOST_CHOSEN_CELLS = 32, 512
_CELLS_PER_PATCH = 0.6
_LONGEST_TD_STEP, _ROOMY_TD_STEP = 16, 12


def has_finite_states(data: Dataset, actions: ActionCodec, most: int) -> bool:
    """Whether the data keeps revisiting at most that many states, with Discrete actions."""
    distinct = distinct_states(data.states, must_repeat=True) if actions.discrete else None
    return distinct is not None and len(distinct[0]) <= most


def patches_suit(data: Dataset, observations: ObservationCodec, actions: ActionCodec) -> bool:
    """Whether the agent can be steered from patch to patch of the slow coordinates, and they hold its reward."""
    if has_finite_states(data, actions, len(data.states)):
        return False
    embedding = Embedding(Whitener(observations))
    found = Partition(data, embedding, actions, LatentSettings(latent_dim=_FEWEST_CELLS), np.random.default_rng(0))
    cells, points = found.cells, embedding(data.states)
    # A body that coasts needs a space that is wide beside its stopping distance.
    has_room = found.n_steps >= _ROOMY_TD_STEP or coasting_share(data, points, actions, cells.nearest) < 0.5
    if not has_room or is_carried_along(data, found.coasting, cells.holdable[~cells.terminal]):
        return False
    rewards = data.rewards[drawn := slice(None, None, len(data) // 100_000 + 1)].astype(float)
    if np.mean(rewards != np.median(rewards)) < 0.5:
        return True
    # A dense reward that the cells do not explain, such as one for speed, shows that they miss what matters.
    cell = cells.nearest(points[data.next_rows[drawn]])
    means = group_means(cell, rewards, np.ones(len(cell)), np.zeros(len(cells)))
    return bool(means[cell].var() > rewards.var() / 2)


class Partition:
    """Cells for some data: one for each finite state, or else k-means patches of the slow coordinates."""

    def __init__(
        self,
        data: Dataset,
        embedding: Embedding,
        actions: ActionCodec,
        settings: LatentSettings,
        rng: np.random.Generator,
    ) -> None:
        """It also fits `embedding`."""
        before, after = embedding.whitened_steps(data, rng)
        embedding.set_projection(
            slow_projection(before, after, settings.given("n_coordinates")).astype(np.float32), before
        )
        if settings.partition == "states":
            states = distinct_rows(data.states)
            if settings.given("n_steps") not in (None, 1):
                warnings.warn("Between finite states a TD step is one transition, whatever n_steps says.", stacklevel=2)
            self.cells, self.n_steps, self.coasting = _exact_cells(data, states, embedding(states)), 1, 0.0
            return
        points = embedding(data.states)
        motion, self.coasting = Motion(data, points), coasting_share(data, points, actions)
        extent = float(np.sqrt(points[:: len(points) // 100_000 + 1].var(0).sum()))
        self.n_steps = settings.given("n_steps") or int(np.clip(round(extent / 2), 1, _LONGEST_TD_STEP))
        self.cells = _patches(data, motion, settings.given("latent_dim"), self.n_steps, rng)


def _exact_cells(data: Dataset, states: np.ndarray, points: np.ndarray) -> Cells:
    ids, every = RowIndex(states).find(data.states), np.arange(len(states))
    terminal = np.isin(every, ids[data.next_rows[data.terminated]]) & ~np.isin(every, ids[data.rows])
    return Cells(states, points, terminal, np.zeros_like(terminal), ~terminal, look_ahead=0.0, spacing=0.0)


def _patches(data: Dataset, motion: Motion, n_cells: int | None, n_steps: int, rng: np.random.Generator) -> Cells:
    path, look_ahead = motion.path, motion.travel(n_steps)[0]
    pool = np.flatnonzero(motion.travels)
    drawn = path[pool[:: len(pool) // 100_000 + 1]]
    if n_cells is None:
        wanted = _CELLS_PER_PATCH * len(np.unique(np.floor(drawn / look_ahead), axis=0))
        n_cells = min(int(np.clip(wanted, _FEWEST_CELLS, _MOST_CHOSEN_CELLS)), len(pool) // STATES_PER_CELL)
    chosen = spread(path, pool, n_cells, n_cells, rng, rounds=20)
    gaps, cell = KDTree(path[chosen]).query(path)
    spacing = max(2 * float(np.median(gaps[pool])), 1.0)
    chosen = motion.with_boundary_cells(chosen, cell, 1, len(chosen) // 8 + 4, rng)
    terminal = motion.is_end[chosen]
    flags = (terminal, motion.jumps[chosen], motion.holdable(cell, len(chosen)) | terminal)
    return Cells(data.states[motion.rows[chosen]], path[chosen], *flags, look_ahead=look_ahead, spacing=spacing)


class Segments(NamedTuple):
    """A batch of segments of the data. None runs past a termination or into a jump, and a jump is one by itself."""

    #: The cells where each starts and ends.
    start: Tensor
    end: Tensor
    #: How many transitions each has, whether the last one terminates, and whether it is a jump.
    steps: Tensor
    terminated: Tensor
    by_chance: Tensor
    #: The cells that each is in at a few evenly spaced steps, and those steps, both (n, 4).
    passed: Tensor
    passed_at: Tensor
    #: The first action, where states are finite.
    actions: Tensor


class CellTrajectories:
    """The cell of every state of the data, in time order, on the device that trains."""

    def __init__(
        self, data: Dataset, points: np.ndarray, cells: Cells, actions: ActionCodec, n_steps: int, device: torch.device
    ) -> None:
        motion = Motion(data, points)
        path, places = motion.path, np.arange(len(motion.path))
        nearest = cells.locate(data.states, points)[motion.rows]
        jumps, taken = motion.jumps & (not cells.is_exact), np.zeros(len(path), np.int64)
        if cells.is_exact:
            taken[motion.linked] = actions.encode(data.actions[data.time_order()])
        else:
            nearest = motion.without_leaks(nearest, cells.spacing / 4)
            for members, own in ((motion.is_end, cells.terminal), (jumps, cells.jumps)):
                if members.any() and own.any():
                    nearest[members] = np.flatnonzero(own)[KDTree(cells.points[own]).query(path[members])[1]]
        halts = np.flatnonzero(~motion.linked | jumps)
        last = np.where(jumps, places + 1, halts[np.searchsorted(halts, places)])
        starts = places[motion.linked]
        ends = np.minimum(starts + n_steps, last[starts])
        # A dead end that the data seldom turns into needs as good a value as a highway. Chance keeps its odds.
        origins, arrivals, d = nearest[starts], nearest[ends], len(cells)
        traffic = _traffic(origins * actions.size + taken[starts], d)
        if not cells.is_exact:
            turning = np.minimum(_traffic(arrivals, d), np.sqrt(_traffic(origins * d + arrivals, d)))
            traffic = np.where(jumps[starts], traffic, np.minimum(traffic, turning))
        starts = starts.repeat(np.ceil((1 / actions.size if cells.is_exact else 1) / traffic).astype(int))
        columns = (starts, last, nearest, motion.is_end, jumps, taken)
        self._starts, self._last, self._cells, *self._others = (to_tensor(column, device) for column in columns)

    def sample(self, sampler: Sampler, steps: Tensor) -> Segments:
        """A segment of up to each of `steps`, from cells drawn about evenly."""
        first = self._starts[sampler.below(len(self._starts), len(steps))]
        last, (is_end, jumps, actions) = torch.minimum(first + steps, self._last[first]), self._others
        start, end, taken = self._cells[first], self._cells[last], last - first
        passed_at = 1 + (taken[:, None] - 1) * torch.arange(1, 5, device=taken.device) // 4
        passed = self._cells[first[:, None] + passed_at]
        return Segments(start, end, taken, is_end[last], jumps[first], passed, passed_at, actions[first])


def _traffic(kinds: np.ndarray, d: int) -> np.ndarray:
    """How many segments are of each one's kind, in units of the mean number for one of `d` cells."""
    return np.bincount(kinds)[kinds] * d / len(kinds)
