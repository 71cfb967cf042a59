"""What trains a policy: a list of phases, each `update(batch) -> metrics`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from sr_agents.data.batches import Sampler
from sr_agents.data.dataset import Dataset
from sr_agents.networks.optimizer import Descent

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


class Learner(ABC):
    """Trains one policy. Whatever only training needs lives here."""

    #: Whether the current run is `learn_offline`.
    offline = False
    #: What `train_freq="auto"` becomes.
    train_freq = 1
    #: False if it keeps its own record of rewards, and notices by itself when they change.
    learns_from_buffer = True
    #: The agent's env, if it has one. It is only asked what counts as reaching a goal.
    env: Any = None
    policy: Any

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

    def phase_at(self, progress: float) -> tuple[Phase, float]:
        """The phase at `progress`, from 0 to 1, through an offline budget, and the share of it still to come."""
        phases = self.phases
        position = progress * sum(phase.share for phase in phases)
        for phase in phases:
            position -= phase.share
            if position < -1e-12:  # so that rounding cannot move a boundary
                break
        return phase, -position / phase.share

    def left_of_phase(self, progress_remaining: float) -> float:
        """What a schedule gets if it is to run once in each phase. Online, the phases all span the whole run."""
        return self.phase_at(1 - progress_remaining)[1] if self.offline else progress_remaining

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
