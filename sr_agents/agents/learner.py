"""What trains a policy: a list of phases, each `update(batch) -> metrics`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sr_agents.data.dataset import Dataset
from sr_agents.data.sampling import Sampler

#: Tensors stay on their device until they are logged.
Metrics = Mapping[str, Tensor | float]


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
    """Adam on some weights. After a non-finite loss it takes no step until `take_failure` has reported that."""

    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        self.weights = list(weights)
        self.optimizer = torch.optim.Adam(self.weights, fused=True)
        # Fused Adam skips a step when `found_inf` is 1, as it does for GradScaler, so no update waits for the host.
        self._failed = torch.zeros((), device=self.weights[0].device)
        self.optimizer.found_inf = self._failed  # type: ignore[attr-defined]

    def step(self, loss: Tensor, max_grad_norm: float | None = None) -> Tensor:
        """Descend on `loss`, and return it detached."""
        for weight in self.weights:
            weight.grad = None
        loss.backward(inputs=self.weights)
        if max_grad_norm is not None:
            nn.utils.clip_grad_norm_(self.weights, max_grad_norm)
        loss = loss.detach()
        self._failed.masked_fill_(~loss.isfinite(), 1)
        self.optimizer.step()
        return loss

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
            descent.optimizer.param_groups[0]["lr"] = rate

    def require_finite_losses(self) -> None:
        if failed := [name for name, descent in self.descents.items() if descent.take_failure()]:
            raise FloatingPointError(
                f"Training stopped because the {failed[0]} loss became NaN or infinite. The model keeps its last good "
                "weights; lower learning_rate, or look for extreme values in the data."
            )

    def state_dict(self) -> dict[str, Any]:
        optimizers = {name: descent.optimizer.state_dict() for name, descent in self.descents.items()}
        return {"modules": self.modules.state_dict(), "optimizers": optimizers}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        self.modules.load_state_dict(state["modules"], strict)
        for name, descent in self.descents.items():
            descent.optimizer.load_state_dict(state["optimizers"][name])
