"""Training ChainSwitch: the slow coordinates and the graph have closed forms, and the low level is regressed."""

import warnings
from functools import partial

import numpy as np

from sr_agents.agents.chain.action_graph import action_menu, exact_graph, needs_actions, smoothed_graph
from sr_agents.agents.chain.policy import ChainPolicy
from sr_agents.agents.chain.steering_graph import steering_graph
from sr_agents.agents.learner import Learner, Metrics, Phase
from sr_agents.agents.parts.low_level import SteeringBatch
from sr_agents.data.dataset import Dataset
from sr_agents.data.summary.distinct import distinct_states
from sr_agents.data.summary.motion import coasting_share
from sr_agents.data.summary.slow_features import full_projection, slow_projection
from sr_agents.networks.optimizer import Descent


class ChainLearner(Learner):
    def __init__(self, policy: ChainPolicy) -> None:
        super().__init__()
        self.policy, self.settings = policy, policy.settings
        self.descents["low_level"] = Descent(policy.parameters())

    @property
    def phases(self) -> list[Phase]:
        sample = partial(self.policy.steering_batch, n=self.settings.batch_size, horizon=self.settings.horizon)
        return [Phase("low_level", 1.0, sample, self.update)]

    def default_budget(self, data: Dataset) -> int:
        if self._finite_states(data) is not None:
            return 1_000  # the graph picks the actions; the low level only serves planning=False
        return self.policy.steering_budget(data)

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        policy, settings = self.policy, self.settings
        before, after = policy.embedding.whitened_steps(data, rng)
        actions, kind, k = policy.blueprint.actions, settings.given("graph"), settings.given("n_coordinates")
        if kind == "smoothed" and action_menu(actions) is None:
            raise ValueError("graph='smoothed' needs Discrete actions, or a Box of up to 2 entries; leave graph out.")
        projection = slow_projection(before, after, k).astype(np.float32)
        if (finite := self._finite_states(data)) is not None:
            graph = exact_graph(data, *finite, policy.embedding(finite[0], projection), actions, settings.gamma)
        else:
            points = policy.embedding(data.states, projection)
            graph, coasting = steering_graph(data, points, settings, rng), coasting_share(data, points, actions)
            policy.rest_radius = 0.0 if actions.discrete else settings.rest_steps * coasting
            if kind == "smoothed" or (not kind and needs_actions(data, coasting, actions, graph)):
                projection = full_projection(before, after, k).astype(np.float32)
                graph = smoothed_graph(data, policy.embedding(data.states, projection), actions, settings, rng)
        policy.embedding.set_projection(projection, before)
        policy.set_graph(graph)

    def fit_part(self, data: Dataset, rng: np.random.Generator) -> None:
        warnings.warn(
            "The replay buffer is smaller than the data that this model was trained on, so its landmarks stay as they "
            "are for now; call load_replay_buffer first to add to that data.",
            stacklevel=2,
        )

    def _finite_states(self, data: Dataset) -> tuple[np.ndarray, np.ndarray] | None:
        """The distinct states and each row's, if the graph is to be exact."""
        kind = self.settings.given("graph")
        finite = (
            distinct_states(data.states) if self.policy.blueprint.actions.discrete and kind in (None, "exact") else None
        )
        if kind == "exact" and finite is None:
            raise ValueError("graph='exact' needs Discrete actions and states that repeat; leave graph out.")
        return finite

    def update(self, batch: SteeringBatch) -> Metrics:
        loss, progress = self.policy.steering_loss(batch, self.settings.temperature)
        return {"low_level_loss": self.descents["low_level"].step(loss), "progress": progress.mean()}
