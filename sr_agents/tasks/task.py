"""What a task is: a goal, or samples labelled with rewards. Both are plain values, so a checkpoint can hold them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from sr_agents.data.codec import ObservationCodec, as_stored
from sr_agents.data.dataset import Dataset
from sr_agents.data.goals import GoalSpace, tolerance_for
from sr_agents.data.summary.distinct import distinct_states
from sr_agents.tasks.rewards import baseline_of

MAX_SAMPLES = 100_000
MAX_SAMPLE_BYTES = 64 * 2**20
#: Larger observations are pictures, where a grid over two entries says little.
_MAX_GRIDDED_BYTES = 1024


@dataclass(frozen=True, eq=False)
class GoalTask:
    """Reach `goal`, a batch of one observation, and stay."""

    goal: np.ndarray

    @classmethod
    def of(cls, goal: Any, codec: ObservationCodec) -> Self:
        batch, _ = codec.encode(goal, "goal")
        if len(batch) != 1:
            raise ValueError(f"The goal is a batch of {len(batch)}; give one observation of {codec.space}.")
        return cls(batch.copy())


@dataclass(frozen=True, eq=False)
class PartialGoal:
    """Reach `point` (1, size) of a goal space, to within `tolerance`, and stay. A tolerance of 0 is the data's."""

    point: np.ndarray
    tolerance: np.ndarray

    @classmethod
    def of(cls, goal: Any, space: GoalSpace, tolerance: Any) -> Self:
        if len(point := space.encode(goal)) != 1:
            raise ValueError(f"The goal is a batch of {len(point)}; give one of size {space.size}.")
        if tolerance is not None and not (isinstance(tolerance, Real) and 0 < float(tolerance) < np.inf):
            raise ValueError(f"tolerance must be a distance above 0, in the goal's units, not {tolerance!r}.")
        return cls(point, np.array(tolerance or 0.0, float))

    def radius_among(self, achieved: np.ndarray) -> float:
        """The tolerance. One from the data widens to hold a few of the values `achieved`, if any is near."""
        if self.tolerance:
            return float(self.tolerance)
        radius, gaps = tolerance_for(achieved), self.gaps(achieved)
        return radius if gaps.min() <= radius else min(float(np.quantile(gaps, 1e-3)), 3 * radius)

    def gaps(self, achieved: np.ndarray) -> np.ndarray:
        return np.linalg.norm(achieved - self.point.astype(float), axis=1)


