"""Forward-backward representations (Touati and Ollivier 2021)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sr_agents.agents.fb.base import LatentAgent
from sr_agents.agents.fb.cells.greedy import MAX_STATES, GreedyLearner, GreedyPolicy
from sr_agents.agents.fb.classic_learner import ActionLearner
from sr_agents.agents.fb.classic_policy import ActionPolicy
from sr_agents.agents.fb.settings import FBSettings
from sr_agents.agents.finetuning import TunableAgent
from sr_agents.agents.learner import Learner
from sr_agents.agents.policy import Blueprint, Policy


class FB(LatentAgent, TunableAgent):
    """Learns the successor measure of the best policy for every task `z`, as a product of two networks.

        M^z(s, a, ds') = d F(s, a, z)·B(s') ρ(ds'),    π_z(s) = argmax_a F(s, a, z)·z,    z ∝ E[r B]

    The settings are those of `FBSettings`.
    """

    settings_class = FBSettings
    takes_transition_rewards = True
    max_finite_states, has_patches = MAX_STATES, False
    policy: ActionPolicy | GreedyPolicy

    def _build(self, blueprint: Blueprint) -> tuple[Policy, Learner]:
        settings = self.settings
        if settings.representation == "cells":
            greedy = GreedyPolicy(blueprint, settings).to(blueprint.device)
            return greedy, GreedyLearner(greedy)
        policy = ActionPolicy(blueprint, settings).to(blueprint.device)
        return policy, ActionLearner(policy)

    def q_values(self, observation: Any, action: Any = None) -> np.ndarray:
        """The current task's return after `action`, from the first arrival on.

        With no `action`, it is for every discrete action, (..., actions), or for the policy's own continuous one.
        """
        return self._query_after(self.policy.q_values, observation, action)

    def successor_features(self, observation: Any, action: Any = None) -> np.ndarray:
        """The discounted sum of `features` from the first arrival on, (..., d). It takes actions as `q_values` does."""
        return self._query_after(self.policy.successor_features, observation, action)

    def successor_density(self, observation: Any, targets: Any, action: Any = None) -> np.ndarray:
        """The discounted number of arrivals in each of `targets`, divided by its share of the data, (..., targets)."""
        targets, _ = self.blueprint.observations.encode(targets, "targets array")
        return self._query_after(partial(self.policy.successor_density, targets=targets), observation, action)

    def _query_after(self, function: Callable[..., np.ndarray], observation: Any, action: Any) -> np.ndarray:
        def after(plan: Any, observations: np.ndarray) -> np.ndarray:
            if action is None:
                return function(plan, observations, None)
            codec = self.blueprint.actions
            actions, _ = codec.field.encode(action, "action")
            if len(actions) != len(observations):
                raise ValueError(
                    f"There are {len(actions)} actions for {len(observations)} observations; give one each."
                )
            return function(plan, observations, codec.encode(actions))

        return self._query(after, observation)
