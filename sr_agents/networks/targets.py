"""Target networks."""

from copy import deepcopy

import torch
from torch import Tensor, nn


class Target(nn.Module):
    """A slowly following copy of a network."""

    n_updates: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = deepcopy(network).requires_grad_(False)
        self._pairs = (list(self.network.parameters()), list(network.parameters()))
        self.register_buffer("n_updates", torch.zeros((), dtype=torch.int64))

    @torch.no_grad()
    def follow(self, tau: float, interval: int) -> None:
        """Count an update, and after every `interval` move a share `tau` of the way."""
        if int(self.n_updates.add_(1)) % interval == 0:
            torch._foreach_lerp_(*self._pairs, tau)  # type: ignore[arg-type]
