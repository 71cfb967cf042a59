"""Batches of transitions for temporal differences, and what every ψ learner does around an update."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from sr_agents.data.batches import Sampler

_GLIDE_RATE = 0.01


class Transitions(NamedTuple):
    observations: Tensor
    actions: Tensor
    #: The discounted sum, if a row spans several steps.
    rewards: Tensor
    next_observations: Tensor
    #: What the sums from `next_observations` on are worth: a power of gamma, or 0 after a termination.
    discounts: Tensor


def sample_transitions(sampler: Sampler, n: int, gamma: float, n_steps: int = 1) -> Transitions:
    """`n` rows that each span `n_steps` steps, or the rest of their episode."""
    first = last = sampler.indices(n)
    rewards, discounts = sampler.rewards(first), torch.full((), gamma, device=sampler.device)
    if n_steps > 1:
        steps = torch.arange(n_steps, device=sampler.device)
        path, taken = sampler.ahead(first[:, None], steps + 1), sampler.steps_left(first).clamp(max=n_steps)
        rewards = (sampler.rewards(path) * (steps < taken[:, None])) @ gamma**steps
        last, discounts = path[:, -1], gamma**taken
    discounts = discounts * ~sampler.terminated(last)
    return Transitions(
        sampler.observations(first), sampler.actions(first), rewards, sampler.next_observations(last), discounts
    )


class Glide:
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
            torch._foreach_lerp_(self._statistics, self._aims, _GLIDE_RATE)
