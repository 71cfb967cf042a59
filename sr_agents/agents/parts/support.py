"""Whether the data holds a goal and a way to it, and what labels leave out, for agents whose networks answer anyway."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import nn

from sr_agents.agents.parts.exporting import Nearest
from sr_agents.common.arrays import RowIndex, group_means, leads_to, summed
from sr_agents.data.codec import ObservationCodec
from sr_agents.data.summary.distinct import distinct_states
from sr_agents.networks.encoders import Whitener
from sr_agents.tasks.concerns import OUTSIDE, no_way
from sr_agents.tasks.task import RewardTask

_N_REGIONS, _N_PROBES, _MOST_ENTRIES = 128, 256, 2**22
#: A goal is outside if its nearest sample is this many times farther than nearly any sample's own.
_OUTSIDE_FACTOR = 3.0
#: Up to this many standard deviations from the data, networks do better on the goal itself than on a stand-in.
_INTERPOLATED = 1.0
#: Fewer labels than the first cannot be spread over the data. No more than the second are compared with it.
_FEWEST_SPREAD, _MOST_LABELS = 32, 2000
#: Sparse labels also stand for this share of the samples, those nearest to them.
_NEAR_SHARE = 0.005


@dataclass(frozen=True)
class Verdict:
    #: The goal, or the nearest state to it that the data has.
    goal: np.ndarray
    concerns: Sequence[str] = ()
    #: Which regions show no way there, and their nearest state to the goal, if that is worth a warning.
    cut_off: np.ndarray | None = None
    stand_in: np.ndarray | None = None


class Support:
    """The samples as regions, each one finite state or a patch of whitened ones, joined where the data went."""

    def __init__(self, samples: RewardTask, codec: ObservationCodec) -> None:
        self.samples, self._whitener = samples, Whitener(codec)
        states = samples.observations
        self._whitener.fit(states)
        self._chunk = max(_MOST_ENTRIES // self._whitener.width, _N_PROBES)
        distinct = distinct_states(states, must_repeat=True)
        self._known = None if distinct is None else RowIndex(distinct[0])
        self._centres = states[:: 1 + len(states) // _N_REGIONS] if distinct is None else distinct[0]
        self._states = states if distinct is None else distinct[0]

    def regions_of(self, observations: np.ndarray) -> np.ndarray:
        if self._known is None:
            return self._nearest(observations, self._centres)[0]
        found = self._known.find(observations)
        if (missing := found < 0).any():
            found[missing] = self._nearest(observations[missing], self._centres)[0]
        return found

    def as_module(self, labels: np.ndarray) -> nn.Module:
        """`labels[regions_of(observations)]`, in torch."""
        return nn.Sequential(self._whitener, Nearest(self._whitener.of_array(self._centres), labels))

    def verdict(self, goal: np.ndarray) -> Verdict:
        gaps = self._nearest(self._states, goal)[1]
        if gaps.min() > self._widest_gap or (self._known is not None and self._known.find(goal) < 0):
            nearest = self._states[[gaps.argmin()]]
            return Verdict(nearest if gaps.min() > _INTERPOLATED else goal, (f"The goal {OUTSIDE}",))
        if self.samples.previous is None:
            return Verdict(goal)
        (origins, arrivals), n = self._moves, len(self._centres)
        cut_off, departed = (
            ~leads_to(summed(origins, arrivals, 1.0, (n, n)), self.regions_of(goal).item()),
            np.unique(origins),
        )
        terminates = self.samples.terminated is not None and bool(self.samples.terminated.any())
        if not (concerns := no_way(cut_off[departed], "goal", terminates)):
            return Verdict(goal)
        gaps[~np.isin(self.regions_of(self._states), departed[cut_off[departed]])] = np.inf
        return Verdict(goal, concerns, cut_off, self._states[[gaps.argmin()]])

    @property
    def is_finite(self) -> bool:
        return self._known is not None

    def completed(self, task: RewardTask) -> RewardTask:
        """A user's labels, with 0 for the states that they say nothing about. Networks would extrapolate instead."""
        samples = replace(self.samples, previous=None, actions=None)
        if self._known is not None:
            counted, best = self._known.find(task.observations) >= 0, task.rewards == task.rewards.max()
            counted |= best & ~(counted & best).any()  # they go to the nearest states that the data has
            paid = group_means(self.regions_of(task.observations), task.rewards, counted, np.zeros(len(self._states)))
            return replace(samples, rewards=paid[self._known.find(samples.observations)])
        if np.ptp(task.rewards) == 0 and task.rewards[0] > 0 and len(task.rewards) < _FEWEST_SPREAD:
            return task  # the agents take these as the states that pay
        n, states = min(len(task.rewards), _MOST_LABELS), self._states
        labels = np.unique(np.r_[np.linspace(0, len(task.rewards) - 1, n).astype(int), task.rewards.argmax()])
        labelled, spacing = task.observations[labels], 0.0
        if n >= _FEWEST_SPREAD:
            probes, drawn = (
                states[1 :: 2 * (1 + len(states) // _MOST_LABELS)],
                states[:: 2 * (1 + len(states) // (2 * n))],
            )
            if np.median(self._nearest(probes, labelled)[1]) <= 2 * np.median(self._nearest(probes, drawn)[1]):
                return task  # they cover the data about as a draw from it would
            spacing = float(np.median(self._nearest(labelled[::2], labelled[1::2])[1]))
        nearest, gaps = self._nearest(states, labelled)
        is_near = gaps <= max(2 * spacing, np.quantile(gaps, _NEAR_SHARE))
        own = RewardTask(
            task.observations, task.rewards, task.weights * _NEAR_SHARE, terminated=np.zeros(len(task.rewards), bool)
        )
        return replace(samples, rewards=task.rewards[labels[nearest]] * is_near).joined(own)

    @cached_property
    def _moves(self) -> tuple[np.ndarray, np.ndarray]:
        samples = self.samples
        assert samples.previous is not None
        made = samples.weights > 0
        return self.regions_of(samples.previous[made]), self.regions_of(samples.observations[made])

    @cached_property
    def _widest_gap(self) -> float:
        if self._known is not None or len(self._states) < 2 * _N_PROBES:
            return np.inf if self._known is not None else _OUTSIDE_FACTOR * _INTERPOLATED
        others = self._states[1 :: 2 * (1 + len(self._states) // min(self._chunk, 20_000))]
        probes = self._states[:: 2 * (1 + len(self._states) // (2 * _N_PROBES))]
        return _OUTSIDE_FACTOR * float(np.quantile(self._nearest(probes, others)[1], 0.99))

    def _nearest(self, states: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of `states`, the nearest of `targets` and its distance, in standard deviations."""
        from sklearn.metrics import pairwise_distances_argmin_min

        whiten, starts = self._whitener.of_array, range(0, len(states), self._chunk)
        found = [pairwise_distances_argmin_min(whiten(states[at : at + self._chunk]), whiten(targets)) for at in starts]
        return np.concatenate([each for each, _ in found]), np.concatenate([each for _, each in found])
