"""Slowly moving copies: target networks, and the statistics that networks depend on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy

import torch
from torch import Tensor, nn


class TargetNetwork[Network: nn.Module](nn.Module):
    """A Polyak average of a network's weights, with its buffers as they are. Put it in a learner's `modules`."""

    network: Network
    #: It stays on the CPU, so that reading it never waits for a device.
    n_updates: Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = deepcopy(network).requires_grad_(False)
        self._pairs = (list(self.network.parameters()), list(network.parameters()))
        self._buffer_pairs = (list(self.network.buffers()), list(network.buffers()))
        self.register_buffer("n_updates", torch.zeros((), dtype=torch.int64))

    @torch.no_grad()
    def update(self, tau: float, interval: int = 1) -> None:
        """Count an update, and after every `interval` move a share `tau` of the way."""
        if int(self.n_updates.add_(1)) % interval == 0:
            torch._foreach_lerp_(*self._pairs, tau)  # type: ignore[arg-type]
            if self._buffer_pairs[0]:
                torch._foreach_copy_(*self._buffer_pairs)


class StatisticsSchedule:
    """Moves statistics to their refitted values by 1% with each update, so that the networks can keep up."""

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
            torch._foreach_lerp_(self._statistics, self._aims, 0.01)
