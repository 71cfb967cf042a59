"""How the actor-critic explores."""

import numpy as np
from stable_baselines3.common.noise import VectorizedActionNoise

from sr_agents.agents.parts.actor_critic.settings import ActorCriticSettings
from sr_agents.agents.parts.exploration import Explorer, is_body
from sr_agents.agents.policy import Policy
from sr_agents.data.collector import Collector


class NoisyExplorer(Explorer):
    """The usual exploration, with SB3's `action_noise` on top."""

    settings: ActorCriticSettings
    _noise: VectorizedActionNoise | None = None

    def __init__(self, policy: Policy, settings: ActorCriticSettings, n_envs: int, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, n_envs, rng)
        if is_body(policy.blueprint):
            self._longest_hold = 1

    def act(self, collector: Collector, progress: float) -> np.ndarray:
        actions, noise = super().act(collector, progress), self.settings.action_noise
        if noise is None:
            return actions
        if self._noise is None:
            base = noise.base_noise if isinstance(noise, VectorizedActionNoise) else noise
            self._noise = VectorizedActionNoise(base, len(actions))
        self._noise.reset(collector.starts.nonzero()[0])
        # SB3's noise draws from NumPy's global generator, which a seeded model neither follows nor disturbs.
        theirs = np.random.get_bit_generator()
        np.random.set_bit_generator(self.rng.bit_generator)
        try:
            return (actions + self._noise().reshape(len(actions), -1)).clip(-1, 1).astype(np.float32)
        finally:
            np.random.set_bit_generator(theirs)
