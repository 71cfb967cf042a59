"""The one store of transitions, for online and offline use."""

import copy
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from sr_agents.data.codec import ActionCodec, Field, ObservationCodec
from sr_agents.data.episodes import Episodes

_PER_TRANSITION = ("rows", "next_rows", "actions", "rewards", "terminated", "episode")


def _column(name: str) -> Any:
    return property(lambda self: self.column(name))


class Buffer:
    """Transitions in the env's own units, in the order they happened.

    Each observation is stored once, in `states`. Transition `i` goes from `states[rows[i]]` to `states[next_rows[i]]`.
    Its episode `e = episode[i]` goes on at `i + stride[e]`, since several envs interleave, and ends at `last[e]`.
    """

    states: np.ndarray = _column("states")
    rows: np.ndarray = _column("rows")
    next_rows: np.ndarray = _column("next_rows")
    actions: np.ndarray = _column("actions")
    rewards: np.ndarray = _column("rewards")
    terminated: np.ndarray = _column("terminated")
    episode: np.ndarray = _column("episode")
    last: np.ndarray = _column("last")
    stride: np.ndarray = _column("stride")

    def __init__(self, episodes: Episodes | None = None, *, capacity: int | None = None) -> None:
        #: Where the data came from: "official", "generated", "collected" or "file".
        self.origin = episodes.origin if episodes else "collected"
        self.name = episodes.name if episodes else ""
        #: Past this many transitions beside the first `n_offline`, which always stay, `append` drops the oldest.
        self.capacity = capacity
        self.n_offline = episodes.n_offline if episodes else 0
        self.n_dropped = 0
        #: How many of the first transitions may have been paid by another env than the one that is appending.
        self.n_foreign = 0
        self._arrays: dict[str, np.ndarray] = {}
        self._lengths: dict[str, int] = {}
        self._pending: list[tuple[np.ndarray, ...]] = []
        self._n_pending = 0
        self._open = np.empty(0, np.int64)  # each env's latest transition, or -1 if its episode has ended
        if episodes:
            # With small observations, 64-bit indices would be most of the memory.
            index: Any = np.int32 if len(episodes.states) < 2**30 else np.int64
            episode = np.repeat(np.arange(len(episodes.lengths), dtype=index), episodes.lengths)
            rows = np.arange(len(episode), dtype=index) + episode
            self._extend(states=episodes.states, rows=rows, next_rows=rows + 1, episode=episode)
            self._extend(actions=episodes.actions, rewards=episodes.rewards, terminated=episodes.terminated)
            self._extend(last=np.cumsum(episodes.lengths) - 1, stride=np.ones_like(episodes.lengths))

    def __len__(self) -> int:
        return self._lengths.get("rows", 0) + self._n_pending

    def size(self) -> int:
        """`len`, under the name that SB3's replay buffers use."""
        return len(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} transitions, {self.label})"

    @property
    def n_seen(self) -> int:
        """How many transitions there have been, dropped ones included."""
        return len(self) + self.n_dropped

    @property
    def label(self) -> str:
        """The data's origin and name, to show beside any score."""
        return f"{self.origin} {self.name}".strip()

    @property
    def observations(self) -> np.ndarray:
        return self.states[self.rows]

    @property
    def next_observations(self) -> np.ndarray:
        return self.states[self.next_rows]

    def ends(self, index: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The observations before and after some transitions."""
        return self.states[self.rows[index]], self.states[self.next_rows[index]]

    def column(self, name: str) -> np.ndarray:
        if self._pending:
            self._flush()
        if not self._arrays:
            raise ValueError("The dataset is empty; collect or load some transitions first.")
        return self._arrays[name][: self._lengths[name]]

    def time_order(self) -> np.ndarray:
        """The transitions' indices, one episode after another."""
        return np.argsort(self.episode, kind="stable")

    def rows_in_time_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `states`, T + 1 for one episode after another, and each episode's T."""
        order = self.time_order()
        lengths = np.unique(self.episode, return_counts=True)[1]
        firsts = np.cumsum(lengths) - lengths
        return np.insert(self.next_rows[order], firsts, self.rows[order[firsts]]), lengths

    def episodes(self) -> Episodes:
        """The same transitions, one episode after another."""
        order, (rows, lengths) = self.time_order(), self.rows_in_time_order()
        columns = (self.actions[order], self.rewards[order], self.terminated[order])
        n_offline = len(self) if self.capacity is None else self.n_offline  # only an agent's buffer has a capacity
        return Episodes(self.states[rows], *columns, lengths, self.origin, self.name, n_offline)

    def fitted_to(self, observations: ObservationCodec, actions: ActionCodec) -> Self:
        """This data in the layout of an env's spaces. It shares memory, but appending to it leaves this one alone."""
        stored, taken = _with_axis(self.states, observations.space), _with_axis(self.actions, actions.space)
        if observations.goal_kind == "whole" and stored.dtype.names:
            stored = stored["observation"]
        try:
            states, single = observations.encode(stored, "dataset's observation array")
            taken, single_action = actions.field.encode(taken, "dataset's action array")
            if single or single_action:
                raise ValueError("Its arrays have one axis too few.")
            _require_near_bounds(taken, actions.field, "actions")
            if not observations.is_dict:
                _require_near_bounds(states, observations.fields[""], "observations")
        except ValueError as error:
            raise ValueError(f"The dataset does not fit the env's spaces; use the env it came from. {error}") from None
        fitted = copy.copy(self)
        fitted._arrays = {name: self.column(name) for name in self._arrays}
        fitted._arrays.update(states=states, actions=taken, last=self.last.copy())
        if "desired_goal" in (self.states.dtype.names or ()) and observations.goal_conditioned:
            fitted._arrays["rewards"] = np.zeros_like(self.rewards)  # they were for goals that are not kept
        fitted._lengths, fitted._pending, fitted.n_foreign = dict(self._lengths), [], len(self)
        fitted.end_episodes()
        return fitted

    def append(
        self,
        observations: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        next_observations: np.ndarray,
        terminated: np.ndarray,
        ended: np.ndarray,
    ) -> None:
        """Add one step of several envs, a row each. The arrays must not be changed afterwards."""
        self._pending.append((observations, actions, rewards, next_observations, terminated, ended))
        self._n_pending += len(actions)
        if len(self._pending) >= 4096 or (self.capacity is not None and len(self) - self.n_offline > self.capacity):
            self._flush()

    def end_episodes(self) -> None:
        """Cut the episodes in progress, because their envs are about to be reset."""
        if self._pending:
            self._flush()
        self._open = np.empty(0, np.int64)

    def replace_first_rewards(self, rewards: np.ndarray) -> None:
        """In a new array, since the old one may be shared with a user's dataset."""
        self._arrays["rewards"] = np.concatenate([rewards, self.rewards[len(rewards) :]], dtype=np.float32)

    def label_as_extended(self) -> None:
        """Online steps are about to join the data, so a score on it is no longer one on the original."""
        if "collected" not in self.origin:
            self.origin = f"collected and {self.origin}"

    def _flush(self) -> None:
        # Steps wait in a list, so that an append costs no array work.
        columns = (np.array(column) for column in zip(*self._pending, strict=True))
        observations, actions, rewards, next_observations, terminated, ended = columns
        self._pending, self._n_pending = [], 0
        n_envs = ended.shape[1]
        if not len(self._open):
            self._open = np.full(n_envs, -1)
        starts = np.vstack([self._open < 0, ended[:-1]])
        n_starts = int(starts.sum())
        first_state, first_episode = self._lengths.get("states", 0), self._lengths.get("last", 0)
        offsets = np.arange(ended.size).reshape(ended.shape)
        indices, next_rows = len(self) + offsets, first_state + n_starts + offsets
        rows, episode = next_rows - n_envs, np.zeros_like(offsets)
        if self._arrays:
            going_on = self._open.clip(0)
            rows[0], episode[0] = self.next_rows[going_on], self.episode[going_on]
        rows[starts] = first_state + np.arange(n_starts)
        episode[starts] = first_episode + np.arange(n_starts)
        episode = np.maximum.accumulate(episode)
        self._extend(states=observations[starts], last=indices[starts], stride=np.full(n_starts, n_envs))
        added = {"states": next_observations, "rows": rows, "next_rows": next_rows, "episode": episode}
        added |= {"actions": actions, "rewards": rewards.astype(np.float32), "terminated": terminated}
        self._extend(**{name: values.reshape(-1, *values.shape[2:]) for name, values in added.items()})
        np.maximum.at(self._arrays["last"], episode.ravel(), indices.ravel())
        self._open = np.where(ended[-1], -1, indices[-1])
        if self.capacity is not None and len(self) - self.n_offline > max(self.capacity, n_envs):
            self._keep_latest(max(self.capacity - self.capacity // 8, n_envs))

    def _extend(self, **columns: np.ndarray) -> None:
        for name, values in columns.items():
            length = self._lengths.get(name, 0)
            end = self._lengths[name] = length + len(values)
            if name not in self._arrays:
                self._arrays[name] = values
                continue
            if end > len(self._arrays[name]):
                old = self._arrays[name]
                self._arrays[name] = np.empty((end + end // 2, *old.shape[1:]), old.dtype)
                self._arrays[name][:length] = old[:length]
            self._arrays[name][length:end] = values

    def _keep_latest(self, n: int) -> None:
        first, dropped = self.n_offline, len(self) - self.n_offline - n
        kept = {name: np.delete(self.column(name), slice(first, first + dropped), 0) for name in _PER_TRANSITION}
        used, rows = np.unique([kept["rows"], kept["next_rows"]], return_inverse=True)
        kept["rows"], kept["next_rows"] = rows
        episodes, kept["episode"] = np.unique(kept["episode"], return_inverse=True)
        last = self.last[episodes]
        kept |= {"states": self.states[used], "last": last - dropped * (last >= first), "stride": self.stride[episodes]}
        self._arrays, self._lengths = {}, {}
        self._extend(**kept)
        self._open = np.where(self._open < 0, -1, self._open - dropped)
        self.n_dropped += dropped
        self.n_foreign = max(self.n_foreign - dropped, min(self.n_foreign, first))


def _with_axis(values: np.ndarray, space: spaces.Space) -> np.ndarray:
    # Logs often hold a one-number vector as a plain number.
    return values[:, None] if values.ndim == 1 and space.shape == (1,) else values


def _require_near_bounds(values: np.ndarray, field: Field, what: str) -> None:
    # Real data oversteps its bounds a little; data in other units oversteps them a lot.
    if isinstance(field.space, spaces.Box) and len(field.shape) == 1:
        low, high = field.space.low.astype(float), field.space.high.astype(float)
        slack = (high - low) / 2
        if (values.min(0) < low - slack).any() or (values.max(0) > high + slack).any():
            raise ValueError(f"Its {what} run from {values.min():g} to {values.max():g}, far outside {field.space}.")
