"""A stand-in for the env, made of the data's own transitions (Fonteneau et al. 2013)."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, cast

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.parts.points import Points
from sr_agents.agents.policy import Blueprint
from sr_agents.common.arrays import k_nearest, row_bytes
from sr_agents.data.dataset import Dataset
from sr_agents.data.summary.distinct import distinct_states
from sr_agents.networks.critics import Critic
from sr_agents.networks.heads import seeded_weights
from sr_agents.networks.limits import Room
from sr_agents.networks.optimizer import Descent
from sr_agents.tasks.task import RewardTask, most_samples

N_MEMBERS = 6
_NEIGHBOURS, _N_PROBES = 6, 1000
_PILE = 1e-3
_N_WALKS, _WALK = 10_000, 5
#: A step is covered if its nearest transition is within a margin of how near nearly all of other data finds one.
_UNCOVERED_SHARE, _MARGIN = 0.02, 2.0
#: Dense data, or logs along one track, still cover what is within this many standard deviations.
_LEAST_RADIUS = 0.5
_UPDATES, _BATCH, _RATE, _HIDDEN, _MOST_ENTRIES = 1200, 128, 1e-2, (48, 48), 256
#: How far apart two Discrete actions are, where a standard deviation of an observation's entry is 1.
_ACTION_GAP = 100.0


class Step(NamedTuple):
    arrivals: np.ndarray
    terminated: np.ndarray
    #: Whether the data holds a transition like each.
    is_covered: np.ndarray


class StitchedModel:
    """A step follows a logged transition from a like state and action, and so has the data's own noise.

    Where states are real numbers, one of an ensemble corrects for the difference: `s' = s'ₙ + f(s, a) - f(sₙ, aₙ)`.
    Each member has its own bootstrap of the data, so their disagreement shows what the data leaves open.
    """

    def __init__(self, data: Dataset, blueprint: Blueprint, rng: np.random.Generator) -> None:
        self.blueprint, self.points = blueprint, Points(blueprint, data.states)
        order = data.time_order()
        kept = np.sort(rng.choice(len(data), min(len(data), 2 * most_samples(data)), replace=False))
        self.logged = logged = RewardTask.at(data, order[kept])
        assert logged.previous is not None and logged.actions is not None and logged.terminated is not None
        self._ends, actions = logged.terminated, blueprint.actions.encode(logged.actions)
        self._action_scale = 1.0 if blueprint.actions.discrete else actions.std(0).clip(0.01)
        pairs = self._pairs(logged.previous, actions)
        # Finite data repeats a pair, with outcomes whose odds a few nearest neighbours would not show.
        _, firsts, group, self._counts = np.unique(
            row_bytes(pairs), return_index=True, return_inverse=True, return_counts=True
        )
        self._tree, self._starts = KDTree(pairs[firsts], balanced_tree=False), np.cumsum(self._counts) - self._counts
        by_group = np.argsort(group, kind="stable")
        redrawn = self._starts[group[by_group]] + rng.integers(
            self._counts[group[by_group]], size=(N_MEMBERS, len(group))
        )
        self._bootstraps = by_group[redrawn]
        self._is_finite = len(firsts) < len(pairs) / 2 and distinct_states(data.states) is not None
        self._radius = 1e-6 if self._is_finite else max(_covering_radius(pairs), _LEAST_RADIUS)
        self._ensemble: Ensemble | None = None
        is_real = all(field.dtype == np.float32 for field in blueprint.observations.fields.values())
        if is_real and not self._is_finite and self.points.whitener.width <= _MOST_ENTRIES:
            self._ensemble = Ensemble(_flat(logged.previous), actions, _flat(logged.observations), blueprint, rng)
        self._arrivals = None
        if self._ensemble and self._ends.any():
            self._arrivals = KDTree(self.points.of_states(logged.observations), balanced_tree=False)

    def step(self, states: np.ndarray, actions: np.ndarray, members: np.ndarray, rng: np.random.Generator) -> Step:
        """`actions` are in the agents' units, and `members` say whose world each row is in."""
        gaps, near = k_nearest(self._tree, self._pairs(states, actions), _NEIGHBOURS if self._ensemble else 1, eps=0.5)
        groups = near[np.arange(len(near)), rng.integers(near.shape[1], size=len(near))]
        rows = self._bootstraps[members, self._starts[groups] + rng.integers(self._counts[groups])]
        arrivals, terminated = self.logged.observations[rows], self._ends[rows]
        if self._ensemble:
            _flat(arrivals)[:] = self._ensemble.arrivals(_flat(states), actions, rows, members)
        if self._arrivals:
            terminated = self._ends[self._arrivals.query(self.points.of_states(arrivals), eps=0.5)[1]]
        return Step(arrivals, terminated, gaps[:, 0] <= self._radius)

    def widened(self, room: Callable[[np.ndarray], Room | None], rng: np.random.Generator) -> RewardTask | None:
        """Short walks from logged states by random actions, as far as the data covers them. None for finite data.

        Logs tie actions to states, and a critic would have to guess at the pairs that they lack. A change of state
        is far easier to extend to those than a value is.
        """
        if self._ensemble is None:
            return None
        codec, walks = self.blueprint.actions, []
        states = rng.choice(cast(np.ndarray, self.logged.previous), _N_WALKS)
        for _ in range(_WALK):
            actions = codec.sample(len(states), rng)
            if limits := room(states):
                actions = limits.clip(actions) if codec.discrete else limits.spread(actions)
            arrivals, ended, kept = self.step(states, actions, rng.integers(N_MEMBERS, size=len(states)), rng)
            blank = np.zeros(len(states))
            walks.append(RewardTask(arrivals, blank, blank, states, codec.decode(actions), ended).subset(kept))
            if not len(states := arrivals[kept & ~ended]):
                break
        return reduce(RewardTask.joined, walks)

    def _pairs(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        scaled = _ACTION_GAP * actions if self.blueprint.actions.discrete else actions / self._action_scale
        return np.column_stack([self.points.of_states(states), scaled]).astype(np.float32)


def _flat(states: np.ndarray) -> np.ndarray:
    """Real-valued states as a view (n, entries)."""
    return states.view(np.float32).reshape(len(states), -1)


def _covering_radius(pairs: np.ndarray) -> float:
    """How far the last part of the data lies from the rest. Its own neighbours in time would flatter it."""
    rest, last = np.split(pairs, [int(0.9 * len(pairs))])
    if not len(rest):
        return 0.0
    gaps = KDTree(rest, balanced_tree=False).query(last[:: 1 + len(last) // _N_PROBES], eps=0.5)[0]
    return _MARGIN * float(np.quantile(gaps, 1 - _UNCOVERED_SHARE))


class Ensemble:
    """Small networks that each predict a step's change of the state."""

    def __init__(
        self, before: np.ndarray, actions: np.ndarray, after: np.ndarray, blueprint: Blueprint, rng: np.random.Generator
    ) -> None:
        self._mean, self._scale = before.mean(0), np.where(before.std(0) > 0, before.std(0), 1)
        # An extreme that the data keeps meeting is a wall. A rollout may pass any other, and is then uncovered.
        self._unit, span = (after - before).std(0), np.ptp(after, axis=0)
        extremes = ((after.min(0), -span), (after.max(0), span))
        self._bounds = [end + room * ((after == end).mean(0) < _PILE) for end, room in extremes]
        with seeded_weights(int(rng.integers(2**62))):
            self._network = Critic(
                before.shape[1], before.shape[1], blueprint.actions, _HIDDEN, nn.SiLU, N_MEMBERS, gives_logits=True
            )
        changes = torch.from_numpy((after - before) / np.where(self._unit > 0, self._unit, 1))
        # Stretches of the data are weighted as wholes, since neighbours in time are not independent.
        weights = torch.tensor(rng.exponential(size=(64, N_MEMBERS, 1)), dtype=torch.float32)
        descent = Descent(self._network.parameters())
        with torch.enable_grad():
            for update in range(_UPDATES):
                descent.learning_rate = _RATE * (1 - update / _UPDATES)
                rows = rng.integers(len(before), size=_BATCH)
                predicted = self._changes(before[rows], actions[rows])
                errors = functional.smooth_l1_loss(
                    predicted, changes[rows, None].expand_as(predicted), reduction="none", beta=0.1
                )
                descent.step((errors * weights[rows * len(weights) // len(before)]).mean())
        self._logged = (before, actions, changes.numpy())

    @torch.no_grad()
    def arrivals(self, states: np.ndarray, actions: np.ndarray, rows: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Each row's member's prediction, plus that member's error on the logged transition at `rows`."""
        before, taken, changes = (column[rows] for column in self._logged)
        predicted = self._changes(np.r_[states, before], np.r_[actions, taken]).numpy()
        here, there = predicted.reshape(2, len(rows), N_MEMBERS, -1)[:, np.arange(len(rows)), members]
        return (states + self._unit * (changes + here - there)).clip(self._bounds[0], self._bounds[1])

    def _changes(self, states: np.ndarray, actions: np.ndarray) -> Tensor:
        return self._network(torch.from_numpy((states - self._mean) / self._scale), torch.from_numpy(actions))
