"""Deep successor features with generalised policy improvement."""

from typing import Any

import numpy as np
from torch import nn

from sr_agents.agents.finetuning import TunableAgent
from sr_agents.agents.parts.actor_critic.exploration import NoisyExplorer
from sr_agents.agents.parts.actor_critic.settings import CRITIC_SHAPE
from sr_agents.agents.parts.exporting import InEnvUnits
from sr_agents.agents.policy import Blueprint
from sr_agents.agents.sf.learner import SFLearner
from sr_agents.agents.sf.policy import SFPolicy
from sr_agents.agents.sf.settings import SFSettings


class SF(TunableAgent):
    """Successor features (Barreto et al. 2017), for Discrete and Box actions. It stands in for DQN or SAC.

    `ψ(s, a, z) = E[Σ γ^t φ_t]` sums the features of transitions under the best policy for the reward `φ·z`. A new
    reward is regressed on the features, `r ≈ φ·w`, and the agent takes the action of `max_z ψ(s, a, z)·w`, after
    least-squares backups have sharpened those values. The env's reward is one of the features,
    so that task is exactly linear.
    """

    settings_class = SFSettings
    explorer_class = NoisyExplorer
    takes_transition_rewards = True
    policy: SFPolicy

    def _build(self, blueprint: Blueprint) -> tuple[SFPolicy, SFLearner]:
        self.settings.settle_for(blueprint)
        policy = SFPolicy(blueprint, self.settings).to(blueprint.device)
        return policy, SFLearner(policy, self.settings)

    def _take_parameters(self, parameters: dict[str, Any], exact_match: bool) -> None:
        weights, settings = parameters.get("policy", {}), self.settings
        shape = {name: weights[key].item() for name in CRITIC_SHAPE if (key := f"tables.{name}") in weights}
        changed = [name for name, value in shape.items() if getattr(settings, name) != value]
        if changed and set(changed) <= set(settings.left_to_data) and self.samples is None:
            vars(settings).update(shape)
            self._rebuild()
        super()._take_parameters(parameters, exact_match)

    def as_module(self) -> nn.Module:
        """As for any agent. In a goal env with no task set, the module takes each row's `desired_goal` too."""
        critic = self.policy.goal_critic
        if critic and critic.space.is_the_envs and self.samples and not self._active.request.is_given:
            return InEnvUnits(critic.as_module(None, self.policy.limits), self.blueprint, takes_goals=True)
        return super().as_module()

    def q_values(self, observation: Any) -> np.ndarray:
        """The current task's value of each Discrete action, or of the best continuous one."""
        return self._query(self.policy.q_values, observation)

    def successor_features(self, observation: Any) -> np.ndarray:
        """The discounted sum of `features`, or else of the learned ones, over the states arrived in from here on.

        It is for each Discrete action or the best continuous one, and then the current task's policy.
        """
        return self._query(self.policy.successor_features, observation)
