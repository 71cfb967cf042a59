"""Training ChainSwitch: the slow coordinates and the graph have closed forms, and the low level is regressed."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sr_agents.agents.chain.policy import ChainPolicy, bearing
from sr_agents.agents.learner import Descent, Learner, Metrics, Phase
from sr_agents.data.dataset import Dataset
from sr_agents.data.distinct import distinct_states
from sr_agents.data.sampling import Sampler
from sr_agents.losses import advantage_weighted_loss
from sr_agents.planning.action_graph import coasting_share, exact_graph, needs_actions, smoothed_graph
from sr_agents.planning.plans import Planner
from sr_agents.planning.slow_features import full_projection, slow_projection
from sr_agents.planning.steering_graph import steering_graph

#: An action is judged by the progress of this many steps, since one step of a legged body shows little.
_PROGRESS_STEPS = 4
_LOG_WEIGHT_CAP = 3.0
_NEAR_SHARE = 0.15
#: These rows get no subgoal, and teach what the data does anyway. `guidance` leans away from that.
_UNGUIDED_SHARE = 0.1


class SteeringBatch(NamedTuple):
    observations: Tensor
    actions: Tensor
    #: Where the data was a geometrically distributed time later, and a few steps later, relative to now: (n, 8).
    to_subgoal: Tensor
    moved: Tensor
    steps: Tensor


class ChainLearner(Learner):
    def __init__(self, policy: ChainPolicy) -> None:
        super().__init__()
        self.policy, self.settings = policy, policy.settings
        self.descents["low_level"] = Descent(policy.parameters())

    @property
    def phases(self) -> list[Phase]:
        return [Phase("low_level", 1.0, self.sample, self.update)]

    def default_budget(self, data: Dataset) -> int:
        actions = self.policy.blueprint.actions
        if self._finite_states(data) is not None:
            return 1_000  # the graph picks the actions; the low level only serves planning=False
        # A body with more joints takes longer to learn to steer; little data would only be learned by heart.
        needed = 1_400 * np.sqrt(min(self.policy.encoder.width, 40) * actions.size)
        return int(np.clip(round(min(needed, len(data) / 20), -3), 1_000, 24_000))

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        policy, settings = self.policy, self.settings
        policy.encoder.whitener.fit(data.states)
        index = rng.choice(len(data), min(len(data), 200_000, 2**25 // len(policy.projection)), replace=False)
        before, after = (
            policy.encoder.whitener.of_array(data.states[rows[index]]) for rows in (data.rows, data.next_rows)
        )
        actions, projection = policy.blueprint.actions, slow_projection(before, after).astype(np.float32)
        if (finite := self._finite_states(data)) is not None:
            graph = exact_graph(data, *finite, policy.points_of(finite[0], projection), actions, settings.gamma)
        else:
            points = policy.points_of(data.states, projection)
            graph = steering_graph(
                data, points, settings.max_landmarks, settings.horizon, settings.fringe_cost, settings.gamma, rng
            )
            coasting = coasting_share(data, points, actions)
            policy.rest_radius = 0.0 if actions.discrete else settings.rest_steps * coasting
            if needs_actions(data, coasting, actions, graph):
                projection = full_projection(before, after).astype(np.float32)
                points = policy.points_of(data.states, projection)
                graph = smoothed_graph(data, points, actions, settings.max_landmarks, settings.gamma, rng)
        policy.set_projection(projection, before)
        policy.planner = Planner(graph)

    def fit_part(self, data: Dataset, rng: np.random.Generator) -> None:
        warnings.warn(
            "The replay buffer is smaller than the data that this model was trained on, so its landmarks stay as they "
            "are for now; call load_replay_buffer first to add to that data.",
            stacklevel=2,
        )

    def _finite_states(self, data: Dataset) -> tuple[np.ndarray, np.ndarray] | None:
        return distinct_states(data.states) if self.policy.blueprint.actions.discrete else None

    def sample(self, sampler: Sampler) -> SteeringBatch:
        policy, n = self.policy, self.settings.batch_size
        index = sampler.indices(n)
        # Over a few steps a body mostly coasts, so most subgoals lie far enough ahead to show where it meant to go.
        half = self.settings.horizon / 2
        to_subgoal = sampler.geometric(n, half) + round(half) * (sampler.uniform(n) > _NEAR_SHARE)
        to_subgoal = to_subgoal.minimum(sampler.steps_left(index))
        steps = to_subgoal.clamp(max=_PROGRESS_STEPS)
        observations = sampler.observations(index)
        whiten, projection = policy.encoder.whitener, policy.tensor(policy.projection @ policy.axes)
        here = whiten(observations)
        offsets = [
            (whiten(sampler.next_observations(sampler.ahead(index, later))) - here) @ projection
            for later in (to_subgoal, steps)
        ]
        return SteeringBatch(observations, sampler.actions(index), offsets[0], offsets[1], steps)

    def update(self, batch: SteeringBatch) -> Metrics:
        policy = self.policy
        progress = (batch.to_subgoal.norm(dim=1) - (batch.to_subgoal - batch.moved).norm(dim=1)) / batch.steps
        subgoals = torch.cat(bearing(batch.to_subgoal), 1)
        subgoals[: int(_UNGUIDED_SHARE * len(subgoals))] = 0
        inputs = torch.cat([policy.encoder(batch.observations), subgoals], 1)
        log_likelihood = policy.low_level.log_likelihood(inputs, batch.actions)
        # A typical step has length 1, so that is the progress to beat.
        loss = advantage_weighted_loss(log_likelihood, progress - 1, self.settings.temperature, _LOG_WEIGHT_CAP)
        return {"low_level_loss": self.descents["low_level"].step(loss), "progress": progress.mean()}
