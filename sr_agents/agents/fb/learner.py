"""What the forward-backward learners share: batches, the tasks to train on, and the step on `F` and `B`."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sr_agents import losses
from sr_agents.agents.fb.networks import ForwardMap, on_sphere
from sr_agents.agents.fb.policy import LatentPolicy
from sr_agents.agents.learner import Learner
from sr_agents.agents.settings import AUTO
from sr_agents.common.arrays import row_bytes
from sr_agents.data.batches import Sampler, Transitions, mix_goals
from sr_agents.data.dataset import Dataset
from sr_agents.data.summary.distinct import distinct_states
from sr_agents.networks.optimizer import Descent
from sr_agents.networks.targets import TargetNetwork
from sr_agents.tasks.rewards import baseline_of

AVERAGING_RATE = 0.02
#: The shares of rows whose task is a later state of their own episode, and a random reward. The rest get random goals.
_HINDSIGHT_SHARE, _RANDOM_REWARD_SHARE = 0.375, 0.25
#: The mean number of TD steps to that later state.
_HINDSIGHT_STEPS = 15
#: A TD step should move the observation by this many standard deviations, in at most so many transitions.
_LEAST_MOVE, _MOST_STEPS = 0.2, 8
_MAX_FINAL_BYTES = 2**22
GAMMA_PER_TD_STEP = 0.98
_BUDGET_RANGE = (5_000, 14_000)


class Steps(NamedTuple):
    """A batch of TD steps, each of which spans one or more transitions."""

    transitions: Transitions
    #: The last transition's reward, less the baseline, in units of the largest.
    rewards: Tensor
    #: `1 + γ + ...` over the step.
    arrivals: Tensor
    #: Later states of the same episodes, for the first rows only.
    futures: Tensor
    #: Standard normal, (n, size).
    noise: Tensor


class Embedded(NamedTuple):
    """What the networks make of `Steps`."""

    states: Tensor
    next_states: Tensor
    #: `B` of every arrival, and of the first half of the departures.
    features: Tensor
    previous_features: Tensor
    #: Each row's task.
    latents: Tensor


class LatentLearner(Learner):
    train_freq, high_level_only = 2, False

    def __init__(self, policy: LatentPolicy, forward_map: ForwardMap) -> None:
        super().__init__()
        self.policy, self.settings, self.forward_map = policy, policy.settings, forward_map
        self.modules["target"] = self.target = TargetNetwork(forward_map)
        networks = (policy.encoder, policy.backward_map, forward_map)
        self.descents["measure"] = Descent(weight for network in networks for weight in network.parameters())
        self.n_steps = 1
        self._baseline = self._reward_range = self._best_reward = 0.0
        self._unfitted_states: np.ndarray | None = None

    def fit(self, data: Dataset, rng: np.random.Generator) -> None:
        self._fit_rewards(data, bool(data.terminated.any()))
        self.policy.final_states = _final_states(data)
        self.n_steps = self.settings.choose("n_steps", self.steps_for(data, rng))
        self.settings.settle(gamma=GAMMA_PER_TD_STEP ** (1 / self.n_steps))
        self._unfitted_states = data.states

    def fit_part(self, data: Dataset, rng: np.random.Generator) -> None:
        """The networks keep the statistics, the TD step and the terminations that they were trained for."""
        policy, n_steps = self.policy, self.settings.n_steps
        terminates, final_states = policy.terminates, policy.final_states
        self._fit_rewards(data, terminates or bool(data.terminated.any()))
        policy.final_states = final_states if terminates else _final_states(data)
        self.n_steps = self.steps_for(data, rng) if n_steps == AUTO else n_steps

    def _fit_rewards(self, data: Dataset, terminates: bool) -> None:
        self.policy.terminates, self._baseline = terminates, baseline_of(data.rewards, terminates)
        self._reward_range = float(np.abs(data.rewards - self._baseline).max())
        self._best_reward = max(float(data.rewards.max()) - self._baseline, 0) / (self._reward_range or 1)

    def steps_for(self, data: Dataset, rng: np.random.Generator) -> int:
        return self.settings.given("n_steps") or _steps_to_move(data, rng)

    def default_budget(self, data: Dataset) -> int:
        # There is a value to learn for each pair of a state and a goal.
        distinct = distinct_states(data.states)
        n_states = len(data) if distinct is None else len(distinct[0])
        return int(np.clip(round(0.6 * n_states**2, -2), *_BUDGET_RANGE))

    def fit_whitener(self) -> None:
        """New statistics change what every network sees, so they wait until `F` and `B` are about to train."""
        if self._unfitted_states is not None:
            encoder = self.policy.encoder
            encoder.plain.whitener.fit(self._unfitted_states)
            # Where one step crosses a whole period, to a state never seen before, they only make the values rough.
            helps = bool(encoder.amplitude) or self.n_steps > 1 or distinct_states(self._unfitted_states) is not None
            encoder.amplitude.fill_(self.settings.choose("fourier_features", helps and encoder.n_fourier > 0))
            self._unfitted_states = None

    def sample_steps(self, sampler: Sampler) -> Steps:
        self.fit_whitener()
        n, gamma = self.settings.batch_size, self.settings.gamma
        first = sampler.indices(n)
        batch = sampler.transitions(first, gamma, self.n_steps)
        rewards = (sampler.rewards(batch.last) - self._baseline) / (self._reward_range or 1.0)
        arrivals = (1 - gamma**batch.steps) / (1 - gamma)
        return Steps(batch, rewards, arrivals, self.sample_futures(sampler, first), sampler.normal(n, self.policy.size))

    def sample_futures(self, sampler: Sampler, index: Tensor) -> Tensor:
        return sampler.goals(index[: int(len(index) * _HINDSIGHT_SHARE)], self.n_steps * _HINDSIGHT_STEPS)

    def embed(self, steps: Steps) -> Embedded:
        policy, batch, n = self.policy, steps.transitions, len(steps.noise)
        encoded = policy.encoder(torch.cat([batch.next_observations, batch.observations, steps.futures]))
        next_states, states, futures = encoded.split(n)
        features, previous_features = policy.backward_map(encoded[: n + n // 2]).split(n)
        with torch.no_grad():
            # A batch that is not finite fails the loss, but must not spoil the running estimates.
            finite = features.nan_to_num(0.0, 0.0, 0.0)
            policy.track_covariance(finite, AVERAGING_RATE)
            if self._reward_range:
                self.policy.reward_latent.lerp_(steps.rewards @ self.reward_features(finite, steps) / n, AVERAGING_RATE)
            latents = self.mixed_latents(policy.backward_map(futures), features, steps.noise)
        return Embedded(states, next_states, features, previous_features, latents)

    def reward_features(self, features: Tensor, steps: Steps) -> Tensor:
        """What a step's reward is linear in, (n, size)."""
        return features

    def mixed_latents(self, futures: Tensor, features: Tensor, noise: Tensor) -> Tensor:
        """A task for each row: its own future as a goal, a random goal, a random reward, or the training reward.

        :param futures: `B` of a later state, for the first rows.
        :param features: (n, d) `B` of the rows' own states.
        :param noise: (n, size) standard normal.
        """
        n, d = features.shape
        n_random = int(n * _RANDOM_REWARD_SHARE)
        # Like real rewards, these are mostly a few peaks and pits. They also stay within the span of B.
        mixtures = on_sphere(noise[:n_random, : min(n, d)] ** 5 @ features[:d], d)
        latents = self.policy.as_latents(torch.cat([mix_goals(futures, features[: n - n_random], 0), mixtures]))
        # Half of the random rewards also depend on the action, some of them mostly.
        latents[n - n_random // 2 :, d:] = noise[: n_random // 2, d:] ** 3
        if self._reward_range:
            latents[::2] = self.policy.reward_latent
        return on_sphere(latents, d)

    def descend_on_measure(
        self,
        steps: Steps,
        batch: Embedded,
        forward: Tensor,
        target: Tensor,
        returns: Tensor,
        weights: Tensor,
        **more: Tensor,
    ) -> dict[str, Tensor]:
        """One step on `F` and `B`. `returns` (n,) is the TD target of `F·z`; see `losses.measure_loss` for the rest."""
        d, features, previous = self.policy.d, batch.features, batch.previous_features
        if self._reward_range:
            # Errors pile up in a maximum, and draw the agent to where they are largest. This reward's limit is known.
            unit = d**0.5 * self.policy.reward_latent.norm().clamp(min=1e-12)
            returns[::2] = returns[::2].minimum(self._best_reward / (1 - self.settings.gamma) / unit)
        return self.descend(
            measure_loss=losses.measure_loss(forward[..., :d], target[:, :d], features, steps.arrivals, weights),
            value_loss=losses.value_loss((forward * batch.latents).sum(2), returns, weights),
            orthonormality_loss=losses.orthonormality_loss(torch.cat([features, previous])),
            smoothness_loss=losses.smoothness_loss(previous, features[: len(previous)]),
            **more,
        )

    def descend(self, **terms: Tensor) -> dict[str, Tensor]:
        """Step on the sum of `terms`, each `x_loss` times any setting `x_weight`, and move the target `F`."""
        weighted = [term * getattr(self.settings, name.replace("_loss", "_weight"), 1) for name, term in terms.items()]
        self.descents["measure"].step(torch.stack(weighted).sum())
        self.target.update(self.settings.tau)
        return {name: term.detach() for name, term in terms.items()}


def _final_states(data: Dataset) -> np.ndarray:
    """The bytes of the states that the data terminated in and never left."""
    ends = data.next_rows[data.terminated]
    width = data.states[:1].nbytes
    if not len(ends):
        return np.empty((0, width), np.uint8)
    keys = row_bytes(data.states)
    candidates = np.unique(keys[ends[-max(_MAX_FINAL_BYTES // width, 1) :]])
    left = keys[data.rows[:: 1 + len(data) * width // (16 * _MAX_FINAL_BYTES)]]
    places = np.searchsorted(candidates, left).clip(max=len(candidates) - 1)
    return np.delete(candidates, places[candidates[places] == left]).view(np.uint8).reshape(-1, width)


def _steps_to_move(data: Dataset, rng: np.random.Generator) -> int:
    """How many transitions it takes for real-valued observations to change by `_LEAST_MOVE`."""
    if data.states.dtype != np.float32:
        return 1
    before, after = (end.reshape(len(end), -1).astype(float) for end in data.ends(rng.integers(len(data), size=2048)))
    spread = before.std(0)
    move = np.linalg.norm((after - before) / np.where(spread > 0, spread, 1), axis=1).mean()
    return int(np.clip(np.round(_LEAST_MOVE / max(move, 1e-9)), 1, _MOST_STEPS))
