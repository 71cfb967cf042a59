"""SAC with hindsight experience replay (Andrychowicz et al. 2017), as SB3 provides it."""

from typing import Any

from stable_baselines3 import SAC, HerReplayBuffer


class HER(SAC):
    #: Asks a benchmark for the env's goal-conditioned form.
    goal_conditioned = True

    def __init__(self, policy: str, env: Any, **settings: Any) -> None:
        # Relabelling needs one finished episode.
        settings.setdefault("learning_starts", 1001)
        super().__init__(policy, env, replay_buffer_class=HerReplayBuffer, **settings)
