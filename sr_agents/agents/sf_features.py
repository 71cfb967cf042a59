"""The features φ of a transition, and the weights `w` for which a reward is `φ·w`."""

from copy import deepcopy

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.policy import Blueprint
from sr_agents.agents.sf_generalist import action_terms, n_action_terms
from sr_agents.agents.sf_settings import SuccessorSettings
from sr_agents.agents.sf_updates import Transitions
from sr_agents.data.codec import ObservationCodec
from sr_agents.data.dataset import Dataset
from sr_agents.data.sampling import to_array, to_tensor
from sr_agents.losses import orthonormality_loss
from sr_agents.networks import Whitener, mlp
from sr_agents.tasks import RewardTask

_MAX_OBSERVATION_FEATURES = 64
_CHUNK = _N_CANDIDATE_GOALS = 1024
#: A state is at a goal while the cosine of their learned features is within about this of 1.
_GOAL_WIDTH = 0.02
# The given features are preferred: the learned ones only explain what those leave.
_RIDGE, _LEARNED_RIDGE = 1e-7, 1e-3


class Features(nn.Module):
    """φ(s, a, s') is the training reward, features of `a`, a constant, and given and learned features of `s'`.

    The given features are the user's, or else a small vector observation itself. The learned ones have length √d.
    """

    reward_scale: Tensor
    #: Whether the data has any reward, and any termination.
    rewarded: Tensor
    terminates: Tensor

    def __init__(self, blueprint: Blueprint, settings: SuccessorSettings) -> None:
        super().__init__()
        self.blueprint, self.function = blueprint, settings.features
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
        elif self.encoder.whitener.width <= _MAX_OBSERVATION_FEATURES:
            n_given = self.encoder.whitener.width
        #: Where each part lies in φ. The reward is at 0.
        self.constant = 1 + n_action_terms(actions)
        self.given = slice(self.constant + 1, self.constant + 1 + n_given)
        self.size = self.given.stop + settings.n_features
        self.learned = slice(self.given.stop, self.size)
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("rewarded", torch.tensor(False))
        self.register_buffer("terminates", torch.tensor(False))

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
            "smoothness_loss": functional.mse_loss(before, after),
            "orthonormality_loss": orthonormality_loss(after) / after.shape[1] + 1,
        }
        phi = self.of_transitions(batch.rewards, batch.actions, self.of_states(batch.next_observations, after.detach()))
        here, there = encoded.chunk(2)
        return here, there, phi, losses

    def of_array(self, observations: np.ndarray) -> Tensor:
        """`of_states` for any number of observations."""
        chunks = (observations[start : start + _CHUNK] for start in range(0, len(observations), _CHUNK))
        return torch.cat([self.of_states(to_tensor(chunk, self.blueprint.device)) for chunk in chunks])

    def of_goals(self, observations: np.ndarray) -> Tensor:
        """(n, d), the learned features alone."""
        return self.of_array(observations)[:, self.learned.start - self.constant :]

    def best_paid(self, task: RewardTask, n: int) -> Tensor:
        """The learned features (k, d) of up to `n` states that pay more than most, none of them near another."""
        order = np.argsort(-task.rewards, kind="stable")[:_N_CANDIDATE_GOALS]
        order = order[: max(1, (task.rewards[order] > np.median(task.rewards)).sum())]
        left = self.of_goals(task.observations[order])
        chosen = left[:0]
        while len(left) and len(chosen) < n:
            chosen = torch.cat([chosen, left[:1]])
            left = left[self.at_goals(left, left[:1])[:, 0] < 0.5]
        return chosen

    def regress(self, task: RewardTask, samples: RewardTask, goals: Tensor) -> tuple[Tensor, Tensor, float]:
        """Least squares of the task's rewards on φ and on being at each of `goals` (k, d).

        :return: the weights (1, size), what each goal pays besides (k,), and the share of the variance explained.
        """
        device, features = self.blueprint.device, self.of_array(task.observations)
        at_goals = self.at_goals(features[:, -goals.shape[1] :], goals)
        if task.actions is not None:
            paid = samples.rewards if len(samples.rewards) == len(task.rewards) else np.zeros_like(task.rewards)
            actions = to_tensor(self.blueprint.actions.encode(task.actions), device)
            features = self.of_transitions(to_tensor(paid.astype(np.float32), device), actions, features)
        inputs = torch.cat([features, at_goals], 1).cpu().double()  # not every device has float64
        rewards, shares = torch.tensor(task.rewards), torch.tensor(task.weights / task.weights.sum())
        ridge = torch.full((self.size + len(goals),), _RIDGE, dtype=torch.float64)
        ridge[self.learned] = _LEARNED_RIDGE
        weighted = inputs.T * shares
        weights = torch.linalg.solve(weighted @ inputs + ridge[-len(weighted) :].diag(), weighted @ rewards)
        variance = float(shares @ (rewards - shares @ rewards).square())
        explained = 1 - float(shares @ (inputs @ weights - rewards).square()) / variance if variance > 1e-12 else 1.0
        weights = functional.pad(weights.float(), (len(ridge) - len(weights), 0)).to(device)
        return weights[None, : self.size], weights[self.size :], explained

    def concerns(self, task: RewardTask, explained: float) -> list[str]:
        # A narrow reward of states is mostly unexplained too, but there the blurred one still leads to the right place.
        if task.actions is None or explained > 0.5:
            return []
        return [
            f"The features explain only {explained:.0%} of this reward's variance, so the policy may be poor; "
            "pass features= in which it is linear, or train on it as the env's reward."
        ]

    def at_goals(self, learned: Tensor, goals: Tensor) -> Tensor:
        """(n, k): 1 where a state's learned features are a goal's, and nearly 0 a short way off."""
        return ((learned @ goals.mT / goals.shape[-1] - 1) / _GOAL_WIDTH).clamp(-30, 0).exp()

    def goal_tasks(self, goals: Tensor) -> Tensor:
        """The tasks of staying at `goals` (k, d), as `Generalist` takes them."""
        return functional.pad(functional.pad(functional.normalize(goals), (self.learned.start, 0)), (0, 1), value=1.0)

    def reward_tasks(self, weights: Tensor) -> Tensor:
        """The tasks of maximising `φ·weights`, as `Generalist` takes them."""
        return functional.pad(functional.normalize(self.decisive(weights)), (0, 1))

    def decisive(self, weights: Tensor) -> Tensor:
        """`weights` (n, size) less the constant, which changes no policy unless episodes terminate."""
        weights = weights.clone()
        weights[:, self.constant] *= self.terminates
        return weights

    def in_user_units(self, successors: Tensor) -> Tensor:
        """From sums (..., size) of φ to those of the user's features, or else of the learned ones."""
        if self.whitener is None:
            return successors[..., self.learned]
        steps = successors[..., self.constant, None]
        return successors[..., self.given] * self.whitener.scale + steps * self.whitener.mean

    def statistics(self) -> list[Tensor]:
        """The means and scales that `fit` sets."""
        whiteners = filter(None, (self.encoder.whitener, self.whitener))
        return [self.reward_scale, *(values for whitener in whiteners for values in (whitener.mean, whitener.scale))]

    def fit(self, data: Dataset) -> None:
        states, rewards = data.states, data.rewards
        self.encoder.whitener.fit(states)
        if self.whitener is not None:
            self.whitener.fit(self._call(states[:: 1 + len(states) // 20_000]))
        self.reward_scale.fill_(float(np.sqrt(np.square(rewards, dtype=float).mean())) or 1.0)
        self.rewarded.fill_(bool(rewards.any()))
        self.terminates.fill_(bool(data.terminated.any()))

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
