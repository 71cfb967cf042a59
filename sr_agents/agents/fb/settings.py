"""The hyperparameters of the forward-backward agents, and the paper's preset."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from torch import nn

from sr_agents.agents.fb.cells.partition import MAX_CELLS
from sr_agents.agents.parts.low_level import steering_net_arch
from sr_agents.agents.settings import DeepSettings
from sr_agents.data.codec import ActionCodec
from sr_agents.names import require_known


@dataclass
class LatentSettings(DeepSettings):
    """What `FB` and `FBPiSwitch` share. "auto" becomes a value from `CHOSEN` once the representation is known."""

    #: None becomes 0.98 for each TD step, when training first sees the data.
    gamma: Any = None
    #: `B` is membership of "cells", or a "learned" network. "auto" takes cells if the first data suits them.
    representation: str = "auto"
    learning_rate: Any = "auto"
    #: A constant `learning_rate` falls towards zero over this last share of each stage. A schedule is used as it is.
    annealing: Any = "auto"
    batch_size: Any = "auto"
    #: `d`, the length of `F`, `B` and `z`. Over cells, "auto" follows the ground that the data covers.
    latent_dim: Any = "auto"
    #: Random sine waves that join an observation of up to 32 real numbers, if it moves slowly or keeps repeating.
    n_fourier_features: int = 64
    #: How many copies of `F` are trained and averaged.
    n_heads: int = 1
    #: The rate at which the target `F` follows `F`.
    tau: float = 0.2
    #: How many env steps a TD target spans. None picks 1, or more where a step hardly changes the observation.
    n_steps: int | None = None
    orthonormality_weight: float = 1.0
    #: The weight of `|B(s') - B(s)|²`, which makes near states near tasks.
    smoothness_weight: float = 1.0
    #: The weight of a TD loss on `F·z` alone, the one direction of `F` that the policy depends on.
    value_weight: float = 1.0
    #: A new reward's `z` is leaned towards one of this many of its peaks, if `F` values that policy more. 0 never does.
    n_peaks: int = 4

    default_net_arch: ClassVar[tuple[int, ...]] = (128, 128)

    def __post_init__(self) -> None:
        require_known("representation", self.representation, ("auto", "cells", "learned"))
        if self.left_open:
            stand_ins = {name: CHOSEN["learned"][name] for name in self.left_open}
            self.policy_kwargs = replace(self, **stand_ins).policy_kwargs  # which checks the others
        else:
            self.check()

    def check(self) -> None:
        super().__post_init__()
        self.require_whole("latent_dim", least=3)
        if self.representation == "cells" and self.latent_dim > MAX_CELLS:
            raise ValueError(f"latent_dim={self.latent_dim} is past the limit of {MAX_CELLS} cells.")
        self.require_whole("batch_size", least=8)
        self.require_whole("n_heads", *(() if self.n_steps is None else ("n_steps",)))
        self.require_whole("n_peaks", "n_fourier_features", least=0)
        self.require_between("tau", 0, 1)
        self.require_between("annealing", 0, 1)
        for name in ("orthonormality_weight", "smoothness_weight", "value_weight"):
            self.require_between(name, 0)

    @property
    def left_open(self) -> list[str]:
        return [
            name
            for name in CHOSEN["learned"]
            if isinstance(value := getattr(self, name, None), str) and value == "auto"
        ]

    @property
    def is_undecided(self) -> bool:
        if self.representation == "cells":
            return any(name in CHOSEN["patches"] for name in self.left_open)
        return self.representation == "auto"

    @property
    def only_for_learned(self) -> list[str]:
        """The settings that were given and that cells do not use."""
        return [name for name in _ONLY_FOR_LEARNED if getattr(self, name, None) != getattr(type(self), name, None)]

    def decide(self, kind: str, actions: ActionCodec) -> None:
        """Fill in the choices for `kind`, a key of `CHOSEN`."""
        chosen = {name: value for name, value in CHOSEN[kind].items() if name in self.left_open}
        if kind != "learned":
            sizes = {"net_arch": steering_net_arch(actions), "activation_fn": nn.SiLU}
            chosen["policy_kwargs"] = sizes | self.policy_kwargs
        vars(self).update(vars(replace(self, representation="learned" if kind == "learned" else "cells", **chosen)))

    def spelled_out(self) -> dict[str, Any]:
        return dict(vars(self)) if self.is_undecided else super().spelled_out()

    def require_between(self, name: str, low: float, high: float = math.inf, *, closed: bool = True) -> None:
        if name != "gamma" or self.gamma is not None:
            super().require_between(name, low, high, closed=closed)


@dataclass
class FBSettings(LatentSettings):
    #: Offline: how strongly the policy keeps to the data's actions. 0 is plain FB. Online there is no such term.
    bc_weight: float = 0.3

    def check(self) -> None:
        super().check()
        self.require_between("bc_weight", 0)


@dataclass
class FBPiSwitchSettings(LatentSettings):
    #: "paper" replaces the defaults by `PAPER_PRESET`. Settings given beside it still win.
    preset: str = "cpu"
    #: Whose losses and sampling: "cpu" or "paper".
    recipe: str = "cpu"
    #: "learned" acts through a subgoal. "none" does not, and trains stage 1 only.
    high_level: str = "learned"
    #: What the high level trains on: the "exact" switching advantage, the authors' "proxy", or the "plain" V(w) - V(s).
    advantage: str = "exact"
    expectile: Any = "auto"
    #: What multiplies the advantage in each level's weights.
    low_temperature: Any = "auto"
    high_temperature: float = 2.0
    #: The low level goes this many times further from the data's own policy than the weighted regression alone.
    guidance: Any = "auto"
    #: How much of the task's own `z` the low level gets beside the subgoal's. A subgoal alone can't balance a pole.
    task_blend: float = 1.0
    #: The mean number of TD steps to a training subgoal. None is `1 / (1 - gamma)`.
    subgoal_steps: Any = "auto"
    #: Stage 2's share of the gradient steps of `learn_offline`.
    high_level_share: Any = "auto"

    def check(self) -> None:
        super().check()
        require_known("preset", self.preset, ("cpu", "paper"))
        require_known("recipe", self.recipe, ("cpu", "paper"))
        require_known("high_level", self.high_level, ("learned", "none"))
        require_known("advantage", self.advantage, ("exact", "proxy", "plain"))
        self.require_between("expectile", 0, 1, closed=False)
        self.require_between("high_level_share", 0, 1, closed=False)
        for name in ("low_temperature", "high_temperature", "guidance", "task_blend"):
            self.require_between(name, 0)
        if self.subgoal_steps is not None:
            self.require_between("subgoal_steps", 1)
        if self.recipe == "paper" and self.n_steps not in (1, None):
            raise ValueError("The paper's recipe has one-step targets; leave n_steps out, or use recipe='cpu'.")
        if self.representation == "cells" and self.recipe == "paper":
            raise ValueError("The paper's recipe learns B; leave representation out, or use recipe='cpu'.")

    @classmethod
    def of(cls, arguments: dict[str, Any], agent: str) -> Self:
        if arguments.get("preset") == "paper":
            sizes = PAPER_PRESET["policy_kwargs"] | (arguments.get("policy_kwargs") or {})
            arguments = PAPER_PRESET | arguments | {"policy_kwargs": sizes}
        if arguments.get("recipe") == "paper":
            arguments = {"representation": "learned"} | arguments
        return super().of(arguments, agent)


_ONLY_FOR_LEARNED = (
    *("n_fourier_features", "n_heads", "n_peaks", "orthonormality_weight", "smoothness_weight", "task_blend", "tau"),
    *("bc_weight", "value_weight"),
)
_OVER_CELLS = {"learning_rate": 6e-3, "annealing": 1.0, "batch_size": 512, "guidance": 1.0, "subgoal_steps": 1.0}
#: What "auto" becomes: for a learned `B`, for cells that are patches, and for cells that are single states.
CHOSEN: dict[str, dict[str, Any]] = {
    "learned": {
        "latent_dim": 64,
        "learning_rate": 3e-3,
        "annealing": 0.5,
        "batch_size": 256,
        "expectile": 0.9,
        "low_temperature": 2.0,
        "guidance": 2.0,
        "subgoal_steps": 8.0,
        "high_level_share": 0.25,
    },
    "patches": _OVER_CELLS | {"expectile": 0.9, "low_temperature": 1.0},
    "states": _OVER_CELLS | {"expectile": 0.98, "low_temperature": 4.0},
}

#: Stojanovic and Proutiere (2026). They use `gamma=0.995` on the giant maze.
PAPER_PRESET: dict[str, Any] = {
    "recipe": "paper",
    "gamma": 0.99,
    "learning_rate": 3e-4,
    "annealing": 0.0,
    "batch_size": 1024,
    "policy_kwargs": {"net_arch": [512, 512, 512], "activation_fn": nn.GELU},
    "latent_dim": 128,
    "n_fourier_features": 0,
    "n_heads": 2,
    "tau": 0.005,
    "orthonormality_weight": 1e-4,
    "smoothness_weight": 0.0,
    "value_weight": 0.0,
    "n_peaks": 0,
    "advantage": "proxy",
    "expectile": 0.7,
    "low_temperature": 3.0,
    "high_temperature": 0.1,
    "guidance": 0.0,
    "task_blend": 0.0,
    "subgoal_steps": None,
    "high_level_share": 1 / 3,
}
