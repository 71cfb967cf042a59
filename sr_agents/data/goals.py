"""The goal space: the part of a state that a goal is about."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from sr_agents.common.names import require_known
from sr_agents.data.codec import ObservationCodec, as_stored
from sr_agents.data.summary.distinct import distinct_states

#: With no tolerance given, a goal counts within this share of the goal space's spread.
_TOLERANCE_SHARE = 0.1


class GoalSpace:
    """Maps a batch of states to what they achieve, (n, size): some entries, a Dict's key, or a batched function."""

    def __init__(self, codec: ObservationCodec, achieved_goal: Any) -> None:
        self.codec = codec
        self.function: Callable[[Any], Any] | None = achieved_goal if callable(achieved_goal) else None
        self.key, self.entries = "", slice(None)
        if isinstance(achieved_goal, str):
            if not codec.is_dict:
                raise ValueError(f"achieved_goal={achieved_goal!r} is a key, but the observations are no Dict.")
            require_known("achieved_goal key", achieved_goal, codec.fields)
            self.key = achieved_goal
        elif self.function is None:
            self.key = "observation" if codec.is_dict else ""
            self.entries = self._checked_entries(achieved_goal)
        space = deepcopy(codec.space)
        space.seed(0)
        # The examples only show the size. They may be no states that the function was written for.
        with np.errstate(all="ignore"):
            self.size = self._values(np.concatenate([codec.encode(space.sample())[0] for _ in range(7)])).shape[1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GoalSpace) and self._definition == other._definition

    @property
    def _definition(self) -> tuple[Any, str, str]:
        return self.function, self.key, str(self.entries)

    @property
    def is_the_envs(self) -> bool:
        return self.codec.goal_kind == "own" and self.key == "achieved_goal"

    def __call__(self, states: np.ndarray) -> np.ndarray:
        values = self._values(states)
        if self.function is not None and not np.isfinite(values).all():
            raise ValueError("achieved_goal gave NaN or infinity; it must give finite numbers.")
        return values

    def encode(self, goals: Any, what: str = "goal") -> np.ndarray:
        """One goal or a batch, checked, as (n, size). Whole observations are projected."""
        try:
            values = None if isinstance(goals, Mapping) else as_stored(np.array(goals, float))
        except TypeError, ValueError:
            raise ValueError(f"The {what} must be {self.size} numbers, not {goals!r}.") from None
        field = self.codec.fields.get("")
        is_batch = values is not None and values.ndim > 1 and values[:1].size == self.size
        if values is not None and (values.size == self.size or is_batch):
            if not np.isfinite(values).all():
                raise ValueError(f"The {what} holds NaN or infinity; give finite numbers.")
            return values.reshape(-1, self.size)
        if values is None or (field and field.shape in (values.shape, values.shape[1:])):
            return self(self.codec.encode(goals, what)[0])
        raise ValueError(
            f"The {what} has shape {values.shape}, but the goal space has size {self.size}; "
            f"give {self.size} numbers, or a whole observation."
        )

    def _values(self, states: np.ndarray) -> np.ndarray:
        n = len(states)
        if self.function is None:
            return (states[self.key] if self.key else states).reshape(n, -1)[:, self.entries].astype(np.float32)
        try:
            values = np.asarray(self.function(self.codec.decode(states)), np.float32)
        except (TypeError, ValueError, IndexError) as error:
            raise ValueError(f"achieved_goal failed on a batch of {n:,} observations ({error}).") from error
        if values.shape[:1] != (n,) or not values.size:
            raise ValueError(f"achieved_goal gave shape {values.shape} for {n:,} observations; give a row for each.")
        return values.reshape(n, -1)

    def _checked_entries(self, given: Any) -> Any:
        if self.key not in self.codec.fields:
            raise ValueError(f"With a Dict, achieved_goal is a function or one of the keys {list(self.codec.fields)}.")
        size = int(np.prod(self.codec.fields[self.key].shape))
        entries = np.arange(size)[given] if isinstance(given, slice) else np.atleast_1d(given)
        if entries.dtype.kind not in "iu" or entries.ndim != 1 or not len(entries):
            raise ValueError(f"achieved_goal must be a list of entries, a Dict's key or a function, not {given!r}.")
        if len(beyond := entries[(entries >= size) | (entries < -size)]):
            raise ValueError(f"achieved_goal names entry {beyond[0]}, but an observation has size {size}.")
        return entries


def whole_space(codec: ObservationCodec) -> GoalSpace:
    return GoalSpace(codec, _side_by_side if codec.is_dict else slice(None))


def _side_by_side(observations: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.hstack([part.reshape(len(part), -1) for part in observations.values()])


def goal_space_of(codec: ObservationCodec, achieved_goal: Any) -> GoalSpace | None:
    """The one that is given, else a goal env's own. None stands for whole observations."""
    if achieved_goal is None and codec.goal_kind == "own":
        achieved_goal = "achieved_goal"
    return None if achieved_goal is None else GoalSpace(codec, achieved_goal)


def desired_goals(observations: Any, codec: ObservationCodec, space: GoalSpace | None) -> np.ndarray | None:
    """Each row's `desired_goal`, if the observations carry one."""
    if not isinstance(observations, dict) or "desired_goal" not in observations or "desired_goal" in codec.fields:
        return None
    goals = observations["desired_goal"]
    if space is None or codec.goal_kind == "whole":
        whole = codec.encode(goals, "desired_goal")[0]
        return space(whole) if space else whole
    if space.size == 1 and np.ndim(goals) == 1 and np.shape(goals) != codec.layout.shape:
        goals = np.reshape(goals, (-1, 1))
    return space.encode(goals, "desired_goal")


def tolerance_for(achieved: np.ndarray) -> float:
    """How near counts as there, for the values (n, size) that the data achieved. Among a few, only the same does."""
    achieved = achieved[:: 1 + len(achieved) // 20_000]
    spread = float(np.sqrt(achieved.var(0, dtype=float).sum()))
    is_finite = not (achieved % 1).any() or _are_few(achieved)
    return spread * (1e-4 if is_finite else _TOLERANCE_SHARE)


def _are_few(achieved: np.ndarray) -> bool:
    """An object that lies still repeats its place in one episode, but the data's two halves share few such places."""
    if (distinct := distinct_states(achieved, must_repeat=True)) is None:
        return False
    first, second = np.array_split(distinct[1], 2)
    return bool(np.isin(np.unique(second), first).mean() > 0.5)
