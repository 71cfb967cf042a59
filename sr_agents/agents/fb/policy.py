"""What the forward-backward policies share: the backward map, and turning a task into a latent `z`.

`d F(s, z)·B(s')` is the density of the successor measure. So `z` stands for the reward `r_z(s) = B(s)ᵀ C⁻¹ z / d`,
where `C = E[B Bᵀ]`, and `F·z` is that reward's value. `FB` appends entries for the action to `F` and `z`.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.fb.networks import BackwardMap, FourierEncoder, on_sphere
from sr_agents.agents.fb.settings import LatentSettings
from sr_agents.agents.parts.exporting import Partial
from sr_agents.agents.parts.fitted_q import FittedValues
from sr_agents.agents.policy import Blueprint, Policy
from sr_agents.agents.settings import AUTO
from sr_agents.common.arrays import in_chunks, row_bytes
from sr_agents.tasks.concerns import PREFERS_TO_END
from sr_agents.tasks.rewards import RewardRegression, second_moment
from sr_agents.tasks.task import RewardTask

#: Added to the diagonal of `C`, whose eigenvalues average 1.
RIDGE = 1e-2
_SMALL_RIDGE = 1e-5
_SHORTCUT_GAIN = 0.2
_INPUTS_PER_CHUNK = 2**21
#: How much of a peak's `B` is added to `z` in each candidate policy, and from how many states each is valued.
_PEAK_WEIGHTS, _N_TRIAL_STATES = (0.5, 1.5, 5.0), 256
#: Below this share of the highest, a peak is more likely the projection's ringing.
_LEAST_PEAK = 0.3
#: A candidate must beat `z` by this share of its value, or it has more likely won by an error of `F`.
_LEAST_GAIN = 0.03
#: Two estimates of one reward's `z` have at least this cosine.
_SAME_REWARD = 0.5


@dataclass
class Projection:
    """A reward as the model sees it, `B(s')·weights + offset`. Without the offset, its value is `scale × F·z`."""

    weights: np.ndarray  # (1 or n, d)
    scale: np.ndarray  # (1 or n,)
    offset: float = 0.0
    #: The part of a transition's reward that depends on the state it leaves is `B(s)·departure`.
    departure: np.ndarray | None = None


@dataclass
class LatentPlan:
    #: The `z` that picks the policy, and the `z` that stands for the reward: (1 or n, size), of length √d.
    latents: Tensor
    reward_latents: Tensor
    samples: RewardTask
    #: Acting has no use for it, so a goal's is computed when a value is first asked for.
    projection: Projection | None = None
    concerns: tuple[str, ...] = ()
    is_goal: bool = False
    #: `B` of the states that subgoals are shown as, once one has been asked for.
    candidate_features: np.ndarray | None = None
    #: For a reward on transitions, which `B` cannot express: the values from least-squares backups.
    fitted: FittedValues | None = None


class LatentPolicy(Policy[LatentPlan]):
    covariance: Tensor
    precision: Tensor
    shortcut: Tensor
    reward_latent: Tensor
    saved: ClassVar[tuple[str, ...]] = ("terminates", "final_states")

    def __init__(
        self, blueprint: Blueprint, settings: LatentSettings, n_action_features: int = 0, constant: bool = True
    ) -> None:
        super().__init__(blueprint)
        self.settings, self.d = settings, settings.latent_dim
        #: The length of `F` and `z`.
        self.size = self.d + n_action_features
        self.encoder = FourierEncoder(blueprint.encoder(settings), settings.n_fourier_features)
        self.backward_map = BackwardMap(self.encoder.width, settings, constant)
        #: A running estimate of `C`, and `C⁻¹ / d`. The entries for actions stay those of the identity.
        self.register_buffer("covariance", torch.eye(self.size))
        self.register_buffer("precision", torch.eye(self.size) / self.d)
        #: `C⁻¹` for states alone, scaled so that `F`'s outputs stay near 1 at any horizon. See `ForwardMap`.
        self.register_buffer("shortcut", torch.zeros(self.size, self.size))
        #: A running estimate of the training reward's `z`, on which half of all rows train.
        self.register_buffer("reward_latent", torch.zeros(self.size))
        #: Whether any transition of the data terminates, and the bytes of the states in which all of them do.
        self.terminates = False
        self.final_states = np.empty((0, 0), np.uint8)

    @abstractmethod
    def onward(self, states: Tensor, latents: Tensor) -> Tensor:
        """`F` for the arrivals after encoded `states`, under the policy for `latents`, (n, size)."""

    @abstractmethod
    def likeliest(self, states: Tensor, latents: Tensor, is_goal: bool) -> Tensor:
        """`act` with no `rng`, in torch, for encoded `states`."""

    def as_module(self, plan: LatentPlan) -> nn.Module:
        return Partial(_likeliest, policy=self, latent=plan.latents, is_goal=plan.is_goal)

    def encode(self, observations: np.ndarray) -> Tensor:
        return self.encoder(self.tensor(observations))

    def acting_inputs(self, plan: LatentPlan, observations: np.ndarray) -> np.ndarray:
        """Each encoded observation beside its `z`, (n, width + size)."""
        latents = plan.latents.numpy(force=True)
        if len(latents) != len(observations):
            latents = latents.repeat(len(observations), 0)
        return np.concatenate([*self.encoder.parts_of_array(observations), latents], 1)

    def as_latents(self, features: Tensor) -> Tensor:
        """The tasks of reaching the states whose `B` is `features`."""
        return functional.pad(features, (0, self.size - self.d))

    def track_covariance(self, features: Tensor, rate: float) -> None:
        """Move the estimate of `C` towards that of a batch of `B`."""
        d = self.d
        covariance = self.covariance[:d, :d].lerp_(features.T @ features / len(features), rate)
        ridge = RIDGE * torch.eye(d, device=features.device)
        self.precision[:d, :d] = precision = torch.linalg.inv_ex(covariance + ridge).inverse / d
        self.shortcut[:d, :d] = _SHORTCUT_GAIN / (1 - self.settings.gamma) * precision

    # Tasks

    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> LatentPlan:
        with torch.no_grad():
            latents = self.as_latents(self.backward_map(self.encode(goals)))
        return LatentPlan(latents, latents, samples, is_goal=True)

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> LatentPlan:
        """`z ∝ C w`, where `w` regresses the reward on `B`. On samples spread as the data is, that is `E[r B]`."""
        d, shares = self.d, _shares(task)
        offset, regressors = task.baseline(self.terminates), self.regressors(task)
        regression = RewardRegression(regressors, task.rewards - offset, shares)
        moments = regression.moments
        covers_the_data = np.array_equal(task.observations, samples.observations)
        prior = np.eye(len(moments))
        prior[:d, :d] = covariance = moments[:d, :d] if covers_the_data else self._covariance_of(samples)
        # Far from a user's own samples, the ridge keeps the reward at the offset.
        ridge = (_SMALL_RIDGE if covers_the_data else RIDGE) * (prior + 1e-3 * np.eye(len(prior)))
        # A state and the next are so alike that, left free, their weights would grow apart without end.
        ridge[self.size :, self.size :] = RIDGE * prior[self.size :, self.size :]
        arrival, action, departure = np.split(regression.weights(ridge), [d, self.size])
        # Each departure but the first is from the arrival one step earlier.
        weights = arrival + self.settings.gamma * departure if len(departure) else arrival
        latent = np.zeros(self.size)
        latent[: d + len(action)] = np.r_[covariance @ weights, action]
        length = float(np.linalg.norm(latent)) / math.sqrt(d) or 1.0
        projection = Projection(arrival[None], np.array([d * length]), offset, departure if len(departure) else None)
        latents = self.tensor((latent / length).astype(np.float32)[None])
        plan = LatentPlan(latents, latents, samples, projection)
        if task.units_of(samples, bool(self.terminates)):
            # The networks know the `z` that they trained on far better than a neighbour of it, such as the one above.
            trained = on_sphere(self.reward_latent[None], d)
            plan.latents = trained if functional.cosine_similarity(trained, latents) > _SAME_REWARD else latents
        else:
            peaks = _peaks(regressors[task.weights > 0, :d], weights, self.settings.n_peaks)
            plan.latents = self.best_mixture(latents, peaks, samples)
            plan.concerns = (PREFERS_TO_END,) if self.terminates and task.rewards.max() < 0 else ()
        return plan

    @torch.no_grad()
    def best_mixture(self, latent: Tensor, peaks: np.ndarray, samples: RewardTask) -> Tensor:
        """Of `latent` and its mixtures with each of `peaks` (k, d), the one whose policy earns most of its reward.

        The policy for several peaks is learned less well than those for goals, and settles on the nearest peak.
        """
        if not len(peaks):
            return latent
        # A reward that is mostly for actions has no peak worth heading for.
        goals = self.as_latents(self.tensor(peaks.astype(np.float32))) * latent[:, : self.d].square().mean()
        candidates = torch.cat(
            [latent, *(on_sphere(latent + peak_weight * goals, self.d) for peak_weight in _PEAK_WEIGHTS)]
        )
        states = self.encode(samples.observations[:: 1 + len(samples.rewards) // _N_TRIAL_STATES])
        values = [
            self.onward(states, candidate.expand(len(states), -1)).mean(0) @ latent[0] for candidate in candidates
        ]
        values[0] += _LEAST_GAIN * values[0].abs()
        return candidates[torch.stack(values).argmax()][None]

    def regressors(self, task: RewardTask) -> np.ndarray:
        """For each sample: `B` of its arrival, then any features of its action, then any `B` of its departure."""
        return self.features(task.observations)

    def concerns(self, plan: LatentPlan, samples: RewardTask) -> list[str]:
        return list(plan.concerns)

    def projection(self, plan: LatentPlan) -> Projection:
        if plan.projection is None:
            # A goal's reward is the nearest that `B` comes to an indicator, scaled to pay 1 at the goal.
            goals = plan.latents[:, : self.d].numpy(force=True).astype(float)
            weights = np.linalg.solve(self._covariance_of(plan.samples) + _SMALL_RIDGE * np.eye(self.d), goals.T).T
            peaks = (weights * goals).sum(1)
            plan.projection = Projection(weights / peaks[:, None], self.d / peaks)
        return plan.projection

    def _covariance_of(self, samples: RewardTask) -> np.ndarray:
        return second_moment(self.features(samples.observations), _shares(samples))

    # Questions

    def features(self, observations: np.ndarray) -> np.ndarray:
        """`B`, (n, d)."""
        rows = _INPUTS_PER_CHUNK // max(self.encoder.plain.whitener.width, 512)
        with torch.no_grad():
            features = in_chunks(
                lambda chunk: self.backward_map(self.encode(chunk)).numpy(force=True), observations, rows
            )
        return features.astype(float)

    def projected_reward(self, plan: LatentPlan, observations: np.ndarray) -> np.ndarray:
        projection = self.projection(plan)
        return (self.features(observations) * projection.weights).sum(1) + projection.offset

    def value(self, plan: LatentPlan, observations: np.ndarray) -> np.ndarray:
        latents = plan.latents.expand(len(observations), -1)
        onward = self.values_of(plan, observations, self.onward(self.encode(observations), latents))
        return self.projected_reward(plan, observations) + self.settings.gamma * self.goes_on(observations) * onward

    def values_of(self, plan: LatentPlan, observations: np.ndarray, onward: Tensor) -> np.ndarray:
        """The task's reward summed over what follows `observations`, given their `F` (..., n, size)."""
        projection = self.projection(plan)
        values = projection.scale * (onward * plan.reward_latents).sum(-1).numpy(force=True)
        if projection.departure is not None:
            values += self.features(observations) @ projection.departure
        return values + projection.offset / (1 - self.settings.gamma)

    def features_of(self, forward: Tensor) -> np.ndarray:
        """The discounted sum of features that `F` (..., size) stands for, `d C F`."""
        return self.d * (forward @ self.covariance).numpy(force=True)

    def goes_on(self, observations: np.ndarray) -> np.ndarray:
        """False where the data only ever terminated. `F` is never trained in such a state."""
        if not len(self.final_states):
            return np.ones(len(observations), bool)
        return ~np.isin(row_bytes(observations), row_bytes(self.final_states))

    def tables(self) -> Mapping[str, np.ndarray]:
        # `set_parameters` hands gamma to a model that has yet to choose one.
        return {"gamma": np.array(0.0 if self.settings.gamma == AUTO else self.settings.gamma)}

    def set_tables(self, tables: dict[str, np.ndarray]) -> None:
        self.settings.settle(gamma=float(tables.get("gamma", 0)) or AUTO)


def _likeliest(batch: Any, policy: LatentPolicy, latent: Tensor, is_goal: bool) -> Tensor:
    states = policy.encoder.extended(policy.encoder.plain(batch))
    return policy.likeliest(states, latent.expand(states.shape[0], -1), is_goal)


def _shares(task: RewardTask) -> np.ndarray:
    # A state that only starts episodes has no weight, yet its reward is part of its value.
    shares = np.where(task.weights > 0, task.weights, 0.01 * task.weights.mean())
    return shares / shares.sum()


def _peaks(features: np.ndarray, weights: np.ndarray, n: int) -> np.ndarray:
    """Up to `n` rows of `features`: the best-paying, then each time the best of those unlike all before."""
    rewards, found = features @ weights, list[int]()
    least = max(_LEAST_PEAK * rewards.max(), 0)
    while len(found) < n and rewards.max() > least:
        found.append(int(rewards.argmax()))
        rewards[features @ features[found[-1]] > 0.5 * len(weights)] = 0
        rewards[found[-1]] = 0
    return features[found]
