"""The hyperparameters of the forward-backward agents, and the paper's preset."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import nn

from sr_agents.agents.parts.embedding import NCoordinates
from sr_agents.agents.parts.low_level import steering_net_arch
from sr_agents.agents.settings import AUTO, NETWORK_SIZES, DeepSettings, Flag, OpenShare, Rate, Share
from sr_agents.data.codec import ActionCodec

#: The tables of `F` grow with the square of this.
MAX_CELLS = 1024


@dataclass
class LatentSettings(DeepSettings):
    """What `FB` and `FBPiSwitch` share. Until the data has chosen, `_DEFAULTS` gives the values for a learned `B`."""

    #: "auto" becomes 0.98 for each TD step, when training first sees the data.
    gamma: OpenShare = AUTO
    #: `B` is one-hot over "cells", or a "learned" network. "auto" takes cells if the first data suits them.
    representation: Literal["cells", "learned"] = AUTO
    #: Whether the cells are finite "states", or "patches" of this many slow coordinates.
    partition: Literal["states", "patches"] = AUTO
    n_coordinates: NCoordinates = AUTO
    learning_rate: Rate = AUTO
    #: A constant `learning_rate` falls towards zero over this last share of each stage. A schedule is used as it is.
    annealing: Share = AUTO
    batch_size: Annotated[int, Field(ge=8)] = AUTO
    #: `d`, the length of `F`, `B` and `z`. With "auto", cells are as many as suit the data.
    latent_dim: Annotated[int, Field(ge=3)] = AUTO
    #: Whether this many random Fourier features join an observation of up to 32 real numbers. With "auto" they do if
    #: it moves slowly or keeps repeating.
    fourier_features: Flag = AUTO
    n_fourier_features: NonNegativeInt = 64
    #: How many copies of `F` are trained and averaged.
    n_heads: PositiveInt = 1
    #: The rate at which the target `F` follows `F`.
    tau: Share = 0.2
    #: How many env steps a TD target spans. "auto" is 1, or more where a step hardly changes the observation.
    n_steps: PositiveInt = AUTO
    orthonormality_weight: NonNegativeFloat = 1.0
    #: The weight of `|B(s') - B(s)|²`, which makes near states near tasks.
    smoothness_weight: NonNegativeFloat = 1.0
    #: The weight of a TD loss on `F·z` alone, the one direction of `F` that the policy depends on.
    value_weight: NonNegativeFloat = 1.0
    #: A new reward's `z` is mixed with one of this many of its peaks, if `F` values that policy more. 0 never does.
    n_peaks: NonNegativeInt = 4

    default_net_arch: ClassVar[tuple[int, ...]] = (128, 128)

    @classmethod
    def of(cls, arguments: dict[str, Any], agent: str) -> Self:
        settings = super().of(arguments, agent)
        if "left_to_data" not in arguments:  # a checkpoint has it, and spells the sizes out
            settings.left_to_data = sorted({*settings.left_to_data, *NETWORK_SIZES} - settings.policy_kwargs.keys())
        return settings

    def __post_init__(self) -> None:
        super().__post_init__()
        kind = {"patches": 1, "states": 2}.get(self.partition, 0) if self.representation == "cells" else 0
        vars(self).update({name: values[kind] for name, values in _DEFAULTS.items() if name in self.left_to_data})
        for name, value in {"latent_dim": 64, "high_level_share": 0.25}.items():  # over cells, the data's size decides
            if vars(self).get(name) == AUTO:
                setattr(self, name, value)
        if self.representation == "cells" and self.latent_dim > MAX_CELLS:
            raise ValueError(f"latent_dim={self.latent_dim} is past the limit of {MAX_CELLS} cells.")

    @property
    def fixed(self) -> Collection[str]:  # type: ignore[override]
        sizes = () if self.representation == "cells" else ("latent_dim", "n_heads", "n_fourier_features")
        return ("policy_kwargs", "recipe", "preset", *sizes)

    def unused(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that were given, and that the representation has no use for."""
        others = set(names) & set(_UNUSED.get(self.representation, ())) & vars(self).keys()
        return sorted(name for name in others if self.given(name) not in (None, getattr(type(self), name)))

    def choose_kind(self, kind: str, actions: ActionCodec) -> None:
        """Fill in all that follows from a "learned" `B`, or from cells that are "patches" or "states"."""
        vars(self).update(dict.fromkeys(vars(self).keys() & self.left_to_data, AUTO))
        self.representation = "learned" if kind == "learned" else "cells"
        self.choose("partition", AUTO if kind == "learned" else kind)
        sizes = {} if kind == "learned" else {"net_arch": steering_net_arch(actions), "activation_fn": nn.SiLU}
        given = {name: value for name, value in self.policy_kwargs.items() if name not in self.left_to_data}
        self.policy_kwargs = sizes | given
        self.__post_init__()