@dataclass(frozen=True, eq=False)
class RewardTask:
    """`rewards[i]` is paid on arriving in `observations[i]`, which stands for a share `weights[i]` of the data.

    `previous` and `actions` (in the env's units) say how each was arrived in. They are None if the reward depends on
    the arrival alone. `terminated` marks arrivals that ended their episode, where that is known.
    """

    observations: np.ndarray
    rewards: np.ndarray
    weights: np.ndarray
    previous: np.ndarray | None = None
    actions: np.ndarray | None = None
    terminated: np.ndarray | None = None

    @classmethod
    def of(cls, observations: Any, rewards: Any, codec: ObservationCodec) -> Self:
        batch, _ = codec.encode(observations, "observations array")
        if not len(batch):
            raise ValueError("There are no observations; give at least one, with its reward.")
        return cls(batch.copy(), _checked_rewards(rewards, len(batch), "rewards"), np.full(len(batch), 1 / len(batch)))

    @classmethod
    def sampled_from(cls, data: Dataset, rng: np.random.Generator, *, transitions: bool, n: int = MAX_SAMPLES) -> Self:
        """Samples that stand for `data`, labelled with its own rewards. Finite data gives every distinct one."""
        distinct = distinct_states(data.states)
        if distinct is not None and (not transitions or data.actions.dtype.kind == "i"):
            return cls._of_finite(data, *distinct, transitions)
        n = min(n, most_samples(data))
        # A sparse reward is kept whole: transitions that terminate or pay something unusual are drawn apart.
        unusual = (data.rewards != np.median(data.rewards)) | data.terminated
        rare, common = np.flatnonzero(unusual), np.flatnonzero(~unusual)
        n_rare = min(len(rare), max(n // 2, n - len(common)))
        strata = [(rare, n_rare), (common, min(len(common), n - n_rare))]
        index = np.concatenate([np.sort(rng.choice(pool, size, replace=False)) for pool, size in strata])
        weights = np.concatenate([np.full(size, len(pool) / len(data) / max(size, 1)) for pool, size in strata])
        # A later reward may pay only where the data seldom went, and a checkpoint has nothing but these samples.
        seldom = _arrivals_far_from(index, data, rng)
        weights = np.r_[weights * (1 - len(seldom) / len(data)), np.full(len(seldom), 1 / len(data))]
        return replace(cls.at(data, np.r_[index, seldom], transitions), weights=weights)

    @classmethod
    def at(cls, data: Dataset, index: np.ndarray, transitions: bool = True) -> Self:
        """The transitions of `data` at `index`, each standing for itself alone."""
        previous, actions = (data.states[data.rows[index]], data.actions[index]) if transitions else (None, None)
        weights = np.full(len(index), 1 / len(data))
        rewards = data.rewards[index].astype(float)
        return cls(data.states[data.next_rows[index]], rewards, weights, previous, actions, data.terminated[index])

    @classmethod
    def _of_finite(cls, data: Dataset, states: np.ndarray, ids: np.ndarray, transitions: bool) -> Self:
        arrived = keys = ids[data.next_rows]
        if transitions:
            taken = data.actions - data.actions.min()
            keys = 2 * ((ids[data.rows] * (taken.max() + 1) + taken) * len(states) + arrived) + data.terminated
        _, index, group, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        # A state that only ever starts an episode has a reward too. It arrives from itself, with no weight.
        starts = np.setdiff1d(np.arange(len(states)), arrived)
        zeros = np.zeros(len(starts))
        origins: tuple[np.ndarray, ...] = ()
        if transitions:
            previous = states[np.r_[ids[data.rows[index]], starts]]
            terminated = np.r_[data.terminated[index], zeros.astype(bool)]
            origins = (previous, data.actions[np.r_[index, zeros.astype(int)]], terminated)
        rewards = np.r_[np.bincount(group, data.rewards) / counts, zeros]
        return cls(states[np.r_[arrived[index], starts]], rewards, np.r_[counts / len(data), zeros], *origins)

    @property
    def positive_weights(self) -> np.ndarray:
        """`weights`, but for means: a state that only starts episodes has no weight, yet does have a reward."""
        return self.weights + 1e-12

    def baseline(self, terminates: bool) -> float:
        """`baseline_of` these rewards. If they are all the same, they mark the states that pay, and have none."""
        return baseline_of(self.rewards, terminates, self.positive_weights) if np.ptp(self.rewards) else 0.0

    def subset(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: column[rows] for name, column in vars(self).items() if column is not None})

    def starts_with(self, samples: Self) -> bool:
        """Whether these are `samples`, and perhaps more, as a function's labels are."""
        first = self.observations[: len(samples.observations)]
        return self.observations is samples.observations or np.array_equal(first, samples.observations)

    def units_of(self, other: Self, terminates: bool) -> tuple[float, float] | None:
        """The scale and shift that turn `other`'s rewards into these, if some do that change no behaviour."""
        if self is other:
            return 1.0, 0.0
        if not (other.rewards.any() and np.array_equal(self.observations, other.observations)):
            return None
        terms = np.c_[other.rewards, np.full(len(other.rewards), not terminates)]
        scale, shift = np.linalg.lstsq(terms, self.rewards)[0].tolist()
        unshifted = self.rewards - shift
        matches = np.allclose(unshifted, scale * other.rewards, rtol=1e-4, atol=1e-5 * np.abs(unshifted).max())
        return (scale, shift) if scale > 0 and matches else None

    def joined(self, other: Self) -> Self:
        pairs = ((name, mine, getattr(other, name)) for name, mine in vars(self).items() if mine is not None)
        return replace(self, **{name: np.concatenate([mine, theirs]) for name, mine, theirs in pairs})

    def labelled_by(self, reward: Callable[[Any], Any], codec: ObservationCodec) -> Self:
        """These samples with the rewards that `reward(observations)` gives them, in one call."""
        return replace(self._paid_by(reward, codec.decode(self.observations)), previous=None, actions=None)

    def labelled_by_transition(self, reward: Callable[[Any, Any, Any], Any], codec: ObservationCodec) -> Self:
        """These samples with the rewards that `reward(observations, actions, next_observations)` gives them."""
        assert self.previous is not None and self.actions is not None
        return self._paid_by(reward, codec.decode(self.previous), self.actions.copy(), codec.decode(self.observations))

    def _paid_by(self, reward: Callable[..., Any], *batches: Any) -> Self:
        n = len(self.rewards)
        try:
            rewards = reward(*batches)
        except (TypeError, ValueError, IndexError) as error:  # how a function of one observation fails on a batch
            raise ValueError(
                f"The reward function failed on a batch of {n:,} observations ({error}); "
                "it must take them all at once, a row each, and return a reward for each."
            ) from error
        return replace(self, rewards=_checked_rewards(rewards, n, "reward function's result"))


Task = GoalTask | PartialGoal | RewardTask


def most_samples(data: Dataset) -> int:
    """With fewer samples than this, nothing of `data` was left out."""
    return min(MAX_SAMPLES, MAX_SAMPLE_BYTES // data.states[:1].nbytes)


def _arrivals_far_from(drawn: np.ndarray, data: Dataset, rng: np.random.Generator) -> np.ndarray:
    """A transition into each cell that the data reaches and `drawn` does not, up to a tenth as many as those.

    The cells are those of a grid over each pair of the observation's entries, such as x and y.
    """
    states = data.states
    if len(drawn) == len(data) or states[:1].nbytes > _MAX_GRIDDED_BYTES:
        return drawn[:0]
    entries = structured_to_unstructured(states) if states.dtype.names else states.reshape(len(states), -1)
    firsts = range(0, entries.shape[1], 2)
    side = int((len(drawn) / 2 / len(firsts)) ** 0.5) + 1
    found = []
    for first in firsts:
        cells = np.zeros(len(states), np.int32)
        for values in np.ascontiguousarray(entries[:, first : first + 2].T, np.float32):
            cells = cells * side + ((values - values.min()) / (np.ptp(values) or 1) * (side - 0.5)).astype(np.int32)
        arrived, visitor = cells[data.next_rows], np.full(side**2, -1)
        visitor[arrived] = np.arange(len(data))
        visitor[arrived[drawn]] = -1
        found.append(visitor[visitor >= 0])
    return np.sort(rng.permutation(np.unique(np.concatenate(found)))[: len(drawn) // 10])


def _checked_rewards(values: Any, n: int, what: str) -> np.ndarray:
    try:
        rewards = np.array(np.asarray(values), dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The {what} must be an array of numbers, one for each observation.") from error
    if rewards.shape not in ((n,), (n, 1)) and not rewards.size == n == 1:
        raise ValueError(
            f"The {what} has shape {rewards.shape}, but there is a batch of {n} observations; give shape ({n},)."
        )
    if not np.isfinite(as_stored(rewards)).all():
        raise ValueError(f"The {what} holds NaN, infinity or a number too large for float32; give finite rewards.")
    return rewards.reshape(n)


def task_to_plain(task: Task | None) -> dict[str, np.ndarray]:
    return {name: array for name, array in vars(task).items() if array is not None} if task else {}


def task_from_plain(arrays: dict[str, np.ndarray]) -> Any:
    if not arrays:
        return None
    return (GoalTask if "goal" in arrays else PartialGoal if "point" in arrays else RewardTask)(**arrays)
