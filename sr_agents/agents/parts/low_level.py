"""The low level that steers: it sees the state and the bearing of a subgoal, and is regressed on the data's actions."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.parts.embedding import EmbeddingPolicy
from sr_agents.agents.policy import Blueprint, Rng
from sr_agents.agents.settings import DeepSettings
from sr_agents.data.batches import Sampler
from sr_agents.data.codec import ActionCodec
from sr_agents.data.dataset import Dataset
from sr_agents.data.summary.slow_features import MAX_COORDINATES
from sr_agents.losses import advantage_weighted_loss
from sr_agents.networks.heads import Actor

#: An action is judged by the progress of this many steps, since one step of a legged body shows little.
_PROGRESS_STEPS = 4
_LOG_WEIGHT_CAP = 3.0
_NEAR_SHARE = 0.15
#: These rows get no subgoal, and teach what the data does anyway. Guidance extrapolates away from that.
_UNGUIDED_SHARE = 0.1
_ARRIVAL = 3.0


class SteeringBatch(NamedTuple):
    observations: Tensor
    actions: Tensor
    #: Where the data was a geometrically distributed time later, and a few steps later, relative to now: (n, 8).
    to_subgoal: Tensor
    moved: Tensor
    steps: Tensor


def steering_net_arch(actions: ActionCodec) -> list[int]:
    """A body with joints needs a wide low level. One that steers in a plane does not, and is quicker without."""
    return [96 if actions.discrete or actions.size <= 2 else 160] * 3


class SteeringPolicy[Plan](EmbeddingPolicy[Plan]):
    """A policy that picks subgoals in slow coordinates, and leaves the way to each to `low_level`."""

    saved: ClassVar[tuple[str, ...]] = ("rest_radius",)

    def __init__(self, blueprint: Blueprint, settings: DeepSettings) -> None:
        super().__init__(blueprint, settings)
        inputs = self.encoder.width + MAX_COORDINATES + 1
        self.low_level = Actor(inputs, blueprint.actions, settings.net_arch, settings.activation)
        #: How near the plan's end the agent rests, in slow coordinates.
        self.rest_radius = 0.0

    def embed(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The low level's view of each observation, and its slow coordinates."""
        encoded = self.encoder.of_array(observations)
        return encoded, self.embedding(observations) if self.encoder.learned else encoded @ self.embedding.projection

    def steer(self, encoded: np.ndarray, offsets: np.ndarray, guidance: float, rng: Rng) -> np.ndarray:
        """Actions toward subgoals `offsets` away. `guidance` multiplies their effect (Ho and Salimans 2022)."""
        (n, width), low_level, passes = encoded.shape, self.low_level, 1 if guidance == 1 else 2
        inputs = np.zeros((passes, n, width + MAX_COORDINATES + 1), np.float32)
        inputs[:, :, :width] = encoded
        inputs[0, :, width:-1], inputs[0, :, -1:] = _bearing(offsets @ self.embedding.axes)
        outputs = self.run(low_level.layers, inputs.reshape(passes * n, inputs.shape[2]))
        squared_gaps = np.vecdot(offsets, offsets)[:, None]
        if passes == 2:
            outputs = _amplified(outputs[:n], outputs[n:], squared_gaps, guidance)
        return low_level.choose(outputs if low_level.discrete else outputs * (squared_gaps > 0), rng)

    def steering_budget(self, data: Dataset) -> int:
        # A body with more joints takes longer to learn to steer; little data would only be learned by heart.
        needed = 1_400 * np.sqrt(min(self.encoder.width, 40) * self.blueprint.actions.size)
        return int(np.clip(round(min(needed, len(data) / 20), -3), 1_000, 24_000))

    def steering_batch(self, sampler: Sampler, n: int, horizon: int) -> SteeringBatch:
        index = sampler.indices(n)
        # Over a few steps a body mostly coasts, so most subgoals lie far enough ahead to show where it meant to go.
        half = horizon / 2
        to_subgoal = sampler.steps_to_goals(index, half) + round(half) * (sampler.uniform(n) > _NEAR_SHARE)
        to_subgoal = to_subgoal.minimum(sampler.steps_left(index))
        steps = to_subgoal.clamp(max=_PROGRESS_STEPS)
        observations = sampler.observations(index)
        whiten, projection = self.encoder.whitener, self.tensor(self.embedding.projection @ self.embedding.axes)
        here = whiten(observations)
        offsets = [
            (whiten(sampler.observations_after(index, later)) - here) @ projection for later in (to_subgoal, steps)
        ]
        return SteeringBatch(observations, sampler.actions(index), offsets[0], offsets[1], steps)

    def steering_loss(self, batch: SteeringBatch, temperature: float, guidance: float = 1.0) -> tuple[Tensor, Tensor]:
        """The regression's loss, and each row's speed toward its subgoal.

        `guidance` amplifies Box actions before they are regressed, so that `steer` then needs one pass and not two.
        """
        progress = (batch.to_subgoal.norm(dim=1) - (batch.to_subgoal - batch.moved).norm(dim=1)) / batch.steps
        subgoals = torch.cat(_bearing(batch.to_subgoal), 1)
        n_unguided, actions = int(_UNGUIDED_SHARE * len(subgoals)), batch.actions
        subgoals[:n_unguided] = 0
        inputs = torch.cat([self.encoder(batch.observations), subgoals], 1)
        if guidance != 1:
            with torch.no_grad():
                habits = self.low_level(functional.pad(inputs[:, : self.encoder.width], (0, subgoals.shape[1])))
                squared_gaps = batch.to_subgoal.square().sum(1, keepdim=True)
                squared_gaps[:n_unguided] = 0
                actions = _amplified(actions, habits, squared_gaps, guidance)
        log_likelihood = self.low_level.log_likelihood(inputs, actions)
        # A typical step has length 1, so that is the progress to beat.
        return advantage_weighted_loss(log_likelihood, progress - 1, temperature, _LOG_WEIGHT_CAP), progress


def steered(
    batch: Any, offsets_of: nn.Module, encoder: nn.Module, axes: Tensor, low_level: Actor, guidance: float
) -> Tensor:
    """`SteeringPolicy.steer` with no `rng`, in torch."""
    encoded, offsets = encoder(batch), offsets_of(batch)
    outputs = low_level(torch.cat([encoded, *_bearing(offsets @ axes)], 1))
    squared_gaps = offsets.square().sum(1, keepdim=True)
    if guidance != 1:
        habits = low_level(functional.pad(encoded, (0, MAX_COORDINATES + 1)))
        outputs = _amplified(outputs, habits, squared_gaps, guidance)
    return outputs.argmax(1) if low_level.discrete else outputs * (squared_gaps > 0)


def _bearing(offsets: Any) -> tuple[Any, Any]:
    """How the low level sees subgoals `offsets` (n, 8) away: a direction and a nearness. For NumPy and torch alike."""
    distance = ((offsets * offsets).sum(1)[:, None] + 1) ** 0.5  # the 1 makes the direction fade on arrival
    return 2 * offsets / distance, 3 / distance**0.5


def _amplified(guided: Any, unguided: Any, squared_gaps: Any, guidance: float) -> Any:
    # On arrival there is nothing to amplify, and moving away from the data's habits would push the agent off.
    return guided + (guidance - 1) * (squared_gaps / _ARRIVAL**2).clip(None, 1) * (guided - unguided)
