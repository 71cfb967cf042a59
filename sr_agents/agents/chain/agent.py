"""ChainSwitch, our extension of switching successor measures: it chains switches over landmarks."""

from typing import Any

import numpy as np

from sr_agents.agents.base import Agent
from sr_agents.agents.chain.learner import ChainLearner
from sr_agents.agents.chain.policy import ChainPolicy
from sr_agents.agents.chain.settings import ChainSettings
from sr_agents.agents.parts.low_level import steering_net_arch
from sr_agents.agents.policy import Blueprint


class ChainSwitch(Agent):
    """Plans any goal or reward over landmarks, and steers from one subgoal to the next.

        V(u) = max(stay(u), max_w [R(u → w) + reach_discount(u, w) V(w)])

    The settings are those of `ChainSettings`.
    """

    settings_class = ChainSettings
    policy: ChainPolicy

    def _build(self, blueprint: Blueprint) -> tuple[ChainPolicy, ChainLearner]:
        self.settings.policy_kwargs.setdefault("net_arch", steering_net_arch(blueprint.actions))
        policy = ChainPolicy(blueprint, self.settings)
        return policy, ChainLearner(policy)

    def subgoal(self, observation: Any) -> np.ndarray | dict[str, np.ndarray]:
        """The observation that the agent heads for from one observation, or from each of a batch."""
        return self._query_observations(self.policy.subgoal, observation)
