"""The actor-critic's hyperparameters."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field, FiniteFloat, InstanceOf, NonNegativeFloat, PositiveInt, StringConstraints
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.utils import LinearSchedule

from sr_agents.agents.parts.exploration import is_body, is_coverable, n_real_numbers
from sr_agents.agents.policy import Blueprint
from sr_agents.agents.settings import AUTO, DeepSettings, Flag, Schedule

_DECAYING_RATE = LinearSchedule(2e-3, 1.5e-4, 1.0)
CRITIC_SHAPE = ("n_critics", "n_atoms", "batch_norm", "width_factor")


@dataclass
class CriticSettings(DeepSettings):
    """For any agent that trains a critic by temporal differences."""

    batch_size: Annotated[int, Field(ge=2)] = 128
    #: Target networks move a share `tau` of the way to the trained ones, every `target_update_interval` updates.
    tau: Annotated[float, Field(gt=0, le=1)] = 0.03
    target_update_interval: PositiveInt = 1
    #: A critic's gradient is clipped to this length.
    max_grad_norm: Annotated[float | None, Field(gt=0)] = None

    default_net_arch: ClassVar[tuple[int, ...]] = (128, 128)

    @property
    def net_arch(self) -> list[int]:
        return self.widths("qf")

    def widths(self, part: str) -> list[int]:
        """As in SAC, `net_arch` may be `dict(pi=..., qf=...)`: the actor's layers, and those of every other network."""
        widths: Any = super().net_arch
        return widths[part] if isinstance(widths, dict) and set(widths) == {"pi", "qf"} else widths


@dataclass
class ActorCriticSettings(CriticSettings):
    learning_rate: float | Schedule = _DECAYING_RATE
    #: It follows the spaces, as the next four do; see `settle_for`.
    tau: float = AUTO
    #: How many critics there are, how many atoms each one's distribution of returns has (1: just its mean), and
    #: whether they normalise over the batch, in place of the layer.
    n_critics: PositiveInt = AUTO
    n_atoms: PositiveInt = AUTO
    batch_norm: Flag = AUTO
    #: How many times as wide as `net_arch` the actor's and the critics' layers are.
    width_factor: PositiveInt = AUTO
    #: As in SAC: what entropy is worth in the reward's units, or "auto" to learn that, or "auto_0.1" to start at 0.1.
    ent_coef: Annotated[
        Annotated[FiniteFloat, Field(ge=0)]
        | Annotated[str, StringConstraints(pattern=r"^auto_[0-9.]*[1-9][0-9.e-]*$")],
        Field(),
    ] = AUTO
    #: The entropy that a learned `ent_coef` aims for.
    target_entropy: Annotated[FiniteFloat, Field()] = AUTO
    #: As in SAC: added to Box actions, scaled to [-1, 1], while learning online.
    action_noise: Annotated[InstanceOf[ActionNoise] | None, Field()] = None
    #: The length of returns. "auto" is 1, or for Discrete actions online, 5 down to 2, or to 3 with atoms.
    n_steps: PositiveInt = AUTO
    #: Discrete actions: the critic learns the gaps between actions `1 / (1 - this)` times enlarged.
    gap_weight: Annotated[float, Field(ge=0, le=0.99)] = AUTO
    #: As in HER: how many hindsight goals there are for each goal that the episode did not achieve.
    n_sampled_goal: PositiveInt = 4
    #: Whether, after offline training on narrow logs, actions are limited to those that the logs try in each state.
    limit_actions: Flag = True
    #: Offline, with Box actions: how strongly the actor keeps to the data's actions.
    bc_weight: NonNegativeFloat = 0.0

    def settle_for(self, blueprint: Blueprint) -> None:
        """Many real numbers need the stronger critics. A few do as well with one that takes half the time."""
        if is_body(blueprint):
            is_wide = n_real_numbers(blueprint) > self.default_net_arch[0] / 2 and "net_arch" not in self.policy_kwargs
            self.settle(width_factor=1 + is_wide, n_critics=2, n_atoms=51, batch_norm=True, tau=0.04)
        elif blueprint.actions.discrete and not is_coverable(blueprint):
            self.settle(n_atoms=51, batch_norm=True, tau=0.04)
        self.settle(n_critics=1, n_atoms=1, batch_norm=False, width_factor=1, tau=0.06, gap_weight=0.5)
