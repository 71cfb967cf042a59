"""The optimiser step."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}


class Descent:
    """Adam on some weights. After a non-finite loss it takes no step until `take_failure` has reported that.

    It calls torch's functional Adam. The class measured slower: by over a second at first, and by 0.1 ms a step.
    """

    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        self.weights: list[Tensor] = [weight for weight in weights if weight.requires_grad]  # a user may freeze some
        self.learning_rate = 1e-3
        self._failed = torch.zeros((), device=self.weights[0].device)
        #: For each weight: the gradient's two moments, and the count of steps.
        self.state = {
            "means": [torch.zeros_like(weight) for weight in self.weights],
            "mean_squares": [torch.zeros_like(weight) for weight in self.weights],
            "steps": [torch.zeros_like(self._failed) for _ in self.weights],
        }

    def step(self, loss: Tensor, max_grad_norm: float | None = None) -> Tensor:
        """Descend on `loss`, and return it detached."""
        for weight in self.weights:
            weight.grad = None
        loss.backward(inputs=self.weights)
        if max_grad_norm is not None:
            nn.utils.clip_grad_norm_(self.weights, max_grad_norm)
        loss = loss.detach()
        self._failed.masked_fill_(~loss.isfinite(), 1)
        used = [weight.grad is not None for weight in self.weights]
        weights, means, squares, steps = (list(compress(each, used)) for each in (self.weights, *self.state.values()))
        gradients: list[Any] = [weight.grad for weight in weights]
        # Fused Adam skips a step when `found_inf` is 1, as it does for GradScaler, so no update waits for the host.
        options: dict[str, Any] = {"fused": True, "found_inf": self._failed, "lr": self.learning_rate}
        with torch.no_grad():
            adam(weights, gradients, means, squares, [], steps, **options, **_ADAM)
        return loss

    def load_state(self, state: Mapping[str, Sequence[Tensor]]) -> None:
        for name, tensors in self.state.items():
            for own, given in zip(tensors, state[name], strict=True):
                own.copy_(given)

    def take_failure(self) -> bool:
        failed = bool(self._failed)
        self._failed.zero_()
        return failed
