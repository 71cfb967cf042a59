"""Least-squares Bellman backups over the sample transitions, with the trained network's hidden units as a fixed basis.

The network's own ψ is an average over all tasks. A few linear solves sharpen it for one, and change no weight.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sr_agents.agents.sf.universal import action_terms, best_actions, evaluate, n_action_terms
from sr_agents.data.codec import ActionCodec
from sr_agents.tasks.task import RewardTask

_MAX_TRANSITIONS, _MAX_UNKNOWNS = 10_000, 1_600
#: For the part that all actions share, and for the rest. Where states repeat there is little to overfit.
_RIDGES, _FINITE_RIDGES = (1e-5, 1e-4), (1e-8, 1e-8)
#: How many standard errors a backup takes off, so that a maximum does not chase the fit's errors (Jin et al. 2021).
_CAUTION = 3.0


class FittedQIteration:
    """Its results are matrices (basis size, 1 + terms, ...), so that `basis(s) @ result` are `coefficients`."""

    def __init__(
        self,
        hidden: Callable[[np.ndarray], np.ndarray],
        samples: RewardTask,
        codec: ActionCodec,
        gamma: float,
        finite: bool,
    ) -> None:
        assert samples.previous is not None and samples.actions is not None and samples.terminated is not None
        self.samples, self._hidden, self._codec, self._gamma = samples, hidden, codec, gamma
        self._size = max(_MAX_UNKNOWNS // (1 + n_action_terms(codec)), 2)
        real = np.flatnonzero(samples.weights)
        #: Which of the samples are fitted, and the observations that they arrive in.
        self.rows = rows = real[np.linspace(0, len(real) - 1, min(len(real), _MAX_TRANSITIONS)).astype(int)]
        self.arrivals = samples.observations[rows]
        ends = (samples.previous[rows], self.arrivals)
        self._here, self._there = (_exact(torch.from_numpy(self.basis(states))) for states in ends)
        self._terms = self._terms_of(codec.encode(samples.actions[rows]))
        self._shares = torch.tensor(samples.weights[rows] / samples.weights[rows].sum())
        self._discounts = torch.tensor(gamma * (1 - samples.terminated[rows].astype(float)))
        inputs = self._inputs(self._here, self._terms)
        shared, rest = _FINITE_RIDGES if finite else _RIDGES
        ridges = torch.tensor([shared] + [rest] * n_action_terms(codec)).repeat_interleave(self._here.shape[1])
        self._gram = inputs.T * self._shares @ inputs + ridges.diag()
        self._inverse = torch.linalg.inv(self._gram)
        self._covariances = None if finite else self._coefficient_covariances()

    def basis(self, observations: np.ndarray) -> np.ndarray:
        constant = np.ones((len(observations), 1), np.float32)
        return np.concatenate([self._hidden(observations)[:, 1 - self._size :], constant], 1)

    def improve(self, rewards: np.ndarray, values: Tensor, n_sweeps: int) -> Tensor:
        """Fitted Q-iteration (Ernst et al. 2005) for `rewards`, from first estimates of the `values` of `arrivals`."""
        # No true value lies outside these bounds, and within them the iteration cannot run away.
        extremes = np.outer(
            [rewards.min(), rewards.max()], [1 / (1 - self._gamma), 1 / (1 - self._discounts.min().item())]
        )
        device, paid, values = values.device, torch.tensor(rewards), _exact(values)
        for _ in range(n_sweeps):
            returns = paid + self._discounts * values.clamp(extremes.min(), extremes.max())
            moments = (self._terms.T * (self._shares * returns)) @ self._here
            result = (self._inverse @ moments.flatten()).view_as(moments).T
            errors = (self._here @ result * self._terms).sum(1) - returns
            residual = (self._shares @ errors.square()).sqrt()
            values = self._best_values(self._there @ result, _CAUTION * residual)
        return result.float().to(device)

    def successors(self, features: Tensor, next_actions: np.ndarray) -> Tensor:
        """Least-squares TD (Bradtke and Barto 1996): the sums of `features` (n, d), if `next_actions` are taken."""
        ahead = self._inputs(self._there * self._discounts[:, None], self._terms_of(next_actions))
        weighted = self._inputs(self._here, self._terms).T * self._shares
        result = torch.linalg.solve(self._gram - weighted @ ahead, weighted @ _exact(features))
        return result.float().to(features.device).unflatten(0, (self._terms.shape[1], -1)).transpose(0, 1)

    def _best_values(self, coefficients: Tensor, caution: Tensor) -> Tensor:
        best = best_actions(coefficients, self._codec)
        if self._covariances is None:
            return evaluate(coefficients, best, self._codec)
        if self._codec.discrete:
            terms = self._terms_of(np.arange(self._codec.size)).expand(len(best), -1, -1)
        else:
            candidates = torch.stack([best, best.sign(), -best.sign(), 0 * best], 1)
            terms = self._terms_of(candidates.flatten(0, 1).numpy()).unflatten(0, candidates.shape[:2])
        errors = (terms @ self._covariances * terms).sum(2).clamp(min=0).sqrt()
        return ((terms * coefficients[:, None]).sum(2) - caution * errors).amax(1)

    def _coefficient_covariances(self) -> Tensor:
        """(n, 1 + terms, 1 + terms): how uncertain each arrival's coefficients are, for residuals of variance 1."""
        n, size = self._there.shape
        rows = [(self._there @ block).view(n, -1, size) @ self._there[..., None] for block in self._inverse.split(size)]
        return torch.cat(rows, 2) / n

    def _terms_of(self, actions: np.ndarray) -> Tensor:
        return functional.pad(action_terms(torch.tensor(actions), self._codec), (1, 0), value=1.0).double()

    @staticmethod
    def _inputs(basis: Tensor, terms: Tensor) -> Tensor:
        return (terms[:, :, None] * basis[:, None]).flatten(1)


def _exact(values: Tensor) -> Tensor:
    # Normal equations lose half their digits, so they need float64, which not every device has.
    return values.cpu().double()
