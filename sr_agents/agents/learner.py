"""What trains a policy: a list of phases, each `update(batch) -> metrics`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from sr_agents.data.dataset import Dataset
from sr_agents.data.sampling import Sampler

#: Tensors stay on their device until they are logged.
Metrics = Mapping[str, Tensor | float]
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}


@dataclass(frozen=True)
class Phase:
    """Offline, phases run one after another, each for its `share` of the steps. Online, each update runs them all."""

    name: str
    share: float
    sample: Callable[[Sampler], Any]
    update: Callable[[Any], Metrics]
    #: Online, the phase takes part in only one update of this many.
    interval: int = 1


class Descent:
    """Adam on some weights. After a non-finite loss it takes no step until `take_failure` has reported that.

    It calls torch's functional Adam, since the class takes over a second to import the compiler.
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


class Learner(ABC):
    """Trains one policy. Whatever only training needs lives here."""

    #: Whether the current run is `learn_offline`.
    offline = False
    #: What `train_freq=None` means.
    train_freq = 1

    def __init__(self) -> None:
        self.descents: dict[str, Descent] = {}
        #: Target networks and the like, saved with the optimisers.
        self.modules = nn.ModuleDict()

    @property
    def refit_growth(self) -> float:
        """Online, `fit` runs whenever the data has grown by this factor."""
        return 1.5

    @property
    @abstractmethod
    def phases(self) -> Sequence[Phase]: ...

    @abstractmethod
    def default_budget(self, data: Dataset) -> int:
        """How many updates `learn_offline` takes when it is not told."""

    @abstractmethod
    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        """Compute whatever has a closed form, such as statistics. It runs before any update, and as the data grows."""

    def fit_part(self, data: Dataset, rng: np.random.Generator) -> None:
        """Runs in place of `fit` while a loaded model has gathered less data than it was trained on."""
        self.fit(data, rng)

    def set_learning_rate(self, rate: float) -> None:
        for descent in self.descents.values():
            descent.learning_rate = rate

    def require_finite_losses(self) -> None:
        if failed := [name for name, descent in self.descents.items() if descent.take_failure()]:
            raise FloatingPointError(
                f"Training stopped because the {failed[0]} loss became NaN or infinite. The model keeps its last good "
                "weights; lower learning_rate, or look for extreme values in the data."
            )

    def state_dict(self) -> dict[str, Any]:
        optimizers = {name: descent.state for name, descent in self.descents.items()}
        return {"modules": self.modules.state_dict(), "optimizers": optimizers}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        self.modules.load_state_dict(state["modules"], strict)
        for name, descent in self.descents.items():
            descent.load_state(state["optimizers"][name])
