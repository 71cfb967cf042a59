"""The hyperparameters of ChainSwitch."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveInt
from stable_baselines3.common.utils import LinearSchedule
from torch import nn

from sr_agents.agents.parts.embedding import NCoordinates
from sr_agents.agents.settings import AUTO, DeepSettings, Flag, Schedule

_DECAYING_RATE = LinearSchedule(6e-3, 5e-5, 1.0)


@dataclass
class ChainSettings(DeepSettings):
    #: The planner's discount. It suits episodes of about 1,000 steps.
    gamma: float = 0.999
    learning_rate: float | Schedule = _DECAYING_RATE
    batch_size: int = 512
    train_freq: int = 16
    #: False sends the low level straight to the goal, or to the best reward.
    planning: Flag = True
    #: "exact" makes each state a landmark. "smoothed" blends landmarks and picks actions. "steering" picks subgoals.
    graph: Literal["exact", "smoothed", "steering"] = AUTO
    #: How many slow coordinates and landmarks there are. "auto" takes at most `max_landmarks`.
    n_coordinates: NCoordinates = AUTO
    n_landmarks: PositiveInt = AUTO
    max_landmarks: PositiveInt = 1500
    #: How many of the data's steps a subgoal lies ahead.
    horizon: PositiveInt = 16
    #: How strongly routes avoid where the data is sparse, as it is along walls; 0 takes the shortest.
    fringe_cost: NonNegativeFloat = 3.0
    #: A body that coasts rests this near its target, since data that never rests cannot teach it to stop.
    rest_steps: NonNegativeFloat = 1.5
    #: How strongly the low level prefers actions that made progress; 0 is behaviour cloning.
    temperature: NonNegativeFloat = 1.0
    #: How much the subgoal's effect on the action is amplified, as in classifier-free guidance; 1 is not at all.
    guidance: NonNegativeFloat = 2.0

    default_activation: ClassVar[type[nn.Module]] = nn.SiLU
