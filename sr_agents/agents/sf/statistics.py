"""Batches of transitions for temporal differences, and what every ψ learner does around an update."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_RATE = 0.01


class StatisticsSchedule:
    """Moves statistics to their refitted values a little with each update, so that the networks can keep up."""

    def __init__(self, statistics: Iterable[Tensor]) -> None:
        self._statistics = list(statistics)
        self._aims: list[Tensor] = []

    @contextmanager
    def refitting(self, at_once: bool) -> Iterator[None]:
        """What is written to the statistics in this block becomes their aim."""
        before = [values.clone() for values in self._statistics]
        yield
        self._aims = [values.clone() for values in self._statistics]
        if not at_once:
            torch._foreach_copy_(self._statistics, before)

    def advance(self) -> None:
        if self._aims:
            torch._foreach_lerp_(self._statistics, self._aims, _RATE)
