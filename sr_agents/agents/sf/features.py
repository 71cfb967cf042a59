"""The features φ of a transition, and the weights `w` for which a reward is `φ·w`."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.parts.action_terms import action_terms, n_action_terms
from sr_agents.agents.policy import Blueprint
from sr_agents.agents.sf.settings import SuccessorSettings
from sr_agents.data.batches import Transitions, to_array, to_tensor
from sr_agents.data.codec import ObservationCodec
from sr_agents.data.dataset import Dataset
from sr_agents.data.summary.distinct import distinct_states
from sr_agents.losses import orthonormality_loss, smoothness_loss
from sr_agents.networks.encoders import Whitener
from sr_agents.networks.heads import mlp
from sr_agents.tasks.rewards import typical_size

_MAX_OBSERVATION_FEATURES = 64
_CHUNK = 1024
#: A state is at a goal while the cosine of their learned features is within about this of 1.
_GOAL_WIDTH, _FINITE_GOAL_WIDTH = 0.1, 0.01


class Features(nn.Module):
    """φ(s, a, s') is the training reward, features of `a`, a constant, and given and learned features of `s'`.

    The given features are the user's, or else a small vector observation itself. The learned ones have length √d.
    """

    reward_scale: Tensor
    goal_width: Tensor
    #: Whether the data has any reward, and any termination.
    rewarded: Tensor
    terminates: Tensor

    def __init__(self, blueprint: Blueprint, settings: SuccessorSettings) -> None:
        super().__init__()
        self.blueprint, self.settings, self.function = blueprint, settings, settings.features
        self.encoder = blueprint.encoder(settings)
        self.layers = mlp(self.encoder.width, settings.net_arch, settings.n_features, settings.activation)
        codec, actions = blueprint.observations, blueprint.actions
        self.whitener: Whitener | None = None
        n_given = 0
        if self.function is not None:
            space = deepcopy(codec.space)
            space.seed(0)
            n_given = self._call(np.concatenate([codec.encode(space.sample())[0] for _ in range(2)])).shape[1]
            self.whitener = Whitener(ObservationCodec(spaces.Box(-np.inf, np.inf, (n_given,))))
        elif settings.choose("observation_features", self.encoder.whitener.width <= _MAX_OBSERVATION_FEATURES):
            n_given = self.encoder.whitener.width
        #: Where each part lies in φ. The reward is at 0.
        self.constant = 1 + n_action_terms(actions)
        self.given = slice(self.constant + 1, self.constant + 1 + n_given)
        self.size = self.given.stop + settings.n_features
        self.learned = slice(self.given.stop, self.size)
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("goal_width", torch.tensor(_GOAL_WIDTH))
        self.register_buffer("rewarded", torch.tensor(False))
        self.register_buffer("terminates", torch.tensor(False))

    @property
    def is_finite(self) -> bool:
        """What `finite_states` was at the latest `fit`."""
        return bool(self.goal_width < _GOAL_WIDTH)

    def embed(self, encoded: Tensor) -> Tensor:
        """The learned features (n, d) of encoded observations."""
        outputs = self.layers(encoded)
        return functional.normalize(outputs) * outputs.shape[1] ** 0.5

    def of_states(self, observations: Tensor, learned: Tensor | None = None) -> Tensor:
        """The part of φ from the constant on."""
        learned = self.embed(self.encoder(observations)) if learned is None else learned
        given = []
        if self.whitener is not None:
            values = self._call(to_array(observations, self.blueprint.observations))
            given = [self.whitener(to_tensor(values, learned.device))]
        elif self.given.stop > self.given.start:
            given = [self.encoder.whitener(observations)]
        return torch.cat([torch.ones_like(learned[:, :1]), *given, learned], 1)

    def of_transitions(self, rewards: Tensor, actions: Tensor, of_states: Tensor) -> Tensor:
        """φ, (n, size)."""
        of_actions = action_terms(actions, self.blueprint.actions)
        return torch.cat([rewards[:, None] / self.reward_scale, of_actions, of_states], 1)

    def of_batch(self, batch: Transitions) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
        """The encoded observations and next observations, φ with no gradient, and the losses that train φ.

        Together the losses make the learned features the graph Laplacian's smoothest eigenvectors (Wu et al. 2019).
        Orthonormality is what stops them from collapsing.
        """
        encoded = self.encoder.once_each(torch.cat([batch.observations, batch.next_observations]))
        before, after = self.embed(encoded).chunk(2)
        losses = {
            "smoothness_loss": smoothness_loss(before, after) / after.shape[1],
            "orthonormality_loss": orthonormality_loss(after) / after.shape[1] + 1,
        }
        phi = self.of_transitions(batch.rewards, batch.actions, self.of_states(batch.next_observations, after.detach()))
        here, there = encoded.chunk(2)
        return here, there, phi, losses

    def of_array(self, observations: np.ndarray) -> Tensor:
        """`of_states` for any number of observations."""
        return self.in_chunks(self.of_states, observations)

    def in_chunks(self, network: Callable[[Tensor], Tensor], observations: np.ndarray) -> Tensor:
        """`network` on any number of observations. Unlike with `Runner`, the result stays a tensor on the device."""
        return torch.cat([network(chunk) for chunk in to_tensor(observations, self.blueprint.device).split(_CHUNK)])

    def of_goals(self, observations: np.ndarray) -> Tensor:
        """(n, d), the learned features alone."""
        return self.in_chunks(lambda states: self.embed(self.encoder(states)), observations)

    def at_goals(self, learned: Tensor, goals: Tensor) -> Tensor:
        """(n, k): 1 where a state's learned features are a goal's, and nearly 0 a short way off."""
        return ((learned @ goals.T / goals.shape[1] - 1) / self.goal_width).clamp(-30, 0).exp()

    def goal_tasks(self, goals: Tensor) -> Tensor:
        """The tasks of staying at `goals` (k, d), as `UniversalSF` takes them."""
        return functional.pad(functional.pad(functional.normalize(goals), (self.learned.start, 0)), (0, 1), value=1.0)

    def reward_tasks(self, weights: Tensor) -> Tensor:
        """The tasks of maximising `φ·weights`, as `UniversalSF` takes them."""
        return functional.pad(functional.normalize(self.decisive(weights)), (0, 1))

    def decisive(self, weights: Tensor) -> Tensor:
        """`weights` (n, size) less the constant, which changes no policy unless episodes terminate."""
        weights = weights.clone()
        weights[:, self.constant] *= self.terminates
        return weights

    def constant_return(self, weights: Tensor, gamma: float) -> Tensor:
        """(n, 1): the discounted sum of what `decisive` leaves out."""
        return (weights - self.decisive(weights)).sum(1, keepdim=True) / (1 - gamma)

    def public(self, observations: np.ndarray) -> Tensor:
        """The user's features in their own units, or else the learned ones."""
        if self.function is None:
            return self.of_goals(observations)
        return to_tensor(self._call(observations), self.blueprint.device)

    def statistics(self) -> list[Tensor]:
        """The means and scales that `fit` sets."""
        whiteners = filter(None, (self.encoder.whitener, self.whitener))
        return [self.reward_scale, *(values for whitener in whiteners for values in whitener.buffers(False))]

    def fit(self, data: Dataset) -> None:
        states = data.states
        self.encoder.whitener.fit(states)
        if self.whitener is not None:
            self.whitener.fit(self._call(states[:: 1 + len(states) // 20_000]))
        self.rewarded.fill_(False)
        self.terminates.fill_(False)
        self.note_kinds(data)
        is_finite = self.settings.choose("finite_states", distinct_states(states) is not None)
        self.goal_width.fill_(_FINITE_GOAL_WIDTH if is_finite else _GOAL_WIDTH)

    def note_kinds(self, data: Dataset) -> None:
        """Take in whether `data` has rewards and terminations, and keep all else that earlier data showed."""
        if not self.rewarded:
            self.reward_scale.fill_(typical_size(data.rewards))
        self.rewarded |= bool(data.rewards.any())
        self.terminates |= bool(data.terminated.any())

    def _call(self, observations: np.ndarray) -> np.ndarray:
        assert self.function is not None
        values = np.asarray(self.function(self.blueprint.observations.decode(observations)), np.float32)
        if values.ndim != 2 or len(values) != len(observations) or not values.shape[1]:
            raise ValueError(
                f"features gave shape {values.shape} for a batch of {len(observations)} observations; "
                "it must give a row of features for each."
            )
        if not np.isfinite(values).all():
            raise ValueError("features gave NaN or infinity; it must give finite numbers.")
        return values
