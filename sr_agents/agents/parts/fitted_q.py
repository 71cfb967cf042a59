"""Least-squares Bellman backups over the sample transitions, with the trained network's hidden units as a fixed basis.

The network's own ψ is an average over all tasks. A few linear solves sharpen it for one, and change no weight.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import linalg
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.parts.action_terms import action_terms, best_actions, evaluate, for_each_action, n_action_terms
from sr_agents.agents.parts.exporting import Partial
from sr_agents.common.compiling import kernel
from sr_agents.data.codec import ActionCodec
from sr_agents.networks.limits import ActionLimits, Room
from sr_agents.networks.runner import product
from sr_agents.tasks.task import RewardTask

_MAX_TRANSITIONS, _MAX_UNKNOWNS = 10_000, 1_600
#: For the part that all actions share, and for the rest. Where states repeat there is little to overfit.
_RIDGES, _FINITE_RIDGES = (1e-5, 1e-4), (1e-8, 1e-8)
#: How many standard errors a backup takes off, so that a maximum does not chase the fit's errors (Jin et al. 2021).
_CAUTION = 3.0
_CHUNK = 1024


class FittedQIteration:
    """Its results are matrices (basis size, 1 + terms, ...), so that `basis(s) @ result` are `coefficients`."""

    def __init__(
        self,
        hidden: Callable[[np.ndarray], np.ndarray],
        samples: RewardTask,
        codec: ActionCodec,
        gamma: float,
        finite: bool,
        room: Callable[[np.ndarray], Room | None],
    ) -> None:
        assert samples.previous is not None and samples.actions is not None and samples.terminated is not None
        self.samples, self._hidden, self._codec, self._gamma = samples, hidden, codec, gamma
        self._size = max(_MAX_UNKNOWNS // (1 + n_action_terms(codec)), 2)
        real = np.flatnonzero(samples.weights)
        #: Which of the samples are fitted, and the observations that they arrive in.
        self.rows = rows = real[np.linspace(0, len(real) - 1, min(len(real), _MAX_TRANSITIONS)).astype(int)]
        self.arrivals = samples.observations[rows]
        self._here, self._there = (self.basis(states) for states in (samples.previous[rows], self.arrivals))
        # Normal equations lose half their digits. Only where the ridge is large do the sweeps get by on float32.
        self._dtype = np.float64 if finite else np.float32
        self._here, self._there = (np.ascontiguousarray(end, self._dtype) for end in (self._here, self._there))
        self._room_at, self._room = room, room(self.arrivals)
        self._terms = self._terms_of(codec.encode(samples.actions[rows]))
        self._shares = samples.weights[rows] / samples.weights[rows].sum()
        self._discounts = gamma * (1 - samples.terminated[rows].astype(float))
        shared, rest = _FINITE_RIDGES if finite else _RIDGES
        self._ridges = np.repeat([shared] + [rest] * n_action_terms(codec), self._here.shape[1])
        self._gram = np.diag(self._ridges)
        for chunk in np.array_split(np.arange(len(rows)), 1 + len(rows) // _CHUNK):
            inputs = _inputs(self._here[chunk], self._terms[chunk] * np.sqrt(self._shares[chunk, None]))
            self._gram += inputs.T @ inputs
        self._inverse = linalg.inv(self._gram, assume_a="pos", check_finite=False)
        self._covariances = None if finite else self._coefficient_covariances()

    def basis(self, observations: np.ndarray) -> np.ndarray:
        constant = np.ones((len(observations), 1), np.float32)
        return np.concatenate([self._hidden(observations)[:, 1 - self._size :], constant], 1)

    def coefficients(self, result: np.ndarray, observations: np.ndarray) -> Tensor:
        return torch.from_numpy(product(self.basis(observations), result))

    def best_actions(self, result: np.ndarray, observations: np.ndarray) -> np.ndarray:
        best = best_actions(
            self.coefficients(result, observations), self._codec, _in_torch(self._room_at(observations))
        )
        return best.numpy()[:, 0] if self._codec.discrete else best.numpy()

    def q_values(self, result: np.ndarray, observations: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        """(n,) for `actions`. With none it is (n, actions), or (n,) for the best Box action."""
        coefficients = self.coefficients(result, observations)
        if actions is None and self._codec.discrete:
            return for_each_action(coefficients).numpy()
        if actions is None:
            taken = best_actions(coefficients, self._codec, _in_torch(self._room_at(observations)))
        else:
            taken = torch.tensor(actions.reshape(len(actions), -1))
        return evaluate(coefficients, taken, self._codec).numpy()

    def improve(self, rewards: np.ndarray, values: np.ndarray, n_sweeps: int) -> np.ndarray:
        """Fitted Q-iteration (Ernst et al. 2005) for `rewards`, from first estimates of the `values` of `arrivals`."""
        # No true value lies outside these bounds, and within them the iteration cannot run away.
        extremes = np.outer([rewards.min(), rewards.max()], [1 / (1 - self._gamma), 1 / (1 - self._discounts.min())])
        weighted = np.ascontiguousarray(self._terms.T * self._shares, self._dtype)
        for _ in range(n_sweeps):
            returns = rewards + self._discounts * values.clip(extremes.min(), extremes.max())
            moments = (weighted * returns.astype(self._dtype) @ self._here).ravel()
            solution = self._inverse @ moments
            # The fit's squared error follows from the normal equations, with no pass over the rows.
            error = self._shares @ returns**2 - solution @ (moments + self._ridges * solution)
            result = solution.reshape(len(weighted), -1).T
            values = self._best_values(
                self._there @ result.astype(self._dtype, order="F"), _CAUTION * max(error, 0) ** 0.5
            )
        return result.astype(np.float32)

    def successors(self, features: Tensor, next_actions: np.ndarray) -> Tensor:
        """Least-squares TD (Bradtke and Barto 1996): the sums of `features` (n, d), if `next_actions` are taken."""
        ahead = _inputs(self._there, self._terms_of(next_actions) * self._discounts[:, None])
        weighted = _inputs(self._here, self._terms * self._shares[:, None]).T
        result = np.linalg.solve(self._gram - weighted @ ahead, weighted @ features.numpy(force=True))
        return features.new_tensor(result).unflatten(0, (self._terms.shape[1], -1)).transpose(0, 1)

    def _best_values(self, coefficients: np.ndarray, caution: float) -> np.ndarray:
        codec, columns = self._codec, torch.from_numpy(coefficients.T.copy()).T  # long columns make quick sums
        if self._covariances is None:
            return evaluate(columns, best_actions(columns, codec, _in_torch(self._room)), codec).numpy()
        if codec.discrete:
            terms = self._discrete_terms
        else:
            best = np.ascontiguousarray(best_actions(columns, codec, _in_torch(self._room)).numpy().T)
            centre, reach = (part.T for part in self._room) if self._room else (0 * best, np.float32(1))
            edge = np.sign(best - centre) * reach
            candidates = np.ascontiguousarray([best, centre + edge, centre - edge, centre])
            terms = np.concatenate([np.ones_like(candidates[:, :1]), candidates, candidates**2], 1)
        return _cautious_maximum(terms, columns.numpy().T, self._covariances, np.float32(caution))

    @cached_property
    def _discrete_terms(self) -> np.ndarray:
        """(actions, 1 + terms, n). The logs' favourite takes the place of an action that is barred."""
        room, n = self._room, len(self.arrivals)
        each = (np.full(n, action) for action in range(self._codec.size))
        return np.array([self._terms_of(room.clip(actions) if room else actions).T for actions in each], np.float32)

    def _coefficient_covariances(self) -> np.ndarray:
        """The upper half of (1 + terms, 1 + terms, n): each arrival's uncertainty, for residuals of variance 1."""
        (n, size), n_terms = self._there.shape, self._terms.shape[1]
        covariances, inverse = np.zeros((n_terms, n_terms, n), np.float32), (self._inverse / n).astype(np.float32)
        for row, block in enumerate(np.split(inverse, n_terms)):
            for start in range(0, n, _CHUNK):
                there = self._there[start : start + _CHUNK]
                halves = (there @ block[:, row * size :]).reshape(len(there), -1, size)
                covariances[row, row:, start : start + _CHUNK] = np.vecdot(halves, there[:, None]).T
        return covariances

    def _terms_of(self, actions: np.ndarray) -> np.ndarray:
        return functional.pad(action_terms(torch.tensor(actions), self._codec), (1, 0), value=1.0).double().numpy()


