"""How many threads training gets."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

#: Below this many weights in a layer, a product ends before a second thread has helped.
_LEAST_SHARED_WEIGHTS = 2**18


@contextmanager
def threads_for(networks: nn.Module) -> Iterator[None]:
    """One thread for small networks. More would wait for each other at every product, for long on a busy machine."""
    threads = torch.get_num_threads()
    if all(weight.ndim < 4 and weight.numel() < _LEAST_SHARED_WEIGHTS for weight in networks.parameters()):
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
