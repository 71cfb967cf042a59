"""Scores in a gridworld, against the exact tabular answer. For each, `episodes` is the number of tasks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from sr_agents.bench.config.lookup import open_env
from sr_agents.bench.config.schema import EnvSpec
from sr_agents.bench.config.sources import require_grid
from sr_agents.bench.scores.episodes import Scores
from sr_agents.envs.topdown import cell_distances, cell_numbers, values_at
from sr_agents.evaluation import keeping_task
from sr_agents.tabular.exact import hitting_discount, optimal_policy, policy_values, successor_matrix
from sr_agents.tabular.switching import subgoal_policy, switching_advantages

_GOAL_GAMMA = 0.95


class _Grid:
    def __init__(self, env: EnvSpec, seed: int) -> None:
        self.env, self.rng = require_grid(open_env(env), "This score"), np.random.default_rng(seed)
        self.mdp, self.distances = self.env.transition_matrix(), cell_distances(self.env.walls)
        self.observations = np.array([self.env.observation_of((row, col)) for row, col in self.env.cells])
        self.states = np.arange(len(self.mdp))

    def goals(self, n: int) -> np.ndarray:
        return self.rng.choice(self.states, min(n, len(self.states)), replace=False)

    def states_of(self, observations: np.ndarray) -> np.ndarray:
        return values_at(cell_numbers(self.env.walls), self.env.positions_of(observations))

    def paying(self, rewards: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return lambda observations: rewards[self.states_of(observations)]

    def policy(self, model: Any, **task: Any) -> np.ndarray:
        with keeping_task(model):
            return model.set_task(**task).predict(self.observations, deterministic=True)[0]


def grid_goals(model: Any, env: EnvSpec, episodes: int, seed: int) -> Scores:
    """From every cell to random goals, each given as a reward function. A return is `0.95^steps`."""
    grid, found = _Grid(env, seed), []
    for goal in grid.goals(episodes):
        policies = (
            grid.policy(model, reward=grid.paying(grid.states == goal)),
            subgoal_policy(grid.mdp, goal, _GOAL_GAMMA),
        )
        ours, best = (np.delete(hitting_discount(grid.mdp, _GOAL_GAMMA, each)[:, goal], goal) for each in policies)
        found.append([np.mean(ours > 1e-9), ours.mean() / best.mean()])
    return dict(zip(("Success, %", "Return, % of optimal"), 100 * np.mean(found, 0), strict=True))


def grid_rewards(model: Any, env: EnvSpec, episodes: int, seed: int) -> Scores:
    """Rewards of +1, +0.5 and -1 around three random cells. 0 is a random policy's value, and 100 the best."""
    grid, found = _Grid(env, seed), []
    for _ in range(episodes):
        rewards = np.array([1.0, 0.5, -1.0]) @ (grid.distances[grid.goals(3)] <= 2)
        policies = (
            None,
            grid.policy(model, reward=grid.paying(rewards)),
            optimal_policy(grid.mdp, rewards, model.gamma),
        )
        random, ours, best = (policy_values(grid.mdp, rewards, model.gamma, policy).mean() for policy in policies)
        found.append((ours - random) / (best - random))
    return {"Rewards, % of optimal": 100 * float(np.mean(found))}


def switching(model: Any, env: EnvSpec, episodes: int, seed: int) -> Scores:
    """Rank correlations with the exact terms, over all pairs of a state and a subgoal."""
    grid, gamma, advantages = _Grid(env, seed), model.gamma, []
    mdp, n = grid.mdp, len(grid.mdp)
    pairs = [grid.observations[index] for index in np.divmod(np.arange(n * n), n)]
    reach = np.column_stack([hitting_discount(mdp, gamma, subgoal_policy(mdp, w, gamma))[:, w] for w in range(n)])
    with keeping_task(model):
        for goal in grid.goals(episodes):
            rewards = np.eye(n)[goal]
            exact = switching_advantages(mdp, rewards, gamma, optimal_policy(mdp, rewards, gamma))
            learned = model.set_task(goal=grid.observations[goal]).switching_advantage(*pairs)
            advantages.append(spearmanr(learned, exact.round(9).ravel()).statistic)
    return {
        "Hitting discount, rank correlation": spearmanr(model.reach_discount(*pairs), reach.round(9).ravel()).statistic,
        "Advantage, rank correlation": float(np.mean(advantages)),
    }


def measure_error(model: Any, env: EnvSpec, episodes: int, seed: int) -> Scores:
    """FB's successor density against the exact one of its own policy for random goals, in the data's L² norm."""
    grid, found = _Grid(env, seed), []
    visits = np.bincount(grid.states_of(model.replay_buffer.next_observations), minlength=len(grid.states))
    root = np.sqrt(visits.clip(1) / visits.sum())
    basis = np.linalg.svd(model.features(grid.observations) * root[:, None], full_matrices=False).U
    with keeping_task(model):
        for goal in grid.goals(episodes):
            policy, _ = model.set_task(goal=grid.observations[goal]).predict(grid.observations, deterministic=True)
            exact = grid.mdp @ successor_matrix(grid.mdp, model.gamma, policy) / root
            estimates = (model.successor_density(grid.observations, grid.observations) * root, exact @ basis @ basis.T)
            found.append([np.linalg.norm(estimate - exact) / np.linalg.norm(exact) for estimate in estimates])
    return dict(zip(("Relative error", "The least that B's rank allows"), np.mean(found, 0), strict=True))
