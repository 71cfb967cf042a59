"""What a policy is worth, and whether to trust that, from data alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from sr_agents.agents.parts.stitching import N_MEMBERS, StitchedModel
from sr_agents.agents.parts.task_rewards import TaskRewards
from sr_agents.agents.policy import Blueprint
from sr_agents.data.dataset import Dataset
from sr_agents.tasks.task import RewardTask

#: Maps states and the policy's memory, which it updates, to actions.
Acting = Callable[[np.ndarray, np.ndarray], np.ndarray]
_N_STARTS, _FEWEST_STARTS, _LONGEST_ROLLOUT = 48, 10, 1000
LEAST_SUPPORT = 0.8
#: In units of a reward's standard deviation at every step: the model's error, and what uncovered steps add to it.
_MODEL_ERROR, _UNCOVERED_ERROR = 0.03, 0.3
#: The model errs more for a policy that is less like the logs', by about this share of their values' difference.
_GAIN_ERROR = 0.12


@dataclass(frozen=True)
class Assessment:
    """Values are mean discounted returns from the data's first states, in the reward's units."""

    #: The policy's, and where it is likely to lie.
    value: float
    interval: tuple[float, float]
    #: That of the logs' own behaviour.
    logged_value: float
    #: How much of what the policy would do the data covers, from 0 to 1.
    support: float
    #: Whether the data covers the policy, and shows it to be at least as good as the logs' behaviour.
    trusted: bool

    def __str__(self) -> str:
        if self.trusted:
            verdict = "yes"
        elif self.support < LEAST_SUPPORT:
            verdict = "no: the policy goes where the data does not"
        else:
            verdict = f"no: it {'is' if self.interval[1] < self.logged_value else 'may be'} worse than the logs"
        return (
            f"Policy's value  {self.value:,.4g} (likely {self.interval[0]:,.4g} to {self.interval[1]:,.4g})\n"
            f"Logs' value     {self.logged_value:,.4g}\n"
            f"Support         {self.support:.0%}\n"
            f"Trusted         {verdict}"
        )


class Assessor:
    """Rolls policies out in a model of one dataset, for as long as its episodes last."""

    def __init__(self, data: Dataset, blueprint: Blueprint, seed: int) -> None:
        self.data, self.blueprint, self.seed, self.n_seen = data, blueprint, seed, data.n_seen
        self.model = StitchedModel(data, blueprint, np.random.default_rng(seed))

    def assess(
        self, act: Acting, memory_size: int, reward: TaskRewards, gamma: float, has_episodes: bool
    ) -> Assessment:
        """Unless the data `has_episodes`, it is loose transitions, and only the policy's value has a meaning."""
        data, rng, order = self.data, np.random.default_rng(self.seed), self.data.time_order()
        firsts, times, horizon = _episodes(data, gamma, has_episodes)
        rewards = reward.of_rows(data, order)
        logged = np.add.reduceat(rewards * gamma**times * (times < horizon), firsts)
        is_whole = _are_whole(firsts, data.terminated[order], horizon)
        n = N_MEMBERS * _N_STARTS
        starts = data.states[data.rows[order[np.resize(rng.permutation(firsts), n)]]]
        returns, support = self._roll_out(starts, act, memory_size, reward, gamma ** np.arange(horizon), rng)
        means, value = returns.reshape(N_MEMBERS, -1).mean(1), float(returns.mean())
        # The members' spread holds the luck of their own rollouts too, which the mean of all has less of.
        luck = returns.reshape(N_MEMBERS, -1).var(1, ddof=1).mean()
        variance = max(means.var(ddof=1) - luck / _N_STARTS, 0) + luck / n
        logged_value = float(logged[is_whole].mean())
        unit, gain = float(rewards.std() * np.sum(gamma ** np.arange(horizon))), value - logged_value
        doubt = float(stats.t.ppf(0.95, N_MEMBERS - 1) * np.sqrt(variance))
        doubt += _UNCOVERED_ERROR * (1 - support) * max(unit, abs(gain))
        width = doubt + _MODEL_ERROR * unit + _GAIN_ERROR * abs(gain)
        is_trusted = support >= LEAST_SUPPORT and gain >= doubt
        return Assessment(value, (value - width, value + width), logged_value, support, is_trusted)

    def _roll_out(
        self,
        states: np.ndarray,
        act: Acting,
        memory_size: int,
        reward: TaskRewards,
        discounts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, float]:
        """Each row's return, and the discounted share of the steps that the data covers."""
        n, covered, total = len(states), 0.0, 0.0
        returns, alive, memory = np.zeros(n), np.arange(n), np.zeros((n, memory_size))
        for discount in discounts:
            actions = act(states, memory)
            actions = actions if actions.dtype.kind == "i" else actions.clip(-1, 1).astype(np.float32)
            arrivals, ended, is_covered = self.model.step(states, actions, alive // _N_STARTS, rng)
            blank, taken = np.zeros(len(alive)), self.blueprint.actions.decode(actions)
            returns[alive] += discount * reward(RewardTask(arrivals, blank, blank, states, taken, ended))
            covered, total = covered + discount * is_covered.sum(), total + discount * len(alive)
            states, alive, memory = arrivals[~ended], alive[~ended], memory[~ended]
            if not len(alive):
                break
        return returns, float(covered / total)


def _episodes(data: Dataset, gamma: float, has_episodes: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """In time order: where each episode starts, each transition's time in its own, and how long a rollout lasts.

    A few long logs are cut into several, or there would be too few first states to take a mean over.
    """
    lengths = np.unique(data.episode, return_counts=True)[1]
    times = np.arange(len(data)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    was_cut = ~data.terminated[data.time_order()[np.cumsum(lengths) - 1]]
    # Where nearly all episodes terminate, the data shows no time limit, and a better policy may outlast them.
    limit = (
        int(np.quantile(lengths[was_cut], 0.75, method="higher"))
        if was_cut.sum() > 1 or was_cut.all()
        else _LONGEST_ROLLOUT
    )
    horizon = min(limit if has_episodes else _LONGEST_ROLLOUT, _LONGEST_ROLLOUT, round(5 / (1 - gamma)))
    if len(lengths) < _FEWEST_STARTS:
        times %= horizon
    return np.flatnonzero(times == 0), times, horizon


def _are_whole(firsts: np.ndarray, terminated: np.ndarray, horizon: int) -> np.ndarray:
    """Which episodes ran until they terminated or the horizon came. One that was cut short would earn too little."""
    ends = np.r_[firsts[1:], len(terminated)]
    return terminated[ends - 1] | (ends - firsts >= 0.9 * min(horizon, (ends - firsts).max()))
