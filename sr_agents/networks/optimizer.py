"""The optimiser step."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "decoupled_weight_decay": True,
    "amsgrad": False,
    "maximize": False,
}
_HAS_BFLOAT16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def fast_products(device: torch.device, wanted: bool = True) -> AbstractContextManager[Any]:
    """In this block matrix products are in bfloat16, on a CPU that has instructions for it."""
    return torch.autocast("cpu") if wanted and _HAS_BFLOAT16 and device.type == "cpu" else nullcontext()


class Descent:
    """AdamW on some weights. After a non-finite loss it takes no step until `take_failure` has reported that.

    It calls torch's functional Adam. The class measured slower: by over a second at first, and by 0.1 ms a step.
    """

    def __init__(self, weights: Iterable[nn.Parameter], weight_decay: float = 0.0) -> None:
        self.weights: list[Tensor] = [weight for weight in weights if weight.requires_grad]  # a user may freeze some
        self.learning_rate, self.weight_decay = 1e-3, weight_decay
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
            adam(weights, gradients, means, squares, [], steps, weight_decay=self.weight_decay, **options, **_ADAM)
        return loss

    def load_state(self, state: Mapping[str, Sequence[Tensor]]) -> None:
        for name, tensors in self.state.items():
            for own, given in zip(tensors, state[name], strict=True):
                own.copy_(given)

    def take_failure(self) -> bool:
        failed = bool(self._failed)
        self._failed.zero_()
        return failed
