"""The hyperparameters of the forward-backward agents, and the paper's preset."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from torch import nn

from sr_agents.agents.parts.low_level import steering_net_arch
from sr_agents.agents.settings import DeepSettings, Schedule
from sr_agents.common.names import require_known
from sr_agents.data.codec import ActionCodec

#: The tables of `F` grow with the square of this.
MAX_CELLS = 1024


@dataclass
class LatentSettings(DeepSettings):
    """What `FB` and `FBPiSwitch` share. The defaults are those for a learned `B`."""

    #: None becomes 0.98 for each TD step, when training first sees the data.
    gamma: Any = None
    #: `B` is membership of "cells", or a "learned" network. "auto" takes cells if the first data suits them.
    representation: str = "auto"
    #: The settings that were not given, which follow the representation. `of` fills it in.
    left_to_data: Sequence[str] = ()
    learning_rate: float | Schedule = 3e-3
    #: A constant `learning_rate` falls towards zero over this last share of each stage. A schedule is used as it is.
    annealing: float = 0.5
    #: `d`, the length of `F`, `B` and `z`. If it is not given, cells are as many as suit the data.
    latent_dim: int = 64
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

    @classmethod
    def of(cls, arguments: dict[str, Any], agent: str) -> Self:
        if "left_to_data" in arguments:
            return super().of(arguments, agent)
        defaults = {"representation": "auto", "gamma": None}
        given = {name: value for name, value in arguments.items() if name not in defaults or value != defaults[name]}
        sizes = arguments.get("policy_kwargs")
        names = (
            "representation",
            "gamma",
            *_SIZES,
            *(name for name in (*_OVER_CELLS, *_COUNTED) if hasattr(cls, name)),
        )
        taken = {*given, *(sizes if isinstance(sizes, Mapping) else ())}
        return super().of(given | {"left_to_data": [name for name in names if name not in taken]}, agent)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_known("representation", self.representation, ("auto", "cells", "learned"))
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
    def only_for_learned(self) -> list[str]:
        """The settings that were given and that cells do not use."""
        return [name for name in _ONLY_FOR_LEARNED if getattr(self, name, None) != getattr(type(self), name, None)]

    @property
    def n_cells(self) -> int | None:
        return None if "latent_dim" in self.left_to_data else self.latent_dim

    def keep(self, names: Collection[str]) -> None:
        """The user has given these, so the data no longer chooses them."""
        names = {*names, *(_SIZES if "policy_kwargs" in names else ())}
        self.left_to_data = [name for name in self.left_to_data if name not in names]

    def decide(self, kind: str, actions: ActionCodec) -> None:
        """Fill in the choices for a "learned" `B`, or for cells that are "patches" or "states"."""
        chosen = {name: getattr(type(self), name) for name in self.left_to_data if name in vars(self)}
        sizes = {name: value for name, value in self.policy_kwargs.items() if name not in self.left_to_data}
        if kind != "learned":
            over_cells = _OVER_CELLS | (_OVER_STATES if kind == "states" else {})
            chosen |= {name: value for name, value in over_cells.items() if name in chosen}
            sizes = {"net_arch": steering_net_arch(actions), "activation_fn": nn.SiLU} | sizes
        chosen |= {"representation": "learned" if kind == "learned" else "cells", "policy_kwargs": sizes}
        vars(self).update(vars(replace(self, **chosen)))

    def require_between(self, name: str, low: float, high: float = math.inf, *, closed: bool = True) -> None:
        if name != "gamma" or self.gamma is not None:
            super().require_between(name, low, high, closed=closed)


@dataclass
class FBSettings(LatentSettings):
    #: Offline: how strongly the policy keeps to the data's actions. 0 is plain FB. Online there is no such term.
    bc_weight: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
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
    expectile: float = 0.9
    #: What multiplies the advantage in each level's weights.
    low_temperature: float = 2.0
    high_temperature: float = 2.0
    #: The low level goes this many times further from the data's own policy than the weighted regression alone.
    guidance: float = 2.0
    #: How much of the task's own `z` the low level gets beside the subgoal's. A subgoal alone can't balance a pole.
    task_blend: float = 1.0
    #: The mean number of TD steps to a training subgoal. None is `1 / (1 - gamma)`.
    subgoal_steps: float | None = 8.0
    #: Stage 2's share of the gradient steps of `learn_offline`.
    high_level_share: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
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
_SIZES = ("net_arch", "activation_fn")
#: Over cells, these follow from the data's size.
_COUNTED = ("latent_dim", "high_level_share")
#: What replaces the defaults over cells, and what further where each is one state.
_OVER_CELLS = {
    "learning_rate": 6e-3,
    "annealing": 1.0,
    "batch_size": 512,
    "expectile": 0.9,
    "low_temperature": 1.0,
    "guidance": 1.0,
    "subgoal_steps": 1.0,
}
_OVER_STATES = {"expectile": 0.98, "low_temperature": 4.0}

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
