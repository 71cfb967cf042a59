"""The tabular successor representation as an SB3 agent."""

from typing import Any

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv

from sr_agents.agents.base import Agent
from sr_agents.agents.loop import Run
from sr_agents.agents.policy import Blueprint
from sr_agents.agents.sr.learning import TabularExplorer, TabularLearner
from sr_agents.agents.sr.policy import SRSettings, TabularPolicy
from sr_agents.common.limits import require_dense_fits
from sr_agents.tabular.options import Eigenoption, discover_options
from sr_agents.tasks.task import RewardTask


class SR(Agent):
    """The successor representation (Dayan 1993), for finite observations and actions.

    It counts transitions. For each task it runs policy iteration on the SR, `V = (I - γP)^-1 r`, with sparse solves, so
    it acts optimally for the data seen. See `SRSettings` for the keyword arguments.
    """

    settings_class = SRSettings
    explorer_class = TabularExplorer
    policy_names = ("MlpPolicy", "TabularPolicy", "MultiInputPolicy")
    takes_transition_rewards = True

    policy: TabularPolicy
    learner: TabularLearner
    _fitted_at = 0

    def _build(self, blueprint: Blueprint) -> tuple[TabularPolicy, TabularLearner]:
        policy = TabularPolicy(blueprint, self.settings)
        return policy, TabularLearner(policy)

    def q_values(self, observation: Any) -> np.ndarray:
        """(..., n_actions) `Q(s, a) = E[V(s')]`. An action never tried has a value no higher than any other."""
        return self._query(self.policy.q_values, observation)

    def successor_features(self, observation: Any) -> np.ndarray:
        """(..., n_actions, n_observations) the discounted visits after each action, so that `Q = ψ r`."""
        return self._query(self.policy.successor_features, observation)

    def successor_matrix(self) -> np.ndarray:
        """The SR (n_observations, n_observations) of the policy that gathered the data, whatever the task."""
        self._require_trained()
        if td := self.policy.td:
            return td.matrix.copy()
        model, size = self.policy.model, self.policy.index.size
        require_dense_fits("The successor matrix", size**2)
        matrix = np.eye(size)
        matrix[np.ix_(model.states, model.states)] = model.successor_operator() @ np.eye(len(model.states))
        return matrix

    def eigenoptions(self, k: int) -> list[Eigenoption]:
        """`k` options: up and down the SR's second eigenvector, then its third, and so on."""
        self._require_trained()
        model, size, learned = self.policy.model, self.policy.index.size, self.policy.learned_successors()
        successors = model.successor_operator() if learned is None else learned
        options = discover_options(successors, k, model.steps, model.gains)
        require_dense_fits("The options", k * size)
        return [option.placed(model.states, size) for option in options]

    def set_env(self, env: GymEnv | str, force_reset: bool = True) -> None:
        """Use another env with the same spaces. Its walls may differ, so `learn` tries every action again."""
        super().set_env(env, force_reset)
        self.policy.counts.changed_at = self.policy.counts.n_steps

    def get_parameters(self) -> dict[str, dict]:
        self._catch_up()
        return super().get_parameters()

    def _policy_loaded(self) -> None:
        super()._policy_loaded()
        self._fitted_at = -1 if self.policy.counts.n_steps else 0  # the samples come from the counts

    def _take_parameters(self, parameters: dict[str, Any], exact_match: bool) -> None:
        super()._take_parameters(parameters, exact_match)
        if "task" in parameters:
            self._fitted_at = self.policy.counts.n_steps

    def fit(self) -> RewardTask:
        self._fitted_at = self.policy.counts.n_steps
        return super().fit()

    def _sample(self, rng: np.random.Generator) -> RewardTask:
        # The counts outlive the replay buffer.
        self.policy.forget_plans()
        return self.policy.samples()

    def _train(
        self, run: Run, steps: int, callback: Any, log_name: str | None, reset: bool, progress_bar: bool
    ) -> None:
        self.learner.fit(self.replay_buffer, self.rng)  # a loaded buffer, before the explorer adds to it
        if reset:
            self.learner.position = 0
        super()._train(run, steps, callback, log_name, reset, progress_bar)

    def _encode(self, observation: Any) -> tuple[np.ndarray, np.ndarray | None, bool]:
        self._catch_up()
        return super()._encode(observation)

    def _catch_up(self) -> None:
        """Take in the steps since the last fit, for a callback or after an interrupted run."""
        if self._fitted_at != self.policy.counts.n_steps:
            self.fit()

    def _require_trained(self) -> None:
        self._catch_up()
        self.trained_samples()