@dataclass
class FBSettings(LatentSettings):
    #: Offline: how strongly the policy keeps to the data's actions. 0 is plain FB. Online there is no such term.
    bc_weight: NonNegativeFloat = 0.3
    #: Whether, after offline training on narrow logs, actions are limited to those that the logs try in each state.
    limit_actions: Flag = True
    #: How many least-squares backups solve a `transition_reward`. With 0 it is projected onto `z`, as any other is.
    n_sweeps: NonNegativeInt = 200


@dataclass
class FBPiSwitchSettings(LatentSettings):
    #: "paper" replaces the defaults by `PAPER_PRESET`. Settings given beside it still win.
    preset: Literal["cpu", "paper"] = "cpu"
    #: Whose losses and sampling: "cpu" or "paper".
    recipe: Literal["cpu", "paper"] = "cpu"
    #: "learned" acts through a subgoal. "none" does not, and trains stage 1 only.
    high_level: Literal["learned", "none"] = "learned"
    #: What the high level trains on: the "exact" switching advantage, the authors' "proxy", or the "plain" V(w) - V(s).
    advantage: Literal["exact", "proxy", "plain"] = "exact"
    expectile: OpenShare = AUTO
    #: What multiplies the advantage in each level's weights.
    low_temperature: NonNegativeFloat = AUTO
    high_temperature: NonNegativeFloat = 2.0
    #: The low level goes this many times further from the data's own policy than the weighted regression alone.
    guidance: NonNegativeFloat = AUTO
    #: How much of the task's own `z` the low level gets beside the subgoal's. A subgoal alone can't balance a pole.
    task_blend: NonNegativeFloat = 1.0
    #: The mean number of TD steps to a training subgoal. None is `1 / (1 - gamma)`.
    subgoal_steps: Annotated[float | None, Field(ge=1)] = AUTO
    #: Stage 2's share of the gradient steps of `learn_offline`.
    high_level_share: OpenShare = AUTO

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recipe == "paper" and self.given("n_steps") not in (1, None):
            raise ValueError("The paper's recipe has one-step targets; leave n_steps out, or use recipe='cpu'.")
        if self.representation == "cells" and self.recipe == "paper":
            raise ValueError("The paper's recipe learns B; leave representation out, or use recipe='cpu'.")

    @classmethod
    def of(cls, arguments: dict[str, Any], agent: str) -> Self:
        if arguments.get("preset") == "paper":
            sizes = PAPER_PRESET["policy_kwargs"] | (arguments.get("policy_kwargs") or {})
            arguments = PAPER_PRESET | arguments | {"policy_kwargs": sizes}
        if arguments.get("recipe") == "paper" and arguments.get("representation") in (AUTO, None):
            arguments = arguments | {"representation": "learned"}
        return super().of(arguments, agent)


_UNUSED = {
    "learned": ("partition", "n_coordinates"),
    "cells": (
        *("fourier_features", "n_fourier_features", "n_heads", "n_peaks", "orthonormality_weight", "smoothness_weight"),
        *("task_blend", "tau", "bc_weight", "value_weight", "n_sweeps", "limit_actions"),
    ),
}
#: What "auto" becomes for a learned `B`, for cells that are patches, and for cells that are states.
_DEFAULTS = {
    "learning_rate": (3e-3, 6e-3, 6e-3),
    "annealing": (0.5, 1.0, 1.0),
    "batch_size": (256, 512, 512),
    "expectile": (0.9, 0.9, 0.98),
    "low_temperature": (2.0, 1.0, 4.0),
    "guidance": (2.0, 1.0, 1.0),
    "subgoal_steps": (8.0, 1.0, 1.0),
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
