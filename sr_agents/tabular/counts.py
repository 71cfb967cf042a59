"""Counting transitions, sparsely, and forgetting them when the world changes."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np

from sr_agents.common.compiling import kernel

# One outcome of an action in a state. Different rewards are different outcomes, so a changed reward is noticed.
OUTCOME = np.dtype(
    [
        ("row", np.int64),
        ("action", np.int64),
        ("next_row", np.int64),
        ("terminated", np.bool_),
        ("reward", np.float64),  # the mean
        ("count", np.float64),  # 0 once forgotten
        ("first_try", np.int64),  # on the pair's own count of tries
        ("last_try", np.int64),
        ("older", np.int64),  # the pair's next outcome, or 0 for none
    ],
    align=True,
)
# An action in a state.
PAIR = np.dtype(
    [
        ("newest", np.int64),  # the head of its list of outcomes, or 0 for none
        ("count", np.float64),  # the sum over its outcomes
        ("tries", np.int64),  # forgotten ones included
        ("checked_at", np.int64),  # the step of its last try, or 0 while a new outcome is being confirmed
        ("varies", np.bool_),
    ],
    align=True,
)
# An outcome is gone once chance alone would keep it away for so long less often than this.
LOG_CHANCE_OF_ABSENCE = math.log(1e-8)
TRIES_TO_CONFIRM = 16
SIGHTINGS_TO_BE_SURE = 3
# Past this many rewards of one sign for one move, each new one is averaged into the nearest.
MOST_REWARDS = 3


class TransitionCounts:
    """How often each action in each state had each outcome. States are any integers, and each gets a row when met."""

    def __init__(self, n_actions: int) -> None:
        self.n_actions = n_actions
        self.rows: dict[int, int] = {}
        self.pairs = np.zeros((64, n_actions), PAIR)
        self.outcomes = np.zeros(256, OUTCOME)
        self.n_outcomes = 1  # slot 0 stands for none
        self.n_steps = 0
        #: The last step at which the world was found to have changed.
        self.changed_at = 0

    def row_of(self, state: int) -> int:
        row = self.rows.get(state)
        if row is None:
            row = self.rows[state] = len(self.rows)
            self.pairs = with_room(self.pairs, row + 1)
        return row

    def add(
        self, states: np.ndarray, actions: np.ndarray, rewards: np.ndarray, arrivals: np.ndarray, terminated: np.ndarray
    ) -> None:
        """Count a batch of transitions. Their order does not matter, and nothing is forgotten."""
        if len(actions) and not 0 <= actions.min() <= actions.max() < self.n_actions:
            raise ValueError(f"Actions must be indices from 0 to {self.n_actions - 1}.")
        distinct, inverse = np.unique([states, arrivals], return_inverse=True)
        rows, next_rows = np.array([self.row_of(state) for state in distinct.tolist()], np.int64)[inverse]
        columns = (rows, actions.astype(np.int64), rewards.astype(np.float64), next_rows, terminated.astype(bool))
        for start in range(0, len(rows), 2**16):
            chunk = tuple(column[start : start + 2**16] for column in columns)
            self.outcomes = with_room(self.outcomes, self.n_outcomes + len(chunk[0]))
            self.n_outcomes = _count_all(self.pairs, self.outcomes, self.n_outcomes, self.n_steps, *chunk)
            self.n_steps += len(chunk[0])

    def observe(self, row: int, action: int, reward: float, next_row: int, terminated: bool) -> None:
        """Count the latest transition, between rows. It can show that older ones no longer hold."""
        if self.n_outcomes == len(self.outcomes):
            self.outcomes = with_room(self.outcomes, self.n_outcomes + 1)
        self.n_steps += 1
        self.n_outcomes, changed = _observe(
            self.pairs, self.outcomes, self.n_outcomes, self.n_steps, row, action, reward, next_row, terminated
        )
        if changed:
            self.changed_at = self.n_steps

    def arrays(self) -> dict[str, np.ndarray]:
        """A copy of everything, for a checkpoint."""
        tables = {"pairs": self.pairs[: len(self.rows)], "outcomes": self.outcomes[: self.n_outcomes]}
        columns = {f"{name}.{key}": t[key].copy() for name, t in tables.items() for key in t.dtype.names or ()}
        return columns | {
            "states": np.array(list(self.rows), np.int64),
            "steps": np.array([self.n_steps, self.changed_at]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        counts = cls(arrays["pairs.count"].shape[1])
        counts.rows = {state: row for row, state in enumerate(arrays["states"].tolist())}
        counts.n_steps, counts.changed_at = arrays["steps"].tolist()
        counts.pairs = _table(arrays, "pairs", PAIR, (len(counts.rows), counts.n_actions))
        counts.outcomes = _table(arrays, "outcomes", OUTCOME, arrays["outcomes.count"].shape[:1])
        counts.n_outcomes = len(counts.outcomes)
        # The kernels do not check bounds, so a damaged file must not reach them.
        limits = [
            (counts.pairs["newest"], counts.n_outcomes),
            (counts.outcomes["older"], np.arange(counts.n_outcomes).clip(1)),
            (counts.outcomes["next_row"][1:], len(counts.rows)),
        ]
        if not counts.n_outcomes or any(((links < 0) | (links >= limit)).any() for links, limit in limits):
            raise ValueError("The transition counts are damaged; save the model again.")
        return counts


def with_room(array: np.ndarray, length: int) -> np.ndarray:
    """`array` itself if it has `length` rows, or else a copy with zeros after it and room to spare."""
    if len(array) >= length:
        return array
    grown = np.zeros((length + length // 2, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


def _table(arrays: Mapping[str, np.ndarray], name: str, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    table = np.zeros(shape, dtype)
    for key in dtype.names or ():
        table[key] = arrays[f"{name}.{key}"]
    return table


@kernel()
def _slot_of(outcomes: np.ndarray, slot: int, reward: float, next_row: int, terminated: bool) -> int:
    """Which outcome in the list from `slot` a transition counts as, or 0 for a new one."""
    nearest, least_gap, forgotten, n_known = 0, np.inf, 0, 0
    while slot:
        known = outcomes[slot]
        same_end = known["next_row"] == next_row and known["terminated"] == terminated
        if same_end and not known["count"]:
            forgotten = slot
        elif same_end and np.sign(known["reward"]) == np.sign(reward):
            n_known += 1
            gap = abs(known["reward"] - reward)
            if gap < least_gap:
                nearest, least_gap = slot, gap
        slot = known["older"]
    if least_gap == 0 or n_known >= MOST_REWARDS:
        return nearest
    return forgotten


@kernel()
def _count(
    pairs: np.ndarray,
    outcomes: np.ndarray,
    free: int,
    step: int,
    row: int,
    action: int,
    reward: float,
    next_row: int,
    terminated: bool,
) -> int:
    """Count one transition and return its outcome's slot, which is `free` if the outcome is new."""
    pair = pairs[row, action]
    slot = _slot_of(outcomes, pair["newest"], reward, next_row, terminated)
    outcome = outcomes[slot or free]
    if not slot:
        outcome["row"], outcome["action"], outcome["next_row"] = row, action, next_row
        outcome["terminated"], outcome["older"] = terminated, pair["newest"]
        slot = pair["newest"] = free
    if not outcome["count"]:
        outcome["first_try"], outcome["reward"] = pair["tries"], reward
    pair["varies"] |= outcome["count"] != pair["count"] or outcome["reward"] != reward
    pair["tries"] += 1
    pair["count"] += 1
    pair["checked_at"] = step
    outcome["count"] += 1
    outcome["reward"] += (reward - outcome["reward"]) / outcome["count"]
    outcome["last_try"] = pair["tries"]
    return slot


