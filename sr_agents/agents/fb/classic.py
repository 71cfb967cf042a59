"""Forward-backward representations (Touati and Ollivier 2021)."""

from typing import Any

import numpy as np
import torch

from sr_agents.agents.fb.base import LatentAgent
from sr_agents.agents.fb.classic_learner import ActionLearner
from sr_agents.agents.fb.classic_policy import ActionPolicy
from sr_agents.agents.fb.policy import LatentPlan
from sr_agents.agents.fb.settings import FBSettings
from sr_agents.agents.policy import Blueprint


class FB(LatentAgent):
    """Learns the successor measure of the best policy for every task `z`, as a product of two networks.

        M^z(s, a, ds') = d F(s, a, z)·B(s') ρ(ds'),    π_z(s) = argmax_a F(s, a, z)·z,    z ∝ E[r B]

    The settings are those of `FBSettings`.
    """

    settings_class = FBSettings
    takes_transition_rewards = True
    policy: ActionPolicy

    def _build(self, blueprint: Blueprint) -> tuple[ActionPolicy, ActionLearner]:
        policy = ActionPolicy(blueprint, self.settings).to(blueprint.device)
        return policy, ActionLearner(policy)

    def q_values(self, observation: Any, action: Any = None) -> np.ndarray:
        """The current task's return after `action`, from the first arrival on.

        With no `action`, it is for every discrete action, (..., actions), or for the policy's own continuous one.
        """

        def values(plan: LatentPlan, observations: np.ndarray) -> np.ndarray:
            return self.policy.values_of(plan, observations, self._after(plan, observations, action)).T

        return self._query(values, observation)

    def successor_features(self, observation: Any, action: Any = None) -> np.ndarray:
        """The discounted sum of `features` from the first arrival on, (..., d). It takes actions as `q_values` does."""

        def sums(plan: LatentPlan, observations: np.ndarray) -> np.ndarray:
            forward = self._after(plan, observations, action).movedim(-2, 0)
            return self.policy.features_of(forward)[..., : self.policy.d]

        return self._query(sums, observation)

    def successor_density(self, observation: Any, targets: Any, action: Any = None) -> np.ndarray:
        """The discounted number of arrivals in each of `targets`, divided by its share of the data, (..., targets)."""
        features = self.policy.features(self.blueprint.observations.encode(targets, "targets array")[0])

        def density(plan: LatentPlan, observations: np.ndarray) -> np.ndarray:
            forward = self._after(plan, observations, action).movedim(-2, 0)[..., : self.policy.d]
            return self.policy.d * forward.numpy(force=True) @ features.T

        return self._query(density, observation)

    def _after(self, plan: LatentPlan, observations: np.ndarray, action: Any) -> torch.Tensor:
        if action is None:
            return self.policy.after(plan, observations, None)
        codec = self.blueprint.actions
        actions, _ = codec.field.encode(action, "action")
        if len(actions) != len(observations):
            raise ValueError(f"There are {len(actions)} actions for {len(observations)} observations; give one each.")
        return self.policy.after(plan, observations, codec.encode(actions))