class FittedValues(NamedTuple):
    """A result, with the iteration that reads it."""

    iteration: FittedQIteration
    result: np.ndarray


def fitted_module(hidden: nn.Module, result: np.ndarray, codec: ActionCodec, limits: ActionLimits | None) -> nn.Module:
    """`best_actions` in torch. `hidden` gives the units in float64."""
    return Partial(_greedy, hidden=hidden, result=result.astype(float), codec=codec, limits=limits)


def _greedy(batch: Any, hidden: nn.Module, result: Tensor, codec: ActionCodec, limits: ActionLimits | None) -> Tensor:
    units = hidden(batch)[:, 1 - len(result) :]
    best = best_actions((units @ result[:-1] + result[-1]).float(), codec, limits(batch) if limits else None)
    return best[:, 0] if codec.discrete else best


def _in_torch(room: Room | None) -> Room | None:
    return room and Room(*map(torch.from_numpy, room))


def _inputs(basis: np.ndarray, terms: np.ndarray) -> np.ndarray:
    return (terms[:, :, None] * basis[:, None]).reshape(len(basis), -1)


@kernel(fastmath=True)
def _cautious_maximum(
    terms: np.ndarray, coefficients: np.ndarray, covariances: np.ndarray, caution: float
) -> np.ndarray:
    """The best candidate's value, less `caution` standard errors. `terms` is (candidates, 1 + terms, n)."""
    n = terms.shape[2]
    best = np.full(n, -1e30, np.float32)
    for candidate in range(len(terms)):  # iterating over the array itself would hide that its rows are contiguous
        value, variance = np.zeros(n, np.float32), np.zeros(n, np.float32)
        for i in range(terms.shape[1]):
            first, coefficient = terms[candidate, i], coefficients[i]
            for row in range(n):
                value[row] += first[row] * coefficient[row]
            for j in range(i, terms.shape[1]):
                count, second, covariance = np.float32(1 + (j > i)), terms[candidate, j], covariances[i, j]
                for row in range(n):
                    variance[row] += count * first[row] * second[row] * covariance[row]
        for row in range(n):
            best[row] = max(best[row], value[row] - caution * np.sqrt(max(variance[row], np.float32(0))))
    return best