@kernel()
def _count_all(
    pairs: np.ndarray,
    outcomes: np.ndarray,
    free: int,
    step: int,
    rows: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    next_rows: np.ndarray,
    terminated: np.ndarray,
) -> int:
    for i in range(len(rows)):
        slot = _count(pairs, outcomes, free, step + i + 1, rows[i], actions[i], rewards[i], next_rows[i], terminated[i])
        free += slot == free
    return free


@kernel()
def _observe(
    pairs: np.ndarray,
    outcomes: np.ndarray,
    free: int,
    step: int,
    row: int,
    action: int,
    reward: float,
    next_row: int,
    terminated: bool,
) -> tuple[int, bool]:
    slot = _count(pairs, outcomes, free, step, row, action, reward, next_row, terminated)
    pair, outcome = pairs[row, action], outcomes[slot]
    changed = _forget_if_changed(pairs, outcomes, row, action)
    # A new outcome that keeps repeating may be a door that has opened, so the pair stays due for another try.
    unbroken = outcome["count"] == pair["tries"] - outcome["first_try"]
    if unbroken and outcome["count"] < min(pair["count"], TRIES_TO_CONFIRM):
        pair["checked_at"] = 0
    return free + (slot == free), changed


@kernel()
def _forget_if_changed(pairs: np.ndarray, outcomes: np.ndarray, row: int, action: int) -> bool:
    """If an outcome is gone, keep only the history since it was last seen. Returns whether the change is sure."""
    pair = pairs[row, action]
    gone = pair["newest"]
    while gone and not _is_gone(outcomes[gone]["count"], pair["tries"] - outcomes[gone]["last_try"], pair["count"]):
        gone = outcomes[gone]["older"]
    if not gone:
        return False
    last_seen, is_sure = outcomes[gone]["last_try"], outcomes[gone]["count"] >= SIGHTINGS_TO_BE_SURE
    _keep_since(pairs, outcomes, row, action, last_seen)
    if is_sure:  # The state's other actions may slip the same way, too seldom for a test of their own.
        for other in range(pairs.shape[1]):
            if other != action:
                _keep_since(pairs, outcomes, row, other, pairs[row, other]["tries"])
    return is_sure


@kernel()
def _keep_since(pairs: np.ndarray, outcomes: np.ndarray, row: int, action: int, last_dropped: int) -> None:
    pair = pairs[row, action]
    pair["count"], pair["varies"], slot = 0.0, False, pair["newest"]
    while slot:
        outcome = outcomes[slot]
        # Its sightings are taken to be evenly spread between its first and its last.
        share_since = (outcome["last_try"] - last_dropped) / (outcome["last_try"] - outcome["first_try"])
        outcome["count"] = np.ceil(outcome["count"] * min(max(share_since, 0.0), 1.0))
        pair["count"] += outcome["count"]
        slot = outcome["older"]


@kernel()
def _is_gone(seen: float, absent: int, total: float) -> bool:
    """Whether an outcome that makes up `seen` of `total` tries, but none of the last `absent`, no longer happens."""
    if seen and absent >= TRIES_TO_CONFIRM and seen + absent == total:  # it used to be the only one
        return True
    total = max(total, seen + absent)
    if seen * absent <= total:
        return False
    # The chance that a shuffle of the history leaves it out of so many tries.
    orders = math.lgamma(total - absent + 1) - math.lgamma(total - absent - seen + 1)
    return orders - math.lgamma(total + 1) + math.lgamma(total - seen + 1) < LOG_CHANCE_OF_ABSENCE
