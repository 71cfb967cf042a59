"""The hyperparameters of the successor-feature agents."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from stable_baselines3.common.utils import LinearSchedule

from sr_agents.agents.settings import DeepSettings, Schedule

_DECAYING_RATE = LinearSchedule(2e-3, 1.5e-4, 1.0)


@dataclass
class SuccessorSettings(DeepSettings):
    gamma: float = 0.98
    batch_size: int = 128
    learning_starts: int = 500
    exploration_fraction: float = 0.1
    exploration_initial_eps: float = 0.3
    exploration_final_eps: float = 0.02
    #: Maps a batch of observations to (n, d) features in which later rewards are linear. None: learned ones only.
    features: Callable[[Any], Any] | None = None
    #: How many features are learned.
    n_features: int = 32
    #: Target networks move a share `tau` of the way to the trained ones, every `target_update_interval` updates.
    tau: float = 0.03
    target_update_interval: int = 1
    #: A critic's gradient is clipped to this length.
    max_grad_norm: float | None = None

    default_net_arch: ClassVar[tuple[int, ...]] = (128, 128)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_whole("n_features", "batch_size", least=2)
        self.require_whole("target_update_interval")
        self.require_between("tau", 1e-9, 1)
        if self.max_grad_norm is not None:
            self.require_between("max_grad_norm", 0, closed=False)
        if self.features is not None and not callable(self.features):
            raise ValueError("features must be a function of a batch of observations; for a count, use n_features.")

    @property
    def net_arch(self) -> list[int]:
        return self.widths("qf")

    def widths(self, part: str) -> list[int]:
        """As in SAC, `net_arch` may be `dict(pi=..., qf=...)`: the actor's layers, and those of every other network."""
        widths: Any = super().net_arch
        return widths[part] if isinstance(widths, dict) and set(widths) == {"pi", "qf"} else widths


@dataclass
class SFSettings(SuccessorSettings):
    learning_rate: float | Schedule = _DECAYING_RATE
    tau: float = 0.06
    roaming: float = 0.4
    #: The length of returns for the training reward. None is 1, or for Discrete actions online, from 5 down to 2.
    n_steps: int | None = None
    #: Discrete actions: the training reward's network learns the gaps between actions `1 / (1 - this)` times enlarged.
    gap_weight: float = 0.85
    #: Online, while there is a reward to learn, other tasks train on one update in this many.
    transfer_interval: int = 8
    #: How many least-squares backups sharpen GPI's values for a new task. With 0 the agent acts by GPI alone.
    n_sweeps: int = 200
    #: How many products of a state's factor and a task's factor make up ψ.
    rank: int = 64
    #: How many policies GPI compares for a new reward.
    n_policies: int = 8
    #: Offline, with Box actions: how strongly the training reward's policy keeps to the data's actions.
    bc_weight: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_whole("transfer_interval", "rank", "n_policies")
        self.require_between("bc_weight", 0)
        self.require_between("gap_weight", 0, 0.99)
        self.require_whole("n_sweeps", least=0)
        if self.n_steps is not None:
            self.require_whole("n_steps")
