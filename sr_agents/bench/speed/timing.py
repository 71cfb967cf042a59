"""Timing calls beside their peers."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

Call = Callable[[], Any]
Rows = dict[str, dict[str, float]]

#: A quick call is repeated to fill a turn, and the calls take turns for about `BUDGET_SECONDS` each.
TURN_SECONDS, BUDGET_SECONDS = 0.015, 0.15
FEWEST_ROUNDS = 3


def clock() -> float:
    """On one thread, CPU time, which other load hardly changes. With more threads or a GPU, wall time."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    elif torch.get_num_threads() == 1:
        return time.process_time()
    return time.perf_counter()


def once(call: Call, repeats: int = 1) -> float:
    """The seconds that `call` takes, with no warm-up."""
    start = clock()
    for _ in range(repeats):
        call()
    return (clock() - start) / repeats


def in_turn(*calls: Call, rounds: int = 0) -> list[float]:
    """Each call's median seconds, after a warm-up. They take turns, so that a change in load meets them all.

    With no `rounds`, there are as many as fit the budget.
    """
    first = [once(call) for call in calls]
    # A first call may have filled a cache, so only a second can say how many fit a turn.
    single = [once(call) for call in calls] if not rounds else first
    repeats = [max(round(TURN_SECONDS / max(seconds, 1e-6)), 1) for seconds in single]
    rounds = rounds or max(int(BUDGET_SECONDS * len(calls) / np.dot(single, repeats)), FEWEST_ROUNDS)
    times = [[once(call, count) for call, count in zip(calls, repeats, strict=True)] for _ in range(rounds)]
    return np.median(times, axis=0).tolist()


def beside(ours: float, peer: float | None = None, *, unit: str = "ms") -> dict[str, float]:
    """A table row for times in seconds."""
    scale = {"ms": 1e3, "µs": 1e6}[unit]
    row = {f"Ours, {unit}": scale * ours}
    return row if peer is None else row | {f"Peer, {unit}": scale * peer, "Ours ÷ peer": ours / peer}
