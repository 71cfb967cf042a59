"""SAC with hindsight experience replay (Andrychowicz et al. 2017), as SB3 provides it."""

from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.torch_layers import CombinedExtractor


class _CostPerStep(HerReplayBuffer):
    """Pays 1 less. A real goal ends the episode and a relabelled one does not, so both must be worth 0."""

    def sample(self, *arguments: Any, **keywords: Any) -> Any:
        batch = super().sample(*arguments, **keywords)
        return batch._replace(rewards=batch.rewards - 1)


class WithGoalOffset(CombinedExtractor):
    """Scaled observations, and the squashed offset to the goal, which is hard to learn from two raw positions."""

    def __init__(self, space: spaces.Dict, scale: float = 1.0) -> None:
        super().__init__(space)
        self.scale = scale
        self._features_dim += spaces.flatdim(space["desired_goal"])

    def forward(self, observations: dict[str, torch.Tensor]) -> torch.Tensor:
        offset = (observations["desired_goal"] - observations["achieved_goal"]).flatten(1)
        return torch.cat([self.scale * super().forward(observations), offset.asinh()], 1)


class HER(SAC):
    #: Asks a benchmark for the env's goal-conditioned form.
    goal_conditioned = True

    def __init__(self, policy: str, env: Any, **settings: Any) -> None:
        # Relabelling needs one finished episode.
        settings.setdefault("learning_starts", 1001)
        super().__init__(policy, env, replay_buffer_class=_CostPerStep, **settings)
