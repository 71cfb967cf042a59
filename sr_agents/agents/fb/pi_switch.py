"""FB π-Switch (Stojanovic and Proutiere 2026, arXiv:2605.13207)."""

import warnings
from typing import Any, Self

import numpy as np
import torch

from sr_agents import formulas
from sr_agents.agents.fb.base import LatentAgent
from sr_agents.agents.fb.cells.switch_learner import CellSwitchLearner
from sr_agents.agents.fb.cells.switch_policy import CellSwitchPolicy
from sr_agents.agents.fb.paper import PaperLearner
from sr_agents.agents.fb.settings import FBPiSwitchSettings
from sr_agents.agents.fb.switch_learner import TwoStageLearner
from sr_agents.agents.fb.switch_policy import SwitchPolicy
from sr_agents.agents.learner import Learner
from sr_agents.agents.policy import Blueprint, Policy
from sr_agents.data.dataset import Dataset


class FBPiSwitch(LatentAgent):
    """Action-free forward-backward representations, a low level for any task, and a high level that picks a subgoal.

        A(s, w) = V^{π_w}(s) + reach_discount(s, w) (V^π(w) - V^{π_w}(w)) - V^π(s)

    The settings are those of `FBPiSwitchSettings`. `preset="paper"` is the paper's recipe.
    """

    settings_class = FBPiSwitchSettings
    policy: SwitchPolicy | CellSwitchPolicy
    learner: TwoStageLearner | CellSwitchLearner

    def _build(self, blueprint: Blueprint) -> tuple[Policy, Learner]:
        settings = self.settings
        if settings.representation == "cells":
            over_cells = CellSwitchPolicy(blueprint, settings).to(blueprint.device)
            return over_cells, CellSwitchLearner(over_cells)
        policy = SwitchPolicy(blueprint, settings).to(blueprint.device)
        return policy, PaperLearner(policy) if settings.recipe == "paper" else TwoStageLearner(policy)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "high_level" and value == "learned" and self._n_updates and not self.policy.high_level_ready:
            warnings.warn("The high level is untrained, so it stays off; call learn_high_level.", stacklevel=2)

    def _take_parameters(self, parameters: dict[str, Any], exact_match: bool) -> None:
        # `guidance` decides whether a learned low level has a second head, and may have been changed since.
        guided = parameters.get("policy", {}).get("tables.guided")
        if isinstance(self.policy, SwitchPolicy) and guided is not None and bool(guided) != self.policy.guided:
            guidance, self.settings.guidance = self.settings.guidance, float(guided)
            self._rebuild()
            self.settings.guidance = guidance
        super()._take_parameters(parameters, exact_match)

    def learn_high_level(self, dataset: Dataset, total_timesteps: int | None = None, **arguments: Any) -> Self:
        """Run stage 2 alone, and switch the high level on. The arguments are those of `learn_offline`."""
        if self.samples is None:
            raise ValueError("The high level needs a trained low level; call learn or learn_offline first.")
        self.learner.high_level_only = True
        try:
            self.learn_offline(dataset, total_timesteps, **arguments)
        finally:
            self.learner.high_level_only = False
        self.settings.high_level = "learned"
        return self

    def successor_features(self, observation: Any) -> np.ndarray:
        """The discounted sum of `features` from `observation` on, itself included, under the current task's policy."""
        return self._query(self.policy.successor_features, observation)

    def subgoal(self, observation: Any) -> np.ndarray | dict[str, np.ndarray]:
        """The observation that the agent heads for: the centre of a cell, or the sample state whose `B` is nearest."""
        return self._query_observations(self.policy.subgoal, observation)

    def reach_discount(self, observation: Any, subgoal: Any) -> np.ndarray:
        """`E[γ^H]`, where `H` is the time to reach `subgoal`. Give one of each, one and a batch, or equal batches."""
        observations, subgoals, _, single = self._pairs(observation, subgoal)
        with torch.inference_mode():
            plan: Any = self.policy.plan_goals(subgoals, self.trained_samples())
            reach = self.policy.switching_terms_of(plan, observations, subgoals)["reach"]
        return reach[0] if single else reach

    def switching_advantage(self, observation: Any, subgoal: Any, proxy: bool = False) -> np.ndarray:
        """What the current task gains by going to `subgoal` first. It takes pairs as `reach_discount` does.

        `proxy` gives the authors' approximation. Where nothing terminates, both leave out the reward's median.
        """
        observations, subgoals, goals, single = self._pairs(observation, subgoal)
        with torch.inference_mode():
            plan = self._plan_for(goals)
            terms = self.policy.switching_terms_of(plan, observations, subgoals)
            advantage = formulas.switching_advantage(**terms, proxy=proxy)
        return advantage[0] if single else advantage

    def _pairs(self, observation: Any, subgoal: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, bool]:
        observations, goals, single = self._encode(observation)
        subgoals, single_subgoal = self.blueprint.observations.encode(subgoal, "subgoal")
        n = max(len(observations), len(subgoals))
        if {len(observations), len(subgoals)} - {1, n}:
            raise ValueError(f"There are {len(subgoals)} subgoals for {len(observations)} observations; give one each.")
        observations, subgoals = (batch.repeat(n // len(batch), 0) for batch in (observations, subgoals))
        return observations, subgoals, goals, single and single_subgoal
